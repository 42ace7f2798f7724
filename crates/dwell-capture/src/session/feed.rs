//! Gives the watcher the rings' records and the poller's readings as one sequence.

use std::sync::{Mutex, MutexGuard, PoisonError};

use dwell_format::{Nanos, Tid};

use crate::observation::{Breakpoint, Observation};
use crate::perf::breakpoint::HardwareBreakpoint;
use crate::perf::drain::Drain;
use crate::poll::Poller;
use crate::watch::Feed;

/// The main thread empties the rings too, while the watcher is held up.
pub(super) struct SharedDrain(Mutex<Drain>);

impl SharedDrain {
    pub(super) fn new(drain: Drain) -> Self {
        Self(Mutex::new(drain))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Drain> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Sources<'a> {
    drain: &'a SharedDrain,
    /// Present at the `basic` level.
    poller: Option<Poller<'a>>,
    has_stopped: bool,
}

impl<'a> Sources<'a> {
    pub(super) fn new(drain: &'a SharedDrain, poller: Option<Poller<'a>>) -> Self {
        Self { drain, poller, has_stopped: false }
    }
}

impl Feed for Sources<'_> {
    fn take(&mut self, until: Nanos, out: &mut Vec<Observation>) {
        let poll = if self.has_stopped { Poller::finish } else { Poller::poll };
        let polled = self.poller.as_mut().map(|poller| poll(poller, until));
        let mut drain = self.drain.lock();
        drain.insert(polled.into_iter().flatten());
        drain.take(until, out);
    }

    fn insert(&mut self, observations: Vec<Observation>) {
        self.drain.lock().insert(observations);
    }

    fn run_clock(&mut self, period: Nanos, runs: bool) {
        self.drain.lock().run_clock(period, runs);
    }

    fn run_samplers(&mut self, period: Nanos, runs: bool) {
        self.drain.lock().run_samplers(period, runs);
    }

    fn set_breakpoint(&self, thread: Tid, address: u64, hits: u32) -> Option<Box<dyn Breakpoint>> {
        Some(Box::new(HardwareBreakpoint::set(thread, address, hits).ok()?))
    }

    fn stop(&mut self) {
        self.has_stopped = true;
        self.drain.lock().stop();
    }
}
