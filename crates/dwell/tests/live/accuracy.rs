//! The numbers, against what the specimens measured of themselves.

use serde_json::Value;

use crate::lab::{Lab, User, assert_timed, assert_within, number, rows};

pub(crate) fn cpu_in_ledger(summary: &Value) -> f64 {
    ["user_ns", "kernel_ns", "overhead_ns"].map(|key| number(&summary["ledger"][key])).iter().sum()
}

/// The ledger, the threads' lifetimes and the metrics are three routes to the same sums.
pub(crate) fn assert_adds_up(lab: &Lab, threads: usize) -> Value {
    let (summary, thread_rows) = (lab.report(&["summary"]), lab.report(&["threads"]));
    let ledger = |key: &str| number(&summary["ledger"][key]);
    let lifetimes: f64 = rows(&thread_rows)
        .iter()
        .map(|row| number(&row["end_ns"]) - number(&row["start_ns"]))
        .sum();
    // Without root, a recorder that gets no CPU for 150 ms overflows its ring of switches and births.
    assert_timed(ledger("unknown_ns") == 0.0, "scheduling records were lost");
    assert_eq!(rows(&thread_rows).len(), threads);
    assert_eq!(
        cpu_in_ledger(&summary)
            + ledger("runnable_ns")
            + ledger("blocked_ns")
            + ledger("unknown_ns"),
        lifetimes
    );
    assert_eq!(lab.folded("wall").total(), lifetimes);
    assert_eq!(lab.folded("cpu").total(), cpu_in_ledger(&summary));
    assert_eq!(lab.folded("blocked").total(), ledger("blocked_ns"));
    assert_eq!(lab.folded("path").total(), number(&summary["wall_ns"]));
    summary
}

fn check_accuracy(flags: &[&str]) {
    let lab = Lab::new();
    lab.compile("accuracy.c", "accuracy", flags);
    for user in lab.users() {
        let truth = lab.record(user, &["./accuracy"]);
        let (cpu, blocked, summary) =
            (lab.folded("cpu"), lab.folded("blocked"), assert_adds_up(&lab, 6));
        for function in ["compute_long", "compute_short", "compute_in_worker"] {
            assert_within(5.0, cpu.through(&[function]), truth[function], (user, function));
        }
        for (function, percent) in [
            ("sleep_long", 5.0),
            ("wait_for_pipe", 5.0),
            ("wait_for_condition", 5.0),
            ("sleep_often", 15.0),
        ] {
            assert_within(
                percent,
                blocked.through(&["_start", "main", function]),
                truth[function],
                (user, function),
            );
        }
        let without_entry = blocked.sum(|frames| frames[2].starts_with('['));
        assert!(without_entry <= 0.01 * blocked.total(), "{blocked:?}");
        assert_within(3.0, cpu_in_ledger(&summary), truth["cpu"], user);
        assert_within(3.0, number(&summary["wall_ns"]), truth["wall"], user);
        assert_eq!(summary["access"], if user == User::Root { "full" } else { "user" });
        assert!(number(&summary["complete_stacks"]) >= 0.99);

        let waits = lab.report(&["waits"]);
        let places = waits["places"].as_array().unwrap();
        let is_idle = |function: &str| {
            places.iter().find(|row| row["function"] == function).unwrap()["idle"] == true
        };
        assert!(
            is_idle("idle_in_pool") && !is_idle("wait_for_condition") && !is_idle("wait_for_pipe")
        );
        assert_ne!(places[0]["function"], "idle_in_pool");
    }
}

#[test]
fn functions_and_waits_without_frame_pointers() {
    check_accuracy(&["-fomit-frame-pointer"]);
}

#[test]
fn functions_and_waits_with_frame_pointers() {
    check_accuracy(&["-fno-omit-frame-pointer"]);
}

#[test]
fn kernel_time_is_never_spread_over_user_functions() {
    let lab = Lab::new();
    lab.compile("unseen.c", "unseen", &[]);
    for user in lab.users() {
        let truth = lab.record(user, &["./unseen", "kernel"]);
        let cpu = lab.folded("cpu");
        assert_within(5.0, cpu.through(&["in_user_mode"]), truth["in_user_mode"], user);
        let in_kernel = match user {
            User::Root => cpu.sum(|frames| {
                frames.contains(&"in_kernel_mode".into())
                    && frames.last().unwrap().ends_with("_[k]")
            }),
            User::Ordinary => cpu.through(&["[kernel]"]),
        };
        assert_within(10.0, in_kernel, truth["in_kernel_mode"], user);
    }
}

#[test]
fn brief_and_many_threads_and_processes_are_all_in_the_ledger() {
    let lab = Lab::new();
    lab.compile("unseen.c", "unseen", &[]);
    for user in lab.users() {
        for (mode, threads) in
            [("brief-processes", 501), ("brief-threads", 2001), ("busy-threads", 201)]
        {
            let truth = lab.record(user, &["./unseen", mode]);
            let (summary, cpu) = (assert_adds_up(&lab, threads), lab.folded("cpu"));
            assert_within(3.0, cpu_in_ledger(&summary), truth["cpu"], (user, mode));
            if mode == "brief-processes" {
                assert!(
                    cpu.through(&["[unsampled]"]) > 0.1 * cpu.total()
                        && cpu.through(&["[exit]"]) > 0.0,
                    "{cpu:?}"
                );
            }
        }
    }
}

#[test]
fn the_teardown_of_children_is_on_the_path() {
    let lab = Lab::new();
    lab.compile("unseen.c", "unseen", &[]);
    for user in lab.users() {
        let truth = lab.record(user, &["./unseen", "teardown"]);
        assert_within(3.0, cpu_in_ledger(&assert_adds_up(&lab, 7)), truth["cpu"], user);
        // The specimen's figure also has the parent's wait for a CPU afterwards.
        let path = lab.folded("path");
        let wake_ups = path.sum(|frames| frames.iter().any(|frame| frame.contains("wait4")));
        assert_within(15.0, path.through(&["[exit]"]) + wake_ups, truth["teardown"], user);
        assert!(
            lab.folded("cpu").through(&["[exit]"]) > 0.0 && path.through(&["[exit]"]) > wake_ups
        );
    }
}
