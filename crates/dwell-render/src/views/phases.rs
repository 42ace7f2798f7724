//! `report phases`.

use dwell_analysis::views::phases::{self, MAX_PHASE_DEPTH, MarkRow, PhaseRow, PhaseTree};
use dwell_analysis::{Activity, Needs, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{Options, View, ViewError, say_what_is_left_out};
use crate::json;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{self, counted, duration, moment, share};
use crate::terminal::{Screen, Table};

pub(super) const VIEW: View = View {
    name: "phases",
    about: "The phases that the program marked, as a tree",
    needs: Needs::Whole,
    has_stacks: false,
    text,
    json,
};

const ROWS: usize = 40;
const MAX_INDENT: usize = 12;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (tree, marks, limit) =
        (phases::tree(selection)?, phases::marks(selection), options.limit.unwrap_or(ROWS));
    if tree.rows.is_empty() {
        screen.paragraph(
            "No phases were marked. In a script, use `dwell mark NAME -- COMMAND`; in Rust, the dwell-marks crate; in C and C++, dwell.h.",
        );
    } else {
        screen.heading(&format!("Phases in {}", duration(selection.elapsed())));
        let shown = longest(&tree.rows, limit);
        tree_text(&shown, &tree, selection.elapsed(), screen);
        say_what_is_left_out(screen, shown.len(), tree.rows.len());
        repeated_text(&shown, screen);
    }
    marks_text(&marks, limit, screen);
    warnings(&tree).iter().for_each(|warning| screen.warning(warning));
    Ok(())
}

/// In the tree's order, and with the parents of those kept.
fn longest<'r, 'a>(rows: &'r [PhaseRow<'a>], limit: usize) -> Vec<&'r PhaseRow<'a>> {
    let mut by_time: Vec<usize> = (0..rows.len()).collect();
    by_time.sort_by_key(|&index| std::cmp::Reverse(rows[index].elapsed));
    let mut is_kept = vec![false; rows.len()];
    by_time.into_iter().take(limit).for_each(|index| is_kept[index] = true);
    let mut wanted_depth = 0;
    for (row, is_kept) in rows.iter().zip(&mut is_kept).rev() {
        *is_kept |= row.path.len() < wanted_depth;
        wanted_depth = if *is_kept { row.path.len() } else { wanted_depth };
    }
    rows.iter().zip(is_kept).filter_map(|(row, is_kept)| is_kept.then_some(row)).collect()
}

fn tree_text(rows: &[&PhaseRow<'_>], tree: &PhaseTree<'_>, elapsed: Nanos, screen: &mut Screen) {
    let figures = ["Time", "", "Count", "CPUs", "On CPU", "Runnable", "Blocked"].map(Number);
    let mut table = Table::new([Name("Phase")].into_iter().chain(figures));
    for row in rows {
        let (ledger, indent) = (&row.ledger, "  ".repeat((row.path.len() - 1).min(MAX_INDENT)));
        table.row([
            format!("{indent}{}", row.path.last().copied().unwrap_or_default()),
            duration(row.total),
            share(row.elapsed, elapsed),
            numbers::count(row.count),
            format!("{:.2}", ledger.cpu().share_of(row.elapsed)),
            duration(ledger.cpu()),
            duration(ledger.runnable()),
            duration(ledger.get(Activity::Blocked)),
        ]);
    }
    if tree.outside > Nanos::ZERO {
        table.row([
            "[in no phase]".to_owned(),
            duration(tree.outside),
            share(tree.outside, elapsed),
        ]);
    }
    screen.table(&table);
    screen.aside(
        "The last four columns take in the threads and processes that a phase's thread started.",
    );
    if rows.iter().any(|row| row.total > row.elapsed) {
        screen.aside("Where a phase ran on several threads at once, its time adds them up and its share does not.");
    }
}

fn repeated_text(rows: &[&PhaseRow<'_>], screen: &mut Screen) {
    let mut table = Table::new(
        ["Count", "Median", "95%", "Longest"].map(Number).into_iter().chain([Name("Phase")]),
    );
    let repeated: Vec<_> = rows
        .iter()
        .filter(|row| row.count > 1)
        .filter_map(|row| Some((row, row.lengths?)))
        .collect();
    for (row, lengths) in &repeated {
        table.row(
            [numbers::count(row.count)]
                .into_iter()
                .chain(lengths.map(duration))
                .chain([row.path.join("/")]),
        );
    }
    if !repeated.is_empty() {
        screen.heading("Repeated phases");
        screen.table(&table);
    }
}

fn marks_text(marks: &[MarkRow<'_>], limit: usize, screen: &mut Screen) {
    let figures = ["Count", "First", "Last", "Lowest", "Highest", "Final"].map(Number);
    let mut table = Table::new([Name("Name")].into_iter().chain(figures));
    for row in marks.iter().take(limit) {
        let values = row.values.into_iter().flatten().map(|value| {
            format!("{}{}", if value < 0 { "-" } else { "" }, numbers::count(value.unsigned_abs()))
        });
        table.row(
            [row.name.to_owned(), numbers::count(row.count), moment(row.first), moment(row.last)]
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

fn warnings(tree: &PhaseTree<'_>) -> Vec<String> {
    let unfinished: u64 = tree.rows.iter().map(|row| row.unfinished).sum();
    let example = tree
        .rows
        .iter()
        .find(|row| row.unfinished > 0)
        .map(|row| row.path.join("/"))
        .unwrap_or_default();
    [
        (
            unfinished,
            format!(
                "{} never ended, as in {example}: the time counts until the thread's end.",
                counted(unfinished, "phase", "phases")
            ),
        ),
        (
            tree.stray_ends,
            format!(
                "{} had no beginning on the same thread.",
                counted(tree.stray_ends, "end of a phase", "ends of phases")
            ),
        ),
        (
            tree.too_deep,
            format!(
                "{} more than {MAX_PHASE_DEPTH} deep left out. Is an end missing in a loop?",
                counted(tree.too_deep, "phase", "phases")
            ),
        ),
    ]
    .into_iter()
    .filter_map(|(count, warning)| (count > 0).then_some(warning))
    .collect()
}

fn json(selection: &Selection<'_>, _options: &Options) -> Result<Value, ViewError> {
    let tree = phases::tree(selection)?;
    let rows = json::list(&tree.rows, |row| {
        let length = |index: usize| row.lengths.map(|lengths| lengths[index].0);
        json!({
            "path": row.path,
            "total_ns": row.total.0,
            "count": row.count,
            "elapsed_ns": row.elapsed.0,
            "share": row.elapsed.share_of(selection.elapsed()),
            "cpu_ns": row.ledger.cpu().0,
            "cpus_used": row.ledger.cpu().share_of(row.elapsed),
            "ledger": super::threads::ledger_json(&row.ledger, selection.profile()),
            "p50_ns": length(0),
            "p95_ns": length(1),
            "max_ns": length(2),
            "unfinished": row.unfinished,
        })
    });
    let (counters, instants): (Vec<_>, Vec<_>) =
        phases::marks(selection).into_iter().partition(|row| row.values.is_some());
    let mark = |row: MarkRow<'_>| {
        let values =
            row.values.map(|[low, high, last]| json!({ "min": low, "max": high, "last": last }));
        let times = json!({ "name": row.name, "count": row.count, "first_ns": row.first.0, "last_ns": row.last.0 });
        json::merge([times, values.unwrap_or_default()])
    };
    Ok(json!({
        "rows": rows,
        "outside_ns": tree.outside.0,
        "instants": json::list(instants, mark),
        "counters": json::list(counters, mark),
        "warnings": warnings(&tree),
    }))
}
