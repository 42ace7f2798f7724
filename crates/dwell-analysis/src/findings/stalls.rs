//! Now and then, one turn of a server's loop takes many times as long as the others.

use dwell_format::{Cause, Nanos, ThreadId};
use indexmap::IndexMap;
use tiny_sort::stable::sort_by_key;

use super::blocked_event_loop;
use super::context::Context;
use super::finding::{Costly, Figure, Finding, Kind, command};
use crate::path::PathCause;
use crate::pause::Waker;
use crate::profile::Profile;
use crate::timeline::Activity;
use crate::turns::{LONG_STALL, STALL_RATIO, ServingLoop, Turn};
use crate::views::service::{self, LEAST_TURNS};
use crate::views::stalls::{Blame, MOST_STALLS, blame};
use crate::views::{path, place::Place};

pub(super) const KIND: Kind = Kind {
    name: "stalls",
    least_share: 0.0,
    cost_lies_in: Costly::Other,
    blind_spot: |context| {
        let is_unsure = |serving: &&ServingLoop| {
            let mut turns = service::selected_turns(context.selection, serving);
            is_for_clients(context.profile, serving)
                && turns.any(|(_, turn)| {
                    is_long(serving, turn.longest_reading())
                        && !is_long(serving, turn.sure_length())
                })
        };
        let loops = service::with_clients(context.profile);
        let has_unknown_socket = |serving: &&ServingLoop| {
            let turns = service::selected_turns(context.selection, serving);
            let mut long =
                turns.filter(|(_, turn)| is_long(serving, turn.span.length())).take(MOST_STALLS);
            long.any(|(thread, turn)| may_await_client(context.profile, serving, thread, turn))
        };
        (loops.iter().any(is_unsure).then_some("long stretches may be one turn or many")).or_else(
            || {
                loops
                    .iter()
                    .any(has_unknown_socket)
                    .then_some("long waits on sockets may be for clients")
            },
        )
    },
    find,
};

/// Of each thread's, to tell what wakes it.
const SLEEPS_LOOKED_AT: usize = 200;

fn is_long(serving: &ServingLoop, length: Nanos) -> bool {
    length >= LONG_STALL.max(serving.median.times(STALL_RATIO))
}

/// A thread that its own timer wakes does housekeeping, which may well take long.
fn is_for_clients(profile: &Profile, serving: &ServingLoop) -> bool {
    let point = &serving.idle_point;
    let visits = serving.threads.iter().flat_map(|&(thread, _)| {
        let sleeps = profile.thread(thread).sleeps().filter(|sleep| point.has(profile, sleep));
        sleeps.take(SLEEPS_LOOKED_AT).map(move |sleep| profile.edge(thread, sleep).waker())
    });
    let is_timed = || {
        2 * visits.clone().filter(|&waker| waker == Waker::Timer).count() > visits.clone().count()
    };
    serving.count >= LEAST_TURNS && (point.is_multiplexing() || !is_timed())
}

/// Unless the wait leads to a recorded thread, which is then a backend.
fn may_await_client(
    profile: &Profile,
    serving: &ServingLoop,
    thread: ThreadId,
    turn: &Turn,
) -> bool {
    let is_own = |part: &path::ChapterPart| part.thread.tid == profile.definitions[thread].tid;
    serving.idle_point.serves_in_turn()
        && blame(profile, thread, turn.span).is_some_and(|blame| blame.may_be_for_client)
        && path::chapter_of_turn(profile, thread, turn.span).parts.first().is_none_or(is_own)
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let (profile, mut found) = (context.profile, Vec::new());
    for serving in service::with_clients(profile) {
        let turns = service::selected_turns(context.selection, serving);
        let mut long =
            Vec::from_iter(turns.filter(|(_, turn)| is_long(serving, turn.sure_length())));
        sort_by_key(&mut long, |(_, turn)| std::cmp::Reverse(turn.sure_length()));
        if long.is_empty() || !is_for_clients(profile, serving) {
            continue;
        }
        let is_capped = long.len() > MOST_STALLS;
        let mut groups = IndexMap::<_, (Blame, Vec<_>)>::new();
        for (thread, turn) in long.into_iter().take(MOST_STALLS) {
            let Some(blame) = blame(profile, thread, turn.span) else { continue };
            let is_blocked = matches!(blame.cause, PathCause::Waiting(cause) if blocked_event_loop::blocks(cause));
            let is_loops_own = is_blocked && serving.idle_point.is_event_loop(profile);
            if !is_loops_own && !may_await_client(profile, serving, thread, turn) {
                groups.entry(blame.kind()).or_insert((blame, Vec::new())).1.push((thread, turn));
            }
        }
        found.extend(
            groups
                .into_values()
                .map(|(blame, turns)| finding(context, serving, blame, &turns, is_capped)),
        );
    }
    found
}

