//! What happened, and when.
//!
//! Within a table, one thread's rows are in time order. The number before each table and field is its
//! id in the file: never reuse one.

use super::ids::{FrameId, HeapId, ModuleId, ProcessId, ResourceId, StackId, StringId, ThreadId};
use super::units::{FileAddress, Nanos, RuntimeAddress};
use crate::file::column::choices;
use crate::file::table::{rows, tables};

tables! {
    pub struct Events {
        1 samples: Sample,
        2 ticks: Tick,
        3 switches: Switch,
        4 waits: Wait,
        5 delays: Delay,
        6 wakeups: Wakeup,
        7 waker_stacks: WakerStack,
        8 holders: Holder,
        9 syscalls: Syscall,
        /// Each live thread's last switch before this chunk, so that reading can start here.
        10 carried_switches: Switch,
        /// The waits that belong to `carried_switches`.
        11 carried_waits: Wait,
        12 marks: Mark,
        13 memory_levels: MemoryLevel,
        14 heap_levels: HeapLevel,
        15 faults: Fault,
        16 io_counts: IoCount,
        17 transfers: Transfer,
        18 data_accesses: DataAccess,
        19 exact_samples: ExactSample,
        /// Beside `carried_switches`: the beginnings of the open phases, and each live process's last level.
        20 carried_marks: Mark,
        21 carried_memory_levels: MemoryLevel,
        22 touches: Touch,
        23 releases: Release,
        24 scheduler_readings: SchedulerReading,
        /// Beside `carried_switches`: each live heap's last level, and those with its most bytes and its most blocks.
        25 carried_heap_levels: HeapLevel,
        26 visits: Visit,
    }
}

