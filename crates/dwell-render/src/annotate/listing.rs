//! The instructions with their source lines, narrowed to the hot part.

use dwell_report::reports::annotate::{Annotation, Instruction, Location};
use tiny_sort::stable::sort_by;

use super::arrows::Gutter;
use crate::terminal::numbers::{counted, percent};
use crate::terminal::{Emphasis, Screen, text};
use crate::words;

/// These are shown whole: a function, and the loop around a hot instruction.
const SHORT_FUNCTION: usize = 20;
const SHORT_LOOP: usize = 40;
const INLINED_NAME_WIDTH: usize = 40;
const HOT_ROWS: usize = 6;
const HOT_SHARE: f64 = 0.02;
const STRONG_SHARE: f64 = 0.1;
const CONTEXT_ROWS: usize = 4;

/// Returns how many instructions it left out.
pub(super) fn print(annotation: &Annotation, shows_all: bool, screen: &mut Screen) -> usize {
    let (rows, total) = (&annotation.rows, annotation.samples as f64);
    let is_shown = if shows_all || rows.len() <= SHORT_FUNCTION {
        vec![true; rows.len()]
    } else {
        hot_part(annotation)
    };
    let gutter = Gutter::new(rows, &is_shown);
    let digits = rows.iter().map(|row| format!("{:x}", row.address).len()).max().unwrap_or(0);
    let share = |samples: f64| if samples > 0.0 { percent(samples / total) } else { String::new() };
    let margin = |landed: &str, blamed: &str, address: &str| {
        format!("{landed:>7} {blamed:>7}  {address:>digits$}")
    };
    screen.verbatim(Emphasis::Quiet, &margin("Landed", "Blamed", ""));
    let mut in_loops = vec![0.0; rows.len()];
    rows.iter().for_each(|row| row.loops.iter().for_each(|&head| in_loops[head] += row.blamed));
    let (mut position, mut printed): (_, &[Location]) = (0, &[]);
    for run in is_shown.chunk_by(|a, b| a == b) {
        let positions = position..position + run.len();
        position = positions.end;
        if !run[0] {
            let hidden = &rows[positions];
            let (landed, blamed) = hidden
                .iter()
                .fold((0, 0.0), |sums, row| (sums.0 + row.samples, sums.1 + row.blamed));
            let count = counted(hidden.len() as u64, "instruction", "instructions");
            screen.verbatim(
                Emphasis::Quiet,
                &format!("{} ⋮ {count}", margin(&share(landed as f64), &share(blamed), "")),
            );
            printed = &[];
            continue;
        }
        for (position, row) in positions.clone().zip(&rows[positions]) {
            let mut note = |emphasis, text: &str| {
                screen.verbatim(
                    emphasis,
                    &format!("{} {} {text}", margin("", "", ""), gutter.above(position)),
                )
            };
            if row.starts_part && position > 0 {
                note(Emphasis::Quiet, "another part or copy of the function:");
            }
            if row.loops.first() == Some(&position) {
                let depth = if row.loops.len() > 1 {
                    format!(" at depth {}", row.loops.len())
                } else {
                    String::new()
                };
                note(
                    Emphasis::Quiet,
                    &format!(
                        "loop{depth}, {} of the blame:",
                        percent((in_loops[position] / total).min(1.0))
                    ),
                );
            }
            source_lines(printed, &row.locations)
                .iter()
                .for_each(|line| note(Emphasis::Source, line));
            if row.locations.first().is_some_and(|location| location.line.is_some()) {
                printed = &row.locations;
            }
            let margin = margin(
                &share(row.samples as f64),
                &share(row.blamed),
                &format!("{:x}", row.address),
            );
            let emphasis =
                if row.blamed >= STRONG_SHARE * total { Emphasis::Strong } else { Emphasis::Plain };
            screen.verbatim(
                emphasis,
                &format!("{margin} {}   {}", gutter.beside(position), instruction(row, total)),
            );
        }
    }
    is_shown.iter().filter(|&&is_shown| !is_shown).count()
}

fn instruction(row: &Instruction, total: f64) -> String {
    let target = row.target.as_ref().map(|name| match row.target_offset_bytes {
        0 => format!("<{name}>"),
        offset => format!("<{name}+{offset:#x}>"),
    });
    let kind = (row.kind.key != "other" && row.blamed >= HOT_SHARE * total)
        .then(|| format!("◀ {}", row.kind.key));
    let beneath = (row.beneath > 0)
        .then(|| format!("(+{} beneath)", counted(row.beneath, "sample", "samples")));
    Vec::from_iter([Some(row.text.clone()), kind, beneath, target].into_iter().flatten()).join("  ")
}

/// The calls that differ from the last row's. Of a long chain, those are the outermost, the innermost and the program's own.
fn source_lines(before: &[Location], now: &[Location]) -> Vec<String> {
    let same = before.iter().rev().zip(now.iter().rev()).take_while(|(a, b)| a == b).count();
    let chain = now
        .iter()
        .rev()
        .enumerate()
        .filter(|&(depth, location)| depth == 0 || depth + 1 == now.len() || location.is_own);
    let changed = chain
        .enumerate()
        .filter(|&(_, (depth, location))| depth >= same && location.line.is_some());
    let line = |(indent, (depth, location)): (usize, (usize, &Location))| {
        let place = words::source_line(location.file.as_deref(), location.line);
        let inlined = if depth > 0 {
            format!("  [{}]", text::fit(&location.function, INLINED_NAME_WIDTH))
        } else {
            String::new()
        };
        let text = location
            .source
            .as_ref()
            .map_or(String::new(), |text| format!("  {}", text.trim().replace('\t', " ")));
        format!("{}{place}{text}{inlined}", " ".repeat(indent))
    };
    changed.map(line).collect()
}

/// The most blamed instructions with their surroundings, and where their samples landed.
fn hot_part(annotation: &Annotation) -> Vec<bool> {
    let (rows, least) = (&annotation.rows, HOT_SHARE * annotation.samples as f64);
    let is_wanted = |row: &Instruction| {
        annotation.inlined.as_ref().is_none_or(|inlined| {
            row.locations.iter().any(|location| location.function == *inlined)
        })
    };
    let mut ranked: Vec<usize> =
        (0..rows.len()).filter(|&row| rows[row].blamed > 0.0 && is_wanted(&rows[row])).collect();
    sort_by(&mut ranked, |&a, &b| rows[b].blamed.total_cmp(&rows[a].blamed));
    let enough = ranked.iter().take_while(|&&row| rows[row].blamed >= least).count();
    ranked.truncate(enough.clamp(HOT_ROWS / 2, HOT_ROWS));
    let mut is_shown = vec![false; rows.len()];
    for &hot in &ranked {
        let own_loop = rows[hot].loops.first();
        let members: Vec<usize> = (0..rows.len())
            .filter(|&row| own_loop.is_some_and(|head| rows[row].loops.contains(head)))
            .collect();
        members
            .iter()
            .filter(|_| members.len() <= SHORT_LOOP)
            .for_each(|&row| is_shown[row] = true);
        is_shown[hot.saturating_sub(CONTEXT_ROWS)..rows.len().min(hot + CONTEXT_ROWS + 1)]
            .fill(true);
    }
    for moved in annotation
        .shifts
        .iter()
        .filter(|moved| moved.samples >= least && ranked.contains(&moved.to_row))
    {
        is_shown[moved.from_row.saturating_sub(1)..=moved.from_row].fill(true);
    }
    // A gap takes a line itself.
    for run in is_shown.chunk_by_mut(|a, b| a == b).filter(|run| run.len() <= 2) {
        run.fill(true);
    }
    is_shown
}
