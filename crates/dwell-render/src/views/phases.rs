//! `report phases`.

use dwell_report::reports::phases::{Mark, Phase, Phases};
use tiny_sort::stable::sort_by_key;

use super::{Request, View, longest_with_ancestors, say_what_is_left_out};
use crate::shape;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{self, moment, nanos, percent, share};
use crate::terminal::{Link, Screen, Table};

pub(super) const VIEW: View = View {
    name: "phases",
    about: "The phases that the program marked, as a tree",
    has_stacks: false,
    shape: shape::of::<Phases>,
    answer: |selection, request| request.show(selection.phases()?, text),
};

const ROWS: usize = 40;
const MAX_INDENT: usize = 12;

fn text(phases: &Phases, request: &Request, screen: &mut Screen) {
    let limit = request.limit.unwrap_or(ROWS);
    if phases.rows.is_empty() {
        screen.paragraph(
            "No phases were marked. In a script, use `dwell mark NAME -- COMMAND`; in Rust, the dwell-marks crate; in C and C++, dwell.h. Requests that have ids are in `dwell report requests`.",
        );
    } else {
        screen.heading(&format!("Phases in {}", nanos(phases.wall_ns)));
        let shown =
            longest_with_ancestors(&phases.rows, limit, |row| (row.elapsed_ns, row.path.len()));
        tree_text(&shown, phases, screen);
        say_what_is_left_out(screen, shown.len(), phases.rows.len());
        repeated_text(&shown, screen);
    }
    let mut marks = Vec::from_iter(phases.instants.iter().chain(&phases.counters));
    sort_by_key(&mut marks, |mark| mark.rank);
    marks_text(&marks, limit, screen);
}

fn tree_text(rows: &[&Phase], &Phases { outside_ns, wall_ns, .. }: &Phases, screen: &mut Screen) {
    let figures = ["Time", "", "Count", "CPUs", "On CPU", "Runnable", "Asleep"].map(Number);
    let mut table = Table::new([Name("Phase")].into_iter().chain(figures));
    for row in rows {
        let indent = "  ".repeat((row.path.len() - 1).min(MAX_INDENT));
        table.row([
            format!("{indent}{}", row.path.last().map_or("", String::as_str)),
            nanos(row.total_ns),
            percent(row.share),
            numbers::count(row.count),
            format!("{:.2}", row.cpus_used),
            nanos(row.cpu_ns),
            nanos(row.ledger.runnable_ns),
            nanos(row.ledger.blocked_ns),
        ]);
        table.link(Link::phase(&row.path.join("/")));
    }
    if outside_ns > 0 {
        table.row(["[in no phase]".to_owned(), nanos(outside_ns), share(outside_ns, wall_ns)]);
    }
    screen.table(&table);
    screen.aside(
        "The last four columns take in the threads and processes that a phase's thread started.",
    );
    if rows.iter().any(|row| row.total_ns > row.elapsed_ns) {
        screen.aside("Where a phase ran on several threads at once, its time adds them up and its share does not.");
    }
}

fn repeated_text(rows: &[&Phase], screen: &mut Screen) {
    let mut table = Table::new(
        ["Count", "Median", "95%", "Longest"].map(Number).into_iter().chain([Name("Phase")]),
    );
    let repeated: Vec<_> = rows
        .iter()
        .filter(|row| row.count > 1)
        .filter_map(|row| Some((row, [row.p50_ns?, row.p95_ns?, row.max_ns?])))
        .collect();
    for (row, lengths) in &repeated {
        table.row(
            [numbers::count(row.count)]
                .into_iter()
                .chain(lengths.map(nanos))
                .chain([row.path.join("/")]),
        );
    }
    if !repeated.is_empty() {
        screen.heading("Repeated phases");
        screen.table(&table);
    }
}

fn marks_text(marks: &[&Mark], limit: usize, screen: &mut Screen) {
    let figures = ["Count", "First", "Last", "Lowest", "Highest", "Final"].map(Number);
    let mut table = Table::new([Name("Name")].into_iter().chain(figures));
    for row in marks.iter().take(limit) {
        let values =
            row.values.into_iter().flat_map(|values| [values.min, values.max, values.last]).map(
                |value| {
                    format!(
                        "{}{}",
                        if value < 0 { "-" } else { "" },
                        numbers::count(value.unsigned_abs())
                    )
                },
            );
        table.row(
            [
                row.name.clone(),
                numbers::count(row.count),
                moment(row.first_ns),
                moment(row.last_ns),
            ]
            .into_iter()
            .chain(values),
        );
    }
    if !marks.is_empty() {
        screen.heading("Instant marks and counters");
        screen.table(&table);
        say_what_is_left_out(screen, limit, marks.len());
    }
}
