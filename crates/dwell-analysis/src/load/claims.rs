//! Divides a thread's running time among its samples.
//!
//! Think of the running time as one line with the pauses taken out. Each sample claims one period of it,
//! as close before the sample as the other claims allow. A claim is never stretched, so what remains is
//! time that no sample stands for, and it gets a placeholder:
//!
//! - the sampling clock on each CPU stops short of its next tick when the thread ends: `[unsampled]`;
//! - where the kernel may not be sampled, the ticks in it are dropped: `[kernel]`;
//! - the hypervisor ran something else: `[stolen]`.
//!
//! Where the samples claim more than there is, `widths` narrows them.

use dwell_format::{Access, Nanos, Sampler, Setup, Span};

use super::calibration::Correction;
use super::widths::{self, Tick};
use crate::clock::Clock;
use crate::pause::{Pause, PauseKind};
use crate::symbols::Symbols;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge, Claim, CpuSample, Placeholder, Share, Timeline};
use crate::{spans, system_code};

/// A few of the kernel's ticks.
const BRIEF_RUN: Nanos = Nanos::from_millis(30);
const NEARLY_ALL: f64 = 0.9;

pub(super) struct Sampling<'a> {
    pub(super) setup: &'a Setup,
    clock: &'a Clock,
    pub(super) symbols: &'a Symbols,
    lost: Vec<Span>,
    /// By `StackId`.
    is_in_switch: Vec<bool>,
}

impl<'a> Sampling<'a> {
    pub(super) fn new(
        setup: &'a Setup,
        clock: &'a Clock,
        symbols: &'a Symbols,
        lost: Vec<Span>,
    ) -> Self {
        let is_switch = symbols
            .functions()
            .iter()
            .map(|function| function.is_kernel && function.name == system_code::SWITCH_FUNCTION);
        Self {
            setup,
            clock,
            symbols,
            lost,
            is_in_switch: symbols.stacks_through(&Vec::from_iter(is_switch)),
        }
    }

    /// The running time that may have counted towards a tick that never came.
    ///
    /// Besides each CPU's last part of a period, that is the part before each of the thread's `births`: at a
    /// switch to its child the kernel may swap their clocks, and the child then exits with the progress.
    pub(super) fn cut_off(
        &self,
        timeline: &Timeline,
        running_by_cpu: &[(u32, Nanos)],
        births: &[Nanos],
    ) -> Nanos {
        let mut by_period = Tally::default();
        for (span, period) in self.clock.stretches(timeline.life) {
            by_period.add(period, timeline.running_in(span));
        }
        let running: Nanos = by_period.0.values().copied().sum();
        // Each period is a clock of its own.
        let last_parts = by_period.0.iter().flat_map(|(period, part)| {
            let times = running_by_cpu.iter().map(|(_, time)| time.scaled(part.0, running.0));
            times.map(|time| Nanos(time.0.checked_rem(period.0).unwrap_or(0)))
        });
        let before_births = births.iter().scan(Nanos::ZERO, |previous, &birth| {
            Some(
                timeline
                    .running_in(Span::new(std::mem::replace(previous, birth), birth))
                    .min(self.clock.period_at(birth)),
            )
        });
        last_parts.chain(before_births).sum()
    }

    /// The kernel's total does not say when a thread ran there. Without samples, any place for it would be made up,
    /// unless the thread is too brief for that to matter, or was hardly anywhere else.
    pub(super) fn unplaced_kernel(&self, timeline: &Timeline, correction: &Correction) -> Share {
        let Share { part, whole } = correction.kernel_share;
        let is_unplaced = self.setup.access == Some(Access::Basic)
            && timeline.samples.is_empty()
            && timeline.running_in(timeline.life) > BRIEF_RUN
            && part.share_of(whole) < NEARLY_ALL;
        if is_unplaced { correction.kernel_share } else { Share::default() }
    }

