//! The tree of phases, and the instant marks and counters.

use dwell_format::{MarkKind, Nanos, Span, StringId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::ledger::Ledger;
use crate::no_such_data::NoSuchData;
pub use crate::phases::MAX_PHASE_DEPTH;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::spans;

pub struct PhaseRow<'a> {
    /// Outermost first.
    pub path: Vec<&'a str>,
    /// Of all occurrences, which may overlap.
    pub total: Nanos,
    /// The time in which at least one was open.
    pub elapsed: Nanos,
    pub count: u64,
    pub unfinished: u64,
    /// The median, the 95th percentile and the longest of those that ended and are selected whole.
    pub lengths: Option<[Nanos; 3]>,
    /// Of all threads while in it or in a phase inside it.
    pub ledger: Ledger,
}

/// An instant mark or a counter.
pub struct MarkRow<'a> {
    pub name: &'a str,
    pub count: u64,
    pub first: Nanos,
    pub last: Nanos,
    /// A counter's lowest, highest and last value.
    pub values: Option<[i64; 3]>,
}

pub struct PhaseTree<'a> {
    /// Depth first, and siblings in the order in which they first began.
    pub rows: Vec<PhaseRow<'a>>,
    /// The selected time that lies in no phase.
    pub outside: Nanos,
    pub stray_ends: u64,
    pub too_deep: u64,
}

#[derive(Clone, Default)]
struct Sums {
    ledger: Ledger,
    parts: Vec<Span>,
    lengths: Vec<Nanos>,
    count: u64,
    unfinished: u64,
    is_marked_by_selected: bool,
}

pub fn tree<'a>(selection: &Selection<'a>) -> Result<PhaseTree<'a>, NoSuchData> {
    selection.require_live()?;
    let (profile, phases) = (selection.profile, selection.profile.phases());
    let mut sums = vec![Sums::default(); phases.nodes.len()];
    let mut is_selected = vec![false; profile.threads.len()];
    for window in &selection.windows {
        is_selected[window.thread.index()] = true;
        for (span, node) in phases.stretches(window.thread, window.span) {
            profile.slices(window.thread, span, |slice| {
                if selection.is_in_focus(slice.charge) {
                    sums[node].ledger.add(
                        profile.thread(window.thread),
                        slice.activity,
                        slice.span.length(),
                    );
                }
            });
        }
    }
    for (index, node) in phases.nodes.iter().enumerate().rev() {
        let ledger = sums[index].ledger;
        node.parent.inspect(|&parent| sums[parent].ledger += ledger);
    }
    for occurrence in &phases.occurrences {
        sums[occurrence.node].is_marked_by_selected |= is_selected[occurrence.thread.index()];
    }
    for occurrence in &phases.occurrences {
        let sums = &mut sums[occurrence.node];
        // Another thread's occurrences count where the selected threads only inherit the phase.
        let is_inherited = !sums.is_marked_by_selected && sums.ledger.total() > Nanos::ZERO;
        let span = Span::new(
            occurrence.span.start,
            occurrence.span.end.max(occurrence.span.start + Nanos(1)),
        );
        let parts = spans::overlapping(&selection.times, span);
        if parts.is_empty() || !is_selected[occurrence.thread.index()] && !is_inherited {
            continue;
        }
        sums.parts.extend(parts.iter().map(|part| part.within(occurrence.span)));
        sums.count += 1;
        sums.unfinished += u64::from(!occurrence.is_finished);
        if occurrence.is_finished && sums.parts.last() == Some(&occurrence.span) {
            sums.lengths.push(occurrence.span.length());
        }
    }

    // A row's key is its ancestors' and then its own first moment, so sorting gives the tree's order.
    let mut keys: Vec<Vec<(Option<Nanos>, usize)>> = Vec::new();
    let (mut rows, mut covered) = (Vec::new(), Vec::new());
    for (index, mut sums) in sums.into_iter().enumerate() {
        let (total, parts) = (spans::length(&sums.parts), spans::union(sums.parts));
        let mut key =
            phases.nodes[index].parent.map(|parent| keys[parent].clone()).unwrap_or_default();
        key.push((parts.first().map(|part| part.start), index));
        keys.push(key);
        if sums.count > 0 && (selection.is_whole || sums.ledger.total() > Nanos::ZERO) {
            sums.lengths.sort_unstable();
            let [count, unfinished] = [sums.count, sums.unfinished];
            let lengths = (!sums.lengths.is_empty()).then(|| {
                [50, 95, 100].map(|percent| {
                    crate::tally::percentile(&sums.lengths, percent).unwrap_or_default()
                })
            });
            let (path, elapsed) = (phases.path(profile, index), spans::length(&parts));
            rows.push((
                index,
                PhaseRow { path, total, elapsed, count, unfinished, lengths, ledger: sums.ledger },
            ));
            covered.extend(parts);
        }
    }
    sort_by_key(&mut rows, |&(index, _)| &keys[index]);
    Ok(PhaseTree {
        rows: rows.into_iter().map(|(_, row)| row).collect(),
        outside: selection.elapsed() - spans::length(&spans::union(covered)),
        stray_ends: phases.stray_ends,
        too_deep: phases.too_deep,
    })
}

/// The name and total time of each outermost phase, the longest first.
pub fn outermost(profile: &Profile) -> Vec<(&str, Nanos)> {
    let (phases, mut totals) = (profile.phases(), crate::tally::Tally::default());
    for occurrence in
        phases.occurrences.iter().filter(|occurrence| phases.nodes[occurrence.node].depth == 0)
    {
        totals.add(occurrence.node, occurrence.span.length());
    }
    totals
        .largest_first()
        .into_iter()
        .map(|(node, total)| (profile.text(phases.nodes[node].name), total))
        .collect()
}

/// In the order of their first use.
pub fn marks<'a>(selection: &Selection<'a>) -> Vec<MarkRow<'a>> {
    let mut rows: FxHashMap<(StringId, bool), MarkRow<'a>> = FxHashMap::default();
    for mark in selection.profile.threads.iter().flat_map(|thread| &thread.marks) {
        let (MarkKind::Instant | MarkKind::Counter, Some(name)) = (mark.kind, mark.name) else {
            continue;
        };
        if selection.names_at(mark.thread, mark.time).is_none() {
            continue;
        }
        let (time, values) =
            (mark.time, (mark.kind == MarkKind::Counter).then_some([mark.value; 3]));
        let new = || MarkRow {
            name: selection.profile.text(name),
            count: 0,
            first: time,
            last: time,
            values,
        };
        let row = rows.entry((name, values.is_some())).or_insert_with(new);
        row.values = row.values.map(|[low, high, last]| {
            [
                low.min(mark.value),
                high.max(mark.value),
                if time >= row.last { mark.value } else { last },
            ]
        });
        (row.count, row.first, row.last) = (row.count + 1, row.first.min(time), row.last.max(time));
    }
    let mut rows: Vec<MarkRow<'a>> = rows.into_values().collect();
    sort_by_key(&mut rows, |row| (row.first, row.name));
    rows
}
