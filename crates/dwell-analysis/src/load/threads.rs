//! Makes a thread's timeline of its records: first its pauses, then what it slept in, then what it ran.

use dwell_format::{Access, Definitions, LossKind, Nanos, Sampler, Setup, Span, Thread, ThreadId};
use rustc_hash::FxHashMap;

use super::calibration::Calibration;
use super::claims::Sampling;
use super::switches::RawThread;
use super::waits::Waits;
use super::{epochs, kernel_callers, latency, losses, major_faults, stand_ins};
use crate::clock::Clock;
use crate::parallel;
use crate::profile::ComparableCpu;
use crate::spans;
use crate::symbols::Symbols;
use crate::timeline::Timeline;

/// A command can start on one CPU before it is kept to another. One with less than a part in this many is not counted.
const STRAY_CPU: u64 = 20;

pub(super) struct Builder<'a> {
    definitions: &'a Definitions,
    sampling: Sampling<'a>,
    calibration: Calibration,
    lost_switches: Vec<Span>,
    lost_segments: Vec<Span>,
    end: Nanos,
    running_by_cpu: FxHashMap<u32, Nanos>,
    /// Major faults add to these.
    pub(super) waits: Waits,
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        definitions: &'a Definitions,
        setup: &'a Setup,
        clock: &'a Clock,
        symbols: &'a Symbols,
        waits: Waits,
        end: Nanos,
    ) -> Self {
        Self {
            definitions,
            sampling: Sampling::new(
                setup,
                clock,
                symbols,
                losses::windows(definitions, &[LossKind::Samples, LossKind::Paused]),
            ),
            calibration: Calibration::new(definitions),
            lost_switches: losses::windows(definitions, &[LossKind::Scheduling]),
            lost_segments: losses::of_segments(definitions),
            end,
            running_by_cpu: FxHashMap::default(),
            waits,
        }
    }

    pub(super) fn timelines(&mut self, mut threads: Vec<RawThread>, until: Nanos) -> Vec<Timeline> {
        let definitions = self.definitions;
        let epochs = epochs::of_all(definitions, self.sampling.setup.access.is_none());
        let place = |(index, (raw, epochs)): (usize, (&mut RawThread, _))| {
            let id = ThreadId(index as u32);
            (raw.timeline.id, raw.timeline.process) = (id, definitions[id].process);
            raw.timeline.epochs = epochs;
            self.place_pauses(raw, until)
        };
        let unplaced = parallel::map(threads.iter_mut().zip(epochs).enumerate(), place);
        let mut births: Vec<Vec<Nanos>> = vec![Vec::new(); threads.len()];
        for (raw, unplaced) in threads.iter_mut().zip(unplaced) {
            let Thread { creator, start, .. } = definitions[raw.timeline.id];
            creator.inspect(|creator| births[creator.index()].push(start));
            self.calibration.take_back_switch_cost(raw.timeline.id.index(), unplaced);
            raw.fault_sleeps = major_faults::attach(&mut raw.timeline, &mut self.waits);
            for &(cpu, time) in &raw.running_by_cpu {
                *self.running_by_cpu.entry(cpu).or_default() += time;
            }
        }
        let finish = |(mut raw, births): (RawThread, Vec<Nanos>)| {
            let (pauses, symbols) = (&mut raw.timeline.pauses, self.sampling.symbols);
            stand_ins::assign(pauses, &raw.fault_sleeps, &self.waits, symbols);
            self.divide_running(raw, &births)
        };
        parallel::map(threads.into_iter().zip(births), finish)
    }

    /// Returns the switch cost that no pause had room for.
    fn place_pauses(&self, raw: &mut RawThread, until: Nanos) -> Nanos {
        if self.sampling.setup.access == Some(Access::Basic) {
            raw.limit_exit(self.end);
        }
        raw.close(until);
        let RawThread { timeline, delays, .. } = raw;
        timeline.samples.sort_by_key(|sample| sample.time);
        timeline.sampled_resources.sort_unstable();
        timeline.waker_stacks.sort_unstable();
        timeline.visits.sort_by_key(|visit| visit.time);
        timeline.faults.sort_by_key(|fault| fault.time);
        losses::mark_unknown(timeline, &self.lost_switches);
        let switch_cost = self.calibration.of(timeline.id.index()).switch_cost;
        latency::place_wakeups(&mut timeline.pauses, delays, switch_cost)
    }

    fn divide_running(&self, raw: RawThread, births: &[Nanos]) -> Timeline {
        let RawThread { mut timeline, ticks, running_by_cpu, .. } = raw;
        let (sampling, correction) = (&self.sampling, self.calibration.of(timeline.id.index()));
        let is_live = sampling.setup.access.is_some();
        if is_live || sampling.setup.sampler == Sampler::Clock {
            let cut_off = sampling.cut_off(&timeline, &running_by_cpu, births);
            let cpus = running_by_cpu.len() as u64;
            timeline.unplaced_kernel = sampling.unplaced_kernel(&timeline, &correction);
            timeline.claims = sampling.claims(&timeline, ticks, cpus, cut_off, &correction).into();
            kernel_callers::infer(&mut timeline, &self.waits, sampling.symbols);
        }
        if is_live {
            // Nothing is known in a gap, and the exit of a thread that ended in one has no time of its own.
            let later = Span::new(timeline.exit.unwrap_or(self.end), self.end);
            let gap = spans::overlapping(&self.lost_segments, later).first();
            correction.append_teardown(&mut timeline, gap.map_or(self.end, |gap| gap.start));
        }
        timeline.seen = if is_live { timeline.life } else { timeline.life_and_samples() };
        timeline
    }

    pub(super) fn comparable_cpu(&self) -> Option<ComparableCpu> {
        self.calibration.comparable_cpu
    }

    pub(super) fn cpus_used(&self) -> u32 {
        let busiest = self.running_by_cpu.values().copied().max().unwrap_or_default();
        self.running_by_cpu.values().filter(|time| time.times(STRAY_CPU) >= busiest).count() as u32
    }
}
