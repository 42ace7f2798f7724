//! Weights by thread, time and stack, on a grid of times that grows coarser as they grow many.

use dwell_format::{Nanos, ThreadId};

/// The most places that a page holds, unless fewer steps would save little. See `finish`.
pub(super) const MOST_PLACES: usize = 700_000;
/// A place has a row for each of a few metrics.
const MOST_ROWS: usize = 3 * MOST_PLACES;
/// A grid has between so few and so many steps.
const STEPS: [u64; 2] = [100, 50_000];
/// Stacks can be pruned only once all have come. Past this many rows it takes fewer steps than those, down to one.
const MOST_UNPRUNED_ROWS: usize = 2 * MOST_ROWS;

/// In the order of its fields, it is sorted by part, lane and time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    /// Zero for the whole, or the number of one of `parts`.
    pub(super) part: u16,
    pub(super) thread: Option<ThreadId>,
    /// In steps of the grid. What belongs to no moment has no length.
    pub(super) start: u64,
    pub(super) length: u64,
    pub(super) node: u32,
    /// A bit for each that has this weight here. Most time on a CPU is in several.
    pub(super) metrics: u16,
    pub(super) weight: u64,
}

impl Row {
    pub(super) fn timeless(node: u32, metric: usize, weight: u64) -> Self {
        Self { part: 0, thread: None, start: 0, length: 0, node, metrics: 1 << metric, weight }
    }

    pub(super) fn place(&self) -> (u16, Option<ThreadId>, u64, u64, u32) {
        (self.part, self.thread, self.start, self.length, self.node)
    }

    pub(super) fn weight_in(&self, metric: usize) -> u64 {
        if self.metrics >> metric & 1 == 1 { self.weight } else { 0 }
    }

    /// Takes the other's metrics, if they have the same weight at the same place.
    fn unite(&mut self, other: &Self) -> bool {
        let is_same = (self.place(), self.weight) == (other.place(), other.weight)
            && self.metrics & other.metrics == 0;
        self.metrics |= if is_same { other.metrics } else { 0 };
        is_same
    }

    /// Takes the other's weight, if it is of the same place and metrics.
    fn absorb(&mut self, other: &Self) -> bool {
        let is_same = (self.place(), self.metrics) == (other.place(), other.metrics);
        self.weight = self.weight.saturating_add(if is_same { other.weight } else { 0 });
        is_same
    }

    /// A row that crosses steps becomes its first step, its last one, and the whole steps between.
    fn split(self, step: u64, mut add: impl FnMut(Self)) {
        if step == 1 || self.length == 0 {
            return add(self);
        }
        let end = self.start.saturating_add(self.length);
        let (first, last) = (self.start / step, (end - 1) / step);
        if first == last {
            return add(Self { start: first, length: 1, ..self });
        }
        let weight_before = |line: u64| {
            let before = line.saturating_mul(step).clamp(self.start, end) - self.start;
            Nanos(self.weight).scaled(before, self.length).0
        };
        for pair in [first, first + 1, last.max(first + 1), last + 1].windows(2) {
            let weight = weight_before(pair[1]) - weight_before(pair[0]);
            add(Self { start: pair[0], length: pair[1] - pair[0], weight, ..self });
        }
    }
}

pub(super) struct Grid {
    /// In nanoseconds.
    pub(super) step: u64,
    /// The steps that are left to try, the coarsest first. Each is a multiple of the next.
    coarser: Vec<u64>,
    /// Those above this are a last resort.
    coarsest: u64,
    pub(super) rows: Vec<Row>,
    /// How many rows the present metric has with exact times.
    exact: usize,
    last_exact: (Option<ThreadId>, u64),
    /// How many rows there were after the last merge.
    merged: usize,
    /// Past this many, the rows are merged.
    room: usize,
    /// By node, where its last row is, for two metrics that come by turns. Weights come in time order, so most join that one.
    recent: Vec<[u32; 2]>,
}

impl Default for Grid {
    fn default() -> Self {
        Self::new(Nanos::ZERO)
    }
}

