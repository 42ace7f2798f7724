//! Threads divide some work unevenly, so that most are done and wait for the rest.
//!
//! A sample is late if CPUs are free, and other threads that had a part in its job have nothing to do. Had they shared
//! what was left, that moment would be shorter in proportion.

use std::collections::BTreeMap;

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::context::Context;
use super::finding::{Costly, Figure, Finding, Kind, command};
use super::teamwork::{self, Job, Jobs};
use super::waste::Waste;
use super::{cold_faults, fault_contention, lock_convoy, thread_handoff};
use crate::graph::needs_a_thread;
use crate::objects::is_lock;
use crate::tally::Tally;
use crate::timeline::Charge;
use crate::{runtimes, spans};

pub(super) const KIND: Kind = Kind {
    name: "imbalance",
    // The last pieces of evenly divided work often cost a tenth.
    least_share: 0.15,
    cost_lies_in: Costly::Other,
    blind_spot: teamwork::lacks_stacks,
    find,
};

/// A spin is placed only to within a period, so fewer late samples in a row may be chance.
const SURE_SAMPLES: usize = 4;
/// The threads of one job that are looked at for one sample, the youngest first.
const MOST_MATES: usize = 256;

/// A sample stands for the time before it, so one at the very end counts.
fn sampled_time(context: &Context<'_, '_>) -> Span {
    let extent = context.selection.extent();
    Span::new(extent.start, extent.end + Nanos(1))
}

/// How many of all threads wanted a CPU for work, at any moment.
struct Demand {
    /// Both in order.
    starts: Vec<Nanos>,
    ends: Vec<Nanos>,
}

impl Demand {
    fn new(context: &Context<'_, '_>) -> Self {
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for thread in &context.profile.threads {
            let rests = teamwork::rests(context.profile, thread.id, sampled_time(context));
            starts.extend(rests.iter().map(|rest| rest.end).chain([thread.life.start]));
            ends.extend(rests.iter().map(|rest| rest.start).chain([thread.life.end]));
        }
        starts.sort_unstable();
        ends.sort_unstable();
        Self { starts, ends }
    }

    fn at(&self, time: Nanos) -> usize {
        let until = |times: &[Nanos]| times.partition_point(|&other| other <= time);
        until(&self.starts).saturating_sub(until(&self.ends))
    }
}

struct Worker {
    samples: Vec<(Nanos, Job)>,
    /// When it had nothing to do.
    idle: Vec<Span>,
    /// The sleeps that are long enough to part two rounds of work.
    breaks: Vec<Span>,
}

impl Worker {
    fn new(
        context: &Context<'_, '_>,
        id: ThreadId,
        jobs: &mut Jobs<'_>,
        is_for_lock: &impl Fn(Charge) -> bool,
    ) -> Self {
        let (profile, thread) = (context.profile, context.profile.thread(id));
        let span = sampled_time(context);
        let all_sleeps = || thread.pauses_in(span).iter().filter(|pause| pause.is_sleep());
        let samples = thread
            .samples_in(span)
            .iter()
            .filter(|sample| context.selection.names_at(id, sample.time - Nanos(1)).is_some());
        let samples =
            samples.filter_map(|sample| Some((sample.time, jobs.of(Charge::Stack(sample.stack))?)));
        let sleeps = all_sleeps().filter(|sleep| {
            let cause = profile.likely_wait(sleep).map_or(Cause::Unknown, |wait| wait.cause);
            needs_a_thread(cause) && !is_lock(cause) && !is_for_lock(profile.wait_stack(sleep))
        });
        let spins = profile.graph().loops.spins(id, span).filter(|spin| {
            let first = thread.samples_in(Span::new(spin.start + Nanos(1), Nanos::MAX)).first();
            !first.is_some_and(|first| is_for_lock(Charge::Stack(first.stack)))
        });
        let gone = thread.exit.map(|exit| Span::new(exit, Nanos::MAX));
        let idle = sleeps.map(|sleep| sleep.asleep()).chain(spins).chain(gone);
        let breaks = all_sleeps().map(|sleep| sleep.asleep());
        Self {
            samples: samples.collect(),
            idle: spans::union(idle),
            breaks: breaks.filter(|sleep| sleep.length() >= profile.setup.period).collect(),
        }
    }

