//! Makes turns of the stretches between a thread's visits to its idle point.

use dwell_format::{Nanos, Span, ThreadId};

use super::cores::{self, Core, Cores, TurnSample};
use super::idle_points::IdlePoint;
use super::turn::{Turn, Turns};
use super::unseen_sleeps::UnseenSleeps;
use super::visits::Visits;
use crate::spans;
use crate::timeline::Timeline;
use crate::timelines::Timelines;

/// With this many moves from one of the loop's calls to another, a stretch is several turns.
const MOVES_OF_SEVERAL: usize = 4;
/// The share of a stretch that its largest core must have for it to be one turn: surely, and perhaps.
const SURE_SHARE: f64 = 0.5;
const POSSIBLE_SHARE: f64 = 0.2;
/// Two cores of this share, under different calls of the loop, may well be two turns.
const NOTABLE_SHARE: f64 = 0.1;
/// With this much of it watched, a stretch is one turn whatever its samples say.
const WATCHED_SHARE: f64 = 0.9;

/// The part of a thread's life that has turns.
pub(super) struct Served {
    /// Its life without its start-up.
    pub(super) span: Span,
    /// Whether a serving thread started it. Otherwise its exit follows a shutdown.
    pub(super) is_for_work: bool,
    /// When the last of its workers stopped listening. It has no clients from then on.
    pub(super) dismissal: Option<Nanos>,
}

impl Turns {
    pub(super) fn new(
        timelines: &Timelines,
        thread: ThreadId,
        point: &IdlePoint,
        Served { span, is_for_work, dismissal }: Served,
    ) -> Self {
        let thread = timelines.thread(thread);
        let served = Span::new(span.start, thread.exit.unwrap_or(span.end));
        let mut visits = Visits::new(timelines, thread, point, served);
        // A thread that goes on for longer than it had workers has other business.
        let dismissal = dismissal.filter(|&at| served.end - at < at - served.start);
        let exit = thread.exit.filter(|_| !is_for_work);
        let closed = exit.map_or(Nanos::MAX, |exit| exit.min(dismissal.unwrap_or(exit)));
        let turns = visits.stretches.partition_point(|stretch| stretch.end < closed);
        let shutdown = visits.stretches.drain(turns..).reduce(Span::around);
        let (visits, cores) =
            (&visits, &Cores::new(timelines, thread, point.site, &visits.stretches));
        let divider = Divider { timelines, thread, visits, cores };
        let mut turns = Self { shutdown, ..Self::default() };
        for &stretch in &visits.stretches {
            match point.is_per_connection {
                true => turns.all.push(Turn::observed(stretch)),
                false => divider.divide(stretch, &mut turns),
            }
        }
        for Turn { span, is_cut, .. } in &mut turns.all {
            *is_cut = span.start == thread.life.start && !is_for_work
                || span.end == thread.life.end && thread.exit.is_none();
        }
        UnseenSleeps { timelines, thread, point, visits, cores, served }.settle(&mut turns);
        turns
    }
}

struct Divider<'a> {
    timelines: &'a Timelines,
    thread: &'a Timeline,
    visits: &'a Visits,
    cores: &'a Cores<'a>,
}

impl Divider<'_> {
    fn divide(&self, stretch: Span, turns: &mut Turns) {
        if stretch.length() < cores::SHORTEST {
            return turns.all.push(Turn::unsure(stretch));
        }
        let watched = self.visits.watched_part(stretch);
        if watched.length().share_of(stretch.length()) >= WATCHED_SHARE {
            return turns.all.push(Turn::observed(stretch));
        }
        let sightings = cores::sightings(self.timelines, self.thread, stretch);
        let found = self.cores.within(stretch, &sightings, watched);
        let share_of = |core: &Core| core.span.length().share_of(stretch.length());
        let largest = found.iter().max_by_key(|core| core.span.length());
        let share = largest.map_or(0.0, share_of);
        let large = Vec::from_iter(found.iter().filter(|&it| share_of(it) >= NOTABLE_SHARE));
        let is_parted = large.windows(2).any(|pair| self.cores.are_parted(pair[0], pair[1]));
        // Waits for a CPU break up any stretch, and say nothing of how many turns it has.
        let has_small_cores = share < POSSIBLE_SHARE && found.iter().any(|it| it.call.is_some());
        let is_busy = share < SURE_SHARE && self.visits.may_hide_visits(stretch);
        let spans = Vec::from_iter(found.iter().map(|core| core.span));
        let is_several = is_parted
            || self.moves(&sightings, &spans) >= MOVES_OF_SEVERAL
            || has_small_cores
            || is_busy;
        if is_several {
            turns.blurred.extend(spans::difference(stretch, &spans));
            turns.all.extend(found.iter().map(|core| self.turn_around(core, core.span)));
        } else {
            let sure = largest.filter(|_| share >= SURE_SHARE);
            turns.all.push(sure.map_or(Turn::unsure(stretch), |it| self.turn_around(it, stretch)));
        }
    }

    fn turn_around(&self, core: &Core, span: Span) -> Turn {
        let pauses = self.thread.pauses_in(span).iter();
        let pause = pauses.map(|it| Span::new(it.start, it.end).within(span).length()).max();
        let seen = self.visits.watched_part(span).length().max(pause.unwrap_or_default());
        let share = seen.share_of(span.length());
        if share < WATCHED_SHARE && self.is_repeated(core, span) {
            Turn::partly_observed(span, seen)
        } else if share >= SURE_SHARE {
            Turn::observed(span)
        } else {
            Turn::inferred(span)
        }
    }

    /// Whether the core's call goes on beyond a visit that did not sleep. Then a run of it may hold more such visits.
    fn is_repeated(&self, core: &Core, span: Span) -> bool {
        let symbols = &self.timelines.symbols;
        let is_alike = |stack| {
            core.call.is_some_and(|it| symbols.call_paths().is_under(symbols.call_path(stack), it))
        };
        self.visits.wakeful_ends(span).any(|end| {
            let reach = self.timelines.clock.period_at(end).times(cores::SLACK);
            let beyond = match end == span.start {
                true => self.thread.samples_in(Span::new(end - reach, end)).last(),
                false => self.thread.samples_in(Span::new(end, end + reach)).first(),
            };
            beyond.is_some_and(|sample| is_alike(sample.stack))
        })
    }

    /// How often, outside the cores, two sightings in a row have no more in common than the loop itself.
    fn moves(&self, seen: &[TurnSample], cores: &[Span]) -> usize {
        let is_move = |pair: &&[TurnSample]| {
            self.cores.part_at_the_loop(pair[0].path, pair[1].path)
                && spans::overlapping(cores, pair[0].span.around(pair[1].span)).is_empty()
        };
        seen.windows(2).filter(is_move).count()
    }
}
