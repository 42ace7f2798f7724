//! How running and sleeping time is divided.

use dwell_format::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::{Script, check, ms, whole};
use crate::graph::teams::Teams;
use crate::graph::wakers::edges_by_stretch;
use crate::views::ledger::Ledger;
use crate::views::quality::Quality;
use crate::views::{locks, path, stat, syscalls, threads, waits, wakeups};
use crate::{Activity, Metric};

#[test]
fn dropped_ticks_are_kernel_time_and_the_last_part_is_unsampled() {
    for (access, expected) in [
        (Access::User, &[("work", 4.0), ("[kernel]", 6.0), ("[unsampled]", 0.5)][..]),
        (Access::Full, &[("work", 4.0), ("[unsampled]", 6.5)]),
    ] {
        let mut script = Script::new(access);
        let main = script.process("app", None, 0.0);
        script.compute(main, "work", 3, 7);
        script.exit(main, 10.5);
        check(&script.load(10.5), Metric::Cpu, expected);
    }
}

#[test]
fn a_thread_shorter_than_a_period_is_never_kernel_time() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.exit(main, 0.6);
    check(&script.load(0.6), Metric::Cpu, &[("[unsampled]", 0.6)]);
}

#[test]
fn a_thread_whose_children_take_its_clock_is_unsampled_and_not_in_the_kernel() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    for step in 1..=10 {
        let child = script.thread(main, 0.4 * f64::from(step));
        script.exit(child, 0.4 * f64::from(step));
    }
    script.exit(main, 4.0);
    check(&script.load(4.0), Metric::Cpu, &[("[unsampled]", 4.0)]);
}

#[test]
fn samples_of_the_switch_give_way_before_the_programs_own() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    script.compute(main, "work", 0, 3);
    [3.2, 3.4, 3.6, 3.8]
        .iter()
        .for_each(|&at| script.sample(main, "work;finish_task_switch_[k]", at));
    script.exit(main, 4.0);
    check(&script.load(4.0), Metric::Cpu, &[("work", 3.0), ("finish_task_switch", 1.0)]);
}

#[test]
fn the_surplus_of_many_switches_does_not_push_claims_into_what_follows() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    // The clock ticks through the switches, which take a fifth of the time. Only the second spell has samples in them.
    for (from, in_switch) in [(0, "serve"), (600, "serve;finish_task_switch_[k]")] {
        for at in (from..from + 500).map(f64::from) {
            for start in [0.1, 0.3, 0.5, 0.7] {
                script.sleep_unseen(main, at + start, at + start + 0.05);
            }
            script.sample(main, if at % 2.0 == 0.0 { in_switch } else { "serve" }, at + 1.0);
        }
        script.compute(main, "scan", from + 500, from + 600);
    }
    script.exit(main, 1200.0);
    let profile = script.load(1200.0);
    let mut in_scan = Nanos::ZERO;
    profile.slices(main, Span::new(ms(500.0), ms(600.0)), |slice| {
        if crate::views::place::Place::of(&profile, slice.charge).function == "scan" {
            in_scan += slice.span.length();
        }
    });
    assert_eq!(in_scan, ms(100.0));
}

#[test]
fn samples_by_cycles_share_the_time_that_the_clock_saw() {
    let mut script = Script::new(Access::User);
    script.setup.sampler = Sampler::Cycles;
    let main = script.process("app", None, 0.0);
    script
        .builder
        .events
        .ticks
        .extend((1..=6).map(|at| Tick { time: ms(at.into()), thread: main }));
    [("a", 2.0), ("a", 4.0), ("b", 6.0)]
        .iter()
        .for_each(|&(name, at)| script.sample(main, name, at));
    script.exit(main, 10.0);
    check(&script.load(10.0), Metric::Cpu, &[("a", 4.0), ("b", 2.0), ("[kernel]", 4.0)]);
}

#[test]
fn time_that_the_scheduler_did_not_count_is_stolen_and_not_the_kernels() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.compute(main, "work", 0, 7);
    let account = script.exit(main, 10.0);
    (account.running, account.checked_running, account.scheduler_running) =
        (ms(10.0), ms(10.0), Some(ms(7.0)));
    let profile = script.load(10.0);
    check(&profile, Metric::Cpu, &[("work", 7.0)]);
    assert_eq!(Ledger::of(&whole(&profile)).unwrap().get(Activity::Stolen), ms(3.0));
}

