//! What threads' time was spent on.

use dwell_analysis::views::ledger;
use dwell_analysis::{Activity, Profile};
use dwell_format::Nanos;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Term;
use crate::keys::Measured;
use crate::wording::words;

/// What threads' time was spent on. The first six add up to their lifetimes, and so do the parts.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Ledger {
    /// On a CPU in user mode. Unsampled time is split between this and the next as the kernel's totals suggest.
    pub user_ns: u64,
    /// On a CPU in the kernel.
    pub kernel_ns: u64,
    /// Waiting for a CPU.
    pub runnable_ns: u64,
    /// Asleep.
    pub blocked_ns: u64,
    /// Not recorded.
    pub unknown_ns: u64,
    /// Spent in the libraries that dwell preloads, for `--heap` or at `basic`.
    pub overhead_ns: u64,
    /// The same time in finer rows.
    pub parts: LedgerParts,
}

/// The finest division of threads' time.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct LedgerParts {
    /// Sampled in user mode.
    pub user_ns: u64,
    /// Sampled in the kernel.
    pub kernel_ns: u64,
    /// On a CPU, with no sample to stand for it.
    pub unsampled_ns: u64,
    /// Spent by the kernel in putting a thread on a CPU.
    pub switch_ns: u64,
    /// Spent in tearing down a thread or a process.
    pub exit_ns: u64,
    /// Spent in the libraries that dwell preloads, for `--heap` or at `basic`.
    pub overhead_ns: u64,
    /// Waiting to get a CPU back.
    pub preempted_ns: u64,
    /// Waiting for a CPU after waking.
    pub awaiting_cpu_ns: u64,
    /// On a virtual CPU that the hypervisor was not running.
    pub stolen_ns: u64,
    /// Asleep.
    pub blocked_ns: u64,
    /// Not recorded.
    pub unknown_ns: u64,
}

impl Measured for Ledger {
    const KEYS: &[&str] = &[
        "user_ns",
        "kernel_ns",
        "runnable_ns",
        "blocked_ns",
        "unknown_ns",
        "overhead_ns",
        "parts",
    ];
}

impl Ledger {
    pub(super) fn of(ledger: &ledger::Ledger, profile: &Profile) -> Self {
        let ((user, kernel), time) = (ledger.user_and_kernel(profile), |doing| ledger.get(doing).0);
        Self {
            user_ns: user.0,
            kernel_ns: kernel.0,
            runnable_ns: ledger.runnable().0,
            blocked_ns: time(Activity::Blocked),
            unknown_ns: time(Activity::Unknown),
            overhead_ns: time(Activity::Overhead),
            parts: LedgerParts {
                user_ns: time(Activity::User),
                kernel_ns: time(Activity::Kernel),
                unsampled_ns: time(Activity::Unsampled),
                switch_ns: time(Activity::Switch),
                exit_ns: time(Activity::Exit),
                overhead_ns: time(Activity::Overhead),
                preempted_ns: time(Activity::Preempted),
                awaiting_cpu_ns: time(Activity::AwaitingCpu),
                stolen_ns: time(Activity::Stolen),
                blocked_ns: time(Activity::Blocked),
                unknown_ns: time(Activity::Unknown),
            },
        }
    }

    /// The threads' lifetimes.
    pub fn total_ns(&self) -> u64 {
        self.parts.each().map(|(_, time)| Nanos(time)).sum::<Nanos>().0
    }

    /// The time on a CPU, with dwell's overhead.
    pub fn cpu_ns(&self) -> u64 {
        let others = [self.runnable_ns, self.blocked_ns, self.unknown_ns];
        others.into_iter().fold(self.total_ns(), u64::saturating_sub)
    }
}

impl LedgerParts {
    /// Each part with its time, in the order of the fields.
    pub fn each(self) -> impl Iterator<Item = (Term, u64)> {
        words::ACTIVITIES.into_iter().map(move |activity| {
            let time = match activity {
                Activity::User => self.user_ns,
                Activity::Kernel => self.kernel_ns,
                Activity::Unsampled => self.unsampled_ns,
                Activity::Switch => self.switch_ns,
                Activity::Exit => self.exit_ns,
                Activity::Overhead => self.overhead_ns,
                Activity::Preempted => self.preempted_ns,
                Activity::AwaitingCpu => self.awaiting_cpu_ns,
                Activity::Stolen => self.stolen_ns,
                Activity::Blocked => self.blocked_ns,
                Activity::Unknown => self.unknown_ns,
            };
            (words::activity(activity), time)
        })
    }
}
