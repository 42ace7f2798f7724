//! What a Java thread sleeps for. Its futex is its own whatever the reason, so the reason is read from the JVM.

use std::sync::Arc;

use dwell_format::{Cause, Nanos, RuntimeAddress, Tid};

use super::classes::Classes;
use super::layout::Layout;
use super::moves::{Evidence, Moves, Sighting};
use super::objects::Objects;
use super::threads::Threads;
use crate::observation::{Object, Reason};
use crate::runtimes::Process;
use crate::runtimes::memory::{u32_in, word_in};

/// `Thread.threadStatus` during `Thread.sleep`.
const SLEEPING: u32 = 0xe1;
/// A monitor's owner, until the thread that had locked its object without one takes it over.
const ANONYMOUS: u64 = 1;
const LOCK_STACK_BYTES: u64 = 8 * 8;

const LOCKS: [(&str, Cause); 3] = [
    ("java/util/concurrent/locks/ReentrantLock", Cause::Mutex),
    ("java/util/concurrent/locks/ReentrantReadWriteLock", Cause::RwLock),
    ("java/util/concurrent/locks/StampedLock", Cause::RwLock),
];

pub(super) struct Locks {
    layout: Arc<Layout>,
    objects: Objects,
    threads: Threads,
    moves: Moves,
}

struct Inspection<'a> {
    process: &'a Process<'a>,
    layout: &'a Layout,
    objects: &'a mut Objects,
    threads: &'a mut Threads,
}

impl Evidence for Inspection<'_> {
    fn asleep_since(&self, thread: Tid) -> Option<Nanos> {
        (self.process.asleep_since)(thread)
    }

    fn parked_for(&mut self, thread: Tid) -> Option<u64> {
        let (layout, memory) = (self.layout, self.process.memory);
        let record = self.threads.record_of(self.process, &layout.thread, thread)?;
        let object = self.objects.behind_handle(memory, record, layout.thread.object)?;
        self.objects.follow(Classes { memory, layout }, object, "parkBlocker")
    }

    fn forwarded_to(&self, object: u64) -> Option<u64> {
        Objects::forwarded_to(self.process.memory, object)
    }
}

impl Locks {
    pub(super) fn new(layout: Arc<Layout>, objects: Objects) -> Self {
        Self { layout, objects, threads: Threads::default(), moves: Moves::default() }
    }

    pub(super) fn forget(&mut self, thread: Tid) {
        self.threads.forget(thread);
        self.moves.forget(thread);
    }

    fn number(&mut self, process: &Process<'_>, waiter: Tid, lock: u64) -> u64 {
        let Self { layout, objects, threads, moves } = self;
        let now = Sighting {
            lock,
            age: Objects::age(process.memory, lock),
            asleep_since: (process.asleep_since)(waiter),
            collections: objects.collections(process.memory),
        };
        moves.number(waiter, now, &mut Inspection { process, layout, objects, threads })
    }

    /// Nothing, if the futex says all that is known.
    pub(super) fn reason(
        &mut self,
        process: &Process<'_>,
        thread: Tid,
        plain: &Reason,
    ) -> Option<Reason> {
        let (layout, memory) = (Arc::clone(&self.layout), process.memory);
        let classes = Classes { memory, layout: &layout };
        let record = self.threads.record_of(process, &layout.thread, thread)?;
        let monitor_at = |offset| memory.word(record, offset).filter(|&it| it != 0);
        let named =
            |address, name: String| Some(Object::Managed(RuntimeAddress(address), name.into()));
        // A waiter's time-out only guards against a lost wake-up.
        if let Some(monitor) = monitor_at(layout.thread.pending_monitor) {
            let object = named(monitor, self.monitor_name(classes, monitor));
            return Some(Reason { cause: Cause::Mutex, object, ..Reason::default() });
        }
        let waiting = |cause, object| {
            Some(Reason { cause, object, timeout: plain.timeout, ..Reason::default() })
        };
        if let Some(monitor) = monitor_at(layout.thread.waiting_monitor) {
            return waiting(Cause::Condition, named(monitor, self.monitor_name(classes, monitor)));
        }
        let object = self.objects.behind_handle(memory, record, layout.thread.object)?;
        // Since 19, the status is in an object of its own.
        let holder = self.objects.follow(classes, object, "holder").unwrap_or(object);
        let status = self.objects.field(classes, holder, "threadStatus");
        // This comes first, since a ForkJoinPool's worker keeps its blocker while it works.
        if status.and_then(|at| u32_in(&memory.read(at, 4), 0)) == Some(SLEEPING) {
            return waiting(Cause::Timer, None);
        }
        let blocker = self.objects.follow(classes, object, "parkBlocker")?;
        let class = classes.name_of(self.objects.class_of(memory, blocker)?)?;
        let listed = LOCKS.iter().find(|(name, _)| class.split('$').next() == Some(name));
        let owner = self.objects.follow(classes, blocker, "exclusiveOwnerThread");
        let cause = listed.map(|&(_, cause)| cause).or(owner.map(|_| Cause::Mutex));
        let number = cause.map_or(blocker, |_| self.number(process, thread, blocker));
        waiting(cause.unwrap_or(Cause::Condition), named(number, short_name(&class)))
    }

