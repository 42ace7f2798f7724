//! Finds the time in which a thread waits on its CPU, and who it was waiting for.
//!
//! A spin is known by its machine code, so it is found in a stripped library too, or by a runtime's function.

use dwell_format::{FrameId, Nanos, Span, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::edge::{EdgeKind, Edges, Evidence};
use super::loops::{Loop, LoopKind, Source};
use super::rests::{Place, Rest, Rests};
use crate::blame::Bodies;
use crate::call_paths::CallPath;
use crate::pause::Pause;
use crate::runtimes::{self, Role};
use crate::timeline::{Activity, Charge, Slice, Timeline};
use crate::timelines::Timelines;

/// A thread that is in calls such as `poll` for this many periods on end, without a sleep, is asking in a loop.
const SHORTEST_ASKING: u64 = 8;
/// The threads of one process that are looked at for one spin.
const MOST_CANDIDATES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    /// In a scheduler's library, which is a part of a spin next to it.
    Scheduling,
    Asking,
    Spinning,
}

/// The stacks at which threads spin.
pub(super) struct Spins(FxHashMap<StackId, Sign>);

pub(super) struct Spin<'a> {
    thread: &'a Timeline,
    site: CallPath,
    span: Span,
    /// The starts of its last two slices on a CPU.
    last_turns: [Nanos; 2],
    spun: Nanos,
    sign: Sign,
}

impl Spins {
    pub(super) fn new(timelines: &Timelines, bodies: &Bodies) -> Self {
        let mut landings: FxHashMap<(StackId, FrameId), u64> = FxHashMap::default();
        let threads =
            timelines.threads.iter().filter(|_| timelines.threads.len() > 1 && timelines.is_live());
        for sample in threads.flat_map(|thread| &thread.samples) {
            *landings.entry((sample.stack, sample.landed)).or_default() += 1;
        }
        let symbols = &timelines.symbols;
        let roles = Vec::from_iter(symbols.functions().iter().map(|function| {
            let is_library = function.is_system && !function.is_kernel;
            is_library
                .then(|| runtimes::role_of(&function.name, function.module.as_deref()))
                .flatten()
        }));
        let in_scheduler = |function: usize| {
            runtimes::is_scheduler_library(symbols.functions()[function].module.as_deref())
        };
        let mut decoded = FxHashMap::default();
        let mut is_in_spin_loop = |frame: FrameId| {
            let (body, address) = bodies.around(&timelines.definitions, frame)?;
            let spins: &Vec<u64> =
                decoded.entry(body).or_insert_with(|| spinning_addresses(timelines, bodies, body));
            Some(spins.binary_search(&address).is_ok())
        };
        let mut votes: FxHashMap<StackId, (i64, Option<Sign>)> = FxHashMap::default();
        for ((stack, landed), count) in landings {
            let inner =
                symbols.locations(Charge::Stack(stack)).take_while(|location| !location.is_own);
            let mut outside_kernel =
                inner.clone().filter(|location| !symbols.functions()[location.function].is_kernel);
            let has = |role| inner.clone().any(|location| roles[location.function] == Some(role));
            let sign = match () {
                () if has(Role::Spinning) || is_in_spin_loop(landed) == Some(true) => {
                    Some(Sign::Spinning)
                }
                () if has(Role::Asking) => Some(Sign::Asking),
                () => outside_kernel
                    .next()
                    .filter(|top| in_scheduler(top.function))
                    .map(|_| Sign::Scheduling),
            };
            let (lead, best) = votes.entry(stack).or_default();
            (*lead, *best) = (
                *lead + if sign.is_some() { count as i64 } else { -(count as i64) },
                sign.max(*best),
            );
        }
        Self(
            votes
                .into_iter()
                .filter_map(|(stack, (lead, sign))| Some((stack, sign.filter(|_| lead > 0)?)))
                .collect(),
        )
    }

    fn is_spinning(&self, charge: Charge) -> bool {
        self.sign(charge) == Some(Sign::Spinning)
    }

    fn sign(&self, charge: Charge) -> Option<Sign> {
        self.0.get(&charge.stack()?).copied()
    }

