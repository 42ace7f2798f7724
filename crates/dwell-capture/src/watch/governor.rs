//! Chooses the sampling clock, from what the program's switches make it cost.
//!
//! The kernel restarts a thread's timer whenever the thread arrives on a CPU, unless it takes over from a
//! relative. A slow clock mostly expires after the kernel's own tick, and then that is nearly free. The switch
//! records give each thread's time in any case, so a slower clock only divides it more coarsely.

use dwell_format::{Nanos, Scope, Setup, Tid, UnitCosts};
use rustc_hash::FxHashSet;

use super::families::{Families, Family};
use crate::observation::{Fact, FaultKind, Observation};

/// Long enough for a rate of switches to be steady, and short enough to catch a phase.
const WINDOW: Nanos = Nanos::from_millis(50);
/// A brief burst of switches is no reason to sample what follows it coarsely.
const WINDOWS_BEFORE_SLOWING: u32 = 4;
/// The clock does not rest before this many samples, since a short run has none to spare.
const SAMPLES_BEFORE_RESTING: u64 = 1000;
/// The share of the program's time that restarting timers may take.
const USUAL_BUDGET: f64 = 0.02;
const RESTING_FACTOR: u64 = 10;
const FRUGAL_FACTORS: [u64; 3] = [4, 16, 64];
/// With a cheaper timer, no program switches often enough for a second clock to pay.
const DEAR_TIMER: Nanos = Nanos(500);
/// A thread that arrives this soon after another has left took over from it.
const HAND_OVER: Nanos = Nanos(4000);
/// A swap saves up to 6 µs in a virtual machine. With one in this much of the program's time, that is 1%.
const FREQUENT_SWAP: Nanos = Nanos::from_micros(600);
/// A new thread has no sample for up to a period. The clock rests only while that is less than a part in this many.
const UNSAMPLED_SHARE: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// The rate stays as it was asked for.
    Unlimited,
    /// The clock rests while switches make it dear.
    Usual,
    /// All that recording takes from the program should stay under this share of its time.
    Share(f64),
}

impl Budget {
    pub(crate) fn slower_periods(self, period: Nanos, timer_cost: Option<Nanos>) -> Vec<Nanos> {
        match self {
            Self::Usual if timer_cost >= Some(DEAR_TIMER) => vec![period.times(RESTING_FACTOR)],
            Self::Share(_) => FRUGAL_FACTORS.map(|factor| period.times(factor)).into(),
            Self::Unlimited | Self::Usual => Vec::new(),
        }
    }
}

#[derive(Default)]
struct Window {
    start: Nanos,
    running: Nanos,
    restarts: u64,
    /// The other arrivals on a CPU.
    swaps: u64,
    births: u64,
    /// What no clock changes.
    fixed_cost: Nanos,
}

impl Window {
    fn swaps_often(&self) -> bool {
        FREQUENT_SWAP.times(self.swaps) > self.running.max(WINDOW)
    }
}

#[derive(Clone, Copy, Default)]
struct Cpu {
    running: Option<Tid>,
    /// When that last changed, or was last counted.
    since: Nanos,
    /// Of the thread that arrived last.
    family: Family,
}

pub(crate) struct Governor {
    costs: UnitCosts,
    minor_fault_period: u64,
    budget: Budget,
    /// The fastest first.
    periods: Vec<Nanos>,
    chosen: usize,
    scope: Scope,
    cpus: Vec<Cpu>,
    families: Families,
    /// The threads that were running when dwell attached, and have not switched since.
    unplaced: FxHashSet<Tid>,
    window: Window,
    /// In the window before.
    swapped_often: bool,
    /// In all windows so far.
    running: Nanos,
    dear_windows: u32,
    windows_over_budget: u32,
    pub(super) restarts: u64,
}

pub(super) enum Order {
    ChangeClock {
        from: Nanos,
        to: Nanos,
    },
    /// Even the slowest clock is too dear.
    SayOverBudget,
}

impl Governor {
    pub(crate) fn new(setup: &Setup, budget: Budget, slower_periods: Vec<Nanos>) -> Self {
        Self {
            costs: UnitCosts::of(setup),
            minor_fault_period: setup.minor_fault_period.unwrap_or(0),
            budget,
            periods: [vec![setup.period], slower_periods].concat(),
            chosen: 0,
            scope: setup.scope,
            cpus: Vec::new(),
            families: Families::default(),
            unplaced: FxHashSet::default(),
            window: Window::default(),
            swapped_often: false,
            running: Nanos::ZERO,
            dear_windows: 0,
            windows_over_budget: 0,
            restarts: 0,
        }
    }

    /// That of the clock which is in use.
    pub(super) fn period(&self) -> Nanos {
        self.periods[self.chosen]
    }

    pub(super) fn is_resting(&self) -> bool {
        self.chosen > 0
    }

    /// Whether it would be dear to [separate](Self::separate) threads from their families.
    pub(super) fn swaps_often(&self) -> bool {
        self.swapped_often || self.window.swaps_often()
    }

    pub(super) fn separate(&mut self, thread: Tid) {
        self.families.separate(thread);
    }

