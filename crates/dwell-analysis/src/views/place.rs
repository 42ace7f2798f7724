//! Where in the program's own code a stack is.

use std::hash::Hash;

use dwell_format::{FrameKind, Nanos};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use crate::profile::Profile;
use crate::symbols::Location;
use crate::tally::Tally;
use crate::timeline::Charge;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The innermost function that is not the kernel's or a runtime's.
    pub function: String,
    pub is_placeholder: bool,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function that holds its machine code, if that is another of the program's own.
    pub inlined_into: Option<String>,
    /// If the function has no name: the nearest of the program's own callers that has one.
    pub named_caller: Option<String>,
    /// If the function has no name: the system call that threads were seen to sleep in at this stack.
    pub system_call: Option<String>,
    /// The program's own functions further out, the nearest first.
    pub callers: Vec<String>,
    /// The heaviest stack through that function, outermost first.
    pub stack: Vec<String>,
}

impl Place {
    pub(crate) fn of(profile: &Profile, charge: Charge) -> Self {
        Self::beyond(profile, charge, 0)
    }

    /// Passes over the innermost `skipped` of the program's own functions.
    pub(crate) fn beyond(profile: &Profile, charge: Charge, skipped: usize) -> Self {
        let mut own =
            profile.symbols.locations(charge).filter(|location| location.is_own).skip(skipped);
        let Location { function, file, line, .. } =
            own.next().unwrap_or_else(|| profile.symbols.own_location(charge));
        let mut stack: Vec<String> =
            profile.symbols.functions_of(charge).map(|function| function.name.clone()).collect();
        stack.reverse();
        let functions = profile.symbols.functions();
        let is_unnamed = functions[function].kind == FrameKind::Address;
        let own = own.take_while(|&caller| !hides_callers(profile, caller));
        let named_caller = own.clone().find(|&caller| is_named_caller(profile, caller));
        let system_call = charge.stack().filter(|_| is_unnamed && skipped == 0);
        let system_call = system_call.and_then(|stack| profile.call_slept_in(stack));
        let callers =
            own.map(|caller| profile.symbols.functions()[caller.function].name.clone()).collect();
        Self {
            function: profile.symbols.functions()[function].name.clone(),
            is_placeholder: profile.symbols.functions()[function].kind == FrameKind::Placeholder,
            file: file.map(|file| profile.text(file).to_owned()),
            line,
            inlined_into: profile
                .symbols
                .own_holder(charge)
                .filter(|&holder| holder != function && skipped == 0)
                .map(|holder| profile.symbols.functions()[holder].name.clone()),
            named_caller: named_caller
                .filter(|_| is_unnamed)
                .map(|caller| functions[caller.function].name.clone()),
            system_call: system_call.map(|call| profile.text(call).to_owned()),
            callers,
            stack,
        }
    }
}

/// Whether it says what unnamed code beneath it is for. A runtime's function, such as `__libc_start_main`, does not.
pub(crate) fn is_named_caller(profile: &Profile, caller: Location) -> bool {
    caller.is_own && profile.symbols.functions()[caller.function].kind == FrameKind::Function
}

/// Whether it is a mark that the frames further out may not have made this call, as `<unsure caller>` is.
pub(crate) fn hides_callers(profile: &Profile, frame: Location) -> bool {
    frame.is_own && profile.symbols.functions()[frame.function].kind == FrameKind::Placeholder
}

/// Sums stacks by their own function. Each sum comes with its heaviest stack, and the largest sum is first.
pub(crate) fn by_function(
    profile: &Profile,
    stacks: &Tally<Charge, Nanos>,
) -> Vec<(Charge, Nanos)> {
    summed_by(stacks, |charge| profile.symbols.own_location(charge).function)
}

/// The same, with inlined functions counted as the one that they were inlined into.
pub(crate) fn by_holder(profile: &Profile, stacks: &Tally<Charge, Nanos>) -> Vec<(Charge, Nanos)> {
    summed_by(stacks, |charge| {
        profile
            .symbols
            .own_holder(charge)
            .unwrap_or_else(|| profile.symbols.own_location(charge).function)
    })
}

/// A stack's own function, and the caller that is shown beside it.
pub(crate) fn with_caller(profile: &Profile, charge: Charge) -> (usize, Option<usize>) {
    let function = profile.symbols.own_location(charge).function;
    let is_unnamed = profile.symbols.functions()[function].kind == FrameKind::Address;
    let callers = profile.symbols.locations(charge).filter(|location| location.is_own).skip(1);
    let mut callers = callers.take_while(|&caller| !hides_callers(profile, caller));
    let named = callers.clone().find(|&caller| is_unnamed && is_named_caller(profile, caller));
    (function, named.or_else(|| callers.next()).map(|caller| caller.function))
}

pub(crate) fn summed_by<K: Eq + Hash>(
    stacks: &Tally<Charge, Nanos>,
    function: impl Fn(Charge) -> K,
) -> Vec<(Charge, Nanos)> {
    let mut positions: FxHashMap<K, usize> = FxHashMap::default();
    let mut sums: Vec<(Charge, Nanos)> = Vec::new();
    for (charge, time) in stacks.largest_first() {
        let position = *positions.entry(function(charge)).or_insert(sums.len());
        if position == sums.len() {
            sums.push((charge, Nanos::ZERO));
        }
        sums[position].1 += time;
    }
    sort_by_key(&mut sums, |&(_, time)| std::cmp::Reverse(time));
    sums
}

/// Remembers each stack's own function, for views that ask about every wait.
#[derive(Default)]
pub(crate) struct OwnFunctions(FxHashMap<Charge, usize>);

impl OwnFunctions {
    pub(crate) fn of(&mut self, profile: &Profile, charge: Charge) -> usize {
        *self.0.entry(charge).or_insert_with(|| profile.symbols.own_location(charge).function)
    }
}
