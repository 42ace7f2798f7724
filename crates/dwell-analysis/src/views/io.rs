//! Bytes and waits by file, the disk beside the CPUs over time, and which of the two was the limit.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{Cause, IoCount, Nanos, Span};
use rustc_hash::FxHashSet;
use tiny_sort::stable::sort_by_key;

use crate::no_such_data::NoSuchData;
use crate::path::{self, PathCause};
use crate::profile::Profile;
use crate::resident::owners::FAULT_AROUND_BYTES;
use crate::selection::Selection;
use crate::spans;
use crate::timeline::Activity;

const STEPS: u64 = 100;
const NO_FILE: &str = "[unknown file]";
/// With less of the critical path, the disk was not what held the program up.
const NOTABLE_PATH_SHARE: f64 = 0.25;
/// Below both, the disk was mostly given one small request at a time.
const DEEP_QUEUE: f64 = 3.0;
const LARGE_REQUEST_BYTES: u64 = 1 << 20;
/// A writer that waits this often is not being slowed to the disk's speed: each write waits to be safe.
const SYNCHRONOUS_WRITE_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    pub read: Nanos,
    pub write: Nanos,
    pub sync: Nanos,
    pub faults: Nanos,
    /// In opening, listing and other calls.
    pub other: Nanos,
}

impl Waits {
    pub fn total(&self) -> Nanos {
        self.read + self.write + self.sync + self.faults + self.other
    }

    fn for_call(&mut self, call: &str) -> &mut Nanos {
        match call {
            _ if call.contains("sync") => &mut self.sync,
            _ if call.contains("write") => &mut self.write,
            _ if call.contains("read") && !call.starts_with("readlink") => &mut self.read,
            _ => &mut self.other,
        }
    }
}

/// What was not seen is absent.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileRow {
    pub read: Option<u64>,
    pub written: Option<u64>,
    /// The pages that faulted, and those that the kernel maps around them. Only where every fault was kept.
    pub mapped: Option<[u64; 2]>,
    /// Known for a file that was evicted first.
    pub from_disk: Option<u64>,
    pub waits: Waits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Program,
    /// The program waited for one small request after another.
    Latency,
    /// It waited for its writes to be safe.
    Syncs,
    Disk,
    /// Enough of the path is in waits that may have been for the disk.
    Unknown,
}

/// The means from `time` until the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub time: Nanos,
    pub cpus: f64,
    /// Bytes a second.
    pub disk_read: f64,
    pub disk_written: f64,
}

pub struct Io<'a> {
    /// The longest waits first.
    pub files: Vec<(&'a str, FileRow)>,
    /// On descriptors of all kinds.
    pub read: u64,
    pub written: u64,
    /// Otherwise those two lack each thread's last moments, and so whole processes that were brief.
    pub has_exact_totals: bool,
    pub disk_read: u64,
    pub disk_written: u64,
    pub waits: Waits,
    pub bytes_per_wait: u64,
    /// The mean number of threads waiting while any did.
    pub waiting_at_once: f64,
    pub on_path: Nanos,
    pub unclassified: Nanos,
    pub path: Nanos,
    pub limit: Limit,
    pub steps: Vec<Step>,
}

/// Of the files that were evicted first: the bytes from the disk, and bounds on how many were used.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub from_disk: u64,
    pub least: u64,
    pub most: u64,
}

impl FileRow {
    pub fn was_only_mapped(&self) -> bool {
        self.read.or(self.written).or(self.from_disk).is_none() && self.waits.total() == Nanos::ZERO
    }
}

impl Io<'_> {
    fn sum(&self, bytes: impl Fn(&FileRow) -> Option<u64>) -> u64 {
        self.files.iter().filter_map(|(_, row)| bytes(row)).fold(0, u64::saturating_add)
    }

    /// The bytes read and written that no file got.
    pub fn without_file(&self) -> [u64; 2] {
        [
            self.read.saturating_sub(self.sum(|row| row.read)),
            self.written.saturating_sub(self.sum(|row| row.written)),
        ]
    }

    /// Reads without a file may have been of these.
    pub fn usage(&self) -> Option<Usage> {
        let from_disk = Some(self.sum(|row| row.from_disk)).filter(|&bytes| bytes > 0)?;
        let [least, most] = [0, 1].map(|bound| {
            self.sum(|row| {
                Some(row.from_disk?.min(
                    row.mapped.unwrap_or_default()[bound].saturating_add(row.read.unwrap_or(0)),
                ))
            })
        });
        Some(Usage {
            from_disk,
            least,
            most: most.saturating_add(self.without_file()[0]).min(from_disk),
        })
    }
}

