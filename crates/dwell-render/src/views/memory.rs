//! `report memory`.

use dwell_analysis::views::memory::{self, Gap, Levels, Memory, Point};
use dwell_analysis::{Needs, Selection};
use serde_json::{Value, json};

use super::{Options, View, ViewError, say_what_is_left_out};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::chart::Axis;
use crate::terminal::numbers::{self, bytes, counted, moment, percent};
use crate::terminal::{Screen, Table};
use crate::{json, words};

pub(super) const VIEW: View = View {
    name: "memory",
    about: "Resident pages, address space and live heap bytes over time",
    needs: Needs::Whole,
    has_stacks: false,
    text,
    json,
};

const PROCESS_ROWS: usize = 8;
/// A high-water mark this far above the readings means that they missed a peak.
const NOTABLE_MISS: f64 = 1.1;

fn text(
    selection: &Selection<'_>,
    options: &Options,
    screen: &mut Screen,
) -> Result<(), ViewError> {
    let memory = memory::memory(selection)?;
    let Some(peak) = memory.peak else {
        screen.paragraph(
            "Memory is read every 10 ms, and no selected process was read in the selected time.",
        );
        say_what_was_missed(&memory, screen);
        return Ok(());
    };
    screen.heading(&format!(
        "Memory: {} resident at the peak, at {}",
        bytes(peak.levels.resident()),
        moment(peak.time)
    ));
    charts(&memory, peak, screen);
    screen.heading("At the peak");
    gap_text(&peak.levels, memory.peak_heap.is_some(), screen);
    if memory.processes.len() > 1 {
        processes_text(&memory, options.limit.unwrap_or(PROCESS_ROWS), screen);
        screen.aside(
            "The charts add the processes up, so a page that several share counts once for each.",
        );
    }
    if selection.profile().setup().heap_interval.is_none() {
        screen.aside(
            "`dwell record --heap` adds the live malloc bytes, and explains the anonymous pages.",
        );
    }
    say_what_was_missed(&memory, screen);
    Ok(())
}

fn charts(memory: &Memory, peak: Point, screen: &mut Screen) {
    let (axis, points) = (Axis::new(memory.extent, screen), || {
        memory.points.iter().map(|point| (point.time, point.levels))
    });
    let resident = points().map(|(time, at)| (time, [at.anonymous, at.file, at.shared]));
    axis.chart("Resident pages", ["anonymous", "file", "shared"], 6, bytes, resident, screen);
    let mapped =
        points().map(|(time, at)| (time, [at.brk, at.address_space.saturating_sub(at.brk)]));
    let rest = if memory.knows_brk { "mmap" } else { "mmap, and brk where that was not found" };
    axis.chart("Address space", ["brk", rest], 4, bytes, mapped, screen);
    if memory.peak_heap.is_some() {
        let live = memory.points.iter().flat_map(|point| {
            [point.heap_peak, point.levels.heap].map(|live| (point.time, [live]))
        });
        axis.chart("Live malloc bytes", [""], 4, bytes, live, screen);
    }
    axis.draw(Some(peak.time), screen);
}

fn gap_text(levels: &Levels, has_heap: bool, screen: &mut Screen) {
    let (resident, Gap { live, bookkeeping, freed, other, untouched }) =
        (levels.resident(), levels.gap());
    let blocks = format!("in {}", counted(levels.heap_blocks, "block", "blocks"));
    let anonymous = if has_heap {
        vec![
            (live, "live malloc bytes", blocks.as_str()),
            (bookkeeping, "malloc's headers", "estimated at 16 bytes a block"),
            (freed, "freed, and kept", "at most: the heap was larger before"),
            (other, "other anonymous", "fragmentation, stacks, static data, direct mmap"),
        ]
    } else {
        vec![(levels.anonymous, "anonymous", "the heap, stacks and static data")]
    };
    let others = [
        (levels.file, "file", "code and mapped files; the kernel can drop them"),
        (levels.shared, "shared", "shared memory and tmpfs"),
    ];
    let mut table = Table::new([Number(""), Number(""), Label(""), Name("")]);
    for (size, name, meaning) in anonymous.into_iter().chain(others).filter(|&(size, ..)| size > 0)
    {
        table.row([
            bytes(size),
            percent(size as f64 / resident as f64),
            name.to_owned(),
            meaning.to_owned(),
        ]);
    }
    screen.table(&table);
    let unused = levels.address_space.saturating_sub(resident);
    let of_heap = if untouched > 0 {
        format!(" At least {} of that is live malloc bytes.", bytes(untouched))
    } else {
        String::new()
    };
    screen.paragraph(&format!(
        "Of {} of address space, {} has no pages: reserved, not yet touched, or swapped out.{of_heap}",
        bytes(levels.address_space),
        bytes(unused)
    ));
}

