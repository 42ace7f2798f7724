//! Receives the signals meant for the program, and passes on those that did not reach it anyway.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use dwell_format::Nanos;
use rustix::process::Pid;

use super::signal_set::set_of;
use super::witness::Witness;
use super::{check, inherited, now};

const ASK_TO_END: [i32; 6] =
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1, libc::SIGUSR2];
/// dwell has handlers of its own for these.
const FAULTS: [i32; 2] = [libc::SIGBUS, libc::SIGSEGV];
/// `timeout` signals its command and then their process group. Signals that are this close are one request.
const ECHO: Nanos = Nanos::from_millis(100);

static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// For a helper that is started during a recording, and would inherit dwell's blocked signals.
pub fn unblock_signals(command: &mut Command) -> &mut Command {
    let none = set_of(&[]);
    // SAFETY: The call is safe between `fork` and `exec`, and the set is initialised.
    unsafe {
        command.pre_exec(move || {
            libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            Ok(())
        })
    }
}

/// Has the signal stop or end dwell, whether or not it is blocked or ignored.
fn take_default_action(signal: i32) {
    let mut mask = set_of(&[]);
    // SAFETY: The sets are initialised, and no handler is installed.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(&[signal]), &mut mask);
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
    }
}

/// A shell ends its loop on Ctrl-C only if the command died of it.
pub(super) fn die_if_interrupted() {
    if WAS_INTERRUPTED.load(Ordering::Relaxed) {
        take_default_action(libc::SIGINT);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Received {
    number: i32,
    /// What `sigqueue` sent along.
    value: Option<u64>,
}

impl Received {
    pub(crate) fn asks_to_end(self) -> bool {
        ASK_TO_END.contains(&self.number)
    }
}

/// While this lives, the signals are blocked in this thread and in those that it starts.
pub(crate) struct Signals {
    queue: File,
    witness: Witness,
    mask_before: libc::sigset_t,
    sigchld_was_ignored: bool,
    /// When a signal last asked for the end.
    asked_at: AtomicU64,
}

impl Signals {
    /// With a command it takes all that it can, and otherwise those that end a recording.
    ///
    /// Must be called before dwell has a second thread.
    pub(crate) fn take_over(has_command: bool) -> io::Result<Self> {
        // With SIGXFSZ blocked, a file size limit is an error from `write` and not the end of dwell.
        let is_taken = |signal: &i32| match has_command {
            true => !FAULTS.contains(signal),
            false => ASK_TO_END.contains(signal) || *signal == libc::SIGXFSZ,
        };
        let taken = set_of(&Vec::from_iter((1..=libc::SIGRTMAX()).filter(is_taken)));
        let mut mask_before = set_of(&[]);
        let sigchld_was_ignored = inherited::is_ignored(libc::SIGCHLD);
        // SAFETY: The sets are initialised, no handler is installed, and the descriptor is new and ours.
        let queue = unsafe {
            // Ignoring SIGCHLD would discard the program's exit status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &taken, &mut mask_before);
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            File::from_raw_fd(check(libc::signalfd(-1, &taken, flags))?)
        };
        Ok(Self {
            queue,
            witness: Witness::start()?,
            mask_before,
            sigchld_was_ignored,
            asked_at: AtomicU64::new(0),
        })
    }

    /// Where an unprivileged program can open a descriptor that dwell had before `take_over`.
    pub(crate) fn path_to(&self, descriptor: i32) -> String {
        format!("/proc/{}/fd/{descriptor}", Pid::as_raw(self.witness.pid))
    }

    /// The next waiting signal that is meant for the program.
    pub(crate) fn next(&self) -> Option<Received> {
        loop {
            let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
            (&self.queue).read_exact(&mut bytes).ok()?;
            // SAFETY: The structure is all integers.
            let info = unsafe { std::mem::transmute::<[u8; _], libc::signalfd_siginfo>(bytes) };
            let number = info.ssi_signo.cast_signed();
            let is_about_dwell = number == libc::SIGCHLD
                || number == libc::SIGXCPU && info.ssi_code == libc::SI_KERNEL
                || [std::process::id(), Pid::as_raw(self.witness.pid).cast_unsigned()]
                    .contains(&info.ssi_pid);
            if !is_about_dwell {
                WAS_INTERRUPTED.fetch_or(number == libc::SIGINT, Ordering::Relaxed);
                let value = (info.ssi_code == libc::SI_QUEUE).then_some(info.ssi_ptr);
                if ASK_TO_END.contains(&number) {
                    self.asked_at.store(now().0, Ordering::Relaxed);
                }
                return Some(Received { number, value });
            }
        }
    }

    /// Drops the repeats of a signal that has just ended the recording, so that they do not also end its naming.
    pub(crate) fn drop_echoes(&self) {
        let asked_at = Nanos(self.asked_at.load(Ordering::Relaxed));
        if asked_at > Nanos::ZERO {
            std::thread::sleep((asked_at + ECHO - now()).into());
            while self.next().is_some() {}
        }
    }

    /// Delivers a signal once: Ctrl-C and `kill -PGID` have reached the program already.
    pub(crate) fn pass_on(&self, Received { number, value }: Received, program: Pid) {
        let shares_group =
            rustix::process::getpgid(Some(program)) == Ok(rustix::process::getpgrp());
        // SAFETY: The calls touch no memory, and the unreaped child's id cannot have been reused.
        unsafe {
            if let Some(value) = value {
                let sival_ptr = std::ptr::without_provenance_mut(value as usize);
                libc::sigqueue(program.as_raw_pid(), number, libc::sigval { sival_ptr });
            } else if !(self.witness.received(number) && shares_group) {
                libc::kill(program.as_raw_pid(), number);
            }
        }
    }

    /// Stops dwell as the program has stopped, so that a shell sees it. Returns when either is continued.
    pub(crate) fn stop_with(&self, signal: i32, program: Pid) {
        self.witness.watch(Some(program));
        take_default_action(signal);
        self.witness.watch(None);
    }

    /// Ends the take-over so that another finds what this one did.
    pub(crate) fn give_back(self) {
        let before = [
            (libc::SIGCHLD, self.sigchld_was_ignored),
            (libc::SIGXFSZ, inherited::is_ignored(libc::SIGXFSZ)),
        ];
        drop(self);
        for (signal, was_ignored) in before {
            // SAFETY: No handler is installed.
            unsafe {
                libc::signal(signal, if was_ignored { libc::SIG_IGN } else { libc::SIG_DFL })
            };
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
