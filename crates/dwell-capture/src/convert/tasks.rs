//! The live processes and threads, under the kernel's numbers, which it reuses.

use std::borrow::Cow;

use dwell_format::{
    Builder, Held, MemoryLevel, Nanos, Pid, ProcessId, Program, State, Switch, Thread, ThreadId,
    ThreadName, Tid,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::{AddressSpace, Regions};
use super::process::LiveProcess;
use super::thread::{Beginning, LiveThread};
use crate::observation::{Command, Found, Task};

const UNKNOWN_NAME: &str = "[unknown]";

/// Each CPU has an idle task, and all of them have the number zero.
const IDLE_NAME: &str = "swapper";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Live,
    /// A perf.data.
    Saved,
}

/// What is kept of a thread for the reports that trail its exit.
pub(super) struct ExitedThread {
    pub(super) id: ThreadId,
    pub(super) running_before_start: Nanos,
    process: ProcessId,
    exit: Nanos,
    is_hidden: bool,
}

pub(super) struct Tasks {
    pub(super) origin: Origin,
    threads: FxHashMap<Tid, LiveThread>,
    processes: FxHashMap<Pid, LiveProcess>,
    departed: FxHashMap<Tid, ExitedThread>,
}

impl Tasks {
    pub(super) fn new(origin: Origin) -> Self {
        let (threads, processes, departed) = Default::default();
        Self { origin, threads, processes, departed }
    }

    pub(super) fn of_live(builder: &mut Builder, command: Option<&Command>) -> Self {
        let mut tasks = Self::new(Origin::Live);
        let Some(root) = command else { return tasks };
        let task = Task::main_thread(root.pid);
        let mut process = LiveProcess::new(builder, root.pid, None, &root.name, Nanos::ZERO);
        (process.space, process.is_executing) = (AddressSpace::default(), true);
        tasks.processes.insert(root.pid, process);
        tasks.thread(builder, task, Nanos::ZERO).before_start = root.scheduler_totals;
        tasks
    }

