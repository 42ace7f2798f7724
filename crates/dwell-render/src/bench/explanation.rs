//! What `--explain` adds.

use dwell_report::Unit;
use dwell_report::reports::diff::Reason;
use tiny_sort::stable::sort_by;

use super::report::{Bench, Comparison, Explanation, Growth, Verdict};
use crate::diff;
use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{count, nanos, signed};
use crate::terminal::{Screen, Table};

const REASONS: usize = 6;
const GROWING_FUNCTIONS: usize = 10;
const NOTABLE_SHARE: f64 = 0.01;
/// Recorded runs that differ from the timed ones by more than this factor may explain something else.
const DISAGREEMENT: f64 = 1.2;

pub(super) fn write_difference(
    &Explanation { total, ref reasons, ref processes, .. }: &Explanation,
    timed: &Comparison,
    recordings: usize,
    screen: &mut Screen,
) {
    let time = |delta| signed(delta, Unit::Nanoseconds);
    screen.heading(&format!("Why: the critical path in {recordings} recorded runs of each, less the estimated cost of recording"));
    screen.paragraph(&match reasons.first().filter(|reason| !reason.change.is_noise()) {
        Some(Reason { change, description, .. })
            if change.delta().abs() > 2.0 * total.delta().abs() =>
        {
            format!(
                "{} in all. {} is {description}, and other causes make up for most of that.",
                time(total.delta()),
                time(change.delta()),
            )
        }
        Some(Reason { change, description, .. }) => {
            format!("{}, of which {} is {description}.", time(total.delta()), time(change.delta()))
        }
        None => format!("{}, and no one cause stands out from the noise.", time(total.delta())),
    });
    let mut rows =
        Vec::from_iter(reasons.iter().map(|reason| (&*reason.description, reason.change)));
    rows.retain(|&(_, change)| diff::is_notable(change, total));
    sort_by(&mut rows, |a, b| b.1.delta().abs().total_cmp(&a.1.delta().abs()));
    rows.truncate(REASONS);
    let mut rest = total;
    for (_, shown) in &rows {
        rest.before -= shown.before;
        rest.after -= shown.after;
    }
    screen.table(&diff::change_table(
        "Cause (~ is within the noise)",
        rows.into_iter().chain([("the rest", rest)]),
    ));
    let processes = processes.iter().map(|row| (&*row.label, row.change));
    let processes = processes.filter(|&(_, change)| diff::is_notable(change, total));
    screen.gap();
    screen.table(&diff::change_table("Process", processes.take(REASONS)));
    let agreement = total.delta() / timed.delta.0;
    if matches!(timed.verdict, Verdict::Better | Verdict::Worse)
        && !(1.0 / DISAGREEMENT..=DISAGREEMENT).contains(&agreement)
    {
        screen.warning(&format!(
            "The timed runs differ by {}, so these runs, which recording and noise disturb, may not show why.",
            time(timed.delta.0)
        ));
    }
}

pub(super) fn write_growth(bench: &Bench, command: usize, screen: &mut Screen) {
    let rows = Vec::from_iter(bench.growth.iter().filter(|row| row.command == command));
    let (name, margin) =
        (bench.scanned.as_deref().unwrap_or_default(), |row: &Growth| row.high - row.exponent);
    screen.heading(&format!(
        "CPU time by function, in {} recorded runs of each size",
        bench.recordings
    ));
    if rows.is_empty() {
        screen.paragraph("No function has enough samples to fit. Scan larger sizes.");
    }
    let mut table = Table::new([
        Number("Exponent"),
        Label(""),
        Number("At the largest"),
        Name("Function, with its library calls"),
    ]);
    let total: f64 = rows.iter().map(|row| row.cpu_ns as f64).sum();
    let notable = rows.iter().filter(|row| row.steep || row.cpu_ns as f64 >= NOTABLE_SHARE * total);
    for row in notable.take(GROWING_FUNCTIONS) {
        table.row([
            format!("{:.2}", row.exponent),
            format!("± {:.2}", margin(row)),
            nanos(row.cpu_ns),
            row.function.clone(),
        ]);
    }
    screen.table(&table);
    for row in rows.iter().take(GROWING_FUNCTIONS).filter(|row| row.steep) {
        let kind = if (row.exponent - 2.0).abs() <= margin(row).max(0.25) {
            "is quadratic"
        } else {
            "grows faster than linearly"
        };
        let overtakes = row.overtakes_at.map(|size| {
            let step = 10_f64.powf((size.log10().floor() - 1.0).max(0.0));
            format!(
                ", and would be the largest from about {name}={} on",
                count(((size / step).round() * step) as u64)
            )
        });
        screen.warning(&format!("{} {kind}{}.", row.function, overtakes.unwrap_or_default()));
    }
}
