//! Gives each sleep its edge.
//!
//! Many have a wake-up record or a timer. The others need a sweep over the switches in time order, which knows who
//! was on a CPU. The time is cut into stretches that are swept apart, and only if they have such a sleep.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};

use dwell_format::{Cause, Nanos, Span, ThreadId};

use super::edge::{Edge, Edges};
use super::resolver::{Candidate, Sleep, WORST_ERROR};
use super::teams::Teams;
use crate::parallel;
use crate::pause::{Pause, PauseKind};
use crate::timelines::Timelines;

const REMEMBERED_STOPS: usize = 32;
/// The nearest transitions are among the first in their heap.
const MAX_LOOK_AHEAD: usize = 64;
/// A sweep begins by finding its place in every thread, so a stretch has many more switches than there are threads.
const SWITCHES_PER_STRETCH_AND_THREAD: usize = 256;

/// A thread's start or stop. Stops go before starts at the same time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Transition {
    time: Nanos,
    starts_running: bool,
    thread: ThreadId,
    /// How many of its pauses lie before.
    pauses: usize,
}

struct Sweep<'a> {
    timelines: &'a Timelines,
    transitions: BinaryHeap<Reverse<Transition>>,
    running: Vec<ThreadId>,
    /// The latest first.
    stopped: VecDeque<Candidate>,
}

pub(super) fn edges(timelines: &Timelines, teams: &Teams) -> Edges {
    let stretches =
        timelines.switches() / SWITCHES_PER_STRETCH_AND_THREAD / timelines.threads.len().max(1);
    edges_by_stretch(timelines, teams, stretches)
}

pub(crate) fn edges_by_stretch(timelines: &Timelines, teams: &Teams, stretches: usize) -> Edges {
    let lives = timelines.threads.iter().map(|thread| thread.life).filter(|life| !life.is_empty());
    let Span { start, end } = lives.reduce(Span::around).unwrap_or_default();
    let length = (end - start).scaled(1, stretches.max(1) as u64) + Nanos(1);
    // For each stretch, the earliest that a waker of a sleep that ends in it can have run.
    let needed_from = Vec::from_iter((0..stretches.max(1)).map(|_| AtomicU64::new(u64::MAX)));
    let edges = Edges::new(&timelines.threads, |thread, pause| {
        let ask = || {
            let stretch = needed_from.get(((pause.end - start).0 / length.0) as usize);
            stretch.inspect(|from| _ = from.fetch_min(earliest_waking(pause).0, Ordering::Relaxed));
            Vec::new()
        };
        match pause.is_sleep() && !thread.life.is_empty() {
            true => Sleep::new(timelines, teams, thread, pause).edge(ask),
            false => Edge::UNKNOWN,
        }
    });
    parallel::map(
        needed_from.into_iter().map(AtomicU64::into_inner).enumerate(),
        |(index, from)| {
            let start = start + length.times(index as u64);
            if from != u64::MAX {
                Sweep::from(timelines, Nanos(from)).run(
                    teams,
                    Span::new(start, start + length),
                    &edges,
                );
            }
        },
    );
    edges
}

fn earliest_waking(sleep: &Pause) -> Nanos {
    sleep.start.max(sleep.ready - WORST_ERROR)
}

impl<'a> Sweep<'a> {
    /// With each thread's first transition that is not before `time`.
    fn from(timelines: &'a Timelines, time: Nanos) -> Self {
        let mut sweep = Self {
            timelines,
            transitions: BinaryHeap::new(),
            running: Vec::new(),
            stopped: VecDeque::new(),
        };
        for thread in &timelines.threads {
            let pauses = thread.pauses.partition_point(|pause| pause.start < time);
            let since = thread.pauses[..pauses].last().map_or(thread.life.start, |pause| pause.end);
            let transition =
                Transition { time: since, starts_running: true, thread: thread.id, pauses };
            match thread.life {
                life if life.is_empty() || life.end < time => {}
                _ if since < time => sweep.start(transition),
                _ => sweep.transitions.push(Reverse(transition)),
            }
        }
        sweep
    }

    /// Sets the edges of the sleeps that end in `stretch`.
    fn run(mut self, teams: &Teams, stretch: Span, edges: &Edges) {
        while let Some(Reverse(transition)) =
            self.transitions.pop().filter(|transition| transition.0.time < stretch.end)
        {
            let thread = self.timelines.thread(transition.thread);
            if !transition.starts_running {
                self.stop(transition, thread.pauses.get(transition.pauses));
                continue;
            }
            let before = &thread.pauses[..transition.pauses];
            if let Some(pause) =
                before.last().filter(|pause| pause.is_sleep() && stretch.contains(pause.end))
            {
                let sleep = Sleep::new(self.timelines, teams, thread, pause);
                edges.set(
                    thread.id,
                    before.len() - 1,
                    sleep.edge(|| self.candidates(transition, pause)),
                );
            }
            self.start(transition);
        }
    }

