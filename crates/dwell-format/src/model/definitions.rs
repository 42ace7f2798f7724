//! The things that events refer to, and the facts about a recording as a whole.
//!
//! Readers always load all of these, so none may grow with the number of events. The number before
//! each table and field is its id in the file: never reuse one.

use std::ops::Index;

use super::ids::{FrameId, HeapId, ModuleId, ProcessId, ResourceId, StackId, StringId, ThreadId};
use super::units::{FileAddress, Nanos, Pid, RuntimeAddress, Tid};
use crate::file::column::choices;
use crate::file::renumbering::{IdKind, RowCounts};
use crate::file::table::{rows, tables};

tables! {
    pub struct Definitions {
        1 setup: Setup,
        2 outcome: Outcome,
        3 notices: Notice,
        4 losses: Loss,
        5 strings: Text,
        6 modules: Module,
        7 frames: Frame,
        8 frame_names: FrameName,
        9 stacks: Stack,
        10 processes: Process,
        11 programs: Program,
        12 threads: Thread,
        13 thread_names: ThreadName,
        14 accounts: Account,
        15 teardowns: Teardown,
        16 counts: Count,
        17 heaps: Heap,
        18 resources: Resource,
        19 resource_names: ResourceName,
        20 endpoints: Endpoint,
        21 files: UsedFile,
        22 file_parts: FilePart,
        23 loaded_ranges: LoadedRange,
        24 bodies: Body,
        25 symbols: Symbol,
        26 call_counts: CallCount,
        27 sampled_events: SampledEvent,
        28 source_files: SourceFile,
        29 resource_places: ResourcePlace,
        30 clock_changes: ClockChange,
        31 starts: Start,
        32 segments: Segment,
        /// In a segment, these three have a row for each of its modules, processes and threads.
        33 module_serials: Serial,
        34 process_serials: Serial,
        35 thread_serials: Serial,
    }
}

impl Definitions {
    pub fn text(&self, id: StringId) -> &str {
        &self[id].text
    }

    /// The wall-clock time at which the recording's own time is zero. Imports and older recordings do not say.
    pub fn started_unix_nanos(&self) -> Option<u64> {
        self.starts.first().map(|start| start.unix_nanos)
    }

    /// Moves out the tables that describe code. Besides each other, only events refer to them.
    pub(crate) fn take_code(&mut self) -> Self {
        use std::mem::take;
        Self {
            frames: take(&mut self.frames),
            frame_names: take(&mut self.frame_names),
            stacks: take(&mut self.stacks),
            bodies: take(&mut self.bodies),
            symbols: take(&mut self.symbols),
            source_files: take(&mut self.source_files),
            ..Self::default()
        }
    }

    /// The frames of a stack, innermost first.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(Some(stack), |&id| self[id].caller).map(|id| self[id].frame)
    }
}

/// Says which table each kind of id is an index of.
macro_rules! indexed {
    ($($id:ident => $table:ident: $row:ident,)*) => {
        $(impl Index<$id> for Definitions {
            type Output = $row;
            fn index(&self, id: $id) -> &$row {
                &self.$table[id.index()]
            }
        })*

        impl Definitions {
            pub(crate) fn row_counts(&self) -> RowCounts {
                let mut counts = RowCounts::default();
                $(counts[IdKind::$row] = self.$table.len();)*
                counts
            }
        }
    };
}

indexed! {
    StringId => strings: Text,
    ModuleId => modules: Module,
    FrameId => frames: Frame,
    StackId => stacks: Stack,
    ProcessId => processes: Process,
    ThreadId => threads: Thread,
    ResourceId => resources: Resource,
    HeapId => heaps: Heap,
}

