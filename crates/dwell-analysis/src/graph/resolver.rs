//! Infers who ended a sleep that has no wake-up record to say so.
//!
//! A waker must have been on a CPU when it woke the sleeper, and must be able to reach what the sleeper waited for.
//! Where several threads fit equally, one of them is only suspected, unless they all run the same code.

use std::cmp::Reverse;

use dwell_format::{Cause, Duty, Nanos, ProcessId, Span, ThreadId};

use super::edge::{Edge, EdgeKind, Evidence};
use super::rests::are_related;
use super::teams::Teams;
use crate::family;
use crate::objects::{Object, SeenWait, is_lock};
use crate::pause::{Pause, Waker};
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// How far the estimated moment of waking may be off, usually and at worst.
const USUAL_ERROR: Nanos = Nanos::from_micros(100);
pub(super) const WORST_ERROR: Nanos = Nanos::from_millis(4);
/// How far the estimated end of a teardown may be off.
const TEARDOWN_ERROR: Nanos = Nanos::from_millis(10);
/// A relative time-out starts a little before the switch does.
const TIMER_HEAD_START: Nanos = Nanos::from_micros(50);
/// The list of a channel's peers may be this much older than its time says.
const PEER_LIST_AGE: Nanos = Nanos::from_millis(25);
/// A thread wakes its joiner on its way out, up to this far from the record of its exit.
const FINISHING_TIME: Nanos = Nanos::from_millis(1);
const MAX_GENERATIONS: usize = 8;
const NEARBY_PAUSES: usize = 16;
const LIKELY_BY_CHANCE: f64 = 0.03;
/// Of the waits that really are for a timer's thread, at most one in this many is that much briefer than the timer.
const PASSING_RATIO: u64 = 10;

/// A thread that is on a CPU, or lately was.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub(super) thread: ThreadId,
    pub(super) ran_until: Nanos,
    /// Whether it slept or exited, as opposed to being preempted.
    pub(super) stopped_by_itself: bool,
}

/// How well a candidate fits. Each field counts only where those before it are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_timely_claim: bool,
    claim: u8,
    is_plausible: bool,
    is_in_time: bool,
    stops: bool,
    is_no_chance: bool,
    closeness: Option<Reverse<u64>>,
    exit: Option<Nanos>,
    affinity: (bool, bool, u32),
}

pub(super) struct Sleep<'a> {
    timelines: &'a Timelines,
    teams: &'a Teams,
    thread: &'a Timeline,
    pause: &'a Pause,
    /// Absent for one that only borrows another's.
    wait: Option<&'a SeenWait>,
}

fn inferred(thread: ThreadId) -> Edge {
    Edge::new(Waker::Thread(thread), Evidence::Inferred)
}

impl<'a> Sleep<'a> {
    pub(super) fn new(
        timelines: &'a Timelines,
        teams: &'a Teams,
        thread: &'a Timeline,
        pause: &'a Pause,
    ) -> Self {
        Self { timelines, teams, thread, pause, wait: timelines.known_wait(pause) }
    }

    pub(super) fn edge(&self, candidates: impl FnOnce() -> Vec<Candidate>) -> Edge {
        let recorded = self.pause.recorded_waker().map(|waker| Edge::new(waker, Evidence::Seen));
        let mut edge = match self.pause.recorded_waker() {
            None | Some(Waker::Interrupt) if self.pause.is_finished => {
                self.infer(candidates).or(recorded)
            }
            _ => recorded,
        }
        .unwrap_or(Edge::UNKNOWN);
        if self.wait.is_some_and(|wait| is_lock(wait.cause)) {
            edge.kind = EdgeKind::Lock;
        }
        edge
    }

