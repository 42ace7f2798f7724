//! Names the causes that stand out. Each kind is one file, and a line in `KINDS`.

mod allocation_churn;
mod cache_aliasing;
mod chatter;
mod cold_faults;
mod contended_atomic;
mod cpu_starved;
mod fault_contention;
mod heap_growth;
mod inquiry;
mod lock_convoy;
mod serial_phase;
mod thread_handoff;
mod wakeup_storm;

use dwell_format::{Nanos, ThreadId};

use crate::metric::NoSuchData;
use crate::selection::Selection;
use crate::views::place::Place;
pub use heap_growth::has_growing_heap;
use inquiry::Inquiry;

const KINDS: [Kind; 11] = [
    wakeup_storm::KIND,
    contended_atomic::KIND,
    thread_handoff::KIND,
    serial_phase::KIND,
    cold_faults::KIND,
    fault_contention::KIND,
    lock_convoy::KIND,
    cache_aliasing::KIND,
    allocation_churn::KIND,
    heap_growth::KIND,
    cpu_starved::KIND,
];

/// These count switches or faults.
const NEED_PERF_EVENTS: [&str; 4] = [
    wakeup_storm::KIND.name,
    thread_handoff::KIND.name,
    cold_faults::KIND.name,
    fault_contention::KIND.name,
];

/// Less than this is lost in the difference between two runs.
const LEAST_COST: Nanos = Nanos::from_millis(10);

struct Kind {
    name: &'static str,
    /// Of the elapsed time. Zero for a kind whose harm is not time.
    least_share: f64,
    /// Why a recording cannot rule it out.
    blind_spot: fn(&Inquiry<'_, '_>) -> Option<&'static str>,
    find: fn(&Inquiry<'_, '_>) -> Vec<Finding>,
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
    pub figures: Vec<(&'static str, Figure)>,
    /// Each side's role, such as "held in", and where in the program's own code it is.
    pub sides: Vec<(&'static str, Vec<Place>)>,
    pub advice: &'static str,
    /// The arguments of the dwell command that shows more.
    pub command: Vec<String>,
    threads: Vec<ThreadId>,
    /// Where one of these kinds is found in the same threads, this is only a symptom of it.
    symptom_of: &'static [&'static str],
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

    fn is_symptom_of(&self, other: &Self) -> bool {
        self.symptom_of.contains(&other.kind)
            && self.threads.iter().any(|thread| other.threads.contains(thread))
    }
}

#[derive(Default)]
pub struct Findings {
    /// The costliest first.
    pub found: Vec<Finding>,
    pub checked: Vec<&'static str>,
    /// Each with the reason.
    pub unchecked: Vec<(&'static str, &'static str)>,
}

pub fn findings(selection: &Selection<'_>) -> Result<Findings, NoSuchData> {
    selection.require_path()?;
    let (inquiry, mut all) = (Inquiry::new(selection), Vec::new());
    let (mut checked, mut unchecked) = (Vec::new(), Vec::new());
    for Kind { name, least_share, blind_spot, find } in KINDS {
        if selection.profile.is_polled() && NEED_PERF_EVENTS.contains(&name) {
            unchecked.push((name, "needs perf events"));
            continue;
        }
        let found = find(&inquiry)
            .into_iter()
            .filter(|finding| least_share == 0.0 || inquiry.is_notable(finding.cost, least_share));
        let before = all.len();
        all.extend(found.map(|finding| Finding { kind: name, ..finding }));
        match blind_spot(&inquiry).filter(|_| all.len() == before) {
            Some(why) => unchecked.push((name, why)),
            None => checked.push(name),
        }
    }
    let mut found: Vec<Finding> = all
        .iter()
        .filter(|finding| !all.iter().any(|other| finding.is_symptom_of(other)))
        .cloned()
        .collect();
    found.sort_by_key(|finding| std::cmp::Reverse(finding.cost));
    Ok(Findings { found, checked, unchecked })
}

fn command(words: &[&str]) -> Vec<String> {
    words.iter().map(|&word| word.to_owned()).collect()
}
