//! Frame records: the caller's frame pointer and the return address, side by side where a frame pointer points.
//!
//! They lead through generated code, which has no unwind tables, and past a return address that is in a register
//! which a sleeping thread does not reveal.

use dwell_format::{FileAddress, RuntimeAddress};

use super::memory::Memory;
use super::registers::Registers;
use super::rule::Saved;
use super::search::{self, Callee, MAX_GUESSES, WORD};
use super::{AddressSpace, Guess, cfi};
use crate::arch::{Call, aarch64};

/// How far above the stack pointer the nearest record is looked for.
const MAX_RECORD_DISTANCE: u64 = 4 << 10;

/// The caller that the record at `record` names, if its return address is credible.
pub(super) fn caller(
    code: &impl AddressSpace,
    memory: &impl Memory,
    callee: &Registers,
    record: u64,
) -> Option<Registers> {
    callee.stack_pointer().filter(|&top| top <= record)?;
    let frame_pointer = memory.word_at(record)?;
    let return_address = search::unsigned(code, callee, memory.word_at(record.checked_add(WORD)?)?);
    if !code.is_generated(RuntimeAddress(return_address)) {
        search::call_before(code, return_address)?;
    }
    let by_rule = callee.abi().link_register.and_then(|_| {
        stack_pointer_under(code, callee, return_address, frame_pointer).filter(|&top| top > record)
    });
    let stack_pointer = by_rule.or(record.checked_add(2 * WORD))?;
    Some(callee.at(return_address, stack_pointer, Some(frame_pointer)))
}

/// A record may lie anywhere in an aarch64 frame, so only the caller's own rule says where its stack pointer was.
fn stack_pointer_under(
    code: &impl AddressSpace,
    callee: &Registers,
    return_address: u64,
    frame_pointer: u64,
) -> Option<u64> {
    let (table, address) = code.code_at(RuntimeAddress(return_address.checked_sub(1)?))?;
    let (rule, abi) = (table.rule_at(address)?, callee.abi());
    let &Saved::AtCfaPlus(offset) = rule.place_of(abi.frame_pointer)? else { return None };
    frame_pointer.checked_add_signed(offset.checked_add(rule.frame_size(abi)?)?.checked_neg()?)
}

impl Callee<'_> {
    /// Ways past a leaf whose link register is unknown, likeliest first.
    ///
    /// The nearest record is its caller's, and so names the frame beyond that. If that frame made a direct call,
    /// the caller is known, and its call of the leaf is looked for. Otherwise the caller stays unknown.
    pub(super) fn ways_past_leaf(
        &self,
        code: &impl AddressSpace,
        memory: &impl Memory,
        top: u64,
    ) -> Vec<Guess> {
        let records = (top..top.saturating_add(MAX_RECORD_DISTANCE)).step_by(WORD as usize);
        let guesses = records.filter_map(|record| {
            let beyond = caller(code, memory, self.registers, record)?;
            Some(match self.link_before(code, &beyond, top, record) {
                Some(link) => Guess::Caller(self.registers.at(link, top, Some(record))),
                None => beyond
                    .frame_pointer()
                    .filter(|&next| next > record)
                    .map(|_| Guess::BeyondUnknown(beyond))?,
            })
        });
        guesses.take(MAX_GUESSES).collect()
    }

    fn link_before(
        &self,
        code: &impl AddressSpace,
        beyond: &Registers,
        top: u64,
        record: u64,
    ) -> Option<u64> {
        let return_address = beyond.program_counter()?;
        let (Call::Direct(target), table) = search::call_before(code, return_address)? else {
            return None;
        };
        let bias = return_address.wrapping_sub(code.code_at(RuntimeAddress(return_address))?.1.0);
        let calls =
            aarch64::code::calls_in(table.image(), cfi::function_at(table.image(), target)?);
        let fitting = calls.filter(|&(call, link)| {
            let rule = table.rule_at(FileAddress(link.0.wrapping_sub(1)));
            let registers = self.registers.at(link.0, top, Some(record));
            self.may_be_reached_by(call, table)
                && rule.and_then(|rule| rule.return_slot(&registers)) == record.checked_add(WORD)
        });
        Some(fitting.min_by_key(|&(call, _)| call == Call::Indirect)?.1.0.wrapping_add(bias))
    }
}
