//! The summary and the threads of an import, which has samples and may have nothing else.

use dwell_analysis::views::flat::Grouping;
use dwell_analysis::views::ledger::Ledger;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::views::sampled::{self, Amount};
use dwell_analysis::views::threads::ThreadRow;
use dwell_analysis::{Metric, Selection, Unit};
use dwell_format::{EventKind, SampledEvent};
use serde_json::{Value, json};

use super::{Options, ViewError, say_what_is_left_out, stacks, summary};
use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{self, counted, duration};
use crate::terminal::{Screen, Table};
use crate::{json, words};

const CODE_ROWS: usize = 15;
const COMMAND_ROWS: usize = 5;

fn unit_of(event: &SampledEvent) -> Unit {
    if event.kind == EventKind::Clock { Unit::Nanoseconds } else { Unit::Count { decimals: 0 } }
}

pub(crate) fn headline(selection: &Selection<'_>) -> Result<String, ViewError> {
    let (profile, cpu) = (selection.profile(), Metric::Cpu.table(selection)?);
    let (quality, total) =
        (Quality::at_a_glance(selection), numbers::weight(cpu.total().total, cpu.unit));
    let Some(event) = profile.event() else {
        let stacks = counted(quality.samples, "stack", "stacks");
        return Ok(format!(
            "Imported: {stacks} with a total count of {total}. It has no times, threads or waits."
        ));
    };
    let threads = counted(sampled::sampled(selection).threads.len() as u64, "thread", "threads");
    let over = if profile.has_threads() {
        format!(" in {threads} over {}", duration(selection.elapsed()))
    } else {
        String::new()
    };
    let whole = quality
        .complete_stacks()
        .map(|share| format!(", {} with whole stacks", numbers::percent(share)));
    Ok(format!(
        "Imported: {}{over}{}; {total} of {}.",
        counted(quality.samples, "sample", "samples"),
        whole.unwrap_or_default(),
        event.name
    ))
}

pub(super) fn summary_text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let (profile, cpu, sampled) =
        (selection.profile(), Metric::Cpu.table(selection)?, sampled::sampled(selection));
    screen.paragraph(&headline(selection)?);
    if sampled.events.len() > 1 {
        screen.heading("Events");
        let mut table = Table::new([Number("Samples"), Number("Total"), Name("Event"), Label("")]);
        for &(event, Amount { weight, samples }) in &sampled.events {
            let mark = if profile.event() == Some(event) { "shown" } else { "" };
            table.row([
                numbers::count(samples),
                numbers::weight(weight, unit_of(event)),
                event.name.clone(),
                mark.to_owned(),
            ]);
        }
        screen.table(&table);
    }
    if sampled.commands.len() > 1 {
        screen.heading(if sampled.events.len() > 1 {
            "Top commands, with the samples of all events"
        } else {
            "Top commands"
        });
        let rows = sampled.commands.iter().take(options.limit.unwrap_or(COMMAND_ROWS));
        screen.table(&amounts(
            "Command",
            rows.map(|&(name, amount)| (name.to_owned(), amount)),
            cpu.total().total,
            cpu.unit,
        ));
    }
    if let Ok(ledger) = Ledger::of(selection) {
        screen.heading(&format!("Ledger: all threads' time, {}", duration(ledger.total())));
        summary::ledger_text(&ledger, profile, screen);
    }
    screen.heading("Top code");
    stacks::flat_text(&cpu, Grouping::Function, options.limit.unwrap_or(CODE_ROWS), true, screen);
    if profile.has_threads() {
        screen.gap();
        screen.aside(
            "A perf.data has no data for findings, the critical path, locks, faults or the heap.",
        );
    }
    Ok(())
}

fn amounts(
    name: &'static str,
    rows: impl Iterator<Item = (String, Amount)>,
    total: u64,
    unit: Unit,
) -> Table {
    let mut table = Table::new([Number("Weight"), Number(""), Number("Samples"), Name(name)]);
    for (name, Amount { weight, samples }) in rows {
        table.row([
            numbers::weight(weight, unit),
            numbers::percent(weight as f64 / total.max(1) as f64),
            numbers::count(samples),
            name,
        ]);
    }
    table
}

fn amount_json(amount: Amount, unit: Unit) -> Value {
    json::merge([json!({ "samples": amount.samples }), json::weight("weight", amount.weight, unit)])
}

pub(super) fn summary_json(selection: &Selection<'_>) -> Value {
    let (profile, sampled) = (selection.profile(), sampled::sampled(selection));
    let named = |name: &str, amount, unit| {
        json::merge([json!({ "name": name }), amount_json(amount, unit)])
    };
    profile.event().map_or(Value::Null, |event| json!({
        "event": event.name,
        "events": json::list(sampled.events, |(event, amount)| named(&event.name, amount, unit_of(event))),
        "commands": json::list(sampled.commands, |(name, amount)| named(name, amount, profile.cpu_unit())),
    }))
}

/// The heaviest first.
fn with_amounts(selection: &Selection<'_>, rows: Vec<ThreadRow>) -> Vec<(ThreadRow, Amount)> {
    let amounts = sampled::sampled(selection).threads;
    let mut rows = Vec::from_iter(rows.into_iter().map(|row| {
        let amount = amounts.get(&row.thread).copied().unwrap_or_default();
        (row, amount)
    }));
    rows.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    rows
}

pub(super) fn threads_text(
    selection: &Selection<'_>,
    rows: Vec<ThreadRow>,
    limit: usize,
    screen: &mut Screen,
) {
    let rows = with_amounts(selection, rows);
    let total = rows.iter().fold(0_u64, |sum, (_, amount)| sum.saturating_add(amount.weight));
    let shown = rows.iter().take(limit).map(|(row, amount)| (words::thread(&row.label), *amount));
    screen.table(&amounts("Thread", shown, total, selection.profile().cpu_unit()));
    say_what_is_left_out(screen, limit, rows.len());
}

/// `live` gives a row as a live recording has it. What only switches can tell is null without them.
pub(super) fn threads_json(
    selection: &Selection<'_>,
    rows: Vec<ThreadRow>,
    live: impl Fn(&ThreadRow) -> Value,
) -> Value {
    const ALWAYS_KNOWN: [&str; 6] = ["pid", "tid", "process", "thread", "start_ns", "end_ns"];
    let profile = selection.profile();
    json::list(with_amounts(selection, rows), |(row, amount)| {
        let mut object = live(&row);
        let fields = object.as_object_mut().into_iter().flatten();
        let unknown = fields
            .filter(|(key, _)| row.ledger.total().0 == 0 && !ALWAYS_KNOWN.contains(&key.as_str()));
        unknown.for_each(|(_, value)| *value = Value::Null);
        json::merge([object, amount_json(amount, profile.cpu_unit())])
    })
}
