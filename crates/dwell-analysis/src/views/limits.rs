//! What kept a build or a script from going faster, and where CPUs stood idle.

use std::cmp::Reverse;

use dwell_format::{Nanos, Span};
use tiny_sort::stable::sort_by_key;

use crate::cpu_use;
pub use crate::cpu_use::Interval;
use crate::jobs::Pool;
use crate::path;
use crate::selection::Selection;
use crate::spans;
use crate::tally::Tally;

/// With this much of the CPUs wanted, the rest goes in the gaps between jobs.
const BUSY_SHARE: f64 = 0.85;
/// Of the run. Shorter idle stretches are not listed, and shorter busy ones do not part two.
const NOTABLE_STRETCH: f64 = 0.03;
const LONGEST_GAP: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Limit {
    /// All were in use.
    Cpus,
    /// A CPU was idle, and a job was waiting for a slot.
    Slots,
    /// A CPU was idle, and whatever was to come had to wait for what ran.
    Chain,
}

#[derive(Debug)]
pub struct JobSlots<'a> {
    pub runner: &'a str,
    pub count: u32,
    pub is_inferred: bool,
    pub jobs: usize,
}

#[derive(Debug)]
pub struct IdleStretch<'a> {
    pub span: Span,
    /// Summed over the CPUs.
    pub idle: Nanos,
    pub limit: Limit,
    /// The label that has most of the path in it, and that time.
    pub step: Option<(&'a str, Nanos)>,
}

#[derive(Debug)]
pub struct Limits<'a> {
    pub cpus: u32,
    /// They add up to the elapsed time. The largest is first.
    pub times: Vec<(Limit, Nanos)>,
    /// The CPU time that was wanted, and went to other programs or to dwell.
    pub denied: Nanos,
    /// Of the runner whose jobs queued longest.
    pub slots: Option<JobSlots<'a>>,
    /// The most idle first.
    pub idle: Vec<IdleStretch<'a>>,
    pub intervals: Vec<Interval>,
}

/// Only for the whole of a command.
pub fn limits<'a>(selection: &Selection<'a>) -> Option<Limits<'a>> {
    let profile = Some(selection.profile).filter(|_| selection.is_whole && selection.has_path())?;
    let (cpus, intervals) = (profile.usable_cpus(), cpu_use::intervals(selection));
    let queued = spans::union(profile.pools().iter().flat_map(|pool| pool.queued.iter().copied()));
    let limit_of = |one: &Interval| {
        let middle = one.span.start + one.span.length().scaled(1, 2);
        match one.wanted.share_of(one.span.length()) >= BUSY_SHARE * f64::from(cpus) {
            true => Limit::Cpus,
            false if spans::contains(&queued, middle) => Limit::Slots,
            false => Limit::Chain,
        }
    };
    let (mut times, mut idle) = (Tally::default(), Vec::<IdleStretch<'a>>::new());
    let elapsed = selection.elapsed();
    for one in &intervals {
        let limit = limit_of(one);
        times.add(limit, one.span.length());
        let goes_on = |last: &&mut IdleStretch<'a>| {
            last.limit == limit && (one.span.start - last.span.end).share_of(elapsed) <= LONGEST_GAP
        };
        match idle.iter_mut().rev().take(2).find(goes_on) {
            _ if limit == Limit::Cpus => {}
            Some(last) => (last.span.end, last.idle) = (one.span.end, last.idle + one.idle(cpus)),
            None => {
                idle.push(IdleStretch { span: one.span, idle: one.idle(cpus), limit, step: None })
            }
        }
    }
    idle.retain(|one| {
        one.span.length().share_of(elapsed) >= NOTABLE_STRETCH && one.idle > Nanos::ZERO
    });
    sort_by_key(&mut idle, |one| Reverse(one.idle));
    name_steps(selection, &mut idle);
    let slots = |pool: &'a Pool| {
        let (slots, runner) = (pool.slots?, &profile.executions()[pool.runners.first()?.execution]);
        let (count, is_inferred, jobs) = (slots.count, slots.is_inferred, pool.jobs().count());
        let rank = (spans::length(&pool.queued), jobs);
        Some((rank, JobSlots { runner: &runner.program, count, is_inferred, jobs }))
    };
    let slots = profile.pools().iter().filter_map(slots).max_by_key(|&(rank, _)| rank);
    let denied =
        |one: &Interval| one.wanted.min(one.span.length().times(cpus.into())) - one.running;
    Some(Limits {
        cpus,
        times: times.largest_first(),
        denied: intervals.iter().map(denied).sum(),
        slots: slots.map(|(_, slots)| slots),
        idle,
        intervals,
    })
}

fn name_steps<'a>(selection: &Selection<'a>, stretches: &mut [IdleStretch<'a>]) {
    let (profile, executions) = (selection.profile, selection.profile.executions());
    let mut labels = Vec::from_iter(stretches.iter().map(|_| Tally::<&str, Nanos>::default()));
    path::walk(selection, |step| {
        let process = profile.thread(step.stretch.thread).process;
        for (stretch, labels) in stretches.iter().zip(&mut labels) {
            let span = Some(step.stretch.span.within(stretch.span)).filter(|span| !span.is_empty());
            for (at, span) in span.into_iter().flat_map(|span| executions.split(process, span)) {
                labels.add(&executions[at].label, span.length());
            }
        }
    });
    for (stretch, labels) in stretches.iter_mut().zip(labels) {
        stretch.step = labels.largest_first().first().copied();
    }
}
