//! The watcher's view of its sources.

use dwell_format::{Nanos, Tid};

use crate::observation::{Breakpoint, Observation};

/// Where the kernel's records come from, or at the `basic` level what stands in for them.
pub(crate) trait Feed: Send {
    /// Appends, in time order, all that happened before a time that has passed.
    fn take(&mut self, until: Nanos, out: &mut Vec<Observation>);
    /// Adds the watcher's own observations to the sequence.
    fn insert(&mut self, observations: Vec<Observation>);
    /// Starts or stops the sampling clock that has this period.
    fn run_clock(&mut self, period: Nanos, runs: bool);
    /// The same for that clock and for all else that takes samples.
    fn run_samplers(&mut self, period: Nanos, runs: bool);
    /// For so many hits, unless the kernel refuses.
    fn set_breakpoint(&self, thread: Tid, address: u64, hits: u32) -> Option<Box<dyn Breakpoint>>;
    /// The next `take` is the last.
    fn stop(&mut self);
}
