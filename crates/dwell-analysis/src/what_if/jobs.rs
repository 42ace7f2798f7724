//! Lets the jobs of a build start as soon as they could, in place of when they did.
//!
//! A job needs a slot, and the jobs whose products it names. Other needs show only in its not having started while a
//! slot was vacant. It is then taken to need all that had ended by the end of that vacancy.

use dwell_format::{Cause, Nanos, ProcessId, Span, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::assumptions::{Assumptions, Coupling};
use super::scheduler::{Awaited, JobEnd, Scheduler};
use super::stops::{Action, Moment, Stops};
use crate::jobs::{Job, PROMPT, Pool, Runner};
use crate::pause::Pause;
use crate::profile::Profile;
use crate::spans;

/// When a runner's jobs ended, and when it had any.
struct History {
    id: u32,
    ends: Vec<Nanos>,
    busy: Vec<Span>,
    error: Nanos,
}

impl History {
    fn ended_by(&self, time: Nanos) -> Awaited {
        Awaited::Jobs {
            runner: self.id,
            count: self.ends.partition_point(|&end| end <= time + self.error) as u32,
        }
    }
}

#[derive(Default)]
pub(super) struct Jobs {
    pub(super) scheduler: Scheduler,
    runners: FxHashMap<ProcessId, Vec<History>>,
    /// For a job's main thread, the moment that its birth waits for.
    births: FxHashMap<ThreadId, Moment>,
}

impl Jobs {
    /// Each thread's wait for its birth must be added to `stops` afterwards.
    pub(super) fn new(stops: &mut Stops<'_>, assumptions: Assumptions) -> Self {
        let mut jobs = Self::default();
        for pool in stops.profile.pools() {
            let Some(slots) = pool.slots else { continue };
            let id = jobs.scheduler.add_pool(slots.count);
            let [starts, ends] =
                [|job: &Job| job.span.start, |job: &Job| job.span.end].map(|time| {
                    let mut times = Vec::from_iter(pool.jobs().map(time));
                    times.sort_unstable();
                    times
                });
            for runner in &pool.runners {
                let history = jobs.add_ends(stops, runner, id, pool.error);
                let planner =
                    Planner { pool, id, runner, history: &history, starts: &starts, ends: &ends };
                planner.add_starts(stops, assumptions, &mut jobs.births);
                let process = stops.profile.executions()[runner.execution].process;
                jobs.runners.entry(process).or_default().push(history);
            }
        }
        jobs
    }

    fn add_ends(
        &mut self,
        stops: &mut Stops<'_>,
        runner: &Runner,
        pool: u32,
        error: Nanos,
    ) -> History {
        let (id, mut by_end) =
            (self.scheduler.add_runner(runner.jobs.len()), Vec::from_iter(&runner.jobs));
        sort_by_key(&mut by_end, |job| job.span.end);
        for (rank, job) in (0..).zip(&by_end) {
            let end = JobEnd { runner: id, rank, pool: job.takes_slot.then_some(pool) };
            stops.push(end_of(stops.profile, job), Action::EndJob(end));
        }
        let busy = spans::union(by_end.iter().map(|job| job.span));
        History { id, ends: by_end.iter().map(|job| job.span.end).collect(), busy, error }
    }

    pub(super) fn birth_of(&self, thread: ThreadId) -> Option<Moment> {
        self.births.get(&thread).copied()
    }

    /// While it has jobs, a runner waits for whichever ends next, whatever really woke it.
    pub(super) fn runners_wait<'a>(
        &self,
        profile: &Profile,
        thread: ThreadId,
        pause: &Pause,
    ) -> Option<Action<'a>> {
        let process = profile.thread(thread).process;
        let mut histories = self.runners.get(&process)?.iter();
        let history = histories.find(|history| spans::contains(&history.busy, pause.start))?;
        let waker = profile.edge(thread, pause).waking_thread();
        let cause = profile.likely_wait(pause).map(|wait| wait.cause);
        if waker.is_some_and(|waker| profile.thread(waker).process == process)
            || matches!(cause, Some(Cause::Disk | Cause::PageFault))
        {
            return None;
        }
        let busy_until = spans::overlapping(&history.busy, pause.asleep()).last()?.end;
        let (awaited, lag) = (history.ended_by(pause.ready), pause.ready - busy_until);
        Some(Action::Schedule { awaited, resume: pause.end, lag })
    }
}

