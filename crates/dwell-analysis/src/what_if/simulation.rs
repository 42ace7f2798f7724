//! Plays the stops in simulated time. Threads that want more CPUs than there are share them evenly.
//!
//! All running threads then advance at one rate. So a second clock counts the work that each has been given, and
//! a thread's work is done at a fixed reading of that clock, whoever comes or goes meanwhile.

use std::collections::{BTreeSet, VecDeque};

use dwell_format::{Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::balance::Balance;
use super::holds::Savings;
use super::plan::Plan;
use super::scenario::Scenario;
use super::scheduler::{Awaited, JobEnd, Scheduler};
use super::stops::{Action, Signal, Stop, WAKING_TIME};
use crate::graph::releases::awaited_lock;
use crate::objects::ObjectId;
use crate::timeline::{Activity, Slice};

/// The bits of numbers that are not negative are in their order.
type Queue = BTreeSet<(u64, ThreadId)>;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Each with its key in that queue.
    Sleeping(u64),
    Running(u64),
    AwaitingSignal(Signal),
    AwaitingLock(ObjectId),
    AwaitingScheduler(Awaited),
    #[default]
    Done,
}

#[derive(Clone, Copy, Default)]
struct Cursor {
    /// The stop that it is on its way to.
    next: usize,
    /// The recorded time up to which it has been played.
    played_until: Nanos,
    /// What is left of the way after its sleep.
    work: f64,
    state: State,
    holds: Option<ObjectId>,
    /// Its work since its last periodic wait, as recorded and as played.
    pace: [f64; 2],
    /// When its last `Tick` ended.
    ticked: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Flag {
    Down,
    Awaited(ThreadId),
    /// By a thread that is in the loop that it ends.
    Polled(ThreadId),
    Raised(f64),
}

struct Simulation<'s, 'a> {
    plan: &'s Plan<'a>,
    scenario: &'s dyn Scenario,
    balance: &'s Balance,
    savings: Savings<'s>,
    cursors: Vec<Cursor>,
    flags: Vec<Flag>,
    /// For each lock that is held, those that wait for it.
    locks: FxHashMap<ObjectId, VecDeque<ThreadId>>,
    scheduler: Scheduler,
    /// The latest born first. Some may have finished since the last cycle was broken.
    unfinished: Vec<ThreadId>,
    now: f64,
    work_clock: f64,
    /// By the time, and by the reading of the work clock, at which each is done.
    sleeping: Queue,
    running: Queue,
}

/// The elapsed nanoseconds.
pub(super) fn run(plan: &Plan<'_>, scenario: &dyn Scenario, balance: &Balance) -> f64 {
    let threads = &plan.stops.profile.threads;
    let mut simulation = Simulation {
        plan,
        scenario,
        balance,
        savings: Savings::new(&plan.holds),
        cursors: threads
            .iter()
            .map(|thread| Cursor { played_until: thread.life.start, ..Cursor::default() })
            .collect(),
        flags: vec![Flag::Down; plan.stops.signals as usize],
        locks: FxHashMap::default(),
        scheduler: plan.jobs.scheduler.clone(),
        unfinished: threads.iter().rev().map(|thread| thread.id).collect(),
        now: 0.0,
        work_clock: 0.0,
        sleeping: Queue::new(),
        running: Queue::new(),
    };
    threads.iter().for_each(|thread| simulation.set_out(thread.id, 0.0));
    while simulation.step().is_some() {}
    simulation.now + plan.teardown.0 as f64
}

impl<'s, 'a> Simulation<'s, 'a> {
    fn stops_ahead(&self, thread: ThreadId) -> &'s [Stop<'a>] {
        &self.plan.stops.by_thread[thread.index()][self.cursors[thread.index()].next..]
    }

