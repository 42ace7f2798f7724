//! Plays the stops in simulated time. Threads that want more CPUs than there are share them evenly.
//!
//! All running threads then advance at one rate. So a second clock counts the work that each has been given, and
//! a thread's work is done at a fixed reading of that clock, whoever comes or goes meanwhile.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dwell_format::{Nanos, Span, ThreadId};

use super::Scenario;
use super::graph::{Deed, Graph, WAKING_TIME};
use crate::timeline::{Activity, Waker};

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The stop that it is on its way to.
    next: usize,
    /// The recorded time up to which it has been played.
    played_until: Nanos,
    /// What is left of the way after its sleep.
    work: f64,
    is_waiting: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Signal {
    Down,
    Awaited(u32),
    Raised(f64),
}

/// The bits of numbers that are not negative are in their order.
type Queue = BinaryHeap<Reverse<(u64, u32)>>;

struct Simulation<'s, 'a, S> {
    graph: &'s Graph<'a>,
    scenario: &'s S,
    cursors: Vec<Cursor>,
    signals: Vec<Signal>,
    now: f64,
    work_clock: f64,
    /// By the time, and by the reading of the work clock, at which each is done.
    sleeping: Queue,
    running: Queue,
}

/// The elapsed nanoseconds.
pub(super) fn run(graph: &Graph<'_>, scenario: &impl Scenario) -> f64 {
    let cursors = graph
        .profile
        .threads
        .iter()
        .map(|thread| Cursor { played_until: thread.life.start, ..Cursor::default() })
        .collect();
    let (signals, (sleeping, running)) =
        (vec![Signal::Down; graph.signals as usize], Default::default());
    let mut simulation = Simulation {
        graph,
        scenario,
        cursors,
        signals,
        now: 0.0,
        work_clock: 0.0,
        sleeping,
        running,
    };
    (0..graph.stops.len() as u32).for_each(|thread| simulation.set_out(thread, 0.0));
    while simulation.step().is_some() {}
    simulation.now + graph.teardown.0 as f64
}

impl<S: Scenario> Simulation<'_, '_, S> {
    /// Nothing, once the command has exited.
    fn step(&mut self) -> Option<()> {
        let first = |queue: &Queue| {
            queue.peek().map_or(f64::INFINITY, |&Reverse((bits, _))| f64::from_bits(bits))
        };
        let rate = (self.graph.cpus / self.running.len().max(1) as f64).min(1.0);
        let (wakes_in, done_in) =
            (first(&self.sleeping) - self.now, (first(&self.running) - self.work_clock) / rate);
        if self.sleeping.is_empty() && self.running.is_empty() {
            return self.break_cycle();
        }
        let passed = wakes_in.min(done_in).max(0.0);
        (self.now, self.work_clock) = (self.now + passed, self.work_clock + passed * rate);
        if wakes_in < done_in {
            let Reverse((_, thread)) = self.sleeping.pop()?;
            self.running.push(Reverse((
                (self.work_clock + self.cursors[thread as usize].work).to_bits(),
                thread,
            )));
            return Some(());
        }
        let Reverse((_, thread)) = self.running.pop()?;
        self.arrive(thread)
    }

    fn arrive(&mut self, thread: u32) -> Option<()> {
        match self.graph.stops[thread as usize][self.cursors[thread as usize].next].deed {
            Deed::Finish => return None,
            Deed::Raise(signal) => {
                if let Signal::Awaited(waiter) =
                    std::mem::replace(&mut self.signals[signal as usize], Signal::Raised(self.now))
                {
                    self.leave_stop(waiter, self.now);
                }
                self.leave_stop(thread, self.now);
            }
            Deed::Await { signal, wait, .. } => match self.signals[signal as usize] {
                _ if wait.is_some_and(|wait| !self.scenario.keeps(wait)) => {
                    self.leave_stop(thread, f64::NEG_INFINITY)
                }
                Signal::Raised(time) => self.leave_stop(thread, time),
                _ => {
                    (self.signals[signal as usize], self.cursors[thread as usize].is_waiting) =
                        (Signal::Awaited(thread), true)
                }
            },
            Deed::Pass => self.leave_stop(thread, self.now),
        }
        Some(())
    }

    /// `raised` is when the signal that it waited for came.
    fn leave_stop(&mut self, thread: u32, raised: f64) {
        let (cursor, mut delay) = (&mut self.cursors[thread as usize], 0.0);
        if let Deed::Await { resume, lag, .. } = self.graph.stops[thread as usize][cursor.next].deed
        {
            (cursor.played_until, delay) =
                (cursor.played_until.max(resume), (raised + lag.0 as f64 - self.now).max(0.0));
        }
        (cursor.next, cursor.is_waiting) = (cursor.next + 1, false);
        self.set_out(thread, delay);
    }

    fn set_out(&mut self, thread: u32, mut delay: f64) {
        let cursor = &mut self.cursors[thread as usize];
        let Some(stop) = self.graph.stops[thread as usize].get(cursor.next) else { return };
        let way = Span::new(cursor.played_until, stop.time);
        (cursor.played_until, cursor.work) = (way.start.max(way.end), 0.0);
        self.graph.profile.slices(ThreadId(thread), way, |slice| match slice.activity {
            Activity::Preempted => {}
            // After a wait that a thread ended, the signal's lag has this time.
            Activity::AwaitingCpu => {
                if slice.pause.is_some_and(|pause| !matches!(pause.waker, Waker::Thread(_))) {
                    let waking = WAKING_TIME.share_of(slice.span.length()).min(1.0);
                    delay += self.scenario.length(ThreadId(thread), &slice) * waking;
                }
            }
            activity if activity.is_on_cpu() => {
                cursor.work += self.scenario.length(ThreadId(thread), &slice)
            }
            _ => delay += self.scenario.length(ThreadId(thread), &slice),
        });
        self.sleeping.push(Reverse(((self.now + delay).to_bits(), thread)));
    }

    /// Inferred wake-ups can contradict each other. The wait that ended first in the recording gives way.
    fn break_cycle(&mut self) -> Option<()> {
        let ended = |(thread, cursor): (usize, &Cursor)| match self.graph.stops[thread]
            .get(cursor.next)?
            .deed
        {
            Deed::Await { signal, resume, .. } if cursor.is_waiting => {
                Some((resume, thread, signal))
            }
            _ => None,
        };
        let (_, thread, signal) = self.cursors.iter().enumerate().filter_map(ended).min()?;
        self.signals[signal as usize] = Signal::Down;
        self.leave_stop(thread as u32, self.now);
        Some(())
    }
}
