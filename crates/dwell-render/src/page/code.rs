//! The hottest functions' instructions and source lines.

use dwell_analysis::Selection;
use dwell_analysis::views::annotate;
use serde_json::{Value, json};

use crate::annotate::{self as render, SourceFile, Sources};
use crate::json;

const FUNCTIONS: usize = 40;
/// A longer function keeps only the instructions near those that were sampled.
const WHOLE_UP_TO: usize = 400;
const NEARBY: usize = 6;
const MOST_INSTRUCTIONS: usize = 40_000;
const KEPT_KEYS: [&str; 8] =
    ["address", "text", "samples", "blamed", "file", "line", "source", "target"];

pub(super) fn json(
    selection: &Selection<'_>,
    read_source: impl Fn(&str) -> Option<SourceFile>,
) -> Value {
    let annotations = annotate::hottest(selection, FUNCTIONS);
    let paths = std::collections::BTreeSet::from_iter(
        annotations.iter().flat_map(|(_, annotation)| render::source_paths(selection, annotation)),
    );
    let sources: Sources<'_> =
        paths.into_iter().filter_map(|path| Some((path, read_source(path)?))).collect();
    let mut room = MOST_INSTRUCTIONS;
    let listings = annotations.iter().map_while(|(function, annotation)| {
        let rows = &annotation.rows;
        let is_near_samples = |position: usize| {
            let mut nearby = rows[position.saturating_sub(NEARBY)..].iter().take(2 * NEARBY + 1);
            rows.len() <= WHOLE_UP_TO || nearby.any(|row| row.landed > 0 || row.blamed > 0.0)
        };
        let kept = Vec::from_iter((0..rows.len()).filter(|&position| is_near_samples(position)));
        room = room.checked_sub(kept.len())?;
        let row = |&position: &usize| {
            let whole =
                render::row_json(selection.profile(), annotation, &sources, &rows[position]);
            let follows_gap =
                position > 0 && (rows[position].starts_part || !is_near_samples(position - 1));
            json::merge([
                Value::from_iter(KEPT_KEYS.map(|key| (key, whole[key].clone()))),
                json!({ "followsGap": follows_gap }),
            ])
        };
        Some(json!({
            "id": function,
            "samples": annotation.samples,
            "isCorrected": annotation.is_corrected,
            "omitted": rows.len() - kept.len(),
            "warnings": render::own_warnings(selection, annotation, &sources),
            "rows": json::list(&kept, row),
        }))
    });
    json!({ "code": Vec::from_iter(listings) })
}
