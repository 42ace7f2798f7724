//! A runtime's collector holds the program up.

use dwell_format::{Nanos, Span, ThreadId};

use super::context::{Context, Stacks};
use super::finding::{Costly, Figure, Finding, Kind, command};
use crate::collectors::{self, JVM};
use crate::path::PathCause;
use crate::pause::{Pause, Sighting};
use crate::spans;
use crate::timeline::{Activity, Charge, Slice};
use crate::views::service;

pub(super) const KIND: Kind =
    Kind { name: "gc-pauses", least_share: 0.1, cost_lies_in: Costly::Other, blind_spot, find };

/// The function behind `System.gc()`.
const ASKS: &str = "JVM_GC";

/// A thread that does anything for longer is all but sure to be observed at it.
const BRIEF_IN_PERIODS: u64 = 2;

fn blind_spot(context: &Context<'_, '_>) -> Option<&'static str> {
    let functions = context.profile.symbols.functions().iter();
    let mut in_jvm = functions.filter(|it| it.module.as_deref() == Some(JVM)).peekable();
    (in_jvm.peek().is_some() && !in_jvm.any(|it| it.name.contains("Thread::")))
        .then_some("needs the JVM's symbols")
}

/// What a thread was observed to do, as opposed to what is inferred of it.
#[derive(Clone, Copy, PartialEq)]
enum Observation {
    Pause,
    OtherSleep,
    OtherCode,
}

/// A thread's time since it was last observed.
#[derive(Default)]
struct Gap {
    span: Span,
    /// Without the waits for a CPU, in which nothing can have happened.
    active: Nanos,
    may_be_elsewhere: bool,
}

/// A collector's leading thread mostly sleeps, and runs too briefly in between to be sampled. So a pause also takes in the
/// brief gaps inside it, and those that lead to it from a sleep or back to one.
#[derive(Default)]
struct PauseFinder {
    found: Vec<Span>,
    thread: Option<ThreadId>,
    last: Option<Observation>,
    gap: Gap,
}

impl PauseFinder {
    fn add(&mut self, thread: ThreadId, slice: &Slice<'_>, is_pause: bool, period: Nanos) {
        if self.thread.replace(thread) != Some(thread) || self.gap.span.end != slice.span.start {
            self.restart(None, slice.span.start);
        }
        let sleep = slice.pause.filter(|pause| pause.is_sleep());
        let now = match (sleep.map(Pause::sighting), slice.charge) {
            _ if is_pause => Observation::Pause,
            (Some(Sighting::Seen(_)), Charge::Stack(_)) => Observation::OtherSleep,
            (None, Charge::Stack(_)) => Observation::OtherCode,
            _ => return self.gap.extend(slice),
        };
        let is_brief = self.gap.active < period.times(BRIEF_IN_PERIODS);
        let takes_gap = match (self.last, now) {
            (Some(Observation::Pause), Observation::Pause) => {
                is_brief || !self.gap.may_be_elsewhere
            }
            (Some(Observation::Pause), Observation::OtherSleep)
            | (Some(Observation::OtherSleep), Observation::Pause) => is_brief,
            _ => false,
        };
        for span in [takes_gap.then_some(self.gap.span), is_pause.then_some(slice.span)]
            .into_iter()
            .flatten()
        {
            match self.found.last_mut().filter(|last| last.end == span.start) {
                Some(last) => last.end = span.end,
                None => self.found.push(span),
            }
        }
        self.restart(Some(now), slice.span.end);
    }

    fn restart(&mut self, last: Option<Observation>, at: Nanos) {
        (self.last, self.gap) = (last, Gap { span: Span::new(at, at), ..Gap::default() });
    }
}

impl Gap {
    fn extend(&mut self, slice: &Slice<'_>) {
        self.span.end = slice.span.end;
        if !slice.activity.is_runnable() {
            self.active += slice.span.length();
        }
        self.may_be_elsewhere |=
            slice.charge.stack().is_some() || slice.activity == Activity::Blocked;
    }
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let profile = context.profile;
    if !profile.symbols.functions().iter().any(collectors::pauses) {
        return Vec::new();
    }
    let (is_pause, awaits) =
        (context.through(collectors::pauses), context.through(collectors::awaits));
    let is_asked_for = context.through(|function| function.name == ASKS);
    let (mut causes, mut asked) = (Stacks::default(), Nanos::ZERO);
    let mut pauses = PauseFinder::default();
    context.selection.slices(|window, slice| {
        let time = slice.span.length();
        if is_pause(slice.charge) || awaits(slice.charge) {
            causes.add(slice.charge, time);
            asked += if is_asked_for(slice.charge) { time } else { Nanos::ZERO };
        }
        let period = profile.clock.period_at(slice.span.start);
        pauses.add(window.thread, &slice, is_pause(slice.charge), period);
    });
    let total = spans::length(&spans::union(pauses.found));
    let on_path = context.path.iter().filter(|(cause, part)| {
        cause.unwrap_or(PathCause::at(profile, part.activity, part.charge)) == PathCause::Collection
    });
    let cost = match service::is_service(context.selection) {
        true => total,
        false => on_path.clone().map(|(_, part)| part.time).sum::<Nanos>().min(total),
    };
    vec![Finding {
        cost,
        evidence: "The garbage collector stopped the program for about {paused} in all.",
        figures: vec![("paused", Figure::Time(total))],
        sides: vec![("set off in", context.places(&causes))],
        advice: match asked.share_of(total) {
            0.5.. => {
                "Most of it is `System.gc()`. Remove that call, or add -XX:+DisableExplicitGC."
            }
            _ => {
                "Allocate less, or keep fewer objects alive. Or give the collector more room: for Java a larger -Xmx, and then -Xmn; --max-old-space-size or --max-semi-space-size for Node; gc.freeze or gc.set_threshold for Python."
            }
        },
        command: command(&["report", "path"]),
        threads: on_path.map(|(_, part)| part.thread).collect(),
        ..Finding::default()
    }]
}
