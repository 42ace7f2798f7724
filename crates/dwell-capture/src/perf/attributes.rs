//! The description of each event that dwell opens. `record` parses exactly these layouts.

use perf_event_open_sys::bindings::*;

use crate::arch;

const IDENTIFIED: u64 = (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME) as u64;
const NO_SKID: u64 = 2;
/// The kernel adapts the period to this rate, starting from every wake-up.
const WAKER_STACKS_PER_SECOND: u64 = 250;

/// An event's type and configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) kind: u32,
    pub(crate) config: u64,
}

impl Source {
    pub(crate) const CLOCK: Self = Self::software(PERF_COUNT_SW_CPU_CLOCK);

    pub(crate) const MAJOR_FAULTS: Self = Self::software(PERF_COUNT_SW_PAGE_FAULTS_MAJ);
    pub(crate) const MINOR_FAULTS: Self = Self::software(PERF_COUNT_SW_PAGE_FAULTS_MIN);

    pub(crate) const fn software(config: u32) -> Self {
        Self { kind: PERF_TYPE_SOFTWARE, config: config as u64 }
    }

    pub(crate) const fn tracepoint(id: u64) -> Self {
        Self { kind: PERF_TYPE_TRACEPOINT, config: id }
    }
}

fn inherited(source: Source, with_kernel: bool) -> perf_event_attr {
    let mut attributes =
        perf_event_attr { type_: source.kind, config: source.config, ..Default::default() };
    attributes.set_inherit(1);
    attributes.set_exclude_kernel((!with_kernel).into());
    attributes.set_exclude_hv(1);
    // Counting in a guest needs privileges on some processors, and this is what perf does by default.
    attributes.set_exclude_guest(1);
    attributes.set_use_clockid(1);
    attributes.clockid = libc::CLOCK_MONOTONIC;
    attributes.read_format = PERF_FORMAT_LOST.into();
    attributes
}

/// Switches, births, exits, names and executable mappings.
pub(crate) fn scheduling() -> perf_event_attr {
    let mut attributes = inherited(Source::software(PERF_COUNT_SW_DUMMY), false);
    attributes.sample_type = (PERF_SAMPLE_TID | PERF_SAMPLE_TIME).into();
    attributes.set_sample_id_all(1);
    attributes.set_context_switch(1);
    attributes.set_task(1);
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    attributes.set_build_id(1);
    attributes
}

/// A record of the thread and the time once every `period`.
pub(crate) fn ticks(source: Source, period: u64, with_kernel: bool) -> perf_event_attr {
    let mut attributes = inherited(source, with_kernel);
    attributes.sample_type = IDENTIFIED;
    attributes.__bindgen_anon_1.sample_period = period;
    attributes
}

/// The same about `frequency` times a second, with the number of events that each record stands for.
pub(crate) fn at_frequency(source: Source, frequency: u64, with_kernel: bool) -> perf_event_attr {
    let mut attributes = ticks(source, 0, with_kernel);
    attributes.sample_type |= u64::from(PERF_SAMPLE_PERIOD);
    attributes.set_freq(1);
    attributes.__bindgen_anon_1.sample_freq = frequency;
    attributes
}

/// The exact user instruction once every `period`, on hardware that can tell. It has no stack: the registers
/// that come with such an address are of a later moment, and would unwind wrongly.
pub(crate) fn pinpoints(source: Source, period: u64) -> perf_event_attr {
    let mut attributes = ticks(source, period, false);
    attributes.sample_type |= u64::from(PERF_SAMPLE_IP);
    attributes.set_precise_ip(NO_SKID);
    attributes
}

