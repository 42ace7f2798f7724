//! Finds the waits that are too brief to have been for all of their waker's work.
//!
//! When A waits for a millisecond and B has run for a second, it would be a rare chance that B was done just then.
//! More likely A asked B for something, or told it to stop, and what B did before that delayed nobody.

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::edge::{Edge, EdgeKind, Edges, Evidence};
use super::loops::{Loop, LoopKind, Loops, Source};
use super::rests::SLACK;
use super::teams::Teams;
use crate::parallel;
use crate::pause::{Pause, Waker};
use crate::spans;
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// Up to these, the chance that two threads were done together by themselves is ruled out, and is unlikely.
const RULED_OUT: f64 = 0.008;
const UNLIKELY: f64 = 0.03;
/// A loop that sleeps answers only once a turn, and seldom has a fixed number of turns.
const ALLOWANCE_FOR_SLEEPING: f64 = 8.0;
/// A run of fewer sampling periods cannot hide much.
const SHORTEST_RUN: u64 = 20;
/// No thread answers faster than this.
const SHORTEST_WAIT: Nanos = Nanos::from_micros(100);
/// A thread that waited for others within this many lengths before a run is in step with them.
const MEMORY: u64 = 3;

/// A time in which a thread waited for no other.
#[derive(Clone, Copy)]
struct Run {
    span: Span,
    /// All other threads' waits that it ended.
    awaited: Nanos,
    /// The thread's own waits shortly before.
    earlier_waits: usize,
}

#[derive(Clone, Copy)]
struct Wait {
    waiter: ThreadId,
    waker: ThreadId,
    span: Span,
    /// Into the waiter's pauses, or its loops.
    index: usize,
    is_loop: bool,
}

pub(super) fn mark(
    timelines: &Timelines,
    teams: &Teams,
    edges: Edges,
    mut loops: Loops,
) -> (Edges, Loops) {
    let runs_of = |thread| long_runs(timelines, thread, &edges, &loops);
    let mut runs = parallel::map(&timelines.threads, runs_of);
    let run_of = |runs: &[Vec<Run>], wait: &Wait| {
        let runs = &runs[wait.waker.index()];
        let time = wait.span.end.min(timelines.thread(wait.waker).life.end);
        runs.partition_point(|run| run.span.start < time)
            .checked_sub(1)
            .filter(|&run| time <= runs[run].span.end + SLACK)
    };
    let mut few: FxHashMap<(ThreadId, usize), Vec<Wait>> = FxHashMap::default();
    let mut certain = Vec::new();
    for wait in timelines.threads.iter().flat_map(|thread| waits(thread, &edges, &loops)) {
        if is_for_an_aside(timelines, &loops, &wait) {
            certain.push(wait);
            continue;
        }
        let Some(index) = run_of(&runs, &wait) else { continue };
        let run = &mut runs[wait.waker.index()][index];
        run.awaited += length(timelines, &loops, &wait);
        if run.awaited.share_of(run.span.length()) <= UNLIKELY * ALLOWANCE_FOR_SLEEPING {
            few.entry((wait.waker, index)).or_default().push(wait);
        }
    }
    let mut verdicts = Vec::from_iter(certain.into_iter().map(|wait| (wait, wait.span, false)));
    for ((waker, index), waits) in few {
        let (run, waker) = (runs[waker.index()][index], timelines.thread(waker));
        let Some(last) = waits.iter().max_by_key(|wait| wait.span.end) else { continue };
        let chance = chance(timelines, &edges, &loops, waker, run, last);
        if chance <= UNLIKELY
            && !timelines.is_housekeeper(waker.id)
            && !teams.has_mate(timelines, waker, last.waiter, run.span)
        {
            verdicts.extend(waits.into_iter().map(|wait| (wait, run.span, chance > RULED_OUT)));
        }
    }
    verdicts.sort_unstable_by_key(|(wait, ..)| (wait.span.start, wait.waiter));
    for (wait, run, is_doubtful) in verdicts {
        let (kind, waker) = (EdgeKind::Brief { is_doubtful }, timelines.thread(wait.waker));
        if wait.is_loop {
            loops.waiting[wait.waiter.index()][wait.index]
                .source
                .iter_mut()
                .for_each(|source| source.kind = kind);
        } else {
            edges.set_kind(wait.waiter, wait.index, kind);
        }
        if ends_with_exit(timelines, &wait) && waker.id != ThreadId(0) {
            let evidence = if is_doubtful { Evidence::Suspected } else { Evidence::Inferred };
            let time = wait.span.start.min(waker.exit.unwrap_or(Nanos::MAX));
            loops.until_told[waker.id.index()].get_or_insert(Loop {
                thread: waker.id,
                kind: LoopKind::UntilTold,
                span: Span::new(run.start, time),
                source: Some(Source::new(wait.waiter, time, evidence)),
                period: None,
            });
        }
    }
    (edges, loops)
}

/// A virtual machine's own thread delays the program only while that waits for it. So does a thread that polls for the
/// waiter, and is met in one of its turns; and one that was in the way of a page fault or a read.
fn is_for_an_aside(timelines: &Timelines, loops: &Loops, wait: &Wait) -> bool {
    let is_within_turn = |one: &Loop| {
        one.source.is_some_and(|it| it.thread == wait.waiter && it.time > wait.span.end)
            && one.period.is_some_and(|period| wait.span.length() < period)
    };
    let sleep = timelines.thread(wait.waiter).pauses.get(wait.index).filter(|_| !wait.is_loop);
    let cause = sleep.and_then(|sleep| Some(timelines.likely_wait(sleep)?.cause));
    timelines.is_housekeeper(wait.waker) && !timelines.is_housekeeper(wait.waiter)
        || matches!(cause, Some(Cause::PageFault | Cause::Disk))
        || loops.around(wait.waker, wait.span.end).is_some_and(is_within_turn)
}

