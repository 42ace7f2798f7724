//! The critical path: the chain of running and waiting that decided the elapsed time.
//!
//! The walk starts at the end and goes back along one thread. Where that thread was woken by another, it
//! crosses to the waker; at a thread's birth, to its creator. A sleep that no recorded thread ended stays
//! on the path itself. Every step moves back in time, so the steps add up to the elapsed time.
//!
//! While threads queue for a lock, the walk keeps to its holders: what one did before it took the lock delayed nobody.

use dwell_format::{Cause, Nanos, Span, ThreadId};

use super::charger::Stretch;
use super::objects::ObjectId;
use super::releases::{Release, awaited_lock};
use crate::phases::Occurrence;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::timeline::{Activity, Pause, PauseKind, Placeholder, Timeline, Waker};

/// More crossings than this at one instant are a cycle of wake-ups.
const MAX_INSTANT_CROSSINGS: u32 = 8;
/// A thread that exits this close before the one that ends the process was ended by it.
const GROUP_EXIT_SPREAD: Nanos = Nanos::from_millis(1);

/// Why the program was not done yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PathCause {
    Active(Activity),
    /// Asleep until a timer, a device or something outside the recording ended it.
    Waiting(Cause),
    /// Asleep until something woke it that dwell could not identify. The real cause lies there.
    Untraced(Cause),
    Unexplained,
}

