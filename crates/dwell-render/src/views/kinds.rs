//! `report cpu --by kind`.

use std::cmp::Reverse;

use dwell_report::reports::kinds::InstructionKinds;
use tiny_sort::stable::sort_by_key;

use super::{Request, say_what_is_left_out};
use crate::terminal::Column::{Detail, Label, Name, Number};
use crate::terminal::numbers::{nanos, ratio, share};
use crate::terminal::{Screen, Table};

const FUNCTION_ROWS: usize = 15;
const NOTABLE_SHARE: f64 = 0.03;

pub(super) fn text(report: &InstructionKinds, request: &Request, screen: &mut Screen) {
    let (kinds, total) = (report.kinds, report.total_ns);
    screen.heading(&format!("CPU time by the kind of instruction: {}", nanos(total)));
    let mut parts = Vec::from_iter(kinds.known.each().map(|(kind, time)| (time, kind.words)));
    sort_by_key(&mut parts, |&(time, _)| Reverse(time));
    let unknown = [
        (kinds.without_code_ns, "not known: the code was not kept"),
        (kinds.elsewhere_ns, "not known: in the kernel, or unsampled"),
    ];
    let mut table = Table::new([Number(""), Number(""), Label("")]);
    for (time, name) in parts.into_iter().chain(unknown).filter(|&(time, _)| time > 0) {
        table.row([nanos(time), share(time, total), name.to_owned()]);
    }
    screen.table(&table);
    screen.heading("By function, with inlined library code");
    let headings = ["Load", "Store", "Atomic", "Divide", "Branch", "Other"].map(Number);
    let mut table = Table::new(
        [Number("Self")].into_iter().chain(headings).chain([Name("Function"), Detail("Module")]),
    );
    let limit = request.limit.unwrap_or(FUNCTION_ROWS);
    for row in report.rows.iter().take(limit) {
        let shares = row
            .kinds
            .each()
            .map(|(_, time)| if time > 0 { share(time, row.self_ns) } else { String::new() });
        let names = [row.function.clone(), row.module.clone().unwrap_or_default()];
        table.row([nanos(row.self_ns)].into_iter().chain(shares).chain(names));
    }
    screen.table(&table);
    say_what_is_left_out(screen, limit, report.rows.len());
    screen.aside("`dwell annotate FUNCTION` shows the instructions, and how sure the blame is.");
}

/// For the summary.
pub(super) fn sentence(
    &InstructionKinds { kinds, total_ns, .. }: &InstructionKinds,
) -> Option<String> {
    let is_notable = |time| ratio(time, total_ns) >= NOTABLE_SHARE;
    let mut parts = Vec::from_iter(
        kinds.known.each().filter(|&(kind, time)| kind.key != "other" && is_notable(time)),
    );
    sort_by_key(&mut parts, |&(_, time)| Reverse(time));
    let parts = Vec::from_iter(
        parts.iter().map(|&(kind, time)| format!("{} {kind}", share(time, total_ns))),
    );
    let least = if is_notable(kinds.without_code_ns) { "at least " } else { "" };
    (!parts.is_empty())
        .then(|| format!("Of the CPU time, by instruction: {least}{}.", parts.join(", ")))
}
