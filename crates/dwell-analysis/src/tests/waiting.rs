//! Wakers, the critical path and lock holders.

use dwell_format::*;

use super::script::{Script, check, ms, whole};
use crate::holders::Holders;
use crate::views::{locks, path, waits, wakeups};
use crate::{Filter, Metric, Selection};

/// Main waits on a condition from 2 to 10 while a worker computes, and then computes itself.
fn hand_over(access: Access) -> (Script, ThreadId, ThreadId) {
    let mut script = Script::new(access);
    let main = script.process("app", None, 0.0);
    let worker = script.thread(main, 2.0);
    script.compute(main, "before", 0, 2);
    script.compute(worker, "produce", 2, 10);
    script.sleep(main, "consume", Cause::Condition, 2.0, 10.0);
    script.compute(main, "after", 10, 15);
    script.exit(main, 15.0);
    (script, main, worker)
}

fn add_decoy(script: &mut Script, main: ThreadId) {
    let decoy = script.thread(main, 0.0);
    script.compute(decoy, "decoy", 0, 15);
    script.exit(decoy, 15.0);
}

const THROUGH_THE_WORKER: [(&str, f64); 3] = [("before", 2.0), ("produce", 8.0), ("after", 5.0)];

#[test]
fn the_path_crosses_to_a_recorded_waker() {
    let (mut script, main, worker) = hand_over(Access::Full);
    script.wake(worker, main, 10.0);
    add_decoy(&mut script, main);
    check(&script.load(15.0), Metric::Path, &THROUGH_THE_WORKER);
}

#[test]
fn of_two_running_threads_the_one_that_then_stopped_is_inferred() {
    let (mut script, main, worker) = hand_over(Access::User);
    script.exit(worker, 10.0);
    add_decoy(&mut script, main);
    let profile = script.load(15.0);
    check(&profile, Metric::Path, &THROUGH_THE_WORKER);
    assert_eq!(path::path(&whole(&profile), 1).unwrap().inferred_crossings, 1);
}

#[test]
fn no_edge_is_invented_between_equal_candidates_or_against_the_records() {
    for (access, has_decoy) in [(Access::User, true), (Access::Full, false)] {
        let (mut script, main, worker) = hand_over(access);
        script.exit(worker, 15.0);
        if has_decoy {
            add_decoy(&mut script, main);
        }
        let profile = script.load(15.0);
        check(&profile, Metric::Path, &[("before", 2.0), ("consume", 8.0), ("after", 5.0)]);
        assert_eq!(path::path(&whole(&profile), 1).unwrap().unexplained(), ms(8.0));
    }
}

#[test]
fn an_expired_timeout_is_the_timers_doing_whoever_ran() {
    let (mut script, _, worker) = hand_over(Access::User);
    script.builder.events.waits[0].timeout = Some(ms(8.0));
    script.exit(worker, 10.0);
    assert_eq!(
        wakeups::rows(&whole(&script.load(15.0))).unwrap()[0].waker,
        wakeups::WakerLabel::Timer
    );
}

#[test]
fn lost_records_are_an_unexplained_stretch() {
    let (mut script, main, worker) = hand_over(Access::Full);
    script.wake(worker, main, 10.0);
    script.exit(worker, 10.0);
    script
        .builder
        .events
        .samples
        .retain(|sample| !(ms(4.5)..ms(7.5)).contains(&sample.time.unwrap()));
    script.builder.definitions.losses.push(Loss {
        kind: LossKind::Scheduling,
        start: ms(4.0),
        end: ms(7.0),
        count: 9,
    });
    check(
        &script.load(15.0),
        Metric::Path,
        &[("before", 2.0), ("produce", 5.0), ("[unexplained]", 3.0), ("after", 5.0)],
    );
}

#[test]
fn a_cycle_of_wake_ups_is_an_unexplained_stretch() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let other = script.thread(main, 0.0);
    for (thread, waker) in [(main, other), (other, main)] {
        script.sleep(thread, "stuck", Cause::Futex, 0.0, 5.0);
        script.wake(waker, thread, 5.0);
    }
    script.compute(main, "after", 5, 10);
    script.exit(main, 10.0);
    check(&script.load(10.0), Metric::Path, &[("[unexplained]", 5.0), ("after", 5.0)]);
}

