//! Parses a sample by the layout that its event asked for, whether it comes from a ring or from a file.

use dwell_binary::Registers;
use dwell_binary::code::InstructionSet;
use dwell_format::Nanos;
use perf_event_open_sys::bindings::*;

use super::fields::Fields;
use crate::arch;
use crate::observation::{Task, UserStack};

/// Call chain entries from here up mark a context, and are no addresses.
pub(crate) const FIRST_CONTEXT_MARKER: u64 = -4095_i64 as u64;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) fields: u64,
    pub(crate) read_format: u64,
    pub(crate) branch_format: u64,
    pub(crate) user_registers: u64,
}

/// What the layout lacks is absent or empty.
#[derive(Default)]
pub(crate) struct RawSample<'a> {
    pub(crate) position: Option<u64>,
    pub(crate) task: Option<Task>,
    pub(crate) time: Option<Nanos>,
    pub(crate) data_address: u64,
    pub(crate) cpu: u32,
    pub(crate) period: Option<u64>,
    /// Innermost first, with the markers of its contexts.
    pub(crate) chain: Fields<'a>,
    /// A tracepoint's own fields.
    pub(crate) raw: Fields<'a>,
    register_mask: u64,
    is_32_bit: bool,
    has_stack_copy: bool,
    registers: Fields<'a>,
    stack: &'a [u8],
}

impl Layout {
    pub(crate) fn of(attributes: &perf_event_attr) -> Self {
        Self {
            fields: attributes.sample_type,
            read_format: attributes.read_format,
            branch_format: attributes.branch_sample_type,
            user_registers: attributes.sample_regs_user,
        }
    }

    pub(crate) fn has(&self, field: u32) -> bool {
        self.fields & u64::from(field) != 0
    }

    fn count(&self, fields: u32) -> usize {
        (self.fields & u64::from(fields)).count_ones() as usize
    }

    /// The id of the event that wrote a record. All events of a file agree on where it is.
    pub(crate) fn event_id(&self, body: Fields<'_>, is_sample: bool) -> Option<u64> {
        let before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        let words_away = match is_sample {
            _ if self.has(PERF_SAMPLE_IDENTIFIER) => 0,
            _ if !self.has(PERF_SAMPLE_ID) => return None,
            true => self.count(before),
            false => self.count(PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU),
        };
        let from_end = || body.0.len().checked_sub(8 * (words_away + 1));
        body.at(if is_sample { 8 * words_away } else { from_end()? })?.u64()
    }

