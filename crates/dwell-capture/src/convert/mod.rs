//! Turns observations, in time order, into the events and definitions of a recording. They come from a running program
//! or from a perf.data.
//!
//! Each kind of fact has its file: `lifecycle`, `scheduling`, `samples`, `waits`, `faults`, `readings` and `troubles`.

mod address_space;
mod backing;
pub(crate) mod bodies;
mod deliveries;
mod faults;
mod files;
mod generated;
pub(crate) mod host;
mod landings;
mod lifecycle;
mod live_memory;
mod loaded_module;
mod mapped_files;
mod modules;
pub(crate) mod naming;
mod process;
mod readings;
mod resources;
mod samples;
pub(crate) mod saved_files;
mod scheduling;
mod script_frames;
mod segments;
mod splice;
mod stacks;
mod syscalls;
mod tasks;
#[cfg(test)]
mod tests;
mod thread;
mod troubles;
mod unwinders;
mod waits;

use std::sync::Arc;

use dwell_format::{Access, Builder, Nanos, Setup, State};
use rustc_hash::FxHashSet;

use crate::observation::{Fact, Observation, Root, Task};
use crate::stack_layouts::StackLayouts;
pub use files::Loaded;
use host::{Gone, Host};
use modules::Modules;
use saved_files::SavedFiles;
use stacks::Stacks;
use syscalls::Syscalls;
use tasks::{Origin, Tasks};

pub(crate) struct Converter {
    pub(crate) builder: Builder,
    pub(crate) most_ring_bytes: u64,
    host: Arc<dyn Host>,
    start: Nanos,
    /// That of the sampling clock that runs now.
    period: Nanos,
    kernel_tick: Nanos,
    /// There are readings in place of switch records.
    is_polled: bool,
    tasks: Tasks,
    modules: Modules,
    stacks: Stacks,
    unwinders: unwinders::Unwinders,
    syscalls: Syscalls,
    resources: resources::Resources,
    deliveries: deliveries::Deliveries,
    faults: faults::Faults,
    files: files::Files,
    landings: landings::Landings,
    /// How far a pause has been written down.
    paused_since: Option<Nanos>,
    /// What has been said already, so that each is said once.
    notices: FxHashSet<String>,
}

/// Whom a fact is about, and when it was observed.
#[derive(Clone, Copy)]
struct At {
    task: Task,
    /// From the recording's start.
    time: Nanos,
    boot_time: Nanos,
}

impl Converter {
    pub(crate) fn of_live(
        mut builder: Builder,
        setup: &Setup,
        root: &Root,
        layouts: Arc<StackLayouts>,
        reads_symbols: bool,
        host: Arc<dyn Host>,
    ) -> Self {
        let tasks = Tasks::of_live(&mut builder, root.command.as_ref());
        let modules = Modules::of_live(reads_symbols, Arc::clone(&host));
        Self {
            start: root.start,
            period: setup.period,
            is_polled: setup.access == Some(Access::Basic),
            faults: faults::Faults::new(setup.minor_fault_period == Some(1)),
            ..Self::new(builder, tasks, modules, layouts, host)
        }
    }

    /// For a perf.data. Its observations count time from its start.
    pub(crate) fn of_saved(builder: Builder, files: SavedFiles) -> Self {
        let (tasks, modules) = (Tasks::new(Origin::Saved), Modules::of_saved(files));
        Self::new(builder, tasks, modules, Arc::default(), Arc::new(Gone))
    }

    fn new(
        builder: Builder,
        tasks: Tasks,
        modules: Modules,
        layouts: Arc<StackLayouts>,
        host: Arc<dyn Host>,
    ) -> Self {
        Self {
            builder,
            most_ring_bytes: 0,
            start: Nanos::ZERO,
            period: Nanos::ZERO,
            kernel_tick: host.kernel_tick(),
            is_polled: false,
            tasks,
            modules,
            stacks: Stacks::new(layouts, Arc::clone(&host)),
            host,
            unwinders: unwinders::Unwinders::new(),
            syscalls: Syscalls::default(),
            resources: resources::Resources::default(),
            deliveries: deliveries::Deliveries::default(),
            faults: faults::Faults::default(),
            files: files::Files::default(),
            landings: landings::Landings::default(),
            paused_since: None,
            notices: FxHashSet::default(),
        }
    }

    /// Does the part of converting that other threads can share.
    pub(crate) fn prepare(&mut self, batch: &mut [Observation]) {
        self.unwinders.unwind(&*self.host, &mut self.tasks, batch);
    }

