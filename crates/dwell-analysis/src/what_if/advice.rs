//! The changes that would gain most, among the largest things on the path.

use dwell_format::{FrameKind, Nanos};
use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::{sort_by, sort_by_key};

use super::model::MOST_SWITCHES_UNASKED;
use super::prediction::{Caveat, Prediction, Predictor};
use super::target::{Target, TargetKind};
use crate::compare::{Breakdown, Cause, Item};
use crate::metric::Metric;
use crate::parallel;
use crate::path::PathCause;
use crate::runtimes;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge, CpuSample};
use crate::views::processes;

const TRIED_FUNCTIONS: usize = 5;
const TRIED_SCRIPT_FUNCTIONS: usize = 3;
const TRIED_STEPS: usize = 4;
/// Of the path.
const MAIN_SHARE: f64 = 0.5;
const TRIED_OFF_THE_PATH: usize = 3;
/// A smaller gain is within the error of a prediction.
const NOTABLE_GAIN: f64 = 0.02;
/// A range costs three more plays, so only the first few get one, and not in a large recording.
const RANGED: usize = 3;
const MOST_SWITCHES_RANGED: usize = 150_000;
/// A thread's birth and end take as long to play as this many switches.
const SWITCHES_PER_THREAD: usize = 10;
/// If the path waits this much for a CPU, work off it may be what holds it up.
const CROWDED_SHARE: f64 = 0.05;

pub struct Advice {
    pub target: Target,
    pub gain: Nanos,
    /// The least and the most that it may gain. Absent if it was not worked out.
    pub range: Option<(Nanos, Nanos)>,
    pub caveats: Vec<Caveat>,
}

/// What halving each would gain, the most first. Absent if it was not worked out.
pub fn best_changes(selection: &Selection<'_>) -> Option<Vec<Advice>> {
    let switches = selection.profile.switches();
    let predictor = (switches <= MOST_SWITCHES_UNASKED).then(|| Predictor::new(selection))??;
    let elapsed = predictor.before;
    // A server that keeps up is done no sooner, whatever gets faster.
    if selection.profile.is_open_ended()
        && predictor.caveats.iter().any(|caveat| matches!(caveat, Caveat::Idle(_)))
    {
        return Some(Vec::new());
    }
    let halved = |(kind, name)| predictor.likely(vec![Target { kind, name, factor: 0.5 }]);
    let (steps, has_main_program) = step_candidates(selection);
    let others = if has_main_program { candidates(selection)? } else { Vec::new() };
    let mut predictions = parallel::map(steps.into_iter().chain(others), halved);
    predictions
        .retain(|prediction| (elapsed - prediction.elapsed).share_of(elapsed) >= NOTABLE_GAIN);
    sort_by_key(&mut predictions, |prediction| prediction.elapsed);
    let size = switches + SWITCHES_PER_THREAD * selection.profile.threads.len();
    let advice = |(rank, mut prediction): (usize, Prediction)| {
        if rank < RANGED && size <= MOST_SWITCHES_RANGED {
            prediction = predictor.with_range(prediction);
        }
        let range = prediction.range.map(|(least, most)| (elapsed - most, elapsed - least));
        Some(Advice {
            target: prediction.targets.pop()?,
            gain: elapsed - prediction.elapsed,
            range,
            caveats: prediction.caveats,
        })
    };
    Some(predictions.into_iter().enumerate().filter_map(advice).collect())
}

/// In a build or a script, the slowest steps. Also says whether the run is mostly one program, whose code the user
/// may then be able to change.
fn step_candidates(selection: &Selection<'_>) -> (Vec<(TargetKind, String)>, bool) {
    let rows = processes::rows(selection).unwrap_or_default();
    if !processes::is_batch(selection, &rows) {
        return (Vec::new(), true);
    }
    let (mut labels, elapsed) = (Tally::default(), selection.elapsed());
    // Halving a parent would halve its children too.
    for row in rows.iter().filter(|row| row.is_step() && !row.is_fork) {
        labels.add(row.step_name(), row.own);
    }
    let steps = labels.largest_first().into_iter().take(TRIED_STEPS);
    let steps = steps.filter(|(_, time)| time.share_of(elapsed) >= 2.0 * NOTABLE_GAIN);
    let has_main_program = selection.profile.pools().iter().all(|pool| pool.slots.is_none())
        && rows.iter().any(|row| row.path.unwrap_or_default().share_of(elapsed) >= MAIN_SHARE);
    (steps.map(|(label, _)| (TargetKind::Process, label.to_owned())).collect(), has_main_program)
}