rows! {
    /// A stack seen on a CPU. An import may know neither its time nor its thread.
    pub struct Sample {
        1 time: Option<Nanos>,
        2 thread: Option<ThreadId>,
        3 stack: StackId,
        /// Absent when the thread's time on a CPU gives the weight.
        4 weight: Option<u64>,
        /// For a sample in a system call on a descriptor: what that named just afterwards.
        5 resource: Option<ResourceId>,
        /// Its position among the recording's `sampled_events`, if there are any.
        6 event: u32,
    }

    /// An instruction that the hardware itself named, without skid. These are apart from the samples with stacks.
    pub struct ExactSample {
        1 time: Nanos,
        2 thread: ThreadId,
        3 frame: FrameId,
    }

    /// The memory that an instruction just before a sample used, worked out from the sample's registers.
    pub struct DataAccess {
        1 time: Nanos,
        2 thread: ThreadId,
        3 module: ModuleId,
        4 instruction: FileAddress,
        5 address: RuntimeAddress,
        /// The instruction had replaced its own pointer, so this is where it goes next.
        6 is_next: bool,
        7 memory: MemoryKind,
        8 file: Option<ResourceId>,
        /// The module whose variables it is among.
        9 owner: Option<ModuleId>,
        /// `address` minus this is the offset in `file`, or the address in `owner`.
        10 bias: u64,
        11 kind: AccessKind,
        /// The largest power of two that divides the step by which its loop moves the address. Zero without one.
        12 stride: u64,
    }

    /// A tick of the CPU clock, beside samples that a hardware counter triggers.
    pub struct Tick {
        1 time: Nanos,
        2 thread: ThreadId,
    }

    /// A thread's state from `time` until its next switch.
    pub struct Switch {
        1 time: Nanos,
        2 thread: ThreadId,
        3 state: State,
        4 cpu: u32,
    }

    /// At the `basic` level, which has no switch records: what `/proc` or the timer library said of a thread.
    ///
    /// Of a series that found it in one sleep, or in one turn on a CPU, only the first and the last are kept. A chunk's readings
    /// come after its switches, which then only say in what state a thread was first or last found.
    pub struct SchedulerReading {
        1 time: Nanos,
        2 thread: ThreadId,
        3 found: ReadState,
        /// These three are the growth of its `schedstat` since its last row. That lags by up to a kernel tick while it is awake.
        4 ran: Nanos,
        5 waited: Nanos,
        6 arrivals: u64,
        /// Its voluntary switches since the last row that has them, or since its start.
        7 sleeps: Option<u64>,
        8 cpu: u32,
    }

    /// What a sleeping thread was seen to be waiting in.
    pub struct Wait {
        /// The time of the switch that began the sleep, or of the first reading that found it.
        1 time: Nanos,
        2 thread: ThreadId,
        3 stack: StackId,
        4 cause: Cause,
        /// Absent outside a system call.
        5 call: Option<StringId>,
        6 resource: Option<ResourceId>,
        /// The thread whose end it awaits.
        7 target: Option<ThreadId>,
        /// How long after `time` it would give up.
        8 timeout: Option<Nanos>,
        /// The lock that a thread parked on a futex of its own seems to be queued for.
        9 parked_for: Option<ResourceId>,
        /// In place of `timeout`, where the call names a moment and `time` is that of a reading.
        10 deadline: Option<Nanos>,
    }

    /// A thread made the system call that it had been seen to wait for input in, whether or not it then slept.
    pub struct Visit {
        1 time: Nanos,
        2 thread: ThreadId,
        /// That of the sleep that was seen.
        3 stack: StackId,
        /// It was watched from then on, and did not make the call in between.
        4 since: Nanos,
    }

    /// The scheduler's total of a thread's waits for a CPU after wake-ups, from `since` to `time`.
    pub struct Delay {
        1 time: Nanos,
        2 thread: ThreadId,
        3 since: Nanos,
        4 waited: Nanos,
    }

    /// The moment at which a thread was made runnable.
    pub struct Wakeup {
        1 time: Nanos,
        2 thread: ThreadId,
        /// Absent when it was an interrupt or a thread that is not recorded.
        3 waker: Option<ThreadId>,
        4 by_interrupt: bool,
    }

    /// A sample of the stacks that wake other threads.
    pub struct WakerStack {
        1 time: Nanos,
        2 waker: ThreadId,
        3 woken: ThreadId,
        4 stack: StackId,
    }

    /// The owner that a lock named while a thread waited for it.
    pub struct Holder {
        1 time: Nanos,
        2 resource: ResourceId,
        3 thread: ThreadId,
    }

    /// One system call, from its entry at `time`.
    pub struct Syscall {
        1 time: Nanos,
        2 thread: ThreadId,
        3 call: StringId,
        /// Absent when it had not returned by the end of the thread or the recording.
        4 duration: Option<Nanos>,
        5 error: Option<u32>,
        /// For a call whose purpose is to wake a thread: whether it did.
        6 woke: Option<bool>,
    }

    /// What the program said of itself.
    pub struct Mark {
        1 time: Nanos,
        2 thread: ThreadId,
        3 kind: MarkKind,
        4 name: Option<StringId>,
        /// A counter's, the nanoseconds of a `Whole`, or a request's id.
        5 value: i64,
    }

    /// A process's memory in bytes, until its next row. dwell's own buffers in it are left out.
    pub struct MemoryLevel {
        1 time: Nanos,
        2 process: ProcessId,
        /// These three are resident.
        3 anonymous: u64,
        4 file: u64,
        5 shared: u64,
        /// The kernel's high-water mark of their sum since the last exec.
        6 peak_resident: u64,
        7 address_space: u64,
        /// The part of the address space that `brk` made, where that could be read.
        8 brk: Option<u64>,
        /// The part of the address space that is private and may be written, apart from the first stack.
        9 writable: u64,
    }

    /// A sampled minor fault, whose page is followed until it leaves.
    pub struct Touch {
        1 time: Nanos,
        2 thread: ThreadId,
        3 stack: StackId,
        /// The address, divided by the size of a page.
        4 page: u64,
        5 memory: MemoryKind,
    }

    /// The page of a `Touch` was no longer resident at its address.
    pub struct Release {
        1 time: Nanos,
        2 process: ProcessId,
        3 page: u64,
    }

    /// A heap's live blocks, until its next row. In a sampled heap these are estimates.
    pub struct HeapLevel {
        1 time: Nanos,
        2 heap: HeapId,
        3 live_bytes: u64,
        4 live_blocks: u64,
        /// The most live bytes since its last row.
        5 peak_bytes: u64,
        /// Since its start.
        6 allocations: u64,
    }

    /// A page fault, at the moment when it had been served.
    pub struct Fault {
        1 time: Nanos,
        2 thread: ThreadId,
        3 stack: StackId,
        4 is_major: bool,
        5 memory: MemoryKind,
        6 file: Option<ResourceId>,
        /// Of the page in the file.
        7 offset: u64,
    }

    /// The bytes that the kernel counted for a thread from `since` to `time`.
    pub struct IoCount {
        1 time: Nanos,
        2 thread: ThreadId,
        3 since: Nanos,
        /// These two passed through system calls, on any kind of descriptor.
        4 read: u64,
        5 written: u64,
        6 disk_read: u64,
        /// Counted when a page is dirtied, and not when it reaches the disk.
        7 disk_written: u64,
        /// The calls that `read` and `written` passed through. Older recordings lack them.
        8 reads: Option<u64>,
        9 writes: Option<u64>,
    }

    /// The part of a process's bytes, up to `time`, that is inferred to have been of one file.
    pub struct Transfer {
        1 time: Nanos,
        2 thread: ThreadId,
        3 file: ResourceId,
        4 offset: Option<u64>,
        5 bytes: u64,
        6 is_write: bool,
    }
}

