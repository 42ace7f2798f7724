//! Looks names up on background threads while the program runs. A module stays with one thread.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use dwell_binary::{Function, Image, KernelSymbols, ModuleSymbols, SymbolStore};
use dwell_format::{Builder, FileAddress, FrameId, FrameName, ModuleId, ResourceId, ResourceName};
use rustc_hash::FxHashMap;

use crate::sys;

const MAX_WORKERS: usize = 4;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// Keeps progress and the file moving while a large backlog is worked off.
const QUESTIONS_PER_JOB: usize = 2048;

#[derive(Clone)]
pub(super) enum SymbolSource {
    File(Arc<Image>, PathBuf),
    Kernel,
}

#[derive(Clone, Copy)]
pub(super) enum Subject {
    Frame(FrameId),
    Variable(ResourceId),
}

struct Job {
    module: ModuleId,
    source: SymbolSource,
    questions: Vec<(Subject, FileAddress)>,
}

#[derive(Default)]
struct Answers {
    questions: usize,
    frames: Vec<(FrameId, Vec<Function>)>,
    variables: Vec<(ResourceId, (String, u64))>,
    notice: Option<String>,
}

pub(super) struct Naming {
    waiting: FxHashMap<ModuleId, Job>,
    worker_of: FxHashMap<ModuleId, usize>,
    /// Workers end when these are dropped. They are not joined: freeing their tables is no use to anyone.
    workers: Vec<Sender<Job>>,
    worker_limit: usize,
    answers: (Sender<Answers>, Receiver<Answers>),
    early_answers: Option<Answers>,
    asked: usize,
    answered: usize,
}

impl Default for Naming {
    fn default() -> Self {
        Self {
            waiting: FxHashMap::default(),
            worker_of: FxHashMap::default(),
            workers: Vec::new(),
            worker_limit: std::thread::available_parallelism()
                .map_or(1, |cpus| cpus.get() + 1)
                .min(MAX_WORKERS),
            answers: mpsc::channel(),
            early_answers: None,
            asked: 0,
            answered: 0,
        }
    }
}

impl Naming {
    pub(super) fn ask(
        &mut self,
        module: ModuleId,
        source: impl FnOnce() -> SymbolSource,
        subject: Subject,
        address: FileAddress,
    ) {
        let job = self.waiting.entry(module).or_insert_with(|| Job {
            module,
            source: source(),
            questions: Vec::new(),
        });
        job.questions.push((subject, address));
    }

    pub(super) fn exchange(&mut self, builder: &mut Builder, notices: &mut Vec<String>) {
        for job in std::mem::take(&mut self.waiting).into_values() {
            let Some(worker) = self.worker_for(job.module).cloned() else {
                notices.push(
                    "dwell could not start a thread to look up names, so some are missing.".into(),
                );
                continue;
            };
            for questions in job.questions.chunks(QUESTIONS_PER_JOB) {
                if worker
                    .send(Job {
                        module: job.module,
                        source: job.source.clone(),
                        questions: questions.to_vec(),
                    })
                    .is_ok()
                {
                    self.asked += questions.len();
                }
            }
        }
        for answers in self.early_answers.take().into_iter().chain(self.answers.1.try_iter()) {
            self.answered += answers.questions;
            notices.extend(answers.notice);
            for (frame, functions) in answers.frames {
                for Function { name, file, line } in functions {
                    let (function, file) =
                        (builder.string(&name), file.map(|file| builder.string(&file)));
                    builder.definitions.frame_names.push(FrameName { frame, function, file, line });
                }
            }
            for (resource, (name, offset)) in answers.variables {
                let symbol = builder.string(&name);
                builder.definitions.resource_names.push(ResourceName { resource, symbol, offset });
            }
        }
    }

    /// Waits briefly for an answer, which the next `exchange` takes in.
    pub(super) fn wait(&mut self) {
        if self.answered < self.asked && self.early_answers.is_none() {
            self.early_answers = self.answers.1.recv_timeout(PROGRESS_INTERVAL).ok();
        }
    }

    pub(super) fn progress(&self) -> (usize, usize) {
        (self.answered, self.asked)
    }

    fn worker_for(&mut self, module: ModuleId) -> Option<&Sender<Job>> {
        let next = self.worker_of.len() % self.worker_limit;
        let worker = *self.worker_of.entry(module).or_insert(next);
        while self.workers.len() <= worker {
            let ((jobs, inbox), outbox) = (mpsc::channel(), self.answers.0.clone());
            std::thread::Builder::new()
                .name("names".into())
                .stack_size(16 << 20)
                .spawn(move || work(&inbox, &outbox))
                .ok()?;
            self.workers.push(jobs);
        }
        self.workers.get(worker)
    }
}

fn work(inbox: &Receiver<Job>, outbox: &Sender<Answers>) {
    sys::priority::make_patient();
    let (store, kallsyms) = (SymbolStore::default(), std::cell::OnceCell::new());
    let (mut modules, mut kernel) = (FxHashMap::default(), None);
    for Job { module, source, questions } in inbox {
        // The parsers are other people's code reading other people's files.
        let answers = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| match &source {
            SymbolSource::File(image, path) => {
                let symbols = modules
                    .entry(module)
                    .or_insert_with(|| ModuleSymbols::load(&store, Arc::clone(image), path));
                let answers = name_in_module(symbols, &questions);
                if symbols.was_overwritten() {
                    return failure(format!(
                        "{} was overwritten during the run, so some of its code has no names.",
                        path.display()
                    ));
                }
                answers
            }
            SymbolSource::Kernel => {
                let read = || std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
                name_in_kernel(
                    kernel.get_or_insert_with(|| KernelSymbols::parse(kallsyms.get_or_init(read))),
                    &questions,
                )
            }
        }));
        let answers = answers.unwrap_or_else(|_| {
            failure("Some debug info could not be parsed, so some names are missing.".into())
        });
        if outbox.send(Answers { questions: questions.len(), ..answers }).is_err() {
            return;
        }
    }
}

fn failure(notice: String) -> Answers {
    Answers { notice: Some(notice), ..Answers::default() }
}

fn name_in_module(symbols: &ModuleSymbols<'_>, questions: &[(Subject, FileAddress)]) -> Answers {
    let mut answers = Answers::default();
    for &(subject, address) in questions {
        match subject {
            Subject::Frame(frame) => answers.frames.push((frame, symbols.functions_at(address))),
            Subject::Variable(resource) => {
                answers.variables.extend(symbols.variable_at(address).map(|name| (resource, name)))
            }
        }
    }
    answers
}

fn name_in_kernel(symbols: &KernelSymbols<'_>, questions: &[(Subject, FileAddress)]) -> Answers {
    if symbols.is_empty() {
        return failure(
            "The kernel hides its symbols, so its code has no names. See `dwell doctor`.".into(),
        );
    }
    let name = |&(subject, address): &(Subject, FileAddress)| match subject {
        Subject::Frame(frame) => Some((
            frame,
            vec![Function { name: symbols.name_at(address)?, file: None, line: None }],
        )),
        Subject::Variable(_) => None,
    };
    Answers { frames: questions.iter().filter_map(name).collect(), ..Answers::default() }
}
