//! Resident pages, address space and live heap bytes over time, summed over the selected processes.

use std::cmp::Reverse;

use dwell_format::{Nanos, ProcessId, Span};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use crate::heap::coverage;
use crate::no_such_data::NoSuchData;
use crate::selection::Selection;
use crate::spans;
use crate::timelines::ThreadLabel;

/// glibc's header of 8 bytes, and on average half of a 16-byte step.
const OVERHEAD_PER_BLOCK: u64 = 16;

/// All in bytes, apart from `heap_blocks`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Levels {
    pub anonymous: u64,
    pub file: u64,
    pub shared: u64,
    pub address_space: u64,
    pub brk: u64,
    pub heap: u64,
    pub heap_blocks: u64,
    /// How much more the heaps have held before.
    pub heap_freed: u64,
}

impl Levels {
    pub fn resident(&self) -> u64 {
        self.anonymous.saturating_add(self.file).saturating_add(self.shared)
    }

    /// Takes `old` out of a sum, and puts `new` in.
    fn replace(&mut self, old: &Self, new: &Self) {
        let swap =
            |field: fn(&Self) -> u64| field(self).wrapping_sub(field(old)).wrapping_add(field(new));
        *self = Self {
            anonymous: swap(|levels| levels.anonymous),
            file: swap(|levels| levels.file),
            shared: swap(|levels| levels.shared),
            address_space: swap(|levels| levels.address_space),
            brk: swap(|levels| levels.brk),
            heap: swap(|levels| levels.heap),
            heap_blocks: swap(|levels| levels.heap_blocks),
            heap_freed: swap(|levels| levels.heap_freed),
        };
    }

    /// Divides the anonymous pages. Only the live bytes are measured.
    pub fn gap(&self) -> Gap {
        let live = self.heap.min(self.anonymous);
        let bookkeeping =
            self.heap_blocks.saturating_mul(OVERHEAD_PER_BLOCK).min(self.anonymous - live);
        let freed = self.heap_freed.min(self.anonymous - live - bookkeeping);
        Gap {
            live,
            bookkeeping,
            freed,
            other: self.anonymous - live - bookkeeping - freed,
            untouched: self.heap - live,
        }
    }
}

/// The first four add up to the anonymous pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub live: u64,
    pub bookkeeping: u64,
    /// What the allocator may have kept from an earlier, larger heap.
    pub freed: u64,
    pub other: u64,
    /// Live bytes that have no page.
    pub untouched: u64,
}

/// The levels from `time` until the next point.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    pub time: Nanos,
    pub levels: Levels,
    /// The most live heap bytes in the few milliseconds before.
    pub heap_peak: u64,
}

pub struct ProcessRow {
    pub label: ThreadLabel,
    /// The highest reading of its resident pages.
    pub peak: Point,
}

pub struct Memory {
    pub extent: Span,
    pub points: Vec<Point>,
    /// The highest of the resident pages, within the selected time.
    pub peak: Option<Point>,
    /// The kernel's own mark for the largest process, which no brief peak escapes. Absent under a filter.
    pub high_water: Option<u64>,
    pub peak_address_space: u64,
    /// Absent if no heap was seen.
    pub peak_heap: Option<u64>,
    pub knows_brk: bool,
    /// The largest first.
    pub processes: Vec<ProcessRow>,
    /// Processes that ended before their first reading.
    pub unread: usize,
}

/// A process's pages or one of its heaps, from a moment on.
struct Change {
    time: Nanos,
    process: ProcessId,
    heap: Option<usize>,
    levels: Levels,
    heap_peak: u64,
}

