//! Sleeps, summed by where the program slept and what for.

use std::cmp::Reverse;

use dwell_format::{Cause, Nanos, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::sort_by;

use super::place::{OwnFunctions, Place};
use crate::idle::Idleness;
use crate::no_such_data::NoSuchData;
use crate::objects::ObjectId;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::Charge;

const LISTED_PEERS: usize = 2;

#[derive(Debug)]
pub struct WaitRow {
    pub place: Place,
    pub cause: Cause,
    pub call: Option<String>,
    /// What most of the time was spent on, and how many other things there were.
    pub resource: Option<String>,
    pub other_resources: usize,
    pub time: Nanos,
    /// The part of `time` whose stack and cause were taken from a like wait.
    pub inferred: Nanos,
    pub count: u64,
    pub threads: usize,
    pub is_idle: bool,
}

#[derive(Default)]
struct Sums {
    stacks: Tally<Charge, Nanos>,
    objects: Tally<ObjectId, Nanos>,
    threads: FxHashSet<ThreadId>,
    time: Nanos,
    inferred: Nanos,
    count: u64,
}

/// The longest first, and idle waits last.
pub fn rows(selection: &Selection<'_>) -> Result<Vec<WaitRow>, NoSuchData> {
    selection.require_switches()?;
    let profile = selection.profile;
    let (idleness, mut own_functions) = (Idleness::new(profile), OwnFunctions::default());
    let mut groups: FxHashMap<_, Sums> = FxHashMap::default();
    let sleeps = selection.windows.iter().flat_map(|window| {
        let pauses = profile.thread(window.thread).pauses_in(window.span);
        pauses.iter().filter(|pause| pause.is_sleep()).map(move |pause| (window, pause))
    });
    for (window, pause) in sleeps {
        let (span, charge) = (pause.asleep().within(window.span), profile.wait_stack(pause));
        // A sleep may be over before the thread is off its CPU. It counts all the same.
        if span.is_empty() && !window.span.contains(pause.start) || !selection.is_in_focus(charge) {
            continue;
        }
        let (wait, time) = (profile.likely_wait(pause), span.length());
        let (cause, call) = wait.map_or((Cause::Unknown, None), |wait| (wait.cause, wait.call));
        let sums = groups
            .entry((
                own_functions.of(profile, charge),
                cause,
                call,
                idleness.is_idle(window.thread, pause),
            ))
            .or_default();
        sums.stacks.add(charge, time);
        wait.and_then(|wait| wait.object).inspect(|&object| sums.objects.add(object, time));
        sums.threads.insert(window.thread);
        sums.time += time;
        sums.inferred += pause.borrowed(span);
        sums.count += 1;
    }
    let rows = groups.into_iter().filter_map(|((_, cause, call, is_idle), sums)| {
        Some(WaitRow {
            place: Place::of(profile, sums.stacks.largest()?),
            cause,
            call: call.map(|call| profile.text(call).to_owned()),
            resource: sums.objects.largest().map(|object| describe(profile, object)),
            other_resources: sums.objects.0.len().saturating_sub(1),
            time: sums.time,
            inferred: sums.inferred,
            count: sums.count,
            threads: sums.threads.len(),
            is_idle,
        })
    });
    let mut rows: Vec<WaitRow> = rows.collect();
    sort_by(&mut rows, |a, b| {
        (a.is_idle, Reverse(a.time), &a.place.function).cmp(&(
            b.is_idle,
            Reverse(b.time),
            &b.place.function,
        ))
    });
    Ok(rows)
}

/// An object's name, and who is at its far end.
pub(crate) fn describe(profile: &Profile, object: ObjectId) -> String {
    let object = profile.objects.get(object);
    let is_waiter =
        |process| object.waiters.iter().any(|&waiter| profile.thread(waiter).process == process);
    let mains = object
        .peers
        .keys()
        .filter(|&&process| !is_waiter(process))
        .filter_map(|&process| profile.family.of(process).main);
    let peers: std::collections::BTreeSet<String> =
        mains.map(|main| profile.label(main, Nanos::MAX).process).collect();
    let more = (peers.len() > LISTED_PEERS).then(|| "...".to_owned());
    let peers: Vec<String> = peers.into_iter().take(LISTED_PEERS).chain(more).collect();
    if peers.is_empty() {
        object.name.clone()
    } else {
        format!("{} with {}", object.name, peers.join(", "))
    }
}
