//! Each contended lock: who waited, who held it, and what the holder did meanwhile.

use std::cmp::Reverse;

use dwell_format::{Cause, Nanos, Pid, StringId, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::sort_by_key;

use super::place::{self, Place};
use crate::attribution::Attributor;
use crate::holders::{self, Holders, Lock};
use crate::no_such_data::NoSuchData;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge, Placeholder};
use crate::timelines::ThreadLabel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HolderState {
    Running,
    /// Preempted, or woken to take the lock and not yet running.
    Runnable,
    Asleep,
    Unknown,
}

#[derive(Debug)]
pub struct LockRow {
    /// Its symbol, or else its address. Absent where the waiters' locks could not be told apart.
    pub name: Option<String>,
    pub kind: Cause,
    pub pid: Option<Pid>,
    pub address: Option<u64>,
    class: Option<StringId>,
    pub waited: Nanos,
    pub waits: u64,
    pub longest: Nanos,
    pub waiting_threads: usize,
    /// The part of `waited` for which the holder is inferred.
    pub inferred: Nanos,
    /// The part of `waited` that was never seen, and is taken to be like the waits that were.
    pub borrowed: Nanos,
    pub waiters: Vec<(Place, Nanos)>,
    /// These two count the time that others waited meanwhile, so each adds up to `waited` at most.
    pub holders: Vec<(ThreadLabel, Nanos)>,
    pub held_in: Vec<(Place, HolderState, Nanos)>,
}

#[derive(Default)]
struct Sums {
    waited: Nanos,
    waits: u64,
    longest: Nanos,
    inferred: Nanos,
    borrowed: Nanos,
    threads: FxHashSet<ThreadId>,
    waiters: Tally<Charge, Nanos>,
    holders: Tally<(ThreadId, Nanos), Nanos>,
    held_in: FxHashMap<HolderState, Tally<Charge, Nanos>>,
}

/// Whether two rows may be one lock that its runtime has moved: they are of one class, and waited for in one place.
pub fn may_have_split(rows: &[LockRow]) -> bool {
    let mut keys = rows.iter().filter_map(|row| {
        let (place, _) = row.waiters.first()?;
        Some((row.pid, row.class?, &place.function, place.line))
    });
    let mut seen = FxHashSet::default();
    !keys.all(|key| seen.insert(key))
}

/// The most waited for first. A focus keeps the locks that a matching waiter or holder used.
pub fn rows(selection: &Selection<'_>) -> Result<Vec<LockRow>, NoSuchData> {
    selection.require_live()?;
    let profile = selection.profile;
    let mut locks: FxHashMap<Lock, Sums> = FxHashMap::default();
    for (window, pause, lock, span) in holders::lock_waits(selection) {
        let sums = locks.entry(lock).or_default();
        (sums.waited, sums.waits, sums.longest) =
            (sums.waited + span.length(), sums.waits + 1, sums.longest.max(span.length()));
        sums.borrowed += pause.borrowed(span);
        sums.threads.insert(window.thread);
        sums.waiters.add(profile.wait_stack(pause), span.length());
    }
    let mut attributor = Attributor::new(profile);
    Holders::new(profile).during_waits(selection, |held, stretch| {
        attributor.add(held.lock, &stretch);
        locks.entry(held.lock).or_default().inferred +=
            if held.is_inferred { stretch.span.length().times(stretch.count) } else { Nanos::ZERO };
    });
    attributor.finish(|lock, part| {
        let sums = locks.entry(lock).or_default();
        let state = match part.activity {
            Activity::Blocked => HolderState::Asleep,
            activity if activity.is_on_cpu() => HolderState::Running,
            activity if activity.is_runnable() => HolderState::Runnable,
            _ => HolderState::Unknown,
        };
        sums.held_in.entry(state).or_default().add(part.charge, part.time);
        if part.charge != Charge::Missing(Placeholder::UnknownHolder) {
            sums.holders.add((part.thread, part.when), part.time);
        }
    });
    let is_in_focus = |sums: &Sums| {
        sums.held_in
            .values()
            .chain([&sums.waiters])
            .flat_map(|stacks| stacks.0.keys())
            .any(|&charge| selection.is_in_focus(charge))
    };
    let places = |stacks| {
        place::by_function(profile, stacks)
            .into_iter()
            .map(|(charge, time)| (Place::of(profile, charge), time))
    };
    let rows = locks.iter().filter(|(_, sums)| is_in_focus(sums)).map(|(&(kind, object), sums)| {
        let object = object.map(|object| profile.objects.get(object));
        let held_in = sums.held_in.iter().flat_map(|(&state, stacks)| {
            places(stacks).map(move |(place, time)| (place, state, time))
        });
        let mut held_in: Vec<_> = held_in.collect();
        sort_by_key(&mut held_in, |&(_, state, time)| (Reverse(time), state));
        LockRow {
            name: object.map(|object| object.name.clone()),
            kind,
            pid: object
                .and_then(|object| object.process)
                .map(|process| profile.definitions[process].pid),
            address: object.and_then(|object| object.address),
            class: object.and_then(|object| object.class),
            waited: sums.waited,
            waits: sums.waits,
            longest: sums.longest,
            waiting_threads: sums.threads.len(),
            inferred: sums.inferred,
            borrowed: sums.borrowed,
            waiters: places(&sums.waiters).collect(),
            holders: sums
                .holders
                .largest_first()
                .into_iter()
                .map(|((thread, when), time)| (profile.label(thread, when), time))
                .collect(),
            held_in,
        }
    });
    let mut rows: Vec<LockRow> = rows.collect();
    sort_by_key(&mut rows, |row| (Reverse(row.waited), row.address));
    Ok(rows)
}

/// The sleeps that may have been for a lock that dwell does not know. Runtimes build theirs on futexes and conditions.
pub fn unclassified(selection: &Selection<'_>) -> Nanos {
    let mut time = Nanos::ZERO;
    selection.slices(|_, slice| {
        let sleep = slice.pause.filter(|_| slice.activity == Activity::Blocked);
        let cause = sleep.map(|sleep| {
            selection.profile.likely_wait(sleep).map_or(Cause::Unknown, |wait| wait.cause)
        });
        if matches!(cause, Some(Cause::Futex | Cause::Condition | Cause::Unknown)) {
            time += slice.span.length();
        }
    });
    time
}
