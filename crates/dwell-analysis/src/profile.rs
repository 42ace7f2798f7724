//! A loaded recording: its timelines, and the later stages, each built from those when it is first asked for.

use std::sync::OnceLock;

use dwell_format::{
    ExactSample, HeapLevel, IoCount, MemoryLevel, Nanos, Release, SampledEvent, Sampler, StackId,
    StringId, ThreadId, Touch, Transfer,
};
use rustc_hash::FxHashMap;

use crate::blame::Bodies;
use crate::collectors;
use crate::data_accesses::DataAccesses;
use crate::executions::Executions;
use crate::graph::{Edge, WaitGraph};
use crate::jobs::{self, Pool};
use crate::pause::Pause;
use crate::phases::Phases;
use crate::symbols::StackSet;
use crate::timelines::{ThreadLabel, Timelines};
use crate::turns::{self, ServingLoop};
use crate::unit::Unit;

pub struct Profile {
    timelines: Timelines,
    pub(crate) code: Code,
    pub(crate) readings: Readings,
    pub(crate) import: Import,
    pub(crate) checks: Checks,
    phases: OnceLock<Phases>,
    graph: OnceLock<WaitGraph>,
    executions: OnceLock<Executions>,
    pools: OnceLock<Vec<Pool>>,
    serving_loops: OnceLock<Vec<ServingLoop>>,
    calls_slept_in: OnceLock<FxHashMap<StackId, Option<StringId>>>,
    collecting: StackSet,
    awaiting_collection: StackSet,
    /// From the first walk of the whole critical path, the latest first.
    pub(crate) waypoints: OnceLock<Vec<Waypoint>>,
}

/// The state of that walk at one moment. A walk for a range resumes there, and need not come all the way from the exit.
#[derive(Clone, Copy)]
pub(crate) struct Waypoint {
    pub(crate) thread: ThreadId,
    pub(crate) time: Nanos,
    pub(crate) is_inferred: bool,
    pub(crate) is_joined: bool,
    pub(crate) instant_crossings: u32,
    pub(crate) latest_sleep: Nanos,
    pub(crate) rival: Option<(ThreadId, Nanos)>,
}

pub(crate) struct Code {
    pub(crate) bodies: Bodies,
    /// Whether samples land after the instructions that they stand for, and whether they were moved back.
    pub(crate) has_skid: bool,
    pub(crate) corrects_skid: bool,
}

/// The rows that views read as they were recorded.
#[derive(Default)]
pub(crate) struct Readings {
    pub(crate) memory_levels: Vec<MemoryLevel>,
    pub(crate) touches: Vec<Touch>,
    pub(crate) releases: Vec<Release>,
    pub(crate) heap_levels: Vec<HeapLevel>,
    pub(crate) io_counts: Vec<IoCount>,
    pub(crate) transfers: Vec<Transfer>,
    pub(crate) data_accesses: DataAccesses,
    pub(crate) exact_samples: Vec<ExactSample>,
}

/// Empty for a live recording.
pub(crate) struct Import {
    /// Which of its events is shown.
    pub(crate) event: u32,
    pub(crate) untimed: Vec<Untimed>,
}

/// Samples without a time or a thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Untimed {
    pub(crate) event: u32,
    pub(crate) stack: StackId,
    pub(crate) weight: u64,
    pub(crate) count: u64,
}

/// What says how far the timelines can be trusted.
pub(crate) struct Checks {
    pub(crate) is_cut: bool,
    /// Whether it answers for waits although later events were not loaded.
    pub(crate) stops_early: bool,
    /// The ledger's CPU time for those threads that the kernel's own total covers.
    pub(crate) comparable_cpu: Option<ComparableCpu>,
}

#[derive(Clone, Copy, Debug)]
pub struct ComparableCpu {
    /// From the switch records and the scheduler's figure for each thread.
    pub measured: Nanos,
    /// Taken from what that leaves of the kernel's total, and charged to `[exit]`.
    pub assumed_teardown: Nanos,
}

impl std::ops::Deref for Profile {
    type Target = Timelines;

    fn deref(&self) -> &Timelines {
        &self.timelines
    }
}

impl Profile {
    pub(crate) fn new(
        timelines: Timelines,
        code: Code,
        readings: Readings,
        import: Import,
        checks: Checks,
    ) -> Self {
        Self {
            timelines,
            code,
            readings,
            import,
            checks,
            phases: OnceLock::new(),
            graph: OnceLock::new(),
            executions: OnceLock::new(),
            pools: OnceLock::new(),
            serving_loops: OnceLock::new(),
            calls_slept_in: OnceLock::new(),
            collecting: StackSet::default(),
            awaiting_collection: StackSet::default(),
            waypoints: OnceLock::new(),
        }
    }

