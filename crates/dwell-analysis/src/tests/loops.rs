//! Waits that a last waker does not explain: background threads, polling, spinning and idle servers.

use dwell_format::*;

use super::script::{Script, check, ms, predicted, whole};
use crate::views::path::{self, Reason};
use crate::what_if::{Caveat, best_changes, predict};
use crate::{Metric, PathCause, Profile};

fn two_threads(access: Access) -> (Script, ThreadId, ThreadId) {
    let mut script = Script::new(access);
    script.setup.cpus = Some(2);
    script.outcome.exit_code = Some(0);
    let main = script.process("app", None, 0.0);
    let other = script.thread(main, 0.0);
    (script, main, other)
}

/// `turns` sleeps of `period` each, from zero on.
fn tick(script: &mut Script, thread: ThreadId, names: &str, period: u32, turns: u32) {
    for turn in 0..turns {
        let (from, to) = (f64::from(turn * period), f64::from((turn + 1) * period));
        script.sleep(thread, names, Cause::Timer, from, to).timeout = Some(ms(period.into()));
    }
}

/// Main computes until `done`, and then waits until the other thread exits at `end`.
fn join(mut script: Script, (main, other): (ThreadId, ThreadId), done: u32, end: f64) -> Profile {
    script.compute(main, "work", 0, done);
    script.sleep(main, "join", Cause::Join, done.into(), end).target = Some(other);
    script.exit(other, end);
    script.exit(main, end);
    script.load(end)
}

fn rivals(profile: &Profile) -> Vec<(String, Reason)> {
    let path = path::path(&whole(profile), 1).unwrap();
    path.rivals.into_iter().map(|rival| (rival.place.function, rival.reason)).collect()
}

fn advice(profile: &Profile) -> Vec<String> {
    best_changes(&whole(profile)).unwrap().into_iter().map(|advice| advice.target.name).collect()
}

#[test]
fn a_thread_that_sleeps_until_told_has_only_its_last_turn_on_the_path() {
    for access in [Access::Full, Access::User] {
        let (mut script, main, other) = two_threads(access);
        tick(&mut script, other, "progress", 20, 11);
        let profile = join(script, (main, other), 210, 220.0);
        check(&profile, Metric::Path, &[("work", 210.0), ("progress", 10.0)]);
        assert_eq!(predicted(&profile, &["work=50%"]), ms(115.0));
        assert_eq!((advice(&profile)[0].as_str(), rivals(&profile)), ("work", Vec::new()));
    }
}

#[test]
fn sleeps_that_go_on_long_after_the_other_threads_work_are_real_timers() {
    let (mut script, main, other) = two_threads(Access::Full);
    tick(&mut script, other, "paced", 20, 11);
    let profile = join(script, (main, other), 100, 220.0);
    check(&profile, Metric::Path, &[("paced", 220.0)]);
    assert_eq!(
        ["work=50%", "paced=50%"].map(|change| predicted(&profile, &[change])),
        [220.0, 110.0].map(ms)
    );
}

#[test]
fn time_outs_that_expired_before_a_wake_up_are_no_fixed_work() {
    let (mut script, main, other) = two_threads(Access::Full);
    for (from, to) in [(0.0, 100.0), (100.0, 200.0), (200.0, 250.0)] {
        script.sleep(other, "progress", Cause::Condition, from, to).timeout = Some(ms(100.0));
    }
    script.wake(main, other, 250.0);
    assert_eq!(predicted(&join(script, (main, other), 250, 251.0), &["work=50%"]), ms(126.0));
}

#[test]
fn a_thread_that_computes_until_told_is_irrelevant_but_one_with_the_same_work_is_not() {
    let run = |function, end| {
        let (mut script, main, other) = two_threads(Access::Full);
        script.compute(other, function, 0, end);
        join(script, (main, other), 500, end.into())
    };
    let told = run("search", 501);
    check(&told, Metric::Path, &[("work", 500.0), ("search", 1.0)]);
    assert_eq!(
        (predicted(&told, &["work=50%"]), advice(&told)),
        (ms(251.0), vec!["work".to_owned()])
    );
    assert_eq!(predicted(&run("work", 501), &["work=50%"]), ms(250.5));
    let slower = run("search", 600);
    check(&slower, Metric::Path, &[("search", 600.0)]);
    assert_eq!(predicted(&slower, &["work=50%"]), ms(600.0));
}

