//! Moves samples from where they landed to the instructions that took the time.
//!
//! An interrupt waits for the oldest unfinished instruction, and reports the address of the next. So every
//! sample first steps back along an edge of the flow graph. If that finds an instruction that can be slow by
//! itself, it stays. A cheap one that has many more samples than its neighbours was waiting for something: for
//! a value, or for the pipeline to refill after a branch.

use dwell_binary::code::{Block, Flow, Listing};
use tiny_sort::stable::sort_by;

/// How much likelier than a cheap instruction each is to have been the one that a join's samples waited for.
const STALLING_ODDS: f64 = 30.0;
const CONDITIONAL_ODDS: f64 = 2.0;
/// For an edge that enters a loop, since the loop then runs many times.
const ENTRY_ODDS: f64 = 0.01;
/// A cheap instruction keeps up to this many times the mean of its block's other cheap ones.
const OWN_COST_FACTOR: f64 = 2.0;
/// A branch that is mispredicted both ways leaves at least this ratio between its two sides' samples.
const BOTH_SIDES_RATIO: f64 = 0.1;
/// Further ways into a block share too little to matter. An interpreter's cases each have hundreds.
const MOST_WAYS: usize = 8;
/// A way into a block with less of the weight than this would only scatter the blame.
const NEGLIGIBLE_SHARE: f64 = 0.02;
/// A way that has less than this share of a join's samples is a guess.
const CLEAR_SHARE: f64 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// The function's entry, or an instruction that can be interrupted halfway.
    Stays,
    Previous,
    /// One of several instructions that can run just before.
    Join,
    /// The comparison that ran as one with the branch before.
    Fused,
    /// The slow instruction whose result was being waited for.
    Awaited,
    Mispredicted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The blame was split between candidates.
    Ambiguous,
    Likely,
    Sure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Shift {
    pub(crate) from: usize,
    pub(crate) to: usize,
    pub(crate) samples: f64,
    pub(crate) reason: Reason,
    pub(crate) certainty: Certainty,
}

impl Shift {
    /// The `share` of these samples that goes on to another instruction.
    fn onward(self, to: usize, share: f64, reason: Reason, certainty: Certainty) -> Self {
        Self {
            to,
            samples: self.samples * share,
            reason,
            certainty: self.certainty.min(certainty),
            ..self
        }
    }
}

/// `landed` has a count for each instruction. The shifts are in the order of `from`, and add up to the counts.
pub(crate) fn shifts(listing: &Listing, landed: &[u64]) -> Vec<Shift> {
    let mut model = Model::new(listing, landed);
    let stepped: Vec<Shift> = (0..landed.len())
        .filter(|&from| landed[from] > 0)
        .flat_map(|from| model.step_back(from))
        .collect();
    model.weigh(&stepped);
    stepped
        .into_iter()
        .flat_map(|shift| model.settle(shift))
        .filter(|shift| shift.samples > 0.0)
        .collect()
}

struct Model<'a> {
    listing: &'a Listing,
    landed: &'a [u64],
    /// By block: the samples that certainly are its own, for each instruction.
    heat: Vec<f64>,
    hottest_computed_jumps: Vec<usize>,
    /// By instruction: its samples after the step back.
    retired: Vec<f64>,
    /// By block: the sum and the number of its yardsticks' `retired`.
    cheap: Vec<(f64, usize)>,
}

impl<'a> Model<'a> {
    fn new(listing: &'a Listing, landed: &'a [u64]) -> Self {
        let heat = |block: &Block| {
            landed[block.positions.clone()].iter().skip(1).sum::<u64>() as f64
                / block.positions.len() as f64
        };
        let heat: Vec<f64> = listing.graph.blocks.iter().map(heat).collect();
        let mut jumps = listing.graph.computed_jumps.clone();
        sort_by(&mut jumps, |&a, &b| {
            heat[listing.graph.block_index(b)].total_cmp(&heat[listing.graph.block_index(a)])
        });
        jumps.truncate(MOST_WAYS);
        Self {
            listing,
            landed,
            heat,
            hottest_computed_jumps: jumps,
            retired: vec![0.0; landed.len()],
            cheap: Vec::new(),
        }
    }