    pub(crate) fn awaits_collection(&self, stack: StackId) -> bool {
        self.awaiting_collection.has(&self.symbols, stack, collectors::awaits)
    }

    pub(crate) fn is_collecting(&self, stack: StackId) -> bool {
        self.collecting.has(&self.symbols, stack, collectors::collects)
    }

    pub(crate) fn graph(&self) -> &WaitGraph {
        self.graph.get_or_init(|| WaitGraph::new(&self.timelines, &self.code.bodies))
    }

    /// `pause` must be the one in the thread's timeline, and no copy of it.
    pub(crate) fn edge(&self, thread: ThreadId, pause: &Pause) -> Edge {
        self.graph().edges.of(self.thread(thread), pause)
    }

    /// The system call of the sleeps with this stack, if they agree on one.
    pub(crate) fn call_slept_in(&self, stack: StackId) -> Option<StringId> {
        let calls = self.calls_slept_in.get_or_init(|| {
            let mut calls = FxHashMap::default();
            for wait in &self.waits {
                calls
                    .entry(wait.stack)
                    .or_insert(wait.call)
                    .take_if(|call| Some(*call) != wait.call);
            }
            calls
        });
        *calls.get(&stack)?
    }

    /// Only right if the recording was loaded from its start or from a checkpoint.
    pub(crate) fn phases(&self) -> &Phases {
        self.phases.get_or_init(|| Phases::new(&self.timelines))
    }

    pub(crate) fn executions(&self) -> &Executions {
        self.executions.get_or_init(|| Executions::new(&self.timelines))
    }

    pub(crate) fn execution_at(&self, thread: ThreadId, time: Nanos) -> Option<usize> {
        let thread = &self.definitions[thread];
        self.executions().at(thread.process, time.max(thread.start))
    }

    /// Only right if the whole recording was loaded.
    pub(crate) fn pools(&self) -> &[Pool] {
        self.pools.get_or_init(|| jobs::pools(&self.timelines, self.executions()))
    }

    pub(crate) fn serving_loops(&self) -> &[ServingLoop] {
        self.serving_loops.get_or_init(|| turns::loops(&self.timelines))
    }

    pub(crate) fn label(&self, id: ThreadId, time: Nanos) -> ThreadLabel {
        let (thread, epoch) = (&self.definitions[id], self.thread(id).epoch_at(time));
        let process = self.name_or_unknown(epoch.and_then(|epoch| epoch.process_name));
        let execution = self.is_live().then(|| self.execution_at(id, time)).flatten();
        ThreadLabel {
            process_id: thread.process,
            pid: self.definitions[thread.process].pid,
            tid: thread.tid,
            process: process.to_owned(),
            label: execution.map_or(process, |at| &self.executions()[at].label).to_owned(),
            thread: self.name_or_unknown(epoch.and_then(|epoch| epoch.thread_name)).to_owned(),
            command_line: epoch
                .and_then(|epoch| epoch.command_line)
                .map(|text| self.text(text).to_owned()),
        }
    }

    /// Has every answer say that waits were followed only as far as the events were loaded.
    pub fn note_early_stop(&mut self) {
        self.checks.stops_early = self.loaded_until < self.end;
    }

    /// A busy thread must stay in one call for this long for its samples to show that.
    pub fn shortest_seen_run(&self) -> Nanos {
        let periods = self.definitions.clock_changes.iter().map(|change| change.period);
        periods.fold(self.setup.period, Nanos::max).times(4)
    }

    pub fn corrects_skid(&self) -> bool {
        self.code.corrects_skid
    }

    /// The event of a perf.data that stands in the place of CPU time.
    pub fn event(&self) -> Option<&SampledEvent> {
        self.definitions.sampled_events.get(self.import.event as usize)
    }

    /// The event that a live recording sampled beside its clock.
    pub fn chosen_event(&self) -> Option<&SampledEvent> {
        self.definitions.sampled_events.first().filter(|_| self.is_live())
    }

    pub fn cpu_unit(&self) -> Unit {
        match self.is_live() || self.setup.sampler == Sampler::Clock {
            true => Unit::Nanoseconds,
            false => Unit::Count { decimals: self.setup.weight_decimals.min(18) },
        }
    }
}
