//! Cuts a thread's life at its visits to its idle point, and makes turns of the stretches between.

use dwell_format::{Span, ThreadId};

use super::cores::{self, Core, Cores, TurnSample};
use super::idle_points::IdlePoint;
use super::turn::{Turn, Turns};
use super::unseen_sleeps::UnseenSleeps;
use crate::pause::{Pause, PauseKind};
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

impl Turns {
    /// `served` is the thread's life without its start-up. Unless it `is_for_work`, its exit follows a shutdown.
    pub(super) fn new(
        timelines: &Timelines,
        thread: ThreadId,
        point: &IdlePoint,
        served: Span,
        is_for_work: bool,
    ) -> Self {
        let thread = timelines.thread(thread);
        let served = Span::new(served.start, thread.exit.unwrap_or(served.end));
        let mut stretches = between_visits(timelines, thread, point, served);
        stretches.pop_if(|last| last.end == served.end && thread.exit.is_some() && !is_for_work);
        let is_cut = |span: Span| {
            span.start == thread.life.start && !is_for_work
                || span.end == thread.life.end && thread.exit.is_none()
        };
        let (cores, mut turns) =
            (Cores::new(timelines, thread, point.site, &stretches), Self::default());
        for &stretch in &stretches {
            let turn = |span, is_single| Turn::new(span, is_single, is_cut(span));
            if stretch.length() < cores::SHORTEST || point.is_per_connection {
                turns.all.push(turn(stretch, point.is_per_connection));
                continue;
            }
            let sightings = cores::sightings(timelines, thread, stretch);
            let found = cores.within(stretch, &sightings);
            let share_of = |core: &Core| core.span.length().share_of(stretch.length());
            let share = found.iter().map(share_of).fold(0.0, f64::max);
            let large = Vec::from_iter(found.iter().filter(|&it| share_of(it) >= NOTABLE_SHARE));
            let is_parted = large.windows(2).any(|pair| cores.are_parted(pair[0], pair[1]));
            // Waits for a CPU break up any stretch, and say nothing of how many turns it has.
            let has_small_cores =
                share < POSSIBLE_SHARE && found.iter().any(|it| it.call.is_some());
            let found = Vec::from_iter(found.iter().map(|core| core.span));
            let is_several = is_parted
                || moves(&cores, &sightings, &found) >= MOVES_OF_SEVERAL
                || has_small_cores;
            if is_several {
                turns.blurred.extend(spans::difference(stretch, &found));
                turns.all.extend(found.into_iter().map(|core| turn(core, true)));
            } else {
                turns.all.push(turn(stretch, share >= SURE_SHARE));
            }
        }
        UnseenSleeps { timelines, thread, point, cores: &cores, served }.settle(&mut turns);
        turns
    }
}

fn between_visits(
    timelines: &Timelines,
    thread: &Timeline,
    point: &IdlePoint,
    served: Span,
) -> Vec<Span> {
    let mut visits = Vec::new();
    // A sleep that nobody saw counts as a visit, unless it lies among sleeps that were seen inside a turn.
    let (mut unseen, mut is_inside) = (Vec::<&Pause>::new(), false);
    let is_cut = |stack| timelines.symbols.ending(stack).is_cut();
    let is_placed = |sleep| {
        timelines.known_wait(sleep).is_some_and(|wait| !is_cut(wait.stack) || is_cut(point.stack))
    };
    for pause in thread.pauses_in(served) {
        if pause.kind == PauseKind::Unknown {
            visits.push(Span::new(pause.start, pause.end));
        } else if pause.is_sleep() && !is_placed(pause) && !point.has(timelines, pause) {
            unseen.push(pause);
        } else if pause.is_sleep() {
            let is_visit = point.has(timelines, pause);
            let are_visits = is_visit || !is_inside;
            visits.extend(unseen.drain(..).filter(|_| are_visits).map(Pause::asleep));
            visits.extend(is_visit.then(|| pause.asleep()));
            is_inside = !is_visit;
        }
    }
    visits.extend(unseen.into_iter().map(Pause::asleep));
    let sampled =
        thread.samples_in(served).iter().filter(|it| point.has_sample(timelines, it.stack));
    visits.extend(sampled.map(|sample| Span::new(sample.time, sample.time)));
    visits.sort_by_key(|visit| visit.start);
    spans::difference(served, &visits).collect()
}

/// How often, outside the cores, two sightings in a row have no more in common than the loop itself.
fn moves(cores: &Cores<'_>, seen: &[TurnSample], found: &[Span]) -> usize {
    let is_move = |pair: &&[TurnSample]| {
        cores.part_at_the_loop(pair[0].path, pair[1].path)
            && spans::overlapping(found, pair[0].span.around(pair[1].span)).is_empty()
    };
    seen.windows(2).filter(is_move).count()
}
