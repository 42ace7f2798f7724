//! Each run of a program: `dwell report processes`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_analysis::views::processes;
use dwell_analysis::{Needs, Selection as Analysis};
use dwell_format::Nanos;
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use super::limits::Limits;
use crate::wording::numbers::counted;
use crate::{Error, Report, Selection};

const SUMMARY_ROWS: usize = 10;
/// Many short runs with one label must not push the slowest single one out of sight.
const LAST_PLACE_OF_SLOWEST: usize = 2;

/// The programs that ran, with their time and memory.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Processes {
    /// One for each exec, and for each fork that ran without one. Parents come before their children.
    pub rows: Vec<ProcessRow>,
    /// The same by program, the most `own_ns` first.
    pub programs: Vec<Group>,
    /// What kept the run from going faster. Null under a filter, and for a single process.
    pub limits: Option<Limits>,
}

/// A process, from one exec to the next or to its end. Its times are those within the selection.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessRow {
    /// The kernel's number for the process.
    pub pid: u32,
    /// That of its parent, if that was recorded.
    pub parent: Option<u32>,
    /// How many of the rows it descends from. An exec descends from the program that it replaced.
    pub depth: usize,
    /// The name of the program.
    pub program: String,
    /// Its whole command line, quoted for a shell. Null if it ended before that could be read.
    pub command: Option<String>,
    /// A short name that tells it from other runs of the program, such as `cc1plus parser.cpp`.
    pub label: String,
    /// Whether it is a copy of its parent that executed nothing, as a subshell is.
    pub forked: bool,
    /// The moment at which it starts. The time from a fork to a prompt exec counts as the new program's.
    pub start_ns: u64,
    /// Its length.
    pub wall_ns: u64,
    /// Whether it ended within the recording.
    pub ended: bool,
    /// The part of its length in which it had no child, or its CPU time if that is more.
    pub own_ns: u64,
    /// Its threads' time on a CPU, without its children's.
    pub cpu_ns: u64,
    /// Its time on the critical path, without its children's. Null for a whole machine.
    pub path_ns: Option<u64>,
    /// The kernel's high-water mark of its resident memory, when last read. Null if it lived for under 20 ms.
    pub peak_rss_bytes: Option<u64>,
}

/// The runs of one program, or those with one label.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Group {
    /// The program or the label.
    pub name: String,
    /// How many runs there are, with the forks that executed nothing.
    pub count: u64,
    /// The start of the longest.
    pub start_ns: u64,
    /// Its length.
    pub longest_ns: u64,
    /// The sum of their lengths.
    pub wall_ns: u64,
    /// The same, without their waits for children.
    pub own_ns: u64,
    /// Their time on a CPU.
    pub cpu_ns: u64,
    /// Their time on the critical path. Null for a whole machine.
    pub path_ns: Option<u64>,
    /// The highest of their peaks of resident memory, if any was read.
    pub peak_rss_bytes: Option<u64>,
}

/// What a summary says of a build or a script.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Batch {
    /// The slowest few by label, or by program if they are under 20 ms. Parents that mostly wait are left out.
    /// The slowest single run is among the first three.
    pub steps: Vec<Group>,
    /// The few programs with the most `own_ns`.
    pub programs: Vec<Group>,
    /// What kept the run from going faster.
    pub limits: Limits,
}

impl Selection<'_> {
    /// Each run of a program, with its time and memory.
    pub fn processes(&self) -> Result<Report<Processes>, Error> {
        self.report("processes", Needs::Whole, |analysis| {
            let rows = processes::rows(analysis).map_err(Error::no_data)?;
            let programs = groups(rows.iter().map(|row| (row.program, row)));
            let limits = (rows.len() > 1).then(|| Limits::of(analysis)).flatten();
            let rows = Vec::from_iter(rows.iter().map(ProcessRow::of));
            let warnings = warnings(&rows, analysis);
            Ok((Processes { rows, programs, limits }, warnings))
        })
    }
}

fn warnings(rows: &[ProcessRow], analysis: &Analysis<'_>) -> Vec<String> {
    let unread = rows.iter().filter(|row| row.command.is_none() && !row.forked).count() as u64;
    let unread = (unread > 0).then(|| {
        let programs = counted(unread, "program", "programs");
        format!("{programs} ended before the command line could be read, and go by name alone.")
    });
    let estimated = analysis.profile().is_polled().then(|| {
        "At the `basic` level, starts and ends are right to a few milliseconds, and a briefer process can be missing.".to_owned()
    });
    unread.into_iter().chain(estimated).collect()
}

impl ProcessRow {
    fn of(row: &processes::ProcessRow<'_>) -> Self {
        Self {
            pid: row.pid.0,
            parent: row.parent.map(|parent| parent.0),
            depth: row.depth,
            program: row.program.to_owned(),
            command: row.command_line.map(str::to_owned),
            label: row.label.to_owned(),
            forked: row.is_fork,
            start_ns: row.span.start.0,
            wall_ns: row.span.length().0,
            ended: row.has_ended,
            own_ns: row.own.0,
            cpu_ns: row.cpu.0,
            path_ns: row.path.map(|time| time.0),
            peak_rss_bytes: row.peak_resident,
        }
    }
}

impl Batch {
    pub(super) fn of(analysis: &Analysis<'_>) -> Option<Self> {
        let rows =
            processes::rows(analysis).ok().filter(|rows| processes::is_batch(analysis, rows))?;
        let working = rows.iter().filter(|row| row.is_step());
        let slowest = working.clone().max_by_key(|row| row.own)?.step_name();
        let mut steps = groups(working.map(|row| (row.step_name(), row)));
        let position = steps.iter().position(|step| step.name == slowest)?;
        steps[position.min(LAST_PLACE_OF_SLOWEST)..=position].rotate_right(1);
        let mut programs = groups(rows.iter().map(|row| (row.program, row)));
        steps.truncate(SUMMARY_ROWS);
        programs.truncate(SUMMARY_ROWS);
        Some(Self { steps, programs, limits: Limits::of(analysis)? })
    }
}

fn groups<'a>(rows: impl Iterator<Item = (&'a str, &'a processes::ProcessRow<'a>)>) -> Vec<Group> {
    let mut groups = BTreeMap::<&str, Group>::new();
    let add = |sum: u64, time: Nanos| sum.saturating_add(time.0);
    for (name, row) in rows {
        let group = groups.entry(name).or_default();
        if row.span.length().0 >= group.longest_ns {
            (group.start_ns, group.longest_ns) = (row.span.start.0, row.span.length().0);
        }
        group.count += 1;
        group.wall_ns = add(group.wall_ns, row.span.length());
        group.own_ns = add(group.own_ns, row.own);
        group.cpu_ns = add(group.cpu_ns, row.cpu);
        group.path_ns = row.path.map(|time| add(group.path_ns.unwrap_or(0), time));
        group.peak_rss_bytes = group.peak_rss_bytes.max(row.peak_resident);
    }
    let named = |(name, group): (&str, Group)| Group { name: name.to_owned(), ..group };
    let mut groups = Vec::from_iter(groups.into_iter().map(named));
    sort_by_key(&mut groups, |group| Reverse(group.own_ns));
    groups
}