    /// Nothing, once the command has exited.
    fn step(&mut self) -> Option<()> {
        let first =
            |queue: &Queue| queue.first().map_or(f64::INFINITY, |&(bits, _)| f64::from_bits(bits));
        let rate = (self.plan.cpus / self.running.len().max(1) as f64).min(1.0);
        let (wakes_in, done_in) =
            (first(&self.sleeping) - self.now, (first(&self.running) - self.work_clock) / rate);
        // Slots go out last, when every job that becomes ready at this moment has asked for one.
        if wakes_in.min(done_in) > 0.0
            && let Some(thread) = self.scheduler.grant()
        {
            self.end_scheduled_wait(thread);
            return Some(());
        }
        if self.sleeping.is_empty() && self.running.is_empty() {
            return self.break_cycle();
        }
        let passed = wakes_in.min(done_in).max(0.0);
        (self.now, self.work_clock) = (self.now + passed, self.work_clock + passed * rate);
        if wakes_in < done_in {
            let (_, thread) = self.sleeping.pop_first()?;
            self.start_work(thread);
            return Some(());
        }
        let (_, thread) = self.running.pop_first()?;
        self.cursors[thread.index()].state = State::Done;
        self.arrive(thread)
    }

    fn start_work(&mut self, thread: ThreadId) {
        let cursor = &mut self.cursors[thread.index()];
        let done = (self.work_clock + cursor.work).to_bits();
        cursor.state = State::Running(done);
        self.running.insert((done, thread));
    }

    fn arrive(&mut self, thread: ThreadId) -> Option<()> {
        let stop = self.stops_ahead(thread).first()?;
        match stop.action {
            Action::Finish => return None,
            Action::Raise(signal) => {
                self.leave_stop(thread, Nanos::ZERO, 0.0);
                self.raise(signal);
            }
            Action::EnterLoop(signal) if matches!(self.flags[signal as usize], Flag::Raised(_)) => {
                let skipped = self.skip_to(thread, signal);
                skipped.into_iter().for_each(|signal| self.raise(signal));
            }
            Action::EnterLoop(signal) => {
                self.flags[signal as usize] = Flag::Polled(thread);
                self.leave_stop(thread, Nanos::ZERO, 0.0);
            }
            Action::Await { wait: Some(wait), resume, .. }
            | Action::Share { wait: Some(wait), resume, .. }
                if !self.scenario.keeps(wait) =>
            {
                self.leave_stop(thread, resume, 0.0)
            }
            Action::Await { signal, .. } => match self.flags[signal as usize] {
                Flag::Raised(time) => self.end_wait(thread, time),
                _ => {
                    (self.flags[signal as usize], self.cursors[thread.index()].state) =
                        (Flag::Awaited(thread), State::AwaitingSignal(signal))
                }
            },
            Action::Share { other, resume, is_periodic, .. } => {
                let [recorded, played] = if is_periodic {
                    std::mem::take(&mut self.cursors[thread.index()].pace)
                } else {
                    [0.0; 2]
                };
                let pace = if recorded > 0.0 { played / recorded } else { 1.0 };
                self.leave_stop(
                    thread,
                    resume,
                    pace * self.new_length(other, Span::new(stop.time, resume)),
                );
            }
            Action::Skip { resume } => self.leave_stop(thread, resume, 0.0),
            Action::Idle { resume } => {
                self.leave_stop(thread, resume, (resume.0 as f64 - self.now).max(0.0))
            }
            Action::Tick { resume, interval } => {
                let asleep = Span::new(stop.time, resume);
                let (length, cursor) =
                    (self.new_length(thread, asleep), &mut self.cursors[thread.index()]);
                let awake = interval.map(|interval| (interval - asleep.length()).0 as f64);
                cursor.ticked = awake.map_or(self.now, |awake| cursor.ticked + awake) + length;
                let delay = (cursor.ticked - self.now).max(0.0);
                self.leave_stop(thread, resume, delay);
            }
            Action::Schedule { awaited, .. } => {
                match self.scheduler.ask(thread, awaited, self.scenario.starts_first(thread)) {
                    true => self.cursors[thread.index()].state = State::AwaitingScheduler(awaited),
                    false => self.end_scheduled_wait(thread),
                }
            }
            Action::EndJob(job) => {
                self.leave_stop(thread, Nanos::ZERO, 0.0);
                self.end_job(job);
            }
            Action::Acquire(lock) => match self.locks.get_mut(&lock) {
                Some(queue) => {
                    queue.push_back(thread);
                    self.cursors[thread.index()].state = State::AwaitingLock(lock);
                }
                None => {
                    self.locks.insert(lock, VecDeque::new());
                    self.take_lock(thread, lock);
                }
            },
            Action::Release => {
                self.release(thread);
                self.leave_stop(thread, Nanos::ZERO, 0.0);
            }
            Action::Pass => self.leave_stop(thread, Nanos::ZERO, 0.0),
        }
        Some(())
    }

