//! `report path --what-if`, and the summary's list of the changes that would gain most.

use dwell_analysis::what_if::{self, Change, Target, TargetKind};
use dwell_analysis::{Selection, Unit};
use serde_json::{Value, json};

use super::ViewError;
use super::findings::SLOWED_BY_RECORDING;
use crate::json;
use crate::terminal::numbers::{self, duration, percent, signed};
use crate::terminal::{Screen, text};

const SUMMARY_ROWS: usize = 3;
const SUBJECT_WIDTH: usize = 48;
const NOTABLE_MISFIT: f64 = 0.1;
const NO_GAIN: f64 = 0.005;

fn subject(Target { kind, name, .. }: &Target) -> String {
    match kind {
        TargetKind::Function => name.clone(),
        TargetKind::Lock => format!("holding {name}"),
        TargetKind::Phase => format!("the phase {name}"),
        TargetKind::File => format!("waiting for {name}"),
    }
}

fn warnings(selection: &Selection<'_>, fit: f64) -> Vec<String> {
    let misfit = format!(
        "Played unchanged, the graph takes {} of the real elapsed time, so this prediction is rough.",
        percent(fit)
    );
    let slowed =
        selection.profile().is_slowed_by_recording().then(|| SLOWED_BY_RECORDING.to_owned());
    ((fit - 1.0).abs() > NOTABLE_MISFIT).then_some(misfit).into_iter().chain(slowed).collect()
}

pub(super) fn text(
    selection: &Selection<'_>,
    changes: &[Change],
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (prediction, before) = (what_if::predict(selection, changes)?, selection.elapsed());
    let conditions = prediction.targets.iter().map(|target| {
        format!("{} took {:.0}% of its time", subject(target), 100.0 * target.factor)
    });
    let change = prediction.elapsed.0 as f64 - before.0 as f64;
    screen.heading(&format!("If {}:", Vec::from_iter(conditions).join(", and ")));
    screen.paragraph(&format!(
        "{} → {} elapsed, {} ({:+.1}%)",
        duration(before),
        duration(prediction.elapsed),
        signed(change, Unit::Nanoseconds),
        100.0 * change / before.0.max(1) as f64
    ));
    if change.abs() < NO_GAIN * before.0 as f64 {
        screen.paragraph("It makes no difference: little or none of that time is on the critical path, or another path is as long.");
    }
    screen.aside(&format!(
        "Predicted by playing the recorded waits again on {}. A wait that never had to sleep is not known, and may limit the gain.",
        numbers::counted(prediction.cpus as u64, "CPU", "CPUs")
    ));
    warnings(selection, prediction.fit).iter().for_each(|warning| screen.warning(warning));
    Ok(())
}

fn target_json(target: &Target) -> Value {
    json!({ "kind": target.kind.name(), "name": target.name, "factor": target.factor })
}

pub(super) fn json(selection: &Selection<'_>, changes: &[Change]) -> Result<Value, ViewError> {
    let prediction = what_if::predict(selection, changes)?;
    let (targets, elapsed) = (json::list(&prediction.targets, target_json), selection.elapsed());
    let what_if = json!({ "changes": targets, "elapsed_ns": elapsed.0, "predicted_ns": prediction.elapsed.0, "fit": prediction.fit });
    Ok(json!({ "what_if": what_if, "warnings": warnings(selection, prediction.fit) }))
}

pub(super) fn best_text(selection: &Selection<'_>, screen: &mut Screen) {
    let Some(gains) = what_if::best_changes(selection).filter(|gains| !gains.is_empty()) else {
        return;
    };
    let gains = gains.iter().take(SUMMARY_ROWS).map(|(target, gain)| {
        format!("{} {}", text::fit(&subject(target), SUBJECT_WIDTH), duration(*gain))
    });
    screen.paragraph(&format!(
        "Most to gain, if halved: {}. `report path --what-if NAME=50%` tries others.",
        Vec::from_iter(gains).join(", ")
    ));
}

pub(super) fn best_json(selection: &Selection<'_>) -> Value {
    let row = |(target, gain): (Target, dwell_format::Nanos)| {
        json::merge([target_json(&target), json!({ "gain_ns": gain.0 })])
    };
    what_if::best_changes(selection).map_or(Value::Null, |gains| json::list(gains, row))
}
