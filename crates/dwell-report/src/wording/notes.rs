//! Says what was lost, cut or not measurable. Every view ends with these, in text and in JSON.

use dwell_analysis::recording_cost::RecordingCost;
use dwell_analysis::views::heap::{self, Fate, Heap, Unseen};
use dwell_analysis::views::memory;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::{Metric, Needs, Profile, Selection};
use dwell_format::{BlindSpot, Ending, Nanos, Sampler, Scope};

use super::numbers::{self, counted, duration};
use super::words;

const COARSE: &str = "At the `basic` level, states are worked out from totals read about once a millisecond. Sums of time \
                      hold, but brief sleeps are merged, so their counts are too low, and wakers are guesses.";
pub(crate) const RAN_ON: &str = "The command ran on after the recording ended.";
const NAMED_PROGRAMS: usize = 4;
/// Fewer move no inclusive time by more than a point.
const NOTABLE_CUT_SHARE: f64 = 0.01;
const NOTABLE_SPARSE_SHARE: f64 = 0.2;
/// A few of the kernel's ticks, by which it counts that time.
const NOTABLE_UNPLACED: Nanos = Nanos::from_millis(30);
/// The accuracy that the manual promises.
const NOTABLE_CPU_DISAGREEMENT: f64 = 0.03;
/// Below this, a disagreement is within the error of reading the figures.
const CPU_NOISE: Nanos = Nanos::from_millis(2);

