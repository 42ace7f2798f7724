//! How many CPUs the selected threads used and wanted, over time.

use dwell_format::{Nanos, Span};

use crate::pause::PauseKind;
use crate::selection::Selection;

/// Fine enough to find a stretch of a thousandth of the run.
const INTERVALS: u64 = 2000;

#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    pub span: Span,
    /// Summed over the threads.
    pub running: Nanos,
    /// With the time in which they waited for a CPU.
    pub wanted: Nanos,
    /// The time in which they may have wanted one, which is neither wanted nor idle.
    unknown: Nanos,
}

impl Interval {
    /// The CPU time that was there for the taking.
    pub(crate) fn idle(&self, cpus: u32) -> Nanos {
        self.span.length().times(cpus.into()) - self.wanted - self.unknown
    }
}

/// Of equal length, and in order.
pub(crate) fn intervals(selection: &Selection<'_>) -> Vec<Interval> {
    let extent = selection.extent();
    let edge = |step| extent.start + extent.length().scaled(step, INTERVALS);
    let spans = (0..INTERVALS).map(|step| Span::new(edge(step), edge(step + 1)));
    let spans = spans.filter(|span| !span.is_empty());
    let mut all = Vec::from_iter(spans.map(|span| Interval { span, ..Interval::default() }));
    for window in &selection.windows {
        let thread = selection.profile.thread(window.thread);
        let first = all.partition_point(|one| one.span.end <= window.span.start);
        let mut pauses = thread.pauses_in(window.span);
        for one in all[first..].iter_mut().take_while(|one| one.span.start < window.span.end) {
            let span = one.span.within(window.span).within(thread.life);
            while pauses.first().is_some_and(|pause| pause.end <= span.start) {
                pauses = &pauses[1..];
            }
            let (mut running, mut wanted) = (span.length(), span.length());
            for pause in pauses.iter().take_while(|pause| pause.start < span.end) {
                let length = Span::new(pause.start, pause.end).within(span).length();
                let unknown = if pause.kind == PauseKind::Unknown { length } else { Nanos::ZERO };
                running -= length;
                wanted -= pause.asleep().within(span).length() + unknown;
                one.unknown += unknown;
            }
            (one.running, one.wanted) = (one.running + running, one.wanted + wanted);
        }
    }
    all
}
