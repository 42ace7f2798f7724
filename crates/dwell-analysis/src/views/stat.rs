//! Counters for each process, and for the whole tree.

use std::collections::BTreeMap;

use dwell_format::{Counter, Nanos, Span};
use tiny_sort::stable::sort_by_key;

use crate::counters;
pub use crate::counters::Counted;
use crate::pause::PauseKind;
use crate::profile::Profile;
use crate::timelines::ThreadLabel;

#[derive(Debug, Default)]
pub struct StatRow {
    /// Absent for the whole tree.
    pub label: Option<ThreadLabel>,
    pub threads: usize,
    pub wall: Nanos,
    pub cpu: Nanos,
    /// The voluntary ones and the forced ones.
    pub switches: Option<[u64; 2]>,
    pub migrations: Option<u64>,
    pub peak_rss_bytes: Option<u64>,
    /// Whether the peak may have been higher than when it was last read.
    pub is_peak_a_lower_bound: bool,
    /// Whether it may be that of the copy of dwell which the command began as.
    pub is_peak_an_upper_bound: bool,
    /// What was not counted is absent.
    pub counters: BTreeMap<Counter, Counted>,
}

pub struct Stat {
    pub total: StatRow,
    /// The busiest first.
    pub processes: Vec<StatRow>,
}

pub fn stat(profile: &Profile) -> Stat {
    let definitions = &profile.definitions;
    let mut rows: Vec<StatRow> = definitions.processes.iter().map(|_| StatRow::default()).collect();
    let mut total = StatRow { wall: profile.end, ..StatRow::default() };
    for thread in &profile.threads {
        let mut cpu = Nanos::ZERO;
        profile.slices(thread.id, Span::ALL, |slice| {
            cpu += if slice.activity.is_on_cpu() { slice.span.length() } else { Nanos::ZERO }
        });
        let count = |kind| {
            thread.pauses.iter().filter(|pause| pause.kind == kind && pause.is_finished).count()
                as u64
        };
        let process = &mut rows[thread.process.index()];
        process.wall = process.wall.max(thread.life.end - profile.family.of(thread.process).birth);
        process.label.get_or_insert_with(|| profile.label(thread.id, Nanos::MAX));
        for row in [process, &mut total] {
            row.threads += 1;
            row.cpu += cpu;
            if !profile.is_polled() {
                let [voluntary, forced] = row.switches.get_or_insert_default();
                *voluntary += count(PauseKind::Asleep);
                *forced += count(PauseKind::Preempted);
                *row.migrations.get_or_insert_default() += thread.migrations;
            }
        }
    }
    for peak in &profile.readings.memory_levels {
        let row = &mut rows[peak.process.index()];
        (row.peak_rss_bytes, row.is_peak_a_lower_bound) =
            (row.peak_rss_bytes.max(Some(peak.peak_resident)), true);
    }
    let by_process;
    (total.counters, by_process) = counters::of(profile);
    rows.iter_mut().zip(by_process).for_each(|(row, counters)| row.counters = counters);
    if let Some(outcome) = profile.outcome() {
        total.peak_rss_bytes =
            outcome.peak_rss_bytes.max(rows.iter().filter_map(|row| row.peak_rss_bytes).max());
        total.is_peak_an_upper_bound =
            outcome.is_peak_an_upper_bound() && total.peak_rss_bytes == outcome.peak_rss_bytes;
        // The kernel's own totals take in the faults that events miss, but only of children that were waited for.
        for (counter, value) in [
            (Counter::MinorFaults, outcome.minor_faults),
            (Counter::MajorFaults, outcome.major_faults),
        ] {
            if let Some(value) =
                value.max(total.counters.get(&counter).map(|counted| counted.value))
            {
                total.counters.insert(counter, Counted { value, is_scaled: false });
            }
        }
        if profile.is_polled() {
            total.switches =
                outcome.voluntary_switches.zip(outcome.forced_switches).map(<[u64; 2]>::from);
            total.cpu =
                total.cpu.max(outcome.user_time.into_iter().chain(outcome.kernel_time).sum());
        }
        if let [only] = &mut rows[..] {
            (only.peak_rss_bytes, only.is_peak_a_lower_bound, only.counters) =
                (total.peak_rss_bytes, false, total.counters.clone());
            only.is_peak_an_upper_bound = total.is_peak_an_upper_bound;
        }
    }
    sort_by_key(&mut rows, |row| std::cmp::Reverse(row.cpu));
    Stat { total, processes: rows }
}
