//! A thread that serves many connections or tasks sleeps inside a turn, and all of them wait.

use dwell_format::{Cause, Nanos, Span, ThreadId};

use super::context::{Context, Stacks};
use super::finding::{Costly, Figure, Finding, Kind, command};
use crate::objects::ObjectId;
use crate::pause::Pause;
use crate::tally::Tally;
use crate::turns::ServingLoop;
use crate::views::{service, waits};

pub(super) const KIND: Kind = Kind {
    name: "blocked-event-loop",
    least_share: 0.0,
    cost_lies_in: Costly::Other,
    blind_spot: |context| {
        let mut loops = service::with_clients(context.profile).into_iter();
        let is_open =
            |it: &ServingLoop| it.idle_point.may_be_event_loop() && in_loop(context, it).is_some();
        loops.any(is_open).then_some("a loop that polls only listeners may serve in turn")
    },
    find,
};

/// In one turn.
const LONG_BLOCK: Nanos = Nanos::from_millis(20);
/// In all, where each is briefer: this much, and this share of its threads' time.
const LEAST_TOTAL: Nanos = Nanos::from_millis(30);
const LEAST_SHARE: f64 = 0.01;

/// Whether it is the program's own doing.
pub(super) fn blocks(cause: Cause) -> bool {
    !matches!(cause, Cause::Unknown | Cause::Overhead | Cause::Stopped)
}

#[derive(Default)]
struct Blocks {
    stacks: Stacks,
    causes: Tally<Cause, Nanos>,
    objects: Tally<ObjectId, Nanos>,
    threads: Vec<ThreadId>,
    longest: Nanos,
    most_in_a_turn: Nanos,
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let loops = service::with_clients(context.profile).into_iter();
    let event_loops = loops.filter(|serving| serving.idle_point.is_event_loop(context.profile));
    event_loops.filter_map(|serving| in_loop(context, serving)).chain(in_tasks(context)).collect()
}

fn in_loop(context: &Context<'_, '_>, serving: &ServingLoop) -> Option<Finding> {
    let mut blocks = Blocks::default();
    for &(thread, ref turns) in &serving.threads {
        let spans = turns.all.iter().map(|turn| (turn.span, true));
        for (span, is_turn) in spans.chain(turns.blurred.iter().map(|&span| (span, false))) {
            let sleeps = context.profile.thread(thread).pauses_in(span).iter();
            // An unseen sleep inside a turn may have been given the idle point's stack.
            let sleeps = sleeps.filter(|sleep| !serving.idle_point.has(context.profile, sleep));
            let blocked: Nanos =
                sleeps.filter_map(|sleep| blocks.add(context, thread, sleep, span)).sum();
            blocks.most_in_a_turn =
                blocks.most_in_a_turn.max(if is_turn { blocked } else { Nanos::ZERO });
        }
    }
    let finding = blocks.finding(context)?;
    let evidence = match finding.figures.iter().any(|(name, _)| *name == "resource") {
        true => {
            "The event loop of {threads} waited for {blocked} in all, and for up to {longest} at once. The largest part was {what}, and much of it on {resource}. It served nobody meanwhile."
        }
        false => {
            "The event loop of {threads} waited for {blocked} in all, and for up to {longest} at once. The largest part was {what}. It served nobody meanwhile."
        }
    };
    Some(Finding { evidence, command: command(&["report", "stalls"]), ..finding })
}

fn in_tasks(context: &Context<'_, '_>) -> Option<Finding> {
    let (profile, mut blocks) = (context.profile, Blocks::default());
    for thread in profile.threads.iter().filter(|_| profile.symbols.may_have_tasks()) {
        let is_in_task = |sleep: &&Pause| {
            profile.known_wait(sleep).is_some_and(|it| profile.symbols.task_of(it.stack).is_some())
        };
        thread
            .sleeps()
            .filter(is_in_task)
            .for_each(|sleep| _ = blocks.add(context, thread.id, sleep, Span::ALL));
    }
    blocks.most_in_a_turn = blocks.longest;
    Some(Finding {
        evidence: "Async tasks put {threads} to sleep for {blocked} in all, and for up to {longest} at once. The largest part was a wait {what}. No other task could run there meanwhile.",
        advice: "Use the async form of that call, or move it into spawn_blocking.",
        command: command(&["report", "tasks"]),
        ..blocks.finding(context)?
    })
}

impl Blocks {
    /// Returns the part of the sleep that lies in `span`, if it counts.
    fn add(
        &mut self,
        context: &Context<'_, '_>,
        thread: ThreadId,
        sleep: &Pause,
        span: Span,
    ) -> Option<Nanos> {
        let (profile, selection) = (context.profile, context.selection);
        let (time, charge) = (sleep.asleep().within(span).length(), profile.wait_stack(sleep));
        let wait =
            profile.known_wait(sleep).filter(|wait| blocks(wait.cause) && time > Nanos::ZERO)?;
        (selection.overlaps(thread, sleep.asleep()) && selection.is_in_focus(charge))
            .then_some(())?;
        self.stacks.add(charge, time);
        self.causes.add(wait.cause, time);
        wait.object.inspect(|&object| self.objects.add(object, time));
        self.longest = self.longest.max(time);
        self.threads.extend((self.threads.last() != Some(&thread)).then_some(thread));
        Some(time)
    }

    /// Without its evidence and its command.
    fn finding(self, context: &Context<'_, '_>) -> Option<Finding> {
        let Self { stacks, causes, objects, threads, longest, most_in_a_turn } = self;
        let total: Nanos = stacks.0.values().copied().sum();
        let share = total.share_of(context.selection.elapsed().times(threads.len() as u64));
        (most_in_a_turn >= LONG_BLOCK || total >= LEAST_TOTAL && share >= LEAST_SHARE)
            .then_some(())?;
        let (what, advice) = match causes.largest()? {
            Cause::Disk | Cause::PageFault => (
                "for the disk",
                "Do that I/O in a pool of threads or asynchronously, or keep the file in memory.",
            ),
            Cause::Timer => {
                ("on a timer", "Use one of the loop's own timers in place of the sleep.")
            }
            Cause::Socket | Cause::Pipe | Cause::Poll | Cause::ChildExit | Cause::ChildExec => (
                "for another process",
                "Make that call asynchronous, so that the loop waits for its answer along with the rest.",
            ),
            Cause::Terminal => {
                ("for the terminal", "Write less to the terminal, or write from another thread.")
            }
            Cause::Kernel | Cause::Signal => {
                ("in a system call", "Make that call in another thread.")
            }
            _ => (
                "for a lock or another thread",
                "Keep the loop's thread from waiting: hand that work to a pool, or hold the lock for less time.",
            ),
        };
        let object =
            objects.largest_first().into_iter().next().filter(|(_, time)| time.times(4) >= total);
        let object =
            object.map(|(it, _)| ("resource", Figure::Name(waits::describe(context.profile, it))));
        let figures = [
            ("threads", Figure::Name(context.name_of(&threads))),
            ("what", Figure::Name(what.to_owned())),
            ("blocked", Figure::Time(total)),
            ("longest", Figure::Time(longest)),
        ];
        Some(Finding {
            cost: total,
            figures: figures.into_iter().chain(object).collect(),
            sides: vec![("in", context.places(&stacks))],
            advice,
            threads,
            ..Finding::default()
        })
    }
}
