//! What the kernel functions that a thread sleeps in say about its wait.
//!
//! `/proc` leaves out the scheduler's and the locks' own functions, so the innermost one shown is the one
//! that asked for the lock or the disk. Before Linux 5.18, it shows those of read-write semaphores.

use dwell_binary::KernelSymbols;
use dwell_format::{Cause, ResourceKind};
use syscalls::Sysno;

use crate::observation::{Object, Reason};

const WAITS_FOR_DISK: [&str; 20] = [
    "folio_wait_",
    "__folio_lock",
    "wait_on_page_",
    "__lock_page",
    "io_schedule",
    "__wait_on_buffer",
    "__lock_buffer",
    "jbd2_",
    "wait_transaction_locked",
    "blk_",
    "__iomap_dio_rw",
    "submit_bio_wait",
    "bio_",
    "rq_qos_wait",
    "balance_dirty_pages",
    "wb_wait_for_completion",
    "xlog_",
    "btrfs_commit_transaction",
    "read_extent_buffer_pages",
    "swap_read",
];

const TAKES_ADDRESS_SPACE_LOCK: [&str; 25] = [
    "vm_munmap",
    "do_page_fault",
    "__do_page_fault",
    "__x64_sys_madvise",
    "__x64_sys_mremap",
    "vm_mmap_pgoff",
    "__vm_munmap",
    "do_mprotect_pkey",
    "do_madvise",
    "madvise_lock",
    "__do_sys_brk",
    "__x64_sys_brk",
    "__arm64_sys_brk",
    "__do_sys_mremap",
    "do_mremap",
    "lock_mm_and_find_vma",
    "get_mmap_lock_carefully",
    "do_user_addr_fault",
    "mmap_read_lock",
    "mmap_write_lock",
    "__mm_populate",
    "dup_mmap",
    "do_mlock",
    "__vma_start_write",
    "__vma_enter_locked",
];

const SEMAPHORE_FUNCTIONS: [&str; 5] =
    ["rwsem_", "call_rwsem_", "__rwsem_", "down_read", "down_write"];
const CHANGE_ADDRESS_SPACE: [Sysno; 6] =
    [Sysno::mmap, Sysno::munmap, Sysno::mprotect, Sysno::madvise, Sysno::mremap, Sysno::brk];

const TAKES_OTHER_LOCK: [&str; 12] = [
    "__mutex_lock",
    "percpu_rwsem_wait",
    "fdget_pos",
    "__fdget_pos",
    "ext4_buffered_write_iter",
    "shmem_file_write_iter",
    "xfs_ilock",
    "open_last_lookups",
    "filename_create",
    "lookup_slow",
    "do_unlinkat",
    "lock_rename",
];

const STOPS: [&str; 3] = ["do_signal_stop", "ptrace_stop", "do_freezer_trap"];

/// Where the usual system calls sleep. It serves only if the call itself is hidden.
const CALLS: [(Cause, &[&str]); 8] = [
    (Cause::Futex, &["futex_", "__futex_"]),
    (Cause::Timer, &["hrtimer_nanosleep", "do_nanosleep"]),
    (
        Cause::Poll,
        &[
            "ep_poll",
            "do_epoll_",
            "do_poll",
            "do_sys_poll",
            "do_select",
            "core_sys_select",
            "poll_schedule_",
        ],
    ),
    (Cause::Pipe, &["pipe_", "anon_pipe_"]),
    (Cause::Socket, &["unix_", "sk_wait_", "sk_stream_wait_", "inet_csk_", "__skb_wait_"]),
    (Cause::ChildExit, &["do_wait"]),
    (Cause::Signal, &["sigsuspend", "do_sigtimedwait", "__do_sys_pause"]),
    (Cause::FileLock, &["locks_lock_", "flock_lock_", "fcntl_setlk"]),
];

/// Lines look like `[<0>] do_nanosleep+0x6e/0x150`.
pub(super) fn parse_stack(text: &str) -> Vec<String> {
    let function =
        |line: &str| Some(KernelSymbols::plain_name(line.split_once("] ")?.1.split('+').next()?));
    text.lines().filter_map(function).collect()
}

pub(super) fn parse_wchan(text: &str) -> Option<String> {
    (!matches!(text, "" | "0")).then(|| KernelSymbols::plain_name(text))
}

/// Whether a cause that was read off the system call leaves the real one open.
fn can_tell_more(cause: Cause) -> bool {
    matches!(cause, Cause::Unknown | Cause::Kernel | Cause::Disk)
}

/// For a thread of which only the sleeping function is known.
pub(super) fn reason_in(function: &str) -> Reason {
    let known = CALLS.iter().find(|(_, prefixes)| starts_with_any(function, prefixes));
    let mut reason =
        Reason { cause: known.map_or(Cause::Kernel, |&(cause, _)| cause), ..Reason::default() };
    if known.is_none() {
        refine(&mut reason, &[function.to_owned()], None, true);
    }
    reason
}