    /// Whether its last work before `time` was beside `other`, which has worked ever since. That tells a team from
    /// threads that take turns, as under an interpreter's lock.
    fn was_left_behind_by(&self, other: &Self, time: Nanos) -> bool {
        let done = other.samples.partition_point(|&(at, _)| at <= time);
        done.checked_sub(SURE_SAMPLES).is_some_and(|first| {
            let since = other.samples[first].0;
            self.samples.first().is_some_and(|&(begun, _)| begun <= other.samples[done - 1].0)
                && spans::overlapping(&self.breaks, Span::new(since, time)).is_empty()
        })
    }
}

/// One job's late samples. Their losses are what an even division would save.
#[derive(Default)]
struct Lateness {
    stretches: Vec<(ThreadId, Span)>,
    /// These three are of those on the path.
    time: Nanos,
    loss: Nanos,
    sure_loss: Nanos,
}

struct Team {
    workers: FxHashMap<ThreadId, Worker>,
    /// The jobs that several threads had a part in, with each one's time, in the threads' order.
    shares: FxHashMap<Job, Vec<(ThreadId, Nanos)>>,
    cpus: usize,
}

impl Team {
    fn new(context: &Context<'_, '_>, program: &[ThreadId]) -> Self {
        let (profile, mut jobs) = (context.profile, Jobs::new(context.profile));
        let is_for_lock = context.through(|function| runtimes::takes_a_lock(&function.name));
        let (mut workers, mut shares) = (FxHashMap::default(), FxHashMap::<Job, Vec<_>>::default());
        for &thread in program {
            let (worker, mut times) =
                (Worker::new(context, thread, &mut jobs, &is_for_lock), Tally::default());
            worker
                .samples
                .iter()
                .for_each(|&(time, job)| times.add(job, profile.clock.period_at(time)));
            times
                .0
                .into_iter()
                .for_each(|(job, time)| shares.entry(job).or_default().push((thread, time)));
            workers.insert(thread, worker);
        }
        shares.retain(|_, threads| threads.len() > 1);
        let cpus = profile.cpus_used.min(profile.setup.cpus.unwrap_or(u32::MAX)) as usize;
        Self { workers, shares, cpus }
    }

    /// How many threads of a job could have helped this one then, up to `most`.
    fn helpers(
        &self,
        context: &Context<'_, '_>,
        (time, job): (Nanos, Job),
        worker: &Worker,
        most: usize,
    ) -> usize {
        let members = self.shares.get(&job).map_or(&[][..], Vec::as_slice);
        let born =
            members.partition_point(|&(other, _)| context.profile.thread(other).life.start <= time);
        let mates =
            members[..born].iter().rev().take(MOST_MATES).map(|(other, _)| &self.workers[other]);
        let idle = mates.filter(|mate| {
            spans::contains(&mate.idle, time - Nanos(1))
                && !std::ptr::eq(*mate, worker)
                && (matches!(job, Job::LoopBody(_)) || worker.was_left_behind_by(mate, time))
        });
        idle.take(most).count()
    }

    fn lateness(&self, context: &Context<'_, '_>) -> BTreeMap<Job, Lateness> {
        let (demand, mut jobs) = (Demand::new(context), BTreeMap::<Job, Lateness>::new());
        for (&thread, worker) in &self.workers {
            let shared = worker.samples.iter().filter(|(_, job)| self.shares.contains_key(job));
            let counted = Vec::from_iter(shared.map(|&(time, job)| {
                let busy = demand.at(time - Nanos(1)).max(1);
                (
                    time,
                    job,
                    busy,
                    self.helpers(context, (time, job), worker, self.cpus.saturating_sub(busy)),
                )
            }));
            let late = counted.chunk_by(|a, b| (a.3 > 0) == (b.3 > 0)).filter(|run| run[0].3 > 0);
            for run in late {
                for &(time, job, busy, helpers) in run {
                    let (period, sums) =
                        (context.profile.clock.period_at(time), jobs.entry(job).or_default());
                    sums.stretches.push((thread, Span::new(time - period, time)));
                    if context.is_on_path(thread, time - Nanos(1)) {
                        let loss = period.scaled(helpers as u64, (busy + helpers) as u64);
                        sums.time += period;
                        sums.loss += loss;
                        sums.sure_loss +=
                            if run.len() >= SURE_SAMPLES { loss } else { Nanos::ZERO };
                    }
                }
            }
        }
        jobs
    }

