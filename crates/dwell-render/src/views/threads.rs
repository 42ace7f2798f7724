//! `report threads`.

use dwell_analysis::views::ledger::Ledger;
use dwell_analysis::views::threads;
use dwell_analysis::{Activity, Needs, Profile, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{Options, View, ViewError, imported, say_what_is_left_out};
use crate::terminal::Column::{Detail, Name, Number};
use crate::terminal::numbers::{self, duration};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "threads",
    about: "Each thread's running, runnable and blocked time",
    needs: Needs::Range,
    has_stacks: false,
    text,
    json,
};

const ROWS: usize = 30;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (rows, limit) = (threads::rows(selection)?, options.limit.unwrap_or(ROWS));
    screen.heading(&format!(
        "{}, the busiest first",
        numbers::counted(rows.len() as u64, "thread", "threads")
    ));
    if !selection.profile().has_switches() {
        imported::threads_text(selection, rows, limit, screen);
        return Ok(());
    }
    let times =
        ["Lifetime", "CPU", "Runnable", "Blocked", "Unknown", "Sleeps", "Start"].map(Number);
    let mut table =
        Table::new([Name("Thread")].into_iter().chain(times).chain([Detail("Command")]));
    for row in rows.iter().take(limit) {
        let ledger = &row.ledger;
        let unknown = Some(ledger.get(Activity::Unknown))
            .filter(|&time| time > Nanos::ZERO)
            .map(duration)
            .unwrap_or_default();
        let times =
            [ledger.total(), ledger.cpu(), ledger.runnable(), ledger.get(Activity::Blocked)]
                .map(duration);
        let command = row
            .label
            .command_line
            .as_deref()
            .map(words::command)
            .filter(|_| row.label.pid.0 == row.label.tid.0)
            .unwrap_or_default();
        let rest = [
            unknown,
            row.sleeps.map(|count| numbers::count(count as u64)).unwrap_or_default(),
            numbers::moment(row.span.start),
            command,
        ];
        table.row([words::thread(&row.label)].into_iter().chain(times).chain(rest));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, rows.len());
    Ok(())
}

/// The first six keys add up to the lifetime, and so do those under `parts`.
pub(super) fn ledger_json(ledger: &Ledger, profile: &Profile) -> Value {
    let (user, kernel) = ledger.user_and_kernel(profile);
    let parts = words::ACTIVITIES.map(|activity| {
        (format!("{}_ns", words::activity(activity).key.replace('-', "_")), ledger.get(activity).0)
    });
    json!({
        "user_ns": user.0,
        "kernel_ns": kernel.0,
        "runnable_ns": ledger.runnable().0,
        "blocked_ns": ledger.get(Activity::Blocked).0,
        "unknown_ns": ledger.get(Activity::Unknown).0,
        "overhead_ns": ledger.get(Activity::Overhead).0,
        "parts": Value::from_iter(parts),
    })
}

fn json(selection: &Selection<'_>, _options: &Options) -> Result<Value, ViewError> {
    let live = |row: &threads::ThreadRow| {
        let life = json!({
            "command": row.label.command_line,
            "start_ns": row.span.start.0,
            "end_ns": row.span.end.0,
            "lifetime_ns": row.ledger.total().0,
            "cpu_ns": row.ledger.cpu().0,
            "samples": row.samples,
            "sleeps": row.sleeps,
            "preemptions": row.preemptions,
        });
        json::merge([json::thread(&row.label), life, ledger_json(&row.ledger, selection.profile())])
    };
    let rows = threads::rows(selection)?;
    Ok(
        json!({ "rows": if selection.profile().is_live() { json::list(&rows, live) } else { imported::threads_json(selection, rows, live) } }),
    )
}
