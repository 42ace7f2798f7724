//! The views of `dwell report` for the page: their text as blocks, and the charts that go with some.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_analysis::Selection as Analysis;
use dwell_analysis::views::trace;
use dwell_report::reports::what_if::WhatIf;
use dwell_report::{Error, Selection, unstable};
use serde_json::{Value, json};
use tiny_sort::stable::sort_by_key;

use crate::json;
use crate::terminal::Link;
use crate::views::{self, Output, Request, VIEWS, View, ViewError};

/// The overview and the flame graph are these.
const SHOWN_ELSEWHERE: [&str; 3] = ["summary", "findings", "cpu"];
pub(super) const WHAT_IF: &str = "what-if";
const ROWS: usize = 40;
const MOST_BARS: usize = 400;
const MOST_HISTOGRAMS: usize = 4;
const BUCKETS_PER_DOUBLING: f64 = 3.0;
const ITEMS_PER_BUCKET: usize = 20;

/// A file has the answers with them, and leaves out the views that have nothing to show.
pub(super) fn list(
    selection: &Selection<'_>,
    analysis: &Analysis<'_>,
    with_answers: bool,
) -> Value {
    let views = VIEWS.into_iter().filter(|view| !SHOWN_ELSEWHERE.contains(&view.name));
    let named =
        views.map(|view| (view.name, view.about)).chain([(WHAT_IF, "What a change would gain")]);
    let listed = named.filter_map(|(name, about)| {
        let answer =
            with_answers.then(|| answer(selection, analysis, name, None)).transpose().ok()?;
        Some(json!({ "name": name, "about": about, "answer": answer }))
    });
    listed.collect()
}

pub(super) fn answer(
    selection: &Selection<'_>,
    analysis: &Analysis<'_>,
    name: &str,
    change: Option<WhatIf>,
) -> Result<Value, ViewError> {
    let blocks = |view: View, what_if| -> Result<Value, ViewError> {
        let request = Request { limit: Some(ROWS), what_if, ..Request::new(view, Output::Blocks) };
        Ok(serde_json::from_str(&request.answer(selection)?).map_err(std::io::Error::from)?)
    };
    let wanted = if name == WHAT_IF { "path" } else { name };
    let view = VIEWS.into_iter().find(|view| view.name == wanted);
    let view = view.ok_or_else(|| std::io::Error::other("there is no such view"))?;
    if name == WHAT_IF && change.is_none() {
        return Ok(json!({ "blocks": [], "changes": best_changes(selection)? }));
    }
    let charts = match name {
        "processes" => json!({ "bars": bars(selection)? }),
        "stalls" => json!({ "histograms": stalls(selection)? }),
        "requests" => json!({ "histograms": requests(analysis) }),
        _ => json!({}),
    };
    Ok(json::merge([json!({ "blocks": blocks(view, Vec::from_iter(change))? }), charts]))
}

/// Null where none was tried.
fn best_changes(selection: &Selection<'_>) -> Result<Value, Error> {
    let Some(changes) = unstable::best_changes(selection)? else { return Ok(Value::Null) };
    Ok(json::list(changes, |advice| {
        json!({
            "description": advice.target.description, "gain": advice.gain_ns,
            "range": advice.least_gain_ns.zip(advice.most_gain_ns).filter(|_| advice.has_wide_range), "isRough": advice.is_rough || advice.doubtful,
        })
    }))
}

/// The longest runs, in the order of the tree.
fn bars(selection: &Selection<'_>) -> Result<Value, Error> {
    let rows = selection.processes()?.body.rows;
    let mut longest = Vec::from_iter(0..rows.len());
    sort_by_key(&mut longest, |&at| Reverse(rows[at].wall_ns));
    longest.truncate(MOST_BARS);
    longest.sort_unstable();
    let bar = |at: usize| {
        let row = &rows[at];
        json!({
            "pid": row.pid, "label": row.label, "command": row.command, "depth": row.depth, "start": row.start_ns,
            "length": row.wall_ns, "onPath": row.path_ns,
        })
    };
    Ok(json!({ "count": rows.len(), "rows": json::list(longest, bar) }))
}

fn stalls(selection: &Selection<'_>) -> Result<Value, Error> {
    let stalls = unstable::stalls_in_brief(selection)?.body.rows;
    let items = stalls.iter().map(|stall| Item {
        length: stall.length_ns,
        marked_length: Some(views::stalls::length(stall)),
        start: stall.start_ns,
        name: stall.place.function.clone(),
        link: Link::time(stall.start_ns, stall.length_ns, Some(stall.thread.tid)),
    });
    Ok(Value::from_iter((stalls.len() > 1).then(|| histogram("Stalls", None, items))))
}

fn requests(analysis: &Analysis<'_>) -> Value {
    let mut phases = trace::phases_by_name(analysis);
    phases.retain(|phase| phase.occurrences.len() > 1);
    phases.sort_by_cached_key(|phase| Reverse(phase.total()));
    json::list(phases.iter().take(MOST_HISTOGRAMS), |phase| {
        let items = phase.occurrences.iter().map(|one| {
            let (start, length) = (one.span.start.0, one.span.length().0);
            let link = Link::occurrence(&phase.path, one.number, Link::time(start, length, None));
            Item {
                length,
                marked_length: None,
                start,
                name: format!("number {}", one.number),
                link,
            }
        });
        histogram(&phase.path, Some(phase.filter()), items)
    })
}

/// A stall or an occurrence in a histogram.
struct Item {
    length: u64,
    /// With the marks that say how sure it is.
    marked_length: Option<String>,
    start: u64,
    name: String,
    link: Link,
}

fn histogram(name: &str, phase: Option<String>, items: impl Iterator<Item = Item>) -> Value {
    let mut buckets = BTreeMap::<u32, (u64, Vec<Item>)>::new();
    let keep_longest = |items: &mut Vec<Item>| {
        sort_by_key(items, |item| Reverse(item.length));
        items.truncate(ITEMS_PER_BUCKET);
    };
    for item in items {
        let (count, kept) = buckets
            .entry(((item.length.max(1) as f64).log2() * BUCKETS_PER_DOUBLING) as u32)
            .or_default();
        *count += 1;
        kept.push(item);
        (kept.len() > 2 * ITEMS_PER_BUCKET).then(|| keep_longest(kept));
    }
    let edge = |bucket: u32| (f64::from(bucket) / BUCKETS_PER_DOUBLING).exp2().floor();
    let range =
        buckets.keys().next().zip(buckets.keys().next_back()).map(|(&first, &last)| first..=last);
    let bucket = |number: u32| {
        let (count, mut items) = buckets.remove(&number).unwrap_or_default();
        keep_longest(&mut items);
        let item = |Item { length, marked_length, start, name, link }| json!({ "length": length, "markedLength": marked_length, "start": start, "name": name, "link": link });
        json!({ "from": edge(number), "to": edge(number + 1), "count": count, "items": json::list(items, item) })
    };
    json!({ "name": name, "phase": phase, "buckets": json::list(range.into_iter().flatten(), bucket) })
}
