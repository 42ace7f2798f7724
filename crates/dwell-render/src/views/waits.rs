//! `report waits`.

use dwell_report::reports::waits::{Wait, Waits};
use tiny_sort::stable::sort_by_key;

use super::{Request, View, say_what_is_left_out, stacks, sum};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{self, nanos};
use crate::terminal::{Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "waits",
    about: "Time asleep: where, for what, and on what",
    has_stacks: true,
    shape: shape::of::<Waits>,
    answer: |selection, request| {
        request.show(selection.waits(&stacks::options(request, Some(FUNCTION_ROWS)))?, text)
    },
};

const ROWS: usize = 20;
const FUNCTION_ROWS: usize = 8;

fn text(Waits { stacks, places, .. }: &Waits, request: &Request, screen: &mut Screen) {
    screen.heading(&format!("Time asleep: {}, summed over threads", nanos(stacks.total.amount)));
    if request.layout.is_none() && !places.is_empty() {
        let (shown, all) =
            places_text(places, request.limit.unwrap_or(ROWS), stacks.counts_idle, screen);
        say_what_is_left_out(screen, shown, all);
        screen.heading("By function");
    }
    stacks::text(stacks, screen);
    if !stacks.counts_idle {
        say_what_is_idle(places, screen);
    }
}

/// Returns how many rows it showed, and how many there are.
pub(super) fn places_text(
    rows: &[Wait],
    limit: usize,
    shows_idle: bool,
    screen: &mut Screen,
) -> (usize, usize) {
    let mut rows: Vec<&Wait> = rows.iter().filter(|row| shows_idle || !row.idle).collect();
    sort_by_key(&mut rows, |row| std::cmp::Reverse(row.time_ns));
    let mut table = Table::new([
        Number("Time"),
        Number("Count"),
        Label("Cause"),
        Name("In"),
        Name("On"),
        Detail(""),
    ]);
    let is_mostly_inferred = |row: &Wait| row.inferred_ns.saturating_mul(2) > row.time_ns;
    for row in rows.iter().take(limit) {
        let on = match (&row.resource, row.other_resources) {
            (Some(resource), 0) => resource.clone(),
            (Some(resource), others) => format!("{resource} and {others} more"),
            (None, _) => row.call.as_ref().map(|call| format!("{call}()")).unwrap_or_default(),
        };
        // The next column has the call where there is no resource.
        let mut place = row.place.clone();
        place.system_call = place.system_call.and(row.resource.as_ref()).and(row.call.clone());
        table.row([
            format!("{}{}", if is_mostly_inferred(row) { "~" } else { "" }, nanos(row.time_ns)),
            numbers::count(row.count),
            format!("{}{}", row.cause, if row.idle { " (idle)" } else { "" }),
            words::label(&place),
            on,
            words::source_of(&row.place),
        ]);
    }
    screen.table(&table);
    if rows.iter().take(limit).any(|row| is_mostly_inferred(row)) {
        screen.aside(
            "~ Mostly too short to be seen, or lost, so the place is inferred from similar waits.",
        );
    }
    (rows.len().min(limit), rows.len())
}

pub(super) fn say_what_is_idle(rows: &[Wait], screen: &mut Screen) {
    if let Some(largest) = rows.iter().find(|row| row.idle) {
        let time = nanos(sum(rows.iter().filter(|row| row.idle).map(|row| row.time_ns)));
        let function = largest.place.label(30);
        screen.aside(&format!(
            "Idle threads are left out: {time}, most in {function}. `dwell report waits --idle` shows them."
        ));
    }
}
