//! Walks a thread's frames. The thread may be running, so what was read is checked against itself.
//!
//! The pointer to the innermost frame is several calls old by the time the frames are copied. Going by it would charge
//! brief functions to their callers, so the copy itself says which frame is the innermost. Where it cannot tell a running
//! frame from one that an exception has ended, it counts only if the pointer or that frame has moved.

use std::sync::Arc;

use super::code::{Code, Codes};
use super::layout::{Chain, Layout};
use crate::observation::ScriptFrame;
use crate::runtimes::memory::{Memory, Snapshot, u32_in, word_in};

/// Python's usual limit is 1,000.
const MAX_FRAMES: usize = 2048;
/// Of a frame of 3.10, up to its instruction's number.
const FRAME_OBJECT_BYTES: u64 = 104;
const FRAME_OBJECT_GENERATOR: u64 = 88;
const GENERATOR_LOOKS: usize = 8;
/// The values of a frame's owner: the thread's own stack of frames, a generator, and from here on the C stack.
const ON_THREAD: u8 = 0;
const IN_GENERATOR: u8 = 1;
const ON_C_STACK: u8 = 3;
/// Since 3.14, a reference may have flags in its lowest bits.
pub(super) const REFERENCE_FLAGS: u64 = 3;
/// A thread's frames lie in chunks of whole pages, from this offset.
const CHUNK_HEADER: u64 = 24;
/// The frames within this many bytes of the innermost are copied at one moment.
const REACH: u64 = 1024;
/// How many calls deeper a thread may get meanwhile.
const MAX_NEW_FRAMES: usize = 16;
/// The file of the code that the interpreter runs for itself.
const SHIM: &str = "<shim>";

#[derive(Clone, Copy)]
struct RawFrame {
    address: u64,
    code: u64,
    instruction: u64,
    previous: u64,
    owner: Option<u8>,
    /// Whether it is the outermost of its call of the interpreter, where frames say so.
    is_entry: bool,
    is_generator: bool,
    /// Absent in the versions that do not say.
    is_running: Option<bool>,
    call: u64,
}

struct Frame {
    raw: RawFrame,
    code: Arc<Code>,
}

pub(super) struct Walked {
    /// Outermost first.
    pub(super) frames: Vec<ScriptFrame>,
    pub(super) is_cut: bool,
    /// The address of the outermost frame's first argument.
    pub(super) first_argument: u64,
}

pub(super) struct Walk<'a> {
    pub(super) live: &'a dyn Memory,
    pub(super) layout: &'a Layout,
    pub(super) codes: &'a mut Codes,
    pub(super) code_type: u64,
}

impl Frame {
    /// Of its instruction. Nothing, if that is not one of its code's.
    fn offset(&self, layout: &Layout) -> Option<i64> {
        let RawFrame { instruction, code, .. } = self.raw;
        let Some(start) = layout.code.instructions else {
            return Some(2 * i64::from(instruction as i32));
        };
        let offset = instruction.wrapping_sub(code).wrapping_sub(start).cast_signed();
        (-2..=self.code.instruction_bytes.cast_signed()).contains(&offset).then_some(offset)
    }

    /// A frame that has returned stays in memory as it was.
    fn is_live(&self, layout: &Layout) -> bool {
        self.offset(layout)
            .is_some_and(|it| self.code.returns.binary_search(&it.cast_unsigned()).is_err())
    }

    fn is_stacked(&self) -> bool {
        self.raw.owner == Some(ON_THREAD)
    }

    fn end(&self) -> u64 {
        self.raw.address.wrapping_add(self.code.frame_bytes)
    }

    /// Whether it can be the next on the thread's stack. A destructor runs on top of the frame that is being cleared.
    fn follows(&self, caller: &Self) -> bool {
        self.raw.address == caller.end()
            || self.raw.call != caller.raw.call && self.raw.address > caller.end()
            || self.raw.address % 4096 == CHUNK_HEADER
    }
}

