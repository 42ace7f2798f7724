//! Finds the threads that are woken very often for very little, and those that wake them.

use std::collections::BTreeMap;

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::context::{Context, Stacks};
use crate::pause::Waker;
use crate::selection::Window;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge, Slice};
use crate::views::place::Place;
use crate::views::waits;
use crate::what_if::Scenario;
use crate::{objects, parallel};

const LEAST_WAKEUPS: u64 = 500;
/// A thread that sleeps less than this mostly finds work waiting, and batching would gain it little.
const LEAST_ASLEEP_SHARE: f64 = 0.15;
/// With more work for each wake-up, the microseconds of waking do not matter.
const LONGEST_WORK: Nanos = Nanos::from_millis(1);
/// A thread that gets this much data for each wake-up, as from a pipe's buffer, has it in batches already.
const BATCH_BYTES: u64 = 2048;
/// The most that a wake-up costs, in the kernel and in waiting for the CPU. Anything more has another cause.
const DEAREST_WAKEUP: Nanos = Nanos::from_micros(15);
const LONGEST_DELAY: Nanos = Nanos::from_micros(50);
/// Parts of the names of the functions that make a system call to wake somebody.
const WAKING_FUNCTIONS: [&str; 9] = [
    "write",
    "send",
    "futex_wake",
    "cond_signal",
    "cond_broadcast",
    "sem_post",
    "notify_",
    "unpark",
    "syscall",
];

/// A lock inside one of these is a part of handing something over.
const CHANNEL_FUNCTIONS: [&str; 5] =
    ["pthread_cond_", "condition_variable", "Condvar", "::mpmc::", "::mpsc::"];

/// A thread that is woken often.
#[derive(Default)]
pub(super) struct Sleeper {
    pub(super) thread: ThreadId,
    pub(super) wakeups: u64,
    pub(super) running: Nanos,
    asleep: Nanos,
    /// Its waits that were seen: for anything but a lock, and for a lock. Too few are to go by their stand-ins.
    seen: [u64; 2],
    wakers: Tally<ThreadId, u64>,
    stacks: Stacks,
    channels: Tally<(Cause, Option<u32>), u64>,
}

/// Sleepers that wake each other, or that have a waker in common.
pub(super) struct WakeGroup {
    pub(super) sleepers: Vec<Sleeper>,
    /// The wakers that hardly sleep themselves. Without any, the threads take turns.
    pub(super) senders: Vec<ThreadId>,
}

pub(super) fn wake_groups(context: &Context<'_, '_>) -> Vec<WakeGroup> {
    let mut sleepers = sleepers(context);
    sort_by_key(&mut sleepers, |sleeper| std::cmp::Reverse(sleeper.wakeups));
    let known: FxHashMap<ThreadId, (&Sleeper, ThreadId)> = sleepers
        .iter()
        .filter_map(|sleeper| Some((sleeper.thread, (sleeper, sleeper.wakers.largest()?))))
        .collect();
    // Following wakers ends at a sender or in a cycle, which is known by its first thread.
    let end_of_trail = |first: &Sleeper| {
        let mut trail = vec![first.thread];
        loop {
            let (last, waker) = *known.get(trail.last()?)?;
            let waits_too = known.get(&waker).is_some_and(|(waker, _)| {
                waker.wakeups * 4 >= last.wakers.largest_first()[0].1 && waker.waits_much()
            });
            match trail.iter().position(|&seen| seen == waker) {
                _ if !waits_too => return Some((Some(waker), waker)),
                Some(first) => return Some((None, trail[first..].iter().copied().min()?)),
                None => trail.push(waker),
            }
        }
    };
    let ends: Vec<_> = sleepers.iter().map(end_of_trail).collect();
    let mut wake_groups: BTreeMap<(Option<ThreadId>, ThreadId), Vec<Sleeper>> = BTreeMap::new();
    for (sleeper, end) in sleepers.into_iter().zip(ends).filter(|(sleeper, _)| sleeper.waits_much())
    {
        if let Some(end) = end {
            wake_groups.entry(end).or_default().push(sleeper);
        }
    }
    let wake_groups = wake_groups
        .into_iter()
        .map(|((sender, _), sleepers)| WakeGroup { sleepers, senders: Vec::from_iter(sender) });
    wake_groups.filter(|wake_group| !wake_group.is_about_a_lock()).collect()
}

/// Without root, none of a thread's brief sleeps may be seen. Timing alone then seldom tells who ended them.
pub(super) fn lacks_wakers(context: &Context<'_, '_>) -> Option<&'static str> {
    let profile = context.profile;
    let is_untraced = |window: &Window| {
        let thread = profile.thread(window.thread);
        let sleeps = thread.pauses_in(window.span).iter().filter(|pause| pause.is_sleep());
        let untraced = sleeps.clone().filter(|sleep| {
            profile.likely_wait(sleep).is_none()
                && profile.edge(thread.id, sleep).waker() == Waker::Unknown
        });
        let untraced = untraced.count();
        untraced as u64 >= LEAST_WAKEUPS && 2 * untraced > sleeps.count()
    };
    (!profile.setup.exact_wakeups && context.selection.windows.iter().any(is_untraced))
        .then_some("needs root for sleeps this brief")
}

