//! What changed between two sets of recordings, in absolute terms.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use tiny_sort::stable::sort_by;

use super::breakdown::{Breakdown, Cause, Estimate, Item};
use super::matching;
use crate::unit::Unit;

/// A table has many rows, so a change must be this many standard errors to count as more than noise.
const NOISE_ERRORS: f64 = 3.0;
/// A detail is named for a cause if it has this much of that cause's change.
const MAIN_SHARE: f64 = 0.6;
/// A file has a row of its own with this much of its cause's change. So has a function, if its change is clear.
const OWN_ROW_SHARE: f64 = 0.25;
pub const OTHER_FUNCTIONS: &str = "[other functions]";

/// The means of each side's recordings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub before: f64,
    pub after: f64,
    /// A difference up to this could be chance.
    pub noise: f64,
}

impl Change {
    pub fn delta(self) -> f64 {
        self.after - self.before
    }

    pub fn is_noise(self) -> bool {
        self.delta().abs() <= self.noise
    }

    /// The spread between a side's recordings takes in the sampling noise, but a few can agree by luck.
    fn of(estimates: &[Estimate], before: usize) -> Self {
        let summed_up = |side: &[Estimate]| {
            let count = side.len() as f64;
            let mean = side.iter().map(|one| one.weight).sum::<f64>() / count;
            let spread = side.iter().map(|one| (one.weight - mean).powi(2)).sum::<f64>()
                / (count - 1.0).max(1.0);
            (mean, spread.max(side.iter().map(|one| one.variance).sum::<f64>() / count) / count)
        };
        let (before, after) = (summed_up(&estimates[..before]), summed_up(&estimates[before..]));
        Self { before: before.0, after: after.0, noise: NOISE_ERRORS * (before.1 + after.1).sqrt() }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the two recordings weigh this metric in different units, as samples of a clock and of another event do"
)]
pub struct DifferentUnits;

pub struct Difference {
    pub unit: Unit,
    /// How many of the breakdowns are of the first side.
    before: usize,
    breakdowns: Vec<Breakdown>,
}

impl Difference {
    /// Each side needs at least one.
    pub fn new(before: Vec<Breakdown>, after: Vec<Breakdown>) -> Result<Self, DifferentUnits> {
        let count = before.len();
        let mut breakdowns: Vec<Breakdown> = before.into_iter().chain(after).collect();
        let decimals = breakdowns
            .iter()
            .filter_map(
                |one| if let Unit::Count { decimals } = one.unit { Some(decimals) } else { None },
            )
            .max();
        breakdowns.iter_mut().for_each(|breakdown| breakdown.count_in(decimals.unwrap_or(0)));
        let unit = breakdowns
            .first()
            .map(|first| first.unit)
            .filter(|&unit| breakdowns.iter().all(|other| other.unit == unit));
        matching::match_rows(&mut Vec::from_iter(&mut breakdowns));
        Ok(Self { unit: unit.ok_or(DifferentUnits)?, before: count, breakdowns })
    }

    /// The row that a function of one of the recordings is counted in.
    pub fn row_of<'a>(&'a self, recording: usize, function: &'a str) -> &'a str {
        let renamed = self.breakdowns.get(recording).and_then(|one| one.renamed.get(function));
        renamed.map_or(function, String::as_str)
    }

    pub fn total(&self) -> Change {
        self.by(|_| Some(())).first().map_or(Change::default(), |&(_, change)| change)
    }

    /// The items that have a key, summed by it. The largest change is first.
    pub fn by<K: Ord + Hash>(&self, key: impl Fn(&Item) -> Option<K>) -> Vec<(K, Change)> {
        let rows = self.rows(|breakdown| {
            breakdown.items.iter().filter_map(|(item, &estimate)| Some((key(item)?, [estimate])))
        });
        rows.map(|(key, [change])| (key, change)).collect()
    }

    /// Each function's change in self weight and in inclusive weight, the largest of the first first.
    pub fn functions(&self) -> Vec<(&str, Change, Change)> {
        let rows =
            self.rows(|breakdown| breakdown.functions.iter().map(|(name, &sums)| (&**name, sums)));
        rows.map(|(name, [own, inclusive])| (name, own, inclusive)).collect()
    }

    /// Whether this name of a row stands for no one function.
    pub fn is_placeholder(&self, name: &str) -> bool {
        self.breakdowns.iter().any(|breakdown| breakdown.placeholders.contains(name))
    }

    /// The files with much of a cause's change. One commit syncs a file, its journal and their folder, so syncs have none.
    fn notable_files(&self) -> BTreeSet<(Option<Cause>, String)> {
        let causes = BTreeMap::from_iter(self.by(|item| Some(item.cause)));
        let files = self.by(|item| Some((item.cause, item.file.clone()?))).into_iter();
        let notable = files.filter(|((cause, _), change)| {
            !matches!(cause, Some(Cause::Sync(_)))
                && (change.delta() / causes[cause].delta()).abs() >= OWN_ROW_SHARE
        });
        notable.map(|(file, _)| file).collect()
    }

