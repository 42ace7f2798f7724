//! The period of the sampling clock over time.

use dwell_format::{ClockChange, Nanos, Span};
use tiny_sort::stable::sort_by_key;

/// Far above what dwell records, so that no file can make a sum of weights overflow.
const MAX_WEIGHT: u64 = 1 << 20;

#[derive(Clone)]
pub(crate) struct Clock {
    first: Nanos,
    changes: Vec<ClockChange>,
}

impl Clock {
    pub(crate) fn new(first: Nanos, changes: &[ClockChange]) -> Self {
        let mut changes = changes.to_vec();
        sort_by_key(&mut changes, |change| change.time);
        Self { first, changes }
    }

    /// The CPU time that a sample at this moment stands for.
    pub(crate) fn period_at(&self, time: Nanos) -> Nanos {
        let earlier = &self.changes[..self.changes.partition_point(|change| change.time <= time)];
        earlier.last().map_or(self.first, |change| change.period)
    }

    /// How many samples at the full rate a sample at this moment counts as.
    pub(crate) fn weight_at(&self, time: Nanos) -> u64 {
        self.period_at(time).scaled(1, self.first.0).0.clamp(1, MAX_WEIGHT)
    }

    /// The parts of `span`, each with its period.
    pub(crate) fn stretches(&self, span: Span) -> impl Iterator<Item = (Span, Nanos)> {
        let later =
            &self.changes[self.changes.partition_point(|change| change.time <= span.start)..];
        let inside =
            later.iter().map(|change| change.time).take_while(move |&time| time < span.end);
        inside.chain([span.end]).scan(span.start, |start, end| {
            let start = std::mem::replace(start, end);
            Some((Span::new(start, end), self.period_at(start)))
        })
    }
}
