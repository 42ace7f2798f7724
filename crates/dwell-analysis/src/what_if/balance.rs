//! Moves work between the threads of a pool, as they would themselves if one of them were done early.
//!
//! Threads are a pool if they work side by side in the same functions, each on a different amount of them. Only the
//! time of those functions can move, since a job that one thread had to itself may be a single piece.

use dwell_format::{Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::{sort_by, sort_by_key};

use super::joins::{self, Stint};
use super::scenario::Scenario;
use crate::labelled::Labelled;
use crate::profile::Profile;
use crate::timeline::Slice;

/// Of the run, and of sampling periods.
const LEAST_SHARE: f64 = 0.01;
const LEAST_PERIODS: u64 = 10;
/// Threads that start or end within this share of their work's length do so together.
const TOGETHER: f64 = 0.25;
/// Amounts of shared work that differ by less than this may have been dealt out beforehand.
const UNEVEN: f64 = 0.2;
/// A function is shared if a second thread has this much of what the first has.
const SHARED: f64 = 0.05;

pub(super) struct Pools(Vec<Vec<Stint>>);

#[derive(Clone, Copy, Default)]
struct Work {
    shared_before: f64,
    shared: f64,
    own: f64,
}

/// For each thread's stint, an index into the factors.
pub(super) struct Balance(Labelled<usize>, Vec<f64>);

impl Pools {
    pub(super) fn new(profile: &Profile) -> Self {
        let least = profile
            .setup
            .period
            .times(LEAST_PERIODS)
            .max(Nanos((LEAST_SHARE * profile.end.0 as f64) as u64));
        let has_siblings = |thread: &&crate::timeline::Timeline| {
            profile.family.of(thread.process).threads.len() > 1
        };
        let stints = profile
            .threads
            .iter()
            .filter(has_siblings)
            .flat_map(|thread| joins::stints(profile, thread));
        let is_work = |stint: &Stint| {
            stint.span.length() >= least
                && !profile.graph().loops.is_background(stint.thread, stint.span.end - Nanos(1))
        };
        let mut long = Vec::from_iter(stints.filter(is_work));
        let process = |stint: &Stint| profile.thread(stint.thread).process;
        sort_by_key(&mut long, |stint| (process(stint), stint.span.start));
        let are_together = |first: &Stint, second: &Stint| {
            process(first) == process(second)
                && (second.span.start - first.span.start).share_of(first.span.length()) <= TOGETHER
        };
        Self(
            long.chunk_by(are_together)
                .filter(|pool| pool.len() > 1)
                .map(<[Stint]>::to_vec)
                .collect(),
        )
    }

    pub(super) fn balance(&self, profile: &Profile, scenario: &dyn Scenario) -> Balance {
        let factors = Vec::from_iter(
            self.0.iter().flat_map(|pool| factors(pool, &work_of(profile, pool, scenario))),
        );
        let spans =
            factors.iter().enumerate().map(|(index, (stint, _))| (stint.thread, stint.span, index));
        Balance(spans.collect(), factors.iter().map(|&(_, factor)| factor).collect())
    }
}

impl Balance {
    pub(super) fn none() -> Self {
        Self(Labelled::from_iter([]), Vec::new())
    }

    pub(super) fn factor(&self, thread: ThreadId, slice: &Slice<'_>) -> f64 {
        if self.1.is_empty() {
            1.0
        } else {
            self.0.at(thread, slice.span.start).0.map_or(1.0, |index| self.1[index])
        }
    }
}

fn work_of(profile: &Profile, pool: &[Stint], scenario: &dyn Scenario) -> Vec<Work> {
    // By function and then by member: the time before and after the change.
    let mut functions: FxHashMap<Option<usize>, Vec<[f64; 2]>> = FxHashMap::default();
    let paths = profile.symbols.call_paths();
    for (member, stint) in pool.iter().enumerate() {
        profile.slices(stint.thread, stint.span, |slice| {
            if slice.activity.is_on_cpu() {
                let function =
                    slice.charge.stack().and_then(|stack| paths.function(paths.of(stack)));
                let [before, after] = &mut functions
                    .entry(function)
                    .or_insert_with(|| vec![[0.0; 2]; pool.len()])[member];
                let length = slice.span.length().0 as f64;
                (*before, *after) =
                    (*before + length, *after + length * scenario.factor(stint.thread, &slice));
            }
        });
    }
    let mut work = vec![Work::default(); pool.len()];
    for (function, members) in functions {
        let most = members.iter().map(|[before, _]| *before).fold(0.0, f64::max);
        let is_shared = function.is_some()
            && members.iter().filter(|[before, _]| *before >= SHARED * most).count() > 1;
        for (work, [before, after]) in work.iter_mut().zip(members) {
            if is_shared {
                (work.shared_before, work.shared) =
                    (work.shared_before + before, work.shared + after);
            } else {
                work.own += after;
            }
        }
    }
    work
}

/// The member that would be last gives shared work to those that were still busy when it was done, until all are level.
fn factors(pool: &[Stint], work: &[Work]) -> Vec<(Stint, f64)> {
    let total = |member: usize| work[member].own + work[member].shared;
    let sharing = (0..pool.len()).filter(|&member| work[member].shared_before > 0.0);
    let Some(last) = sharing.clone().max_by(|&a, &b| total(a).total_cmp(&total(b))) else {
        return Vec::new();
    };
    let Span { start, end } = pool[last].span;
    let was_busy =
        |member: &usize| (end - pool[*member].span.end).share_of(end - start) <= TOGETHER;
    let mut members = Vec::from_iter(sharing.filter(was_busy));
    let amounts = members.iter().map(|&member| work[member].shared_before);
    if amounts.clone().fold(f64::MAX, f64::min) >= (1.0 - UNEVEN) * amounts.fold(0.0, f64::max) {
        return Vec::new();
    }
    sort_by(&mut members, |&a, &b| work[a].own.total_cmp(&work[b].own));
    let shared: f64 = members.iter().map(|&member| work[member].shared).sum();
    let levels = members.iter().zip(1..).scan(shared, |sum, (&member, count)| {
        *sum += work[member].own;
        Some(*sum / f64::from(count))
    });
    let level = levels.fold(f64::MAX, f64::min);
    members
        .into_iter()
        .map(|member| (pool[member], level.max(work[member].own) / total(member).max(1.0)))
        .collect()
}
