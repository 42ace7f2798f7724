//! One live thread's state, and its totals beside the scheduler's.

use dwell_format::{
    Account, Builder, Delay, Nanos, ProcessId, SchedulerReading, StackId, State, Switch, ThreadId,
};

use crate::observation::SchedulerTotals;

/// What is known of a thread's state when it is first heard of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Beginning {
    In(State),
    /// A perf.data lists all of a machine's threads, and may have no record of one's running. So it has no state until
    /// it is seen to.
    Unseen {
        is_born: bool,
    },
}

pub(super) struct LiveThread {
    pub(super) id: ThreadId,
    pub(super) process: ProcessId,
    pub(super) name: String,
    /// What the scheduler had counted before the recording began.
    pub(super) before_start: SchedulerTotals,
    /// Sampled as it was about to leave its CPU.
    pub(super) leaving_stack: Option<StackId>,
    /// The stack pointer and the stack of the call whose visits are watched.
    pub(super) watched_call: Option<(u64, StackId)>,
    /// Whether it was born at `since`, for a thread that has no state yet.
    unseen: Option<bool>,
    state: State,
    since: Nanos,
    cpu: u32,
    account: Account,
    /// The waits for a CPU that switch records or `Delay` rows have explained.
    explained_delay: Nanos,
    delay_explained_until: Nanos,
    has_woken_since: bool,
}

impl LiveThread {
    pub(super) fn new(
        builder: &mut Builder,
        id: ThreadId,
        process: ProcessId,
        beginning: Beginning,
        time: Nanos,
    ) -> Self {
        let (state, unseen) = match beginning {
            Beginning::In(state) => (state, None),
            Beginning::Unseen { is_born } => (State::Unknown, Some(is_born)),
        };
        let first = unseen.is_none().then_some(Switch { time, thread: id, state, cpu: 0 });
        builder.events.switches.extend(first);
        Self {
            id,
            process,
            name: String::new(),
            before_start: SchedulerTotals::default(),
            leaving_stack: None,
            watched_call: None,
            unseen,
            state,
            since: time,
            cpu: 0,
            account: Account { thread: id, ..Account::default() },
            explained_delay: Nanos::ZERO,
            delay_explained_until: time,
            has_woken_since: false,
        }
    }

    pub(super) fn asleep_since(&self) -> Option<Nanos> {
        (self.state == State::Blocked).then_some(self.since)
    }

    pub(super) fn wants_cpu(&self) -> bool {
        matches!(self.state, State::Running | State::Runnable)
    }

    /// A thread that was found running may never switch.
    pub(super) fn note_sample(&mut self, builder: &mut Builder) {
        if self.account.arrivals == 0 && self.since == Nanos::ZERO {
            self.switch(builder, self.since, State::Running, self.cpu);
        }
    }

    /// Gives a thread that was unseen its first state. One that was running when perf began has no record of its arrival.
    pub(super) fn appear(&mut self, builder: &mut Builder, time: Nanos, cpu: u32) {
        (self.state, self.since, self.cpu) = match self.unseen.take() {
            None => return,
            Some(true) => (State::Runnable, self.since, 0),
            Some(false) => (State::Running, time, cpu),
        };
        self.account.arrivals = 1;
        let Self { id: thread, state, since: time, cpu, .. } = *self;
        builder.events.switches.push(Switch { time, thread, state, cpu });
    }

    pub(super) fn divide(&mut self, user_time: Nanos, kernel_time: Nanos) {
        self.account = Account { user_time, kernel_time, ..self.account };
    }

    pub(super) fn switch(&mut self, builder: &mut Builder, time: Nanos, state: State, cpu: u32) {
        let time = time.max(self.since);
        if let Some(is_born) = self.unseen {
            self.appear(builder, time, cpu);
            if !is_born && state == State::Running {
                return;
            }
        }
        // Only a running thread can leave a CPU. If it has never arrived, it was on one from the start.
        if state != State::Running && self.account.arrivals == 0 {
            self.switch(builder, self.since, State::Running, cpu);
        }
        match self.state {
            State::Running => self.account.running += time - self.since,
            State::Runnable => self.explained_delay += time - self.since,
            _ => self.has_woken_since = true,
        }
        self.account.arrivals += u64::from(state == State::Running);
        (self.state, self.since, self.cpu) = (state, time, cpu);
        builder.events.switches.push(Switch { time, thread: self.id, state, cpu });
    }

    pub(super) fn polled(&mut self, builder: &mut Builder, reading: SchedulerReading) {
        let reading =
            SchedulerReading { time: reading.time.max(self.since), thread: self.id, ..reading };
        if let Some(Switch { time, state, .. }) = reading.news(self.state) {
            (self.state, self.since) = (state, time);
            self.account.running += reading.ran;
            // A thread that was found on a CPU may never arrive on one.
            self.account.arrivals = self.account.arrivals.saturating_add(reading.arrivals).max(1);
        }
        builder.events.scheduler_readings.push(reading);
    }

    /// Takes in the scheduler's totals, which were read between `began` and `now`.
    pub(super) fn check_against_scheduler(
        &mut self,
        builder: &mut Builder,
        began: Nanos,
        now: Nanos,
        totals: SchedulerTotals,
        kernel_tick: Nanos,
    ) {
        if self.since > began {
            return;
        }
        let on_cpu = if self.state == State::Running { now - self.since } else { Nanos::ZERO };
        self.account = Account {
            checked_running: self.account.running + on_cpu,
            checked_arrivals: self.account.arrivals,
            scheduler_running: Some(totals.running - self.before_start.running),
            scheduler_lag: on_cpu.min(kernel_tick),
            ..self.account
        };
        // While the thread waits for a CPU, the scheduler may have counted part of that wait.
        if self.state != State::Runnable {
            let waited =
                totals.waiting_for_cpu - self.before_start.waiting_for_cpu - self.explained_delay;
            self.explained_delay += waited;
            let since = std::mem::replace(&mut self.delay_explained_until, now);
            if std::mem::take(&mut self.has_woken_since) {
                builder.events.delays.push(Delay { time: now, thread: self.id, since, waited });
            }
        }
    }

    pub(super) fn exit(mut self, builder: &mut Builder, time: Nanos) {
        // A reading may have found it gone.
        if self.state != State::Exited {
            self.switch(builder, time, State::Exited, self.cpu);
        }
        builder.definitions.accounts.push(Account { exit: Some(self.since), ..self.account });
    }

    /// For a thread that outlives the recording.
    pub(super) fn close_account(&self, builder: &mut Builder, end: Nanos) {
        let on_cpu = if self.state == State::Running { end - self.since } else { Nanos::ZERO };
        builder
            .definitions
            .accounts
            .push(Account { running: self.account.running + on_cpu, ..self.account });
    }
}
