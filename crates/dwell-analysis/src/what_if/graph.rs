//! Each thread's life as stops, at which it lets another thread go on or waits for one.
//!
//! A wait that did not sleep left no record. One kind is put back: a thread or child that ended by itself is taken
//! to have been awaited at its creator's next join, or else at the end of its creator's process.

use dwell_format::{Cause, Nanos, Span, ThreadId};

use crate::graph::objects::SeenWait;
use crate::profile::Profile;
use crate::timeline::{Pause, PauseKind, Timeline, Waker};

/// A sleep this long frees its CPU at a time that matters.
const LONG_SLEEP: Nanos = Nanos::from_millis(1);
/// A thread that ends this close before its process was ended by it.
const GROUP_EXIT_SPREAD: Nanos = Nanos::from_millis(1);
/// A wait for a CPU up to this long is the cost of waking. Longer ones come from the simulation's own CPUs.
pub(super) const WAKING_TIME: Nanos = Nanos::from_micros(100);
/// Threads that waited this much for a CPU would have used any other that they were allowed.
const CROWDED_SHARE: f64 = 0.2;

#[derive(Clone, Copy)]
pub(super) enum Deed<'a> {
    /// Raises the signal with this number.
    Raise(u32),
    Await {
        signal: u32,
        /// Where the thread's own time goes on.
        resume: Nanos,
        /// From the signal until the thread could run.
        lag: Nanos,
        wait: Option<&'a SeenWait>,
    },
    Pass,
    /// The command has exited.
    Finish,
}

#[derive(Clone, Copy)]
pub(super) struct Stop<'a> {
    pub(super) time: Nanos,
    pub(super) deed: Deed<'a>,
}

pub(super) struct Graph<'a> {
    pub(super) profile: &'a Profile,
    /// By thread, in time order.
    pub(super) stops: Vec<Vec<Stop<'a>>>,
    pub(super) signals: u32,
    pub(super) cpus: f64,
    /// From the last stop to the end of the recording.
    pub(super) teardown: Nanos,
}

