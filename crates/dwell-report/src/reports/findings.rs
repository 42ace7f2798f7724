//! The causes that stand out: `dwell report findings`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use dwell_analysis::findings;
use dwell_analysis::recording_cost::RecordingCost;
use dwell_analysis::{Needs, Selection as Analysis};
use dwell_format::Nanos;
use schemars::JsonSchema;
use serde::Serialize;

use super::stacks::Stacks;
use crate::wording::numbers::{bytes, count, duration, percent};
use crate::{Error, Metric, Options, Place, Report, Selection};

/// A command reads this one without being told.
const DEFAULT_RECORDING: &str = "dwell.rec";

/// The causes that stand out, and what to try.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Findings {
    /// The costliest first.
    pub rows: Vec<Finding>,
    /// What was looked for.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The functions with the most CPU time, where nothing stands out. Not in the JSON.
    #[serde(skip)]
    pub top_code: Option<Stacks>,
}

/// One cause that stands out.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Finding {
    /// Such as `lock-convoy`. New releases add kinds.
    pub kind: &'static str,
    /// An estimate of the elapsed time that a cure would save. For a server, it is the time lost.
    pub cost_ns: u64,
    /// That as a share of the elapsed time, without what recording added.
    pub share: f64,
    /// Each side's innermost own function, and the one that it was inlined into.
    pub functions: Vec<String>,
    /// What was seen, in sentences.
    pub evidence: String,
    /// What to try.
    pub advice: &'static str,
    /// The dwell command that shows more, quoted for a shell.
    pub command: String,
    /// The figures of the evidence, by name. Each kind has its own.
    pub figures: BTreeMap<String, Figure>,
    /// Where in the program's own code it is.
    pub places: Vec<Side>,
}

/// A figure of a finding's evidence.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Figure {
    /// A count, or a time or a size if its name ends in `_ns` or `_bytes`.
    Amount(u64),
    /// A share from 0 to 1.
    Share(f64),
    /// The name of a thread, a file or the like.
    Name(String),
}

/// A place that has a part in a finding.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Side {
    /// Its part, such as `held in`.
    pub role: &'static str,
    /// Where it is.
    #[serde(flatten)]
    pub place: Place,
}

/// Which kinds of finding were looked for.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Coverage {
    /// The kinds that would have been found.
    pub findings_checked: Vec<&'static str>,
    /// The kinds that this recording cannot show.
    pub findings_unchecked: Vec<Unchecked>,
    /// Whether recording cost a notable time, which the findings' costs leave out. Not in the JSON.
    #[serde(skip)]
    pub leaves_out_recording: bool,
    /// Whether it is of a server, whose costs are time lost and no gain in elapsed time. Not in the JSON.
    #[serde(skip)]
    pub is_service: bool,
}

/// A kind of finding that was not looked for.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Unchecked {
    /// The kind of finding.
    pub kind: &'static str,
    /// What it needs.
    pub why: &'static str,
}

impl Selection<'_> {
    /// The causes that stand out. The options are for the top code.
    pub fn findings(&self, options: &Options) -> Result<Report<Findings>, Error> {
        self.report("findings", Needs::Findings, |analysis| {
            let found = findings::findings(analysis).map_err(Error::no_data)?;
            let (rows, coverage) = described(found, analysis, self);
            let top_code = || Stacks::of(Metric::CPU, &Metric::CPU.table(analysis)?, options);
            let top_code = rows.is_empty().then(top_code).transpose()?;
            Ok((Findings { rows, coverage, top_code }, Vec::new()))
        })
    }
}

