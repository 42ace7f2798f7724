//! The parts of a stretch that lie within one turn.
//!
//! A single sleep or wait for a CPU is one, and so is a part that was watched. A run of samples under one call is taken
//! for one, if that call is so rare in the turns around it that the run cannot be chance.

use dwell_format::{Ending, Nanos, Span, StackId};

use crate::call_paths::CallPath;
use crate::family;
use crate::spans;
use crate::tally::percentiles;
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// Anything shorter is an ordinary turn.
pub(super) const SHORTEST: Nanos = Nanos::from_millis(2);
const LEAST_RUN: usize = 3;
/// How many sightings to either side of a run show what is usual.
const NEIGHBOURS: usize = 128;
/// How often a thread may get a false core.
const FALSE_ALARMS: f64 = 1e-4;
/// In periods of the clock. Cores that are closer than this to each other, or to a visit, have nothing between them.
pub(super) const SLACK: u64 = 2;

/// An almost idle loop has too few samples to show its usual work. But of turns this brief, no one call has more than
/// this share, since the loop's own work and its system calls take the rest.
const LIGHT_TURN: Nanos = Nanos::from_micros(200);
const MOST_OF_A_LIGHT_TURN: f64 = 0.8;

/// A sample, or a sleep inside a turn.
#[derive(Clone, Copy)]
pub(super) struct TurnSample {
    pub(super) span: Span,
    pub(super) path: CallPath,
}

/// In order. A stack that is cut does not say under which call it is.
pub(super) fn sightings(
    timelines: &Timelines,
    thread: &Timeline,
    stretch: Span,
) -> Vec<TurnSample> {
    let symbols = &timelines.symbols;
    let seen = |span, stack: StackId| {
        (!Ending::is_cut(symbols.ending(stack)))
            .then(|| TurnSample { span, path: symbols.call_path(stack) })
    };
    let samples = thread.samples_in(stretch).iter();
    let samples = samples.filter_map(|it| seen(Span::new(it.time, it.time), it.stack));
    let sleeps = thread.pauses_in(stretch).iter().filter(|it| it.start >= stretch.start);
    let sleeps = sleeps.filter_map(|it| seen(it.asleep(), timelines.known_wait(it)?.stack));
    let mut all = Vec::from_iter(samples.chain(sleeps));
    all.sort_by_key(|one| one.span.start);
    all
}

#[derive(Clone, Copy)]
pub(super) struct Core {
    pub(super) span: Span,
    /// The call that all its sightings are under.
    pub(super) call: Option<CallPath>,
    /// The usual sleeps of turn after turn must not.
    may_join: bool,
}

pub(super) struct Cores<'a> {
    timelines: &'a Timelines,
    idle_site: CallPath,
    thread: &'a Timeline,
    /// Those of the stretches that are too short to be stalls.
    usual: Vec<TurnSample>,
    /// The length of all the others, in periods. Each is a chance for a false core.
    exposure: f64,
    running: Nanos,
    /// Of the stretches' lengths.
    pub(super) median: Nanos,
}

impl<'a> Cores<'a> {
    pub(super) fn new(
        timelines: &'a Timelines,
        thread: &'a Timeline,
        idle_site: CallPath,
        stretches: &[Span],
    ) -> Self {
        let (_, [median]) = percentiles(stretches.iter().map(|stretch| stretch.length()), [50]);
        let longest_usual = median.times(4).max(SHORTEST);
        let (mut usual, mut exposure) = (Vec::new(), 0.0);
        for &stretch in stretches {
            if stretch.length() < longest_usual {
                usual.extend(sightings(timelines, thread, stretch));
            }
            if stretch.length() >= SHORTEST {
                exposure += stretch.length().share_of(timelines.clock.period_at(stretch.start));
            }
        }
        Self {
            timelines,
            idle_site,
            thread,
            usual,
            exposure,
            median,
            running: thread.running_in(thread.life),
        }
    }

    /// Whether two calls have no more in common than the loop itself, so that a visit may lie between them.
    pub(super) fn part_at_the_loop(&self, one: CallPath, other: CallPath) -> bool {
        let paths = self.timelines.symbols.call_paths();
        one != other && paths.is_under(self.idle_site, paths.common(one, other))
    }

    pub(super) fn are_parted(&self, one: &Core, other: &Core) -> bool {
        one.call.zip(other.call).is_some_and(|(one, other)| self.part_at_the_loop(one, other))
    }

