//! The registers of one frame, of which only some are known.

use crate::arch::{CALLEE_SAVED, REGISTER_COUNT};

/// Indexed by DWARF number. Registers that unwinding never needs, such as vector ones, are ignored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u64,
}

impl Registers {
    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known & 1 << register != 0)
    }

    pub fn set(&mut self, register: u16, value: impl Into<Option<u64>>) {
        let Some(slot) = self.values.get_mut(usize::from(register)) else { return };
        match value.into() {
            Some(value) => (*slot, self.known) = (value, self.known | 1 << register),
            None => self.known &= !(1 << register),
        }
    }

    /// What the caller's registers are if the callee has saved none.
    pub(crate) fn kept_by_call(&self) -> Self {
        Self { values: self.values, known: self.known & CALLEE_SAVED }
    }
}