/// Only a futex, a `poll` and a sleep go on through `restart_syscall`, and `/proc` hides the sleep's functions.
pub(super) fn resumed_in(function: &str) -> Reason {
    match reason_in(function) {
        Reason { cause: Cause::Kernel, .. } => Reason { cause: Cause::Timer, ..Reason::default() },
        known => known,
    }
}

fn starts_with_any(function: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| function.starts_with(prefix))
}

/// `functions` go outwards from the innermost, and may be none.
pub(super) fn refine(
    reason: &mut Reason,
    functions: &[String],
    call: Option<Sysno>,
    in_syscall: bool,
) {
    let Some(first) = functions.first() else { return };
    let asker = functions.iter().find(|function| !starts_with_any(function, &SEMAPHORE_FUNCTIONS));
    let (innermost, is_semaphore) = (asker.unwrap_or(first), asker != Some(first));
    let is_among = |prefixes: &[&str]| starts_with_any(innermost, prefixes);
    let by_function = || Some(Object::Named(ResourceKind::KernelObject, innermost.clone()));
    let manages_memory =
        !in_syscall || call.is_some_and(|call| CHANGE_ADDRESS_SPACE.contains(&call));
    if is_among(&STOPS) {
        *reason = Reason { cause: Cause::Stopped, ..Reason::default() };
    }
    if !can_tell_more(reason.cause) {
        return;
    }
    if is_among(&TAKES_ADDRESS_SPACE_LOCK) || asker.is_none() && manages_memory {
        (reason.cause, reason.object) = (Cause::KernelLock, Some(Object::AddressSpaceLock));
    } else if is_semaphore || is_among(&TAKES_OTHER_LOCK) {
        (reason.cause, reason.object) =
            (Cause::KernelLock, reason.object.take().or_else(by_function));
    } else if is_among(&WAITS_FOR_DISK) {
        let in_fault =
            !in_syscall || functions.iter().any(|function| function == "handle_mm_fault");
        reason.cause = if in_fault { Cause::PageFault } else { Cause::Disk };
    } else if reason.cause != Cause::Disk {
        let in_fault = functions.iter().any(|function| function.contains("fault"));
        reason.cause = if in_fault { Cause::PageFault } else { Cause::Kernel };
        reason.object = reason.object.take().or_else(by_function);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refined(cause: Cause, stack: &str, in_syscall: bool) -> Reason {
        let mut reason = Reason { cause, ..Reason::default() };
        refine(&mut reason, &parse_stack(stack), None, in_syscall);
        reason
    }

    #[test]
    fn the_innermost_function_decides() {
        let waits_for_page =
            "[<0>] folio_wait_bit_common+0x1/0x2\n[<0>] do_user_addr_fault+0x1/0x2\n";
        assert_eq!(refined(Cause::Unknown, waits_for_page, false).cause, Cause::PageFault);
        let waits_for_lock =
            refined(Cause::Unknown, "[<0>] do_user_addr_fault.part.0+0x1/0x2\n", false);
        assert_eq!(
            (waits_for_lock.cause, waits_for_lock.object),
            (Cause::KernelLock, Some(Object::AddressSpaceLock))
        );
        assert_eq!(
            refined(Cause::Kernel, "[<0>] jbd2_log_wait_commit+0x1/0x2 [jbd2]\n", true).cause,
            Cause::Disk
        );
    }

    #[test]
    fn an_old_kernels_semaphore_is_known_by_its_caller_or_its_call() {
        let object = |functions: &[&str], call| {
            let mut reason = Reason::default();
            refine(
                &mut reason,
                &Vec::from_iter(functions.iter().map(ToString::to_string)),
                Some(call),
                true,
            );
            assert_eq!(reason.cause, Cause::KernelLock);
            reason.object == Some(Object::AddressSpaceLock)
        };
        assert!(object(&["rwsem_down_write_slowpath", "vm_mmap_pgoff"], Sysno::mmap));
        assert!(object(&["call_rwsem_down_read_failed", "__do_page_fault"], Sysno::read));
        assert!(object(&["rwsem_down_write_slowpath"], Sysno::munmap));
        assert!(!object(&["rwsem_down_write_slowpath", "unlink_file_vma"], Sysno::munmap));
        assert!(!object(&["rwsem_down_write_slowpath"], Sysno::write));
    }

    #[test]
    fn an_unfamiliar_function_is_named_and_not_guessed_at() {
        let reason = refined(Cause::Kernel, "[<0>] some_driver_wait+0x1/0x2\n", true);
        assert_eq!(reason.cause, Cause::Kernel);
        assert_eq!(
            reason.object,
            Some(Object::Named(ResourceKind::KernelObject, "some_driver_wait".into()))
        );
    }
}
