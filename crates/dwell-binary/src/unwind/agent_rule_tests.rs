//! Holds the agent's small reader of `.eh_frame` against gimli.

use dwell_wire::rule::{Offsets, Rule as Compact};

use super::*;
use crate::arch::{FRAME_POINTER, PROGRAM_COUNTER, STACK_POINTER};

/// Nothing for a rule with expressions, which the live tests cover.
fn compact(rule: Option<Rule>) -> Option<Compact> {
    let Some(rule) = rule else { return Some(Compact::Missing) };
    let saved = |register| rule.place_of(register);
    let frame_pointer = match saved(FRAME_POINTER) {
        None | Some(Saved::InRegister(FRAME_POINTER)) => Some(0),
        Some(Saved::AtCfaPlus(offset @ ..0)) => Some(-offset as u32),
        _ => None,
    };
    Some(match (&rule.cfa, saved(PROGRAM_COUNTER), frame_pointer) {
        _ if rule.is_signal_frame => Compact::Signal,
        _ if rule.is_outermost => Compact::Outermost,
        (Cfa::Expression(_), ..) => return None,
        (
            &Cfa::RegisterPlus(base, offset @ 0..),
            Some(Saved::AtCfaPlus(slot @ ..=0)),
            Some(frame_pointer),
        ) => {
            let offsets =
                Offsets { frame: offset as u32, return_address: -slot as u32, frame_pointer };
            match base {
                STACK_POINTER => Compact::FromStackPointer(offsets),
                FRAME_POINTER => Compact::FromFramePointer(offsets),
                _ => Compact::Missing,
            }
        }
        _ => Compact::Missing,
    })
}

#[test]
fn the_agent_reads_the_same_rules_from_every_module_of_this_process() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let paths = maps
        .lines()
        .filter(|line| line.contains(" r-xp "))
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let mut kinds = std::collections::HashSet::new();
    for path in paths {
        let image = Image::open(std::path::Path::new(path)).unwrap();
        let (elf, mut loaded) = (image.elf().unwrap(), Vec::new());
        for segment in elf.segments() {
            loaded.resize(object::ObjectSegment::address(&segment) as usize, 0);
            loaded.extend(object::ObjectSegment::data(&segment).unwrap());
        }
        let [header, code] =
            [".eh_frame_hdr", ".text"].map(|name| elf.section_by_name(name).unwrap());
        let mut scratch = UnwindContext::new();
        for address in (code.address()..code.address() + code.size()).step_by(7) {
            let found =
                dwell_wire::eh_frame::rule_at(&loaded, header.address() as usize, address as usize);
            if let Some(expected) = compact(rule_at(&image, FileAddress(address), &mut scratch)) {
                assert_eq!(found, expected, "{path} at {address:#x}");
                assert!([found, Compact::Missing].contains(&Compact::unpack(found.pack())));
                kinds.insert(std::mem::discriminant(&found));
            }
        }
    }
    assert_eq!(kinds.len(), if cfg!(target_arch = "x86_64") { 5 } else { 4 });
}
