//! Waits that the kernel does not see as such: loops that go on until another thread has got somewhere.

use dwell_format::{Nanos, Span, ThreadId};
use tiny_sort::stable::sort_by_key;

use super::edge::{EdgeKind, Evidence};
use crate::timeline::Timeline;
use crate::timelines::Timelines;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoopKind {
    /// Sleeps whose time runs out, at one place.
    Polling,
    Spinning,
    /// The last of a thread's life, in which it repeats something until it is told to stop.
    UntilTold,
}

/// The moment in another thread that ended a loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Source {
    pub(crate) thread: ThreadId,
    pub(crate) time: Nanos,
    pub(crate) evidence: Evidence,
    pub(crate) kind: EdgeKind,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub(crate) thread: ThreadId,
    pub(crate) kind: LoopKind,
    pub(crate) span: Span,
    /// Without one, the loop's sleeps are real timers.
    pub(crate) source: Option<Source>,
    /// From one turn to the next, for a loop that sleeps.
    pub(crate) period: Option<Nanos>,
}

impl Source {
    pub(super) fn new(thread: ThreadId, time: Nanos, evidence: Evidence) -> Self {
        Self { thread, time, evidence, kind: EdgeKind::Result }
    }
}

pub(crate) struct Loops {
    /// By thread, in order and without overlaps.
    pub(super) waiting: Vec<Vec<Loop>>,
    /// By thread. It can have some of the others inside it.
    pub(super) until_told: Vec<Option<Loop>>,
}

impl Loops {
    pub(super) fn new(timelines: &Timelines, loops: impl Iterator<Item = Loop>) -> Self {
        let count = timelines.threads.len();
        let (mut waiting, mut until_told) = (vec![Vec::new(); count], vec![None; count]);
        for one in loops {
            match one.kind {
                LoopKind::UntilTold => until_told[one.thread.index()] = Some(one),
                _ => waiting[one.thread.index()].push(one),
            }
        }
        for loops in &mut waiting {
            sort_by_key(loops, |one| one.span.start);
            loops.dedup_by(|inner, outer| inner.span.start < outer.span.end);
        }
        Self { waiting, until_told }
    }

    /// The thread's polling and spinning.
    pub(crate) fn of(&self, thread: ThreadId) -> &[Loop] {
        &self.waiting[thread.index()]
    }

    pub(crate) fn until_told(&self, thread: ThreadId) -> Option<&Loop> {
        self.until_told[thread.index()].as_ref()
    }

    pub(crate) fn around(&self, thread: ThreadId, time: Nanos) -> Option<&Loop> {
        self.before(thread, time + Nanos(1)).last().filter(|one| time < one.span.end)
    }

    /// Those that start before `time`.
    pub(crate) fn before(&self, thread: ThreadId, time: Nanos) -> &[Loop] {
        let loops = self.of(thread);
        &loops[..loops.partition_point(|one| one.span.start < time)]
    }

    /// Those of a thread's spins that overlap `span`.
    pub(crate) fn spins(&self, thread: ThreadId, span: Span) -> impl Iterator<Item = Span> {
        let loops = self.before(thread, span.end);
        let loops = loops[loops.partition_point(|one| one.span.end <= span.start)..].iter();
        loops.filter(|one| one.kind == LoopKind::Spinning).map(|one| one.span)
    }

    /// The thread's time on a CPU in `span`, without its spins.
    pub(crate) fn work_in(&self, thread: &Timeline, span: Span) -> Nanos {
        let spun = self.spins(thread.id, span).map(|spin| thread.running_in(spin.within(span)));
        thread.running_in(span) - spun.sum()
    }

    /// Whether what the thread does at `time` is repeated for as long as the rest of the program takes.
    pub(crate) fn is_background(&self, thread: ThreadId, time: Nanos) -> bool {
        self.until_told(thread).is_some_and(|one| one.span.contains(time))
            || self.around(thread, time).is_some()
    }
}
