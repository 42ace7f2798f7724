//! Time in system calls, on and off the CPU, by call, by file and by calling stack.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{Access, Nanos, ResourceKind, StackId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by;

use super::place::{self, Place};
use crate::no_such_data::NoSuchData;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::system_code;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge};

/// The calls whose first argument is a descriptor, by the start of their names.
const ON_DESCRIPTOR: [&str; 15] = [
    "read",
    "write",
    "pread",
    "pwrite",
    "recv",
    "send",
    "fsync",
    "fdatasync",
    "getdents",
    "ioctl",
    "ftruncate",
    "fallocate",
    "accept",
    "connect",
    "sync_file_range",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub on_cpu: Nanos,
    pub off_cpu: Nanos,
}

impl Times {
    pub fn total(self) -> Nanos {
        self.on_cpu + self.off_cpu
    }
}

#[derive(Debug, Default)]
pub struct Counts {
    pub calls: u64,
    /// By error number.
    pub errors: BTreeMap<u32, u64>,
    /// Calls whose purpose is to wake a thread, and those of them that woke none.
    pub signals: u64,
    pub woke_nobody: u64,
    /// Of the calls that returned, in rising order.
    durations: Vec<Nanos>,
}

impl Counts {
    pub fn percentile(&self, percent: usize) -> Option<Nanos> {
        crate::tally::percentile(&self.durations, percent)
    }

    pub fn total(&self) -> Nanos {
        self.durations.iter().copied().sum()
    }
}

#[derive(Debug)]
pub struct SyscallRow {
    pub call: String,
    pub times: Times,
    pub counts: Option<Counts>,
    pub files: Vec<(String, Times)>,
    pub callers: Vec<(Place, Nanos)>,
}

#[derive(Debug)]
pub struct Syscalls {
    /// Whether time on the CPU is measured. That takes kernel stacks.
    pub has_cpu_time: bool,
    pub has_counts: bool,
    pub has_wakeups: bool,
    /// Sleep that may or may not have been in a call, since it has no stack.
    pub unseen: Nanos,
    /// Sleep that was never seen, and is given to the call of a like one.
    pub borrowed: Nanos,
    pub rows: Vec<SyscallRow>,
}

#[derive(Default)]
struct Sums<'a> {
    times: Times,
    counts: Counts,
    files: FxHashMap<&'a str, Times>,
    stacks: Tally<Charge, Nanos>,
}

