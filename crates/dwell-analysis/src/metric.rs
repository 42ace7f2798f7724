//! What can be charged to stacks.

use crate::fault_costs;
use crate::graph::charger::{Charger, Stretch};
use crate::graph::holders::Holders;
use crate::graph::idle::Idleness;
use crate::graph::path;
use crate::heap::{Figures, HeapSums, coverage};
use crate::selection::Selection;
use crate::table::{StackTable, Unit, Weight};
use crate::timeline::{Activity, Charge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cpu,
    Blocked,
    Wall,
    Path,
    Held,
    Faults,
    Allocs,
    AllocBytes,
    PeakBytes,
    LeakedBytes,
}

/// How much of a recording must be read to answer for a range of it. Each takes in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Needs {
    Range,
    /// Who ends a wait is known only afterwards.
    Rest,
    /// Phases and memory levels carry on from before.
    Whole,
    /// The heap's calls too, if its levels show a growth.
    Findings,
    HeapCalls,
}

#[derive(Debug, thiserror::Error)]
pub enum NoSuchData {
    #[error(
        "this recording was imported from stacks without times or threads, so it has only the cpu view and metric"
    )]
    Imported,
    #[error("this recording has no heap calls; `dwell record --heap -- COMMAND` records them")]
    NoHeap,
    #[error("this recording has no page faults")]
    NoFaults,
    #[error("the heap of the selected programs could not be seen; `dwell report heap` says why")]
    UnseenHeap,
}

impl Metric {
    pub const ALL: [Self; 10] = [
        Self::Cpu,
        Self::Blocked,
        Self::Wall,
        Self::Path,
        Self::Held,
        Self::Faults,
        Self::Allocs,
        Self::AllocBytes,
        Self::PeakBytes,
        Self::LeakedBytes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Blocked => "blocked",
            Self::Wall => "wall",
            Self::Path => "path",
            Self::Held => "held",
            Self::Faults => "faults",
            Self::Allocs => "allocs",
            Self::AllocBytes => "alloc-bytes",
            Self::PeakBytes => "peak-bytes",
            Self::LeakedBytes => "leaked-bytes",
        }
    }

    pub fn needs(self) -> Needs {
        match self {
            Self::Cpu | Self::Wall | Self::Faults => Needs::Range,
            Self::Blocked | Self::Path | Self::Held => Needs::Rest,
            Self::Allocs | Self::AllocBytes | Self::PeakBytes | Self::LeakedBytes => {
                Needs::HeapCalls
            }
        }
    }

    /// For the heap's metrics.
    pub(crate) fn weight_of(self, figures: &Figures) -> u64 {
        match self {
            Self::Allocs => figures.allocated.count(),
            Self::PeakBytes => figures.at_peak.bytes(),
            Self::LeakedBytes => figures.leaked.bytes(),
            _ => figures.allocated.bytes(),
        }
    }

    pub fn table<'a>(self, selection: &Selection<'a>) -> Result<StackTable<'a>, NoSuchData> {
        let profile = selection.profile;
        if self == Self::Cpu && !profile.has_timelines() {
            return Ok(imported(selection));
        }
        selection.require_timelines()?;
        let mut table = StackTable::new(profile, Unit::Nanoseconds);
        let mut charger = Charger::new(profile);
        match self {
            Self::Allocs | Self::AllocBytes | Self::PeakBytes | Self::LeakedBytes => {
                return of_heap(selection, self);
            }
            Self::Faults => {
                table.unit = Unit::Count { decimals: 0 };
                fault_costs::counts(selection, |cost| {
                    table.add(
                        cost.names,
                        cost.charge,
                        Weight { total: cost.costs.count(), idle: 0 },
                    )
                })?;
            }
            // A phase can be far shorter than the time between samples.
            Self::Cpu | Self::Wall if selection.occurrences() > 0 => {
                selection
                    .windows
                    .iter()
                    .for_each(|window| charger.add((), &Stretch::of(window.thread, window.span)));
            }
            Self::Cpu | Self::Wall => selection.slices(|window, slice| {
                if self == Self::Wall || slice.activity.is_on_cpu() {
                    table.add(window.names, slice.charge, slice.span.length());
                }
            }),
            Self::Blocked => {
                let idleness = Idleness::new(profile);
                selection.slices(|window, slice| {
                    if let (Activity::Blocked, Some(pause)) = (slice.activity, slice.pause) {
                        let total = slice.span.length().0;
                        let idle = if idleness.is_idle(window.thread, pause) { total } else { 0 };
                        table.add(window.names, slice.charge, Weight { total, idle });
                    }
                });
            }
            Self::Path => path::walk(selection, |step| charger.add((), &step.stretch)),
            Self::Held => Holders::new(profile)
                .during_waits(selection, |_, stretch| charger.add((), &stretch)),
        }
        charger.finish(|(), part| {
            if self != Self::Cpu || part.activity.is_on_cpu() {
                table.add(part.names, part.charge, part.time);
            }
        });
        table.retain(|charge| selection.is_in_focus(charge));
        Ok(table)
    }
}

impl Selection<'_> {
    pub(crate) fn require_timelines(&self) -> Result<(), NoSuchData> {
        self.profile.has_timelines().then_some(()).ok_or(NoSuchData::Imported)
    }

    pub(crate) fn heap(&self) -> Result<&HeapSums, NoSuchData> {
        self.require_timelines()?;
        self.heap
            .as_ref()
            .filter(|_| self.profile.setup.heap_interval.is_some())
            .ok_or(NoSuchData::NoHeap)
    }
}

fn of_heap<'a>(selection: &Selection<'a>, metric: Metric) -> Result<StackTable<'a>, NoSuchData> {
    let unit = if metric == Metric::Allocs { Unit::Count { decimals: 0 } } else { Unit::Bytes };
    let (sums, mut table) = (selection.heap()?, StackTable::new(selection.profile, unit));
    if coverage::seen(selection).next().is_none() {
        return Err(NoSuchData::UnseenHeap);
    }
    for site in sums.sites.iter().filter(|site| metric.weight_of(&site.figures) > 0) {
        table.add(
            site.names,
            Charge::Stack(site.stack),
            Weight { total: metric.weight_of(&site.figures), idle: 0 },
        );
    }
    Ok(table)
}

fn imported<'a>(selection: &Selection<'a>) -> StackTable<'a> {
    let profile = selection.profile;
    let mut table =
        StackTable::new(profile, Unit::Count { decimals: profile.setup.weight_decimals.min(18) });
    for &(stack, total, _) in &profile.weighted_samples {
        table.add((None, None), Charge::Stack(stack), Weight { total, idle: 0 });
    }
    table.retain(|charge| selection.is_in_focus(charge));
    table
}
