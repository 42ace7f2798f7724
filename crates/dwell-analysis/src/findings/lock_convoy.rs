//! Threads that queue for one lock.

use std::collections::BTreeMap;

use dwell_format::{Cause, Nanos, ThreadId};
use tiny_sort::stable::sort_by_key;

use super::context::{Context, Stacks};
use super::finding::{Costly, Figure, Finding, Kind, command};
use super::{thread_handoff, wakeup_storm};
use crate::attribution::Attributor;
use crate::holders::{self, Holders, Lock};
use crate::objects::SeenWait;
use crate::timeline::Activity;
use crate::what_if::Scenario;

pub(super) const NAME: &str = "lock-convoy";
pub(super) const KIND: Kind = Kind {
    name: NAME,
    least_share: 0.08,
    cost_lies_in: Costly::Switches,
    blind_spot: |_| None,
    find,
};

/// Each is played again, so only the few that were waited for most are looked at.
const MOST_LOCKS: usize = 3;

#[derive(Default)]
pub(super) struct Queue {
    pub(super) waited: Nanos,
    pub(super) waits: u64,
    pub(super) threads: Vec<ThreadId>,
    pub(super) waiters: Stacks,
    pub(super) holders: Stacks,
    held_asleep: Nanos,
    /// Without the holders that never waited.
    waiting_threads: Vec<ThreadId>,
}

/// The locks that have a key, summed by it.
pub(super) fn queues<K: Copy + Ord + std::hash::Hash>(
    context: &Context<'_, '_>,
    key: impl Fn(Lock) -> Option<K>,
) -> BTreeMap<K, Queue> {
    let (profile, mut queues) = (context.profile, BTreeMap::<K, Queue>::new());
    for (window, pause, lock, span) in holders::lock_waits(context.selection) {
        let Some(queue) = key(lock).map(|key| queues.entry(key).or_default()) else { continue };
        (queue.waited, queue.waits) = (queue.waited + span.length(), queue.waits + 1);
        queue
            .threads
            .extend((queue.threads.last() != Some(&window.thread)).then_some(window.thread));
        queue.waiters.add(profile.wait_stack(pause), span.length());
    }
    queues.retain(|_, queue| context.is_notable(queue.waited, 0.02));
    queues.values_mut().for_each(|queue| queue.waiting_threads = queue.threads.clone());
    if !queues.is_empty() {
        let mut attributor = Attributor::new(profile);
        Holders::new(profile).during_waits(context.selection, |held, stretch| {
            key(held.lock).into_iter().for_each(|key| attributor.add(key, &stretch))
        });
        attributor.finish(|key, part| {
            let Some(queue) = queues.get_mut(&key) else { return };
            queue.holders.add(part.charge, part.time);
            queue.held_asleep +=
                if part.activity == Activity::Blocked { part.time } else { Nanos::ZERO };
            queue.threads.push(part.thread);
        });
    }
    for queue in queues.values_mut() {
        queue.threads.sort_unstable();
        queue.threads.dedup();
    }
    queues
}

struct Without(Lock);

impl Scenario for Without {
    fn keeps(&self, wait: &SeenWait) -> bool {
        holders::lock_of(wait) != Some(self.0)
    }
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let mut queues =
        Vec::from_iter(queues(context, |lock| (lock.0 != Cause::KernelLock).then_some(lock)));
    sort_by_key(&mut queues, |(_, queue)| std::cmp::Reverse(queue.waited));
    let finding = |(lock, queue): (Lock, Queue)| {
        let name = lock.1.map_or("a lock", |object| &context.profile.objects.get(object).name);
        Finding {
            cost: context.gain(&Without(lock), queue.waited.scaled(1, queue.threads.len() as u64)),
            evidence: match queue.waits {
                1 => "{threads} queued for {lock} {waits} time, and waited {wait}.",
                _ => "{threads} queued for {lock} {waits} times, and waited {wait} in all.",
            },
            figures: vec![
                ("threads", Figure::Name(context.name_of(&queue.waiting_threads))),
                ("lock", Figure::Name(name.to_owned())),
                ("waits", Figure::Count(queue.waits)),
                ("wait", Figure::Time(queue.waited)),
            ],
            sides: vec![
                ("held in", context.places(&queue.holders)),
                ("waited for in", context.places(&queue.waiters)),
            ],
            advice: match queue.held_asleep.share_of(queue.waited) {
                _ if lock.1.is_some_and(|it| context.profile.objects.get(it).is_interpreters()) => {
                    "Only one thread runs Python at a time. Use processes for this work, or native code that releases the GIL."
                }
                0.5.. => "The holder mostly sleeps. Release the lock before anything that waits.",
                _ => {
                    "Do less while holding it: move work out, batch it, or index what is scanned. Or split the lock."
                }
            },
            command: command(&["report", "locks"]),
            threads: queue.threads,
            symptom_of: &[thread_handoff::NAME, wakeup_storm::NAME],
            ..Finding::default()
        }
    };
    queues.into_iter().take(MOST_LOCKS).map(finding).collect()
}
