//! The Firefox Profiler's processed format, in version 46, which the profiler upgrades as it loads.

use std::collections::BTreeMap;
use std::io::Write;

use dwell_analysis::views::stack_tree::StackTree;
use dwell_analysis::views::trace::{self, Gauge, Lane, Series};
use dwell_analysis::{Activity, Entry, Metric, Profile, Selection, Unit};
use dwell_format::{Nanos, Span, ThreadId};
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{ExportError, SERIES_POINTS, is_rate, sleeps_in, state_name};
use crate::json;
use crate::words::{self, CodeKind};

/// In the order of `CodeKind`, and then those of markers.
const CATEGORIES: [(&str, &str); 7] = [
    ("Program", "blue"),
    ("System library", "green"),
    ("Kernel", "magenta"),
    ("Other", "grey"),
    ("Phase", "purple"),
    ("Asleep", "lightblue"),
    ("Waiting for a CPU", "orange"),
];
const OTHER: usize = CodeKind::Placeholder as usize;
const PHASE: usize = 4;
const ASLEEP: usize = 5;
const RUNNABLE: usize = 6;

struct Marker<'a> {
    name: &'a str,
    category: usize,
    /// An instant's is empty.
    span: Span,
    detail: String,
}

#[derive(Default)]
struct Track<'a> {
    entries: Vec<Entry>,
    markers: Vec<Marker<'a>>,
}

fn millis(time: Nanos) -> f64 {
    time.0 as f64 / 1e6
}

pub fn write(
    selection: &Selection<'_>,
    metric: Metric,
    warnings: &[String],
    out: &mut dyn Write,
) -> Result<(), ExportError> {
    let (profile, lanes, mut tracks) = (
        selection.profile(),
        trace::lanes(selection),
        BTreeMap::<Option<ThreadId>, Track<'_>>::new(),
    );
    let unit = metric
        .entries(selection, |entry| tracks.entry(entry.thread).or_default().entries.push(entry))?;
    add_markers(selection, |thread, marker| {
        tracks.entry(Some(thread)).or_default().markers.push(marker)
    });
    let (setup, is_cpu_time) =
        (profile.setup(), metric == Metric::Cpu && unit == Unit::Nanoseconds);
    let field =
        |key, label| json!({ "key": key, "label": label, "format": "string", "searchable": true });
    let schema = |name, display: &[&str]| {
        json!({
            "name": name, "display": display, "tableLabel": "{marker.data.detail}", "chartLabel": "{marker.data.detail}",
            "data": [field("detail", "Detail")],
        })
    };
    let meta = json!({
        "version": 27,
        "preprocessedProfileVersion": 46,
        "product": setup.command,
        "importedFrom": "dwell",
        "interval": if setup.period > Nanos::ZERO { millis(setup.period) } else { 1.0 },
        "startTime": setup.started_unix_seconds.unwrap_or(0) as f64 * 1e3,
        "oscpu": format!("Linux {}", setup.kernel),
        "sampleUnits": is_cpu_time.then(|| json!({ "time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns" })),
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": true,
        "usesOnlyOneStackType": true,
        "sourceCodeIsNotOnSearchfox": true,
        "categories": json::list(CATEGORIES, |(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] })),
        "markerSchema": [schema("State", &["marker-chart", "marker-table"]), schema("Phase", &["marker-chart", "marker-table", "timeline-overview"])],
        "extra": [{ "label": "dwell", "entries": json::list(warnings, |text| json!({ "label": "Warning", "format": "string", "value": text })) }],
    });
    // Threads are written one by one, since all of them as values would take many times the file's size.
    write!(out, r#"{{"meta":{meta},"libs":[],"pages":[],"threads":["#)?;
    let mut first_pid = None;
    for (id, track) in tracks {
        let lane =
            id.and_then(|id| lanes.get(lanes.binary_search_by_key(&id, |lane| lane.thread).ok()?));
        let thread = json::merge([identity(lane), contents(profile, track, unit, is_cpu_time)]);
        write!(out, "{}{thread}", if first_pid.is_some() { "," } else { "" })?;
        first_pid.get_or_insert_with(|| thread["pid"].clone());
    }
    let series = trace::series(selection, SERIES_POINTS)
        .into_iter()
        .filter_map(|series| Some((series, first_pid.as_ref()?)));
    Ok(writeln!(
        out,
        r#"],"counters":{}}}"#,
        json::list(series, |(series, pid)| counter(&series, pid, selection.extent().end))
    )?)
}

