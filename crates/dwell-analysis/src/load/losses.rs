//! Marks the time in which the kernel dropped scheduling records as unknown, for every thread.

use dwell_format::{Definitions, LossKind, Span};

use crate::pause::{Pause, PauseKind, Sighting};
use crate::spans::{self, overlapping};
use crate::timeline::Timeline;

/// In order and without overlaps.
pub(super) fn windows(definitions: &Definitions, kinds: &[LossKind]) -> Vec<Span> {
    let of_kind = definitions.losses.iter().filter(|loss| kinds.contains(&loss.kind));
    spans::union(of_kind.map(|loss| Span::new(loss.start, loss.end)))
}

/// The same for the segments that could not be read.
pub(super) fn of_segments(definitions: &Definitions) -> Vec<Span> {
    let gaps = definitions.losses.iter().filter(|loss| loss.is_of_segments());
    spans::union(gaps.map(|loss| Span::new(loss.start, loss.end)))
}

pub(super) fn mark_unknown(timeline: &mut Timeline, all_windows: &[Span]) {
    let life = timeline.life;
    let mut windows: Vec<Span> =
        overlapping(all_windows, life).iter().map(|window| window.within(life)).collect();
    if windows.is_empty() {
        return;
    }
    // A thread that seems to run on without a sign of life may have lost its exit record.
    let last_sign = timeline
        .pauses
        .last()
        .map(|pause| pause.end)
        .max(timeline.samples.last().map(|sample| sample.time))
        .max(timeline.exit);
    if let Some(silent) = windows.iter().position(|window| Some(window.end) > last_sign) {
        windows.truncate(silent + 1);
        windows[silent].end = life.end;
    }
    let mut pauses: Vec<Pause> =
        windows.iter().map(|&window| Pause::new(PauseKind::Unknown, window)).collect();
    for pause in &timeline.pauses {
        let mut rest = *pause;
        for window in overlapping(&windows, Span::new(pause.start, pause.end)) {
            if rest.start < window.start {
                pauses.push(rest.unfinished_at(window.start));
            }
            (rest.start, rest.ready) = (window.end, rest.ready.max(window.end));
            // The thread may have gone on to another wait meanwhile.
            if let Sighting::Seen(wait) = rest.sighting() {
                rest.set_sighting(Sighting::Borrowed(wait));
            }
        }
        if rest.start < rest.end {
            pauses.push(rest);
        }
    }
    pauses.sort_by_key(|pause| pause.start);
    timeline.pauses = pauses.into();
}
