//! Infers who ended each sleep that has no wake-up record to say so.
//!
//! A waker must have been on a CPU when it woke the sleeper, and must be able to reach what the sleeper
//! waited for. One pass over all switches in time order knows who was on a CPU. Where several threads
//! fit equally, the waker stays unknown.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use dwell_format::{Cause, Nanos, ProcessId, Span, ThreadId};

use super::family;
use super::objects::{Object, SeenWait};
use crate::profile::Profile;
use crate::timeline::{Pause, PauseKind, Timeline, Waker};

const REMEMBERED_STOPS: usize = 32;
/// How far the estimated moment of waking may be off, usually and at worst.
const USUAL_ERROR: Nanos = Nanos::from_micros(100);
const WORST_ERROR: Nanos = Nanos::from_millis(4);
/// How far the estimated end of a teardown may be off.
const TEARDOWN_ERROR: Nanos = Nanos::from_millis(10);
/// A relative time-out starts a little before the switch does.
const TIMER_HEAD_START: Nanos = Nanos::from_micros(50);
/// The list of a channel's peers may be this much older than its time says.
const PEER_LIST_AGE: Nanos = Nanos::from_millis(25);
const FINISHING_TIME: Nanos = Nanos::from_millis(1);
/// The nearest turns are among the first in their heap.
const MAX_LOOK_AHEAD: usize = 64;
const MAX_GENERATIONS: usize = 8;

/// A thread that is on a CPU, or lately was.
#[derive(Clone, Copy)]
struct Candidate {
    thread: ThreadId,
    ran_until: Nanos,
    /// Whether it slept or exited, as opposed to being preempted.
    stopped_by_itself: bool,
}

pub(crate) fn infer(profile: &mut Profile) {
    let mut running: Vec<ThreadId> = Vec::new();
    let mut stopped: VecDeque<Candidate> = VecDeque::new();
    // Each thread's next turn: an even number starts a run, and an odd one ends it. Stops go first.
    let starts = profile.threads.iter().filter(|thread| !thread.life.is_empty());
    let mut turns: BinaryHeap<_> =
        starts.map(|thread| Reverse((thread.life.start, true, thread.id, 0_usize))).collect();
    while let Some(Reverse((time, starts_running, id, turn))) = turns.pop() {
        let thread = profile.thread(id);
        let next_pause = thread.pauses.get(turn / 2).copied();
        if !starts_running {
            running.retain(|&other| other != id);
            stopped.retain(|other| other.thread != id);
            stopped.truncate(REMEMBERED_STOPS);
            if next_pause.is_none_or(|pause| pause.kind != PauseKind::Born) {
                let stopped_by_itself =
                    next_pause.is_none_or(|pause| pause.kind == PauseKind::Asleep);
                stopped.push_front(Candidate { thread: id, ran_until: time, stopped_by_itself });
            }
            turns.extend(next_pause.map(|pause| Reverse((pause.end, true, id, turn + 1))));
            continue;
        }
        turns.push(Reverse((
            next_pause.map_or(thread.life.end, |pause| pause.start),
            false,
            id,
            turn + 1,
        )));
        if let Some(index) = (turn / 2).checked_sub(1)
            && let pause = thread.pauses[index]
            && pause.kind == PauseKind::Asleep
            && pause.is_finished
            && matches!(pause.waker, Waker::Unknown | Waker::Interrupt)
        {
            let on_cpu = running.iter().map(|&thread| Candidate {
                thread,
                ran_until: time,
                stopped_by_itself: false,
            });
            let lately = stopped
                .iter()
                .copied()
                .take_while(|other| other.ran_until >= pause.start.max(pause.ready - WORST_ERROR));
            // Where times are estimates, the waker's run may have been placed just after the wake-up.
            let is_soon = |&&Reverse((start, starts_running, other, turn)): &&Reverse<(
                Nanos,
                bool,
                ThreadId,
                usize,
            )>| {
                starts_running
                    && start < time + profile.timing_error()
                    && !needs_waker(profile, other, turn)
            };
            let soon = turns
                .iter()
                .take(if profile.is_polled() { MAX_LOOK_AHEAD } else { 0 })
                .filter(is_soon);
            let soon = Vec::from_iter(soon.map(|&Reverse((start, _, thread, _))| Candidate {
                thread,
                ran_until: start,
                stopped_by_itself: true,
            }));
            let candidates = on_cpu
                .chain(soon.iter().copied())
                .chain(lately.filter(|other| {
                    !running.contains(&other.thread)
                        && soon.iter().all(|soon| soon.thread != other.thread)
                }))
                .filter(|other| {
                    other.thread != id && !is_only_dying(profile, other.thread, pause.start)
                });
            let waker = Sleep { profile, thread, pause: &pause, wait: profile.wait_of(&pause) }
                .waker(candidates);
            let pause = &mut profile.threads[id.index()].pauses[index];
            // A thread found behind an interrupt is an inference like any other.
            (pause.waker, pause.has_wakeup) =
                (waker, pause.has_wakeup && !matches!(waker, Waker::Thread(_)));
        }
        running.push(id);
    }
}

