//! One function's instructions, with their samples, their blame and their source lines.

use std::collections::BTreeMap;

use dwell_binary::code::{Flow, Listing};
pub use dwell_binary::code::{Kind, Syntax};
use dwell_format::{FileAddress, FrameId, Module, ModuleId, Nanos};
use rustc_hash::FxHashMap;
use tiny_sort::stable::{sort_by, sort_by_key};

use super::addresses::{self, Pattern};
use super::kinds::{self, ByKind};
pub use crate::blame::model::{Certainty, Reason};
use crate::blame::{self, Blame, Landings};
use crate::profile::Profile;
use crate::selection::Selection;
use crate::symbols::{Function, Location};
use crate::tally::Tally;

#[derive(Debug)]
pub struct Row<'a> {
    pub address: u64,
    pub size: u8,
    pub text: String,
    pub kind: Kind,
    pub landed: u64,
    pub blamed: f64,
    /// Samples in what it calls, or in the kernel on its behalf.
    pub beneath: u64,
    /// From the innermost inlined call out.
    pub locations: &'a [Location],
    /// It does not follow the row before in memory.
    pub starts_part: bool,
    /// The row that heads each loop around it, the innermost first.
    pub loops: Vec<usize>,
    pub jumps_to: Option<usize>,
    /// The function or variable that it refers to, and the offset in that.
    pub target: Option<(&'a str, u64)>,
    pub data: Option<Pattern>,
}

/// Samples that landed on one row and are blamed on another.
#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub samples: f64,
    pub reason: Reason,
    pub certainty: Certainty,
}

#[derive(Debug)]
pub struct Annotation<'a> {
    pub function: &'a Function,
    /// The index of what was asked for, if that was inlined into `function`.
    pub inlined: Option<usize>,
    /// Cooler functions whose names match too.
    pub other_matches: Vec<&'a Function>,
    pub rows: Vec<Row<'a>>,
    /// The largest first.
    pub moves: Vec<Move>,
    /// In samples.
    pub kinds: ByKind,
    pub samples: u64,
    /// Of the function, in parts or copies whose code was not kept.
    pub samples_without_code: u64,
    /// These two are in the unit of the `cpu` metric.
    pub time: Nanos,
    pub cpu_time: Nanos,
    pub is_exact: bool,
    pub is_corrected: bool,
    pub module: &'a Module,
}

#[derive(Debug, thiserror::Error)]
pub enum AnnotateError {
    #[error("this recording was imported from stacks without addresses, so it has no instructions")]
    Imported,
    #[error("no sample landed in user code, so there is nothing to annotate")]
    NoSamples,
    #[error(
        "no function with {0:?} in its name was sampled; `dwell report cpu` lists those that were"
    )]
    Missing(String),
    #[error("{0} is in the kernel, whose code a recording does not hold")]
    Kernel(String),
    #[error(
        "no sample landed in {0} itself, so its code was not kept; `dwell report cpu --tree` shows what it calls"
    )]
    OnlyCalls(String),
    #[error(
        "the recording lacks the code of {0} (samples: {1}); it keeps only the hottest functions of readable files, and none if it was cut short"
    )]
    NoCode(String, u64),
    #[error(
        "{0} is interpreted, and has no machine code; `dwell report cpu --by line` shows its lines"
    )]
    Interpreted(String),
}

/// The hottest function with `wanted` in its name. A whole name goes before a part of one.
pub fn annotate<'a>(
    selection: &Selection<'a>,
    wanted: Option<&str>,
    syntax: Syntax,
) -> Result<Annotation<'a>, AnnotateError> {
    let profile = selection.profile;
    selection.require(profile.has_threads()).map_err(|_| AnnotateError::Imported)?;
    let (function, inlined, others) = choose(selection, wanted)?;
    let other_matches =
        others.into_iter().map(|other| &profile.symbols.functions()[other]).collect();
    Ok(Annotation {
        inlined,
        other_matches,
        ..of_function(profile, &Evidence::new(selection), function, syntax)?
    })
}

/// Those of the functions that most samples landed in, each with its index.
pub fn hottest<'a>(selection: &Selection<'a>, count: usize) -> Vec<(usize, Annotation<'a>)> {
    let (profile, evidence, mut hosts) =
        (selection.profile, Evidence::new(selection), Tally::default());
    for (&frame, &samples) in &evidence.weights {
        holder(profile, frame).into_iter().for_each(|host| hosts.add(host, samples));
    }
    let annotated = |(function, _)| {
        Some((function, of_function(profile, &evidence, function, Syntax::Att).ok()?))
    };
    hosts.largest_first().into_iter().take(count).filter_map(annotated).collect()
}

