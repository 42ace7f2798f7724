//! One recording, from starting the command to closing the file.
//!
//! The calling thread waits for the program and passes signals on. The watcher drains the rings, and
//! the archiver converts and writes. Neither can hold the program up: when they fall behind, the kernel
//! drops records and counts them. The lane reader can, since a heap is only right with every call.

mod archive;
mod attach;
#[cfg(test)]
mod capacity;
mod channels;
mod doors;
mod feed;
mod listener;
mod output;
mod prepare;
mod subject;
pub(crate) mod totals;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::Builder as ThreadBuilder;
use std::time::Duration;

use dwell_format::{Access, CreateSegment, Outcome, Pid};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, Rlimit};

use crate::control::Control;
use crate::lanes::RecorderHub;
use crate::observation::Root;
use crate::perf::named_events::NamedEvent;
use crate::perf::probes::Probes;
use crate::poll::Poller;
use crate::stack_layouts::StackLayouts;
use crate::sys::launch::Status;
use crate::sys::signals::{Received, Signals};
use crate::watch::governor::Budget;
use crate::watch::{Memory, Pausing, Watcher};
use crate::{census, machine, sys};
use archive::Archive;
use channels::Channels;
use feed::{SharedDrain, Sources};
pub use listener::Listener;
use output::Sink;
use prepare::Prepared;
use subject::Subject;
pub use subject::run_beside;
use totals::AtGate;

const BATCHES_IN_FLIGHT: usize = 32;
const HEAP_SAMPLE_INTERVAL_BYTES: u64 = 16 << 10;
const NO_LOCKED_MEMORY: &str = "Perf events were not used, because this user's locked memory is used up, perhaps by another recording. `ulimit -l 8192` allows more.";

pub enum Target {
    Command(Vec<OsString>),
    Processes(Vec<Pid>),
    Machine,
}

impl Target {
    /// Empty for what runs already.
    pub fn command(&self) -> &[OsString] {
        if let Self::Command(command) = self { command } else { &[] }
    }
}

pub struct Options {
    pub target: Target,
    pub purpose: Purpose,
    /// The highest access level to use.
    pub access: Access,
    /// Whether running processes are recorded with the descendants that they have already.
    pub with_children: bool,
    /// Whether to turn on the marks of a running process that has a seccomp filter.
    pub enters_sandboxes: bool,
    pub control: Arc<Control>,
    /// Ends the pause that `control` begins with.
    pub delay: Option<Duration>,
    /// Stop recording this long after the delay. The command runs on.
    pub duration: Option<Duration>,
    pub kept_length: Option<Duration>,
    pub reads_symbols: bool,
    /// Whether the `basic` level may load its timer library into the command.
    pub may_preload: bool,
    /// The functions whose calls are counted.
    pub counted_functions: Vec<String>,
    pub event: Option<NamedEvent>,
    /// What every view should say of how the run was set up.
    pub notices: Vec<String>,
}

