//! `report cpu`, and any view under `--metric`: one metric's stacks and nothing else.

use dwell_analysis::{Metric, Needs, Selection};
use serde_json::{Value, json};

use super::{Options, View, ViewError, calls, kinds, stacks};
use crate::terminal::{Screen, numbers};
use crate::{json, notes, words};

pub(super) const CPU_VIEW: View = View {
    name: "cpu",
    about: "Time on a CPU, by function, line, module or kind of instruction",
    needs: Needs::Range,
    has_stacks: true,
    text: |selection, options, screen| match options.by_kind {
        true => kinds::text(selection, options.limit, screen),
        false => text(Metric::Cpu, selection, options, screen),
    },
    json: |selection, options| match options.by_kind {
        true => kinds::json(selection),
        false => json(Metric::Cpu, selection, options),
    },
};

pub(super) fn text(
    metric: Metric,
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let table = metric.table(selection)?;
    let title = words::metric_title_in(metric, table.profile);
    let total = if options.shows_idle { table.total().total } else { table.total().without_idle() };
    screen.heading(&format!("{title}: {}", numbers::weight(total, table.unit)));
    stacks::text(&table, options, screen)?;
    if metric == Metric::Cpu {
        calls::text(selection, screen);
    }
    notes::metric_warnings(metric, selection).iter().for_each(|warning| screen.warning(warning));
    Ok(())
}

pub(super) fn json(
    metric: Metric,
    selection: &Selection<'_>,
    options: &Options,
) -> Result<Value, ViewError> {
    Ok(json::merge([
        json!({ "metric": metric.name() }),
        stacks::json(&metric.table(selection)?, options)?,
        if metric == Metric::Cpu { calls::json(selection) } else { Value::Null },
        json!({ "warnings": notes::metric_warnings(metric, selection) }),
    ]))
}