rows! {
    /// How the recording was made. There is exactly one.
    pub struct Setup {
        1 source: Source,
        /// Absent for an import.
        2 access: Option<Access>,
        /// The recorded command, quoted for a shell, or the imported file's name.
        3 command: String,
        4 started_unix_seconds: Option<u64>,
        5 sampler: Sampler,
        /// The CPU time between two ticks of the sampling clock, until a `ClockChange`.
        6 period: Nanos,
        7 cpus: Option<u32>,
        8 kernel: String,
        9 architecture: String,
        10 dwell_version: String,
        /// Explicit sample weights count in units of ten to the minus this.
        11 weight_decimals: u32,
        /// Whether every wake-up made by a recorded thread has a `Wakeup` row.
        12 exact_wakeups: bool,
        /// Whether every system call has a `Syscall` row.
        13 exact_syscalls: bool,
        /// The mean bytes between recorded allocations: zero for all of them, and absent for none.
        14 heap_interval: Option<u64>,
        /// How many minor faults each `Fault` row of one stands for. Absent where faults were not recorded.
        15 minor_fault_period: Option<u64>,
        /// Whether an import says when threads ran and slept.
        16 has_imported_switches: bool,
        17 scope: Scope,
        /// Only this much of the end was kept.
        18 kept_length: Option<Nanos>,
        19 page_bytes: Option<u64>,
        /// What it took on this machine to start and stop a timer that is the next to expire.
        20 timer_cost: Option<Nanos>,
        /// How many perf events a new thread inherits.
        21 events_per_thread: u32,
        /// How many minor faults each `Touch` stands for. Absent where pages were not followed.
        22 touch_period: Option<u64>,
    }

    /// The wall-clock time at which the recording's own time is zero. It is known only after `Setup` is written.
    pub struct Start {
        1 unix_nanos: u64,
    }

    /// The file is one stretch of a longer recording, and counts time from the start of that.
    pub struct Segment {
        /// Random, and the same in all of the recording's segments.
        1 recording: u64,
        /// From 1.
        2 number: u64,
        3 start: Nanos,
    }

    /// What a module, process or thread is known by in all segments.
    pub struct Serial {
        1 number: u64,
    }

    /// From `time` on, the sampling clock has this period.
    pub struct ClockChange {
        1 time: Nanos,
        2 period: Nanos,
    }

    /// What the samples of a perf.data counted.
    pub struct SampledEvent {
        1 name: String,
        2 kind: EventKind,
        /// Whether the hardware named the instructions without skid.
        3 is_exact: bool,
        /// What each sample stands for, where that does not vary.
        4 period: Option<u64>,
    }

    /// The source of some hot code, as it was during the run. Its text is not kept.
    pub struct SourceFile {
        1 path: StringId,
        2 fingerprint: u64,
    }

    /// How the recording ended. A recording that was cut short has none.
    pub struct Outcome {
        1 end: Nanos,
        /// Both this and `signal` are absent when the command outlived the recording.
        2 exit_code: Option<u32>,
        3 signal: Option<u32>,
        /// This and the rest are the kernel's totals for the command and the children it waited for.
        4 user_time: Option<Nanos>,
        5 kernel_time: Option<Nanos>,
        6 peak_rss_bytes: Option<u64>,
        7 minor_faults: Option<u64>,
        8 major_faults: Option<u64>,
        9 voluntary_switches: Option<u64>,
        10 forced_switches: Option<u64>,
        11 disk_read_bytes: Option<u64>,
        12 disk_written_bytes: Option<u64>,
        /// dwell's own, up to `end`.
        13 recorder_cpu: Option<Nanos>,
        /// The most that dwell's rings took of one process's pages, and so of `peak_rss_bytes`.
        14 ring_bytes: Option<u64>,
        /// By system calls, on descriptors of all kinds.
        15 read_bytes: Option<u64>,
        16 written_bytes: Option<u64>,
        /// The command began as a copy of dwell, so a `peak_rss_bytes` up to this may be that copy's.
        17 least_peak_bytes: Option<u64>,
        /// The arrivals on a CPU at which the kernel had to start the thread's events and their timer.
        18 restarts: Option<u64>,
    }

    /// Something that the recorder could not do as asked, in words for the user.
    pub struct Notice {
        1 text: String,
        2 kind: NoticeKind,
    }

    /// Records that the kernel or the program dropped between two moments.
    pub struct Loss {
        1 kind: LossKind,
        2 start: Nanos,
        3 end: Nanos,
        4 count: u64,
    }

    pub struct Text {
        1 text: String,
    }

    /// A body of code: an executable, a library, the kernel.
    pub struct Module {
        1 kind: ModuleKind,
        2 path: String,
        /// In hexadecimal; empty where there is none.
        3 build_id: String,
        4 modified_unix_seconds: Option<u64>,
        /// The file could not be read, so its frames have offsets in it for addresses.
        5 has_offsets: bool,
        /// It is glibc 2.41 or later, whose condition variables have their futexes 8 bytes earlier.
        6 has_compact_conditions: bool,
    }

    /// A place in code. A caller's address lies inside its call instruction.
    ///
    /// A frame without an address is known by its name alone.
    pub struct Frame {
        1 module: Option<ModuleId>,
        2 address: Option<FileAddress>,
    }

    /// One function at a frame. A frame's rows are adjacent, and go outwards from the innermost inlined call.
    pub struct FrameName {
        1 frame: FrameId,
        2 function: StringId,
        3 file: Option<StringId>,
        4 line: Option<u32>,
        5 kind: FrameKind,
    }

    /// The machine code of a hot function, or of one part of it. There is a frame wherever its source line changes.
    pub struct Body {
        1 module: ModuleId,
        2 address: FileAddress,
        3 code: Vec<u8>,
    }

    /// A function or variable that a body refers to, or that a `DataAccess` lies in.
    pub struct Symbol {
        1 module: ModuleId,
        2 address: FileAddress,
        3 size: u64,
        4 name: StringId,
    }

    /// A frame on top of an earlier stack.
    pub struct Stack {
        1 caller: Option<StackId>,
        2 frame: FrameId,
        3 ending: Ending,
    }

    pub struct Process {
        1 pid: Pid,
        2 parent: Option<ProcessId>,
    }

    /// What a process runs from `time` on: its parent's program after a fork, a new one after an exec.
    pub struct Program {
        1 process: ProcessId,
        2 time: Nanos,
        3 name: StringId,
        4 executed: bool,
        /// Absent when the process ended before it could be read.
        5 command_line: Option<StringId>,
    }

    pub struct Thread {
        1 process: ProcessId,
        2 tid: Tid,
        3 start: Nanos,
        4 creator: Option<ThreadId>,
    }

    pub struct ThreadName {
        1 thread: ThreadId,
        2 time: Nanos,
        3 name: StringId,
    }

    /// A thread's totals at its end or the recording's, beside the scheduler's own figure.
    pub struct Account {
        1 thread: ThreadId,
        /// Absent for a thread that outlived the recording.
        2 exit: Option<Nanos>,
        /// Time on a CPU by the switch records. At the `basic` level it is the scheduler's, and `exit` is when it was found gone.
        3 running: Nanos,
        /// How often it got a CPU.
        4 arrivals: u64,
        /// `running` and `arrivals` when the scheduler's figure was last read.
        5 checked_running: Nanos,
        6 checked_arrivals: u64,
        /// The scheduler's figure at that moment; absent if it was never read.
        7 scheduler_running: Option<Nanos>,
        /// How far that figure may lag: it advances once a kernel tick while the thread runs.
        8 scheduler_lag: Nanos,
        /// At the `basic` level: how the kernel's ticks divide its CPU time, as last read.
        9 user_time: Nanos,
        10 kernel_time: Nanos,
    }

    /// A thread that was still being dismantled after its last record.
    pub struct Teardown {
        1 thread: ThreadId,
        /// When it was last seen at it.
        2 last_seen: Nanos,
        /// When it was first seen to be done.
        3 done_by: Nanos,
        /// The scheduler's figure for its whole life, when last read.
        4 scheduler_running: Nanos,
        /// Whether it was done by then, so that the figure lacks nothing.
        5 is_final: bool,
    }

    /// A counter's final value for one thread, or for the whole tree.
    pub struct Count {
        1 thread: Option<ThreadId>,
        2 counter: Counter,
        3 value: u64,
        /// A multiplexed counter counted for only `counting` out of `enabled`.
        4 enabled: Nanos,
        5 counting: Nanos,
    }

    /// How often the instruction at which a function, or one copy of it, begins was reached in the whole run.
    pub struct CallCount {
        1 function: StringId,
        2 calls: u64,
    }

    /// Something that threads wait for.
    pub struct Resource {
        1 kind: ResourceKind,
        /// Whose memory a futex or address-space lock is in.
        2 process: Option<ProcessId>,
        3 address: Option<RuntimeAddress>,
        4 name: Option<StringId>,
    }

    /// What a resource turned out to be: the variable that a futex lies in, a socket's far address, or what a set of
    /// descriptors is for. A set that a listener joins later gets a second row, which holds.
    pub struct ResourceName {
        1 resource: ResourceId,
        2 symbol: StringId,
        3 offset: u64,
        4 duty: Duty,
    }

    /// Where among a module's variables a futex lies, so that it can be named later.
    pub struct ResourcePlace {
        1 resource: ResourceId,
        2 module: ModuleId,
        3 address: FileAddress,
    }

    /// A process that held the far end of a channel, and so could end a wait on it.
    pub struct Endpoint {
        1 resource: ResourceId,
        2 process: ProcessId,
        /// When it was first seen to. Children born later may have inherited the end.
        3 time: Nanos,
    }

    /// The heap of one program in one process, from when the agent started in it until its exit or exec.
    pub struct Heap {
        1 process: ProcessId,
        2 start: Nanos,
        /// Its first blocks are its parent's, and have no numbers here.
        3 is_forked: bool,
        /// The library whose `malloc` served it.
        4 allocator: Option<ModuleId>,
        5 blind_spot: BlindSpot,
    }

    /// A regular file that the program used, as it was at the end.
    pub struct UsedFile {
        1 file: ResourceId,
        2 size: u64,
        3 modified_unix_nanos: i64,
        /// Whether that time lies within the run.
        4 was_written: bool,
    }

    /// A section or an archive member in which there was a fault.
    pub struct FilePart {
        1 file: ResourceId,
        2 offset: u64,
        3 size: u64,
        4 name: StringId,
    }

    /// Bytes of a file that were evicted before the run, and were in the page cache after it.
    pub struct LoadedRange {
        1 file: ResourceId,
        2 offset: u64,
        3 size: u64,
    }
}