    /// In order and apart.
    pub(super) fn within(&self, stretch: Span, seen: &[TurnSample], watched: Span) -> Vec<Core> {
        let paths = self.timelines.symbols.call_paths();
        let core = |span: Span, may_join| {
            let until = |time| seen.partition_point(|one| one.span.start < time);
            let inside = seen[until(span.start)..until(span.end)].iter().map(|one| one.path);
            Core { span, call: inside.reduce(|one, other| paths.common(one, other)), may_join }
        };
        let pauses = self.thread.pauses_in(stretch).iter();
        let pauses = pauses.map(|pause| (Span::new(pause.start, pause.end).within(stretch), false));
        let runs = self.rare_runs(stretch, seen).into_iter().chain(self.in_kernel(stretch, seen));
        let parts = runs.chain([watched]).map(|run| (run, true)).chain(pauses);
        let parts = parts.filter(|(span, _)| span.length() >= SHORTEST);
        let mut cores = Vec::from_iter(parts.map(|(span, may_join)| core(span, may_join)));
        cores.sort_by_key(|core| core.span.start);
        let slack = self.timelines.clock.period_at(stretch.start).times(SLACK);
        cores.dedup_by(|next, kept| {
            let reach = if kept.may_join || next.may_join { slack } else { Nanos::ZERO };
            let is_inside = next.span.end <= kept.span.end;
            let is_next = next.span.start <= kept.span.end + reach && !self.are_parted(kept, next);
            if is_next && !is_inside {
                *kept = Core {
                    span: kept.span.around(next.span),
                    call: next.call.or(kept.call),
                    ..*next
                };
            }
            next.span.start = next.span.start.max(kept.span.end);
            is_inside || is_next
        });
        if let Some(first) = cores.first_mut().filter(|it| it.span.start <= stretch.start + slack) {
            first.span.start = stretch.start;
        }
        if let Some(last) = cores.last_mut().filter(|it| it.span.end + slack >= stretch.end) {
            last.span.end = stretch.end;
        }
        cores
    }

    /// Tries the longest run under each call that has one.
    fn rare_runs(&self, stretch: Span, seen: &[TurnSample]) -> Vec<Span> {
        let paths = self.timelines.symbols.call_paths();
        let (mut found, mut open) = (Vec::new(), Vec::<(CallPath, usize)>::new());
        for end in 1..=seen.len() {
            let next = seen.get(end).map(|next| paths.common(seen[end - 1].path, next.path));
            let (common, mut first) = (next.unwrap_or_default(), end - 1);
            while let Some((call, start)) = open.pop_if(|(call, _)| !paths.is_under(common, *call))
            {
                // On average a call begins half a period before its first sample.
                let margin = self.timelines.clock.period_at(seen[start].span.start).scaled(1, 2);
                let span =
                    Span::new(seen[start].span.start - margin, seen[end - 1].span.end + margin);
                if end - start >= LEAST_RUN && self.is_rare(call, stretch, seen, start..end) {
                    found.push(span.within(stretch));
                }
                first = start;
            }
            if common != open.last().map(|&(call, _)| call).unwrap_or_default() {
                open.push((common, first));
            }
        }
        // A run's inner calls come before it.
        found.sort_by_key(|run| (run.start, std::cmp::Reverse(run.end)));
        found.dedup_by(|inner, outer| inner.end <= outer.end);
        found
    }

    fn is_rare(
        &self,
        call: CallPath,
        stretch: Span,
        seen: &[TurnSample],
        run: std::ops::Range<usize>,
    ) -> bool {
        let until = |time| self.usual.partition_point(|one| one.span.start < time);
        let before =
            seen[..run.start].iter().rev().chain(self.usual[..until(stretch.start)].iter().rev());
        let after = seen[run.end..].iter().chain(&self.usual[until(stretch.end)..]);
        let (paths, mut alike, mut all) = (self.timelines.symbols.call_paths(), 0.5, 1.0);
        for neighbour in before.take(NEIGHBOURS).chain(after.take(NEIGHBOURS)) {
            alike += f64::from(paths.is_under(neighbour.path, call));
            all += 1.0;
        }
        // The chance of so many in a row, allowing for how little a few neighbours say of the call's true share.
        let more = (0..run.len()).map(|more| more as f64);
        let chance: f64 = more.map(|more| (alike + more) / (all + more)).product();
        if self.median <= LIGHT_TURN && alike < 1.0 {
            let chance = chance.min(MOST_OF_A_LIGHT_TURN.powf(run.len() as f64));
            return self.is_no_chance(chance, run.len() as f64)
                && !paths.is_under(self.idle_site, call);
        }
        // Without any other work to compare with, this may be the usual work.
        all - alike > 1.0 && self.is_no_chance(chance, run.len() as f64)
    }

    fn is_no_chance(&self, chance: f64, periods: f64) -> bool {
        chance * (self.exposure / periods).max(1.0) < FALSE_ALARMS
    }

    /// Without root, a long system call shows only as a lack of samples, and a fork by its child.
    fn in_kernel(&self, stretch: Span, seen: &[TurnSample]) -> Vec<Span> {
        let (timelines, thread) = (self.timelines, self.thread);
        if thread.samples.is_empty() {
            return Vec::new();
        }
        let children = &timelines.family.of(thread.process).child_births;
        let is_one_call = |gap: &Span| {
            let (running, period) = (thread.running_in(*gap), timelines.clock.period_at(gap.start));
            let sampled = period.times(thread.samples.len() as u64);
            let unsampled_share = 1.0 - sampled.share_of(self.running - running).min(0.5);
            let periods = running.share_of(period) - 1.0;
            let has_forked = family::during(children, *gap).iter().any(|&(_, by)| by == thread.id);
            thread.samples_in(Span::new(gap.start + Nanos(1), gap.end)).is_empty()
                && (has_forked
                    || self.is_no_chance(unsampled_share.powf(periods), periods.max(1.0)))
        };
        let seen = Vec::from_iter(seen.iter().map(|one| one.span));
        spans::difference(stretch, &seen)
            .filter(|gap| gap.length() >= SHORTEST)
            .filter(is_one_call)
            .collect()
    }
}