impl<'a> Graph<'a> {
    pub(super) fn new(profile: &'a Profile) -> Option<Self> {
        let root = profile.threads.first()?;
        let stops = vec![Vec::new(); profile.threads.len()];
        let mut graph =
            Self { profile, stops, signals: 0, cpus: usable_cpus(profile), teardown: Nanos::ZERO };
        for thread in &profile.threads {
            graph.add_thread(thread);
        }
        let joins: Vec<Vec<&Pause>> =
            profile.threads.iter().map(|thread| joins(profile, thread)).collect();
        for thread in &profile.threads {
            graph.add_unseen_join(thread, &joins);
        }
        let (last, time) = graph.end_of(root);
        graph.teardown = profile.end - time;
        graph.stops[last.index()].push(Stop { time, deed: Deed::Finish });
        let rank = |deed: Deed<'_>| match deed {
            Deed::Await { resume, .. } => (1, resume),
            Deed::Finish => (2, Nanos::ZERO),
            Deed::Raise(_) | Deed::Pass => (0, Nanos::ZERO),
        };
        for (stops, thread) in graph.stops.iter_mut().zip(&profile.threads) {
            // The wait for its birth comes first.
            let born = usize::from(profile.definitions[thread.id].creator.is_some());
            stops[born..].sort_by_key(|stop| (stop.time, rank(stop.deed)));
        }
        Some(graph)
    }

    fn add_thread(&mut self, thread: &'a Timeline) {
        let (profile, birth) = (self.profile, thread.life.start);
        if let Some(creator) = profile.definitions[thread.id].creator {
            self.link((creator, birth), thread.id, Span::new(birth, birth), None);
            self.stops[thread.id.index()].rotate_right(1);
        }
        for pause in thread.pauses.iter().filter(|pause| pause.kind == PauseKind::Asleep) {
            let wait = profile.wait_of(pause);
            match pause.waker {
                Waker::Thread(waker) => {
                    let waker = profile.thread(waker);
                    let is_process_end = waker.process != thread.process
                        && waker.exit.is_some_and(|exit| exit <= pause.ready);
                    let source =
                        if is_process_end { self.end_of(waker) } else { (waker.id, pause.ready) };
                    let awake = (pause.end - pause.ready).min(WAKING_TIME);
                    self.link(
                        (source.0, source.1.min(pause.ready)),
                        thread.id,
                        Span::new(pause.start, pause.ready),
                        Some((wait, awake)),
                    );
                }
                _ if pause.length() >= LONG_SLEEP => {
                    self.stops[thread.id.index()].extend(
                        [pause.start, pause.end].map(|time| Stop { time, deed: Deed::Pass }),
                    );
                }
                _ => {}
            }
        }
        self.stops[thread.id.index()].push(Stop { time: thread.life.end, deed: Deed::Pass });
    }

    fn add_unseen_join(&mut self, thread: &Timeline, joins: &[Vec<&Pause>]) {
        let profile = self.profile;
        let Some(creator) =
            profile.definitions[thread.id].creator.map(|creator| profile.thread(creator))
        else {
            return;
        };
        let (ender, process_end) = self.end_of(creator);
        let source = if creator.process == thread.process {
            (thread.id, thread.exit.unwrap_or(Nanos::MAX))
        } else {
            self.end_of(thread)
        };
        if source.1 + GROUP_EXIT_SPREAD < process_end && source.0 != ender {
            let joins = &joins[creator.id.index()];
            let next = joins
                .get(joins.partition_point(|join| join.ready < source.1))
                .filter(|join| join.ready <= process_end);
            let (waiter, time) = next.map_or((ender, process_end), |join| (creator.id, join.ready));
            let signal = self.raise(source);
            self.stops[waiter.index()].push(Stop {
                time,
                deed: Deed::Await { signal: signal.0, resume: time, lag: Nanos::ZERO, wait: None },
            });
        }
    }

    /// The thread that ended this one's process, and when. Its teardown follows.
    fn end_of(&self, thread: &Timeline) -> (ThreadId, Nanos) {
        let ender = self
            .profile
            .family
            .of(thread.process)
            .ender
            .map_or(thread, |ender| self.profile.thread(ender));
        (ender.id, ender.exit.unwrap_or(ender.life.end))
    }

    fn link(
        &mut self,
        source: (ThreadId, Nanos),
        waiter: ThreadId,
        asleep: Span,
        sleep: Option<(Option<&'a SeenWait>, Nanos)>,
    ) {
        let ((signal, raised), (wait, awake)) = (self.raise(source), sleep.unwrap_or_default());
        let deed = Deed::Await {
            signal,
            resume: asleep.end,
            lag: asleep.end - raised.max(asleep.start) + awake,
            wait,
        };
        self.stops[waiter.index()].push(Stop { time: asleep.start, deed });
    }

    /// An inferred waker may seem to have been asleep or gone by then, and so must have done it earlier.
    fn raise(&mut self, (thread, time): (ThreadId, Nanos)) -> (u32, Nanos) {
        let timeline = self.profile.thread(thread);
        let asleep = timeline
            .pauses_in(Span::new(time, time + Nanos(1)))
            .first()
            .filter(|pause| pause.asleep().contains(time));
        let time = asleep.map_or(time, |pause| pause.start).min(timeline.life.end);
        self.stops[thread.index()].push(Stop { time, deed: Deed::Raise(self.signals) });
        self.signals += 1;
        (self.signals - 1, time)
    }
}

fn joins<'a>(profile: &Profile, thread: &'a Timeline) -> Vec<&'a Pause> {
    let is_join = |pause: &&Pause| {
        profile
            .wait_of(pause)
            .is_some_and(|wait| matches!(wait.cause, Cause::Join | Cause::ChildExit))
    };
    thread.pauses.iter().filter(is_join).collect()
}

/// The command may have been kept to fewer CPUs than dwell was.
fn usable_cpus(profile: &Profile) -> f64 {
    let pauses = profile.threads.iter().flat_map(|thread| &thread.pauses);
    let waiting: Nanos = pauses.map(|pause| pause.end - pause.ready).sum();
    let allowed = profile.setup.cpus.unwrap_or(profile.cpus_used);
    f64::from(
        if waiting.share_of(profile.end) > CROWDED_SHARE {
            allowed.min(profile.cpus_used)
        } else {
            allowed
        }
        .max(1),
    )
}
