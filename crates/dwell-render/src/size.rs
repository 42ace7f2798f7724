//! `dwell size`: one binary's rows, or what changed between two.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dwell_binary::size::Size;
pub use dwell_binary::size::{Division, Sizes};
use dwell_report::{Report, Unit, unstable};
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use crate::terminal::Column::{Name, Number};
use crate::terminal::numbers::{bytes, count, percent, signed};
use crate::terminal::{Screen, Table};

const OVERVIEW_ROWS: usize = 12;
const DIVISION_ROWS: usize = 30;

/// A binary's name and sizes.
pub type Binary = (String, Sizes);

/// What takes up a binary's bytes, or what changed between two.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct BinarySize {
    /// Of the whole binary.
    #[serde(flatten)]
    total: SizeFigures,
    /// What the rows are: `section`, `symbol`, or `unit` for crates and compile units.
    by: &'static str,
    /// The largest first. With two binaries, those that differ, and the largest difference first.
    rows: Vec<SizeRow>,
    #[serde(skip)]
    division: Division,
    /// The other divisions, if none was chosen.
    #[serde(skip)]
    others: Vec<(Division, Vec<SizeRow>)>,
    #[serde(skip)]
    binaries: Vec<(String, Size)>,
}

/// A section, a symbol or a unit.
#[derive(Clone, Debug, Serialize, JsonSchema)]
struct SizeRow {
    /// Its name. What belongs to none has a name in square brackets.
    name: String,
    /// Its sizes.
    #[serde(flatten)]
    figures: SizeFigures,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
struct SizeFigures {
    /// The bytes in the file.
    file_bytes: u64,
    /// What the loader gives it, zeroed data included.
    memory_bytes: u64,
    /// How many symbols it is made of.
    instances: u64,
    #[serde(flatten)]
    change: Option<SizeChange>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
struct SizeChange {
    /// With two binaries, the first one's bytes in the file.
    before_file_bytes: u64,
    /// With two binaries, the first one's bytes in memory.
    before_memory_bytes: u64,
    /// With two binaries, the first one's symbols.
    before_instances: u64,
    /// With two binaries, how the bytes in the file changed.
    delta_file_bytes: i64,
    /// With two binaries, how the bytes in memory changed.
    delta_memory_bytes: i64,
}

impl SizeFigures {
    fn new(before: Option<Size>, after: Size) -> Self {
        let delta = |before: u64, after: u64| (after as f64 - before as f64) as i64;
        let change = before.map(|before| SizeChange {
            before_file_bytes: before.file,
            before_memory_bytes: before.memory,
            before_instances: before.instances,
            delta_file_bytes: delta(before.file, after.file),
            delta_memory_bytes: delta(before.memory, after.memory),
        });
        Self {
            file_bytes: after.file,
            memory_bytes: after.memory,
            instances: after.instances,
            change,
        }
    }

    fn sum(rows: &[SizeRow]) -> Self {
        let (mut before, mut after) = (None, Size::default());
        for Self { file_bytes, memory_bytes, instances, change } in
            rows.iter().map(|row| row.figures)
        {
            after += Size { file: file_bytes, memory: memory_bytes, instances };
            if let Some(change) = change {
                *before.get_or_insert_with(Size::default) += Size {
                    file: change.before_file_bytes,
                    memory: change.before_memory_bytes,
                    instances: change.before_instances,
                };
            }
        }
        Self::new(before, after)
    }

    /// What rows are ranked by.
    fn largest(&self) -> u64 {
        self.change.map_or(self.file_bytes.max(self.memory_bytes), |change| {
            change.delta_file_bytes.unsigned_abs().max(change.delta_memory_bytes.unsigned_abs())
        })
    }

