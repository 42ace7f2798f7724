//! A server's units of work, found without marks.
//!
//! A thread that serves comes back again and again to one wait, its idle point. A turn is the stretch from one visit
//! there to the next. Where the recorder's breakpoint was off, a visit that finds work waiting is hardly ever seen, so a
//! stretch between two seen visits may be many turns. `cores` finds the parts of it that are likely in one. A brief sleep
//! that was not seen may be no visit at all, which `unseen_sleeps` weighs.

mod cores;
mod idle_points;
mod stretches;
mod turn;
mod unseen_sleeps;
mod visits;

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use crate::parallel;
use crate::tally::percentiles;
use crate::timelines::Timelines;
pub(crate) use idle_points::IdlePoint;
use stretches::Served;
pub use turn::Certainty;
pub(crate) use turn::{Turn, Turns};

/// A stall is this many times as long as its loop's median turn, or else `LONG_STALL`.
pub(crate) const STALL_RATIO: u64 = 10;
/// A turn this long is a stall whatever the median, since a client notices it.
pub(crate) const LONG_STALL: Nanos = Nanos::from_millis(50);

/// The threads that have one idle point.
pub(crate) struct ServingLoop {
    pub(crate) idle_point: IdlePoint,
    pub(crate) threads: Vec<(ThreadId, Turns)>,
    pub(crate) median: Nanos,
    ninetieth: Nanos,
    pub(crate) count: usize,
}

impl ServingLoop {
    pub(crate) fn is_stall(&self, turn: &Turn) -> bool {
        let least = |usual: Nanos| usual.times(STALL_RATIO).clamp(cores::SHORTEST, LONG_STALL);
        // A busy loop often goes through many turns without a sleep.
        turn.sure_length() >= least(self.median) || turn.span.length() >= least(self.ninetieth)
    }

    pub(crate) fn has_stall_around(&self, thread: ThreadId, span: Span) -> bool {
        let own = self.threads.iter().find(|(it, _)| *it == thread);
        let turn = own.and_then(|(_, turns)| {
            turns.all.get(turns.all.partition_point(|turn| turn.span.end < span.end))
        });
        turn.is_some_and(|turn| turn.span.start <= span.start && self.is_stall(turn))
    }
}

pub(crate) fn loops(timelines: &Timelines) -> Vec<ServingLoop> {
    let groups = idle_points::find(timelines);
    // A thread that a serving one starts is at work from its birth. Any other first starts up.
    let mut serving_since = vec![Nanos::MAX; timelines.threads.len()];
    for (point, threads) in &groups {
        for &thread in threads {
            let visit = timelines.thread(thread).sleeps().find(|it| point.has(timelines, it));
            serving_since[thread.index()] = visit.map_or(Nanos::MAX, |visit| visit.start);
        }
    }
    let served = |thread: ThreadId| {
        let (own, life) = (&timelines.definitions[thread], timelines.thread(thread).life);
        let is_for_work = own.creator.is_some_and(|it| serving_since[it.index()] < own.start);
        let is_found = life.start > own.start || own.creator.is_none() && timelines.is_attached();
        let start =
            if is_for_work || is_found { life.start } else { serving_since[thread.index()] };
        (Span::new(start, life.end), is_for_work)
    };
    let dismissals = dismissals(timelines, &groups);
    let of_group = |(idle_point, threads): (IdlePoint, Vec<ThreadId>)| {
        let threads = parallel::map(threads, |thread| {
            let (span, is_for_work) = served(thread);
            let dismissal = dismissals
                .get(&thread)
                .filter(|_| !idle_point.duty.listens() && idle_point.cause != Cause::Socket);
            let served = Served { span, is_for_work, dismissal: dismissal.copied() };
            (thread, Turns::new(timelines, thread, &idle_point, served))
        });
        let all = threads.iter().flat_map(|(_, turns)| &turns.all);
        let (count, [median, ninetieth]) =
            percentiles(all.map(|turn| turn.span.length()), [50, 90]);
        ServingLoop { idle_point, threads, median, ninetieth, count }
    };
    groups.into_iter().map(of_group).collect()
}

/// For each thread that forked listening workers, when the last of them stopped waiting for good.
fn dismissals(
    timelines: &Timelines,
    groups: &[(IdlePoint, Vec<ThreadId>)],
) -> FxHashMap<ThreadId, Nanos> {
    let mut ends = FxHashMap::default();
    for (point, workers) in groups.iter().filter(|(point, _)| point.duty.listens()) {
        for &worker in workers {
            let Some(master) = timelines.definitions[worker].creator else { continue };
            let worker = timelines.thread(worker);
            // Whoever starts a thread or another program that listens has a life of its own.
            let is_forked =
                worker.process != timelines.thread(master).process && worker.epochs.len() == 1;
            let last = is_forked.then(|| point.last_visit(timelines, worker)).flatten();
            let end: &mut Nanos = ends.entry(master).or_default();
            *end = last.map_or(Nanos::MAX, |visit| visit.end).max(*end);
        }
    }
    ends
}
