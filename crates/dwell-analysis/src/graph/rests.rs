//! The moments at which threads were done with something: they exited, or began to wait for another thread.
//!
//! A thread that sets a flag mostly rests right afterwards. So a rest at the end of another thread's loop is the
//! sign that the loop was a wait for it, unless such rests are so frequent that one would be there by chance.

use dwell_format::{Cause, Nanos, ProcessId, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::edge::{EdgeKind, Edges, needs_a_thread};
use crate::call_paths::CallPath;
use crate::labelled::Labelled;
use crate::pause::Waker;
use crate::timelines::Timelines;

/// A flag is set this long before its setter rests, at most.
pub(super) const SLACK: Nanos = Nanos::from_micros(500);
/// Each turn of a busy program has many rests, and the right one is among the last.
const MOST_CANDIDATES: usize = 64;
const MOST_CHANCE: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rest {
    pub(super) time: Nanos,
    pub(super) thread: ThreadId,
    pub(super) place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Place {
    Exit,
    Wait(Option<CallPath>),
}

pub(super) struct Rests {
    in_order: Vec<Rest>,
    /// The exits of one creator's threads count as one place.
    by_place: FxHashMap<(Option<ThreadId>, Place), Vec<Nanos>>,
}

impl Rests {
    /// `loops` are the starts and ends of polling and spinning. If there are none, nothing will be asked.
    pub(super) fn new(
        timelines: &Timelines,
        edges: &Edges,
        loops: impl Iterator<Item = (Rest, Nanos)>,
    ) -> Self {
        let loops = Vec::from_iter(loops);
        let looping = Labelled::from_iter(
            loops.iter().map(|&(rest, end)| (rest.thread, Span::new(rest.time, end), ())),
        );
        let mut in_order = Vec::from_iter(loops.into_iter().map(|(rest, _)| rest));
        for thread in
            timelines.threads.iter().take(if in_order.is_empty() { 0 } else { usize::MAX })
        {
            let waits = edges.sleeps(thread).filter(|&(pause, edge)| {
                let cause = timelines.likely_wait(pause).map_or(Cause::Unknown, |wait| wait.cause);
                looping.at(thread.id, pause.start).0.is_none()
                    && edge.kind != EdgeKind::Lock
                    && edge.waker() != Waker::Timer
                    && needs_a_thread(cause)
            });
            let rest = |time, place| Rest { time, thread: thread.id, place };
            in_order.extend(
                waits.map(|(pause, _)| rest(pause.start, Place::Wait(timelines.site_of(pause)))),
            );
            // A parent sees that a process has ended only after its teardown.
            let members = timelines.family.of(thread.process);
            let exit =
                if members.last == Some(thread.id) { Some(thread.life.end) } else { thread.exit };
            let error = SLACK + timelines.timing_error();
            let process_end = members
                .ender
                .and_then(|ender| timelines.thread(ender).exit.filter(|_| ender != thread.id));
            let dies_polling = |exit: &Nanos| {
                process_end.is_some_and(|end| end <= *exit + error)
                    && looping
                        .time_in(thread.id, Span::new(*exit - error.times(2), *exit), |()| true)
                        > Nanos::ZERO
            };
            in_order.extend(
                exit.filter(|exit| !dies_polling(exit)).map(|exit| rest(exit, Place::Exit)),
            );
        }
        in_order.retain(|rest| !timelines.is_housekeeper(rest.thread));
        in_order.sort_unstable();
        let mut by_place: FxHashMap<_, Vec<Nanos>> = FxHashMap::default();
        in_order
            .iter()
            .for_each(|rest| by_place.entry(key(timelines, rest)).or_default().push(rest.time));
        Self { in_order, by_place }
    }

    /// The latest first.
    pub(super) fn during(&self, span: Span) -> impl Iterator<Item = Rest> {
        let from = |time| self.in_order.partition_point(|rest| rest.time < time);
        let inside =
            self.in_order.get(from(span.start)..from(span.end + Nanos(1))).unwrap_or_default();
        inside.iter().rev().take(MOST_CANDIDATES).copied()
    }

    /// The rest that ended a loop of `thread` over `whole`, whose `last_turn` is the one that must have seen it.
    pub(super) fn cause_of_end(
        &self,
        timelines: &Timelines,
        thread: ThreadId,
        whole: Span,
        last_turn: Span,
    ) -> Option<Rest> {
        let slack = SLACK + timelines.timing_error();
        let is_rare = |rest: &Rest| {
            let times = self.by_place.get(&key(timelines, rest)).map_or(&[][..], Vec::as_slice);
            let before = |time| times.partition_point(|&other| other < time);
            let earlier = before(last_turn.start - slack).saturating_sub(before(whole.start));
            earlier as f64 * last_turn.length().share_of(whole.length()) <= MOST_CHANCE
        };
        // A thread that rests after the loop's end can have ended it only if it was at work all through the last turn,
        // or if a sleep that began turns before was over in that one.
        let is_in_time = |rest: &Rest| {
            let other = timelines.thread(rest.thread);
            let has_just_woken = other.sleep_at(last_turn.start).is_some_and(|sleep| {
                sleep.ready + timelines.timing_error() <= last_turn.end
                    && last_turn.length().share_of(sleep.length()) <= MOST_CHANCE
            });
            rest.time < last_turn.end
                || other.awake_in(last_turn).share_of(last_turn.length()) >= 0.8
                || has_just_woken
        };
        let own = timelines.thread(thread);
        let dies_with_it = |rest: &Rest| {
            let is_after =
                timelines.thread(rest.thread).process == own.process && rest.time >= last_turn.end;
            rest.place == Place::Exit
                && is_after
                && own.exit.is_some_and(|exit| exit <= rest.time + SLACK)
        };
        let candidates = self.during(Span::new(last_turn.start - slack, last_turn.end + slack));
        candidates
            .filter(|rest| rest.thread != thread && are_related(timelines, thread, rest.thread))
            .filter(|rest| is_in_time(rest) && is_rare(rest) && !dies_with_it(rest))
            .min_by_key(|rest| {
                // Another thread that leaves the same loop has only seen the same sign.
                let other = timelines.thread(rest.thread);
                let has_worked = other.awake_in(whole).share_of(whole.length()) >= 0.5;
                (!has_worked, !last_turn.contains(rest.time), rest.time.0.abs_diff(last_turn.end.0))
            })
    }
}

fn key(timelines: &Timelines, rest: &Rest) -> (Option<ThreadId>, Place) {
    let creator = timelines.definitions[rest.thread].creator;
    (if rest.place == Place::Exit { creator } else { Some(rest.thread) }, rest.place)
}

/// In one process, or as parent and child, or as siblings.
pub(super) fn are_related(timelines: &Timelines, first: ThreadId, second: ThreadId) -> bool {
    let [first, second] = [first, second].map(|thread| timelines.thread(thread).process);
    let parent = |process: ProcessId| timelines.definitions[process].parent;
    parent(first) == parent(second)
        || parent(first) == Some(second)
        || parent(second) == Some(first)
}