impl Options {
    pub fn new(target: Target, purpose: Purpose, access: Access) -> Self {
        Self {
            target,
            purpose,
            access,
            with_children: false,
            enters_sandboxes: false,
            control: Arc::default(),
            delay: None,
            duration: None,
            kept_length: None,
            reads_symbols: true,
            may_preload: true,
            counted_functions: Vec::new(),
            event: None,
            notices: Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Profile {
        frequency: u32,
        budget: Budget,
        use_cycles: bool,
        exact_syscalls: bool,
        heap: Option<HeapRecording>,
        free_stacks: bool,
        all_faults: bool,
    },
    /// Counters and the ledger, without any stacks.
    Count,
    /// Marks and the ledger, without any stacks.
    Phases,
}

#[derive(Clone, Copy)]
pub enum HeapRecording {
    All,
    Sampled,
}

impl Purpose {
    fn budget(self) -> Budget {
        if let Self::Profile { budget, .. } = self { budget } else { Budget::Unlimited }
    }

    fn heap_interval(self) -> Option<u64> {
        match self {
            Self::Profile { heap: Some(HeapRecording::All), .. } => Some(0),
            Self::Profile { heap: Some(HeapRecording::Sampled), .. } => {
                Some(HEAP_SAMPLE_INTERVAL_BYTES)
            }
            _ => None,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("{0}")]
    Exec(io::Error),
    #[error("{0}")]
    Unsupported(String),
    #[error(
        "even the smallest buffers exceed the locked-memory allowance ({0}); raise it with `ulimit -l 8192`"
    )]
    NoLockedMemory(io::Error),
    #[error("cannot write the recording: {0}")]
    Output(io::Error),
    #[error("cannot set up the recording: {0}")]
    Setup(#[from] io::Error),
}

pub struct Finished<W> {
    pub status: Status,
    /// An error means that the recording is cut short. The program ran to its end regardless.
    pub output: io::Result<W>,
}

/// Must be called while dwell has only one thread.
pub fn record<W: Write + Send>(
    options: &Options,
    out: W,
    listener: &impl Listener,
) -> Result<Finished<W>, RecordError> {
    record_at(options.access, options.notices.clone(), options, Sink::File(out), listener)
}

/// Begins a new file after each `length`, and returns the last. There can be no counted functions and no kept length.
pub fn record_segments<W: Write + Send>(
    options: &Options,
    length: Duration,
    create: CreateSegment<W>,
    listener: &impl Listener,
) -> Result<Finished<W>, RecordError> {
    let out = Sink::Segments(length.into(), create);
    record_at(options.access, options.notices.clone(), options, out, listener)
}

fn record_at<W: Write + Send>(
    most: Access,
    mut notices: Vec<String>,
    options: &Options,
    out: Sink<W>,
    listener: &impl Listener,
) -> Result<Finished<W>, RecordError> {
    prepare::check_descriptors()?;
    let access = prepare::access(options, most)?;
    let mut probes = prepare::probes(options, access)?;
    let channels = Channels::open(options, access, &mut notices)?;
    let signals = Signals::take_over(matches!(options.target, Target::Command(_)))?;
    let mut subject = Subject::new(&options.target, &channels.variables(&signals), &signals)?;
    // A child has its own copy of the limits by now.
    let open_files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(
        Resource::Nofile,
        Rlimit { current: open_files.maximum, ..open_files },
    );

    sys::memory::tune_allocator();
    let layouts = Arc::new(StackLayouts::default());
    let prepared = prepare::prepare(options, access, &subject, &channels, &layouts, &mut notices);
    if matches!(prepared, Err(RecordError::NoLockedMemory(_))) && access == Access::User {
        drop((subject, channels));
        signals.give_back();
        let _ = rustix::process::setrlimit(Resource::Nofile, open_files);
        let notices = [&options.notices[..], &[NO_LOCKED_MEMORY.to_owned()]].concat();
        return record_at(Access::Basic, notices, options, out, listener);
    }
    let Prepared { mut drain, setup, found, governor, cpuset } = prepared?;
    let mut poller = (access == Access::Basic).then(|| Poller::new(channels.timer()));
    if let Some((probes, pid)) = probes.as_mut().zip(subject.child()) {
        probes.attach(pid).map_err(prepare::cannot_count)?;
        notices.extend(probes.notices());
    }
    let enabled_marks = channels.enable_marks(&signals);
    let archive = Archive::create(out, setup.clone(), notices, options.reads_symbols)
        .map_err(RecordError::Output)?
        .obeying(Arc::clone(&options.control))
        .sampling(options.event.as_ref().map(|event| event.definition(access == Access::Full)));
    let has_failed = eventfd(0, EventfdFlags::CLOEXEC).map_err(io::Error::from)?;
    let root = Root { command: subject.command(&options.target), start: sys::now() };
    let at_gate = subject.child().map(AtGate::read);
    let found = Vec::from_iter(found.into_iter().filter_map(census::describe));
    if let Some(poller) = &mut poller {
        poller.begin(&root, &found);
    }
    drain.insert(found);
    let rings = drain.owners();
    let (drain, stop) = (SharedDrain::new(drain), AtomicBool::new(false));
    let with_stacks = matches!(options.purpose, Purpose::Profile { .. });
    let memory = Memory::new(channels.hubs(), cpuset);
    let (feed, has_yama) = (Sources::new(&drain, poller), machine::ptrace_scope() > 0);
    let watcher =
        Watcher::new(feed, Arc::clone(&layouts), &setup, with_stacks, memory, has_yama, governor)?;
    let resumes_at = options.delay.map(|delay| sys::now() + delay.into());
    let watcher = watcher.obeying(Pausing::new(Arc::clone(&options.control), resumes_at));
    let (begun, outcome) = (OnceLock::new(), OnceLock::new());

    std::thread::scope(|scope| {
        let (batches, from_watcher) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
        let (from_program, lane_reader) =
            channels.recorder_hub.as_ref().map(RecorderHub::open).unzip();
        if let Some(lane_reader) = lane_reader {
            ThreadBuilder::new().name("lanes".into()).spawn_scoped(scope, lane_reader)?;
        }
        let is_interrupted = || std::iter::from_fn(|| signals.next()).any(Received::asks_to_end);
        let (begun, outcome, stop, has_failed) = (&begun, &outcome, &stop, &has_failed);
        let archiver =
            ThreadBuilder::new().name("archiver".into()).spawn_scoped(scope, move || {
                let sources = (from_watcher, from_program);
                let written =
                    archive.run(sources, begun, layouts, outcome, listener, is_interrupted);
                written.inspect_err(|error| {
                    listener.failed(error);
                    let _ = rustix::io::write(has_failed, &1_u64.to_ne_bytes());
                })
            })?;
        let watcher = ThreadBuilder::new()
            .name("watcher".into())
            .spawn_scoped(scope, move || watcher.run(stop, &batches))?;

        // Starting the threads is no part of a command's time.
        let root = begun.get_or_init(|| Root {
            start: if root.command.is_some() { sys::now() } else { root.start },
            ..root
        });
        let own_cpu_before = sys::own_cpu_time();
        let started = subject.release();
        if started.is_ok() {
            // Whatever holds this thread up counts as the program's time, and the listener may use the disk.
            if ThreadBuilder::new().spawn_scoped(scope, || listener.started()).is_err() {
                listener.started();
            }
            sys::priority::make_urgent();
            let deadline = options.duration.map(|it| resumes_at.unwrap_or(root.start) + it.into());
            subject.wait(&signals, (deadline, Some(has_failed.as_fd())), &rings, || {
                drain.lock().make_room()
            });
        }
        let (end, is_child_running) = (sys::now() - root.start, subject.is_child_running());
        let recorder_cpu = Some(sys::own_cpu_time() - own_cpu_before);
        enabled_marks.leave().into_iter().for_each(|trouble| listener.warn(&trouble));
        stop.store(true, Ordering::Release);
        watcher.thread().unpark();
        let restarts = watcher.join().ok().flatten();
        drop(rings);

        let calls = probes.take().map(Probes::finish).unwrap_or_default();
        let outlived = Outcome { end, recorder_cpu, restarts, ..Outcome::default() };
        if is_child_running {
            outcome.get_or_init(|| (outlived.clone(), calls.clone()));
            drain.lock().close();
            subject.wait(&signals, (None, None), &[], || {});
        }
        let at_exit = at_gate.as_ref().map(AtGate::at_exit).unwrap_or_default();
        let reaped = subject.reap();
        signals.drop_echoes();
        outcome.get_or_init(|| match (&reaped, &root.command) {
            (Ok(Some((status, usage))), Some(command)) => {
                let (before, others) = (
                    command.scheduler_totals.running,
                    Outcome { recorder_cpu, restarts, ..at_exit },
                );
                (totals::outcome_of(end, *status, usage, before, others), calls)
            }
            _ => (outlived, calls),
        });
        drain.lock().close();
        let output =
            archiver.join().unwrap_or_else(|_| Err(io::Error::other("the recorder failed")));
        started.map_err(RecordError::Exec)?;
        Ok(Finished { status: reaped?.map_or(Status::Exited(0), |(status, _)| status), output })
    })
}