    fn infer(&self, candidates: impl FnOnce() -> Vec<Candidate>) -> Option<Edge> {
        let (timelines, pause) = (self.timelines, self.pause);
        let (cause, seen) =
            (self.wait.map_or(Cause::Unknown, |wait| wait.cause), timelines.seen_wait(pause));
        let has_expired = self.wait.and_then(|wait| wait.timeout).map(|timeout| {
            pause.start + timeout <= pause.end + TIMER_HEAD_START + timelines.timing_error()
        });
        let is_cut_short = seen.is_some() && has_expired == Some(false);
        let is_interrupt = pause.recorded_waker() == Some(Waker::Interrupt);
        if let Some(child) = self.ended_just_then().filter(|_| seen.is_none() && !is_interrupt) {
            return Some(inferred(child));
        } else if let Some(holder) =
            self.holder().filter(|_| is_interrupt && has_expired.is_none() || self.waits_again())
        {
            // A waiter that only woke to ask again has still been waiting for the holder.
            return Some(inferred(holder));
        } else if has_expired == Some(true) || cause == Cause::Timer && !is_cut_short {
            return Some(Edge::new(Waker::Timer, Evidence::Inferred));
        } else if matches!(cause, Cause::Disk | Cause::PageFault) {
            return Some(Edge::new(Waker::Device, Evidence::Inferred));
        } else if is_interrupt && !matches!(cause, Cause::Socket | Cause::Poll) {
            // Only loopback traffic wakes its receiver from an interrupt on a thread's behalf.
            return None;
        }
        let mut candidates = candidates();
        // Where wake-ups are recorded, only those of a thread that is past its exit record are missing.
        if timelines.setup.exact_wakeups && !is_interrupt && cause != Cause::Socket {
            candidates.retain(|other| {
                timelines.thread(other.thread).exit.is_some_and(|exit| exit <= pause.end)
            });
        }
        let object =
            self.wait.and_then(|wait| wait.object).map(|object| timelines.objects.get(object));
        let target = seen.and_then(|wait| wait.target);
        let by_channel =
            || self.best_of(&candidates, |other| self.claim_to_channel(other, object?));
        let edge = match cause {
            Cause::Join => self.joined_thread(target).map(inferred),
            Cause::ChildExit if seen.is_some() => self.ended_child(target).map(inferred),
            Cause::ChildExit | Cause::ChildExec => self.relative().map(inferred),
            Cause::Unknown => self.relative().map(inferred).or_else(|| self.unseen(&candidates)),
            Cause::Futex | Cause::Mutex | Cause::RwLock | Cause::Condition | Cause::KernelLock => {
                self.best_of(&candidates, |other| self.claim_to_futex(other, object))
            }
            Cause::Pipe | Cause::EventFd => by_channel()
                .or_else(|| {
                    self.best_of(&candidates, |other| self.is_young_descendant(other).then_some(0))
                })
                .or_else(|| self.unseen(&candidates)),
            Cause::Socket => by_channel(),
            Cause::FileLock => self.best_of(&candidates, |other| {
                let has_waited = object.is_some_and(|file| file.waiters.contains(&other.id));
                has_waited.then_some(1)
            }),
            // Processes that share memory wake each other by signals.
            Cause::Poll if object.is_some_and(|set| set.duty == Duty::Signals) => {
                let by_sibling = || self.signalling_sibling(&candidates);
                self.ended_child(None).map(inferred).or_else(by_channel).or_else(by_sibling)
            }
            // A child's exit ends these through SIGCHLD.
            Cause::Poll | Cause::Signal => {
                by_channel().or_else(|| self.ended_child(None).map(inferred))
            }
            _ => None,
        };
        edge.or_else(|| self.killer(&candidates))
    }

    /// The last that was seen to hold the awaited lock during the sleep.
    fn holder(&self) -> Option<ThreadId> {
        let lock = self.timelines.objects.get(self.wait.filter(|it| is_lock(it.cause))?.object?);
        let owners = family::during(&lock.owners, self.pause.asleep()).iter();
        owners.map(|&(_, owner)| owner).rfind(|&owner| owner != self.thread.id)
    }

    /// Whether the thread goes straight back to sleep for the same thing.
    fn waits_again(&self) -> bool {
        let soon = Span::new(self.pause.end, self.pause.end + USUAL_ERROR);
        let next =
            self.thread.pauses_in(soon).iter().find(|it| it.is_sleep() && soon.contains(it.start));
        let object = next.and_then(|next| self.timelines.known_wait(next)?.object);
        object.is_some() && object == self.wait.and_then(|wait| wait.object)
    }

