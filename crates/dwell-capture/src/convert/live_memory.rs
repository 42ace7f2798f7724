//! The program's memory after a sample, for the part of a stack that the sample does not hold.

use std::cell::RefCell;

use dwell_binary::{Memory, StackCopy};
use dwell_format::Tid;

use crate::sys;

const BLOCK_SIZE: u64 = 4096;

pub(super) struct LiveMemory<'a> {
    /// Read within a tick of the sample, and so preferred.
    later_copy: StackCopy<'a>,
    /// Absent when the sample is too old for the process's present memory to say anything about it.
    thread: Option<Tid>,
    last_block: RefCell<(u64, Vec<u8>)>,
}

impl<'a> LiveMemory<'a> {
    pub(super) fn new(later_copy: StackCopy<'a>, thread: Option<Tid>) -> Self {
        Self { later_copy, thread, last_block: RefCell::new((u64::MAX, Vec::new())) }
    }
}

impl Memory for LiveMemory<'_> {
    fn word_at(&self, address: u64) -> Option<u64> {
        self.later_copy.word_at(address).or_else(|| {
            let start = address & !(BLOCK_SIZE - 1);
            let mut block = self.last_block.borrow_mut();
            if block.0 != start {
                *block = (start, sys::memory::read_vec(self.thread?, start, BLOCK_SIZE as usize));
            }
            StackCopy { start, bytes: &block.1 }.word_at(address)
        })
    }
}
