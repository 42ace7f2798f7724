//! Where each thread waits for work.
//!
//! Of the places where a thread waits for something to come, that is the outermost: its waits for a lock or a backend
//! lie deeper, inside the handling of a request.

mod connections;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use dwell_format::{Cause, Duty, Nanos, Span, StackId, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use crate::call_paths::CallPath;
use crate::objects::SeenWait;
use crate::parallel;
use crate::pause::Pause;
use crate::timeline::{Charge, Timeline};
use crate::timelines::Timelines;

/// A place is only for starting up or shutting down if another, to one side of it, has this many times its visits.
const PASSING_RATIO: usize = 8;
/// The same in a thread that has ended, and so will not come back there.
const ENDED_PASSING_RATIO: usize = 2;
/// A thread that only ever waits on a timer needs this many sleeps to be in a loop.
const LEAST_TIMED_VISITS: usize = 10;
/// A function that is only for waiting has at most one in this many of the samples in user code.
const WORK_ONE_IN: usize = 20;
/// For each idle point.
const MOST_SAMPLES: usize = 2000;
/// Comparing idle points takes their number squared.
const MOST_COMPARED: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct IdlePoint {
    pub(crate) site: CallPath,
    pub(crate) cause: Cause,
    pub(crate) duty: Duty,
    pub(crate) stack: StackId,
    /// Its threads are started for one connection each, by the thread that waits here.
    pub(crate) is_per_connection: bool,
    /// The outermost caller that does hardly any work. Any wait for input beneath it is for work too.
    branch: CallPath,
}

impl IdlePoint {
    pub(crate) fn has(&self, timelines: &Timelines, sleep: &Pause) -> bool {
        timelines.likely_wait(sleep).is_some_and(|wait| {
            let path = timelines.symbols.call_path(wait.stack);
            (path, wait.cause) == (self.site, self.cause)
                || path == self.site && self.takes_turns_with(timelines, wait)
                || self.is_for_client(timelines, wait)
                || timelines.symbols.is_parked(wait.stack)
                || self.branch != self.site
                    && wait.cause != Cause::Timer
                    && may_be_for_work(timelines, wait)
                    && timelines.symbols.call_paths().is_under(path, self.branch)
        })
    }

    /// Nothing for a thread that has not exited, since that may come back.
    pub(super) fn last_visit<'t>(
        &self,
        timelines: &Timelines,
        thread: &'t Timeline,
    ) -> Option<&'t Pause> {
        thread.exit.and_then(|_| thread.sleeps().rfind(|sleep| self.has(timelines, sleep)))
    }

    /// Takes in what another wait here was for.
    fn meet(&mut self, duty: Duty) {
        self.duty = match (self.duty, duty) {
            (Duty::Accepting, Duty::Accepting) => Duty::Accepting,
            (Duty::Accepting, Duty::Other) | (_, Duty::Accepting) => Duty::Listening,
            (known, Duty::Other) | (_, known) => known,
        };
    }

    /// Whether it only ever waits for listening sockets, and never for a connection beside them.
    fn only_accepts(&self) -> bool {
        self.duty == Duty::Accepting || self.cause == Cause::Socket && self.duty.listens()
    }

    /// In some pools one thread waits for input, and the others for their turn to do so, in the same call to a library.
    fn takes_turns_with(&self, timelines: &Timelines, wait: &SeenWait) -> bool {
        let is_pair = matches!(
            (self.cause, wait.cause),
            (Cause::Futex, Cause::Pipe) | (Cause::Pipe, Cause::Futex)
        );
        let symbols = &timelines.symbols;
        let caller = || symbols.caller_of(symbols.common_callers(self.stack, wait.stack)?);
        is_pair
            && may_be_for_work(timelines, wait)
            && caller().is_some_and(|caller| symbols.call_path(caller) == self.site)
    }

    /// Whether the wait is for a client to come or to send, wherever in the code that may be.
    fn is_for_client(&self, timelines: &Timelines, wait: &SeenWait) -> bool {
        let is_input = || {
            matches!(wait.cause, Cause::Socket | Cause::Poll) && may_be_for_work(timelines, wait)
        };
        match timelines.objects.duty_of(wait) {
            Duty::Listening | Duty::Accepting => true,
            Duty::Accepted => !self.is_multiplexing() && is_input(),
            Duty::Other | Duty::Multiplexing | Duty::Signals | Duty::Outgoing => false,
        }
    }

    /// Whether its threads take connections and then read from them, so that any socket may be a client's.
    pub(crate) fn serves_in_turn(&self) -> bool {
        self.is_per_connection || self.only_accepts()
    }

    /// Whether a thread with this stack is in the call that it waits in.
    pub(super) fn has_sample(&self, timelines: &Timelines, stack: StackId) -> bool {
        let symbols = &timelines.symbols;
        let wrapper = |stack| {
            let mut locations = symbols.locations(Charge::Stack(stack));
            locations.find(|at| !symbols.functions()[at.function].is_kernel).map(|at| at.function)
        };
        symbols.call_path(stack) == self.site && wrapper(stack) == wrapper(self.stack)
    }

    /// Whether it waits for many connections at once, so that one wait in a turn holds them all up. A scheduler
    /// such as Go's has another thread take over.
    pub(crate) fn is_event_loop(&self, timelines: &Timelines) -> bool {
        self.is_multiplexing() && !timelines.symbols.is_parked(self.stack)
    }

    /// An event loop whose connections are all brief is only ever seen to wait for its listeners.
    pub(crate) fn may_be_event_loop(&self) -> bool {
        !self.is_per_connection && self.only_accepts() && self.cause == Cause::Poll
    }

    pub(crate) fn is_multiplexing(&self) -> bool {
        !self.serves_in_turn()
            && self.cause == Cause::Poll
            && matches!(self.duty, Duty::Listening | Duty::Multiplexing)
    }
}

