//! The findings about divided work, syncs, small reads and writes, and polling, each beside what only looks like it.

use dwell_format::*;

use super::script::{Script, ms, whole};
use crate::Profile;
use crate::compare::difference::Difference;
use crate::compare::{self, Breakdown};
use crate::findings::{Figure, Finding, findings};

const LEVELS: [Access; 2] = [Access::Full, Access::User];

fn begin(access: Access) -> (Script, ThreadId) {
    let mut script = Script::new(access);
    (script.setup.cpus, script.outcome.exit_code) = (Some(2), Some(0));
    let main = script.process("app", None, 0.0);
    (script, main)
}

fn execute(script: &mut Script, name: &str, parent: ThreadId, at: f64) -> ThreadId {
    let child = script.process(name, Some(parent), at);
    script.builder.definitions.programs.last_mut().unwrap().executed = true;
    child
}

fn end(mut script: Script, main: ThreadId, at: f64) -> Profile {
    script.exit(main, at);
    script.builder.events.switches.iter_mut().for_each(|switch| switch.cpu = switch.thread.0 % 2);
    script.load(at)
}

fn found(profile: &Profile) -> Vec<Finding> {
    findings(&whole(profile)).unwrap().found
}

/// Each kind, with its cost to the millisecond.
fn costs(profile: &Profile) -> Vec<(&'static str, u64)> {
    let rounded = |cost: Nanos| (cost.0 + 500_000) / 1_000_000;
    found(profile).iter().map(|finding| (finding.kind, rounded(finding.cost))).collect()
}

fn figure(profile: &Profile, name: &str) -> Figure {
    found(profile).remove(0).figures.into_iter().find(|(own, _)| *own == name).unwrap().1
}

fn await_exit(
    script: &mut Script,
    waiter: ThreadId,
    cause: Cause,
    other: ThreadId,
    [from, to]: [f64; 2],
) {
    script.sleep(waiter, "main;wait", cause, from, to).target = Some(other);
    script.exit(other, to);
}

/// Main works until `done`, and then waits in `wait` for a second thread, which works until 200.
fn two_shares(access: Access, [own, other]: [&str; 2], done: u32, wait: (&str, Cause)) -> Profile {
    let (mut script, main) = begin(access);
    let worker = script.thread(main, 0.0);
    script.compute(main, own, 0, done);
    script.compute(worker, other, 0, 200);
    script.sleep(main, wait.0, wait.1, done.into(), 200.0);
    script.wake(worker, main, 200.0);
    script.exit(worker, 200.0);
    end(script, main, 200.0)
}

const LOOP: [&str; 2] = ["main;rayon_core::join;body;light", "rayon_core::main_loop;body;heavy"];
const BARRIER: (&str, Cause) = ("main;rayon_core::wait", Cause::Futex);

#[test]
fn an_uneven_loop_costs_what_its_idle_thread_could_have_taken() {
    for access in LEVELS {
        let profile = two_shares(access, LOOP, 40, BARRIER);
        assert_eq!(costs(&profile), [("imbalance", 80)]);
        assert_eq!(found(&profile)[0].functions(), ["heavy"]);
        assert_eq!(costs(&two_shares(access, LOOP, 170, BARRIER)), []);
    }
}

#[test]
fn plain_threads_are_a_team_only_if_they_run_the_same_function() {
    let join = ("main;join", Cause::Join);
    assert_eq!(costs(&two_shares(Access::Full, ["pack"; 2], 40, join)), [("imbalance", 80)]);
    assert_eq!(costs(&two_shares(Access::Full, ["parse", "pack"], 40, join)), []);
}

#[test]
fn a_thread_that_waits_for_a_lock_has_not_run_out_of_work() {
    let critical = ("main;GOMP_critical_start", Cause::Futex);
    for wait in [critical, ("main;lock", Cause::Mutex)] {
        let costs = costs(&two_shares(Access::Full, LOOP, 40, wait));
        assert!(costs.iter().all(|&(kind, _)| kind != "imbalance"), "{costs:?}");
    }
}

#[test]
fn threads_that_take_turns_are_not_uneven() {
    let (mut script, main) = begin(Access::Full);
    let threads = [main, script.thread(main, 0.0)];
    for turn in 0..11 {
        let (runs, waits) = (threads[turn as usize % 2], threads[1 - turn as usize % 2]);
        let (from, to) = (turn * 20, (turn + 1) * 20);
        script.compute(runs, "interpret", from, to);
        script.sleep(waits, "take_turn", Cause::Condition, from.into(), to.into());
        script.wake(runs, waits, to.into());
    }
    script.exit(threads[1], 220.0);
    assert_eq!(costs(&end(script, main, 220.0)), []);
}

