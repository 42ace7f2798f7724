//! Tells a signal sent to dwell's process group from one sent to dwell alone.
//!
//! The kernel does not say which it was. So an idle child stays in the group with the signals blocked:
//! if one is pending there too, it went to the group.
//!
//! The program also opens dwell's hub through this child's descriptors. dwell's own are closed to it when
//! dwell has capabilities that it lacks.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::process::{DumpableBehavior, Pid, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::check;
use super::signals::set_of;

/// Senders such as `timeout` signal dwell first and its group just after.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub(super) struct Witness {
    socket: UnixStream,
    pub(super) pid: Option<Pid>,
}

impl Witness {
    /// The child inherits the caller's blocked signals.
    pub(super) fn start() -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        // SAFETY: The child makes only async-signal-safe calls, and ends with `_exit`.
        let pid = check(unsafe { libc::fork() })?;
        if pid == 0 {
            drop(socket);
            // Under dwell's name, `pkill dwell` would look like a signal to the group.
            let _ = rustix::thread::set_name(c"signal-witness");
            let none = CapabilitySet::empty();
            if rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )
            .is_ok()
            {
                let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable);
            }
            let _ = (&child_socket).write_all(&[0]);
            let mut signal = [0];
            while (&child_socket).read_exact(&mut signal).is_ok() {
                // SAFETY: The set and the time-out are initialised, and no details are asked for.
                let got = unsafe {
                    libc::sigtimedwait(
                        &set_of(&[signal[0].into()]),
                        std::ptr::null_mut(),
                        &PATIENCE,
                    )
                };
                let _ = (&child_socket).write_all(&[(got > 0).into()]);
            }
            // SAFETY: Ends the child without running the parent's exit handlers.
            unsafe { libc::_exit(0) }
        }
        drop(child_socket);
        (&socket).read_exact(&mut [0])?;
        Ok(Self { socket, pid: Pid::from_raw(pid) })
    }

    pub(super) fn received(&self, signal: i32) -> bool {
        let mut answer = [0];
        (&self.socket)
            .write_all(&[signal as u8])
            .and_then(|()| (&self.socket).read_exact(&mut answer))
            .is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = rustix::process::waitpid(self.pid, WaitOptions::empty());
    }
}
