//! Finds loops of sleeps whose time runs out, and who they were waiting for.
//!
//! Such a loop ends within one turn of whatever it waits for. If no other thread did anything then, its sleeps are
//! real timers.

use dwell_format::{Cause, MarkKind, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::edge::{Edge, EdgeKind, Edges, Evidence};
use super::loops::{Loop, LoopKind, Source};
use super::rests::{Place, Rest, Rests, SLACK};
use crate::call_paths::CallPath;
use crate::pause::{Pause, Sighting, Waker};
use crate::timeline::Timeline;
use crate::timelines::Timelines;
use crate::{family, parallel};

/// A thread that works this many times as long as it usually does between two sleeps has found something to do.
const WORK_RATIO: u64 = 4;
const LEAST_WORK: Nanos = Nanos::from_micros(300);
/// With fewer turns, a fixed number of sleeps may well end by chance just after another thread's work. A thread
/// that then exits is rarely of that kind.
const SURE_TURNS: usize = 15;
const SURE_TURNS_BEFORE_EXIT: usize = 4;
/// What a thread that has been told to stop may still do.
const LONGEST_CLEANUP: Nanos = Nanos::from_millis(2);

pub(super) struct Poll<'a> {
    thread: &'a Timeline,
    site: CallPath,
    sleeps: Vec<&'a Pause>,
    /// The usual running time between two sleeps.
    work: Nanos,
    /// When the thread first slept at this site, and how often it has.
    first_at_site: Nanos,
    turns_at_site: usize,
}

pub(super) fn find<'a>(timelines: &'a Timelines, edges: &'a Edges) -> Vec<Poll<'a>> {
    let holding = timelines.objects.times_by_owner();
    let of_thread = |thread: &'a Timeline| {
        let mut polls = Vec::new();
        let mut sites: FxHashMap<CallPath, Vec<&Pause>> = FxHashMap::default();
        let mut last_work = Nanos::ZERO;
        let mut last_timer: Option<(CallPath, &Pause)> = None;
        let may_poll = |&(pause, edge): &(&Pause, Edge)| {
            // A thread that sleeps with a lock that others want is at work.
            let held = holding.get(&thread.id).map(|it| family::during(it, pause.asleep()));
            edge.kind != EdgeKind::Lock
                && !timelines.is_servers_loop(pause)
                && held.is_none_or(<[_]>::is_empty)
                && !edge.waking_thread().is_some_and(|waker| timelines.is_housekeeper(waker))
        };
        for (pause, edge) in edges.sleeps(thread).filter(may_poll) {
            // The sleep that is cut short is mostly too brief to be seen, and has no like one.
            let work = last_timer.map_or(Nanos::ZERO, |(_, before)| {
                thread.running_in(Span::new(before.end, pause.start))
            });
            let most = std::mem::replace(&mut last_work, work).times(2) + LEAST_WORK.scaled(1, 4);
            let follows = |_: &_| work <= most;
            let site =
                timelines.site_of(pause).or(last_timer.filter(follows).map(|(site, _)| site));
            last_timer = site.zip(Some(pause)).filter(|_| may_have_expired(pause, edge));
            match site {
                Some(site) if edge.waker() == Waker::Timer => {
                    sites.entry(site).or_default().push(pause)
                }
                Some(site) => {
                    let is_turn = |sleeps: &&mut Vec<&Pause>| {
                        edge.waking_thread().is_none() || is_cut_short(timelines, sleeps[0], pause)
                    };
                    sites
                        .get_mut(&site)
                        .filter(is_turn)
                        .into_iter()
                        .for_each(|sleeps| sleeps.push(pause))
                }
                None => {}
            }
        }
        for (site, sleeps) in sites.into_iter().filter(|(_, sleeps)| sleeps.len() > 1) {
            polls.extend(split(timelines, thread, edges, site, &sleeps));
        }
        polls
    };
    parallel::map(&timelines.threads, of_thread).into_iter().flatten().collect()
}

/// Whether a sleep that a thread ended is one more like `turn`, and not a join that follows in the same function.
fn is_cut_short(timelines: &Timelines, turn: &Pause, woken: &Pause) -> bool {
    let cause = timelines.likely_wait(turn).map(|wait| wait.cause);
    match timelines.seen_wait(woken) {
        Some(wait) => cause.is_none_or(|cause| cause == wait.cause),
        None => cause != Some(Cause::Timer),
    }
}

fn may_have_expired(pause: &Pause, edge: Edge) -> bool {
    match edge.waker() {
        Waker::Timer => true,
        Waker::Unknown | Waker::Interrupt => {
            !matches!(pause.sighting(), Sighting::Seen(_) | Sighting::Implied(_))
        }
        _ => false,
    }
}

