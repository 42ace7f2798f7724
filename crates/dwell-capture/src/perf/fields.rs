//! Reads a record's fields in order. Past its end there is nothing.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;

use dwell_format::{Pid, RuntimeAddress, Tid};
use perf_event_open_sys::bindings::PERF_RECORD_MISC_MMAP_BUILD_ID;

use crate::observation::{FileIdentity, Mapping, Task};

#[derive(Clone, Copy, Default)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_ne_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_ne_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_ne_bytes)
    }

    /// The next `count` 64-bit words.
    pub(crate) fn words(&mut self, count: u64) -> Option<Self> {
        self.bytes(usize::try_from(count).ok()?.checked_mul(8)?).map(Self)
    }

    pub(crate) fn into_words(self) -> impl Iterator<Item = u64> {
        self.0.as_chunks().0.iter().copied().map(u64::from_ne_bytes)
    }

    /// A record's kind, flags and size.
    pub(crate) fn header(&mut self) -> Option<(u32, u32, usize)> {
        Some((self.u32()?, self.u16()?.into(), self.u16()?.into()))
    }

    pub(crate) fn task(&mut self) -> Option<Task> {
        Some(Task { pid: Pid(self.u32()?), tid: Tid(self.u32()?) })
    }

    pub(crate) fn text(&self) -> Option<&'a [u8]> {
        CStr::from_bytes_until_nul(self.0).ok().map(CStr::to_bytes)
    }

    pub(crate) fn at(&self, offset: usize) -> Option<Self> {
        self.0.get(offset..).map(Self)
    }

    /// Bytes that follow their 32-bit length.
    pub(crate) fn block(&mut self) -> Option<Self> {
        let size = self.u32()?;
        self.bytes(size as usize).map(Self)
    }

    /// What follows the task in a record of a mapping. The older kind of record does not identify its file.
    pub(crate) fn mapping(mut self, flags: u32, is_identified: bool) -> Option<Mapping> {
        let (start, size, file_offset) = (RuntimeAddress(self.u64()?), self.u64()?, self.u64()?);
        let file = Self(self.bytes(if is_identified { 32 } else { 0 })?);
        let identity = if !is_identified {
            FileIdentity::Unknown
        } else if flags & PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
            FileIdentity::BuildId(file.at(4)?.bytes(usize::from(*file.0.first()?))?.to_vec())
        } else {
            FileIdentity::Inode(file.at(8)?.u64()?)
        };
        let path = OsStr::from_bytes(self.text()?).into();
        Some(Mapping { start, size, file_offset, identity, path })
    }
}
