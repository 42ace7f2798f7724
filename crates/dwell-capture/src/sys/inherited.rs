//! What dwell inherited and Rust's runtime changes before `main`. The program must inherit it unchanged.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
/// A bit for each of the three standard descriptors; the runtime opens `/dev/null` on closed ones.
static CLOSED_DESCRIPTORS: AtomicU8 = AtomicU8::new(0);

#[used]
// SAFETY: The loader calls each entry of this section as a C function, and `remember` needs no runtime.
#[unsafe(link_section = ".init_array")]
static REMEMBER: extern "C" fn() = remember;

extern "C" fn remember() {
    SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    for descriptor in 0..3 {
        // SAFETY: F_GETFD only asks about a number.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFD) } < 0 {
            CLOSED_DESCRIPTORS.fetch_or(1 << descriptor, Ordering::Relaxed);
        }
    }
}

pub(super) fn is_ignored(signal: i32) -> bool {
    // SAFETY: All-zero bytes are a valid `sigaction`, and without a new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// # Safety
///
/// Only for a process that is about to execute: it closes descriptors that others think are open.
pub(super) unsafe fn restore() {
    // SAFETY: Setting a default disposition installs no code, and the caller vouches for the descriptors.
    unsafe {
        if !SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed) {
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        }
        for descriptor in 0..3 {
            if CLOSED_DESCRIPTORS.load(Ordering::Relaxed) & 1 << descriptor != 0 {
                libc::close(descriptor);
            }
        }
    }
}