    fn end_job(&mut self, job: JobEnd) {
        self.scheduler.end(job).into_iter().for_each(|waiter| self.end_scheduled_wait(waiter));
    }

    fn end_scheduled_wait(&mut self, thread: ThreadId) {
        let next = self.stops_ahead(thread).first().map(|stop| stop.action);
        if let Some(Action::Schedule { resume, lag, .. }) = next {
            self.leave_stop(thread, resume, lag.0 as f64);
        }
    }

    fn saved_in(&self, thread: ThreadId, slice: &Slice<'_>) -> f64 {
        slice.span.length().0 as f64 * (1.0 - self.scenario.factor(thread, slice))
    }

    /// The thread that hands a lock on may have queued for it too, behind the one that held it long.
    fn new_length(&self, thread: ThreadId, span: Span) -> f64 {
        let (profile, mut length) = (self.plan.stops.profile, span.length().0 as f64);
        let saved_in_hold = |holder, hold| {
            let mut saved = 0.0;
            profile.slices(holder, hold, |slice| saved += self.saved_in(holder, &slice));
            saved
        };
        profile.slices(thread, span, |slice| {
            let sleep = slice.pause.filter(|_| slice.activity == Activity::Blocked);
            let lock = sleep.and_then(|sleep| awaited_lock(profile, sleep));
            let ahead = lock.map(|lock| self.savings.during(lock, slice.span, saved_in_hold));
            let own = self.saved_in(thread, &slice);
            length -= ahead.filter(|_| own == 0.0).unwrap_or(own);
        });
        length.max(0.0)
    }

    fn take_lock(&mut self, thread: ThreadId, lock: ObjectId) {
        self.cursors[thread.index()].holds = Some(lock);
        self.leave_stop(thread, Nanos::ZERO, 0.0);
    }

    fn release(&mut self, thread: ThreadId) {
        let Some(lock) = self.cursors[thread.index()].holds.take() else { return };
        match self.locks.get_mut(&lock).and_then(VecDeque::pop_front) {
            Some(next) => self.take_lock(next, lock),
            None => _ = self.locks.remove(&lock),
        }
    }

    fn raise(&mut self, signal: Signal) {
        let mut pending = vec![signal];
        while let Some(signal) = pending.pop() {
            match std::mem::replace(&mut self.flags[signal as usize], Flag::Raised(self.now)) {
                Flag::Awaited(waiter) => self.end_wait(waiter, self.now),
                Flag::Polled(poller) => pending.extend(self.skip_to(poller, signal)),
                Flag::Down | Flag::Raised(_) => {}
            }
        }
    }

