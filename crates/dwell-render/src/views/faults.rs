//! `report faults`.

use dwell_analysis::views::faults::{self, Costs, Faults, FileRow};
use dwell_analysis::{Metric, Needs, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use super::{Options, View, ViewError, metric, say_what_is_left_out};
use crate::terminal::Column::{self, Detail, Label, Name, Number};
use crate::terminal::numbers::{self, NOT_MEASURED, bytes, count, duration, share};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "faults",
    about: "Page faults and the time that they cost, by file, code and phase",
    needs: Needs::Whole,
    has_stacks: true,
    text,
    json,
};

const ROWS: usize = 8;
const DETAILED_FILES: usize = 3;
const DETAILS: usize = 3;
const NOTABLE_SHARE: f64 = 0.05;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    if options.layout.is_some() {
        return metric::text(Metric::Faults, selection, options, screen);
    }
    let (faults, limit) = (faults::faults(selection)?, options.limit.unwrap_or(ROWS));
    let total = faults.total;
    let cost = if faults.sees_kernel { "cost" } else { "cost at least" };
    screen.heading(&format!(
        "Page faults: {} major and {} minor, which {cost} {}",
        count(total.major),
        count(total.minor),
        duration(total.stall())
    ));
    split_text(&faults, screen);

    let table = |name, detail| {
        Table::new(
            ["Time", "", "Major", "Minor"]
                .map(Number)
                .into_iter()
                .chain::<[Column; 2]>([Name(name), Detail(detail)]),
        )
    };
    let cells = |costs: &Costs, names: [String; 2]| {
        let time = stall(costs, &faults).map_or([NOT_MEASURED.to_owned(), String::new()], |time| {
            [duration(time), share(time, total.stall())]
        });
        time.into_iter().chain([count(costs.major), count(costs.minor)]).chain(names)
    };
    let mut section = |title: &str, table: Table, all: usize| {
        if all > 0 {
            screen.heading(title);
            screen.table(&table);
            say_what_is_left_out(screen, limit, all);
        }
    };
    let mut files = table("File", "");
    for (position, row) in faults.files.iter().take(limit).enumerate() {
        files.row(cells(&row.costs, [row.name.to_owned(), String::new()]));
        let details = details(row).into_iter().filter(|_| position < DETAILED_FILES);
        details.for_each(|(name, costs)| {
            files.row(cells(&costs, [format!("  {name}"), String::new()]))
        });
    }
    section("By file or kind of memory", files, faults.files.len());
    let mut places = table("Function", "");
    faults.places.iter().take(limit).for_each(|(place, costs)| {
        places.row(cells(costs, [place.function.clone(), words::source_of(place)]))
    });
    section("By code", places, faults.places.len());
    let mut phases = table("Phase", "");
    faults
        .phases
        .iter()
        .take(limit)
        .for_each(|(path, costs)| phases.row(cells(costs, [path.join("/"), String::new()])));
    section("By innermost phase", phases, faults.phases.len());
    let mut processes = table("Process", "Command");
    for (label, costs) in faults.processes.iter().take(limit) {
        processes.row(cells(
            costs,
            [
                words::thread(label),
                label.command_line.as_deref().map(words::command).unwrap_or_default(),
            ],
        ));
    }
    section(
        "By process",
        processes,
        if faults.processes.len() > 1 { faults.processes.len() } else { 0 },
    );

    screen.gap();
    if faults.minor_period > 1 {
        screen.aside(&format!(
            "Minor faults are exact by process, and otherwise estimated from one in {}; `record --all-faults` keeps all.",
            faults.minor_period
        ));
    }
    if total.disk.share_of(selection.elapsed()) >= NOTABLE_SHARE {
        screen.aside("`dwell report io` says whether the disk was the limit, and `dwell prefetch` loads these ranges ahead.");
    }
    warning(&faults).iter().for_each(|warning| screen.warning(warning));
    Ok(())
}