    /// The task, the time and the CPU that end every other kind of record.
    pub(crate) fn trailer<'a>(&self, body: Fields<'a>) -> Option<RawSample<'a>> {
        let kept = PERF_SAMPLE_TID
            | PERF_SAMPLE_TIME
            | PERF_SAMPLE_ID
            | PERF_SAMPLE_STREAM_ID
            | PERF_SAMPLE_CPU;
        let size = 8 * self.count(kept | PERF_SAMPLE_IDENTIFIER);
        Self { fields: self.fields & u64::from(kept), ..*self }
            .parse(body.at(body.0.len().checked_sub(size)?)?)
    }

    /// The fields after the user's stack are of no use here, and are not read.
    pub(crate) fn parse<'a>(&self, mut body: Fields<'a>) -> Option<RawSample<'a>> {
        let mut word = |field| if self.has(field) { body.u64().map(Some) } else { Some(None) };
        word(PERF_SAMPLE_IDENTIFIER)?;
        let mut sample = RawSample {
            position: word(PERF_SAMPLE_IP)?,
            task: word(PERF_SAMPLE_TID)?.and_then(|pair| Fields(&pair.to_ne_bytes()).task()),
            time: word(PERF_SAMPLE_TIME)?.map(Nanos),
            data_address: word(PERF_SAMPLE_ADDR)?.unwrap_or(0),
            ..RawSample::default()
        };
        word(PERF_SAMPLE_ID)?;
        word(PERF_SAMPLE_STREAM_ID)?;
        sample.cpu = word(PERF_SAMPLE_CPU)?.unwrap_or(0) as u32;
        sample.period = word(PERF_SAMPLE_PERIOD)?;
        if self.has(PERF_SAMPLE_READ) {
            self.skip_read_values(&mut body)?;
        }
        if self.has(PERF_SAMPLE_CALLCHAIN) {
            let count = body.u64()?;
            sample.chain = body.words(count)?;
        }
        if self.has(PERF_SAMPLE_RAW) {
            sample.raw = body.block()?;
        }
        if self.has(PERF_SAMPLE_BRANCH_STACK) {
            let has = |part: u32| u64::from(self.branch_format & u64::from(part) != 0);
            let words = body.u64()?.checked_mul(3 + has(PERF_SAMPLE_BRANCH_COUNTERS))?;
            body.words(words.checked_add(has(PERF_SAMPLE_BRANCH_HW_INDEX))?)?;
        }
        if self.has(PERF_SAMPLE_REGS_USER)
            && let abi @ 1.. = body.u64()?
        {
            sample.is_32_bit = abi == u64::from(PERF_SAMPLE_REGS_ABI_32);
            (sample.register_mask, sample.has_stack_copy) =
                (self.user_registers, self.has(PERF_SAMPLE_STACK_USER));
            sample.registers = body.words(self.user_registers.count_ones().into())?;
        }
        if self.has(PERF_SAMPLE_STACK_USER)
            && let room @ 1.. = body.u64()?
        {
            let bytes = body.bytes(usize::try_from(room).ok()?)?;
            sample.stack = bytes.get(..usize::try_from(body.u64()?).ok()?)?;
        }
        Some(sample)
    }

    fn skip_read_values(&self, body: &mut Fields<'_>) -> Option<()> {
        let count = |parts: u32| u64::from((self.read_format & u64::from(parts)).count_ones());
        let values = if count(PERF_FORMAT_GROUP) > 0 { body.u64()? } else { 1 };
        let words = values.checked_mul(1 + count(PERF_FORMAT_ID | PERF_FORMAT_LOST))?;
        let times = count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
        body.words(words.checked_add(times)?).map(drop)
    }
}

impl<'a> RawSample<'a> {
    pub(crate) fn registers(&self, set: InstructionSet) -> Registers {
        let mut registers = Registers::unknown(set);
        let bits = (0..u64::BITS).filter(|bit| self.register_mask >> bit & 1 != 0);
        for (bit, value) in bits.zip(self.registers.into_words()) {
            arch::register_of_bit(set, bit)
                .into_iter()
                .for_each(|number| registers.set(number, value));
        }
        registers
    }

    pub(crate) fn has_stack_copy(&self) -> bool {
        self.has_stack_copy
    }

    /// The bytes from the stack pointer upwards, unless they are a 32-bit program's.
    pub(crate) fn stack(&self) -> &'a [u8] {
        if self.is_32_bit { &[] } else { self.stack }
    }

    /// The kernel copies on past the stack's base into whatever is mapped there, so `depth` says how much is in use.
    pub(crate) fn user_stack(&self, depth: impl Fn(u64) -> Option<usize>) -> UserStack {
        let (registers, stack) = (self.registers(InstructionSet::HOST), self.stack());
        let used = registers.stack_pointer().and_then(depth).and_then(|depth| stack.get(..depth));
        let copy = used.unwrap_or(stack).to_vec();
        UserStack { registers, copy, is_32_bit: self.is_32_bit, ..UserStack::default() }
    }

    /// For an event that leaves the user's part out of its call chain.
    pub(crate) fn kernel_stack(&self) -> Vec<u64> {
        self.chain.into_words().filter(|&entry| entry < FIRST_CONTEXT_MARKER).collect()
    }
}