    fn start(&mut self, transition: Transition) {
        let thread = self.timelines.thread(transition.thread);
        let time =
            thread.pauses.get(transition.pauses).map_or(thread.life.end, |pause| pause.start);
        self.transitions.push(Reverse(Transition { time, starts_running: false, ..transition }));
        self.running.push(transition.thread);
    }

    fn stop(&mut self, transition: Transition, pause: Option<&Pause>) {
        self.running.retain(|&other| other != transition.thread);
        self.stopped.retain(|other| other.thread != transition.thread);
        self.stopped.truncate(REMEMBERED_STOPS);
        if pause.is_none_or(|pause| pause.kind != PauseKind::Born) {
            let stopped_by_itself = pause.is_none_or(Pause::is_sleep);
            self.stopped.push_front(Candidate {
                thread: transition.thread,
                ran_until: transition.time,
                stopped_by_itself,
            });
        }
        let next = |pause: &Pause| Transition {
            time: pause.end,
            starts_running: true,
            pauses: transition.pauses + 1,
            ..transition
        };
        self.transitions.extend(pause.map(next).map(Reverse));
    }

    /// The threads that were on a CPU when this sleep may have ended.
    fn candidates(&self, transition: Transition, sleep: &Pause) -> Vec<Candidate> {
        let timelines = self.timelines;
        let on_cpu =
            |&thread| Candidate { thread, ran_until: transition.time, stopped_by_itself: false };
        let mut candidates = Vec::from_iter(self.running.iter().map(on_cpu));
        // Where times are estimates, the waker's run may have been placed just after the wake-up.
        let ahead =
            self.transitions.iter().take(if timelines.is_polled() { MAX_LOOK_AHEAD } else { 0 });
        let soon = ahead.map(|transition| transition.0).filter(|other| {
            other.starts_running
                && timelines.thread(other.thread).life.start < transition.time
                && other.time < transition.time + timelines.timing_error()
                && !needs_waker(timelines, other.thread, other.pauses)
        });
        candidates.extend(soon.map(|other| Candidate {
            thread: other.thread,
            ran_until: other.time,
            stopped_by_itself: true,
        }));
        let since = earliest_waking(sleep);
        for &lately in self.stopped.iter().take_while(|other| other.ran_until >= since) {
            let is_listed = candidates.iter().any(|listed| listed.thread == lately.thread);
            candidates.extend((!is_listed).then_some(lately));
        }
        // A virtual machine's own thread ends only a wait for something that it then set about.
        let asking = Span::new(sleep.start - WORST_ERROR, sleep.start + WORST_ERROR);
        let is_unasked = |other: ThreadId| {
            timelines.is_housekeeper(other)
                && !timelines.is_housekeeper(transition.thread)
                && timelines.thread(other).awake_in(asking) == Nanos::ZERO
        };
        candidates.retain(|other| {
            other.thread != transition.thread
                && !is_only_dying(timelines, other.thread, sleep.start)
                && !is_unasked(other.thread)
        });
        candidates
    }
}

/// The `basic` level can place the brief run in which a sleeper dies with its process before the exit that caused it.
fn is_only_dying(timelines: &Timelines, id: ThreadId, since: Nanos) -> bool {
    let thread = timelines.thread(id);
    let ender = timelines
        .family
        .of(thread.process)
        .ender
        .filter(|&ender| timelines.is_polled() && ender != id);
    let last_sleep = || thread.pauses.iter().rposition(|pause| pause.kind == PauseKind::Asleep);
    ender.and_then(|ender| timelines.thread(ender).exit.zip(last_sleep())).is_some_and(
        |(end, index)| {
            let pause = &thread.pauses[index];
            pause.start <= since
                && pause.end + timelines.timing_error() >= end
                && needs_waker(timelines, id, index + 1)
        },
    )
}

/// Whether the last of these first pauses is a sleep that only another thread can end.
fn needs_waker(timelines: &Timelines, thread: ThreadId, pauses: usize) -> bool {
    let pause = pauses.checked_sub(1).and_then(|index| timelines.thread(thread).pauses.get(index));
    pause.and_then(|pause| timelines.likely_wait(pause)).is_some_and(|wait| {
        wait.timeout.is_none()
            && matches!(wait.cause, Cause::Futex | Cause::Mutex | Cause::RwLock | Cause::Condition)
    })
}
