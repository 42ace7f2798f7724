//! The jobs that build tools and scripts run side by side, and the slots that they run in.
//!
//! A job is a child process with all that it starts, and its parent is its runner. The runners of a recursive build
//! share one pool of slots. Nothing here is recorded: it is inferred from when jobs started and ended, and from their
//! command lines.

mod needs;
mod pool;
mod slots;

use dwell_format::{Nanos, Span};

use crate::executions::Executions;
use crate::timelines::Timelines;
pub(crate) use pool::{Job, PROMPT, Pool, Runner};

/// From a runner to the next one of its kind there are a shell or two, and perhaps a wrapper.
const MOST_GENERATIONS: usize = 8;
/// A parent hears of an exit a little before the kernel has freed all of the process.
const END_ERROR: Nanos = Nanos::from_millis(1);

/// Those in which jobs overlap, or whose slots are known. Only right if the whole recording was loaded.
pub(crate) fn pools(timelines: &Timelines, executions: &Executions) -> Vec<Pool> {
    let mut runners =
        Vec::from_iter((0..executions.len()).map(|at| runner(timelines, executions, at)));
    let mut tops = Vec::from_iter(0..executions.len());
    let mut members = vec![Vec::new(); executions.len()];
    for at in 0..executions.len() {
        let Some(is_script) = runners[at].as_ref().map(|runner| runner.is_script) else { continue };
        let line = std::iter::successors(Some(at), |&at| executions[at].parent);
        let line = Vec::from_iter(line.take(if is_script { 0 } else { MOST_GENERATIONS }));
        let is_namesake = |&other: &usize| {
            runners[other].is_some() && executions[other].program == executions[at].program
        };
        // One that is told to use fewer slots than the rest of the build may use has a pool of its own.
        let shares_slots = |pair: &&[usize]| {
            let outer = runners[tops[pair[1]]].as_ref().and_then(|top| top.stated_slots);
            let own = executions[at].command(timelines).slots_option().flatten();
            own.is_none_or(|own| outer.is_some_and(|outer| own >= outer))
        };
        let outer = line.windows(2).find(|pair| is_namesake(&pair[1]));
        if let Some(pair) = outer.filter(shares_slots) {
            tops[at] = tops[pair[1]];
            let jobs = runners[pair[1]].as_mut().map_or(&mut [][..], |outer| &mut outer.jobs);
            if let Ok(job) = jobs.binary_search_by_key(&pair[0], |job| job.execution) {
                jobs[job].takes_slot = false;
            }
        }
        members[tops[at]].push(at);
    }
    let pool = |members: Vec<usize>| {
        let runners = members.into_iter().filter_map(|at| runners[at].take()).collect();
        let mut pool = Pool::new(runners, END_ERROR + timelines.timing_error())?;
        let most = slots::most_at_once(&pool);
        if most < 2 && pool.stated_slots().is_none() {
            return None;
        }
        needs::find(timelines, executions, &mut pool);
        slots::infer(&mut pool, most);
        Some(pool).filter(|pool| most >= 2 || pool.slots.is_some())
    };
    members.into_iter().filter(|members| !members.is_empty()).filter_map(pool).collect()
}

/// A child that outlives its parent is a daemon, and no job.
fn runner(timelines: &Timelines, executions: &Executions, at: usize) -> Option<Runner> {
    let own = &executions[at];
    let job = |&execution: &usize| {
        let child = Some(&executions[execution]).filter(|child| child.process != own.process)?;
        let members = timelines.family.of(child.process);
        let span = Span::new(child.span.start, timelines.process_end(child.process)?);
        (span.end <= own.span.end + PROMPT).then_some(Job {
            execution,
            main: members.main?,
            ender: members.ender?,
            span,
            takes_slot: true,
            ..Job::default()
        })
    };
    let jobs = Some(Vec::from_iter(own.children.iter().filter_map(job)));
    let (jobs, command) = (jobs.filter(|jobs| !jobs.is_empty())?, own.command(timelines));
    let is_script = command.is_script() || own.is_fork;
    Some(Runner {
        execution: at,
        jobs,
        is_script,
        stated_slots: command.slots().filter(|_| !own.is_fork),
    })
}