/// Main runs these alone for 300 ms in all, and then shares 100 ms of `job` with a thread or with another program.
fn serial_then_parallel(functions: &[String], is_build: bool) -> Profile {
    let (mut script, main) = begin(Access::Full);
    let length = 300 / functions.len() as u32;
    for (index, function) in (0..).zip(functions) {
        script.compute(main, function, index * length, (index + 1) * length);
    }
    let other =
        if is_build { execute(&mut script, "cc", main, 300.0) } else { script.thread(main, 300.0) };
    [main, other].into_iter().for_each(|thread| script.compute(thread, "job", 300, 400));
    script.exit(other, 400.0);
    end(script, main, 400.0)
}

#[test]
fn a_serial_phase_may_be_in_a_few_functions_but_not_in_many_or_in_a_build() {
    let functions = |count| Vec::from_iter((0..count).map(|index| format!("step_{index}")));
    let profile = serial_then_parallel(&functions(3), false);
    assert_eq!(costs(&profile), [("serial-phase", 150)]);
    assert_eq!(found(&profile)[0].functions(), ["step_0", "step_1", "step_2"]);
    assert_eq!(costs(&serial_then_parallel(&functions(10), false)), []);
    assert_eq!(costs(&serial_then_parallel(&functions(1), true)), []);
}

fn count(script: &mut Script, thread: ThreadId, [since, time]: [f64; 2], count: IoCount) {
    let (reads, writes) = (count.reads.or(Some(0)), count.writes.or(Some(0)));
    let row = IoCount { thread, since: ms(since), time: ms(time), reads, writes, ..count };
    script.builder.events.io_counts.push(row);
}

/// A hundred rounds of 1 ms of work, and then 2 ms in a call on each of the files by turns.
fn disk_rounds(access: Access, call: &str, files: usize, each: impl Fn(u32) -> IoCount) -> Profile {
    let (mut script, main) = begin(access);
    for round in 0..100 {
        let (from, to) = (f64::from(3 * round), f64::from(3 * round + 3));
        let (call, name) = (
            script.builder.string(call),
            script.builder.string(&format!("/{}", round as usize % files)),
        );
        let file = Resource { kind: ResourceKind::File, name: Some(name), ..Resource::default() };
        let file = script.builder.resource(file).0;
        script.compute(main, "main;work", 3 * round, 3 * round + 1);
        let wait = script.sleep(main, "main;store", Cause::Disk, from + 1.0, to);
        (wait.call, wait.resource) = (Some(call), Some(file));
        count(&mut script, main, [from, to], each(round));
    }
    end(script, main, 300.0)
}

fn written(written: u64) -> impl Fn(u32) -> IoCount {
    move |_| IoCount { written, writes: Some(1), ..IoCount::default() }
}

#[test]
fn syncs_of_a_little_at_a_time_cost_their_waits() {
    for (access, call) in LEVELS.into_iter().zip(["fdatasync", "pwrite64"]) {
        let profile = disk_rounds(access, call, 3, written(4096));
        assert_eq!(costs(&profile), [("frequent-sync", 200)]);
        assert_eq!(found(&profile)[0].functions(), ["store"]);
        assert_eq!(figure(&profile, "files"), Figure::Name("/0 and 2 other files".into()));
    }
}

#[test]
fn syncs_of_much_or_one_sync_that_sleeps_often_are_not_frequent() {
    assert_eq!(costs(&disk_rounds(Access::Full, "fsync", 1, written(8 << 20))), []);
    let once = |round| written(if round == 0 { 4096 } else { 0 })(round);
    assert_eq!(costs(&disk_rounds(Access::Full, "fsync", 1, once)), []);
}

#[test]
fn syncs_that_are_too_brief_to_be_seen_are_known_by_roots_samples_or_not_checked() {
    for access in LEVELS {
        let (mut script, main) = begin(access);
        for at in (0..200).step_by(2) {
            if access == Access::Full {
                script.sample(
                    main,
                    "main;store;do_syscall_64_[k];__x64_sys_fsync_[k]",
                    f64::from(at) + 0.9,
                );
            }
            script.sleep_unseen(main, (at + 1).into(), (at + 2).into());
            let row = IoCount { disk_written: 4096, ..written(4096)(0) };
            count(&mut script, main, [at.into(), (at + 2).into()], row);
        }
        script.compute(main, "main;finish", 200, 210);
        let profile = end(script, main, 210.0);
        let unchecked = findings(&whole(&profile)).unwrap().unchecked;
        let is_unchecked = unchecked.iter().any(|&(kind, _)| kind == "frequent-sync");
        let expected = match access {
            Access::Full => (vec![("frequent-sync", 199)], false),
            _ => (Vec::new(), true),
        };
        assert_eq!((costs(&profile), is_unchecked), expected);
    }
}

