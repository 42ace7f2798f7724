//! Runs variants in rounds, each in a new random order, until the answer is clear or the time is up.

use std::time::{Duration, Instant};

use crate::statistics;

/// Fewer rounds than this give intervals too wide to be of use, so they are run whatever the budget.
const LEAST_ROUNDS: usize = 5;
const MOST_ROUNDS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    /// Rounds whose results are dropped.
    pub warmup: usize,
    /// A fixed number, in place of the budget and of stopping early.
    pub rounds: Option<usize>,
    pub budget: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clear,
    OutOfTime,
    AsAsked,
}

pub struct Rounds<T> {
    /// For each round, a result of each variant.
    pub results: Vec<Vec<T>>,
    pub ending: Ending,
    /// What the intervals must be computed with, given how the experiment ended.
    pub error_rate: f64,
}

impl Schedule {
    /// `is_clear` gets the results so far and the error rate to judge them with. `progress` gets the share done.
    pub fn run<T, E>(
        self,
        variants: usize,
        mut run: impl FnMut(usize) -> Result<T, E>,
        is_clear: impl Fn(&[Vec<T>], f64) -> bool,
        progress: impl Fn(f64),
    ) -> Result<Rounds<T>, E> {
        let (start, mut results) = (Instant::now(), Vec::new());
        let mut order: Vec<usize> = (0..variants).collect();
        for round in 1.. {
            progress(self.share_done(round - 1, start.elapsed()));
            fastrand::shuffle(&mut order);
            let mut done = order
                .iter()
                .map(|&variant| Ok((variant, run(variant)?)))
                .collect::<Result<Vec<_>, E>>()?;
            done.sort_by_key(|&(variant, _)| variant);
            if round <= self.warmup {
                continue;
            }
            results.push(done.into_iter().map(|(_, result)| result).collect());
            if self.share_done(round, start.elapsed()) >= 1.0 {
                break;
            }
            let look =
                statistics::early_error_rate(results.len()).filter(|_| self.rounds.is_none());
            if let Some(error_rate) = look.filter(|&error_rate| is_clear(&results, error_rate)) {
                return Ok(Rounds { results, ending: Ending::Clear, error_rate });
            }
        }
        let ending = if self.rounds.is_some() { Ending::AsAsked } else { Ending::OutOfTime };
        Ok(Rounds { results, ending, error_rate: statistics::FINAL_ERROR_RATE })
    }

    fn share_done(&self, rounds: usize, elapsed: Duration) -> f64 {
        let of = |wanted: usize| rounds as f64 / self.warmup.saturating_add(wanted) as f64;
        self.rounds.map_or_else(
            || elapsed.div_duration_f64(self.budget).min(of(LEAST_ROUNDS)).max(of(MOST_ROUNDS)),
            of,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(rounds: Option<usize>, budget: u64, is_clear: bool) -> (usize, Ending, Vec<usize>) {
        let (schedule, mut order) =
            (Schedule { warmup: 2, rounds, budget: Duration::from_secs(budget) }, Vec::new());
        let note = |variant| {
            order.push(variant);
            Ok::<_, ()>(variant)
        };
        let done = schedule.run(3, note, |_, _| is_clear, |_| {}).unwrap();
        assert!(done.results.iter().all(|round| round == &[0, 1, 2]));
        (done.results.len(), done.ending, order)
    }

    #[test]
    fn it_ends_when_clear_out_of_time_or_as_asked() {
        assert!(matches!(run(None, 1000, true), (8, Ending::Clear, _)));
        assert!(matches!(run(None, 0, false), (5, Ending::OutOfTime, _)));
        let (rounds, ending, order) = run(Some(200), 0, true);
        assert_eq!((rounds, ending, order.len()), (200, Ending::AsAsked, 606));
        assert_eq!(std::collections::BTreeSet::from_iter(order.chunks(3)).len(), 6);
    }
}
