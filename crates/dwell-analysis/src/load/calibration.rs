//! Finds the CPU time that switch records miss or overstate, by comparing with the kernel's accounting.
//!
//! - The scheduler starts a thread's clock before its switch record is written: `[switch]`.
//! - It stops the clock while the hypervisor runs something else: `[stolen]`.
//! - A thread's events end before it is torn down: `[exit]`. A long teardown is watched. What then
//!   remains of the kernel's total is shared among the brief ones, as far as they can have taken it. The ledger's
//!   time before that is kept too, so that a real disagreement still shows.
//!
//! It uses only definitions, so a range of a recording is corrected just as the whole is.

use dwell_format::{Access, Account, Definitions, LossKind, Nanos, Span, Teardown};
use tiny_sort::stable::sort_by_key;

use crate::pause::{Pause, PauseKind};
use crate::profile::ComparableCpu;
use crate::timeline::{Activity, Charge, Claim, Placeholder, Share, Timeline};

/// More than this is no switch, but work that was not seen.
const MAX_SWITCH_COST: Nanos = Nanos::from_micros(200);
/// For a thread. A longer one would have been watched.
const MAX_UNWATCHED_TEARDOWN: Nanos = Nanos::from_micros(250);
/// How much more it takes to end a process than a thread.
const PROCESS_EXIT_WEIGHT: u64 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Correction {
    /// For each arrival on a CPU.
    pub(super) switch_cost: Nanos,
    pub(super) stolen_share: Share,
    /// At the `basic` level.
    pub(super) kernel_share: Share,
    /// Whether the thread ended too soon to be read, and has the other threads' switch cost.
    is_assumed: bool,
    is_counted: bool,
    teardown_cpu: Nanos,
    torn_down_until: Nanos,
}

pub(super) struct Calibration {
    by_thread: Vec<Correction>,
    pub(super) comparable_cpu: Option<ComparableCpu>,
}

impl Calibration {
    pub(super) fn new(definitions: &Definitions) -> Self {
        let mut by_thread = vec![Correction::default(); definitions.threads.len()];
        let mut teardowns: Vec<Option<&Teardown>> = vec![None; by_thread.len()];
        definitions
            .teardowns
            .iter()
            .for_each(|teardown| teardowns[teardown.thread.index()] = Some(teardown));
        let usual_switch_cost = mean_switch_cost(definitions.accounts.iter());
        let process_ends = process_ends(definitions);
        let is_counted = counted_by_kernel(definitions, &process_ends);

        let (mut counted_cpu, mut unfinished) = (Nanos::ZERO, Vec::new());
        for account in &definitions.accounts {
            let (index, process) =
                (account.thread.index(), definitions[account.thread].process.index());
            let correction = &mut by_thread[index];
            correction.switch_cost = account
                .scheduler_running
                .map_or(usual_switch_cost, |_| mean_switch_cost([account].into_iter()));
            (correction.is_assumed, correction.is_counted) =
                (account.scheduler_running.is_none(), is_counted[process]);
            correction.kernel_share =
                Share { part: account.kernel_time, whole: account.user_time + account.kernel_time };
            if let Some(by_scheduler) = account.scheduler_running {
                let part = account.checked_running - by_scheduler - account.scheduler_lag;
                correction.stolen_share =
                    Share { part, whole: account.running.max(account.checked_running) };
            }
            let cpu = account.running + correction.switch_cost.times(account.arrivals)
                - correction.stolen_share.of(account.running);
            let Some(exit) = account.exit else { continue };
            let weight = if process_ends[process] == exit { PROCESS_EXIT_WEIGHT } else { 1 };
            let mut room = MAX_UNWATCHED_TEARDOWN.times(weight);
            if let Some(teardown) = teardowns[index] {
                correction.teardown_cpu =
                    (teardown.scheduler_running - cpu).min(teardown.done_by - exit);
                correction.torn_down_until = teardown.last_seen;
                room = if teardown.is_final {
                    Nanos::ZERO
                } else {
                    teardown.done_by - exit - correction.teardown_cpu
                };
            }
            if is_counted[process] {
                counted_cpu += cpu + correction.teardown_cpu;
                unfinished.push((index, room, weight));
            }
        }

        let kernel_total = definitions
            .outcome
            .first()
            .and_then(|outcome| Some(outcome.user_time? + outcome.kernel_time?));
        let is_polled = definitions.setup.iter().any(|setup| setup.access == Some(Access::Basic));
        // Lost samples leave the running time whole, and lost switches do not.
        let has_gaps = definitions.losses.iter().any(|loss| loss.kind == LossKind::Scheduling);
        let mut left =
            kernel_total.filter(|_| !has_gaps && !is_polled).unwrap_or_default() - counted_cpu;
        let mut weight_left: u64 = unfinished.iter().map(|&(.., weight)| weight).sum();
        let mut assumed_teardown = Nanos::ZERO;
        sort_by_key(&mut unfinished, |&(_, room, weight)| room.scaled(1, weight));
        for (index, room, weight) in unfinished {
            let share = left.scaled(weight, weight_left).min(room);
            by_thread[index].teardown_cpu += share;
            (left, weight_left, assumed_teardown) =
                (left - share, weight_left - weight, assumed_teardown + share);
        }
        Self {
            by_thread,
            comparable_cpu: kernel_total
                .map(|_| ComparableCpu { measured: counted_cpu, assumed_teardown }),
        }
    }

