//! Gives a sleep that was never looked at the stack of one that was.
//!
//! The recorder sees a short sleep with a chance in proportion to its length. So among one thread's
//! sleeps of like length, the seen ones are a fair sample, and the nearest in time stands in. Where wake-ups
//! are recorded, a sleep that a thread ended is never like one that a timer ended.

use dwell_format::{Cause, Nanos, Wait};
use rustc_hash::FxHashMap;

use crate::timeline::{Pause, PauseKind, Waker};

/// A sleep this long was bound to be seen, so something else is wrong with it.
const LONGEST_UNSEEN: Nanos = Nanos::from_millis(50);
const CLASS_REACH: usize = 2;
/// A look takes several microseconds itself, so the briefest sleeps are only ever seen through longer ones.
const BRIEF: Nanos = Nanos::from_micros(100);
const BRIEF_CLASS_REACH: usize = 10;
/// A child or a thread is waited for about once. With more unseen sleeps than this for each, most are of another kind.
const SLEEPS_FOR_A_CHILD: usize = 8;

/// Classes are half an octave wide.
fn class_of(length: Nanos) -> usize {
    u128::from(length.0).pow(2).checked_ilog2().unwrap_or(0) as usize
}

fn is_unseen(pause: &Pause) -> bool {
    pause.kind == PauseKind::Asleep && pause.wait.is_none() && pause.length() < LONGEST_UNSEEN
}

/// `threads` is the number in the whole recording.
pub(super) fn assign(pauses: &mut [Pause], waits: &[Wait], threads: usize) {
    let has_enough_children =
        pauses.iter().filter(|pause| is_unseen(pause)).count() <= SLEEPS_FOR_A_CHILD * threads;
    let can_stand_in = |&wait: &u32| {
        has_enough_children
            || !matches!(
                waits[wait as usize].cause,
                Cause::ChildExec | Cause::ChildExit | Cause::Join
            )
    };
    let is_by_thread = |pause: &Pause| matches!(pause.waker, Waker::Thread(_));
    let mut seen: FxHashMap<(bool, usize), Vec<(Nanos, u32)>> = FxHashMap::default();
    for pause in pauses.iter().filter(|pause| pause.is_finished) {
        if let Some(wait) = pause.wait.filter(can_stand_in) {
            seen.entry((is_by_thread(pause), class_of(pause.length())))
                .or_default()
                .push((pause.start, wait));
        }
    }
    for pause in pauses.iter_mut().filter(|pause| is_unseen(pause)) {
        let class = class_of(pause.length());
        let reach = if pause.length() < BRIEF { BRIEF_CLASS_REACH } else { CLASS_REACH };
        let mut classes =
            (0..=reach).flat_map(|distance| [class.saturating_sub(distance), class + distance]);
        let Some(alike) = classes.find_map(|class| seen.get(&(is_by_thread(pause), class))) else {
            continue;
        };
        let later = alike.partition_point(|&(start, _)| start < pause.start);
        let neighbours = alike[later.saturating_sub(1)..].iter().take(2);
        pause.wait = neighbours
            .min_by_key(|(start, _)| start.0.abs_diff(pause.start.0))
            .map(|&(_, wait)| wait);
        pause.is_stand_in = true;
    }
}
