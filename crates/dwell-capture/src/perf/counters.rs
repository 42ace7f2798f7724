//! The counters of `dwell stat`.
//!
//! Each counter has a ring of its own: exiting threads write their totals from any CPU, and the kernel
//! serialises those writes only for one event at a time.

use dwell_format::{Counter, LossKind, Pid};
use perf_event_open_sys::bindings::*;

use super::attributes::{self, Source};
use super::pmu::CoreKind;
use super::record::Role;
use super::streams::Stream;

const RING_SIZE: usize = 64 << 10;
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

/// Opens the counters that the machine has on every kind of core. The others stay absent, never zero.
pub(crate) fn open(process: Pid, cores: &[CoreKind], with_kernel: bool) -> Vec<Stream> {
    let software = SOFTWARE.map(|(counter, config)| (counter, vec![Source::software(config)]));
    let hardware = HARDWARE
        .map(|(counter, config)| (counter, cores.iter().map(|core| core.source(config)).collect()));
    let open_all = |(counter, sources): (Counter, Vec<Source>)| -> Option<Vec<Stream>> {
        let open_one = |source| {
            let events = [
                (attributes::ring_owner(), Role::Scheduling),
                (attributes::counter(source, with_kernel), Role::Counter(counter)),
            ];
            Stream::open(&events, process, None, RING_SIZE, LossKind::Samples).ok().flatten()
        };
        sources.into_iter().map(open_one).collect()
    };
    software.into_iter().chain(hardware).filter_map(open_all).flatten().collect()
}