    pub(super) fn note(&mut self, &Observation { time, task, ref fact }: &Observation) {
        self.families.note(task, fact);
        if matches!(fact, Fact::SwitchedIn { .. } | Fact::SwitchedOut { .. } | Fact::Exited) {
            self.unplaced.remove(&task.tid);
        }
        let cost = match *fact {
            Fact::Found(ref found) => {
                self.unplaced.extend((!found.is_asleep).then_some(task.tid));
                return;
            }
            Fact::SwitchedIn { cpu } => {
                let follows_at_once = self.switch(cpu as usize, Some(task.tid), time) < HAND_OVER;
                let family = self.families.of(task.tid);
                let before = std::mem::replace(&mut self.cpus[cpu as usize].family, family);
                // A CPU's own events never stop.
                let is_restart =
                    self.scope != Scope::Machine && !(follows_at_once && before == family);
                self.window.swaps += u64::from(!is_restart);
                self.window.restarts += u64::from(is_restart);
                self.restarts += u64::from(is_restart);
                self.costs.switch
            }
            Fact::SwitchedOut { cpu, .. } => {
                self.switch(cpu as usize, None, time);
                return;
            }
            Fact::Exited => {
                let cpu = self.cpus.iter().position(|cpu| cpu.running == Some(task.tid));
                cpu.into_iter().for_each(|cpu| _ = self.switch(cpu, None, time));
                return;
            }
            Fact::Born { .. } => {
                self.window.births += 1;
                self.costs.birth
            }
            Fact::Faulted(ref fault) => match fault.kind {
                FaultKind::Major => self.costs.major_fault,
                FaultKind::SampledMinor if self.minor_fault_period == 1 => return,
                _ => self.costs.minor_fault.times(self.minor_fault_period),
            },
            Fact::EnteredSyscall { .. } => self.costs.syscall,
            _ => return,
        };
        self.window.fixed_cost += cost;
    }

    /// Returns how long the CPU had been as it was.
    fn switch(&mut self, cpu: usize, running: Option<Tid>, time: Nanos) -> Nanos {
        self.cpus.resize(self.cpus.len().max(cpu + 1), Cpu::default());
        let before = self.cpus[cpu];
        self.cpus[cpu] = Cpu { running, since: time, ..before };
        self.window.running += before.running.map_or(Nanos::ZERO, |_| time - before.since);
        time - before.since
    }

    /// All that happened before `now` has been noted.
    pub(super) fn decide(&mut self, now: Nanos) -> Option<Order> {
        if now - self.window.start < WINDOW {
            return None;
        }
        let mut window =
            std::mem::replace(&mut self.window, Window { start: now, ..Window::default() });
        // The first call only opens a window.
        if window.start == Nanos::ZERO {
            return None;
        }
        let length = now - window.start;
        for cpu in self.cpus.iter_mut().filter(|cpu| cpu.running.is_some()) {
            window.running += now - std::mem::replace(&mut cpu.since, now);
        }
        window.running += length.times(self.unplaced.len() as u64);
        self.running += window.running;
        self.swapped_often = window.swaps_often();
        let load = |period| self.load(&window, period, length.max(window.running));
        let fastest_under = |most: f64| {
            let will_do = |&period: &Nanos| load(period) <= most || self.needs_samples(&window);
            self.periods.iter().position(will_do).unwrap_or(self.periods.len() - 1)
        };
        // Between the two the clock stays as it is, or it would keep changing.
        let (fitting, roomy) = (fastest_under(1.0), fastest_under(0.5));
        let is_over = matches!(self.budget, Budget::Share(_)) && load(self.periods[fitting]) > 1.0;

        self.dear_windows = if fitting > self.chosen { self.dear_windows + 1 } else { 0 };
        self.windows_over_budget += u32::from(is_over);
        let patience = if self.budget == Budget::Usual { WINDOWS_BEFORE_SLOWING } else { 1 };
        let wanted = if self.dear_windows >= patience { fitting } else { roomy.min(self.chosen) };
        let from = self.periods[std::mem::replace(&mut self.chosen, wanted)];
        match self.periods[wanted] {
            to if to != from => Some(Order::ChangeClock { from, to }),
            _ => (is_over && self.windows_over_budget >= WINDOWS_BEFORE_SLOWING)
                .then_some(Order::SayOverBudget),
        }
    }

    /// The share of the budget that a clock would have taken.
    fn load(&self, window: &Window, period: Nanos, time: Nanos) -> f64 {
        match self.budget {
            Budget::Share(share) => {
                let samples = self.costs.sample.scaled(window.running.0, period.0);
                (window.fixed_cost + samples + self.costs.restart(period).times(window.restarts))
                    .share_of(time)
                    / share
            }
            Budget::Unlimited | Budget::Usual => {
                self.costs.restart_of_timer(period).times(window.restarts).share_of(time)
                    / USUAL_BUDGET
            }
        }
    }

