//! Walks the calling thread's stack, and tells how it differs from the last one.
//!
//! Calls come from nearly the same place one after another. So once the walk meets a frame of the last stack,
//! it only checks the outer ones, with their rules at hand. It checks them all: two callers with frames of
//! equal size put the same callee at the same place.

use dwell_wire::heap::{Ending, MAX_FRAMES, SCRATCH_BYTES};
use dwell_wire::rule::Rule;

use crate::arch::{self, Caller};
use crate::rules;

const PAGE_BITS: u32 = 12;
const KNOWN_PAGES: usize = 256;

#[derive(Clone, Copy)]
#[repr(C)]
struct Frame {
    return_address: usize,
    stack_pointer: usize,
    rule: u32,
    /// Whether stack pointers alone lead from here to the outermost frame.
    is_plain: u32,
}

#[derive(Clone, Copy)]
struct Registers {
    return_address: usize,
    stack_pointer: usize,
    frame_pointer: usize,
}

/// It lives in its lane's scratch memory. Any bytes are a valid one, and zeros an empty one.
#[repr(C)]
pub(crate) struct Stack {
    generation: u64,
    depth: usize,
    ending: usize,
    pages: Pages,
    /// Outermost first.
    frames: [Frame; MAX_FRAMES],
    /// The frames that a walk has passed, innermost first.
    fresh: [Frame; MAX_FRAMES],
}

const _: () = assert!(size_of::<Stack>() <= SCRATCH_BYTES);

/// Pages that were readable. Wrong tables or a coroutine's base can lead a walk anywhere.
#[repr(C)]
struct Pages([usize; KNOWN_PAGES]);

impl Pages {
    #[inline(always)]
    fn word_at(&mut self, address: usize) -> Option<usize> {
        // An unaligned address matches no page, so a word never lies across two.
        let page = address & !((1 << PAGE_BITS) - 8) | 1 << 3;
        let known = &mut self.0[(address >> PAGE_BITS) % KNOWN_PAGES];
        if *known != page {
            if !address.is_multiple_of(8) || !arch::is_readable(address) {
                return None;
            }
            *known = page;
        }
        // SAFETY: The page was readable when the thread last ran on it.
        Some(unsafe { (address as *const usize).read_volatile() })
    }

    #[inline(always)]
    fn step(&mut self, at: Registers, rule: u32) -> Result<Registers, Ending> {
        let (frame, saved_rbp) = match Rule::unpack(rule) {
            Rule::FromRsp { offset, saved_rbp } => {
                (at.stack_pointer.wrapping_add(offset as usize), saved_rbp)
            }
            Rule::FromRbp { offset, saved_rbp } => {
                (at.frame_pointer.wrapping_add(offset as usize), saved_rbp)
            }
            other => return self.step_rarely(at, other, rule == 0),
        };
        let mut read =
            |under: usize| self.word_at(frame.wrapping_sub(under)).ok_or(Ending::BadFrame);
        if frame <= at.stack_pointer {
            return Err(Ending::BadFrame);
        }
        let frame_pointer =
            if saved_rbp == 0 { at.frame_pointer } else { read(saved_rbp as usize)? };
        Ok(Registers { return_address: read(8)?, stack_pointer: frame, frame_pointer })
    }

    #[cold]
    fn step_rarely(
        &mut self,
        at: Registers,
        rule: Rule,
        is_unknown: bool,
    ) -> Result<Registers, Ending> {
        let mut read = |base: usize, offset: usize| {
            self.word_at(base.wrapping_add(offset)).ok_or(Ending::BadFrame)
        };
        match rule {
            Rule::Realigned { under } => {
                let frame = read(at.frame_pointer, (under as usize).wrapping_neg())?;
                Ok(Registers {
                    return_address: read(frame, 8_usize.wrapping_neg())?,
                    stack_pointer: frame,
                    frame_pointer: read(at.frame_pointer, 0)?,
                })
            }
            Rule::Signal => Ok(Registers {
                // Whoever reads a return address looks at the byte before it.
                return_address: read(at.stack_pointer, arch::CONTEXT_RIP)?.wrapping_add(1),
                stack_pointer: read(at.stack_pointer, arch::CONTEXT_RSP)?,
                frame_pointer: read(at.stack_pointer, arch::CONTEXT_RBP)?,
            }),
            Rule::Outermost => Err(Ending::Entry),
            _ => Err(if is_unknown { Ending::UnknownCode } else { Ending::NoRule }),
        }
    }
}

