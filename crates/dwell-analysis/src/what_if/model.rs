//! A plan, held against the run that it was made from.

use std::sync::OnceLock;

use dwell_format::Nanos;

use super::assumptions::{Assumptions, Coupling};
use super::balance::{Balance, Pools};
use super::plan::Plan;
use super::scenario::{Scenario, Unchanged};
use super::sections::Sections;
use super::simulation;
use crate::parallel;
use crate::selection::Selection;

/// Playing the graph again takes about a second for each million switches.
pub(crate) const MOST_SWITCHES_UNASKED: usize = 600_000;
/// A model that is further than this from the real time has missed something.
pub(super) const NOTABLE_MISFIT: f64 = 0.1;

pub(super) struct Variant<'a> {
    plan: Plan<'a>,
    /// What the simulation makes of the run as it was.
    unchanged: f64,
}

pub(crate) struct Model<'a> {
    pub(super) sections: Sections,
    pub(super) elapsed: Nanos,
    pools: Pools,
    likely: Variant<'a>,
    others: OnceLock<Vec<Variant<'a>>>,
}

impl<'a> Variant<'a> {
    fn new(plan: Plan<'a>, pools: &Pools) -> Self {
        let mut variant = Self { plan, unchanged: 0.0 };
        variant.unchanged = variant.run(pools, &Unchanged).max(1.0);
        variant
    }

    fn run(&self, pools: &Pools, scenario: &dyn Scenario) -> f64 {
        let is_fixed = self.plan.assumptions.coupling == Coupling::Tight;
        let balance = if is_fixed {
            Balance::none()
        } else {
            pools.balance(self.plan.stops.profile, scenario)
        };
        simulation::run(&self.plan, scenario, &balance)
    }

    pub(super) fn assumptions(&self) -> Assumptions {
        self.plan.assumptions
    }
}

impl<'a> Model<'a> {
    /// Only the whole run can be played again.
    pub(crate) fn new(selection: &Selection<'a>, assumptions: Assumptions) -> Option<Self> {
        let profile =
            Some(selection.profile).filter(|profile| selection.is_whole && profile.is_live())?;
        let (sections, pools, elapsed) =
            (Sections::new(selection), Pools::new(profile), selection.elapsed());
        let variant =
            |assumptions| Some(Variant::new(Plan::new(profile, &sections, assumptions)?, &pools));
        let misfit =
            |variant: &Variant<'_>| (variant.unchanged / elapsed.0.max(1) as f64 - 1.0).abs();
        let mut likely = variant(assumptions)?;
        // The code that runs under a lock may have been mistaken.
        if assumptions.plays_locks
            && sections.has_played_locks()
            && misfit(&likely) > 2.0 * NOTABLE_MISFIT
        {
            let as_recorded = variant(Assumptions { plays_locks: false, ..assumptions })?;
            likely = if misfit(&as_recorded) < misfit(&likely) { as_recorded } else { likely };
        }
        Some(Self { sections, elapsed, pools, likely, others: OnceLock::new() })
    }

    pub(crate) fn elapsed(&self, scenario: &dyn Scenario) -> Nanos {
        self.elapsed_in(&self.likely, scenario)
    }

    /// What the model leaves out, such as other programs' load, is taken to shrink in proportion.
    pub(super) fn elapsed_in(&self, variant: &Variant<'_>, scenario: &dyn Scenario) -> Nanos {
        Nanos(
            (self.elapsed.0 as f64 * variant.run(&self.pools, scenario) / variant.unchanged).round()
                as u64,
        )
    }

    /// The other readings of the recording that fit it.
    pub(super) fn others(&self) -> &[Variant<'a>] {
        self.others.get_or_init(|| {
            let Plan { stops, assumptions, .. } = &self.likely.plan;
            let variant = |other| {
                Some(Variant::new(Plan::new(stops.profile, &self.sections, other)?, &self.pools))
            };
            parallel::map(assumptions.others(), variant).into_iter().flatten().collect()
        })
    }

    /// How much of the real elapsed time the model accounts for.
    pub(super) fn fit(&self) -> f64 {
        self.likely.unchanged / self.elapsed.0.max(1) as f64
    }

    pub(super) fn cpus(&self) -> f64 {
        self.likely.plan.cpus
    }
}