fn split_text(faults: &Faults<'_>, screen: &mut Screen) {
    let (total, mut table) =
        (faults.total, Table::new([Number(""), Number(""), Label(""), Name("")]));
    let kernel_work = if faults.sees_kernel {
        "finding, zeroing, copying and mapping pages"
    } else {
        "on major faults, inferred; that on minor ones needs root"
    };
    for (time, name, meaning) in [
        (total.disk, "waiting for the disk", ""),
        (total.kernel, "kernel work", kernel_work),
        (total.locks, "waiting for kernel locks", "asleep or spinning"),
    ] {
        let meaning = if time > Nanos::ZERO || name == "kernel work" { meaning } else { "" };
        table.row([
            duration(time),
            share(time, total.stall()),
            name.to_owned(),
            meaning.to_owned(),
        ]);
    }
    screen.table(&table);
    if let Some((lock, time)) = faults.locks.first() {
        screen.paragraph(&format!(
            "In faults and system calls together, threads slept {} on the {lock}. `dwell report locks` has its holders.",
            duration(*time)
        ));
    }
}

/// Without kernel stacks, minor faults have no time.
fn stall(costs: &Costs, faults: &Faults<'_>) -> Option<Nanos> {
    Some(costs.stall()).filter(|&time| faults.sees_kernel || time > Nanos::ZERO || costs.minor == 0)
}

/// A file's costliest parts, or else its costliest ranges.
fn details(row: &FileRow<'_>) -> Vec<(String, Costs)> {
    let mut details: Vec<(String, Costs)> =
        row.parts.iter().map(|&(name, costs)| (name.to_owned(), costs)).collect();
    if details.is_empty() {
        details.extend(row.ranges.iter().map(|(range, costs)| {
            (format!("{} from offset {:#x}", bytes(range.end - range.start), range.start), *costs)
        }));
        details.sort_by_key(|(_, costs)| std::cmp::Reverse((costs.stall(), costs.count())));
    }
    details.truncate(DETAILS);
    details
}

fn warning(faults: &Faults<'_>) -> Option<String> {
    let ((major, minor), total) = (faults.kernel_counts?, faults.total);
    let lacks = |seen: u64, all: u64, floor: u64| {
        all.saturating_sub(seen) > floor.max((all as f64 * NOTABLE_SHARE) as u64)
    };
    let inside =
        if faults.sees_kernel { "as for MAP_POPULATE" } else { "in system calls such as read" };
    (lacks(total.major, major, 2) || lacks(total.minor, minor, 100)).then(|| {
        format!("The kernel counted {} major and {} minor faults. It takes the others on the program's behalf, {inside}.", numbers::count(major), numbers::count(minor))
    })
}

fn json(selection: &Selection<'_>, options: &Options) -> Result<Value, ViewError> {
    if options.layout.is_some() {
        return metric::json(Metric::Faults, selection, options);
    }
    let faults = faults::faults(selection)?;
    let with_costs = |name: Value, costs: &Costs| {
        let figures = json!({
            "major": costs.major,
            "minor": costs.minor,
            "stall_ns": stall(costs, &faults).map(|time| time.0),
            "disk_ns": costs.disk.0,
            "kernel_ns": (faults.sees_kernel || costs.major > 0).then_some(costs.kernel.0),
            "lock_ns": costs.locks.0,
        });
        json::merge([name, figures])
    };
    let file = |row: &FileRow<'_>| {
        let details = json!({
            "parts": json::list(&row.parts, |(name, costs)| with_costs(json!({ "part": name }), costs)),
            "ranges": json::list(&row.ranges, |(range, costs)| with_costs(json!({ "offset_bytes": range.start, "length_bytes": range.end - range.start }), costs)),
        });
        json::merge([with_costs(json!({ "file": row.name }), &row.costs), details])
    };
    let lists = json!({
        "locks": json::list(&faults.locks, |(lock, time)| json!({ "lock": lock, "wait_ns": time.0 })),
        "minor_period": faults.minor_period,
        "kernel_counted_major": faults.kernel_counts.map(|counts| counts.0),
        "kernel_counted_minor": faults.kernel_counts.map(|counts| counts.1),
        "rows": json::list(&faults.files, file),
        "places": json::list(&faults.places, |(place, costs)| with_costs(json::place(place), costs)),
        "phases": json::list(&faults.phases, |(path, costs)| with_costs(json!({ "path": path }), costs)),
        "processes": json::list(&faults.processes, |(label, costs)| with_costs(json::thread(label), costs)),
        "warnings": Vec::from_iter(warning(&faults)),
    });
    Ok(json::merge([with_costs(json!({}), &faults.total), lists]))
}