    pub(super) fn find<'a>(&self, timelines: &'a Timelines) -> Vec<Spin<'a>> {
        let has_sign = |thread: &&Timeline| {
            thread.samples.iter().any(|sample| self.0.contains_key(&sample.stack))
        };
        let threads = timelines.threads.iter().filter(|_| !self.0.is_empty()).filter(has_sign);
        let least = |spin: &Spin<'_>| match spin.sign {
            Sign::Spinning => Nanos(1),
            Sign::Asking => timelines.clock.period_at(spin.span.end).times(SHORTEST_ASKING),
            Sign::Scheduling => Nanos::MAX,
        };
        let all = threads.flat_map(|thread| self.of_thread(timelines, thread));
        all.filter(|spin| spin.spun >= least(spin)).collect()
    }

    /// A spin goes on through time without a sample, and through a single sample in the function that spins.
    fn of_thread<'a>(&self, timelines: &'a Timelines, thread: &'a Timeline) -> Vec<Spin<'a>> {
        let (mut spins, mut is_open, mut strayed) = (Vec::<Spin<'a>>::new(), false, Nanos::ZERO);
        timelines.slices(thread.id, Span::ALL, |Slice { span, activity, charge, .. }| {
            let open = spins.last_mut().filter(|_| is_open);
            let sampled = if let (Charge::Stack(stack), true) = (charge, activity.is_on_cpu()) {
                Some(stack)
            } else {
                None
            };
            let site = sampled.map(|stack| timelines.symbols.call_path(stack));
            match (site.zip(self.sign(charge)), open) {
                (Some((_, sign)), Some(spin)) => {
                    (spin.span.end, spin.last_turns) = (span.end, [spin.last_turns[1], span.start]);
                    (spin.spun, spin.sign, strayed) =
                        (spin.spun + span.length(), spin.sign.max(sign), Nanos::ZERO);
                }
                (Some((site, sign)), None) => {
                    spins.push(Spin {
                        thread,
                        site,
                        span,
                        last_turns: [span.start; 2],
                        spun: span.length(),
                        sign,
                    });
                    (is_open, strayed) = (true, Nanos::ZERO);
                }
                (None, Some(spin)) if site.is_some() => {
                    strayed += span.length();
                    is_open = site == Some(spin.site)
                        && strayed <= timelines.clock.period_at(span.end)
                        && spin.spun > strayed.times(2);
                }
                // Kernel time in the function that spins is that of the calls that it spins on.
                (None, Some(spin))
                    if matches!(charge, Charge::KernelUnder(_))
                        && self.is_in(timelines, charge, spin) =>
                {
                    (spin.span.end, spin.spun) = (span.end, spin.spun + span.length());
                }
                (None, _) => is_open &= !matches!(activity, Activity::Blocked | Activity::Unknown),
            }
        });
        spins
    }

    fn is_in(&self, timelines: &Timelines, charge: Charge, spin: &Spin<'_>) -> bool {
        charge.stack().is_some_and(|stack| timelines.symbols.call_path(stack) == spin.site)
    }
}

/// In order. In a scheduler's library, all of a function that has a hint in it spins.
fn spinning_addresses(timelines: &Timelines, bodies: &Bodies, body: usize) -> Vec<u64> {
    let Some(listing) = bodies.listing(&timelines.definitions, body) else { return Vec::new() };
    let module = &timelines.definitions[timelines.definitions.bodies[body].module];
    let is_all = runtimes::is_scheduler_library(Some(&crate::symbols::file_name(&module.path)))
        && listing.instructions.iter().any(|one| one.is_spin_hint);
    let marked = listing.instructions.iter().zip(listing.spins());
    marked.filter(|&(_, spins)| spins || is_all).map(|(one, _)| one.address).collect()
}

