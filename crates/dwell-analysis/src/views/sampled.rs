//! An import's samples, by event, by command and by thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{Nanos, SampledEvent, StackId, ThreadId};

use crate::selection::{Selection, Window};
use crate::timeline::Charge;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// Of the event that is shown, apart from an event's own row.
    pub weight: u64,
    /// Of all events, apart from an event's own row.
    pub samples: u64,
}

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

/// One sample of any event, or several without a time.
pub(crate) struct Counted<'a> {
    pub(crate) place: Option<(&'a Window, Nanos)>,
    pub(crate) event: u32,
    pub(crate) stack: StackId,
    pub(crate) amount: Amount,
}

impl Selection<'_> {
    pub(crate) fn samples_of_all_events(&self) -> impl Iterator<Item = Counted<'_>> {
        let profile = self.profile;
        let timed = self.windows.iter().flat_map(move |window| {
            let thread = profile.thread(window.thread);
            let shown = thread
                .samples_in(window.span)
                .iter()
                .map(|one| (one.time, profile.event, one.stack, one.weight));
            let from = |time| thread.other_samples.partition_point(|other| other.time < time);
            let others =
                thread.other_samples[from(window.span.start)..from(window.span.end)].iter();
            shown.chain(others.map(|one| (one.time, one.event, one.stack, one.weight))).map(
                move |(time, event, stack, weight)| Counted {
                    place: Some((window, time)),
                    event,
                    stack,
                    amount: Amount { weight, samples: 1 },
                },
            )
        });
        let untimed = profile.untimed_samples.iter().map(|one| Counted {
            place: None,
            event: one.event,
            stack: one.stack,
            amount: Amount { weight: one.weight, samples: one.count },
        });
        timed.chain(untimed).filter(|one| self.is_in_focus(Charge::Stack(one.stack)))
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
        let weight = if event == profile.event { amount.weight } else { 0 };
        commands.entry(window.names.1).or_default().add(weight, 1);
        sampled.threads.entry(window.thread).or_default().add(weight, 1);
    }
    sampled.commands = commands
        .into_iter()
        .map(|(name, amount)| (profile.name_or_unknown(name), amount))
        .collect();
    sampled.commands.sort_by_key(|&(name, amount)| (Reverse(amount), name));
    sampled
}
