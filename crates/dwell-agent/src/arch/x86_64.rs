use core::arch::asm;

use crate::thread::Thread;

pub(crate) const CLOCK_GETTIME: usize = 228;
pub(crate) const CLOSE: usize = 3;
pub(crate) const GETPPID: usize = 110;
pub(crate) const GETTID: usize = 186;
pub(crate) const OPENAT: usize = 257;
pub(crate) const READ: usize = 0;
pub(crate) const RT_SIGACTION: usize = 13;
pub(crate) const RT_SIGPROCMASK: usize = 14;
pub(crate) const TIMER_CREATE: usize = 222;
pub(crate) const TIMER_DELETE: usize = 226;
pub(crate) const TIMER_SETTIME: usize = 223;

/// The words of a `ucontext` that hold the registers, in DWARF's order.
pub(crate) const CONTEXT_WORDS: [usize; 17] =
    [18, 17, 19, 16, 14, 13, 15, 20, 5, 6, 7, 8, 9, 10, 11, 12, 21];
pub(crate) const CONTEXT_FRAME_POINTER: usize = CONTEXT_WORDS[6];
pub(crate) const CONTEXT_STACK_POINTER: usize = CONTEXT_WORDS[7];
pub(crate) const CONTEXT_PROGRAM_COUNTER: usize = CONTEXT_WORDS[16];
/// How far above the stack pointer the `ucontext` lies when a signal handler has returned.
pub(crate) const CONTEXT_IN_SIGNAL_FRAME: usize = 0;
pub(crate) const SIGNAL_RETURN: Option<unsafe extern "C" fn()> = Some(signal_return);
/// Whether a return address always lies just under its caller's frame, as it is.
pub(crate) const HAS_PLAIN_RETURNS: bool = true;

/// Debuggers know these very instructions.
#[unsafe(naked)]
unsafe extern "C" fn signal_return() {
    core::arch::naked_asm!("mov rax, 15", "syscall")
}

#[inline(always)]
pub(crate) fn unsigned(return_address: usize) -> usize {
    return_address
}

#[inline(always)]
pub(crate) fn this_thread() -> *const Thread {
    let thread;
    // SAFETY: This adds the variable's offset to the thread pointer, as the ABI prescribes.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:0",
            "add {0}, qword ptr [rip + dwell_agent_thread@GOTTPOFF]",
            out(reg) thread,
            options(nostack, pure, nomem),
        );
    }
    thread
}

/// With `in_order`, the reading waits for earlier loads, and so comes after whatever another thread did
/// before handing this one a block.
#[inline(always)]
pub(crate) fn counter(in_order: bool) -> u64 {
    // SAFETY: Every x86-64 processor has both instructions.
    unsafe {
        if in_order {
            core::arch::x86_64::_mm_lfence();
        }
        core::arch::x86_64::_rdtsc()
    }
}

/// A failure is the negated error, and `errno` stays as it is.
///
/// # Safety
///
/// The call must be sound with these arguments.
#[inline(always)]
pub(crate) unsafe fn system_call(number: usize, [a, b, c, d]: [usize; 4]) -> isize {
    let result;
    // SAFETY: The caller vouches for it.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

macro_rules! hook {
    ($handler:path) => {
        core::arch::naked_asm!(".cfi_startproc", "mov rcx, rsp", "mov r8, rbp", "jmp {handler}", ".cfi_endproc", handler = sym $handler)
    };
}
pub(crate) use hook;

macro_rules! bypass {
    ($number:expr, $handler:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov rcx, rsp",
            "mov r8, rbp",
            "push rdi", ".cfi_adjust_cfa_offset 8",
            "push rsi", ".cfi_adjust_cfa_offset 8",
            "push rdx", ".cfi_adjust_cfa_offset 8",
            "mov edx, {number}",
            "call {handler}",
            "mov r11, rdx",
            "pop rdx", ".cfi_adjust_cfa_offset -8",
            "pop rsi", ".cfi_adjust_cfa_offset -8",
            "pop rdi", ".cfi_adjust_cfa_offset -8",
            "test r11, r11",
            "jz 2f",
            "jmp r11",
            "2: ret",
            ".cfi_endproc",
            number = const $number,
            handler = sym $handler,
        )
    };
}
pub(crate) use bypass;