#[test]
fn a_selected_threads_path_starts_at_its_end() {
    let (mut script, _, worker) = hand_over(Access::Full);
    script.exit(worker, 10.0);
    let profile = script.load(15.0);
    let selection =
        Selection::new(&profile, &Filter { threads: vec!["1".into()], ..Filter::default() })
            .unwrap();
    let path = path::path(&selection, 1).unwrap();
    assert_eq!(
        (path.extent, path.causes[0].places[0].0.function.as_str()),
        (Span::new(ms(2.0), ms(10.0)), "produce")
    );
}

#[test]
fn a_pool_is_idle_and_the_main_threads_wait_is_not() {
    let (mut script, main, _) = hand_over(Access::User);
    let pool = script.thread(main, 0.0);
    script.sleep(pool, "no_work", Cause::Condition, 0.0, 15.0);
    let rows = waits::rows(&whole(&script.load(15.0))).unwrap();
    assert_eq!(
        rows.iter().map(|row| (row.place.function.as_str(), row.is_idle)).collect::<Vec<_>>(),
        [("consume", false), ("no_work", true)]
    );
}

#[test]
fn a_long_wait_is_charged_to_each_holder_in_turn() {
    let mut script = Script::new(Access::Full);
    let first = script.process("app", None, 0.0);
    let [second, third] = [(); 2].map(|()| script.thread(first, 0.0));
    let lock = script.futex(first, 0x100);
    script.compute(first, "computes", 0, 5);
    script.sleep(second, "take;pthread_mutex_lock", Cause::Futex, 0.0, 5.0).resource = lock;
    script.wake(first, second, 5.0);
    script.sleep(second, "sleeps", Cause::Timer, 5.0, 12.0);
    script.sleep(third, "take;pthread_mutex_lock", Cause::Futex, 0.0, 12.0).resource = lock;
    script.wake(second, third, 12.0);
    check(&script.load(12.0), Metric::Held, &[("computes", 10.0), ("sleeps", 7.0)]);
}

/// Main waits for a lock from 1 to 20. Its first holder releases it at 10 to a waiter, which a newcomer overtakes.
fn overtaken(before_taking: impl Fn(&mut Script, ThreadId)) -> Script {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let [first, waiter, newcomer] = [(); 3].map(|()| script.thread(main, 0.0));
    let lock = script.futex(main, 0x100);
    script.compute(first, "first_holds", 0, 10);
    script.sleep(waiter, "take", Cause::Mutex, 0.5, 19.0).resource = lock;
    script.wake(first, waiter, 10.0);
    before_taking(&mut script, newcomer);
    script.compute(newcomer, "newcomer_holds", 12, 20);
    script.sleep(main, "take", Cause::Mutex, 1.0, 20.0).resource = lock;
    script.wake(newcomer, main, 20.0);
    script.exit(main, 20.0);
    script
}

#[test]
fn what_a_holder_did_before_it_took_the_lock_is_off_the_path() {
    let slept =
        overtaken(|script, thread| _ = script.sleep(thread, "rests", Cause::Timer, 0.0, 12.0));
    let holds = [("first_holds", 10.0), ("newcomer_holds", 8.0)];
    check(&slept.load(20.0), Metric::Path, &[holds[0], holds[1], ("take", 2.0)]);
    let computed = overtaken(|script, thread| script.compute(thread, "prepares", 0, 12));
    check(&computed.load(20.0), Metric::Path, &[holds[0], holds[1], ("prepares", 2.0)]);
    let slept_holding = overtaken(|script, thread| {
        script.compute(thread, "prepares", 0, 11);
        script.sleep(thread, "rests", Cause::Timer, 11.0, 12.0);
    });
    let expected = [holds[0], holds[1], ("prepares", 1.0), ("rests", 1.0)];
    check(&slept_holding.load(20.0), Metric::Path, &expected);
}

