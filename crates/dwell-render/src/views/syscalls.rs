//! `report syscalls`.

use std::io;

use dwell_analysis::views::syscalls::{self, Counts, SyscallRow, Syscalls};
use dwell_analysis::{Needs, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{Options, View, ViewError, say_what_is_left_out};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{self, NOT_MEASURED, count, duration};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "syscalls",
    about: "Time in system calls, by call, file and caller",
    needs: Needs::Range,
    has_stacks: false,
    text,
    json,
};

const ROWS: usize = 15;
const DETAIL_ROWS: usize = 8;
const CALLERS: usize = 2;
/// Error numbers from here up are the kernel's own, for a call that it will restart.
const FIRST_RESTART_ERRNO: u32 = 512;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let calls = syscalls::syscalls(selection)?;
    let (limit, detail_limit) =
        (options.limit.unwrap_or(ROWS), options.limit.unwrap_or(DETAIL_ROWS));
    let on_cpu = |time| if calls.has_cpu_time { duration(time) } else { NOT_MEASURED.to_owned() };
    screen.heading("System calls");
    let exact = ["Calls", "Errors", "Median", "99%", "Longest"].map(Number);
    let mut table = Table::new(
        [Label("Call"), Number("On CPU"), Number("Asleep")]
            .into_iter()
            .chain(exact)
            .chain([Detail("Commonest error")]),
    );
    for row in calls.rows.iter().take(limit) {
        let times = [row.call.clone(), on_cpu(row.times.on_cpu), duration(row.times.off_cpu)];
        table.row(
            times
                .into_iter()
                .chain(row.counts.iter().filter(|counts| counts.calls > 0).flat_map(count_cells)),
        );
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, calls.rows.len());
    for (row, counts) in calls.rows.iter().filter_map(|row| Some((row, row.counts.as_ref()?))) {
        if calls.has_wakeups && counts.woke_nobody > 0 {
            screen.paragraph(&format!(
                "{} of {} signals by {} woke nobody.",
                count(counts.woke_nobody),
                count(counts.signals),
                row.call
            ));
        }
    }

    let mut files: Vec<_> = calls
        .rows
        .iter()
        .flat_map(|row| row.files.iter().map(move |(file, times)| (row, file, times)))
        .collect();
    files.sort_by_key(|(.., times)| std::cmp::Reverse(times.total()));
    if !files.is_empty() {
        screen.heading("By file or object");
        let mut table = Table::new([Label("Call"), Number("On CPU"), Number("Asleep"), Name("On")]);
        for (row, file, times) in files.into_iter().take(detail_limit) {
            table.row([
                row.call.clone(),
                on_cpu(times.on_cpu),
                duration(times.off_cpu),
                file.clone(),
            ]);
        }
        screen.table(&table);
    }
    let mut callers: Vec<_> = calls
        .rows
        .iter()
        .flat_map(|row| row.callers.iter().map(move |(place, time)| (row, place, *time)))
        .collect();
    callers.sort_by_key(|&(.., time)| std::cmp::Reverse(time));
    if !callers.is_empty() {
        screen.heading("By caller");
        let mut table = Table::new([Label("Call"), Number("Time"), Name("From"), Detail("")]);
        for (row, place, time) in callers.into_iter().take(detail_limit) {
            table.row([
                row.call.clone(),
                duration(time),
                words::with_callers(place, CALLERS),
                words::source_of(place),
            ]);
        }
        screen.table(&table);
    }
    screen.gap();
    super::say_what_is_borrowed(
        screen,
        calls.borrowed,
        calls.rows.iter().map(|row| row.times.total()).sum(),
    );
    screen.aside(&limits(&calls));
    Ok(())
}

fn limits(calls: &Syscalls) -> String {
    let mut text = match (calls.has_cpu_time, calls.has_counts) {
        (false, _) => "Time on a CPU inside calls needs the `full` access level, so calls that never sleep are missing.",
        (true, false) => "Time on a CPU is sampled, and its file is looked up just after each sample. `dwell record --syscalls` counts every call.",
        (true, true) => "Counts and latencies are exact. Time on a CPU is sampled, and includes the cost of counting.",
    }
    .to_owned();
    if calls.unseen > Nanos::ZERO {
        text +=
            &format!(" {} of sleep had no stack and is left out.", numbers::duration(calls.unseen));
    }
    text
}

fn count_cells(counts: &Counts) -> [String; 6] {
    let [median, high, longest] =
        [50, 99, 100].map(|percent| counts.percentile(percent).map(duration).unwrap_or_default());
    let commonest =
        counts.errors.iter().max_by_key(|&(_, count)| count).map(|(&errno, _)| error_words(errno));
    [
        count(counts.calls),
        count(counts.errors.values().sum()),
        median,
        high,
        longest,
        commonest.unwrap_or_default(),
    ]
}

fn error_words(errno: u32) -> String {
    if errno >= FIRST_RESTART_ERRNO {
        return "Interrupted by a signal".to_owned();
    }
    let text = io::Error::from_raw_os_error(errno as i32).to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

fn json(selection: &Selection<'_>, _options: &Options) -> Result<Value, ViewError> {
    let calls = syscalls::syscalls(selection)?;
    let on_cpu = |time: Nanos| calls.has_cpu_time.then_some(time.0);
    let row = |row: &SyscallRow| {
        let counts = row.counts.as_ref().filter(|counts| counts.calls > 0);
        let percentile =
            |percent| counts.and_then(|counts| counts.percentile(percent)).map(|time| time.0);
        json!({
            "call": row.call,
            "on_cpu_ns": on_cpu(row.times.on_cpu),
            "off_cpu_ns": row.times.off_cpu.0,
            "calls": counts.map(|counts| counts.calls),
            "errors": counts.map(|counts| counts.errors.values().sum::<u64>()),
            "errors_by_number": counts.map(|counts| &counts.errors),
            "woke_nobody": counts.filter(|counts| calls.has_wakeups && counts.signals > 0).map(|counts| counts.woke_nobody),
            "latency_ns": counts.map(|counts| counts.total().0),
            "p50_ns": percentile(50),
            "p90_ns": percentile(90),
            "p99_ns": percentile(99),
            "max_ns": percentile(100),
            "files": json::list(&row.files, |(file, times)| json!({ "file": file, "on_cpu_ns": on_cpu(times.on_cpu), "off_cpu_ns": times.off_cpu.0 })),
            "callers": json::timed_places(&row.callers),
        })
    };
    Ok(
        json!({ "unseen_ns": calls.unseen.0, "inferred_sleep_ns": calls.borrowed.0, "rows": json::list(&calls.rows, row) }),
    )
}
