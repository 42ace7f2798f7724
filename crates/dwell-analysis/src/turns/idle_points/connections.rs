//! The threads and processes that a listener starts for one connection each, apart from the helpers that it starts too.

use std::collections::BTreeMap;

use dwell_format::{Cause, Duty, Nanos, ThreadId};

use super::{Candidate, Group, IdlePoint, MOST_COMPARED, PASSING_RATIO};
use crate::call_paths::CallPath;
use crate::pause::Pause;
use crate::timelines::Timelines;
use crate::turns::LONG_STALL;

/// A listener that starts fewer threads may start them for housekeeping.
const LEAST_CONNECTIONS: usize = 10;
/// A thread that is ended or joined at a shutdown exits about when the listener wakes for the last time.
const SHUTDOWN_SLACK: Nanos = Nanos::from_millis(2);

/// A sleep with this much of its time-out has run out.
const TIMED_OUT_SHARE: f64 = 0.98;
/// Of a thread's, to tell which code it runs.
const SAMPLES_LOOKED_AT: usize = 8;

/// Threads that may be for one connection each, and are too few to show that by their number.
pub(super) struct Few {
    listener: ThreadId,
    /// Whether that thread waits for nothing but new connections.
    only_accepts: bool,
    point: IdlePoint,
    threads: Vec<ThreadId>,
}

/// They are started again and again, and end without coming back to any wait. Their own `points` are taken away.
pub(super) fn take(
    timelines: &Timelines,
    points: &mut [Option<Candidate>],
) -> (Vec<(IdlePoint, Vec<ThreadId>)>, Vec<Few>) {
    let mut started = BTreeMap::<ThreadId, (IdlePoint, Vec<ThreadId>)>::new();
    for thread in timelines.threads.iter().filter(|thread| thread.exit.is_some()) {
        let Some(creator) = timelines.definitions[thread.id].creator else { continue };
        let listens = |it: &Candidate| it.point.duty.listens() && it.span.start < thread.life.start;
        let listener = points[creator.index()].filter(listens).map(|it| it.point);
        let has_loop = points[thread.id.index()].is_some_and(|own| own.visits >= PASSING_RATIO);
        // What it executes is no longer the server.
        if let Some(point) = listener.filter(|_| !has_loop && thread.epochs.len() == 1) {
            let point = IdlePoint { is_per_connection: true, duty: Duty::Accepted, ..point };
            started.entry(creator).or_insert((point, Vec::new())).1.push(thread.id);
        }
    }
    for (&listener, (point, threads)) in &mut started {
        drop_shutdown(timelines, listener, point, threads);
        drop_helpers(timelines, points, listener, threads);
    }
    let few = started.extract_if(.., |_, (_, threads)| threads.len() < LEAST_CONNECTIONS);
    let few = Vec::from_iter(few.map(|(listener, (point, threads))| {
        let only_accepts = points[listener.index()].is_some_and(|it| it.point.only_accepts());
        Few { listener, only_accepts, point, threads }
    }));
    started.values().flat_map(|(_, threads)| threads).for_each(|it| points[it.index()] = None);
    (started.into_values().collect(), few)
}

impl Few {
    /// Each joins the loop of the lasting connections that run its code. Without such a loop, they get one of their own
    /// if their listener does nothing else.
    pub(super) fn settle(
        self,
        timelines: &Timelines,
        groups: &mut [Group],
    ) -> Option<(IdlePoint, Vec<ThreadId>)> {
        let mut has_siblings = false;
        for &thread in &self.threads {
            let mut compared = groups.iter().take(MOST_COMPARED);
            let Some(own) = compared.position(|it| self.is_sibling(timelines, thread, it)) else {
                continue;
            };
            groups.iter_mut().for_each(|group| group.threads.retain(|&it| it != thread));
            groups[own].threads.push(thread);
            has_siblings = true;
        }
        (!has_siblings && self.only_accepts && !self.threads.is_empty()).then_some(())?;
        let threads = Some(self.for_connections(timelines)).filter(|it| !it.is_empty())?;
        groups.iter_mut().for_each(|group| group.threads.retain(|it| !threads.contains(it)));
        Some((self.point, threads))
    }

