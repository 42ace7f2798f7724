//! What `serial-phase` and `imbalance` share: the programs that have several threads, and the jobs that those divide.

use std::collections::BTreeMap;

use dwell_format::{Nanos, ProcessId, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::context::{Context, Stacks};
use crate::profile::Profile;
use crate::timeline::Charge;
use crate::views::place;
use crate::{runtimes, spans};

/// A run of more programs than this is a build or a script. Its idle CPUs are a matter of its steps, unless one step
/// has most of the CPU time.
const FEW_PROGRAMS: usize = 8;
const LEAST_SHARE_AMONG_FEW: f64 = 0.2;
const LEAST_SHARE_AMONG_MANY: f64 = 0.5;
/// As many as a finding names.
const MAIN_FUNCTIONS: usize = 3;
const MAIN_SHARE: f64 = 0.5;

/// The threads, in order, of each program that has several and much of the CPU time. A process that was forked and
/// executed nothing is a part of its parent's program.
pub(super) fn programs(context: &Context<'_, '_>) -> Vec<Vec<ThreadId>> {
    let profile = context.profile;
    let mut roots = Vec::<ProcessId>::new();
    for (id, process) in (0..).map(ProcessId).zip(&profile.definitions.processes) {
        let forked_from = process.parent.filter(|_| profile.family.of(id).execs.is_empty());
        roots.push(forked_from.and_then(|parent| roots.get(parent.index()).copied()).unwrap_or(id));
    }
    let mut programs = BTreeMap::<ProcessId, (Nanos, Vec<ThreadId>)>::new();
    for window in &context.selection.windows {
        let thread = profile.thread(window.thread);
        let (time, threads) = programs.entry(roots[thread.process.index()]).or_default();
        *time += thread.running_in(window.span);
        threads.extend((threads.last() != Some(&thread.id)).then_some(thread.id));
    }
    let total = programs.values().map(|&(time, _)| time).sum();
    let least =
        if programs.len() <= FEW_PROGRAMS { LEAST_SHARE_AMONG_FEW } else { LEAST_SHARE_AMONG_MANY };
    let large = programs.into_values().filter(|(time, _)| time.share_of(total) >= least);
    large.map(|(_, threads)| threads).filter(|threads| threads.len() > 1).collect()
}

/// At `basic`, a static program or an attached one has none.
pub(super) fn lacks_stacks(context: &Context<'_, '_>) -> Option<&'static str> {
    let has_none = |program: &Vec<ThreadId>| {
        program.iter().all(|&thread| context.profile.thread(thread).samples.is_empty())
    };
    (context.profile.is_polled() && programs(context).iter().any(has_none))
        .then_some("needs CPU stacks")
}

/// When a thread slept or only spun, as far as that overlaps `span`.
pub(super) fn rests(profile: &Profile, thread: ThreadId, span: Span) -> Vec<Span> {
    let sleeps = profile.thread(thread).pauses_in(span).iter().map(|pause| pause.asleep());
    spans::union(sleeps.chain(profile.graph().loops.spins(thread, span)))
}

/// Whether a few of the program's own functions have most of this time.
pub(super) fn has_main_functions(profile: &Profile, stacks: &Stacks) -> bool {
    let functions = place::by_holder(profile, stacks);
    let own = functions.iter().filter(|&&(charge, _)| profile.symbols.own_location(charge).is_own);
    let main: Nanos = own.take(MAIN_FUNCTIONS).map(|&(_, time)| time).sum();
    main.share_of(functions.iter().map(|&(_, time)| time).sum()) >= MAIN_SHARE
}

/// Threads that are in the same one do parts of the same work. Each has an index into the symbols' functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Job {
    /// The function that OpenMP, rayon or TBB called, whatever it calls in turn.
    LoopBody(usize),
    /// Without such a library, the innermost of the program's own.
    Function(usize),
}

/// Remembers each stack's job.
pub(super) struct Jobs<'a> {
    profile: &'a Profile,
    known: FxHashMap<Charge, Option<Job>>,
}

impl<'a> Jobs<'a> {
    pub(super) fn new(profile: &'a Profile) -> Self {
        Self { profile, known: FxHashMap::default() }
    }

    /// The scheduler's own code is in none.
    pub(super) fn of(&mut self, charge: Charge) -> Option<Job> {
        let symbols = &self.profile.symbols;
        *self.known.entry(charge).or_insert_with(|| {
            let mut outermost_own = None;
            for location in symbols.locations(charge) {
                let function = &symbols.functions()[location.function];
                if location.is_own {
                    outermost_own = Some(location.function);
                } else if runtimes::is_scheduler(
                    function.name.trim_start_matches(['<', '&']),
                    function.module.as_deref(),
                ) {
                    return outermost_own.map(Job::LoopBody);
                }
            }
            symbols.own_holder(charge).map(Job::Function)
        })
    }
}
