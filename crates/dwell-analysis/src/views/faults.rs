//! Page faults and their time by file, by code, by phase and by process.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;

use dwell_format::{Access, Cause, FilePart, MemoryKind, Nanos, ResourceId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::place::{OwnFunctions, Place};
pub use crate::fault_costs::Costs;
use crate::fault_costs::{self, Cost};
use crate::no_such_data::NoSuchData;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge};
use crate::timelines::ThreadLabel;

/// Faults this close in a file share a range.
const RANGE_GAP: u64 = 1 << 20;

pub struct FileRow<'a> {
    /// A path, or a kind of memory in square brackets.
    pub name: &'a str,
    pub costs: Costs,
    /// Its sections or archive members, the costliest first.
    pub parts: Vec<(&'a str, Costs)>,
    /// In rising order.
    pub ranges: Vec<(Range<u64>, Costs)>,
}

/// Each list has the costliest first.
pub struct Faults<'a> {
    pub total: Costs,
    pub files: Vec<FileRow<'a>>,
    pub places: Vec<(Place, Costs)>,
    /// By innermost phase.
    pub phases: Vec<(Vec<&'a str>, Costs)>,
    pub processes: Vec<(ThreadLabel, Costs)>,
    /// Each kernel lock that threads slept on, in faults or in system calls, the longest first.
    pub locks: Vec<(&'a str, Nanos)>,
    /// How many minor faults a sample stands for, at most.
    pub minor_period: u64,
    /// Otherwise only the kernel's work on major faults is known, and by inference.
    pub sees_kernel: bool,
    /// The kernel's own counts of major and minor faults. Absent under a filter.
    pub kernel_counts: Option<(u64, u64)>,
}

fn costliest_first<K: Copy + Ord + Hash>(sums: FxHashMap<K, Costs>) -> Vec<(K, Costs)> {
    let mut sums = Vec::from_iter(sums);
    sort_by_key(&mut sums, |&(key, costs)| {
        (Reverse((costs.stall(), costs.major, costs.minor)), key)
    });
    sums
}

#[derive(Default)]
struct Sums {
    total: Costs,
    files: FxHashMap<Option<(MemoryKind, Option<ResourceId>)>, Costs>,
    pages: FxHashMap<ResourceId, BTreeMap<u64, Costs>>,
    stacks: FxHashMap<Charge, Costs>,
    phases: FxHashMap<usize, Costs>,
    processes: FxHashMap<dwell_format::ProcessId, Costs>,
}

pub fn faults<'a>(selection: &Selection<'a>) -> Result<Faults<'a>, NoSuchData> {
    let (profile, mut sums) = (selection.profile, Sums::default());
    let mut add = |Cost { thread, time, charge, fault, costs, .. }: Cost<'_>| {
        sums.total += costs;
        *sums.files.entry(fault.map(|fault| (fault.memory, fault.file))).or_default() += costs;
        if let Some((file, offset)) = fault.and_then(|fault| Some((fault.file?, fault.offset))) {
            *sums.pages.entry(file).or_default().entry(offset).or_default() += costs;
        }
        *sums.stacks.entry(charge).or_default() += costs;
        if let Some(node) = time.and_then(|time| profile.phases().at(thread, time).0) {
            *sums.phases.entry(node).or_default() += costs;
        }
        *sums.processes.entry(profile.thread(thread).process).or_default() += costs;
    };
    fault_costs::counts(selection, &mut add)?;
    fault_costs::times(selection, &mut add);

    let mut parts: FxHashMap<ResourceId, Vec<&FilePart>> = FxHashMap::default();
    profile
        .definitions
        .file_parts
        .iter()
        .for_each(|part| parts.entry(part.file).or_default().push(part));
    parts.values_mut().for_each(|parts| sort_by_key(parts, |part| part.offset));
    let files = costliest_first(sums.files).into_iter().map(|(target, costs)| {
        let file = target.and_then(|(_, file)| file);
        let pages = file.and_then(|file| sums.pages.remove(&file)).unwrap_or_default();
        let parts = file.and_then(|file| parts.get(&file)).map(Vec::as_slice).unwrap_or_default();
        let mut by_part: FxHashMap<&str, Costs> = FxHashMap::default();
        for (&offset, &costs) in &pages {
            part_at(parts, offset, profile.setup.page_size())
                .inspect(|part| *by_part.entry(profile.text(part.name)).or_default() += costs);
        }
        let name = match target {
            Some((_, Some(file))) => profile.file_name(file),
            Some((MemoryKind::Heap, _)) => "[heap]",
            Some((MemoryKind::Stack, _)) => "[stack]",
            Some((MemoryKind::Shared, _)) => "[shared]",
            Some(_) => "[anonymous]",
            None => "[unsampled]",
        };
        FileRow {
            name,
            costs,
            parts: costliest_first(by_part),
            ranges: ranges(pages, profile.setup.page_size()),
        }
    });

    let (mut own_functions, mut heaviest, mut by_function) =
        (OwnFunctions::default(), FxHashMap::default(), FxHashMap::default());
    for (charge, costs) in costliest_first(sums.stacks) {
        *by_function
            .entry(*heaviest.entry(own_functions.of(profile, charge)).or_insert(charge))
            .or_default() += costs;
    }
    let label = |(process, costs)| {
        Some((profile.label(profile.family.of(process).main?, Nanos::MAX), costs))
    };
    let mut locks = Tally::default();
    selection.slices(|_, slice| {
        let wait = slice
            .pause
            .filter(|_| slice.activity == Activity::Blocked)
            .and_then(|pause| profile.likely_wait(pause));
        if let Some(object) =
            wait.filter(|wait| wait.cause == Cause::KernelLock).and_then(|wait| wait.object)
        {
            locks.add(profile.objects.get(object).name.as_str(), slice.span.length());
        }
    });
    let outcome = profile.outcome().filter(|_| selection.is_whole);
    Ok(Faults {
        total: sums.total,
        files: files.collect(),
        places: costliest_first(by_function)
            .into_iter()
            .map(|(charge, costs)| (Place::of(profile, charge), costs))
            .collect(),
        phases: costliest_first(sums.phases)
            .into_iter()
            .map(|(node, costs)| (profile.phases().path(profile, node), costs))
            .collect(),
        processes: costliest_first(sums.processes).into_iter().filter_map(label).collect(),
        locks: locks.largest_first(),
        minor_period: profile.setup.minor_fault_period.unwrap_or(1),
        sees_kernel: profile.setup.access == Some(Access::Full),
        kernel_counts: outcome.and_then(|outcome| outcome.major_faults.zip(outcome.minor_faults)),
    })
}

/// The one that has most of the page.
fn part_at<'a>(parts: &[&'a FilePart], offset: u64, page_size: u64) -> Option<&'a FilePart> {
    let end = offset.saturating_add(page_size);
    let share = |part: &&FilePart| {
        part.offset.saturating_add(part.size).min(end).saturating_sub(part.offset.max(offset))
    };
    let before = parts[..parts.partition_point(|part| part.offset < end)].iter().rev().copied();
    before.take_while(|part| share(part) > 0).max_by_key(share)
}

fn ranges(pages: BTreeMap<u64, Costs>, page_size: u64) -> Vec<(Range<u64>, Costs)> {
    let mut ranges: Vec<(Range<u64>, Costs)> = Vec::new();
    for (offset, costs) in pages {
        match ranges.last_mut() {
            Some((range, sum)) if offset.saturating_sub(range.end) <= RANGE_GAP => {
                range.end = offset.saturating_add(page_size);
                *sum += costs;
            }
            _ => ranges.push((offset..offset.saturating_add(page_size), costs)),
        }
    }
    ranges
}