#[test]
fn a_weak_sign_names_both_threads_and_gives_a_range() {
    let run = |end| {
        let (mut script, main, other) = two_threads(Access::Full);
        script.compute(other, "search", 0, end);
        join(script, (main, other), 500, end.into())
    };
    let profile = run(510);
    assert_eq!(rivals(&profile), [("search".to_owned(), Reason::WeakSign)]);
    let prediction = predict(&whole(&profile), &["work=50%".parse().unwrap()]).unwrap();
    assert_eq!(
        (prediction.range, prediction.caveats),
        (Some((ms(260.0), ms(510.0))), vec![Caveat::WideRange])
    );
    assert_eq!(rivals(&run(530)), [("work".to_owned(), Reason::NearlyAsLong)]);
}

#[test]
fn a_brief_hold_by_a_housekeeper_does_not_hand_it_the_run() {
    let (mut script, main, keeper) = two_threads(Access::Full);
    let lock = script.futex(main, 0x100);
    for start in [0.0, 102.0] {
        script.sleep(keeper, "keep", Cause::Timer, start, start + 100.0);
        script.sleep(keeper, "keep;flush", Cause::Timer, start + 100.0, start + 102.0);
        script.compute(main, "work", start as u32, start as u32 + 100);
        script.sleep(main, "take", Cause::Mutex, start + 100.0, start + 102.0).resource = lock;
        script.wake(keeper, main, start + 102.0);
    }
    script.sleep(keeper, "keep", Cause::Timer, 204.0, 999.0);
    script.compute(main, "work", 204, 250);
    script.exit(main, 250.0);
    let profile = script.load(250.0);
    check(&profile, Metric::Path, &[("work", 246.0), ("flush", 4.0)]);
    assert_eq!(predicted(&profile, &["work=50%"]), ms(125.0));
}

#[test]
fn a_thread_that_was_in_the_way_of_a_page_fault_has_only_that_time_on_the_path() {
    let (mut script, main, trimmer) = two_threads(Access::Full);
    script.compute(main, "work", 0, 98);
    script.sleep(trimmer, "trim", Cause::Timer, 0.0, 97.0);
    script.compute(trimmer, "trim", 97, 100);
    script.sleep(main, "work", Cause::PageFault, 98.0, 100.0);
    script.wake(trimmer, main, 100.0);
    script.sleep(trimmer, "park", Cause::Condition, 100.0, 120.0);
    script.compute(main, "work", 100, 120);
    [main, trimmer].into_iter().for_each(|thread| _ = script.exit(thread, 120.0));
    check(&script.load(120.0), Metric::Path, &[("work", 118.0), ("trim", 2.0)]);
}

#[test]
fn a_thread_that_exits_right_after_a_join_has_not_joined_itself() {
    let (mut script, main, worker) = two_threads(Access::Basic);
    script.compute(worker, "work", 0, 100);
    script.exit(worker, 100.0);
    script.sleep(main, "join", Cause::Join, 0.0, 100.0);
    script.exit(main, 100.1);
    let profile = script.load(101.0);
    let join = profile.thread(main).sleeps().next().unwrap();
    assert_eq!(profile.edge(main, join).waking_thread(), Some(worker));
}

#[test]
fn a_poll_ends_at_a_flag_that_a_sleeper_sets_on_waking() {
    let (mut script, main, other) = two_threads(Access::Full);
    script.sleep(other, "pause", Cause::Timer, 0.0, 99.9);
    script.exit(other, 100.2);
    for turn in 0..100 {
        let from = f64::from(turn);
        script.sleep(main, "await", Cause::Timer, from, from + 1.0).timeout = Some(ms(1.0));
    }
    script.compute(main, "finish", 100, 120);
    script.exit(main, 120.0);
    let gain = ms(120.0) - predicted(&script.load(120.0), &["pause=50%"]);
    assert!((ms(49.0)..=ms(50.0)).contains(&gain), "{gain:?}");
}

