//! Where each thread's stack begins, as learned from unwinding it. Tells how much of a stack to copy.

use std::sync::{Mutex, MutexGuard, PoisonError};

use dwell_format::Tid;
use rustc_hash::FxHashMap;

/// A stack pointer further from the base is taken to be on another stack.
const MAX_DEPTH: u64 = 1 << 20;
/// The loader's entry frame and the program's start a few words apart.
const MARGIN: u64 = 64;

#[derive(Default)]
pub(crate) struct StackBases(Mutex<FxHashMap<Tid, u64>>);

impl StackBases {
    /// The bytes in use from `stack_pointer` up, if known.
    pub(crate) fn depth(&self, thread: Tid, stack_pointer: u64) -> Option<usize> {
        let depth = self.bases().get(&thread)?.checked_sub(stack_pointer)?;
        (depth <= MAX_DEPTH).then_some((depth + MARGIN) as usize)
    }

    pub(crate) fn learn(&self, thread: Tid, base: u64) {
        self.bases().insert(thread, base);
    }

    pub(crate) fn forget(&self, thread: Tid) {
        self.bases().remove(&thread);
    }

    fn bases(&self) -> MutexGuard<'_, FxHashMap<Tid, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
