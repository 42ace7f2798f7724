//! A loaded recording.

use std::sync::OnceLock;

use dwell_format::{
    Access, DataAccess, Definitions, ExactSample, HeapLevel, IoCount, MemoryLevel, Nanos, Outcome,
    Pid, ProcessId, ResourceId, SampledEvent, Sampler, Setup, StringId, ThreadId, Tid, Transfer,
};

use crate::blame::Bodies;
use crate::graph::family::Family;
use crate::graph::objects::{Objects, SeenWait};
use crate::graph::releases::Releases;
use crate::load::{Reading, Untimed};
use crate::phases::Phases;
use crate::symbols::Symbols;
use crate::table::Unit;
use crate::timeline::{Charge, Pause, Placeholder, Slice, Timeline};

const POLLING_ERROR: Nanos = Nanos::from_millis(4);
const MANY_SWITCHES: usize = 500;
const SHORT_SWITCH_INTERVAL: Nanos = Nanos::from_micros(200);

pub struct Profile {
    pub(crate) definitions: Definitions,
    pub(crate) setup: Setup,
    pub(crate) symbols: Symbols,
    pub(crate) bodies: Bodies,
    pub(crate) reading: Reading,
    /// Later than zero where only the end was kept.
    pub(crate) start: Nanos,
    pub(crate) end: Nanos,
    pub(crate) is_cut: bool,
    /// How many CPUs any thread ran on.
    pub(crate) cpus_used: u32,
    /// By `ThreadId`.
    pub(crate) threads: Vec<Timeline>,
    pub(crate) family: Family,
    pub(crate) waits: Vec<SeenWait>,
    pub(crate) objects: Objects,
    pub(crate) untimed_samples: Vec<Untimed>,
    /// Which of an import's events is shown.
    pub(crate) event: u32,
    /// Whether samples land after the instructions that they stand for.
    pub(crate) has_skid: bool,
    /// The ledger's CPU time for those threads that the kernel's own total covers.
    pub(crate) comparable_cpu: Option<Nanos>,
    pub(crate) memory_levels: Vec<MemoryLevel>,
    pub(crate) heap_levels: Vec<HeapLevel>,
    pub(crate) io_counts: Vec<IoCount>,
    pub(crate) transfers: Vec<Transfer>,
    pub(crate) data_accesses: Vec<DataAccess>,
    pub(crate) exact_samples: Vec<ExactSample>,
    pub(crate) phases: OnceLock<Phases>,
    pub(crate) releases: OnceLock<Releases>,
}

/// How a thread is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThreadLabel {
    pub pid: Pid,
    pub tid: Tid,
    pub process: String,
    pub thread: String,
    pub command_line: Option<String>,
}

impl Profile {
    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.definitions.outcome.first()
    }

    pub fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    pub fn symbols(&self) -> &Symbols {
        &self.symbols
    }

    pub fn text(&self, id: StringId) -> &str {
        self.definitions.text(id)
    }

    pub(crate) fn releases(&self) -> &Releases {
        self.releases.get_or_init(|| Releases::new(self))
    }

    pub fn corrects_skid(&self) -> bool {
        self.reading.corrects_skid && self.has_skid && !self.definitions.bodies.is_empty()
    }

    /// Otherwise it is an import.
    pub fn is_live(&self) -> bool {
        self.setup.access.is_some()
    }

    /// Whether its samples have times and threads.
    pub fn has_threads(&self) -> bool {
        self.is_live() || !self.threads.is_empty()
    }

    /// Whether it knows when threads ran and slept.
    pub fn has_switches(&self) -> bool {
        self.is_live() || self.setup.has_imported_switches
    }

    /// Whether its switches are worked out from totals, so that they cannot be counted.
    pub fn is_polled(&self) -> bool {
        self.setup.access == Some(Access::Basic)
    }

    /// How far a switch may lie from its true time.
    pub(crate) fn timing_error(&self) -> Nanos {
        if self.is_polled() { POLLING_ERROR } else { Nanos::ZERO }
    }

    /// The event of a perf.data that stands in the place of CPU time.
    pub fn event(&self) -> Option<&SampledEvent> {
        self.definitions.sampled_events.get(self.event as usize)
    }

    pub fn cpu_unit(&self) -> Unit {
        match self.is_live() || self.setup.sampler == Sampler::Clock {
            true => Unit::Nanoseconds,
            false => Unit::Count { decimals: self.setup.weight_decimals.min(18) },
        }
    }

    /// A name as folded stacks start with it.
    pub fn task_name(&self, name: Option<StringId>) -> &str {
        if self.has_threads() { self.name_or_unknown(name) } else { "[imported]" }
    }

    /// Whether threads left their CPUs so often that recording them is likely to have cost much.
    pub fn is_slowed_by_recording(&self) -> bool {
        !self.is_polled()
            && self.switches() >= MANY_SWITCHES
            && (self.end - self.start).scaled(1, self.switches() as u64) < SHORT_SWITCH_INTERVAL
    }

    pub(crate) fn switches(&self) -> usize {
        self.threads.iter().map(|thread| thread.pauses.len()).sum()
    }

    pub(crate) fn thread(&self, id: ThreadId) -> &Timeline {
        &self.threads[id.index()]
    }

    /// Only right if the recording was loaded from its start.
    pub(crate) fn phases(&self) -> &Phases {
        self.phases.get_or_init(|| Phases::new(self))
    }

    /// With its teardown. Absent for a process that outlived the recording.
    pub(crate) fn process_end(&self, process: ProcessId) -> Option<Nanos> {
        self.family.of(process).last.map(|last| self.thread(last).life.end)
    }

    pub(crate) fn wait_of(&self, pause: &Pause) -> Option<&SeenWait> {
        self.waits.get(pause.wait? as usize)
    }

    pub(crate) fn wait_stack(&self, pause: &Pause) -> Charge {
        self.wait_of(pause)
            .map_or(Charge::Missing(Placeholder::Unsampled), |wait| Charge::Stack(wait.stack))
    }

    pub(crate) fn slices<'a>(
        &'a self,
        thread: ThreadId,
        window: dwell_format::Span,
        visit: impl FnMut(Slice<'a>),
    ) {
        self.thread(thread).slices(window, |pause| self.wait_stack(pause), visit);
    }

    pub(crate) fn name_or_unknown(&self, name: Option<StringId>) -> &str {
        name.map_or("[unknown]", |name| self.text(name))
    }

    pub(crate) fn file_name(&self, file: ResourceId) -> &str {
        self.name_or_unknown(self.definitions[file].name)
    }

    pub(crate) fn label(&self, id: ThreadId, time: Nanos) -> ThreadLabel {
        let (thread, epoch) = (&self.definitions[id], self.thread(id).epoch_at(time));
        ThreadLabel {
            pid: self.definitions[thread.process].pid,
            tid: thread.tid,
            process: self.name_or_unknown(epoch.and_then(|epoch| epoch.process_name)).to_owned(),
            thread: self.name_or_unknown(epoch.and_then(|epoch| epoch.thread_name)).to_owned(),
            command_line: epoch
                .and_then(|epoch| epoch.command_line)
                .map(|text| self.text(text).to_owned()),
        }
    }
}
