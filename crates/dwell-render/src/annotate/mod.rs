//! `dwell annotate`: a function's source and instructions, and why the blame lies where it does.

mod arrows;
mod listing;
mod remarks;

use dwell_analysis::views::annotate::{Annotation, Move, Row};
use dwell_analysis::views::kinds::KINDS;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::{Metric, Profile, Selection, Unit};
use dwell_format::Nanos;
use serde_json::{Value, json};

use crate::terminal::Screen;
use crate::terminal::numbers::{self, counted, percent, share};
use crate::{json, notes, words};

const NAMED_MATCHES: usize = 4;
/// With fewer, one sample is several percent.
const FEW_SAMPLES: u64 = 30;

/// A source file as it is now.
pub struct SourceFile {
    pub lines: Vec<String>,
    pub modified_unix_seconds: Option<u64>,
}

/// The files that are at hand, by the path that the debug info gives.
pub type Sources<'a> = std::collections::BTreeMap<&'a str, SourceFile>;

/// The paths of an annotation's source files.
pub fn source_paths<'a>(
    selection: &Selection<'a>,
    annotation: &Annotation<'_>,
) -> std::collections::BTreeSet<&'a str> {
    let files =
        annotation.rows.iter().flat_map(|row| row.locations).filter_map(|location| location.file);
    files.map(|file| selection.profile().text(file)).collect()
}

pub fn text(
    selection: &Selection<'_>,
    annotation: &Annotation<'_>,
    sources: &Sources<'_>,
    shows_all: bool,
    width: usize,
) -> String {
    let (mut screen, Annotation { function, samples, kinds, .. }) =
        (Screen::new(width), annotation);
    let module = function.module.as_ref().map_or(String::new(), |module| format!(" in {module}"));
    screen.title(&format!("{}{module}", function.name));
    let mut parts: Vec<_> =
        KINDS.into_iter().map(|kind| (kinds.of(kind), words::kind(kind).words)).collect();
    parts.retain(|&(part, _)| part * 100.0 >= *samples as f64);
    parts.sort_by(|a, b| b.0.total_cmp(&a.0));
    let parts: Vec<String> = parts
        .iter()
        .map(|(part, name)| format!("{} {name}", percent(part / *samples as f64)))
        .collect();
    screen.paragraph(&format!(
        "{}, {}, {} of the {}: {}.",
        counted(*samples, "sample", "samples"),
        numbers::weight(annotation.time.0, selection.profile().cpu_unit()),
        share(annotation.time, annotation.cpu_time),
        words::metric_title_in(Metric::Cpu, selection.profile()),
        parts.join(", ")
    ));
    if let Some(inlined) = annotation.inlined {
        screen.paragraph(&format!(
            "{} was inlined here.",
            selection.profile().symbols().functions()[inlined].name
        ));
    }
    screen.gap();
    let hidden = listing::print(selection.profile(), annotation, sources, shows_all, &mut screen);
    remarks::print(annotation, &mut screen);
    screen.gap();
    if hidden > 0 {
        screen.aside(&format!(
            "{} not shown; --all shows them.",
            counted(hidden as u64, "instruction is", "instructions are")
        ));
    }
    if !annotation.other_matches.is_empty() {
        let names =
            annotation.other_matches.iter().take(NAMED_MATCHES).map(|other| other.name.as_str());
        let more = (annotation.other_matches.len() > NAMED_MATCHES).then_some("and more");
        screen.aside(&format!(
            "Also matching, and cooler: {}.",
            Vec::from_iter(names.chain(more)).join(", ")
        ));
    }
    let paths = source_paths(selection, annotation);
    let own = annotation
        .rows
        .iter()
        .find_map(|row| row.locations.last()?.file)
        .map(|file| selection.profile().text(file));
    match own {
        _ if paths.is_empty() => {
            screen.aside("There are no source lines: the binary has no debug info.")
        }
        Some(own) if !sources.contains_key(own) => {
            screen.aside(&format!("{own} is not at hand; --source-dir names a folder to look in."))
        }
        _ => {}
    }
    warnings(selection, annotation, sources).iter().for_each(|warning| screen.warning(warning));
    screen.into_text()
}

