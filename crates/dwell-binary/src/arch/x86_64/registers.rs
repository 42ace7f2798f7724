//! Registers by their DWARF numbers in the System V ABI.

pub const RAX: u16 = 0;
pub const RDX: u16 = 1;
pub const RCX: u16 = 2;
pub const RBX: u16 = 3;
pub const RSI: u16 = 4;
pub const RDI: u16 = 5;
pub const FRAME_POINTER: u16 = 6;
pub const STACK_POINTER: u16 = 7;
/// The instruction pointer, which is also the column of the return address.
pub const PROGRAM_COUNTER: u16 = 16;

pub(crate) const REGISTER_COUNT: usize = 17;
/// A bit for each register that keeps its value across a call: rbx, rbp and r12 to r15.
pub(crate) const CALLEE_SAVED: u64 = 1 << RBX | 1 << FRAME_POINTER | 0b1111 << 12;
