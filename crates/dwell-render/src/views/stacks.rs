//! Any table of stacks, as a flat list or as a tree.

use dwell_analysis::views::flat::{self, FlatRow, Grouping};
use dwell_analysis::views::tree::{self, TreeRow};
use dwell_analysis::{Function, StackTable, Unit, Weight};
use serde_json::{Value, json};

use super::{Layout, Options, ViewError, say_what_is_left_out};
use crate::terminal::Column::{Detail, Name, Number};
use crate::terminal::{Screen, Table, numbers};
use crate::{json, words};

const FLAT_ROWS: usize = 25;
/// Without a limit of the user's, a tree hides the branches below this share.
const SMALLEST_BRANCH: f64 = 0.01;
/// Past this, depth is shown as a number and not as more indentation.
const MAX_INDENT: usize = 24;

/// How weights are shown: with or without the idle part.
#[derive(Clone, Copy)]
struct Scale {
    unit: Unit,
    total: Weight,
    shows_idle: bool,
}

impl Scale {
    fn of(self, weight: Weight) -> u64 {
        if self.shows_idle { weight.total } else { weight.without_idle() }
    }

    fn share(self, weight: Weight) -> f64 {
        self.of(weight) as f64 / self.of(self.total).max(1) as f64
    }

    fn cells(self, weight: Weight) -> [String; 2] {
        match self.of(weight) {
            0 => Default::default(),
            amount => [numbers::weight(amount, self.unit), numbers::percent(self.share(weight))],
        }
    }
}

pub(super) fn text(
    table: &StackTable<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let scale = Scale { unit: table.unit, total: table.total(), shows_idle: options.shows_idle };
    match options.layout.as_ref().unwrap_or(&Layout::Flat(Grouping::Function)) {
        Layout::Flat(grouping) => {
            let (shown, all) = flat_text(
                table,
                *grouping,
                options.limit.unwrap_or(FLAT_ROWS),
                options.shows_idle,
                screen,
            );
            say_what_is_left_out(screen, shown, all);
            if *grouping == Grouping::Line
                && table.unit == Unit::Nanoseconds
                && table.profile.corrects_skid()
            {
                screen.aside("Samples count for the line that is blamed; --as-sampled gives the one they landed on.");
            }
        }
        Layout::Tree => tree_text(&tree::top_down(table), scale, options.limit, true, screen),
        Layout::Callers(function) => {
            tree_text(&tree::callers(table, function)?, scale, options.limit, false, screen)
        }
    }
    Ok(())
}

/// Returns how many rows it showed, and how many there are.
pub(super) fn flat_text(
    table: &StackTable<'_>,
    grouping: Grouping,
    limit: usize,
    shows_idle: bool,
    screen: &mut Screen,
) -> (usize, usize) {
    let scale = Scale { unit: table.unit, total: table.total(), shows_idle };
    let mut rows = flat::rows(table, grouping);
    rows.retain(|row| scale.of(row.inclusive) > 0);
    rows.sort_by_key(|row| std::cmp::Reverse((scale.of(row.own), scale.of(row.inclusive))));
    let names = match grouping {
        Grouping::Function => [Name("Function"), Detail("Module")],
        Grouping::Line => [Name("Line"), Name("Function")],
        Grouping::Module => [Name("Module"), Detail("")],
    };
    let mut out = Table::new(
        [Number("Self"), Number(""), Number("Inclusive"), Number("")].into_iter().chain(names),
    );
    for row in rows.iter().take(limit) {
        let names = match grouping {
            Grouping::Function => {
                [words::function(row.function), row.function.module.clone().unwrap_or_default()]
            }
            Grouping::Line if row.file.is_none() => {
                ["(no line info)".to_owned(), words::function(row.function)]
            }
            Grouping::Line => {
                [words::source_line(row.file, row.line), words::function(row.function)]
            }
            Grouping::Module => [module_of(row.function).to_owned(), String::new()],
        };
        out.row([scale.cells(row.own), scale.cells(row.inclusive), names].into_iter().flatten());
    }
    screen.table(&out);
    (rows.len().min(limit), rows.len())
}

