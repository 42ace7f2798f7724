//! Compares commands: what is run, what is measured of each run, and what the rounds add up to.

pub mod callgrind;
mod measure;
mod variant;

pub use measure::{Measure, Readings};
pub use variant::{Scan, Variant, VariantError, variants};

use crate::rounds::{Ending, Rounds};
use crate::statistics::{self, Contrast, Interval, Verdict};

/// The width of an exponent's interval at which a scan has shown enough.
const SETTLED_EXPONENT_WIDTH: f64 = 0.2;

#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    pub measure: Measure,
    /// These two are positions among the variants.
    pub first: usize,
    pub later: usize,
    pub contrast: Contrast,
}

/// How a measure of one command grows with the scanned value.
#[derive(Clone, Copy, Debug)]
pub struct Scaling {
    pub measure: Measure,
    pub command: usize,
    pub exponent: Interval,
    /// Between the two largest values, where a fixed cost of starting matters least.
    pub last_exponent: f64,
}

pub struct Bench {
    pub variants: Vec<Variant>,
    /// For each round, those of each variant.
    pub rounds: Vec<Vec<Readings>>,
    /// For each variant, what is measured only once.
    pub exact: Vec<Readings>,
    /// No peak of memory can be seen to be lower.
    least_peak_bytes: Option<u64>,
    pub ending: Ending,
    error_rate: f64,
}

/// Each later command against the first, at the same scanned value. A lone command is set against its first value.
pub fn pairs(variants: &[Variant]) -> Vec<(usize, usize)> {
    let is_lone = variants.iter().all(|variant| variant.command == 0);
    let first_of =
        |later: &Variant| variants.iter().position(|first| is_lone || first.value == later.value);
    let pairs = variants
        .iter()
        .enumerate()
        .filter_map(|(position, later)| Some((first_of(later)?, position)));
    pairs.filter(|(first, later)| first != later).collect()
}

/// Whether the wall times so far answer the question. `gate` is a ratio whose side must be known too.
pub fn is_clear(
    variants: &[Variant],
    rounds: &[Vec<Readings>],
    error_rate: f64,
    gate: Option<f64>,
) -> bool {
    let pairs = pairs(variants);
    let is_settled = |&(first, later): &(usize, usize)| {
        contrast(rounds, Measure::Wall, first, later, error_rate / pairs.len() as f64).is_some_and(
            |contrast| {
                let is_decided = |gate| {
                    contrast.verdict == Verdict::Same
                        || contrast
                            .ratio
                            .is_some_and(|ratio| ratio.is_above(gate) || ratio.is_below(gate))
                };
                contrast.is_settled() && gate.is_none_or(is_decided)
            },
        )
    };
    let is_narrow = |interval: Interval, width: f64| {
        interval.bounds.is_some_and(|(low, high)| high - low <= width)
    };
    let growth = scaling(variants, rounds, Measure::Wall, 0, error_rate);
    match growth {
        Some(growth) if variants.iter().all(|variant| variant.command == 0) => {
            is_narrow(growth.exponent, SETTLED_EXPONENT_WIDTH)
        }
        _ if pairs.is_empty() => {
            let times = values(rounds, Measure::Wall, 0).unwrap_or_default();
            is_narrow(
                Interval::of(times.into_iter().map(f64::ln).collect(), error_rate),
                2.0 * statistics::NEGLIGIBLE_SHARE,
            )
        }
        _ => pairs.iter().all(is_settled),
    }
}

impl Bench {
    pub fn new(
        variants: Vec<Variant>,
        rounds: Rounds<Readings>,
        exact: Vec<Readings>,
        least_peak_bytes: Option<u64>,
    ) -> Self {
        Self {
            variants,
            rounds: rounds.results,
            exact,
            least_peak_bytes,
            ending: rounds.ending,
            error_rate: rounds.error_rate,
        }
    }

    /// One for each round, or a single one for what is measured once. Absent if it was not measured.
    pub fn values(&self, measure: Measure, variant: usize) -> Option<Vec<f64>> {
        self.exact[variant]
            .get(measure)
            .map(|value| vec![value])
            .or_else(|| values(&self.rounds, measure, variant))
    }

