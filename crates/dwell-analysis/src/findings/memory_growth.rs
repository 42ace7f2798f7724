//! Resident memory that grows all through the run of a program that would go on, whatever allocates it.
//!
//! Growth alone is no fault: a compiler, a sort and a compressor grow until they are done. So the process must keep
//! asking the kernel for more, and must either wait for its work or have been found in a loop that does not end.

use dwell_format::{Cause, MemoryLevel, Nanos, ProcessId, Span, ThreadId};
use tiny_sort::stable::sort_by_key;

use super::context::{Context, Stacks};
use super::finding::{Costly, Figure, Finding, Kind, command};
use super::heap_growth;
use crate::profile::Profile;
use crate::resident::account::{Lot, STANDARD_ERRORS};
use crate::resident::owners::Owners;
use crate::tally::Tally;
use crate::views::place;

pub(super) const KIND: Kind =
    Kind { name: "memory-growth", least_share: 0.0, cost_lies_in: Costly::Other, blind_spot, find };

/// About four samples.
const LEAST_GROWTH_BYTES: u64 = 4 << 20;
/// Fifty readings. A runtime's start is mostly over by then.
const LEAST_TIME: Nanos = Nanos::from_millis(500);
/// The first of these parts is left to starting up. Each other must add half of an even share.
const PARTS: u64 = 5;
/// What is freed in the last of this many parts of a life is freed by shutting down.
const SHUTDOWN_PARTS: u64 = 20;
/// A page of the last moments may be about to be given back.
const LEAST_AGE: Nanos = Nanos::from_millis(50);
/// Fewer samples, or a smaller share of the growth, could point anywhere.
const LEAST_SAMPLES: usize = 3;
/// If the sampled pages cover less of the growth, their stacks do not stand for it.
const LEAST_PLACED_SHARE: f64 = 0.25;
const MAIN_SHARE: f64 = 0.5;
/// A process that wants a CPU for more of the time than this sets its own pace.
const BUSY_SHARE: f64 = 0.75;

struct Growth {
    process: ProcessId,
    span: Span,
    bytes: u64,
    /// Of that, the bytes whose first touch is known.
    stacks: Stacks,
    /// Why it may be no fault.
    excuse: Option<&'static str>,
}

fn blind_spot(context: &Context<'_, '_>) -> Option<&'static str> {
    match Owners::new(context.selection) {
        Ok(owners) => growths(context, &owners).into_iter().find_map(|growth| growth.excuse),
        Err(_) if context.profile.is_polled() => Some("needs perf events"),
        Err(_) => Some("recording too old"),
    }
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let (profile, Ok(owners)) = (context.profile, Owners::new(context.selection)) else {
        return Vec::new();
    };
    let finding = |Growth { process, span, bytes, stacks, .. }| {
        let threads = Vec::from_iter(profile.family.of(process).main);
        let main = place::by_holder(profile, &stacks).first().map(|&(_, Nanos(main))| main);
        let mut arguments = command(&["report", "memory"]);
        if profile.definitions.processes.len() > 1 {
            arguments.extend(["--process".into(), profile.definitions[process].pid.0.to_string()]);
        }
        Finding {
            cost: heap_growth::paging_time(context, process, bytes),
            evidence: match main {
                Some(_) => {
                    "The resident memory of {process} grew steadily, by {growth} in {time}, and stayed. By the sampled page faults, one function first touched about {main} of that."
                }
                None => {
                    "The resident memory of {process} grew steadily, by {growth} in {time}, and stayed. Too few of those pages were sampled to say where, as with huge pages."
                }
            },
            caveat: match main {
                Some(_) => {
                    "It need not be the one that keeps them, since an allocator reuses pages. `dwell record --heap` names that."
                }
                None => "",
            },
            figures: vec![
                ("process", Figure::Name(context.name_of(&threads))),
                ("growth", Figure::Bytes(bytes)),
                ("time", Figure::Time(span.length())),
                ("main", Figure::Bytes(main.unwrap_or(0).min(bytes))),
            ],
            sides: vec![("first touched in", context.places(&stacks))],
            advice: "Find what keeps that memory, and free it when it is done with, or give the cache that holds it a limit. A cache that is still filling looks the same, and a longer recording tells them apart.",
            command: arguments,
            threads,
            symptom_of: &[heap_growth::KIND.name],
            ..Finding::default()
        }
    };
    let growths = growths(context, &owners).into_iter();
    growths.filter(|growth| growth.excuse.is_none()).map(finding).collect()
}