    pub(super) fn claims(
        &self,
        timeline: &Timeline,
        ticks: u64,
        cpus: u64,
        cut_off: Nanos,
        correction: &Correction,
    ) -> Vec<Claim> {
        let samples =
            timeline.samples_in(Span::new(timeline.life.start, timeline.life.end + Nanos(1)));
        let periods = |sample: &CpuSample| self.clock.weight_at(sample.time);
        let count = samples.iter().map(periods).fold(0, u64::saturating_add);
        let running = timeline.running_in(timeline.life);
        let mut stolen = correction.stolen_share.of(running);
        let ticks = if self.setup.sampler == Sampler::Cycles { ticks } else { count };
        let unlimited = self.setup.period.times(ticks);
        let ticked = unlimited.min(running - stolen);

        let mut line = RunningLine::new(timeline);
        let mut ticks = Vec::from_iter(samples.iter().map(|sample| {
            let (ahead, position) = (line.pauses, line.position_at(sample.time));
            let passed = ahead.iter().take(ahead.len() - line.pauses.len());
            Tick {
                position,
                pauses: passed.filter(|pause| pause.kind != PauseKind::Born).count(),
                is_in_switch: self.is_in_switch[sample.stack.index()],
                width: unlimited.scaled(1, count).times(periods(sample)),
                is_anchor: false,
            }
        }));
        // Elsewhere the ticks in a switch are dropped, or a sample's width is only a mean.
        if (self.setup.access, self.setup.sampler) == (Some(Access::Full), Sampler::Clock) {
            widths::fit_locally(&mut ticks, cpus);
        }
        widths::fit(&mut ticks, ticked);

        let ends = ticks.iter().scan(Nanos::ZERO, |end, tick| {
            *end = tick.position.max(*end + tick.width);
            Some(*end)
        });
        let mut ends = Vec::from_iter(ends);
        ends.iter_mut().zip(&ticks).rev().fold(running, |limit, (end, tick)| {
            *end = limit.min(if tick.is_anchor { tick.position } else { *end });
            *end - tick.width
        });

        let unclaimed = running - ticks.iter().map(|tick| tick.width).sum();
        let in_kernel = match self.setup.access {
            Some(Access::User) if self.setup.sampler != Sampler::None => {
                Some(running - ticked - stolen - cut_off)
            }
            Some(Access::Basic) if timeline.unplaced_kernel.part > Nanos::ZERO => Some(Nanos::ZERO),
            // A thread may have had no timer, so only the kernel's own figure says that it ran there.
            Some(Access::Basic) => Some(correction.kernel_share.of(running).min(unclaimed)),
            _ => None,
        };
        let (hides_kernel, mut in_kernel) = (in_kernel.is_some(), in_kernel.unwrap_or_default());
        // The last of the unclaimed time is what the clock did not reach. The rest is of both other kinds.
        let mut before_cut_off = if hides_kernel { in_kernel + stolen } else { unclaimed };

        let mut line = RunningLine::new(timeline);
        let mut claims = Vec::with_capacity(samples.len() + 1);
        let (mut position, mut time) = (Nanos::ZERO, timeline.life.start);
        let mut claim = |length: Nanos, mut charge, mut activity| {
            if length > Nanos::ZERO {
                position += length;
                let span = Span::new(time, line.time_at(position));
                if activity != Activity::Stolen
                    && matches!(charge, Charge::Missing(_))
                    && !spans::overlapping(&self.lost, span).is_empty()
                {
                    (charge, activity) = (Charge::Missing(Placeholder::Lost), Activity::Unsampled);
                }
                claims.push(Claim::new(span.end, charge, activity));
                time = span.end;
            }
        };
        let mut claimed_until = Nanos::ZERO;
        let placed = samples.iter().map(Some).zip(ticks.iter().map(|tick| tick.width)).zip(ends);
        for ((sample, width), end) in placed.chain([((None, Nanos::ZERO), running)]) {
            let gap = end - width - claimed_until;
            let stolen_here = stolen.scaled(gap.min(before_cut_off).0, before_cut_off.0);
            let kernel_here = in_kernel.min(gap - stolen_here);
            (before_cut_off, stolen, in_kernel) =
                (before_cut_off - gap, stolen - stolen_here, in_kernel - kernel_here);
            claim(stolen_here, Charge::Missing(Placeholder::Stolen), Activity::Stolen);
            claim(kernel_here, Charge::Missing(Placeholder::Kernel), Activity::Kernel);
            claim(
                gap - stolen_here - kernel_here,
                Charge::Missing(Placeholder::Unsampled),
                Activity::Unsampled,
            );
            if let Some(sample) = sample {
                claim(width, Charge::Stack(sample.stack), self.symbols.activity_of(sample.stack));
            }
            claimed_until = end;
        }
        claims
    }
}

/// Converts between times and amounts of running time. It only moves forwards.
struct RunningLine<'a> {
    pauses: &'a [Pause],
    time: Nanos,
    position: Nanos,
}

impl<'a> RunningLine<'a> {
    fn new(timeline: &'a Timeline) -> Self {
        Self { pauses: &timeline.pauses, time: timeline.life.start, position: Nanos::ZERO }
    }

    fn pass_pauses_while(&mut self, is_passed: impl Fn(&Self, &Pause) -> bool) {
        while let Some((pause, rest)) =
            self.pauses.split_first().filter(|(pause, _)| is_passed(self, pause))
        {
            *self = Self {
                pauses: rest,
                time: pause.end,
                position: self.position + (pause.start - self.time),
            };
        }
    }

    fn position_at(&mut self, time: Nanos) -> Nanos {
        self.pass_pauses_while(|_, pause| pause.start <= time);
        self.position + (time - self.time)
    }

    fn time_at(&mut self, position: Nanos) -> Nanos {
        self.pass_pauses_while(|line, pause| line.position + (pause.start - line.time) < position);
        self.time + (position - self.position)
    }
}
