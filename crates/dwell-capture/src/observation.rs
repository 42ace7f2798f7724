//! What the kernel and `/proc` report, still in their own terms: thread numbers, raw stacks, boot time.

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use dwell_binary::{FoundFrame, Image, Jit, Registers};
use dwell_format::{
    Cause, Counter, Ending, IoCount, LossKind, MemoryLevel, Nanos, Pid, ResourceKind,
    RuntimeAddress, SchedulerReading, State, Tid,
};
use syscalls::Sysno;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Task {
    pub(crate) pid: Pid,
    pub(crate) tid: Tid,
}

impl Task {
    pub(crate) fn main_thread(pid: Pid) -> Self {
        Self { pid, tid: Tid(pid.0) }
    }

    pub(crate) fn is_main_thread(self) -> bool {
        self.pid.0 == self.tid.0
    }

    pub(crate) fn proc_path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/task/{}/{entry}", self.pid.0, self.tid.0).into()
    }
}

/// How the recording begins.
pub(crate) struct Root {
    pub(crate) start: Nanos,
    pub(crate) command: Option<Command>,
}

/// The recorded command at the moment when it is let go.
pub(crate) struct Command {
    pub(crate) pid: Pid,
    pub(crate) name: String,
    pub(crate) scheduler_totals: SchedulerTotals,
}

#[derive(Debug)]
pub(crate) struct Observation {
    pub(crate) time: Nanos,
    pub(crate) task: Task,
    pub(crate) fact: Fact,
}

#[derive(Debug)]
pub(crate) enum Fact {
    SwitchedIn {
        cpu: u32,
    },
    SwitchedOut {
        cpu: u32,
        preempted: bool,
    },
    /// Where there are no switch records. It has the kernel's time, and no thread.
    Polled(Box<SchedulerReading>),
    /// What those readings seem to mean. It tells the watcher when to look, and is not stored.
    Inferred {
        state: State,
        since: Nanos,
    },
    /// The thread's CPU time so far, as the kernel's ticks divide it.
    Divided {
        user: Nanos,
        kernel: Nanos,
    },
    /// The timer library's rings take this much more of the process's memory.
    RingGrew(i64),
    /// The thread was there before the recording began.
    Found(Box<Found>),
    Born {
        creator: Task,
        /// It can be earlier than the observation.
        at: Nanos,
    },
    Exited,
    Renamed(Box<str>),
    /// By its runtime. It is learnt late, when the thread may be gone.
    Named(Box<str>),
    Executed(Box<NewProgram>),
    Mapped(Box<Mapping>),
    /// Of any kind, from the faults' own ring.
    MappedData(Box<Mapping>),
    Faulted(Box<PageFault>),
    Sampled(Box<StackSample>),
    /// From a perf.data.
    Weighed(Box<WeighedSample>),
    /// The hardware named the very instruction that it sampled.
    Pinpointed(RuntimeAddress),
    Ticked,
    /// From now on, the clock with this period takes the samples.
    ClockChanged(Nanos),
    Waking {
        woken: Tid,
        by_interrupt: bool,
    },
    /// By the event that the user chose, of which it stands for `weight`.
    EventSampled {
        weight: u64,
        sample: Box<StackSample>,
    },
    WakerSampled {
        woken: Tid,
        sample: Box<StackSample>,
    },
    EnteredSyscall {
        number: u32,
        arguments: [u32; 3],
    },
    LeftSyscall {
        result: i64,
    },
    Counted(Box<(Counter, CounterValue)>),
    Lost {
        kind: LossKind,
        since: Nanos,
        count: u64,
    },
    Throttled,
    /// Even the slowest clock leaves recording dearer than was allowed.
    OverBudget,
    /// By the user.
    Paused,
    Resumed,
    /// The process may now run on a CPU that has no events.
    LeftCpus,
    /// There are so many threads that each is seldom read.
    PolledSeldom,
    TimerStoodDown(dwell_wire::Obstacle),

    Asleep(Box<Sleep>),
    Visited(Box<Visited>),
    /// `/proc` refused to show what the thread waits in.
    Unreadable {
        is_by_yama: bool,
    },
    /// What cannot be read of the process's runtime.
    UnreadableRuntime(Box<str>),
    LockOwned {
        lock: Box<Object>,
        owner: Tid,
    },
    SchedulerRead {
        began: Nanos,
        totals: SchedulerTotals,
    },
    TornDown {
        last_seen: Nanos,
        running: Nanos,
        is_final: bool,
    },
    /// The thread's events ended and the thread did not.
    Hidden,
    HiddenUntilNow,
    /// With the time at which the reading began, and without its process.
    MemoryRead(Box<MemoryLevel>),
    /// The numbers of sampled faults' pages that are no longer resident.
    Released(Box<[u64]>),
    /// With the kernel's time for `since`, and without its own time and thread.
    IoCounted(Box<IoCount>),
    Transferred(Box<FileTransfer>),
    /// The task's process holds the far end of a channel that another task waited on.
    PeerOf(Box<(Task, Object)>),
    ConnectedTo(Box<(Object, FarAddress)>),
}

