//! Everything that depends on the instruction set. Each architecture offers the same names.

pub(crate) mod aarch64;
pub(crate) mod x86_64;

pub(crate) use x86_64::code::*;
pub use x86_64::registers::*;

use dwell_format::FileAddress;

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Direct(FileAddress),
    /// Through a register, memory or a PLT stub, so it could have led anywhere.
    Indirect,
}

/// Where a function that uses a frame pointer keeps its frame record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FrameShape {
    /// The bytes between the stack pointer and the record once the prologue is done.
    pub(crate) size: u64,
    /// Whether the function moves the stack pointer by amounts known only at run time.
    pub(crate) is_dynamic: bool,
}
