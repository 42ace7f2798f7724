//! Medians of paired runs.

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

fn quantile(sorted: &[f64], share: f64) -> f64 {
    let position = share * sorted.len().saturating_sub(1) as f64;
    let at = |position: f64| sorted.get(position as usize).copied().unwrap_or(f64::NAN);
    at(position.floor()) + (at(position.ceil()) - at(position.floor())) * position.fract()
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&sorted(values), 0.5)
}

/// The median ratio as a change in percent, with its quartiles.
pub(super) fn change(ratios: impl IntoIterator<Item = f64>) -> String {
    let ratios = sorted(ratios);
    let [low, middle, high] =
        [0.25, 0.5, 0.75].map(|share| 100.0 * (quantile(&ratios, share) - 1.0));
    format!("{middle:+.1}% ({low:+.1} to {high:+.1})")
}
