//! Names the causes that stand out. Each kind is one file, and a line in `KINDS`.

mod allocation_churn;
mod blocked_event_loop;
mod cache_aliasing;
mod chatter;
mod cold_faults;
mod contended_atomic;
mod context;
mod cpu_starved;
mod disk_waits;
mod fault_contention;
mod finding;
mod frequent_sync;
mod gc_pauses;
mod heap_growth;
mod imbalance;
mod lock_convoy;
mod long_step;
mod memory_growth;
mod polling;
mod process_storm;
mod serial_phase;
mod small_io;
mod stalls;
mod teamwork;
mod thread_handoff;
mod wakeup_storm;
mod waste;

use dwell_format::Nanos;

use crate::no_such_data::NoSuchData;
use crate::parallel;
use crate::selection::Selection;
use crate::views::service;
use context::Context;
use finding::{Costly, Kind};
pub use finding::{Figure, Finding};
pub use heap_growth::has_growing_heap;
use tiny_sort::stable::sort_by_key;

const KINDS: [Kind; 21] = [
    stalls::KIND,
    blocked_event_loop::KIND,
    wakeup_storm::KIND,
    contended_atomic::KIND,
    thread_handoff::KIND,
    serial_phase::KIND,
    imbalance::KIND,
    polling::KIND,
    frequent_sync::KIND,
    small_io::KIND,
    cold_faults::KIND,
    fault_contention::KIND,
    lock_convoy::KIND,
    cache_aliasing::KIND,
    allocation_churn::KIND,
    gc_pauses::KIND,
    heap_growth::KIND,
    memory_growth::KIND,
    cpu_starved::KIND,
    long_step::KIND,
    process_storm::KIND,
];

/// These count switches or faults.
const NEED_PERF_EVENTS: [&str; 4] = [
    wakeup_storm::KIND.name,
    thread_handoff::KIND.name,
    cold_faults::KIND.name,
    fault_contention::KIND.name,
];

/// Only these harm a server. The others are about getting done sooner, or take its clients' small messages for waste.
const OF_SERVICES: [&str; 10] = [
    stalls::KIND.name,
    blocked_event_loop::KIND.name,
    contended_atomic::KIND.name,
    cache_aliasing::KIND.name,
    lock_convoy::KIND.name,
    fault_contention::KIND.name,
    allocation_churn::KIND.name,
    gc_pauses::KIND.name,
    heap_growth::KIND.name,
    memory_growth::KIND.name,
];

#[derive(Default)]
pub struct Findings {
    /// A server has no elapsed time to shorten, so its costs are only time lost.
    pub is_service: bool,
    /// Without the time that recording added, as the costs are.
    pub elapsed: Nanos,
    /// The costliest first.
    pub found: Vec<Finding>,
    pub checked: Vec<&'static str>,
    /// Each with the reason.
    pub unchecked: Vec<(&'static str, &'static str)>,
}

pub fn findings(selection: &Selection<'_>) -> Result<Findings, NoSuchData> {
    selection.require_path()?;
    let (context, is_service) =
        parallel::join(|| Context::new(selection), || service::is_service(selection));
    let (mut all, mut checked, mut unchecked) = (Vec::new(), Vec::new(), Vec::new());
    let kinds = KINDS.into_iter().filter(|kind| !is_service || OF_SERVICES.contains(&kind.name));
    for Kind { name, least_share, cost_lies_in, blind_spot, find } in kinds {
        if selection.profile.is_polled() && NEED_PERF_EVENTS.contains(&name) {
            unchecked.push((name, "needs perf events"));
            continue;
        }
        let mut found = find(&context);
        found.retain(|finding| {
            let mut places = finding.sides.iter().flat_map(|(_, places)| places).peekable();
            places.peek().is_none() || places.any(|place| selection.has_in_focus(&place.stack))
        });
        match cost_lies_in {
            Costly::Switches => take_out(context.recording.of_switches, &mut found),
            Costly::Faults => take_out(context.recording.of_faults, &mut found),
            Costly::Other => {}
        }
        let found = found
            .into_iter()
            .filter(|finding| least_share == 0.0 || context.is_notable(finding.cost, least_share));
        let before = all.len();
        all.extend(found.map(|finding| Finding {
            kind: name,
            cost: finding.cost.min(context.elapsed),
            ..finding
        }));
        match blind_spot(&context).filter(|_| all.len() == before) {
            Some(why) => unchecked.push((name, why)),
            None => checked.push(name),
        }
    }
    let mut found: Vec<Finding> = all
        .iter()
        .filter(|finding| !all.iter().any(|other| finding.is_symptom_of(other)))
        .cloned()
        .collect();
    sort_by_key(&mut found, |finding| std::cmp::Reverse(finding.cost));
    Ok(Findings { is_service, elapsed: context.elapsed, found, checked, unchecked })
}

/// A cure would also save what it cost to record those switches or faults, which no plain run pays.
fn take_out(recording: Nanos, found: &mut [Finding]) {
    let total: Nanos = found.iter().map(|finding| finding.cost).sum();
    // The rest of that cost must be of other events than these.
    let recording = recording.min(total.scaled(1, 2));
    found.iter_mut().for_each(|finding| finding.cost -= recording.scaled(finding.cost.0, total.0));
}
