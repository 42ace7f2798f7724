//! Sees a busy thread come back to the call in which it waits for input.
//!
//! A call that finds work waiting does not sleep, so switch records cannot tell one long turn of a loop from many short
//! ones. A breakpoint on that call can. A hit is dear, so a thread gets only a few, from when it may be in a stall.

use dwell_binary::arch::STACK_POINTER;
use dwell_format::{Cause, Nanos, Scope, Tid};
use rustc_hash::FxHashMap;

use super::feed::Feed;
use super::governor::Governor;
use super::threads::Threads;
use crate::arch;
use crate::observation::{Breakpoint, Fact, Hit, Observation, Sleep, Task, Visited};
use crate::sys;

/// Running for this long without a sleep may be the start of a stall.
const LONG_RUN: Nanos = Nanos::from_millis(2);
/// So may this many ticks of activity in which it is not found in its wait. It has brief sleeps in that stall.
const LONG_ABSENCE: u32 = 8;
/// A hit takes up to 20 µs in a virtual machine, so these two keep the cost near 1% of a thread that never sleeps.
const HITS: u32 = 8;
const LEAST_INTERVAL: Nanos = Nanos::from_millis(16);
/// Debug registers or locked memory may be free again by then.
const REFUSAL_LASTS: Nanos = Nanos::from_millis(1000);
const MOST_SET_PER_TICK: usize = 2;
/// Each takes a descriptor and two pages of locked memory.
const MOST_BREAKPOINTS: usize = 64;
/// A thread has left an outer wait for good once deeper ones have been seen this many times as often, all in a row.
const DEEPER_RATIO: u32 = 32;

/// A system call's instruction, and the depth from which it is made.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Call {
    address: u64,
    /// musl and newer glibc make many calls by one instruction.
    number: u64,
    stack_pointer: u64,
}

/// The outermost call in which a thread has lately waited for input.
#[derive(Default)]
struct InputWait {
    call: Call,
    sleeps: u32,
    /// These two are since the last of those.
    deeper_sleeps: u32,
    active_ticks: u32,
    next_watch: Nanos,
}

struct Watch {
    task: Task,
    call: Call,
    breakpoint: Box<dyn Breakpoint>,
    /// From when it has been on, and the thread has not made the call.
    since: Nanos,
}

pub(super) struct Visits {
    /// A thread that has had a breakpoint no longer swaps its events with related ones, which makes its switches dearer.
    /// So a command gets none until it is found to be a server.
    is_of_server: bool,
    /// Busy threads that share a CPU are all seldom found in their waits. So for a mere absence, they share one interval,
    /// and get none while they often swap their events.
    next_for_absence: Nanos,
    waits: FxHashMap<Tid, InputWait>,
    watches: FxHashMap<Tid, Watch>,
}

impl Visits {
    pub(super) fn new(scope: Scope) -> Self {
        let (next_for_absence, waits, watches) = Default::default();
        Self { is_of_server: scope == Scope::Attached, next_for_absence, waits, watches }
    }

    pub(super) fn note(&mut self, Observation { task, fact, .. }: &Observation) {
        match fact {
            Fact::ConnectedTo(far_end) => self.is_of_server |= far_end.1.duty.listens(),
            Fact::Exited | Fact::Executed(_) => {
                self.waits.remove(&task.tid);
                self.watches.remove(&task.tid);
            }
            _ => {}
        }
    }

    /// Marks the sleep if it is in the call to watch.
    pub(super) fn note_sleep(&mut self, task: Task, sleep: &mut Sleep) {
        let Some(call) = call_for_input(sleep) else { return };
        let wait = self.waits.entry(task.tid).or_default();
        if call == wait.call {
            (wait.sleeps, wait.deeper_sleeps, wait.active_ticks) =
                (wait.sleeps.saturating_add(1), 0, 0);
        } else if call.stack_pointer >= wait.call.stack_pointer
            || wait.deeper_sleeps / DEEPER_RATIO >= wait.sleeps
        {
            *wait =
                InputWait { call, sleeps: 1, next_watch: wait.next_watch, ..InputWait::default() };
            self.watches.remove(&task.tid);
        } else {
            wait.deeper_sleeps = wait.deeper_sleeps.saturating_add(1);
        }
        sleep.is_watched = call == wait.call;
    }

    pub(super) fn report(&mut self, report: &mut impl FnMut(Task, Fact)) {
        self.watches.retain(|_, watch| {
            watch.report(report);
            !watch.breakpoint.is_spent()
        });
    }