impl Grid {
    pub(super) fn new(length: Nanos) -> Self {
        let [coarsest, finest] = STEPS.map(|steps| length.0 / steps);
        let round = (0..19).rev().flat_map(|power| [5, 1].map(|digit| digit * 10_u64.pow(power)));
        // One of those is at least the whole length.
        let wanted = finest.max(2)..length.0.saturating_mul(5);
        let coarser = round.filter(|step| wanted.contains(step)).collect();
        let (rows, last_exact, recent) = Default::default();
        Self {
            step: 1,
            coarser,
            coarsest,
            rows,
            exact: 0,
            last_exact,
            merged: 0,
            room: MOST_ROWS,
            recent,
        }
    }

    /// The row's times are in nanoseconds.
    pub(super) fn add(&mut self, row: Row) {
        row.split(self.step, |part| self.push(part));
        // One metric's exact times are all different places. Two that come by turns are of the same ones.
        if self.step == 1 && row.length > 0 && row.weight > 0 {
            let place = (row.thread, row.start);
            self.exact += usize::from(std::mem::replace(&mut self.last_exact, place) != place);
            if self.exact > MOST_PLACES {
                self.coarsen(self.coarsest);
            }
        }
        if self.rows.len() > self.room {
            self.merge();
            while self.rows.len() > MOST_ROWS * 3 / 4 && self.coarsen(self.coarsest) {}
            while self.rows.len() > MOST_UNPRUNED_ROWS && self.coarsen(u64::MAX) {}
            self.room = MOST_ROWS.max(self.rows.len() * 4 / 3);
        }
    }

    /// Comes after each metric's rows, so that they need not all be held apart.
    pub(super) fn end_metric(&mut self) {
        self.exact = 0;
        if self.rows.len() > self.merged + MOST_PLACES / 4 {
            self.merge();
        }
    }

    pub(super) fn remove_metric(&mut self, metric: usize) {
        self.rows.retain_mut(|row| {
            row.metrics &= !(1 << metric);
            row.metrics != 0
        });
    }

    fn push(&mut self, row: Row) {
        let node = row.node as usize;
        if node >= self.recent.len() {
            self.recent.resize(node + 1, [0; 2]);
        }
        let recent = &mut self.recent[node][row.metrics.trailing_zeros() as usize % 2];
        let last = self.rows.get_mut(*recent as usize);
        if row.weight > 0 && !last.is_some_and(|last| last.absorb(&row)) {
            *recent = self.rows.len() as u32;
            self.rows.push(row);
        }
    }

    /// Sorts the rows, and joins those of a place that can be.
    fn merge(&mut self) {
        let lane = |row: &Row| (row.part, row.thread);
        // A copy of merged rows is in the order of its lanes already, and short lists sort much faster.
        self.rows.sort_unstable_by_key(lane);
        self.rows.chunk_by_mut(|a, b| lane(a) == lane(b)).for_each(<[Row]>::sort_unstable);
        self.rows.dedup_by(|next, kept| kept.absorb(next));
        self.rows.dedup_by(|next, kept| kept.unite(next));
        self.rows.shrink_to_fit();
        self.merged = self.rows.len();
    }

    /// The same weights on the grid of `step`, with each node as `moved` gives it.
    fn copy(&self, step: u64, moved: impl Fn(u32) -> u32) -> Self {
        let coarser = self.coarser.iter().copied().filter(|&other| other > step).collect();
        let mut copy = Self { step, coarser, coarsest: self.coarsest, ..Self::default() };
        for row in &self.rows {
            Row { node: moved(row.node), ..*row }.split(step / self.step, |part| copy.push(part));
        }
        copy.merge();
        copy
    }

    /// Returns whether there was a coarser step, up to `most`.
    fn coarsen(&mut self, most: u64) -> bool {
        let Some(&step) = self.coarser.last().filter(|&&step| step <= most) else { return false };
        *self = self.copy(step, |node| node);
        true
    }

    /// For merged rows.
    fn fits(&self) -> bool {
        self.rows.len() <= MOST_PLACES || self.places().count() <= MOST_PLACES
    }

    /// The rows of each place. They must have been merged.
    pub(super) fn places(&self) -> impl Iterator<Item = &[Row]> + Clone {
        self.rows.chunk_by(|a, b| a.place() == b.place())
    }

