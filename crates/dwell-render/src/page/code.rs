//! The hot functions' source lines, and the hottest ones' instructions.

use std::collections::BTreeMap;

use dwell_analysis::Selection as Analysis;
use dwell_report::reports::annotate::{Annotation, SourceFile};
use dwell_report::{Layout, Metric, Options, Report, Selection, unstable};
use indexmap::IndexSet;
use serde_json::{Value, json};
use tiny_sort::stable::sort_by_key;

use super::ReadSource;
use crate::json;

const FUNCTIONS: usize = 60;
/// A longer function keeps only the instructions near those that were sampled.
const WHOLE_UP_TO: usize = 400;
const NEARBY: usize = 6;
const MOST_INSTRUCTIONS: usize = 40_000;
const MOST_LINES: usize = 10_000;

pub(super) fn json(
    selection: &Selection<'_>,
    analysis: &Analysis<'_>,
    read_source: ReadSource<'_>,
) -> Value {
    let read = |path: &str| read_source(path, analysis.profile());
    let (mut room, mut texts) = (MOST_INSTRUCTIONS, IndexSet::new());
    let hottest = unstable::hottest(analysis, FUNCTIONS, read);
    let listings = Vec::from_iter(hottest.map_while(|(_, it)| listing(&it, &mut room, &mut texts)));
    let lines = lines(selection, read, &mut texts);
    json!({ "listings": listings, "lines": lines, "texts": Vec::from_iter(texts) })
}

/// Names and paths are long and come again and again, so rows have their positions in `texts`.
fn position(texts: &mut IndexSet<String>, text: &str) -> usize {
    texts.get_index_of(text).unwrap_or_else(|| texts.insert_full(text.to_owned()).0)
}

fn listing(
    annotation: &Report<Annotation>,
    room: &mut usize,
    texts: &mut IndexSet<String>,
) -> Option<Value> {
    let rows = &annotation.rows;
    let is_near_samples = |position: usize| {
        let mut nearby = rows[position.saturating_sub(NEARBY)..].iter().take(2 * NEARBY + 1);
        rows.len() <= WHOLE_UP_TO || nearby.any(|row| row.samples > 0 || row.blamed > 0.0)
    };
    let kept = Vec::from_iter((0..rows.len()).filter(|&position| is_near_samples(position)));
    *room = room.checked_sub(kept.len())?;
    let function = position(texts, &annotation.function);
    let row = |&at: &usize| {
        let row = &rows[at];
        json!({
            "address": row.address, "text": row.text, "samples": row.samples, "blamed": row.blamed,
            "file": row.file.as_ref().map(|file| position(texts, file)), "line": row.line, "source": row.source, "target": row.target,
            "functions": json::list(&row.locations, |location| position(texts, &location.function).into()),
            "followsGap": at > 0 && (row.starts_part || !is_near_samples(at - 1)),
        })
    };
    Some(json!({
        "function": function,
        "samples": annotation.samples,
        "isCorrected": annotation.corrected,
        "omitted": rows.len() - kept.len(),
        "warnings": annotation.warnings,
        "rows": json::list(&kept, row),
    }))
}

/// Those with the most inclusive CPU time.
fn lines(
    selection: &Selection<'_>,
    read: impl Fn(&str) -> Option<SourceFile>,
    texts: &mut IndexSet<String>,
) -> Value {
    let stacks = selection.stacks(Metric::CPU, &Options::new().layout(Layout::Lines));
    let mut rows = stacks.map(|report| report.body.rows).unwrap_or_default();
    rows.retain(|row| row.source.as_ref().is_some_and(|source| source.file.is_some()));
    sort_by_key(&mut rows, |row| std::cmp::Reverse(row.inclusive.amount));
    let mut files = BTreeMap::new();
    let lines = rows.iter().take(MOST_LINES).filter_map(|row| {
        let (path, line) = row.source.as_ref().and_then(|it| Some((it.file.as_deref()?, it.line)))?;
        let file: &Option<SourceFile> = files.entry(path).or_insert_with(|| read(path));
        Some(json!({
            "function": position(texts, row.function.as_deref()?), "file": position(texts, path), "line": line,
            "own": row.own.amount, "inclusive": row.inclusive.amount,
            "source": file.as_ref().zip(line).and_then(|(file, line)| file.line(line)),
        }))
    });
    lines.collect()
}
