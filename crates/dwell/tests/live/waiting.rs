//! Causes, wakers, the critical path and system calls.

use serde_json::Value;

use crate::accuracy::cpu_in_ledger;
use crate::lab::{Lab, User, assert_within, number, rows, text};

#[test]
fn the_path_follows_the_true_steps_and_not_the_busiest_thread() {
    let lab = Lab::new();
    lab.compile("decoy.c", "decoy", &[]);
    for user in lab.users() {
        for mode in ["child-exits", "child-stays"] {
            let truth = lab.record(user, &["./decoy", mode]);
            let (path, cpu) = (lab.folded("path"), lab.folded("cpu"));
            for (step, &wall) in &truth {
                // What the host took during a step is in the specimen's time, and has no stack.
                let found = path.through(&[step]);
                let stolen = (wall - found).clamp(0.0, path.through(&["[stolen]"]));
                assert_within(10.0, found + stolen, wall, (user, mode, step));
            }
            let decoy = |frames: &[String]| frames[2..].contains(&"decoy".to_owned());
            assert!(
                truth.len() == 4
                    && path.sum(decoy) < 0.03 * path.total()
                    && cpu.sum(decoy) > 0.3 * cpu.total()
            );
            let report = lab.report(&["path"]);
            let mut story: Vec<&Value> = report["story"]
                .as_array()
                .unwrap()
                .iter()
                .map(|chapter| &chapter["parts"][0]["function"])
                .collect();
            story.retain(|function| truth.contains_key(function.as_str().unwrap()));
            story.dedup();
            assert_eq!(
                story,
                ["child_computes", "child_sleeps", "worker_computes", "main_computes"]
            );
        }
    }
}

#[test]
fn each_wait_has_its_cause_and_its_waker() {
    let lab = Lab::new();
    lab.compile("channels.c", "channels", &[]);
    for user in lab.users() {
        lab.record(user, &["./channels"]);
        let (waits, wakeups) = (lab.report(&["waits"]), lab.report(&["wakeups"]));
        for (function, cause, resource, sender) in [
            ("on_pipe", "pipe", "pipe:[", Some("send_pipe")),
            ("on_unix", "socket", "socket:[", Some("send_unix")),
            ("on_eventfd", "eventfd", "eventfd:[", Some("send_eventfd")),
            ("on_tcp", "socket", "to 127.0.0.1:", None),
            ("on_poll", "poll", "fds ", Some("send_poll")),
            ("on_epoll", "poll", "epoll fd", Some("send_epoll")),
            ("on_child", "child-exit", "", None),
            ("on_timeout", "poll", "pipe:[", None),
        ] {
            let wait = waits["places"]
                .as_array()
                .unwrap()
                .iter()
                .find(|row| row["function"] == function)
                .unwrap();
            assert!(
                wait["cause"] == cause
                    && wait["resource"].as_str().unwrap_or_default().contains(resource),
                "{wait}"
            );
            let wakeup = rows(&wakeups)
                .iter()
                .find(|row| row["sleeper_at"]["function"] == function)
                .unwrap();
            if function == "on_timeout" {
                assert_eq!(wakeup["waker_kind"], "timer");
                continue;
            }
            assert_eq!(wakeup["waker"]["thread"], "sender", "{user:?} {wakeup}");
            match (user, sender) {
                (User::Root, Some(sender)) => {
                    assert_eq!(wakeup["inferred"], 0, "{wakeup}");
                    // The waker is exact, but its stack is a sample: a few wake-ups may have none.
                    if !wakeup["waker_at"].is_null() {
                        assert_eq!(wakeup["waker_at"]["function"], sender, "{wakeup}");
                    }
                }
                (User::Root, None) => {}
                (User::Ordinary, _) => assert!(
                    wakeup["inferred"] == wakeup["count"] && wakeup["waker_at"].is_null(),
                    "{wakeup}"
                ),
            }
        }
    }
}

#[test]
fn a_timer_is_never_charged_to_the_thread_that_it_interrupted() {
    let lab = Lab::new();
    lab.compile("lifecycle.c", "lifecycle", &[]);
    for user in lab.users() {
        let script = "./lifecycle run-on 500 & for i in 1 2 3 4 5; do sleep 0.05; done; wait";
        lab.record(user, &["taskset", "-c", "0", "sh", "-c", script]);
        let wakeups = lab.report(&["wakeups", "--process", "sleep"]);
        let timers = rows(&wakeups).iter().filter(|row| row["cause"] == "timer");
        assert_eq!(
            timers.map(|row| row["waker_kind"].as_str().unwrap()).collect::<Vec<_>>(),
            ["timer"; 5]
        );
    }
}

