//! An import's samples, by event, by command and by thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{SampledEvent, ThreadId};
use tiny_sort::stable::sort_by_key;

pub use crate::samples::Amount;
use crate::samples::Counted;
use crate::selection::Selection;

#[derive(Default)]
pub struct Sampled<'a> {
    pub events: Vec<(&'a SampledEvent, Amount)>,
    /// By the name that a thread had at the time, as perf counts them. The heaviest is first.
    pub commands: Vec<(&'a str, Amount)>,
    pub threads: BTreeMap<ThreadId, Amount>,
}

impl Amount {
    fn add(&mut self, weight: u64, samples: u64) {
        *self =
            Self { weight: self.weight.saturating_add(weight), samples: self.samples + samples };
    }
}

pub fn sampled<'a>(selection: &Selection<'a>) -> Sampled<'a> {
    let profile = selection.profile;
    let events = profile.definitions.sampled_events.iter().map(|event| (event, Amount::default()));
    let mut sampled = Sampled { events: events.collect(), ..Sampled::default() };
    let mut commands = BTreeMap::<_, Amount>::new();
    for Counted { place, event, amount, .. } in selection.samples_of_all_events() {
        if let Some((_, sum)) = sampled.events.get_mut(event as usize) {
            sum.add(amount.weight, amount.samples);
        }
        let Some((window, _)) = place else { continue };
        let weight = if event == profile.import.event { amount.weight } else { 0 };
        commands.entry(window.names.1).or_default().add(weight, 1);
        sampled.threads.entry(window.thread).or_default().add(weight, 1);
    }
    sampled.commands = commands
        .into_iter()
        .map(|(name, amount)| (profile.name_or_unknown(name), amount))
        .collect();
    sort_by_key(&mut sampled.commands, |&(name, amount)| (Reverse(amount), name));
    sampled
}