    /// A thread of its own making whose exit falls into the sleep. That is an observation, and goes before a stand-in's cause.
    fn ended_just_then(&self) -> Option<ThreadId> {
        let exits = &self.timelines.family.of(self.thread.process).exits;
        let may_expire =
            self.wait.is_some_and(|wait| wait.timeout.is_some() || wait.cause == Cause::Timer);
        let error = if may_expire { USUAL_ERROR.times(3) } else { WORST_ERROR };
        let span = Span::new(self.pause.start.max(self.pause.ready - error), self.pause.end);
        let is_own =
            |other: &ThreadId| self.timelines.definitions[*other].creator == Some(self.thread.id);
        family::during(exits, span).iter().map(|&(_, other)| other).rfind(is_own)
    }

    fn relative(&self) -> Option<ThreadId> {
        self.ended_child(None)
            .or_else(|| self.executed_child())
            .or_else(|| self.joined_thread(None))
    }

    /// Without knowing what was waited for, only timing is left: a thread that stops just as the sleeper wakes has
    /// handed over to it. One that merely ran then is suspected, unless like sleeps were for a timer or the disk.
    fn unseen(&self, candidates: &[Candidate]) -> Option<Edge> {
        let like = self.timelines.likely_wait(self.pause);
        if like
            .is_some_and(|wait| wait.timeout.is_some() || !super::edge::needs_a_thread(wait.cause))
        {
            return None;
        }
        let is_related = |other: &Timeline| are_related(self.timelines, self.thread.id, other.id);
        let mut edge = self.best_of(candidates, |other| is_related(other).then_some(0))?;
        let hands_over = |other: &Candidate| {
            Some(other.thread) == edge.likely_thread()
                && other.ran_until.0.abs_diff(self.pause.ready.0) <= USUAL_ERROR.0
                && (other.stopped_by_itself || self.stops_soon(other.thread))
        };
        if !candidates.iter().any(hands_over) {
            edge.evidence = Evidence::Suspected;
        }
        Some(edge)
    }

    /// Whether a thread that is still on its CPU is about to sleep or exit.
    fn stops_soon(&self, other: ThreadId) -> bool {
        let (other, soon) =
            (self.timelines.thread(other), Span::new(self.pause.end, self.pause.end + USUAL_ERROR));
        other.exit.is_some_and(|exit| soon.contains(exit))
            || other
                .pauses_in(soon)
                .iter()
                .any(|pause| pause.is_sleep() && soon.contains(pause.start))
    }

    fn joined_thread(&self, target: Option<ThreadId>) -> Option<ThreadId> {
        let span = Span::new(
            self.pause.start - USUAL_ERROR,
            self.pause.end + self.timelines.timing_error(),
        );
        match target {
            Some(target) => {
                self.timelines.thread(target).exit.filter(|&exit| exit <= span.end).map(|_| target)
            }
            None => {
                let exits = &self.timelines.family.of(self.thread.process).exits;
                family::during(
                    exits,
                    Span::new(span.start.max(self.pause.ready - WORST_ERROR), span.end),
                )
                .iter()
                .map(|&(_, thread)| thread)
                // Where times are coarse, the joiner's own exit can be near enough.
                .rfind(|&thread| thread != self.thread.id)
            }
        }
    }

    fn ended_child(&self, target: Option<ThreadId>) -> Option<ThreadId> {
        let (timelines, pause) = (self.timelines, self.pause);
        let has_exited = |thread: &ThreadId| {
            timelines
                .thread(*thread)
                .exit
                .is_some_and(|exit| exit <= pause.end + timelines.timing_error())
        };
        if let Some(target) = target {
            return timelines.family.of(timelines.thread(target).process).last.filter(has_exited);
        }
        let span = Span::new(
            (pause.start - USUAL_ERROR).max(pause.ready - TEARDOWN_ERROR),
            pause.end + TEARDOWN_ERROR,
        );
        let ends = family::during(&timelines.family.of(self.thread.process).child_ends, span);
        // A child that exited long before the sleep began, and is just slow to go, is still a candidate.
        // Where times are coarse, so would be one that the sleeper started only after it woke.
        let is_later = |thread: ThreadId| {
            let child = &timelines.definitions[thread];
            child.creator == Some(self.thread.id) && child.start > pause.start + WORST_ERROR
        };
        ends.iter()
            .filter(|&&(_, thread)| has_exited(&thread) && !is_later(thread))
            .min_by_key(|(end, _)| end.0.abs_diff(pause.ready.0))
            .map(|&(_, thread)| thread)
    }

