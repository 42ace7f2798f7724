//! Receives the signals meant for the program, and passes on those that did not reach it anyway.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};

use super::witness::Witness;
use super::{check, inherited};

const FOR_THE_PROGRAM: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];

pub(super) fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: `sigemptyset` initialises the set, and `sigaddset` checks its number.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// While this lives, the signals are blocked in this thread and in those that it starts.
pub(crate) struct Signals {
    queue: File,
    witness: Witness,
    mask_before: libc::sigset_t,
    sigchld_was_ignored: bool,
}

impl Signals {
    /// Must be called before dwell has a second thread.
    pub(crate) fn take_over() -> io::Result<Self> {
        let received = [FOR_THE_PROGRAM.as_slice(), &[libc::SIGCHLD]].concat();
        // With SIGXFSZ blocked, a file size limit is an error from `write` and not the end of dwell.
        let blocked = set_of(&[received.as_slice(), &[libc::SIGXFSZ]].concat());
        let mut mask_before = set_of(&[]);
        let sigchld_was_ignored = inherited::is_ignored(libc::SIGCHLD);
        // SAFETY: The sets are initialised, no handler is installed, and the descriptor is new and ours.
        let queue = unsafe {
            // Ignoring SIGCHLD would discard the program's exit status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut mask_before);
            File::from_raw_fd(check(libc::signalfd(
                -1,
                &set_of(&received),
                libc::SFD_CLOEXEC | libc::SFD_NONBLOCK,
            ))?)
        };
        Ok(Self { queue, witness: Witness::start()?, mask_before, sigchld_was_ignored })
    }

    /// Where an unprivileged program can open a descriptor that dwell had before `take_over`.
    pub(crate) fn path_to(&self, descriptor: i32) -> String {
        format!("/proc/{}/fd/{descriptor}", rustix::process::Pid::as_raw(self.witness.pid))
    }

    /// The next waiting signal that is meant for the program.
    pub(crate) fn next(&self) -> Option<i32> {
        loop {
            let mut info = [0; size_of::<libc::signalfd_siginfo>()];
            (&self.queue).read_exact(&mut info).ok()?;
            let signal = i32::from_ne_bytes(*info.first_chunk()?);
            if signal != libc::SIGCHLD {
                return Some(signal);
            }
        }
    }

    /// Delivers a signal once: Ctrl-C and `kill -PGID` have reached the program already.
    pub(crate) fn pass_on(&self, signal: i32, program: rustix::process::Pid) {
        let shares_group =
            rustix::process::getpgid(Some(program)) == Ok(rustix::process::getpgrp());
        if !(self.witness.received(signal) && shares_group) {
            // SAFETY: The call touches no memory, and the unreaped child's id cannot have been reused.
            unsafe { libc::kill(program.as_raw_pid(), signal) };
        }
    }

    /// Puts back what dwell inherited. Safe between `fork` and `exec`.
    pub(super) fn restore_for_program(&self) {
        // SAFETY: The set is initialised, and no handler is installed.
        unsafe {
            if self.sigchld_was_ignored {
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, std::ptr::null_mut());
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        while self.next().is_some() {}
        // SAFETY: The set is initialised, and no handler is installed.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask_before, std::ptr::null_mut());
        }
    }
}
