//! Whether a recording is of a server, and how loaded its loops were.

use std::cmp::Reverse;

use dwell_format::{Cause, Duty, Nanos, ProcessId, Span, ThreadId};
use rustc_hash::FxHashSet;
use tiny_sort::stable::sort_by_key;

use super::place::Place;
pub use crate::cpu_use::Interval;
use crate::pause::Pause;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::tally::percentiles;
use crate::timeline::{Charge, Timeline};
use crate::timelines::ThreadLabel;
pub use crate::turns::Certainty;
use crate::turns::{LONG_STALL, ServingLoop, Turn};
use crate::{cpu_use, spans};

/// A program that has gone round fewer times is not known to be serving.
pub(crate) const LEAST_TURNS: usize = 10;
const MOSTLY_IDLE: f64 = 0.5;
/// A main thread that is awake for less has left the work to others.
const HARDLY_AWAKE: f64 = 0.05;

pub struct LoopRow {
    /// The first of its threads.
    pub thread: ThreadLabel,
    pub threads: usize,
    pub cause: Cause,
    pub call: Option<String>,
    pub place: Place,
    pub turns: usize,
    /// The median, the 90th and 99th percentiles, and the longest.
    pub lengths: [Nanos; 4],
    /// Of the longest, unless that is too brief to be judged.
    pub certainty: Option<Certainty>,
    /// Both are summed over its threads. Those for one connection each count as idle while there is none.
    pub busy: Nanos,
    pub lifetime: Nanos,
    /// The part of `busy` in which turns could not be told apart.
    pub blurred: Nanos,
}

pub(crate) fn selected_turns<'s>(
    selection: &'s Selection<'_>,
    serving: &'s ServingLoop,
) -> impl Iterator<Item = (ThreadId, &'s Turn)> + Clone {
    let extent = selection.extent();
    let all = serving.threads.iter().flat_map(move |(thread, turns)| {
        let later = &turns.all[turns.all.partition_point(|turn| turn.span.end <= extent.start)..];
        later.iter().take_while(move |turn| turn.span.start < extent.end).map(|it| (*thread, it))
    });
    all.filter(|&(thread, turn)| selection.overlaps(thread, turn.span))
}

/// The busiest first.
pub fn loops(selection: &Selection<'_>) -> Vec<LoopRow> {
    let profile = selection.profile;
    let row = |serving: &ServingLoop| {
        let selected = selected_turns(selection, serving).map(|(_, turn)| turn);
        let longest = selected.clone().max_by_key(|turn| turn.span.length());
        let (turns, lengths) = percentiles(selected.map(|it| it.span.length()), [50, 90, 99, 100]);
        let ([mut busy, mut lifetime, mut blurred], mut threads) = ([Nanos::ZERO; 3], Vec::new());
        for (thread, turns) in &serving.threads {
            let first = selection.windows.partition_point(|window| window.thread < *thread);
            let windows = selection.windows[first..].iter().take_while(|it| it.thread == *thread);
            for span in windows.map(|window| window.span) {
                let own = &turns.all[turns.all.partition_point(|it| it.span.end <= span.start)..];
                let own = own.iter().take_while(|turn| turn.span.start < span.end);
                let others = spans::overlapping(&turns.blurred, span).iter();
                let others: Nanos = others.map(|part| part.within(span).length()).sum();
                busy += own.map(|turn| turn.span.within(span).length()).sum::<Nanos>() + others;
                (lifetime, blurred) = (lifetime + span.length(), blurred + others);
                threads.extend((threads.last() != Some(thread)).then_some(*thread));
            }
        }
        let point = &serving.idle_point;
        (busy > Nanos::ZERO).then_some(())?;
        if point.is_per_connection {
            lifetime = lifetime.max(selection.elapsed());
        }
        Some(LoopRow {
            thread: profile.label(*threads.first()?, Nanos::MAX),
            threads: threads.len(),
            cause: point.cause,
            call: profile.call_slept_in(point.stack).map(|call| profile.text(call).to_owned()),
            place: Place::of(profile, Charge::Stack(point.stack)),
            turns,
            lengths,
            certainty: longest.filter(|turn| turn.is_judged()).map(Turn::certainty),
            busy,
            lifetime,
            blurred,
        })
    };
    let mut rows = Vec::from_iter(profile.serving_loops().iter().filter_map(row));
    sort_by_key(&mut rows, |row| Reverse(row.busy));
    rows
}

/// The busiest of the threads that have no idle point, and the share of the CPU time that they have together.
pub fn outside_loops(selection: &Selection<'_>) -> Option<(ThreadLabel, f64)> {
    let profile = selection.profile;
    let loops = profile.serving_loops().iter();
    let serving = FxHashSet::from_iter(loops.flat_map(|one| &one.threads).map(|(it, _)| *it));
    let windows = selection.windows.iter();
    let times = windows.map(|it| (profile.thread(it.thread).running_in(it.span), it.thread));
    let (inside, outside): (Vec<_>, Vec<_>) = times.partition(|(_, it)| serving.contains(it));
    let &(_, busiest) = outside.iter().max().filter(|&&(time, _)| time >= LONG_STALL)?;
    let [inside, outside] = [inside, outside].map(|all| all.iter().map(|it| it.0).sum::<Nanos>());
    Some((profile.label(busiest, Nanos::MAX), outside.share_of(inside + outside)))
}

/// The longest of the stretches that were taken for a shutdown, if it could hide a stall.
pub fn longest_shutdown(selection: &Selection<'_>) -> Option<(ThreadLabel, Span)> {
    let loops = with_clients(selection.profile).into_iter().filter(|one| one.count >= LEAST_TURNS);
    let threads = loops.flat_map(|one| &one.threads);
    let all = threads.filter_map(|(thread, turns)| Some((*thread, turns.shutdown?)));
    let long =
        all.filter(|&(it, span)| span.length() >= LONG_STALL && selection.overlaps(it, span));
    let (thread, span) = long.max_by_key(|(_, span)| span.length())?;
    Some((selection.profile.label(thread, span.start), span))
}

