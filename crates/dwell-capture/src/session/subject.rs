//! What is recorded: starts it if it is a command, waits for its end, and deals with signals meanwhile.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dwell_format::{Nanos, Pid};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{PidfdFlags, pidfd_open};

use super::{RecordError, Target, attach};
use crate::observation::{Command, Task};
use crate::proc::proc_files;
use crate::sys;
use crate::sys::event::Event;
use crate::sys::launch::{Child, Status};
use crate::sys::signals::Signals;

/// The longest name that the kernel keeps for a thread.
const NAME_BYTES: usize = 15;
/// How soon the end of a process that is no child is noticed, where the kernel has no descriptors for processes.
const LIVENESS_INTERVAL: Nanos = Nanos::from_millis(20);
/// dwell stops only once the program has been stopped this long. By then it has read what the program left.
const STOP_DELAY: Nanos = Nanos::from_millis(30);

pub(super) enum Subject {
    Child(Child),
    /// Each with the time of its start, which tells it from a later one of its number.
    Processes(Vec<(Pid, u64)>),
    Machine,
}

impl Subject {
    pub(super) fn new(
        target: &Target,
        variables: &[(&str, OsString)],
        signals: &Signals,
    ) -> Result<Self, RecordError> {
        Ok(match target {
            Target::Command(command) => Self::Child(Child::fork(command, variables, signals)?),
            Target::Processes(pids) => {
                let mut processes: Vec<(Pid, u64)> = Vec::new();
                for process in pids.iter().map(|&pid| attach::check(pid)) {
                    processes.extend(Some(process?).filter(|process| !processes.contains(process)));
                }
                Self::Processes(processes)
            }
            Target::Machine => Self::Machine,
        })
    }

    pub(super) fn child(&self) -> Option<Pid> {
        if let Self::Child(child) = self {
            Some(Pid(child.pid().as_raw_pid() as u32))
        } else {
            None
        }
    }

    pub(super) fn command(&self, target: &Target) -> Option<Command> {
        let (pid, program) = (self.child()?, Path::new(target.command().first()?));
        let name = program.file_name().unwrap_or_default().as_encoded_bytes();
        Some(Command {
            pid,
            name: String::from_utf8_lossy(&name[..name.len().min(NAME_BYTES)]).into_owned(),
            scheduler_totals: proc_files::scheduler_totals(Task::main_thread(pid))
                .unwrap_or_default(),
        })
    }

    pub(super) fn release(&mut self) -> io::Result<()> {
        if let Self::Child(child) = self { child.release() } else { Ok(()) }
    }

    pub(super) fn is_child_running(&self) -> bool {
        matches!(self, Self::Child(_)) && !self.has_ended()
    }

    pub(super) fn reap(&self) -> io::Result<Option<(Status, libc::rusage)>> {
        if let Self::Child(child) = self { child.reap().map(Some) } else { Ok(None) }
    }

    fn has_ended(&self) -> bool {
        let lives = |&(pid, start): &(Pid, u64)| {
            proc_files::stat(Task::main_thread(pid)).is_some_and(|stat| {
                stat.starttime == start
                    && (!matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
            })
        };
        match self {
            Self::Child(child) => child.has_exited(),
            Self::Processes(processes) => !processes.iter().any(lives),
            Self::Machine => false,
        }
    }

    /// Returns at its end, at the deadline, when `stop` is readable, or at a signal that is not a child's. It calls
    /// `make_room` when a ring is half full.
    pub(super) fn wait(
        &self,
        signals: &Signals,
        (deadline, stop): (Option<Nanos>, Option<BorrowedFd<'_>>),
        rings: &[Arc<Event>],
        make_room: impl Fn(),
    ) {
        let ends = self.descriptors_of_processes();
        let descriptors = std::iter::once(signals.as_fd())
            .chain(stop)
            .chain(rings.iter().map(|ring| ring.as_fd()))
            .chain(ends.iter().flatten().map(AsFd::as_fd));
        let is_of_process = |polled: &PollFd<'_>| {
            ends.iter().flatten().any(|end| end.as_raw_fd() == polled.as_fd().as_raw_fd())
        };
        let mut polled: Vec<PollFd<'_>> = descriptors
            .map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN))
            .collect();
        let mut stops_at = None;
        loop {
            while let Some(signal) = signals.next() {
                let Self::Child(child) = self else { return };
                signals.pass_on(signal, child.pid());
            }
            if self.has_ended() || deadline.is_some_and(|deadline| deadline <= sys::now()) {
                return;
            }
            let next_look = match self {
                Self::Child(child) => {
                    stops_at = follow_stop(child, signals, stops_at);
                    stops_at
                }
                Self::Processes(_) => ends.is_none().then(|| sys::now() + LIVENESS_INTERVAL),
                Self::Machine => None,
            };
            let left = deadline.into_iter().chain(next_look).min().map(|time| time - sys::now());
            let timeout = left.and_then(|left| Timespec::try_from(Duration::from(left)).ok());
            let _ = rustix::event::poll(&mut polled, timeout.as_ref());
            if stop.is_some() && !polled[1].revents().is_empty() {
                return;
            } else if polled.iter().skip(1).any(|ring| ring.revents().contains(PollFlags::IN)) {
                make_room();
            }
            // An event hangs up once all of its threads are gone, and would then end every poll at once.
            polled.retain(|one| {
                let ready = one.revents();
                ready.is_empty() || !(ready.contains(PollFlags::HUP) || is_of_process(one))
            });
            // `/proc` may still list a process that has ended, and nothing would end the next poll.
            if ends.is_some() && !polled.iter().any(is_of_process) {
                return;
            }
        }
    }

    /// Each becomes readable when its process ends.
    fn descriptors_of_processes(&self) -> Option<Vec<OwnedFd>> {
        let Self::Processes(processes) = self else { return None };
        let open = |&(pid, _): &(Pid, u64)| {
            pidfd_open(rustix::process::Pid::from_raw(pid.0 as i32)?, PidfdFlags::empty()).ok()
        };
        processes.iter().map(open).collect()
    }
}

/// Stops dwell if that is due, and otherwise says when it will be.
fn follow_stop(child: &Child, signals: &Signals, due: Option<Nanos>) -> Option<Nanos> {
    let is_due = due.is_some_and(|due| due <= sys::now());
    let signal = child.stop(is_due)?;
    if is_due {
        signals.stop_with(signal, child.pid());
    }
    (!is_due).then(|| due.unwrap_or(sys::now() + STOP_DELAY))
}

/// Runs the command unrecorded, with `work` on a thread beside it. That is told when the command has exited.
///
/// Must be called while dwell has only one thread.
pub fn run_beside<T: Send>(
    command: &[OsString],
    work: impl FnOnce(&AtomicBool) -> T + Send,
) -> Result<(Status, Option<T>), RecordError> {
    let (signals, has_exited) = (Signals::take_over(true)?, AtomicBool::new(false));
    let mut child = Subject::Child(Child::fork(command, &[], &signals)?);
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().spawn_scoped(scope, || work(&has_exited))?;
        let started = child.release();
        child.wait(&signals, (None, None), &[], || {});
        has_exited.store(true, Ordering::Relaxed);
        let reaped = child.reap();
        started.map_err(RecordError::Exec)?;
        Ok((reaped?.map_or(Status::Exited(0), |(status, _)| status), worker.join().ok()))
    })
}
