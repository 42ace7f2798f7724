//! `report tasks`.

use dwell_report::reports::tasks::Tasks;
use tiny_sort::stable::sort_by_key;

use super::{Request, View, say_what_is_left_out};
use crate::shape;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{count, nanos};
use crate::terminal::{Screen, Table};

pub(super) const VIEW: View = View {
    name: "tasks",
    about: "Async tasks: their time running, and where they waited",
    has_stacks: false,
    shape: shape::of::<Tasks>,
    answer: |selection, request| request.show(selection.tasks()?, text),
};

const ROWS: usize = 12;
const NEEDS_SPANS: &str = "A task that waits is on no thread's stack. `tracing` spans and the TaskLayer of dwell-marks show where it waits.";

fn text(Tasks { rows, .. }: &Tasks, request: &Request, screen: &mut Screen) {
    let Some(first) = rows.first() else {
        screen.heading("No task of tokio's was seen to run");
        return screen.paragraph(NEEDS_SPANS);
    };
    let (limit, has_spans) = (request.limit.unwrap_or(ROWS), first.count.is_some());
    screen.heading(if has_spans {
        "Tasks, by their outermost span"
    } else {
        "Tasks, by their future"
    });
    let numbers = ["Count", "Running", "Asleep", "Longest poll", "Waiting"].map(Number);
    let mut table = Table::new(numbers.into_iter().chain([Name("Task")]));
    for row in rows.iter().take(limit) {
        let times =
            [Some(row.running_ns), Some(row.blocked_ns), row.longest_poll_ns, row.waiting_ns];
        let figures =
            [row.count.map(|it| count(it as u64))].into_iter().chain(times.map(|it| it.map(nanos)));
        table.row(figures.map(Option::unwrap_or_default).chain([row.task.clone()]));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, rows.len());
    screen.aside("Asleep is the part of Running in which the task put its thread to sleep.");
    if !has_spans {
        return screen.aside(NEEDS_SPANS);
    }
    let mut awaits =
        Vec::from_iter(rows.iter().flat_map(|row| row.awaits.iter().map(move |it| (row, it))));
    sort_by_key(&mut awaits, |(_, one)| std::cmp::Reverse(one.time_ns));
    screen.heading("Where they waited");
    let mut table = Table::new([Number("Waiting"), Name("Task"), Name("In")]);
    for (row, one) in awaits.iter().take(limit) {
        let inner = one.spans.get(1..).filter(|inner| !inner.is_empty());
        table.row([
            nanos(one.time_ns),
            row.task.clone(),
            inner.map_or(one.at.clone(), |it| it.join("/")),
        ]);
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, awaits.len());
}
