//! Sums by key, and percentiles.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::AddAssign;

use dwell_format::Nanos;
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

/// The smallest of `sorted` that this share of them does not exceed.
pub(crate) fn percentile(sorted: &[Nanos], percent: usize) -> Option<Nanos> {
    sorted.get((sorted.len() * percent).div_ceil(100).checked_sub(1)?).copied()
}

/// The count of `times` and the same percentiles, with no copy of them all. There can be one for each switch.
pub(crate) fn percentiles<const N: usize>(
    times: impl Iterator<Item = Nanos> + Clone,
    percents: [usize; N],
) -> (usize, [Nanos; N]) {
    // The leading bits of a float keep the order, and part times that differ by a percent.
    let bucket = |time: Nanos| (time.0 as f32).to_bits() >> 16;
    let mut counts = Tally::<u32, usize>::default();
    times.clone().for_each(|time| counts.add(bucket(time), 1));
    let counts = BTreeMap::from_iter(counts.0);
    let all = counts.values().sum::<usize>();
    let mut wanted = percents.map(|percent| {
        let mut rank = (all * percent).div_ceil(100).checked_sub(1)?;
        for (&bucket, &count) in &counts {
            if rank < count {
                return Some((bucket, rank, Vec::new()));
            }
            rank -= count;
        }
        None
    });
    for time in times {
        let own = wanted.iter_mut().flatten().filter(|(wanted, ..)| *wanted == bucket(time));
        own.for_each(|(.., near)| near.push(time));
    }
    let pick = |(_, rank, mut near): (u32, usize, Vec<Nanos>)| *near.select_nth_unstable(rank).1;
    (all, wanted.map(|one| one.map_or(Nanos::ZERO, pick)))
}

/// Sums by key.
#[derive(Debug)]
pub(crate) struct Tally<K, V>(pub(crate) FxHashMap<K, V>);

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Copy + Ord + Hash, V: Copy + Ord + Default + AddAssign> Tally<K, V> {
    pub(crate) fn add(&mut self, key: K, amount: V) {
        *self.0.entry(key).or_default() += amount;
    }

    pub(crate) fn largest_first(&self) -> Vec<(K, V)> {
        let mut sums: Vec<(K, V)> = self.0.iter().map(|(&key, &sum)| (key, sum)).collect();
        sort_by_key(&mut sums, |&(key, sum)| (std::cmp::Reverse(sum), key));
        sums
    }

    pub(crate) fn largest(&self) -> Option<K> {
        self.0.iter().max_by_key(|&(&key, &sum)| (sum, key)).map(|(&key, _)| key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_without_a_copy_are_those_of_the_sorted_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, most) in [(0, 1), (1, 5), (7, 3), (1000, 100), (1000, u64::MAX)] {
            let mut times = Vec::from_iter((0..count).map(|_| Nanos(random.u64(..most))));
            let found = percentiles(times.iter().copied(), [50, 90, 100]);
            times.sort();
            assert_eq!(
                found,
                (count, [50, 90, 100].map(|it| percentile(&times, it).unwrap_or_default()))
            );
        }
    }
}
