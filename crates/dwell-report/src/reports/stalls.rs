//! A server's load and its longest turns: `dwell report stalls`.

use std::time::Duration;

use dwell_analysis::views::service;
use dwell_analysis::views::stalls::{self, Paths};
use dwell_analysis::{Needs, Selection as Analysis};
use dwell_format::Nanos;
use schemars::JsonSchema;
use serde::Serialize;

use super::path::{Cause, Chapter, ChapterPart};
use crate::wording::numbers::{count, duration, percent};
use crate::wording::words;
use crate::{Error, Place, Report, Selection, Term, Thread};

/// Of the CPU time.
const NOTABLY_OUTSIDE: f64 = 0.2;
/// Of a loop's busy time.
const NOTABLY_BLURRED: f64 = 0.1;

/// The units of work of a server's threads, and the longest of them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stalls {
    /// The longest first, and at most 1,000. A summary has at most 100.
    pub rows: Vec<Stall>,
    /// How many stalls there were in all.
    pub count: usize,
    /// The rows with one cause and function, the group with the most time first.
    pub groups: Vec<StallGroup>,
    /// The threads that share an idle point, the busiest first.
    pub loops: Vec<Loop>,
    /// The selected elapsed time. Not in the JSON.
    #[serde(skip)]
    pub elapsed_ns: u64,
    /// How many CPUs it could use. Not in the JSON.
    #[serde(skip)]
    pub cpus: u32,
    /// Equal parts of the run, each as its start, its end and the CPU time in it. Not in the JSON.
    #[serde(skip)]
    pub cpu_use: Vec<[u64; 3]>,
}

/// One turn that took many times as long as its loop's median.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stall {
    /// Whose turn it was.
    #[serde(flatten)]
    pub thread: Thread,
    /// The moment at which it began.
    pub start_ns: u64,
    /// The same by the wall clock, if the recording says.
    pub start_unix_ns: Option<u64>,
    /// How long it took.
    pub length_ns: u64,
    /// How far each of its ends may be off. Zero where each is at a switch or a seen visit, and it has no other reading.
    pub resolution_ns: u64,
    /// False where it may be several turns, with no sleep between them or only unseen ones.
    pub single_turn: bool,
    /// Whether most of it, or else its part `at_least_ns`, was seen to be one turn. Otherwise that is inferred, and turns of
    /// one kind that follow each other at once would look the same.
    pub observed: bool,
    /// Where it may be several turns: its longest part that is one, if that is known.
    pub at_least_ns: Option<u64>,
    /// Present where a sleep too brief to be seen parts it from more of the same call. If all were one turn, it took this.
    pub at_most_ns: Option<u64>,
    /// Whether it began before the recording, or went on after. It was then longer.
    pub cut: bool,
    /// What the thread itself mostly did or waited for.
    #[serde(flatten)]
    pub cause: Cause,
    /// The part of the stall that has that cause.
    pub cause_ns: u64,
    /// The innermost function that has nearly all of that.
    #[serde(flatten)]
    pub place: Place,
    /// Whether that function was not seen, and is known from the birth of a child.
    pub inferred_function: bool,
    /// The file or object that it waited on.
    pub resource: Option<String>,
    /// The largest few parts of its own path, the largest first. That follows other threads while it waited for them.
    pub path: Vec<ChapterPart>,
    /// The other thread that has most of that path.
    pub waited_for: Option<Thread>,
    /// The dwell command that shows its whole critical path, quoted for a shell.
    pub command: String,
}

/// How sure a turn's length is. A stall has the same fields.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Certainty {
    /// False where it may be several turns.
    pub single_turn: bool,
    /// Whether most of it, or else its longest part that is one turn, was seen to be one. Otherwise that is inferred.
    pub observed: bool,
    /// Whether it began before the recording, or went on after.
    pub cut: bool,
    /// Its length with the same call beyond the unseen sleeps beside it, if there are such.
    pub at_most_ns: Option<u64>,
}