#[test]
fn the_rest_of_the_kernels_total_is_teardown_only_up_to_a_limit() {
    for (kernel_total, teardown, is_in_agreement) in [(5.0, 1.0, true), (50.0, 2.0, false)] {
        let mut script = Script::new(Access::User);
        let main = script.process("app", None, 0.0);
        script.compute(main, "work", 0, 4);
        script.exit(main, 4.0).running = ms(4.0);
        (script.outcome.user_time, script.outcome.kernel_time) =
            (Some(ms(kernel_total)), Some(Nanos::ZERO));
        let profile = script.load(60.0);
        check(&profile, Metric::Cpu, &[("work", 4.0), ("[exit]", teardown)]);
        let (ledger, kernel) = Quality::of(&whole(&profile)).cpu_check.unwrap();
        assert_eq!(ledger.measured, ms(4.0));
        assert_eq!(ledger.measured + ledger.assumed_teardown == kernel, is_in_agreement);
    }
}

#[test]
fn a_lost_page_fault_does_not_take_the_teardown_out_of_the_ledger() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.compute(main, "work", 0, 4);
    script.exit(main, 4.0).running = ms(4.0);
    let loss = Loss { kind: LossKind::Faults, start: ms(1.0), end: ms(2.0), count: 1 };
    script.builder.definitions.losses.push(loss);
    (script.outcome.user_time, script.outcome.kernel_time) = (Some(ms(5.0)), Some(Nanos::ZERO));
    check(&script.load(6.0), Metric::Cpu, &[("work", 4.0), ("[exit]", 1.0)]);
}

#[test]
fn a_teardown_does_not_reach_into_a_missing_segment() {
    for (exit, teardown) in [(2.0, 3.0), (4.0, 1.0), (7.0, 0.0)] {
        let mut script = Script::new(Access::User);
        let thread = script.process("app", None, 0.0);
        script.exit(thread, exit);
        let (last_seen, done_by, scheduler_running) = (ms(exit), ms(20.0), ms(3.0));
        let definitions = &mut script.builder.definitions;
        definitions.teardowns.push(Teardown {
            thread,
            last_seen,
            done_by,
            scheduler_running,
            is_final: true,
        });
        definitions.losses.push(Loss {
            kind: LossKind::Scheduling,
            start: ms(5.0),
            end: ms(8.0),
            count: 0,
        });
        let ledger = Ledger::of(&whole(&script.load(20.0))).unwrap();
        assert_eq!(ledger.get(Activity::Exit), ms(teardown), "at {exit}");
    }
}

#[test]
fn the_schedulers_delay_is_taken_off_the_ends_of_sleeps() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.sleep(main, "short", Cause::Timer, 0.0, 1.0);
    script.sleep(main, "long", Cause::Timer, 1.0, 11.0);
    script.builder.events.delays.push(Delay {
        time: ms(11.0),
        thread: main,
        since: Nanos::ZERO,
        waited: ms(4.0),
    });
    script.exit(main, 11.0);
    check(&script.load(11.0), Metric::Blocked, &[("long", 7.0)]);
}

#[test]
fn an_unseen_sleep_borrows_only_from_one_of_like_length() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.sleep(main, "short", Cause::Timer, 0.0, 0.2);
    script.sleep_unseen(main, 0.2, 0.4);
    script.sleep_unseen(main, 0.4, 3.4);
    script.sleep(main, "long", Cause::Pipe, 3.4, 33.4);
    script.exit(main, 33.4);
    let profile = script.load(33.4);
    check(&profile, Metric::Blocked, &[("short", 0.4), ("long", 30.0), ("[unsampled]", 3.0)]);
    assert_eq!(Quality::of(&whole(&profile)).blocked_inferred, ms(0.2));
}

#[test]
fn many_unseen_sleeps_do_not_borrow_from_the_wait_for_one_child() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.sleep(main, "spawn", Cause::ChildExec, 0.0, 1.0);
    (1..=20)
        .for_each(|turn| script.sleep_unseen(main, f64::from(2 * turn), f64::from(2 * turn + 1)));
    script.exit(main, 41.0);
    check(&script.load(41.0), Metric::Blocked, &[("spawn", 1.0), ("[unsampled]", 20.0)]);
}

#[test]
fn an_unseen_sleep_that_a_thread_ended_does_not_borrow_from_a_timer() {
    let mut script = Script::new(Access::Full);
    let main = script.process("app", None, 0.0);
    let other = script.thread(main, 0.0);
    script.sleep(main, "on_pipe", Cause::Pipe, 0.0, 0.2);
    script.sleep(main, "on_timer", Cause::Timer, 1.0, 1.2);
    script.sleep_unseen(main, 1.3, 1.5);
    [0.2, 1.5].iter().for_each(|&at| script.wake(other, main, at));
    check(&script.load(2.0), Metric::Blocked, &[("on_pipe", 0.4), ("on_timer", 0.2)]);
}