#[test]
fn a_storm_in_which_no_sleep_was_seen_is_not_checked() {
    for is_one_seen in [false, true] {
        let (mut script, main) = begin(Access::User);
        let receiver = script.thread(main, 0.0);
        script.compute(main, "main;send", 0, 60);
        for from in (0..1000).map(|turn| 1.0 + 0.05 * f64::from(turn)) {
            match is_one_seen && from == 1.0 {
                true => _ = script.sleep(receiver, "receive", Cause::Condition, from, from + 0.04),
                false => script.sleep_unseen(receiver, from, from + 0.04),
            }
        }
        script.exit(receiver, 51.0);
        let unchecked = findings(&whole(&end(script, main, 60.0))).unwrap().unchecked;
        assert_eq!(unchecked.iter().any(|&(kind, _)| kind == "wakeup-storm"), !is_one_seen);
    }
}

#[test]
fn a_parent_that_polls_for_one_child_after_another_oversleeps_each() {
    let (mut script, main) = begin(Access::Full);
    for start in [0, 100, 200] {
        let job = execute(&mut script, "job", main, start.into());
        script.compute(job, "work", start, start + 60);
        script.exit(job, (start + 60).into());
        for from in [start, start + 50].map(f64::from) {
            script.sleep(main, "main;nap", Cause::Timer, from + 0.01, from + 50.0).timeout =
                Some(ms(49.99));
        }
    }
    assert_eq!(costs(&end(script, main, 300.0)), [("polling", 120)]);
}

#[test]
fn a_difference_adds_up_the_files_that_were_synced_and_the_many_that_were_read() {
    for (call, files) in [("fsync", 3), ("read", 50)] {
        let (mut script, main) = begin(Access::Full);
        script.compute(main, "main;work", 0, 100);
        let [before, after] =
            [end(script, main, 100.0), disk_rounds(Access::Full, call, files, written(4096))]
                .map(|profile| vec![Breakdown::of(crate::Metric::Path, &whole(&profile)).unwrap()]);
        let (reason, change, names) = Difference::new(before, after).unwrap().reasons().remove(0);
        assert_eq!(matches!(reason.cause, Some(compare::Cause::Sync(_))), call == "fsync");
        assert_eq!(
            (change.delta(), names.len(), reason.function.as_deref()),
            (2e8, files, Some("store"))
        );
    }
}

#[test]
fn small_requests_one_at_a_time_could_overlap_and_large_ones_keep_the_disk_busy() {
    let from_disk = |bytes| {
        move |_| IoCount { read: bytes, disk_read: bytes, reads: Some(1), ..IoCount::default() }
    };
    assert_eq!(
        costs(&disk_rounds(Access::User, "read", 100, from_disk(8192))),
        [("small-io", 150)]
    );
    assert_eq!(costs(&disk_rounds(Access::User, "read", 1, from_disk(1 << 20))), []);
}

/// For 100 ms, every other millisecond is in the kernel, and so many reads are counted.
fn reading(access: Access, kernel_stacks: [&str; 2], reads: Option<u64>, size: u64) -> Profile {
    let (mut script, main) = begin(access);
    for at in (0..100).step_by(2) {
        if access == Access::Full {
            let stack =
                format!("main;parse;do_syscall_64_[k];{}_[k]", kernel_stacks[at as usize / 2 % 2]);
            script.compute(main, &stack, at, at + 1);
        }
        script.compute(main, "main;parse", at + 1, at + 2);
    }
    let read = reads.unwrap_or(1) * size;
    let row = IoCount { thread: main, time: ms(100.0), read, reads, ..IoCount::default() };
    script.builder.events.io_counts.push(row);
    end(script, main, 100.0)
}