#[test]
fn a_pipelines_path_lies_in_its_slow_stage() {
    let lab = Lab::new();
    if !crate::lab::is_installed("xz") {
        return;
    }
    for user in lab.users() {
        lab.record(user, &["sh", "-c", "head -c 2000000 dwell | xz -T1 -c | sha256sum"]);
        let path = lab.folded("path");
        assert!(path.through(&["xz"]) > 0.85 * path.total(), "{user:?} {path:?}");
    }
}

#[test]
fn a_parallel_builds_path_is_its_longest_chain() {
    let lab = Lab::new();
    if !crate::lab::is_installed("make") {
        return;
    }
    ["early", "late", "aside"].iter().for_each(|name| lab.compile("lifecycle.c", name, &[]));
    let rules = ".PHONY: early late aside\nall: late aside\nlate: early\n\t./late run-on 300\nearly:\n\t./early run-on 300\naside:\n\t./aside run-on 150\n";
    std::fs::write(lab.path("Makefile"), rules).unwrap();
    for user in lab.users() {
        lab.record(user, &["env", "-u", "MAKEFLAGS", "make", "-j2"]);
        let (path, wall) = (lab.folded("path"), lab.folded("wall"));
        ["early", "late"].iter().for_each(|job| {
            assert_within(5.0, path.through(&[job]), wall.through(&[job]), (user, job))
        });
        assert!(path.through(&["aside"]) < 0.03 * path.total());
    }
}

#[test]
fn rapid_turns_are_all_counted_and_attributed() {
    let lab = Lab::new();
    lab.compile("ping_pong.c", "ping_pong", &[]);
    for user in lab.users() {
        // Even on a fast processor, a turn must outlast one look at the sleeper.
        lab.record(user, &["./ping_pong", "3000", "400000"]);
        let wakeups = lab.report(&["wakeups"]);
        let count = |is_wanted: &dyn Fn(&Value) -> bool| {
            rows(&wakeups)
                .iter()
                .filter(|row| is_wanted(row))
                .map(|row| number(&row["count"]))
                .sum::<f64>()
        };
        let by_peer = count(&|row| {
            row["cause"] == "pipe"
                && row["waker"]["pid"].is_u64()
                && row["waker"]["pid"] != row["woken"]["pid"]
        });
        assert!(by_peer > 1500.0 && by_peer > 0.9 * count(&|_| true), "{user:?} {wakeups}");
        let with_stack = count(&|row| row["waker_at"]["function"] == "send_to");
        assert_eq!(with_stack > 0.9 * by_peer, user == User::Root, "{wakeups}");
        let summary = lab.report(&["summary"]);
        let cpu = cpu_in_ledger(&summary);
        assert_within(3.0, cpu, number(&summary["kernel_counted_cpu_ns"]), user);
    }
}

#[test]
fn system_calls_are_timed_and_on_request_counted() {
    let lab = Lab::new();
    lab.compile("syscalls.c", "syscalls", &[]);
    for user in lab.users() {
        if user == User::Ordinary {
            let refused = lab.dwell(user, &["record", "--syscalls", "true"]).output().unwrap();
            assert!(refused.status.code() == Some(125) && text(&refused.stderr).contains("`full`"));
        }
        lab.record(
            user,
            if user == User::Root { &["--syscalls", "./syscalls"] } else { &["./syscalls"] },
        );
        let calls = lab.report(&["syscalls"]);
        let call = |name: &str| rows(&calls).iter().find(|row| row["call"] == name).unwrap();
        assert_within(10.0, number(&call("clock_nanosleep")["off_cpu_ns"]), 1.03e8, user);
        if user == User::Ordinary {
            assert!(
                call("clock_nanosleep")["on_cpu_ns"].is_null()
                    && call("clock_nanosleep")["calls"].is_null()
            );
            continue;
        }
        assert_eq!(
            [
                &call("getppid")["calls"],
                &call("chdir")["errors"],
                &call("futex")["woke_nobody"],
                &call("write")["woke_nobody"]
            ],
            [5000, 300, 200, 100]
        );
        assert!(number(&call("clock_nanosleep")["p50_ns"]) >= 1e7);
        let sampled = lab.folded("cpu").through(&["read_zeros", "vfs_read_[k]"]);
        assert!(sampled > 5e7);
        assert_within(5.0, number(&call("read")["on_cpu_ns"]), sampled, "read");
        assert_eq!(
            [&call("read")["files"][0]["file"], &call("read")["callers"][0]["function"]],
            ["/dev/zero", "read_zeros"]
        );
    }
}