    /// The first that is found of a process names it.
    pub(super) fn found(
        &mut self,
        builder: &mut Builder,
        task: Task,
        Found { name, is_asleep, totals }: &Found,
        command_line: impl FnOnce() -> Option<String>,
    ) {
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let process = LiveProcess::new(builder, task.pid, None, name, Nanos::ZERO);
            let command_line = command_line().map(|text| builder.string(&text));
            builder
                .definitions
                .programs
                .last_mut()
                .into_iter()
                .for_each(|program| program.command_line = command_line);
            LiveProcess { earlier_peak: Some(0), ..process }
        });
        let state = if *is_asleep { State::Blocked } else { State::Runnable };
        let mut thread =
            new_thread(builder, process, task.tid, None, name, (Beginning::In(state), Nanos::ZERO));
        thread.before_start = *totals;
        self.threads.insert(task.tid, thread);
    }

    pub(super) fn thread(
        &mut self,
        builder: &mut Builder,
        task: Task,
        time: Nanos,
    ) -> &mut LiveThread {
        self.thread_and_process(builder, task, time).0
    }

    /// Makes up for a birth that has no record.
    pub(super) fn thread_and_process(
        &mut self,
        builder: &mut Builder,
        task: Task,
        time: Nanos,
    ) -> (&mut LiveThread, &mut LiveProcess) {
        if self.origin == Origin::Saved {
            return self.list(builder, task, "", time);
        }
        let process = self
            .processes
            .entry(task.pid)
            .or_insert_with(|| LiveProcess::new(builder, task.pid, None, UNKNOWN_NAME, time));
        // A thread that executes takes over the number of the main thread, once all others are gone.
        if task.is_main_thread()
            && process.threads.len() == 1
            && let Some(&old_tid) = process.threads.iter().find(|&&tid| tid != task.tid)
            && let Some(thread) = self.threads.remove(&old_tid)
        {
            process.threads = FxHashSet::from_iter([task.tid]);
            self.threads.insert(task.tid, thread);
        }
        let thread = self.threads.entry(task.tid).or_insert_with(|| {
            let name = process.name.clone();
            new_thread(
                builder,
                process,
                task.tid,
                None,
                &name,
                (Beginning::In(State::Runnable), time),
            )
        });
        (thread, process)
    }

    /// Takes in a task of a perf.data, unless it is known. Without a name, it goes by its number, as in perf.
    fn list(
        &mut self,
        builder: &mut Builder,
        task: Task,
        name: &str,
        time: Nanos,
    ) -> (&mut LiveThread, &mut LiveProcess) {
        let process = self.processes.entry(task.pid).or_insert_with(|| {
            let name = if task.is_main_thread() { name } else { "" };
            let process =
                LiveProcess::new(builder, task.pid, None, &or_number(name, task.pid.0), time);
            LiveProcess { name: name.to_owned(), ..process }
        });
        let thread = self.threads.entry(task.tid).or_insert_with(|| {
            let (shown, unseen) =
                (or_number(name, task.tid.0), Beginning::Unseen { is_born: false });
            let mut thread = new_thread(builder, process, task.tid, None, &shown, (unseen, time));
            thread.name = name.to_owned();
            thread
        });
        (thread, process)
    }

    pub(super) fn live(&mut self, tid: Tid) -> Option<&mut LiveThread> {
        self.threads.get_mut(&tid)
    }

    pub(super) fn threads_wanting_cpu(&self) -> usize {
        self.threads.values().filter(|thread| thread.wants_cpu()).count()
    }

    pub(super) fn live_id(&self, tid: Tid) -> Option<ThreadId> {
        self.threads.get(&tid).map(|thread| thread.id)
    }

    pub(super) fn departed(&self, tid: Tid) -> Option<&ExitedThread> {
        self.departed.get(&tid)
    }

    /// The thread that has this number, or had it last.
    pub(super) fn latest_id(&self, tid: Tid) -> Option<ThreadId> {
        self.live_id(tid).or_else(|| Some(self.departed(tid)?.id))
    }

    pub(super) fn latest_process(&self, tid: Tid) -> Option<ProcessId> {
        self.threads
            .get(&tid)
            .map(|thread| thread.process)
            .or_else(|| Some(self.departed(tid)?.process))
    }

    pub(super) fn process(&mut self, pid: Pid) -> Option<&mut LiveProcess> {
        self.processes.get_mut(&pid)
    }

    pub(super) fn program_name(&self, pid: Pid) -> String {
        self.processes.get(&pid).map_or(UNKNOWN_NAME, |process| &process.name).to_owned()
    }

    pub(super) fn born(&mut self, builder: &mut Builder, task: Task, creator: Task, time: Nanos) {
        let is_live = self.origin == Origin::Live;
        let (creator, parent) = self.thread_and_process(builder, creator, time);
        let (creator, name) = (creator.id, creator.name.clone());
        let shown = if is_live { name.as_str().into() } else { or_number(&name, task.tid.0) };
        if task.is_main_thread() {
            let program = if is_live { &parent.name } else { &*shown };
            let mut process = LiveProcess::new(builder, task.pid, Some(parent.id), program, time);
            (process.space, process.data) = (parent.space.clone(), parent.data.clone());
            self.processes.insert(task.pid, process);
        }
        let Some(process) = self.processes.get_mut(&task.pid) else { return };
        let beginning = if is_live {
            Beginning::In(State::Runnable)
        } else {
            Beginning::Unseen { is_born: true }
        };
        let mut thread =
            new_thread(builder, process, task.tid, Some(creator), &shown, (beginning, time));
        thread.name = name;
        self.threads.insert(task.tid, thread);
    }

    pub(super) fn exited(&mut self, builder: &mut Builder, task: Task, time: Nanos) {
        let Some(thread) = self.threads.remove(&task.tid) else { return };
        let (id, process, running_before_start) =
            (thread.id, thread.process, thread.before_start.running);
        self.departed.insert(
            task.tid,
            ExitedThread { id, running_before_start, process, exit: time, is_hidden: false },
        );
        thread.exit(builder, time);
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads.remove(&task.tid);
            if process.threads.is_empty() {
                self.processes.remove(&task.pid);
            }
        }
    }

    pub(super) fn renamed(&mut self, builder: &mut Builder, task: Task, name: &str, time: Nanos) {
        if self.origin == Origin::Live {
            let thread = self.thread(builder, task, time);
            return set_name(builder, thread, name, time);
        }
        let (thread, process) = self.list(builder, task, name, time);
        if thread.name != name {
            set_name(builder, thread, name, time);
        }
        // Older kernels do not say which renaming is an exec, so a process goes by its main thread's name.
        if task.is_main_thread() && process.name != name {
            process.name = name.to_owned();
            let (process, name) = (process.id, builder.string(name));
            builder.definitions.programs.push(Program {
                process,
                time,
                name,
                ..Program::default()
            });
        }
    }

    pub(super) fn executed(
        &mut self,
        builder: &mut Builder,
        task: Task,
        name: &str,
        command_line: Option<String>,
        time: Nanos,
    ) {
        let (thread, process) = match self.origin {
            Origin::Live => self.thread_and_process(builder, task, time),
            Origin::Saved => self.list(builder, task, name, time),
        };
        (process.space, process.is_executing) = (AddressSpace::default(), true);
        (process.name, process.ring_bytes, process.executed_at) = (name.to_owned(), 0, time);
        (process.data, process.earlier_peak) = (Regions::default(), None);
        set_name(builder, thread, name, time);
        let command_line = command_line.map(|text| builder.string(&text));
        let program = Program {
            process: process.id,
            time,
            name: builder.string(name),
            executed: true,
            command_line,
        };
        builder.definitions.programs.push(program);
    }

    /// Takes back a thread's exit, unless its number has passed to another thread.
    pub(super) fn hide(&mut self, builder: &mut Builder, tid: Tid) -> bool {
        let Some(departed) =
            self.departed.get_mut(&tid).filter(|_| !self.threads.contains_key(&tid))
        else {
            return false;
        };
        departed.is_hidden = true;
        builder.events.switches.push(Switch {
            time: departed.exit,
            thread: departed.id,
            state: State::Unknown,
            cpu: 0,
        });
        true
    }

    pub(super) fn end_hidden(&mut self, builder: &mut Builder, tid: Tid, time: Nanos) {
        if let Some(departed) = self.departed.get_mut(&tid).filter(|departed| departed.is_hidden) {
            (departed.is_hidden, departed.exit) = (false, time);
            builder.events.switches.push(Switch {
                time,
                thread: departed.id,
                state: State::Exited,
                cpu: 0,
            });
        }
    }

    /// After lost records, any process may have mapped or executed something else.
    pub(super) fn distrust_mappings(&mut self) {
        self.processes.values_mut().for_each(|process| process.space = AddressSpace::unknown());
    }

    /// For a recording whose start is dropped, and with it each process's last change of memory.
    pub(super) fn repeat_memory(&self, builder: &mut Builder, time: Nanos) {
        let read =
            self.processes.values().filter(|process| process.memory != MemoryLevel::default());
        builder
            .events
            .memory_levels
            .extend(read.map(|process| MemoryLevel { time, ..process.memory }));
    }

    /// Forgets the threads that ended before `time`, and holds all others.
    pub(super) fn forget_departed(&mut self, time: Nanos, held: &mut Held) {
        self.departed.retain(|_, departed| departed.is_hidden || departed.exit >= time);
        held.stacks.extend(self.threads.values().filter_map(|thread| Some(thread.watched_call?.1)));
        held.threads.extend(self.departed.values().map(|departed| departed.id));
        held.threads.extend(self.threads.values().map(|thread| thread.id));
        held.processes.extend(self.processes.values().map(|process| process.id));
    }

    pub(super) fn address_spaces(&self) -> impl Iterator<Item = &AddressSpace> {
        self.processes.values().map(|process| &process.space)
    }

    pub(super) fn close_accounts(&self, builder: &mut Builder, end: Nanos) {
        let accounted = self.threads.values().filter(|_| self.origin == Origin::Live);
        accounted.for_each(|thread| thread.close_account(builder, end));
    }
}

fn new_thread(
    builder: &mut Builder,
    process: &mut LiveProcess,
    tid: Tid,
    creator: Option<ThreadId>,
    name: &str,
    (beginning, start): (Beginning, Nanos),
) -> LiveThread {
    process.threads.insert(tid);
    let id = builder.thread(Thread { process: process.id, tid, start, creator });
    let mut thread = LiveThread::new(builder, id, process.id, beginning, start);
    set_name(builder, &mut thread, name, start);
    thread
}

fn set_name(builder: &mut Builder, thread: &mut LiveThread, name: &str, time: Nanos) {
    thread.name = name.to_owned();
    let row = ThreadName { thread: thread.id, time, name: builder.string(name) };
    builder.definitions.thread_names.push(row);
}

fn or_number(name: &str, number: u32) -> Cow<'_, str> {
    match name {
        "" if number == 0 => IDLE_NAME.into(),
        "" => format!(":{}", number.cast_signed()).into(),
        _ => name.into(),
    }
}
