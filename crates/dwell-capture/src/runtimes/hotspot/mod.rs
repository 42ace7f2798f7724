//! HotSpot, the JVM of OpenJDK and its builds. It exports the layout of its data for debuggers, and dwell reads by that.

mod blobs;
mod classes;
mod code_cache;
mod frames;
mod layout;
mod locks;
mod moves;
mod objects;
mod stream;
mod structs;
#[cfg(test)]
mod tests;
mod threads;
mod unloading;

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dwell_binary::{FoundFrame, Image, Jit, JitFrame, Registers};
use dwell_format::{Cause, Nanos, Tid};

use super::{Memory, Process, Runtime, ThreadMemory};
use crate::observation::{GeneratedCode, GeneratedName, ScriptStack, Sleep, UserStack};
use code_cache::CodeCache;
use layout::Layout;
use locks::Locks;
use objects::Objects;
use structs::{Library, Structs};
use unloading::{Counts, Moment};

const VERSIONS: RangeInclusive<u32> = 17..=25;
/// The JVM fills in its tables while it is loaded, so they are read again until they are whole.
const RETRY_AFTER: Nanos = Nanos::from_millis(5);
const ZGC: &str = "dwell cannot follow ZGC's pointers, so waits for the locks of java.util.concurrent may count as conditions. Flight Recorder shows those.";
const VIRTUAL_THREADS: &str = "dwell does not see the waits of virtual threads, so the critical path and its predictions may miss them. \
                               The stack of one that has waited is [cut]. Flight Recorder shows both.";
const VERSION: &str = "Abstract_VM_Version::_vm_major_version";
const CODE_CACHE_START: &str = "CodeCache::_low_bound";

#[derive(Clone)]
struct Build {
    image: Arc<Image>,
    bias: u64,
}

enum State {
    /// With the address of a variable that is set once it has begun to run.
    Loading {
        tried: Option<Nanos>,
        sign: Option<u64>,
    },
    /// Its tables are read, and it has generated no code yet.
    Starting(Structs),
    Running(Box<Running>),
    Unreadable,
}

struct Running {
    code: Arc<Mutex<CodeCache>>,
    locks: Locks,
    unloading_counter: u64,
    counts: Counts,
    has_warned: bool,
}

struct HotSpot {
    build: Build,
    state: State,
    /// What cannot be read, until that has been said.
    trouble: Option<String>,
}

/// The code cache, as of one stack's time.
struct Code(Arc<Mutex<CodeCache>>, Moment);

pub(super) fn is_named(file: &str) -> bool {
    file.starts_with("libjvm.so")
}

pub(super) fn recognize(image: Arc<Image>, bias: u64) -> Option<Result<Box<dyn Runtime>, String>> {
    let is_readable = cfg!(target_arch = "x86_64") && structs::are_in(&image);
    Some(
        is_readable
            .then(|| HotSpot::boxed(Build { image, bias }))
            .ok_or_else(|| unreadable("this JVM")),
    )
}

fn unreadable(which: &str) -> String {
    format!(
        "dwell cannot read {which}, so its stacks show no Java methods, and its monitors are not told from other waits. \
         It reads HotSpot {} to {} on x86-64; Flight Recorder reads more.",
        VERSIONS.start(),
        VERSIONS.end()
    )
}

impl HotSpot {
    fn boxed(build: Build) -> Box<dyn Runtime> {
        Box::new(Self { build, state: State::Loading { tried: None, sign: None }, trouble: None })
    }

