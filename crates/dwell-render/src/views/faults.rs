//! `report faults`.

use dwell_report::reports::faults::{FaultCosts, Faults, FileFaults};
use dwell_report::{Metric, Selection};
use tiny_sort::stable::sort_by_key;

use super::{Answer, Request, View, say_what_is_left_out, stacks};
use crate::terminal::Column::{self, Detail, Label, Name, Number};
use crate::terminal::numbers::{NOT_MEASURED, bytes, count, nanos, ratio, share};
use crate::terminal::{Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "faults",
    about: "Page faults and the time that they cost, by file, code and phase",
    has_stacks: true,
    shape: shape::of::<Faults>,
    answer,
};

const ROWS: usize = 8;
const DETAILED_FILES: usize = 3;
const DETAILS: usize = 3;
const NOTABLE_SHARE: f64 = 0.05;

fn answer(selection: &Selection<'_>, request: &Request) -> Answer {
    match request.layout {
        Some(_) => stacks::answer(Metric::FAULTS, selection, request),
        None => request.show(selection.faults()?, text),
    }
}

fn text(faults: &Faults, request: &Request, screen: &mut Screen) {
    let (total, limit) = (faults.total, request.limit.unwrap_or(ROWS));
    let stall = total.stall_ns.unwrap_or(0);
    let cost = if faults.sees_kernel { "cost" } else { "cost at least" };
    screen.heading(&format!(
        "Page faults: {} major and {} minor, which {cost} {}",
        count(total.major),
        count(total.minor),
        nanos(stall)
    ));
    split_text(faults, screen);

    let table = |name, detail| {
        Table::new(
            ["Time", "", "Major", "Minor"]
                .map(Number)
                .into_iter()
                .chain::<[Column; 2]>([Name(name), Detail(detail)]),
        )
    };
    let cells = |costs: FaultCosts, name: String, detail: String| {
        let time = costs.stall_ns.map_or([NOT_MEASURED.to_owned(), String::new()], |time| {
            [nanos(time), share(time, stall)]
        });
        time.into_iter().chain([count(costs.major), count(costs.minor), name, detail])
    };
    let mut section = |title: &str, table: Table, all: usize| {
        if all > 0 {
            screen.heading(title);
            screen.table(&table);
            say_what_is_left_out(screen, limit, all);
        }
    };
    let mut files = table("File", "");
    for (position, row) in faults.rows.iter().take(limit).enumerate() {
        files.row(cells(row.costs, row.file.clone(), String::new()));
        for (name, costs) in details(row).into_iter().filter(|_| position < DETAILED_FILES) {
            files.row(cells(costs, format!("  {name}"), String::new()));
        }
    }
    section("By file or kind of memory", files, faults.rows.len());
    let mut places = table("Function", "");
    for row in faults.places.iter().take(limit) {
        places.row(cells(row.costs, words::label(&row.place), words::source_of(&row.place)));
    }
    section("By code", places, faults.places.len());
    let mut phases = table("Phase", "");
    for row in faults.phases.iter().take(limit) {
        phases.row(cells(row.costs, row.path.join("/"), String::new()));
    }
    section("By innermost phase", phases, faults.phases.len());
    if faults.processes.len() > 1 {
        let mut processes = table("Process", "Command");
        for row in faults.processes.iter().take(limit) {
            processes.row(cells(row.costs, row.thread.to_string(), words::command_of(&row.thread)));
        }
        section("By process", processes, faults.processes.len());
    }

    screen.gap();
    if faults.minor_period > 1 {
        screen.aside(&format!(
            "Minor faults are exact by process, and otherwise estimated from one in {}; `record --all-faults` keeps all.",
            faults.minor_period
        ));
    }
    if ratio(total.disk_ns, faults.wall_ns) >= NOTABLE_SHARE {
        screen.aside("`dwell report io` says whether the disk was the limit, and `dwell prefetch` loads these ranges ahead.");
    }
}

fn split_text(faults: &Faults, screen: &mut Screen) {
    let (total, mut table) =
        (faults.total, Table::new([Number(""), Number(""), Label(""), Name("")]));
    let kernel_work = if faults.sees_kernel {
        "finding, zeroing, copying and mapping pages"
    } else {
        "on major faults, inferred; that on minor ones needs root"
    };
    for (time, name, meaning) in [
        (total.disk_ns, "waiting for the disk", ""),
        (total.kernel_ns.unwrap_or(0), "kernel work", kernel_work),
        (
            total.lock_ns,
            "waiting for kernel locks",
            if total.lock_ns > 0 { "asleep or spinning" } else { "" },
        ),
    ] {
        table.row([
            nanos(time),
            share(time, total.stall_ns.unwrap_or(0)),
            name.to_owned(),
            meaning.to_owned(),
        ]);
    }
    screen.table(&table);
    if let Some(row) = faults.locks.first() {
        screen.paragraph(&format!(
            "In faults and system calls together, threads slept {} on the {}. `dwell report locks` has its holders.",
            nanos(row.wait_ns),
            row.lock
        ));
    }
}

/// A file's costliest parts, or else its costliest ranges.
fn details(row: &FileFaults) -> Vec<(String, FaultCosts)> {
    let mut details = Vec::from_iter(row.parts.iter().map(|part| (part.part.clone(), part.costs)));
    if details.is_empty() {
        details.extend(row.ranges.iter().map(|range| {
            (
                format!("{} from offset {:#x}", bytes(range.length_bytes), range.offset_bytes),
                range.costs,
            )
        }));
        sort_by_key(&mut details, |(_, costs)| {
            std::cmp::Reverse((
                costs.stall_ns.unwrap_or(0),
                costs.major.saturating_add(costs.minor),
            ))
        });
    }
    details.truncate(DETAILS);
    details
}