/// Adds the kernel's stack, the user registers and a copy of the user stack.
pub(crate) fn with_stacks(mut attributes: perf_event_attr, copy_size: u32) -> perf_event_attr {
    attributes.sample_type |=
        u64::from(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
    attributes.set_exclude_callchain_user(1);
    attributes.set_exclude_callchain_kernel(attributes.exclude_kernel());
    attributes.sample_regs_user = arch::SAMPLED_REGISTER_MASK;
    attributes.sample_stack_user = copy_size;
    attributes
}

/// Its address once in `period` faults, with the user stack, or without a `copy_size` only its top's registers.
pub(crate) fn faults(
    source: Source,
    period: u64,
    with_kernel: bool,
    copy_size: Option<u32>,
) -> perf_event_attr {
    let mut attributes = ticks(source, period, with_kernel);
    attributes.sample_type |= u64::from(PERF_SAMPLE_ADDR | PERF_SAMPLE_REGS_USER);
    attributes.sample_regs_user = arch::POSITION_REGISTER_MASK;
    if let Some(copy_size) = copy_size {
        attributes.sample_type |= u64::from(PERF_SAMPLE_STACK_USER);
        (attributes.sample_regs_user, attributes.sample_stack_user) =
            (arch::SAMPLED_REGISTER_MASK, copy_size);
    }
    attributes
}

/// The time, the call's number and the stack pointer whenever one thread comes to the system call at `address`.
pub(crate) fn breakpoint(address: u64) -> perf_event_attr {
    let mut attributes = ticks(Source { kind: PERF_TYPE_BREAKPOINT, config: 0 }, 1, false);
    attributes.set_inherit(0);
    attributes.sample_type = (PERF_SAMPLE_TIME | PERF_SAMPLE_REGS_USER).into();
    attributes.sample_regs_user = arch::CALL_REGISTER_MASK;
    attributes.bp_type = HW_BREAKPOINT_X;
    attributes.__bindgen_anon_3.bp_addr = address;
    attributes.__bindgen_anon_4.bp_len = size_of::<usize>() as u64;
    in_reserve(attributes)
}

/// It does not count until it is enabled.
pub(crate) fn in_reserve(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.set_disabled(1);
    attributes
}

/// Adds every new mapping, which says what later faults are in.
pub(crate) fn with_data_mappings(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.set_sample_id_all(1);
    attributes.set_mmap_data(1);
    attributes.set_mmap2(1);
    attributes
}

pub(crate) fn every_hit(tracepoint: u64) -> perf_event_attr {
    let mut attributes = ticks(Source::tracepoint(tracepoint), 1, true);
    attributes.sample_type |= u64::from(PERF_SAMPLE_RAW);
    attributes
}

pub(crate) fn some_hits(tracepoint: u64) -> perf_event_attr {
    let mut attributes = every_hit(tracepoint);
    attributes.set_freq(1);
    attributes.__bindgen_anon_1.sample_freq = WAKER_STACKS_PER_SECOND;
    attributes
}

/// A counter that writes each thread's final value as the thread exits.
pub(crate) fn counter(source: Source, with_kernel: bool) -> perf_event_attr {
    let mut attributes = inherited(source, with_kernel);
    attributes.set_inherit_stat(1);
    attributes.read_format =
        (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING).into();
    attributes
}

/// At a switch the kernel swaps the events of related threads, and swaps their counts back in the order of its lists.
/// A child's list begins with the pinned events, by CPU. So these pair up if the first thread's begins with them too.
pub(crate) fn listed_first(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.set_pinned(1);
    attributes
}

/// A counter without a ring, whose total over all descendants is read from its descriptor.
pub(crate) fn total(source: Source, with_kernel: bool) -> perf_event_attr {
    let mut attributes = counter(source, with_kernel);
    attributes.set_inherit_stat(0);
    attributes
}

/// Keeps each thread's copy of the event with that thread, which needs Linux 6.12. Otherwise the kernel swaps the
/// copies of related threads at a switch, and takes a uprobe out of a process whose copies all name exited threads.
pub(crate) fn unswapped(mut attributes: perf_event_attr) -> perf_event_attr {
    attributes.sample_type |= u64::from(PERF_SAMPLE_READ | PERF_SAMPLE_TID);
    attributes
}

/// The same as `total`, for only the programs that descendants execute.
pub(crate) fn total_of_programs(source: Source) -> perf_event_attr {
    let mut attributes = total(source, false);
    attributes.set_disabled(1);
    attributes.set_enable_on_exec(1);
    attributes
}

/// An event that is not inherited. Without one, the kernel may swap the first thread's counters with a
/// child's at a switch, and pair them up wrongly as it does. It makes each such switch several times dearer.
pub(crate) fn anchor() -> perf_event_attr {
    let mut attributes = inherited(Source::software(PERF_COUNT_SW_DUMMY), false);
    attributes.set_inherit(0);
    attributes
}

/// Wakes a `poll` on the ring each time this many bytes have been written.
pub(crate) fn waking_after(mut attributes: perf_event_attr, bytes: usize) -> perf_event_attr {
    attributes.set_watermark(1);
    attributes.__bindgen_anon_2.wakeup_watermark = bytes as u32;
    attributes
}

/// The same event without what older kernels refuse, newest feature first: loss counts need Linux 6.0,
/// and build ids 5.12.
pub(crate) fn for_older_kernel(mut attributes: perf_event_attr) -> Option<perf_event_attr> {
    if attributes.read_format & u64::from(PERF_FORMAT_LOST) != 0 {
        attributes.read_format &= !u64::from(PERF_FORMAT_LOST);
    } else if attributes.build_id() != 0 {
        attributes.set_build_id(0);
    } else {
        return None;
    }
    Some(attributes)
}
