//! One open perf event.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use dwell_format::Pid;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use perf_event_open_sys::ioctls;

use super::check;

pub(crate) struct Event(File);

impl Event {
    /// Watches one process (0 is dwell itself) on one CPU, or on all.
    pub(crate) fn open(
        mut attributes: perf_event_attr,
        process: Pid,
        cpu: Option<u32>,
    ) -> io::Result<Self> {
        attributes.size = size_of::<perf_event_attr>() as u32;
        let cpu = cpu.map_or(-1, |cpu| cpu as i32);
        // SAFETY: `attributes` states its own size, and the descriptor returned is new and ours.
        unsafe {
            let flags = PERF_FLAG_FD_CLOEXEC.into();
            let descriptor = check(perf_event_open_sys::perf_event_open(
                &mut attributes,
                process.0 as i32,
                cpu,
                -1,
                flags,
            ))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    /// The number that this event's samples, and those of its inherited copies, start with.
    pub(crate) fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: The call writes one `u64` to `id`.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(id)
    }

    pub(crate) fn write_to_ring_of(&self, owner: &Event) -> io::Result<()> {
        // SAFETY: The call takes two open descriptors and touches no memory of ours.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    /// Keeps only those hits of a tracepoint for which the expression holds.
    pub(crate) fn set_filter(&self, expression: &CStr) -> io::Result<()> {
        // SAFETY: The call only reads the string, up to its terminator.
        check(unsafe { ioctls::SET_FILTER(self.0.as_raw_fd(), expression.as_ptr().cast_mut()) })
            .map(drop)
    }

    /// Starts the event and all of its inherited copies.
    pub(crate) fn enable(&self) -> io::Result<()> {
        // SAFETY: The call takes an open descriptor and touches no memory of ours.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Starts an event that is not inherited, for so many samples.
    pub(crate) fn enable_for(&self, samples: u32) -> io::Result<()> {
        // SAFETY: The call takes an open descriptor and touches no memory of ours.
        check(unsafe { ioctls::REFRESH(self.0.as_raw_fd(), samples.cast_signed()) }).map(drop)
    }

    /// Stops the event and all of its inherited copies.
    pub(crate) fn disable(&self) -> io::Result<()> {
        // SAFETY: The call takes an open descriptor and touches no memory of ours.
        check(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The count, then the fields that `read_format` asked for.
    pub(crate) fn read(&self) -> io::Result<Vec<u64>> {
        let mut bytes = [0; 64];
        let size = (&self.0).read(&mut bytes)?;
        Ok(bytes[..size].as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
