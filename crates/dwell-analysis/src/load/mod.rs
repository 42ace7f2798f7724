//! Builds each thread's timeline from events. Each step that goes beyond the records has its own file.

mod calibration;
mod claims;
mod epochs;
mod imports;
mod latency;
mod losses;
mod major_faults;
mod skid;
mod stand_ins;
mod switches;

use dwell_format::{
    Access, DataAccess, Definitions, EventKind, Events, ExactSample, FrameId, HeapLevel, Holder,
    IoCount, LossKind, MemoryLevel, Nanos, Recording, Sampler, Span, Transfer, Wait,
};
use rustc_hash::FxHashMap;

use crate::blame::Bodies;
use crate::graph::family::Family;
use crate::graph::objects::Objects;
use crate::graph::wakers;
use crate::profile::Profile;
use crate::symbols::Symbols;
use crate::system_code;
use crate::timeline::{CpuSample, Timeline};
use calibration::Calibration;
use imports::Imports;
pub use imports::NoSuchEvent;
pub(crate) use imports::Untimed;
use switches::RawThread;

/// How samples are turned into functions and lines.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Without it, inlined calls count as their callers.
    pub inlined: bool,
    /// Without it, a sample has the line of the instruction that it landed on.
    pub corrects_skid: bool,
}

impl Reading {
    pub const FINE: Self = Self { inlined: true, corrects_skid: true };
    pub const COARSE: Self = Self { inlined: false, corrects_skid: false };
}

pub struct Loader {
    threads: Vec<RawThread>,
    waits: Vec<Wait>,
    holders: Vec<Holder>,
    memory_levels: Vec<MemoryLevel>,
    heap_levels: Vec<HeapLevel>,
    io_counts: Vec<IoCount>,
    transfers: Vec<Transfer>,
    data_accesses: Vec<DataAccess>,
    exact_samples: Vec<ExactSample>,
    imports: Imports,
    latest: Nanos,
}

impl Loader {
    pub fn new(definitions: &Definitions) -> Self {
        Self {
            threads: definitions.threads.iter().map(|_| RawThread::default()).collect(),
            waits: Vec::new(),
            holders: Vec::new(),
            memory_levels: Vec::new(),
            heap_levels: Vec::new(),
            io_counts: Vec::new(),
            transfers: Vec::new(),
            data_accesses: Vec::new(),
            exact_samples: Vec::new(),
            imports: Imports::default(),
            latest: Nanos::ZERO,
        }
    }

    /// Shows the samples of this event of a perf.data.
    pub fn choose_event(
        &mut self,
        definitions: &Definitions,
        name: &str,
    ) -> Result<(), NoSuchEvent> {
        self.imports.choose(definitions, name)
    }

    /// Takes the next chunk, whose ids must all be defined.
    pub fn add(&mut self, events: Events) {
        for wakeup in events.wakeups {
            self.threads[wakeup.thread.index()].wakeups.push_back(wakeup);
        }
        for switch in events.carried_switches.iter().chain(&events.switches) {
            self.threads[switch.thread.index()].switch(switch);
            self.latest = self.latest.max(switch.time);
        }
        for wait in events.carried_waits.into_iter().chain(events.waits) {
            self.threads[wait.thread.index()].attach_wait(wait.time, self.waits.len() as u32);
            self.waits.push(wait);
        }
        for sample in events.samples {
            if let (Some(time), Some(thread), None) = (sample.time, sample.thread, sample.weight) {
                self.threads[thread.index()].timeline.samples.push(CpuSample {
                    time,
                    stack: sample.stack,
                    landed: FrameId::default(),
                    resource: sample.resource,
                    weight: 0,
                });
                self.latest = self.latest.max(time);
            } else {
                self.imports.add(sample);
            }
        }
        events.ticks.iter().for_each(|tick| self.threads[tick.thread.index()].ticks += 1);
        events
            .delays
            .into_iter()
            .for_each(|delay| self.threads[delay.thread.index()].delays.push(delay));
        events
            .syscalls
            .into_iter()
            .for_each(|call| self.threads[call.thread.index()].timeline.syscalls.push(call));
        for row in events.waker_stacks {
            self.threads[row.waker.index()]
                .timeline
                .waker_stacks
                .push((row.woken, row.time, row.stack));
        }
        events
            .marks
            .into_iter()
            .for_each(|mark| self.threads[mark.thread.index()].timeline.marks.push(mark));
        events
            .faults
            .into_iter()
            .for_each(|fault| self.threads[fault.thread.index()].timeline.faults.push(fault));
        self.io_counts.extend(events.io_counts);
        self.transfers.extend(events.transfers);
        self.data_accesses.extend(events.data_accesses);
        self.exact_samples.extend(events.exact_samples);
        self.holders.extend(events.holders);
        self.memory_levels.extend(events.memory_levels);
        self.heap_levels.extend(events.heap_levels);
    }

