//! The number that changes when the JVM unloads classes, after which their methods' addresses may be other methods'.

use std::collections::VecDeque;

use dwell_format::Nanos;

use super::structs::Structs;
use crate::runtimes::memory::{Memory, u32_in};

const COUNTER: &[u8] = b"java.cls.unloadedClasses\0";
const MAX_TABLE_BYTES: u64 = 2 << 20;
/// In the table of counters that `jstat` reads: where the first entry is, and in each entry where its parts are.
const FIRST_ENTRY: u64 = 24;
const ENTRY_SIZE: u64 = 0;
const ENTRY_NAME: u64 = 4;
const ENTRY_VALUE: u64 = 16;
/// The count changes about once between two looks, and a stack waits for far fewer of those.
const KEPT_CHANGES: usize = 64;

/// When a stack was taken.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment {
    pub(super) time: Nanos,
    /// The count as it was last read before then.
    pub(super) unloaded: u32,
    /// Whether it was still the same afterwards. Otherwise the stack may be from either side of an unloading.
    pub(super) is_settled: bool,
}

/// The latest values of the count, each with when it was first read.
#[derive(Default)]
pub(super) struct Counts(VecDeque<(Nanos, u32)>);

impl Counts {
    /// The count is read `now`, which is a while after a sample was `taken`.
    pub(super) fn moment(&mut self, taken: Nanos, now: Nanos, count: u32) -> Moment {
        match self.0.back() {
            None => self.0.push_back((Nanos::ZERO, count)),
            Some(&(_, last)) if last != count => self.0.push_back((now, count)),
            Some(_) => {}
        }
        if self.0.len() > KEPT_CHANGES {
            self.0.pop_front();
        }
        let unloaded = self.0.iter().rfind(|&&(since, _)| since <= taken).map_or(0, |it| it.1);
        Moment { time: taken, unloaded, is_settled: unloaded == count }
    }
}

/// The address of the count of unloaded classes. If the JVM keeps none, it is that of its collections.
pub(super) fn counter(memory: &dyn Memory, structs: &Structs) -> Option<u64> {
    let value = |name| memory.word(structs.get(name)?, 0);
    let in_table = || {
        let start = value("PerfMemory::_start")?;
        let table = memory.read(
            start,
            value("PerfMemory::_top")?.checked_sub(start)?.min(MAX_TABLE_BYTES) as usize,
        );
        let offset = |entry: u64, part| {
            Some(entry + u64::from(u32_in(&table, entry + part).filter(|&it| it > 0)?))
        };
        let mut entries =
            std::iter::successors(offset(0, FIRST_ENTRY), |&entry| offset(entry, ENTRY_SIZE));
        let is_wanted =
            |name: u64| table.get(name as usize..).is_some_and(|it| it.starts_with(COUNTER));
        let entry = entries.find(|&entry| offset(entry, ENTRY_NAME).is_some_and(is_wanted))?;
        start.checked_add(offset(entry, ENTRY_VALUE)?)
    };
    in_table().or_else(|| collection_counter(memory, structs))
}

pub(super) fn collection_counter(memory: &dyn Memory, structs: &Structs) -> Option<u64> {
    let heap = memory.word(structs.get("Universe::_collectedHeap")?, 0)?;
    heap.checked_add(structs.get("CollectedHeap::_total_collections")?)
}

/// Nothing, once the process has ended.
pub(super) fn read(memory: &dyn Memory, counter: u64) -> Option<u32> {
    u32_in(&memory.read(counter, 4), 0)
}