impl Sleeper {
    /// A sender that now and then meets its receiver at a lock does not.
    fn waits_much(&self) -> bool {
        self.asleep.share_of(self.asleep + self.running) >= LEAST_ASLEEP_SHARE
    }
}

fn sleepers(context: &Context<'_, '_>) -> Vec<Sleeper> {
    let (profile, mut bytes) = (context.profile, FxHashMap::<ThreadId, u64>::default());
    for count in
        profile.readings.io_counts.iter().filter(|count| context.selection.covers(count.time))
    {
        let sum = bytes.entry(count.thread).or_default();
        *sum = sum.saturating_add(count.read.max(count.written));
    }
    let is_in_channel = context.through(|function| {
        function.is_system && CHANNEL_FUNCTIONS.iter().any(|part| function.name.contains(part))
    });
    let of_thread = |windows: &[Window]| {
        let thread = profile.thread(windows[0].thread);
        if (thread.pauses.len() as u64) < LEAST_WAKEUPS {
            return None;
        }
        let mut sleeper = Sleeper {
            thread: thread.id,
            running: windows.iter().map(|window| thread.running_in(window.span)).sum(),
            ..Sleeper::default()
        };
        let pauses = windows.iter().flat_map(|window| thread.pauses_in(window.span));
        // In a thread that was seen to wait for the disk, a wait with no known waker may be one more.
        let uses_disk = pauses
            .clone()
            .filter_map(|pause| profile.likely_wait(pause))
            .any(|wait| matches!(wait.cause, Cause::Disk | Cause::PageFault));
        let is_woken =
            |waker| matches!((waker, uses_disk), (Waker::Thread(_), _) | (Waker::Unknown, false));
        let waker_of = |pause| profile.edge(thread.id, pause).waker();
        for pause in pauses.filter(|pause| pause.is_sleep() && is_woken(waker_of(pause))) {
            let (wait, stack) = (profile.likely_wait(pause), profile.wait_stack(pause));
            let cause = wait.map_or(Cause::Unknown, |wait| wait.cause);
            if matches!(cause, Cause::ChildExit | Cause::ChildExec | Cause::Join | Cause::Overhead)
            {
                continue;
            }
            (sleeper.wakeups, sleeper.asleep) =
                (sleeper.wakeups + 1, sleeper.asleep + pause.length());
            if let Waker::Thread(waker) = waker_of(pause) {
                sleeper.wakers.add(waker, 1);
            }
            if let Some(wait) = wait.filter(|_| !pause.has_stand_in()) {
                let is_lock = objects::is_lock(cause) && !is_in_channel(stack);
                sleeper.seen[usize::from(is_lock)] += 1;
                sleeper.stacks.add(stack, Nanos(1));
                sleeper
                    .channels
                    .add((wait.cause, wait.object), u64::from(!objects::is_lock(cause)));
            }
        }
        // The counts of a thread that hardly runs are seldom read.
        let moved = sleeper
            .wakers
            .largest()
            .into_iter()
            .chain([thread.id])
            .filter_map(|side| bytes.get(&side))
            .max();
        // `splice` waits for a pipe in the kernel's own way.
        let carries_bytes = sleeper.channels.largest().is_none_or(|(cause, _)| {
            matches!(cause, Cause::Pipe | Cause::Socket | Cause::Poll | Cause::Kernel)
        });
        let is_batched = carries_bytes
            && moved.is_some_and(|&bytes| bytes / sleeper.wakeups.max(1) >= BATCH_BYTES);
        let is_brief = sleeper.running.scaled(1, sleeper.wakeups) <= LONGEST_WORK;
        (sleeper.wakeups >= LEAST_WAKEUPS && is_brief && !is_batched).then_some(sleeper)
    };
    let threads = context.selection.windows.chunk_by(|a, b| a.thread == b.thread);
    parallel::map(threads, of_thread).into_iter().flatten().collect()
}

struct FreeWakeups {
    threads: Vec<ThreadId>,
    kernel_left: f64,
}

impl Scenario for FreeWakeups {
    fn factor(&self, thread: ThreadId, slice: &Slice<'_>) -> f64 {
        match slice.activity {
            Activity::Switch | Activity::AwaitingCpu if self.threads.contains(&thread) => 0.0,
            Activity::Kernel if self.threads.contains(&thread) => self.kernel_left,
            _ => 1.0,
        }
    }

    fn pays_for_waking(&self, thread: ThreadId) -> bool {
        !self.threads.contains(&thread)
    }
}

