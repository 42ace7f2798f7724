//! `dwell diff`, and the part of `bench --explain` that is a difference.

use dwell_report::reports::diff::Diff;
use dwell_report::reports::gate::{Gate, GateVerdict};
use dwell_report::{Change, Report};
use tiny_sort::stable::sort_by;

use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{self, signed};
use crate::terminal::{Screen, Table};

const FUNCTION_ROWS: usize = 12;
const OTHER_ROWS: usize = 8;
/// A change smaller than this share of the larger total is not worth a row.
const NOTABLE_SHARE: f64 = 0.002;
const NEARLY_ALL: f64 = 0.9;
const NOISE_MARK: &str = "~";

fn cells(change: Change) -> [String; 4] {
    let [before, after] = [change.before, change.after]
        .map(|weight| numbers::weight(weight.round() as u64, change.unit));
    [
        signed(change.delta(), change.unit),
        if change.is_noise() { NOISE_MARK.to_owned() } else { String::new() },
        before,
        after,
    ]
}

pub(crate) fn change_table<'a>(
    name: &'static str,
    rows: impl Iterator<Item = (&'a str, Change)>,
) -> Table {
    let mut table =
        Table::new([Number("Change"), Label(""), Number("Before"), Number("After"), Name(name)]);
    rows.for_each(|(name, change)| table.row(cells(change).into_iter().chain([name.to_owned()])));
    table
}

pub(crate) fn is_notable(change: Change, total: Change) -> bool {
    change.delta().abs() > NOTABLE_SHARE * total.before.max(total.after)
}

pub(crate) fn headline(&Diff { total, title, .. }: &Diff) -> String {
    let [delta, _, before, after] = cells(total);
    let share = if total.before > 0.0 {
        format!(" ({:+.1}%)", 100.0 * total.delta() / total.before)
    } else {
        String::new()
    };
    let noise = if total.is_noise() && total.noise > 0.0 {
        ", which is within the sampling noise"
    } else {
        ""
    };
    format!("{title}: {before} → {after}, {delta}{share}{noise}")
}

pub(crate) fn gate_text(gate: Option<&Gate>, screen: &mut Screen) {
    let Some(Gate { verdict, reason, .. }) = gate else { return };
    let verdict = match verdict {
        GateVerdict::Regression => "Regression",
        GateVerdict::Failed => "Failed",
        GateVerdict::Unclear => "Pass, but unclear",
        _ => "Pass",
    };
    screen.heading(&format!("{verdict}: {reason}"));
}

/// In the terminal and in Markdown alike.
pub fn text(diff: &Report<Diff>, limit: Option<usize>, mut screen: Screen) -> String {
    let total = diff.total;
    gate_text(diff.gate.as_ref(), &mut screen);
    screen.heading(&headline(diff));
    if let Some([before, after]) = diff
        .per
        .map(|counts| [counts.before, counts.after].map(|count| numbers::count(count as u64)))
    {
        screen.paragraph(&format!(
            "Each figure is the mean for one occurrence, of {before} before and {after} after."
        ));
    }
    let is_wanted =
        |&(_, change): &(&str, Change)| limit == Some(usize::MAX) || is_notable(change, total);
    let lists: [(_, Vec<(&str, Change)>); 5] = [
        ("Process", diff.processes.iter().map(|row| (&*row.label, row.change)).collect()),
        ("Cause", diff.described_causes.iter().map(|(name, change)| (&**name, *change)).collect()),
        ("Phase", diff.phases.iter().map(|row| (&*row.phase, row.change)).collect()),
        ("File", diff.files.iter().map(|row| (&*row.file, row.change)).collect()),
        ("Lock", diff.locks.iter().map(|row| (&*row.lock, row.change)).collect()),
    ];
    for (heading, rows) in lists {
        screen.gap();
        screen.table(&change_table(
            heading,
            rows.into_iter().filter(is_wanted).take(limit.unwrap_or(OTHER_ROWS)),
        ));
    }
    let own = diff.rows.iter().map(|row| (&*row.function, row.own)).filter(is_wanted);
    let shown = limit.unwrap_or(FUNCTION_ROWS);
    screen.gap();
    screen.table(&change_table("Function, by itself", own.clone().take(shown)));
    crate::views::say_what_is_left_out(&mut screen, shown, own.count());
    let callers = diff.rows.iter().filter(|row| row.own != row.inclusive);
    let mut callers =
        Vec::from_iter(callers.map(|row| (&*row.function, row.inclusive)).filter(is_wanted));
    // What every stack passes through says no more than the total.
    callers.retain(|(_, change)| {
        !change.is_noise()
            && change.before.max(change.after) < NEARLY_ALL * total.before.max(total.after)
    });
    sort_by(&mut callers, |a, b| b.1.delta().abs().total_cmp(&a.1.delta().abs()));
    screen.gap();
    screen.table(&change_table(
        "Function, with what it calls",
        callers.into_iter().take(limit.unwrap_or(OTHER_ROWS)),
    ));
    screen.gap();
    screen.aside(&format!(
        "{NOISE_MARK} is within the sampling noise. Runs also differ by themselves, which two recordings can't show; `dwell bench --explain` does."
    ));
    screen.warnings(&diff.warnings);
    screen.into_text()
}