    /// Sets a breakpoint for each thread that may be in a stall.
    pub(super) fn arm(
        &mut self,
        now: Nanos,
        threads: &Threads,
        feed: &dyn Feed,
        governor: &mut Governor,
    ) {
        if !self.is_of_server {
            return;
        }
        let mut left = MOST_SET_PER_TICK;
        for (task, ran) in threads.runs(now) {
            let Some(wait) = self.waits.get_mut(&task.tid) else { continue };
            wait.active_ticks = wait.active_ticks.saturating_add(1);
            let is_absent = wait.active_ticks > LONG_ABSENCE
                && now >= self.next_for_absence
                && !governor.swaps_often();
            let may_stall = ran >= LONG_RUN || is_absent;
            let is_watched = self.watches.contains_key(&task.tid);
            if !may_stall || is_watched || now < wait.next_watch || left == 0 {
                continue;
            }
            left -= 1;
            if ran < LONG_RUN {
                self.next_for_absence = now + LEAST_INTERVAL;
            }
            if self.watches.len() >= MOST_BREAKPOINTS {
                let stalest = self.watches.values().min_by_key(|watch| watch.since);
                stalest.map(|watch| watch.task.tid).and_then(|it| self.watches.remove(&it));
            }
            let watch = Watch::open(task, wait.call, feed);
            wait.next_watch = now + if watch.is_some() { LEAST_INTERVAL } else { REFUSAL_LASTS };
            if let Some(watch) = watch {
                governor.separate(task.tid);
                self.watches.insert(task.tid, watch);
            }
        }
    }
}

fn call_for_input(sleep: &Sleep) -> Option<Call> {
    let (name, registers) = (sleep.call?.name(), &sleep.user.registers);
    let is_input = ["read", "recv", "accept"].iter().any(|input| name.starts_with(input));
    let cause = sleep.reason.cause;
    (cause == Cause::Poll || cause == Cause::Socket && is_input).then_some(())?;
    Some(Call {
        address: arch::breakpoint_for_syscall(registers.program_counter()?)?,
        number: sleep.call?.id().try_into().ok()?,
        stack_pointer: registers.get(STACK_POINTER)?,
    })
}

impl Watch {
    fn open(task: Task, call: Call, feed: &dyn Feed) -> Option<Self> {
        let breakpoint = feed.set_breakpoint(task.tid, call.address, HITS)?;
        Some(Self { task, call, breakpoint, since: sys::now() })
    }

    fn report(&mut self, report: &mut impl FnMut(Task, Fact)) {
        self.breakpoint.take_hits(&mut |Hit { time, call_number, stack_pointer }| {
            if call_number != self.call.number {
                return;
            }
            let since = std::mem::replace(&mut self.since, time).min(time);
            // From another depth it may be a wait inside a turn or the loop's own, so it only ends what is known.
            if stack_pointer == self.call.stack_pointer {
                report(self.task, Fact::Visited(Box::new(Visited { time, since, stack_pointer })));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use dwell_format::Setup;

    use super::super::governor::Budget;
    use super::*;

    /// Counts the breakpoints that it refuses.
    #[derive(Default)]
    struct Refusing(Cell<u32>);

    impl Feed for Refusing {
        fn take(&mut self, _: Nanos, _: &mut Vec<Observation>) {}
        fn insert(&mut self, _: Vec<Observation>) {}
        fn run_clock(&mut self, _: Nanos, _: bool) {}
        fn run_samplers(&mut self, _: Nanos, _: bool) {}
        fn stop(&mut self) {}

        fn set_breakpoint(&self, _: Tid, _: u64, _: u32) -> Option<Box<dyn Breakpoint>> {
            self.0.set(self.0.get() + 1);
            None
        }
    }

    /// For an absent thread that has had so many `swaps`, and has then `run` without a sleep.
    fn breakpoints_asked(swaps: u64, run: Nanos) -> u32 {
        let mut governor = Governor::new(&Setup::default(), Budget::Unlimited, Vec::new());
        let (task, time) = (Task { tid: Tid(1), ..Task::default() }, Nanos(1));
        let (arrival, mut threads) =
            (Observation { time, task, fact: Fact::SwitchedIn { cpu: 0 } }, Threads::default());
        threads.note(&arrival);
        (0..swaps).for_each(|_| governor.note(&arrival));
        let (mut visits, feed) = (Visits::new(Scope::Attached), Refusing::default());
        visits
            .waits
            .insert(task.tid, InputWait { active_ticks: LONG_ABSENCE, ..InputWait::default() });
        visits.arm(time + run, &threads, &feed, &mut governor);
        feed.0.get()
    }

    #[test]
    fn while_threads_swap_often_only_a_long_run_gets_a_breakpoint() {
        let cases = [(0, Nanos::ZERO), (1000, Nanos::ZERO), (1000, LONG_RUN)];
        assert_eq!(cases.map(|(swaps, run)| breakpoints_asked(swaps, run)), [1, 0, 1]);
    }
}
