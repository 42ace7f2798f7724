//! Walks the wait graph back from the end.
//!
//! The walk goes back along one thread. Where that thread waited for another, it crosses to that one; at a thread's
//! birth, to its creator. After a brief wait or a lock's hold it comes back to the waiter. A sleep that no recorded
//! thread ended stays on the path itself. Every step moves back in time, so the steps add up to the elapsed time.

use dwell_format::{Cause, Nanos, Span, ThreadId};

use super::queue::{Handover, Queue};
use super::step::{PathCause, Step, cause_of_sleep};
use crate::attribution::Stretch;
use crate::graph::{EdgeKind, Evidence, Loop, LoopKind, Source};
use crate::pause::{Pause, PauseKind};
use crate::profile::{Profile, Waypoint};
use crate::timeline::{Activity, Placeholder, Timeline};

/// More crossings than this at one instant are a cycle of wake-ups.
const MAX_INSTANT_CROSSINGS: u32 = 8;
/// A thread that exits this close before the one that ends the process was ended by it.
pub(crate) const GROUP_EXIT_SPREAD: Nanos = Nanos::from_millis(1);
/// They take about a millisecond.
const MOVES_BETWEEN_WAYPOINTS: usize = 4096;

/// Passes on the steps that led to the thread's being where it was at the end of `span`, the latest first.
pub(crate) fn back_from<'a>(
    profile: &'a Profile,
    thread: ThreadId,
    span: Span,
    visit: impl FnMut(Step<'a>),
) {
    Walk { is_joined: true, ..Walk::new(profile, thread, span.end, span, visit) }.run();
}

/// The same, but another thread is followed only for as long as this one waited for it.
pub(crate) fn back_along<'a>(
    profile: &'a Profile,
    thread: ThreadId,
    span: Span,
    visit: impl FnMut(Step<'a>),
) {
    let walk = Walk::new(profile, thread, span.end, span, visit);
    Walk { is_joined: true, always_returns: true, ..walk }.run();
}

/// The same as `back_from`, for a thread that stands for its process, which another may have ended.
pub(super) fn back_from_process<'a>(
    profile: &'a Profile,
    (thread, time): (ThreadId, Nanos),
    extent: Span,
    visit: impl FnMut(Step<'a>),
) {
    Walk::new(profile, thread, time, extent, visit).run();
}

pub(crate) fn walk_from_exit<'a>(profile: &'a Profile, extent: Span, visit: impl FnMut(Step<'a>)) {
    let Some(root) = profile.threads.first() else { return };
    let last = profile.family.of(root.process).last.unwrap_or(root.id);
    let mut walk = Walk {
        is_whole_run: true,
        ..Walk::new(profile, last, profile.loaded_until, extent, visit)
    };
    let known = profile.waypoints.get();
    match known.and_then(|all| all[..all.partition_point(|it| it.time > extent.end)].last()) {
        Some(&waypoint) => walk.resume_at(waypoint),
        None => walk.enter_at_process_end(),
    }
    let is_first = known.is_none() && extent.start <= root.life.start;
    let (mut waypoints, mut moves) = (Vec::new(), 0);
    while walk.time > extent.start {
        walk.move_back();
        moves += 1;
        if is_first
            && moves >= MOVES_BETWEEN_WAYPOINTS
            && let Some(waypoint) = walk.waypoint()
        {
            waypoints.push(waypoint);
            moves = 0;
        }
    }
    if is_first {
        profile.waypoints.get_or_init(|| waypoints);
    }
}

struct Walk<'a, V> {
    profile: &'a Profile,
    thread: &'a Timeline,
    time: Nanos,
    extent: Span,
    is_whole_run: bool,
    /// To the first thread, at the start of each of its waits.
    always_returns: bool,
    is_inferred: bool,
    /// Whether the thread was reached through a join, which waits for that thread and not its process.
    is_joined: bool,
    instant_crossings: u32,
    /// The latest start of the sleeps that those left. A cycle of them is unexplained only back to there.
    latest_sleep: Nanos,
    queue: Option<Queue>,
    /// The waiters to come back to, and when. The nearest is last.
    returns: Vec<(ThreadId, Nanos)>,
    /// The thread that may be the critical one in place of those that are followed, and back to when.
    rival: Option<(ThreadId, Nanos)>,
    visit: V,
}