#[test]
fn a_spin_is_not_part_of_another_wait_that_follows_it() {
    let (mut script, main, worker) = two_threads(Access::Full);
    let ticker = script.thread(main, 0.0);
    tick(&mut script, ticker, "progress", 20, 6);
    script.exit(ticker, 120.0);
    script.compute(worker, "produce", 0, 104);
    script.exit(worker, 104.5);
    script.compute(main, "await;__sched_yield", 0, 104);
    script.sleep(main, "stop", Cause::Join, 104.8, 120.0).target = Some(ticker);
    script.exit(main, 120.0);
    let profile = script.load(120.0);
    assert_eq!(advice(&profile)[0], "produce");
    assert_eq!(path::path(&whole(&profile), 1).unwrap().unexplained(), Nanos::ZERO);
}

/// Rounds of 20 ms, in which `light` is done after 13 and spins at a barrier.
fn rounds(script: &mut Script, heavy: ThreadId, light: ThreadId) {
    for start in (0..100).step_by(20) {
        script.compute(heavy, "member;heavy", start, start + 20);
        script.compute(light, "member;light", start, start + 13);
        script.compute(light, "member;barrier;__sched_yield", start + 13, start + 20);
    }
}

#[test]
fn a_spin_is_for_a_thread_of_the_same_team_and_not_for_a_busy_stranger() {
    let (mut script, main, heavy) = two_threads(Access::Full);
    script.setup.cpus = Some(3);
    let stranger = script.thread(main, 0.0);
    rounds(&mut script, heavy, main);
    script.sleep(heavy, "member;park", Cause::Condition, 104.0, 130.0);
    script.compute(heavy, "member;heavy", 100, 104);
    script.compute(stranger, "index", 0, 130);
    script.compute(main, "finish", 100, 130);
    [main, heavy, stranger].into_iter().for_each(|thread| _ = script.exit(thread, 130.0));
    assert_eq!(advice(&script.load(130.0))[0], "heavy");
}

#[test]
fn a_thread_that_spins_at_a_barrier_did_not_take_nearly_as_long() {
    let (mut script, main, light) = two_threads(Access::Full);
    rounds(&mut script, main, light);
    script.exit(light, 100.0);
    script.compute(main, "finish", 100, 102);
    script.exit(main, 102.0);
    assert_eq!(rivals(&script.load(102.0)), []);
}

#[test]
fn polling_and_spinning_are_waits_for_the_thread_that_works_meanwhile() {
    for spins in [false, true] {
        let (mut script, main, worker) = two_threads(Access::Full);
        script.compute(worker, "produce", 0, 99);
        script.exit(worker, 99.0);
        match spins {
            true => script.compute(main, "await;__sched_yield", 0, 100),
            false => tick(&mut script, main, "await;__sched_yield", 2, 50),
        }
        script.compute(main, "finish", 100, 120);
        script.exit(main, 120.0);
        let profile = script.load(120.0);
        check(
            &profile,
            Metric::Path,
            &[("produce", 99.0), ("__sched_yield", 1.0), ("finish", 20.0)],
        );
        let cause = if spins { PathCause::Spinning } else { PathCause::Polling };
        assert!(
            path::path(&whole(&profile), 1).unwrap().causes.iter().any(|row| row.cause == cause)
        );
        assert_eq!(
            (predicted(&profile, &["produce=50%"]), advice(&profile)),
            (ms(70.5), ["produce", "finish"].map(str::to_owned).into())
        );
    }
}

#[test]
fn a_timer_beside_a_busy_thread_is_doubtful() {
    let (mut script, main, worker) = two_threads(Access::Full);
    script.compute(worker, "produce", 0, 120);
    tick(&mut script, main, "await", 2, 50);
    script.compute(main, "finish", 100, 120);
    script.exit(main, 120.0);
    let profile = script.load(120.0);
    assert_eq!(rivals(&profile), [("produce".to_owned(), Reason::BusyMeanwhile)]);
    assert_eq!(path::path(&whole(&profile), 1).unwrap().doubtful, ms(100.0));
}