/// What takes a pass over all samples.
struct Evidence {
    landings: Landings,
    weights: Landings,
    is_exact: bool,
    user: Nanos,
    other: Nanos,
    patterns: BTreeMap<(ModuleId, FileAddress), Pattern>,
    beneath: Landings,
}

impl Evidence {
    fn new(selection: &Selection<'_>) -> Self {
        let ((landings, is_exact), (user, other)) =
            (selection.landings(), kinds::user_and_other_time(selection));
        Self {
            landings,
            weights: selection.weighted_landings().0,
            is_exact,
            user,
            other,
            patterns: addresses::patterns(selection),
            beneath: samples_beneath(selection),
        }
    }
}

fn of_function<'a>(
    profile: &'a Profile,
    evidence: &Evidence,
    function: usize,
    syntax: Syntax,
) -> Result<Annotation<'a>, AnnotateError> {
    let (definitions, functions) = (&profile.definitions, profile.symbols.functions());
    let &Evidence { is_exact, user, other, ref patterns, ref beneath, .. } = evidence;
    let in_function =
        evidence.landings.iter().filter(|&(&frame, _)| holder(profile, frame) == Some(function));
    let landings = blame::Landings::from_iter(in_function.map(|(&frame, &count)| (frame, count)));
    let mut parts = Vec::from_iter(blame::by_body(&profile.code.bodies, definitions, &landings));
    let weight = landings.keys().filter_map(|frame| evidence.weights.get(frame)).sum();
    let samples_of = |samples: &[(u64, u64)]| samples.iter().map(|(_, count)| count).sum::<u64>();
    sort_by_key(&mut parts, |(_, samples)| std::cmp::Reverse(samples_of(samples)));
    let (samples, sampled) = (
        parts.iter().map(|(_, samples)| samples_of(samples)).sum(),
        landings.values().sum::<u64>(),
    );
    let &(hottest, _) = parts.first().ok_or_else(|| match &functions[function] {
        Function { name, is_script: true, .. } => AnnotateError::Interpreted(name.clone()),
        Function { name, .. } => AnnotateError::NoCode(name.clone(), sampled),
    })?;
    let mut annotation = Annotation {
        function: &functions[function],
        inlined: None,
        other_matches: Vec::new(),
        rows: Vec::new(),
        moves: Vec::new(),
        kinds: ByKind::default(),
        samples,
        samples_without_code: sampled - samples,
        time: user.scaled(weight, evidence.weights.values().sum()),
        cpu_time: user + other,
        is_exact: is_exact && profile.event().is_none_or(|event| event.is_exact),
        is_corrected: !is_exact,
        module: &definitions[definitions.bodies[hottest].module],
    };
    for (body, samples) in parts {
        let Some(listing) = profile.code.bodies.listing(definitions, body) else { continue };
        let module = definitions.bodies[body].module;
        let data = |address| patterns.get(&(module, FileAddress(address))).cloned();
        annotation.append(
            profile,
            body,
            &Blame::new(listing, &samples, is_exact),
            syntax,
            beneath,
            data,
        );
    }
    sort_by(&mut annotation.moves, |a, b| b.samples.total_cmp(&a.samples));
    Ok(annotation)
}

impl<'a> Annotation<'a> {
    fn append(
        &mut self,
        profile: &'a Profile,
        body: usize,
        Blame { listing, landed, blamed, shifts }: &Blame,
        syntax: Syntax,
        beneath: &Landings,
        mut data: impl FnMut(u64) -> Option<Pattern>,
    ) {
        let (definitions, bodies, first) =
            (&profile.definitions, &profile.code.bodies, self.rows.len());
        let dwell_format::Body { module, address, code } = &definitions.bodies[body];
        let texts =
            bodies.set.map(|set| Listing::texts(set, address.0, code, syntax)).unwrap_or_default();
        for (position, (instruction, text)) in listing.instructions.iter().zip(texts).enumerate() {
            let is_jump = matches!(instruction.flow, Flow::Jump | Flow::Conditional);
            let jumps_to = instruction
                .target
                .filter(|_| is_jump)
                .and_then(|target| listing.position_of(target));
            self.kinds.add(instruction.kind, blamed[position]);
            self.rows.push(Row {
                address: instruction.address,
                size: instruction.size,
                text,
                kind: instruction.kind,
                landed: landed[position],
                blamed: blamed[position],
                beneath: 0,
                locations: bodies
                    .line_at(body, instruction.address)
                    .map_or(&[], |frame| profile.symbols.of_frame(frame)),
                starts_part: position == 0,
                loops: listing
                    .graph
                    .loops_at(position)
                    .map(|around| first + listing.graph.loops[around].head)
                    .collect(),
                jumps_to: jumps_to.map(|position| first + position),
                target: instruction
                    .target
                    .filter(|_| jumps_to.is_none())
                    .and_then(|target| referent(profile, *module, target)),
                data: data(instruction.address),
            });
        }
        for (frame, count) in
            bodies.frames(body).filter_map(|frame| Some((frame, beneath.get(&frame)?)))
        {
            let position =
                definitions[frame].address.and_then(|address| listing.position_of(address.0));
            // After a system call, the saved address is already that of the next instruction.
            let is_return = |position: usize| {
                position > 0
                    && listing.instructions[position - 1].is_long
                    && listing.instructions[position].flow != Flow::Call
            };
            position.into_iter().for_each(|position| {
                self.rows[first + position - usize::from(is_return(position))].beneath += count
            });
        }
        let moved = shifts.iter().filter(|shift| shift.from != shift.to);
        self.moves.extend(moved.map(|shift| Move {
            from: first + shift.from,
            to: first + shift.to,
            samples: shift.samples,
            reason: shift.reason,
            certainty: shift.certainty,
        }));
    }
}

