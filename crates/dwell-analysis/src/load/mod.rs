//! Builds each thread's timeline from events. Each step that goes beyond the records has its own file.

mod calibration;
mod claims;
mod ending;
mod epochs;
mod estimates;
mod imports;
mod kernel_callers;
mod latency;
mod losses;
mod major_faults;
mod skid;
mod stand_ins;
mod switches;
mod threads;
mod waits;
mod widths;

use dwell_format::{Definitions, EventKind, Events, FrameId, Holder, Nanos, Recording, Span};

use crate::blame::Bodies;
use crate::clock::Clock;
use crate::family::Family;
use crate::objects::Objects;
use crate::parallel;
use crate::profile::{Checks, Code, Profile, Readings};
use crate::symbols::Symbols;
use crate::timeline::CpuSample;
use crate::timelines::Timelines;
use estimates::Estimates;
use imports::Imports;
pub use imports::NoSuchEvent;
use switches::RawThread;
use waits::Waits;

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
    estimates: Estimates,
    waits: Waits,
    holders: Vec<Holder>,
    readings: Readings,
    imports: Imports,
    latest: Nanos,
}

impl Loader {
    pub fn new(definitions: &Definitions) -> Self {
        Self {
            threads: definitions.threads.iter().map(|_| RawThread::default()).collect(),
            estimates: Estimates::new(definitions),
            waits: Waits::default(),
            holders: Vec::new(),
            readings: Readings::default(),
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
    pub fn add(&mut self, mut events: Events) {
        self.estimates.add_switches(&mut events);
        for wakeup in events.wakeups {
            self.threads[wakeup.thread.index()].wakeups.push_back(wakeup);
        }
        for switch in events.carried_switches.iter().chain(&events.switches) {
            self.threads[switch.thread.index()].switch(switch);
            self.latest = self.latest.max(switch.time);
        }
        for wait in events.carried_waits.into_iter().chain(events.waits) {
            self.threads[wait.thread.index()].attach_wait(wait.time, self.waits.intern(wait));
        }
        for sample in events.samples {
            if let (Some(time), Some(thread), None) = (sample.time, sample.thread, sample.weight) {
                let timeline = &mut self.threads[thread.index()].timeline;
                let landed = FrameId::default();
                timeline.samples.push(CpuSample { time, stack: sample.stack, landed });
                timeline.sampled_resources.extend(sample.resource.map(|resource| (time, resource)));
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
        for visit in events.visits {
            self.threads[visit.thread.index()].timeline.visits.push(visit);
        }
        for row in events.waker_stacks {
            self.threads[row.waker.index()]
                .timeline
                .waker_stacks
                .push((row.woken, row.time, row.stack));
        }
        (events.carried_marks.into_iter().chain(events.marks))
            .for_each(|mark| self.threads[mark.thread.index()].timeline.marks.push(mark));
        events
            .faults
            .into_iter()
            .for_each(|fault| self.threads[fault.thread.index()].timeline.faults.push(fault));
        self.readings.io_counts.extend(events.io_counts);
        self.readings.transfers.extend(events.transfers);
        events.data_accesses.into_iter().for_each(|row| self.readings.data_accesses.push(row));
        self.readings.exact_samples.extend(events.exact_samples);
        self.holders.extend(events.holders);
        self.readings.memory_levels.extend(events.carried_memory_levels);
        self.readings.memory_levels.extend(events.memory_levels);
        self.readings.touches.extend(events.touches);
        self.readings.releases.extend(events.releases);
        self.readings.heap_levels.extend(events.carried_heap_levels);
        self.readings.heap_levels.extend(events.heap_levels);
    }

    /// `range` is what the chunks were read for.
    pub fn finish(
        mut self,
        Recording { mut definitions, end, is_cut }: Recording,
        range: Span,
        reading: Reading,
    ) -> Profile {
        self.estimates.restate_accounts(&mut definitions);
        let has_hidden = self.threads.iter().any(|raw| raw.was_hidden);
        if let Some(end) = ending::earlier_end(&definitions).filter(|_| !has_hidden) {
            definitions.outcome[0].end = end;
            self.threads
                .iter_mut()
                .for_each(|raw| raw.timeline.samples.retain(|sample| sample.time <= end));
        }
        let mut setup = definitions.setup.first().cloned().unwrap_or_default();
        let import = self.imports.finish(&definitions, &mut setup, &mut self.threads);
        // The model of skid is one of time.
        let has_skid = definitions
            .sampled_events
            .get(import.event as usize)
            .is_none_or(|event| !event.is_exact && event.kind != EventKind::Other);
        let corrects_skid = reading.corrects_skid && has_skid && !definitions.bodies.is_empty();
        let code = Code { bodies: Bodies::new(&definitions), has_skid, corrects_skid };
        let mut samples =
            Vec::from_iter(self.threads.iter_mut().map(|raw| &mut raw.timeline.samples[..]));
        parallel::map(&mut samples, |samples| {
            samples.iter_mut().for_each(|sample| sample.landed = definitions[sample.stack].frame)
        });
        if corrects_skid {
            skid::correct(&mut definitions, &code.bodies, &self.readings.exact_samples, samples);
        }

        let symbols = Symbols::new(&definitions, reading.inlined);
        let end = definitions.outcome.first().map_or(end, |outcome| outcome.end);
        let loaded_until = end.min(range.end.max(self.latest));
        let clock = Clock::new(setup.period, &definitions.clock_changes);
        let mut builder =
            threads::Builder::new(&definitions, &setup, &clock, &symbols, self.waits, end);
        let threads = builder.timelines(self.threads, loaded_until);
        let checks =
            Checks { is_cut, stops_early: false, comparable_cpu: builder.comparable_cpu() };
        let cpus_used = builder.cpus_used();
        let (objects, waits) =
            Objects::new(&definitions, &symbols, builder.waits.into_vec(), self.holders);
        let timelines = Timelines {
            family: Family::new(&definitions, &threads),
            start: setup.kept_length.map_or(Nanos::ZERO, |length| end - length),
            definitions,
            setup,
            clock,
            symbols,
            end,
            loaded_until,
            cpus_used,
            threads,
            waits,
            objects,
            housekeepers: Default::default(),
        };
        Profile::new(timelines, code, self.readings, import, checks)
    }
}