/// Polling can place the brief run in which a sleeper dies with its process before the exit that caused it.
fn is_only_dying(profile: &Profile, id: ThreadId, since: Nanos) -> bool {
    let thread = profile.thread(id);
    let ender =
        profile.family.of(thread.process).ender.filter(|&ender| profile.is_polled() && ender != id);
    let last_sleep = || thread.pauses.iter().rposition(|pause| pause.kind == PauseKind::Asleep);
    ender.and_then(|ender| profile.thread(ender).exit.zip(last_sleep())).is_some_and(
        |(end, index)| {
            let pause = &thread.pauses[index];
            pause.start <= since
                && pause.end + profile.timing_error() >= end
                && needs_waker(profile, id, 2 * index + 2)
        },
    )
}

/// Whether the sleep before this turn is one that only another thread can end.
fn needs_waker(profile: &Profile, thread: ThreadId, turn: usize) -> bool {
    let pause =
        (turn / 2).checked_sub(1).and_then(|index| profile.thread(thread).pauses.get(index));
    pause.and_then(|pause| profile.wait_of(pause)).is_some_and(|wait| {
        wait.timeout.is_none()
            && matches!(wait.cause, Cause::Futex | Cause::Mutex | Cause::RwLock | Cause::Condition)
    })
}

struct Sleep<'a> {
    profile: &'a Profile,
    thread: &'a Timeline,
    pause: &'a Pause,
    wait: Option<&'a SeenWait>,
}