fn processes_text(memory: &Memory, limit: usize, screen: &mut Screen) {
    screen.heading("Each process at its own peak");
    let sizes = ["Resident", "Anonymous", "Mapped", "Malloc", "At"].map(Number);
    let mut table = Table::new(sizes.into_iter().chain([Name("Process"), Detail("Command")]));
    for row in memory.processes.iter().take(limit) {
        let levels = &row.peak.levels;
        table.row([
            bytes(levels.resident()),
            bytes(levels.anonymous),
            bytes(levels.address_space),
            if levels.heap > 0 { bytes(levels.heap) } else { String::new() },
            moment(row.peak.time),
            words::thread(&row.label),
            row.label.command_line.as_deref().map(words::command).unwrap_or_default(),
        ]);
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, memory.processes.len());
}

fn say_what_was_missed(memory: &Memory, screen: &mut Screen) {
    let highest = memory.processes.first().map_or(0, |row| row.peak.levels.resident());
    if let Some(mark) =
        memory.high_water.filter(|&mark| mark as f64 > NOTABLE_MISS * highest as f64)
    {
        screen.warning(&format!(
            "By the kernel's high-water mark, one process reached {} between two readings.",
            bytes(mark)
        ));
    }
    if memory.unread > 0 && memory.peak.is_some() {
        let unread = numbers::counted(memory.unread as u64, "process", "processes");
        screen.aside(&format!(
            "Not shown: {unread} that ended before the first reading, at about 10 ms."
        ));
    }
}

fn json(selection: &Selection<'_>, _options: &Options) -> Result<Value, ViewError> {
    let memory = memory::memory(selection)?;
    let (has_heap, knows_brk) = (memory.peak_heap.is_some(), memory.knows_brk);
    let point = |&Point { time, levels, .. }: &Point| {
        json!({
            "time_ns": time.0,
            "resident_bytes": levels.resident(),
            "anonymous_bytes": levels.anonymous,
            "file_bytes": levels.file,
            "shared_bytes": levels.shared,
            "address_space_bytes": levels.address_space,
            "brk_bytes": knows_brk.then_some(levels.brk),
            "mmap_bytes": knows_brk.then_some(levels.address_space.saturating_sub(levels.brk)),
            "heap_bytes": has_heap.then_some(levels.heap),
        })
    };
    let gap = memory.peak.filter(|_| has_heap).map(|peak| {
        let Gap { live, bookkeeping, freed, other, untouched } = peak.levels.gap();
        json!({
            "live_bytes": live,
            "bookkeeping_bytes": bookkeeping,
            "freed_bytes": freed,
            "other_bytes": other,
            "untouched_bytes": untouched,
        })
    });
    Ok(json!({
        "peak_resident_bytes": memory.peak.map(|peak| peak.levels.resident()),
        "peak_address_space_bytes": memory.peak.map(|_| memory.peak_address_space),
        "peak_heap_bytes": memory.peak_heap,
        "high_water_bytes": memory.high_water,
        "peak": memory.peak.as_ref().map(point),
        "gap": gap,
        "processes": json::list(&memory.processes, |row| json::merge([json::thread(&row.label), point(&row.peak)])),
        "unread_processes": memory.unread,
        "rows": json::list(&memory.points, point),
    }))
}
