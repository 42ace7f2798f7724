//! The elapsed time after a change, with its range and what speaks against it.

use dwell_format::{Cause, Nanos, Span, StackId};

use super::assumptions::{Assumptions, Coupling};
use super::model::{Model, NOTABLE_MISFIT};
use super::scaled::Scaled;
use super::scenario::{Scenario, Unchanged, Unrecorded};
use super::target::{self, Change, Target, TargetKind, WhatIfError};
use crate::parallel;
use crate::path::{self, PathCause, Step};
use crate::prices::Prices;
use crate::profile::Profile;
use crate::recording_cost::RecordingCost;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::Charge;

/// To either side, as a share of the predicted time, or of half the recorded one if that is more.
const WIDE_RANGE: f64 = 0.1;
/// Of the path.
const NOTABLE_SHARE: f64 = 0.1;
const MOST_LEFT_OUT: f64 = 0.2;
/// Fewer sleeps in a row are as likely to be a fixed delay.
const LEAST_POLLS: u64 = 8;

/// A reason to trust a prediction less.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caveat {
    /// Other readings of the recording give times far from it.
    WideRange,
    /// The model makes this share of the real time of the unchanged run.
    Misfit(f64),
    /// This share of the path has no known cause, and is left as it is.
    Unexplained(f64),
    /// This share of the path waits for work from outside, which comes no sooner.
    Idle(f64),
    SlowedByRecording,
    /// At the `basic` level, the order of brief waits is not known.
    CoarseWaits,
    /// It shortens the sleeps of a loop that does little else, and that no recorded thread was seen to end.
    MayPoll,
}

pub struct Prediction {
    pub targets: Vec<Target>,
    /// The elapsed time without the change. Both leave out the cost of recording, where that is notable.
    pub before: Nanos,
    pub elapsed: Nanos,
    /// The least and the most that any reading of the recording gives. Absent if it was not worked out.
    pub range: Option<(Nanos, Nanos)>,
    pub caveats: Vec<Caveat>,
    /// How much of the real elapsed time the model accounts for.
    pub fit: f64,
    pub cpus: f64,
}

pub fn predict(selection: &Selection<'_>, changes: &[Change]) -> Result<Prediction, WhatIfError> {
    let predictor = Predictor::new(selection).ok_or(WhatIfError::NotWhole)?;
    let targets: Result<Vec<Target>, _> =
        changes.iter().map(|change| target::find(selection.profile, change)).collect();
    Ok(predictor.with_range(predictor.likely(targets?)))
}

pub(super) struct Predictor<'s, 'a> {
    selection: &'s Selection<'a>,
    model: Model<'a>,
    /// Those that hold for any change.
    pub(super) caveats: Vec<Caveat>,
    /// Present where the cost of recording is taken out.
    prices: Option<Prices<'a>>,
    pub(super) before: Nanos,
    /// What the model makes of that.
    modelled_before: Nanos,
    crowding: Nanos,
    /// The path's sleeps that may be polling, by stack.
    idle_loops: Tally<StackId, Nanos>,
}

/// The stack of a sleep on the path, if it is a turn of a loop that may be waiting for something unrecorded.
fn turn_of_idle_loop(profile: &Profile, step: &Step<'_>) -> Option<StackId> {
    let sleep = step.sleep.filter(|_| step.cause == Some(PathCause::Waiting(Cause::Timer)))?;
    let thread = profile.thread(step.stretch.thread);
    let around = profile.graph().loops.around(thread.id, sleep.start)?;
    let (length, work) =
        (around.span.length(), thread.running_in(Span::new(sleep.end, sleep.end + sleep.length())));
    let is_idle = work.share_of(sleep.length()) < NOTABLE_SHARE;
    (around.source.is_none() && around.period?.times(LEAST_POLLS) <= length && is_idle)
        .then_some(())?;
    Some(profile.likely_wait(sleep)?.stack)
}