/// For the frames whose records on the C stack are not known. A new one is taken to be in its caller's call.
fn inherit_calls(frames: &mut [Frame], earlier: &[Frame]) {
    let mut call = 0;
    for (depth, frame) in frames.iter_mut().enumerate().filter(|(_, frame)| frame.raw.call == 0) {
        let same = earlier.get(depth).filter(|it| it.raw.address == frame.raw.address);
        call = same.map_or(call, |it| it.raw.call);
        frame.raw.call = call;
    }
}

impl Walk<'_> {
    pub(super) fn of_thread(&mut self, state: u64) -> Option<Walked> {
        let (layout, (innermost, call)) = (self.layout, self.innermost(state)?);
        // A generator that has yielded has no caller until it runs again. Starting anew would favour its consumer.
        let memory = (0..GENERATOR_LOOKS).find_map(|_| {
            let memory = Snapshot::new(self.live);
            memory.take(innermost.saturating_sub(REACH)..innermost.saturating_add(REACH));
            let frame = self.read(&memory, innermost);
            frame.is_none_or(|it| !it.is_generator || it.previous != 0).then_some(memory)
        })?;
        let (later, _) = self.innermost(state)?;
        let (mut frames, mut is_cut) = self.chain(&memory, innermost, call)?;
        (is_cut || !frames.first()?.raw.is_generator).then_some(())?;
        let is_in_generator = frames.last()?.raw.is_generator;
        if !is_in_generator
            && let Some(address) = self.innermost_in_copy(&memory, &frames)
            && (layout.frame.stack_top.is_some()
                || later != innermost
                || self.has_moved_on(&memory, address))
        {
            let earlier = std::mem::take(&mut frames);
            (frames, is_cut) = self.chain(&memory, address, 0)?;
            inherit_calls(&mut frames, &earlier);
        }
        let stacked = Vec::from_iter(frames.iter().filter(|frame| frame.is_stacked()));
        stacked.windows(2).all(|pair| pair[1].follows(pair[0])).then_some(())?;
        // Between a generator and its consumer, the copy does not say which of the two was running.
        let has_no_line = later != innermost
            && (is_in_generator || layout.minor == 10 || later.abs_diff(innermost) > REACH);
        let unsure = frames.last().map(|frame| frame.raw.address).filter(|_| has_no_line);
        let shown = frames.iter().filter(|frame| frame.code.function.file != SHIM).map(|frame| {
            let line =
                u64::try_from(frame.offset(layout)?).ok().and_then(|it| frame.code.lines.at(it));
            let (function, line) = (
                Arc::clone(&frame.code.function),
                line.filter(|_| Some(frame.raw.address) != unsure),
            );
            Some(ScriptFrame { function, line, call: frame.raw.call })
        });
        let first_argument = frames.first()?.raw.address.wrapping_add(layout.frame.locals);
        Some(Walked { frames: shown.collect::<Option<_>>()?, is_cut, first_argument })
    }

    /// With its call's record on the C stack, in the versions that have one.
    fn innermost(&self, state: u64) -> Option<(u64, u64)> {
        let live = self.live;
        match self.layout.chain {
            Chain::Objects { frame, record, .. } => {
                live.word(state, frame).zip(live.word(state, record))
            }
            Chain::Flagged { record, frame, .. }
            | Chain::Entries { record: Some(record), frame } => {
                let record = live.word(state, record)?;
                Some((live.word(record, frame)?, record))
            }
            Chain::Entries { record: None, frame } => Some((live.word(state, frame)?, 0)),
        }
    }

    /// A frame that an exception ended looks live too, but stays as it is.
    fn has_moved_on(&self, copy: &Snapshot<'_>, frame: u64) -> bool {
        let field = self.layout.frame.instruction;
        copy.word(frame, field) != self.live.word(frame, field)
    }

    /// Goes up the thread's stack of frames until one has returned. Nothing, if that leads to where `frames` end.
    fn innermost_in_copy(&mut self, memory: &Snapshot<'_>, frames: &[Frame]) -> Option<u64> {
        let (layout, stacked) =
            (self.layout, Vec::from_iter(frames.iter().filter(|it| it.is_stacked())));
        let is_gone = |pair: &[&Frame]| !pair[1].follows(pair[0]) || !pair[1].is_live(layout);
        let position =
            stacked.windows(2).position(is_gone).unwrap_or(stacked.len().checked_sub(1)?);
        let last = stacked[position];
        let (mut address, mut end) = (last.raw.address, last.end());
        for _ in 0..MAX_NEW_FRAMES {
            let raw = self.read(memory, end).filter(|raw| raw.owner == Some(ON_THREAD));
            let next = raw.and_then(|raw| self.with_code(vec![raw])?.pop());
            let Some(next) = next.filter(|frame| frame.is_live(layout)) else { break };
            address = if next.raw.is_running == Some(false) { address } else { next.raw.address };
            end = next.end();
        }
        (address != stacked.last()?.raw.address).then_some(address)
    }

    /// Outermost first, and whether there are more beyond that.
    fn chain(
        &mut self,
        memory: &Snapshot<'_>,
        mut address: u64,
        mut call: u64,
    ) -> Option<(Vec<Frame>, bool)> {
        let (mut frames, mut placed) = (Vec::<RawFrame>::new(), 0);
        for _ in 0..2 * MAX_FRAMES {
            if address == 0 || frames.len() == MAX_FRAMES {
                (placed == frames.len() || address != 0).then_some(())?;
                frames.reverse();
                return Some((self.with_code(frames)?, address != 0));
            }
            let frame = self.read(memory, address)?;
            if frame.owner.is_some_and(|owner| owner >= ON_C_STACK) {
                frames[placed..].iter_mut().for_each(|frame| frame.call = address);
                placed = frames.len();
            } else {
                frames.push(RawFrame { call, ..frame });
            }
            if let Chain::Objects { previous_record, .. } | Chain::Flagged { previous_record, .. } =
                self.layout.chain
                && frame.is_entry
            {
                // A record that is gone leaves the rest in the last call that was found.
                call = memory
                    .word(call, previous_record)
                    .filter(|&outer| outer > call)
                    .unwrap_or(call);
                placed = frames.len();
            }
            address = frame.previous;
        }
        None
    }

    fn read(&self, memory: &Snapshot<'_>, address: u64) -> Option<RawFrame> {
        let (fields, is_object) = (&self.layout.frame, self.layout.minor == 10);
        let bytes = memory
            .read(address, if is_object { FRAME_OBJECT_BYTES } else { fields.locals } as usize);
        Some(RawFrame {
            address,
            code: word_in(&bytes, fields.code)? & !REFERENCE_FLAGS,
            instruction: match is_object {
                true => u32_in(&bytes, fields.instruction)?.into(),
                false => word_in(&bytes, fields.instruction)?,
            },
            previous: word_in(&bytes, fields.previous)?,
            owner: fields.owner.and_then(|at| bytes.get(at as usize).copied()),
            is_entry: match self.layout.chain {
                Chain::Flagged { is_entry, .. } => *bytes.get(is_entry as usize)? != 0,
                _ => is_object,
            },
            is_generator: match fields.owner {
                Some(at) => bytes.get(at as usize) == Some(&IN_GENERATOR),
                None => word_in(&bytes, FRAME_OBJECT_GENERATOR)? != 0,
            },
            is_running: fields.stack_top.map(|at| u32_in(&bytes, at) == Some(u32::MAX)),
            call: 0,
        })
    }

    fn with_code(&mut self, frames: Vec<RawFrame>) -> Option<Vec<Frame>> {
        let addresses = Vec::from_iter(frames.iter().map(|frame| frame.code));
        let codes = self.codes.read(self.live, self.layout, self.code_type, &addresses)?;
        Some(frames.into_iter().zip(codes).map(|(raw, code)| Frame { raw, code }).collect())
    }
}
