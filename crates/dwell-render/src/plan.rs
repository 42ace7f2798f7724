//! The ranges of `dwell prefetch --plan`.

use std::io::{self, Write};

use dwell_analysis::views::prefetch::Plan;
use serde_json::{Value, json};

use crate::json;
use crate::terminal::text;

/// One line for each range: its offset, its length and its path, between tabs.
pub fn write(plan: &Plan<'_>, out: &mut dyn Write) -> io::Result<()> {
    plan.ranges.iter().try_for_each(|range| {
        writeln!(
            out,
            "{}\t{}\t{}",
            range.bytes.start,
            range.bytes.end - range.bytes.start,
            text::printable(range.file)
        )
    })
}

pub fn json(plan: &Plan<'_>) -> Value {
    let rows = json::list(&plan.ranges, |range| {
        json!({
            "file": range.file,
            "offset_bytes": range.bytes.start,
            "length_bytes": range.bytes.end - range.bytes.start,
            "first_use_ns": range.first_use.0,
        })
    });
    json::document(json!({ "sampled": plan.is_sampled, "rows": rows }))
}
