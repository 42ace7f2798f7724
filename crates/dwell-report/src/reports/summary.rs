//! Where the time went, and how complete the data is: `dwell report summary`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use dwell_analysis::findings::Findings;
use dwell_analysis::parallel;
use dwell_analysis::recording_cost::RecordingCost;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::views::stalls::Paths;
use dwell_analysis::views::{ledger, memory, path, phases, threads};
use dwell_analysis::{Needs, Selection as Analysis};
use dwell_format::{Access, Ending, Nanos, Sampler};
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use super::calls::{self, CountedCalls};
use super::findings::{self, Coverage, Finding};
use super::imported::Import;
use super::kinds::InstructionKinds;
use super::ledger::Ledger;
use super::path::{CauseRow, Doubt};
use super::processes::Batch;
use super::stacks::Stacks;
use super::stalls::Stalls;
use super::waits::{self, Wait};
use super::what_if::{self, Advice};
use crate::wording::{notes, words};
use crate::{Error, Metric, Options, Report, Selection, Weight, keys};

const PLACES: usize = 3;
const STALLS: usize = 100;

/// Where the elapsed time went.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Summary {
    /// What was recorded.
    pub command: String,
    /// When the recording started, by the wall clock, if it says.
    pub started_unix_ns: Option<u64>,
    /// The selected elapsed time. Null for stacks that were imported without times.
    pub wall_ns: Option<u64>,
    /// The first selected moment.
    pub start_ns: u64,
    /// The access level: `basic`, `user` or `full`. Null for an import.
    pub access: Option<&'static str>,
    /// What the recording covers.
    pub scope: Scope,
    /// The command's exit status, if it was seen to exit.
    pub exit_code: Option<u32>,
    /// The signal that killed it.
    pub signal: Option<u32>,
    /// The CPU time, or an import's total weight.
    #[serde(flatten, with = "keys::Cpu")]
    pub cpu: Weight,
    /// What all threads' time was spent on. An import without switches has none.
    #[serde(with = "keys::OrNulls::<Ledger>")]
    pub ledger: Option<Ledger>,
    /// The slow steps of a build or a script. Null if the run is mostly one program, and under a filter.
    pub batch: Option<Batch>,
    /// The load and the stalls of a server. Null for a program that has an elapsed time to shorten.
    pub service: Option<Stalls>,
    /// The causes that stand out, the costliest first.
    pub findings: Vec<Finding>,
    /// Which kinds of finding were looked for.
    #[serde(flatten)]
    pub coverage: Coverage,
    /// What halving each candidate would gain, the most first. Null if it was not worked out.
    pub best_changes: Option<Vec<Advice>>,
    /// The critical path by cause, the largest first. Null for an import.
    pub path: Option<Vec<CauseRow>>,
    /// What may be wrong with the path.
    #[serde(flatten)]
    pub doubt: Option<Doubt>,
    /// The functions of `record --count-calls`.
    pub calls: Vec<CountedCalls>,
    /// How complete the data is.
    #[serde(flatten)]
    pub data: DataQuality,
    /// Only for a `perf.data`.
    #[serde(flatten)]
    pub import: Option<Import>,
    /// False for an import, and for a whole machine unless a process is selected. Not in the JSON.
    #[serde(skip)]
    pub has_path: bool,
    /// The sleep on the path that was never seen, and has the stack and cause of a like one. Not in the JSON.
    #[serde(skip)]
    pub path_inferred_sleep_ns: u64,
    /// How many threads of a live recording are selected. Not in the JSON.
    #[serde(skip)]
    pub threads: usize,
    /// How many processes those belong to. Not in the JSON.
    #[serde(skip)]
    pub processes: usize,
    /// Those processes under their threads' last names, the busiest first. Not in the JSON.
    #[serde(skip)]
    pub programs: Vec<Program>,
    /// Only for the whole of a live recording. Not in the JSON.
    #[serde(skip)]
    pub extras: Option<Extras>,
    /// The functions with the most CPU time. Not in the JSON.
    #[serde(skip)]
    pub top_code: Option<Stacks>,
    /// The name of the event of `record -e`, and the functions with most of it. Not in the JSON.
    #[serde(skip)]
    pub top_events: Option<(String, Stacks)>,
    /// The CPU time by the kind of instruction, without its rows. Not in the JSON.
    #[serde(skip)]
    pub instruction_kinds: Option<InstructionKinds>,
    /// Where threads slept: the longest first, and idle waits last. Not in the JSON.
    #[serde(skip)]
    pub top_waits: Vec<Wait>,
}

