//! How each function's time grows with the size of the input.

use std::collections::BTreeMap;

use tiny_sort::stable::{sort_by, sort_by_key};

use super::breakdown::{Breakdown, Estimate};
use super::matching;

/// With fewer samples over all sizes, an exponent says nothing.
const LEAST_SAMPLES: f64 = 15.0;
/// A function with no sample at all at the smaller sizes would fit any steepness.
const STEEPEST: f64 = 8.0;
const BISECTIONS: usize = 50;
/// About 95% confidence.
const STANDARD_ERRORS: f64 = 2.0;
/// An exponent that is surely above this is more than linear, even with a logarithm and cache misses.
const STEEP: f64 = 1.4;

#[derive(Clone, Debug, PartialEq)]
pub struct Growth {
    /// With the library code that it calls.
    pub function: String,
    pub exponent: f64,
    /// How far the exponent may be off.
    pub margin: f64,
    /// In a run at the largest size.
    pub weight: f64,
    /// For a steep function that is not the largest, the size at which it would be.
    pub overtakes_at: Option<f64>,
}

impl Growth {
    pub fn is_steep(&self) -> bool {
        self.exponent - self.margin > STEEP
    }
}

/// `runs` has a size and a breakdown for each. Steep functions are first, and otherwise the largest.
pub fn growth(mut runs: Vec<(f64, Breakdown)>) -> Vec<Growth> {
    matching::match_rows(&mut runs.iter_mut().map(|(_, breakdown)| breakdown).collect::<Vec<_>>());
    let largest = runs.iter().map(|&(size, _)| size).fold(0.0, f64::max);
    let mut functions: BTreeMap<&String, Vec<Estimate>> = BTreeMap::new();
    for (position, (_, breakdown)) in runs.iter().enumerate() {
        for (function, &estimate) in breakdown
            .items
            .iter()
            .filter_map(|(item, estimate)| Some((item.function.as_ref()?, estimate)))
        {
            functions.entry(function).or_insert_with(|| vec![Estimate::default(); runs.len()])
                [position] += estimate;
        }
    }
    let sizes: Vec<f64> = runs.iter().map(|(size, _)| (size / largest).ln()).collect();
    let mut rows: Vec<Growth> = functions
        .into_iter()
        .filter_map(|(function, estimates)| fit(function, &sizes, &estimates))
        .collect();
    sort_by(&mut rows, |a, b| b.weight.total_cmp(&a.weight));
    if let Some((leader, others)) = rows.split_first_mut() {
        for row in others
            .iter_mut()
            .filter(|row| row.is_steep() && row.exponent - row.margin > leader.exponent)
        {
            row.overtakes_at = Some(
                largest * (leader.weight / row.weight).powf(1.0 / (row.exponent - leader.exponent)),
            );
        }
    }
    sort_by_key(&mut rows, |row| !row.is_steep());
    rows
}

/// A Poisson regression on the sizes' logarithms: it weighs each run by its samples, and a run with none counts too.
fn fit(function: &str, sizes: &[f64], estimates: &[Estimate]) -> Option<Growth> {
    let total: f64 = estimates.iter().map(|estimate| estimate.weight).sum();
    let step = estimates.iter().map(|estimate| estimate.variance).sum::<f64>() / total;
    if step <= 0.0 || total / step < LEAST_SAMPLES {
        return None;
    }
    let moment = |exponent: f64, power: i32| {
        sizes.iter().map(|size| (exponent * size).exp() * size.powi(power)).sum::<f64>()
    };
    let seen_middle =
        sizes.iter().zip(estimates).map(|(size, estimate)| size * estimate.weight).sum::<f64>()
            / total;
    let (low, high) = (0..BISECTIONS).fold((-STEEPEST, STEEPEST), |(low, high), _| {
        let middle = (low + high) / 2.0;
        if moment(middle, 1) / moment(middle, 0) < seen_middle {
            (middle, high)
        } else {
            (low, middle)
        }
    });
    let exponent = (low + high) / 2.0;
    let (weight, spread) = (
        total / moment(exponent, 0),
        moment(exponent, 2) / moment(exponent, 0) - seen_middle.powi(2),
    );
    // Runs differ by more than their sampling, and a function need not follow a power law at all.
    let misfit = sizes.iter().zip(estimates).map(|(size, estimate)| {
        let expected = weight * (exponent * size).exp();
        (estimate.weight - expected).powi(2) / expected
    });
    let step = step.max(misfit.sum::<f64>() / (sizes.len() as f64 - 2.0).max(1.0));
    let margin = STANDARD_ERRORS * (step / total / spread).sqrt();
    (margin < 1.0).then(|| Growth {
        function: function.to_owned(),
        exponent,
        margin,
        weight,
        overtakes_at: None,
    })
}
