//! Turns the times in messages into those of the kernel's records.
//!
//! Reading the time-stamp counter costs a program half of what asking for the time does. Each pass reads
//! both, and counts back from there at the rate seen since the start.

use dwell_format::Nanos;

use crate::sys;

const PAIR_ATTEMPTS: usize = 3;

/// The kernel keeps time by the counter only where it is steady, and the same on all CPUs.
pub(super) fn is_counter_usable() -> bool {
    std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|source| source.trim() == "tsc")
}

pub(super) struct Clock {
    uses_counter: bool,
    first: (u64, Nanos),
    latest: (u64, Nanos),
    /// Nanoseconds a tick, with 32 bits after the point.
    rate: u64,
}

impl Clock {
    pub(super) fn new(uses_counter: bool) -> Self {
        let mut clock =
            Self { uses_counter, first: (0, Nanos::ZERO), latest: (0, Nanos::ZERO), rate: 1 << 32 };
        clock.first = clock.read_pair();
        clock
    }

    pub(super) fn ticks_now(&self) -> u64 {
        if self.uses_counter { sys::counter() } else { sys::now().0 }
    }

    /// The closest of a few, since one may be interrupted.
    fn read_pair(&self) -> (u64, Nanos) {
        let attempt = |_| {
            let (before, time, after) = (self.ticks_now(), sys::now(), self.ticks_now());
            (
                after.wrapping_sub(before),
                if self.uses_counter { before.midpoint(after) } else { time.0 },
                time,
            )
        };
        (0..PAIR_ATTEMPTS).map(attempt).min().map_or(self.latest, |(_, ticks, time)| (ticks, time))
    }

    pub(super) fn advance(&mut self) {
        self.latest = self.read_pair();
        let ticks = self.latest.0.saturating_sub(self.first.0);
        self.rate = (self.latest.1 - self.first.1).scaled(1 << 32, ticks).0.max(1);
    }

    pub(super) fn latest(&self) -> u64 {
        self.latest.0
    }

    pub(super) fn latest_time(&self) -> Nanos {
        self.latest.1
    }

    #[inline]
    pub(super) fn time_of(&self, ticks: u64) -> Nanos {
        let before = u128::from(self.latest.0.saturating_sub(ticks)) * u128::from(self.rate);
        self.latest.1 - Nanos((before >> 32) as u64)
    }
}