/// `turns` has the longest first. If `is_capped`, there were more than were looked at.
fn finding(
    context: &Context<'_, '_>,
    serving: &ServingLoop,
    Blame { cause, place, resource, .. }: Blame,
    turns: &[(ThreadId, &Turn)],
    is_capped: bool,
) -> Finding {
    let (profile, (thread, longest)) = (context.profile, turns[0]);
    let mut threads = Vec::from_iter(turns.iter().map(|&(thread, _)| thread));
    threads.sort_unstable();
    threads.dedup();
    let own = profile.definitions[thread].tid;
    let awaited = path::chapter_of_turn(profile, thread, longest.span).parts.into_iter().next();
    let awaited = awaited.filter(|part| part.thread.tid != own);
    let (role, advice) = match cause {
        PathCause::Active(doing) if doing.is_runnable() => (
            "held up in",
            "It was ready and had no CPU. Give the server CPUs of its own or a higher priority, and check its CPU quota.",
        ),
        PathCause::Active(Activity::Kernel) => (
            "in the kernel under",
            "Make that system call on less at a time, or in another thread or process.",
        ),
        PathCause::Waiting(Cause::Disk | Cause::PageFault) => {
            ("waiting for the disk in", "Read that ahead of time, or keep it in memory.")
        }
        PathCause::Waiting(Cause::Stopped) => {
            ("stopped in", "Find what stops the process: a signal, a debugger or a frozen cgroup.")
        }
        PathCause::Waiting(Cause::Timer) => {
            ("sleeping in", "Shorten that sleep, or wait for the event itself in its place.")
        }
        PathCause::Waiting(_) => (
            "waiting in",
            "Shorten what it waits for, such as the hold of a lock, or give the wait a time-out.",
        ),
        _ => (
            "computing in",
            "Cut that work into pieces that take turns with other requests, or move it to another thread.",
        ),
    };
    let mut figures = vec![
        ("threads", Figure::Name(context.name_of(&threads))),
        ("stalls", Figure::Count(turns.len() as u64)),
        ("longest", Figure::Time(longest.sure_length())),
        ("at", Figure::Time(longest.span.start)),
        ("usual", Figure::Time(serving.median)),
    ];
    let named = |place: Place| Vec::from_iter(Some(place).filter(|place| !place.is_placeholder));
    let (mut sides, is_for_other) = (vec![(role, named(place))], awaited.is_some());
    if let Some(part) = awaited {
        figures.push((
            "awaited",
            Figure::Name(format!("{} {}", part.thread.process, part.thread.tid.0)),
        ));
        sides.push(("the other in", named(part.place)));
    }
    let is_on_file = !is_for_other && cause == PathCause::Active(Activity::Kernel);
    let file = resource.filter(|_| is_on_file).map(|name| ("resource", Figure::Name(name)));
    let has_file = file.is_some();
    figures.extend(file);
    Finding {
        cost: turns.iter().map(|(_, turn)| turn.sure_length()).sum::<Nanos>(),
        evidence: match (turns.len(), is_for_other) {
            _ if has_file => {
                "The longest turn of {threads} took {longest}, at {at}, where the median is {usual}. Much of it went on {resource}."
            }
            (1, _) if is_capped => {
                "A turn of {threads} took {longest}, at {at}, where the median is {usual}. There may be more, and the cost is that of this one alone."
            }
            _ if is_capped => {
                "At least {stalls} turns of {threads} took up to {longest}, where the median is {usual}. The longest began at {at}. The cost is that of these alone."
            }
            (1, false) => {
                "A turn of {threads} took {longest}, at {at}, where the median is {usual}."
            }
            (1, true) => {
                "A turn of {threads} took {longest}, at {at}, where the median is {usual}. It waited for {awaited}."
            }
            (_, false) => {
                "{stalls} turns of {threads} took up to {longest}, where the median is {usual}. The longest began at {at}."
            }
            (_, true) => {
                "{stalls} turns of {threads} took up to {longest}, where the median is {usual}. The longest began at {at}, and waited for {awaited}."
            }
        },
        caveat: if !longest.is_observed {
            "That it was one turn is inferred: requests or pieces of work that follow each other at once would look the same."
        } else if longest.longest_reading() > longest.sure_length() {
            "It may have been longer, since only that much of it was watched."
        } else {
            ""
        },
        figures,
        sides,
        advice,
        command: command(&["report", "stalls"]),
        threads,
        ..Finding::default()
    }
}
