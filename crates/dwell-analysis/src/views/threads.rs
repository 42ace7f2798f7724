//! Each thread's own ledger.

use dwell_format::{Nanos, Span, ThreadId};
use tiny_sort::stable::sort_by_key;

use super::ledger::Ledger;
use crate::no_such_data::NoSuchData;
use crate::pause::PauseKind;
use crate::selection::Selection;
use crate::timeline::Charge;
use crate::timelines::ThreadLabel;

#[derive(Debug)]
pub struct ThreadRow {
    pub thread: ThreadId,
    pub label: ThreadLabel,
    pub span: Span,
    pub ledger: Ledger,
    pub samples: usize,
    pub sleeps: Option<usize>,
    pub preemptions: Option<usize>,
}

/// The busiest first.
pub fn rows(selection: &Selection<'_>) -> Result<Vec<ThreadRow>, NoSuchData> {
    selection.require(selection.profile.has_threads())?;
    let profile = selection.profile;
    let mut ledgers = vec![Ledger::default(); profile.threads.len()];
    for (window, ledger) in selection.windows.iter().zip(Ledger::by_window(selection)) {
        ledgers[window.thread.index()] += ledger;
    }
    let mut rows = Vec::new();
    for windows in selection.windows.chunk_by(|a, b| a.thread == b.thread) {
        let (thread, span) = (
            profile.thread(windows[0].thread),
            Span::new(windows[0].span.start, windows[windows.len() - 1].span.end),
        );
        let count = |kind| {
            let pauses = windows.iter().flat_map(|window| {
                thread
                    .pauses_in(window.span)
                    .iter()
                    .filter(|pause| window.span.contains(pause.start))
            });
            pauses
                .filter(|pause| {
                    pause.kind == kind && thread.exit.is_none_or(|exit| pause.start < exit)
                })
                .count()
        };
        rows.push(ThreadRow {
            thread: thread.id,
            label: profile.label(thread.id, span.end - Nanos(1)),
            span,
            ledger: ledgers[thread.id.index()],
            samples: windows
                .iter()
                .flat_map(|window| thread.samples_in(window.span))
                .filter(|sample| selection.is_in_focus(Charge::Stack(sample.stack)))
                .count(),
            sleeps: (!profile.is_polled()).then(|| count(PauseKind::Asleep)),
            preemptions: (!profile.is_polled()).then(|| count(PauseKind::Preempted)),
        });
    }
    rows.retain(|row| row.ledger.total() > Nanos::ZERO || !profile.is_live());
    sort_by_key(&mut rows, |row| std::cmp::Reverse(row.ledger.cpu()));
    Ok(rows)
}
