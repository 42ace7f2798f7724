//! The changes that can be asked about: a function, a lock, a file or a phase takes another share of its time.

use std::collections::BTreeSet;

use dwell_format::{Nanos, ResourceKind, ThreadId};
use rustc_hash::FxHashMap;

use super::{Model, Scenario};
use crate::compare::{Breakdown, Item};
use crate::fault_costs;
use crate::graph::holders;
use crate::metric::Metric;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::timeline::{Charge, Slice};

const SUGGESTED_NAMES: usize = 5;
const TRIED_FUNCTIONS: usize = 4;
const NOTABLE_GAIN: f64 = 0.02;
/// Playing the graph again takes about a second for each million switches.
pub(crate) const MOST_SWITCHES_UNASKED: usize = 600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// With what it calls.
    Function,
    /// The time for which it is held while others wait.
    Lock,
    Phase,
    /// Its page faults, and other waits for it.
    File,
}

impl TargetKind {
    pub const ALL: [Self; 4] = [Self::Function, Self::Lock, Self::Phase, Self::File];

    pub fn name(self) -> &'static str {
        match self {
            Self::Function => "function",
            Self::Lock => "lock",
            Self::Phase => "phase",
            Self::File => "file",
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

#[derive(Debug, thiserror::Error)]
pub enum WhatIfError {
    #[error(
        "--what-if plays the whole run again, so it needs a live recording and takes no filter"
    )]
    NotWhole,
    #[error("no function, lock, phase or file is called {0:?}")]
    Missing(String),
    #[error(
        "{0:?} could be {1}; give more of the name, or start it with function:, lock:, phase: or file:"
    )]
    Ambiguous(String, String),
}

pub struct Prediction {
    pub targets: Vec<Target>,
    pub elapsed: Nanos,
    /// How much of the real elapsed time the model accounts for.
    pub fit: f64,
    pub cpus: f64,
}

pub fn predict(selection: &Selection<'_>, changes: &[Change]) -> Result<Prediction, WhatIfError> {
    let model = Model::new(selection).ok_or(WhatIfError::NotWhole)?;
    let targets: Vec<Target> =
        changes.iter().map(|change| find(selection.profile, change)).collect::<Result<_, _>>()?;
    Ok(Prediction {
        elapsed: model.elapsed(&Scaled::new(selection, &targets)),
        targets,
        fit: model.fit(),
        cpus: model.graph.cpus,
    })
}

/// What halving each of the largest things on the path would gain, the most first. Absent if it was not worked out.
pub fn best_changes(selection: &Selection<'_>) -> Option<Vec<(Target, Nanos)>> {
    let model = (selection.profile.switches() <= MOST_SWITCHES_UNASKED)
        .then(|| Model::new(selection))??;
    let path = Breakdown::of(Metric::Path, selection).ok()?;
    let least = 2.0 * NOTABLE_GAIN * path.total();
    let largest = |name: fn(&Item) -> &Option<String>| {
        let mut sums: FxHashMap<&String, f64> = FxHashMap::default();
        path.items.iter().for_each(|(item, estimate)| {
            name(item).iter().for_each(|name| *sums.entry(name).or_default() += estimate.weight)
        });
        let mut sums = Vec::from_iter(sums.into_iter().filter(|&(_, time)| time >= least));
        sums.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        sums.into_iter()
    };
    // Halving a function that mostly calls others is no one change.
    let is_leaf = |&(name, own): &(&String, f64)| {
        !name.starts_with('[')
            && path.functions.get(name).is_some_and(|[_, all]| all.weight <= 2.0 * own)
    };
    let functions = largest(|item| &item.function)
        .filter(is_leaf)
        .take(TRIED_FUNCTIONS)
        .map(|found| (TargetKind::Function, found));
    let locks = largest(|item| &item.lock).take(1).map(|found| (TargetKind::Lock, found));
    let files = largest(|item| &item.file).take(1).map(|found| (TargetKind::File, found));
    let gain = |(kind, (name, _)): (TargetKind, (&String, f64))| {
        let target = Target { kind, name: name.clone(), factor: 0.5 };
        let gain = selection.elapsed()
            - model.elapsed(&Scaled::new(selection, std::slice::from_ref(&target)));
        (gain.share_of(selection.elapsed()) >= NOTABLE_GAIN).then_some((target, gain))
    };
    let mut gains: Vec<(Target, Nanos)> =
        functions.chain(locks).chain(files).filter_map(gain).collect();
    gains.sort_by_key(|&(_, gain)| std::cmp::Reverse(gain));
    Some(gains)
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

/// A whole name goes before the end of a path, and that before any other part.
fn find(
    profile: &Profile,
    Change { kind, name: wanted, factor }: &Change,
) -> Result<Target, WhatIfError> {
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
        [] => Err(WhatIfError::Missing(wanted.clone())),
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

/// The part of a slice that belongs to a target.
type Reach<'a> = Box<dyn Fn(ThreadId, &Slice<'_>) -> Nanos + 'a>;

struct Scaled<'a>(Vec<(Reach<'a>, f64)>);