/// Stalls with one cause.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct StallGroup {
    /// Their positions among the rows, the longest first.
    pub rows: Vec<usize>,
    /// Their lengths together.
    pub total_ns: u64,
}

/// The threads that wait for work at one place, and their turns.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Loop {
    /// The first of its threads.
    #[serde(flatten)]
    pub thread: Thread,
    /// How many there are.
    pub threads: usize,
    /// The kind of wait at its idle point.
    pub cause: Term,
    /// The system call of that wait.
    pub call: Option<String>,
    /// Where its idle point is.
    #[serde(flatten)]
    pub place: Place,
    /// How many turns were seen. Those that follow each other without a sleep count as one.
    pub turns: usize,
    /// Their median length.
    pub p50_ns: u64,
    /// Their 90th percentile.
    pub p90_ns: u64,
    /// Their 99th percentile.
    pub p99_ns: u64,
    /// The longest.
    pub max_ns: u64,
    /// How sure that is. Absent under 2 ms, where a turn is not looked into.
    pub max_certainty: Option<Certainty>,
    /// Its threads' time away from the idle point.
    pub busy_ns: u64,
    /// The part of that in which turns could not be told apart.
    pub blurred_ns: u64,
    /// Its threads' selected time. Where each serves one connection, at least the elapsed time.
    pub lifetime_ns: u64,
}

impl Selection<'_> {
    /// The turns of the threads that wait for work, and the longest of them.
    pub fn stalls(&self) -> Result<Report<Stalls>, Error> {
        self.long_turns(None, Paths::All)
    }

    /// The same, with every turn of this length or more for a stall.
    pub fn stalls_from(&self, least: Duration) -> Result<Report<Stalls>, Error> {
        self.long_turns(Some(least.into()), Paths::All)
    }

    pub(crate) fn long_turns(
        &self,
        least: Option<Nanos>,
        paths: Paths,
    ) -> Result<Report<Stalls>, Error> {
        self.report("stalls", Needs::Rest, |analysis| {
            let stalls = Stalls::of(analysis, self, stalls::MOST_STALLS, least, paths)?;
            let warnings = stalls.warnings(analysis);
            Ok((stalls, warnings))
        })
    }
}

impl Stalls {
    pub(super) fn of(
        analysis: &Analysis<'_>,
        selection: &Selection<'_>,
        most: usize,
        least: Option<Nanos>,
        paths: Paths,
    ) -> Result<Self, Error> {
        let stalls::Stalls { rows, count, groups } =
            stalls::stalls(analysis, most, least, paths).map_err(Error::no_data)?;
        let started = analysis.profile().definitions().started_unix_nanos();
        let rows = Vec::from_iter(rows.into_iter().map(|row| Stall::of(row, started, selection)));
        let group = |members: Vec<usize>| StallGroup {
            total_ns: members.iter().map(|&at| Nanos(rows[at].length_ns)).sum::<Nanos>().0,
            rows: members,
        };
        let (cpus, intervals) = service::cpu_use(analysis);
        Ok(Self {
            groups: groups.into_iter().map(group).collect(),
            rows,
            count,
            loops: service::loops(analysis).into_iter().map(Loop::of).collect(),
            elapsed_ns: analysis.elapsed().0,
            cpus,
            cpu_use: intervals
                .iter()
                .map(|it| [it.span.start.0, it.span.end.0, it.running.0])
                .collect(),
        })
    }

