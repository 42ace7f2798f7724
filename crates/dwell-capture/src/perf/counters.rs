//! The counters of `dwell stat`, and the exact count of minor faults beside their samples.
//!
//! Each event has a ring of its own: exiting threads write their totals from any CPU, and the kernel
//! serialises those writes only for one event at a time.

use dwell_format::{Counter, LossKind, Pid};
use perf_event_open_sys::bindings::*;

use super::attributes::{self, Source};
use super::pmu::CoreKind;
use super::record::Role;
use super::streams::Stream;

const RING_SIZE: usize = 32 << 10;
const SOFTWARE: [(Counter, u32); 2] = [
    (Counter::MinorFaults, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    (Counter::MajorFaults, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
];
const HARDWARE: [(Counter, u32); 5] = [
    (Counter::Cycles, PERF_COUNT_HW_CPU_CYCLES),
    (Counter::Instructions, PERF_COUNT_HW_INSTRUCTIONS),
    (Counter::Branches, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    (Counter::BranchMisses, PERF_COUNT_HW_BRANCH_MISSES),
    (Counter::CacheMisses, PERF_COUNT_HW_CACHE_MISSES),
];

/// Opens the counters that the machine has on every CPU. The others stay absent, never zero.
pub(crate) fn open(
    process: Pid,
    cores: &[CoreKind],
    with_kernel: bool,
    is_wanted: impl Fn(Counter) -> bool,
) -> Vec<Stream> {
    let open_one = |attributes, role, cpu| {
        Stream::open(&[(attributes, role)], process, cpu, RING_SIZE, LossKind::Faults)
            .ok()
            .flatten()
    };
    let on_every_cpu = |counter, source_on: &dyn Fn(&CoreKind) -> Source| -> Option<Vec<Stream>> {
        is_wanted(counter).then_some(())?;
        let cpus =
            cores.iter().flat_map(|core| core.cpus.iter().map(move |&cpu| (source_on(core), cpu)));
        cpus.map(|(source, cpu)| {
            open_one(attributes::counter(source, with_kernel), Role::Counter(counter), cpu)
        })
        .collect()
    };
    let software =
        SOFTWARE.map(|(counter, config)| on_every_cpu(counter, &|_| Source::software(config)));
    let hardware =
        HARDWARE.map(|(counter, config)| on_every_cpu(counter, &|core| core.source(config)));
    let first_cpu = cores.first().and_then(|core| core.cpus.first());
    let anchor = first_cpu.and_then(|&cpu| open_one(attributes::anchor(), Role::Scheduling, cpu));
    software.into_iter().chain(hardware).flatten().flatten().chain(anchor).collect()
}
