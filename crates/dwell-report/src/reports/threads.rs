//! Each thread's time: `dwell report threads`.

use std::cmp::Reverse;

use dwell_analysis::Needs;
use dwell_analysis::views::{sampled, threads};
use dwell_format::Nanos;
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use super::ledger::Ledger;
use crate::{Error, Report, Selection, Thread, Weight, keys};

/// Each thread's running, runnable and blocked time.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Threads {
    /// The busiest first. In an import, that goes by the weight of the samples.
    pub rows: Vec<ThreadRow>,
    /// Whether it is known when threads ran and slept, which an import may not say. Not in the JSON.
    #[serde(skip)]
    pub has_switches: bool,
}

/// One thread. What only its switches can tell is null in an import without them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ThreadRow {
    /// Which thread, under its last names.
    #[serde(flatten)]
    pub thread: Thread,
    /// Its process's command line.
    pub command: Option<String>,
    /// Its first selected moment.
    pub start_ns: u64,
    /// Its last selected moment.
    pub end_ns: u64,
    /// Its selected time.
    pub lifetime_ns: Option<u64>,
    /// Its time on a CPU.
    pub cpu_ns: Option<u64>,
    /// How often it was sampled.
    pub samples: u64,
    /// How often it went to sleep. Not known at the `basic` level.
    pub sleeps: Option<u64>,
    /// How often it lost its CPU. Not known at the `basic` level.
    pub preemptions: Option<u64>,
    /// What its time was spent on.
    #[serde(flatten, with = "keys::OrNulls::<Ledger>")]
    pub ledger: Option<Ledger>,
    /// In an import, the weight of its samples.
    #[serde(flatten, with = "keys::Imported")]
    pub weight: Option<Weight>,
    /// How many rows go before it by CPU time. Not in the JSON.
    #[serde(skip)]
    pub cpu_rank: usize,
}

impl Selection<'_> {
    /// Each thread's running, runnable and blocked time.
    pub fn threads(&self) -> Result<Report<Threads>, Error> {
        self.report("threads", Needs::Range, |analysis| {
            let (profile, rows) =
                (analysis.profile(), threads::rows(analysis).map_err(Error::no_data)?);
            let amounts = (!profile.is_live()).then(|| sampled::sampled(analysis).threads);
            let row = |(cpu_rank, row): (usize, threads::ThreadRow)| {
                let amount =
                    amounts.as_ref().map(|all| all.get(&row.thread).copied().unwrap_or_default());
                let is_timed = row.ledger.total() > Nanos::ZERO;
                let counted = |count: Option<usize>| {
                    count.filter(|_| profile.has_switches()).map(|count| count as u64)
                };
                ThreadRow {
                    command: row.label.command_line.clone().filter(|_| is_timed),
                    thread: Thread::of(row.label),
                    start_ns: row.span.start.0,
                    end_ns: row.span.end.0,
                    lifetime_ns: is_timed.then(|| row.ledger.total().0),
                    cpu_ns: is_timed.then(|| row.ledger.cpu().0),
                    samples: amount.map_or(row.samples as u64, |amount| amount.samples),
                    sleeps: counted(row.sleeps),
                    preemptions: counted(row.preemptions),
                    ledger: is_timed.then(|| Ledger::of(&row.ledger, profile)),
                    weight: amount.map(|amount| Weight::new(amount.weight, profile.cpu_unit())),
                    cpu_rank,
                }
            };
            let mut rows = Vec::from_iter(rows.into_iter().enumerate().map(row));
            sort_by_key(&mut rows, |row| {
                Reverse(row.weight.map(|weight| (weight.amount, row.samples)))
            });
            Ok((Threads { rows, has_switches: profile.has_switches() }, Vec::new()))
        })
    }
}
