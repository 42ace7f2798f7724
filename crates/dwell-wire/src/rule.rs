//! How to get from a frame to its caller's on x86-64, in 32 bits.
//!
//! The frame address is the stack pointer before the call, so the return address lies just under it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The tables have no rule here, or one that does not fit the others.
    Missing,
    Outermost,
    /// The stack pointer points at the kernel's `ucontext`.
    Signal,
    /// The frame address is the stack pointer plus `offset`. The caller's rbp lies `saved_rbp` bytes under
    /// it, or is still in the register if that is zero.
    FromRsp {
        offset: u32,
        saved_rbp: u32,
    },
    /// The same, from rbp.
    FromRbp {
        offset: u32,
        saved_rbp: u32,
    },
    /// gcc realigned the stack. The frame address is stored `under` bytes under rbp, and the caller's rbp at it.
    Realigned {
        under: u32,
    },
}

const MAX_OFFSET: u32 = (1 << 24) - 8;
const MAX_SAVED: u32 = 255 * 8;

#[inline]
fn offsets(bits: u32) -> (u32, u32) {
    (bits & MAX_OFFSET, bits >> 21 & MAX_SAVED)
}

impl Rule {
    /// Never zero. Offsets that do not fit give `Missing`.
    pub fn pack(self) -> u32 {
        let (kind, offset, saved) = match self {
            Self::FromRsp { offset, saved_rbp } => (1, offset, saved_rbp),
            Self::FromRbp { offset, saved_rbp } => (2, offset, saved_rbp),
            Self::Realigned { under } => (3, under, 0),
            Self::Signal => (4, 0, 0),
            Self::Outermost => (5, 0, 0),
            Self::Missing => (6, 0, 0),
        };
        if offset & !MAX_OFFSET != 0 || saved & !MAX_SAVED != 0 {
            return Self::Missing.pack();
        }
        kind | offset | saved << 21
    }

    /// The fields of a packed `FromRsp`, without the jump that matching on `unpack` costs.
    #[inline]
    pub fn as_from_rsp(bits: u32) -> Option<(u32, u32)> {
        (bits & 7 == 1).then_some(offsets(bits))
    }

    #[inline]
    pub fn as_from_rbp(bits: u32) -> Option<(u32, u32)> {
        (bits & 7 == 2).then_some(offsets(bits))
    }

    pub fn unpack(bits: u32) -> Self {
        let (offset, saved_rbp) = offsets(bits);
        match bits & 7 {
            1 => Self::FromRsp { offset, saved_rbp },
            2 => Self::FromRbp { offset, saved_rbp },
            3 => Self::Realigned { under: offset },
            4 => Self::Signal,
            5 => Self::Outermost,
            _ => Self::Missing,
        }
    }
}