pub fn warnings(profile: &Profile, quality: &Quality) -> Vec<String> {
    let mut warnings = Vec::new();
    if quality.is_cut {
        warnings.push(match profile.outcome() {
            Some(_) => "The file was cut short after the program ended, so its last events and names may be missing.".to_owned(),
            None => "The file was cut short, or is still being written: this is only the start of what was recorded.".to_owned(),
        });
        if quality.unnamed_frames > 0 {
            warnings.push(format!(
                "{} no name.",
                counted(quality.unnamed_frames as u64, "address has", "addresses have")
            ));
        }
    }
    warnings.extend(quality.read_until.map(|until| {
        format!(
            "To save time, the recording was read only up to {}. The path is followed back from there, and a wait that \
             lasts longer has no waker.",
            numbers::moment(until.0)
        )
    }));
    let losses = [
        (
            quality.lost_samples,
            if profile.chosen_event().is_some() {
                "samples (their time is in [lost], and the counts of -e are too low)"
            } else if profile.is_live() {
                "samples (their time is in [lost])"
            } else {
                "records (the weights are too low)"
            },
        ),
        (quality.lost_scheduling, "scheduling records (that time is unknown, and in [lost])"),
        (quality.lost_syscalls, "system call records (the counts are too low)"),
        (
            quality.lost_faults,
            "records of page faults or mappings (the counts are too low, and a file may be wrong)",
        ),
        (quality.lost_marks, "marks (phases are missing, or nested wrongly)"),
        (quality.lost_heap_calls, "heap calls (the counts are too low, and leaks unreliable)"),
    ];
    let losses: Vec<String> = losses
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", numbers::count(*count)))
        .collect();
    if !losses.is_empty() {
        let time = (profile.is_live() && quality.lost_time > Nanos::ZERO)
            .then(|| format!(" for {}", duration(quality.lost_time)));
        warnings.push(format!(
            "The recorder fell behind{} and lost {}.",
            time.unwrap_or_default(),
            losses.join(" and ")
        ));
    }
    if let Some(cut) = quality
        .complete_stacks()
        .map(|complete| 1.0 - complete)
        .filter(|&cut| cut >= NOTABLE_CUT_SHARE)
    {
        let reason = quality
            .endings
            .iter()
            .map(|&(ending, _)| ending)
            .find(|ending| ending.is_cut())
            .unwrap_or(Ending::BadFrame);
        let (share, reason) = (numbers::percent(cut), words::ending(reason).words);
        warnings.push(format!("{share} of the stacks are [cut], so their callers' inclusive time is too low. Mostly, {reason}."));
    }
    if let Some((period, part)) =
        quality.slower_clock.filter(|&(_, part)| part >= NOTABLE_SPARSE_SHARE)
    {
        warnings.push(format!(
            "To spare the program, {} of the CPU time was sampled as rarely as every {}. Briefer work may be charged to its \
             neighbours, and briefer threads to [unsampled]. -F without --max-overhead keeps the rate.",
            numbers::percent(part),
            duration(period)
        ));
    }
    if let Some((own, kernel)) = quality.cpu_check
        && let ledger = own.measured + own.assumed_teardown
        && Nanos(ledger.0.abs_diff(kernel.0)) > CPU_NOISE
        && (ledger.share_of(kernel) - 1.0).abs() > NOTABLE_CPU_DISAGREEMENT
    {
        let why = match (profile.is_polled(), ledger > kernel) {
            (true, _) => " Threads that lived for a millisecond or less are estimated or missing.",
            (_, true) => " The kernel leaves out children that nobody waited for.",
            _ => "",
        };
        warnings.push(format!(
            "dwell found {} of CPU time where the kernel counted {}.{why}",
            duration(ledger),
            duration(kernel)
        ));
    }
    warnings.extend(quality.crowded_by.map(|own| {
        let cheaper = if profile.setup().heap_interval == Some(0) { "--heap=sampled" } else { "A lower -F" };
        format!("The CPUs were full, and dwell itself used {} of their time, so the program ran slower than it does alone. {cheaper} costs less.", duration(own))
    }));
    if profile.is_polled() {
        warnings.push(COARSE.to_owned());
        warnings.extend(match quality.without_samples.as_slice() {
            _ if profile.setup().sampler == Sampler::None && profile.setup().scope == Scope::Attached => {
                Some("Without perf events, CPU time has stacks only in a command that dwell starts.".to_owned())
            }
            [] => None,
            programs => Some(format!(
                "Much of the CPU time of {} has no stacks. dwell's timer does not run in a static or Go program, and \
                 misses a thread that keeps losing its CPU just before the kernel's tick.",
                programs[..programs.len().min(NAMED_PROGRAMS)].join(", ")
            )),
        });
        warnings.extend((quality.unplaced_kernel >= NOTABLE_UNPLACED).then(|| {
            format!(
                "At each thread's average, about {} of the unsampled time would be in the kernel. When that was is not known.",
                duration(quality.unplaced_kernel)
            )
        }));
    }
    match profile.outcome().filter(|_| profile.setup().scope == Scope::Command) {
        Some(outcome) if outcome.exit_code.or(outcome.signal).is_none() => {
            warnings.push(RAN_ON.to_owned())
        }
        // A thread whose exit record was lost looks just the same.
        Some(_) if quality.survivors > 0 && quality.lost_scheduling == 0 => {
            warnings.push(format!(
                "{} left running when the command exited.",
                counted(quality.survivors as u64, "thread was", "threads were")
            ));
        }
        _ => {}
    }
    for programs in quality.unseen_heaps.chunk_by(|a, b| a.0 == b.0) {
        let more = (programs.len() > NAMED_PROGRAMS).then_some("others");
        let names = Vec::from_iter(
            programs.iter().take(NAMED_PROGRAMS).map(|(_, name)| name.as_str()).chain(more),
        )
        .join(", ");
        warnings.push(match programs[0].0 {
            Unseen::NoAgent => format!(
                "The heap of {names} can't be seen: the agent did not start there. That happens in a static or Go \
                 program, a set-id one, under another user or `ulimit -v`, and where LD_PRELOAD was cleared."
            ),
            Unseen::Outweighed => format!(
                "{names} had far more memory than its calls to malloc explain. It has an allocator of its own or maps memory \
                 itself, and the heap's figures leave that out. `dwell report memory` has all of it."
            ),
            Unseen::Partly(BlindSpot::Go) => format!("The Go heap of {names} can't be seen, only what its C code allocates."),
            Unseen::Partly(BlindSpot::LinkedAllocator) => {
                format!("The heap of {names} can't be seen whole: an allocator is linked in, and only calls to malloc are here.")
            }
            Unseen::Partly(_) => format!("The heap of {names} can't be seen: its allocator is linked in statically."),
        });
    }
    if let Some(event) = profile.event().filter(|_| profile.definitions().sampled_events.len() > 1)
    {
        warnings.push(format!(
            "The weights are of {} alone; --event chooses another of the file's events.",
            event.name
        ));
    }
    warnings.extend(quality.notices.iter().cloned());
    warnings
}