choices! {
    pub enum AccessKind { Load = 0, Store = 1, Atomic = 2 }

    pub enum MemoryKind {
        Anonymous = 0,
        File = 1,
        /// The area that `brk` moves.
        Heap = 2,
        Stack = 3,
        /// Anonymous, and shared between processes.
        Shared = 4,
    }

    pub enum MarkKind {
        Instant = 0,
        Begin = 1,
        /// Of the thread's innermost phase that `Begin` opened.
        End = 2,
        Counter = 3,
        /// Of a phase that lasts until the process ends.
        BeginProcess = 4,
        /// Marks were dropped here, so the thread's open phases may have ended.
        Gap = 5,
        /// A `Begin` and its `End`, with no mark between them.
        Whole = 6,
        /// Like `End`, for a phase that ended at some later time which is lost.
        LostEnd = 7,
        /// These two may be on different threads of a process. `value` is the request's id.
        BeginRequest = 8,
        EndRequest = 9,
        /// The thread works on that request between these two, as in one poll of a task.
        EnterRequest = 10,
        ExitRequest = 11,
    }

    pub enum State {
        /// The thread lives on but cannot be watched, as after it executes a set-id program.
        Unknown = 0,
        Running = 1,
        Runnable = 2,
        Blocked = 3,
        Exited = 4,
    }

    /// How a reading found a thread.
    pub enum ReadState {
        /// On a CPU, or waiting for one.
        Awake = 0,
        Asleep = 1,
        /// It gave its own running time as it ended. That does not lag, but its waiting time is an old one.
        Ending = 2,
        /// It has ended, and its totals are final.
        Zombie = 3,
        /// These two have no totals.
        Gone = 4,
        /// After `Ending`, with no exec since.
        GoneAsAnnounced = 5,
    }

    /// Why a thread sleeps.
    pub enum Cause {
        Unknown = 0,
        /// A futex that is none of the kinds below.
        Futex = 1,
        Mutex = 2,
        RwLock = 3,
        Condition = 4,
        Join = 5,
        Pipe = 6,
        EventFd = 7,
        Socket = 8,
        Poll = 9,
        ChildExit = 10,
        /// The parent of a `vfork`, until the child executes or exits.
        ChildExec = 11,
        Timer = 12,
        Disk = 13,
        PageFault = 14,
        KernelLock = 15,
        FileLock = 16,
        Terminal = 17,
        Signal = 18,
        /// Stopped by job control or a debugger.
        Stopped = 19,
        /// Inside the kernel for a reason that is none of the others.
        Kernel = 20,
        /// For the recorder to read what the agent has written.
        Overhead = 21,
    }
}
