use dwell_binary::Registers;
use dwell_binary::arch::x86_64::registers::{PROGRAM_COUNTER, RCX, RDI, RDX, RSI};
use dwell_format::Tid;
use syscalls::Sysno;

/// perf's bits for ax to ip, and r8 to r15.
pub(crate) const SAMPLED_REGISTER_MASK: u64 = 0x1ff | 0xff << 16;
/// perf's bits for sp and ip.
pub(crate) const POSITION_REGISTER_MASK: u64 = 0b11 << 7;
/// perf's bits for the number of a system call and for sp, in that order.
pub(crate) const CALL_REGISTER_MASK: u64 = 1 | 1 << 7;
pub(crate) const SYSCALL_ARGUMENTS: [u16; 6] = [RDI, RSI, RDX, 10, 8, 9];

/// Whether a sample in the kernel got there by a system call: `syscall` leaves its return address in rcx.
pub(crate) fn is_in_syscall(_thread: Tid, registers: &Registers) -> bool {
    registers.get(RCX).is_some() && registers.get(RCX) == registers.get(PROGRAM_COUNTER)
}

/// Where a breakpoint sees a thread make the system call that returns to `next`.
pub(crate) fn breakpoint_for_syscall(next: u64) -> Option<u64> {
    next.checked_sub(2)
}

/// Old calls that newer architectures lack.
pub(crate) const POLL: Option<Sysno> = Some(Sysno::poll);
pub(crate) const SELECT: Option<Sysno> = Some(Sysno::select);
pub(crate) const EPOLL_WAIT: Option<Sysno> = Some(Sysno::epoll_wait);
pub(crate) const PAUSE: Option<Sysno> = Some(Sysno::pause);
pub(crate) const VFORK: Option<Sysno> = Some(Sysno::vfork);

/// The TLS library panics without these, which CPUs have had since about 2014.
pub(crate) fn can_encrypt() -> bool {
    use std::is_x86_feature_detected as has;
    has!("aes")
        && has!("pclmulqdq")
        && has!("ssse3")
        && has!("avx2")
        && has!("adx")
        && has!("bmi1")
        && has!("bmi2")
}
