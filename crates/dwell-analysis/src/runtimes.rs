//! The libraries that spread a program's work over threads, and the functions in which their threads only wait.

/// What a thread is doing while one of these functions is among its innermost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Looking for work or giving way. Such a function never runs the program's code.
    Spinning,
    /// A call that returns at once if it is told not to wait. Only a long streak of them is polling.
    Asking,
    /// Waiting until the rest of its team has come as far.
    Barrier,
}

struct Runtime {
    /// Shared libraries, by their names up to `.so`. These are mostly stripped, so their loops are found in the code.
    modules: &'static [&'static str],
    /// The crates or namespaces under which it is compiled into a program.
    namespaces: &'static [&'static str],
    /// Whether its threads sleep only at barriers.
    has_teams: bool,
    functions: &'static [(&'static str, Role)],
}

const OPENMP: Runtime = Runtime {
    modules: &["libgomp", "libomp", "libiomp5"],
    namespaces: &[],
    has_teams: true,
    functions: &[
        ("gomp_barrier_wait_end", Role::Barrier),
        ("gomp_team_barrier_wait_end", Role::Barrier),
        ("do_spin", Role::Spinning),
        ("__kmp_yield", Role::Spinning),
    ],
};

const TBB: Runtime = Runtime {
    modules: &["libtbb"],
    namespaces: &["tbb"],
    has_teams: false,
    functions: &[
        ("tbb::detail::d0::machine_pause", Role::Spinning),
        ("tbb::detail::d0::atomic_backoff::pause", Role::Spinning),
        ("tbb::detail::r1::prolonged_pause", Role::Spinning),
    ],
};

const RAYON: Runtime = Runtime {
    modules: &[],
    namespaces: &["rayon", "rayon_core"],
    has_teams: false,
    functions: &[
        ("rayon_core::sleep::Sleep::no_work_found", Role::Spinning),
        ("rayon_core::registry::WorkerThread::find_work", Role::Spinning),
    ],
};

const CROSSBEAM: Runtime = Runtime {
    modules: &[],
    namespaces: &["crossbeam_channel", "crossbeam_deque", "crossbeam_epoch", "crossbeam_utils"],
    has_teams: false,
    functions: &[
        ("crossbeam_utils::backoff::Backoff::snooze", Role::Spinning),
        ("crossbeam_utils::backoff::Backoff::spin", Role::Spinning),
    ],
};

/// The C library and the standard libraries, which `system_code` knows by other signs.
const STANDARD: Runtime = Runtime {
    modules: &[],
    namespaces: &[],
    has_teams: false,
    functions: &[
        ("sched_yield", Role::Spinning),
        ("pthread_barrier_wait", Role::Barrier),
        ("std::sync::barrier::Barrier::wait", Role::Barrier),
        ("std::sync::mpmc::utils::Backoff::spin_heavy", Role::Spinning),
        ("std::sync::mpmc::utils::Backoff::spin_light", Role::Spinning),
        ("wait4", Role::Asking),
        ("waitid", Role::Asking),
        ("waitpid", Role::Asking),
        ("poll", Role::Asking),
        ("ppoll", Role::Asking),
        ("select", Role::Asking),
        ("epoll_wait", Role::Asking),
        ("epoll_pwait", Role::Asking),
    ],
};

/// OpenMP's locks sleep and spin in the same code as its barriers.
const OPENMP_LOCKS: [&str; 10] = [
    "GOMP_critical_start",
    "GOMP_critical_name_start",
    "GOMP_atomic_start",
    "GOMP_ordered_start",
    "omp_set_lock",
    "omp_set_nest_lock",
    "__kmpc_critical",
    "__kmpc_critical_with_hint",
    "__kmpc_ordered",
    "gomp_mutex_lock_slow",
];

/// Where a thread of Go's has no goroutine to run. Its monitor thread never has one.
const GO_PARKING: [&str; 9] = [
    "runtime.findRunnable",
    "runtime.findrunnable",
    "runtime.schedule",
    "runtime.stopm",
    "runtime.stoplockedm",
    "runtime.sysmon",
    "runtime.templateThread",
    "runtime.notetsleepg",
    "runtime.netpoll",
];

/// The loops of the threads that a virtual machine keeps for itself, and the wait of the JVM's launcher.
const HOUSEKEEPING: [&str; 20] = [
    "CallJavaMainInNewThread",
    "CompileBroker::compiler_thread_loop",
    "ConcurrentGCThread::run",
    "GangWorker::run",
    "WorkerThread::run",
    "VMThread::run",
    "WatcherThread::run",
    "ArchiveWorkerThread::run",
    "NMethodSweeper::sweeper_loop",
    "signal_thread_entry",
    "attach_listener_thread_entry",
    "NotificationThread::notification_thread_entry",
    "ServiceThread::service_thread_entry",
    "MonitorDeflationThread::monitor_deflation_thread_entry",
    "java.lang.ref.Reference$ReferenceHandler.run",
    "java.lang.ref.Finalizer$FinalizerThread.run",
    "jdk.internal.ref.CleanerImpl.run",
    "node::(anonymous namespace)::PlatformWorkerThread",
    "node::WorkerThreadsTaskRunner::DelayedTaskScheduler::Run",
    // Some builds have that inlined here.
    "node::WorkerThreadsTaskRunner::DelayedTaskScheduler::Start()::{lambda(void*)#1}::_FUN",
];

const RUNTIMES: [Runtime; 5] = [OPENMP, TBB, RAYON, CROSSBEAM, STANDARD];

/// A copy in a Python wheel has a hash in its name, as in `libgomp-a34b3233.so.1`.
fn of_module(module: Option<&str>) -> Option<&'static Runtime> {
    let stem = module?.split(['.', '-']).next()?;
    RUNTIMES.iter().find(|runtime| runtime.modules.contains(&stem))
}

pub(crate) fn is_scheduler_library(module: Option<&str>) -> bool {
    of_module(module).is_some()
}

pub(crate) fn is_scheduler(function: &str, module: Option<&str>) -> bool {
    let namespace = function.split_once("::").map(|(namespace, _)| namespace);
    let has_namespace =
        |runtime: &Runtime| namespace.is_some_and(|name| runtime.namespaces.contains(&name));
    is_scheduler_library(module) || RUNTIMES.iter().any(has_namespace)
}

pub(crate) fn is_housekeeping(function: &str) -> bool {
    HOUSEKEEPING.contains(&function)
}

pub(crate) fn parks(function: &str) -> bool {
    GO_PARKING.contains(&function)
}

/// Whether a thread that waits in this function of a scheduler has work, and waits for its turn.
pub(crate) fn takes_a_lock(function: &str) -> bool {
    OPENMP_LOCKS.contains(&function)
}

/// For a function that is not the program's own.
pub(crate) fn role_of(function: &str, module: Option<&str>) -> Option<Role> {
    // Rust's newer mangling writes `<Type>::method`, and glibc's inner names have prefixes.
    let method = function.strip_prefix('<').map(|rest| rest.replacen(">::", "::", 1));
    let name = method.as_deref().unwrap_or(function);
    let plain = name.trim_start_matches("__GI_").trim_start_matches('_');
    let mut listed = RUNTIMES.iter().flat_map(|runtime| runtime.functions);
    let role = listed.find(|(listed, _)| [name, plain].contains(listed)).map(|&(_, role)| role);
    role.or(of_module(module).filter(|runtime| runtime.has_teams).map(|_| Role::Barrier))
}
