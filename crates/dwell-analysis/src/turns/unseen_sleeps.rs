//! Long turns that only unseen sleeps part, with the same call on both sides.
//!
//! Such a sleep may be a visit between two slow requests, or a brief wait inside one, and the recording does not say
//! which. This takes the likelier reading, and leaves the other one's length in the turn.

use dwell_format::{Nanos, Span};
use rustc_hash::FxHashMap;

use super::cores::{self, Cores};
use super::idle_points::IdlePoint;
use super::turn::{Turn, Turns};
use super::visits::Visits;
use crate::call_paths::CallPath;
use crate::pause::PauseKind;
use crate::spans;
use crate::tally::percentiles;
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// The recorder looks at a thread that works at least this often, so it sees any longer sleep.
const LONGEST_BRIEF: Nanos = Nanos::from_millis(4);
/// A part of a stall may be too short to be one, and still stand out by this much from the median.
const LONG_RATIO: u64 = 10;
/// Turns are joined only where requests in a random order would give at most this share of the gaps.
const BY_CHANCE: f64 = 0.1;
/// How many long turns to either side show how often they meet.
const NEIGHBOURS: usize = 128;
/// A call with more than this share of the samples in brief turns is the loop's usual work.
const USUAL_SHARE: f64 = 0.1;
const MOST_SAMPLES: usize = 256;
/// One request, made again and again, gives turns of which most are this near to their median.
const ALIKE_WITHIN: f64 = 0.2;
const ALIKE_SHARE: f64 = 0.75;

/// A turn that is much longer than the median, and has a stack.
struct LongTurn {
    position: usize,
    span: Span,
    /// Of its middle sighting.
    path: CallPath,
    /// Both lead to the long turn before it.
    gap: Option<Gap>,
    link: Link,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    None,
    /// One brief visit that was seen.
    Visit,
    /// One unseen sleep.
    Doubtful,
    /// Unseen sleeps that are likely inside a turn.
    Inside,
}

/// What lies between two long turns, if nothing there shows a return to the loop but a brief sleep.
#[derive(Clone, Copy)]
struct Gap {
    /// Those that counted as visits.
    sleeps: usize,
    is_seen_visit: bool,
    call: CallPath,
}

pub(super) struct UnseenSleeps<'a> {
    pub(super) timelines: &'a Timelines,
    pub(super) thread: &'a Timeline,
    pub(super) point: &'a IdlePoint,
    pub(super) visits: &'a Visits,
    pub(super) cores: &'a Cores<'a>,
    pub(super) served: Span,
}