impl<'a, V: FnMut(Step<'a>)> Walk<'a, V> {
    fn new(profile: &'a Profile, thread: ThreadId, time: Nanos, extent: Span, visit: V) -> Self {
        Self {
            profile,
            thread: profile.thread(thread),
            time,
            extent,
            is_whole_run: false,
            always_returns: false,
            is_inferred: false,
            is_joined: false,
            instant_crossings: 0,
            latest_sleep: Nanos::ZERO,
            queue: None,
            returns: Vec::new(),
            rival: None,
            visit,
        }
    }

    fn run(mut self) {
        self.enter_at_process_end();
        while self.time > self.extent.start {
            self.move_back();
        }
    }

    /// Nothing while the walk is in a lock's queue, or has a waiter to come back to.
    fn waypoint(&self) -> Option<Waypoint> {
        let &Self {
            thread,
            time,
            is_inferred,
            is_joined,
            instant_crossings,
            latest_sleep,
            rival,
            ..
        } = self;
        let waypoint = Waypoint {
            thread: thread.id,
            time,
            is_inferred,
            is_joined,
            instant_crossings,
            latest_sleep,
            rival,
        };
        (self.queue.is_none() && self.returns.is_empty()).then_some(waypoint)
    }

    fn resume_at(&mut self, at: Waypoint) {
        (self.thread, self.time, self.rival) = (self.profile.thread(at.thread), at.time, at.rival);
        (self.is_inferred, self.is_joined) = (at.is_inferred, at.is_joined);
        (self.instant_crossings, self.latest_sleep) = (at.instant_crossings, at.latest_sleep);
    }

    fn move_back(&mut self) {
        let (thread, time) = (self.thread, self.time);
        if let Some((waiter, _)) = self.returns.pop_if(|&mut (_, since)| time <= since) {
            (self.thread, self.queue, self.is_joined) = (self.profile.thread(waiter), None, true);
        } else if let Some(exit) = thread.exit.filter(|&exit| exit < time) {
            self.leave_teardown(exit);
        } else if time <= thread.life.start || thread.life.is_empty() {
            match self.profile.definitions[thread.id].creator {
                Some(creator) => self.go_to_creator(self.profile.thread(creator)),
                None => self.unexplained_back_to(self.extent.start),
            }
        } else {
            self.go_to_last_wait();
        }
    }

    /// Where times are coarse, a birth can seem to lie in the sleep that followed it.
    fn go_to_creator(&mut self, creator: &'a Timeline) {
        (self.thread, self.queue) = (creator, None);
        let sleep = creator.sleep_at(self.time - Nanos(1));
        let (time, error) = (self.time, self.profile.timing_error());
        let is_later = |sleep: &&Pause| time - sleep.start <= error.min(sleep.ready - time);
        if let Some(sleep) = sleep.filter(is_later) {
            self.unexplained_back_to(sleep.start);
        }
    }

    /// No step goes further back than this.
    fn floor(&self) -> Nanos {
        self.returns.last().map_or(Nanos::ZERO, |&(_, since)| since)
    }

    fn go_to_last_wait(&mut self) {
        let (profile, thread, time) = (self.profile, self.thread, self.time);
        let last_loop = self.last_loop();
        let since =
            last_loop.map_or(self.extent.start, |(one, _)| one.span.start.max(self.extent.start));
        // Only a lock's queue looks beyond the next return. Without this bound, many returns take quadratic time.
        let since = if self.queue.is_none() { since.max(self.floor()) } else { since };
        let earlier = thread.pauses_in(Span::new(since, time));
        let pause = earlier
            .iter()
            .rfind(|pause| matches!(pause.kind, PauseKind::Asleep | PauseKind::Unknown));
        // A spin that gave up and slept is left through its sleep.
        let is_later = |one: &Loop, pause: &Pause| {
            pause.start >= one.span.end || one.kind == LoopKind::Spinning
        };
        if let Some((one, source)) =
            last_loop.filter(|(one, _)| !pause.is_some_and(|pause| is_later(one, pause)))
        {
            return self.leave_loop(one, source, pause);
        }
        let handover =
            self.queue.as_mut().and_then(|queue| queue.overtaken(profile, thread, pause, time));
        let first_hold =
            || self.queue.and_then(|queue| queue.first_hold(profile, thread, pause, time));
        let (is_overtaken, handover) = (handover.is_some(), handover.or_else(first_hold));
        if let Some(Handover { taken, resumed, thread }) = handover {
            self.active_back_to(taken);
            self.unexplained_back_to(resumed);
            (self.thread, self.queue) =
                (profile.thread(thread), self.queue.filter(|_| is_overtaken));
            return;
        }
        match pause.filter(|pause| pause.end > self.floor()) {
            Some(pause) if pause.kind == PauseKind::Unknown => {
                self.active_back_to(pause.end);
                self.unexplained_back_to(pause.start);
            }
            Some(pause) => self.leave_sleep(pause),
            None => self.active_back_to(thread.life.start),
        }
    }

    /// A thread that wakes another in the midst of polling does so at its timer's word, so that loop does not count.
    fn last_loop(&self) -> Option<(&'a Loop, Source)> {
        let earlier = self.profile.graph().loops.before(self.thread.id, self.time).iter().rev();
        // Each pause is looked at once, and none before the loop that is found.
        let mut pauses =
            self.thread.pauses_in(Span::new(self.floor(), self.time)).iter().rev().peekable();
        let is_after_last_sleep = |one: &&Loop| {
            let mut later =
                std::iter::from_fn(|| pauses.next_if(|pause| pause.start >= one.span.end));
            one.span.end > self.floor() && !later.any(Pause::is_sleep)
        };
        let mut sourced =
            earlier.take_while(is_after_last_sleep).filter_map(|one| Some((one, one.source?)));
        sourced.find(|(one, source)| one.kind == LoopKind::Spinning || source.time <= self.time)
    }

    fn leave_loop(&mut self, one: &Loop, source: Source, last_sleep: Option<&'a Pause>) {
        let period = self.profile.clock.period_at(self.time);
        let is_deep = self.time > one.span.start + period || self.time >= source.time;
        if one.kind == LoopKind::Polling {
            self.active_back_to(
                last_sleep.map_or(one.span.end, |sleep| sleep.ready).max(source.time),
            );
            self.step_back_to(
                source.time.max(one.span.start),
                None,
                Some(PathCause::Polling),
                last_sleep,
            );
        } else {
            self.active_back_to(one.span.end);
            let is_followed = is_deep && self.instant_crossings < MAX_INSTANT_CROSSINGS;
            let until = if is_followed { source.time } else { self.time - period };
            self.step_back_to(until.max(one.span.start), None, Some(PathCause::Spinning), None);
        }
        if self.time <= one.span.start.max(self.floor()) || self.time > source.time {
            return;
        } else if self.instant_crossings >= MAX_INSTANT_CROSSINGS {
            return self.unexplained_back_to(one.span.start);
        } else if source.evidence == Evidence::Suspected {
            self.rival = Some((self.thread.id, one.span.start));
        }
        last_sleep.inspect(|sleep| self.back_to_stop_of(self.profile.thread(source.thread), sleep));
        self.cross(source.thread, source.kind, one.span.start, source.evidence);
        (self.queue, self.is_joined) = (
            None,
            self.profile.thread(source.thread).process == self.profile.thread(one.thread).process,
        );
    }

    /// An inferred waker may have stopped before the estimated wake-up, which was then earlier.
    fn back_to_stop_of(&mut self, waker: &Timeline, sleep: &Pause) {
        let is_nearer_its_end =
            |pause: &Pause| pause.is_sleep() && pause.end - self.time < self.time - pause.start;
        let stopped = waker.pauses_in(Span::new(self.time - Nanos(1), self.time)).first();
        if let Some(stopped) = stopped.filter(|stopped| {
            stopped.start > sleep.start
                && stopped.kind != PauseKind::Unknown
                && !is_nearer_its_end(stopped)
        }) {
            let span = Span::new(stopped.start.max(self.floor()), self.time);
            let charged_to = Some((Activity::AwaitingCpu, self.profile.wait_stack(sleep)));
            self.emit(Stretch { charged_to, ..Stretch::of(self.thread.id, span) }, None, None);
        }
    }

    fn cross(&mut self, waker: ThreadId, kind: EdgeKind, since: Nanos, evidence: Evidence) {
        if matches!(kind, EdgeKind::Brief { .. }) || self.always_returns && self.returns.is_empty()
        {
            self.returns.extend((since > self.floor()).then_some((self.thread.id, since)));
        }
        if let EdgeKind::Brief { is_doubtful } = kind {
            let birth = self.profile.thread(waker).life.start;
            self.rival = is_doubtful.then_some((waker, birth)).or(self.rival);
        }
        (self.thread, self.is_inferred) = (self.profile.thread(waker), evidence != Evidence::Seen);
        self.instant_crossings += 1;
    }

    /// The thread that goes last may have no teardown left in which the walk would notice that.
    fn enter_at_process_end(&mut self) {
        let members = self.profile.family.of(self.thread.process);
        let is_at_exit = self
            .thread
            .exit
            .is_some_and(|exit| self.time <= exit && exit <= self.time + GROUP_EXIT_SPREAD);
        if let Some(ender) = members.ender.filter(|_| is_at_exit && !self.is_joined) {
            self.thread = self.profile.thread(ender);
        }
    }

    /// A process ends when one thread says so. What the others were doing until then delayed nothing.
    fn leave_teardown(&mut self, exit: Nanos) {
        let ender = self
            .profile
            .family
            .of(self.thread.process)
            .ender
            .map(|ender| self.profile.thread(ender));
        let ender = ender.and_then(|ender| Some((ender, ender.exit?))).filter(|&(_, ended)| {
            !self.is_joined && exit + GROUP_EXIT_SPREAD >= ended && ended <= self.time
        });
        let (next, exit) = ender.unwrap_or((self.thread, exit));
        self.step_back_to(exit, Some((Activity::Exit, Placeholder::Exit)), None, None);
        (self.thread, self.queue) = (next, None);
    }

    fn leave_sleep(&mut self, pause: &'a Pause) {
        let (profile, sleeper) = (self.profile, self.thread);
        let is_woken_by_now = self.time >= pause.ready;
        self.active_back_to(pause.ready);
        let may_be_idle =
            self.is_whole_run && !self.queue.is_some_and(|queue| queue.waits_during(pause));
        let (edge, own_cause) = (
            profile.edge(sleeper.id, pause),
            cause_of_sleep(profile, sleeper.id, pause, may_be_idle),
        );
        let Some(waker) =
            edge.waking_thread().filter(|_| own_cause.is_none()).map(|waker| profile.thread(waker))
        else {
            return self.step_back_to(pause.start, None, own_cause, Some(pause));
        };
        let earlier = Some(self.latest_sleep).filter(|&start| start < self.time);
        self.latest_sleep = pause.start.max(earlier.unwrap_or_default());
        if self.instant_crossings >= MAX_INSTANT_CROSSINGS || self.time <= self.floor() {
            return self.unexplained_back_to(self.latest_sleep);
        }
        if is_woken_by_now {
            self.back_to_stop_of(waker, pause);
        }
        self.cross(waker.id, edge.kind, pause.start, edge.evidence);
        let enter = || Queue::enter(profile, self.queue, (sleeper.id, pause), waker, self.time);
        let cause = profile.likely_wait(pause).map(|wait| wait.cause);
        (self.queue, self.is_joined) =
            ((edge.kind == EdgeKind::Lock).then(enter), cause == Some(Cause::Join));
        if cause == Some(Cause::ChildExit) {
            self.enter_at_process_end();
        }
    }

    fn active_back_to(&mut self, time: Nanos) {
        self.step_back_to(time, None, None, None);
    }

    fn unexplained_back_to(&mut self, time: Nanos) {
        self.step_back_to(
            time,
            Some((Activity::Unknown, Placeholder::Unexplained)),
            Some(PathCause::Unexplained),
            None,
        );
    }

    fn step_back_to(
        &mut self,
        time: Nanos,
        missing: Option<(Activity, Placeholder)>,
        cause: Option<PathCause>,
        sleep: Option<&'a Pause>,
    ) {
        let (thread, span) = (self.thread.id, Span::new(time.max(self.floor()), self.time));
        let stretch = missing.map_or(Stretch::of(thread, span), |(activity, placeholder)| {
            Stretch::missing(thread, span, activity, placeholder)
        });
        self.emit(stretch, cause, sleep);
    }

    fn emit(&mut self, mut stretch: Stretch, cause: Option<PathCause>, sleep: Option<&'a Pause>) {
        if stretch.span.is_empty() {
            return;
        }
        let ends_in_wakeup = std::mem::take(&mut self.instant_crossings) > 0;
        let rival = self
            .rival
            .filter(|&(rival, since)| since < stretch.span.end && rival != stretch.thread);
        (self.time, self.latest_sleep) = (stretch.span.start, Nanos::ZERO);
        stretch.span = stretch.span.within(self.extent);
        if !stretch.span.is_empty() {
            (self.visit)(Step {
                stretch,
                cause,
                sleep,
                is_inferred: self.is_inferred,
                ends_in_wakeup,
                rival: rival.map(|(rival, _)| rival),
            });
        }
    }
}
