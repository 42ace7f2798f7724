//! Counters for each process, and for the whole tree.

use std::collections::BTreeMap;

use dwell_format::{Count, Counter, Nanos, ProcessId, Span};

use crate::profile::{Profile, ThreadLabel};
use crate::timeline::PauseKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counted {
    pub value: u64,
    /// Whether the counter had to share the hardware, and `value` is scaled up from part of the time.
    pub is_scaled: bool,
}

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
    for peak in &profile.memory_levels {
        let row = &mut rows[peak.process.index()];
        (row.peak_rss_bytes, row.is_peak_a_lower_bound) =
            (row.peak_rss_bytes.max(Some(peak.peak_resident)), true);
    }
    add_counters(profile, &mut total, &mut rows);
    if let Some(outcome) = profile.outcome() {
        total.peak_rss_bytes =
            outcome.peak_rss_bytes.max(rows.iter().filter_map(|row| row.peak_rss_bytes).max());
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
        }
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.cpu));
    Stat { total, processes: rows }
}

/// By `ProcessId`.
pub(crate) fn minor_faults(profile: &Profile) -> Vec<Option<u64>> {
    let mut rows: Vec<StatRow> =
        profile.definitions.processes.iter().map(|_| StatRow::default()).collect();
    add_counters(profile, &mut StatRow::default(), &mut rows);
    rows.iter().map(|row| Some(row.counters.get(&Counter::MinorFaults)?.value)).collect()
}

#[derive(Clone, Copy, Default)]
struct Sum {
    value: u64,
    enabled: Nanos,
    counting: Nanos,
}

impl Sum {
    /// Adds a thread's count on another CPU, during the same time.
    fn add_other_cpu(&mut self, count: &Count) {
        *self = Self {
            value: self.value.saturating_add(count.value),
            enabled: self.enabled.max(count.enabled),
            counting: self.counting + count.counting,
        };
    }

    fn add(&mut self, other: Self) {
        *self = Self {
            value: self.value.saturating_add(other.value),
            enabled: self.enabled + other.enabled,
            counting: self.counting + other.counting,
        };
    }

    fn scaled(self) -> Option<Counted> {
        let is_scaled = self.counting.times(100) < self.enabled.times(99);
        let value = if is_scaled {
            Nanos(self.value).scaled(self.enabled.0, self.counting.0).0
        } else {
            self.value
        };
        (self.counting > Nanos::ZERO).then_some(Counted { value, is_scaled })
    }
}

/// The first thread reports nothing as it exits, so its count is what the others leave of the total.
fn add_counters(profile: &Profile, total: &mut StatRow, rows: &mut [StatRow]) {
    let mut by_thread: BTreeMap<_, Sum> = BTreeMap::new();
    profile.definitions.counts.iter().for_each(|count| {
        by_thread.entry((count.counter, count.thread)).or_default().add_other_cpu(count)
    });
    for (&(counter, _), &whole) in by_thread.iter().filter(|((_, thread), _)| thread.is_none()) {
        total.counters.extend(whole.scaled().map(|counted| (counter, counted)));
        let mut by_process: Vec<Option<Sum>> = vec![Some(Sum::default()); rows.len()];
        let (mut reported, mut silent): (Sum, Vec<ProcessId>) = Default::default();
        for thread in &profile.threads {
            match by_thread.get(&(counter, Some(thread.id))) {
                Some(&sum) => [&mut reported]
                    .into_iter()
                    .chain(&mut by_process[thread.process.index()])
                    .for_each(|all| all.add(sum)),
                None => silent.push(thread.process),
            }
        }
        let rest = Sum {
            value: whole.value.saturating_sub(reported.value),
            enabled: whole.enabled - reported.enabled,
            counting: whole.counting - reported.counting,
        };
        match silent.first().filter(|&first| silent.iter().all(|process| process == first)) {
            Some(process) => by_process[process.index()].iter_mut().for_each(|sum| sum.add(rest)),
            None => silent.iter().for_each(|process| by_process[process.index()] = None),
        }
        for (row, sum) in rows.iter_mut().zip(by_process) {
            row.counters.extend(sum.and_then(Sum::scaled).map(|counted| (counter, counted)));
        }
    }
}
