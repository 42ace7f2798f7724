//! The page of a difference: one flame graph with both recordings' weights.

use std::collections::BTreeMap;

use dwell_analysis::compare::difference::Difference;
use dwell_analysis::views::stack_tree::StackTree;
use dwell_analysis::{Metric, NoSuchData, Selection, Unit};
use indexmap::IndexMap;
use serde_json::json;

use super::Page;
use super::columns::Columns;
use super::lanes::Lanes;
use super::weights::{self, Label, Row, Weights};
use crate::{diff, json, words};

const REASONS: usize = 6;

/// One recording's stacks, which outlive its profile.
pub struct Side {
    name: String,
    unit: Unit,
    labels: Vec<Label>,
    tree: StackTree,
    own: Vec<(u32, u64)>,
}

impl Side {
    pub fn of(name: String, metric: Metric, selection: &Selection<'_>) -> Result<Self, NoSuchData> {
        let (table, symbols, mut tree) =
            (metric.table(selection)?, selection.profile().symbols(), StackTree::default());
        let own = table
            .rows()
            .map(|(.., charge, weight)| (tree.add(symbols, None, charge), weight.total))
            .collect();
        let labels = symbols
            .functions()
            .iter()
            .map(|function| Label::of(words::function(function), Some(function)));
        Ok(Self { name, unit: table.unit, labels: labels.collect(), tree, own })
    }
}

pub fn page(
    metric: Metric,
    difference: &Difference,
    sides: [Side; 2],
    warnings: &[String],
) -> Page {
    let (unit, title) = (difference.unit, format!("{} → {}", sides[0].name, sides[1].name));
    let (mut weights, mut labels) = (Weights::default(), IndexMap::new());
    for (number, (side, key)) in sides.into_iter().zip(["before", "after"]).enumerate() {
        let common = Vec::from_iter(side.labels.into_iter().map(|label| {
            let name = difference.row_of(number, &label.name).to_owned();
            let entry = labels.entry(name.clone());
            let position = entry.index() as u32;
            entry.or_insert(Label { name, ..label });
            position
        }));
        let mut moved = Vec::new();
        for node in &side.tree.nodes {
            moved.push(weights.tree.child(
                node.parent.map(|parent| moved[parent as usize]),
                common[node.label as usize],
            ));
        }
        let scale = match (side.unit, unit) {
            (Unit::Count { decimals: own }, Unit::Count { decimals }) => 10_u64.pow(decimals - own),
            _ => 1,
        };
        weights.rows.extend(side.own.iter().filter(|(_, weight)| *weight > 0).map(
            |&(node, weight)| Row {
                thread: None,
                start: 0,
                length: 0,
                node: moved[node as usize],
                metric: number as u8,
                weight: weight.saturating_mul(scale),
            },
        ));
        weights.metrics.push(weights::describe(
            key,
            words::metric_title(metric, unit),
            unit,
            Vec::new(),
        ));
    }
    let changes =
        BTreeMap::from_iter(difference.functions().into_iter().map(|(name, own, _)| (name, own)));
    let certain = Vec::from_iter(
        labels
            .keys()
            .enumerate()
            .filter(|(_, name)| changes.get(name.as_str()).is_some_and(|own| !own.is_noise()))
            .map(|(id, _)| id),
    );
    weights.labels = labels.into_values().collect();
    let (mut columns, mut notes, total) = (Columns::default(), Vec::new(), difference.total());
    let reasons = difference
        .reasons()
        .into_iter()
        .filter(|&(_, change)| diff::is_notable(change, total))
        .take(REASONS);
    let reasons = json::list(
        reasons,
        |(item, change)| json!({ "name": diff::describe(&item), "change": change.delta(), "isNoise": change.is_noise() }),
    );
    let document = json::merge([
        weights.json(&Lanes::default(), &mut columns, &mut notes),
        json!({
            "title": title,
            "headline": diff::headline(metric, difference),
            "warnings": warnings,
            "notes": notes,
            "metric": "after",
            "difference": { "reasons": reasons, "beyondNoise": certain },
            "start": 0, "end": 0, "lanes": [], "code": [],
        }),
    ]);
    Page { document, columns }
}
