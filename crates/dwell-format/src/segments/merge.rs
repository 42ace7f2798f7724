//! Interns the definitions of segments, one after another, into those of one recording.

use std::hash::Hash;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::file::renumbering::{IdKind, IdMaps};
use crate::file::table::{Row, Tables};
use crate::model::definitions::*;
use crate::model::ids::{FrameId, ModuleId, ProcessId, ResourceId, StringId, ThreadId};
use crate::model::units::{FileAddress, Nanos, Span};

/// The recorder forgets a module that is out of use, and gives it a new serial number if it comes back.
#[derive(PartialEq, Eq, Hash)]
enum ModuleKey {
    Built(Module),
    /// Without a build id, two files of one name may differ.
    Serial(Serial),
}

#[derive(Default)]
pub(super) struct Merger {
    pub(super) whole: Definitions,
    strings: FxHashMap<Text, u32>,
    modules: FxHashMap<ModuleKey, u32>,
    /// With the name of a frame that has no address.
    frames: FxHashMap<(Frame, Option<StringId>), u32>,
    named_frames: FxHashSet<FrameId>,
    stacks: FxHashMap<Stack, u32>,
    processes: FxHashMap<Serial, u32>,
    threads: FxHashMap<Serial, u32>,
    resources: FxHashMap<Resource, u32>,
    heaps: FxHashMap<(ProcessId, Nanos), u32>,
    /// The position of the latest row for each.
    programs: FxHashMap<ProcessId, usize>,
    thread_names: FxHashMap<ThreadId, usize>,
    accounts: FxHashMap<ThreadId, usize>,
    files: FxHashMap<ResourceId, usize>,
    /// What has a row already.
    notices: FxHashSet<Notice>,
    losses: FxHashSet<Loss>,
    clock_changes: FxHashSet<ClockChange>,
    resource_names: FxHashMap<ResourceId, usize>,
    resource_places: FxHashSet<ResourceId>,
    endpoints: FxHashSet<(ResourceId, ProcessId)>,
    file_parts: FxHashSet<FilePart>,
    bodies: FxHashSet<(ModuleId, FileAddress)>,
    symbols: FxHashSet<(ModuleId, FileAddress)>,
    source_files: FxHashSet<SourceFile>,
    /// By `ThreadId`, the start of the last segment that has it, and whether that one has its account.
    last_seen: Vec<(Nanos, bool)>,
}

fn intern<K: Hash + Eq, R>(
    known: &mut FxHashMap<K, u32>,
    rows: &mut Vec<R>,
    key: K,
    row: R,
) -> u32 {
    *known.entry(key).or_insert_with(|| {
        rows.push(row);
        rows.len() as u32 - 1
    })
}

fn renumbered<R: Row>(mut row: R, maps: &IdMaps) -> Option<R> {
    row.renumber(&mut &*maps).map(|()| row)
}

/// Keeps the first row for each key.
fn add_new<K: Hash + Eq, R>(
    known: &mut FxHashSet<K>,
    all: &mut Vec<R>,
    rows: Vec<R>,
    key: impl Fn(&R) -> K,
) {
    all.extend(rows.into_iter().filter(|row| known.insert(key(row))));
}

/// Keeps the last row for each key.
fn add_or_replace<K: Hash + Eq, R>(
    positions: &mut FxHashMap<K, usize>,
    all: &mut Vec<R>,
    rows: Vec<R>,
    key: impl Fn(&R) -> K,
) {
    for row in rows {
        match *positions.entry(key(&row)).or_insert(all.len()) {
            position if position < all.len() => all[position] = row,
            _ => all.push(row),
        }
    }
}

/// Keeps every row, unless it only repeats the latest for its key.
fn add_changes<K: Hash + Eq, R: PartialEq>(
    latest: &mut FxHashMap<K, usize>,
    all: &mut Vec<R>,
    rows: Vec<R>,
    key: impl Fn(&R) -> K,
) {
    for row in rows {
        if latest.get(&key(&row)).is_none_or(|&position| all[position] != row) {
            latest.insert(key(&row), all.len());
            all.push(row);
        }
    }
}