    pub(crate) fn convert(&mut self, Observation { time, task, fact }: Observation) {
        let at = At { task, time: time - self.start, boot_time: time };
        match fact {
            // The command's last moments at the gate are not part of the recording.
            Fact::SwitchedIn { .. }
            | Fact::SwitchedOut { .. }
            | Fact::Sampled(_)
            | Fact::EventSampled { .. }
            | Fact::Faulted(_)
                if time < self.start => {}

            Fact::Found(found) => self.found(at, &found),
            Fact::Born { creator, at: birth } => self.born(at, creator, birth),
            Fact::Named(_) if self.tasks.live_id(task.tid).is_none() => {}
            Fact::Renamed(name) | Fact::Named(name) => {
                self.tasks.renamed(&mut self.builder, at.task, &name, at.time)
            }
            Fact::Executed(program) => self.executed(at, *program),
            Fact::Mapped(mapping) => self.mapped(at, &mapping),
            Fact::MappedData(mapping) => self.mapped_data(at, &mapping),
            Fact::Exited => self.exited(at),
            Fact::TornDown { last_seen, running, is_final } => {
                self.torn_down(at, last_seen, running, is_final)
            }
            Fact::Hidden => self.hidden(at),
            Fact::HiddenUntilNow => self.tasks.end_hidden(&mut self.builder, task.tid, at.time),

            Fact::SwitchedIn { cpu } => self.switched(at, State::Running, cpu),
            Fact::SwitchedOut { cpu, preempted: true } => self.switched(at, State::Runnable, cpu),
            Fact::SwitchedOut { cpu, preempted: false } => self.switched(at, State::Blocked, cpu),
            Fact::Polled(reading) => self.polled(at, *reading),
            Fact::Inferred { .. } => {}
            Fact::Divided { user, kernel } => self.divided(at, user, kernel),
            Fact::SchedulerRead { began, totals } => self.scheduler_read(at, began, totals),
            Fact::Waking { woken, by_interrupt } => self.waking(at, woken, by_interrupt),

            Fact::Sampled(sample) => self.sampled(at, &sample),
            Fact::Weighed(sample) => self.weighed(at, *sample),
            Fact::EventSampled { weight, sample } => self.event_sampled(at, weight, &sample),
            Fact::WakerSampled { woken, sample } => self.waker_sampled(at, woken, &sample),
            Fact::Pinpointed(address) => self.pinpointed(task, at.time, address),
            Fact::Ticked => self.ticked(at),
            Fact::ClockChanged(period) => self.clock_changed(at, period),
            Fact::Faulted(fault) => self.fault(task, time, &fault),

            Fact::Asleep(sleep) => self.asleep(at, &sleep),
            Fact::Visited(visit) => self.visited(at, &visit),
            Fact::LockOwned { lock, owner } => self.lock_owned(at, &lock, owner),
            Fact::PeerOf(question) => self.peer_of(at, question.0, &question.1),
            Fact::ConnectedTo(far_end) => self.connected_to(at, &far_end.0, &far_end.1),

            Fact::EnteredSyscall { number, arguments } => {
                self.entered_syscall(at, number, arguments)
            }
            Fact::LeftSyscall { result } => {
                self.syscalls.leave(&mut self.builder, task.tid, at.time, result)
            }

            Fact::MemoryRead(level) => self.memory_read(at, *level),
            Fact::Released(pages) => self.released(at, &pages),
            Fact::RingGrew(bytes) => self.ring_grew(at, bytes),
            Fact::IoCounted(count) => self.io_counted(at, &count),
            Fact::Transferred(transfer) => self.transferred(at, *transfer),
            Fact::Counted(counted) => self.counted(at, counted.0, counted.1),

            Fact::Lost { kind, since, count } => self.lost(at, kind, since, count),
            Fact::Paused => self.paused_since = Some(at.time),
            Fact::Resumed => self.resumed(at),
            Fact::Throttled => self.notice(troubles::THROTTLED.into()),
            Fact::OverBudget => self.notice(troubles::OVER_BUDGET.into()),
            Fact::PolledSeldom => self.notice(troubles::POLLED_SELDOM.into()),
            Fact::UnreadableRuntime(why) => self.notice(why.into()),
            Fact::LeftCpus => self.left_cpus(at),
            Fact::TimerStoodDown(obstacle) => self.timer_stood_down(at, obstacle),
            Fact::Unreadable { is_by_yama } => self.unreadable(at, is_by_yama),
        }
    }

    pub(crate) fn threads_wanting_cpu(&self) -> usize {
        self.tasks.threads_wanting_cpu()
    }

    /// Exchanges new addresses for the names found so far.
    pub(crate) fn exchange_names(&mut self, free_cpus: Option<usize>) {
        self.modules
            .exchange_names(&mut self.builder, free_cpus)
            .into_iter()
            .for_each(|text| self.notice(text));
    }

    /// Waits a moment for more names. Returns how many are done and how many were asked for.
    pub(crate) fn await_names(&mut self) -> (usize, usize) {
        self.exchange_names(None);
        self.modules.naming.wait();
        self.exchange_names(None);
        self.modules.naming.progress()
    }

    /// A perf.data's kernel gets names if it is the running one, and `symbol` still has this address.
    pub(crate) fn check_kernel(&mut self, symbol: &str, address: u64, build_id: Option<&Vec<u8>>) {
        self.modules.check_kernel(symbol, address, build_id);
    }

    /// What a perf.data has frames in and this machine lacks: whether the kernel, and which files.
    pub(crate) fn unread_modules(&self) -> (bool, &[String]) {
        self.modules.unread()
    }

    pub(crate) fn repeat_memory(&mut self, time: Nanos) {
        self.tasks.repeat_memory(&mut self.builder, time);
    }

    pub(crate) fn close_accounts(&mut self, end: Nanos) {
        self.syscalls.abandon_all(&mut self.builder);
        self.modules.name_generated_code(&mut self.builder);
        self.tasks.close_accounts(&mut self.builder, end);
    }
}
