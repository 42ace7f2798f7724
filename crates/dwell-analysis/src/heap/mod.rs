//! Plays the heap calls once, and sums them by the stack that allocated.
//!
//! There can be too many calls to keep, so this is a second reading of the file, after the filters are known.
//! They pick allocations. A heap's peak is that of all its blocks, within the selected time.

mod blocks;
pub(crate) mod coverage;
mod runtime;

use dwell_format::{
    HeapCall, HeapEvents, HeapFunction, HeapId, HeapRun, Nanos, Released, StackId, sample_weight,
};
use rustc_hash::FxHashMap;

use crate::selection::{Names, Selection};
use crate::timeline::Charge;
use blocks::{Block, Blocks};
use coverage::Fate;

/// A block is short-lived if it is freed within this time, or before its heap's next allocation.
pub const SHORT_LIFE: Nanos = Nanos::from_millis(1);
const FUNCTIONS: usize = HeapFunction::Vanished as usize + 1;

/// Blocks or calls, and their bytes. In a sample, these are estimates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    count: f64,
    bytes: f64,
}

impl Amount {
    fn of(size: u64, interval: u64) -> Self {
        let count = sample_weight(size, interval);
        Self { count, bytes: count * size as f64 }
    }

    pub fn count(self) -> u64 {
        self.count.round() as u64
    }

    pub fn bytes(self) -> u64 {
        self.bytes.round() as u64
    }
}

impl std::ops::AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count + other.count, self.bytes + other.bytes);
    }
}

impl std::ops::SubAssign for Amount {
    fn sub_assign(&mut self, other: Self) {
        (self.count, self.bytes) = (self.count - other.count, self.bytes - other.bytes);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub allocated: Amount,
    pub at_peak: Amount,
    pub short_lived: Amount,
    /// Live when the process exited, apart from the next.
    pub leaked: Amount,
    /// What the C or C++ runtime allocates once for itself and never frees.
    pub kept_by_runtime: Amount,
}

impl std::ops::AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.at_peak += other.at_peak;
        self.short_lived += other.short_lived;
        self.leaked += other.leaked;
        self.kept_by_runtime += other.kept_by_runtime;
    }
}

/// One stack in one heap, under one thread name.
pub(crate) struct Site {
    pub(crate) heap: HeapId,
    pub(crate) names: Names,
    pub(crate) stack: StackId,
    pub(crate) figures: Figures,
    /// The stack that freed most of its short-lived blocks, if any did, and its lead in the vote.
    pub(crate) freed_by: (StackId, u64),
    live: Amount,
    /// `figures.at_peak` holds for this peak of its heap. For a later one, `live` has not changed since.
    peak_number: u64,
}

impl Site {
    #[inline]
    fn settle_peak(&mut self, heap: &HeapState) {
        if self.peak_number != heap.peak_number {
            (self.figures.at_peak, self.peak_number) = (self.live, heap.peak_number);
        }
    }
}

#[derive(Default)]
pub(crate) struct HeapState {
    pub(crate) peak: Amount,
    pub(crate) peak_time: Nanos,
    blocks: Blocks,
    live: Amount,
    peak_number: u64,
}

pub(crate) struct HeapSums {
    pub(crate) sites: Vec<Site>,
    /// By `HeapId`.
    pub(crate) heaps: Vec<HeapState>,
    pub(crate) fates: Vec<(Fate, Nanos)>,
    /// The calls that worked, by function.
    pub(crate) calls: [(HeapFunction, Amount); FUNCTIONS],
    /// By the number of bits in the size less one.
    pub(crate) sizes: [Amount; 65],
    pub(crate) failed: u64,
    pub(crate) inherited_frees: u64,
    pub(crate) unmatched_frees: u64,
    /// In all of the recording.
    pub(crate) vanished: u64,
}

pub struct HeapLoader<'s, 'a> {
    selection: &'s mut Selection<'a>,
    sums: HeapSums,
    interval: u64,
    contexts: FxHashMap<(HeapId, Names), u32>,
    sites: FxHashMap<(u32, StackId), u32>,
}

impl<'s, 'a> HeapLoader<'s, 'a> {
    pub fn new(selection: &'s mut Selection<'a>) -> Self {
        let profile = selection.profile;
        let sums = HeapSums {
            sites: Vec::new(),
            heaps: profile.definitions.heaps.iter().map(|_| HeapState::default()).collect(),
            fates: coverage::fates(profile),
            calls: Default::default(),
            sizes: [Amount::default(); _],
            failed: 0,
            inherited_frees: 0,
            unmatched_frees: 0,
            vanished: 0,
        };
        let interval = profile.setup.heap_interval.unwrap_or(0);
        Self {
            selection,
            sums,
            interval,
            contexts: FxHashMap::default(),
            sites: FxHashMap::default(),
        }
    }

