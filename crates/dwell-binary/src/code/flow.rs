//! Basic blocks, the edges between them, and loops.
//!
//! Jump tables are not read. A block that nothing else leads to is taken to be a case of every computed jump.

use std::ops::Range;

use super::instruction::{Flow, Instruction, RegisterSet, Step, position_of};

#[derive(Debug, Default)]
pub struct Block {
    pub positions: Range<usize>,
    /// The instructions that can run just before its first one, apart from computed jumps.
    pub entries: Vec<usize>,
    pub is_switch_case: bool,
    /// An index into `Graph::loops`.
    pub innermost_loop: Option<usize>,
    /// The blocks that can follow it, apart from a computed jump's.
    pub successors: Vec<usize>,
}

#[derive(Debug)]
pub struct Loop {
    /// The position of the instruction at which it is entered.
    pub head: usize,
    /// Always a later one.
    pub parent: Option<usize>,
    /// One for an outermost loop.
    pub depth: usize,
    /// The registers that it changes other than by a constant step.
    pub(super) irregular: RegisterSet,
}

#[derive(Debug, Default)]
pub struct Graph {
    pub blocks: Vec<Block>,
    pub loops: Vec<Loop>,
    pub computed_jumps: Vec<usize>,
    block_of: Vec<u32>,
}

impl Graph {
    pub(super) fn new(instructions: &[Instruction]) -> Self {
        let destination = |from: usize| {
            let jump = &instructions[from];
            let target =
                jump.target.filter(|_| matches!(jump.flow, Flow::Jump | Flow::Conditional));
            position_of(instructions, target?)
        };
        let mut is_leader = vec![false; instructions.len()];
        (0..instructions.len()).filter_map(destination).for_each(|to| is_leader[to] = true);
        let mut graph = Self::default();
        // Whether the last instruction can be reached and goes on to this one.
        let (mut is_open, mut previous) = (false, Flow::Leave);
        for (position, instruction) in instructions.iter().enumerate() {
            let is_filler = instruction.flow == Flow::Padding && position > 0;
            let ends_filler = !is_open && !is_filler;
            if is_leader[position]
                || ends_filler
                || !matches!(previous, Flow::Next | Flow::Padding | Flow::Call)
            {
                let entries = Vec::from_iter(is_open.then(|| position - 1));
                graph.blocks.push(Block {
                    positions: position..position,
                    entries,
                    ..Block::default()
                });
            }
            graph.block_of.push(graph.blocks.len() as u32 - 1);
            graph.blocks.last_mut().into_iter().for_each(|block| block.positions.end += 1);
            previous = instruction.flow;
            is_open = previous.falls_through() && (is_open || is_leader[position] || !is_filler);
            graph.computed_jumps.extend((previous == Flow::Computed).then_some(position));
        }
        for (from, to) in
            (0..instructions.len()).filter_map(|from| Some((from, destination(from)?)))
        {
            let entries = &mut graph.blocks[graph.block_of[to] as usize].entries;
            entries.extend((entries.first() != Some(&from)).then_some(from));
        }
        for index in 0..graph.blocks.len() {
            let Block { positions, entries, .. } = &graph.blocks[index];
            let is_code = instructions[positions.start].flow != Flow::Padding;
            let entries = entries.clone();
            graph.blocks[index].is_switch_case =
                index > 0 && is_code && entries.is_empty() && !graph.computed_jumps.is_empty();
            for from in entries {
                graph.blocks[graph.block_of[from] as usize].successors.push(index);
            }
        }
        graph.find_loops(instructions);
        graph
    }

    pub fn block_at(&self, position: usize) -> &Block {
        &self.blocks[self.block_index(position)]
    }

    pub fn block_index(&self, position: usize) -> usize {
        self.block_of[position] as usize
    }

    /// The loops around an instruction, the innermost first.
    pub fn loops_at(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.block_at(position).innermost_loop, |&inner| {
            self.loops[inner].parent
        })
    }

    /// Havlak's method: a loop is what leads back to a block from below it in a depth-first search. Inner loops
    /// are found first, and then stand in as one node.
    fn find_loops(&mut self, instructions: &[Instruction]) {
        // Computed jumps reach their cases through one more node, which keeps the edges few.
        let hub = self.blocks.len();
        let mut successors: Vec<Vec<usize>> =
            self.blocks.iter().map(|block| block.successors.clone()).collect();
        self.computed_jumps.iter().for_each(|&jump| successors[self.block_index(jump)].push(hub));
        successors.push((0..hub).filter(|&block| self.blocks[block].is_switch_case).collect());
        let mut predecessors = vec![Vec::new(); hub + 1];
        for (from, targets) in successors.iter().enumerate() {
            targets.iter().for_each(|&to| predecessors[to].push(from));
        }
        let (order, descendants) = depth_first(&successors);
        let (mut stand_in, mut headed): (Vec<usize>, _) =
            ((0..=hub).collect(), vec![None; hub + 1]);
        for &head in order.iter().rev() {
            let is_below = |node: &usize| descendants[head].contains(&descendants[*node].start);
            let mut pending: Vec<usize> =
                predecessors[head].iter().copied().filter(is_below).collect();
            if pending.is_empty() {
                continue;
            }
            let (new, mut members) = (self.loops.len(), vec![head]);
            let first = self.blocks.get(head).map_or(0, |block| block.positions.start);
            self.loops.push(Loop { head: first, parent: None, depth: 1, irregular: 0 });
            while let Some(node) = pending.pop() {
                let node = find(&mut stand_in, node);
                if node != head {
                    stand_in[node] = head;
                    members.push(node);
                    pending.extend(predecessors[node].iter().copied().filter(is_below));
                }
            }
            for node in members {
                if let Some(inner) = headed[node] {
                    let inner: &mut Loop = &mut self.loops[inner];
                    inner.parent = Some(new);
                    self.loops[new].irregular |= inner.irregular;
                } else if let Some(block) = self.blocks.get_mut(node) {
                    block.innermost_loop = Some(new);
                    let others = instructions[block.positions.clone()]
                        .iter()
                        .filter(|one| !matches!(one.step, Some(Step::Constant(_))));
                    self.loops[new].irregular |= others.fold(0, |set, one| set | one.writes);
                }
            }
            headed[head] = Some(new);
        }
        for index in (0..self.loops.len()).rev() {
            self.loops[index].depth +=
                self.loops[index].parent.map_or(0, |parent| self.loops[parent].depth);
        }
    }
}

fn find(stand_in: &mut [usize], mut node: usize) -> usize {
    while stand_in[node] != node {
        stand_in[node] = stand_in[stand_in[node]];
        node = stand_in[node];
    }
    node
}

/// The nodes in the order of their first visit, and for each the places in it of itself and all below it.
fn depth_first(successors: &[Vec<usize>]) -> (Vec<usize>, Vec<Range<usize>>) {
    const UNSEEN: Range<usize> = usize::MAX..usize::MAX;
    let (mut order, mut descendants) = (Vec::new(), vec![UNSEEN; successors.len()]);
    let mut pending: Vec<(usize, bool)> =
        (0..successors.len()).rev().map(|root| (root, false)).collect();
    while let Some((node, is_leaving)) = pending.pop() {
        if is_leaving {
            descendants[node].end = order.len();
        } else if descendants[node] == UNSEEN {
            descendants[node].start = order.len();
            order.push(node);
            pending.push((node, true));
            pending.extend(successors[node].iter().map(|&next| (next, false)));
        }
    }
    (order, descendants)
}