fn is_for_disk(cause: Cause) -> bool {
    matches!(cause, Cause::Disk | Cause::PageFault)
}

fn may_be_for_disk(profile: &Profile, step: &path::Step<'_>) -> bool {
    let call = step.sleep.and_then(|sleep| profile.likely_wait(sleep)?.call);
    match step.cause {
        Some(PathCause::Waiting(cause) | PathCause::Untraced(cause)) => {
            matches!(cause, Cause::Kernel | Cause::Unknown)
                || cause == Cause::Poll
                    && call.is_some_and(|call| profile.text(call) == "io_uring_enter")
        }
        cause => cause == Some(PathCause::Unexplained),
    }
}

pub fn io<'a>(selection: &Selection<'a>) -> Result<Io<'a>, NoSuchData> {
    selection.require_live()?;
    let (profile, mut files) = (selection.profile, bytes_by_file(selection));
    let (mut waits, mut sleeps, mut busy) = (Waits::default(), 0, Vec::new());
    selection.slices(|_, slice| {
        let Some(wait) = slice
            .pause
            .and_then(|pause| profile.likely_wait(pause))
            .filter(|wait| is_for_disk(wait.cause))
        else {
            return;
        };
        let file = files
            .entry(wait.object.map_or(NO_FILE, |object| &profile.objects.get(object).name))
            .or_default();
        for waits in [&mut waits, &mut file.waits] {
            *match wait.call.filter(|_| wait.cause == Cause::Disk) {
                Some(call) => waits.for_call(profile.text(call)),
                None => &mut waits.faults,
            } += slice.span.length();
        }
        sleeps += u64::from(slice.activity == Activity::Blocked);
        busy.push(slice.span);
    });

    let mut totals = [0_u64; 4];
    for (_, &IoCount { read, written, disk_read, disk_written, .. }) in counts(selection) {
        totals
            .iter_mut()
            .zip([read, written, disk_read, disk_written])
            .for_each(|(sum, bytes)| *sum = sum.saturating_add(bytes));
    }
    // The readings miss each thread's last moments, and the kernel's totals the children that nobody waited for.
    let outcome = profile.outcome().filter(|_| selection.is_whole);
    let by_kernel = outcome.map_or([None; 4], |all| {
        [all.read_bytes, all.written_bytes, all.disk_read_bytes, all.disk_written_bytes]
    });
    let [read, written, disk_read, disk_written] =
        std::array::from_fn(|index| totals[index].max(by_kernel[index].unwrap_or(0)));
    // The kernel counts a whole folio each time that any of it is dirtied.
    let least_written = if written > 0 { disk_written.min(written) } else { disk_written };
    let bytes_per_wait = disk_read.saturating_add(least_written) / sleeps.max(1);

    let [mut on_path, mut unclassified, mut whole_path] = [Nanos::ZERO; 3];
    path::walk(selection, |step| {
        whole_path += step.stretch.span.length();
        if matches!(step.cause, Some(PathCause::Waiting(cause) | PathCause::Untraced(cause)) if is_for_disk(cause))
        {
            on_path += step.stretch.span.length();
        } else if may_be_for_disk(profile, &step) {
            unclassified += step.stretch.span.length();
        }
    });
    let waiting_at_once = waits.total().share_of(spans::length(&spans::union(busy)));
    let limit = match bytes_per_wait {
        _ if (on_path + unclassified).share_of(whole_path) < NOTABLE_PATH_SHARE => Limit::Program,
        _ if on_path.share_of(whole_path) < NOTABLE_PATH_SHARE => Limit::Unknown,
        LARGE_REQUEST_BYTES.. => Limit::Disk,
        _ if waits.sync.share_of(waits.total()) > 0.5 => Limit::Syncs,
        ..SYNCHRONOUS_WRITE_BYTES
            if waiting_at_once < DEEP_QUEUE
                && (waits.sync + waits.write).share_of(waits.total()) > 0.5 =>
        {
            Limit::Syncs
        }
        _ if waiting_at_once < DEEP_QUEUE && waits.write.share_of(waits.total()) < 0.5 => {
            Limit::Latency
        }
        _ => Limit::Disk,
    };
    let mut files = Vec::from_iter(files);
    sort_by_key(&mut files, |(_, row)| {
        Reverse((row.waits.total(), row.read.max(row.written).max(row.from_disk)))
    });
    Ok(Io {
        files,
        read,
        written,
        has_exact_totals: by_kernel[..2] == [Some(read), Some(written)],
        disk_read,
        disk_written,
        waits,
        bytes_per_wait,
        waiting_at_once,
        on_path,
        unclassified,
        path: whole_path,
        limit,
        steps: steps(selection, STEPS),
    })
}

