//! The functions in which runtimes collect garbage.

use crate::symbols::Function;

pub(crate) const JVM: &str = "libjvm.so";

/// How the names of the JVM's operations begin that stop all threads for a collector.
const JVM_OPERATIONS: [&str; 8] = [
    "VM_G1",
    "VM_Gen",
    "VM_Serial",
    "VM_Parallel",
    "VM_CollectFor",
    "VM_Z",
    "VM_X",
    "VM_Shenandoah",
];

/// Some of those operations leave no frame of their own. A concurrent collector stops a thread that allocates too fast.
const PAUSES: [&str; 9] = [
    "ShenandoahPacer::pace_for_alloc",
    "ZPageAllocator::alloc_page_stall",
    "G1CollectedHeap::do_collection_pause_at_safepoint",
    "G1CollectedHeap::do_full_collection",
    "G1ConcurrentMark::remark",
    "G1ConcurrentMark::cleanup",
    "v8::internal::Heap::CollectGarbage",
    "v8::internal::Heap::PerformGarbageCollection",
    "[garbage collection]",
];

/// The threads that work for a collector, during its pauses or beside the program.
const JVM_HELPERS: [&str; 3] = ["GangWorker::run", "WorkerThread::run", "ConcurrentGCThread::run"];
const V8_HELPERS: [&str; 4] =
    ["Scavenger", "MarkCompact", "ConcurrentMarking", "IncrementalMarking"];

/// Whether the program's code stands still while a thread is in this function.
pub(crate) fn pauses(function: &Function) -> bool {
    let name = function.name.as_str();
    let is_operation =
        || name.ends_with("::doit") && JVM_OPERATIONS.iter().any(|it| name.starts_with(it));
    PAUSES.contains(&name) || function.module.as_deref() == Some(JVM) && is_operation()
}

pub(crate) fn collects(function: &Function) -> bool {
    let in_v8 = function.name.strip_prefix("v8::internal::");
    pauses(function)
        || function.module.as_deref() == Some(JVM) && JVM_HELPERS.contains(&function.name.as_str())
        || in_v8.is_some_and(|name| V8_HELPERS.iter().any(|it| name.starts_with(it)))
}

/// Whether a thread waits here for the JVM to do what it has asked for, which is mostly a collection.
pub(crate) fn awaits(function: &Function) -> bool {
    function.name == "VMThread::execute"
}
