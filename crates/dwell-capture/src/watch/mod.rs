//! The thread that drains the rings and, on the same tick, looks at the program through `/proc`.
//!
//! The work of a tick is bounded, so its cost follows the tick rate and not the program's switch rate.

mod command_lines;
mod descriptor;
mod exits;
mod families;
mod feed;
mod futex;
pub(crate) mod governor;
mod io_uring;
mod kernel_wait;
mod memory;
mod owners;
mod pace;
mod pages;
mod pausing;
mod peers;
mod reason;
mod scripts;
mod sleeper;
mod sockets;
mod threads;
mod timeouts;
mod transfers;
mod visits;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use dwell_binary::arch::STACK_POINTER;
use dwell_format::{Access, Nanos, ResourceKind, Scope, Setup, State};
use syscalls::Sysno;

use crate::observation::{Fact, FaultKind, Object, Observation, StackSample, Task, UserStack};
use crate::proc::proc_files::ProcFiles;
use crate::stack_layouts::StackLayouts;
use crate::{arch, sys};
use command_lines::CommandLines;
use exits::Exits;
pub(crate) use feed::Feed;
use governor::{Governor, Order};
pub(crate) use memory::Memory;
use owners::Owners;
use pace::Pace;
pub(crate) use pausing::Pausing;
use peers::Peers;
use scripts::Scripts;
use sleeper::Look;
use threads::Threads;
use transfers::Transfers;
use visits::Visits;

/// A sleep must last about this long to be seen with its stack.
const PROFILE_TICK: Nanos = Nanos::from_millis(1);
/// Without stacks, only the rings need emptying.
const COUNT_TICK: Nanos = Nanos::from_millis(5);
/// Each batch wakes the converter, so observations are gathered for this long.
const BATCH_INTERVAL: Nanos = Nanos::from_millis(20);
const BATCH_BYTES: usize = 4 << 20;
const SCHEDULER_READS_PER_TICK: usize = 2;
const FAULT_COPIES_PER_TICK: usize = 8;
/// Descriptors are small numbers; a larger first argument is something else.
const MAX_DESCRIPTOR: u64 = 1 << 16;

/// Observations in time order, and the time up to which there are no others.
pub(crate) struct Batch {
    pub(crate) observations: Vec<Observation>,
    pub(crate) until: Nanos,
}