impl Merger {
    /// Takes checked definitions, in the order of their segments. Returns the ids that they have in the whole.
    pub(super) fn add(&mut self, mut own: Definitions, start: Nanos) -> Option<IdMaps> {
        let maps = self.intern_all(&mut own)?;
        own.renumber(&mut &maps)?;
        self.last_seen.resize(self.whole.threads.len(), Default::default());
        maps[IdKind::Thread].iter().for_each(|&id| self.last_seen[id as usize] = (start, false));
        own.accounts.iter().for_each(|account| self.last_seen[account.thread.index()].1 = true);
        // Without `..`, so that a new table cannot be overlooked.
        #[rustfmt::skip]
        let Definitions {
            strings: _, modules: _, frames: _, stacks: _, processes: _, threads: _, resources: _, heaps: _,
            segments: _, module_serials: _, process_serials: _, thread_serials: _,
            setup, starts, notices, clock_changes, losses,
            programs, thread_names, frame_names, resource_names, resource_places, endpoints,
            bodies, symbols, source_files,
            outcome, accounts, teardowns, counts, files, file_parts, loaded_ranges, call_counts, sampled_events,
        } = own;
        let all = &mut self.whole;
        if all.setup.is_empty() {
            (all.setup, all.starts, all.sampled_events) = (setup, starts, sampled_events);
        }
        all.outcome = outcome;
        all.teardowns.extend(teardowns);
        all.counts.extend(counts);
        all.loaded_ranges.extend(loaded_ranges);
        all.call_counts.extend(call_counts);
        for names in frame_names.chunk_by(|a, b| a.frame == b.frame) {
            if self.named_frames.insert(names[0].frame) {
                all.frame_names.extend_from_slice(names);
            }
        }
        // A loss across a segment's end is in both, while two rings may well report the same one.
        let first_new = all.losses.len();
        all.losses.extend(losses.into_iter().filter(|loss| !self.losses.contains(loss)));
        self.losses.extend(all.losses[first_new..].iter().cloned());
        add_changes(&mut self.programs, &mut all.programs, programs, |row| row.process);
        add_changes(&mut self.thread_names, &mut all.thread_names, thread_names, |row| row.thread);
        add_or_replace(&mut self.accounts, &mut all.accounts, accounts, |row| row.thread);
        add_or_replace(&mut self.files, &mut all.files, files, |row| row.file);
        add_new(&mut self.notices, &mut all.notices, notices, Clone::clone);
        add_new(&mut self.clock_changes, &mut all.clock_changes, clock_changes, Clone::clone);
        add_new(&mut self.file_parts, &mut all.file_parts, file_parts, Clone::clone);
        add_new(&mut self.source_files, &mut all.source_files, source_files, Clone::clone);
        add_new(&mut self.bodies, &mut all.bodies, bodies, |row| (row.module, row.address));
        add_new(&mut self.symbols, &mut all.symbols, symbols, |row| (row.module, row.address));
        add_new(&mut self.endpoints, &mut all.endpoints, endpoints, |row| {
            (row.resource, row.process)
        });
        add_or_replace(&mut self.resource_names, &mut all.resource_names, resource_names, |row| {
            row.resource
        });
        add_new(&mut self.resource_places, &mut all.resource_places, resource_places, |row| {
            row.resource
        });
        Some(maps)
    }

    /// Moves out the rows that have ids. Each table refers only to those before it here, and to its own earlier rows.
    fn intern_all(&mut self, own: &mut Definitions) -> Option<IdMaps> {
        let (all, mut maps) = (&mut self.whole, IdMaps::default());
        for row in own.strings.drain(..) {
            let known = self.strings.get(&row).copied();
            let new = || intern(&mut self.strings, &mut all.strings, row.clone(), row);
            maps[IdKind::Text].push(known.unwrap_or_else(new));
        }
        for (row, serial) in own.modules.drain(..).zip(own.module_serials.drain(..)) {
            let key = match row.build_id.is_empty() {
                true => ModuleKey::Serial(serial),
                false => ModuleKey::Built(row.clone()),
            };
            maps[IdKind::Module].push(intern(&mut self.modules, &mut all.modules, key, row));
        }
        let mut names = vec![None; own.frames.len()];
        for name in &own.frame_names {
            *names.get_mut(name.frame.index())? = Some(renumbered_string(name.function, &maps)?);
        }
        for (row, name) in own.frames.drain(..).zip(names) {
            let row = renumbered(row, &maps)?;
            let key = (row.clone(), name.filter(|_| row.address.is_none()));
            maps[IdKind::Frame].push(intern(&mut self.frames, &mut all.frames, key, row));
        }
        for row in own.stacks.drain(..) {
            let row = renumbered(row, &maps)?;
            maps[IdKind::Stack].push(intern(&mut self.stacks, &mut all.stacks, row.clone(), row));
        }
        for (row, serial) in own.processes.drain(..).zip(own.process_serials.drain(..)) {
            let row = renumbered(row, &maps)?;
            maps[IdKind::Process].push(intern(
                &mut self.processes,
                &mut all.processes,
                serial,
                row,
            ));
        }
        for (row, serial) in own.threads.drain(..).zip(own.thread_serials.drain(..)) {
            let row = renumbered(row, &maps)?;
            maps[IdKind::Thread].push(intern(&mut self.threads, &mut all.threads, serial, row));
        }
        for row in own.resources.drain(..) {
            let row = renumbered(row, &maps)?;
            let id = intern(&mut self.resources, &mut all.resources, row.clone(), row);
            maps[IdKind::Resource].push(id);
        }
        for row in own.heaps.drain(..) {
            let row = renumbered(row, &maps)?;
            let key = (row.process, row.start);
            maps[IdKind::Heap].push(intern(&mut self.heaps, &mut all.heaps, key, row));
        }
        Some(maps)
    }

    /// A thread that ended in a gap has only the open account of an earlier segment, and would pass for one that
    /// outlived the recording.
    pub(super) fn close_accounts(&mut self, gaps: &[Span], last_start: Nanos) {
        let has_ended = !self.whole.outcome.is_empty();
        for account in self.whole.accounts.iter_mut().filter(|row| has_ended && row.exit.is_none())
        {
            let (start, has_account) = self.last_seen[account.thread.index()];
            if start < last_start || !has_account {
                let next = gaps.get(gaps.partition_point(|gap| gap.end <= start));
                account.exit = next.or(gaps.last()).map(|&gap| super::bridge::exit_in(gap));
            }
        }
    }
}

fn renumbered_string(id: StringId, maps: &IdMaps) -> Option<StringId> {
    maps[IdKind::Text].get(id.index()).copied().map(StringId)
}
