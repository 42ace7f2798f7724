//! Which threads have copies of the same events. At a switch between two of those the kernel swaps the copies, which is
//! nearly free. At any other it stops one thread's events and restarts the other's.

use dwell_format::Tid;
use rustc_hash::FxHashMap;

use crate::observation::{Fact, Task};

/// The default is that of a command.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Family(u64);

#[derive(Default)]
pub(super) struct Families {
    members: FxHashMap<Tid, Family>,
    newest: Family,
}

impl Families {
    pub(super) fn note(&mut self, task: Task, fact: &Fact) {
        match fact {
            Fact::Found(_) => self.separate(task.tid),
            Fact::Born { creator, .. } => _ = self.members.insert(task.tid, self.of(creator.tid)),
            Fact::Exited => _ = self.members.remove(&task.tid),
            _ => {}
        }
    }

    /// An event was opened for this thread alone. That parts it from its family, also once the event is closed.
    pub(super) fn separate(&mut self, thread: Tid) {
        self.newest.0 += 1;
        self.members.insert(thread, self.newest);
    }

    pub(super) fn of(&self, thread: Tid) -> Family {
        self.members.get(&thread).copied().unwrap_or_default()
    }
}