impl<'a> Scaled<'a> {
    fn new(selection: &Selection<'a>, targets: &[Target]) -> Self {
        Self(
            targets
                .iter()
                .map(|target| (reach(selection, target.kind, target.name.clone()), target.factor))
                .collect(),
        )
    }
}

impl Scenario for Scaled<'_> {
    fn length(&self, thread: ThreadId, slice: &Slice<'_>) -> f64 {
        let whole = slice.span.length();
        self.0.iter().fold(whole.0 as f64, |length, (reach, factor)| {
            length * (1.0 - reach(thread, slice).share_of(whole) * (1.0 - factor))
        })
    }
}

fn reach<'a>(selection: &Selection<'a>, kind: TargetKind, name: String) -> Reach<'a> {
    let profile = selection.profile;
    match kind {
        TargetKind::Function => {
            let is_named: Vec<bool> =
                profile.symbols.functions().iter().map(|function| function.name == name).collect();
            let through = profile.symbols.stacks_through(&is_named);
            Box::new(move |_, slice| match slice.charge {
                Charge::Stack(stack) if through[stack.index()] => slice.span.length(),
                Charge::Missing(placeholder) if placeholder.name() == name => slice.span.length(),
                _ => Nanos::ZERO,
            })
        }
        TargetKind::Lock => {
            let holds = holders::holds(selection);
            let held = move |thread, slice: &Slice<'_>| {
                holds.time_in(thread, slice.span, |lock| profile.objects.get(lock).name == name)
            };
            // A hold is seen only while somebody waits. Code that mostly runs in one is taken always to.
            let mut times: FxHashMap<Charge, [Nanos; 2]> = FxHashMap::default();
            for thread in &profile.threads {
                profile.slices(thread.id, thread.life, |slice| {
                    let [inside, all] = times.entry(slice.charge).or_default();
                    (*inside, *all) =
                        (*inside + held(thread.id, &slice), *all + slice.span.length());
                });
            }
            Box::new(move |thread, slice| match (slice.charge, times.get(&slice.charge)) {
                (Charge::Stack(_), Some([inside, all])) if inside.share_of(*all) >= 0.5 => {
                    slice.span.length()
                }
                _ => held(thread, slice),
            })
        }
        TargetKind::Phase => {
            let (phases, inner) = (profile.phases(), format!("{name}/"));
            let is_inside: Vec<bool> = (0..phases.nodes.len())
                .map(|node| {
                    format!("{}/", phases.path(profile, node).join("/")).starts_with(&inner)
                })
                .collect();
            Box::new(move |thread, slice| {
                phases
                    .stretches(thread, slice.span)
                    .filter(|&(_, node)| is_inside[node])
                    .map(|(span, _)| span.length())
                    .sum()
            })
        }
        TargetKind::File => {
            let stalls = fault_costs::stalls(selection, true);
            Box::new(move |thread, slice| {
                match slice.pause.and_then(|pause| profile.wait_of(pause)?.object) {
                    Some(object) if profile.objects.get(object).name == name => slice.span.length(),
                    _ => stalls
                        .time_in(thread, slice.span, |(file, _)| profile.file_name(file) == name),
                }
            })
        }
    }
}