pub fn paused(selection: &Selection<'_>) -> Option<String> {
    let time = Some(selection.paused()).filter(|&time| time > Nanos::ZERO)?;
    Some(format!("The recording was paused for {}, which is left out.", duration(time)))
}

/// Only where it is notable.
pub(crate) fn recording_cost(selection: &Selection<'_>) -> Option<String> {
    let (cost, elapsed) = (RecordingCost::notable(selection)?, selection.elapsed());
    let remedy = match selection.profile().setup().heap_interval {
        Some(_) => "It costs less without --heap.",
        None => "A budget for --max-overhead can lower that.",
    };
    Some(match cost.is_throughput {
        true => format!(
            "Recording took an estimated {:.0}% of the program's speed. {remedy}",
            100.0 * cost.time.share_of(elapsed)
        ),
        false => format!(
            "Recording added an estimated {} to the elapsed time (+{:.0}%). `dwell bench` gives true times.",
            duration(cost.time),
            100.0 * cost.time.share_of(elapsed - cost.time)
        ),
    })
}

/// What qualifies one metric's figures.
pub fn metric_warnings(metric: Metric, selection: &Selection<'_>) -> Vec<String> {
    if let Some(event) = selection.profile().chosen_event().filter(|_| metric == Metric::Events) {
        return Vec::from_iter((event.period != Some(1)).then(|| {
            format!("The {} are estimated from samples, and those after a thread's last sample are missing. `record -c NUMBER` samples one in so many.", event.name)
        }));
    } else if metric == Metric::ResidentBytes {
        return Vec::from_iter(memory::sample_bytes(selection).ok().map(|bytes| {
            format!(
                "The total is measured, and its parts are estimates, from one sampled page fault in every {}. A stack \
                 that ends in [kernel] was given pages without such a fault, and is inferred.",
                numbers::bytes(bytes)
            )
        }));
    }
    let heap = (metric.needs() == Needs::HeapCalls).then(|| heap::heap(selection).ok()).flatten();
    heap.map(|heap| heap_warnings(selection.profile(), &heap)).unwrap_or_default()
}

pub(crate) fn heap_warnings(profile: &Profile, heap: &Heap<'_>) -> Vec<String> {
    let outlived = heap.processes.iter().filter(|row| row.fate == Fate::Outlived).count() as u64;
    let signal = profile.outcome().and_then(|outcome| outcome.signal).filter(|_| heap.has_exits());
    let warnings = [
        heap.sample_interval.map(|interval| {
            format!("These are estimates, from one sample in every {} allocated.", numbers::bytes(interval))
        }),
        profile.definitions().modules.iter().any(|it| it.kind == dwell_format::ModuleKind::Script).then(|| {
            "The stacks of heap calls have the interpreter's frames, and none of Python's. Python's tracemalloc gives those.".to_owned()
        }),
        heap.lacks_earlier.then(|| {
            "Blocks from before a stretch that was lost or not kept count for nothing after it, so the peak and the leaks may be too low. `dwell report memory` has the whole heap's level.".to_owned()
        }),
        (heap.vanished > 0).then(|| {
            format!("{} freed by a route that dwell can't see.", counted(heap.vanished, "block was", "blocks were"))
        }),
        (!heap.are_leaks_reliable).then(|| "Some calls or records are missing, so the peak and the leak figures are unreliable.".to_owned()),
        (heap.unmatched_frees > 0).then(|| {
            format!("{} of a block whose allocation was not seen.", counted(heap.unmatched_frees, "free was", "frees were"))
        }),
        (heap.cut_share >= NOTABLE_CUT_SHARE).then(|| {
            format!("{} of the allocations have a stack that is [cut], as by code without .eh_frame.", numbers::percent(heap.cut_share))
        }),
        (outlived > 0).then(|| {
            format!("{} not seen to exit, so what was live there is no leak.", counted(outlived, "process was", "processes were"))
        }),
        signal.map(|signal| format!("The command was killed by signal {signal}, so its leaks are all that was live then.")),
    ];
    warnings.into_iter().flatten().collect()
}
