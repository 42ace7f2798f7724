//! Predicts the elapsed time after a change, by playing the wait graph again with other lengths.

mod graph;
mod simulation;
mod target;

use dwell_format::{Nanos, ThreadId};

use crate::graph::objects::SeenWait;
use crate::selection::Selection;
use crate::timeline::Slice;
use graph::Graph;
pub(crate) use target::MOST_SWITCHES_UNASKED;
pub use target::{Change, Prediction, Target, TargetKind, WhatIfError, best_changes, predict};

/// What is different in a run that never happened.
pub(crate) trait Scenario {
    /// The new length of a stretch of running, or of sleeping that no recorded thread ended.
    fn length(&self, _thread: ThreadId, slice: &Slice<'_>) -> f64 {
        slice.span.length().0 as f64
    }

    /// Whether a sleep that another thread ended would still be there.
    fn keeps(&self, _wait: &SeenWait) -> bool {
        true
    }
}

struct Unchanged;

impl Scenario for Unchanged {}

pub(crate) struct Model<'a> {
    graph: Graph<'a>,
    elapsed: Nanos,
    /// What the simulation makes of the run as it was.
    unchanged: f64,
}

impl<'a> Model<'a> {
    /// Only the whole run can be played again.
    pub(crate) fn new(selection: &Selection<'a>) -> Option<Self> {
        let graph = Graph::new(selection.profile).filter(|_| selection.is_whole)?;
        Some(Self {
            unchanged: simulation::run(&graph, &Unchanged),
            graph,
            elapsed: selection.elapsed(),
        })
    }

    /// What the model leaves out, such as other programs' load, is taken to shrink in proportion.
    pub(crate) fn elapsed(&self, scenario: &impl Scenario) -> Nanos {
        Nanos(
            (self.elapsed.0 as f64 * simulation::run(&self.graph, scenario)
                / self.unchanged.max(1.0))
            .round() as u64,
        )
    }

    /// How much of the real elapsed time the model accounts for.
    pub(crate) fn fit(&self) -> f64 {
        self.unchanged / self.elapsed.0.max(1) as f64
    }
}