/// A function that calls itself has no symbol of its own among the recording's.
fn referent(profile: &Profile, module: ModuleId, target: u64) -> Option<(&str, u64)> {
    let (definitions, bodies) = (&profile.definitions, &profile.code.bodies);
    bodies.symbol_at(definitions, module, target).or_else(|| {
        let body = bodies.at(definitions, module, FileAddress(target))?;
        let function = holder(profile, bodies.line_at(body, target)?)?;
        Some((
            profile.symbols.functions()[function].name.as_str(),
            target - definitions.bodies[body].address.0,
        ))
    })
}

/// The function whose machine code a frame is in.
fn holder(profile: &Profile, frame: FrameId) -> Option<usize> {
    profile.symbols.of_frame(frame).last().map(|location| location.function)
}

/// For each frame, the samples that have it as a caller. Recursion counts once.
fn samples_beneath(selection: &Selection<'_>) -> Landings {
    let (mut stacks, mut beneath) =
        (Tally::default(), FxHashMap::<FrameId, (u64, usize)>::default());
    selection.samples().for_each(|sample| stacks.add(sample.stack, 1_u64));
    for (number, (stack, count)) in stacks.0.into_iter().enumerate() {
        for frame in selection.profile.definitions.frames_of(stack).skip(1) {
            let (sum, last) = beneath.entry(frame).or_default();
            *sum += if std::mem::replace(last, number + 1) == number + 1 { 0 } else { count };
        }
    }
    beneath.into_iter().map(|(frame, (sum, _))| (frame, sum)).collect()
}

/// The function to show, the inlined one that it is shown for, and the other matches.
fn choose(
    selection: &Selection<'_>,
    wanted: Option<&str>,
) -> Result<(usize, Option<usize>, Vec<usize>), AnnotateError> {
    let profile = selection.profile;
    // An inlined function may have all of the blame and none of the landings.
    let mut blamed = Tally::default();
    selection.user_samples().for_each(|sample| {
        blamed.add(profile.definitions[sample.stack].frame, profile.clock.weight_at(sample.time))
    });
    let (functions, name) = (profile.symbols.functions(), wanted.unwrap_or_default());
    let is_whole_name = functions.iter().any(|function| function.name == name);
    let matches = |function: &Function| {
        if is_whole_name { function.name == name } else { function.name.contains(name) }
    };
    let mut hosts = Tally::default();
    for (frame, count) in blamed.0 {
        let locations = profile.symbols.of_frame(frame);
        let found = locations.iter().rev().find(|location| matches(&functions[location.function]));
        if let Some((found, host)) = found.zip(locations.last()) {
            hosts.add((host.function, found.function), count);
        }
    }
    let mut hosts = hosts.largest_first().into_iter().map(|(pair, _)| pair);
    let Some((host, found)) = hosts.next() else {
        let known = functions
            .iter()
            .filter(|function| matches(function))
            .min_by_key(|function| function.is_kernel);
        return Err(match known {
            _ if wanted.is_none() => AnnotateError::NoSamples,
            Some(known) if known.is_kernel => AnnotateError::Kernel(known.name.clone()),
            Some(known) => AnnotateError::OnlyCalls(known.name.clone()),
            None => AnnotateError::Missing(name.to_owned()),
        });
    };
    let mut seen = rustc_hash::FxHashSet::from_iter([host]);
    let others =
        hosts.map(|(other, _)| other).filter(|&other| wanted.is_some() && seen.insert(other));
    Ok((host, (found != host).then_some(found), others.collect()))
}