#[test]
fn the_time_of_lost_samples_is_not_the_kernels() {
    let mut script = Script::new(Access::User);
    let main = script.process("app", None, 0.0);
    script.compute(main, "work", 0, 2);
    script.compute(main, "work", 8, 10);
    script.builder.definitions.losses.push(Loss {
        kind: LossKind::Samples,
        start: ms(2.0),
        end: ms(9.0),
        count: 6,
    });
    script.exit(main, 10.0);
    check(&script.load(10.0), Metric::Cpu, &[("work", 4.0), ("[lost]", 6.0)]);
}

#[test]
fn a_multiplexed_counter_is_scaled_and_one_that_never_ran_is_absent() {
    let mut script = Script::new(Access::Full);
    let main = script.process("parent", None, 0.0);
    let child = script.process("child", Some(main), 0.0);
    script.exit(child, 4.0);
    script.exit(main, 8.0);
    let count = |thread, counter, value, enabled, counting| Count {
        thread,
        counter,
        value,
        enabled: ms(enabled),
        counting: ms(counting),
    };
    script.builder.definitions.counts.extend([
        // Two CPUs, each of which is enabled for all of a thread's time.
        count(Some(child), Counter::Cycles, 60, 4.0, 1.0),
        count(Some(child), Counter::Cycles, 40, 4.0, 1.0),
        count(None, Counter::Cycles, 560, 12.0, 9.0),
        count(None, Counter::Cycles, 40, 12.0, 1.0),
        count(None, Counter::Branches, 0, 12.0, 0.0),
    ]);
    let counts = stat::stat(&script.load(8.0));
    let cycles = |row: &stat::StatRow| {
        row.counters.get(&Counter::Cycles).map(|counted| (counted.value, counted.is_scaled))
    };
    assert_eq!(
        [&counts.total, &counts.processes[0], &counts.processes[1]].map(cycles),
        [Some((720, true)), Some((500, false)), Some((200, true))]
    );
    assert!(!counts.total.counters.contains_key(&Counter::Branches));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

    /// The steps need not make sense: states repeat, threads wake each other in circles, records are lost.
    #[test]
    fn totals_add_up_for_any_events(steps in prop::collection::vec((0..12_u8, 0..4_usize, 0..4_usize, 0..4_u32), 0..60), is_full: bool) {
        let mut script = Script::new(if is_full { Access::Full } else { Access::User });
        let main = script.process("app", None, 0.0);
        let all = [main, script.thread(main, 0.0), script.process("child", Some(main), 0.0), script.thread(main, 1.0)];
        let mut now = 0.0;
        for (step, thread, other, delay) in steps {
            now += f64::from(delay) * 0.7;
            let (thread, other) = (all[thread], all[other]);
            match step {
                0..4 => script.switch(thread, [State::Running, State::Runnable, State::Blocked, State::Unknown][step as usize], now),
                4 => script.sample(thread, "work", now),
                5 => script.wake(other, thread, now),
                6 | 7 => {
                    let lock = script.futex(thread, 8);
                    let wait = script.sleep(thread, "wait", [Cause::Mutex, Cause::ChildExit][step as usize - 6], now, now + 1.0);
                    (wait.resource, wait.target) = (lock, Some(other));
                    script.wake(other, thread, now + f64::from(delay) * 0.3);
                    script.builder.events.holders.push(Holder { time: ms(now + 0.5), resource: lock.unwrap(), thread: other });
                }
                8 => {
                    let account = script.exit(thread, now);
                    (account.running, account.checked_running, account.checked_arrivals) = (ms(2.0), ms(2.0), 9);
                    account.scheduler_running = Some(ms(delay.into()));
                }
                9 => script.builder.events.delays.push(Delay { time: ms(now), thread, since: ms(now / 2.0), waited: ms(1.5) }),
                10 => script.builder.definitions.teardowns.push(Teardown { thread, last_seen: ms(now), done_by: ms(now + 1.0), scheduler_running: ms(3.0), is_final: false }),
                _ => script.builder.definitions.losses.push(Loss { kind: LossKind::Scheduling, start: ms(now), end: ms(now + 1.0), count: 1 }),
            }
        }
        let profile = script.load(now * 0.9 + 2.0);
        let selection = whole(&profile);
        let total = |metric: Metric| Nanos(metric.table(&selection).unwrap().total().total);
        let lifetimes: Nanos = threads::rows(&selection).unwrap().iter().map(|row| row.span.length()).sum();
        prop_assert_eq!(Ledger::of(&selection).unwrap().total(), lifetimes);
        prop_assert_eq!(total(Metric::Wall), lifetimes);
        prop_assert_eq!(total(Metric::Path), profile.end);
        prop_assert_eq!(path::path(&selection, 1).unwrap().story.iter().map(|chapter| chapter.span.length()).sum::<Nanos>(), profile.end);
        prop_assert_eq!(total(Metric::Blocked), waits::rows(&selection).unwrap().iter().map(|row| row.time).sum::<Nanos>());
        prop_assert_eq!(total(Metric::Held), locks::rows(&selection).unwrap().iter().map(|row| row.waited).sum::<Nanos>());
        let [swept_at_once, swept_apart] = [1, 23].map(|stretches| {
            let edges = edges_by_stretch(&profile, &Teams::new(&profile), stretches);
            let all = profile.threads.iter().flat_map(|thread| edges.sleeps(thread));
            Vec::from_iter(all.map(|(_, edge)| (edge.likely_thread(), edge.evidence)))
        });
        prop_assert_eq!(swept_at_once, swept_apart);
        prop_assert!(wakeups::rows(&selection).is_ok() && syscalls::syscalls(&selection).is_ok());
    }
}

