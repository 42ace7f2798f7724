//! The selections whose weights a file holds apart, since they are no mere share of the whole's.
//!
//! A thread has a critical path of its own, and its lock waits are charged to other threads. A phase takes in the threads
//! that it started. The likeliest to be asked for come first, for as long as a budget lasts.

use std::cmp::Reverse;

use dwell_analysis::views::trace;
use dwell_analysis::{Metric, Needs, Selection as Analysis};
use dwell_report::unstable::{self, Narrowing};
use dwell_report::{Error, Selection};
use serde_json::{Value, json};
use tiny_sort::stable::sort_by_key;

use super::lanes;
use super::weigher::Weigher;

/// In weights, beside those of the whole.
const BUDGET: u64 = 1_500_000;
const MOST_THREADS: usize = 200;
const MOST_PHASES: usize = 40;
/// Of the stalls, and of each repeated phase's occurrences.
const SLOWEST: usize = 10;
const REPEATED_PHASES: usize = 3;

/// Returns what the page says of each. Their rows are numbered from 1.
pub(super) fn add(
    selection: &Selection<'_>,
    analysis: &Analysis<'_>,
    weigher: &mut Weigher<'_>,
) -> Vec<Value> {
    let (mut parts, mut end) = (Vec::new(), weigher.work + BUDGET);
    // Each selection goes through all threads, all sleeps, and for a phase all heap calls.
    let overhead =
        (analysis.profile().switches() / 8 + analysis.profile().definitions().threads.len()) as u64;
    let heap_calls =
        selection.stacks(dwell_report::Metric::ALLOCS, &dwell_report::Options::new().limit(1));
    let heap_calls = heap_calls.map_or(0, |calls| calls.total.amount / 4);
    for narrowing in wanted(selection, analysis) {
        let is_phase = narrowing.phase.is_some();
        end = end.saturating_sub(overhead + if is_phase { heap_calls } else { 0 });
        if weigher.work >= end {
            break;
        }
        let (number, needs) =
            (parts.len() as u16 + 1, if is_phase { Needs::TimedHeapCalls } else { Needs::Whole });
        let metrics = if is_phase { &Metric::ALL[..] } else { &[Metric::Path, Metric::Held] };
        let weighed = unstable::analyse(&unstable::narrow(selection, &narrowing), needs, |part| {
            let lacking = metrics.iter().filter(|&&metric| !weigher.add_part(part, metric, number));
            let lacking = Vec::from_iter(lacking.map(|metric| metric.name()));
            is_phase.then(|| weigher.add_ledger(part, number));
            weigher.add_causes(part, number);
            Ok::<_, Error>(lacking)
        });
        parts.extend(weighed.map(|lacking| {
            json!({
                "thread": narrowing.threads.first(), "phase": narrowing.phase, "occurrence": narrowing.occurrence,
                "range": narrowing.range.map(|it| [it.start.0, it.end.0]), "lacking": lacking,
            })
        }));
    }
    parts
}

/// The kinds take turns, so that a small budget has the first of each.
fn wanted(selection: &Selection<'_>, analysis: &Analysis<'_>) -> Vec<Narrowing> {
    if !analysis.profile().is_live() {
        return Vec::new();
    }
    let of_thread = |tid| Narrowing { threads: vec![tid], ..Narrowing::default() };
    let mut threads = trace::lanes(analysis);
    threads.sort_by_cached_key(|lane| Reverse(trace::awake(analysis, lane)));
    let threads =
        Vec::from_iter(threads.iter().take(MOST_THREADS).map(|lane| of_thread(lane.label.tid.0)));
    let stalls = unstable::stalls_in_brief(selection).map(|it| it.body.rows).unwrap_or_default();
    let stalls = stalls.iter().take(SLOWEST).map(|stall| Narrowing {
        range: Some(lanes::span_of(stall.start_ns, stall.length_ns)),
        ..of_thread(stall.thread.tid)
    });
    let mut phases = trace::phases_by_name(analysis);
    phases.sort_by_cached_key(|phase| Reverse(phase.total()));
    let of_phase = |phase: &trace::NamedPhase, occurrence| Narrowing {
        phase: Some(phase.filter()),
        occurrence,
        ..Narrowing::default()
    };
    let repeated = phases.iter().filter(|phase| phase.occurrences.len() > 1).take(REPEATED_PHASES);
    let slowest = repeated.flat_map(|phase| {
        let mut longest = Vec::from_iter(&phase.occurrences);
        sort_by_key(&mut longest, |one| Reverse(one.span.length()));
        longest.into_iter().take(SLOWEST).map(|one| of_phase(phase, Some(one.number)))
    });
    let whole_phases = phases.iter().take(MOST_PHASES).map(|phase| of_phase(phase, None));
    let kinds = [stalls.collect(), slowest.collect(), threads, whole_phases.collect()];
    let mut ranked =
        Vec::from_iter(kinds.into_iter().flat_map(|kind| kind.into_iter().enumerate()));
    sort_by_key(&mut ranked, |&(rank, _)| rank);
    ranked.into_iter().map(|(_, narrowing)| narrowing).collect()
}
