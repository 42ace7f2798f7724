//! `report syscalls`.

use std::cmp::Reverse;
use std::io;

use dwell_report::reports::syscalls::{Syscall, Syscalls};
use tiny_sort::stable::sort_by_key;

use super::{Request, View, say_what_is_left_out, sum};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{NOT_MEASURED, count, nanos};
use crate::terminal::{Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "syscalls",
    about: "Time in system calls, by call, file and caller",
    has_stacks: false,
    shape: shape::of::<Syscalls>,
    answer: |selection, request| request.show(selection.syscalls()?, text),
};

const ROWS: usize = 15;
const DETAIL_ROWS: usize = 8;
const CALLERS: usize = 2;
/// The kernel's own error numbers for a call that it will restart.
const RESTART_ERRNOS: [u32; 4] = [512, 513, 514, 516];

fn time_cells(call: &Syscall, on_cpu_ns: Option<u64>, off_cpu_ns: u64) -> [String; 3] {
    [call.call.clone(), on_cpu_ns.map_or(NOT_MEASURED.to_owned(), nanos), nanos(off_cpu_ns)]
}

fn text(calls: &Syscalls, request: &Request, screen: &mut Screen) {
    let (rows, limit) = (&calls.rows, request.limit.unwrap_or(ROWS));
    screen.heading("System calls");
    let exact = ["Calls", "Errors", "Median", "99%", "Longest"].map(Number);
    let mut table = Table::new(
        [Label("Call"), Number("On CPU"), Number("Asleep")]
            .into_iter()
            .chain(exact)
            .chain([Detail("Commonest error")]),
    );
    for row in rows.iter().take(limit) {
        table.row(
            time_cells(row, row.on_cpu_ns, row.off_cpu_ns)
                .into_iter()
                .chain(count_cells(row).into_iter().flatten()),
        );
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, rows.len());
    for row in rows {
        if let (Some(idle @ 1..), Some(all)) = (row.woke_nobody, row.signals) {
            screen.paragraph(&format!(
                "{} of {} signals by {} woke nobody.",
                count(idle),
                count(all),
                row.call
            ));
        }
    }
    files_text(rows, request.limit.unwrap_or(DETAIL_ROWS), screen);
    callers_text(rows, request.limit.unwrap_or(DETAIL_ROWS), screen);
    screen.gap();
    let total = sum(rows.iter().flat_map(|row| [row.on_cpu_ns.unwrap_or(0), row.off_cpu_ns]));
    super::say_what_is_borrowed(screen, calls.inferred_sleep_ns, total);
    screen.aside(&limits(calls));
}

fn files_text(rows: &[Syscall], limit: usize, screen: &mut Screen) {
    let mut files =
        Vec::from_iter(rows.iter().flat_map(|row| row.files.iter().map(move |file| (row, file))));
    sort_by_key(&mut files, |(_, file)| {
        Reverse(sum([file.on_cpu_ns.unwrap_or(0), file.off_cpu_ns]))
    });
    if !files.is_empty() {
        screen.heading("By file or object");
        let mut table = Table::new([Label("Call"), Number("On CPU"), Number("Asleep"), Name("On")]);
        for (row, file) in files.into_iter().take(limit) {
            table.row(
                time_cells(row, file.on_cpu_ns, file.off_cpu_ns)
                    .into_iter()
                    .chain([file.file.clone()]),
            );
        }
        screen.table(&table);
    }
}

fn callers_text(rows: &[Syscall], limit: usize, screen: &mut Screen) {
    let mut callers = Vec::from_iter(
        rows.iter().flat_map(|row| row.callers.iter().map(move |caller| (row, caller))),
    );
    sort_by_key(&mut callers, |(_, caller)| Reverse(caller.time_ns));
    if !callers.is_empty() {
        screen.heading("By caller");
        let mut table = Table::new([Label("Call"), Number("Time"), Name("From"), Detail("")]);
        for (row, caller) in callers.into_iter().take(limit) {
            table.row([
                row.call.clone(),
                nanos(caller.time_ns),
                words::with_callers(&caller.place, CALLERS),
                words::source_of(&caller.place),
            ]);
        }
        screen.table(&table);
    }
}

fn limits(calls: &Syscalls) -> String {
    let mut text = match (calls.has_cpu_time, calls.has_counts) {
        (false, _) => "Time on a CPU inside calls needs the `full` access level, so calls that never sleep are missing.",
        (true, false) => "Time on a CPU is sampled, and its file is looked up just after each sample. `dwell record --syscalls` counts every call.",
        (true, true) => "Counts and latencies are exact. Time on a CPU is sampled, and includes the cost of counting.",
    }
    .to_owned();
    if calls.unseen_ns > 0 {
        text += &format!(" {} of sleep had no stack and is left out.", nanos(calls.unseen_ns));
    }
    text
}

fn count_cells(row: &Syscall) -> Option<[String; 6]> {
    let [median, high, longest] =
        [row.p50_ns, row.p99_ns, row.max_ns].map(|time| time.map(nanos).unwrap_or_default());
    let commonest = row.errors_by_number.iter().flatten().max_by_key(|&(_, count)| count);
    let commonest = commonest.map(|(&errno, _)| error_words(errno)).unwrap_or_default();
    Some([count(row.calls?), count(row.errors?), median, high, longest, commonest])
}

fn error_words(errno: u32) -> String {
    if RESTART_ERRNOS.contains(&errno) {
        return "Interrupted by a signal".to_owned();
    }
    let text = io::Error::from_raw_os_error(errno as i32).to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}
