use dwell_binary::Registers;
use dwell_binary::arch::aarch64::registers::{PROGRAM_COUNTER, STACK_POINTER};
use dwell_format::Tid;
use syscalls::Sysno;

/// perf's bits are DWARF's numbers: x0 to x30, sp and pc.
pub(crate) const SAMPLED_REGISTER_MASK: u64 = (1 << 33) - 1;
pub(crate) const POSITION_REGISTER_MASK: u64 = 1 << STACK_POINTER | 1 << PROGRAM_COUNTER;
pub(crate) const CALL_REGISTER_MASK: u64 = 1 << 8 | 1 << STACK_POINTER;
pub(crate) const SYSCALL_ARGUMENTS: [u16; 6] = [0, 1, 2, 3, 4, 5];
const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();

/// Whether a sample in the kernel got there by a system call.
pub(crate) fn is_in_syscall(thread: Tid, registers: &Registers) -> bool {
    let before = registers.program_counter().and_then(|next| next.checked_sub(4));
    before.and_then(|address| crate::sys::memory::read_array(thread, address)) == Some(SVC)
}

/// Here the kernel resumes from a breakpoint by a single step, which has not been tried over a system call.
pub(crate) fn breakpoint_for_syscall(_next: u64) -> Option<u64> {
    None
}

/// Old calls that newer architectures lack.
pub(crate) const POLL: Option<Sysno> = None;
pub(crate) const SELECT: Option<Sysno> = None;
pub(crate) const EPOLL_WAIT: Option<Sysno> = None;
pub(crate) const PAUSE: Option<Sysno> = None;
pub(crate) const VFORK: Option<Sysno> = None;

/// The TLS library panics without these, which a Raspberry Pi has from version 5 on.
pub(crate) fn can_encrypt() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("aes") && has!("pmull") && has!("sha2")
}
