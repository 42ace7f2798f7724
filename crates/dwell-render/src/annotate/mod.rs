//! `dwell annotate`: a function's source and instructions, and why the blame lies where it does.

mod arrows;
mod listing;
mod remarks;

use dwell_report::Report;
use dwell_report::reports::annotate::Annotation;
use tiny_sort::stable::sort_by;

use crate::terminal::Screen;
use crate::terminal::numbers::{self, counted, percent, share};

const NAMED_MATCHES: usize = 4;

pub fn text(annotation: &Report<Annotation>, shows_all: bool, width: usize) -> String {
    let (mut screen, samples) = (Screen::new(width), annotation.samples);
    let module = annotation.module.as_ref().map_or(String::new(), |module| format!(" in {module}"));
    screen.title(&format!("{}{module}", annotation.function));
    let mut parts = annotation.blamed_kinds.clone();
    parts.retain(|&(_, part)| part * 100.0 >= samples as f64);
    sort_by(&mut parts, |a, b| b.1.total_cmp(&a.1));
    let parts =
        parts.iter().map(|(kind, part)| format!("{} {kind}", percent(part / samples as f64)));
    screen.paragraph(&format!(
        "{}, {}, {} of the {}: {}.",
        counted(samples, "sample", "samples"),
        numbers::weight(annotation.weight.amount, annotation.weight.unit),
        share(annotation.weight.amount, annotation.total.amount),
        annotation.metric_title,
        Vec::from_iter(parts).join(", ")
    ));
    if let Some(inlined) = &annotation.inlined {
        screen.paragraph(&format!("{inlined} was inlined here."));
    }
    screen.gap();
    let hidden = listing::print(annotation, shows_all, &mut screen);
    remarks::print(annotation, &mut screen);
    screen.gap();
    if hidden > 0 {
        screen.aside(&format!(
            "{} not shown; --all shows them.",
            counted(hidden as u64, "instruction is", "instructions are")
        ));
    }
    if !annotation.other_matches.is_empty() {
        let names = annotation.other_matches.iter().take(NAMED_MATCHES).map(String::as_str);
        let more = (annotation.other_matches.len() > NAMED_MATCHES).then_some("and more");
        screen.aside(&format!(
            "Also matching, and cooler: {}.",
            Vec::from_iter(names.chain(more)).join(", ")
        ));
    }
    if annotation.rows.iter().flat_map(|row| &row.locations).all(|at| at.file.is_none()) {
        screen.aside("There are no source lines: the binary has no debug info.");
    } else if let Some(own) = &annotation.missing_source {
        screen.aside(&format!("{own} is not at hand; --source-dir names a folder to look in."));
    }
    screen.warnings(&annotation.warnings);
    screen.into_text()
}