choices! {
    pub enum Source { Other = 0, Live = 1, Folded = 2, PerfData = 3 }

    /// What a live recording is of.
    pub enum Scope {
        Command = 0,
        /// Processes that were running already.
        Attached = 1,
        Machine = 2,
    }

    pub enum EventKind {
        Other = 0,
        /// Its weights are nanoseconds on a CPU.
        Clock = 1,
        Cycles = 2,
    }

    pub enum Access { Basic = 0, User = 1, Full = 2 }

    /// What triggers a CPU sample.
    pub enum Sampler {
        /// There are no samples, or they bring their own weights.
        None = 0,
        Clock = 1,
        /// `Tick` rows say how much time the samples stand for.
        Cycles = 2,
    }

    /// What a frame's name stands for.
    pub enum FrameKind {
        /// Only in older files. The reader replaces it.
        Unstated = 0,
        Function = 1,
        /// A function without a symbol, called by its module and its address.
        Address = 2,
        /// No function, but a word for what is not known or is not the program's, such as `[unknown]`.
        Placeholder = 3,
    }

    pub enum NoticeKind {
        /// Only in older files. The reader replaces it.
        Unstated = 0,
        Other = 1,
        /// Some files' code has no names, which `dwell symbolize` may add.
        NoNames = 2,
        /// The kernel's has none, and perhaps some files' neither.
        NoKernelNames = 3,
        /// Of the segments that were read, or could not be.
        Segments = 4,
    }

    /// What a socket or a set of descriptors is waited on for.
    pub enum Duty {
        Other = 0,
        /// A set with a listening socket, which may have connections too.
        Listening = 1,
        /// A set of several sockets.
        Multiplexing = 2,
        /// A set with a signalfd and no socket.
        Signals = 3,
        /// A TCP connection that a client made.
        Accepted = 4,
        /// One that the program made.
        Outgoing = 5,
        /// A listening socket, or a set for `poll` or `select` whose sockets all listen.
        Accepting = 6,
    }

    pub enum LossKind {
        /// Switches, wake-ups, and the births, deaths and mappings of threads.
        Scheduling = 0,
        Samples = 1,
        Syscalls = 2,
        Marks = 3,
        Heap = 4,
        /// Page faults, and the mappings that say what they were in.
        Faults = 5,
        /// All but the scheduling records, marks and heap calls, since the user had paused the recording.
        Paused = 6,
    }

    /// What a program allocates without the agent seeing it.
    pub enum BlindSpot {
        None = 0,
        /// Everything: the executable defines `malloc` itself.
        OwnMalloc = 1,
        /// What goes to an allocator that is linked in under other names.
        LinkedAllocator = 2,
        /// Go's own heap.
        Go = 3,
    }

    pub enum ModuleKind {
        Unknown = 0,
        File = 1,
        Kernel = 2,
        Vdso = 3,
        Anonymous = 4,
        /// One of dwell's own libraries in the program. Its only frame is `[overhead]`.
        Agent = 5,
        /// A source file that an interpreter runs. Its frames' addresses only tell them apart.
        Script = 6,
    }

    /// Why a stack ends where it does.
    pub enum Ending {
        /// The source does not say, as in an import.
        Unstated = 0,
        /// It reached the thread's entry by the unwind tables alone.
        Entry = 1,
        /// It reached the entry with memory read just after the sample.
        EntryFromLiveMemory = 2,
        /// It reached the entry, and a frame was found by searching the stack.
        EntryBySearch = 3,
        OutOfStackCopy = 4,
        NoUnwindInfo = 5,
        UnknownCode = 6,
        BadFrame = 7,
        TooDeep = 8,
        /// A script's frames could not be read while they were still those of the sample.
        ScriptMovedOn = 9,
    }

    pub enum Counter {
        Other = 0,
        MinorFaults = 1,
        MajorFaults = 2,
        Cycles = 3,
        Instructions = 4,
        Branches = 5,
        BranchMisses = 6,
        CacheMisses = 7,
    }

    pub enum ResourceKind {
        Other = 0,
        Futex = 1,
        Pipe = 2,
        Socket = 3,
        EventFd = 4,
        File = 5,
        Terminal = 6,
        /// The descriptors of one `poll`, `select` or `epoll_wait`.
        DescriptorSet = 7,
        AddressSpaceLock = 8,
        /// Named by the kernel function that waits.
        KernelObject = 9,
    }
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Basic => "basic",
            Self::User => "user",
            Self::Full => "full",
        }
    }
}