    fn monitor_name(&self, classes: Classes<'_>, monitor: u64) -> String {
        let object =
            self.objects.behind_handle(classes.memory, monitor, self.layout.monitor.object);
        let class =
            object.and_then(|it| classes.name_of(self.objects.class_of(classes.memory, it)?));
        class.map_or("monitor".into(), |class| format!("{} monitor", short_name(&class)))
    }

    /// Who holds the lock that this thread waits for.
    pub(super) fn holder(&mut self, process: &Process<'_>, waiter: Tid) -> Option<Tid> {
        let (layout, memory) = (Arc::clone(&self.layout), process.memory);
        let classes = Classes { memory, layout: &layout };
        let record = self.threads.record_of(process, &layout.thread, waiter)?;
        if let monitor @ 1.. = memory.word(record, layout.thread.pending_monitor)? {
            return self.owner_of(process, monitor);
        }
        let object = self.objects.behind_handle(memory, record, layout.thread.object)?;
        let lock = self.objects.follow(classes, object, "parkBlocker")?;
        // The waiter may have woken by the time that anyone asks where the lock has gone.
        self.number(process, waiter, lock);
        let owner = self.objects.follow(classes, lock, "exclusiveOwnerThread")?;
        let owners_record = memory.word(self.objects.field(classes, owner, "eetop")?, 0)?;
        self.threads.at(process, &layout.thread, owners_record)
    }

    fn owner_of(&mut self, process: &Process<'_>, monitor: u64) -> Option<Tid> {
        let (layout, memory) = (&self.layout.thread, process.memory);
        let owner = memory.word(monitor, self.layout.monitor.owner).filter(|&it| it != 0)?;
        match (layout.lock_stack, layout.owner_id) {
            (Some((start, end)), _) if owner == ANONYMOUS => {
                let object =
                    self.objects.behind_handle(memory, monitor, self.layout.monitor.object)?;
                let has_locked = |stack: &[u8]| {
                    let used = u32_in(stack, 0).map_or(0, u64::from).min(start + LOCK_STACK_BYTES);
                    (start..used)
                        .step_by(8)
                        .any(|at| word_in(stack, at.wrapping_sub(end)) == Some(object))
                };
                self.threads.find(
                    process,
                    layout,
                    end..start.checked_add(LOCK_STACK_BYTES)?,
                    has_locked,
                )
            }
            (_, Some(id)) => self
                .threads
                .find(process, layout, id..id.checked_add(8)?, |it| word_in(it, 0) == Some(owner)),
            _ => self.threads.at(process, layout, owner),
        }
    }
}

/// Without its package, and without the inner class that the library's locks and latches are made of.
fn short_name(class: &str) -> String {
    let name = class.rsplit('/').next().unwrap_or(class);
    match name.split_once('$') {
        Some((outer, inner)) if inner.ends_with("Sync") => outer,
        Some((_, "ConditionObject")) => "Condition",
        _ => name,
    }
    .to_owned()
}
