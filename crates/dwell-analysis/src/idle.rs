//! Tells a thread that waits for work from one whose work has to wait.
//!
//! A sleep is idle when its thread is not a main thread and sleeps in the way that pools do, on a condition,
//! futex, poll or signal; when a scheduler has parked it; or when its thread hardly ever runs and is never on the critical path. Waits for
//! locks and for the disk are idle only in a virtual machine's own threads. A sleep that lies on the path never is.

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashSet;

use crate::path;
use crate::pause::Pause;
use crate::profile::Profile;

/// A thread that runs for less than one part in this many of its life hardly runs.
const HARDLY_RUNS: u64 = 50;

pub(crate) struct Idleness<'a> {
    profile: &'a Profile,
    is_bystander: Vec<bool>,
    sleeps_on_path: FxHashSet<(ThreadId, Nanos)>,
}

impl<'a> Idleness<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let hardly_runs = profile
            .threads
            .iter()
            .map(|thread| thread.running_in(Span::ALL).times(HARDLY_RUNS) < thread.life.length());
        let mut idleness = Self {
            profile,
            is_bystander: hardly_runs.collect(),
            sleeps_on_path: FxHashSet::default(),
        };
        path::walk_from_exit(profile, Span::ALL, |step| {
            // Whichever thread happens to go last does the process's teardown.
            idleness.is_bystander[step.stretch.thread.index()] &= step.stretch.charged_to.is_some();
            idleness
                .sleeps_on_path
                .extend(step.sleep.map(|sleep| (step.stretch.thread, sleep.start)));
        });
        idleness
    }

    pub(crate) fn is_idle(&self, thread: ThreadId, sleep: &Pause) -> bool {
        let is_main =
            self.profile.family.of(self.profile.thread(thread).process).main == Some(thread);
        let wait = self.profile.likely_wait(sleep);
        let is_idle = match wait.map_or(Cause::Unknown, |wait| wait.cause) {
            _ if wait.is_some_and(|wait| self.profile.symbols.is_housekeeping(wait.stack)) => true,
            Cause::Mutex
            | Cause::RwLock
            | Cause::KernelLock
            | Cause::FileLock
            | Cause::Disk
            | Cause::PageFault => false,
            _ if wait.is_some_and(|wait| self.profile.awaits_collection(wait.stack)) => false,
            _ if wait.is_some_and(|wait| self.profile.symbols.is_parked(wait.stack)) => true,
            Cause::Condition | Cause::Futex | Cause::Poll | Cause::EventFd | Cause::Signal
                if !is_main =>
            {
                true
            }
            _ => self.is_bystander[thread.index()],
        };
        is_idle && !self.sleeps_on_path.contains(&(thread, sleep.start))
    }
}