#[test]
fn a_join_that_never_slept_comes_before_the_next_step() {
    let (mut script, main, other) = two_threads(Access::Full);
    script.compute(other, "aside", 0, 70);
    script.exit(other, 70.0);
    script.compute(main, "main;first", 0, 100);
    script.compute(main, "main;second", 100, 200);
    script.exit(main, 200.0);
    let prediction = predict(&whole(&script.load(200.0)), &["first=10%".parse().unwrap()]).unwrap();
    assert_eq!((prediction.elapsed, prediction.range), (ms(170.0), Some((ms(110.0), ms(170.0)))));
}

#[test]
fn a_pool_shares_out_what_is_left_when_a_large_job_shrinks() {
    let (mut script, main, first) = two_threads(Access::Full);
    let second = script.thread(main, 0.0);
    script.compute(first, "large", 0, 80);
    script.compute(first, "small", 80, 100);
    script.compute(second, "small", 0, 100);
    [first, second].into_iter().for_each(|worker| _ = script.exit(worker, 100.0));
    script.sleep(main, "join", Cause::Join, 0.0, 100.0);
    script.exit(main, 100.0);
    let profile = script.load(100.0);
    assert_eq!(
        ["large=50%", "small=50%"].map(|change| predicted(&profile, &[change])),
        [80.0, 80.0].map(ms)
    );
}

#[test]
fn a_servers_idle_time_is_nothing_to_gain() {
    let mut script = Script::new(Access::User);
    script.setup.scope = Scope::Attached;
    let (server, call) = (script.process("server", None, 0.0), script.builder.string("epoll_wait"));
    let child = script.process("server", Some(server), 10.0);
    script.compute(server, "serve", 0, 10);
    script.compute(child, "save", 10, 90);
    script.exit(child, 90.0);
    script.sleep(server, "await_clients", Cause::Poll, 10.0, 90.0).call = Some(call);
    script.compute(server, "serve", 90, 100);
    let profile = script.load(100.0);
    check(&profile, Metric::Path, &[("serve", 20.0), ("await_clients", 80.0)]);
    assert_eq!(
        path::path(&whole(&profile), 1).unwrap().causes[0].cause,
        PathCause::Idle(Cause::Poll)
    );
    assert_eq!(
        (advice(&profile), predicted(&profile, &["await_clients=50%"])),
        (Vec::new(), ms(100.0))
    );
}

#[test]
fn a_wait_with_an_unknown_waker_is_never_offered_as_a_gain() {
    let (mut script, main, _) = two_threads(Access::Full);
    script.sleep(main, "await", Cause::Futex, 0.0, 80.0);
    script.compute(main, "finish", 80, 100);
    script.exit(main, 100.0);
    assert_eq!(advice(&script.load(100.0)), ["finish"]);
}

#[test]
fn an_unseen_sleep_does_not_borrow_from_a_function_that_has_long_returned() {
    let (mut script, main, worker) = two_threads(Access::User);
    for nap in 0..20 {
        let from = f64::from(nap) * 0.25;
        script.sleep(main, "startup", Cause::Timer, from, from + 0.2);
    }
    script.sleep(worker, "serve", Cause::Pipe, 0.0, 50.0);
    script.sleep_unseen(main, 50.0, 50.2);
    script.sleep(worker, "serve", Cause::Pipe, 50.2, 99.0);
    script.exit(main, 60.0);
    let profile = script.load(60.0);
    check(&profile, Metric::Blocked, &[("startup", 4.0), ("serve", 59.8), ("[unsampled]", 0.2)]);
    let path = path::path(&whole(&profile), 1).unwrap();
    assert_eq!((path.unexplained(), path.threads[1].1), (ms(0.0), ms(0.2)));
}

