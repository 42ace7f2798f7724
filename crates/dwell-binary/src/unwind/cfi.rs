//! Looks addresses up in a file's call frame information: `.eh_frame`, then `.debug_frame`.

use std::ops::Range;
use std::sync::OnceLock;

use dwell_format::FileAddress;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, NativeEndian,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::{Object, ObjectSection};

use super::rule::{Cfa, Rule, Saved};
use crate::arch::{PROGRAM_COUNTER, REGISTER_COUNT};
use crate::image::Image;

type Slice<'a> = EndianSlice<'a, NativeEndian>;
type Entry<'a> = gimli::FrameDescriptionEntry<Slice<'a>>;

/// Each function's start address and the offset of its entry, sorted.
type Index = Vec<(u64, usize)>;

pub(crate) struct CfiSections {
    bases: BaseAddresses,
    eh_frame: Range<usize>,
    eh_frame_hdr: Range<usize>,
    /// Built only for a file without `.eh_frame_hdr`, such as a static one from GNU ld.
    eh_frame_index: OnceLock<Index>,
    debug_frame: OnceLock<(Vec<u8>, Index)>,
}

impl CfiSections {
    pub(crate) fn find(elf: &object::File<'_>) -> Self {
        let address = |name| elf.section_by_name(name).map_or(0, |section| section.address());
        let offsets = |name| {
            let (start, size) = elf
                .section_by_name(name)
                .and_then(|section| section.file_range())
                .unwrap_or_default();
            start as usize..start.saturating_add(size) as usize
        };
        Self {
            bases: BaseAddresses::default()
                .set_eh_frame(address(".eh_frame"))
                .set_eh_frame_hdr(address(".eh_frame_hdr"))
                .set_text(address(".text"))
                .set_got(address(".got")),
            eh_frame: offsets(".eh_frame"),
            eh_frame_hdr: offsets(".eh_frame_hdr"),
            eh_frame_index: OnceLock::new(),
            debug_frame: OnceLock::new(),
        }
    }
}

/// The addresses of the function around `address`.
pub(crate) fn function_at(image: &Image, address: FileAddress) -> Option<Range<u64>> {
    let entry = match in_eh_frame(image, address) {
        Some((_, entry)) => entry,
        None => in_debug_frame(image, address)?.1,
    };
    Some(entry.initial_address()..entry.end_address())
}

pub(crate) fn rule_at(
    image: &Image,
    address: FileAddress,
    scratch: &mut UnwindContext<usize>,
) -> Option<Rule> {
    let bases = &image.cfi.bases;
    if let Some((section, entry)) = in_eh_frame(image, address) {
        return compile(&section, bases, &entry, address, scratch);
    }
    let (section, entry) = in_debug_frame(image, address)?;
    compile(&section, bases, &entry, address, scratch)
}

fn in_eh_frame(image: &Image, address: FileAddress) -> Option<(EhFrame<Slice<'_>>, Entry<'_>)> {
    let cfi = &image.cfi;
    let section = EhFrame::new(image.bytes().get(cfi.eh_frame.clone())?, NativeEndian);
    let header = EhFrameHdr::new(image.bytes().get(cfi.eh_frame_hdr.clone())?, NativeEndian)
        .parse(&cfi.bases, 8);
    let entry = match header.as_ref().ok().and_then(|header| header.table()) {
        Some(table) => {
            table.fde_for_address(&section, &cfi.bases, address.0, EhFrame::cie_from_offset).ok()?
        }
        None => {
            let index = cfi.eh_frame_index.get_or_init(|| build_index(&section, &cfi.bases));
            look_up(&section, &cfi.bases, index, address)?
        }
    };
    Some((section, entry))
}

fn in_debug_frame(
    image: &Image,
    address: FileAddress,
) -> Option<(DebugFrame<Slice<'_>>, Entry<'_>)> {
    let bases = &image.cfi.bases;
    let (bytes, index) = image.cfi.debug_frame.get_or_init(|| {
        let bytes = image
            .elf()
            .and_then(|elf| elf.section_by_name(".debug_frame")?.uncompressed_data().ok());
        let bytes = bytes.unwrap_or_default().into_owned();
        let index = build_index(&DebugFrame::new(&bytes, NativeEndian), bases);
        (bytes, index)
    });
    let section = DebugFrame::new(bytes, NativeEndian);
    Some((section, look_up(&section, bases, index, address)?))
}

fn build_index<'a, S: UnwindSection<Slice<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let mut index = Index::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.len() > 0
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}

fn look_up<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    index: &Index,
    address: FileAddress,
) -> Option<Entry<'a>> {
    let (_, offset) = index[..index.partition_point(|&(start, _)| start <= address.0)].last()?;
    let entry = section.fde_from_offset(bases, (*offset).into(), S::cie_from_offset).ok()?;
    entry.contains(address.0).then_some(entry)
}

fn compile<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    entry: &Entry<'a>,
    address: FileAddress,
    scratch: &mut UnwindContext<usize>,
) -> Option<Rule> {
    let row = entry.unwind_info_for_address(section, bases, scratch, address.0).ok()?;
    let code = |expression: &UnwindExpression<usize>| {
        Some(Box::from(expression.get(section).ok()?.0.slice()))
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Cfa::RegisterPlus(register.0, *offset),
        CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
    };
    let mut saved = Vec::new();
    for (register, rule) in
        row.registers().filter(|(register, _)| usize::from(register.0) < REGISTER_COUNT)
    {
        let place = match rule {
            RegisterRule::SameValue => Saved::InRegister(register.0),
            RegisterRule::Offset(offset) => Saved::AtCfaPlus(*offset),
            RegisterRule::ValOffset(offset) => Saved::IsCfaPlus(*offset),
            RegisterRule::Register(source) => Saved::InRegister(source.0),
            RegisterRule::Expression(expression) => Saved::AtExpression(code(expression)?),
            RegisterRule::ValExpression(expression) => Saved::IsExpression(code(expression)?),
            _ => Saved::Undefined,
        };
        saved.push((register.0, place));
    }
    Some(Rule {
        cfa,
        is_signal_frame: entry.is_signal_trampoline(),
        is_outermost: matches!(
            row.register(gimli::Register(PROGRAM_COUNTER)),
            Some(RegisterRule::Undefined)
        ),
        saved: saved.into(),
    })
}

#[cfg(test)]
#[path = "agent_rule_tests.rs"]
mod agent_rule_tests;