fn ends_with_exit(timelines: &Timelines, wait: &Wait) -> bool {
    timelines
        .thread(wait.waker)
        .exit
        .is_some_and(|exit| exit <= wait.span.end + SLACK + timelines.timing_error())
}

/// Without the waker's teardown, or its waiting for a CPU.
fn length(timelines: &Timelines, loops: &Loops, wait: &Wait) -> Nanos {
    let waker = timelines.thread(wait.waker);
    let span = wait.span.within(Span::new(Nanos::ZERO, waker.exit.unwrap_or(Nanos::MAX)));
    let asleep = span.within(waker.life).length() - waker.awake_in(span);
    let is_known = loops.until_told(waker.id).is_some_and(|told| told.span.end <= wait.span.end);
    if is_known {
        Nanos::ZERO
    } else {
        (waker.running_in(span) + asleep - timelines.timing_error()).max(SHORTEST_WAIT)
    }
}

/// How likely it is that a waker with fixed work would be done this soon after one of the waiter's waits began.
fn chance(
    timelines: &Timelines,
    edges: &Edges,
    loops: &Loops,
    waker: &Timeline,
    run: Run,
    wait: &Wait,
) -> f64 {
    let waiter = timelines.thread(wait.waiter);
    let seen =
        waiter.sleep_at(wait.span.start).filter(|sleep| timelines.seen_wait(sleep).is_some());
    let is_like = |pause: &&Pause| match seen {
        Some(sleep) => timelines.site_of(pause) == timelines.site_of(sleep),
        None => edges.of(waiter, pause).waking_thread().is_some_and(|other| {
            pause.length() > wait.span.length()
                && timelines.thread(other).exit.is_some_and(|exit| exit <= pause.end)
        }),
    };
    let like_waits =
        waiter.pauses_in(Span::new(run.span.start, wait.span.start)).iter().filter(is_like).count();
    let tries = (1 + like_waits + run.earlier_waits) as f64;
    let sleeps_in_loop =
        loops.around(waker.id, wait.span.start).is_some_and(|one| one.period.is_some());
    match waker.awake_in(run.span).share_of(run.span.length()) {
        _ if sleeps_in_loop => {
            tries * run.awaited.share_of(run.span.length()) / ALLOWANCE_FOR_SLEEPING
        }
        0.5.. => tries * run.awaited.share_of(waker.running_in(run.span)),
        // Nobody can have asked a thread for anything in one long sleep.
        _ => 1.0,
    }
}

/// A thread's waits for other threads, but not for locks. A loop stands for the sleep that ends it.
fn waits<'a>(
    thread: &'a Timeline,
    edges: &'a Edges,
    loops: &'a Loops,
) -> impl Iterator<Item = Wait> {
    let pauses = edges.pauses(thread).enumerate();
    let sleeps = pauses.filter_map(move |(index, (pause, edge))| {
        let waker = edge.likely_thread().filter(|_| edge.kind == EdgeKind::Result)?;
        let is_in_loop =
            loops.around(thread.id, pause.start).is_some_and(|one| one.source.is_some());
        (!is_in_loop).then_some(Wait {
            waiter: thread.id,
            waker,
            span: pause.asleep(),
            index,
            is_loop: false,
        })
    });
    let looped = loops.of(thread.id).iter().enumerate().filter_map(|(index, one)| {
        let source = one.source?;
        let span = Span::new(one.span.start, source.time);
        Some(Wait { waiter: thread.id, waker: source.thread, span, index, is_loop: true })
    });
    sleeps.chain(looped)
}

/// A loop that polls counts as one too, since its thread may wake others from inside it.
fn long_runs(timelines: &Timelines, thread: &Timeline, edges: &Edges, loops: &Loops) -> Vec<Run> {
    let is_for_another = |&(pause, edge): &(&Pause, Edge)| {
        let is_untraced = edge.waker() == Waker::Unknown && timelines.known_wait(pause).is_some();
        edge.kind != EdgeKind::Lock
            && !edge.likely_thread().is_some_and(|it| timelines.is_housekeeper(it))
            && (edge.likely_thread().is_some() || is_untraced)
            && loops.around(thread.id, pause.start).is_none()
    };
    let sleeps = edges.sleeps(thread).filter(is_for_another).map(|(pause, _)| pause.asleep());
    let sourced = loops.of(thread.id).iter().filter(|one| one.source.is_some());
    let mut breaks = spans::union(sleeps.chain(sourced.clone().map(|one| one.span)));
    breaks.push(Span::new(thread.life.end, thread.life.end));
    let mut start = thread.life.start;
    let shortest = timelines.setup.period.max(SHORTEST_WAIT).times(SHORTEST_RUN);
    let between = breaks.iter().enumerate().filter_map(|(index, next)| {
        let span = Span::new(std::mem::replace(&mut start, next.end), next.start);
        if span.length() < shortest {
            return None;
        }
        let remembered =
            breaks.partition_point(|wait| wait.end < span.start - span.length().times(MEMORY));
        // The last wait is the one in which it was given this work.
        Some((span, index.saturating_sub(remembered).saturating_sub(1)))
    });
    let polling = sourced
        .filter(|one| one.period.is_some())
        .filter_map(|one| Some((Span::new(one.span.start, one.source?.time - SLACK), 0)));
    let long = between.chain(polling.filter(|(span, _)| span.length() >= shortest));
    let mut runs = Vec::from_iter(long.map(|(span, earlier_waits)| Run {
        span,
        awaited: Nanos::ZERO,
        earlier_waits,
    }));
    runs.sort_by_key(|run| run.span.start);
    runs
}
