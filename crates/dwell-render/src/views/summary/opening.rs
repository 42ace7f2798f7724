//! The summary's first two sentences: what decided the time, and what to try.

use dwell_report::Place;
use dwell_report::reports::limits::Limit;
use dwell_report::reports::path::{Cause, CauseRow};
use dwell_report::reports::processes::Batch;
use dwell_report::reports::stalls::Stalls;
use dwell_report::reports::summary::Summary;

use crate::terminal::numbers::{counted, nanos, ratio};
use crate::terminal::text;
use crate::views::path::NEARLY_ALL;
use crate::views::{stalls, sum};

const NAME_WIDTH: usize = 44;
/// A cause, a place or a step with less than this of its whole does not explain it alone.
const MOST: f64 = 0.5;
/// Of the path. Less than this is left to the tables below.
const NOTABLE_SHARE: f64 = 0.2;
/// Of the elapsed time. A smaller gain is nothing to try first.
const NOTABLE_GAIN: f64 = 0.05;

/// A finding names a cure, so it goes before a change that would gain up to this many times as much.
const WORTH_OF_A_CURE: u64 = 2;
const FINDINGS_OF_STALLS: [&str; 2] = ["stalls", "blocked-event-loop"];

pub(super) fn sentences(summary: &Summary) -> Option<String> {
    Some(Vec::from_iter([cause(summary)?].into_iter().chain(what_to_try(summary))).join(" "))
}

/// Nothing for an import or a whole machine, which have no critical path.
pub(crate) fn cause(summary: &Summary) -> Option<String> {
    match (&summary.service, &summary.batch) {
        (Some(service), _) => Some(of_service(service)),
        _ if !summary.has_path => None,
        (_, Some(batch)) => of_batch(batch).or_else(|| of_path(summary)),
        _ => of_path(summary),
    }
}

