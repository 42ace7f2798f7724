use core::fmt;

use crate::protocol::Corrupt;

/// Why a call failed. Only `TimedOut`, `TooLarge` and `NoLane` leave a reason to try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The time-out passed.
    TimedOut,
    /// The other end was dropped.
    Closed,
    /// The other end's process ended without dropping it.
    PeerDied,
    /// The shared memory holds something that no honest peer writes.
    Corrupt,
    /// The message is longer than a quarter of the ring.
    TooLarge,
    /// The writer belongs to the parent of this process, or this is the child of a `vfork`.
    Forked,
    /// Every lane is taken.
    NoLane,
    /// The shape breaks one of its stated limits.
    BadShape,
    /// The address leads to something other than a hub of this version.
    NotAHub,
    /// A system call failed with this `errno`.
    Os(i32),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::TimedOut => "the time-out passed",
            Self::Closed => "the other end was closed",
            Self::PeerDied => "the process at the other end died",
            Self::Corrupt => "the shared memory is corrupt",
            Self::TooLarge => "the message is longer than a quarter of the ring",
            Self::Forked => "the writer belongs to the parent process",
            Self::NoLane => "every lane is taken",
            Self::BadShape => "the shape is outside its limits",
            Self::NotAHub => "the address is not that of a hub",
            Self::Os(errno) => return write!(out, "a system call failed with errno {errno}"),
        })
    }
}

impl core::error::Error for Error {}

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Self::Corrupt
    }
}