    fn cells(&self) -> [String; 2] {
        match self.change {
            Some(change) => [change.delta_file_bytes, change.delta_memory_bytes]
                .map(|delta| signed(delta as f64, Unit::Bytes)),
            None => [self.file_bytes, self.memory_bytes].map(bytes),
        }
    }
}

fn rows(before: Option<&Sizes>, after: &Sizes, division: Division) -> Vec<SizeRow> {
    let size =
        |sizes: &Sizes, name: &str| sizes.by(division).get(name).copied().unwrap_or_default();
    let names: BTreeSet<&String> =
        before.into_iter().chain([after]).flat_map(|sizes| sizes.by(division).keys()).collect();
    let rows = names.into_iter().filter_map(|name| {
        let figures = SizeFigures::new(before.map(|before| size(before, name)), size(after, name));
        (figures.largest() > 0).then(|| SizeRow { name: name.clone(), figures })
    });
    let mut rows = Vec::from_iter(rows);
    sort_by_key(&mut rows, |row| Reverse(row.figures.largest()));
    rows
}

fn words(division: Division) -> (&'static str, &'static str) {
    match division {
        Division::Section => ("section", "Section"),
        Division::Symbol => ("symbol", "Symbol"),
        Division::Unit => ("unit", "Crate or compile unit"),
    }
}

pub fn report(
    before: Option<&Binary>,
    after: &Binary,
    chosen: Option<Division>,
) -> Report<BinarySize> {
    let (old, division) = (before.map(|(_, sizes)| sizes), chosen.unwrap_or(Division::Section));
    let others = [Division::Unit, Division::Symbol].into_iter().filter(|_| chosen.is_none());
    let binaries = || before.into_iter().chain([after]);
    let size = BinarySize {
        total: SizeFigures::new(old.map(|old| old.total), after.1.total),
        by: words(division).0,
        rows: rows(old, &after.1, division),
        division,
        others: others.map(|other| (other, rows(old, &after.1, other))).collect(),
        binaries: binaries().map(|(name, sizes)| (name.clone(), sizes.total)).collect(),
    };
    let warnings = binaries().filter(|(_, sizes)| !sizes.has_symbols).map(|(name, _)| {
        format!("{name} is stripped, so only its exported symbols have rows of their own.")
    });
    unstable::document(size, warnings.collect())
}

pub fn text(size: &Report<BinarySize>, limit: Option<usize>, width: usize) -> String {
    let mut screen = Screen::new(width);
    for (name, total) in &size.binaries {
        screen.paragraph(&format!(
            "{name}: {} in the file ({} bytes), {} in memory",
            bytes(total.file),
            count(total.file),
            bytes(total.memory)
        ));
    }
    if size.total.change.is_some() {
        let [file, memory] = size.total.cells();
        screen.paragraph(&format!("Difference: {file} in the file, {memory} in memory"));
    }
    let limit = limit.unwrap_or(if size.others.is_empty() { DIVISION_ROWS } else { OVERVIEW_ROWS });
    let others = size.others.iter().map(|(division, rows)| (*division, rows));
    for (division, rows) in [(size.division, &size.rows)].into_iter().chain(others) {
        let (shown, rest) = rows.split_at(limit.min(rows.len()));
        let rest = (!rest.is_empty()).then(|| SizeRow {
            name: format!("({} more)", count(rest.len() as u64)),
            figures: SizeFigures::sum(rest),
        });
        screen.gap();
        screen.table(&table(shown.iter().chain(&rest), division, size.total));
    }
    screen.warnings(&size.warnings);
    screen.into_text()
}

fn table<'a>(
    rows: impl Iterator<Item = &'a SizeRow>,
    division: Division,
    total: SizeFigures,
) -> Table {
    let mut table = Table::new([
        Number("File"),
        Number(if total.change.is_some() { "File now" } else { "" }),
        Number("Memory"),
        Number("Instances"),
        Name(words(division).1),
    ]);
    for SizeRow { name, figures } in rows {
        let [file, memory] = figures.cells();
        let share = match figures.change {
            Some(_) => bytes(figures.file_bytes),
            None => percent(figures.file_bytes as f64 / total.file_bytes as f64),
        };
        let instances =
            match (figures.change.map(|change| change.before_instances), figures.instances) {
                _ if division != Division::Symbol => String::new(),
                (Some(before), after) if before != after => {
                    format!("{} → {}", count(before), count(after))
                }
                (_, after @ 2..) => count(after),
                _ => String::new(),
            };
        table.row([file, share, memory, instances, name.clone()]);
    }
    table
}