impl PathCause {
    /// Being preempted and being woken late both come down to there being no CPU to run on.
    pub(crate) fn of(activity: Activity) -> Self {
        match activity {
            Activity::Preempted => Self::Active(Activity::AwaitingCpu),
            Activity::Unknown => Self::Unexplained,
            _ => Self::Active(activity),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step<'a> {
    pub(crate) stretch: Stretch,
    /// Absent while the thread is active, in which case its timeline says how.
    pub(crate) cause: Option<PathCause>,
    pub(crate) sleep: Option<&'a Pause>,
    /// Whether the path came to this thread by an inferred wake-up.
    pub(crate) is_inferred: bool,
    pub(crate) ends_in_wakeup: bool,
}

/// Passes on the steps within the selection's extent, the latest first. A phase has a path for each occurrence.
pub(crate) fn walk<'a>(selection: &Selection<'a>, mut visit: impl FnMut(Step<'a>)) {
    let profile = selection.profile;
    if !selection.occurrences.is_empty() {
        for &Occurrence { thread, span, lasts_until_exit, .. } in &selection.occurrences {
            let last =
                profile.family.of(profile.thread(thread).process).last.filter(|_| lasts_until_exit);
            let walk = Walk::new(profile, last.unwrap_or(thread), span.end, span, &mut visit);
            Walk { is_joined: !lasts_until_exit, ..walk }.run();
        }
        return;
    }
    let last_window = selection
        .windows
        .iter()
        .max_by_key(|window| window.span.end)
        .filter(|_| selection.picks_threads);
    match last_window {
        Some(window) => {
            let walk =
                Walk::new(profile, window.thread, window.span.end, selection.extent(), visit);
            Walk { is_joined: selection.names_threads, ..walk }.run();
        }
        None => walk_from_exit(profile, selection.extent(), visit),
    }
}

pub(crate) fn walk_from_exit<'a>(profile: &'a Profile, extent: Span, visit: impl FnMut(Step<'a>)) {
    if let Some(root) = profile.threads.first() {
        let last = profile.family.of(root.process).last.unwrap_or(root.id);
        Walk::new(profile, last, profile.end, extent, visit).run();
    }
}

/// The lock through which the walk came to its thread.
#[derive(Clone, Copy)]
struct Queue {
    lock: ObjectId,
    /// From then on, somebody was always waiting.
    since: Nanos,
    /// The thread took the lock after this.
    earlier_release: Option<Release>,
}

struct Walk<'a, V> {
    profile: &'a Profile,
    thread: &'a Timeline,
    time: Nanos,
    extent: Span,
    is_inferred: bool,
    /// Whether the thread was reached through a join, which waits for that thread and not its process.
    is_joined: bool,
    instant_crossings: u32,
    queue: Option<Queue>,
    visit: V,
}

impl<'a, V: FnMut(Step<'a>)> Walk<'a, V> {
    fn new(profile: &'a Profile, thread: ThreadId, time: Nanos, extent: Span, visit: V) -> Self {
        Self {
            profile,
            thread: profile.thread(thread),
            time,
            extent,
            is_inferred: false,
            is_joined: false,
            instant_crossings: 0,
            queue: None,
            visit,
        }
    }

    fn run(mut self) {
        self.enter_at_process_end();
        while self.time > self.extent.start {
            let thread = self.thread;
            if let Some(exit) = thread.exit.filter(|&exit| exit < self.time) {
                self.leave_teardown(exit);
            } else if self.time <= thread.life.start || thread.life.is_empty() {
                match self.profile.definitions[thread.id].creator {
                    Some(creator) => {
                        (self.thread, self.queue) = (self.profile.thread(creator), None)
                    }
                    None => self.unexplained_back_to(self.extent.start),
                }
            } else {
                let earlier = thread.pauses_in(Span::new(self.extent.start, self.time));
                let pause = earlier
                    .iter()
                    .rfind(|pause| matches!(pause.kind, PauseKind::Asleep | PauseKind::Unknown));
                if self.leave_hold(pause) {
                    continue;
                }
                match pause {
                    Some(pause) if pause.kind == PauseKind::Unknown => {
                        self.active_back_to(pause.end);
                        self.unexplained_back_to(pause.start);
                    }
                    Some(pause) => self.leave_sleep(pause),
                    None => self.active_back_to(thread.life.start),
                }
            }
        }
    }

    /// Goes back to where the thread can first have held the lock, and on to the waiter that it overtook.
    /// Returns false if the thread's `last` pause is nearer, or is its own place in the queue.
    fn leave_hold(&mut self, last: Option<&Pause>) -> bool {
        let Some(queue) = &mut self.queue else { return false };
        let is_done = |release: &mut Release| last.is_none_or(|pause| pause.start < release.time);
        let Some(release) = queue.earlier_release.take_if(is_done) else { return false };
        let (profile, lock) = (self.profile, queue.lock);
        let is_queued = |pause: &Pause| awaited_lock(profile, pause) == Some(lock);
        if last.is_some_and(|pause| {
            pause.end >= release.time && (pause.kind == PauseKind::Unknown || is_queued(pause))
        }) {
            return false;
        }
        let awake = last.map_or(self.thread.life.start, |pause| pause.ready);
        let (woken, taken) =
            (profile.thread(release.woken), awake.max(release.time).min(self.time));
        let next_sleep = (woken.pauses_in(Span::new(release.time, taken)).iter())
            .find(|pause| pause.start >= release.time && pause.kind == PauseKind::Asleep);
        // A wake-up comes after its release, so the thread can have taken the lock in between and slept with it.
        let is_only_release = |sleep: &Pause| {
            profile
                .releases()
                .before(lock, self.thread, Span::new(sleep.start, release.time))
                .is_none()
        };
        if next_sleep.is_some_and(is_queued) && last.is_some_and(is_only_release) {
            return false;
        }
        self.active_back_to(taken);
        self.unexplained_back_to(next_sleep.map_or(woken.life.end, |sleep| sleep.start).min(taken));
        self.thread = woken;
        true
    }

    fn enter_queue(&mut self, pause: &Pause, holder: &Timeline) {
        self.queue = awaited_lock(self.profile, pause).map(|lock| {
            let known = self.queue.filter(|queue| queue.lock == lock);
            let since = known.map_or(pause.start, |queue| queue.since.min(pause.start));
            let earlier_release =
                self.profile.releases().before(lock, holder, Span::new(since, self.time));
            Queue { lock, since, earlier_release }
        });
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
        let is_woken_by_now = self.time >= pause.ready;
        self.active_back_to(pause.ready);
        let cause = self.profile.wait_of(pause).map_or(Cause::Unknown, |wait| wait.cause);
        let cause = match pause.waker {
            _ if cause == Cause::Overhead => PathCause::Waiting(cause),
            Waker::Thread(_) if self.instant_crossings >= MAX_INSTANT_CROSSINGS => {
                return self.unexplained_back_to(pause.start);
            }
            Waker::Thread(waker) => {
                let waker = self.profile.thread(waker);
                // An inferred waker may have stopped before the estimated wake-up, which was then earlier.
                let stopped = waker
                    .pauses_in(Span::new(self.time - Nanos(1), self.time))
                    .first()
                    .filter(|_| is_woken_by_now);
                if let Some(stopped) = stopped.filter(|stopped| {
                    stopped.start > pause.start && stopped.kind != PauseKind::Unknown
                }) {
                    let span = Span::new(stopped.start, self.time);
                    let charged_to = Some((Activity::AwaitingCpu, self.profile.wait_stack(pause)));
                    self.emit(
                        Stretch { charged_to, ..Stretch::of(self.thread.id, span) },
                        None,
                        None,
                    );
                }
                (self.thread, self.is_inferred, self.is_joined) =
                    (waker, !pause.has_wakeup, cause == Cause::Join);
                self.instant_crossings += 1;
                self.enter_queue(pause, waker);
                if cause == Cause::ChildExit {
                    self.enter_at_process_end();
                }
                return;
            }
            Waker::Unknown if !ends_by_itself(cause) => PathCause::Untraced(cause),
            Waker::Timer => PathCause::Waiting(Cause::Timer),
            _ => PathCause::Waiting(cause),
        };
        self.step_back_to(pause.start, None, Some(cause), Some(pause));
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
        let (thread, span) = (self.thread.id, Span::new(time, self.time));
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
        self.time = stretch.span.start;
        stretch.span = stretch.span.within(self.extent);
        if !stretch.span.is_empty() {
            (self.visit)(Step {
                stretch,
                cause,
                sleep,
                is_inferred: self.is_inferred,
                ends_in_wakeup,
            });
        }
    }
}

/// Whether a wait is explained without knowing a waker.
fn ends_by_itself(cause: Cause) -> bool {
    matches!(
        cause,
        Cause::Timer
            | Cause::Disk
            | Cause::PageFault
            | Cause::Terminal
            | Cause::Stopped
            | Cause::Kernel
    )
}
