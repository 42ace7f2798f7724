//! Where CPython keeps things on a 64-bit machine. The offsets are those of its headers, and hold within a minor version.

use crate::runtimes::memory::{Memory, word_in};

pub(super) const OLDEST: u8 = 10;
pub(super) const NEWEST: u8 = 14;

pub(super) const OBJECT_TYPE: u64 = 8;
pub(super) const OBJECT_SIZE: u64 = 16;
pub(super) const THREAD_NEXT: u64 = 8;

/// How the innermost frame is found, and what tells the C stack's calls of the interpreter apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chain {
    /// 3.10: each frame is an object, and has a call and a record on the C stack of its own.
    Objects { frame: u64, record: u64, previous_record: u64 },
    /// 3.11: a record on the C stack leads to the frames of its call, the outermost of which has a flag.
    Flagged { record: u64, frame: u64, previous_record: u64, is_entry: u64 },
    /// Since 3.12, each call puts a frame without code on the C stack. In 3.12 a record leads to the innermost.
    Entries { record: Option<u64>, frame: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub(super) minor: u8,
    pub(super) thread_id: u64,
    pub(super) chain: Chain,
    pub(super) frame: FrameLayout,
    pub(super) code: CodeLayout,
    /// Where the characters begin in an ASCII string, and in any other.
    pub(super) text: [u64; 2],
    /// The attribute names that a class's instances share.
    pub(super) shared_keys: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FrameLayout {
    pub(super) code: u64,
    pub(super) previous: u64,
    pub(super) instruction: u64,
    pub(super) owner: Option<u64>,
    /// It is -1 while the frame runs, in the versions that have it.
    pub(super) stack_top: Option<u64>,
    pub(super) locals: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct CodeLayout {
    pub(super) file: u64,
    pub(super) name: u64,
    pub(super) first_line: u64,
    pub(super) line_table: u64,
    /// Absent where a frame counts its instructions, and does not point at one.
    pub(super) instructions: Option<u64>,
    /// The words that its frame takes are these fields and this many more.
    pub(super) frame_words: (&'static [u64], u64),
    /// The opcodes after which a frame is gone from the thread's stack.
    pub(super) returns: &'static [u8],
}

const V10: Layout = Layout {
    minor: 10,
    thread_id: 176,
    chain: Chain::Objects { frame: 24, record: 48, previous_record: 8 },
    frame: FrameLayout {
        code: 32,
        previous: 24,
        instruction: 96,
        owner: None,
        stack_top: None,
        locals: 352,
    },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        instructions: None,
        frame_words: (&[], 0),
        returns: &[],
    },
    text: [48, 72],
    shared_keys: 872,
};

const V11: Layout = Layout {
    minor: 11,
    thread_id: 152,
    chain: Chain::Flagged { record: 56, frame: 8, previous_record: 16, is_entry: 68 },
    frame: FrameLayout {
        code: 32,
        previous: 48,
        instruction: 56,
        owner: Some(69),
        stack_top: Some(64),
        locals: 72,
    },
    code: CodeLayout {
        file: 112,
        name: 128,
        first_line: 72,
        line_table: 136,
        instructions: Some(184),
        frame_words: (&[68, 76], 9),
        returns: &[75, 83],
    },
    ..V10
};

const V12: Layout = Layout {
    minor: 12,
    thread_id: 136,
    chain: Chain::Entries { record: Some(56), frame: 0 },
    frame: FrameLayout { code: 0, previous: 8, owner: Some(70), ..V11.frame },
    code: CodeLayout {
        first_line: 68,
        instructions: Some(192),
        frame_words: (&[76], 0),
        returns: &[75, 83, 121],
        ..V11.code
    },
    text: [40, 56],
    shared_keys: 880,
};

const V13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    chain: Chain::Entries { record: None, frame: 72 },
    code: CodeLayout { instructions: Some(200), returns: &[35, 36, 103], ..V12.code },
    ..V12
};

const V14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { owner: Some(74), stack_top: None, locals: 80, ..V13.frame },
    code: CodeLayout { instructions: Some(208), returns: &[34, 35], ..V13.code },
    ..V13
};

pub(super) fn of(minor: u8) -> Option<&'static Layout> {
    [&V10, &V11, &V12, &V13, &V14].into_iter().find(|layout| layout.minor == minor)
}

/// The parts of the runtime's and an interpreter's state. Since 3.13 they move, and the runtime begins with their offsets.
#[derive(Clone, Copy, Debug)]
pub(super) struct StateLayout {
    pub(super) first_interpreter: u64,
    pub(super) next_interpreter: u64,
    pub(super) first_thread: u64,
    pub(super) is_collecting: u64,
}

const DEBUG_COOKIE: &[u8] = b"xdebugpy";
const DEBUG_FREE_THREADED: u64 = 16;
const DEBUG_BYTES: usize = 1024;

pub(super) fn is_free_threaded(runtime: &[u8]) -> bool {
    runtime.starts_with(DEBUG_COOKIE) && word_in(runtime, DEBUG_FREE_THREADED) != Some(0)
}

impl StateLayout {
    pub(super) fn read(memory: &dyn Memory, runtime: u64, minor: u8) -> Option<Self> {
        let fixed = |first_interpreter, first_thread, is_collecting| {
            Some(Self { first_interpreter, next_interpreter: 0, first_thread, is_collecting })
        };
        let (collector, is_collecting) = match minor {
            10 => return fixed(32, 8, 816),
            11 => return fixed(40, 16, 848),
            12 => return fixed(40, 72, 312),
            13 => (80, 576),
            _ => (88, 656),
        };
        let offsets =
            Some(memory.read(runtime, DEBUG_BYTES)).filter(|it| it.starts_with(DEBUG_COOKIE))?;
        Some(Self {
            first_interpreter: word_in(&offsets, 40)?,
            next_interpreter: word_in(&offsets, 64)?,
            first_thread: word_in(&offsets, 72)?,
            is_collecting: word_in(&offsets, collector)?
                .checked_add(word_in(&offsets, is_collecting)?)?,
        })
    }
}