impl WakeGroup {
    /// Threads that queue for a busy lock also wake each other all the time.
    fn is_about_a_lock(&self) -> bool {
        let [others, locks] =
            [0, 1].map(|kind| self.sleepers.iter().map(|sleeper| sleeper.seen[kind]).sum::<u64>());
        locks > 9 * others
    }

    pub(super) fn wakeups(&self) -> u64 {
        self.sleepers.iter().map(|sleeper| sleeper.wakeups).sum()
    }

    pub(super) fn sleeping_threads(&self) -> Vec<ThreadId> {
        self.sleepers.iter().map(|sleeper| sleeper.thread).collect()
    }

    pub(super) fn threads(&self) -> Vec<ThreadId> {
        [self.sleeping_threads(), self.senders.clone()].concat()
    }

    /// The time on a CPU that a wake-up brings.
    pub(super) fn work(&self) -> Nanos {
        self.sleepers.iter().map(|sleeper| sleeper.running).sum::<Nanos>().scaled(1, self.wakeups())
    }

    /// What the path spends in these threads other than on their own code, as far as the run would be shorter without it.
    pub(super) fn cost(&self, context: &Context<'_, '_>) -> Nanos {
        let threads = self.threads();
        let own = context.path.iter().filter(|(_, part)| threads.contains(&part.thread));
        let is_delay = |activity| {
            matches!(activity, Activity::Switch | Activity::AwaitingCpu | Activity::Preempted)
        };
        let delays: Nanos = own
            .clone()
            .filter(|(_, part)| is_delay(part.activity))
            .map(|(_, part)| part.time)
            .sum();
        let in_kernel: Nanos = own
            .filter(|(_, part)| part.activity == Activity::Kernel)
            .map(|(_, part)| part.time)
            .sum();
        let waking = in_kernel.min(DEAREST_WAKEUP.times(self.wakeups()));
        let on_path = delays.min(LONGEST_DELAY.times(self.wakeups())) + waking;
        on_path.min(
            context.gain(
                &FreeWakeups { threads, kernel_left: 1.0 - waking.share_of(in_kernel) },
                on_path,
            ),
        )
    }

    /// Such as "eventfd" or "condition work_ready".
    pub(super) fn channel(&self, context: &Context<'_, '_>) -> String {
        match self.sleepers.iter().find_map(|sleeper| sleeper.channels.largest()) {
            Some((_, Some(object))) => waits::describe(context.profile, object),
            _ => "something that was too brief to be seen".to_owned(),
        }
    }

    /// Where the sleepers were seen to sleep, as `role`. If every sleep was too brief for that, where they ran.
    pub(super) fn sleepers_side(
        &self,
        context: &Context<'_, '_>,
        role: &'static str,
    ) -> (&'static str, Vec<Place>) {
        let was_seen = self.sleepers.iter().any(|sleeper| sleeper.stacks.largest().is_some());
        let of_sleeper = |sleeper: &Sleeper| {
            let mut sampled = Stacks::default();
            for sample in
                context.profile.thread(sleeper.thread).samples.iter().filter(|_| !was_seen)
            {
                sampled.add(Charge::Stack(sample.stack), Nanos(1));
            }
            context.places(if was_seen { &sleeper.stacks } else { &sampled })
        };
        let mut places: Vec<Place> = self.sleepers.iter().flat_map(of_sleeper).collect();
        let mut seen = rustc_hash::FxHashSet::default();
        places.retain(|place| seen.insert(place.function.clone()));
        (if was_seen { role } else { "running in" }, places)
    }

    /// Where wake-ups are not recorded, the wakers' samples in the C library's waking functions stand in.
    pub(super) fn waking_places(&self, context: &Context<'_, '_>) -> Vec<Place> {
        let (threads, woken, mut stacks) =
            (self.threads(), self.sleeping_threads(), Stacks::default());
        let wakers = if self.senders.is_empty() { &threads } else { &self.senders }
            .iter()
            .map(|&thread| context.profile.thread(thread));
        let recorded = wakers
            .clone()
            .flat_map(|waker| &waker.waker_stacks)
            .filter(|(thread, ..)| woken.contains(thread));
        recorded.for_each(|&(.., stack)| stacks.add(Charge::Stack(stack), Nanos(1)));
        if stacks.largest().is_none() && !self.senders.is_empty() {
            let is_waking = context.through(|function| {
                function.is_system
                    && WAKING_FUNCTIONS.iter().any(|part| function.name.contains(part))
            });
            let sampled = wakers
                .flat_map(|waker| waker.samples_in(Span::ALL))
                .map(|sample| Charge::Stack(sample.stack));
            sampled
                .filter(|&charge| is_waking(charge))
                .for_each(|charge| stacks.add(charge, Nanos(1)));
        }
        context.places(&stacks)
    }
}
