//! `dwell bench --json`.

use dwell_analysis::compare::growth::Growth;
use dwell_lab::bench::{Comparison, Measure, Scaling};
use dwell_lab::rounds::Ending;
use dwell_lab::statistics::Interval;
use serde_json::{Value, json};

use super::{Report, term, verdict_key};
use crate::{diff, json};

pub(crate) fn interval(name: &str, interval: Option<Interval>) -> Value {
    let (low, high) = interval.and_then(|interval| interval.bounds).unzip();
    json!({ name: interval.map(|interval| interval.estimate), "low": low, "high": high })
}

pub fn json(report: &Report) -> Value {
    let bench = &report.bench;
    let commands = json::list(bench.variants.iter().enumerate(), |(position, variant)| {
        let key = |measure| json::unit_key(term(measure).0.key, term(measure).1);
        let medians = Measure::ALL.map(|measure| {
            (key(measure), report.median(measure, position).map(|median| median.round() as u64))
        });
        let runs = |measure| {
            bench
                .values(measure, position)
                .map(|values| Vec::from_iter(values.into_iter().map(|value| value as u64)))
        };
        let runs = Value::from_iter(Measure::ALL.map(|measure| (key(measure), runs(measure))));
        json::merge([
            json!({ "command": variant.text, "value": variant.value }),
            Value::from_iter(medians),
            json!({ "runs": runs }),
        ])
    });
    let comparison = |Comparison { measure, first, later, contrast }| {
        json::merge([
            json!({ "metric": term(measure).0.key, "baseline": first, "command": later }),
            interval("ratio", contrast.ratio),
            json::signed_weight("delta", contrast.difference.estimate, term(measure).1),
            json!({ "verdict": verdict_key(contrast.verdict) }),
        ])
    };
    let scaling = |Scaling { measure, command, exponent, last_exponent }| {
        let names = json!({ "metric": term(measure).0.key, "command": command });
        json::merge([
            names,
            interval("exponent", Some(exponent)),
            json!({ "last_exponent": last_exponent }),
        ])
    };
    let growth = |(command, row): (usize, &Growth)| {
        let exponent = Interval {
            estimate: row.exponent,
            bounds: Some((row.exponent - row.margin, row.exponent + row.margin)),
        };
        json::merge([
            json!({ "function": row.function, "command": command }),
            interval("exponent", Some(exponent)),
            json!({ "cpu_ns": row.weight as u64, "steep": row.is_steep(), "overtakes_at": row.overtakes_at }),
        ])
    };
    let explanations = json::list(&report.explanations, |((first, later), difference)| {
        let total = diff::change_json("", difference.total(), difference.unit);
        json::merge([
            json!({ "baseline": first, "command": later }),
            total,
            json!({ "reasons": diff::reasons_json(difference) }),
        ])
    });
    let rows = report
        .growth
        .iter()
        .enumerate()
        .flat_map(|(command, rows)| rows.iter().map(move |row| (command, row)));
    json::document(json!({
        "rounds": bench.rounds.len(),
        "ending": match bench.ending { Ending::Clear => "clear", Ending::OutOfTime => "budget", Ending::AsAsked => "runs" },
        "phase": report.phase,
        "commands": commands,
        "comparisons": json::list(bench.comparisons(), comparison),
        "scaling": json::list(bench.scalings(), scaling),
        "explanations": explanations,
        "growth": json::list(rows, growth),
        "warnings": report.warnings(),
    }))
}