#[test]
fn the_recorder_is_said_to_crowd_only_a_program_that_fills_the_cpus() {
    for (cpus, expected) in [(2, Some(ms(900.0))), (4, None)] {
        let mut script = Script::new(Access::Full);
        script.process("orphan", None, 0.0);
        script.setup.cpus = Some(cpus);
        let nothing = Some(Nanos::ZERO);
        (script.outcome.user_time, script.outcome.kernel_time) = (nothing, nothing);
        script.outcome.recorder_cpu = Some(ms(900.0));
        let profile = script.load(1000.0);
        assert_eq!(crate::views::quality::Quality::of(&whole(&profile)).crowded_by, expected);
    }
}

#[test]
fn sampled_faults_never_exceed_the_exact_count() {
    for (samples, expected) in [(12, 12 * 251), (14, 14 * 226)] {
        let mut script = Script::new(Access::User);
        script.setup.minor_fault_period = Some(251);
        let thread = script.process("app", None, 0.0);
        let stack = script.stack("touch");
        script.builder.events.faults.extend((0..samples).map(|at| Fault {
            time: ms(at.into()),
            thread,
            stack,
            ..Fault::default()
        }));
        script.builder.definitions.counts.push(Count {
            thread: None,
            counter: Counter::MinorFaults,
            value: 3170,
            enabled: ms(20.0),
            counting: ms(20.0),
        });
        script.exit(thread, 20.0);
        let profile = script.load(20.0);
        let faults = crate::views::faults::faults(&whole(&profile)).unwrap();
        assert_eq!(faults.total.minor, 3170);
        assert_eq!(faults.places[0].1.minor, expected);
    }
}

#[test]
fn the_sleeps_of_a_few_major_faults_do_not_stand_for_the_unseen_ones_around_them() {
    let mut script = Script::new(Access::Full);
    let thread = script.process("program", None, 0.0);
    for step in 1..=20 {
        let start = f64::from(step);
        script.sleep_unseen(thread, start, start + 0.25);
        if step % 10 == 3 {
            let (time, stack) = (ms(start + 0.3), script.stack("main;touches"));
            let fault = Fault { time, thread, stack, is_major: true, ..Fault::default() };
            script.builder.events.faults.push(fault);
        }
    }
    script.exit(thread, 21.0);
    check(&script.load(21.0), Metric::Blocked, &[("touches", 0.5), ("[unsampled]", 4.5)]);
}

#[test]
fn a_total_of_kernel_time_gets_no_place_in_a_thread_without_samples() {
    for (in_kernel, expected) in [(60.0, 0.0), (95.0, 95.0)] {
        let mut script = Script::new(Access::Basic);
        let main = script.process("server", None, 0.0);
        let account = script.exit(main, 100.0);
        (account.user_time, account.kernel_time) = (ms(100.0 - in_kernel), ms(in_kernel));
        let (profile, mut placed) = (script.load(100.0), Nanos::ZERO);
        profile.slices(main, Span::ALL, |slice| {
            placed +=
                if slice.activity == Activity::Kernel { slice.span.length() } else { Nanos::ZERO };
        });
        let (_, in_all) = Ledger::of(&whole(&profile)).unwrap().user_and_kernel(&profile);
        assert_eq!((placed, in_all), (ms(expected), ms(in_kernel)));
    }
}
