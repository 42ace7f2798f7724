//! Facts of what sleeping threads wait in, and for whom.

use dwell_binary::arch::STACK_POINTER;
use dwell_format::{Cause, Holder, Tid, Visit, Wait};

use super::stacks::KernelFrames;
use super::{At, Converter};
use crate::observation::{FarAddress, Object, Sleep, Task, Timeout, Visited};

impl Converter {
    pub(super) fn asleep(&mut self, At { task, boot_time, .. }: At, sleep: &Sleep) {
        let Self { builder, tasks, modules, stacks, resources, start, .. } = self;
        let Some((thread, time)) =
            tasks.live(task.tid).and_then(|thread| Some((thread.id, thread.asleep_since()?)))
        else {
            return;
        };
        let target = sleep.reason.target.and_then(|target| tasks.latest_id(target));
        let Some(process) = tasks.process(task.pid).filter(|_| time <= sleep.began - *start) else {
            return;
        };
        let kernel = KernelFrames::Names(&sleep.kernel);
        let stack = stacks.intern(builder, modules, process, task, boot_time, &sleep.user, kernel);
        if stacks.is_overhead(stack) && sleep.reason.cause != Cause::Stopped {
            return builder.events.waits.push(Wait {
                time,
                thread,
                stack,
                cause: Cause::Overhead,
                ..Wait::default()
            });
        }
        let mut resource = |object: &Object| resources.intern(builder, modules, process, object);
        let (timeout, deadline) = match sleep.reason.timeout {
            None => (None, None),
            Some(Timeout::After(length)) => (Some(length), None),
            Some(Timeout::At(deadline)) if self.is_polled => (None, Some(deadline - *start)),
            Some(Timeout::At(deadline)) => (Some(deadline - *start - time), None),
        };
        let wait = Wait {
            time,
            thread,
            stack,
            cause: sleep.reason.cause,
            resource: sleep.reason.object.as_ref().map(&mut resource),
            parked_for: sleep.reason.parked_for.map(|lock| resource(&Object::Futex(lock))),
            call: sleep.call.map(|call| builder.string(call.name())),
            target,
            timeout,
            deadline,
        };
        builder.events.waits.push(wait);
        if let Some(thread) = tasks.live(task.tid).filter(|_| sleep.is_watched) {
            thread.watched_call = sleep.user.registers.get(STACK_POINTER).map(|top| (top, stack));
        }
    }

    pub(super) fn visited(&mut self, At { task, .. }: At, visit: &Visited) {
        let Some(thread) = self.tasks.live(task.tid) else { return };
        let call = thread.watched_call.filter(|&(top, _)| top == visit.stack_pointer);
        let [time, since] = [visit.time, visit.since].map(|time| time - self.start);
        let row = call.map(|(_, stack)| Visit { time, thread: thread.id, stack, since });
        self.builder.events.visits.extend(row);
    }

    pub(super) fn lock_owned(&mut self, At { task, time, .. }: At, lock: &Object, owner: Tid) {
        let Self { builder, tasks, modules, resources, .. } = self;
        if let (Some(thread), Some(process)) = (tasks.live_id(owner), tasks.process(task.pid)) {
            let resource = resources.intern(builder, modules, process, lock);
            builder.events.holders.push(Holder { time, resource, thread });
        }
    }

    pub(super) fn peer_of(&mut self, at: At, waiter: Task, object: &Object) {
        let [peer, waiting] = [at.task, waiter].map(|task| self.tasks.latest_process(task.tid));
        if let Some((peer, waiting)) = peer.zip(waiting) {
            self.resources.add_peer(&mut self.builder, waiting, object, peer, at.time);
        }
    }

    pub(super) fn connected_to(&mut self, at: At, object: &Object, address: &FarAddress) {
        if let Some(process) = self.tasks.latest_process(at.task.tid) {
            self.resources.add_far_address(&mut self.builder, process, object, address);
        }
    }
}
