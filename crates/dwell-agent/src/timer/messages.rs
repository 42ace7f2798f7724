//! Writes the timer library's messages. It never waits, and calls nothing that a sanitizer would check.

use core::time::Duration;

use dwell_stream::{Draft, Error};
use dwell_wire::timer::{BORN, ENDING, EXECUTED, REGISTERS, SAMPLE};

use crate::arch::{self, system_call};
use crate::thread::Thread;

const CLOCK_MONOTONIC: usize = 1;
const CLOCK_THREAD_CPUTIME: usize = 3;
const AT_FDCWD: isize = -100;
const O_CLOEXEC: usize = 0o2_000_000;
const PAGE_SIZE: usize = 4096;
/// The recorder reads longer lists itself.
const MAPS_BYTES: usize = 15 << 10;

fn time_on(clock: usize) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: The call writes one `timespec`.
    unsafe { system_call(arch::CLOCK_GETTIME, [clock, time.as_mut_ptr() as usize, 0, 0]) };
    time[0] * 1_000_000_000 + time[1]
}

/// `fill` gets the number of words that there is room for after the time, which is at most `words`.
fn send(tag: u32, words: usize, fill: impl FnOnce(&mut Draft<'_, '_>, usize)) {
    let (Some(port), Some(busy)) = (super::port(), Thread::current().enter()) else { return };
    let _: Result<(), Error> = busy.with_writer(
        |_| port.writer(),
        |writer| {
            let words = words.min(writer.max_length() / 8 - 1);
            let mut draft = writer.reserve_or_drop(8 * (1 + words), Duration::ZERO)?;
            fill(&mut draft, words);
            draft.write_word(0, time_on(CLOCK_MONOTONIC));
            draft.commit(tag);
            Ok(())
        },
    );
}

pub(super) fn born(creator: usize) {
    send(BORN, 1, |draft, _| draft.write_word(1, creator as u64));
}

pub(super) fn ending() {
    send(ENDING, 1, |draft, _| draft.write_word(1, time_on(CLOCK_THREAD_CPUTIME)));
}

/// A brief program is gone before the recorder could read its mappings.
pub(super) fn executed(parent: usize) {
    let (mut maps, mut size) = ([0_u64; MAPS_BYTES / 8], 0);
    // SAFETY: The calls read a C string, and write within `maps`.
    unsafe {
        let file = system_call(
            arch::OPENAT,
            [AT_FDCWD as usize, c"/proc/self/maps".as_ptr() as usize, O_CLOEXEC, 0],
        ) as usize;
        while let count @ 1.. =
            system_call(arch::READ, [file, maps.as_mut_ptr() as usize + size, MAPS_BYTES - size, 0])
        {
            size += count as usize;
        }
        system_call(arch::CLOSE, [file, 0, 0, 0]);
    }
    send(EXECUTED, 2 + size.div_ceil(8), |draft, words| {
        let fields = [parent as u64, time_on(CLOCK_THREAD_CPUTIME)];
        (1..=words)
            .zip(fields.iter().chain(&maps))
            .for_each(|(index, &word)| draft.write_word(index, word));
    });
}

/// # Safety
///
/// `context` must be the `ucontext` of a signal that this thread is handling.
pub(super) unsafe fn sample(context: *const usize) {
    // SAFETY: The callers keep within the registers, and within pages of the stack that are readable.
    let word = |base: *const usize, index: usize| unsafe { base.add(index).read_volatile() };
    let (start, [bottom, top]) =
        (word(context, arch::CONTEXT_STACK_POINTER), Thread::current().stack.get());
    // Another stack may end anywhere, so the recorder must fetch the rest of it.
    let limit = if (bottom..top).contains(&start) {
        top
    } else {
        (start | (PAGE_SIZE - 1)).saturating_add(1)
    };
    let pages = (start & !(PAGE_SIZE - 1)..limit).step_by(PAGE_SIZE).take(16);
    let end = pages
        .take_while(|&page| arch::is_readable(page))
        .last()
        .map_or(start, |page| limit.min(page + PAGE_SIZE));
    let depth = if start.is_multiple_of(8) { (end - start) / 8 } else { 0 };
    send(SAMPLE, REGISTERS + depth, |draft, words| {
        (1..)
            .zip(arch::CONTEXT_WORDS)
            .for_each(|(index, place)| draft.write_word(index, word(context, place) as u64));
        (0..words - REGISTERS).for_each(|index| {
            draft.write_word(1 + REGISTERS + index, word(start as *const usize, index) as u64)
        });
    });
}