impl Duty {
    /// Whether a wait on it ends when a client connects.
    pub fn listens(self) -> bool {
        matches!(self, Self::Listening | Self::Accepting)
    }
}

impl Ending {
    /// Whether outer frames are known to be missing.
    pub fn is_cut(self) -> bool {
        !matches!(
            self,
            Self::Unstated | Self::Entry | Self::EntryFromLiveMemory | Self::EntryBySearch
        )
    }
}

impl Loss {
    /// Whether it stands for segments that could not be read, and so for records of every kind.
    pub fn is_of_segments(&self) -> bool {
        self.kind == LossKind::Scheduling && self.count == 0
    }
}

impl Notice {
    pub fn new(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { text: text.into(), kind }
    }

    pub fn other(text: impl Into<String>) -> Self {
        Self::new(NoticeKind::Other, text)
    }
}

impl Outcome {
    /// Whether `peak_rss_bytes` says only that the command's peak was no higher.
    pub fn is_peak_an_upper_bound(&self) -> bool {
        self.peak_rss_bytes.zip(self.least_peak_bytes).is_some_and(|(peak, least)| peak <= least)
    }
}

impl Setup {
    /// A recording that does not say has pages of 4 KiB.
    pub fn page_size(&self) -> u64 {
        self.page_bytes.filter(|bytes| bytes.is_power_of_two()).unwrap_or(4096)
    }
}
