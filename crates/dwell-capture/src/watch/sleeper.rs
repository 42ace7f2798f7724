//! Reads a sleeping thread's system call and stack, without waking it and without privileges.

use std::io;

use dwell_binary::arch::{PROGRAM_COUNTER, STACK_POINTER};
use dwell_format::Access;
use syscalls::Sysno;

use super::io_uring::Rings;
use super::scripts::Scripts;
use super::threads::Threads;
use super::{kernel_wait, reason};
use crate::observation::{Object, Sleep, Task};
use crate::proc::proc_files::{Entry, ProcFiles};
use crate::stack_layouts::StackLayouts;
use crate::{agent, arch, sys};

/// Copied of a stack whose base is not known yet. The unwinder fetches more if it must.
const FIRST_COPY_SIZE: usize = 16 << 10;

pub(super) enum Look {
    Asleep(Box<Sleep>),
    Awake,
    /// It has ended, and its exit record is yet to come or was lost.
    Gone,
    /// Yama hides the call and the memory, and leaves the kernel function that sleeps.
    Refused(Option<Box<Sleep>>),
}

pub(super) fn look(
    task: Task,
    access: Access,
    files: &mut ProcFiles,
    layouts: &StackLayouts,
    threads: &Threads,
    rings: &mut Rings,
    scripts: &mut Scripts,
) -> Look {
    let mut sleep = Box::new(Sleep { began: sys::now(), ..Sleep::default() });
    // With switch records, a look at a thread that ran meanwhile is dropped later.
    let arrivals = |files: &mut ProcFiles| {
        let totals = (access == Access::Basic).then(|| files.scheduler_totals(task));
        totals.flatten().map(|totals| totals.arrivals)
    };
    let arrivals_before = arrivals(files);
    let state = match files.read(task, Entry::Syscall) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let function = files.read(task, Entry::Wchan).ok().and_then(kernel_wait::parse_wchan);
            return Look::Refused(function.map(|function| {
                (sleep.reason, sleep.kernel) = (kernel_wait::reason_in(&function), vec![function]);
                sleep
            }));
        }
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return Look::Gone;
        }
        text => text.ok().and_then(parse_syscall),
    };
    let Some(mut state) = state else { return Look::Awake };
    // One of the kernel's own threads has only zeros there.
    state.call = state.call.filter(|_| state.program_counter != 0);
    let registers = &mut sleep.user.registers;
    registers.set(STACK_POINTER, state.stack_pointer);
    registers.set(PROGRAM_COUNTER, state.program_counter);
    if let Some((_, arguments)) = state.call {
        arch::SYSCALL_ARGUMENTS
            .into_iter()
            .zip(arguments)
            .for_each(|(register, value)| registers.set(register, value));
    }
    if access == Access::Full {
        sleep.kernel =
            files.read(task, Entry::Stack).map(kernel_wait::parse_stack).unwrap_or_default();
    }
    let call = state.call.and_then(|(number, arguments)| Some((Sysno::new(number)?, arguments)));
    // A 32-bit program numbers its calls otherwise, so only the kernel's function tells what it waits for.
    let is_low = (state.stack_pointer | state.program_counter) >> 32 == 0;
    let is_32_bit =
        is_low && state.call.is_some() && agent::is_foreign(task.proc_path("exe").as_os_str());
    // So it is with a timed wait that goes on after a stop.
    let is_resumed = !is_32_bit && call.is_some_and(|(call, _)| call == Sysno::restart_syscall);
    let call = call.filter(|_| !is_32_bit && !is_resumed);
    sleep.call = call.map(|(call, _)| call);
    sleep.reason = call
        .map(|(call, arguments)| reason::of_call(task, call, arguments, threads, rings))
        .unwrap_or_default();
    // Even a call that tells its cause may have been interrupted by a stop.
    let innermost = sleep
        .kernel
        .is_empty()
        .then(|| files.read(task, Entry::Wchan).ok().and_then(kernel_wait::parse_wchan));
    let innermost = innermost.flatten();
    let functions = if sleep.kernel.is_empty() { innermost.as_slice() } else { &sleep.kernel };
    match functions.first() {
        Some(function) if is_32_bit => sleep.reason = kernel_wait::reason_in(function),
        Some(function) if is_resumed => sleep.reason = kernel_wait::resumed_in(function),
        _ => {}
    }
    let in_syscall = state.call.is_some() || state.program_counter == 0;
    kernel_wait::refine(&mut sleep.reason, functions, sleep.call, in_syscall);
    // Reading memory takes the address-space lock too, and would queue until this wait was over.
    if sleep.reason.object != Some(Object::AddressSpaceLock) {
        let mut parts = layouts.copy(task.tid, state.stack_pointer);
        sleep.user.copy = match &mut parts[..] {
            [] => sys::memory::read_vec(task.tid, state.stack_pointer, FIRST_COPY_SIZE),
            [whole] => std::mem::take(&mut whole.bytes),
            [first, ..] => first.bytes.clone(),
        };
        sleep.user.later_copy = parts;
        scripts.explain(task, &mut sleep, threads);
    }
    if arrivals(files) == arrivals_before { Look::Asleep(sleep) } else { Look::Awake }
}

#[derive(Debug, PartialEq, Eq)]
struct SyscallState {
    call: Option<(usize, [u64; 6])>,
    stack_pointer: u64,
    program_counter: u64,
}

/// The file holds `running`; or `-1 SP PC` outside a call; or the call's number, six arguments, SP and PC.
fn parse_syscall(text: &str) -> Option<SyscallState> {
    let mut words = text.split_ascii_whitespace();
    let number: i64 = words.next()?.parse().ok()?;
    let values: Vec<u64> = words
        .map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok())
        .collect::<Option<_>>()?;
    let (arguments, &[stack_pointer, program_counter]) = values.split_last_chunk()?;
    Some(SyscallState {
        call: usize::try_from(number).ok().zip(arguments.try_into().ok()),
        stack_pointer,
        program_counter,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_three_forms_of_the_syscall_file() {
        let state =
            |call| Some(SyscallState { call, stack_pointer: 0x7f00, program_counter: 0x4010 });
        assert_eq!(parse_syscall("running\n"), None);
        assert_eq!(parse_syscall("-1 0x7f00 0x4010\n"), state(None));
        assert_eq!(
            parse_syscall("202 0x1 0x2 0x3 0x4 0x5 0xa 0x7f00 0x4010\n"),
            state(Some((202, [1, 2, 3, 4, 5, 10])))
        );
    }
}