pub fn memory(selection: &Selection<'_>) -> Result<Memory, NoSuchData> {
    selection.require_live()?;
    let (profile, extent, selected) = (selection.profile, selection.extent(), selection.programs());
    let is_selected = |process, time| {
        let name =
            profile.family.of(process).main.and_then(|main| profile.thread(main).epoch_at(time));
        name.is_some_and(|epoch| selected.contains(&(process, epoch.process_name)))
    };
    let mut changes = changes(selection, is_selected);
    changes.sort_by_key(|change| change.time);

    let mut sources: FxHashMap<(ProcessId, Option<usize>), Levels> = FxHashMap::default();
    let mut by_process: FxHashMap<ProcessId, (Levels, Point)> = FxHashMap::default();
    let (mut sum, mut points) = (Levels::default(), Vec::<Point>::new());
    for Change { time, process, heap, levels, heap_peak } in changes {
        if time >= extent.end {
            break;
        }
        let old = sources.insert((process, heap), levels).unwrap_or_default();
        sum.replace(&old, &levels);
        let (own, peak) = by_process.entry(process).or_default();
        own.replace(&old, &levels);
        // Before the extent, only the last levels count.
        if own.resident() > peak.levels.resident() || time < extent.start {
            *peak = Point { time: time.max(extent.start), levels: *own, heap_peak: own.heap };
        }
        let heap_peak = if time < extent.start {
            sum.heap
        } else {
            sum.heap.saturating_add(heap_peak.saturating_sub(levels.heap))
        };
        points.pop_if(|_| time <= extent.start);
        points.push(Point { time: time.max(extent.start), levels: sum, heap_peak });
    }

    let ends = points.iter().skip(1).map(|point| point.time).chain([extent.end]);
    let in_time: Vec<&Point> = points
        .iter()
        .zip(ends)
        .filter(|(point, end)| {
            !spans::overlapping(
                &selection.times,
                Span::new(point.time, (*end).max(point.time + Nanos(1))),
            )
            .is_empty()
        })
        .map(|(point, _)| point)
        .collect();
    let processes = by_process.into_iter().filter(|(_, (_, peak))| peak.levels.resident() > 0);
    let processes = processes.filter_map(|(process, (_, peak))| {
        Some(ProcessRow { label: profile.label(profile.family.of(process).main?, peak.time), peak })
    });
    let mut processes: Vec<ProcessRow> = processes.collect();
    sort_by_key(&mut processes, |row| (Reverse(row.peak.levels.resident()), row.label.pid));
    let has_heap = coverage::seen(selection).next().is_some();
    let selected: rustc_hash::FxHashSet<ProcessId> =
        selected.iter().map(|&(process, _)| process).collect();
    // The figure at exit has the agent's rings in it.
    let at_exit =
        profile.outcome().filter(|outcome| !outcome.is_peak_an_upper_bound()).and_then(|outcome| {
            let rings =
                outcome.ring_bytes.or(profile.setup.heap_interval.is_none().then_some(0))?;
            Some(outcome.peak_rss_bytes?.saturating_sub(rings))
        });
    let high_water =
        profile.readings.memory_levels.iter().map(|level| level.peak_resident).max().max(at_exit);
    Ok(Memory {
        extent,
        high_water: high_water.filter(|_| selection.is_whole),
        peak: in_time
            .iter()
            .rev()
            .max_by_key(|point| point.levels.resident())
            .map(|&&point| point)
            .filter(|point| point.levels.resident() > 0),
        peak_address_space: in_time
            .iter()
            .map(|point| point.levels.address_space)
            .max()
            .unwrap_or(0),
        peak_heap: has_heap.then(|| in_time.iter().map(|point| point.heap_peak).max().unwrap_or(0)),
        knows_brk: profile
            .readings
            .memory_levels
            .iter()
            .all(|level| level.brk.is_some() || !selected.contains(&level.process)),
        unread: selected.len().saturating_sub(processes.len()),
        processes,
        points,
    })
}

fn changes(
    selection: &Selection<'_>,
    is_selected: impl Fn(ProcessId, Nanos) -> bool,
) -> Vec<Change> {
    let (profile, mut changes) = (selection.profile, Vec::new());
    let nothing = |time, process, heap| Change {
        time,
        process,
        heap,
        levels: Levels::default(),
        heap_peak: 0,
    };
    for level in
        profile.readings.memory_levels.iter().filter(|level| is_selected(level.process, level.time))
    {
        let dwell_format::MemoryLevel {
            time, process, anonymous, file, shared, address_space, ..
        } = *level;
        let levels = Levels {
            anonymous,
            file,
            shared,
            address_space,
            brk: level.brk.unwrap_or(0),
            ..Levels::default()
        };
        changes.push(Change { levels, ..nothing(time, process, None) });
    }
    let (fates, heaps) = (coverage::fates(profile), &profile.definitions.heaps);
    let mut highest = vec![0; heaps.len()];
    for level in &profile.readings.heap_levels {
        let (index, heap) = (level.heap.index(), &profile.definitions[level.heap]);
        highest[index] = level.peak_bytes.max(highest[index]);
        let heap_freed = highest[index].saturating_sub(level.live_bytes);
        let levels = Levels {
            heap: level.live_bytes,
            heap_blocks: level.live_blocks,
            heap_freed,
            ..Levels::default()
        };
        if is_selected(heap.process, heap.start) {
            changes.push(Change {
                levels,
                heap_peak: level.peak_bytes,
                ..nothing(level.time, heap.process, Some(index))
            });
        }
    }
    changes.extend(
        heaps
            .iter()
            .zip(fates)
            .enumerate()
            .map(|(index, (heap, (_, end)))| nothing(end, heap.process, Some(index))),
    );
    let execs = profile
        .definitions
        .programs
        .iter()
        .filter(|program| program.executed)
        .map(|program| (program.time, program.process));
    let exits = (0..profile.definitions.processes.len() as u32)
        .map(ProcessId)
        .filter_map(|process| Some((profile.process_end(process)?, process)));
    let read: rustc_hash::FxHashSet<_> = changes
        .iter()
        .filter(|change| change.heap.is_none())
        .map(|change| change.process)
        .collect();
    changes.extend(
        execs
            .chain(exits)
            .filter(|(_, process)| read.contains(process))
            .map(|(time, process)| nothing(time, process, None)),
    );
    changes
}

/// The successful allocations of all heaps, from their levels alone. Absent if none was seen.
pub fn allocations(selection: &Selection<'_>) -> Option<u64> {
    let by_heap: FxHashMap<_, u64> = selection
        .profile
        .readings
        .heap_levels
        .iter()
        .map(|level| (level.heap, level.allocations))
        .collect();
    coverage::seen(selection).next().map(|_| by_heap.into_values().fold(0, u64::saturating_add))
}