fn bytes_by_file<'a>(selection: &Selection<'a>) -> BTreeMap<&'a str, FileRow> {
    let (profile, mut files) = (selection.profile, BTreeMap::<&str, FileRow>::new());
    let add =
        |sum: &mut Option<u64>, bytes: u64| *sum = Some(sum.unwrap_or(0).saturating_add(bytes));
    for transfer in &profile.readings.transfers {
        let time = transfer.time.min(profile.thread(transfer.thread).life.end - Nanos(1));
        if selection.names_at(transfer.thread, time).is_some() {
            let row = files.entry(profile.file_name(transfer.file)).or_default();
            add(if transfer.is_write { &mut row.written } else { &mut row.read }, transfer.bytes);
        }
    }
    if profile.setup.minor_fault_period == Some(1) {
        let mut seen = FxHashSet::default();
        let faults = selection
            .windows
            .iter()
            .flat_map(|window| profile.thread(window.thread).faults_in(window.span));
        for (file, offset) in faults.filter_map(|fault| Some((fault.file?, fault.offset))) {
            let mapped =
                files.entry(profile.file_name(file)).or_default().mapped.get_or_insert_default();
            let sizes = [profile.setup.page_size(), FAULT_AROUND_BYTES];
            for (bound, (sum, size)) in mapped.iter_mut().zip(sizes).enumerate() {
                *sum += if seen.insert((file, bound, offset / size)) { size } else { 0 };
            }
        }
    }
    for range in profile.definitions.loaded_ranges.iter().filter(|_| selection.is_whole) {
        add(&mut files.entry(profile.file_name(range.file)).or_default().from_disk, range.size);
    }
    files
}

/// The selected readings, each with the time that it covers.
pub(crate) fn counts<'s>(
    selection: &'s Selection<'_>,
) -> impl Iterator<Item = (Span, &'s IoCount)> {
    let profile = selection.profile;
    let spanned = profile.readings.io_counts.iter().map(|count| {
        (Span::new(count.since, count.time).within(profile.thread(count.thread).life), count)
    });
    spanned.filter(|(span, count)| selection.names_at(count.thread, span.end - Nanos(1)).is_some())
}

pub(super) fn steps(selection: &Selection<'_>, count: u64) -> Vec<Step> {
    let mut steps = Steps::new(selection.extent(), count);
    selection.slices(|_, slice| {
        if slice.activity.is_on_cpu() {
            steps.spread(slice.span, slice.span.length().0 as f64 / 1e9, |step| &mut step.cpus);
        }
    });
    for (span, count) in counts(selection) {
        // The kernel counts a request as the thread makes it, and a thread is not read while it sleeps.
        let mut runs = Vec::new();
        selection.profile.slices(count.thread, span, |slice| {
            runs.extend(slice.activity.is_on_cpu().then_some(slice.span))
        });
        runs.extend(runs.is_empty().then_some(span));
        let running = spans::length(&runs);
        for run in runs {
            let share = if running == Nanos::ZERO { 1.0 } else { run.length().share_of(running) };
            steps.spread(run, share * count.disk_read as f64, |step| &mut step.disk_read);
            steps.spread(run, share * count.disk_written as f64, |step| &mut step.disk_written);
        }
    }
    steps.steps
}

struct Steps {
    start: Nanos,
    length: Nanos,
    steps: Vec<Step>,
}

impl Steps {
    fn new(extent: Span, count: u64) -> Self {
        let length = Nanos(extent.length().0.div_ceil(count).max(1));
        let steps = (0..count)
            .map(|index| Step { time: extent.start + length.times(index), ..Step::default() });
        Self {
            start: extent.start,
            length,
            steps: steps.filter(|step| step.time < extent.end).collect(),
        }
    }

    /// Adds an amount that came evenly over `span`, as a rate a second.
    fn spread(&mut self, span: Span, amount: f64, rate: fn(&mut Step) -> &mut f64) {
        let (first, length) = (((span.start - self.start).0 / self.length.0) as usize, self.length);
        for step in self.steps.iter_mut().skip(first).take_while(|step| step.time < span.end) {
            let share = Span::new(step.time, step.time + length)
                .within(span)
                .length()
                .share_of(span.length());
            *rate(step) += amount * share * 1e9 / length.0 as f64;
        }
    }
}