fn may_be_for_work(timelines: &Timelines, wait: &SeenWait) -> bool {
    let call = wait.call.map_or("", |call| timelines.text(call));
    match wait.cause {
        Cause::Socket | Cause::Pipe | Cause::Terminal | Cause::EventFd => {
            !["write", "send", "connect"].iter().any(|output| call.starts_with(output))
        }
        Cause::Poll | Cause::Signal | Cause::Condition | Cause::Futex | Cause::Timer => true,
        _ => false,
    }
}

#[derive(Clone, Copy)]
struct Candidate {
    point: IdlePoint,
    visits: usize,
    time: Nanos,
    /// From its first visit to its last.
    span: Span,
}

fn of_thread(timelines: &Timelines, thread: &Timeline) -> Option<Candidate> {
    let mut candidates: FxHashMap<(CallPath, Cause), Candidate> = FxHashMap::default();
    for sleep in thread.sleeps() {
        let wait = timelines.known_wait(sleep).filter(|wait| may_be_for_work(timelines, wait));
        let Some(wait @ &SeenWait { stack, cause, .. }) = wait else { continue };
        let (site, duty) = (timelines.symbols.call_path(stack), timelines.objects.duty_of(wait));
        let (is_per_connection, branch) = (false, site);
        let one = candidates.entry((site, cause)).or_insert(Candidate {
            point: IdlePoint { site, cause, duty, stack, is_per_connection, branch },
            visits: 0,
            time: Nanos::ZERO,
            span: sleep.asleep(),
        });
        (one.visits, one.time, one.span.end) =
            (one.visits + 1, one.time + sleep.length(), sleep.end);
        one.point.meet(duty);
    }
    // A stack that is cut seems shallower than it is.
    let is_whole = |one: &Candidate| !timelines.symbols.ending(one.point.stack).is_cut();
    if candidates.values().any(is_whole) {
        candidates.retain(|_, one| is_whole(one));
    }
    let ratio = if thread.exit.is_some() { ENDED_PASSING_RATIO } else { PASSING_RATIO };
    let busiest = candidates.values().max_by_key(|one| (one.visits, one.point.stack))?;
    let is_passing = |one: &Candidate| {
        one.visits * ratio <= busiest.visits
            && (one.span.end <= busiest.span.start || busiest.span.end <= one.span.start)
    };
    let is_timed = |one: &Candidate| one.point.cause == Cause::Timer;
    let loops = candidates.values().filter(|one| {
        one.point.duty.listens()
            || !is_passing(one) && (!is_timed(one) || one.visits >= LEAST_TIMED_VISITS)
    });
    let rank = |one: &&Candidate| {
        let depth = timelines.symbols.call_paths().depth(one.point.site);
        (!one.point.duty.listens(), is_timed(one), depth, Reverse(one.time), one.point.stack)
    };
    loops.min_by_key(rank).copied()
}

struct Group {
    point: IdlePoint,
    threads: Vec<ThreadId>,
    most_visits: usize,
    /// The call paths of some of its samples in user code.
    work: Vec<CallPath>,
}