    /// The parent of a `vfork` goes on just before the child's exec is recorded.
    fn executed_child(&self) -> Option<ThreadId> {
        let execs = family::during(
            &self.timelines.family.of(self.thread.process).child_execs,
            Span::new(self.pause.start, self.pause.end + WORST_ERROR),
        );
        let is_own = |child: &ThreadId| {
            let child = &self.timelines.definitions[*child];
            child.creator == Some(self.thread.id)
                && self.thread.running_in(Span::new(child.start, self.pause.start)) < WORST_ERROR
                && child.start <= self.pause.start
        };
        execs.iter().map(|&(_, child)| child).find(is_own)
    }

    /// If the sleeper only woke to die: the thread that ended its process or executed in it, or else the parent that killed it.
    fn killer(&self, candidates: &[Candidate]) -> Option<Edge> {
        let dies_then = |thread: &Timeline| {
            thread.exit.is_some_and(|exit| exit.0.abs_diff(self.pause.ready.0) <= WORST_ERROR.0)
        };
        let is_last_sleep =
            || self.thread.sleeps().next_back().is_some_and(|last| last.start == self.pause.start);
        let parent = self.timelines.definitions[self.thread.process].parent;
        let soon = Span::new(self.pause.start, self.pause.end + TEARDOWN_ERROR);
        let execs = &self.timelines.family.of(self.thread.process).execs;
        let is_replaced = || execs.iter().any(|&time| soon.contains(time));
        let claim = |other: &Timeline| match other.process {
            process if process == self.thread.process && is_replaced() => {
                Some(if dies_then(other) { 1 } else { 2 })
            }
            process if process == self.thread.process => dies_then(other).then_some(1),
            process => (Some(process) == parent).then_some(0),
        };
        (dies_then(self.thread) && is_last_sleep()).then(|| self.best_of(candidates, claim))?
    }

    /// A lock is released by a thread that may itself wait for it. A pool's threads are not woken by each other.
    fn claim_to_futex(&self, other: &Timeline, object: Option<&Object>) -> Option<u8> {
        let last_owner =
            object.and_then(|object| family::during(&object.owners, self.pause.asleep()).last());
        let is_for_lock = self.wait.is_some_and(|wait| is_lock(wait.cause));
        match object {
            _ if last_owner.is_some_and(|&(_, owner)| owner == other.id) => Some(2),
            _ if other.process != self.thread.process => None,
            _ if !is_for_lock && self.is_on_its_round(other) => None,
            Some(object) if is_for_lock && object.waiters.contains(&other.id) => Some(1),
            _ => Some(0),
        }
    }

