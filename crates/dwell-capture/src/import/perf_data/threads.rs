//! The tasks that a perf.data mentions. It lists every one of a machine, so only those seen to run enter the recording.

use dwell_format::{
    Builder, Nanos, Pid, Process, ProcessId, Program, StackId, State, Switch, Thread, ThreadId,
    ThreadName, Tid, Wait,
};
use rustc_hash::FxHashMap;

use crate::convert::address_space::AddressSpace;
use crate::observation::Task;

/// Each CPU has an idle task, and all of them have this number.
const IDLE: Tid = Tid(0);
const IDLE_NAME: &str = "swapper";

#[derive(Default)]
struct KnownThread {
    id: Option<ThreadId>,
    name: Option<String>,
    born: Option<(Nanos, Option<ThreadId>)>,
    state: Option<State>,
    /// Sampled as it was about to leave its CPU.
    leaving_stack: Option<StackId>,
}

#[derive(Default)]
struct KnownProcess {
    id: Option<ProcessId>,
    parent: Option<ProcessId>,
    name: Option<String>,
    space: AddressSpace,
}

/// An entry outlives its task's exit, since samples trail that, until the number is born again.
#[derive(Default)]
pub(super) struct Threads {
    threads: FxHashMap<Tid, KnownThread>,
    processes: FxHashMap<Pid, KnownProcess>,
    pub(super) has_switches: bool,
}

fn name_or_number(name: Option<&str>, number: u32) -> String {
    match name {
        Some(name) => name.to_owned(),
        None if number == IDLE.0 => IDLE_NAME.to_owned(),
        None => format!(":{}", number.cast_signed()),
    }
}

impl Threads {
    pub(super) fn space(&mut self, pid: Pid) -> &mut AddressSpace {
        &mut self.processes.entry(pid).or_default().space
    }

    /// `time` is absent where perf made the record up for a task that was there already.
    pub(super) fn born(&mut self, task: Task, creator: Task, time: Option<Nanos>) {
        let (name, creator_id) = self
            .threads
            .get(&creator.tid)
            .map_or((None, None), |creator| (creator.name.clone(), creator.id));
        if task.pid != creator.pid {
            let parent = self.processes.entry(creator.pid).or_default();
            let space = if time.is_some() { parent.space.clone() } else { AddressSpace::default() };
            let child = KnownProcess { id: None, parent: parent.id, name: name.clone(), space };
            self.processes.insert(task.pid, child);
        }
        let born = time.map(|time| (time, creator_id));
        self.threads.insert(task.tid, KnownThread { name, born, ..KnownThread::default() });
    }

    /// Older kernels do not say which renaming is an exec, so a process goes by its main thread's name.
    pub(super) fn renamed(
        &mut self,
        builder: &mut Builder,
        task: Task,
        name: &str,
        by_exec: bool,
        time: Nanos,
    ) {
        let thread = self.threads.entry(task.tid).or_default();
        thread.name = Some(name.to_owned());
        if let Some(thread) = thread.id {
            let row = ThreadName { thread, time, name: builder.string(name) };
            builder.definitions.thread_names.push(row);
        }
        if task.is_main_thread() {
            let process = self.processes.entry(task.pid).or_default();
            process.name = Some(name.to_owned());
            if by_exec {
                process.space = AddressSpace::default();
            }
            if let Some(process) = process.id {
                let row = Program {
                    process,
                    time,
                    name: builder.string(name),
                    executed: by_exec,
                    command_line: None,
                };
                builder.definitions.programs.push(row);
            }
        }
    }

    pub(super) fn id(&mut self, builder: &mut Builder, task: Task, time: Nanos) -> ThreadId {
        let thread = self.threads.entry(task.tid).or_default();
        if let Some(id) = thread.id {
            return id;
        }
        let (start, creator) = thread.born.unwrap_or((time, None));
        let known = self.processes.entry(task.pid).or_default();
        let process = *known.id.get_or_insert_with(|| {
            let process = builder.process(Process { pid: task.pid, parent: known.parent });
            let name = builder.string(&name_or_number(known.name.as_deref(), task.pid.0));
            builder.definitions.programs.push(Program {
                process,
                time: start,
                name,
                executed: false,
                command_line: None,
            });
            process
        });
        let id = builder.thread(Thread { process, tid: task.tid, start, creator });
        let name = builder.string(&name_or_number(thread.name.as_deref(), task.tid.0));
        builder.definitions.thread_names.push(ThreadName { thread: id, time: start, name });
        if self.has_switches && thread.born.is_some() {
            thread.state = Some(State::Runnable);
            builder.events.switches.push(Switch {
                time: start,
                thread: id,
                state: State::Runnable,
                cpu: 0,
            });
        }
        thread.id = Some(id);
        id
    }

    /// A thread that was running when perf began has no record of its arrival.
    pub(super) fn sampled(
        &mut self,
        builder: &mut Builder,
        task: Task,
        time: Nanos,
        cpu: u32,
        leaving_stack: Option<StackId>,
    ) -> ThreadId {
        let id = self.id(builder, task, time);
        let thread = self.threads.entry(task.tid).or_default();
        thread.leaving_stack = leaving_stack.or(thread.leaving_stack);
        if thread.state.is_none() {
            self.switch(builder, task, time, State::Running, cpu);
        }
        id
    }

    pub(super) fn switch(
        &mut self,
        builder: &mut Builder,
        task: Task,
        time: Nanos,
        state: State,
        cpu: u32,
    ) {
        // A task that is being dismantled has the number -1.
        if !self.has_switches || task.tid == IDLE || task.tid.0 == u32::MAX {
            return;
        }
        let id = self.id(builder, task, time);
        let thread = self.threads.entry(task.tid).or_default();
        if thread.state.replace(state).is_none() && state != State::Running {
            builder.events.switches.push(Switch { time, thread: id, state: State::Running, cpu });
        }
        builder.events.switches.push(Switch { time, thread: id, state, cpu });
        if let Some(stack) = thread.leaving_stack.take().filter(|_| state == State::Blocked) {
            builder.events.waits.push(Wait { time, thread: id, stack, ..Wait::default() });
        }
    }
}