    /// `range` is what the chunks were read for.
    pub fn finish(
        mut self,
        Recording { mut definitions, end, is_cut }: Recording,
        range: Span,
        reading: Reading,
    ) -> Profile {
        let mut setup = definitions.setup.first().cloned().unwrap_or_default();
        let (event, untimed_samples) =
            self.imports.finish(&definitions, &mut setup, &mut self.threads);
        // The model of skid is one of time.
        let has_skid = definitions
            .sampled_events
            .get(event as usize)
            .is_none_or(|event| !event.is_exact && event.kind != EventKind::Other);
        let end = definitions.outcome.first().map_or(end, |outcome| outcome.end);
        let loaded_until = end.min(range.end.max(self.latest));
        let bodies = Bodies::new(&definitions);
        let mut samples: Vec<&mut CpuSample> =
            self.threads.iter_mut().flat_map(|raw| &mut raw.timeline.samples).collect();
        samples.iter_mut().for_each(|sample| sample.landed = definitions[sample.stack].frame);
        if reading.corrects_skid && has_skid {
            skid::correct(&mut definitions, &bodies, &self.exact_samples, samples);
        }
        let symbols = Symbols::new(&definitions, reading.inlined);
        let mut calibration = Calibration::new(&definitions);
        let mut births: Vec<Vec<Nanos>> = vec![Vec::new(); definitions.threads.len()];
        for thread in &definitions.threads {
            thread.creator.inspect(|creator| births[creator.index()].push(thread.start));
        }
        let [lost_switches, lost_samples] = [LossKind::Scheduling, LossKind::Samples]
            .map(|kind| losses::windows(&definitions, kind));
        let is_switch = symbols
            .functions()
            .iter()
            .map(|function| function.is_kernel && function.name == system_code::SWITCH_FUNCTION);
        let is_in_switch = symbols.stacks_through(&is_switch.collect::<Vec<_>>());
        let sampling = claims::Sampling {
            setup: &setup,
            symbols: &symbols,
            lost: &lost_samples,
            is_in_switch,
        };

        let mut cpus: FxHashMap<u32, Nanos> = FxHashMap::default();
        let threads = self
            .threads
            .into_iter()
            .zip(epochs::of_all(&definitions, setup.access.is_none()))
            .zip(&definitions.threads);
        let threads = threads.enumerate().map(|(index, ((mut raw, epochs), thread))| {
            let correction = calibration.of(index);
            if setup.access == Some(Access::Basic) {
                raw.limit_exit(end);
            }
            raw.close(loaded_until);
            let RawThread { timeline, delays, ticks, running_by_cpu, .. } = raw;
            running_by_cpu.iter().for_each(|&(cpu, time)| *cpus.entry(cpu).or_default() += time);
            let mut timeline = Timeline {
                id: dwell_format::ThreadId(index as u32),
                process: thread.process,
                epochs,
                ..timeline
            };
            timeline.samples.sort_by_key(|sample| sample.time);
            timeline.other_samples.sort_by_key(|sample| sample.time);
            timeline.waker_stacks.sort_unstable();
            losses::mark_unknown(&mut timeline, &lost_switches);
            let unplaced =
                latency::place_wakeups(&mut timeline.pauses, &delays, correction.switch_cost);
            calibration.take_back_switch_cost(index, unplaced);
            timeline.faults.sort_by_key(|fault| fault.time);
            major_faults::attach(&mut timeline, &mut self.waits);
            stand_ins::assign(&mut timeline.pauses, &self.waits, definitions.threads.len());
            let cut_off = sampling.cut_off(&timeline, &running_by_cpu, &births[index]);
            if setup.access.is_some() || setup.sampler == Sampler::Clock {
                timeline.claims = sampling.claims(&timeline, ticks, cut_off, &correction);
            }
            calibration.of(index).append_teardown(&mut timeline, end);
            timeline.seen =
                if setup.access.is_some() { timeline.life } else { timeline.life_and_samples() };
            timeline
        });
        let threads: Vec<Timeline> = threads.collect();
        let (objects, waits) = Objects::new(&definitions, &symbols, self.waits, self.holders);
        // A command can start on one CPU before it is kept to another.
        let busiest = cpus.values().copied().max().unwrap_or_default();
        let mut profile = Profile {
            cpus_used: cpus.values().filter(|time| time.times(20) >= busiest).count() as u32,
            family: Family::new(&definitions, &threads),
            untimed_samples,
            event,
            has_skid,
            comparable_cpu: calibration.comparable_cpu,
            memory_levels: self.memory_levels,
            heap_levels: self.heap_levels,
            io_counts: self.io_counts,
            transfers: self.transfers,
            data_accesses: self.data_accesses,
            exact_samples: self.exact_samples,
            bodies,
            reading,
            phases: Default::default(),
            releases: Default::default(),
            definitions,
            start: setup.kept_length.map_or(Nanos::ZERO, |length| end - length),
            setup,
            symbols,
            end,
            is_cut,
            threads,
            waits,
            objects,
        };
        wakers::infer(&mut profile);
        profile
    }
}