fn add_markers<'a>(selection: &Selection<'a>, mut add: impl FnMut(ThreadId, Marker<'a>)) {
    trace::states(selection, |state| {
        let (name, span) = (state_name(&state), state.span);
        if let Some(sleep) = &state.sleep {
            let parts = [
                Some(sleeps_in(selection.profile(), sleep)),
                sleep.resource,
                sleep.is_inferred.then_some("inferred"),
            ];
            add(
                state.thread,
                Marker {
                    name,
                    category: ASLEEP,
                    span,
                    detail: Vec::from_iter(parts.into_iter().flatten()).join(", "),
                },
            );
        } else if state.activity.is_runnable() || state.activity == Activity::Unknown {
            let category = if state.activity == Activity::Unknown { OTHER } else { RUNNABLE };
            add(state.thread, Marker { name, category, span, detail: String::new() });
        }
    });
    for phase in trace::phases(selection) {
        add(
            phase.thread,
            Marker {
                name: phase.name,
                category: PHASE,
                span: phase.span,
                detail: phase.name.to_owned(),
            },
        );
    }
    for mark in trace::marks(selection) {
        let detail = mark.value.map(|value| value.to_string()).unwrap_or_default();
        add(
            mark.thread,
            Marker {
                name: mark.name,
                category: PHASE,
                span: Span::new(mark.time, mark.time),
                detail,
            },
        );
    }
}

fn identity(lane: Option<&Lane>) -> Value {
    let (label, span) =
        (lane.map(|lane| &lane.label), lane.map(|lane| lane.span).unwrap_or_default());
    let (pid, tid) = label.map_or((0, 0), |label| (label.pid.0, label.tid.0));
    json!({
        "name": label.map_or("[imported]", |label| &label.thread),
        "processName": label.map_or("[imported]", |label| &label.process),
        "pid": pid.to_string(),
        "tid": tid,
        "isMainThread": pid == tid,
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": null,
        "registerTime": millis(span.start),
        "unregisterTime": lane.map(|_| millis(span.end)),
        "pausedRanges": [],
    })
}