    /// Whether the value is only an upper limit.
    pub fn is_too_small(&self, measure: Measure, variant: usize) -> bool {
        let median = self.values(measure, variant).as_deref().and_then(statistics::median);
        measure == Measure::PeakRss
            && median.zip(self.least_peak_bytes).is_some_and(|(peak, least)| peak <= least as f64)
    }

    /// By pair, and then by measure. The pairs share the error rate.
    pub fn comparisons(&self) -> Vec<Comparison> {
        let pairs = pairs(&self.variants);
        let compare = |(first, later): (usize, usize), measure| {
            let exact = self.exact[first].get(measure).zip(self.exact[later].get(measure));
            let contrast =
                exact.map(|(first, later)| Contrast::of_exact(first, later)).or_else(|| {
                    contrast(
                        &self.rounds,
                        measure,
                        first,
                        later,
                        self.error_rate / pairs.len() as f64,
                    )
                })?;
            let is_unseen = self.is_too_small(measure, first) && self.is_too_small(measure, later);
            let contrast = if is_unseen {
                Contrast { ratio: None, verdict: Verdict::Unclear, ..contrast }
            } else {
                contrast
            };
            Some(Comparison { measure, first, later, contrast })
        };
        pairs
            .iter()
            .flat_map(|&pair| {
                Measure::ALL.into_iter().filter_map(move |measure| compare(pair, measure))
            })
            .collect()
    }

    /// Empty without a scan over at least two positive numbers.
    pub fn scalings(&self) -> Vec<Scaling> {
        let commands = self.variants.iter().map(|variant| variant.command + 1).max().unwrap_or(0);
        let scale = |command, measure| {
            let is_exact = self.exact.iter().all(|readings| readings.get(measure).is_some());
            let rounds = if is_exact { std::slice::from_ref(&self.exact) } else { &self.rounds };
            scaling(&self.variants, rounds, measure, command, self.error_rate).filter(|_| {
                measure != Measure::BinarySize
                    && !(0..self.variants.len()).any(|variant| self.is_too_small(measure, variant))
            })
        };
        (0..commands)
            .flat_map(|command| {
                Measure::ALL.into_iter().filter_map(move |measure| scale(command, measure))
            })
            .collect()
    }
}

fn values(rounds: &[Vec<Readings>], measure: Measure, variant: usize) -> Option<Vec<f64>> {
    rounds.iter().map(|round| round[variant].get(measure)).collect()
}

fn contrast(
    rounds: &[Vec<Readings>],
    measure: Measure,
    first: usize,
    later: usize,
    error_rate: f64,
) -> Option<Contrast> {
    let pairs: Vec<(f64, f64)> =
        values(rounds, measure, first)?.into_iter().zip(values(rounds, measure, later)?).collect();
    Some(Contrast::of(&pairs, measure.resolution(), error_rate))
}

fn scaling(
    variants: &[Variant],
    rounds: &[Vec<Readings>],
    measure: Measure,
    command: usize,
    error_rate: f64,
) -> Option<Scaling> {
    let own = variants.iter().enumerate().filter(|(_, variant)| variant.command == command);
    let mut sizes: Vec<(f64, usize)> =
        own.map(|(position, variant)| Some((variant.size()?, position))).collect::<Option<_>>()?;
    sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let fit = |sizes: &[(f64, usize)]| {
        let exponent = |round: &Vec<Readings>| {
            let points =
                sizes.iter().map(|&(size, variant)| Some((size, round[variant].get(measure)?)));
            statistics::exponent(&points.collect::<Option<Vec<_>>>()?)
        };
        Some(Interval::of(rounds.iter().map(exponent).collect::<Option<_>>()?, error_rate))
    };
    Some(Scaling {
        measure,
        command,
        exponent: fit(&sizes)?,
        last_exponent: fit(sizes.last_chunk::<2>()?)?.estimate,
    })
}