    fn start(&mut self, process: &Process<'_>, now: Nanos) {
        // The thread in hand may have ended, and the launcher's waits until the JVM does.
        let launcher = || ThreadMemory(Tid(process.id.0));
        let (Build { image, bias }, memory) = (&self.build, &launcher());
        let library = Library { image, bias: *bias, memory };
        let value =
            |structs: &Structs, name| memory.word(structs.get(name)?, 0).filter(|&it| it != 0);
        if let State::Loading { tried, sign } = &mut self.state {
            if sign.is_none() && tried.is_none_or(|tried| now - tried >= RETRY_AFTER) {
                (*tried, *sign) =
                    (Some(now), library.structs().and_then(|it| it.get(CODE_CACHE_START)));
            }
            // What was read before that may lack entries.
            let has_started = sign.and_then(|it| memory.word(it, 0)).is_some_and(|it| it != 0);
            if let Some(structs) = has_started.then(|| library.structs()).flatten() {
                self.state = State::Starting(structs);
            }
        }
        let State::Starting(structs) = &self.state else { return };
        let Some(version) = value(structs, VERSION).map(|word| word as u32) else { return };
        let Some(layout) = Layout::of(structs, version).filter(|_| VERSIONS.contains(&version))
        else {
            (self.state, self.trouble) =
                (State::Unreadable, Some(unreadable(&format!("Java {version}"))));
            return;
        };
        // The first thread is listed once the heap and the classes have their places.
        let has_thread = value(structs, "ThreadsSMRSupport::_java_thread_list")
            .and_then(|list| memory.word(list, layout.thread.list_length))
            .is_some_and(|length| length as u32 > 0);
        let layout = Arc::new(layout);
        let Some(unloading_counter) =
            has_thread.then(|| unloading::counter(memory, structs)).flatten()
        else {
            return;
        };
        if let Some(code) =
            CodeCache::new(Box::new(launcher()), Arc::clone(&layout), unloading_counter)
        {
            self.trouble = (library.has_flag(structs, "UseZGC") == Some(true)).then(|| ZGC.into());
            let locks = Locks::new(layout, Objects::new(&library, structs));
            self.state = State::Running(Box::new(Running {
                code: Arc::new(Mutex::new(code)),
                locks,
                unloading_counter,
                counts: Counts::default(),
                has_warned: false,
            }));
        }
    }
}

impl Runtime for HotSpot {
    fn forked(&self) -> Box<dyn Runtime> {
        Self::boxed(self.build.clone())
    }

    fn generated_code(
        &mut self,
        process: &Process<'_>,
        _: &UserStack,
        taken: Nanos,
    ) -> Option<Box<dyn GeneratedCode>> {
        self.start(process, taken);
        let State::Running(running) = &mut self.state else { return None };
        if !running.has_warned && running.code.try_lock().is_ok_and(|code| code.has_virtual_threads)
        {
            (running.has_warned, self.trouble) = (true, Some(VIRTUAL_THREADS.into()));
        }
        let count = unloading::read(&ThreadMemory(Tid(process.id.0)), running.unloading_counter)?;
        let moment = running.counts.moment(taken, process.now, count);
        Some(Box::new(Code(Arc::clone(&running.code), moment)))
    }

    fn take_trouble(&mut self) -> Option<String> {
        self.trouble.take()
    }

    fn explain(
        &mut self,
        process: &Process<'_>,
        thread: Tid,
        _: Option<&ScriptStack>,
        sleep: &mut Sleep,
    ) {
        // The JVM's locks and sleeps are built on conditions. A plain mutex is one of its own.
        if let (State::Running(running), Cause::Futex) = (&mut self.state, sleep.reason.cause)
            && let Some(reason) = running.locks.reason(process, thread, &sleep.reason)
        {
            sleep.reason = reason;
        }
    }

    fn holder(&mut self, process: &Process<'_>, waiter: Tid) -> Option<Tid> {
        let State::Running(running) = &mut self.state else { return None };
        running.locks.holder(process, waiter)
    }

    fn forget(&mut self, thread: Tid) {
        if let State::Running(running) = &mut self.state {
            running.locks.forget(thread);
        }
    }
}

impl Code {
    fn cache(&self) -> MutexGuard<'_, CodeCache> {
        let mut cache = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        cache.now = self.1;
        cache
    }
}

impl Jit for Code {
    fn leave(
        &self,
        frame: &Registers,
        follows_call: bool,
        memory: &dyn dwell_binary::Memory,
    ) -> Option<JitFrame> {
        frames::leave(&mut self.cache(), frame, follows_call, memory)
    }
}

impl GeneratedCode for Code {
    fn name(&self, frame: &FoundFrame, is_caller: bool) -> Option<GeneratedName> {
        self.cache().name(frame.address.0, frame.detail, is_caller)
    }
}
