//! Which threads exist and which sleep, and so which to look at on this tick.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;

use dwell_format::{Nanos, Pid, State, Tid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::observation::{Fact, Observation, Task};
use crate::proc::proc_files;

/// Every wait that lasts this long gets a look of its own.
const LONG_WAIT: Nanos = Nanos::from_millis(8);
const MAX_LONG_LOOKS_PER_TICK: usize = 64;
/// Among shorter waits, the oldest are likeliest to become long, and random ones keep the briefest in the sample.
const OLDEST_LOOKS_PER_TICK: usize = 2;
const RANDOM_LOOKS_PER_TICK: usize = 1;
/// On one tick. The active threads take turns at the front of their queue.
const MOST_RUNS_CHECKED: usize = 64;
/// The scheduler's totals are read this often for a thread that does not sleep or sleeps only briefly.
const SCHEDULER_READ_INTERVAL: Nanos = Nanos::from_millis(10);
/// After a sleep of this length they are read at once, to tell how much of it was a wait for a CPU.
const SLEEP_WORTH_A_READ: Nanos = Nanos::from_millis(1);
/// The kernel keeps the peak itself, so readings only have to draw the shape.
const MEMORY_READ_INTERVAL: Nanos = Nanos::from_millis(10);
/// The kernel may take pages from a process that does not run.
const DORMANT_READ_INTERVAL: Nanos = Nanos::from_millis(1000);

#[derive(Default)]
struct Watched {
    pid: Pid,
    asleep_since: Option<Nanos>,
    is_seen: bool,
    on_cpu_since: Option<Nanos>,
    /// Since its last sleep, and before `on_cpu_since`.
    ran: Nanos,
    is_in_sleepers: bool,
    next_read: Nanos,
    is_in_active: bool,
    has_just_woken: bool,
    /// For a thread in another pid namespace: that one, and its id there.
    inner_id: OnceCell<Option<(u64, u32)>>,
}

#[derive(Default)]
struct WatchedProcess {
    threads: FxHashSet<Tid>,
    next_memory_read: Nanos,
    /// Whether all of its threads slept when its memory was last read, and none has run since.
    is_dormant: bool,
}

#[derive(Default)]
pub(super) struct Threads {
    threads: FxHashMap<Tid, Watched>,
    processes: FxHashMap<Pid, WatchedProcess>,
    /// Every thread in a wait not yet seen, and perhaps others.
    sleepers: Vec<Tid>,
    /// The threads that have run since their scheduler totals were read.
    active: VecDeque<Tid>,
    /// Changes whenever a process starts or executes, and so may have new descriptors.
    generation: u64,
}

impl Threads {
    pub(super) fn note(&mut self, &Observation { time, task, ref fact }: &Observation) {
        let (is_asleep, time) = match *fact {
            Fact::SwitchedIn { .. } => (Some(false), time),
            Fact::SwitchedOut { preempted: false, .. } => (Some(true), time),
            Fact::Inferred { state, since } => (Some(state == State::Blocked), since),
            Fact::Found(ref found) => (Some(found.is_asleep), time),
            _ => (None, time),
        };
        match fact {
            _ if is_asleep == Some(false) => {
                let thread = watch(&mut self.threads, &mut self.processes, task, time);
                thread.on_cpu_since = Some(time);
                thread.has_just_woken |= thread
                    .asleep_since
                    .take()
                    .is_some_and(|since| time - since >= SLEEP_WORTH_A_READ);
                if !std::mem::replace(&mut thread.is_in_active, true) {
                    self.active.push_back(task.tid);
                    self.processes.entry(task.pid).and_modify(|process| process.is_dormant = false);
                }
            }
            _ if is_asleep == Some(true) => {
                let thread = watch(&mut self.threads, &mut self.processes, task, time);
                (thread.asleep_since, thread.is_seen) = (Some(time), false);
                (thread.on_cpu_since, thread.ran) = (None, Nanos::ZERO);
                if !std::mem::replace(&mut thread.is_in_sleepers, true) {
                    self.sleepers.push(task.tid);
                }
            }
            Fact::SwitchedOut { .. } => {
                self.threads.entry(task.tid).and_modify(|thread| {
                    thread.ran += time - thread.on_cpu_since.take().unwrap_or(time)
                });
            }
            Fact::Born { .. } => {
                watch(&mut self.threads, &mut self.processes, task, time);
                self.generation += u64::from(task.is_main_thread());
            }
            Fact::Executed(_) => {
                // A thread that executes takes its process's number, and its own gets no exit record.
                let others =
                    self.processes.get(&task.pid).into_iter().flat_map(|process| &process.threads);
                let others: Vec<Tid> = others.copied().filter(|&tid| tid != task.tid).collect();
                others.into_iter().for_each(|tid| self.remove(Task { tid, ..task }));
                watch(&mut self.threads, &mut self.processes, task, time);
                self.generation += 1;
            }
            Fact::Exited => self.remove(task),
            _ => {}
        }
    }

    fn remove(&mut self, task: Task) {
        self.threads.remove(&task.tid);
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads.remove(&task.tid);
            if process.threads.is_empty() {
                self.processes.remove(&task.pid);
            }
        }
    }

    pub(super) fn task(&self, tid: Tid) -> Option<Task> {
        self.threads.get(&tid).map(|thread| Task { pid: thread.pid, tid })
    }

    /// The id of the thread that has this number in the viewer's pid namespace.
    pub(super) fn id_seen_by(&self, viewer: Task, number: u32) -> Option<Tid> {
        let inner_id = |tid: Tid| {
            let thread = self.threads.get(&tid)?;
            let task = Task { pid: thread.pid, tid };
            *thread.inner_id.get_or_init(|| {
                let number = proc_files::inner_id(task)?;
                Some((task.proc_path("ns/pid").metadata().ok()?.ino(), number))
            })
        };
        let Some((namespace, _)) = inner_id(viewer.tid) else { return Some(Tid(number)) };
        self.threads.keys().copied().find(|&tid| inner_id(tid) == Some((namespace, number)))
    }

    pub(super) fn asleep_since(&self, tid: Tid) -> Option<Nanos> {
        self.threads.get(&tid)?.asleep_since
    }

    /// Some of the threads that have run lately and were not then seen asleep, each with how long it has run since its last sleep.
    pub(super) fn runs(&self, now: Nanos) -> impl Iterator<Item = (Task, Nanos)> {
        self.active.iter().take(MOST_RUNS_CHECKED).filter_map(move |&tid| {
            let thread =
                self.threads.get(&tid).filter(|it| it.asleep_since.is_none() || !it.is_seen)?;
            let ran = thread.ran + (now - thread.on_cpu_since.unwrap_or(now));
            Some((Task { pid: thread.pid, tid }, ran))
        })
    }

    pub(super) fn unseen_since(&self, tid: Tid) -> Option<Nanos> {
        self.threads.get(&tid).filter(|thread| !thread.is_seen)?.asleep_since
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation
    }

    /// One live thread of each process.
    pub(super) fn processes(&self) -> Vec<Task> {
        self.processes.iter().filter_map(|(&pid, process)| process.any_thread(pid)).collect()
    }

    pub(super) fn sleepers_to_look_at(&mut self, now: Nanos) -> Vec<Task> {
        let mut unseen = Vec::new();
        self.sleepers.retain(|&tid| {
            let Some(thread) = self.threads.get_mut(&tid) else { return false };
            let since = thread.asleep_since.filter(|_| !thread.is_seen);
            unseen.extend(since.map(|since| (since, Task { pid: thread.pid, tid })));
            thread.is_in_sleepers = since.is_some();
            thread.is_in_sleepers
        });
        unseen.sort_unstable_by_key(|&(since, _)| since);
        let long = unseen.partition_point(|&(since, _)| now - since >= LONG_WAIT);
        let mut chosen =
            long.clamp(OLDEST_LOOKS_PER_TICK, MAX_LONG_LOOKS_PER_TICK).min(unseen.len());
        for _ in 0..RANDOM_LOOKS_PER_TICK.min(unseen.len() - chosen) {
            let other = fastrand::usize(chosen..unseen.len());
            unseen.swap(chosen, other);
            chosen += 1;
        }
        unseen[..chosen].iter().map(|&(_, task)| task).collect()
    }

    pub(super) fn mark_seen(&mut self, tid: Tid) {
        self.threads.entry(tid).and_modify(|thread| thread.is_seen = true);
    }

    pub(super) fn due_for_scheduler_read(&mut self, now: Nanos, most: usize) -> Vec<Task> {
        let mut due = Vec::new();
        for _ in 0..self.active.len().min(most * 4) {
            let Some(tid) = self.active.pop_front_if(|_| due.len() < most) else { break };
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            if std::mem::take(&mut thread.has_just_woken) || now >= thread.next_read {
                thread.next_read = now + SCHEDULER_READ_INTERVAL;
                thread.is_in_active = thread.asleep_since.is_none();
                due.push(Task { pid: thread.pid, tid });
            }
            if thread.is_in_active {
                self.active.push_back(tid);
            }
        }
        due
    }

    pub(super) fn processes_due_for_memory(
        &mut self,
        now: Nanos,
        slack: Nanos,
        even_dormant: bool,
    ) -> Vec<Task> {
        // With many processes, each is read less often.
        let interval = MEMORY_READ_INTERVAL.times(1 + self.processes.len() as u64 / 8);
        let is_due = |process: &WatchedProcess| match process.is_dormant {
            true => even_dormant && now >= process.next_memory_read + DORMANT_READ_INTERVAL,
            false => now >= process.next_memory_read + slack,
        };
        let due = self.processes.iter_mut().filter(|(_, process)| is_due(process));
        due.filter_map(|(&pid, process)| {
            process.next_memory_read = now + interval;
            process.is_dormant = !process
                .threads
                .iter()
                .any(|tid| self.threads.get(tid).is_some_and(|thread| thread.is_in_active));
            process.any_thread(pid)
        })
        .collect()
    }
}

impl WatchedProcess {
    fn any_thread(&self, pid: Pid) -> Option<Task> {
        self.threads.iter().next().map(|&tid| Task { pid, tid })
    }
}

fn watch<'a>(
    threads: &'a mut FxHashMap<Tid, Watched>,
    processes: &mut FxHashMap<Pid, WatchedProcess>,
    task: Task,
    now: Nanos,
) -> &'a mut Watched {
    threads.entry(task.tid).or_insert_with(|| {
        // A new process still shows its parent's memory.
        let new_process = || WatchedProcess {
            next_memory_read: now + MEMORY_READ_INTERVAL,
            ..WatchedProcess::default()
        };
        processes.entry(task.pid).or_insert_with(new_process).threads.insert(task.tid);
        Watched { pid: task.pid, next_read: now + SCHEDULER_READ_INTERVAL, ..Watched::default() }
    })
}
