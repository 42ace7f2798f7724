//! One thread's life, in which every moment has one activity and one thing to charge it to.
//!
//! The thread runs whenever it is not in a pause. Pauses are exact, from switch records. Claims divide
//! the running time among stacks, from samples.

use dwell_format::{
    Fault, FrameId, Mark, Nanos, ProcessId, ResourceId, Span, StackId, StringId, Syscall, ThreadId,
    Visit,
};

use crate::pause::{Pause, PauseKind};
use crate::series::Series;

/// Stands in a stack's place for time that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Placeholder {
    /// Kernel time where the kernel may not be sampled.
    Kernel,
    /// Too brief to have been seen.
    Unsampled,
    Switch,
    Exit,
    Stolen,
    Runnable,
    Lost,
    Unexplained,
    UnknownHolder,
    /// Pages from before the selected time, or from before a fork.
    Earlier,
    /// Pages of files and shared memory that no sample stands for.
    Mapped,
    /// Such anonymous pages.
    Unattributed,
}

impl Placeholder {
    pub(crate) const ALL: [Self; 12] = [
        Self::Kernel,
        Self::Unsampled,
        Self::Switch,
        Self::Exit,
        Self::Stolen,
        Self::Runnable,
        Self::Lost,
        Self::Unexplained,
        Self::UnknownHolder,
        Self::Earlier,
        Self::Mapped,
        Self::Unattributed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "[kernel]",
            Self::Unsampled => "[unsampled]",
            Self::Switch => "[switch]",
            Self::Exit => "[exit]",
            Self::Stolen => "[stolen]",
            Self::Runnable => "[runnable]",
            Self::Lost => "[lost]",
            Self::Unexplained => "[unexplained]",
            Self::UnknownHolder => "[unknown holder]",
            Self::Earlier => "[earlier]",
            Self::Mapped => "[mapped]",
            Self::Unattributed => "[unattributed]",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Charge {
    Stack(StackId),
    /// Kernel time that may not be sampled, under the callers that the thread was seen in before and after it.
    KernelUnder(StackId),
    Missing(Placeholder),
}

impl Charge {
    /// Whether it was seen or is inferred.
    pub(crate) fn stack(self) -> Option<StackId> {
        match self {
            Self::Stack(stack) | Self::KernelUnder(stack) => Some(stack),
            Self::Missing(_) => None,
        }
    }
}

/// The process's and the thread's name, as folded stacks start with them.
pub type Names = (Option<StringId>, Option<StringId>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    User,
    Kernel,
    /// On a CPU, in user or kernel mode.
    Unsampled,
    /// The kernel's work of putting the thread on a CPU.
    Switch,
    Exit,
    /// In a library that dwell preloads.
    Overhead,
    Preempted,
    /// Woken or just born, and not yet on a CPU.
    AwaitingCpu,
    /// On a virtual CPU that the hypervisor was not running.
    Stolen,
    Blocked,
    Unknown,
}

impl Activity {
    pub const COUNT: usize = Self::Unknown as usize + 1;

    pub fn is_on_cpu(self) -> bool {
        matches!(
            self,
            Self::User
                | Self::Kernel
                | Self::Unsampled
                | Self::Switch
                | Self::Exit
                | Self::Overhead
        )
    }

    pub fn is_runnable(self) -> bool {
        matches!(self, Self::Preempted | Self::AwaitingCpu | Self::Stolen)
    }
}

/// Says what the thread did whenever it ran, from the previous claim's end to this one's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub(crate) end: Nanos,
    pub(crate) activity: Activity,
    /// The charge, in parts that take less room.
    stack: StackId,
    is_under_stack: bool,
    placeholder: Option<Placeholder>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CpuSample {
    pub(crate) time: Nanos,
    /// Its top frame is that of the blamed instruction, which may not be `landed`.
    pub(crate) stack: StackId,
    pub(crate) landed: FrameId,
}

/// Of the event that `record -e` chose, or of an imported one that is not shown.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OtherSample {
    pub(crate) time: Nanos,
    pub(crate) event: u32,
    pub(crate) stack: StackId,
    pub(crate) weight: u64,
}

/// The names under which a thread goes from `start` until its process next executes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch {
    pub(crate) start: Nanos,
    pub(crate) process_name: Option<StringId>,
    pub(crate) thread_name: Option<StringId>,
    pub(crate) command_line: Option<StringId>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    pub(crate) part: Nanos,
    pub(crate) whole: Nanos,
}

