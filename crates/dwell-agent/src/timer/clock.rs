//! A timer for each thread, on its CPU time in user mode.
//!
//! That clock moves only at a kernel tick that interrupts user code, so the signal never finds a thread in a system
//! call. It is the signal that glibc keeps for `setuid`: programs can neither handle it nor block it.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::messages;
use crate::arch::{self, system_call};
use crate::thread::Thread;

const SIGNAL: usize = 33;
const SI_TIMER: c_int = -2;
const SIGEV_THREAD_ID: usize = 4;
const THREAD_USER_TIME: isize = -3;
const SA_SIGINFO_ONSTACK_RESTART: usize = 0x1800_0004;
const SA_RESTORER: usize = 0x0400_0000;
const SIG_IGN: usize = 1;

type Handler = unsafe extern "C" fn(c_int, *const [c_int; 3], *const usize);

static GLIBC_HANDLER: AtomicUsize = AtomicUsize::new(0);

/// glibc installs its handler with the first thread, and that one ignores timers. So this is done again then.
pub(super) fn take_signal() {
    let restorer = arch::SIGNAL_RETURN.map_or(0, |function| function as usize);
    let flags = SA_SIGINFO_ONSTACK_RESTART | if restorer == 0 { 0 } else { SA_RESTORER };
    let (own, mut present) =
        ([handle as Handler as usize, flags, restorer, usize::MAX], [0_usize; 4]);
    // SAFETY: Both have the layout of the kernel's `sigaction`, and the handler is safe to run at any moment.
    unsafe {
        system_call(arch::RT_SIGACTION, [SIGNAL, 0, present.as_mut_ptr() as usize, 8]);
        if present[0] != own[0] {
            GLIBC_HANDLER.store(present[0], Relaxed);
            system_call(arch::RT_SIGACTION, [SIGNAL, own.as_ptr() as usize, 0, 8]);
        }
    }
}

unsafe extern "C" fn handle(signal: c_int, info: *const [c_int; 3], context: *const usize) {
    // SAFETY: The kernel passes a `siginfo` and a `ucontext`, and the other handler is one of this type.
    unsafe {
        match (info.read(), GLIBC_HANDLER.load(Relaxed)) {
            ([.., SI_TIMER], _) => messages::sample(context),
            (_, ..=SIG_IGN) => {}
            (_, other) => core::mem::transmute::<usize, Handler>(other)(signal, info, context),
        }
    }
}

pub(super) fn start(thread: &Thread) {
    thread.timer.set(0);
    let Some(period) =
        super::port().map(|port| port.shape().settings[0]).filter(|&period| period > 0)
    else {
        return;
    };
    let event = [0, SIGNAL | SIGEV_THREAD_ID << 32, thread.id.get(), 0, 0, 0, 0, 0];
    let (times, mut timer) = ([[period / 1_000_000_000, period % 1_000_000_000]; 2], 0_u32);
    // SAFETY: The calls read a `sigevent` and an `itimerspec`, and write the timer's id.
    unsafe {
        if system_call(
            arch::TIMER_CREATE,
            [THREAD_USER_TIME as usize, event.as_ptr() as usize, &raw mut timer as usize, 0],
        ) == 0
        {
            thread.timer.set(timer as usize + 1);
            system_call(arch::TIMER_SETTIME, [timer as usize, 0, times.as_ptr() as usize, 0]);
        }
    }
}

/// A timer belongs to the process, and would outlive its thread.
pub(super) fn stop(thread: &Thread) {
    if let Some(timer) = thread.timer.take().checked_sub(1) {
        // SAFETY: The timer is ours.
        unsafe { system_call(arch::TIMER_DELETE, [timer, 0, 0, 0]) };
    }
}
