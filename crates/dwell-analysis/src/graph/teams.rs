//! Which threads run the same code. Such threads share one job, so it is no chance if they finish together.

use dwell_format::{Span, ThreadId};
use rustc_hash::FxHashMap;

use crate::tally::Tally;
use crate::timeline::{Charge, Timeline};
use crate::timelines::Timelines;

/// Enough to tell a thread's main functions.
const SAMPLES_LOOKED_AT: usize = 200;
/// A thread is known for the functions that have one in this many of its samples.
const NOTABLE_ONE_IN: usize = 10;
/// A function that more threads are known for is a team's, without a look at when they ran.
const MOST_COMPARED: usize = 64;

pub(crate) struct Teams {
    /// By thread, the largest first.
    functions: Vec<Vec<usize>>,
    by_function: FxHashMap<usize, Vec<ThreadId>>,
}

/// The innermost own functions that a thread spends notable parts of `span` in, the largest first.
pub(crate) fn main_functions(timelines: &Timelines, thread: &Timeline, span: Span) -> Vec<usize> {
    let (mut counts, samples) = (Tally::default(), thread.some_samples_in(span, SAMPLES_LOOKED_AT));
    for sample in samples.clone() {
        counts.add(timelines.symbols.own_location(Charge::Stack(sample.stack)).function, 1);
    }
    let all = samples.count();
    let ranked = counts.largest_first().into_iter().enumerate();
    let notable =
        ranked.take_while(|&(rank, (_, count))| rank == 0 || count * NOTABLE_ONE_IN >= all);
    notable.map(|(_, (function, _))| function).collect()
}

/// Whether either of two threads, given by their main functions, is known for what the other does most.
pub(crate) fn share_work(first: &[usize], second: &[usize]) -> bool {
    let shares =
        |own: &[usize], other: &[usize]| own.first().is_some_and(|main| other.contains(main));
    shares(first, second) || shares(second, first)
}

impl Teams {
    pub(crate) fn new(timelines: &Timelines) -> Self {
        let of_thread = |thread: &Timeline| main_functions(timelines, thread, Span::ALL);
        let functions = Vec::from_iter(timelines.threads.iter().map(of_thread));
        let mut by_function: FxHashMap<usize, Vec<ThreadId>> = FxHashMap::default();
        for (thread, functions) in timelines.threads.iter().zip(&functions) {
            functions
                .iter()
                .for_each(|&function| by_function.entry(function).or_default().push(thread.id));
        }
        Self { functions, by_function }
    }

    pub(super) fn are_mates(&self, first: ThreadId, second: ThreadId) -> bool {
        share_work(&self.functions[first.index()], &self.functions[second.index()])
    }

    /// Whether `other`, or any thread that is known for it, ran in `span` what this thread ran most then.
    pub(super) fn has_mate(
        &self,
        timelines: &Timelines,
        thread: &Timeline,
        other: ThreadId,
        span: Span,
    ) -> bool {
        let Some(&main) = main_functions(timelines, thread, span).first() else { return false };
        let known = self.by_function.get(&main).map_or(&[][..], Vec::as_slice);
        let runs_it = |&mate: &ThreadId| {
            mate != thread.id
                && main_functions(timelines, timelines.thread(mate), span).contains(&main)
        };
        known.len() > MOST_COMPARED || known.iter().chain([&other]).any(runs_it)
    }
}
