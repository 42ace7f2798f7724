//! The parts of the path that another thread may have a better claim to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{Cause, Nanos, Span, ThreadId};
use tiny_sort::stable::sort_by_key;

use super::step::{PathCause, Step};
use crate::graph::teams::{main_functions, share_work};
use crate::profile::Profile;
use crate::spans;
use crate::timeline::Timeline;

/// A stretch shorter than one part in this many of the path is not looked at.
const LEAST_PART: u64 = 200;
/// A thread that is awake for this much of a time is busy throughout it.
const BUSY: f64 = 0.8;
/// A thread that is done within this share of a stretch's length before its end is nearly as critical.
const NEARLY: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// The signs of who waited for whom are weak.
    WeakSign,
    /// The rival was busy throughout a timer or a wait with no known waker.
    BusyMeanwhile,
    NearlyAsLong,
}

pub(crate) struct Doubt {
    pub(crate) rival: ThreadId,
    pub(crate) reason: Reason,
    pub(crate) times: Vec<Span>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subject {
    Active(ThreadId),
    Waiting(ThreadId),
}

/// Takes the path's steps, the latest first.
pub(crate) struct Doubts<'a> {
    profile: &'a Profile,
    shortest: Nanos,
    /// Work in one thread, and waits in one thread with no more than brief work between them.
    stretches: Vec<(Subject, Span)>,
    found: BTreeMap<(ThreadId, Reason), Vec<Span>>,
}

impl<'a> Doubts<'a> {
    pub(crate) fn new(profile: &'a Profile, elapsed: Nanos) -> Self {
        Self {
            profile,
            shortest: elapsed.scaled(1, LEAST_PART),
            stretches: Vec::new(),
            found: BTreeMap::new(),
        }
    }

    pub(crate) fn add(&mut self, step: &Step<'_>) {
        let (thread, span) = (step.stretch.thread, step.stretch.span);
        if let Some(rival) = step.rival {
            let span = span.within(self.profile.thread(rival).life);
            self.found.entry((rival, Reason::WeakSign)).or_default().push(span);
        }
        let subject = match step.cause {
            Some(
                PathCause::Waiting(Cause::Timer) | PathCause::Untraced(_) | PathCause::Unexplained,
            ) => Subject::Waiting(thread),
            None => Subject::Active(thread),
            _ => return,
        };
        // A short stretch of another kind does not interrupt a long one.
        if let [.., (before, long), (_, short)] = self.stretches[..]
            && before == subject
            && short.length() < self.shortest.min(long.length().max(span.length()))
        {
            self.stretches.pop();
        }
        match self.stretches.last_mut() {
            Some((last, stretch))
                if *last == subject && stretch.start - span.end < self.shortest =>
            {
                stretch.start = span.start
            }
            _ => self.stretches.push((subject, span)),
        }
    }

    /// The largest first.
    pub(crate) fn finish(mut self) -> Vec<Doubt> {
        for (subject, span) in
            self.stretches.iter().copied().filter(|(_, span)| span.length() >= self.shortest)
        {
            let rival = match subject {
                Subject::Waiting(thread) => busy_throughout(self.profile, thread, span)
                    .map(|rival| (rival, Reason::BusyMeanwhile)),
                Subject::Active(thread) => nearly_as_long(self.profile, thread, span)
                    .map(|rival| (rival, Reason::NearlyAsLong)),
            };
            rival.into_iter().for_each(|key| self.found.entry(key).or_default().push(span));
        }
        let doubt = |((rival, reason), times)| Doubt { rival, reason, times: spans::union(times) };
        let mut doubts = Vec::from_iter(self.found.into_iter().map(doubt));
        doubts.retain(|doubt| !self.profile.is_housekeeper(doubt.rival));
        sort_by_key(&mut doubts, |doubt| Reverse(spans::length(&doubt.times)));
        doubts
    }
}

/// The other threads that had work of their own for nearly all of `span`.
fn busy(profile: &Profile, thread: ThreadId, span: Span) -> impl Iterator<Item = &Timeline> {
    let (loops, middle) = (&profile.graph().loops, span.start + span.length().scaled(1, 2));
    profile.threads.iter().filter(move |other| {
        other.id != thread
            && other.life.within(span).length().share_of(span.length()) >= BUSY
            && other.known_awake_in(span).share_of(span.length()) >= BUSY
            && !loops.is_background(other.id, middle)
            && !profile.is_housekeeper(other.id)
    })
}

pub(crate) fn busy_throughout(profile: &Profile, thread: ThreadId, span: Span) -> Option<ThreadId> {
    busy(profile, thread, span).max_by_key(|other| other.running_in(span)).map(|other| other.id)
}

/// A thread that did other work beside the stretch, and was done shortly before its end.
fn nearly_as_long<'a>(profile: &'a Profile, thread: ThreadId, span: Span) -> Option<ThreadId> {
    let ending =
        Span::new(span.end - Nanos((NEARLY * span.length().0 as f64) as u64), span.end + Nanos(1));
    let own = main_functions(profile, profile.thread(thread), span);
    let is_done = |other: &&Timeline| {
        // A thread that was still at work when its process ended was not waited for.
        let was_ended = profile
            .family
            .of(other.process)
            .ender
            .and_then(|ender| profile.thread(ender).exit.filter(|_| ender != other.id));
        let exits = other.exit.is_some_and(|exit| {
            ending.contains(exit)
                && was_ended.is_none_or(|end| exit + ending.length().scaled(1, 100) < end)
        });
        let wait = other.sleep_at(span.end - Nanos(1)).filter(|sleep| ending.contains(sleep.start));
        exits || wait.is_some_and(|sleep| profile.edge(other.id, sleep).waking_thread().is_some())
    };
    let does_other_work = |other: &&Timeline| {
        let others = main_functions(profile, other, span);
        !others.is_empty() && !share_work(&own, &others)
    };
    // The stages of a pipeline end together, however little one of them has to do.
    let work = |thread| profile.graph().loops.work_in(thread, span);
    let own_work = work(profile.thread(thread));
    let has_as_much_work = |&other: &&'a Timeline| work(other).share_of(own_work) >= 1.0 - NEARLY;
    let was_long = span.length() >= profile.clock.period_at(span.end).times(10);
    busy(profile, thread, span)
        .filter(|_| was_long)
        .filter(is_done)
        .filter(has_as_much_work)
        .find(does_other_work)
        .map(|other| other.id)
}
