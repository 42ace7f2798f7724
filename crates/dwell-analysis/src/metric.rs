//! What can be charged to stacks.

use crate::graph::charger::Charger;
use crate::graph::holders::Holders;
use crate::graph::idle::Idleness;
use crate::graph::path;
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
}

#[derive(Debug, thiserror::Error)]
#[error(
    "this recording was imported from stacks without times or threads, so it has only the cpu view and metric"
)]
pub struct NoSuchData;

impl Metric {
    pub const ALL: [Self; 5] = [Self::Cpu, Self::Blocked, Self::Wall, Self::Path, Self::Held];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Blocked => "blocked",
            Self::Wall => "wall",
            Self::Path => "path",
            Self::Held => "held",
        }
    }

    /// Whether a range's weights depend on what happened after it.
    pub fn looks_ahead(self) -> bool {
        !matches!(self, Self::Cpu | Self::Wall)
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
        charger.finish(|(), part| table.add(part.names, part.charge, part.time));
        table.retain(|charge| selection.is_in_focus(charge));
        Ok(table)
    }
}

impl Selection<'_> {
    pub(crate) fn require_timelines(&self) -> Result<(), NoSuchData> {
        self.profile.has_timelines().then_some(()).ok_or(NoSuchData)
    }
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
