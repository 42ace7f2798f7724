//! How complete the data is: what was lost, cut, inferred or could not be measured.

use dwell_format::{Ending, LossKind, Nanos, Sampler, Span};

use crate::heap::coverage::{self, Unseen};
pub use crate::profile::ComparableCpu;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::spans;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge};

#[derive(Debug, Default)]
pub struct Quality {
    pub samples: u64,
    /// Samples by why their stack ends where it does, the commonest first.
    pub endings: Vec<(Ending, u64)>,
    /// The longest period that the clock was slowed to, and the share of the running time in which it was slowed.
    pub slower_clock: Option<(Nanos, f64)>,
    pub lost_scheduling: u64,
    pub lost_samples: u64,
    pub lost_syscalls: u64,
    pub lost_faults: u64,
    pub lost_marks: u64,
    pub lost_heap_calls: u64,
    /// In which samples or scheduling records were lost.
    pub lost_time: Nanos,
    /// The programs whose heap was to be recorded and was not, or not all of it.
    pub unseen_heaps: Vec<(Unseen, String)>,
    /// At the `basic` level: the programs that used more CPU time in user mode than their samples stand for.
    pub without_samples: Vec<String>,
    /// At the `basic` level: the unsampled time that the threads' totals put in the kernel.
    pub unplaced_kernel: Nanos,
    pub blocked: Nanos,
    /// The blocked time whose stack reaches its thread's entry, and the part of that from stand-ins.
    pub blocked_complete: Nanos,
    pub blocked_inferred: Nanos,
    /// The ledger's CPU time and the kernel's own figure for the same processes. Absent under a filter.
    pub cpu_check: Option<(ComparableCpu, Nanos)>,
    /// The recorder's CPU time, where that may have kept the program from a CPU for a notable time.
    pub crowded_by: Option<Nanos>,
    /// Threads that were still alive when the recording ended.
    pub survivors: usize,
    pub unnamed_frames: usize,
    pub is_cut: bool,
    /// Where the events that were read stop, if later ones could say more of the waits.
    pub read_until: Option<Nanos>,
    pub notices: Vec<String>,
}

/// The kernel's ticks and the timer's are the same, so they differ by no more than rounding.
const LEAST_UNSAMPLED: Nanos = Nanos::from_millis(30);

/// In a short run, the recorder's start alone would seem to crowd the program.
const LEAST_CROWDING: Nanos = Nanos::from_millis(500);

/// A program that leaves a CPU free loses nothing to the recorder.
fn crowded_by(profile: &Profile) -> Option<Nanos> {
    let outcome = profile.outcome()?;
    let (own, capacity) = (outcome.recorder_cpu?, outcome.end.times(profile.setup.cpus?.into()));
    // The kernel's totals lack the processes that nobody waited for.
    let in_ledger =
        profile.threads.iter().map(|thread| thread.running_in(thread.life)).sum::<Nanos>();
    let used = own + in_ledger.max(outcome.user_time? + outcome.kernel_time?);
    (own >= LEAST_CROWDING.max(capacity.scaled(1, 20)) && used >= capacity.scaled(9, 10))
        .then_some(own)
}

fn slower_clock(selection: &Selection<'_>) -> Option<(Nanos, f64)> {
    let (profile, mut by_period) = (selection.profile, Tally::<Nanos, Nanos>::default());
    for window in selection.windows.iter().filter(|_| !profile.definitions.clock_changes.is_empty())
    {
        for (span, period) in profile.clock.stretches(window.span) {
            by_period.add(period, profile.thread(window.thread).running_in(span));
        }
    }
    let slower = || {
        by_period
            .0
            .iter()
            .filter(|&(&period, &time)| period > profile.setup.period && time > Nanos::ZERO)
    };
    let part = slower()
        .map(|(_, &time)| time)
        .sum::<Nanos>()
        .share_of(by_period.0.values().copied().sum());
    Some((*slower().max()?.0, part))
}

fn without_samples(profile: &Profile) -> Vec<String> {
    let is_sampled = profile.is_polled() && profile.setup.sampler != Sampler::None;
    let lacking = profile.definitions.accounts.iter().filter(|_| is_sampled).filter(|account| {
        let thread = profile.thread(account.thread);
        let expected = thread
            .running_in(thread.life)
            .scaled(account.user_time.0, (account.user_time + account.kernel_time).0);
        expected - profile.setup.period.times(thread.samples.len() as u64 + 1)
            > LEAST_UNSAMPLED.max(expected.scaled(1, 3))
    });
    Vec::from_iter(std::collections::BTreeSet::from_iter(
        lacking.map(|account| profile.label(account.thread, Nanos::MAX).process),
    ))
}