    /// Says which row of `reasons` an item is in. Waits for one file stay together, and so do syncs.
    fn outline(&self) -> impl Fn(&Item) -> Item {
        let files = self.notable_files();
        let cause = move |item: &Item| Item {
            cause: item.cause,
            file: item.file.clone().filter(|file| files.contains(&(item.cause, file.clone()))),
            ..Item::default()
        };
        let causes = BTreeMap::from_iter(self.by(|item| Some(cause(item))));
        let functions = self.by(|item| Some((cause(item), item.function.clone()?)));
        let stands_out = |((cause, _), change): &((Item, String), Change)| {
            let share = (change.delta() / causes[cause].delta()).abs();
            cause.file.is_none()
                && !matches!(cause.cause, Some(Cause::Sync(_)))
                && (share >= MAIN_SHARE || share >= OWN_ROW_SHARE && !change.is_noise())
        };
        let mut apart: BTreeMap<Item, BTreeSet<String>> = BTreeMap::new();
        for ((cause, function), _) in functions.into_iter().filter(stands_out) {
            apart.entry(cause).or_default().insert(function);
        }
        move |item| {
            let function = apart.get(&cause(item)).map(|functions| {
                let own = item.function.clone().filter(|function| functions.contains(function));
                own.unwrap_or_else(|| OTHER_FUNCTIONS.to_owned())
            });
            Item { function, ..cause(item) }
        }
    }

    /// The changes by cause, file and notable function, each with the phase, lock and process that have most of it. Those in
    /// the direction of the total come first. Each comes with the files that it adds up, the largest change first.
    pub fn reasons(&self) -> Vec<(Item, Change, Vec<String>)> {
        let outline = self.outline();
        let mut reasons = self.by(|item| Some(outline(item)));
        let direction = self.total().delta().signum();
        sort_by(&mut reasons, |a, b| {
            (b.1.delta() * direction).total_cmp(&(a.1.delta() * direction))
        });
        let fields: [fn(&mut Item) -> &mut Option<String>; 4] = [
            |item| &mut item.function,
            |item| &mut item.phase,
            |item| &mut item.lock,
            |item| &mut item.process,
        ];
        let details = fields.map(|field| {
            let mut by_reason: BTreeMap<Item, Vec<(String, f64)>> = BTreeMap::new();
            for ((reason, name), change) in
                self.by(|item| Some((outline(item), field(&mut item.clone()).take()?)))
            {
                by_reason.entry(reason).or_default().push((name, change.delta()));
            }
            by_reason
        });
        let mut files: BTreeMap<Item, Vec<String>> = BTreeMap::new();
        for ((reason, file), _) in self.by(|item| Some((outline(item), item.file.clone()?))) {
            files.entry(reason).or_default().push(file);
        }
        let detailed = reasons.into_iter().map(|(key, change)| {
            let mut reason = key.clone();
            for (field, details) in fields.iter().zip(&details) {
                let main = details
                    .get(&key)
                    .into_iter()
                    .flatten()
                    .find(|(_, delta)| delta / change.delta() >= MAIN_SHARE);
                let detail = field(&mut reason);
                *detail = detail.take().or(main.map(|(name, _)| name.clone()));
            }
            (reason, change, files.remove(&key).unwrap_or_default())
        });
        detailed.collect()
    }

    /// Sums each of a part's `N` estimates by its key. The rows are in the order of their first change, and then of their keys.
    fn rows<'a, K: Ord + Hash, const N: usize, P: Iterator<Item = (K, [Estimate; N])>>(
        &'a self,
        parts: impl Fn(&'a Breakdown) -> P,
    ) -> impl Iterator<Item = (K, [Change; N])> {
        let (count, mut keys) = (self.breakdowns.len(), IndexSet::<K, FxBuildHasher>::default());
        // By key, and then by breakdown.
        let mut sums: [Vec<Estimate>; N] = std::array::from_fn(|_| Vec::new());
        for (position, breakdown) in self.breakdowns.iter().enumerate() {
            for (key, estimates) in parts(breakdown) {
                let row = keys.insert_full(key).0;
                for (sums, estimate) in sums.iter_mut().zip(estimates) {
                    sums.resize(keys.len() * count, Estimate::default());
                    sums[row * count + position] += estimate;
                }
            }
        }
        for (position, breakdown) in
            self.breakdowns.iter().enumerate().filter(|(_, breakdown)| breakdown.is_total_exact)
        {
            let whole: f64 = breakdown.items.values().map(|estimate| estimate.variance).sum();
            let own =
                sums.iter_mut().flat_map(|sums| sums.iter_mut().skip(position).step_by(count));
            for Estimate { variance, .. } in own {
                *variance *= (1.0 - *variance / whole.max(1.0)).max(0.0);
            }
        }
        let changes = |row: usize| {
            sums.each_ref().map(|sums| Change::of(&sums[row * count..][..count], self.before))
        };
        let mut rows = Vec::from_iter(keys.into_iter().zip((0..).map(changes)));
        sort_by(&mut rows, |(a, first), (b, second)| {
            second[0].delta().abs().total_cmp(&first[0].delta().abs()).then_with(|| a.cmp(b))
        });
        rows.into_iter()
    }
}

impl Breakdown {
    /// Imports keep as many decimal places as each of them needs.
    fn count_in(&mut self, wanted: u32) {
        let Unit::Count { decimals } = &mut self.unit else { return };
        let factor = 10_f64.powi((wanted - std::mem::replace(decimals, wanted)) as i32);
        self.scale(factor);
    }

    pub fn scale(&mut self, factor: f64) {
        for estimate in self.items.values_mut().chain(self.functions.values_mut().flatten()) {
            *estimate = Estimate {
                weight: estimate.weight * factor,
                variance: estimate.variance * factor * factor,
            };
        }
    }
}