/// What a recording covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Scope {
    /// A command that dwell started, with its children.
    Command,
    /// Processes that were already running.
    Attached,
    /// The whole machine.
    Machine,
}

/// How far a recording can be trusted.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct DataQuality {
    /// How many samples are selected.
    pub samples: u64,
    /// What took them: `clock` or `cycles`.
    pub sampler: Option<&'static str>,
    /// The time between a thread's samples at the start.
    pub period_ns: Option<u64>,
    /// The longest that this became, to spare the program.
    pub longest_period_ns: Option<u64>,
    /// The share of the CPU time in which the period was longer than at the start.
    pub sampled_sparsely: f64,
    /// How many records were dropped.
    /// It is null too where only a segment was lost, since nobody knows how many records that had.
    pub lost: Option<u64>,
    /// Whether the file ends before its writer finished it.
    pub cut_short: bool,
    /// The share of the samples whose stack reaches its thread's entry.
    pub complete_stacks: Option<f64>,
    /// The samples by why their stack ends where it does, such as `entry` or `no-unwind-info`.
    pub stack_endings: BTreeMap<&'static str, u64>,
    /// The share of the time asleep that has a whole stack.
    pub complete_blocked: Option<f64>,
    /// The share of the time asleep that took its stack from a like sleep.
    pub inferred_blocked: Option<f64>,
    /// An estimate of the time that recording added.
    pub recording_cost_ns: Option<u64>,
    /// The kernel's own CPU time for the command and the children that it waited for. Null under a filter.
    pub kernel_counted_cpu_ns: Option<u64>,
    /// The ledger's figure for the same processes.
    pub measured_cpu_ns: Option<u64>,
    /// The part of the difference that is then charged to `[exit]`.
    pub assumed_exit_ns: Option<u64>,
    /// How many samples have a whole stack only by inference. Not in the JSON.
    #[serde(skip)]
    pub inferred_stacks: u64,
    /// Whether wake-ups were recorded, and not inferred. Not in the JSON.
    #[serde(skip)]
    pub has_exact_wakeups: bool,
}

/// A process's CPU time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// The kernel's number for the process.
    pub pid: u32,
    /// Its label.
    pub name: String,
    /// Its threads' time on a CPU.
    pub cpu_ns: u64,
}

/// The memory and the phases of a whole run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Extras {
    /// The most resident memory that was read, or that the kernel counted.
    pub peak_resident_bytes: Option<u64>,
    /// The most live heap bytes, if the heap was recorded.
    pub peak_heap_bytes: Option<u64>,
    /// How many allocations there were.
    pub allocs: Option<u64>,
    /// Whether the last two are estimates.
    pub is_heap_sampled: bool,
    /// The name and the nanoseconds of each outermost phase, the longest first.
    pub phases: Vec<(String, u64)>,
}

pub(crate) enum Depth<'a> {
    Overview,
    /// Also a build's steps and a server's stalls.
    Opening,
    Whole(&'a Options),
}