/// The most time first.
pub fn syscalls(selection: &Selection<'_>) -> Result<Syscalls, NoSuchData> {
    selection.require_live()?;
    let profile = selection.profile;
    let mut calls: FxHashMap<&str, Sums<'_>> = FxHashMap::default();
    let mut call_of: FxHashMap<StackId, Option<&str>> = FxHashMap::default();
    let (mut unseen, mut borrowed) = (Nanos::ZERO, Nanos::ZERO);
    selection.slices(|_, slice| {
        let (time, wait) =
            (slice.span.length(), slice.pause.and_then(|pause| profile.likely_wait(pause)));
        let (call, times) = match (slice.activity, slice.charge, wait) {
            (Activity::Kernel, Charge::Stack(stack), _) => (
                *call_of.entry(stack).or_insert_with(|| call_in(profile, stack)),
                Times { on_cpu: time, ..Times::default() },
            ),
            (Activity::Blocked, _, None) => return unseen += time,
            (Activity::Blocked, _, Some(wait)) => (
                wait.call.map(|call| profile.text(call)),
                Times { off_cpu: time, ..Times::default() },
            ),
            _ => return,
        };
        let Some(call) = call else { return };
        let sums = calls.entry(call).or_default();
        sums.times = Times {
            on_cpu: sums.times.on_cpu + times.on_cpu,
            off_cpu: sums.times.off_cpu + times.off_cpu,
        };
        sums.stacks.add(slice.charge, time);
        borrowed += slice.pause.map(|pause| pause.borrowed(slice.span)).unwrap_or_default();
        if let Some(object) = wait.and_then(|wait| wait.object) {
            sums.files.entry(&profile.objects.get(object).name).or_default().off_cpu += time;
        }
    });
    add_sampled_files(selection, &mut calls, &call_of);
    let has_counts = profile.setup.exact_syscalls && !selection.has_focus();
    for window in selection.windows.iter().filter(|_| has_counts) {
        let made = &profile.thread(window.thread).syscalls;
        let from_window_on = &made[made.partition_point(|call| call.time < window.span.start)..];
        for call in from_window_on.iter().take_while(|call| call.time < window.span.end) {
            let counts = &mut calls.entry(profile.text(call.call)).or_default().counts;
            counts.calls += 1;
            counts.signals += u64::from(call.woke.is_some());
            counts.woke_nobody += u64::from(call.woke == Some(false));
            counts.durations.extend(call.duration);
            call.error.inspect(|&error| *counts.errors.entry(error).or_default() += 1);
        }
    }
    let rows = calls.into_iter().map(|(call, mut sums)| {
        sums.counts.durations.sort_unstable();
        let mut files: Vec<(String, Times)> =
            sums.files.into_iter().map(|(name, times)| (name.to_owned(), times)).collect();
        sort_by(&mut files, |a, b| (b.1.total(), &a.0).cmp(&(a.1.total(), &b.0)));
        let callers = place::by_function(profile, &sums.stacks)
            .into_iter()
            .map(|(charge, time)| (Place::of(profile, charge), time));
        SyscallRow {
            call: call.to_owned(),
            times: sums.times,
            counts: has_counts.then_some(sums.counts),
            files,
            callers: callers.collect(),
        }
    });
    let mut rows: Vec<SyscallRow> = rows.collect();
    rows.sort_by_cached_key(|row| {
        (
            Reverse(
                row.times.total().max(row.counts.as_ref().map(Counts::total).unwrap_or_default()),
            ),
            row.call.clone(),
        )
    });
    Ok(Syscalls {
        has_cpu_time: profile.setup.access == Some(Access::Full),
        has_counts,
        has_wakeups: profile.setup.exact_wakeups,
        unseen,
        borrowed,
        rows,
    })
}

pub(super) fn is_on_descriptor(call: &str) -> bool {
    ON_DESCRIPTOR.iter().any(|prefix| call.starts_with(prefix)) && !call.starts_with("readlink")
}

pub(crate) fn call_in(profile: &Profile, stack: StackId) -> Option<&str> {
    let kernel = profile
        .symbols
        .functions_of(Charge::Stack(stack))
        .take_while(|function| function.is_kernel);
    let mut names: Vec<&str> = kernel.map(|function| function.name.as_str()).collect();
    names.reverse();
    system_code::syscall_served_by(&names)
}

/// Divides each call's time on the CPU among the files that its samples saw.
fn add_sampled_files<'a>(
    selection: &Selection<'a>,
    calls: &mut FxHashMap<&'a str, Sums<'a>>,
    call_of: &FxHashMap<StackId, Option<&'a str>>,
) {
    let profile = selection.profile;
    let (mut of_call, mut of_file) =
        (Tally::<&str, u64>::default(), Tally::<(&str, &str), u64>::default());
    let samples = selection.windows.iter().flat_map(|window| {
        let thread = profile.thread(window.thread);
        thread.samples_in(window.span).iter().map(move |sample| (thread, sample))
    });
    for (thread, sample) in samples {
        let Some(&Some(call)) = call_of.get(&sample.stack) else { continue };
        let weight = profile.clock.weight_at(sample.time);
        of_call.add(call, weight);
        let resource = thread
            .resource_of(sample)
            .map(|resource| &profile.definitions[resource])
            .filter(|resource| resource.kind != ResourceKind::Futex);
        if let Some(name) = resource.and_then(|resource| resource.name)
            && is_on_descriptor(call)
        {
            of_file.add((call, profile.text(name)), weight);
        }
    }
    for ((call, file), count) in of_file.0 {
        let sums = calls.entry(call).or_default();
        sums.files.entry(file).or_default().on_cpu +=
            sums.times.on_cpu.scaled(count, of_call.0[call]);
    }
}
