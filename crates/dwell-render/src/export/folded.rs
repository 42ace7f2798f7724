//! Folded stacks: `process;thread;outermost;...;innermost WEIGHT`, sorted, one line for each stack.

use std::collections::BTreeMap;
use std::io::{self, Write};

use dwell_analysis::StackTable;

use crate::terminal::{numbers, text};
use crate::words;

/// Without `with_threads`, lines start at the outermost frame.
pub fn write(table: &StackTable<'_>, with_threads: bool, out: &mut dyn Write) -> io::Result<()> {
    let symbols = table.profile.symbols();
    // Lines are sorted and merged as numbers, since their text can be a hundred times larger.
    let mut names: Vec<String> =
        symbols.functions().iter().map(|function| as_frame(&words::function(function))).collect();
    let mut labels: BTreeMap<&str, usize> = BTreeMap::new();
    for label in table.rows().flat_map(|(process, thread, ..)| [process, thread]) {
        labels.entry(label).or_insert_with(|| {
            names.push(as_frame(label));
            names.len() - 1
        });
    }
    let mut sorted: Vec<&str> = names.iter().map(String::as_str).collect();
    sorted.sort_unstable();
    sorted.dedup();
    let ranks: Vec<u32> = names
        .iter()
        .map(|name| sorted.partition_point(|other| *other < name.as_str()) as u32)
        .collect();

    let mut lines: BTreeMap<Vec<u32>, u64> = BTreeMap::new();
    for (process, thread, charge, weight) in table.rows() {
        let prefix =
            [thread, process].into_iter().filter(|_| with_threads).map(|label| labels[label]);
        let mut frames: Vec<u32> = symbols
            .locations(charge)
            .map(|location| location.function)
            .chain(prefix)
            .map(|name| ranks[name])
            .collect();
        frames.reverse();
        let sum = lines.entry(frames).or_default();
        *sum = sum.saturating_add(weight.total);
    }
    for (frames, weight) in lines {
        let frames: Vec<&str> = frames.into_iter().map(|rank| sorted[rank as usize]).collect();
        writeln!(out, "{} {}", frames.join(";"), numbers::plain_weight(weight, table.unit))?;
    }
    Ok(())
}

/// The format has no escapes, so the separator becomes a colon. A line that starts with `#` is a comment.
fn as_frame(name: &str) -> String {
    match text::printable(name).replace(';', ":") {
        name if name.trim().is_empty() => "[unnamed]".to_owned(),
        name if name.starts_with('#') => format!("\\{name}"),
        name => name,
    }
}