    /// Rounds that are too short to be seen one by one still show in the threads' totals.
    fn credible_loss(&self, job: Job, late: &Lateness) -> Nanos {
        let times = self.shares[&job].iter().map(|&(_, time)| time);
        let mean = times.clone().sum::<Nanos>().scaled(1, times.len().min(self.cpus) as u64);
        let skew = times.max().unwrap_or_default() - mean;
        late.sure_loss.max(skew.min(late.loss))
    }
}

/// No division of the work could save more than the time that the CPUs were free.
fn most_to_gain(context: &Context<'_, '_>) -> Nanos {
    let (profile, extent) = (context.profile, context.selection.extent());
    let working =
        profile.threads.iter().map(|thread| profile.graph().loops.work_in(thread, extent));
    extent.length() - working.sum::<Nanos>().scaled(1, profile.cpus_used.max(1).into())
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    // The search takes a look at every sample and sleep. Half allows for the error of samples.
    if !context.is_notable(most_to_gain(context), KIND.least_share / 2.0) {
        return Vec::new();
    }
    teamwork::programs(context).iter().filter_map(|program| in_program(context, program)).collect()
}

fn in_program(context: &Context<'_, '_>, program: &[ThreadId]) -> Option<Finding> {
    let team = Some(Team::new(context, program)).filter(|team| !team.shares.is_empty())?;
    let (mut stretches, mut shares) = (Vec::new(), Tally::default());
    let [mut time, mut loss, mut in_loops] = [Nanos::ZERO; 3];
    for (job, late) in team.lateness(context) {
        let own = team.credible_loss(job, &late);
        if own > Nanos::ZERO {
            (time, loss) = (time + late.time, loss + own);
            in_loops += if matches!(job, Job::LoopBody(_)) { own } else { Nanos::ZERO };
            team.shares[&job].iter().for_each(|&(thread, time)| shares.add(thread, time));
            stretches.extend(late.stretches);
        }
    }
    let waste = Waste::of(context, stretches, |slice| slice.activity.is_on_cpu());
    let is_loop = in_loops.share_of(loss) >= 0.5;
    // A compiler's threads share all their functions, and nobody can cut its units smaller.
    (is_loop || teamwork::has_main_functions(context.profile, &waste.stacks)).then_some(())?;
    let shares = shares.largest_first();
    let (&(busiest, most), all) = (shares.first()?, shares.iter().map(|&(_, time)| time).sum());
    Some(Finding {
        cost: waste.gain(1.0 - loss.share_of(time), KIND.least_share)?,
        evidence: "{threads} threads divide some work, but for {late} some of them were done and left their CPUs idle. The busiest, {busiest}, did {share} of that work.",
        figures: vec![
            ("threads", Figure::Count(shares.len() as u64)),
            ("late", Figure::Time(waste.time)),
            ("busiest", Figure::Name(context.name_of(&[busiest]))),
            ("share", Figure::Share(most.share_of(all))),
        ],
        sides: vec![("late in", context.places(&waste.stacks))],
        advice: match is_loop {
            true => {
                "Cut the loop into smaller pieces that go to whichever thread is free, as with OpenMP's schedule(dynamic) or rayon's with_max_len. Split a piece that is long by itself, or start it first."
            }
            false => {
                "Cut the work into smaller pieces that go to whichever thread is free, and start the largest first."
            }
        },
        command: command(&["report", "threads"]),
        threads: waste.threads(),
        symptom_of: &[
            lock_convoy::NAME,
            thread_handoff::NAME,
            fault_contention::NAME,
            cold_faults::NAME,
        ],
        ..Finding::default()
    })
}