fn candidates(selection: &Selection<'_>) -> Option<Vec<(TargetKind, String)>> {
    let path = Breakdown::of(Metric::Path, selection).ok()?;
    let least = 2.0 * NOTABLE_GAIN * path.total();
    let largest = |name: fn(&Item) -> &Option<String>| {
        let mut sums: FxHashMap<&String, f64> = FxHashMap::default();
        for (item, estimate) in &path.items {
            let can_gain =
                !matches!(item.cause, Some(Cause::Time(cause)) if !cause.can_be_shortened());
            name(item)
                .iter()
                .filter(|_| can_gain)
                .for_each(|name| *sums.entry(name).or_default() += estimate.weight);
        }
        let mut sums = Vec::from_iter(sums.into_iter().filter(|&(_, time)| time >= least));
        sort_by(&mut sums, |a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        sums.into_iter()
    };
    let known = selection.profile.symbols.functions().iter();
    let schedulers =
        known.filter(|function| runtimes::is_scheduler_library(function.module.as_deref()));
    let schedulers = FxHashSet::from_iter(schedulers.map(|function| &function.name));
    // Halving a function that mostly calls others is no one change.
    let is_leaf = |&(name, own): &(&String, f64)| {
        !path.placeholders.contains(name)
            && !schedulers.contains(name)
            && path.functions.get(name).is_some_and(|[_, all]| all.weight <= 2.0 * own)
    };
    let functions = largest(|item| &item.function).filter(is_leaf).take(TRIED_FUNCTIONS);
    let mut functions = Vec::from_iter(functions.map(|(name, _)| name.clone()));
    let in_scripts = script_functions(selection);
    let in_scripts = in_scripts.iter().filter(|(name, time)| {
        *time >= least && !functions.contains(name) && is_leaf(&(name, *time))
    });
    let in_scripts =
        Vec::from_iter(in_scripts.take(TRIED_SCRIPT_FUNCTIONS).map(|(name, _)| name.clone()));
    functions.extend(in_scripts);
    let is_held_up =
        |item: &&Item| item.cause == Some(Cause::Time(PathCause::of(Activity::Preempted)));
    let held_up: f64 = path
        .items
        .iter()
        .filter(|(item, _)| is_held_up(item))
        .map(|(_, estimate)| estimate.weight)
        .sum();
    if held_up >= CROWDED_SHARE * path.total() {
        let others = Vec::from_iter(
            busiest_functions(selection)
                .filter(|name| !functions.contains(name))
                .take(TRIED_OFF_THE_PATH),
        );
        functions.extend(others);
    }
    let first = |kind, name| largest(name).next().map(|(name, _)| (kind, name.clone()));
    let functions = functions.into_iter().map(|name| (TargetKind::Function, name));
    Some(
        functions
            .chain(first(TargetKind::Lock, |item| &item.lock))
            .chain(first(TargetKind::File, |item| &item.file))
            .collect(),
    )
}

/// The path's time by the innermost of a script's functions, with the native code that it calls. A script's author can
/// change those, and hardly the library beneath them.
fn script_functions(selection: &Selection<'_>) -> Vec<(String, f64)> {
    let (symbols, mut times) = (&selection.profile.symbols, Tally::<usize, u64>::default());
    let functions = symbols.functions();
    let has_scripts = functions.iter().any(|function| function.is_script);
    let table = has_scripts.then(|| Metric::Path.table(selection).ok()).flatten();
    for (charge, weight) in table.iter().flat_map(|table| table.stacks()) {
        let found =
            symbols.locations(charge).find(|at| at.is_own && functions[at.function].is_script);
        found.inspect(|at| times.add(at.function, weight.total));
    }
    let named = |(function, time): (usize, u64)| (functions[function].name.clone(), time as f64);
    times.largest_first().into_iter().map(named).collect()
}

/// Those that have notable time of their own and call little else, without the time of threads that only wait.
fn busiest_functions(selection: &Selection<'_>) -> impl Iterator<Item = String> {
    let (profile, mut stacks) = (selection.profile, Tally::default());
    for thread in &profile.threads {
        let is_work = |sample: &&CpuSample| {
            !profile.graph().loops.is_background(thread.id, sample.time - Nanos(1))
        };
        thread
            .samples
            .iter()
            .filter(is_work)
            .for_each(|sample| stacks.add(sample.stack, profile.clock.period_at(sample.time)));
    }
    let (mut own, mut inclusive) = (Tally::default(), Tally::default());
    for (stack, time) in stacks.0 {
        let locations =
            profile.symbols.locations(Charge::Stack(stack)).filter(|location| location.is_own);
        let functions = locations.map(|location| location.function);
        functions.clone().take(1).for_each(|function| own.add(function, time));
        FxHashSet::from_iter(functions)
            .into_iter()
            .for_each(|function| inclusive.add(function, time));
    }
    let elapsed = selection.elapsed();
    let notable = own.largest_first().into_iter().filter(move |&(function, time)| {
        profile.symbols.functions()[function].kind != FrameKind::Placeholder
            && time.share_of(elapsed) >= 2.0 * NOTABLE_GAIN
            && inclusive.0[&function] <= time.times(2)
    });
    notable.map(move |(function, _)| profile.symbols.functions()[function].name.clone())
}