/// Whether a child ended in this sleep that the thread had started a turn or more before it.
fn outlives_a_child(timelines: &Timelines, thread: &Timeline, sleep: &Pause) -> bool {
    let ends = family::during(&timelines.family.of(thread.process).child_ends, sleep.asleep());
    let mut children = ends
        .iter()
        .filter_map(|&(_, last)| timelines.family.of(timelines.thread(last).process).main);
    children.any(|child| {
        let child = &timelines.definitions[child];
        child.creator == Some(thread.id) && child.start + sleep.length().scaled(1, 2) < sleep.start
    })
}

/// A loop ends where its thread is woken, finds work or a child done, or waits for another thread elsewhere.
fn split<'a>(
    timelines: &Timelines,
    thread: &'a Timeline,
    edges: &Edges,
    site: CallPath,
    sleeps: &[&'a Pause],
) -> Vec<Poll<'a>> {
    let between = |before: &Pause, after: &Pause| Span::new(before.end, after.start);
    let has_expired = |pause: &Pause| may_have_expired(pause, edges.of(thread, pause));
    let repeats = sleeps.windows(2).filter(|pair| has_expired(pair[0]));
    let mut runs = Vec::from_iter(repeats.map(|pair| thread.running_in(between(pair[0], pair[1]))));
    runs.sort_unstable();
    let work = runs.get(runs.len().saturating_sub(1) / 2).copied().unwrap_or_default();
    let goes_on = |before: &&Pause, after: &&Pause| {
        let gap = between(before, after);
        let waits_elsewhere = thread.pauses_in(gap).iter().any(|pause| {
            let edge = edges.of(thread, pause);
            let is_for_outsider = edge.waker() == Waker::Unknown
                && timelines
                    .known_wait(pause)
                    .is_some_and(|it| matches!(it.cause, Cause::Socket | Cause::Poll));
            edge.kind != EdgeKind::Lock
                && (edge.waking_thread().is_some_and(|it| !timelines.is_housekeeper(it))
                    || is_for_outsider)
                && pause.length() > before.length()
        });
        let most = work.times(WORK_RATIO).max(LEAST_WORK).max(before.length().scaled(1, 2));
        has_expired(before)
            && thread.running_in(gap) <= most
            && !waits_elsewhere
            && !outlives_a_child(timelines, thread, before)
            && !ends_a_request(thread, gap)
    };
    let mut turns_at_site = 0;
    let poll = |run: &[&'a Pause]| {
        turns_at_site += run.len();
        let first_at_site = sleeps[0].start;
        has_expired(run[0]).then(|| Poll {
            thread,
            site,
            sleeps: run.to_vec(),
            work,
            first_at_site,
            turns_at_site,
        })
    };
    let polls = Vec::from_iter(sleeps.chunk_by(goes_on).filter_map(poll));
    // Single sleeps between pieces of work are polling only where the thread also sleeps several times in a row.
    let repeats = polls.iter().any(|poll| poll.sleeps.len() > 1);
    // A worker that sleeps once in each job does so twice in a row when two jobs are waiting.
    let is_one_job = |poll: &&Poll<'_>| {
        let earlier = thread.pauses_in(Span::new(Nanos::ZERO, poll.sleeps[0].start));
        let before = earlier.iter().rfind(|pause| pause.is_sleep());
        poll.sleeps.len() == 1
            && before.is_some_and(|it| timelines.site_of(it).is_some_and(|it| it != site))
    };
    let jobs = polls.iter().filter(is_one_job).count();
    if repeats && (jobs < SURE_TURNS || 3 * jobs < polls.len()) { polls } else { Vec::new() }
}

fn ends_a_request(thread: &Timeline, span: Span) -> bool {
    let later = &thread.marks[thread.marks.partition_point(|mark| mark.time < span.start)..];
    later
        .iter()
        .take_while(|mark| mark.time <= span.end)
        .any(|mark| mark.kind == MarkKind::EndRequest)
}