impl Selection<'_> {
    fn input(&self) -> Option<Cow<'_, str>> {
        self.recording.name().filter(|&name| name != DEFAULT_RECORDING).map(Path::to_string_lossy)
    }

    /// A dwell command for the same recording, quoted for a shell.
    pub(super) fn command(&self, arguments: &[&str]) -> String {
        let input = self.input();
        let input = input.iter().flat_map(|name| ["-i", name]);
        shell_words::join(["dwell"].into_iter().chain(arguments.iter().copied()).chain(input))
    }

    /// What makes a command show the same recording, threads and time.
    fn as_options(&self, has_own_phase: bool) -> Vec<String> {
        let (input, filter) = (self.input(), &self.filter);
        let time =
            |time: Option<Nanos>| time.map(|time| Duration::from(time).as_secs_f64().to_string());
        let values = [
            ("-i", Vec::from_iter(input.map(String::from))),
            ("--process", filter.processes.clone()),
            ("--thread", filter.threads.clone()),
            ("--from", Vec::from_iter(time(filter.from))),
            ("--to", Vec::from_iter(time(filter.to))),
        ];
        let phases = [
            ("--phase", filter.phases.clone()),
            ("--occurrence", Vec::from_iter(filter.pick.number.map(|it| it.to_string()))),
            ("--request", Vec::from_iter(filter.pick.id.map(|it| it.to_string()))),
            ("--slower-than", Vec::from_iter(time(filter.pick.slower_than))),
        ];
        let values = values.into_iter().chain(phases.into_iter().filter(|_| !has_own_phase));
        let pairs = values.flat_map(|(flag, values)| {
            values.into_iter().map(move |value| [flag.to_owned(), value])
        });
        pairs.flatten().collect()
    }
}

pub(super) fn described(
    findings: findings::Findings,
    analysis: &Analysis<'_>,
    selection: &Selection<'_>,
) -> (Vec<Finding>, Coverage) {
    let rows = findings.found.into_iter().map(|one| {
        let options = selection.as_options(one.command.iter().any(|word| word == "--phase"));
        Finding::of(one, findings.elapsed, &options)
    });
    let rows = Vec::from_iter(rows);
    let unchecked = findings.unchecked.into_iter().map(|(kind, why)| Unchecked { kind, why });
    let coverage = Coverage {
        findings_checked: findings.checked,
        findings_unchecked: unchecked.collect(),
        is_service: findings.is_service,
        leaves_out_recording: !rows.is_empty()
            && !findings.is_service
            && RecordingCost::notable(analysis).is_some(),
    };
    (rows, coverage)
}

impl Finding {
    fn of(finding: findings::Finding, elapsed: Nanos, options: &[String]) -> Self {
        let used = finding
            .figures
            .iter()
            .filter(|(name, _)| finding.evidence.contains(&format!("{{{name}}}")));
        let figures = used.map(|&(name, ref figure)| match *figure {
            findings::Figure::Time(time) => (format!("{name}_ns"), Figure::Amount(time.0)),
            findings::Figure::Bytes(size) => (format!("{name}_bytes"), Figure::Amount(size)),
            findings::Figure::Count(number) => (name.to_owned(), Figure::Amount(number)),
            findings::Figure::Share(part) => (name.to_owned(), Figure::Share(part)),
            findings::Figure::Name(ref text) => (name.to_owned(), Figure::Name(text.clone())),
        });
        let words = ["dwell"].into_iter().chain(finding.command.iter().map(String::as_str));
        let places = finding.sides.iter().flat_map(|&(role, ref places)| {
            places.iter().map(move |place| Side { role, place: Place::of(place.clone()) })
        });
        Self {
            kind: finding.kind,
            cost_ns: finding.cost.0,
            share: finding.cost.share_of(elapsed),
            functions: finding.functions().into_iter().map(str::to_owned).collect(),
            evidence: evidence(&finding),
            advice: finding.advice,
            command: shell_words::join(words.chain(options.iter().map(String::as_str))),
            figures: figures.collect(),
            places: places.collect(),
        }
    }
}

/// In one pass, so that a name with braces in it stays a name.
pub(crate) fn evidence(finding: &findings::Finding) -> String {
    let fill = |piece: &str| {
        let Some((name, rest)) = piece.split_once('}') else { return piece.to_owned() };
        let figure =
            finding.figures.iter().find(|(own, _)| *own == name).map(|(_, figure)| match figure {
                findings::Figure::Time(time) => duration(*time),
                findings::Figure::Count(number) => count(*number),
                findings::Figure::Bytes(size) => bytes(*size),
                findings::Figure::Share(part) => percent(*part),
                findings::Figure::Name(name) => name.clone(),
            });
        figure.unwrap_or_default() + rest
    };
    let filled: String = finding.evidence.split('{').map(fill).collect();
    format!("{filled} {}", finding.caveat).trim_end().to_owned()
}