impl Frame {
    #[inline(always)]
    fn is(&self, at: Registers) -> bool {
        self.stack_pointer == at.stack_pointer && self.return_address == at.return_address
    }
}

impl Stack {
    /// For when the recorder has not been told of the last stack.
    pub(crate) fn forget(&mut self) {
        self.depth = 0;
    }

    pub(crate) fn ending(&self) -> Ending {
        Ending::ALL.get(self.ending).copied().unwrap_or(Ending::BadFrame)
    }

    /// The return addresses past the first `kept`, outermost first.
    #[inline(always)]
    pub(crate) fn after(&self, kept: usize) -> impl ExactSizeIterator<Item = u64> {
        let frames = self.frames.get(kept..self.depth).unwrap_or_default();
        frames.iter().map(|frame| frame.return_address as u64)
    }

    /// Becomes the caller's stack, and returns how many outer frames stayed.
    ///
    /// # Safety
    ///
    /// `caller` must be the registers on entry to a hook that is still running on this thread.
    #[inline(always)]
    pub(crate) unsafe fn walk(&mut self, caller: Caller) -> usize {
        let generation = rules::generation();
        // A stack that ended in doubt may go on this time.
        let is_reusable =
            self.generation == generation && self.ending <= Ending::UnknownCode as usize;
        let mut candidates = if is_reusable { self.depth.min(MAX_FRAMES) } else { 0 };
        self.generation = generation;
        let mut at = Registers {
            // SAFETY: On entry, the stack pointer points at the return address.
            return_address: unsafe { (caller.stack_pointer as *const usize).read() },
            stack_pointer: caller.stack_pointer + 8,
            frame_pointer: caller.frame_pointer,
        };
        let mut count = 0;
        let kept = loop {
            let older = self.frames.get(..candidates).unwrap_or_default();
            candidates = older
                .iter()
                .rposition(|frame| frame.stack_pointer >= at.stack_pointer)
                .map_or(0, |index| index + 1);
            let older = older.get(..candidates).unwrap_or_default();
            if older.last().is_some_and(|frame| frame.is(at)) && count + candidates <= MAX_FRAMES {
                match first_changed(older, at, &mut self.pages) {
                    None => break candidates,
                    Some(changed) => candidates = changed,
                }
            }
            let Some(frame) = self.fresh.get_mut(count) else {
                self.ending = Ending::TooDeep as usize;
                break 0;
            };
            // SAFETY: The address is from this thread's stack.
            let rule = unsafe { rules::at(at.return_address) };
            *frame = Frame {
                return_address: at.return_address,
                stack_pointer: at.stack_pointer,
                rule,
                is_plain: 0,
            };
            count += 1;
            match self.pages.step(at, rule) {
                Ok(outer) if outer.return_address != 0 => at = outer,
                end => {
                    self.ending = end.err().unwrap_or(Ending::BadFrame) as usize;
                    break 0;
                }
            }
        };
        self.adopt(kept, count);
        kept
    }

    #[inline(always)]
    fn adopt(&mut self, kept: usize, count: usize) {
        let mut is_plain = self.frames.get(kept.wrapping_sub(1)).map(|frame| frame.is_plain != 0);
        let fresh = self.fresh.get(..count).unwrap_or_default().iter().rev();
        for (place, frame) in self.frames.iter_mut().skip(kept).zip(fresh) {
            let is_this_plain = is_plain.is_none_or(|outer| {
                outer && matches!(Rule::unpack(frame.rule), Rule::FromRsp { .. })
            });
            (*place, is_plain) =
                (Frame { is_plain: is_this_plain.into(), ..*frame }, Some(is_this_plain));
        }
        self.depth = kept + count;
    }
}

/// The index of the innermost frame that is no longer there. `at` is the last of `frames`.
#[inline(always)]
fn first_changed(mut frames: &[Frame], mut at: Registers, pages: &mut Pages) -> Option<usize> {
    while let Some((frame, outer)) = frames.split_last() {
        if frame.is_plain != 0 {
            // SAFETY: Each word has been read before, and is read only if the frame below still leads to it.
            let holds = |frame: &Frame| unsafe {
                (frame.stack_pointer.wrapping_sub(8) as *const usize).read_volatile()
                    == frame.return_address
            };
            return outer.iter().rposition(|frame| !holds(frame));
        }
        match pages.step(at, frame.rule) {
            Ok(next) if outer.last()?.is(next) => (at, frames) = (next, outer),
            _ => return outer.len().checked_sub(1),
        }
    }
    None
}
