//! Plays the heap calls once, and sums them by the stack that allocated.
//!
//! There can be too many calls to keep, so this is a second reading of the file, after the filters are known.
//! They pick allocations. A heap's peak is that of all its blocks, within the selected time.

use std::cmp::Reverse;

use dwell_format::{
    BlockNumbers, Heap, HeapCall, HeapChange, HeapEvents, HeapFunction, HeapId, HeapRun, KeptBlock,
    Nanos, Released, ReleasedBlock, Span, StackId, ThreadId,
};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::blocks::{Block, Blocks};
use super::sums::{Amount, Fate, HeapState, HeapSums, Site};
use super::{coverage, runtime};
use crate::selection::Selection;
use crate::timeline::Names;
use crate::timeline::{Charge, Placeholder};

/// A block is short-lived if it is freed within this time, or before its heap's next allocation.
pub const SHORT_LIFE: Nanos = Nanos::from_millis(1);
/// For a block that is freed before the next allocation. It may be preempted meanwhile.
pub const TEMPORARY_LIFE: Nanos = Nanos::from_millis(100);
/// Where times are kept, sites are split into this many periods, or fewer if they would become too many.
const PERIODS: u64 = 1000;
const MOST_TIMED_SITES: u64 = 500_000;

/// The last two are the phase, and the thread with its period.
type ContextKey = (HeapId, Names, Option<usize>, Option<(ThreadId, u64)>);

pub struct HeapLoader<'s, 'a> {
    selection: &'s mut Selection<'a>,
    sums: HeapSums,
    interval: u64,
    /// By `HeapId`, whether it lives in the selected time. The calls of the others change no figure.
    is_wanted: Vec<bool>,
    /// The starts of the lost stretches that are still ahead, the next last.
    gaps: Vec<Nanos>,
    /// The present one, if times are kept.
    period: Option<u64>,
    contexts: FxHashMap<ContextKey, u32>,
    sites: FxHashMap<(u32, StackId), u32>,
}

impl<'s, 'a> HeapLoader<'s, 'a> {
    pub fn new(selection: &'s mut Selection<'a>, keeps_times: bool) -> Self {
        let profile = selection.profile;
        let start = selection.extent().start;
        let empty = |heap: &Heap| HeapState::empty_at(heap.start.max(start));
        let sums = HeapSums {
            sites: Vec::new(),
            heaps: profile.definitions.heaps.iter().map(empty).collect(),
            fates: coverage::fates(profile),
            calls: Default::default(),
            sizes: [Amount::default(); _],
            failed: 0,
            lacks_earlier: false,
            inherited_frees: 0,
            unmatched_frees: 0,
            vanished: 0,
        };
        let interval = profile.setup.heap_interval.unwrap_or(0);
        let gaps = profile.definitions.losses.iter().filter(|loss| loss.is_of_segments());
        let mut gaps = Vec::from_iter(gaps.map(|loss| loss.start));
        sort_by_key(&mut gaps, |&start| Reverse(start));
        let is_wanted = |(heap, &(_, end)): (&Heap, &(Fate, Nanos))| {
            let life = Span::new(heap.start, end + Nanos(1));
            // One that ended before the loaded events has no known end, and no thread in them.
            let threads = &profile.family.of(heap.process).threads;
            let is_loaded = threads.iter().any(|&it| !profile.thread(it).life.is_empty());
            selection.covers(heap.start) || is_loaded && selection.first_covered_in(life).is_some()
        };
        Self {
            is_wanted: profile.definitions.heaps.iter().zip(&sums.fates).map(is_wanted).collect(),
            selection,
            gaps,
            sums,
            interval,
            period: keeps_times.then_some(0),
            contexts: FxHashMap::default(),
            sites: FxHashMap::default(),
        }
    }

    /// Whether a stretch of calls, from its first to its last, must be played. For any other, its digest gives the same sums.
    pub fn needs_calls(&self) -> impl Fn(Span) -> bool + use<> {
        let (times, end) = (self.selection.covered(), self.selection.profile.end);
        move |stretch| {
            // A free tells whether a selected block was short-lived.
            let next = times.partition_point(|time| time.end + TEMPORARY_LIFE < stretch.start);
            stretch.end > end || times.get(next).is_some_and(|time| time.start <= stretch.end)
        }
    }

