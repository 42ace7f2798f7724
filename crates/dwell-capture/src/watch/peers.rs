//! Finds the processes at the far end of the channels that threads wait on.
//!
//! That means listing every descriptor of every process, so it has a thread of its own, which rests
//! between scans in proportion to their cost.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fs, io};

use dwell_format::{Duty, Nanos, ResourceKind};
use rustc_hash::FxHashMap;

use super::threads::Threads;
use super::{descriptor, sockets};
use crate::observation::{Fact, FarAddress, Object, Observation, Task};
use crate::sys;

/// Scans may take one part in this many of a CPU, after a head start for a program's first channels.
const REST_PER_SCAN: u32 = 100;
const HEAD_START: Duration = Duration::from_secs(2);
/// One scan of 20,000 connections uses that up, and a listener that is never found makes a server look
/// like a job. So until one is, this many scans for a new set of descriptors do not rest.
const EARLY_SCANS: u32 = 8;
const FIRST_REREADING: Nanos = Nanos::from_millis(250);
const MAX_REMEMBERED_QUESTIONS: usize = 1 << 16;

struct Question {
    waiter: Task,
    object: Object,
    /// The live processes, where they have changed since the last question.
    processes: Option<Vec<Task>>,
}

#[derive(Clone, Copy)]
struct Asked {
    /// Of processes, at the last question.
    generation: u64,
    first: Nanos,
    last: Nanos,
}

impl Asked {
    /// A server may wait in an epoll before it adds its listener to it. So that is read again, at ever longer intervals.
    fn is_stale(self, object: &Object, now: Nanos) -> bool {
        let interval = (self.last - self.first).times(3).max(FIRST_REREADING);
        matches!(object, Object::Epoll(..)) && now - self.last >= interval
    }
}

pub(super) struct Peers {
    questions: Sender<Question>,
    answers: Receiver<(Task, Fact)>,
    scanner: JoinHandle<()>,
    asked: FxHashMap<Object, Asked>,
    sent_generation: Option<u64>,
}

impl Peers {
    pub(super) fn start() -> io::Result<Self> {
        let (questions, inbox) = mpsc::channel();
        let (outbox, answers) = mpsc::channel();
        let scanner = std::thread::Builder::new()
            .name("peers".into())
            .spawn(move || answer_all(&inbox, &outbox))?;
        Ok(Self { questions, answers, scanner, asked: FxHashMap::default(), sent_generation: None })
    }

    pub(super) fn ask(&mut self, waiter: Task, object: &Object, threads: &Threads, now: Nanos) {
        let generation = threads.generation();
        let is_channel = is_set(object)
            || matches!(
                object,
                Object::Named(ResourceKind::Pipe | ResourceKind::Socket | ResourceKind::EventFd, _)
            );
        let before = self.asked.get(object).copied();
        let is_known = |it: Asked| it.generation == generation && !it.is_stale(object, now);
        if !is_channel || before.is_some_and(is_known) {
            return;
        }
        if self.asked.len() == MAX_REMEMBERED_QUESTIONS {
            self.asked.clear();
        }
        let first = before.map_or(now, |before| before.first);
        self.asked.insert(object.clone(), Asked { generation, first, last: now });
        let processes = (self.sent_generation.replace(generation) != Some(generation))
            .then(|| threads.processes());
        let _ = self.questions.send(Question { waiter, object: object.clone(), processes });
    }

    pub(super) fn collect(&self, report: &mut impl FnMut(Task, Fact)) {
        self.answers.try_iter().for_each(|(task, fact)| report(task, fact));
    }

    pub(super) fn finish(self) -> Vec<Observation> {
        drop(self.questions);
        let _ = self.scanner.join();
        self.answers
            .try_iter()
            .map(|(task, fact)| Observation { time: sys::now(), task, fact })
            .collect()
    }
}

