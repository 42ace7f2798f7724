//! `report waits`.

use dwell_analysis::views::waits::{self, WaitRow};
use dwell_analysis::{Metric, Needs, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{Options, View, ViewError, say_what_is_left_out, stacks};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{self, duration};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "waits",
    about: "Time asleep: where, for what, and on what",
    needs: Needs::Rest,
    has_stacks: true,
    text,
    json,
};

const ROWS: usize = 20;
const FUNCTION_ROWS: usize = 8;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (rows, table) = (waits::rows(selection)?, Metric::Blocked.table(selection)?);
    // Where all waiting is idle, as under a filter for a pool, there is nothing for it to drown.
    let options = Options {
        shows_idle: options.shows_idle || rows.iter().all(|row| row.is_idle),
        ..options.clone()
    };
    screen.heading(&format!(
        "Blocked time: {}, summed over threads",
        duration(Nanos(table.total().total))
    ));
    if options.layout.is_none() && !rows.is_empty() {
        let (shown, all) =
            places_text(&rows, options.limit.unwrap_or(ROWS), options.shows_idle, screen);
        say_what_is_left_out(screen, shown, all);
        screen.heading("By function");
    }
    let limit = options.limit.or(options.layout.is_none().then_some(FUNCTION_ROWS));
    stacks::text(&table, &Options { limit, ..options }, screen)?;
    if !options.shows_idle {
        say_what_is_idle(&rows, screen);
    }
    Ok(())
}

/// Returns how many rows it showed, and how many there are.
pub(super) fn places_text(
    rows: &[WaitRow],
    limit: usize,
    shows_idle: bool,
    screen: &mut Screen,
) -> (usize, usize) {
    let mut rows: Vec<&WaitRow> = rows.iter().filter(|row| shows_idle || !row.is_idle).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.time));
    let mut table = Table::new([
        Number("Time"),
        Number("Count"),
        Label("Cause"),
        Name("In"),
        Name("On"),
        Detail(""),
    ]);
    let is_mostly_inferred = |row: &WaitRow| row.inferred.times(2) > row.time;
    for row in rows.iter().take(limit) {
        let on = match (&row.resource, row.other_resources) {
            (Some(resource), 0) => resource.clone(),
            (Some(resource), others) => format!("{resource} and {others} more"),
            (None, _) => row.call.as_ref().map(|call| format!("{call}()")).unwrap_or_default(),
        };
        let time =
            format!("{}{}", if is_mostly_inferred(row) { "~" } else { "" }, duration(row.time));
        let cause = format!(
            "{}{}",
            words::cause(row.cause).words,
            if row.is_idle { " (idle)" } else { "" }
        );
        table.row([
            time,
            numbers::count(row.count),
            cause,
            row.place.function.clone(),
            on,
            words::source_of(&row.place),
        ]);
    }
    screen.table(&table);
    if rows.iter().take(limit).any(|row| is_mostly_inferred(row)) {
        screen.aside("~ Mostly waits too short to be seen, which took the stack of a seen one of like length.");
    }
    (rows.len().min(limit), rows.len())
}

pub(super) fn say_what_is_idle(rows: &[WaitRow], screen: &mut Screen) {
    if let Some(largest) = rows.iter().find(|row| row.is_idle) {
        let time = duration(rows.iter().filter(|row| row.is_idle).map(|row| row.time).sum());
        let function = crate::terminal::text::fit(&largest.place.function, 30);
        screen.aside(&format!(
            "Left out: {time} of threads idle, most in {function} (`report waits --idle`)."
        ));
    }
}

fn json(selection: &Selection<'_>, options: &Options) -> Result<Value, ViewError> {
    let places = json::list(waits::rows(selection)?, |row| {
        let wait = json!({
            "time_ns": row.time.0,
            "inferred_ns": row.inferred.0,
            "count": row.count,
            "threads": row.threads,
            "idle": row.is_idle,
            "cause": words::cause(row.cause).key,
            "call": row.call,
            "resource": row.resource,
        });
        json::merge([wait, json::place(&row.place)])
    });
    Ok(json::merge([
        stacks::json(&Metric::Blocked.table(selection)?, options)?,
        json!({ "places": places }),
    ]))
}