pub fn cpu_use(selection: &Selection<'_>) -> (u32, Vec<Interval>) {
    (selection.profile.usable_cpus(), cpu_use::intervals(selection))
}

fn listening_processes(profile: &Profile) -> FxHashSet<ProcessId> {
    let mut threads = Vec::from_iter(profile.objects.listeners());
    // One worker's descriptors stand for those of the others in its loop.
    if !threads.is_empty() {
        let loops = profile.serving_loops().iter();
        let loops = loops.filter(|one| one.idle_point.duty.listens());
        threads.extend(loops.flat_map(|one| &one.threads).map(|&(thread, _)| thread));
    }
    threads.into_iter().map(|thread| profile.thread(thread).process).collect()
}

/// The loops whose slow turns keep a client waiting. In a command that ran to its end, only a listener has clients.
pub(crate) fn with_clients(profile: &Profile) -> Vec<&ServingLoop> {
    let listening = listening_processes(profile);
    let listens = |&(thread, _): &(ThreadId, _)| {
        let parent = |process: &ProcessId| profile.definitions[*process].parent;
        std::iter::successors(Some(profile.thread(thread).process), parent)
            .take(2)
            .any(|process| listening.contains(&process))
    };
    if listening.is_empty() && !profile.is_open_ended() {
        return Vec::new();
    }
    let loops = profile.serving_loops().iter();
    loops.filter(|one| profile.is_open_ended() || one.threads.iter().any(listens)).collect()
}

/// Whether it waits to be given work, so that it has no elapsed time to shorten.
pub fn is_service(selection: &Selection<'_>) -> bool {
    let profile = selection.profile;
    let main = selection.last_picked().map_or(ThreadId(0), |window| window.thread);
    let Some(main) = profile.threads.get(main.index()).filter(|_| selection.has_path()) else {
        return false;
    };
    // A request has an elapsed time of its own.
    let loops = if selection.occurrences() == 0 { with_clients(profile) } else { Vec::new() };
    let own = loops.iter().find_map(|one| {
        one.threads.iter().find(|(thread, _)| *thread == main.id).map(|(_, turns)| (one, turns))
    });
    let listening = listening_processes(profile);
    let was_stopped =
        profile.is_open_ended() || profile.outcome().is_some_and(|it| it.signal.is_some());
    let hardly_runs_from = |start| {
        let span = Span::new(start, main.life.end);
        main.awake_in(span).share_of(span.length()) < HARDLY_AWAKE
    };
    let hardly_runs = hardly_runs_from(main.life.start);
    let takes_requests = |one: &&ServingLoop| {
        one.count >= LEAST_TURNS
            && (one.idle_point.is_multiplexing()
                || one.idle_point.serves_in_turn()
                || one.idle_point.cause == Cause::Socket)
    };
    match own {
        Some((one, _)) if one.idle_point.duty.listens() => true,
        Some((one, turns)) if profile.is_attached() && !hardly_runs => {
            let busy = turns.all.iter().map(|turn| turn.span).chain(turns.blurred.iter().copied());
            let busy: Nanos = busy.map(|span| span.length()).sum();
            one.idle_point.is_multiplexing()
                || one.idle_point.cause != Cause::Pipe
                    && busy.share_of(main.life.length()) <= MOSTLY_IDLE
                    && is_mostly_idle(selection)
        }
        _ if profile.is_attached() => {
            hardly_runs
                && !loops.is_empty()
                && (!listening.is_empty()
                    || is_mostly_idle(selection)
                    || loops.iter().any(takes_requests))
        }
        _ => {
            let has_listener =
                listening.contains(&main.process) || was_stopped && !listening.is_empty();
            let is_master =
                || workers_since(profile, main.process, &listening).is_some_and(hardly_runs_from);
            (hardly_runs && has_listener || is_master()) && loops.iter().any(takes_requests)
        }
    }
}

/// When it forked its first worker that listens, unless it may be their client or have started one.
fn workers_since(
    profile: &Profile,
    process: ProcessId,
    listening: &FxHashSet<ProcessId>,
) -> Option<Nanos> {
    let children = profile.threads.iter().filter(|it| {
        let creator = profile.definitions[it.id].creator;
        it.process != process && creator.is_some_and(|by| profile.thread(by).process == process)
    });
    let mut since_first = children.skip_while(|it| !listening.contains(&it.process)).peekable();
    let first = since_first.peek()?.life.start;
    let is_for_reply = |sleep: &Pause| {
        profile.seen_wait(sleep).is_some_and(|wait| {
            wait.cause == Cause::Socket || profile.objects.duty_of(wait) == Duty::Outgoing
        })
    };
    let may_be_client = |it: &Timeline| {
        !listening.contains(&it.process)
            && it.pauses_in(Span::new(first, Nanos::MAX)).iter().any(is_for_reply)
    };
    let mut own = profile.threads.iter().filter(|it| it.process == process);
    let has_client = own.any(may_be_client)
        || since_first.any(|child| child.epochs.len() > 1 || may_be_client(child));
    (!has_client).then_some(first)
}

fn is_mostly_idle(selection: &Selection<'_>) -> bool {
    let windows = selection.windows.iter();
    let awake = windows.map(|window| selection.profile.thread(window.thread).awake_in(window.span));
    awake.sum::<Nanos>().share_of(selection.elapsed()) <= MOSTLY_IDLE
}
