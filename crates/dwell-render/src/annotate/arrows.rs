//! Draws jumps in a gutter beside the instructions.

use dwell_report::reports::annotate::Instruction;
use tiny_sort::stable::sort_by_key;

const MOST_LANES: usize = 5;

/// An arrow's lane runs from one row to another.
struct Arrow {
    from: usize,
    to: usize,
    lane: usize,
}

impl Arrow {
    fn rows(&self) -> std::ops::RangeInclusive<usize> {
        self.from.min(self.to)..=self.from.max(self.to)
    }
}

pub(super) struct Gutter {
    /// For each row, a cell for each lane, the outermost first, and one for the arrow's head.
    cells: Vec<[char; MOST_LANES + 1]>,
    /// For each row, the lanes that pass the text above it.
    above: Vec<[bool; MOST_LANES]>,
    lanes: usize,
}

impl Gutter {
    /// Short jumps get the lanes. Those that are left, or that lead out of sight, get only their direction.
    pub(super) fn new(rows: &[Instruction], is_shown: &[bool]) -> Self {
        let mut gutter = Self {
            cells: vec![[' '; MOST_LANES + 1]; rows.len()],
            above: vec![[false; MOST_LANES]; rows.len()],
            lanes: 0,
        };
        let mut jumps: Vec<Arrow> = rows
            .iter()
            .enumerate()
            .filter_map(|(from, row)| Some(Arrow { from, to: row.jumps_to_row?, lane: 0 }))
            .collect();
        sort_by_key(&mut jumps, |jump| jump.from.abs_diff(jump.to));
        let mut is_taken = vec![[false; MOST_LANES]; rows.len()];
        for jump in jumps {
            gutter.cells[jump.to][MOST_LANES] = '▶';
            let lane = (0..MOST_LANES)
                .rev()
                .find(|&lane| jump.rows().all(|row| is_shown[row] && !is_taken[row][lane]));
            match lane {
                Some(lane) => {
                    jump.rows().for_each(|row| is_taken[row][lane] = true);
                    gutter.draw(&Arrow { lane, ..jump });
                }
                None => {
                    gutter.cells[jump.from][MOST_LANES] =
                        if jump.to > jump.from { '↓' } else { '↑' }
                }
            }
        }
        gutter
    }

    fn draw(&mut self, arrow: &Arrow) {
        self.lanes = self.lanes.max(MOST_LANES - arrow.lane);
        let (top, bottom) = arrow.rows().into_inner();
        for row in arrow.rows() {
            let cells = &mut self.cells[row];
            cells[arrow.lane] = match row {
                _ if row == top => '┌',
                _ if row == bottom => '└',
                _ => '│',
            };
            if row == top || row == bottom {
                cells[arrow.lane + 1..]
                    .iter_mut()
                    .filter(|cell| **cell == ' ')
                    .for_each(|cell| *cell = '─');
            }
            self.above[row][arrow.lane] = row > top;
        }
    }

    pub(super) fn beside(&self, row: usize) -> String {
        self.cells[row][MOST_LANES - self.lanes..].iter().collect()
    }

    pub(super) fn above(&self, row: usize) -> String {
        let lanes = self.above[row][MOST_LANES - self.lanes..].iter();
        lanes.map(|&passes| if passes { '│' } else { ' ' }).chain([' ']).collect()
    }
}
