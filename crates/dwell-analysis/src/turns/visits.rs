//! A thread's visits to its idle point: those that slept, and those that a sample or the recorder's breakpoint saw.

use dwell_format::{Cause, Nanos, Span};

use super::idle_points::IdlePoint;
use crate::pause::{Pause, PauseKind};
use crate::spans;
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// A call that is going to sleep does so within this much running after the breakpoint's hit.
const UNTIL_ASLEEP: Nanos = Nanos::from_micros(200);
/// Nor does it pause more often on the way. This bounds the work for each sleep.
const MOST_PAUSES: usize = 4;
/// A thread that tries to read first hardly ever finds work in its poll. This many hits that do, and most of all, rule that out.
const LEAST_WAKEFUL: usize = 8;

pub(super) struct Visits {
    /// What lies between them, in order.
    pub(super) stretches: Vec<Span>,
    /// When the breakpoint was hit, in order.
    hits: Vec<Nanos>,
    /// Those of them that found work waiting.
    wakeful: Vec<Nanos>,
    /// Each ends in a hit, and is known to have no other.
    watched: Vec<Span>,
    /// Otherwise the thread may take up a request without the call, as one does that tries to read first.
    is_call_of_each_turn: bool,
}

impl Visits {
    pub(super) fn new(
        timelines: &Timelines,
        thread: &Timeline,
        point: &IdlePoint,
        served: Span,
    ) -> Self {
        let is_at_site = |stack| timelines.symbols.call_path(stack) == point.site;
        let rows = thread.visits.iter().filter(|row| is_at_site(row.stack));
        // Only in a damaged file do they overlap.
        let mut watched = Vec::from_iter(rows.scan(Nanos::ZERO, |last, row| {
            Some(Span::new(
                row.since.max(std::mem::replace(last, row.time)).min(row.time),
                row.time,
            ))
        }));
        let hits = Vec::from_iter(watched.iter().map(|span| span.end));
        // The breakpoint is on one call, and says nothing of the visits that a thread makes elsewhere.
        let is_elsewhere = |sleep: &Pause| {
            timelines.seen_wait(sleep).is_some_and(|wait| !is_at_site(wait.stack))
                && point.has(timelines, sleep)
        };
        let has_others = || thread.pauses_in(served).iter().any(is_elsewhere);
        if !hits.is_empty() && (timelines.symbols.is_parked(point.stack) || has_others()) {
            watched.clear();
        }

        let is_brief = |from, to| {
            let span = Span::new(from, to);
            thread.pauses_in(span).len() <= MOST_PAUSES && thread.running_in(span) <= UNTIL_ASLEEP
        };
        let is_in_turn = |sleep: &Pause| {
            let around = spans::overlapping(&watched, sleep.asleep()).first();
            around.is_some_and(|span| !is_brief(span.start, sleep.start))
        };
        let mut all = asleep(timelines, thread, point, served, is_in_turn);
        let is_wakeful = |&(index, &hit): &(usize, &Nanos)| {
            let sleep = all.get(all.partition_point(|visit| visit.start < hit));
            let next_hit = hits.get(index + 1).copied().unwrap_or(Nanos::MAX);
            served.contains(hit)
                && sleep.is_none_or(|it| next_hit < it.start || !is_brief(hit, it.start))
        };
        let wakeful = hits.iter().enumerate().filter(is_wakeful);
        let wakeful = Vec::from_iter(wakeful.map(|(_, &hit)| hit));
        let samples = thread.samples_in(served).iter();
        let sampled = samples.filter(|it| point.has_sample(timelines, it.stack)).map(|it| it.time);
        all.extend(sampled.chain(wakeful.iter().copied()).map(|time| Span::new(time, time)));
        all.sort_by_key(|visit| visit.start);
        let is_call_of_each_turn = point.is_multiplexing()
            || point.cause == Cause::Socket
            || wakeful.len() >= LEAST_WAKEFUL.max(hits.len() / 2);
        Self {
            stretches: spans::difference(served, &all).collect(),
            hits,
            wakeful,
            watched,
            is_call_of_each_turn,
        }
    }

    /// The longest part of `span` that is known to lie in one turn. It may be empty.
    pub(super) fn watched_part(&self, span: Span) -> Span {
        let parts = spans::overlapping(&self.watched, span).iter().map(|part| part.within(span));
        let longest = parts.filter(|_| self.is_call_of_each_turn).max_by_key(|part| part.length());
        longest.unwrap_or(Span::new(span.start, span.start))
    }

    /// Those of its ends at which the loop went on without a sleep.
    pub(super) fn wakeful_ends(&self, span: Span) -> impl Iterator<Item = Nanos> {
        [span.start, span.end].into_iter().filter(|end| self.wakeful.binary_search(end).is_ok())
    }

    /// Whether the loop went on without a sleep at an end of `span`, and most of it was not watched.
    pub(super) fn may_hide_visits(&self, span: Span) -> bool {
        let parts = spans::overlapping(&self.watched, span).iter();
        let watched: Nanos = parts.map(|part| part.within(span).length()).sum();
        watched.times(2) < span.length() && self.wakeful_ends(span).next().is_some()
    }

    pub(super) fn has_hit_in(&self, span: Span) -> bool {
        let next = self.hits.get(self.hits.partition_point(|&hit| hit <= span.start));
        next.is_some_and(|&hit| hit <= span.end)
    }
}

/// In order. A sleep that nobody saw counts as a visit, unless it `is_in_turn`, or lies among sleeps that were seen in one.
fn asleep(
    timelines: &Timelines,
    thread: &Timeline,
    point: &IdlePoint,
    served: Span,
    is_in_turn: impl Fn(&Pause) -> bool,
) -> Vec<Span> {
    let (mut visits, mut unseen, mut is_inside) = (Vec::new(), Vec::<&Pause>::new(), false);
    let is_cut = |stack| timelines.symbols.ending(stack).is_cut();
    let is_placed = |sleep| {
        timelines.known_wait(sleep).is_some_and(|wait| !is_cut(wait.stack) || is_cut(point.stack))
    };
    for pause in thread.pauses_in(served) {
        if pause.kind == PauseKind::Unknown {
            visits.push(Span::new(pause.start, pause.end));
        } else if !pause.is_sleep() || timelines.seen_wait(pause).is_none() && is_in_turn(pause) {
            continue;
        } else if !is_placed(pause) && !point.has(timelines, pause) {
            unseen.push(pause);
        } else {
            let is_visit = point.has(timelines, pause);
            let are_visits = is_visit || !is_inside;
            visits.extend(unseen.drain(..).filter(|_| are_visits).map(Pause::asleep));
            visits.extend(is_visit.then(|| pause.asleep()));
            is_inside = !is_visit;
        }
    }
    visits.extend(unseen.into_iter().map(Pause::asleep));
    visits.sort_by_key(|visit| visit.start);
    visits
}
