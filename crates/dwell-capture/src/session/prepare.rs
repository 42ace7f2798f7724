//! Decides what this machine lets a recording do, and opens its events.

use std::ffi::OsString;
use std::time::SystemTime;

use dwell_format::{Access, Builder, Counter, Nanos, Notice, Pid, Sampler, Setup};
use perf_event_open_sys::bindings::PERF_COUNT_HW_CPU_CYCLES;

use super::{Options, Purpose, RecordError};
use crate::lanes::Station;
use crate::perf::attributes::Source;
use crate::perf::counters;
use crate::perf::pmu::{self, CoreKind};
use crate::perf::probes::Probes;
use crate::perf::streams::{MINOR_FAULT_PERIOD, Plan, Stream, StreamError};
use crate::perf::tracefs::Tracefs;
use crate::{agent, machine};

/// The kernel's sampling timer is never set shorter than 10 µs.
const FASTEST_CLOCK_HERTZ: u64 = 100_000;

pub(super) struct Prepared {
    pub(super) streams: Vec<Stream>,
    pub(super) access: Access,
    /// Holds the recording's `Setup` and first notices.
    pub(super) builder: Builder,
}

/// Where the program's marks and heap calls arrive. Only the heap is worth failing for.
pub(super) fn station(
    purpose: Purpose,
    notices: &mut Vec<String>,
) -> Result<Option<Station>, RecordError> {
    if matches!(purpose, Purpose::Count) {
        return Ok(None);
    }
    let trouble = |error| {
        format!("no memory could be shared with the program ({error}); see `ulimit -v` and `-f`")
    };
    match Station::new(
        purpose.heap_interval(),
        matches!(purpose, Purpose::Profile { free_stacks: true, .. }),
    ) {
        Err(error) if purpose.heap_interval().is_some() => {
            Err(RecordError::Unsupported(trouble(error)))
        }
        station => Ok(station
            .map_err(|error| notices.push(format!("No phase marks: {}.", trouble(error))))
            .ok()),
    }
}

pub(super) fn probes(
    options: &Options,
    notices: &mut Vec<String>,
) -> Result<Option<Probes>, RecordError> {
    let Some(program) = options.command.first().filter(|_| !options.counted_functions.is_empty())
    else {
        return Ok(None);
    };
    if machine::best_access().map_err(refusal)?.min(options.access) != Access::Full {
        return Err(cannot_count("that needs the `full` access level; see `dwell doctor`"));
    }
    let probes = Probes::define(&options.counted_functions, program).map_err(cannot_count)?;
    notices.extend(probes.notices());
    Ok(Some(probes))
}

pub(super) fn cannot_count(why: impl std::fmt::Display) -> RecordError {
    RecordError::Unsupported(format!("cannot count calls: {why}"))
}

/// What the program gets in its environment.
pub(super) fn variables(
    purpose: Purpose,
    hub_address: Option<String>,
) -> std::io::Result<Vec<(&'static str, OsString)>> {
    let stream = hub_address.map(|address| (dwell_wire::STREAM_VARIABLE, address.into()));
    let preload = purpose.heap_interval().map(|_| agent::preload_list()).transpose()?;
    Ok(stream.into_iter().chain(preload.map(|list| ("LD_PRELOAD", list))).collect())
}

pub(super) fn prepare(
    options: &Options,
    process: Pid,
    mut notices: Vec<String>,
) -> Result<Prepared, RecordError> {
    let access = machine::best_access().map_err(refusal)?.min(options.access);
    let cpus = pmu::online_cpus()?;
    let cores = pmu::core_kinds(&cpus);
    let mut plan = Plan {
        lockable_bytes: machine::lockable_bytes(cpus.len()),
        cpus,
        with_kernel: access == Access::Full,
        period: None,
        triggers: None,
        pinpoints: false,
        all_faults: matches!(options.purpose, Purpose::Profile { all_faults: true, .. }),
        waking: None,
        syscalls: None,
    };
    if let Purpose::Profile { frequency, use_cycles, exact_syscalls, .. } = options.purpose {
        let frequency = allowed_frequency(frequency.into(), &mut notices);
        plan.period = Some(Nanos(1_000_000_000 / frequency));
        plan.triggers = cycle_triggers(&plan.cpus, &cores, frequency).filter(|_| use_cycles);
        plan.pinpoints = plan.triggers.is_some();
        choose_tracepoints(&mut plan, exact_syscalls, &mut notices)?;
    }
    let mut streams = open(&mut plan, process, &mut notices)?;
    let is_wanted =
        |counter| counter == Counter::MinorFaults || matches!(options.purpose, Purpose::Count);
    streams.extend(counters::open(process, &cores, plan.with_kernel, is_wanted));

    let mut builder = Builder::default();
    builder.definitions.notices.extend(notices.into_iter().map(|text| Notice { text }));
    builder.definitions.setup.push(Setup {
        source: dwell_format::Source::Live,
        access: Some(access),
        command: shell_words::join(options.command.iter().map(|word| word.to_string_lossy())),
        started_unix_seconds: SystemTime::UNIX_EPOCH.elapsed().ok().map(|since| since.as_secs()),
        sampler: match (plan.period, &plan.triggers) {
            (None, _) => Sampler::None,
            (_, None) => Sampler::Clock,
            (_, Some(_)) => Sampler::Cycles,
        },
        period: plan.period.unwrap_or_default(),
        cpus: std::thread::available_parallelism().ok().map(|cpus| cpus.get() as u32),
        kernel: machine::kernel_release(),
        architecture: std::env::consts::ARCH.into(),
        dwell_version: env!("CARGO_PKG_VERSION").into(),
        weight_decimals: 0,
        exact_wakeups: plan.waking.is_some(),
        exact_syscalls: plan.syscalls.is_some(),
        minor_fault_period: plan
            .period
            .map(|_| if plan.all_faults { 1 } else { MINOR_FAULT_PERIOD }),
        heap_interval: options.purpose.heap_interval(),
        ..Setup::default()
    });
    Ok(Prepared { streams, access, builder })
}