/// A placeholder is in no module, and stands for itself.
fn module_of(function: &Function) -> &str {
    function.module.as_deref().unwrap_or(&function.name)
}

fn tree_text(
    rows: &[TreeRow<'_>],
    scale: Scale,
    limit: Option<usize>,
    has_self: bool,
    screen: &mut Screen,
) {
    let mut weights: Vec<u64> =
        rows.iter().map(|row| scale.of(row.inclusive)).filter(|&weight| weight > 0).collect();
    weights.sort_unstable_by_key(|&weight| std::cmp::Reverse(weight));
    // A parent weighs at least as much as its child, so a threshold keeps the tree connected.
    let whole =
        if has_self { scale.of(scale.total) } else { weights.first().copied().unwrap_or(0) };
    let threshold = match limit {
        Some(limit) => weights.get(limit.saturating_sub(1)).copied().unwrap_or(0),
        None => (whole as f64 * SMALLEST_BRANCH) as u64,
    };
    let shown: Vec<&TreeRow<'_>> = rows
        .iter()
        .filter(|row| scale.of(row.inclusive) >= threshold.max(1))
        .take(limit.unwrap_or(usize::MAX))
        .collect();
    let mut out = Table::new([
        Number("Inclusive"),
        Number(""),
        Number("Self"),
        Number(""),
        Name(if has_self {
            "Function, and below it what it calls"
        } else {
            "Function, and below it its callers"
        }),
    ]);
    for row in &shown {
        let depth = if row.depth > MAX_INDENT {
            format!("{:>MAX_INDENT$} ", format!("[{}]", row.depth))
        } else {
            " ".repeat(row.depth)
        };
        let own = scale.cells(if has_self { row.own } else { Weight::default() });
        out.row(
            [scale.cells(row.inclusive), own]
                .into_iter()
                .flatten()
                .chain([depth + &words::function(row.function)]),
        );
    }
    screen.table(&out);
    say_what_is_left_out(screen, shown.len(), weights.len());
}

pub(super) fn json(table: &StackTable<'_>, options: &Options) -> Result<Value, ViewError> {
    let total = table.total();
    let weights = |name: &str, weight: Weight| {
        let idle = (total.idle > 0)
            .then(|| json::weight(&format!("{name}_idle"), weight.idle, table.unit));
        json::merge([json::weight(name, weight.total, table.unit), idle.unwrap_or_default()])
    };
    let function = |function: &Function| json!({ "function": function.name, "module": function.module, "kernel": function.is_kernel });
    let flat_row = |row: FlatRow<'_>, grouping| {
        let name = match grouping {
            Grouping::Function => function(row.function),
            Grouping::Line => {
                json::merge([function(row.function), json!({ "file": row.file, "line": row.line })])
            }
            Grouping::Module => json!({ "module": module_of(row.function) }),
        };
        json::merge([name, weights("self", row.own), weights("inclusive", row.inclusive)])
    };
    let tree_row = |row: TreeRow<'_>| {
        json::merge([
            json!({ "depth": row.depth }),
            function(row.function),
            weights("self", row.own),
            weights("inclusive", row.inclusive),
        ])
    };
    let rows = match options.layout.as_ref().unwrap_or(&Layout::Flat(Grouping::Function)) {
        Layout::Flat(grouping) => {
            json::list(flat::rows(table, *grouping), |row| flat_row(row, *grouping))
        }
        Layout::Tree => json::list(tree::top_down(table), tree_row),
        Layout::Callers(function) => json::list(tree::callers(table, function)?, tree_row),
    };
    Ok(json::merge([
        json!({ "unit": words::unit(table.unit) }),
        weights("total", total),
        json!({ "rows": rows }),
    ]))
}
