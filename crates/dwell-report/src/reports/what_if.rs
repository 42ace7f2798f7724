//! What a change would gain: `dwell report path --what-if`, and the summary's advice.

use std::str::FromStr;

use dwell_analysis::what_if::{self, Caveat, TargetKind, WhatIfError};
use dwell_analysis::{Needs, Selection as Analysis};
use schemars::JsonSchema;
use serde::Serialize;

use crate::wording::numbers::percent;
use crate::{Error, ErrorKind, Report, Selection};

/// A change to try, parsed from what `--what-if` takes: `parse=50%`, or `lock:queue=0%`.
#[derive(Clone, Debug)]
pub struct WhatIf(what_if::Change);

impl FromStr for WhatIf {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.parse().map(Self).map_err(|error| Error::new(ErrorKind::InvalidQuestion, error))
    }
}

/// What is made faster or slower.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Target {
    /// `function`, `lock`, `phase`, `file` or `process`.
    pub kind: &'static str,
    /// Its whole name. For a process, the label, program or regular expression that was given.
    pub name: String,
    /// Its new time over its old.
    pub factor: f64,
    /// The kind and the name for people. Not in the JSON.
    #[serde(skip)]
    pub description: String,
}

/// The elapsed time after some changes, found by playing the recorded waits again.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Prediction {
    /// What was changed.
    pub changes: Vec<Target>,
    /// The elapsed time without the changes, less the cost of recording where that is notable.
    pub elapsed_ns: u64,
    /// The elapsed time as it was recorded.
    pub recorded_ns: u64,
    /// The elapsed time with the changes, to set against `elapsed_ns`.
    pub predicted_ns: u64,
    /// The least that any reading of the recording gives, if that was worked out.
    pub least_ns: Option<u64>,
    /// The most that any reading gives.
    pub most_ns: Option<u64>,
    /// Whether there is a reason to trust it less. The warnings say which.
    pub doubtful: bool,
    /// The share of the real elapsed time that the unchanged run takes when it is played.
    pub fit: f64,
    /// On how many CPUs it was played.
    pub cpus: f64,
}

/// What halving one thing would gain.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Advice {
    /// What is halved.
    #[serde(flatten)]
    pub target: Target,
    /// By how much the elapsed time would fall.
    pub gain_ns: u64,
    /// The least that any reading of the recording gives, if that was worked out.
    pub least_gain_ns: Option<u64>,
    /// The most that any reading gives.
    pub most_gain_ns: Option<u64>,
    /// Whether there is a reason to trust it less.
    pub doubtful: bool,
    /// Whether one such reason is that other readings give gains far from it. Not in the JSON.
    #[serde(skip)]
    pub has_wide_range: bool,
    /// Whether there is any other reason. Not in the JSON.
    #[serde(skip)]
    pub is_rough: bool,
    /// Whether one is that it shortens sleeps that may be polling for something unrecorded. Not in the JSON.
    #[serde(skip)]
    pub may_poll: bool,
}

impl Selection<'_> {
    /// The elapsed time after these changes. It needs the whole of a live recording.
    pub fn predict(&self, changes: &[WhatIf]) -> Result<Report<Prediction>, Error> {
        self.report("path", Needs::Rest, |analysis| predict(analysis, changes))
    }
}

impl Target {
    fn of(target: what_if::Target, analysis: &Analysis<'_>) -> Self {
        let labels = target.labels(analysis.profile());
        let what_if::Target { kind, name, factor } = target;
        let description = match kind {
            TargetKind::Function => name.clone(),
            TargetKind::Lock => format!("holding {name}"),
            TargetKind::Phase => format!("the phase {name}"),
            TargetKind::File => format!("waiting for {name}"),
            TargetKind::Process => match labels[..] {
                [label] => label.to_owned(),
                [first, second] => format!("each of {first} and {second}"),
                [first, ..] => {
                    format!("each of {} steps such as {first}", labels.len())
                }
                [] => name.clone(),
            },
        };
        Self { kind: kind.name(), name, factor, description }
    }
}

pub(super) fn predict(
    analysis: &Analysis<'_>,
    changes: &[WhatIf],
) -> Result<(Prediction, Vec<String>), Error> {
    let changes = Vec::from_iter(changes.iter().map(|change| change.0.clone()));
    let prediction = what_if::predict(analysis, &changes).map_err(|error| match error {
        WhatIfError::NotWhole => Error::no_data(error),
        _ => Error::no_match(error),
    })?;
    let (least_ns, most_ns) = prediction.range.map(|(least, most)| (least.0, most.0)).unzip();
    let body = Prediction {
        changes: prediction.targets.into_iter().map(|one| Target::of(one, analysis)).collect(),
        elapsed_ns: prediction.before.0,
        recorded_ns: analysis.elapsed().0,
        predicted_ns: prediction.elapsed.0,
        least_ns,
        most_ns,
        doubtful: !prediction.caveats.is_empty(),
        fit: prediction.fit,
        cpus: prediction.cpus,
    };
    Ok((body, prediction.caveats.iter().map(warning).collect()))
}

pub(crate) fn best_changes(analysis: &Analysis<'_>) -> Option<Vec<Advice>> {
    let advice = |what_if::Advice { target, gain, range, caveats }| {
        let (least_gain_ns, most_gain_ns) = range.map(|(least, most)| (least.0, most.0)).unzip();
        Advice {
            target: Target::of(target, analysis),
            gain_ns: gain.0,
            least_gain_ns,
            most_gain_ns,
            doubtful: !caveats.is_empty(),
            has_wide_range: caveats.contains(&Caveat::WideRange),
            is_rough: caveats.iter().any(|&caveat| caveat != Caveat::WideRange),
            may_poll: caveats.contains(&Caveat::MayPoll),
        }
    };
    Some(what_if::best_changes(analysis)?.into_iter().map(advice).collect())
}

fn warning(caveat: &Caveat) -> String {
    match *caveat {
        Caveat::WideRange => "This prediction is doubtful: it depends on waits that the recording does not show. `dwell bench` can time the real change.".to_owned(),
        Caveat::Misfit(fit) => format!("Played unchanged, the graph takes {} of the real elapsed time, so this prediction is rough.", percent(fit)),
        Caveat::Unexplained(share) => format!("{} of the path has no known cause, so this prediction is rough.", percent(share)),
        Caveat::Idle(share) => format!("For {} of the time the program was waiting for work, which a change does not bring any sooner.", percent(share)),
        Caveat::SlowedByRecording => "Recording slowed this run much, and its cost is only estimated, so this prediction is rough. `dwell bench` gives true times.".to_owned(),
        Caveat::MayPoll => "These sleeps repeat with little work between them. If they poll for something that was not recorded, such as another program's lock, their length does not matter.".to_owned(),
        Caveat::CoarseWaits => "At the `basic` level the order of brief waits is not known, so this prediction is rough.".to_owned(),
    }
}