impl Spin<'_> {
    pub(super) fn rest(&self) -> (Rest, Nanos) {
        (
            Rest {
                time: self.span.start,
                thread: self.thread.id,
                place: Place::Wait(Some(self.site)),
            },
            self.span.end,
        )
    }

    /// Nothing, if no thread can have ended it. It is then the thread's own time.
    pub(super) fn resolve(
        &self,
        timelines: &Timelines,
        edges: &Edges,
        rests: &Rests,
        spins: &Spins,
    ) -> Option<Loop> {
        let (thread, period) = (self.thread, timelines.clock.period_at(self.span.end));
        let spin = |end, source| Loop {
            thread: thread.id,
            kind: LoopKind::Spinning,
            span: Span::new(self.span.start, end),
            source,
            period: None,
        };
        let next_sample =
            thread.samples_in(Span::new(self.span.end + Nanos(1), Nanos::MAX)).first();
        let horizon = next_sample.map_or(Nanos::MAX, |sample| sample.time + Nanos(1));
        let next_sleep = thread
            .pauses_in(Span::new(self.span.end, horizon))
            .iter()
            .find(|pause| pause.is_sleep());
        let gives_up = |sleep: &&Pause| {
            let between = Span::new(self.span.end + Nanos(1), sleep.start);
            thread.samples_in(between).is_empty() && thread.running_in(between) <= period.times(2)
        };
        // The spin ended before the thread's next sample, or its next sleep.
        let latest = [
            next_sample.map(|sample| sample.time),
            next_sleep.map(|sleep| sleep.start),
            thread.exit,
        ];
        let last_turn = Span::new(
            self.last_turns[0],
            latest.into_iter().flatten().min().unwrap_or(self.span.end),
        );
        let rested = rests.cause_of_end(timelines, thread.id, self.span, last_turn);
        let rested = rested
            .map(|rest| Source::new(rest.thread, rest.time.min(last_turn.end), Evidence::Inferred));
        // A spin that another thread has ended may be followed at once by a different wait.
        let is_other_wait = |sleep: &Pause| {
            timelines.seen_wait(sleep).is_some()
                && timelines.site_of(sleep) != Some(self.site)
                && rested.is_some_and(|rested| {
                    Some(rested.thread) != edges.of(thread, sleep).likely_thread()
                        && rested.time <= sleep.start + timelines.timing_error()
                })
        };
        if let Some(sleep) = next_sleep.filter(gives_up)
            && sleep.length() >= period
            && !is_other_wait(sleep)
        {
            let edge = edges.of(thread, sleep);
            let source = edge.likely_thread().map(|waker| Source {
                kind: edge.kind,
                ..Source::new(waker, sleep.ready, edge.evidence)
            });
            return (edge.kind != EdgeKind::Lock).then(|| spin(sleep.ready, source));
        }
        let source = match self.sign {
            Sign::Spinning if self.spun < period.times(SHORTEST_ASKING) => {
                self.worker(timelines, spins, last_turn).or(rested)
            }
            Sign::Spinning => rested.or_else(|| self.worker(timelines, spins, last_turn)),
            _ => rested,
        }?;
        Some(spin(self.span.end.max(source.time), Some(source)))
    }

    /// The thread that did real work as the spin ended, and the most of it during the spin.
    fn worker(&self, timelines: &Timelines, spins: &Spins, last_turn: Span) -> Option<Source> {
        let work = |other: &Timeline, span: Span| {
            let samples = other.some_samples_in(span, MOST_CANDIDATES);
            let spun = samples
                .clone()
                .filter(|sample| spins.sign(Charge::Stack(sample.stack)).is_some())
                .count();
            let all = samples.count().max(1);
            other.running_in(span).scaled((all - spun) as u64, all as u64)
        };
        let period = timelines.clock.period_at(last_turn.end);
        let near = Span::new(last_turn.start - period, last_turn.end);
        let siblings = timelines.family.of(self.thread.process).threads.iter().rev();
        let others = siblings
            .map(|&other| timelines.thread(other))
            .filter(|other| other.id != self.thread.id && !other.life.within(near).is_empty());
        let working = others.take(MOST_CANDIDATES).filter(|other| work(other, near) > Nanos::ZERO);
        let is_like = |other: &Timeline| {
            let mut samples = other.some_samples_in(Span::ALL, MOST_CANDIDATES);
            samples.any(|sample| spins.is_spinning(Charge::Stack(sample.stack)))
        };
        let reach = Span::new(self.span.start - period, last_turn.end);
        let paths = timelines.symbols.call_paths();
        let functions = |path| paths.outwards(path).map(|path| paths.function(path));
        let callers = FxHashSet::from_iter(functions(self.site));
        let runs_same_code = |other: &Timeline| {
            let last = other.samples_in(reach).last();
            last.is_some_and(|sample| {
                functions(paths.of(sample.stack)).any(|function| callers.contains(&function))
            })
        };
        // Threads that spin for each other mostly both do at some time, and have callers in common.
        let other = working.max_by_key(|other| {
            (is_like(other), runs_same_code(other), work(other, reach), other.id)
        })?;
        Some(Source::new(other.id, self.span.end.min(other.life.end), Evidence::Inferred))
    }
}
