//! `report wakeups`.

use dwell_analysis::views::wakeups::{self, WakerLabel, WakeupRow};
use dwell_analysis::{Needs, Selection};
use serde_json::{Value, json};

use super::{Options, View, ViewError, say_what_is_left_out};
use crate::terminal::Column::{Detail, Name, Number};
use crate::terminal::numbers::{self, counted, duration};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "wakeups",
    about: "Who wakes whom, how often, and for how much work",
    needs: Needs::Rest,
    has_stacks: false,
    text,
    json,
};

const ROWS: usize = 10;
const CALLERS: usize = 2;

fn waker_kind(waker: &WakerLabel) -> &'static str {
    match waker {
        WakerLabel::Thread(_) => "thread",
        WakerLabel::Timer => "timer",
        WakerLabel::Device => "device",
        WakerLabel::Interrupt => "interrupt",
        WakerLabel::Outside => "outside",
        WakerLabel::Unknown => "unknown",
    }
}

fn is_inferred(row: &WakeupRow) -> bool {
    matches!(row.waker, WakerLabel::Thread(_)) && row.inferred * 2 > row.count
}

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (rows, limit) = (wakeups::rows(selection)?, options.limit.unwrap_or(ROWS));
    let total: u64 = rows.iter().map(|row| row.count).sum();
    let per_second = total as f64 * 1e9 / selection.elapsed().0.max(1) as f64;
    screen.heading(&format!(
        "{}, {} a second",
        counted(total, "wake-up", "wake-ups"),
        numbers::count(per_second.round() as u64)
    ));
    let mut table = Table::new([
        Number("Count"),
        Number("Work each"),
        Number("Delay each"),
        Name("Waker, and below it the woken"),
        Name("In"),
        Detail("Through"),
    ]);
    for row in rows.iter().take(limit) {
        let waker = match &row.waker {
            WakerLabel::Thread(thread) => {
                format!("{}{}", if is_inferred(row) { "~" } else { "" }, words::thread(thread))
            }
            other => format!("[{}]", waker_kind(other)),
        };
        let [work, latency] =
            [row.work, row.latency].map(|time| duration(time.scaled(1, row.count)));
        let waker_place = row
            .waker_place
            .as_ref()
            .map(|place| words::with_callers(place, CALLERS))
            .unwrap_or_default();
        table.row([
            numbers::count(row.count),
            work,
            latency,
            waker,
            waker_place,
            words::cause(row.cause).words.to_owned(),
        ]);
        let woken = [
            format!("→ {}", words::thread(&row.woken)),
            words::with_callers(&row.sleeper_place, CALLERS),
            row.resource.clone().unwrap_or_default(),
        ];
        table.row(<[String; 3]>::default().into_iter().chain(woken));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, rows.len());
    if rows.iter().take(limit).any(is_inferred) {
        screen.aside("~ Inferred from what was waited for and who ran just before.");
    }
    if !selection.profile().setup().exact_wakeups {
        screen.aside("Delays are estimates and wakers' stacks are unknown; the `full` access level records both.");
    }
    Ok(())
}

fn json(selection: &Selection<'_>, _options: &Options) -> Result<Value, ViewError> {
    let rows = json::list(wakeups::rows(selection)?, |row| {
        json!({
            "count": row.count,
            "inferred": row.inferred,
            "waker_kind": waker_kind(&row.waker),
            "waker": if let WakerLabel::Thread(thread) = &row.waker { json::thread(thread) } else { Value::Null },
            "woken": json::thread(&row.woken),
            "cause": words::cause(row.cause).key,
            "resource": row.resource,
            "work_ns": row.work.0,
            "delay_ns": row.latency.0,
            "waker_at": row.waker_place.as_ref().map(json::place),
            "sleeper_at": json::place(&row.sleeper_place),
        })
    });
    Ok(json!({ "rows": rows }))
}
