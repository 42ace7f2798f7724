//! Decides what this machine lets a recording do, and opens its events.

use std::time::SystemTime;

use dwell_format::{Access, Builder, Nanos, Notice, Pid, Sampler, Setup};
use perf_event_open_sys::bindings::PERF_COUNT_HW_CPU_CYCLES;

use super::{Options, Purpose, RecordError};
use crate::machine;
use crate::perf::attributes::Source;
use crate::perf::counters;
use crate::perf::pmu::{self, CoreKind};
use crate::perf::streams::{Plan, Stream, StreamError};
use crate::perf::tracefs::Tracefs;

/// The kernel's sampling timer is never set shorter than 10 µs.
const FASTEST_CLOCK_HERTZ: u64 = 100_000;

pub(super) struct Prepared {
    pub(super) streams: Vec<Stream>,
    pub(super) access: Access,
    /// Holds the recording's `Setup` and first notices.
    pub(super) builder: Builder,
}

pub(super) fn prepare(options: &Options, process: Pid) -> Result<Prepared, RecordError> {
    let access = machine::best_access().map_err(refusal)?.min(options.access);
    let cpus = pmu::online_cpus()?;
    let cores = pmu::core_kinds(&cpus);
    let mut plan = Plan {
        lockable_bytes: machine::lockable_bytes(cpus.len()),
        cpus,
        with_kernel: access == Access::Full,
        period: None,
        triggers: None,
        waking: None,
        syscalls: None,
    };
    let mut notices = Vec::new();
    if let Purpose::Profile { frequency, use_cycles, exact_syscalls } = options.purpose {
        let frequency = allowed_frequency(frequency.into(), &mut notices);
        plan.period = Some(Nanos(1_000_000_000 / frequency));
        plan.triggers = cycle_triggers(&plan.cpus, &cores, frequency).filter(|_| use_cycles);
        choose_tracepoints(&mut plan, exact_syscalls, &mut notices)?;
    }
    let mut streams = open(&mut plan, process, &mut notices)?;
    if matches!(options.purpose, Purpose::Count) {
        streams.extend(counters::open(process, &cores, plan.with_kernel));
    }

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
            Err(StreamError::Open(_)) if plan.triggers.is_some() => plan.triggers = None,
            Err(StreamError::Open(error)) if plan.waking.take().is_some() => {
                notices.push(no_wakeups(&error))
            }
            Err(StreamError::Open(error)) => return Err(error.into()),
            Err(error) => return Err(RecordError::Unsupported(error.to_string())),
        }
    }
}
