//! The changes that can be asked about: a function, a lock, a file, a phase or a process takes another share of its time.

use std::collections::BTreeSet;

use dwell_format::ResourceKind;
use indexmap::IndexSet;
use regex::Regex;
use tiny_sort::stable::sort_by_key;

use crate::executions::Execution;
use crate::holders;
use crate::profile::Profile;

const SUGGESTED_NAMES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// With what it calls.
    Function,
    /// The time for which it is held while others wait.
    Lock,
    Phase,
    /// Its page faults, and other waits for it.
    File,
    /// With the processes that it starts.
    Process,
}

impl TargetKind {
    pub const ALL: [Self; 5] = [Self::Function, Self::Lock, Self::Phase, Self::File, Self::Process];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Lock => "lock",
            Self::Phase => "phase",
            Self::File => "file",
            Self::Process => "process",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Without it, the name decides.
    pub kind: Option<TargetKind>,
    pub name: String,
    /// Its new time over its old.
    pub factor: f64,
}

impl std::str::FromStr for Change {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, share) = text.rsplit_once('=').unwrap_or_default();
        let percent =
            share.trim().strip_suffix('%').and_then(|percent| percent.trim().parse::<f64>().ok());
        let percent =
            percent.filter(|percent| (0.0..=1e6).contains(percent) && !name.trim().is_empty());
        let factor = percent
            .ok_or("expected a name and the share of its time that is left, such as parse=50%")?
            / 100.0;
        let named = |kind: TargetKind| {
            Some((
                Some(kind),
                name.trim()
                    .strip_prefix(kind.name())?
                    .strip_prefix(':')
                    .filter(|rest| !rest.starts_with(':'))?,
            ))
        };
        let (kind, name) =
            TargetKind::ALL.into_iter().find_map(named).unwrap_or((None, name.trim()));
        Ok(Self { kind, name: name.to_owned(), factor })
    }
}

/// A change whose name has been found in the recording.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: TargetKind,
    pub name: String,
    pub factor: f64,
}

impl Target {
    /// For a process: its program, or else the labels that it stands for, each once, first the longest run that starts no other.
    pub fn labels<'a>(&self, profile: &'a Profile) -> Vec<&'a str> {
        let found = (self.kind == TargetKind::Process).then(|| processes(profile, &self.name).ok());
        let executions = found.flatten().into_iter().flatten().map(|at| &profile.executions()[at]);
        let mut executions = Vec::from_iter(executions);
        if let Some(one) = executions.iter().find(|one| one.program == self.name) {
            return vec![&one.program];
        }
        sort_by_key(&mut executions, |one| {
            std::cmp::Reverse((one.children.is_empty(), one.span.length()))
        });
        IndexSet::<&str>::from_iter(executions.iter().map(|one| one.label.as_str()))
            .into_iter()
            .collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum WhatIfError {
    #[error(
        "--what-if plays the whole run again, so it takes no filter, and needs all of a recording that dwell made: not an import, one segment or a --keep-last"
    )]
    NotWhole,
    #[error("no function, lock, phase, file or process is called {0:?}")]
    Missing(String),
    #[error("no process matches {0:?}; `dwell report processes` lists them")]
    NoProcess(String),
    #[error("no process is called {0:?}, and it is no regular expression: {1}")]
    NoPattern(String, regex::Error),
    #[error(
        "{0:?} could be {1}; give more of the name, or start it with function:, lock:, phase:, file: or process:"
    )]
    Ambiguous(String, String),
}

fn names(profile: &Profile, kind: TargetKind) -> BTreeSet<String> {
    match kind {
        TargetKind::Function => {
            profile.symbols.functions().iter().map(|function| function.name.clone()).collect()
        }
        TargetKind::Lock => {
            let locks = profile.waits.iter().filter_map(|wait| holders::lock_of(wait)?.1);
            BTreeSet::from_iter(locks)
                .into_iter()
                .map(|lock| profile.objects.get(lock).name.clone())
                .collect()
        }
        TargetKind::Phase => (0..profile.phases().nodes.len())
            .map(|node| profile.phases().path(profile, node).join("/"))
            .collect(),
        TargetKind::Process => BTreeSet::new(),
        TargetKind::File => {
            let files = profile
                .definitions
                .resources
                .iter()
                .filter(|resource| resource.kind == ResourceKind::File);
            files.filter_map(|file| Some(profile.text(file.name?).to_owned())).collect()
        }
    }
}

/// The executions with this label or program. Failing that, those whose label it matches as a regular expression, and
/// then those whose command line it does.
pub(super) fn processes(profile: &Profile, wanted: &str) -> Result<Vec<usize>, WhatIfError> {
    let executions = profile.executions();
    let such_that = |test: &dyn Fn(&Execution) -> bool| {
        let found = (0..executions.len()).filter(|&at| test(&executions[at]));
        Some(Vec::from_iter(found)).filter(|found| !found.is_empty())
    };
    if let Some(named) = such_that(&|one| one.label == wanted || one.program == wanted) {
        return Ok(named);
    }
    let pattern =
        Regex::new(wanted).map_err(|error| WhatIfError::NoPattern(wanted.to_owned(), error))?;
    let is_in_command =
        |one: &Execution| one.command_line.is_some_and(|line| pattern.is_match(profile.text(line)));
    (such_that(&|one| pattern.is_match(&one.label)).or_else(|| such_that(&is_in_command)))
        .ok_or_else(|| WhatIfError::NoProcess(wanted.to_owned()))
}

/// A whole name goes before the end of a path, and that before any other part.
pub(super) fn find(
    profile: &Profile,
    Change { kind, name: wanted, factor }: &Change,
) -> Result<Target, WhatIfError> {
    let as_process = || {
        let target = Target { kind: TargetKind::Process, name: wanted.clone(), factor: *factor };
        processes(profile, wanted).map(|_| target)
    };
    if *kind == Some(TargetKind::Process) {
        return as_process();
    }
    let kinds = TargetKind::ALL.into_iter().filter(|each| kind.is_none_or(|kind| kind == *each));
    let all: Vec<(TargetKind, String)> = kinds
        .flat_map(|kind| names(profile, kind).into_iter().map(move |name| (kind, name)))
        .collect();
    let is_end = |name: &str| {
        name.strip_suffix(wanted.as_str()).is_some_and(|start| start.ends_with(['/', ':']))
    };
    let tests: [&dyn Fn(&str) -> bool; 3] =
        [&|name| name == wanted, &is_end, &|name| name.contains(wanted.as_str())];
    let mut tiers =
        tests.into_iter().map(|test| Vec::from_iter(all.iter().filter(|(_, name)| test(name))));
    match &tiers.find(|found| !found.is_empty()).unwrap_or_default()[..] {
        [] => (kind.is_none().then(as_process).and_then(Result::ok))
            .ok_or_else(|| WhatIfError::Missing(wanted.clone())),
        [(kind, name)] => Ok(Target { kind: *kind, name: name.clone(), factor: *factor }),
        several => {
            let names = several
                .iter()
                .take(SUGGESTED_NAMES)
                .map(|(kind, name)| format!("the {} {name}", kind.name()));
            Err(WhatIfError::Ambiguous(wanted.clone(), Vec::from_iter(names).join(" or ")))
        }
    }
}
