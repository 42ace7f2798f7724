//! How to get from a frame to its caller's, in 32 bits, on the architecture that this is built for.
//!
//! The frame address is the stack pointer before the call.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The tables have no rule here, or one that does not fit the others.
    Missing,
    Outermost,
    /// The stack pointer points at the kernel's signal frame.
    Signal,
    FromStackPointer(Offsets),
    FromFramePointer(Offsets),
    /// gcc realigned the stack. The frame address is stored `under` bytes under rbp, and the caller's rbp at it.
    Realigned {
        under: u32,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    /// From the register up to the frame address.
    pub frame: u32,
    /// How far under the frame address these two lie. The caller's frame pointer is still in its register at zero.
    pub return_address: u32,
    pub frame_pointer: u32,
}

/// The return address lies just under the frame address. The low three bits are left for the kind.
#[cfg(target_arch = "x86_64")]
impl Offsets {
    const MAX_FRAME: u32 = (1 << 24) - 8;
    const MAX_SAVED: u32 = 255 * 8;

    fn pack(self) -> u32 {
        self.frame & Self::MAX_FRAME | (self.frame_pointer & Self::MAX_SAVED) << 21
    }

    #[inline]
    fn unpack(bits: u32) -> Self {
        Self {
            frame: bits & Self::MAX_FRAME,
            return_address: 8,
            frame_pointer: bits >> 21 & Self::MAX_SAVED,
        }
    }
}

/// The return address is near one end of the frame, and a saved frame pointer just under it.
#[cfg(target_arch = "aarch64")]
impl Offsets {
    const MAX_FRAME: u32 = (1 << 21) - 16;
    const MAX_DISTANCE: u32 = 1023 * 8;
    const IS_FROM_BOTTOM: u32 = 1 << 30;
    const HAS_FRAME_POINTER: u32 = 1 << 31;

    fn pack(self) -> u32 {
        let distance = match self.return_address {
            near @ ..=Self::MAX_DISTANCE => (near & Self::MAX_DISTANCE) << 17,
            far => (self.frame.wrapping_sub(far) & Self::MAX_DISTANCE) << 17 | Self::IS_FROM_BOTTOM,
        };
        (self.frame & Self::MAX_FRAME) >> 1
            | distance
            | if self.frame_pointer == 0 { 0 } else { Self::HAS_FRAME_POINTER }
    }

    #[inline]
    fn unpack(bits: u32) -> Self {
        let (frame, distance) = (bits << 1 & Self::MAX_FRAME, bits >> 17 & Self::MAX_DISTANCE);
        let return_address =
            if bits & Self::IS_FROM_BOTTOM == 0 { distance } else { frame.wrapping_sub(distance) };
        let frame_pointer =
            if bits & Self::HAS_FRAME_POINTER == 0 { 0 } else { return_address.wrapping_add(8) };
        Self { frame, return_address, frame_pointer }
    }
}

impl Rule {
    /// Never zero. Offsets that do not fit give `Missing`.
    pub fn pack(self) -> u32 {
        let bits = match self {
            Self::FromStackPointer(offsets) => 1 | offsets.pack(),
            Self::FromFramePointer(offsets) => 2 | offsets.pack(),
            Self::Realigned { under } => 3 | under << 3,
            Self::Signal => 4,
            Self::Outermost => 5,
            Self::Missing => 6,
        };
        if Self::unpack(bits) == self { bits } else { Self::Missing.pack() }
    }

    /// The offsets of a packed rule of that kind, without the jump that matching on `unpack` costs.
    #[inline]
    pub fn as_from_stack_pointer(bits: u32) -> Option<Offsets> {
        (bits & 7 == 1).then_some(Offsets::unpack(bits))
    }

    #[inline]
    pub fn as_from_frame_pointer(bits: u32) -> Option<Offsets> {
        (bits & 7 == 2).then_some(Offsets::unpack(bits))
    }

    pub fn unpack(bits: u32) -> Self {
        match bits & 7 {
            1 => Self::FromStackPointer(Offsets::unpack(bits)),
            2 => Self::FromFramePointer(Offsets::unpack(bits)),
            3 => Self::Realigned { under: bits >> 3 },
            4 => Self::Signal,
            5 => Self::Outermost,
            _ => Self::Missing,
        }
    }
}
