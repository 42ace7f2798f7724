//! `report cpu`.

use dwell_analysis::{Metric, Selection, Unit};

use super::{Options, View, ViewError, stacks};
use crate::terminal::{Screen, numbers};

pub(super) const VIEW: View = View {
    name: "cpu",
    about: "Time on a CPU, by function, line or module",
    looks_ahead: false,
    has_stacks: true,
    text,
    json: |selection, options| stacks::json(&Metric::Cpu.table(selection)?, options),
};

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let table = Metric::Cpu.table(selection)?;
    let total = numbers::weight(table.total().total, table.unit);
    screen.heading(&if table.unit == Unit::Nanoseconds {
        format!("CPU time: {total}")
    } else {
        format!("Total count: {total}")
    });
    stacks::text(&table, options, screen)
}