    /// Takes a thread out of its loop. Returns the signals of the turns that it leaves out, which must still come.
    fn skip_to(&mut self, thread: ThreadId, wanted: Signal) -> Vec<Signal> {
        let ahead = self.stops_ahead(thread);
        let is_end = |stop: &Stop<'_>| matches!(stop.action, Action::Await { signal, .. } if signal == wanted);
        let Some(end) = ahead.iter().position(is_end) else { return Vec::new() };
        self.withdraw(thread);
        self.release(thread);
        self.cursors[thread.index()].next += end;
        self.end_wait(thread, self.now);
        let raised = |stop: &Stop<'_>| {
            if let Action::Raise(signal) = stop.action { Some(signal) } else { None }
        };
        ahead[..end].iter().filter_map(raised).collect()
    }

    fn withdraw(&mut self, thread: ThreadId) {
        match std::mem::take(&mut self.cursors[thread.index()].state) {
            State::Sleeping(key) => _ = self.sleeping.remove(&(key, thread)),
            State::Running(key) => _ = self.running.remove(&(key, thread)),
            State::AwaitingSignal(signal)
                if self.flags[signal as usize] == Flag::Awaited(thread) =>
            {
                self.flags[signal as usize] = Flag::Down
            }
            State::AwaitingLock(lock) => {
                self.locks.entry(lock).or_default().retain(|&other| other != thread)
            }
            State::AwaitingScheduler(awaited) => self.scheduler.withdraw(thread, awaited),
            State::AwaitingSignal(_) | State::Done => {}
        }
    }

    /// `raised` is when the signal that it waited for came.
    fn end_wait(&mut self, thread: ThreadId, raised: f64) {
        let Some(Action::Await { resume, lag, .. }) =
            self.stops_ahead(thread).first().map(|stop| stop.action)
        else {
            return;
        };
        let lag = if self.scenario.pays_for_waking(thread) { lag.0 as f64 } else { 0.0 };
        self.leave_stop(thread, resume, (raised + lag - self.now).max(0.0));
    }

    fn leave_stop(&mut self, thread: ThreadId, resume: Nanos, delay: f64) {
        let cursor = &mut self.cursors[thread.index()];
        (cursor.played_until, cursor.next, cursor.state) =
            (cursor.played_until.max(resume), cursor.next + 1, State::Done);
        self.set_out(thread, delay);
    }

    fn set_out(&mut self, thread: ThreadId, mut delay: f64) {
        let Some(stop) = self.stops_ahead(thread).first() else { return };
        let (profile, cursor) = (self.plan.stops.profile, &mut self.cursors[thread.index()]);
        let way = Span::new(cursor.played_until, stop.time);
        (cursor.played_until, cursor.work) = (way.start.max(way.end), 0.0);
        profile.slices(thread, way, |slice| {
            let recorded = slice.span.length().0 as f64;
            let length = || recorded * self.scenario.factor(thread, &slice);
            match slice.activity {
                Activity::Preempted | Activity::Stolen => {}
                // After a wait that a thread ended, the signal's lag has this time.
                Activity::AwaitingCpu => {
                    let is_own = slice
                        .pause
                        .is_some_and(|pause| profile.edge(thread, pause).likely_thread().is_none());
                    delay += if is_own {
                        length() * WAKING_TIME.share_of(slice.span.length()).min(1.0)
                    } else {
                        0.0
                    };
                }
                activity if activity.is_on_cpu() => {
                    cursor.work += length() * self.balance.factor(thread, &slice);
                    cursor.pace[0] += recorded;
                }
                _ => delay += length(),
            }
        });
        cursor.pace[1] += cursor.work;
        if delay > 0.0 {
            let wakes = (self.now + delay).to_bits();
            cursor.state = State::Sleeping(wakes);
            self.sleeping.insert((wakes, thread));
        } else {
            self.start_work(thread);
        }
    }

    /// Inferred wake-ups can contradict each other. The wait that ended first in the recording gives way.
    fn break_cycle(&mut self) -> Option<()> {
        let (mut first, mut waiting) = (None::<(Nanos, ThreadId)>, Vec::new());
        let profile = self.plan.stops.profile;
        // No wait of a thread ends before its birth, so most of a build's threads need no look.
        while let Some(thread) = self.unfinished.pop_if(|&mut next| {
            first.is_none_or(|(resume, _)| profile.thread(next).life.start <= resume)
        }) {
            let Some(stop) = self.stops_ahead(thread).first() else { continue };
            let resume = match stop.action {
                Action::Await { resume, .. } | Action::Schedule { resume, .. } => resume,
                _ => stop.time,
            };
            first = first.into_iter().chain([(resume, thread)]).min();
            waiting.push(thread);
        }
        self.unfinished.extend(waiting.into_iter().rev());
        let (resume, thread) = first?;
        self.withdraw(thread);
        self.leave_stop(thread, resume, 0.0);
        Some(())
    }
}
