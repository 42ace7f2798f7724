//! How the kernel presents a thread's registers on each architecture.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod host;
pub(crate) use host::*;

use dwell_binary::arch::x86_64::registers::*;
use dwell_binary::code::InstructionSet;

/// The DWARF number of a register in perf's mask.
pub(crate) fn register_of_bit(set: InstructionSet, bit: u32) -> Option<u16> {
    const FIRST_ON_X86_64: [u16; 9] =
        [RAX, RBX, RCX, RDX, RSI, RDI, FRAME_POINTER, STACK_POINTER, PROGRAM_COUNTER];
    match (set, bit as u16) {
        (InstructionSet::X86_64, r8_to_r15 @ 16..24) => Some(r8_to_r15 - 8),
        (InstructionSet::X86_64, bit) => FIRST_ON_X86_64.get(usize::from(bit)).copied(),
        (InstructionSet::Aarch64, bit) => (bit <= 32).then_some(bit),
    }
}
