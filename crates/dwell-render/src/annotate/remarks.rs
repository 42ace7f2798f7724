//! The reasons for the large shifts of blame, and what the data addresses show.

use dwell_analysis::Profile;
use dwell_analysis::views::addresses::{CACHE_SETS, Collision, Memory, Pattern, SharedLine};
use dwell_analysis::views::annotate::{Annotation, Certainty, Move, Reason};
use serde_json::{Value, json};

use crate::json;
use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{bytes, count, counted, percent};
use crate::terminal::{Screen, Table};
use crate::words::Term;

const LARGE_SHARE: f64 = 0.03;
const MOST_MOVES: usize = 8;
const MOST_PATTERNS: usize = 4;

pub(super) fn reason(reason: Reason) -> Term {
    let (key, words) = match reason {
        Reason::Stays => ("stays", "nothing in this function ran before"),
        Reason::Previous => ("previous", "it ran just before, and held up the interrupt"),
        Reason::Join => ("join", "it is one of the ways to that branch target"),
        Reason::Fused => ("fused", "it ran as one with the branch that came before"),
        Reason::Awaited => ("awaited", "its result was being waited for"),
        Reason::Mispredicted => ("mispredicted", "the pipeline was refilling after this branch"),
    };
    Term { key, words }
}

pub(super) fn certainty(certainty: Certainty) -> &'static str {
    match certainty {
        Certainty::Sure => "sure",
        Certainty::Likely => "likely",
        Certainty::Ambiguous => "ambiguous",
    }
}

pub(super) fn print(annotation: &Annotation<'_>, screen: &mut Screen) {
    let (rows, total) = (&annotation.rows, annotation.samples as f64);
    let moves: Vec<&Move> = annotation
        .moves
        .iter()
        .take_while(|moved| moved.samples >= LARGE_SHARE * total)
        .take(MOST_MOVES)
        .collect();
    if annotation.is_exact {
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
            let [from, to] = [moved.from, moved.to].map(|row| format!("{:x}", rows[row].address));
            table.row([
                percent(moved.samples / total),
                from,
                to,
                certainty(moved.certainty).to_owned(),
                reason(moved.reason).words.to_owned(),
            ]);
        }
        screen.table(&table);
        if moves.iter().any(|moved| moved.certainty == Certainty::Ambiguous) {
            screen.aside("Where it is ambiguous, the samples are split between the candidates.");
        }
    }
    let mut blamed: Vec<_> = rows
        .iter()
        .filter(|row| row.blamed >= LARGE_SHARE * total)
        .filter_map(|row| Some((row, row.data.as_ref()?)))
        .collect();
    blamed.sort_by(|a, b| b.0.blamed.total_cmp(&a.0.blamed));
    if !blamed.is_empty() {
        screen.heading("Data");
    }
    for (row, data) in blamed.into_iter().take(MOST_PATTERNS) {
        let (place, within) = &data.memory;
        screen.paragraph(&format!(
            "{:x}: {}{} in {}, {}in {}.",
            row.address,
            counted(data.samples, "sampled address", "sampled addresses"),
            if data.is_chase { " of a pointer chase" } else { "" },
            counted(data.lines, "cache line", "cache lines"),
            if *within < data.samples {
                format!("{} of them ", percent(*within as f64 / data.samples as f64))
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

fn collision(Collision { stride, lines, sets }: &Collision) -> String {
    format!(
        "The addresses collide in the cache: {} lines lie multiples of {} apart, and so compete for {sets} of its {CACHE_SETS} sets.",
        count(*lines),
        bytes(*stride)
    )
}

fn shared_line(line: &SharedLine) -> String {
    let how = if line.is_false_sharing {
        "each with a word of its own (false sharing)"
    } else {
        "and use the same word"
    };
    format!("{} threads share the cache line at {:#x}, {how}.", line.threads.len(), line.address)
}

pub(super) fn data_json(profile: &Profile, data: &Pattern) -> Value {
    let (mapping, symbol) = match &data.memory.0 {
        Memory::Variable { name, module } => (module.clone(), Some(name)),
        other => (other.to_string(), None),
    };
    json!({
        "samples": data.samples,
        "lines": data.lines,
        "pointer_chase": data.is_chase,
        "mapping": mapping,
        "symbol": symbol,
        "collision": data.collision.map(|found| json!({ "stride_bytes": found.stride, "lines": found.lines, "sets": found.sets })),
        "shared_line": data.shared_line.as_ref().map(|line| json!({
            "address": line.address,
            "tids": json::list(&line.threads, |&thread| profile.definitions()[thread].tid.0.into()),
            "false_sharing": line.is_false_sharing,
        })),
    })
}
