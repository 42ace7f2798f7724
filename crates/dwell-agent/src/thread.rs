//! What the agent keeps for each thread. It starts as zeros, and nothing runs when the thread ends.

use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;

use dwell_stream::Writer;

use crate::arch;

pub(crate) struct Thread {
    /// An allocation of fewer bytes than this only counts them down.
    pub(crate) countdown: Cell<usize>,
    /// Zero until the first countdown has been drawn.
    pub(crate) random: Cell<u64>,
    /// Inside a hook. What the allocator or the agent allocates meanwhile is not the program's doing.
    is_busy: Cell<bool>,
    pub(crate) has_writer: Cell<bool>,
    /// Only for whoever has set `is_busy`.
    pub(crate) writer: UnsafeCell<MaybeUninit<Writer<'static>>>,
}

impl Thread {
    #[inline(always)]
    pub(crate) fn current() -> &'static Self {
        // SAFETY: Zeros are a valid `Thread`, and its cells keep the reference from reaching another thread.
        unsafe { &*arch::this_thread() }
    }

    /// Nothing, if the thread is inside a hook already.
    #[inline(always)]
    pub(crate) fn enter(&'static self) -> Option<Busy> {
        // Lazily, since dropping a `Busy` would end the outer hook's turn.
        if self.is_busy.replace(true) { None } else { Some(Busy(self)) }
    }
}

pub struct Busy(pub(crate) &'static Thread);

impl Drop for Busy {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_busy.set(false);
    }
}