    /// Takes the next chunk, whose ids must all be defined.
    pub fn add(&mut self, events: &HeapEvents) {
        let (mut calls, end) = (events.calls.as_slice(), self.selection.profile.end);
        for run in &events.runs {
            let Some(of_run) = calls.split_off(..run.calls as usize) else { break };
            if run.time <= end {
                self.play(run, of_run);
            }
        }
        let now = events.runs.first().map_or(Nanos::ZERO, |run| run.time);
        for (heap, _) in
            self.sums.heaps.iter_mut().zip(&self.sums.fates).filter(|(_, fate)| fate.1 < now)
        {
            heap.blocks = Blocks::default();
        }
    }

    fn play(&mut self, run: &HeapRun, calls: &[HeapCall]) {
        let Self { selection, sums, interval, contexts, sites } = self;
        let context = selection.names_at(run.thread, run.time).map(|names| {
            let next = contexts.len() as u32;
            (*contexts.entry((run.heap, names)).or_insert(next), names)
        });
        let is_in_time = selection.covers(run.time);
        let is_forked = selection.profile.definitions[run.heap].is_forked;
        let heap = &mut sums.heaps[run.heap.index()];
        for call in calls {
            let context = context.filter(|_| selection.is_in_focus(Charge::Stack(call.stack)));
            let counted = u64::from(context.is_some());
            if call.failed {
                sums.failed += counted;
                continue;
            }
            let mut amount = Amount::of(0, 0);
            match heap.blocks.release(call.released) {
                (Released::Nothing, _) => {}
                (_, None) if is_forked => sums.inherited_frees += counted,
                (_, None) => sums.unmatched_frees += counted,
                (_, Some((block, is_newest))) => {
                    amount = Amount::of(block.size, *interval);
                    heap.live -= amount;
                    if let Some(site) = sums.sites.get_mut(block.site as usize) {
                        site.settle_peak(heap);
                        site.live -= amount;
                        if call.function != HeapFunction::Vanished
                            && (is_newest && *interval == 0 || run.time - block.time < SHORT_LIFE)
                        {
                            site.figures.short_lived += amount;
                            site.freed_by = match site.freed_by {
                                (stack, lead) if stack == call.stack || lead == 0 => {
                                    (call.stack, lead + 1)
                                }
                                (stack, lead) => (stack, lead - 1),
                            };
                        }
                    }
                }
            }
            sums.vanished += u64::from(call.function == HeapFunction::Vanished);
            if call.function.allocates() {
                amount = Amount::of(call.size, *interval);
                let site = context.map_or(Block::UNSELECTED, |(context, names)| {
                    let number = *sites.entry((context, call.stack)).or_insert_with(|| {
                        let (figures, freed_by, live, peak_number) = Default::default();
                        sums.sites.push(Site {
                            heap: run.heap,
                            names,
                            stack: call.stack,
                            figures,
                            freed_by,
                            live,
                            peak_number,
                        });
                        sums.sites.len() as u32 - 1
                    });
                    let site = &mut sums.sites[number as usize];
                    site.settle_peak(heap);
                    site.live += amount;
                    site.figures.allocated += amount;
                    sums.sizes
                        [(u64::BITS - call.size.saturating_sub(1).leading_zeros()) as usize] +=
                        amount;
                    number
                });
                heap.blocks.make(Block { size: call.size, time: run.time, site });
                heap.live += amount;
            }
            if is_in_time && heap.live.bytes > heap.peak.bytes {
                (heap.peak, heap.peak_time, heap.peak_number) =
                    (heap.live, run.time, heap.peak_number + 1);
            }
            if context.is_some() {
                let (function, sum) = &mut sums.calls[call.function as usize];
                *function = call.function;
                *sum += amount;
            }
        }
    }

    /// Gives the selection its heap metrics.
    pub fn finish(self) {
        let Self { selection, mut sums, .. } = self;
        let mut is_runtimes = runtime::Classifier::new(&selection.profile.symbols);
        for site in &mut sums.sites {
            site.settle_peak(&sums.heaps[site.heap.index()]);
            if sums.fates[site.heap.index()].0 == Fate::Exited && site.live.count() > 0 {
                let figures = &mut site.figures;
                *if is_runtimes.holds_for(site.stack) {
                    &mut figures.kept_by_runtime
                } else {
                    &mut figures.leaked
                } = site.live;
            }
        }
        sums.heaps.iter_mut().for_each(|heap| heap.blocks = Blocks::default());
        selection.heap = Some(sums);
    }
}