    /// Takes the next chunk or digest, whose ids must all be defined.
    pub fn add(&mut self, events: &HeapEvents) {
        let first_run = events.runs.first().map(|run| run.time);
        let now = first_run.or(events.changes.first().map(|it| it.time)).unwrap_or_default();
        self.pass_gaps_before(now);
        for start in events.starts.iter().filter(|start| self.is_wanted[start.heap.index()]) {
            let blocks = &mut self.sums.heaps[start.heap.index()].blocks;
            self.sums.lacks_earlier |= blocks.resume_at(BlockNumbers::at(start));
        }
        let (mut calls, end) = (events.calls.as_slice(), self.selection.profile.end);
        for run in &events.runs {
            let Some(of_run) = calls.split_off(..run.calls as usize) else { break };
            if run.time <= end && self.is_wanted[run.heap.index()] {
                self.play(run, of_run);
                self.forget_unkept(run);
            }
        }
        let (mut kept, mut released) = (events.kept.as_slice(), events.released.as_slice());
        for change in &events.changes {
            let kept = kept.split_off(..change.kept as usize).unwrap_or_default();
            let released = released.split_off(..change.released as usize).unwrap_or_default();
            if self.is_wanted[change.heap.index()] {
                self.skip(change, kept, released);
            }
        }
        for (heap, _) in
            self.sums.heaps.iter_mut().zip(&self.sums.fates).filter(|(_, fate)| fate.1 < now)
        {
            heap.blocks = Blocks::default();
        }
    }

    /// `--keep-last` leaves a few calls from before its stretch. Their blocks count no more than earlier ones.
    fn forget_unkept(&mut self, run: &HeapRun) {
        if run.time < self.selection.profile.start {
            let heap = &mut self.sums.heaps[run.heap.index()];
            heap.blocks.clear();
            (heap.live, self.sums.lacks_earlier) = (Amount::default(), true);
        }
    }

    /// Does what the calls of a stretch would, none of which is selected.
    fn skip(&mut self, change: &HeapChange, kept: &[KeptBlock], released: &[ReleasedBlock]) {
        self.hold_level(change.heap.index(), change.time);
        let HeapSums { heaps, sites, calls, vanished, .. } = &mut self.sums;
        let heap = &mut heaps[change.heap.index()];
        *vanished = vanished.saturating_add(change.vanished);
        for &ReleasedBlock { number, function } in released {
            let Some((block, _)) = heap.blocks.remove(number) else { continue };
            let amount = Amount::of(block.size, self.interval);
            if heap.take_out(block, amount, sites).is_some() && !function.allocates() {
                calls[function as usize].0 = function;
                calls[function as usize].1 += amount;
            }
        }
        heap.blocks.resume_at(BlockNumbers::after(change));
        // Unselected blocks count only towards a later peak.
        if change.time <= self.selection.range.end {
            for &KeptBlock { number, size } in kept {
                heap.blocks
                    .insert(number, Block { size, time: change.time, site: Block::UNSELECTED });
                heap.live += Amount::of(size, self.interval);
            }
        }
    }

    /// A level counts towards the peak if it lasts into the selected time, even with no call there.
    fn hold_level(&mut self, heap: usize, until: Nanos) {
        let (state, (_, end)) = (&mut self.sums.heaps[heap], self.sums.fates[heap]);
        if state.live.bytes > state.peak.bytes
            && let Some(time) =
                self.selection.first_covered_in(Span::new(state.since, until.min(end)))
        {
            state.note_level_at(time);
        }
        state.since = state.since.max(until);
    }

    /// Any block may have been freed in a lost stretch. Without them all, no peak or leak is made up.
    fn pass_gaps_before(&mut self, now: Nanos) {
        while let Some(gap) = self.gaps.pop_if(|&mut gap| gap < now) {
            (0..self.sums.heaps.len()).for_each(|heap| self.hold_level(heap, gap));
            let HeapSums { heaps, sites, fates, lacks_earlier, .. } = &mut self.sums;
            let is_alive = |heap: usize| fates[heap].1 >= gap;
            for site in sites.iter_mut().filter(|site| is_alive(site.heap.index())) {
                site.settle_peak(&heaps[site.heap.index()]);
                site.live = Amount::default();
            }
            for (_, heap) in heaps.iter_mut().enumerate().filter(|&(heap, _)| is_alive(heap)) {
                heap.blocks.clear();
                heap.live = Amount::default();
            }
            *lacks_earlier = true;
        }
    }