impl Group {
    fn sample(&mut self, timelines: &Timelines) {
        let (symbols, each) = (&timelines.symbols, MOST_SAMPLES.div_ceil(self.threads.len()));
        let samples = self.threads.iter().flat_map(|&thread| {
            let thread = timelines.thread(thread);
            let first = thread.sleeps().find(|sleep| self.point.has(timelines, sleep));
            thread.some_samples_in(
                Span::new(first.map_or(Nanos::ZERO, |it| it.start), Nanos::MAX),
                each,
            )
        });
        let in_user_code = samples.filter(|sample| !symbols.is_in_kernel(sample.stack));
        self.work = in_user_code.map(|sample| symbols.call_path(sample.stack)).collect();
        let is_only_for_waiting = |&path: &CallPath| {
            self.work.len() >= WORK_ONE_IN
                && self.work_under(timelines, path) * WORK_ONE_IN <= self.work.len()
        };
        let callers = symbols.call_paths().outwards(self.point.site);
        self.point.branch =
            callers.take_while(is_only_for_waiting).last().unwrap_or(self.point.site);
    }

    fn work_under(&self, timelines: &Timelines, outer: CallPath) -> usize {
        let paths = timelines.symbols.call_paths();
        self.work.iter().filter(|&&path| paths.is_under(path, outer)).count()
    }

    /// Whether `path` leaves its loop by a call that has a good part of its work.
    fn has_work_like(&self, timelines: &Timelines, path: CallPath) -> bool {
        let paths = timelines.symbols.call_paths();
        let common = paths.common(self.point.site, path);
        let call = paths.call_from(common, path).filter(|_| common != CallPath::default());
        call.is_some_and(|call| self.work_under(timelines, call) * WORK_ONE_IN > self.work.len())
    }

    /// Whether `other` lies inside this one's work. A connection that is seen only in a wait for a lock has that for
    /// its outermost wait, and its siblings show where it would wait for its client.
    fn encloses(&self, timelines: &Timelines, other: &Self) -> bool {
        let is_own_loop = other.most_visits >= PASSING_RATIO * self.most_visits;
        // A forked child keeps the stack of the turn that started it, and never returns from there.
        let parent = other.threads.first().and_then(|&it| {
            let own = &timelines.definitions[it];
            own.creator.filter(|&by| timelines.definitions[by].process != own.process)
        });
        let (paths, other) = (timelines.symbols.call_paths(), &other.point);
        paths.depth(self.point.site) < paths.depth(other.site)
            && !is_own_loop
            && !other.duty.listens()
            && self.has_work_like(timelines, other.site)
            && parent.is_none_or(|parent| !self.threads.contains(&parent))
    }
}

/// What lies before and after the last number in a thread's name.
fn without_number(name: &str) -> (&str, &str) {
    let (before, after) = name.rsplit_once(|it: char| it.is_ascii_digit()).unwrap_or((name, ""));
    (before.trim_end_matches(|it: char| it.is_ascii_digit()), after)
}

/// Each with its threads.
pub(super) fn find(timelines: &Timelines) -> Vec<(IdlePoint, Vec<ThreadId>)> {
    let points = parallel::map(&timelines.threads, |thread| {
        of_thread(timelines, thread).filter(|_| !timelines.is_housekeeper(thread.id))
    });
    let (mut groups, mut points) = (BTreeMap::<_, Group>::new(), points);
    let (mut per_connection, few) = connections::take(timelines, &mut points);
    for (thread, point) in timelines.threads.iter().zip(points) {
        let Some(Candidate { point, visits, .. }) = point else { continue };
        let epoch = thread.epoch_at(Nanos::MAX);
        let program = epoch.and_then(|epoch| epoch.process_name);
        // Waits that lie wholly in libraries have one site, and only the threads' names tell the pools apart.
        let name =
            epoch.and_then(|it| it.thread_name).filter(|_| point.site == CallPath::default());
        let pool = name.map(|name| without_number(timelines.text(name)));
        let new = || Group { point, threads: Vec::new(), most_visits: 0, work: Vec::new() };
        let group = groups.entry((point.site, point.cause, program, pool)).or_insert_with(new);
        group.threads.push(thread.id);
        group.most_visits = group.most_visits.max(visits);
        // The recorder may not have learnt what each thread's descriptors are.
        match (group.point.duty, point.duty) {
            (_, Duty::Other) => {}
            (Duty::Other, _) => group.point = point,
            (_, duty) => group.point.meet(duty),
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.iter_mut().for_each(|group| group.sample(timelines));
    sort_by_key(&mut groups, |group| Reverse(group.work.len()));
    for inner in 0..groups.len() {
        let mut outer = groups.iter().take(MOST_COMPARED);
        let encloses =
            |it: &Group| !it.threads.is_empty() && it.encloses(timelines, &groups[inner]);
        if let Some(outer) = outer.position(encloses) {
            let threads = std::mem::take(&mut groups[inner].threads);
            groups[outer].threads.extend(threads);
        }
    }
    per_connection.extend(few.into_iter().filter_map(|it| it.settle(timelines, &mut groups)));
    groups.retain(|group| !group.threads.is_empty());
    groups.into_iter().map(|group| (group.point, group.threads)).chain(per_connection).collect()
}