    fn is_sibling(&self, timelines: &Timelines, thread: ThreadId, group: &Group) -> bool {
        let (own, paths, point) =
            (timelines.thread(thread), timelines.symbols.call_paths(), &group.point);
        let waits = own.sleeps().filter_map(|sleep| Some(timelines.seen_wait(sleep)?.stack));
        let samples = own.some_samples_in(own.life, SAMPLES_LOOKED_AT).map(|it| it.stack);
        let mut stacks = waits.take(SAMPLES_LOOKED_AT).chain(samples);
        let reads_client = point.duty == Duty::Accepted
            || (point.cause, point.duty) == (Cause::Socket, Duty::Other);
        // A forked child has the listener's callers too.
        let inherited = paths.depth(paths.common(self.point.site, point.site));
        let is_same_code = |stack| {
            let path = timelines.symbols.call_path(stack);
            paths.depth(paths.common(path, point.site)) > inherited
                && (reads_client || group.has_work_like(timelines, path))
        };
        let Some(&first) = group.threads.first() else { return false };
        // Where a library has the loop, the program's own code has nothing to compare.
        let is_in_library =
            point.site == CallPath::default() && timelines.thread(first).process == own.process;
        group.most_visits >= PASSING_RATIO
            && !point.duty.listens()
            && (is_in_library && reads_client || stacks.any(is_same_code))
    }

    /// Those that followed a connection, if the listener starts a child for each, and so serves none itself.
    fn for_connections(&self, timelines: &Timelines) -> Vec<ThreadId> {
        let listener = timelines.thread(self.listener);
        let visits = listener.sleeps().filter(|sleep| self.point.has(timelines, sleep));
        let visits = Vec::from_iter(visits);
        let is_woken = |visit: &Pause| {
            let timeout = timelines.likely_wait(visit).and_then(|wait| wait.timeout);
            timeout.is_none_or(|it| visit.asleep().length().share_of(it) < TIMED_OUT_SHARE)
        };
        let follows_connection = |thread: &ThreadId| {
            let birth = timelines.thread(*thread).life.start;
            visits[..visits.partition_point(|it| it.start < birth)]
                .last()
                .is_some_and(|it| is_woken(it))
        };
        let children = timelines.threads.iter().filter(|it| {
            timelines.definitions[it.id].creator == Some(self.listener)
                && follows_connection(&it.id)
        });
        // A process's end may wake its parent too.
        let explained: usize =
            children.map(|it| if it.process == listener.process { 1 } else { 2 }).sum();
        // The last visit ends with the recording or the server.
        let woken = visits.iter().rev().skip(1).filter(|it| is_woken(it)).count();
        self.threads
            .iter()
            .copied()
            .filter(|it| woken <= explained && follows_connection(it))
            .collect()
    }
}

/// Those that follow the listener's last visit, unless they are most. It has then taken them from its backlog.
fn drop_shutdown(
    timelines: &Timelines,
    listener: ThreadId,
    point: &IdlePoint,
    threads: &mut Vec<ThreadId>,
) {
    let Some(last) = point.last_visit(timelines, timelines.thread(listener)) else { return };
    let is_earlier = |&it: &ThreadId| timelines.thread(it).life.start < last.end;
    if 2 * threads.iter().filter(|it| is_earlier(it)).count() > threads.len() {
        threads.retain(is_earlier);
    }
}

/// A helper is there well before most connections, and waits for work, but not on a socket, until the server shuts down.
fn drop_helpers(
    timelines: &Timelines,
    points: &[Option<Candidate>],
    listener: ThreadId,
    threads: &mut Vec<ThreadId>,
) {
    let listener = timelines.thread(listener);
    let mut births = Vec::from_iter(threads.iter().map(|&it| timelines.thread(it).life.start));
    births.sort_unstable();
    let (Some(_), Some(last_sleep), Some(&middle), Some(&last)) =
        (listener.exit, listener.sleeps().last(), births.get(births.len() / 2), births.last())
    else {
        return;
    };
    threads.retain(|&thread| {
        let life = timelines.thread(thread).life;
        // A process that is signalled to end can do so long before its parent.
        let is_shut_down = |own: Candidate| {
            own.point.duty == Duty::Signals
                || own.point.cause == Cause::Signal
                || life.end + SHUTDOWN_SLACK >= last_sleep.end
        };
        let stays = life.start + LONG_STALL <= middle && last < life.end;
        let is_on_socket = |own: &Candidate| {
            own.point.cause == Cause::Socket
                || matches!(own.point.duty, Duty::Outgoing | Duty::Accepted)
        };
        !(stays
            && points[thread.index()].filter(|own| !is_on_socket(own)).is_some_and(is_shut_down))
    });
}
