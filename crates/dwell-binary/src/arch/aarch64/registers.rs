//! Registers by their DWARF numbers. x0 to x30 have their own.

use crate::arch::Abi;

pub const FRAME_POINTER: u16 = 29;
pub const LINK_REGISTER: u16 = 30;
pub const STACK_POINTER: u16 = 31;
pub const PROGRAM_COUNTER: u16 = 32;

pub(crate) const ABI: Abi = Abi {
    frame_pointer: FRAME_POINTER,
    stack_pointer: STACK_POINTER,
    program_counter: PROGRAM_COUNTER,
    link_register: Some(LINK_REGISTER),
    // x19 to x29.
    callee_saved: 0x7ff << 19,
    // Pointer authentication signs in the bits above the address space, whose size the kernel's build chooses.
    address_masks: &[(1 << 48) - 1, (1 << 47) - 1, (1 << 42) - 1, (1 << 39) - 1],
};