impl<'s, 'a> Predictor<'s, 'a> {
    pub(super) fn new(selection: &'s Selection<'a>) -> Option<Self> {
        let (profile, model) = (selection.profile, Model::new(selection, Assumptions::LIKELY)?);
        let [mut unexplained, mut idle, mut brief_steps, mut runnable] = [0.0; 4];
        let mut idle_loops = Tally::default();
        path::walk(selection, |step| {
            if let Some(stack) = turn_of_idle_loop(profile, &step) {
                idle_loops.add(stack, step.stretch.span.length());
            }
            let share = step.stretch.span.length().share_of(model.elapsed);
            let (thread, span) = (profile.thread(step.stretch.thread), step.stretch.span);
            runnable +=
                (thread.known_awake_in(span) - thread.running_in(span)).share_of(model.elapsed);
            match step.cause {
                Some(PathCause::Idle(_)) => idle += share,
                Some(cause) if !cause.is_explained() => unexplained += share,
                _ if step.ends_in_wakeup
                    && step.stretch.span.length() < profile.timing_error().times(2) =>
                {
                    brief_steps += share
                }
                _ => {}
            }
        });
        // The model leaves out on purpose the waits for a CPU that others' load or the kernel's placing caused.
        let fits = (1.0 - NOTABLE_MISFIT - runnable.min(MOST_LEFT_OUT)..=1.0 + NOTABLE_MISFIT)
            .contains(&model.fit());
        let cost = RecordingCost::notable(selection).filter(|cost| !cost.is_throughput);
        let caveats = [
            (!fits).then_some(Caveat::Misfit(model.fit())),
            (unexplained >= NOTABLE_SHARE).then_some(Caveat::Unexplained(unexplained)),
            (idle >= NOTABLE_SHARE).then_some(Caveat::Idle(idle)),
            cost.filter(|cost| cost.time.share_of(model.elapsed) >= NOTABLE_SHARE)
                .map(|_| Caveat::SlowedByRecording),
            (brief_steps >= NOTABLE_SHARE).then_some(Caveat::CoarseWaits),
        ];
        let (prices, before) =
            (cost.map(|_| Prices::new(profile)), model.elapsed - cost.unwrap_or_default().time);
        let modelled_before = prices
            .as_ref()
            .map_or(before, |prices| model.elapsed(&Unrecorded(Unchanged, Some(prices))));
        let caveats = caveats.into_iter().flatten().collect();
        let crowding = cost.unwrap_or_default().of_crowding;
        Some(Self {
            selection,
            model,
            caveats,
            prices,
            before,
            modelled_before,
            crowding,
            idle_loops,
        })
    }

    fn scenario(&self, targets: &[Target], coupling: Coupling) -> impl Scenario {
        Unrecorded(
            Scaled::new(self.selection, &self.model.sections, targets, coupling),
            self.prices.as_ref(),
        )
    }

    /// The model keeps two costs of recording. No change to the code alters that of waking, and that of crowding
    /// shrinks with the run.
    fn unrecorded(&self, modelled: Nanos) -> Nanos {
        let crowded = self.before + self.crowding;
        (modelled + crowded - self.modelled_before).scaled(self.before.0, crowded.0)
    }

    pub(super) fn likely(&self, targets: Vec<Target>) -> Prediction {
        let elapsed =
            self.unrecorded(self.model.elapsed(&self.scenario(&targets, Coupling::Likely)));
        let (fit, cpus) = (self.model.fit(), self.model.cpus());
        let mut caveats = self.caveats.clone();
        caveats.extend(targets.iter().any(|it| self.may_poll(it)).then_some(Caveat::MayPoll));
        Prediction { targets, before: self.before, elapsed, range: None, caveats, fit, cpus }
    }

    fn may_poll(&self, target: &Target) -> bool {
        let symbols = &self.selection.profile.symbols;
        let is_changed = |stack: StackId| {
            symbols.functions_of(Charge::Stack(stack)).any(|function| function.name == target.name)
        };
        let changed = self.idle_loops.0.iter().filter(|&(&stack, _)| is_changed(stack));
        let time: Nanos = changed.map(|(_, &time)| time).sum();
        target.kind == TargetKind::Function && time.share_of(self.model.elapsed) >= NOTABLE_SHARE
    }

    pub(super) fn with_range(&self, mut prediction: Prediction) -> Prediction {
        let (model, elapsed) = (&self.model, prediction.elapsed);
        let times = parallel::map(model.others(), |variant| {
            let scenario = self.scenario(&prediction.targets, variant.assumptions().coupling);
            self.unrecorded(model.elapsed_in(variant, &scenario))
        });
        let (least, most) = times
            .into_iter()
            .fold((elapsed, elapsed), |(least, most), time| (least.min(time), most.max(time)));
        prediction.range = Some((least, most));
        let spread = (elapsed - least).max(most - elapsed);
        if spread.share_of(elapsed.max(model.elapsed.scaled(1, 2))) > WIDE_RANGE {
            prediction.caveats.insert(0, Caveat::WideRange);
        }
        prediction
    }
}