    fn step_back(&self, from: usize) -> Vec<Shift> {
        let (listing, samples) = (self.listing, self.landed[from] as f64);
        let here =
            Shift { from, to: from, samples, reason: Reason::Stays, certainty: Certainty::Sure };
        let ways = match self.is_first(from) {
            _ if listing.instructions[from].is_interruptible => Vec::new(),
            true => self.ways_into(from, |way| self.odds_of(self.acting_for(way))),
            false => vec![(from - 1, 1.0)],
        };
        let step = |&(way, share): &(usize, f64)| match self.acting_for(way) {
            to if to != way => here.onward(to, share, Reason::Fused, certainty_of(share)),
            _ if ways.len() > 1 => here.onward(way, share, Reason::Join, certainty_of(share)),
            _ => here.onward(way, share, Reason::Previous, Certainty::Sure),
        };
        if ways.is_empty() { vec![here] } else { ways.iter().map(step).collect() }
    }

    fn weigh(&mut self, stepped: &[Shift]) {
        stepped.iter().for_each(|shift| self.retired[shift.to] += shift.samples);
        let cheap = |block: &Block| {
            let cheap = block.positions.clone().filter(|&position| self.is_reference(position));
            cheap.fold((0.0, 0), |(sum, count), position| (sum + self.retired[position], count + 1))
        };
        self.cheap = self.listing.graph.blocks.iter().map(cheap).collect();
    }

    fn settle(&self, shift: Shift) -> Vec<Shift> {
        if shift.reason == Reason::Stays {
            return vec![shift];
        }
        let awaited =
            self.awaited(shift).map(|producer| (producer, 1.0, Reason::Awaited, Certainty::Likely));
        let mut suspects = self.mispredicted(shift.to);
        if let Some(awaited) = awaited {
            let is_rival = !suspects.is_empty();
            suspects.push(awaited);
            for (_, share, _, certainty) in suspects.iter_mut().filter(|_| is_rival) {
                (*share, *certainty) = (*share / 2.0, Certainty::Ambiguous);
            }
        }
        let movable = self.excess(shift.to) / self.retired[shift.to];
        let moved =
            |(to, share, reason, certainty)| shift.onward(to, share * movable, reason, certainty);
        let mut shifts: Vec<Shift> = suspects.into_iter().map(moved).collect();
        let left = shift.samples - shifts.iter().map(|moved| moved.samples).sum::<f64>();
        let is_split = shifts
            .iter()
            .any(|moved| moved.certainty == Certainty::Ambiguous && moved.samples > 0.0);
        let certainty = if is_split { Certainty::Ambiguous } else { shift.certainty };
        shifts.extend((left > shift.samples * 1e-9).then_some(Shift {
            samples: left,
            certainty,
            ..shift
        }));
        shifts
    }

    /// A core that issues in order lets a load finish, and stalls at the first use of its result. Where the
    /// load has the samples itself, this core is not one of those.
    fn awaited(&self, Shift { from, to, .. }: Shift) -> Option<usize> {
        let producer =
            self.listing.slow_producer(from).or_else(|| self.listing.slow_producer(to))?;
        (!self.listing.instructions[to].can_stall() && self.retired[producer] < self.retired[to])
            .then_some(producer)
    }

    /// The first instruction after a wrong prediction waits for the pipeline to refill. A slow one there may just
    /// be slow, so it gives up no more than half of what the branch's other side shows.
    fn mispredicted(&self, position: usize) -> Vec<(usize, f64, Reason, Certainty)> {
        let listing = self.listing;
        let is_doubtful = |way: usize| match listing.instructions[way].flow {
            Flow::Conditional => !listing.is_counted(way) || self.leaves_loop(way, position),
            flow => flow == Flow::Computed,
        };
        if !self.is_first(position) {
            return Vec::new();
        }
        let blame = |(branch, share): (usize, f64)| {
            let sides = listing.graph.block_at(branch).successors.iter();
            let others = sides
                .map(|&side| listing.graph.blocks[side].positions.start)
                .filter(|&side| side != position);
            let ratio = others.map(|side| self.excess(side)).sum::<f64>() / self.retired[position];
            let (part, certainty) = match listing.instructions[branch].flow {
                _ if listing.instructions[position].can_stall() => {
                    (ratio.min(1.0) / 2.0, Certainty::Ambiguous)
                }
                Flow::Conditional if ratio < BOTH_SIDES_RATIO => (0.5, Certainty::Ambiguous),
                _ => (1.0, certainty_of(share)),
            };
            (part >= BOTH_SIDES_RATIO / 2.0).then_some((
                branch,
                share * part,
                Reason::Mispredicted,
                certainty,
            ))
        };
        self.ways_into(position, |way| f64::from(u8::from(is_doubtful(way))))
            .into_iter()
            .filter_map(blame)
            .collect()
    }