impl Share {
    pub(crate) fn of(self, time: Nanos) -> Nanos {
        time.scaled(self.part.0, self.whole.0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Timeline {
    pub(crate) id: ThreadId,
    pub(crate) process: ProcessId,
    /// As far as it was loaded, and with its teardown.
    pub(crate) life: Span,
    /// The same, but in an import it takes in every sample, even where no switch says that the thread ran.
    pub(crate) seen: Span,
    /// When its teardown began.
    pub(crate) exit: Option<Nanos>,
    pub(crate) epochs: Vec<Epoch>,
    pub(crate) pauses: Series<Pause>,
    pub(crate) claims: Series<Claim>,
    pub(crate) samples: Series<CpuSample>,
    /// In an import, one for each sample.
    pub(crate) weights: Vec<u64>,
    /// What the descriptor named, for each sample that was in a system call on one. In time order.
    pub(crate) sampled_resources: Vec<(Nanos, ResourceId)>,
    pub(crate) other_samples: Vec<OtherSample>,
    /// Sampled moments at which it woke another thread, by that thread and then by time.
    pub(crate) waker_stacks: Vec<(ThreadId, Nanos, StackId)>,
    /// In time order.
    pub(crate) visits: Vec<Visit>,
    pub(crate) syscalls: Vec<Syscall>,
    pub(crate) marks: Vec<Mark>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) migrations: u64,
    /// At the `basic` level: the kernel's share of its running time, where nothing says when that was.
    pub(crate) unplaced_kernel: Share,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice<'a> {
    pub(crate) span: Span,
    pub(crate) activity: Activity,
    pub(crate) charge: Charge,
    pub(crate) pause: Option<&'a Pause>,
}

impl Timeline {
    /// Passes on, in order, the slices that together make up the thread's life within `window`.
    pub(crate) fn slices<'a>(
        &'a self,
        window: Span,
        wait_stack: impl Fn(&Pause) -> Charge,
        mut visit: impl FnMut(Slice<'a>),
    ) {
        let window = window.within(self.life);
        let mut emit = |span: Span, activity, charge, pause| {
            let span = span.within(window);
            if !span.is_empty() {
                visit(Slice { span, activity, charge, pause });
            }
        };
        let mut pauses =
            self.pauses[self.pauses.partition_point(|pause| pause.end <= window.start)..].iter();
        let mut claims =
            &self.claims[self.claims.partition_point(|claim| claim.end <= window.start)..];
        let mut time = window.start;
        while time < window.end {
            let pause = pauses.next();
            let runs_until = pause.map_or(window.end, |pause| pause.start.min(window.end));
            let claim = loop {
                while claims.first().is_some_and(|claim| claim.end <= time) {
                    claims = &claims[1..];
                }
                let claim = claims.first().copied().unwrap_or(Claim::UNSAMPLED);
                if time >= runs_until {
                    break claim;
                }
                let end = claim.end.min(runs_until);
                emit(Span::new(time, end), claim.activity, claim.charge(), None);
                time = end;
            };
            let Some(pause) = pause else { break };
            let (activity, charge) = match (pause.kind, claim.charge()) {
                (PauseKind::Asleep, _) => (Activity::AwaitingCpu, wait_stack(pause)),
                (PauseKind::Born, _) => {
                    (Activity::AwaitingCpu, Charge::Missing(Placeholder::Runnable))
                }
                (
                    PauseKind::Preempted,
                    Charge::Stack(_) | Charge::KernelUnder(_) | Charge::Missing(Placeholder::Exit),
                ) => (Activity::Preempted, claim.charge()),
                (PauseKind::Preempted, _) => {
                    (Activity::Preempted, Charge::Missing(Placeholder::Runnable))
                }
                (PauseKind::Unknown, _) => (Activity::Unknown, Charge::Missing(Placeholder::Lost)),
            };
            let switching = Span::new(pause.switched_in_from(), pause.end);
            emit(pause.asleep(), Activity::Blocked, charge, Some(pause));
            emit(Span::new(pause.ready, switching.start), activity, charge, Some(pause));
            emit(switching, Activity::Switch, Charge::Missing(Placeholder::Switch), Some(pause));
            time = time.max(pause.end);
        }
    }

    pub(crate) fn samples_in(&self, span: Span) -> &[CpuSample] {
        let from = |time| self.samples.partition_point(|sample| sample.time < time);
        self.samples.get(from(span.start)..from(span.end)).unwrap_or_default()
    }

    /// An import's weight for a sample, which must be one in this timeline, and no copy of it.
    pub(crate) fn weight_of(&self, sample: &CpuSample) -> u64 {
        let index = self.samples.element_offset(sample);
        index.and_then(|index| self.weights.get(index)).copied().unwrap_or(0)
    }

    pub(crate) fn resource_of(&self, sample: &CpuSample) -> Option<ResourceId> {
        let found = self.sampled_resources.binary_search_by_key(&sample.time, |&(time, _)| time);
        found.ok().map(|index| self.sampled_resources[index].1)
    }

    pub(crate) fn life_and_samples(&self) -> Span {
        let times = self
            .samples
            .iter()
            .map(|sample| sample.time)
            .chain(self.other_samples.iter().map(|other| other.time));
        let spans = times
            .map(|time| Span::new(time, time + Nanos(1)))
            .chain(Some(self.life).filter(|life| !life.is_empty()));
        spans.reduce(Span::around).unwrap_or_default()
    }

    pub(crate) fn faults_in(&self, span: Span) -> &[Fault] {
        let from = |time| self.faults.partition_point(|fault| fault.time < time);
        self.faults.get(from(span.start)..from(span.end)).unwrap_or_default()
    }

    /// The pauses that overlap `span`.
    pub(crate) fn pauses_in(&self, span: Span) -> &[Pause] {
        let first = self.pauses.partition_point(|pause| pause.end <= span.start);
        self.pauses
            .get(first..self.pauses.partition_point(|pause| pause.start < span.end))
            .unwrap_or_default()
    }

    /// The time between pauses within `span`.
    pub(crate) fn running_in(&self, span: Span) -> Nanos {
        let span = span.within(self.life);
        span.length()
            - self
                .pauses_in(span)
                .iter()
                .map(|pause| Span::new(pause.start, pause.end).within(span).length())
                .sum()
    }

    /// The same as `awake_in`, without the time of which nothing is known.
    pub(crate) fn known_awake_in(&self, span: Span) -> Nanos {
        self.awake_in(span) - self.unknown_in(span)
    }

    pub(crate) fn unknown_in(&self, span: Span) -> Nanos {
        let unknown = self.pauses_in(span).iter().filter(|pause| pause.kind == PauseKind::Unknown);
        unknown.map(|pause| Span::new(pause.start, pause.end).within(span).length()).sum()
    }

    /// The time in `span` in which it ran or wanted to, or may have.
    pub(crate) fn awake_in(&self, span: Span) -> Nanos {
        let span = span.within(self.life);
        span.length()
            - self.pauses_in(span).iter().map(|pause| pause.asleep().within(span).length()).sum()
    }

    pub(crate) fn sleeps(&self) -> impl DoubleEndedIterator<Item = &Pause> + Clone {
        self.pauses.iter().filter(|pause| pause.is_sleep())
    }

    /// The sleep that `time` falls in.
    pub(crate) fn sleep_at(&self, time: Nanos) -> Option<&Pause> {
        self.pauses_in(Span::new(time, time + Nanos(1)))
            .iter()
            .find(|pause| pause.asleep().contains(time))
    }

    /// At most `count` of the samples in `span`, evenly spread.
    pub(crate) fn some_samples_in(
        &self,
        span: Span,
        count: usize,
    ) -> impl Iterator<Item = &CpuSample> + Clone {
        let samples = self.samples_in(span);
        samples.iter().step_by(samples.len().div_ceil(count).max(1))
    }

    pub(crate) fn epoch_at(&self, time: Nanos) -> Option<&Epoch> {
        self.epochs.get(self.epochs.partition_point(|epoch| epoch.start <= time).saturating_sub(1))
    }
}

impl Claim {
    const UNSAMPLED: Self =
        Self::new(Nanos::MAX, Charge::Missing(Placeholder::Unsampled), Activity::Unsampled);

    pub(crate) const fn new(end: Nanos, charge: Charge, activity: Activity) -> Self {
        let (stack, placeholder) = match charge {
            Charge::Stack(stack) | Charge::KernelUnder(stack) => (stack, None),
            Charge::Missing(placeholder) => (StackId(0), Some(placeholder)),
        };
        let is_under_stack = matches!(charge, Charge::KernelUnder(_));
        Self { end, activity, stack, is_under_stack, placeholder }
    }

    #[inline]
    pub(crate) fn charge(&self) -> Charge {
        match self.placeholder {
            Some(placeholder) => Charge::Missing(placeholder),
            None if self.is_under_stack => Charge::KernelUnder(self.stack),
            None => Charge::Stack(self.stack),
        }
    }
}