impl Fact {
    pub(crate) fn named(name: Box<str>, by_exec: bool) -> Self {
        match by_exec {
            true => Self::Executed(Box::new(NewProgram { name, command_line: None })),
            false => Self::Renamed(name),
        }
    }

    /// Roughly the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Observation>()
            + match self {
                Self::Sampled(sample)
                | Self::EventSampled { sample, .. }
                | Self::WakerSampled { sample, .. } => sample.user.size(),
                Self::Faulted(fault) => fault.user.size(),
                Self::Asleep(sleep) => sleep.user.size(),
                _ => 0,
            }
    }
}

#[derive(Debug)]
pub(crate) struct NewProgram {
    pub(crate) name: Box<str>,
    /// The watcher fills it in, if the program lives long enough.
    pub(crate) command_line: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) name: String,
    pub(crate) is_asleep: bool,
    pub(crate) totals: SchedulerTotals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    Major,
    SampledMinor,
    /// It has two registers and no stack.
    Minor,
}

#[derive(Debug)]
pub(crate) struct PageFault {
    pub(crate) kind: FaultKind,
    pub(crate) address: u64,
    pub(crate) user: UserStack,
}

#[derive(Debug)]
pub(crate) struct FileTransfer {
    pub(crate) path: String,
    pub(crate) offset: Option<u64>,
    pub(crate) bytes: u64,
    pub(crate) is_write: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub(crate) start: RuntimeAddress,
    pub(crate) size: u64,
    pub(crate) file_offset: u64,
    pub(crate) identity: FileIdentity,
    pub(crate) path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileIdentity {
    BuildId(Vec<u8>),
    /// The device is left out: on overlayfs and btrfs it is not the one that `stat` gives.
    Inode(u64),
    Unknown,
}

impl FileIdentity {
    pub(crate) fn is_of(&self, image: &Image) -> bool {
        match self {
            Self::BuildId(build_id) => image.build_id() == build_id,
            Self::Inode(inode) => image.metadata().is_some_and(|file| file.ino() == *inode),
            Self::Unknown => false,
        }
    }
}

/// What there is to unwind a thread's user stack from.
#[derive(Debug, Default)]
pub(crate) struct UserStack {
    pub(crate) registers: Registers,
    /// The bytes from the stack pointer upwards.
    pub(crate) copy: Vec<u8>,
    /// Read just afterwards, where `copy` stops short of the stack's base.
    pub(crate) later_copy: Vec<StackPart>,
    pub(crate) is_32_bit: bool,
    pub(crate) unwound: Option<Unwound>,
    /// In a process whose runtime keeps its frames apart from this stack.
    pub(crate) script: Option<Box<ScriptReadings>>,
    /// In one whose runtime has them on it.
    pub(crate) generated: Option<Box<dyn GeneratedCode>>,
}

/// What a runtime knows of its frames on one stack.
pub(crate) trait GeneratedCode: Jit + Send + Sync {
    /// Nothing, if the frame is not the runtime's or could not be read.
    fn name(&self, frame: &FoundFrame, is_caller: bool) -> Option<GeneratedName>;
}

impl std::fmt::Debug for dyn GeneratedCode {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("GeneratedCode")
    }
}

pub(crate) enum GeneratedName {
    /// Outermost first. There are several where calls were inlined, and none for the runtime's glue.
    Script(Arc<[ScriptFrame]>),
    Stub(String),
}

#[derive(Debug)]
pub(crate) enum ScriptReadings {
    /// Of a thread that slept all the while.
    Still { interpreter: Arc<Interpreter>, stack: ScriptStack },
    /// Of the moments around a sample.
    Around {
        interpreter: Arc<Interpreter>,
        /// Only if the thread has not slept since.
        before: Option<Arc<ScriptStack>>,
        after: Option<Arc<ScriptStack>>,
        /// Between the sample and `after`.
        has_slept: bool,
        /// Another moment can stand in for such a sample, and not for one of an event such as a page fault.
        is_by_clock: bool,
        /// The sample's part of the C stack, as it was at `after`.
        later_stack: StackPart,
    },
}

impl ScriptReadings {
    pub(crate) fn interpreter(&self) -> &Interpreter {
        let (Self::Still { interpreter, .. } | Self::Around { interpreter, .. }) = self;
        interpreter
    }
}