#[test]
fn a_long_queue_costs_no_more_than_its_length() {
    const THREADS: u32 = 300;
    let mut script = Script::new(Access::Full);
    let mut holder = script.process("app", None, 0.0);
    let (main, lock) = (holder, script.futex(holder, 0x100));
    for turn in 0..THREADS {
        let (next, released) = (script.thread(main, 0.0), f64::from(turn + 1));
        script.sleep(holder, "holds", Cause::Timer, turn.into(), released);
        script.sleep(next, "take", Cause::Mutex, 0.0, released).resource = lock;
        script.wake(holder, next, released);
        holder = next;
    }
    let profile = script.load(THREADS.into());
    check(&profile, Metric::Held, &[("holds", f64::from(THREADS * (THREADS + 1) / 2))]);
    let mut stretches = 0;
    Holders::new(&profile).during_waits(&whole(&profile), |_, _| stretches += 1);
    assert!(stretches <= 3 * THREADS, "{stretches}");

    // From 10.5 to 11, 290 threads wait; then 289 and 288; and from 13 to 13.5, 287.
    let filter = Filter { from: Some(ms(10.5)), to: Some(ms(13.5)), ..Filter::default() };
    let table = Metric::Held.table(&Selection::new(&profile, &filter).unwrap()).unwrap();
    assert_eq!(Nanos(table.total().total), ms(145.0 + 289.0 + 288.0 + 143.5));
}

#[test]
fn a_deadlocked_wait_has_the_owner_that_the_lock_named() {
    let mut script = Script::new(Access::User);
    let owner = script.process("app", None, 0.0);
    let waiter = script.thread(owner, 0.0);
    let [lock, unnamed] = [0x100, 0x200].map(|address| script.futex(owner, address));
    script.sleep(owner, "never_returns", Cause::Mutex, 0.0, 99.0).resource = unnamed;
    script.sleep(waiter, "take", Cause::Mutex, 0.0, 99.0).resource = lock;
    script.builder.events.holders.extend((1..5).map(|at| Holder {
        time: ms(at.into()),
        resource: lock.unwrap(),
        thread: owner,
    }));
    check(&script.load(10.0), Metric::Held, &[("never_returns", 10.0), ("[unknown holder]", 10.0)]);
}

#[test]
fn a_rwlocks_two_futexes_are_one_lock_and_a_condition_is_none() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    for (function, address) in [
        ("pthread_rwlock_rdlock", 0x108),
        ("pthread_rwlock_wrlock", 0x10c),
        ("pthread_cond_wait", 0x228),
    ] {
        let (thread, resource) = (script.thread(main, 0.0), script.futex(main, address));
        script.sleep(thread, function, Cause::Futex, 0.0, 3.0).resource = resource;
    }
    let rows = locks::rows(&whole(&script.load(3.0))).unwrap();
    assert_eq!(
        rows.iter().map(|row| (row.name.as_deref(), row.waited)).collect::<Vec<_>>(),
        [(Some("0x100"), ms(6.0))]
    );
}

#[test]
fn brief_holds_are_charged_to_the_samples_inside_them() {
    let mut script = Script::new(Access::Full);
    let holder = script.process("app", None, 0.0);
    let (waiter, lock) = (script.thread(holder, 0.0), script.futex(holder, 0x100));
    for tick in 1..=20 {
        // One hold in five contains a tick; the others lie between ticks, nearer to innocent samples.
        let (is_hit, tick) = (tick % 5 == 0, f64::from(tick));
        let start = if is_hit { tick - 0.1 } else { tick - 0.6 };
        script.sleep(waiter, "take", Cause::Mutex, start, start + 0.2).resource = lock;
        script.wake(holder, waiter, start + 0.2);
        script.sample(holder, if is_hit { "guilty" } else { "innocent" }, tick - 0.05);
    }
    script.sample(holder, "innocent", 21.0);
    check(&script.load(21.0), Metric::Held, &[("guilty", 4.0)]);
}