fn contents(
    profile: &Profile,
    Track { mut entries, markers }: Track<'_>,
    unit: Unit,
    is_cpu_time: bool,
) -> Value {
    let (symbols, mut tree, mut strings) =
        (profile.symbols(), StackTree::default(), IndexSet::new());
    // The profiler takes a sample's CPU time to lie before it.
    let time_of = |entry: &Entry| {
        entry.span.map_or(Nanos::ZERO, |span| if is_cpu_time { span.end } else { span.start })
    };
    entries.sort_by_key(time_of);
    let (weight_type, divisor) = match unit {
        Unit::Nanoseconds => ("tracing-ms", 1e6),
        Unit::Bytes => ("bytes", 1.0),
        Unit::Count { decimals } => ("samples", 10_f64.powi(decimals as i32)),
    };
    let mut samples = json!({
        "length": entries.len(),
        "stack": json::list(&entries, |entry| tree.add(symbols, None, entry.charge).into()),
        "time": json::list(&entries, |entry| millis(time_of(entry)).into()),
        "weight": json::list(&entries, |entry| (entry.weight.total as f64 / divisor).into()),
        "weightType": weight_type,
    });
    if is_cpu_time {
        samples["threadCPUDelta"] = json::list(&entries, |entry| entry.weight.total.into());
    }
    let labels = IndexSet::<u32>::from_iter(tree.nodes.iter().map(|node| node.label));
    let function = |label: &u32| &symbols.functions()[*label as usize];
    let category =
        |label: &u32| json!((words::code_kind(Some(function(label))) as usize).min(OTHER));
    let modules = IndexSet::<&str>::from_iter(
        labels.iter().filter_map(|label| function(label).module.as_deref()),
    );
    let mut string = |text: &str| json!(strings.insert_full(text.to_owned()).0);
    let (frames, same) =
        (labels.len(), |value: Value, count: usize| Value::Array(vec![value; count]));
    let nulls = || same(Value::Null, frames);
    json!({
        "samples": samples,
        "stackTable": {
            "length": tree.nodes.len(),
            "prefix": json::list(&tree.nodes, |node| node.parent.into()),
            "frame": json::list(&tree.nodes, |node| labels.get_index_of(&node.label).into()),
            "category": json::list(&tree.nodes, |node| category(&node.label)),
            "subcategory": same(json!(0), tree.nodes.len()),
        },
        "frameTable": {
            "length": frames, "func": Vec::from_iter(0..frames), "category": json::list(&labels, category),
            "address": same(json!(-1), frames), "inlineDepth": same(json!(0), frames), "subcategory": same(json!(0), frames),
            "nativeSymbol": nulls(), "innerWindowID": nulls(), "implementation": nulls(), "line": nulls(), "column": nulls(),
        },
        "funcTable": {
            "length": frames,
            "name": json::list(&labels, |label| string(&words::function(function(label)))),
            "resource": json::list(&labels, |label| function(label).module.as_deref().and_then(|module| modules.get_index_of(module)).map_or(json!(-1), Value::from)),
            "isJS": same(json!(false), frames), "relevantForJS": same(json!(false), frames),
            "fileName": nulls(), "lineNumber": nulls(), "columnNumber": nulls(),
        },
        "resourceTable": {
            "length": modules.len(), "name": json::list(&modules, |module| string(module)), "type": same(json!(0), modules.len()),
            "lib": same(Value::Null, modules.len()), "host": same(Value::Null, modules.len()),
        },
        "nativeSymbols": { "length": 0, "libIndex": [], "address": [], "name": [], "functionSize": [] },
        "markers": {
            "length": markers.len(),
            "name": json::list(&markers, |marker| string(marker.name)),
            "category": json::list(&markers, |marker| marker.category.into()),
            "startTime": json::list(&markers, |marker| millis(marker.span.start).into()),
            "endTime": json::list(&markers, |marker| (!marker.span.is_empty()).then(|| millis(marker.span.end)).into()),
            "phase": json::list(&markers, |marker| u8::from(!marker.span.is_empty()).into()),
            "data": json::list(&markers, |marker| json!({ "type": if marker.category == PHASE { "Phase" } else { "State" }, "detail": marker.detail })),
        },
        "stringArray": Vec::from_iter(strings),
    })
}

/// The profiler takes what changed since the last point, and draws a counter by its category.
fn counter(Series { gauge, levels }: &Series, pid: &Value, end: Nanos) -> Value {
    let (name, category, scale) = match gauge {
        Gauge::Cpus => ("processCPU", "CPU", 1e6),
        Gauge::DiskRead | Gauge::DiskWritten => (words::gauge(*gauge).words, "Bandwidth", 1.0),
        _ => (words::gauge(*gauge).words, "Memory", 1.0),
    };
    let last = levels.last().map(|&(_, level)| (end, level));
    let points = Vec::from_iter(levels.iter().copied().chain(last));
    let changes = points.iter().scan((Nanos::ZERO, 0.0), |previous, &(time, level)| {
        let (since, before) = std::mem::replace(previous, (time, level));
        Some(
            scale
                * if is_rate(*gauge) {
                    before * millis(time - since) / 1e3
                } else {
                    level - before
                },
        )
    });
    let samples = json!({ "length": points.len(), "time": json::list(&points, |&(time, _)| millis(time).into()), "count": Vec::from_iter(changes) });
    json!({
        "name": name, "category": category, "description": words::gauge(*gauge).words, "pid": pid, "mainThreadIndex": 0,
        "sampleGroups": [{ "id": 0, "samples": samples }],
    })
}