fn warnings(
    selection: &Selection<'_>,
    annotation: &Annotation<'_>,
    sources: &Sources<'_>,
) -> Vec<String> {
    let general = notes::warnings(selection.profile(), &Quality::at_a_glance(selection));
    [own_warnings(selection, annotation, sources), general].concat()
}

pub(crate) fn own_warnings(
    selection: &Selection<'_>,
    annotation: &Annotation<'_>,
    sources: &Sources<'_>,
) -> Vec<String> {
    let built = annotation.module.modified_unix_seconds;
    let is_newer = |file: &SourceFile| built.is_some() && file.modified_unix_seconds > built;
    let newer = sources.iter().filter(|(_, file)| is_newer(file));
    let mut warnings: Vec<String> = newer
        .map(|(path, _)| format!("{path} is newer than the binary, so its lines may not match."))
        .collect();
    if annotation.samples < FEW_SAMPLES {
        warnings.push("These are too few samples to rank instructions by. Record for longer, or with a higher -F.".to_owned());
    }
    if annotation.samples_without_code > 0 {
        let samples =
            counted(annotation.samples_without_code, "more sample is", "more samples are");
        warnings.push(format!("{samples} in parts of this function whose code was not kept."));
    }
    if !annotation.is_corrected && !annotation.is_exact && selection.profile().event().is_some() {
        warnings.push("These samples are where they landed, which is after their cause: only time can be corrected for that.".to_owned());
    }
    warnings
}

pub(crate) fn row_json(
    profile: &Profile,
    annotation: &Annotation<'_>,
    sources: &Sources<'_>,
    row: &Row<'_>,
) -> Value {
    let locations = json::list(row.locations, |location| {
        let file = location.file.map(|file| profile.text(file));
        json!({ "function": profile.symbols().functions()[location.function].name, "file": file, "line": location.line })
    });
    json!({
        "address": row.address,
        "size_bytes": row.size,
        "text": row.text,
        "samples": row.landed,
        "blamed": row.blamed,
        "beneath": row.beneath,
        "kind": words::kind(row.kind).key,
        "file": locations[0]["file"],
        "line": locations[0]["line"],
        "source": row.locations.first().and_then(|location| listing::source_of(profile, sources, location)),
        "locations": locations,
        "loop_depth": row.loops.len(),
        "jumps_to": row.jumps_to.map(|to| annotation.rows[to].address),
        "target": row.target.map(|(name, _)| name),
        "data": row.data.as_ref().map(|data| remarks::data_json(profile, data)),
    })
}

pub fn json(
    selection: &Selection<'_>,
    annotation: &Annotation<'_>,
    sources: &Sources<'_>,
) -> Value {
    let (profile, rows) = (selection.profile(), &annotation.rows);
    let moved = |moved: &Move| {
        json!({
            "from": rows[moved.from].address,
            "to": rows[moved.to].address,
            "samples": moved.samples,
            "reason": remarks::reason(moved.reason).key,
            "certainty": remarks::certainty(moved.certainty),
        })
    };
    let time = |kind| {
        Nanos(
            (annotation.time.0 as f64 * annotation.kinds.of(kind)
                / (annotation.samples + annotation.samples_without_code) as f64) as u64,
        )
    };
    let as_time = |weight: Nanos| (profile.cpu_unit() == Unit::Nanoseconds).then_some(weight.0);
    json::document(json!({
        "function": annotation.function.name,
        "module": annotation.function.module,
        "module_path": annotation.module.path,
        "samples": annotation.samples,
        "cpu_ns": as_time(annotation.time),
        "precise": annotation.is_exact,
        "kinds": Value::from_iter(KINDS.map(|kind| (format!("{}_ns", words::kind(kind).key), as_time(time(kind))))),
        "rows": json::list(rows, |row| row_json(profile, annotation, sources, row)),
        "shifts": json::list(&annotation.moves, moved),
        "warnings": warnings(selection, annotation, sources),
    }))
}