impl Sleep<'_> {
    fn waker(&self, candidates: impl Iterator<Item = Candidate>) -> Waker {
        let cause = self.wait.map_or(Cause::Unknown, |wait| wait.cause);
        let is_seen = self.wait.is_some() && !self.pause.is_stand_in;
        let timeout = self.wait.and_then(|wait| wait.timeout);
        let has_expired = timeout.map(|timeout| {
            self.pause.start + timeout
                <= self.pause.end + TIMER_HEAD_START + self.profile.timing_error()
        });
        if has_expired == Some(true)
            || cause == Cause::Timer && !(is_seen && has_expired == Some(false))
        {
            return Waker::Timer;
        } else if matches!(cause, Cause::Disk | Cause::PageFault) {
            return Waker::Device;
        }
        // Loopback traffic wakes its receiver from a soft interrupt, on the sender's behalf.
        let may_be_network = matches!(cause, Cause::Socket | Cause::Poll);
        if self.pause.waker == Waker::Interrupt && !may_be_network {
            return Waker::Interrupt;
        }
        // Where wake-ups are recorded, only those of a thread that is past its exit record are missing.
        let may_be_anyone = !self.profile.setup.exact_wakeups
            || self.pause.waker == Waker::Interrupt
            || cause == Cause::Socket;
        let candidates = candidates.filter(|other| {
            may_be_anyone
                || self.profile.thread(other.thread).exit.is_some_and(|exit| exit <= self.pause.end)
        });
        let object =
            self.wait.and_then(|wait| wait.object).map(|object| self.profile.objects.get(object));
        let target = self.wait.and_then(|wait| wait.target).filter(|_| is_seen);
        let waker = match cause {
            Cause::Join => self.joined_thread(target).or_else(|| self.ender_among(candidates)),
            Cause::ChildExit if is_seen => {
                self.ended_child(target).or_else(|| self.ender_among(candidates))
            }
            Cause::ChildExit | Cause::ChildExec | Cause::Unknown => self
                .ended_child(None)
                .or_else(|| self.executed_child())
                .or_else(|| self.joined_thread(None)),
            Cause::Futex | Cause::Mutex | Cause::RwLock | Cause::Condition | Cause::KernelLock => {
                self.best_of(candidates, |other| self.claim_to_futex(other, object))
            }
            Cause::Pipe | Cause::Socket | Cause::EventFd => {
                self.best_of(candidates, |other| self.claim_to_channel(other, object?))
            }
            // A child's exit ends these through SIGCHLD.
            Cause::Poll | Cause::Signal => self
                .best_of(candidates, |other| self.claim_to_channel(other, object?))
                .or_else(|| self.ended_child(None)),
            Cause::Timer => self.ender_among(candidates),
            _ => None,
        };
        waker.map_or(self.pause.waker, Waker::Thread)
    }

    fn joined_thread(&self, target: Option<ThreadId>) -> Option<ThreadId> {
        let span =
            Span::new(self.pause.start - USUAL_ERROR, self.pause.end + self.profile.timing_error());
        match target {
            Some(target) => {
                self.profile.thread(target).exit.filter(|&exit| exit <= span.end).map(|_| target)
            }
            None => {
                let exits = &self.profile.family.of(self.thread.process).exits;
                family::during(
                    exits,
                    Span::new(span.start.max(self.pause.ready - WORST_ERROR), span.end),
                )
                .last()
                .map(|&(_, thread)| thread)
            }
        }
    }

    fn ended_child(&self, target: Option<ThreadId>) -> Option<ThreadId> {
        let (profile, pause) = (self.profile, self.pause);
        let has_exited = |thread: &ThreadId| {
            profile
                .thread(*thread)
                .exit
                .is_some_and(|exit| exit <= pause.end + profile.timing_error())
        };
        if let Some(target) = target {
            return profile.family.of(profile.thread(target).process).last.filter(has_exited);
        }
        let span = Span::new(
            (pause.start - USUAL_ERROR).max(pause.ready - TEARDOWN_ERROR),
            pause.end + TEARDOWN_ERROR,
        );
        let ends = family::during(&profile.family.of(self.thread.process).child_ends, span);
        // A child that exited long before the sleep began, and is just slow to go, is still a candidate.
        ends.iter()
            .filter(|(_, thread)| has_exited(thread))
            .min_by_key(|(end, _)| end.0.abs_diff(pause.ready.0))
            .map(|&(_, thread)| thread)
    }

    /// The parent of a `vfork` goes on just before the child's exec is recorded.
    fn executed_child(&self) -> Option<ThreadId> {
        let execs = family::during(
            &self.profile.family.of(self.thread.process).child_execs,
            Span::new(self.pause.start, self.pause.end + WORST_ERROR),
        );
        let is_own = |child: &ThreadId| {
            let child = &self.profile.definitions[*child];
            child.creator == Some(self.thread.id)
                && self.thread.running_in(Span::new(child.start, self.pause.start)) < WORST_ERROR
                && child.start <= self.pause.start
        };
        execs.iter().map(|&(_, child)| child).find(is_own)
    }

    /// The thread whose exit ended the whole process, if that is what cut this sleep short.
    fn ender_among(&self, candidates: impl Iterator<Item = Candidate>) -> Option<ThreadId> {
        let exits_with_sleeper = |thread: &Timeline| {
            thread.process == self.thread.process
                && thread
                    .exit
                    .is_some_and(|exit| exit.0.abs_diff(self.pause.ready.0) <= WORST_ERROR.0)
        };
        self.best_of(candidates, |other| exits_with_sleeper(other).then_some(0))
            .filter(|_| exits_with_sleeper(self.thread))
    }

    fn claim_to_futex(&self, other: &Timeline, object: Option<&Object>) -> Option<u8> {
        let last_owner =
            object.and_then(|object| family::during(&object.owners, self.pause.asleep()).last());
        match object {
            _ if last_owner.is_some_and(|&(_, owner)| owner == other.id) => Some(2),
            _ if other.process != self.thread.process => None,
            Some(object) if object.waiters.contains(&other.id) => Some(1),
            _ => Some(0),
        }
    }

    /// Another process comes before the sleeper's own, which often holds both ends without using them.
    fn claim_to_channel(&self, other: &Timeline, channel: &Object) -> Option<u8> {
        if channel.peers.contains_key(&other.process) {
            return Some(if other.process == self.thread.process { 0 } else { 2 });
        }
        let parent = |process: &ProcessId| self.profile.definitions[*process].parent;
        let birth = self.profile.family.of(other.process).birth;
        let mut ancestors =
            std::iter::successors(parent(&other.process), parent).take(MAX_GENERATIONS);
        let inherits = ancestors.any(|ancestor| {
            channel.peers.get(&ancestor).is_some_and(|&since| birth + PEER_LIST_AGE >= since)
        });
        (inherits && other.process != self.thread.process).then_some(1)
    }

    /// Ranks first by the claim to the object, and then by timing: best is a thread that stopped by itself
    /// just as the sleeper woke, and worst one that seems to have stopped too early.
    fn best_of(
        &self,
        candidates: impl Iterator<Item = Candidate>,
        claim: impl Fn(&Timeline) -> Option<u8>,
    ) -> Option<ThreadId> {
        let (mut best, mut is_tied) = (None, false);
        for candidate in candidates {
            let Some(claim) = claim(self.profile.thread(candidate.thread)) else { continue };
            let is_in_time = candidate.ran_until + USUAL_ERROR.max(self.profile.timing_error())
                >= self.pause.ready;
            let closeness = (candidate.stopped_by_itself || !is_in_time)
                .then(|| Reverse(candidate.ran_until.0.abs_diff(self.pause.ready.0)));
            // Of threads that are finishing together, the last one wakes whoever waits for them all.
            let exit = self
                .profile
                .thread(candidate.thread)
                .exit
                .filter(|exit| exit.0.abs_diff(self.pause.ready.0) <= FINISHING_TIME.0);
            let rank = (is_in_time && claim > 0, claim, is_in_time, closeness, exit);
            match best {
                Some((best_rank, _)) if rank < best_rank => {}
                Some((best_rank, _)) if rank == best_rank => is_tied = true,
                _ => (best, is_tied) = (Some((rank, candidate.thread)), false),
            }
        }
        best.filter(|_| !is_tied).map(|(_, thread)| thread)
    }
}