fn unplaced_kernel(selection: &Selection<'_>) -> Nanos {
    let threads = selection.windows.iter().map(|it| (selection.profile.thread(it.thread), it.span));
    let lacking = threads.filter(|(thread, _)| thread.unplaced_kernel.part > Nanos::ZERO);
    lacking.map(|(thread, span)| thread.unplaced_kernel.of(thread.running_in(span))).sum()
}

impl Quality {
    /// Only what is known without going through the timelines.
    pub fn at_a_glance(selection: &Selection<'_>) -> Self {
        let profile = selection.profile;
        let endings = selection.stack_endings.get_or_init(|| {
            let mut endings = Tally::default();
            for counted in selection.samples_of_all_events() {
                endings.add(profile.symbols.ending(counted.stack), counted.amount.samples);
            }
            endings.largest_first()
        });
        let lost = |kind| {
            let in_range = profile.definitions.losses.iter().filter(|loss| {
                loss.start <= selection.range.end && loss.end >= selection.range.start
            });
            in_range
                .filter(|loss| loss.kind == kind)
                .fold(0_u64, |sum, loss| sum.saturating_add(loss.count))
        };
        let gaps = profile
            .definitions
            .losses
            .iter()
            .filter(|loss| matches!(loss.kind, LossKind::Samples | LossKind::Scheduling));
        let gaps = spans::union(
            gaps.map(|loss| Span::new(loss.start, loss.end).within(selection.extent())),
        );
        let by_kernel =
            profile.outcome().and_then(|outcome| Some(outcome.user_time? + outcome.kernel_time?));
        Self {
            samples: endings.iter().map(|&(_, count)| count).sum(),
            endings: endings.clone(),
            lost_time: spans::length(&gaps),
            unplaced_kernel: unplaced_kernel(selection),
            lost_scheduling: lost(LossKind::Scheduling),
            lost_samples: lost(LossKind::Samples),
            lost_syscalls: lost(LossKind::Syscalls),
            lost_faults: lost(LossKind::Faults),
            lost_marks: lost(LossKind::Marks),
            lost_heap_calls: lost(LossKind::Heap),
            unseen_heaps: coverage::unseen(selection)
                .into_iter()
                .map(|(why, name)| (why, name.to_owned()))
                .collect(),
            slower_clock: slower_clock(selection),
            without_samples: without_samples(profile),
            crowded_by: crowded_by(profile),
            cpu_check: profile.checks.comparable_cpu.zip(by_kernel).filter(|_| selection.is_whole),
            survivors: profile
                .definitions
                .accounts
                .iter()
                .filter(|account| {
                    account
                        .exit
                        .is_none_or(|exit| exit - profile.timing_error().times(2) > profile.end)
                })
                .count(),
            unnamed_frames: profile.symbols.unnamed_frames(),
            is_cut: profile.checks.is_cut,
            read_until: profile.checks.stops_early.then_some(profile.loaded_until),
            notices: profile.definitions.notices.iter().map(|notice| notice.text.clone()).collect(),
            ..Self::default()
        }
    }

    pub fn of(selection: &Selection<'_>) -> Self {
        let mut quality = Self::at_a_glance(selection);
        let sums = selection.sum_by_window(|[all, complete, inferred]: &mut [Nanos; 3], slice| {
            let (Activity::Blocked, Some(pause)) = (slice.activity, slice.pause) else { return };
            *all += slice.span.length();
            let symbols = &selection.profile.symbols;
            if matches!(slice.charge, Charge::Stack(stack) if !symbols.ending(stack).is_cut()) {
                *complete += slice.span.length();
                *inferred += pause.borrowed(slice.span);
            }
        });
        [quality.blocked, quality.blocked_complete, quality.blocked_inferred] =
            [0, 1, 2].map(|part| sums.iter().map(|sum| sum[part]).sum());
        quality
    }

    pub fn lost(&self) -> u64 {
        [
            self.lost_scheduling,
            self.lost_samples,
            self.lost_syscalls,
            self.lost_faults,
            self.lost_marks,
            self.lost_heap_calls,
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }

    pub fn samples_ending(&self, is_wanted: impl Fn(Ending) -> bool) -> u64 {
        self.endings.iter().filter(|&&(ending, _)| is_wanted(ending)).map(|&(_, count)| count).sum()
    }

    /// The share of samples whose stack reaches its thread's entry, if there are any and they say.
    pub fn complete_stacks(&self) -> Option<f64> {
        let stated = self.samples_ending(|ending| ending != Ending::Unstated);
        (stated > 0).then(|| 1.0 - self.samples_ending(Ending::is_cut) as f64 / stated as f64)
    }
}
