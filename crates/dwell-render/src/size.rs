//! `dwell size`: one binary's rows, or what changed between two.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dwell_analysis::Unit;
use dwell_binary::size::Size;
pub use dwell_binary::size::{Division, Sizes};
use serde_json::{Value, json};

use crate::json;
use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{bytes, count, percent, signed};
use crate::terminal::{Screen, Table};

const OVERVIEW_ROWS: usize = 12;
const DIVISION_ROWS: usize = 30;
const DIVISIONS: [Division; 3] = [Division::Section, Division::Unit, Division::Symbol];

/// A binary's name and sizes.
pub type Binary = (String, Sizes);

struct Row<'a> {
    name: &'a str,
    /// Nothing, without a second binary.
    before: Size,
    after: Size,
}

impl Row<'_> {
    fn deltas(&self) -> [f64; 2] {
        [
            self.after.file as f64 - self.before.file as f64,
            self.after.memory as f64 - self.before.memory as f64,
        ]
    }
}

/// Those that differ, the largest difference first.
fn rows<'a>(before: Option<&'a Sizes>, after: &'a Sizes, division: Division) -> Vec<Row<'a>> {
    let size = |sizes: Option<&Sizes>, name: &str| {
        sizes.and_then(|sizes| sizes.by(division).get(name).copied()).unwrap_or_default()
    };
    let names: BTreeSet<&String> =
        before.into_iter().chain([after]).flat_map(|sizes| sizes.by(division).keys()).collect();
    let rows = names.into_iter().map(|name| Row {
        name,
        before: size(before, name),
        after: size(Some(after), name),
    });
    let mut rows: Vec<Row<'a>> = rows.filter(|row| row.deltas() != [0.0; 2]).collect();
    rows.sort_by_key(|row| Reverse(row.deltas().map(|delta| delta.abs() as u64).into_iter().max()));
    rows
}

fn words(division: Division) -> (&'static str, &'static str) {
    match division {
        Division::Section => ("section", "Section"),
        Division::Symbol => ("symbol", "Symbol"),
        Division::Unit => ("unit", "Crate or compile unit"),
    }
}

fn warnings(before: Option<&Binary>, after: &Binary) -> Vec<String> {
    let stripped = before.into_iter().chain([after]).filter(|(_, sizes)| !sizes.has_symbols);
    stripped
        .map(|(name, _)| {
            format!("{name} is stripped, so only its exported symbols have rows of their own.")
        })
        .collect()
}

pub fn text(
    before: Option<&Binary>,
    after: &Binary,
    division: Option<Division>,
    limit: Option<usize>,
    width: usize,
) -> String {
    let mut screen = Screen::new(width);
    for (name, Sizes { total, .. }) in before.into_iter().chain([after]) {
        screen.paragraph(&format!(
            "{name}: {} in the file ({} bytes), {} in memory",
            bytes(total.file),
            count(total.file),
            bytes(total.memory)
        ));
    }
    let (old, total) = (before.map(|(_, sizes)| sizes), after.1.total);
    if let Some(old) = old {
        let [file, memory] = Row { name: "", before: old.total, after: total }
            .deltas()
            .map(|delta| signed(delta, Unit::Bytes));
        screen.paragraph(&format!("Difference: {file} in the file, {memory} in memory"));
    }
    let limit = limit.unwrap_or(if division.is_some() { DIVISION_ROWS } else { OVERVIEW_ROWS });
    for division in
        DIVISIONS.into_iter().filter(|&each| division.is_none_or(|wanted| wanted == each))
    {
        let mut rows = rows(old, &after.1, division);
        let rest = rows.split_off(limit.min(rows.len()));
        let name = format!("({} more)", count(rest.len() as u64));
        let summed =
            rest.into_iter().map(|row| Row { name: &name, ..row }).reduce(|mut sum, row| {
                sum.before += row.before;
                sum.after += row.after;
                sum
            });
        let share = if old.is_some() { "File now" } else { "" };
        let mut table = Table::new([
            Number("File"),
            Number(share),
            Number("Memory"),
            Number("Instances"),
            Name(words(division).1),
        ]);
        for row in rows.iter().chain(&summed) {
            let [file, memory] = row.deltas().map(|delta| {
                if old.is_some() { signed(delta, Unit::Bytes) } else { bytes(delta as u64) }
            });
            let share = if old.is_some() {
                bytes(row.after.file)
            } else {
                percent(row.after.file as f64 / total.file as f64)
            };
            let instances = match (row.before.instances, row.after.instances) {
                _ if division != Division::Symbol => String::new(),
                (before, after) if old.is_some() && before != after => {
                    format!("{} → {}", count(before), count(after))
                }
                (_, after) => {
                    if after > 1 {
                        count(after)
                    } else {
                        String::new()
                    }
                }
            };
            table.row([file, share, memory, instances, row.name.to_owned()]);
        }
        screen.gap();
        screen.table(&table);
    }
    warnings(before, after).iter().for_each(|warning| screen.warning(warning));
    screen.into_text()
}

pub fn json(before: Option<&Binary>, after: &Binary, division: Option<Division>) -> Value {
    let figures = |row: &Row<'_>| {
        let now = json!({ "file_bytes": row.after.file, "memory_bytes": row.after.memory, "instances": row.after.instances });
        let [file, memory] = row.deltas().map(|delta| delta as i64);
        let change = json!({
            "before_file_bytes": row.before.file,
            "before_memory_bytes": row.before.memory,
            "delta_file_bytes": file,
            "delta_memory_bytes": memory,
        });
        json::merge([now, before.map_or(Value::Null, |_| change)])
    };
    let (old, division) = (before.map(|(_, sizes)| sizes), division.unwrap_or(Division::Section));
    let total = Row {
        name: "",
        before: old.map(|old| old.total).unwrap_or_default(),
        after: after.1.total,
    };
    let rows = json::list(rows(old, &after.1, division), |row| {
        json::merge([json!({ "name": row.name }), figures(&row)])
    });
    json::document(json::merge([
        figures(&total),
        json!({ "by": words(division).0, "rows": rows, "warnings": warnings(before, after) }),
    ]))
}