pub(crate) struct Watcher<'a> {
    feed: Box<dyn Feed + 'a>,
    layouts: Arc<StackLayouts>,
    access: Access,
    scope: Scope,
    /// Without it, only the totals for `dwell stat` are read.
    peers: Option<Peers>,
    threads: Threads,
    files: ProcFiles,
    memory: Memory<'a>,
    owners: Owners,
    scripts: Scripts,
    exits: Exits,
    command_lines: CommandLines,
    transfers: Transfers,
    /// Needs perf events, and is only for the programs that the user named.
    visits: Option<Visits>,
    /// Found while records were taken in, and still to join their sequence.
    found: Vec<Observation>,
    taken: Vec<Observation>,
    batch: Vec<Observation>,
    batch_bytes: usize,
    pace: Pace,
    governor: Option<Governor>,
    /// The periods of the clock that was stopped on the last tick, and of the one that was started.
    last_change: Option<[Nanos; 2]>,
    pausing: Pausing,
    has_yama: bool,
    rings: io_uring::Rings,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(
        feed: impl Feed + 'a,
        layouts: Arc<StackLayouts>,
        setup: &Setup,
        with_stacks: bool,
        memory: Memory<'a>,
        has_yama: bool,
        governor: Option<Governor>,
    ) -> io::Result<Self> {
        let access = setup.access.unwrap_or_default();
        let tick = if with_stacks || access == Access::Basic { PROFILE_TICK } else { COUNT_TICK };
        Ok(Self {
            feed: Box::new(feed),
            layouts,
            access,
            scope: setup.scope,
            peers: with_stacks.then(Peers::start).transpose()?,
            threads: Threads::default(),
            files: ProcFiles::default(),
            memory,
            owners: Owners::default(),
            scripts: Scripts::default(),
            exits: Exits::default(),
            command_lines: CommandLines::default(),
            transfers: Transfers::new(),
            visits: (access != Access::Basic && setup.scope != Scope::Machine)
                .then(|| Visits::new(setup.scope)),
            found: Vec::new(),
            taken: Vec::new(),
            batch: Vec::new(),
            batch_bytes: 0,
            pace: Pace::new(tick, sys::now()),
            governor,
            last_change: None,
            pausing: Pausing::default(),
            rings: io_uring::Rings::default(),
            has_yama,
        })
    }

    pub(crate) fn obeying(self, pausing: Pausing) -> Self {
        Self { pausing, ..self }
    }

    /// Runs until `stop` is set and the thread is unparked. Returns how often the kernel restarted a thread's events.
    pub(crate) fn run(mut self, stop: &AtomicBool, out: &SyncSender<Batch>) -> Option<u64> {
        sys::priority::make_urgent();
        let mut sent_until = sys::now();
        loop {
            let stopping = stop.load(Ordering::Acquire);
            let period = self.governor.as_ref().map(Governor::period).unwrap_or_default();
            self.pausing.obey(&mut *self.feed, period);
            let mut until = self.take_records();
            let found = self.look(until);
            self.feed.insert(found);
            self.govern(until);
            if stopping {
                let last_peers = self.peers.take().map(Peers::finish).unwrap_or_default();
                self.feed.insert(last_peers);
                self.feed.stop();
                until = self.take_records();
                self.batch.append(&mut self.found);
            }
            let slack = if self.batch.is_empty() { self.pace.slack(until) } else { Nanos::ZERO };
            let patience = if self.command_lines.is_empty() { slack } else { BATCH_INTERVAL };
            if stopping
                || until - sent_until >= BATCH_INTERVAL + patience
                || self.batch_bytes >= BATCH_BYTES
            {
                (sent_until, self.batch_bytes) = (until, 0);
                self.command_lines.clear();
                let batch = Batch { observations: std::mem::take(&mut self.batch), until };
                if out.send(batch).is_err() || stopping {
                    return self.governor.map(|governor| governor.restarts);
                }
            }
            if !(self.owners.is_empty() && self.exits.is_empty() && self.command_lines.is_empty()) {
                self.pace.hurry(until);
                self.pace.end_idleness(until);
            }
            // Without switch records, the ticks are all that places a sleep in time.
            if self.is_polled() {
                self.pace.end_idleness(until);
            }
            let is_resting = self.governor.as_ref().is_some_and(Governor::is_resting);
            std::thread::park_timeout(self.pace.tick(until, is_resting).into());
        }
    }

    fn govern(&mut self, now: Nanos) {
        let Some(governor) = self.governor.as_mut().filter(|_| !self.pausing.is_paused()) else {
            return;
        };
        // Returns a moment at which both clocks ran for all threads.
        let mut change = |[from, to]: [Nanos; 2]| {
            self.feed.run_clock(to, true);
            let time = sys::now();
            self.feed.run_clock(from, false);
            time
        };
        // A thread that was born during the change may have missed it.
        self.last_change.take().into_iter().for_each(|periods| _ = change(periods));
        let (time, fact) = match governor.decide(now) {
            Some(Order::ChangeClock { from, to }) => {
                (change(*self.last_change.insert([from, to])), Fact::ClockChanged(to))
            }
            Some(Order::SayOverBudget) => (sys::now(), Fact::OverBudget),
            None => return,
        };
        self.feed.insert(vec![Observation { time, task: Task::default(), fact }]);
    }

    /// Without perf events, there are no switch records.
    fn is_polled(&self) -> bool {
        self.access == Access::Basic
    }

    fn take_records(&mut self) -> Nanos {
        let (until, mut taken, mut fault_copies) = (sys::now(), std::mem::take(&mut self.taken), 0);
        self.feed.take(until, &mut taken);
        let first_new = self.batch.len();
        for mut observation in taken.drain(..) {
            let task = observation.task;
            // At the `basic` level, the program's own timer goes on.
            let is_unwanted =
                self.pausing.is_paused() && matches!(observation.fact, Fact::Sampled(_));
            if is_unwanted || self.scope == Scope::Machine && self.is_of_no_thread(&observation) {
                continue;
            }
            self.set_pace(&observation, until);
            self.threads.note(&observation);
            if self.peers.is_some() {
                self.scripts.note(&observation);
            }
            self.visits.iter_mut().for_each(|visits| visits.note(&observation));
            self.governor.iter_mut().for_each(|governor| governor.note(&observation));
            if let Fact::Faulted(fault) = &observation.fact
                && fault.kind == FaultKind::SampledMinor
            {
                self.memory.follow(task.pid, fault.address);
            }
            match &mut observation.fact {
                Fact::Found(_) => self.transfers.leave_out_past(task, &mut self.files),
                Fact::Exited => {
                    let report = &mut |task, fact| {
                        self.found.push(Observation { time: sys::now(), task, fact })
                    };
                    self.transfers.exited(task, &mut self.files, report);
                    self.files.forget(task.tid);
                    self.command_lines.forget(task);
                    if task.is_main_thread() {
                        self.memory.forget(task.pid);
                    }
                    if !self.is_polled() {
                        self.exits.watch(task);
                    }
                }
                Fact::Executed(_) => {
                    self.memory.forget(task.pid);
                    self.command_lines.want(task, self.batch.len());
                }
                Fact::Sampled(sample) => {
                    copy_rest_of_stack(&mut sample.user, task, &self.layouts);
                    name_descriptor(sample, task);
                }
                Fact::EventSampled { sample, .. } | Fact::WakerSampled { sample, .. } => {
                    copy_rest_of_stack(&mut sample.user, task, &self.layouts)
                }
                // The rest of a burst makes do with what the unwinder can still fetch.
                Fact::Faulted(fault)
                    if fault.kind != FaultKind::Minor && fault_copies < FAULT_COPIES_PER_TICK =>
                {
                    fault_copies += 1;
                    copy_rest_of_stack(&mut fault.user, task, &self.layouts);
                }
                _ => {}
            }
            if matches!(&observation.fact, Fact::Sampled(sample) if !sample.user.later_copy.is_empty() || sample.descriptor.is_some())
            {
                self.pace.hurry(until);
            }
            self.batch_bytes += observation.fact.size();
            self.batch.push(observation);
        }
        self.taken = taken;
        if self.scripts.complete(&mut self.batch[first_new..], &self.threads) {
            self.pace.hurry(until);
        }
        self.batch_bytes += self.command_lines.read_into(&mut self.batch);
        until
    }

    fn set_pace(&mut self, &Observation { time, task, ref fact }: &Observation, now: Nanos) {
        match fact {
            Fact::SwitchedOut { preempted: false, .. }
            | Fact::Inferred { state: State::Blocked, .. } => self.pace.hurry(now),
            Fact::SwitchedIn { .. } => {
                let since = self.threads.unseen_since(task.tid);
                since.into_iter().for_each(|since| self.pace.note_activity(now, time - since));
            }
            Fact::Born { .. } if self.is_polled() => self.pace.hurry(now),
            Fact::Born { .. } => self.pace.end_idleness(now),
            Fact::Sampled(_) | Fact::EventSampled { .. } | Fact::Faulted(_) => {
                self.pace.note_activity(now, Nanos::ZERO)
            }
            _ => {}
        }
    }

    /// A CPU's own events also report its idle task, and threads that are past their exit record.
    fn is_of_no_thread(&self, Observation { task, fact, .. }: &Observation) -> bool {
        let is_its_own = matches!(
            fact,
            Fact::SwitchedIn { .. }
                | Fact::SwitchedOut { .. }
                | Fact::Sampled(_)
                | Fact::EventSampled { .. }
                | Fact::Faulted(_)
                | Fact::Ticked
                | Fact::Pinpointed(_)
                | Fact::EnteredSyscall { .. }
                | Fact::Mapped(_)
                | Fact::MappedData(_)
                | Fact::Exited
        );
        match fact {
            Fact::Born { .. } | Fact::Renamed(_) | Fact::Executed(_) => task.tid.0 == 0,
            _ => is_its_own && self.threads.task(task.tid).is_none(),
        }
    }

    fn look(&mut self, now: Nanos) -> Vec<Observation> {
        let mut found = std::mem::take(&mut self.found);
        let mut report = |task, fact| found.push(Observation { time: sys::now(), task, fact });
        if let Some(peers) = self.peers.as_mut().filter(|_| !self.pausing.is_paused()) {
            for task in self.threads.sleepers_to_look_at(now) {
                match sleeper::look(
                    task,
                    self.access,
                    &mut self.files,
                    &self.layouts,
                    &self.threads,
                    &mut self.rings,
                    &mut self.scripts,
                ) {
                    Look::Awake => continue,
                    Look::Gone => {}
                    Look::Refused(sleep) => {
                        report(
                            task,
                            Fact::Unreadable { is_by_yama: sleep.is_some() && self.has_yama },
                        );
                        sleep.into_iter().for_each(|sleep| report(task, Fact::Asleep(sleep)));
                    }
                    Look::Asleep(mut sleep) => {
                        self.visits.iter_mut().for_each(|it| it.note_sleep(task, &mut sleep));
                        let reason = &sleep.reason;
                        if let (Some(Object::Named(ResourceKind::File, path)), Some(is_write)) =
                            (&reason.object, sleep.call.and_then(positioned))
                        {
                            self.transfers.note_positioned(task.pid, path, is_write);
                        }
                        self.owners.watch(task, reason, &self.threads);
                        reason
                            .object
                            .iter()
                            .for_each(|object| peers.ask(task, object, &self.threads, now));
                        report(task, Fact::Asleep(sleep));
                    }
                }
                self.threads.mark_seen(task.tid);
            }
            if let (Some(visits), Some(governor)) = (&mut self.visits, &mut self.governor) {
                visits.report(&mut report);
                visits.arm(now, &self.threads, &*self.feed, governor);
            }
            self.owners.poll(&self.threads, &mut report);
            self.scripts.poll(&self.threads, &mut report);
            peers.collect(&mut report);
        }
        for task in self.threads.processes_due_for_memory(
            now,
            self.pace.slack(now),
            self.memory.checks_cpus(),
        ) {
            let level = self.memory.read(task, &mut self.files, &mut report);
            level.into_iter().for_each(|level| report(task, Fact::MemoryRead(Box::new(level))));
        }
        for task in self.threads.due_for_scheduler_read(now, SCHEDULER_READS_PER_TICK) {
            self.transfers.poll(task, &mut self.files, &mut report);
            let began = sys::now();
            if !self.is_polled()
                && let Some(totals) = self.files.scheduler_totals(task)
            {
                report(task, Fact::SchedulerRead { began, totals });
            }
        }
        for task in self.transfers.take_busy() {
            self.transfers.poll(task, &mut self.files, &mut report);
            self.pace.hurry(now);
            self.pace.end_idleness(now);
        }
        self.exits.poll(&mut report);
        found
    }
}

/// The kernel's copy ends at its size limit, or at the first page that the program has not touched.
fn copy_rest_of_stack(user: &mut UserStack, task: Task, layouts: &StackLayouts) {
    if let Some(top) = user.registers.get(STACK_POINTER)
        && layouts.depth(task.tid, top) > Some(user.copy.len())
    {
        user.later_copy = layouts.copy(task.tid, top);
    }
}

fn name_descriptor(sample: &mut StackSample, task: Task) {
    let registers = &sample.user.registers;
    if !sample.kernel.is_empty()
        && arch::is_in_syscall(task.tid, registers)
        && let Some(number @ ..MAX_DESCRIPTOR) = registers.get(arch::SYSCALL_ARGUMENTS[0])
    {
        sample.descriptor = descriptor::describe(task, number as u32).object;
    }
}

/// Whether a call that leaves the file's position alone writes.
fn positioned(call: Sysno) -> Option<bool> {
    match call {
        Sysno::pread64 | Sysno::preadv | Sysno::preadv2 => Some(false),
        Sysno::pwrite64 | Sysno::pwritev | Sysno::pwritev2 => Some(true),
        _ => None,
    }
}
