//! The threads' lifetimes, divided by activity.

use dwell_format::Nanos;

use crate::no_such_data::NoSuchData;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::timeline::{Activity, Timeline};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ledger {
    times: [Nanos; Activity::COUNT],
    /// The part of the unsampled time that its threads' totals put in the kernel.
    unplaced_kernel: Nanos,
}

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
        selection.time_by_activity().iter().zip(&selection.windows).map(|(&times, window)| {
            let share = selection.profile.thread(window.thread).unplaced_kernel;
            Self { times, unplaced_kernel: share.of(times[Activity::Unsampled as usize]) }
        })
    }

    pub(crate) fn add(&mut self, thread: &Timeline, activity: Activity, time: Nanos) {
        self.times[activity as usize] += time;
        if activity == Activity::Unsampled {
            self.unplaced_kernel += thread.unplaced_kernel.of(time);
        }
    }

    pub fn get(&self, activity: Activity) -> Nanos {
        self.times[activity as usize]
    }

    pub fn total(&self) -> Nanos {
        self.times.into_iter().sum()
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
        let (sampled, unsampled) =
            (self.get(Activity::User), self.get(Activity::Unsampled) - self.unplaced_kernel);
        let by_kernel =
            profile.outcome().and_then(|outcome| outcome.user_time.zip(outcome.kernel_time));
        let user = match by_kernel {
            Some((user, kernel)) => {
                sampled
                    + (self.own_cpu().scaled(user.0, (user + kernel).0) - sampled).min(unsampled)
            }
            // The kernel's share of each thread has been taken out already.
            None if profile.is_polled() => sampled + unsampled,
            None => sampled + unsampled.scaled(sampled.0, (self.own_cpu() - unsampled).0),
        };
        (user, self.own_cpu() - user)
    }
}

impl std::ops::AddAssign for Ledger {
    fn add_assign(&mut self, other: Self) {
        self.times.iter_mut().zip(other.times).for_each(|(sum, time)| *sum += time);
        self.unplaced_kernel += other.unplaced_kernel;
    }
}
