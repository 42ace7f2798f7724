//! How many slots a pool has, and when jobs were waiting for one.

use dwell_format::{Nanos, Span};
use tiny_sort::stable::sort_by_key;

use super::pool::{Job, PROMPT, Pool, Slots, levels};
use crate::spans;

/// The first commands of a pipeline can end by chance while the shell starts the last.
const LEAST_WAIT: Nanos = Nanos::from_millis(5);
/// Of the time in which jobs overlap. With less queueing than this, the limit is taken for chance.
const LEAST_QUEUED_SHARE: f64 = 0.1;

pub(super) fn most_at_once(pool: &Pool) -> u32 {
    let levels = levels(pool.jobs().map(|job| pool.certain(job)));
    levels.into_iter().map(|(_, count)| count).max().unwrap_or(0)
}

pub(super) fn infer(pool: &mut Pool, most_at_once: u32) {
    let stated = pool.stated_slots().filter(|&stated| stated >= most_at_once);
    let count = stated.unwrap_or(most_at_once);
    let refills = refills(pool, count);
    // A script that runs its commands one by one beside a server only ever replaces its newest child.
    let is_script = pool.runners.iter().any(|runner| runner.is_script);
    let shows_limit = |refill: &&Refill| refill.full.length() >= LEAST_WAIT && refill.has_survivor;
    let shown = Vec::from_iter(refills.iter().filter(shows_limit));
    let queued: Nanos = shown.iter().map(|refill| refill.full.length()).sum();
    let is_shown = queued.share_of(spans::length(&pool.times_with(|jobs| jobs >= 2)))
        >= LEAST_QUEUED_SHARE
        && (!is_script || shown.iter().any(|refill| refill.has_younger_survivor));
    if stated.is_none() && !is_shown {
        return;
    }
    pool.slots = Some(Slots { count, is_inferred: stated.is_none() });
    pool.queued = spans::union(refills.iter().map(|refill| refill.full));
    pool.vacant = pool.times_with(|jobs| jobs < count);
    pool.vacant.retain(|span| span.length() > PROMPT);
}

/// All slots were taken, a job ended, and one that does not use its products took its place.
struct Refill {
    full: Span,
    /// Whether another job ran on meanwhile, and whether that had started after the one that ended.
    has_survivor: bool,
    has_younger_survivor: bool,
}

fn refills(pool: &Pool, slots: u32) -> Vec<Refill> {
    let mut by_start = Vec::from_iter(pool.jobs());
    sort_by_key(&mut by_start, |job| job.span.start);
    let mut by_end = by_start.clone();
    sort_by_key(&mut by_end, |job| job.span.end);
    let refill = |(gone, ended): (usize, &&Job)| {
        let end = pool.certain(ended).end;
        let started = by_start.partition_point(|job| job.span.start < end);
        let (last, next) = (by_start[..started].last()?, by_start.get(started)?);
        let (at, is_full) = (next.span.start, started >= gone + slots as usize);
        let uses_it = next.inputs.iter().any(|&input| pool.job(input).main == ended.main);
        let survives = |job: &&Job| pool.certain(job).end > at;
        let mut younger =
            by_start[..started].iter().rev().take_while(|job| job.span.start > ended.span.start);
        (is_full && at - ended.span.end <= PROMPT && !uses_it).then(|| Refill {
            full: Span::new(last.span.start, at),
            has_survivor: by_end.partition_point(|job| job.span.end <= at + pool.error) < started,
            has_younger_survivor: younger.any(survives),
        })
    };
    by_end.iter().enumerate().filter_map(refill).collect()
}
