//! How a sample's registers give the address that the instruction before it used.

use super::{Flow, Kind, Listing, Operand};
use crate::Registers;

/// How many instructions are searched for the next use of a fetched pointer.
const CHASE_REACH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The address of the instruction that used the memory.
    pub instruction: u64,
    pub kind: Kind,
    /// The load replaced its own pointer, so the registers say where the chase goes next.
    pub is_next: bool,
    operand: Operand,
}

impl Probe {
    /// `bias` is where the module was loaded.
    pub fn address(&self, registers: &Registers, bias: u64) -> Option<u64> {
        self.operand.evaluate(registers, bias)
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
            .then_some(Probe { instruction: access.address, kind: access.kind, is_next, operand })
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
