//! Where a selection's path starts.

use dwell_format::{Span, ThreadId};

use super::step::Step;
use super::walk::{back_along, back_from, back_from_process, walk_from_exit};
use crate::attribution::Stretch;
use crate::phases::Occurrence;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::spans;

/// Passes on the steps within the selection's extent, the latest first. A phase has a path for each occurrence.
pub(crate) fn walk<'a>(selection: &Selection<'a>, mut visit: impl FnMut(Step<'a>)) {
    let (profile, extent) = (selection.profile, selection.extent());
    let mut unless_paused =
        |step: Step<'a>| match spans::overlapping(&selection.paused, step.stretch.span) {
            [] => visit(step),
            pauses => {
                let parts = Vec::from_iter(spans::difference(step.stretch.span, pauses));
                let part = |span| Step { stretch: Stretch { span, ..step.stretch }, ..step };
                parts.into_iter().rev().map(part).for_each(&mut visit);
            }
        };
    for &Occurrence { thread, span, lasts_until_exit, .. } in &selection.occurrences {
        if lasts_until_exit {
            let last = profile.family.of(profile.thread(thread).process).last.unwrap_or(thread);
            back_from_process(profile, (last, span.end), span, &mut unless_paused);
        } else {
            back_from(profile, thread, span, &mut unless_paused);
        }
    }
    match selection.last_picked() {
        _ if !selection.occurrences.is_empty() => {}
        Some(last) if selection.names_threads => {
            let span = Span::new(extent.start, last.span.end);
            match is_in_stall(profile, last.thread, span) {
                true => back_along(profile, last.thread, span, unless_paused),
                false => back_from(profile, last.thread, span, unless_paused),
            }
        }
        Some(last) => {
            back_from_process(profile, (last.thread, last.span.end), extent, unless_paused)
        }
        None => walk_from_exit(profile, extent, unless_paused),
    }
}

/// Such a range has the path that `report stalls` shows for it.
fn is_in_stall(profile: &Profile, thread: ThreadId, span: Span) -> bool {
    let is_range = profile.thread(thread).life.start < span.start;
    is_range && profile.serving_loops().iter().any(|serving| serving.has_stall_around(thread, span))
}