/// The selected processes that grew steadily in their last program.
fn growths(context: &Context<'_, '_>, owners: &Owners<'_>) -> Vec<Growth> {
    let (profile, selection) = (context.profile, context.selection);
    let (extent, selected) = (selection.extent(), selection.programs());
    let growth = |(&process, levels): (&ProcessId, &[&MemoryLevel])| {
        let (members, exit) = (profile.family.of(process), profile.process_end(process));
        let end = exit.map_or(extent.end, |exit| exit.min(extent.end));
        let exec = members.execs.iter().rfind(|&&exec| exec < end);
        let first = levels.iter().find(|level| Some(&level.time) > exec)?;
        let mut life = Span::new(first.time.max(extent.start), end);
        if exit == Some(end) {
            let last = Span::new(end - life.length().scaled(1, SHUTDOWN_PARTS), end);
            let last = levels.iter().filter(|level| last.contains(level.time));
            life.end = last.max_by_key(|level| level.anonymous).map_or(end, |level| level.time);
        }
        let end = life.end;
        let name = profile.thread(members.main?).epoch_at(end)?.process_name;
        if life.length() < LEAST_TIME || !selected.contains(&(process, name)) {
            return None;
        }
        let moments =
            Vec::from_iter((1..=PARTS).map(|part| life.start + life.length().scaled(part, PARTS)));
        let at = |&time: &Nanos| levels[levels.partition_point(|level| level.time <= time) - 1];
        let (marks, span) = (Vec::from_iter(moments.iter().map(at)), Span::new(moments[0], end));
        let (from, to) = (marks.first()?, marks.last()?);
        let bytes = to.anonymous.checked_sub(from.anonymous)?;
        let least = bytes / (PARTS - 1) / 2;
        let is_steady = marks
            .windows(2)
            .all(|pair| pair[1].anonymous.saturating_sub(pair[0].anonymous) >= least);
        if bytes < LEAST_GROWTH_BYTES || !is_steady {
            return None;
        }
        let (stacks, touchers) = first_touches(context, owners, process, span, bytes);
        let waits = |pair: &[Nanos]| {
            waits_for_work(profile, process, &touchers, Span::new(pair[0], pair[1]))
        };
        let excuse = if to.writable.saturating_sub(from.writable) < bytes / 4 {
            Some("it grew only into memory that it had reserved")
        } else if moments.windows(2).all(waits) {
            None
        } else if exit.is_some() && profile.outcome().is_none_or(|outcome| outcome.signal.is_none())
        {
            Some("it grew, as a job that runs to its end may need to")
        } else {
            (!has_main_path(profile, &stacks, bytes)).then_some("it grew, but by no one call path")
        };
        Some(Growth { process, span, bytes, stacks, excuse })
    };
    let histories =
        owners.histories.iter().map(|(process, history)| (process, &history.levels[..]));
    let mut growths = Vec::from_iter(histories.filter_map(growth));
    sort_by_key(&mut growths, |growth| (std::cmp::Reverse(growth.bytes), growth.process));
    growths
}

/// The stacks and threads of the pages that came in the span and stayed. Only sampled faults name a function.
fn first_touches(
    context: &Context<'_, '_>,
    owners: &Owners<'_>,
    process: ProcessId,
    span: Span,
    grown: u64,
) -> (Stacks, Vec<ThreadId>) {
    let (held, mut stacks) = (owners.holdings(process, span), Stacks::default());
    let mut threads =
        Vec::from_iter(held.sampled.iter().chain(&held.inferred).map(|lot| lot.thread));
    threads.sort_unstable();
    threads.dedup();
    let mut kept = Vec::from_iter(held.sampled.iter().filter(|lot| {
        lot.time + LEAST_AGE <= span.end && context.selection.is_in_focus(lot.charge)
    }));
    let sum = |lots: &[&Lot]| lots.iter().map(|lot| lot.bytes as f64).sum::<f64>();
    // A leak takes over addresses that a busy function has just given back, and so keeps that one's samples alive.
    let mut sure = kept.clone();
    sure.retain(|lot| !held.churning.contains(&lot.path));
    if grown as f64 - sum(&sure)
        <= STANDARD_ERRORS * (grown as f64 * owners.sample_bytes as f64).sqrt()
    {
        kept = sure;
    }
    let placed = sum(&kept);
    if kept.len() >= LEAST_SAMPLES && placed >= LEAST_PLACED_SHARE * grown as f64 {
        // The tally's unit does not matter.
        kept.iter().for_each(|lot| stacks.add(lot.charge, Nanos(lot.bytes)));
    }
    (stacks, threads)
}

/// Whether it was idle for some of the span, and not for want of its input.
fn waits_for_work(
    profile: &Profile,
    process: ProcessId,
    touchers: &[ThreadId],
    span: Span,
) -> bool {
    let threads = &profile.family.of(process).threads;
    let awake = threads.iter().map(|&thread| profile.thread(thread).awake_in(span));
    let touchers = if touchers.is_empty() { threads } else { touchers };
    let sleeps = touchers.iter().flat_map(|&thread| profile.thread(thread).pauses_in(span));
    let for_input = sleeps.filter(|sleep| {
        let cause = profile.likely_wait(sleep).map(|wait| wait.cause);
        matches!(cause, Some(Cause::Pipe | Cause::Disk | Cause::PageFault | Cause::Stopped))
    });
    let busy: Nanos =
        awake.chain(for_input.map(|sleep| sleep.asleep().within(span).length())).sum();
    busy.share_of(span.length()) <= BUSY_SHARE
}

/// A compiler's pages come through its one allocator too, but from all over the program.
fn has_main_path(profile: &Profile, stacks: &Stacks, grown: u64) -> bool {
    let mut paths = Tally::default();
    for (charge, &bytes) in &stacks.0 {
        charge.stack().inspect(|&stack| paths.add(profile.symbols.call_path(stack), bytes));
    }
    paths.0.values().any(|&Nanos(bytes)| bytes as f64 >= MAIN_SHARE * grown as f64)
}