    fn needs_samples(&self, window: &Window) -> bool {
        let unsampled = self.periods[0].times(RESTING_FACTOR * window.births);
        let has_too_few = self.running < self.periods[0].times(SAMPLES_BEFORE_RESTING);
        self.budget == Budget::Usual
            && (has_too_few || unsampled.times(UNSAMPLED_SHARE) > window.running)
    }
}

#[cfg(test)]
mod tests {
    use dwell_format::{Access, Sampler};

    use super::*;
    use crate::observation::{Found, Task};

    const PERIOD: Nanos = Nanos::from_millis(1);

    fn governor(budget: Budget) -> Governor {
        let (access, timer_cost) = (Some(Access::User), Some(Nanos(3000)));
        let setup = Setup {
            access,
            timer_cost,
            sampler: Sampler::Clock,
            period: PERIOD,
            ..Setup::default()
        };
        let mut governor = Governor::new(&setup, budget, budget.slower_periods(PERIOD, timer_cost));
        governor.decide(WINDOW);
        governor
    }

    fn task(tid: u32) -> Task {
        Task { tid: Tid(tid), ..Task::default() }
    }

    fn found() -> Fact {
        let found = Found { name: String::new(), is_asleep: false, totals: Default::default() };
        Fact::Found(Box::new(found))
    }

    /// Plays windows in which threads 1 and 2 share a CPU, which runs and pauses for these microseconds. Returns the period after them.
    fn play(governor: &mut Governor, windows: u32, [run, pause]: [u64; 2]) -> Nanos {
        let mut tid = 1;
        for _ in 0..windows {
            let (mut time, end) = (governor.window.start, governor.window.start + WINDOW);
            while time < end {
                tid = 3 - tid;
                for (fact, length) in [
                    (Fact::SwitchedIn { cpu: 0 }, run),
                    (Fact::SwitchedOut { cpu: 0, preempted: false }, pause),
                ] {
                    governor.note(&Observation { time, task: task(tid), fact });
                    time += Nanos::from_micros(length);
                }
            }
            governor.decide(time);
        }
        governor.periods[governor.chosen]
    }

    #[test]
    fn the_clock_rests_only_while_restarts_are_many() {
        let mut governor = governor(Budget::Usual);
        assert_eq!(play(&mut governor, 30, [20, 20]), PERIOD, "a short run");
        assert_eq!(play(&mut governor, 9, [20, 1]), PERIOD, "hand-overs are free");
        assert_eq!(play(&mut governor, 3, [20, 20]), PERIOD, "a burst");
        assert_eq!(play(&mut governor, 1, [20, 20]), PERIOD.times(10));
        assert_eq!(play(&mut governor, 1, [5000, 20]), PERIOD);
    }

    #[test]
    fn a_hand_over_is_free_only_within_a_family() {
        let restarts_after = |facts: Vec<(u32, Fact)>, watched: &[u32]| {
            let mut governor = governor(Budget::Usual);
            for (tid, fact) in facts {
                governor.note(&Observation { time: WINDOW, task: task(tid), fact });
            }
            watched.iter().for_each(|&tid| governor.separate(Tid(tid)));
            play(&mut governor, 1, [49, 1]);
            (governor.restarts, governor.swaps_often())
        };
        let born_of = |tid| Fact::Born { creator: task(tid), at: WINDOW };
        assert_eq!(restarts_after(vec![], &[]), (1, true), "a command's threads");
        assert_eq!(restarts_after(vec![], &[1]), (1000, false), "one has had a breakpoint");
        assert_eq!(restarts_after(vec![(1, found()), (2, found())], &[]), (1000, false));
        let children = vec![(3, found()), (1, born_of(3)), (2, born_of(3))];
        assert_eq!(restarts_after(children, &[]), (1, true), "born after attaching");
        let cousins = vec![(3, found()), (4, found()), (1, born_of(3)), (2, born_of(4))];
        assert_eq!(restarts_after(cousins, &[]), (1000, false));
    }

    #[test]
    fn swaps_are_frequent_only_while_they_save_much() {
        let mut governor = governor(Budget::Usual);
        let answers = [[20, 1], [1000, 1], [400, 1], [20, 20]].map(|lengths| {
            play(&mut governor, 1, lengths);
            governor.swaps_often()
        });
        assert_eq!(answers, [true, false, true, false]);
    }

    #[test]
    fn a_rate_that_was_asked_for_stays() {
        assert_eq!(play(&mut governor(Budget::Unlimited), 99, [20, 20]), PERIOD);
    }

    #[test]
    fn a_thread_that_ran_at_attaching_and_never_switches_is_paid_for() {
        let mut governor = governor(Budget::Share(0.005));
        governor.note(&Observation { time: WINDOW, task: task(1), fact: found() });
        governor.decide(WINDOW.times(2));
        assert_eq!(governor.periods[governor.chosen], PERIOD.times(4));
    }

    #[test]
    fn a_budget_gets_the_fastest_clock_that_fits() {
        // A sample costs 9 µs, which is 0.9% at the full rate.
        let period = |share| play(&mut governor(Budget::Share(share)), 2, [50_000, 20]);
        assert_eq!([0.01, 0.005, 0.001].map(period), [1, 4, 16].map(|factor| PERIOD.times(factor)));
    }
}
