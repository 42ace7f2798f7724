//! Waits for the program, and passes signals on to it.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dwell_format::Nanos;
use rustix::event::{PollFd, PollFlags, Timespec};

use super::RecordError;
use crate::sys;
use crate::sys::event::Event;
use crate::sys::launch::{Child, Status};
use crate::sys::signals::Signals;

/// Runs the command unrecorded, with `work` on a thread beside it. That is told when the command has exited.
///
/// Must be called while dwell has only one thread.
pub fn run_beside<T: Send>(
    command: &[OsString],
    work: impl FnOnce(&AtomicBool) -> T + Send,
) -> Result<(Status, Option<T>), RecordError> {
    let (signals, has_exited) = (Signals::take_over()?, AtomicBool::new(false));
    let mut child = Child::fork(command, &[], &signals)?;
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().spawn_scoped(scope, || work(&has_exited))?;
        let started = child.release();
        await_exit(&child, &signals, None, &[], || {});
        has_exited.store(true, Ordering::Relaxed);
        let reaped = child.reap();
        started.map_err(RecordError::Exec)?;
        Ok((reaped?.0, worker.join().ok()))
    })
}

/// Returns when the child has exited or the deadline has passed. It calls `relieve` when a ring is half full.
pub(super) fn await_exit(
    child: &Child,
    signals: &Signals,
    deadline: Option<Nanos>,
    rings: &[Arc<Event>],
    relieve: impl Fn(),
) {
    let descriptors = std::iter::once(signals.as_fd()).chain(rings.iter().map(|ring| ring.as_fd()));
    let mut polled: Vec<PollFd<'_>> =
        descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN)).collect();
    loop {
        while let Some(signal) = signals.next() {
            signals.pass_on(signal, child.pid());
        }
        let left = deadline.map(|deadline| deadline - sys::now());
        if child.has_exited() || left == Some(Nanos::ZERO) {
            return;
        }
        let timeout = left.and_then(|left| Timespec::try_from(Duration::from(left)).ok());
        let _ = rustix::event::poll(&mut polled, timeout.as_ref());
        if polled.iter().skip(1).any(|ring| ring.revents().contains(PollFlags::IN)) {
            relieve();
        }
        // An event hangs up once all of its threads are gone, and would then end every poll at once.
        polled.retain(|ring| !ring.revents().contains(PollFlags::HUP));
    }
}
