//! `report processes`, and the top of a build's summary.

use std::cmp::Reverse;

use dwell_report::Layout;
use dwell_report::reports::processes::{Batch, Group, ProcessRow, Processes};
use tiny_sort::stable::sort_by_key;

use super::{Request, View, limits, longest_with_ancestors, say_what_is_left_out};
use crate::shape;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{self, counted, nanos};
use crate::terminal::{Link, Screen, Table};

pub(super) const VIEW: View = View {
    name: "processes",
    about: "The steps of a build or a script, and what limited it",
    has_stacks: false,
    shape: shape::of::<Processes>,
    answer: |selection, request| request.show(selection.processes()?, text),
};

const STEP_ROWS: usize = 15;
const TREE_ROWS: usize = 50;
const PROGRAM_ROWS: usize = 30;
const BRIEF_ROWS: usize = 5;
/// These include the slowest single run. Later ones need this share of the first.
const SURE_STEPS: usize = 3;
const NOTABLE_SHARE: f64 = 0.01;
const MOST_INDENTS: usize = 16;
/// A selection of this few gets their whole command lines.
const MOST_COMMANDS: usize = 4;

fn text(processes: &Processes, request: &Request, screen: &mut Screen) {
    let Processes { rows, programs, .. } = processes;
    let (limit, runs) =
        (|rows| request.limit.unwrap_or(rows), counted(rows.len() as u64, "run", "runs"));
    let of = format!("{runs} of {}", counted(programs.len() as u64, "program", "programs"));
    if request.by_program {
        screen.heading(&format!("{of}, by their own time"));
        screen.table(&programs_table(programs, limit(PROGRAM_ROWS)));
        return say_what_is_left_out(screen, limit(PROGRAM_ROWS), programs.len());
    } else if request.layout == Some(Layout::Tree) {
        screen.heading(&format!("{of}, each under its parent"));
        let shown = longest_with_ancestors(rows, limit(TREE_ROWS), |row| (row.wall_ns, row.depth));
        screen.table(&rows_table(shown.iter().copied(), true));
        return say_what_is_left_out(screen, shown.len(), rows.len());
    }
    screen.heading(&format!("{of}, the slowest first, not counting waits for children"));
    let mut slowest = Vec::from_iter(rows);
    sort_by_key(&mut slowest, |row| Reverse(row.own_ns));
    screen.table(&rows_table(slowest.into_iter().take(limit(STEP_ROWS)), false));
    say_what_is_left_out(screen, limit(STEP_ROWS), rows.len());
    processes.limits.iter().for_each(|limits| limits::text(limits, BRIEF_ROWS, true, screen));
    if rows.len() <= MOST_COMMANDS {
        screen.heading("Commands");
        for row in rows {
            screen.command(row.command.as_deref().unwrap_or("[not read]"));
        }
    } else {
        screen.heading("By program");
        screen.table(&programs_table(programs, BRIEF_ROWS));
        screen.aside("--tree and --by program show more. --process with a label or a pid shows the whole command.");
    }
}

fn rows_table<'a>(rows: impl Iterator<Item = &'a ProcessRow>, is_tree: bool) -> Table {
    let numbers = ["Start", "Length", "CPU", "On path", "Peak", "Pid"].map(Number);
    let mut table = Table::new(numbers.into_iter().chain([Name("Step")]));
    for row in rows {
        let indent = "· ".repeat(if is_tree { row.depth.min(MOST_INDENTS) } else { 0 });
        table.row([
            numbers::moment(row.start_ns),
            nanos(row.wall_ns) + if row.ended { "" } else { "+" },
            nanos(row.cpu_ns),
            on_path(row.path_ns),
            row.peak_rss_bytes.map(numbers::bytes).unwrap_or_default(),
            row.pid.to_string(),
            format!("{indent}{}{}", row.label, if row.forked { " (fork)" } else { "" }),
        ]);
        table.link(Link::process(row.pid));
    }
    table
}

fn on_path(time_ns: Option<u64>) -> String {
    time_ns.filter(|&time| time > 0).map(nanos).unwrap_or_default()
}

fn programs_table(programs: &[Group], most: usize) -> Table {
    let numbers = ["Runs", "Own time", "CPU", "On path", "Longest", "Peak"].map(Number);
    let mut table = Table::new(numbers.into_iter().chain([Name("Program")]));
    for group in programs.iter().take(most) {
        table.row([
            numbers::count(group.count),
            nanos(group.own_ns),
            nanos(group.cpu_ns),
            on_path(group.path_ns),
            nanos(group.longest_ns),
            group.peak_rss_bytes.map(numbers::bytes).unwrap_or_default(),
            group.name.clone(),
        ]);
    }
    table
}

pub(super) fn batch_text(batch: &Batch, most: usize, has_chart: bool, screen: &mut Screen) {
    screen.heading("Slowest steps");
    let numbers = ["Start", "Length", "CPU", "On path"].map(Number);
    let mut table = Table::new(numbers.into_iter().chain([Name("Step")]));
    let largest = batch.steps.first().map_or(0, |step| step.own_ns);
    let is_notable = |(rank, step): &(usize, &Group)| {
        *rank < SURE_STEPS || numbers::ratio(step.own_ns, largest) >= NOTABLE_SHARE
    };
    for (_, step) in batch.steps.iter().take(most).enumerate().filter(is_notable) {
        let (start, runs) = match step.count {
            1 => (numbers::moment(step.start_ns), String::new()),
            count => (String::new(), format!(", {} runs", numbers::count(count))),
        };
        let times = [nanos(step.wall_ns), nanos(step.cpu_ns), on_path(step.path_ns)];
        table.row([start].into_iter().chain(times).chain([format!("{}{runs}", step.name)]));
    }
    screen.table(&table);
    let programs = batch.programs.iter().take(most).map(|program| {
        format!(
            "{} {} ({})",
            program.name,
            nanos(program.own_ns),
            counted(program.count, "run", "runs")
        )
    });
    screen.paragraph(&format!("By program: {}.", Vec::from_iter(programs).join(", ")));
    limits::text(&batch.limits, 2, has_chart, screen);
}