#[test]
fn brief_holds_under_a_slower_clock_have_a_pool_of_their_own() {
    let mut script = Script::new(Access::Full);
    let holder = script.process("app", None, 0.0);
    let (waiter, lock) = (script.thread(holder, 0.0), script.futex(holder, 0x100));
    script.builder.definitions.clock_changes.push(ClockChange { time: ms(10.5), period: ms(10.0) });
    for tick in 1..=110 {
        let (name, is_hit) = if tick <= 10 { ("early", true) } else { ("late", tick % 10 == 0) };
        let tick = f64::from(tick);
        script.sleep(waiter, "take", Cause::Mutex, tick - 0.1, tick + 0.1).resource = lock;
        script.wake(holder, waiter, tick + 0.1);
        if is_hit {
            script.sample(holder, name, tick - 0.05);
        }
    }
    script.sample(holder, "late", 120.0);
    check(&script.load(120.0), Metric::Held, &[("early", 2.0), ("late", 20.0)]);
}

#[test]
fn of_two_threads_that_finish_together_the_last_woke_the_one_that_waited() {
    let (mut script, main, worker) = hand_over(Access::User);
    let earlier = script.thread(main, 2.0);
    script.compute(earlier, "earlier", 2, 10);
    script.exit(earlier, 10.1);
    script.exit(worker, 10.2);
    check(&script.load(15.0), Metric::Path, &THROUGH_THE_WORKER);
}

#[test]
fn a_waker_that_exits_just_before_its_process_stays_on_the_path() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let worker = script.thread(main, 0.0);
    script.compute(worker, "produce", 0, 10);
    script.exit(worker, 10.0);
    script.sleep(main, "consume", Cause::Futex, 0.0, 10.05);
    script.exit(main, 10.5);
    let profile = script.load(10.5);
    let path = path::path(&whole(&profile), 1).unwrap();
    assert_eq!((path.unexplained(), path.causes[0].time), (ms(0.0), ms(10.0)));
}

#[test]
fn a_cycle_of_wake_ups_loses_only_its_briefest_sleep() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let helper = script.thread(main, 0.0);
    script.compute(main, "before", 0, 10);
    script.sleep(helper, "read", Cause::Pipe, 0.0, 10.02);
    script.wake(main, helper, 10.02);
    script.sleep(main, "read", Cause::Pipe, 10.0, 10.03);
    script.wake(helper, main, 10.03);
    let unexplained = path::path(&whole(&script.load(11.0)), 1).unwrap().unexplained();
    assert_eq!(unexplained, ms(0.02));
}

#[test]
fn a_thread_that_ticks_is_a_bystander_even_after_a_wait_for_a_lock() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    let (worker, ticker) = (script.thread(main, 0.0), script.thread(main, 0.0));
    script.sleep(ticker, "nap", Cause::Timer, 4.8, 5.0);
    script.sleep(ticker, "take", Cause::Mutex, 5.01, 10.02);
    script.sleep(ticker, "nap", Cause::Timer, 10.095, 12.0);
    script.sleep(main, "wait", Cause::Condition, 10.05, 12.0);
    script.sleep(worker, "serve", Cause::Condition, 0.0, 10.1);
    let profile = script.load(13.0);
    let sleep = profile.thread(worker).sleeps().next().unwrap();
    assert_eq!(profile.edge(worker, sleep).likely_thread(), Some(main));
}

#[test]
fn a_holder_that_sleeps_is_not_idle_in_a_service_and_is_no_waiter() {
    let mut script = Script::new(Access::Full);
    script.setup.scope = Scope::Attached;
    let main = script.process("app", None, 0.0);
    let holder = script.thread(main, 0.0);
    let lock = script.futex(main, 8);
    script.sleep(holder, "nap", Cause::Timer, 1.0, 90.0);
    script.sleep(main, "take", Cause::Mutex, 2.0, 91.0).resource = lock;
    script.wake(holder, main, 91.0);
    let profile = script.load(100.0);
    let selection = whole(&profile);
    let path = crate::views::path::path(&selection, 1).unwrap();
    assert_eq!(path.causes[0].cause, crate::PathCause::Waiting(Cause::Timer));
    let found = crate::findings::findings(&selection).unwrap().found;
    assert_eq!(
        found[0].figures[0],
        ("threads", crate::findings::Figure::Name("app/[unknown] 0".into()))
    );
}