#[test]
fn kernel_time_between_a_functions_samples_and_faults_is_its_time_too() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.compute(main, "main;prepare", 0, 10);
    let stack = script.stack("main;scratch");
    let faults = (0..=70).map(|at| Fault {
        time: ms(f64::from(10 + at)),
        thread: main,
        stack,
        ..Fault::default()
    });
    script.builder.events.faults.extend(faults);
    script.compute(main, "main;scratch", 80, 100);
    script.exit(main, 100.0);
    let profile = script.load(100.0);
    check(&profile, Metric::Cpu, &[("prepare", 10.0), ("[kernel]", 70.0), ("scratch", 20.0)]);
    assert_eq!(predicted(&profile, &["scratch=0%"]), ms(10.0));
}

#[test]
fn a_join_in_the_function_that_slept_is_no_turn_of_a_loop() {
    let (mut script, main, other) = two_threads(Access::Full);
    tick(&mut script, main, "main", 200, 1);
    script.compute(other, "until_told", 0, 201);
    script.sleep(main, "main", Cause::Join, 200.0, 201.0).target = Some(other);
    script.exit(other, 201.0);
    script.exit(main, 201.0);
    check(&script.load(201.0), Metric::Path, &[("main", 200.0), ("until_told", 1.0)]);
}

#[test]
fn pollers_that_meet_on_their_way_out_were_not_told_by_each_other() {
    let (mut script, main, first) = two_threads(Access::Full);
    let second = script.thread(main, 0.0);
    for (own, other, at) in [(first, second, 100.02), (second, first, 100.05)] {
        tick(&mut script, own, "worker", 1, 100);
        script.sleep_unseen(own, at, at + 0.01);
        script.wake(other, own, at + 0.01);
    }
    script.compute(main, "work", 0, 99);
    script.sleep_unseen(main, 99.5, 100.1);
    script.exit(first, 100.08);
    [second, main].into_iter().for_each(|thread| _ = script.exit(thread, 100.1));
    assert_eq!(advice(&script.load(100.1)), ["work"]);
}

#[test]
fn computing_keeps_its_gain_beside_switches_that_were_dear_to_record() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    script.compute(main, "before", 0, 100);
    for turn in 0..10_000 {
        let at = 100.0 + f64::from(turn) / 50.0;
        script.sleep(main, "nap", Cause::Timer, at + 0.002, at + 0.018);
    }
    script.exit(main, 300.0);
    script.outcome.exit_code = Some(0);
    let profile = script.load(300.0);
    let selection = whole(&profile);
    assert!(crate::recording_cost::RecordingCost::of(&selection).time > ms(30.0));
    let prediction = predict(&selection, &["before=0%".parse().unwrap()]).unwrap();
    let gain = prediction.before - prediction.elapsed;
    assert!(gain > ms(98.0) && gain < ms(101.0), "{gain:?}");
}

#[test]
fn shorter_sleeps_in_a_loop_that_nothing_recorded_ended_may_gain_nothing() {
    for (turns, caveats) in [(3, vec![]), (12, vec![Caveat::MayPoll])] {
        let (mut script, main, other) = two_threads(Access::Full);
        tick(&mut script, other, "retry", 240 / turns, turns);
        let profile = join(script, (main, other), 100, 240.0);
        let of =
            |change: &str| predict(&whole(&profile), &[change.parse().unwrap()]).unwrap().caveats;
        assert_eq!((of("retry=50%"), of("work=50%")), (caveats, vec![]));
    }
}

#[test]
fn a_process_that_ends_in_the_last_turn_of_a_back_off_is_only_suspected() {
    let mut script = Script::new(Access::Full);
    let shell = script.process("sh", None, 0.0);
    let [poller, other] = ["poller", "other"].map(|name| script.process(name, Some(shell), 0.0));
    let mut time = 0.0;
    for length in [[1.0; 10], [100.0; 10]].concat() {
        script.sleep(poller, "retry", Cause::Timer, time, time + length).timeout = Some(ms(length));
        time += length;
    }
    script.sleep(other, "nap", Cause::Timer, 0.0, 950.0);
    script.exit(other, 950.0);
    script.exit(poller, time);
    script.sleep(shell, "wait", Cause::ChildExit, 0.0, time).target = Some(poller);
    script.exit(shell, time);
    assert_eq!(rivals(&script.load(time)), [("retry".to_owned(), Reason::WeakSign)]);
}
