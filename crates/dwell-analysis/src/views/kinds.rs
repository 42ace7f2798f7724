//! CPU time by the kind of instruction that it is blamed on.

use dwell_binary::code::Kind;
use dwell_format::Nanos;
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by;

use super::ledger::Ledger;
use crate::blame::{self, Blame};
use crate::no_such_data::NoSuchData;
use crate::selection::Selection;
use crate::symbols::Function;
use crate::timeline::Activity;
use crate::unit::Unit;

pub const KINDS: [Kind; 6] =
    [Kind::Load, Kind::Store, Kind::Atomic, Kind::Division, Kind::Branch, Kind::Other];

/// An amount for each of `KINDS`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ByKind([f64; KINDS.len()]);

impl ByKind {
    pub(crate) fn add(&mut self, kind: Kind, amount: f64) {
        self.0[kind as usize] += amount;
    }

    pub fn of(&self, kind: Kind) -> f64 {
        self.0[kind as usize]
    }

    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }
}

/// In nanoseconds. `all`, `without_code` and `elsewhere` add up to the CPU time.
#[derive(Debug)]
pub struct Kinds<'a> {
    pub all: ByKind,
    /// The largest first. Library code that was inlined counts as the program's function around it.
    pub functions: Vec<(&'a Function, ByKind)>,
    /// In user functions too cool to have had their code kept.
    pub without_code: Nanos,
    /// In the kernel, or without a sample.
    pub elsewhere: Nanos,
}

pub fn kinds<'a>(selection: &Selection<'a>) -> Result<Kinds<'a>, NoSuchData> {
    selection.require(selection.profile.has_threads())?;
    if selection.profile.cpu_unit() != Unit::Nanoseconds {
        return Err(NoSuchData::NoClock);
    }
    let (profile, (landings, are_exact)) = (selection.profile, selection.weighted_landings());
    let (definitions, bodies) = (&profile.definitions, &profile.code.bodies);
    let (user, elsewhere) = user_and_other_time(selection);
    let per_sample = user.0 as f64 / landings.values().sum::<u64>().max(1) as f64;
    let (mut all, mut functions) = (ByKind::default(), FxHashMap::<usize, ByKind>::default());
    for (body, samples) in blame::by_body(bodies, definitions, &landings) {
        let Some(listing) = bodies.listing(definitions, body) else { continue };
        let Blame { listing, blamed, .. } = Blame::new(listing, &samples, are_exact);
        for (instruction, samples) in
            listing.instructions.iter().zip(blamed).filter(|&(_, samples)| samples > 0.0)
        {
            let line = bodies.line_at(body, instruction.address);
            if let Some(location) = line.and_then(|frame| profile.symbols.own_in_frame(frame)) {
                all.add(instruction.kind, samples * per_sample);
                functions
                    .entry(location.function)
                    .or_default()
                    .add(instruction.kind, samples * per_sample);
            }
        }
    }
    let mut functions: Vec<(&Function, ByKind)> = functions
        .into_iter()
        .map(|(function, kinds)| (&profile.symbols.functions()[function], kinds))
        .collect();
    sort_by(&mut functions, |a, b| {
        b.1.total().total_cmp(&a.1.total()).then_with(|| a.0.name.cmp(&b.0.name))
    });
    Ok(Kinds { without_code: user - Nanos(all.total().round() as u64), all, functions, elsewhere })
}

/// In an import, these are the weights of its samples.
pub(super) fn user_and_other_time(selection: &Selection<'_>) -> (Nanos, Nanos) {
    let (profile, [mut user, mut all]) = (selection.profile, [Nanos::ZERO; 2]);
    if profile.is_live() {
        let ledger = Ledger::sum(selection);
        (user, all) = (ledger.get(Activity::User), ledger.cpu());
    } else {
        let timed = selection.samples_of_all_events().filter(|one| one.place.is_some());
        for one in timed.filter(|one| one.event == profile.import.event) {
            let is_user = profile.symbols.activity_of(one.stack) == Activity::User;
            user += Nanos(one.amount.weight).times(is_user.into());
            all += Nanos(one.amount.weight);
        }
    }
    (user, all - user)
}