#[test]
fn a_range_has_the_same_path_from_a_waypoint_as_from_the_exit() {
    const TURNS: u32 = 20_000;
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let threads = [main, script.thread(main, 0.0)];
    for turn in 0..TURNS {
        let (worker, waiter) = (threads[turn as usize % 2], threads[1 - turn as usize % 2]);
        script.compute(worker, &format!("step_{}", turn % 7), turn, turn + 1);
        script.sleep(waiter, "await", Cause::Pipe, turn.into(), (turn + 1).into());
        script.wake(worker, waiter, (turn + 1).into());
    }
    let profile = script.load(TURNS.into());
    let steps = |from: f64| {
        let (mut steps, range) = (Vec::new(), Span::new(ms(from), ms(from + 20.0)));
        crate::path::walk_from_exit(&profile, range, |step| {
            steps.push((step.stretch.thread, step.stretch.span, step.ends_in_wakeup))
        });
        steps
    };
    let starts = [100.5, 7_000.0, 15_890.25, 19_970.0];
    let from_exit = starts.map(steps);
    assert!(profile.waypoints.get().is_none());
    crate::path::walk_from_exit(&profile, Span::ALL, |_| {});
    assert!(profile.waypoints.get().unwrap().len() >= 4);
    assert_eq!(starts.map(steps), from_exit);
}

#[test]
fn a_sibling_on_a_timer_is_a_signals_sender_only_if_no_other_ran() {
    let sender = |is_holder_there: bool| {
        let mut script = Script::new(Access::User);
        let waiter = script.process("server", None, 0.0);
        let [holder, writer] = [(); 2].map(|()| script.process("server", Some(waiter), 0.0));
        let (resource, _) = script.builder.resource(Resource::default());
        let symbol = script.builder.string("for signals");
        let name = ResourceName { resource, symbol, offset: 0, duty: Duty::Signals };
        script.builder.definitions.resource_names.push(name);
        script.sleep(waiter, "main;wait_for_lock", Cause::Poll, 1.0, 200.0).resource =
            Some(resource);
        script.sleep(
            holder,
            "main;read",
            Cause::Socket,
            1.0,
            if is_holder_there { 199.5 } else { 300.0 },
        );
        script.sleep(writer, "main;nap", Cause::Timer, 1.0, 199.9);
        script.sleep(writer, "main;nap", Cause::Timer, 200.01, 399.0);
        let profile = script.load(400.0);
        let sleep = profile.thread(waiter).sleeps().next().unwrap();
        profile.edge(waiter, sleep).waking_thread().map(|thread| thread == writer)
    };
    assert_eq!([false, true].map(sender), [Some(true), None]);
}

#[test]
fn a_thread_that_a_long_timer_has_just_woken_gives_way_unless_the_wait_was_long_too() {
    for (waits_from, is_by_timer) in [(49.0, false), (20.0, true)] {
        let mut script = Script::new(Access::User);
        let main = script.process("app", None, 0.0);
        let (worker, ticker) = (script.thread(main, 0.0), script.thread(main, 0.0));
        script.sleep(ticker, "nap", Cause::Timer, 0.0, 49.95);
        script.sleep_unseen(ticker, 50.01, 52.0);
        script.sleep(main, "wait", Cause::Condition, 50.05, 52.0);
        script.sleep(worker, "serve", Cause::Condition, waits_from, 50.02);
        let profile = script.load(53.0);
        let sleep = profile.thread(worker).sleeps().next().unwrap();
        let waker = if is_by_timer { ticker } else { main };
        assert_eq!(profile.edge(worker, sleep).likely_thread(), Some(waker));
    }
}
