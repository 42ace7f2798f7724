//! The threads' lifetimes, divided by activity.

use dwell_format::Nanos;

use crate::no_such_data::NoSuchData;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::timeline::Activity;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger([Nanos; Activity::COUNT]);

impl Ledger {
    pub fn of(selection: &Selection<'_>) -> Result<Self, NoSuchData> {
        selection.require_switches()?;
        Ok(Self::sum(selection))
    }

    pub(super) fn sum(selection: &Selection<'_>) -> Self {
        let mut sum = Self::default();
        Self::by_window(selection).for_each(|ledger| sum += ledger);
        sum
    }

    pub(super) fn by_window(selection: &Selection<'_>) -> impl Iterator<Item = Self> {
        selection.time_by_activity().iter().copied().map(Self)
    }

    pub(crate) fn add(&mut self, activity: Activity, time: Nanos) {
        self.0[activity as usize] += time;
    }

    pub fn get(&self, activity: Activity) -> Nanos {
        self.0[activity as usize]
    }

    pub fn total(&self) -> Nanos {
        self.0.into_iter().sum()
    }

    pub fn runnable(&self) -> Nanos {
        self.get(Activity::Preempted) + self.get(Activity::AwaitingCpu) + self.get(Activity::Stolen)
    }

    pub fn cpu(&self) -> Nanos {
        self.total() - self.runnable() - self.get(Activity::Blocked) - self.get(Activity::Unknown)
    }

    /// The CPU time that is the program's own.
    fn own_cpu(&self) -> Nanos {
        self.cpu() - self.get(Activity::Overhead)
    }

    /// The program's own CPU time as user and kernel time. No sample says which the unsampled part was, so it is split
    /// as the kernel's own totals suggest.
    pub fn user_and_kernel(&self, profile: &Profile) -> (Nanos, Nanos) {
        let (sampled, unsampled) = (self.get(Activity::User), self.get(Activity::Unsampled));
        let by_kernel =
            profile.outcome().and_then(|outcome| outcome.user_time.zip(outcome.kernel_time));
        let accounts = profile.definitions.accounts.iter().filter(|_| profile.is_polled());
        let by_threads = accounts.map(|it| (it.user_time, it.kernel_time));
        let by_kernel = by_kernel.or_else(|| by_threads.reduce(|a, b| (a.0 + b.0, a.1 + b.1)));
        let user = match by_kernel {
            Some((user, kernel)) => {
                sampled
                    + (self.own_cpu().scaled(user.0, (user + kernel).0) - sampled).min(unsampled)
            }
            None => sampled + unsampled.scaled(sampled.0, (self.own_cpu() - unsampled).0),
        };
        (user, self.own_cpu() - user)
    }
}

impl std::ops::AddAssign for Ledger {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, time)| *sum += time);
    }
}