    /// An assumed cost that did not fit was taken from what remained for teardown, and goes back there. A
    /// measured one is missing from the ledger, and the check must show that.
    pub(super) fn take_back_switch_cost(&mut self, thread: usize, unplaced: Nanos) {
        let correction = &mut self.by_thread[thread];
        let to_teardown =
            if correction.is_assumed { unplaced.min(MAX_SWITCH_COST) } else { Nanos::ZERO };
        correction.teardown_cpu += to_teardown;
        if let Some(cpu) = self.comparable_cpu.as_mut().filter(|_| correction.is_counted) {
            (cpu.measured, cpu.assumed_teardown) =
                (cpu.measured - unplaced, cpu.assumed_teardown + to_teardown);
        }
    }

    pub(super) fn of(&self, thread: usize) -> Correction {
        self.by_thread[thread]
    }
}

impl Correction {
    pub(super) fn append_teardown(&self, timeline: &mut Timeline, known_until: Nanos) {
        let Some(exit) = timeline.exit else { return };
        let end = (exit + self.teardown_cpu).max(self.torn_down_until).min(known_until).max(exit);
        let off_cpu = Span::new(exit, end - self.teardown_cpu);
        if !off_cpu.is_empty() {
            timeline.pauses.push(Pause::new(PauseKind::Preempted, off_cpu));
        }
        timeline.claims.push(Claim::new(end, Charge::Missing(Placeholder::Exit), Activity::Exit));
        timeline.life.end = end;
    }
}

fn mean_switch_cost<'a>(accounts: impl Iterator<Item = &'a Account>) -> Nanos {
    let surplus = |account: &Account| {
        Some((account.scheduler_running? - account.checked_running, account.checked_arrivals))
    };
    let (time, arrivals) = accounts
        .filter_map(surplus)
        .fold((Nanos::ZERO, 0_u64), |sum, part| (sum.0 + part.0, sum.1.saturating_add(part.1)));
    time.scaled(1, arrivals).min(MAX_SWITCH_COST)
}

/// When each process's last thread exited; `Nanos::MAX` for one that lived on.
fn process_ends(definitions: &Definitions) -> Vec<Nanos> {
    let mut ends = vec![Nanos::ZERO; definitions.processes.len()];
    for account in &definitions.accounts {
        let end = &mut ends[definitions[account.thread].process.index()];
        *end = account.exit.unwrap_or(Nanos::MAX).max(*end);
    }
    ends
}

/// The kernel's total takes in a process only if each of its ancestors outlived it and could wait for it.
fn counted_by_kernel(definitions: &Definitions, ends: &[Nanos]) -> Vec<bool> {
    let mut counted: Vec<bool> = Vec::with_capacity(ends.len());
    for (index, process) in definitions.processes.iter().enumerate() {
        counted.push(
            process.parent.is_none_or(|parent| {
                counted[parent.index()] && ends[index] <= ends[parent.index()]
            }),
        );
    }
    counted
}