fn refusal(source: std::io::Error) -> RecordError {
    let hint = match machine::paranoia() {
        Some(level) if level > 2 => format!(": kernel.perf_event_paranoid is {level}"),
        _ if machine::under_seccomp() => ": a seccomp filter is in force, as in a container".into(),
        _ => String::new(),
    };
    RecordError::Refused { source, hint }
}

fn allowed_frequency(wanted: u64, notices: &mut Vec<String>) -> u64 {
    let most = machine::max_sample_rate()
        .map_or(FASTEST_CLOCK_HERTZ, |rate| rate.unsigned_abs().clamp(1, FASTEST_CLOCK_HERTZ));
    if wanted > most {
        notices.push(format!(
            "Sampled at {most} Hz, the kernel's maximum, and not at the {wanted} Hz asked for."
        ));
    }
    wanted.clamp(1, most)
}

/// A fixed period, since the kernel's own rate control starts each new thread with a burst of samples.
fn cycle_triggers(cpus: &[u32], cores: &[CoreKind], frequency: u64) -> Option<Vec<(Source, u64)>> {
    let trigger = |cpu: &u32| {
        let core = cores.iter().find(|core| core.cpus.contains(cpu))?;
        Some((core.source(PERF_COUNT_HW_CPU_CYCLES), pmu::hertz(*cpu) / frequency))
    };
    machine::try_cycles(cores).ok()?;
    cpus.iter().map(trigger).collect()
}

fn choose_tracepoints(
    plan: &mut Plan,
    exact_syscalls: bool,
    notices: &mut Vec<String>,
) -> Result<(), RecordError> {
    let no_syscalls = |why: &dyn std::fmt::Display| {
        RecordError::Unsupported(format!("cannot count every system call: {why}"))
    };
    if !plan.with_kernel {
        return if exact_syscalls {
            Err(no_syscalls(&"that needs the `full` access level; see `dwell doctor`"))
        } else {
            Ok(())
        };
    }
    let tracefs = Tracefs::open();
    let tracefs = || {
        tracefs
            .as_ref()
            .map_err(|error| std::io::Error::other(format!("tracefs is not available: {error}")))
    };
    if exact_syscalls {
        plan.syscalls =
            Some(tracefs().and_then(Tracefs::syscalls).map_err(|error| no_syscalls(&error))?);
    }
    plan.waking = tracefs()
        .and_then(Tracefs::waking)
        .inspect_err(|error| notices.push(no_wakeups(error)))
        .ok();
    Ok(())
}

fn no_wakeups(why: &std::io::Error) -> String {
    format!("Wakers are inferred, because wake-ups could not be traced ({why}).")
}

/// Gives up what the recording can do without, one thing at a time, until the events open.
fn open(
    plan: &mut Plan,
    process: Pid,
    notices: &mut Vec<String>,
) -> Result<Vec<Stream>, RecordError> {
    loop {
        match plan.open(process) {
            Ok(streams) => return Ok(streams),
            Err(StreamError::Open(_)) if plan.pinpoints => plan.pinpoints = false,
            Err(StreamError::Open(_)) if plan.triggers.is_some() => plan.triggers = None,
            Err(StreamError::Open(error)) if plan.waking.take().is_some() => {
                notices.push(no_wakeups(&error))
            }
            Err(StreamError::Open(error)) => return Err(error.into()),
            Err(error) => return Err(RecordError::Unsupported(error.to_string())),
        }
    }
}