    /// The sleeps before and after the run that a thread was in at the wake-up, each only if it was on a timer.
    fn timers_beside<'t>(&self, other: &'t Timeline) -> [Option<&'t Pause>; 2] {
        let (past, future) = other.pauses.split_at(
            other.pauses.partition_point(|pause| pause.start < self.pause.ready - USUAL_ERROR),
        );
        let is_timed = |sleep: &&Pause| {
            let wait = self.timelines.likely_wait(sleep);
            wait.is_some_and(|wait| {
                wait.cause == Cause::Timer
                    || wait
                        .timeout
                        .is_some_and(|timeout| timeout <= sleep.length() + TIMER_HEAD_START)
            })
        };
        let is_rest = |pause: &&Pause| {
            pause.is_sleep()
                && !self.timelines.likely_wait(pause).is_some_and(|wait| is_lock(wait.cause))
        };
        let before = past.iter().rev().take(NEARBY_PAUSES).find(is_rest).filter(is_timed);
        let after = future.iter().take(NEARBY_PAUSES).find(is_rest).filter(is_timed);
        [before, after]
    }

    fn timers_around<'t>(&self, other: &'t Timeline) -> Option<(&'t Pause, &'t Pause)> {
        let [before, after] = self.timers_beside(other);
        before.zip(after)
    }

    /// Whether it is a virtual machine's own thread, which its timer has woken. The program waits for no such round.
    fn is_on_its_round(&self, other: &Timeline) -> bool {
        let [own, others] = [self.thread, other].map(|it| self.timelines.is_housekeeper(it.id));
        others && !own && self.timers_beside(other)[0].is_some()
    }

    /// Whether a long timer has only just woken a thread. Whoever waits for such a one seldom comes so late.
    fn is_passing(&self, other: &Timeline) -> bool {
        self.timers_beside(other)[0].is_some_and(|timer| {
            let since = Span::new(timer.end, self.pause.end);
            self.pause.length().max(other.awake_in(since)).times(PASSING_RATIO) < timer.length()
        })
    }

    /// Whether a thread runs so often between timers that it would be on a CPU at any wake-up by chance.
    fn is_ticking(&self, other: &Timeline) -> bool {
        self.timers_around(other).is_some_and(|(before, after)| {
            let awake = other.awake_in(Span::new(before.end, after.start));
            (awake + USUAL_ERROR.times(2)).share_of(after.start - before.start) > LIKELY_BY_CHANCE
        })
    }

    /// Between threads that fit equally: first one that deals with others at all, then one that is no fellow waiter, and
    /// then one whose calls are most like the sleeper's.
    fn affinity(&self, other: &Timeline) -> (bool, bool, u32) {
        let symbols = &self.timelines.symbols;
        let object =
            self.wait.and_then(|wait| wait.object).map(|object| self.timelines.objects.get(object));
        let sample = other.samples_in(Span::new(Nanos::ZERO, self.pause.end)).last();
        let paths = self
            .wait
            .zip(sample)
            .map(|(wait, sample)| [wait.stack, sample.stack].map(|stack| symbols.call_path(stack)));
        let depth = paths.map_or(0, |[own, others]| {
            symbols.call_paths().depth(symbols.call_paths().common(own, others))
        });
        let (first, last) = (
            other.pauses.iter().take(NEARBY_PAUSES),
            other.pauses.iter().rev().take(NEARBY_PAUSES),
        );
        let ever_sleeps = first.chain(last).any(Pause::is_sleep);
        (ever_sleeps, object.is_none_or(|object| !object.waiters.contains(&other.id)), depth)
    }

    /// Only timing speaks for a sibling. That is too little for one on a timer, if another was there as well.
    fn signalling_sibling(&self, candidates: &[Candidate]) -> Option<Edge> {
        let mut edge = self.best_of(candidates, |other| self.is_sibling(other).then_some(0))?;
        let best = self.timelines.thread(edge.likely_thread()?);
        let is_rival = |other: &Candidate| {
            other.thread != best.id
                && other.ran_until + USUAL_ERROR >= self.pause.ready
                && self.is_sibling(self.timelines.thread(other.thread))
        };
        if self.timers_around(best).is_some() && candidates.iter().any(is_rival) {
            edge.evidence = Evidence::Suspected;
        }
        Some(edge)
    }

    /// Whether it is of another process of the same program.
    fn is_sibling(&self, other: &Timeline) -> bool {
        let program = |thread: &Timeline| thread.epoch_at(self.pause.ready)?.process_name;
        other.process != self.thread.process && program(other) == program(self.thread)
    }

    /// Such a process may hold the far end, and be gone before the recorder has listed it.
    fn is_young_descendant(&self, other: &Timeline) -> bool {
        self.pause.end - self.timelines.family.of(other.process).birth <= PEER_LIST_AGE.times(2)
            && self.ancestors(other.process).any(|ancestor| ancestor == self.thread.process)
    }

    fn ancestors(&self, process: ProcessId) -> impl Iterator<Item = ProcessId> {
        let parent = |process: &ProcessId| self.timelines.definitions[*process].parent;
        std::iter::successors(parent(&process), parent).take(MAX_GENERATIONS)
    }

    /// Another process comes before the sleeper's own, which often holds both ends without using them.
    fn claim_to_channel(&self, other: &Timeline, channel: &Object) -> Option<u8> {
        if channel.peers.contains_key(&other.process) {
            return Some(if other.process == self.thread.process { 0 } else { 2 });
        }
        let birth = self.timelines.family.of(other.process).birth;
        let inherits = self.ancestors(other.process).any(|ancestor| {
            channel.peers.get(&ancestor).is_some_and(|&since| birth + PEER_LIST_AGE >= since)
        });
        (inherits && other.process != self.thread.process).then_some(1)
    }

    /// Ranks first by the claim to the object, and then by timing: best is a thread that stopped by itself
    /// just as the sleeper woke, and worst one that seems to have stopped too early, or only just woke itself.
    /// One that is merely passing gives way to any other that stopped.
    fn best_of(
        &self,
        candidates: &[Candidate],
        claim: impl Fn(&Timeline) -> Option<u8>,
    ) -> Option<Edge> {
        let (timelines, ready) = (self.timelines, self.pause.ready);
        let claims = || {
            candidates.iter().filter_map(|candidate| {
                Some((candidate, claim(timelines.thread(candidate.thread))?))
            })
        };
        if claims().count() == 1 {
            return claims().next().map(|(only, _)| inferred(only.thread));
        }
        let rank = |(candidate, claim): (&Candidate, u8)| {
            let other = timelines.thread(candidate.thread);
            let error = USUAL_ERROR.max(timelines.timing_error());
            let is_in_time = candidate.ran_until + error >= ready;
            let was_waiting =
                other.pauses_in(Span::new(ready - error, self.pause.end)).iter().any(|pause| {
                    pause.is_sleep()
                        && pause.start + error < ready
                        && self.timelines.site_of(pause) == self.timelines.site_of(self.pause)
                });
            let has_stopped = candidate.stopped_by_itself || !is_in_time;
            let closeness = has_stopped.then(|| Reverse(candidate.ran_until.0.abs_diff(ready.0)));
            // Of threads that are finishing together, the last one wakes whoever waits for them all.
            let is_before_own = |exit: &Nanos| self.thread.exit.is_none_or(|own| *exit <= own);
            let exit = other
                .exit
                .filter(|exit| exit.0.abs_diff(ready.0) <= FINISHING_TIME.0 && is_before_own(exit));
            let stops = has_stopped || self.stops_soon(other.id);
            let is_ticking = self.is_ticking(other);
            let is_plausible = claim > 0 || !was_waiting && !is_ticking;
            // A claim to a channel is the whole process's, and says nothing for a thread that is always about.
            let is_by_chance = is_ticking && !self.wait.is_some_and(|wait| is_lock(wait.cause));
            let rank = Rank {
                has_timely_claim: is_in_time && claim > 0,
                claim,
                is_plausible,
                is_in_time,
                stops,
                is_no_chance: !is_by_chance,
                closeness,
                exit,
                affinity: self.affinity(other),
            };
            (rank, other.id)
        };
        let mut ranked = Vec::from_iter(claims().map(rank));
        let is_passing = |other: ThreadId| self.is_passing(timelines.thread(other));
        let handing_over = ranked
            .iter()
            .filter(|&&(rank, other)| rank.is_in_time && rank.stops && !is_passing(other));
        if let Some(claim) = handing_over.map(|(rank, _)| rank.claim).max() {
            ranked.retain(|&(rank, other)| rank.claim > claim || !is_passing(other));
        }
        let &(best, thread) = ranked.iter().max()?;
        let mut equals = ranked.iter().filter(|&&(rank, other)| rank == best && other != thread);
        let is_clear = equals.all(|&(_, other)| self.teams.are_mates(thread, other));
        Some(Edge::new(
            Waker::Thread(thread),
            if is_clear { Evidence::Inferred } else { Evidence::Suspected },
        ))
    }
}
