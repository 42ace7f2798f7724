//! Who wakes whom, through what, and how much work each wake-up brings.

use std::cmp::Reverse;

use dwell_format::{Cause, Nanos, Span, StackId, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::place::Place;
use super::waits;
use crate::no_such_data::NoSuchData;
use crate::pause::{Pause, PauseKind, Waker};
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::{Charge, Timeline};
use crate::timelines::ThreadLabel;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WakerLabel {
    Thread(ThreadLabel),
    Timer,
    Device,
    Interrupt,
    Outside,
    Unknown,
}

#[derive(Debug)]
pub struct WakeupRow {
    pub waker: WakerLabel,
    pub woken: ThreadLabel,
    pub cause: Cause,
    pub resource: Option<String>,
    pub count: u64,
    /// How many of them no wake-up record confirms.
    pub inferred: u64,
    /// The woken thread's time on a CPU until it next slept, and its wait for that CPU, over all of them.
    pub work: Nanos,
    pub latency: Nanos,
    /// Known only where wake-ups are recorded, and one of these was sampled.
    pub waker_place: Option<Place>,
    pub sleeper_place: Place,
}

#[derive(Default)]
struct Sums {
    count: u64,
    inferred: u64,
    work: Nanos,
    latency: Nanos,
    when: Nanos,
    waker_stacks: Tally<StackId, u64>,
    sleeper_stacks: Tally<Charge, u64>,
}

/// The most frequent first. Filters pick the woken thread; a focus matches either stack.
pub fn rows(selection: &Selection<'_>) -> Result<Vec<WakeupRow>, NoSuchData> {
    selection.require_live()?;
    selection.require_perf_events()?;
    let profile = selection.profile;
    let mut edges: FxHashMap<_, Sums> = FxHashMap::default();
    for window in &selection.windows {
        let thread = profile.thread(window.thread);
        let from_window_on = thread.pauses_in(Span::new(window.span.start, Nanos::MAX));
        let mut sleeps =
            from_window_on.iter().filter(|pause| pause.kind == PauseKind::Asleep).peekable();
        while let Some(sleep) = sleeps.next().filter(|sleep| sleep.ready < window.span.end) {
            let edge = profile.edge(thread.id, sleep);
            let waker_stack = match sleep.recorded_waker() {
                Some(Waker::Thread(waker)) => {
                    waker_stack_of(profile.thread(waker), thread.id, sleep)
                }
                _ => None,
            };
            let stack = profile.wait_stack(sleep);
            let is_in_focus = waker_stack
                .map(Charge::Stack)
                .into_iter()
                .chain([stack])
                .any(|charge| selection.is_in_focus(charge));
            if !sleep.is_finished || sleep.ready < window.span.start || !is_in_focus {
                continue;
            }
            let (cause, object) = profile
                .likely_wait(sleep)
                .map_or((Cause::Unknown, None), |wait| (wait.cause, wait.object));
            let sums = edges.entry((edge.waker(), thread.id, cause, object)).or_default();
            let next_sleep =
                sleeps.peek().map(|next| next.start).or(thread.exit).unwrap_or(Nanos::MAX);
            // A timer or a device is only a name for the interrupt that was recorded.
            let is_confirmed = edge.is_seen()
                || sleep.recorded_waker().is_some() && edge.waking_thread().is_none();
            (sums.count, sums.inferred, sums.when) =
                (sums.count + 1, sums.inferred + u64::from(!is_confirmed), sleep.ready);
            sums.work += thread.running_in(Span::new(sleep.end, next_sleep));
            sums.latency += sleep.end - sleep.ready;
            sums.sleeper_stacks.add(stack, 1);
            waker_stack.inspect(|&stack| sums.waker_stacks.add(stack, 1));
        }
    }
    let mut edges: Vec<_> = edges.into_iter().collect();
    sort_by_key(&mut edges, |(key, sums)| (Reverse(sums.count), *key));
    let rows = edges.into_iter().filter_map(|((waker, woken, cause, object), sums)| {
        Some(WakeupRow {
            waker: match waker {
                Waker::Thread(thread) => WakerLabel::Thread(profile.label(thread, sums.when)),
                Waker::Timer => WakerLabel::Timer,
                Waker::Device => WakerLabel::Device,
                Waker::Interrupt => WakerLabel::Interrupt,
                Waker::Outside => WakerLabel::Outside,
                Waker::Unknown => WakerLabel::Unknown,
            },
            woken: profile.label(woken, sums.when),
            cause,
            resource: object.map(|object| waits::describe(profile, object)),
            count: sums.count,
            inferred: sums.inferred,
            work: sums.work,
            latency: sums.latency,
            waker_place: sums
                .waker_stacks
                .largest()
                .map(|stack| Place::of(profile, Charge::Stack(stack))),
            sleeper_place: Place::of(profile, sums.sleeper_stacks.largest()?),
        })
    });
    Ok(rows.collect())
}

/// Wakers' stacks are sampled, so in a storm most wake-ups have none.
fn waker_stack_of(waker: &Timeline, woken: ThreadId, sleep: &Pause) -> Option<StackId> {
    let before_end = waker
        .waker_stacks
        .partition_point(|&(thread, time, _)| (thread, time) <= (woken, sleep.end));
    let &(thread, time, stack) = waker.waker_stacks[..before_end].last()?;
    (thread == woken && time >= sleep.start).then_some(stack)
}