fn end_of(profile: &Profile, job: &Job) -> Moment {
    (job.ender, profile.thread(job.ender).life.end)
}

struct Planner<'p> {
    pool: &'p Pool,
    id: u32,
    runner: &'p Runner,
    history: &'p History,
    /// Of all the pool's jobs, in order.
    starts: &'p [Nanos],
    ends: &'p [Nanos],
}

impl Planner<'_> {
    fn add_starts(
        &self,
        stops: &mut Stops<'_>,
        assumptions: Assumptions,
        births: &mut FxHashMap<ThreadId, Moment>,
    ) {
        let profile = stops.profile;
        let (mut opening, mut running) = (None, Vec::<&Job>::new());
        for job in &self.runner.jobs {
            let start = (job.main, profile.thread(job.main).life.start);
            running.retain(|other| other.span.end > job.span.start);
            if running.is_empty() {
                opening = profile.definitions[job.main].creator.map(|creator| (creator, start.1));
            }
            // The others start when their runner gets there, as they did.
            let is_free = !running.is_empty()
                && job.takes_slot
                && (job.has_products || assumptions.coupling < Coupling::Tight);
            let mut lag = Nanos::ZERO;
            if let Some(opening) = opening.filter(|_| is_free) {
                births.insert(job.main, opening);
                self.add_needs(stops, job, &running);
                lag = self.quiet_before(job.span.start).min(PROMPT);
            }
            if job.takes_slot {
                let awaited = Awaited::Slot { pool: self.id };
                stops.push(start, Action::Schedule { awaited, resume: start.1, lag });
            }
            running.push(job);
        }
    }

    /// For the start of a job: how long it is since another started or ended.
    fn quiet_before(&self, start: Nanos) -> Nanos {
        let started = self.starts.partition_point(|&time| time <= start);
        let ended = self.ends.partition_point(|&time| time <= start + self.pool.error);
        let last = self.starts[..started].iter().nth_back(1).max(self.ends[..ended].last());
        last.map_or(Nanos::ZERO, |&last| start - last)
    }

    fn add_needs(&self, stops: &mut Stops<'_>, job: &Job, running: &[&Job]) {
        let profile = stops.profile;
        let start = (job.main, profile.thread(job.main).life.start);
        let inputs = Vec::from_iter(job.inputs.iter().map(|&input| self.pool.job(input)));
        for input in &inputs {
            stops.depend(start, progress_of(profile, input, job.span.start));
        }
        let mut vacancies =
            spans::overlapping(&self.pool.vacant, Span::new(Nanos::ZERO, job.span.start))
                .iter()
                .rev()
                .map(|vacancy| vacancy.within(Span::new(Nanos::ZERO, job.span.start)));
        let Some(Span { end: unready, .. }) = vacancies.find(|vacancy| vacancy.length() > PROMPT)
        else {
            return;
        };
        if inputs.iter().any(|input| input.span.end + PROMPT >= unready) {
            return;
        }
        let awaited = self.history.ended_by(unready);
        stops.push(start, Action::Schedule { awaited, resume: start.1, lag: Nanos::ZERO });
        // If nothing had just ended, then a job that still ran had got far enough.
        if self.quiet_before(unready) > PROMPT {
            for other in
                running.iter().filter(|other| other.takes_slot && other.span.start < unready)
            {
                stops.depend(start, progress_of(profile, other, unready));
            }
        }
    }
}

/// Where a job had got to by then: a moment of a thread that was at work, or its end.
fn progress_of(profile: &Profile, job: &Job, time: Nanos) -> Moment {
    if job.span.end <= time + profile.timing_error() {
        return end_of(profile, job);
    }
    let executions = profile.executions();
    let alive = executions.subtree(job.execution).filter(|&at| executions[at].span.contains(time));
    let threads = alive.flat_map(|at| &profile.family.of(executions[at].process).threads);
    let lately = Span::new(time - PROMPT, time);
    let alive = threads.map(|&id| profile.thread(id)).filter(|thread| thread.life.contains(time));
    (alive.max_by_key(|thread| thread.awake_in(lately)).map_or(job.main, |thread| thread.id), time)
}
