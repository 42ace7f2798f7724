//! How a sample's registers give the address that the instruction before it used.

use super::{Flow, Kind, Listing, Operand, Step};
use crate::Registers;

/// How many instructions are searched for the next use of a fetched pointer.
const CHASE_REACH: usize = 64;
/// A longer loop is not searched for a stride.
const LOOP_REACH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The address of the instruction that used the memory.
    pub instruction: u64,
    pub kind: Kind,
    /// The load replaced its own pointer, so the registers say where the chase goes next.
    pub is_next: bool,
    operand: Operand,
    /// What its loop adds to one of the operand's registers, and what that register is multiplied by.
    step: Option<(Step, u8)>,
}

impl Probe {
    /// `bias` is where the module was loaded.
    pub fn address(&self, registers: &Registers, bias: u64) -> Option<u64> {
        self.operand.evaluate(registers, bias)
    }

    /// The distance to the address of the loop's next turn.
    pub fn stride(&self, registers: &Registers) -> Option<u64> {
        let (step, scale) = self.step?;
        let step = match step {
            Step::Constant(constant) => constant,
            Step::Register(number) => registers.get(number)?,
        };
        Some(step.wrapping_mul(scale.into()).cast_signed().unsigned_abs())
    }
}

impl Listing {
    /// For samples that land on this instruction. There is none where the way to it is uncertain.
    pub fn probe(&self, landed: usize) -> Option<Probe> {
        let previous = self.history(landed).next()?;
        let uses_memory = |&position: &usize| {
            matches!(self.instructions[position].kind, Kind::Load | Kind::Store | Kind::Atomic)
        };
        let suspects = [
            Some(previous),
            self.fused_with(previous),
            self.slow_producer(landed),
            self.slow_producer(previous),
        ];
        let suspect = suspects.into_iter().flatten().find(uses_memory)?;
        let access = &self.instructions[suspect];
        let operand = access.memory?;
        let since = self.history(landed).take_while(|&between| between != suspect);
        let changed = since.fold(0, |set, between| set | self.instructions[between].writes);
        let is_next = access.writes & operand.registers() != 0;
        (changed & operand.registers() == 0 && (!is_next || self.is_followed(suspect, operand)))
            .then_some(Probe {
                instruction: access.address,
                kind: access.kind,
                is_next,
                operand,
                step: self.step_of(suspect, operand),
            })
    }

    /// If one instruction of the access's loop moves its address, and by the same amount each time.
    fn step_of(&self, access: usize, operand: Operand) -> Option<(Step, u8)> {
        let own = self.graph.block_at(access).innermost_loop?;
        let nearby =
            access.saturating_sub(LOOP_REACH)..self.instructions.len().min(access + LOOP_REACH);
        let members = nearby
            .filter(|&position| self.graph.loops_at(position).any(|around| around == own))
            .map(|position| &self.instructions[position]);
        let [mover] = Vec::from_iter(
            members.clone().filter(|member| member.writes & operand.registers() != 0),
        )[..] else {
            return None;
        };
        let is_steady = |step: &Step| !matches!(step, Step::Register(number) if members.clone().any(|member| member.writes & 1 << number != 0));
        let is_index = operand.index.is_some_and(|index| mover.writes & 1 << index != 0);
        let is_small = members.clone().count() < LOOP_REACH;
        Some((
            mover.step.filter(|step| is_small && is_steady(step))?,
            if is_index { operand.scale } else { 1 },
        ))
    }

    /// Whether what this load fetched is used as the same operand again. Otherwise it need not be an address at all.
    fn is_followed(&self, load: usize, operand: Operand) -> bool {
        let (mut pending, mut visited) = (vec![load], Vec::new());
        while let Some(position) = pending.pop().filter(|_| visited.len() < CHASE_REACH) {
            let block = self.graph.block_at(position);
            let next = match position + 1 {
                next if next < block.positions.end => vec![next],
                _ => block
                    .successors
                    .iter()
                    .map(|&to| self.graph.blocks[to].positions.start)
                    .collect(),
            };
            for position in next {
                let next = &self.instructions[position];
                if next.memory == Some(operand) {
                    return true;
                }
                let keeps_it = next.writes & operand.registers() == 0 && next.flow != Flow::Call;
                if keeps_it && !visited.contains(&position) {
                    visited.push(position);
                    pending.push(position);
                }
            }
        }
        false
    }
}
