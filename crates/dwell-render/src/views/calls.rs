//! The counted calls, which the summary and `report cpu` show.

use dwell_analysis::Selection;
use dwell_analysis::views::calls::{self, CallRow};
use dwell_format::Nanos;
use serde_json::{Value, json};

use crate::json;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{NOT_MEASURED, count, duration};
use crate::terminal::{Screen, Table};

/// A probe also empties the pipeline and pollutes the caches, which no sample tells apart.
const NOTABLE_PROBE_SHARE: f64 = 0.2;

fn per_call(row: &CallRow<'_>) -> Option<Nanos> {
    (row.calls > 0 && row.cpu > Nanos::ZERO).then(|| row.cpu.scaled(1, row.calls))
}

pub(super) fn text(selection: &Selection<'_>, screen: &mut Screen) {
    let rows = calls::rows(selection);
    if rows.is_empty() {
        return;
    }
    screen.heading("Counted calls");
    let mut table = Table::new([
        Number("Calls"),
        Number("CPU time"),
        Number("A call"),
        Number("Probes"),
        Name("Function"),
    ]);
    for row in &rows {
        let each = per_call(row).map_or(NOT_MEASURED.to_owned(), duration);
        table.row([
            count(row.calls),
            duration(row.cpu),
            each,
            duration(row.probe_cpu),
            row.function.to_owned(),
        ]);
    }
    screen.table(&table);
    for CallRow { function, cpu, probe_cpu, inlined_cpu, .. } in &rows {
        if probe_cpu.share_of(*cpu + *probe_cpu) >= NOTABLE_PROBE_SHARE {
            screen.warning(&format!(
                "The probes disturb {function}, so its time is too high. Divide its time in a plain recording by this count."
            ));
        }
        if *inlined_cpu > Nanos::ZERO {
            screen.warning(&format!(
                "{function} is also inlined, where its calls are not counted: {} more.",
                duration(*inlined_cpu)
            ));
        }
    }
}

pub(super) fn json(selection: &Selection<'_>) -> Value {
    let rows = json::list(calls::rows(selection), |row| {
        json!({
            "function": row.function,
            "calls": row.calls,
            "cpu_ns": row.cpu.0,
            "per_call_ns": per_call(&row).map(|time| time.0),
            "probe_ns": row.probe_cpu.0,
            "inlined_ns": row.inlined_cpu.0,
        })
    });
    json!({ "calls": rows })
}
