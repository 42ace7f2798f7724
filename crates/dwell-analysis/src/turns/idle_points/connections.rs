//! The threads and processes that a listener starts for one connection each, apart from the helpers that it starts too.

use std::collections::BTreeMap;

use dwell_format::{Cause, Duty, Nanos, ThreadId};

use super::{Candidate, IdlePoint, PASSING_RATIO};
use crate::pause::Pause;
use crate::timelines::Timelines;
use crate::turns::LONG_STALL;

/// A listener that starts fewer threads may start them for housekeeping.
const LEAST_CONNECTIONS: usize = 10;
/// A thread that is ended or joined at a shutdown exits about when the listener wakes for the last time.
const SHUTDOWN_SLACK: Nanos = Nanos::from_millis(2);

/// They are started again and again, and end without coming back to any wait. Their own `points` are taken away.
pub(super) fn take(
    timelines: &Timelines,
    points: &mut [Option<Candidate>],
) -> Vec<(IdlePoint, Vec<ThreadId>)> {
    let mut started = BTreeMap::<ThreadId, (IdlePoint, Vec<ThreadId>)>::new();
    for thread in timelines.threads.iter().filter(|thread| thread.exit.is_some()) {
        let Some(creator) = timelines.definitions[thread.id].creator else { continue };
        let listens =
            |it: &Candidate| it.point.duty == Duty::Listening && it.span.start < thread.life.start;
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
    started.retain(|_, (_, threads)| threads.len() >= LEAST_CONNECTIONS);
    started.values().flat_map(|(_, threads)| threads).for_each(|it| points[it.index()] = None);
    started.into_values().collect()
}

/// Those that follow the listener's last visit, unless they are most. It has then taken them from its backlog.
fn drop_shutdown(
    timelines: &Timelines,
    listener: ThreadId,
    point: &IdlePoint,
    threads: &mut Vec<ThreadId>,
) {
    let listener = timelines.thread(listener);
    let is_visit = |it: &&Pause| it.is_sleep() && point.has(timelines, it);
    let Some(last) = listener.exit.and_then(|_| listener.pauses.iter().rfind(is_visit)) else {
        return;
    };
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