/// What is still unanswered when the recording ends gets one last scan, since a service is still there.
fn answer_all(inbox: &Receiver<Question>, outbox: &Sender<(Task, Fact)>) {
    sys::priority::make_patient();
    let mut processes = Vec::new();
    let mut spent_until = Instant::now();
    let mut early_scans = EARLY_SCANS;
    while let Ok(first) = inbox.recv() {
        let mut waiters = FxHashMap::default();
        let (mut next, mut is_early) = (Ok(first), false);
        while let Ok(question) = next {
            let rest = spent_until.saturating_duration_since(Instant::now() + HEAD_START);
            is_early |= early_scans > 0 && !rest.is_zero() && is_set(&question.object);
            processes = question.processes.unwrap_or(processes);
            waiters.insert(question.object, question.waiter);
            next = inbox.recv_timeout(if is_early { Duration::ZERO } else { rest });
        }
        early_scans -= u32::from(is_early);
        let cpu_time =
            || sys::nanos_of(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime));
        let before = cpu_time();
        let (holders, mut sockets) = (holders_by_name(&processes), sockets::Connections::default());
        for (object, waiter) in waiters {
            let (members, mut addresses) = (members(waiter, &object), Vec::new());
            for (kind, name) in &members {
                let far_name = match kind {
                    ResourceKind::Pipe => descriptor::other_end_of_pipe(name),
                    ResourceKind::EventFd => Some(name.clone()),
                    ResourceKind::Socket => sockets.far_end(waiter, name).and_then(|far| {
                        addresses.extend(far.address);
                        far.name
                    }),
                    _ => None,
                };
                for &peer in far_name.and_then(|name| holders.get(&name)).into_iter().flatten() {
                    let _ = outbox.send((peer, Fact::PeerOf(Box::new((waiter, object.clone())))));
                }
            }
            let address = match object {
                Object::Named(..) => addresses.pop(),
                _ => duty_of_set(&object, &members, addresses),
            };
            if let Some(address) = address {
                early_scans = if address.duty.listens() { 0 } else { early_scans };
                let _ = outbox.send((waiter, Fact::ConnectedTo(Box::new((object, address)))));
            }
        }
        spent_until =
            spent_until.max(Instant::now()) + Duration::from(cpu_time() - before) * REST_PER_SCAN;
    }
}

fn is_set(object: &Object) -> bool {
    matches!(object, Object::Descriptors(..) | Object::Epoll(..))
}

fn duty_of_set(
    set: &Object,
    members: &[(ResourceKind, String)],
    mut addresses: Vec<FarAddress>,
) -> Option<FarAddress> {
    addresses.retain(|address| address.duty.listens());
    let sockets = members.iter().filter(|(kind, _)| *kind == ResourceKind::Socket).count();
    // An epoll stays the same object as connections join it, and the other sets do not.
    let only_accepts = matches!(set, Object::Descriptors(..)) && addresses.len() == sockets;
    let takes_signals = members.iter().any(|(_, name)| name == descriptor::SIGNALFD);
    let (words, duty) = match (addresses.into_iter().next(), sockets) {
        (Some(listener), _) if only_accepts => (listener.words, Duty::Accepting),
        (Some(listener), _) => (listener.words, Duty::Listening),
        (None, 0) if takes_signals => ("for signals".to_owned(), Duty::Signals),
        (None, 0 | 1) => return None,
        (None, _) => ("for several sockets".to_owned(), Duty::Multiplexing),
    };
    Some(FarAddress { words, duty })
}

fn named(task: Task, number: u32) -> Option<(ResourceKind, String)> {
    match descriptor::describe(task, number).object? {
        Object::Named(kind, name) => Some((kind, name)),
        _ => None,
    }
}

fn members(waiter: Task, object: &Object) -> Vec<(ResourceKind, String)> {
    match object {
        Object::Named(kind, name) => vec![(*kind, name.clone())],
        Object::Descriptors(_, numbers) => {
            numbers.iter().filter_map(|&number| named(waiter, number)).collect()
        }
        Object::Epoll(_, number) => {
            let info = fs::read_to_string(waiter.proc_path(&format!("fdinfo/{number}")))
                .unwrap_or_default();
            let watched = |line: &str| {
                named(
                    waiter,
                    line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok()?,
                )
            };
            info.lines().filter_map(watched).collect()
        }
        Object::Futex(_)
        | Object::AddressSpaceLock
        | Object::RuntimeLock(_)
        | Object::Managed(..) => Vec::new(),
    }
}

fn holders_by_name(processes: &[Task]) -> FxHashMap<String, Vec<Task>> {
    let mut holders: FxHashMap<String, Vec<Task>> = FxHashMap::default();
    for &process in processes {
        let entries = fs::read_dir(process.proc_path("fd")).into_iter().flatten().flatten();
        for (_, name) in
            entries.filter_map(|entry| named(process, entry.file_name().to_str()?.parse().ok()?))
        {
            holders.entry(name).or_default().push(process);
        }
    }
    holders
}
