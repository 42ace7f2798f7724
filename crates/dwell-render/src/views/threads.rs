//! `report threads`.

use dwell_report::reports::threads::Threads;
use tiny_sort::stable::sort_by_key;

use super::{Request, View, imported, say_what_is_left_out};
use crate::terminal::Column::{Detail, Name, Number};
use crate::terminal::numbers::{self, nanos};
use crate::terminal::{Link, Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "threads",
    about: "Each thread's time running, runnable and asleep",
    has_stacks: false,
    shape: shape::of::<Threads>,
    answer: |selection, request| request.show(selection.threads()?, text),
};

const ROWS: usize = 30;

fn text(threads: &Threads, request: &Request, screen: &mut Screen) {
    let limit = request.limit.unwrap_or(ROWS);
    screen.heading(&format!(
        "{}, the busiest first",
        numbers::counted(threads.rows.len() as u64, "thread", "threads")
    ));
    if !threads.has_switches {
        return imported::threads_text(&threads.rows, limit, screen);
    }
    let times = ["Lifetime", "CPU", "Runnable", "Asleep", "Unknown", "Sleeps", "Start"].map(Number);
    let mut table =
        Table::new([Name("Thread")].into_iter().chain(times).chain([Detail("Command")]));
    let mut rows = Vec::from_iter(&threads.rows);
    sort_by_key(&mut rows, |row| row.cpu_rank);
    for row in rows.iter().take(limit) {
        let [runnable, blocked, unknown] = row
            .ledger
            .map_or([0; 3], |ledger| [ledger.runnable_ns, ledger.blocked_ns, ledger.unknown_ns]);
        let times =
            [row.lifetime_ns.unwrap_or(0), row.cpu_ns.unwrap_or(0), runnable, blocked].map(nanos);
        let rest = [
            if unknown > 0 { nanos(unknown) } else { String::new() },
            row.sleeps.map(numbers::count).unwrap_or_default(),
            numbers::moment(row.start_ns),
            if row.thread.pid == row.thread.tid {
                words::command_of(&row.thread)
            } else {
                String::new()
            },
        ];
        table.row([row.thread.to_string()].into_iter().chain(times).chain(rest));
        table.link(Link::thread(row.thread.tid));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, rows.len());
}
