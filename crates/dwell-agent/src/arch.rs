//! The x86-64 code that Rust cannot express.

use core::arch::{asm, global_asm};

use crate::thread::Thread;

/// Where the signal frame's `ucontext` holds the interrupted registers.
pub(crate) const CONTEXT_RBP: isize = 120;
pub(crate) const CONTEXT_RSP: isize = 160;
pub(crate) const CONTEXT_RIP: isize = 168;

/// The registers on entry to a hook, where the stack pointer points at the return address.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    pub(crate) stack_pointer: usize,
    pub(crate) frame_pointer: usize,
}

// Initial-exec storage, since `__tls_get_addr` can allocate.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl dwell_agent_thread",
    ".hidden dwell_agent_thread",
    "dwell_agent_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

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

/// `rt_sigprocmask` reads its set before it refuses a wrong `how`, and no sandbox forbids it.
pub(crate) fn is_readable(address: usize) -> bool {
    const RT_SIGPROCMASK: isize = 14;
    const EFAULT: isize = 14;
    let result: isize;
    // SAFETY: The call fails either way, and changes nothing.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") RT_SIGPROCMASK => result,
            in("rdi") -1_isize, in("rsi") address, in("rdx") 0, in("r10") 8,
            lateout("rcx") _, lateout("r11") _,
            options(nostack, readonly),
        );
    }
    address != 0 && result != -EFAULT
}

/// Exports functions of up to three arguments that jump to a handler, with a `Caller` as its fourth.
macro_rules! export_hooks {
    ($($name:ident => $handler:path,)*) => {$(
        /// # Safety
        ///
        /// As for the C function of this name.
        #[unsafe(naked)]
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rcx, rsp",
                "mov r8, rbp",
                "jmp {handler}",
                ".cfi_endproc",
                handler = sym $handler,
            )
        }
    )*};
}
pub(crate) use export_hooks;

/// What the handler of a bypass decides.
#[repr(C)]
pub(crate) struct Outcome {
    pub(crate) result: usize,
    /// Unless zero, the call goes there with its arguments, and with no frame of ours for an exception to cross.
    pub(crate) jump_to: usize,
}

/// Exports a function that calls a handler with two arguments, a number and a `Caller`, and obeys its `Outcome`.
macro_rules! export_bypass {
    ($name:ident, $number:expr, $handler:path) => {
        /// # Safety
        ///
        /// As for the C or C++ function of this name.
        #[unsafe(naked)]
        #[cfg_attr(preloaded, unsafe(no_mangle))]
        #[allow(non_snake_case)]
        pub unsafe extern "C" fn $name() {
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
        }
    };
}
pub(crate) use export_bypass;
