//! What one pass over the lanes found. Heaps, stacks and names are numbered in the order of their news.

use dwell_format::{Ending, HeapCall, HeapLevel, LossKind, MarkKind, Nanos, RuntimeAddress};
use dwell_wire::heap::Hello;

use crate::observation::Task;

/// A heap call has the time of its run.
const LONGEST_RUN: Nanos = Nanos::from_micros(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parent {
    Stack(u32),
    None(Ending),
}

#[derive(Debug)]
pub(crate) enum News {
    Name(Box<str>),
    Mark {
        kind: MarkKind,
        name: Option<u32>,
        value: i64,
    },
    Heap(Box<Hello>),
    /// `address` lies inside a call, and means what it meant at the item's time.
    Stack {
        parent: Parent,
        address: RuntimeAddress,
    },
    /// It ends where the delivery's next one starts.
    Run {
        heap: u32,
        first_call: usize,
    },
    /// Its time is the item's.
    Level(Box<HeapLevel>),
    /// How much more of the process's resident memory is dwell's rings.
    Touched(i64),
    Lost {
        kind: LossKind,
        since: Nanos,
        count: u64,
    },
    Trouble(&'static str),
}

#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) time: Nanos,
    pub(crate) task: Task,
    pub(crate) news: News,
}

#[derive(Debug, Default)]
pub(crate) struct Delivery {
    /// The time up to which all has been delivered.
    pub(crate) until: Nanos,
    pub(crate) items: Vec<Item>,
    /// With the numbers of `News::Stack` for their stacks.
    pub(crate) calls: Vec<HeapCall>,
    /// The thread and the heap of the open run, and when it must end.
    run: Option<(Task, u32, Nanos)>,
}

impl Delivery {
    pub(super) fn successor(&self) -> Self {
        let (items, calls) =
            (Vec::with_capacity(self.items.len()), Vec::with_capacity(self.calls.len()));
        Self { items, calls, ..Self::default() }
    }

    #[inline]
    pub(super) fn push(&mut self, time: Nanos, task: Task, news: News) {
        self.items.push(Item { time, task, news });
    }

    /// It ends the open run, so that each call lies on the right side of it.
    #[inline]
    pub(super) fn push_mark(
        &mut self,
        time: Nanos,
        task: Task,
        kind: MarkKind,
        name: Option<u32>,
        value: i64,
    ) {
        self.run = None;
        self.push(time, task, News::Mark { kind, name, value });
    }

    #[inline]
    pub(super) fn push_call(&mut self, time: Nanos, task: Task, heap: u32, call: HeapCall) {
        if !self.run.is_some_and(|run| (run.0, run.1) == (task, heap) && time < run.2) {
            self.run = Some((task, heap, time + LONGEST_RUN));
            self.push(time, task, News::Run { heap, first_call: self.calls.len() });
        }
        self.calls.push(call);
    }
}
