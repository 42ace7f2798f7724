//! `report cpu --by kind`.

use dwell_analysis::Selection;
use dwell_analysis::views::kinds::{self, ByKind, KINDS, Kinds};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{ViewError, say_what_is_left_out};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{duration, percent, share};
use crate::terminal::{Screen, Table};
use crate::{json, words};

const FUNCTION_ROWS: usize = 15;
const NOTABLE_SHARE: f64 = 0.03;

fn nanos(amount: f64) -> Nanos {
    Nanos(amount.round() as u64)
}

fn cpu_time(kinds: &Kinds<'_>) -> Nanos {
    nanos(kinds.all.total()) + kinds.without_code + kinds.elsewhere
}

pub(super) fn text(
    selection: &Selection<'_>,
    limit: Option<usize>,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let kinds = kinds::kinds(selection)?;
    let total = cpu_time(&kinds);
    screen.heading(&format!("CPU time by the kind of instruction: {}", duration(total)));
    let mut parts = KINDS.map(|kind| (nanos(kinds.all.of(kind)), words::kind(kind).words));
    parts.sort_by_key(|&(time, _)| std::cmp::Reverse(time));
    let unknown = [
        (kinds.without_code, "not known: the code was not kept"),
        (kinds.elsewhere, "not known: in the kernel, or unsampled"),
    ];
    let mut table = Table::new([Number(""), Number(""), Label("")]);
    for (time, name) in parts.into_iter().chain(unknown).filter(|&(time, _)| time > Nanos::ZERO) {
        table.row([duration(time), share(time, total), name.to_owned()]);
    }
    screen.table(&table);
    screen.heading("By function, with inlined library code");
    let headings = ["Load", "Store", "Atomic", "Divide", "Branch", "Other"].map(Number);
    let mut table = Table::new(
        [Number("Self")].into_iter().chain(headings).chain([Name("Function"), Detail("Module")]),
    );
    let limit = limit.unwrap_or(FUNCTION_ROWS);
    for (function, own) in kinds.functions.iter().take(limit) {
        let shares = KINDS.map(|kind| {
            if own.of(kind) > 0.0 { percent(own.of(kind) / own.total()) } else { String::new() }
        });
        let names = [function.name.clone(), function.module.clone().unwrap_or_default()];
        table.row([duration(nanos(own.total()))].into_iter().chain(shares).chain(names));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, kinds.functions.len());
    screen.aside("`dwell annotate FUNCTION` shows the instructions, and how sure the blame is.");
    Ok(())
}

/// For the summary.
pub(super) fn sentence(selection: &Selection<'_>) -> Option<String> {
    let kinds = kinds::kinds(selection).ok()?;
    let [slow @ .., _other] = KINDS;
    let mut parts = slow.map(|kind| (nanos(kinds.all.of(kind)), words::kind(kind).words));
    parts.sort_by_key(|&(time, _)| std::cmp::Reverse(time));
    let total = cpu_time(&kinds);
    let notable = parts.iter().filter(|(time, _)| time.share_of(total) >= NOTABLE_SHARE);
    let parts: Vec<String> =
        notable.map(|&(time, name)| format!("{} {name}", share(time, total))).collect();
    let least = if kinds.without_code.share_of(total) >= NOTABLE_SHARE { "at least " } else { "" };
    (!parts.is_empty())
        .then(|| format!("Of the CPU time, by instruction: {least}{}.", parts.join(", ")))
}

pub(super) fn json(selection: &Selection<'_>) -> Result<Value, ViewError> {
    let kinds = kinds::kinds(selection)?;
    let times = |times: &ByKind| {
        Value::from_iter(
            KINDS.map(|kind| (format!("{}_ns", words::kind(kind).key), nanos(times.of(kind)).0)),
        )
    };
    let rows = json::list(&kinds.functions, |(function, own)| {
        json::merge([
            json!({ "function": function.name, "module": function.module, "self_ns": nanos(own.total()).0 }),
            times(own),
        ])
    });
    let unknown =
        json!({ "without_code_ns": kinds.without_code.0, "elsewhere_ns": kinds.elsewhere.0 });
    Ok(
        json!({ "metric": "cpu", "unit": "ns", "total_ns": cpu_time(&kinds).0, "kinds": json::merge([times(&kinds.all), unknown]), "rows": rows }),
    )
}