#[test]
fn small_calls_cost_their_time_in_the_kernel() {
    for access in LEVELS {
        let profile = reading(access, ["ksys_read"; 2], Some(100_000), 1);
        assert_eq!(costs(&profile), [("small-io", 50)]);
        assert_eq!(figure(&profile, "calls"), Figure::Count(100_000));
        assert_eq!(costs(&reading(access, ["ksys_read"; 2], Some(100_000), 4096)), []);
        assert_eq!(costs(&reading(access, ["ksys_read"; 2], Some(1000), 1)), []);
    }
}

#[test]
fn no_buffer_helps_with_small_files() {
    let stacks = ["ksys_read", "__x64_sys_openat"];
    assert_eq!(costs(&reading(Access::Full, stacks, Some(100_000), 10)), []);
}

#[test]
fn a_recording_without_counts_of_calls_is_not_checked_for_small_ones() {
    let profile = reading(Access::Full, ["ksys_read"; 2], None, 1);
    let unchecked = findings(&whole(&profile)).unwrap().unchecked;
    assert!(unchecked.contains(&("small-io", "recording too old")), "{unchecked:?}");
}

/// A job runs until `done`, while its parent sleeps `turns` times for 50 ms, itself or through children.
fn polled(access: Access, is_shell: bool, done: u32, turns: u32) -> Profile {
    let (mut script, main) = begin(access);
    let job = execute(&mut script, "job", main, 0.0);
    script.compute(job, "work", 0, done);
    script.exit(job, done.into());
    for turn in 0..turns {
        let (from, to) = (f64::from(turn * 50 + 1), f64::from(turn * 50 + 51));
        let sleeper = if is_shell { execute(&mut script, "sleep", main, from) } else { main };
        script.sleep(sleeper, "main;nap", Cause::Timer, from, to).timeout = Some(ms(50.0));
        if is_shell {
            await_exit(&mut script, main, Cause::ChildExit, sleeper, [from, to]);
        }
    }
    end(script, main, f64::from(turns * 50 + 1))
}

#[test]
fn polling_costs_the_rest_of_the_last_sleep() {
    for (access, is_shell) in
        LEVELS.into_iter().flat_map(|access| [(access, false), (access, true)])
    {
        let profile = polled(access, is_shell, 161, 4);
        assert_eq!(costs(&profile), [("polling", 40)], "{access:?} {is_shell}");
        assert_eq!(figure(&profile, "interval"), Figure::Time(ms(50.0)));
    }
}

#[test]
fn sleeps_that_go_on_after_the_job_or_are_too_few_to_tell_are_no_polling() {
    for is_shell in [false, true] {
        assert_eq!(costs(&polled(Access::Full, is_shell, 61, 4)), []);
        assert_eq!(costs(&polled(Access::Full, is_shell, 11, 1)), []);
    }
}

#[test]
fn a_script_that_starts_a_job_at_a_fixed_rate_is_not_polling() {
    let (mut script, main) = begin(Access::Full);
    for turn in 0..8 {
        let (from, to) = (f64::from(turn * 50 + 1), f64::from(turn * 50 + 50));
        let job = execute(&mut script, "job", main, from - 1.0);
        script.compute(job, "work", turn * 50, turn * 50 + 10);
        script.exit(job, from + 9.0);
        let sleeper = execute(&mut script, "sleep", main, from);
        script.sleep(sleeper, "main;nap", Cause::Timer, from, to);
        await_exit(&mut script, main, Cause::ChildExit, sleeper, [from, to]);
    }
    assert_eq!(costs(&end(script, main, 400.0)), []);
}

#[test]
fn a_pause_takes_in_its_unobserved_edges_and_brief_sleeps_but_no_long_gap() {
    const COLLECTS: &str = "run;G1CollectedHeap::do_full_collection;await_workers";
    for (unobserved, paused) in [(0.5, 4.0 * 23.6), (3.0, 4.0 * 23.1)] {
        let (mut script, main) = begin(Access::User);
        for round in 0..4 {
            let at = f64::from(round) * 40.0;
            script.sleep(main, "run;idle", Cause::Condition, at, at + 10.0 - unobserved);
            script.sleep(main, COLLECTS, Cause::Futex, at + 10.0, at + 20.0);
            script.sleep_unseen(main, at + 20.1, at + 20.15);
            script.switch(main, State::Runnable, at + 20.2);
            script.switch(main, State::Running, at + 23.0);
            script.sleep(main, COLLECTS, Cause::Futex, at + 23.1, at + 33.0);
            script.sleep(main, "run;idle", Cause::Condition, at + 33.1, at + 39.9);
        }
        assert_eq!(figure(&end(script, main, 160.0), "paused"), Figure::Time(ms(paused)));
    }
}
