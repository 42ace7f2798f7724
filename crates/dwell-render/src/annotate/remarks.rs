//! The reasons for the large shifts of blame, and what the data addresses show.

use dwell_report::reports::annotate::{Annotation, Collision, SharedLine, Shift};
use tiny_sort::stable::sort_by;

use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{bytes, count, counted, percent};
use crate::terminal::{Screen, Table};

const LARGE_SHARE: f64 = 0.03;
const MOST_MOVES: usize = 8;
const MOST_PATTERNS: usize = 4;

pub(super) fn print(annotation: &Annotation, screen: &mut Screen) {
    let (rows, total) = (&annotation.rows, annotation.samples as f64);
    let moves: Vec<&Shift> = annotation
        .shifts
        .iter()
        .take_while(|moved| moved.samples >= LARGE_SHARE * total)
        .take(MOST_MOVES)
        .collect();
    if annotation.precise {
        screen.gap();
        screen.aside("The hardware named these instructions exactly, so nothing was corrected.");
    } else if !moves.is_empty() {
        screen.heading("Why the blame moved");
        let mut table = Table::new([
            Number(""),
            Number("Landed"),
            Number("Blamed"),
            Label("How sure"),
            Name("Because"),
        ]);
        for moved in &moves {
            let [from, to] = [moved.from, moved.to].map(|address| format!("{address:x}"));
            table.row([
                percent(moved.samples / total),
                from,
                to,
                moved.certainty.to_owned(),
                moved.reason.words.to_owned(),
            ]);
        }
        screen.table(&table);
        if moves.iter().any(|moved| moved.certainty == "ambiguous") {
            screen.aside("Where it is ambiguous, the samples are split between the candidates.");
        }
    }
    let mut blamed: Vec<_> = rows
        .iter()
        .filter(|row| row.blamed >= LARGE_SHARE * total)
        .filter_map(|row| Some((row, row.data.as_ref()?)))
        .collect();
    sort_by(&mut blamed, |a, b| b.0.blamed.total_cmp(&a.0.blamed));
    if !blamed.is_empty() {
        screen.heading("Data");
    }
    for (row, data) in blamed.into_iter().take(MOST_PATTERNS) {
        let (place, within) = (&data.memory, data.samples_there);
        screen.paragraph(&format!(
            "{:x}: {}{} in {}, {}in {}.",
            row.address,
            counted(data.samples, "sampled address", "sampled addresses"),
            if data.pointer_chase { " of a pointer chase" } else { "" },
            counted(data.lines, "cache line", "cache lines"),
            if within < data.samples {
                format!("{} of them ", percent(within as f64 / data.samples as f64))
            } else {
                String::new()
            },
            place
        ));
        let remarks =
            data.collision.iter().map(collision).chain(data.shared_line.iter().map(shared_line));
        remarks.for_each(|remark| screen.warning(&remark));
    }
}

fn collision(Collision { stride_bytes, lines, sets, all_sets, .. }: &Collision) -> String {
    format!(
        "The addresses collide in the cache: {} lines lie multiples of {} apart, and so compete for {sets} of its {all_sets} sets.",
        count(*lines),
        bytes(*stride_bytes)
    )
}

fn shared_line(line: &SharedLine) -> String {
    let how = if line.false_sharing {
        "each with a word of its own (false sharing)"
    } else {
        "and use the same word"
    };
    format!("{} threads share the cache line at {:#x}, {how}.", line.tids.len(), line.address)
}