    /// Whether any usual step would do, once each node has become its entry in `moved`.
    pub(super) fn can_fit(&mut self, moved: &[u32]) -> bool {
        if self.rows.len() > MOST_PLACES {
            self.merge();
        }
        let coarsest = self.coarser.iter().copied().find(|&step| step <= self.coarsest);
        let coarsest = coarsest.unwrap_or(self.step);
        self.fits() || self.copy(coarsest, |node| moved[node as usize]).fits()
    }

    /// Moves the nodes, and merges the rows on the finest grid that fits.
    pub(super) fn finish(&mut self, moved: &[u32]) {
        self.rows.iter_mut().for_each(|row| row.node = moved[row.node as usize]);
        self.merge();
        while !self.fits() && self.coarsen(self.coarsest) {}
        let Some(&whole) = self.coarser.first().filter(|_| !self.fits()) else { return };
        // Many threads with many functions take room on any grid. Ranges are worth half as much again.
        let most = MOST_PLACES.max(self.copy(whole, |node| node).places().count() * 3 / 2);
        while self.places().count() > most && self.coarsen(u64::MAX) {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(start: u64, length: u64, weight: u64) -> Row {
        Row { start, length, ..Row::timeless(0, 0, weight) }
    }

    #[test]
    fn a_grid_keeps_the_weight_of_each_of_its_steps() {
        let mut grid = Grid::default();
        [row(5, 42, 84), row(41, 2, 7), row(0, 0, 3)].into_iter().for_each(|row| grid.add(row));
        let gridded = grid.copy(10, |node| node).rows;
        let parts = Vec::from_iter(gridded.iter().map(|row| (row.start, row.length, row.weight)));
        assert_eq!(parts, [(0, 0, 3), (0, 1, 10), (1, 3, 60), (4, 1, 21)]);
    }

    #[test]
    fn metrics_share_a_row_where_they_have_the_same_weight() {
        let mut grid = Grid::default();
        for (metric, start, weight) in [(0, 0, 4), (0, 5, 4), (1, 0, 4), (1, 5, 3), (2, 0, 4)] {
            grid.add(Row { metrics: 1 << metric, ..row(start, 4, weight) });
        }
        grid.merge();
        assert_eq!(Vec::from_iter(grid.rows.iter().map(|row| row.metrics)), [0b111, 0b01, 0b10]);
        grid.remove_metric(2);
        let rows = grid.copy(10, |node| node).rows;
        let total = |metric| rows.iter().map(|row| row.weight_in(metric)).sum::<u64>();
        assert_eq!([0, 1, 2].map(total), [8, 7, 0]);
    }

    #[test]
    fn more_rows_than_a_page_holds_go_onto_the_finest_grid_as_they_come() {
        let count = MOST_ROWS as u64 + 100_000;
        let mut grid = Grid::new(Nanos(1000 * count));
        (0..count).for_each(|number| grid.add(row(1000 * number, 1000, 700)));
        assert_eq!((grid.step, grid.rows.len() as u64), (50_000, count / 50));
        assert!(grid.rows.iter().all(|row| (row.length, row.weight) == (1, 50 * 700)));
    }

    #[test]
    fn steps_are_kept_where_fewer_would_save_little() {
        let count = MOST_PLACES as u32 + 1;
        let mut grid = Grid::new(Nanos(1_000_000));
        (0..count).for_each(|node| grid.add(Row { node, ..row(node.into(), 1, 1) }));
        grid.finish(&Vec::from_iter(0..count));
        assert_eq!((grid.step, grid.rows.len()), (1_000_000 / STEPS[0], count as usize));
    }

    #[test]
    fn with_too_many_stacks_for_a_hundred_steps_there_are_fewer() {
        let (steps, nodes) = (STEPS[0], MOST_UNPRUNED_ROWS as u64 / 60);
        let mut grid = Grid::new(Nanos(1000 * steps));
        for (step, node) in (0..steps).flat_map(|step| (0..nodes).map(move |node| (step, node))) {
            grid.add(Row { node: node as u32, ..row(1000 * step, 1, 1) });
            assert!(grid.rows.len() < MOST_UNPRUNED_ROWS * 3 / 2);
        }
        grid.finish(&Vec::from_iter(0..nodes as u32));
        assert_eq!((grid.step, grid.rows.len() as u64), (10_000, 10 * nodes));
        assert!(grid.rows.iter().all(|row| row.weight == 10));
    }
}