impl Poll<'_> {
    pub(super) fn rest(&self) -> (Rest, Nanos) {
        let (first, last) = (self.sleeps[0], self.sleeps[self.sleeps.len() - 1]);
        (
            Rest { time: first.start, thread: self.thread.id, place: Place::Wait(Some(self.site)) },
            last.end,
        )
    }

    /// The loop; and if its thread then exits, all of that thread's turns as one that was told to stop.
    pub(super) fn resolve(&self, timelines: &Timelines, edges: &Edges, rests: &Rests) -> Vec<Loop> {
        let (thread, first, last) =
            (self.thread, self.sleeps[0], self.sleeps[self.sleeps.len() - 1]);
        let is_final = |exit: &Nanos| {
            let rest = Span::new(last.end, *exit);
            thread.running_in(rest) <= self.work.times(2) + LONGEST_CLEANUP
                && rest.length() - thread.awake_in(rest) <= last.length()
        };
        let exit = thread.exit.filter(is_final);
        let whole = Span::new(first.start, last.ready);
        let previous = self.sleeps.iter().rev().nth(1).map_or(last.start, |sleep| sleep.end);
        let last_turn = Span::new(previous, last.end);
        let period = whole.length().scaled(1, self.sleeps.len() as u64).max(first.length());

        // The brief turns of a back-off make a chance hit in its last one no rarer.
        let like_last = (last.end - self.first_at_site).share_of(last.length()).round() as usize;
        let evidence_for = |rest: &Rest| {
            // Any program exits soon after its last wait, so that says little for a sign from another process.
            let is_told = exit.is_some() && timelines.thread(rest.thread).process == thread.process;
            let sure = if is_told { SURE_TURNS_BEFORE_EXIT } else { SURE_TURNS };
            let is_sure = self.turns_at_site.min(like_last) >= sure;
            if is_sure { Evidence::Inferred } else { Evidence::Suspected }
        };
        let edge = edges.of(thread, last);
        let woken = edge
            .waking_thread()
            .map(|waker| (Source::new(waker, last.ready, edge.evidence), false));
        let awaited = || {
            let rest = self.awaiter(timelines, edges, rests, last_turn, exit?)?;
            Some((Source::new(rest.thread, rest.time, evidence_for(&rest)), false))
        };
        let inferred = || {
            // A thread that rests after a long sleep has run out was told to by this one, far more often than not.
            let is_long = edge.waker() == Waker::Timer && period > SLACK.times(4);
            // A loop that works between its sleeps may look again only after that.
            let work = Span::new(last.end, last.end + self.work);
            let works_on = self.work > SLACK && thread.awake_in(work) == self.work;
            let last_turn = Span::new(previous, if works_on { work.end } else { last.end });
            let is_in_time = |rest: &Rest| {
                last.is_finished
                    && (!is_long || rest.time < last_turn.end + timelines.timing_error())
                    && !self.is_shared_by(timelines, edges, rest.thread, last_turn)
            };
            let rest =
                rests.cause_of_end(timelines, thread.id, whole, last_turn).filter(is_in_time)?;
            let source =
                Source::new(rest.thread, rest.time.min(last_turn.end), evidence_for(&rest));
            Some((source, rest.place == Place::Exit))
        };
        let (source, is_by_exit) = woken.or_else(awaited).or_else(inferred).unzip();
        let span =
            Span::new(first.start, last.end.max(source.map_or(Nanos::ZERO, |source| source.time)));
        let polling =
            Loop { thread: thread.id, kind: LoopKind::Polling, span, source, period: Some(period) };
        // A thread that polls for others to end may have worked on each one's result.
        let is_told = exit.is_some() && is_by_exit == Some(false) && thread.id != ThreadId(0);
        let told = Loop {
            kind: LoopKind::UntilTold,
            span: Span::new(self.first_at_site, span.end),
            ..polling
        };
        [polling].into_iter().chain(is_told.then_some(told)).collect()
    }

    /// The start of a wait for this thread's exit, in or after its last turn.
    fn awaiter(
        &self,
        timelines: &Timelines,
        edges: &Edges,
        rests: &Rests,
        last_turn: Span,
        exit: Nanos,
    ) -> Option<Rest> {
        let error = SLACK + timelines.timing_error();
        rests.during(Span::new(last_turn.start - error, exit)).find(|rest| {
            let other = timelines.thread(rest.thread);
            // A runtime's join is ended by the thread itself, a moment before its exit.
            let is_leaving = |sleep: &Pause| {
                sleep.ready >= last_turn.end
                    && self.thread.running_in(Span::new(sleep.ready, exit)) <= LONGEST_CLEANUP
            };
            let is_for_exit = |sleep: &Pause| {
                edges.of(other, sleep).waking_thread() == Some(self.thread.id)
                    && (sleep.end + error >= exit || is_leaving(sleep))
            };
            // Threads that leave such loops together meet on their way out, at the kernel's locks.
            other.sleep_at(rest.time).is_some_and(is_for_exit)
                && !self.is_shared_by(timelines, edges, other.id, last_turn)
        })
    }

    /// Whether `other` is in the same loop during `turn`, and so has at most seen the same sign.
    fn is_shared_by(
        &self,
        timelines: &Timelines,
        edges: &Edges,
        other: ThreadId,
        turn: Span,
    ) -> bool {
        let other = timelines.thread(other);
        let is_same_poll = |pause: &Pause| {
            edges.of(other, pause).waker() == Waker::Timer
                && timelines.site_of(pause) == Some(self.site)
        };
        other.pauses_in(turn).iter().any(is_same_poll)
    }
}