fn whole_percent(part: u64, whole: u64) -> String {
    match 100.0 * ratio(part, whole) {
        ..1.0 => "under 1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

fn of_service(service: &Stalls) -> String {
    let Some(longest) = service.rows.first() else {
        return service.loops.first().map_or("This server did no work.".to_owned(), |busiest| {
            let busy = whole_percent(busiest.busy_ns, busiest.lifetime_ns);
            format!(
                "This server's busiest loop was busy for {busy} of the time, and no stall was seen."
            )
        });
    };
    // Where a thread loses its CPU is chance.
    let has_place = !longest.place.is_placeholder && longest.cause.cause != "awaiting-cpu";
    let inferred = if longest.inferred_function { " (inferred)" } else { "" };
    let place = has_place.then(|| format!(" {}{inferred}", whereabouts(&longest.place)));
    format!(
        "This server {} {}. The longest, of {}, went to {}{}.",
        if longest.single_turn && longest.observed { "had" } else { "may have had" },
        counted(service.count as u64, "stall", "stalls"),
        stalls::length(longest),
        activity(&longest.cause),
        place.unwrap_or_default()
    )
}

fn of_batch(batch: &Batch) -> Option<String> {
    let elapsed = sum(batch.limits.times.iter().map(|row| row.time_ns));
    let main = batch.limits.times.first()?;
    let limit = match main.limit {
        Limit::Cpus => "every CPU was busy",
        Limit::Slots if batch.limits.job_slots.as_ref().is_some_and(|slots| slots.inferred) => {
            "jobs seem to have waited for a slot while a CPU stood idle"
        }
        Limit::Slots => "every job slot was taken while a CPU stood idle",
        _ => "one step waited for another while a CPU stood idle",
    };
    let step = batch.steps.first()?;
    let runs = if step.count > 1 {
        format!(" in {}", counted(step.count, "run", "runs"))
    } else {
        String::new()
    };
    Some(format!(
        "For {} of the time {limit}, and the slowest step was {} ({}{runs}).",
        whole_percent(main.time_ns, elapsed),
        text::fit(&step.name, NAME_WIDTH),
        nanos(step.wall_ns)
    ))
}

fn of_path(summary: &Summary) -> Option<String> {
    let causes = summary.path.as_deref()?;
    let (first, total) = (causes.first()?, sum(causes.iter().map(|row| row.time_ns)));
    let doubtful = summary.doubt.as_ref().map_or(0, |doubt| doubt.doubtful_ns);
    let went = if ratio(doubtful, total) >= NOTABLE_SHARE { "seems to have gone" } else { "went" };
    let second = causes.get(1).filter(|row| ratio(row.time_ns, total) >= NOTABLE_SHARE);
    let second =
        second.map(|row| format!(", and {} to {}", whole_percent(row.time_ns, total), placed(row)));
    Some(format!(
        "{} of the time {went} to {}{}.",
        whole_percent(first.time_ns, total),
        placed(first),
        second.unwrap_or_default()
    ))
}

fn placed(row: &CauseRow) -> String {
    let place = row.places.first().filter(|at| !at.place.is_placeholder).map(|at| {
        match ratio(at.time_ns, row.time_ns) {
            NEARLY_ALL.. => format!(" {}", whereabouts(&at.place)),
            MOST.. => format!(" (mostly {})", whereabouts(&at.place)),
            _ => " in several functions".to_owned(),
        }
    });
    format!("{}{}", activity(&row.cause), place.unwrap_or_default())
}

/// An address says nothing in a sentence, so code without a name goes by what it called, or by what called it.
fn whereabouts(place: &Place) -> String {
    match (&place.system_call, &place.named_caller) {
        (Some(call), _) => format!("in {call}()"),
        (_, Some(caller)) => format!("under {}", text::fit(caller, NAME_WIDTH)),
        _ => format!("in {}", text::fit(&place.function, NAME_WIDTH)),
    }
}

fn activity(cause: &Cause) -> &'static str {
    match cause.cause {
        _ if cause.idle => "waiting for work",
        "unexplained" => "stretches that dwell could not follow",
        "user" => "computing",
        "unsampled" => "running code that no sample shows",
        "kernel" => "the kernel's work for calls and page faults",
        "switch" => "switching threads",
        "exit" => "freeing memory at exit",
        "overhead" => "dwell's own recording",
        "overhead-wait" => "waiting for dwell",
        "preempted" | "awaiting-cpu" => "waiting for a CPU",
        "stolen" => "waiting for the hypervisor",
        "timer" => "sleeping",
        "polling" => "sleeping until the next poll",
        "spinning" => "spinning",
        "gc" => "garbage collection",
        "disk" | "page-fault" => "waiting for the disk",
        "mutex" | "rwlock" | "kernel-lock" | "file-lock" => "waiting for a lock",
        "socket" => "waiting on a socket",
        "pipe" => "waiting on a pipe",
        "terminal" => "waiting on the terminal",
        "stopped" => "being stopped",
        _ if !cause.explained => "waits that dwell could not trace",
        _ => "waiting",
    }
}

fn what_to_try(summary: &Summary) -> Option<String> {
    let first = summary.findings.first();
    if let Some(service) = &summary.service {
        // The longest stall, which the opening names, does not always raise a finding. One that does is mostly in its cost.
        let least = service.rows.first().map_or(0, |stall| stall.length_ns / 4 * 3);
        return first.map(|finding| {
            match FINDINGS_OF_STALLS.contains(&finding.kind) && finding.cost_ns >= least {
                true => "Finding 1 says what to try.".to_owned(),
                false => format!("See also finding 1, {}.", finding.kind),
            }
        });
    }
    let elapsed = summary.wall_ns?;
    let is_notable = |gain| ratio(gain, elapsed) >= NOTABLE_GAIN;
    let best = summary.best_changes.iter().flatten().next().filter(|it| is_notable(it.gain_ns));
    let finding = first.filter(|it| {
        is_notable(it.cost_ns)
            && best.is_none_or(|best| it.cost_ns >= best.gain_ns / WORTH_OF_A_CURE)
    });
    let main_limit = summary.batch.as_ref().and_then(|batch| batch.limits.times.first());
    match (finding, best) {
        (Some(finding), _) => {
            Some(format!("Try what finding 1 says, to save about {}.", nanos(finding.cost_ns)))
        }
        _ if main_limit.is_some_and(|row| row.limit == Limit::Slots) => {
            Some("Try more jobs at once, if they do not need each other.".to_owned())
        }
        (None, Some(best)) if best.may_poll => Some(format!(
            "See what the loop around {} waits for: it may be polling for something that was not recorded.",
            text::fit(&best.target.description, NAME_WIDTH)
        )),
        (None, Some(best)) => Some(format!(
            "Try to speed up {}: halving it {} save about {}.",
            text::fit(&best.target.description, NAME_WIDTH),
            if best.doubtful { "may" } else { "would" },
            nanos(best.gain_ns)
        )),
        (None, None) => first.map(|finding| format!("See also finding 1, {}.", finding.kind)),
    }
}