impl Selection<'_> {
    /// Where the time went, and how complete the data is. The options are for the top code.
    pub fn summary(&self, options: &Options) -> Result<Report<Summary>, Error> {
        self.summary_to(Depth::Whole(options))
    }

    pub(crate) fn summary_to(&self, depth: Depth<'_>) -> Result<Report<Summary>, Error> {
        self.report("summary", Needs::Findings, |analysis| {
            let profile = analysis.profile();
            let follow_path = || {
                let found = dwell_analysis::findings::findings(analysis).unwrap_or_default();
                (found, path::path(analysis, PLACES).ok())
            };
            let is_whole = matches!(depth, Depth::Whole(_));
            let has_opening = !matches!(depth, Depth::Overview);
            let sum_up = || {
                let waits = (is_whole && profile.is_live()).then(|| waits::places(analysis));
                let batch = has_opening.then(|| Batch::of(analysis)).flatten();
                (Metric::CPU.table(analysis), DataQuality::of(analysis), waits, batch)
            };
            let ((found, path), (cpu, data, waits, batch)) = parallel::join(follow_path, sum_up);
            let cpu = cpu?;
            let total = Weight::new(cpu.total().total, cpu.unit);
            let mut summary = self.overview(analysis, total, found, path, data)?;
            let is_service = summary.coverage.is_service;
            summary.batch = batch.filter(|_| !is_service);
            summary.service = (is_service && has_opening)
                .then(|| Stalls::of(analysis, self, STALLS, None, Paths::All))
                .transpose()?;
            summary.top_waits = waits.transpose()?.unwrap_or_default();
            if let Depth::Whole(options) = depth {
                summary.top_code = Some(Stacks::of(Metric::CPU, &cpu, options)?);
                drop(cpu);
                if let Some(event) = profile.chosen_event() {
                    summary.top_events = Some((
                        event.name.clone(),
                        Stacks::of(Metric::EVENTS, &Metric::EVENTS.table(analysis)?, options)?,
                    ));
                }
                summary.best_changes =
                    if is_service { Some(Vec::new()) } else { what_if::best_changes(analysis) };
                summary.calls = calls::counted(analysis);
                if profile.is_live() {
                    summary.extras =
                        analysis.is_whole().then(|| Extras::of(analysis)).transpose()?;
                    summary.instruction_kinds = InstructionKinds::of(analysis, 0).ok();
                }
            }
            let doubts = summary.doubt.iter().flat_map(|doubt| doubt.warnings.iter().cloned());
            let of_service = summary.service.iter().flat_map(|stalls| stalls.warnings(analysis));
            let warnings =
                doubts.chain(of_service).chain(notes::recording_cost(analysis)).collect();
            Ok((summary, warnings))
        })
    }

    fn overview(
        &self,
        analysis: &Analysis<'_>,
        cpu: Weight,
        found: Findings,
        path: Option<path::Path>,
        data: DataQuality,
    ) -> Result<Summary, Error> {
        let profile = analysis.profile();
        let (setup, outcome) = (profile.setup(), profile.outcome());
        let (findings, coverage) = findings::described(found, analysis, self);
        let threads = profile.is_live().then(|| threads::rows(analysis)).transpose();
        let threads = threads.map_err(Error::no_data)?.unwrap_or_default();
        Ok(Summary {
            command: setup.command.clone(),
            started_unix_ns: profile.definitions().started_unix_nanos(),
            wall_ns: profile.has_threads().then(|| analysis.elapsed().0),
            start_ns: analysis.extent().start.0,
            access: setup.access.map(Access::name),
            scope: match setup.scope {
                dwell_format::Scope::Command => Scope::Command,
                dwell_format::Scope::Attached => Scope::Attached,
                dwell_format::Scope::Machine => Scope::Machine,
            },
            exit_code: outcome.and_then(|outcome| outcome.exit_code),
            signal: outcome.and_then(|outcome| outcome.signal),
            cpu,
            ledger: ledger::Ledger::of(analysis).ok().map(|ledger| Ledger::of(&ledger, profile)),
            batch: None,
            service: None,
            findings,
            coverage,
            best_changes: None,
            doubt: path.as_ref().map(Doubt::of),
            path_inferred_sleep_ns: path.as_ref().map_or(0, |path| path.borrowed.0),
            path: path.map(|path| path.causes.into_iter().map(CauseRow::of).collect()),
            calls: Vec::new(),
            data,
            import: Import::of(analysis),
            has_path: analysis.has_path(),
            threads: threads.len(),
            processes: BTreeSet::from_iter(threads.iter().map(|row| row.label.process_id)).len(),
            programs: programs(threads),
            extras: None,
            top_code: None,
            top_events: None,
            instruction_kinds: None,
            top_waits: Vec::new(),
        })
    }
}