    /// The samples beyond what a cheap instruction in its place would have.
    fn excess(&self, position: usize) -> f64 {
        let (own, (sum, count)) =
            (self.retired[position], self.cheap[self.listing.graph.block_index(position)]);
        if self.listing.instructions[position].can_stall() {
            return own;
        }
        let (others, count) =
            if self.is_reference(position) { (sum - own, count - 1) } else { (sum, count) };
        (own - OWN_COST_FACTOR * others / count.max(1) as f64).clamp(0.0, own)
    }

    /// The instructions that lead to the first of a block, with shares that add up to one.
    fn ways_into(&self, first: usize, odds: impl Fn(usize) -> f64) -> Vec<(usize, f64)> {
        let (graph, block) = (&self.listing.graph, self.listing.graph.block_at(first));
        let entries =
            if block.is_switch_case { &self.hottest_computed_jumps } else { &block.entries };
        let weight = |&way: &usize| {
            let enters_loop = block
                .innermost_loop
                .is_some_and(|own| !graph.loops_at(way).any(|around| around == own));
            (
                way,
                odds(way)
                    * (1.0 + self.heat[graph.block_index(way)]).sqrt()
                    * if enters_loop { ENTRY_ODDS } else { 1.0 },
            )
        };
        let mut ways: Vec<(usize, f64)> =
            entries.iter().map(weight).filter(|&(_, weight)| weight > 0.0).collect();
        sort_by(&mut ways, |a, b| b.1.total_cmp(&a.1));
        ways.truncate(MOST_WAYS);
        let total = |ways: &[(usize, f64)]| ways.iter().map(|(_, weight)| weight).sum::<f64>();
        let least = total(&ways) * NEGLIGIBLE_SHARE;
        ways.retain(|&(_, weight)| weight >= least);
        let total = total(&ways);
        ways.into_iter().map(|(way, weight)| (way, weight / total)).collect()
    }

    /// A slow comparison stands in for its branch, unless samples land between them and so show that they are not fused.
    fn acting_for(&self, position: usize) -> usize {
        let is_hidden = |&comparison: &usize| {
            self.listing.instructions[comparison].can_stall() && self.landed[position] == 0
        };
        self.listing.fused_with(position).filter(is_hidden).unwrap_or(position)
    }

    /// A block's last instruction is none: what it has is only a guess at its share of a join.
    fn is_reference(&self, position: usize) -> bool {
        !self.listing.instructions[position].can_stall()
            && position + 1 < self.listing.graph.block_at(position).positions.end
    }

    fn odds_of(&self, position: usize) -> f64 {
        match &self.listing.instructions[position] {
            instruction if instruction.can_stall() => STALLING_ODDS,
            _ if self.is_first(position)
                && self.listing.graph.block_at(position).is_switch_case =>
            {
                STALLING_ODDS
            }
            instruction if instruction.flow == Flow::Conditional => CONDITIONAL_ODDS,
            _ => 1.0,
        }
    }

    fn leaves_loop(&self, branch: usize, to: usize) -> bool {
        let graph = &self.listing.graph;
        graph
            .block_at(branch)
            .innermost_loop
            .is_some_and(|own| !graph.loops_at(to).any(|around| around == own))
    }

    fn is_first(&self, position: usize) -> bool {
        self.listing.graph.block_at(position).positions.start == position
    }
}

fn certainty_of(share: f64) -> Certainty {
    if share >= CLEAR_SHARE { Certainty::Likely } else { Certainty::Ambiguous }
}