/// The native code that runs a process's scripts.
#[derive(Debug)]
pub(crate) struct Interpreter {
    pub(crate) language: &'static str,
    pub(crate) code: Range<u64>,
    /// The function that is on the C stack whenever a script runs.
    pub(crate) evaluation: Range<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct ScriptStack {
    /// Outermost first.
    pub(crate) frames: Vec<ScriptFrame>,
    /// Whether there are more beyond the first.
    pub(crate) is_cut: bool,
    /// Whether the runtime was collecting garbage.
    pub(crate) is_collecting: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ScriptFrame {
    pub(crate) function: Arc<ScriptFunction>,
    pub(crate) line: Option<u32>,
    /// An address in the C stack's frame for the call of the interpreter that runs it.
    pub(crate) call: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ScriptFunction {
    pub(crate) name: String,
    pub(crate) file: String,
}

/// A stack that was unwound ahead of its turn, for this version of its process's mappings.
#[derive(Debug)]
pub(crate) struct Unwound {
    pub(crate) version: u64,
    pub(crate) frames: Vec<FoundFrame>,
    pub(crate) ending: Ending,
}

#[derive(Debug)]
pub(crate) struct StackPart {
    pub(crate) start: u64,
    pub(crate) bytes: Vec<u8>,
}

impl UserStack {
    fn size(&self) -> usize {
        size_of::<Self>()
            + self.copy.len() * (1 + usize::from(self.script.is_some()))
            + self.later_copy.iter().map(|part| part.bytes.len()).sum::<usize>()
    }
}

#[derive(Debug, Default)]
pub(crate) struct StackSample {
    pub(crate) user: UserStack,
    /// Innermost first.
    pub(crate) kernel: Vec<u64>,
    /// What the first argument of the system call in progress names, if it is a descriptor.
    pub(crate) descriptor: Option<Object>,
    /// That of the clock which took it, where there may be several.
    pub(crate) period: Option<Nanos>,
}

/// A sample that brings its own weight, and may lack its time and its thread.
#[derive(Debug, Default)]
pub(crate) struct WeighedSample {
    pub(crate) weight: u64,
    /// Its position among the recording's sampled events.
    pub(crate) event: u32,
    pub(crate) has_time: bool,
    pub(crate) has_thread: bool,
    /// Where it was taken, if the thread's switches are recorded too.
    pub(crate) cpu: Option<u32>,
    /// It was taken as the thread left its CPU, so it shows what that then waited in.
    pub(crate) is_at_switch: bool,
    pub(crate) chain: Chain,
}

/// A stack whose addresses were found by the kernel, at least in part.
#[derive(Debug, Default)]
pub(crate) struct Chain {
    /// Innermost first. A caller's lies inside its call.
    pub(crate) addresses: Vec<(Mode, u64)>,
    /// What unwinding this gives takes the place of the addresses in user mode.
    pub(crate) user: Option<UserStack>,
    /// The sampled instruction. An exact one is of an earlier moment than the registers.
    pub(crate) position: Option<(Mode, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Kernel,
    User,
    /// A virtual machine or its hypervisor.
    Guest,
}

/// A look at a sleeping thread. It holds only if the thread did not run since `began`.
#[derive(Debug, Default)]
pub(crate) struct Sleep {
    pub(crate) began: Nanos,
    pub(crate) user: UserStack,
    /// Innermost first.
    pub(crate) kernel: Vec<String>,
    pub(crate) call: Option<Sysno>,
    pub(crate) reason: Reason,
    /// Whether the thread's visits are to this sleep's call.
    pub(crate) is_watched: bool,
}

/// A thread came to the instruction that has its breakpoint.
pub(crate) struct Hit {
    pub(crate) time: Nanos,
    pub(crate) call_number: u64,
    pub(crate) stack_pointer: u64,
}

/// It is removed when it is dropped.
pub(crate) trait Breakpoint: Send {
    fn take_hits(&mut self, take: &mut dyn FnMut(Hit));
    /// Whether it has had all of its hits.
    fn is_spent(&self) -> bool;
}

/// A thread made its watched call at `time`, and had not since `since`.
#[derive(Debug)]
pub(crate) struct Visited {
    pub(crate) time: Nanos,
    pub(crate) since: Nanos,
    pub(crate) stack_pointer: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Reason {
    pub(crate) cause: Cause,
    pub(crate) object: Option<Object>,
    pub(crate) target: Option<Tid>,
    pub(crate) timeout: Option<Timeout>,
    pub(crate) parked_for: Option<RuntimeAddress>,
    /// Where a lock of this kind would store its owner's thread id.
    pub(crate) owner_field: Option<RuntimeAddress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timeout {
    After(Nanos),
    At(Nanos),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Object {
    Futex(RuntimeAddress),
    AddressSpaceLock,
    /// One of which a process has only one, such as Python's GIL.
    RuntimeLock(&'static str),
    /// One of a runtime's objects, such as a Java monitor, with what kind it is.
    Managed(RuntimeAddress, Box<str>),
    /// Known by a name that means the same in every process.
    Named(ResourceKind, String),
    /// Descriptors of one process, any of which ends the wait.
    Descriptors(Pid, Vec<u32>),
    Epoll(Pid, u32),
}

/// A thread's `schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SchedulerTotals {
    pub(crate) running: Nanos,
    pub(crate) waiting_for_cpu: Nanos,
    pub(crate) arrivals: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CounterValue {
    pub(crate) value: u64,
    pub(crate) enabled: Nanos,
    pub(crate) counting: Nanos,
}

/// What lies beyond a socket, or beyond a set of descriptors.
#[derive(Clone, Debug)]
pub(crate) struct FarAddress {
    /// It follows the object's name, as in "listening on 127.0.0.1:80".
    pub(crate) words: String,
    pub(crate) duty: dwell_format::Duty,
}