fn programs(threads: Vec<threads::ThreadRow>) -> Vec<Program> {
    let mut sums: BTreeMap<_, Nanos> = BTreeMap::new();
    for threads::ThreadRow { label, ledger, .. } in threads {
        *sums.entry((label.pid.0, label.label, label.process_id)).or_default() += ledger.cpu();
    }
    let mut programs = Vec::from_iter(sums.into_iter().map(|((pid, name, _), cpu)| Program {
        pid,
        name,
        cpu_ns: cpu.0,
    }));
    sort_by_key(&mut programs, |program| Reverse(program.cpu_ns));
    programs
}

impl DataQuality {
    fn of(analysis: &Analysis<'_>) -> Self {
        let (profile, quality) = (analysis.profile(), Quality::of(analysis));
        let setup = profile.setup();
        let sampler = match setup.sampler {
            Sampler::Clock => Some("clock"),
            Sampler::Cycles => Some("cycles"),
            Sampler::None => None,
        };
        let (longest_period, sampled_sparsely) =
            quality.slower_clock.unwrap_or((setup.period, 0.0));
        let of_blocked =
            |time: Nanos| (quality.blocked > Nanos::ZERO).then(|| time.share_of(quality.blocked));
        let endings =
            quality.endings.iter().map(|&(ending, count)| (words::ending(ending).key, count));
        Self {
            samples: quality.samples,
            sampler,
            period_ns: sampler.map(|_| setup.period.0),
            longest_period_ns: sampler.map(|_| longest_period.0),
            sampled_sparsely,
            lost: Some(quality.lost()).filter(|&lost| {
                profile.has_threads() && (lost > 0 || quality.lost_time == Nanos::ZERO)
            }),
            cut_short: quality.is_cut,
            complete_stacks: quality.complete_stacks(),
            stack_endings: endings.collect(),
            complete_blocked: of_blocked(quality.blocked_complete),
            inferred_blocked: of_blocked(quality.blocked_inferred),
            recording_cost_ns: profile.is_live().then(|| RecordingCost::of(analysis).time.0),
            kernel_counted_cpu_ns: quality.cpu_check.map(|(_, kernel)| kernel.0),
            measured_cpu_ns: quality.cpu_check.map(|(ledger, _)| ledger.measured.0),
            assumed_exit_ns: quality.cpu_check.map(|(ledger, _)| ledger.assumed_teardown.0),
            inferred_stacks: quality.samples_ending(|ending| {
                matches!(ending, Ending::EntryFromLiveMemory | Ending::EntryBySearch)
            }),
            has_exact_wakeups: setup.exact_wakeups,
        }
    }
}

impl Extras {
    fn of(analysis: &Analysis<'_>) -> Result<Self, Error> {
        let memory = memory::memory(analysis).map_err(Error::no_data)?;
        let phases = phases::outermost(analysis.profile()).into_iter();
        Ok(Self {
            peak_resident_bytes: memory
                .peak
                .map(|peak| peak.levels.resident().max(memory.high_water.unwrap_or(0))),
            peak_heap_bytes: memory.peak_heap,
            allocs: memory::allocations(analysis),
            is_heap_sampled: analysis.profile().setup().heap_interval > Some(0),
            phases: phases.map(|(name, time)| (name.to_owned(), time.0)).collect(),
        })
    }
}
