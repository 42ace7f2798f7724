//! How much of a thread's running time each sample claims.
//!
//! The clock also runs during part of each switch, which is not running time. So where the samples claim more than there
//! is, those taken in the switch give way first. That is settled stretch by stretch: a surplus that was carried on would
//! push all later claims away from their samples.

use dwell_format::Nanos;

/// With no more pauses since the sample before, a sample has next to no surplus, and is settled alone.
const FEW_PAUSES: usize = 2;
/// The others are settled so many at a time. Fewer may have too few in the switch by chance, and more drift further.
const MOST_TOGETHER: usize = 128;
/// For one switch. A tick that is earlier still has another cause, such as a clock that a child took over from its parent.
const MOST_SURPLUS: Nanos = Nanos::from_micros(50);

pub(super) struct Tick {
    /// The running time before the sample.
    pub(super) position: Nanos,
    /// Since the sample before, or the thread's first arrival.
    pub(super) pauses: usize,
    pub(super) is_in_switch: bool,
    pub(super) width: Nanos,
    /// Whether it and the claims before it fill the running time up to `position`, so that it cannot end later.
    pub(super) is_anchor: bool,
}

/// Narrows the claims until they fit the running time around them. Each of the thread's `cpus` has a clock of its own.
pub(super) fn fit_locally(ticks: &mut [Tick], cpus: u64) {
    let mut claimed_until = Nanos::ZERO;
    let runs = ticks.chunk_by_mut(|one, next| one.pauses.min(next.pauses) > FEW_PAUSES);
    for together in runs.flat_map(|run| run.chunks_mut(MOST_TOGETHER)) {
        let claimed: Nanos = together.iter().map(|tick| tick.width).sum();
        let pauses: usize = together.iter().map(|tick| tick.pauses).sum();
        let Some(last) = together.last_mut() else { continue };
        let (room, least) =
            (last.position - claimed_until, claimed - MOST_SURPLUS.times(pauses as u64));
        last.is_anchor = claimed_until <= last.position && (least..=claimed).contains(&room);
        let kept = room.clamp(least, claimed);
        // Of the time that is left over, only what the clocks have counted towards their next ticks is still claimed.
        claimed_until = (claimed_until + kept).max(last.position - last.width.times(cpus));
        fit(together, kept);
    }
}

/// Narrows the claims until they fit in `room`.
pub(super) fn fit(ticks: &mut [Tick], room: Nanos) {
    let [own, in_switch]: [Nanos; 2] = [false, true].map(|is_in_switch| {
        ticks.iter().filter(|it| it.is_in_switch == is_in_switch).map(|it| it.width).sum()
    });
    for tick in ticks.iter_mut().filter(|_| own + in_switch > room) {
        let (room, all) = if tick.is_in_switch { (room - own, in_switch) } else { (room, own) };
        tick.width = tick.width.scaled(room.min(all).0, all.0);
    }
}