impl UnseenSleeps<'_> {
    pub(super) fn settle(&self, turns: &mut Turns) {
        let (long, mut joined) = (self.long_turns(&turns.all), Vec::new());
        let chains = long.chunk_by(|_, next| next.link != Link::None);
        // A visit that was seen among like turns shows what the other sleeps are.
        let is_settled = |chain: &[LongTurn]| {
            chain.iter().any(|turn| turn.link == Link::Visit) && self.are_alike(chain)
        };
        let chains = chains.filter(|chain| !is_settled(chain));
        let chains = chains.flat_map(|chain| chain.chunk_by(|_, next| next.link != Link::Visit));
        for chain in chains.filter(|chain| chain.len() > 1) {
            let whole = chain[0].span.around(chain[chain.len() - 1].span);
            let is_inside = chain[1..].iter().all(|turn| turn.link == Link::Inside);
            if is_inside && (self.point.is_per_connection || !self.are_alike(chain)) {
                let (first, last) = (chain[0].position, chain[chain.len() - 1].position);
                turns.all[first] = Turn::joined(&turns.all[first..=last]);
                joined.push(whole);
            } else {
                for &LongTurn { position, .. } in chain {
                    let turn = &mut turns.all[position];
                    // One that may be several turns has its lower bound there.
                    if turn.at_least().is_none() {
                        *turn = turn.with_other_length(whole.length());
                    }
                }
            }
        }
        turns.all.dedup_by(|next, kept| next.span.start < kept.span.end);
        turns.blurred.retain(|part| !spans::contains(&joined, part.start));
    }

    fn long_turns(&self, all: &[Turn]) -> Vec<LongTurn> {
        let least = self.cores.median.times(LONG_RATIO).min(cores::SHORTEST);
        let (mut long, mut before) = (Vec::new(), None);
        for (position, turn) in all.iter().enumerate().filter(|(_, it)| it.span.length() >= least) {
            let seen = cores::sightings(self.timelines, self.thread, turn.span);
            let Some((first, last)) = seen.first().zip(seen.last()) else { continue };
            let gap = before
                .replace((turn.span, last.path))
                .and_then(|(earlier, path)| self.gap([earlier, turn.span], [path, first.path]));
            let path = seen[seen.len() / 2].path;
            long.push(LongTurn { position, span: turn.span, path, gap, link: Link::None });
        }
        self.link(&mut long, all.len());
        long
    }

    fn gap(&self, [earlier, later]: [Span; 2], [before, after]: [CallPath; 2]) -> Option<Gap> {
        let (timelines, symbols) = (self.timelines, &self.timelines.symbols);
        let span = Span::new(earlier.end, later.start);
        let is_seen_visit = self.visits.has_hit_in(Span::new(earlier.start, later.start));
        let mut gap = Gap { sleeps: 0, is_seen_visit, call: before };
        for pause in self.thread.pauses_in(span) {
            let is_at_point = self.point.has(timelines, pause);
            let is_unplaced = pause.is_sleep() && timelines.known_wait(pause).is_none();
            gap.sleeps += usize::from(is_at_point || is_unplaced);
            gap.is_seen_visit |= is_at_point && timelines.seen_wait(pause).is_some();
            let is_visit = gap.is_seen_visit && gap.sleeps > 1;
            let is_long = pause.asleep().length() > LONGEST_BRIEF
                && (is_at_point || !self.point.is_per_connection);
            if is_visit || pause.kind == PauseKind::Unknown || is_long {
                return None;
            }
        }
        let stacks = self.thread.samples_in(span).iter().map(|sample| sample.stack);
        let whole = stacks.filter(|&stack| !symbols.ending(stack).is_cut());
        for path in whole.map(|stack| symbols.call_path(stack)).chain([after]) {
            if self.cores.part_at_the_loop(gap.call, path) {
                return None;
            }
            gap.call = symbols.call_paths().common(gap.call, path);
        }
        (gap.sleeps > 0).then_some(gap)
    }

    /// The `long` turns are among `turns` in all.
    fn link(&self, long: &mut [LongTurn], turns: usize) {
        let (usual, paths) = (self.usual_work(long), self.timelines.symbols.call_paths());
        let mut verdicts = FxHashMap::default();
        let mut is_rare = |call: CallPath| {
            *verdicts.entry(call).or_insert_with(|| {
                let under = usual.iter().filter(|&&path| paths.is_under(path, call)).count();
                under as f64 <= USUAL_SHARE * usual.len() as f64
            })
        };
        for at in 1..long.len() {
            let Some(gap) = long[at].gap else { continue };
            let are_long = long[at - 1..=at].iter().all(|it| it.span.length() >= cores::SHORTEST);
            long[at].link = match gap {
                Gap { is_seen_visit: true, .. } => Link::Visit,
                // Such a thread was never seen to go round a loop.
                _ if self.point.is_per_connection => Link::Inside,
                _ if is_rare(gap.call) && self.is_no_chance(long, at, gap, turns) => Link::Inside,
                Gap { sleeps: 1, .. } if are_long => Link::Doubtful,
                _ => Link::None,
            };
        }
    }

    /// Whether long turns of this kind come as close as the two at this `gap` more often than in a random order.
    fn is_no_chance(&self, long: &[LongTurn], at: usize, gap: Gap, turns: usize) -> bool {
        let paths = self.timelines.symbols.call_paths();
        let kind = paths.common(gap.call, paths.common(long[at - 1].path, long[at].path));
        let (from, to) = (at.saturating_sub(NEIGHBOURS), long.len().min(at + NEIGHBOURS));
        let start = if from == 0 { 0 } else { long[from].position };
        let turns = long.get(to).map_or(turns, |next| next.position) - start;
        let alike =
            Vec::from_iter(long[from..to].iter().filter(|it| paths.is_under(it.path, kind)));
        // Those in a row count once, since they may be the parts of one.
        let runs = alike.chunk_by(|one, next| one.position + 1 == next.position).count() as f64;
        let octave = gap.sleeps.ilog2();
        let expected = runs * runs / (turns - alike.len()) as f64 * f64::from(octave).exp2();
        let gaps = alike.iter().filter_map(|turn| turn.gap);
        expected <= BY_CHANCE * gaps.filter(|gap| gap.sleeps.ilog2() == octave).count() as f64
    }

    /// The calls of some samples outside the `long` turns.
    fn usual_work(&self, long: &[LongTurn]) -> Vec<CallPath> {
        let holes = Vec::from_iter(long.iter().map(|turn| turn.span));
        let others = spans::difference(self.served, &holes);
        let samples = Vec::from_iter(others.flat_map(|span| self.thread.samples_in(span)));
        let some = samples.iter().step_by(samples.len().div_ceil(MOST_SAMPLES).max(1));
        some.map(|sample| self.timelines.symbols.call_path(sample.stack)).collect()
    }

    fn are_alike(&self, chain: &[LongTurn]) -> bool {
        // A wait for a CPU is no part of the work.
        let work = |turn: &LongTurn| {
            let pauses = self.thread.pauses_in(turn.span).iter();
            let asleep = pauses.map(|pause| pause.asleep().within(turn.span).length());
            self.thread.running_in(turn.span) + asleep.sum::<Nanos>()
        };
        let (_, [median]) = percentiles(chain.iter().map(work), [50]);
        let is_near = |&time: &Nanos| (time.share_of(median) - 1.0).abs() <= ALIKE_WITHIN;
        let near = chain.iter().map(work).filter(is_near).count();
        median >= cores::SHORTEST && near as f64 >= ALIKE_SHARE * chain.len() as f64
    }
}
