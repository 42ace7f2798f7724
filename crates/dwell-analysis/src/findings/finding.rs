//! What every kind of finding has.

use dwell_format::{Nanos, ThreadId};

use super::context::Context;
use crate::views::place::Place;

pub(super) struct Kind {
    pub(super) name: &'static str,
    /// Of the elapsed time. Zero for a kind whose harm is not time.
    pub(super) least_share: f64,
    pub(super) cost_lies_in: Costly,
    /// Why a recording cannot rule it out.
    pub(super) blind_spot: fn(&Context<'_, '_>) -> Option<&'static str>,
    pub(super) find: fn(&Context<'_, '_>) -> Vec<Finding>,
}

/// Recording makes switches and faults dearer, and hardly changes other time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Costly {
    Switches,
    Faults,
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Figure {
    Time(Nanos),
    Count(u64),
    Bytes(u64),
    Share(f64),
    Name(String),
}

#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub kind: &'static str,
    /// An estimate of the elapsed time that a cure would save.
    pub cost: Nanos,
    /// Sentences in which `{name}` stands for the figure of that name.
    pub evidence: &'static str,
    /// A sentence to follow them, on how far they are sure. It may be empty.
    pub caveat: &'static str,
    pub figures: Vec<(&'static str, Figure)>,
    /// Each side's role, such as "held in", and where in the program's own code it is.
    pub sides: Vec<(&'static str, Vec<Place>)>,
    pub advice: &'static str,
    /// The arguments of the dwell command that shows more.
    pub command: Vec<String>,
    pub(super) threads: Vec<ThreadId>,
    /// Where one of these kinds is found in the same threads, this is only a symptom of it.
    pub(super) symptom_of: &'static [&'static str],
}

impl Finding {
    /// Each side's innermost own function, and the one that it was inlined into.
    pub fn functions(&self) -> Vec<&str> {
        let places = self.sides.iter().flat_map(|(_, places)| places);
        let mut seen = rustc_hash::FxHashSet::default();
        places
            .flat_map(|place| [Some(&place.function), place.inlined_into.as_ref()])
            .flatten()
            .filter(|&name| seen.insert(name))
            .map(String::as_str)
            .collect()
    }

    pub(super) fn is_symptom_of(&self, other: &Self) -> bool {
        self.symptom_of.contains(&other.kind)
            && self.threads.iter().any(|thread| other.threads.contains(thread))
    }
}

pub(super) fn command(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
