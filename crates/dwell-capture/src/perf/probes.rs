//! Counts the calls of chosen functions, with a uprobe on each one's first instruction.
//!
//! The probes are defined through tracefs. An inherited event of the uprobe PMU makes the program's `fork`
//! fail, since the kernel reads the file's name again from the memory of whoever forks.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use dwell_binary::{Entry, Image, ModuleSymbols, SymbolStore};
use dwell_format::Pid;

use super::attributes::{self, Source};
use super::streams::open_event;
use super::tracefs::Tracefs;
use crate::sys::event::Event;

const GROUP_PREFIX: &str = "dwell_";
const MAY_MISS_CALLS: &str = "Before Linux 6.12, the kernel can drop a probe from a process when one of its threads exits, so the counts of calls may be too low.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbeError {
    #[error(
        "no function is called {0:?} in {1}; give its whole name, as `dwell report cpu` shows it, or FILE:{0}. One that is always inlined has no calls"
    )]
    Missing(String, String),
    #[error(
        "{0} is chosen among several implementations when the program starts; count the one that `dwell report cpu` shows"
    )]
    Indirect(String),
    #[error("the kernel refuses a uprobe ({0})")]
    Kernel(#[from] io::Error),
}

/// Of one copy of a function.
#[derive(Clone)]
pub(crate) struct Calls {
    pub(crate) function: String,
    pub(crate) count: u64,
}

struct Target {
    function: String,
    file: PathBuf,
    entry: Entry,
}

pub(crate) struct Probes {
    tracefs: Tracefs,
    targets: Vec<Target>,
    /// How many of the targets have a definition in tracefs.
    defined: usize,
    events: Vec<Event>,
    may_miss_calls: bool,
}

impl Probes {
    /// Each of `wanted` is a function of `program` or its libraries, or `FILE:FUNCTION`.
    pub(crate) fn define(wanted: &[String], program: &OsStr) -> Result<Self, ProbeError> {
        let targets = std::collections::BTreeSet::from_iter(wanted)
            .into_iter()
            .map(|wanted| find(wanted, program));
        let targets = targets.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
        let mut probes = Self {
            tracefs: Tracefs::open()?,
            targets,
            defined: 0,
            events: Vec::new(),
            may_miss_calls: false,
        };
        probes.remove_abandoned();
        for (number, Target { file, entry, .. }) in probes.targets.iter().enumerate() {
            // A definition cannot have a space in its path.
            let file = File::open(file)?;
            let definition = format!(
                "p:{} /proc/self/fd/{}:{:#x}",
                name(number),
                file.as_raw_fd(),
                entry.offset
            );
            probes.tracefs.change_uprobes(&definition)?;
            probes.defined += 1;
        }
        Ok(probes)
    }

    /// Only this process and its descendants get breakpoints.
    pub(crate) fn attach(&mut self, process: Pid) -> Result<(), ProbeError> {
        for number in 0..self.defined {
            let source = Source::tracepoint(self.tracefs.id(&name(number))?);
            let total = attributes::total(source, true);
            let event = open_event(attributes::unswapped(total), process, None).or_else(|_| {
                self.may_miss_calls = true;
                open_event(total, process, None)
            });
            self.events.push(event?);
        }
        Ok(())
    }

    pub(crate) fn notices(&self) -> impl Iterator<Item = String> {
        let looping = self.targets.iter().filter(|target| target.entry.is_loop_head);
        looping.map(|target| format!("{} loops back to its first instruction, so each turn of that loop counts as a call.", target.function))
            .chain(self.may_miss_calls.then(|| MAY_MISS_CALLS.to_owned()))
    }

    pub(crate) fn finish(self) -> Vec<Calls> {
        let count = |(target, event): (&Target, &Event)| {
            Some(Calls { function: target.function.clone(), count: *event.read().ok()?.first()? })
        };
        self.targets.iter().zip(&self.events).filter_map(count).collect()
    }

    /// Those that a killed dwell left behind. They are inert, and the kernel refuses to remove one that is in use.
    fn remove_abandoned(&self) {
        for probe in self.tracefs.uprobes().unwrap_or_default() {
            let owner = probe
                .strip_prefix(GROUP_PREFIX)
                .and_then(|rest| rest.split_once('/')?.0.parse::<u32>().ok());
            if owner.is_some_and(|owner| {
                owner == std::process::id() || !Path::new(&format!("/proc/{owner}")).exists()
            }) {
                let _ = self.tracefs.change_uprobes(&format!("-:{probe}"));
            }
        }
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        self.events.clear();
        for number in 0..self.defined {
            let _ = self.tracefs.change_uprobes(&format!("-:{}", name(number)));
        }
    }
}

fn name(number: usize) -> String {
    format!("{GROUP_PREFIX}{}/call_{number}", std::process::id())
}

/// The function's copies in the first file that has it, which is where the loader would find it.
fn find(wanted: &str, program: &OsStr) -> Result<Vec<Target>, ProbeError> {
    let named_file = wanted
        .split_once(':')
        .filter(|(file, rest)| !rest.starts_with(':') && Path::new(file).is_file());
    let (files, function) = match named_file {
        Some((file, function)) => (vec![file.into()], function),
        None => (which::which(program).map(with_libraries).unwrap_or_default(), wanted),
    };
    for file in files {
        let (store, Ok(image)) = (SymbolStore::default(), Image::open(&file)) else { continue };
        let entries = ModuleSymbols::load(&store, image.into(), &file).entries_of(function);
        if entries.iter().any(|entry| entry.is_indirect) {
            return Err(ProbeError::Indirect(function.to_owned()));
        } else if !entries.is_empty() {
            return Ok(entries
                .into_iter()
                .map(|entry| Target { function: function.to_owned(), file: file.clone(), entry })
                .collect());
        }
    }
    let place = named_file.map_or_else(
        || format!("{} or its libraries", program.display()),
        |(file, _)| file.to_owned(),
    );
    Err(ProbeError::Missing(function.to_owned(), place))
}

fn with_libraries(program: PathBuf) -> Vec<PathBuf> {
    let listed = Command::new("ldd")
        .arg(&program)
        .stdin(Stdio::null())
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    let listed = String::from_utf8_lossy(&listed);
    let libraries = listed
        .lines()
        .filter_map(|line| Some(line.rsplit("=> ").next()?.rsplit_once(" (0x")?.0.trim().into()));
    std::iter::once(program).chain(libraries).collect()
}