    pub(super) fn warnings(&self, analysis: &Analysis<'_>) -> Vec<String> {
        let share = |row: &Loop| Nanos(row.blurred_ns).share_of(Nanos(row.busy_ns));
        let blurred = self.loops.first().filter(|row| share(row) >= NOTABLY_BLURRED).map(|row| {
            let run = Some(analysis.profile().shortest_seen_run()).filter(|&run| run > Nanos::ZERO);
            let code = run.map(|run| format!(", or unusual code for about {} or more", duration(run)));
            format!(
                "For {} of its busy time, {} went from turn to turn without a sleep. A stall then shows only if it is a \
                 wait{}, and the percentiles leave out the ordinary turns.",
                percent(share(row)),
                row.thread,
                code.unwrap_or_default()
            )
        });
        let merged = (analysis.profile().is_polled() && !self.loops.is_empty()).then(|| {
            "Turns with only brief sleeps between them count as one here, so a busy loop has many more turns, and \
             shorter ones, than is shown."
                .to_owned()
        });
        let outside = service::outside_loops(analysis).filter(|it| it.1 >= NOTABLY_OUTSIDE);
        let outside = outside.filter(|_| !self.loops.is_empty()).map(|(thread, share)| {
            format!(
                "{} of the CPU time is in threads that were never seen to wait for work, such as {}. No stall can be found in those.",
                percent(share),
                Thread::of(thread)
            )
        });
        let shutdown = service::longest_shutdown(analysis).map(|(thread, span)| {
            format!(
                "The last {} of {} were taken for its shutdown. A request that it served then is not listed.",
                duration(span.length()),
                Thread::of(thread)
            )
        });
        let unlisted = (self.count > stalls::MOST_STALLS && self.rows.len() == stalls::MOST_STALLS)
            .then(|| {
                format!(
                    "Only the longest 1,000 of the {} stalls are grouped.",
                    count(self.count as u64)
                )
            });
        blurred.into_iter().chain(merged).chain(outside).chain(shutdown).chain(unlisted).collect()
    }
}

impl Stall {
    /// How sure its length is.
    pub fn certainty(&self) -> Certainty {
        let Self { single_turn, observed, cut, at_most_ns, .. } = *self;
        Certainty { single_turn, observed, cut, at_most_ns }
    }

    fn of(stall: stalls::Stall, started: Option<u64>, selection: &Selection<'_>) -> Self {
        let stalls::Stall { thread, span, certainty, at_least, error, blame, path } = stall;
        let Certainty { single_turn, observed, cut, at_most_ns } = Certainty::of(certainty);
        let (thread, path) =
            (Thread::of(thread), path.map_or(Vec::new(), |it| Chapter::of(it).parts));
        // A range that reached into the next wait would follow whoever ends that.
        let micros = [span.start.0.div_ceil(1000), span.end.0.saturating_sub(1) / 1000];
        let [from, to] = micros.map(|time| format!("{}.{:06}", time / 1_000_000, time % 1_000_000));
        let tid = thread.tid.to_string();
        Self {
            start_ns: span.start.0,
            start_unix_ns: started.map(|started| started.saturating_add(span.start.0)),
            length_ns: span.length().0,
            resolution_ns: error.0,
            single_turn,
            observed,
            at_least_ns: at_least.map(|length| length.0),
            at_most_ns,
            cut,
            cause: Cause::of(blame.cause),
            cause_ns: blame.time.0,
            place: Place::of(blame.place),
            inferred_function: blame.is_inferred,
            resource: blame.resource,
            waited_for: path
                .first()
                .map(|part| part.thread.clone())
                .filter(|it| it.tid != thread.tid),
            path,
            command: selection
                .command(&["report", "path", "--thread", &tid, "--from", &from, "--to", &to]),
            thread,
        }
    }
}

impl Certainty {
    fn of(certainty: service::Certainty) -> Self {
        Self {
            single_turn: certainty.is_single,
            observed: certainty.is_observed,
            cut: certainty.is_cut,
            at_most_ns: certainty.at_most.map(|length| length.0),
        }
    }
}

impl Loop {
    fn of(row: service::LoopRow) -> Self {
        let [p50_ns, p90_ns, p99_ns, max_ns] = row.lengths.map(|length| length.0);
        Self {
            thread: Thread::of(row.thread),
            threads: row.threads,
            cause: words::cause(row.cause),
            call: row.call,
            place: Place::of(row.place),
            turns: row.turns,
            p50_ns,
            p90_ns,
            p99_ns,
            max_ns,
            max_certainty: row.certainty.map(Certainty::of),
            busy_ns: row.busy.0,
            blurred_ns: row.blurred.0,
            lifetime_ns: row.lifetime.0,
        }
    }
}