    fn play(&mut self, run: &HeapRun, calls: &[HeapCall]) {
        self.hold_level(run.heap.index(), run.time);
        if let Some(period) = &mut self.period {
            let now = Nanos(PERIODS).scaled(run.time.0, self.selection.profile.end.0).0;
            if self.sums.sites.len() as u64 <= MOST_TIMED_SITES * now / PERIODS {
                *period = now.max(*period);
            }
        }
        let when = self.period.map(|period| (run.thread, period));
        let context = self.selection.names_at(run.thread, run.time).map(|names| {
            let next = self.contexts.len() as u32;
            let (phase, _) = self.selection.profile.phases().at(run.thread, run.time);
            (*self.contexts.entry((run.heap, names, phase, when)).or_insert(next), names, phase)
        });
        let is_in_time = self.selection.covers(run.time);
        for call in calls {
            let is_in_focus = self.selection.is_in_focus(
                call.stack.map_or(Charge::Missing(Placeholder::Unsampled), Charge::Stack),
            );
            let context = context.filter(|_| is_in_focus);
            if call.failed {
                self.sums.failed += u64::from(context.is_some());
                continue;
            }
            let mut counted = self.release(run, call, context.is_some());
            if call.function.allocates() {
                counted = self.make(run, call, context);
            }
            if let Some(amount) = counted {
                let (function, sum) = &mut self.sums.calls[call.function as usize];
                *function = call.function;
                *sum += amount;
            }
            if is_in_time {
                self.sums.heaps[run.heap.index()].note_level_at(run.time);
            }
        }
    }

    /// What the call freed, if its allocation is selected. For an unknown block, the call itself must be.
    #[inline(always)]
    fn release(&mut self, run: &HeapRun, call: &HeapCall, is_selected: bool) -> Option<Amount> {
        let sums = &mut self.sums;
        let heap = &mut sums.heaps[run.heap.index()];
        let is_seen = call.function != HeapFunction::Vanished;
        sums.vanished = sums.vanished.saturating_add((!is_seen).into());
        let (block, is_newest) = match heap.blocks.release(call.released) {
            (_, Some(found)) => found,
            (Released::Nothing, _) => return None,
            (Released::Block(_), _) if sums.lacks_earlier => return None,
            _ => {
                let is_forked = self.selection.profile.definitions[run.heap].is_forked;
                *if is_forked { &mut sums.inherited_frees } else { &mut sums.unmatched_frees } +=
                    u64::from(is_selected);
                return is_selected.then_some(Amount::of(0, 0));
            }
        };
        let amount = Amount::of(block.size, self.interval);
        let site = heap.take_out(block, amount, &mut sums.sites)?;
        let longest = if is_newest && self.interval == 0 { TEMPORARY_LIFE } else { SHORT_LIFE };
        if is_seen && run.time - block.time < longest {
            site.figures.short_lived += amount;
            let (leader, lead) = site.freed_by;
            site.freed_by = if leader == call.stack || lead == 0 {
                (call.stack, lead + 1)
            } else {
                (leader, lead - 1)
            };
        }
        Some(amount)
    }

    /// What the call allocated, if it has a context, which the selected ones do.
    #[inline(always)]
    fn make(
        &mut self,
        run: &HeapRun,
        call: &HeapCall,
        context: Option<(u32, Names, Option<usize>)>,
    ) -> Option<Amount> {
        let (sums, amount) = (&mut self.sums, Amount::of(call.size, self.interval));
        let heap = &mut sums.heaps[run.heap.index()];
        let site = context.zip(call.stack).map(|((context, names, phase), stack)| {
            let number = *self.sites.entry((context, stack)).or_insert_with(|| {
                let (figures, freed_by, live, peak_number) = Default::default();
                sums.sites.push(Site {
                    heap: run.heap,
                    names,
                    phase,
                    stack,
                    figures,
                    made: self.period.map(|_| (run.thread, Span::new(run.time, run.time))),
                    freed_by,
                    live,
                    peak_number,
                });
                sums.sites.len() as u32 - 1
            });
            let site = &mut sums.sites[number as usize];
            site.settle_peak(heap);
            site.live += amount;
            site.made.iter_mut().for_each(|(_, span)| span.end = span.end.max(run.time + Nanos(1)));
            site.figures.allocated += amount;
            sums.sizes[(u64::BITS - call.size.saturating_sub(1).leading_zeros()) as usize] +=
                amount;
            number
        });
        heap.blocks.make(Block {
            size: call.size,
            time: run.time,
            site: site.unwrap_or(Block::UNSELECTED),
        });
        heap.live += amount;
        site.map(|_| amount)
    }

    /// Gives the selection its heap metrics.
    pub fn finish(mut self) {
        self.pass_gaps_before(Nanos::MAX);
        (0..self.sums.heaps.len()).for_each(|heap| self.hold_level(heap, Nanos::MAX));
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
