//! The `basic` access level: an ordinary user, under a filter that refuses perf events.

use dwell_format::{Reader, Span};

use crate::accuracy::{assert_adds_up, cpu_in_ledger};
use crate::lab::User::Ordinary;
use crate::lab::{Lab, assert_within, number, rows, text};
use crate::locks::assert_blames;

#[test]
fn functions_and_waits_are_within_a_tenth() {
    let lab = Lab::confined();
    lab.compile("accuracy.c", "accuracy", &["-fomit-frame-pointer"]);
    let truth = lab.record(Ordinary, &["./accuracy"]);
    let (cpu, blocked, summary) =
        (lab.folded("cpu"), lab.folded("blocked"), assert_adds_up(&lab, 6));
    assert_eq!(summary["access"], "basic");
    for function in ["compute_long", "compute_short", "compute_in_worker"] {
        assert_within(10.0, cpu.through(&[function]), truth[function], function);
    }
    for function in ["sleep_long", "wait_for_pipe", "wait_for_condition", "sleep_often"] {
        assert_within(
            10.0,
            blocked.through(&["_start", "main", function]),
            truth[function],
            function,
        );
    }
    assert_within(3.0, cpu_in_ledger(&summary), truth["cpu"], "all CPU time");
    assert_within(
        10.0,
        lab.folded("path").through(&["compute_in_worker"]),
        lab.folded("wall").through(&["compute_in_worker"]),
        "the path",
    );
    assert!(
        number(&summary["complete_stacks"]) >= 0.99
            && summary["warnings"].to_string().contains("basic")
    );
    for view in ["wakeups", "faults"] {
        assert!(text(&lab.run(&["report", view]).stderr).contains("basic"), "{view}");
    }
    lab.stdout(&["view", "--no-open"]);

    let (mut reader, recording) =
        Reader::open(std::fs::File::open(lab.path("dwell.rec")).unwrap()).unwrap();
    let (mut switches, mut ran) = (0, 0);
    let read = reader.read_events(&recording.definitions, Span::ALL, |events, _| {
        switches += events.switches.len();
        ran += events.scheduler_readings.iter().map(|reading| reading.ran.0).sum::<u64>();
    });
    read.unwrap();
    assert_eq!(switches, recording.definitions.threads.len(), "only births are stored as switches");
    assert_within(3.0, ran as f64, truth["cpu"], "the CPU time in the readings");
}

#[test]
fn the_kept_end_of_a_recording_has_the_run_and_the_sleep_that_began_before_it() {
    let lab = Lab::confined();
    // The loop's samples fill the chunks, so that the early ones are dropped.
    let script = "sleep 3 & while kill -0 $! 2>/dev/null && read -r _ _ state _ < /proc/$!/stat && [ $state != Z ]; do :; done";
    lab.record(Ordinary, &["--keep-last", "500ms", "sh", "-c", script]);
    let threads = lab.report(&["threads"]);
    let of = |name: &str| rows(&threads).iter().find(|row| row["process"] == name).unwrap().clone();
    assert_within(5.0, number(&of("sleep")["blocked_ns"]), 5e8, "the sleep");
    assert_within(5.0, number(&of("sh")["lifetime_ns"]), 5e8, "the loop");
    assert!(number(&of("sh")["blocked_ns"]) + number(&of("sh")["unknown_ns"]) < 5e7, "{threads}");
    assert!(lab.report(&["waits"]).to_string().contains("timer"));
}

#[test]
fn the_program_keeps_its_signals_and_timers_and_is_not_interrupted() {
    let lab = Lab::confined();
    lab.compile("undisturbed.c", "undisturbed", &[]);
    let seen = lab.record(Ordinary, &["./undisturbed"]);
    assert_eq!([seen["handlers"], seen["interruptions"], seen["pending"]], [0.0; 3]);
    assert_within(20.0, seen["ticks"], 30.0, "its own timer");
    // The timer misses ticks of a thread that keeps losing its CPU, as this one does to another and to the recorder.
    assert_within(
        50.0,
        lab.folded("cpu").through(&["with_signals_blocked"]),
        2e8,
        "a thread that blocks signals",
    );
}

#[test]
fn children_are_followed_through_fork_and_exec() {
    let lab = Lab::confined();
    lab.compile("lifecycle.c", "lifecycle", &[]);
    lab.compile("stacks.c", "stacks", &[]);
    lab.record(
        Ordinary,
        &[
            "sh",
            "-c",
            "./lifecycle fork; ./lifecycle exec ./stacks plain; ./lifecycle main-exits-first",
        ],
    );
    let cpu = lab.folded("cpu");
    for function in ["in_forked_child", "before_exec", "after_main_exited"] {
        // A brief thread that shares its CPU can miss many ticks, and that time is [unsampled].
        assert!((3e7..1.2e8).contains(&cpu.through(&[function])), "{function}: {cpu:?}");
    }
    cpu.assert_reached("plain", &["_start", "main;plain"]);
    // A sample stands for the tick before it, and the first one's may have begun before the exec.
    assert_within(10.0, cpu.through(&["stacks;stacks", "plain"]), cpu.through(&["plain"]), "named");
}

#[test]
fn time_in_dwells_own_library_is_overhead_and_adds_up() {
    let lab = Lab::confined();
    lab.compile("unseen.c", "unseen", &[]);
    lab.record(Ordinary, &["./unseen", "hooked"]);
    let summary = assert_adds_up(&lab, 1);
    assert!(number(&summary["ledger"]["overhead_ns"]) > 0.0, "{summary}");
    let text = lab.stdout(&["report", "--verbose"]);
    assert!(text.contains("in the library that samples"), "{text}");
    assert!(!text.contains("recording the heap"), "{text}");
}

#[test]
fn threads_that_are_seldom_read_get_no_more_cpu_time_than_they_used() {
    let lab = Lab::confined();
    lab.compile("crowd.c", "crowd", &[]);
    lab.record(Ordinary, &["./crowd", "1000"]);
    let summary = lab.report(&["summary"]);
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    assert!(cpu_in_ledger(&summary) < 1.2 * cpus * number(&summary["wall_ns"]), "{summary}");
    assert!(summary["warnings"].to_string().contains("this many threads"), "{summary}");
}

#[test]
fn a_mutex_has_its_holder() {
    let lab = Lab::confined();
    lab.compile("convoy.c", "convoy", &[]);
    let truth = lab.record(Ordinary, &["./convoy", "sleeps"]);
    let lock = assert_blames(&lab, Ordinary, "table_lock", "guilty");
    assert_within(10.0, number(&lock["wait_ns"]), truth["waited"], "the wait");
}

#[test]
fn the_heap_memory_and_phases_are_there() {
    let lab = Lab::confined();
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.record(Ordinary, &["--heap", "./heap", "exact"]);
    assert_eq!(lab.folded("allocs").through(&["main", "leaks"]), 7.0);
    lab.compile("phases.c", "phases", &[]);
    let truth = lab.record(Ordinary, &["./phases", "build"]);
    assert_within(
        2.0,
        number(&rows(&lab.report(&["phases"]))[0]["total_ns"]),
        truth["build"],
        "a phase",
    );
    assert!(number(&lab.report(&["memory"])["peak_resident_bytes"]) > 1e5);
}

#[test]
fn a_static_program_has_its_time_and_waits_and_the_summary_says_what_it_lacks() {
    let lab = Lab::confined();
    lab.compile("accuracy.c", "accuracy", &["-static"]);
    let truth = lab.record(Ordinary, &["./accuracy"]);
    assert_within(5.0, lab.folded("cpu").total(), truth["cpu"], "CPU time");
    assert_within(
        10.0,
        lab.folded("blocked").through(&["sleep_long"]),
        truth["sleep_long"],
        "a sleep",
    );
    assert!(lab.stdout(&["report"]).contains("static"));
}

#[test]
fn a_program_with_the_address_sanitizer_runs() {
    let lab = Lab::confined();
    lab.compile("stacks.c", "stacks", &["-fsanitize=address"]);
    lab.record(Ordinary, &["./stacks", "plain"]);
    lab.folded("cpu").assert_reached("plain", &["main;plain"]);
}

#[test]
fn stat_bench_and_doctor_work() {
    let lab = Lab::confined();
    lab.compile("lifecycle.c", "lifecycle", &[]);
    let output = lab.dwell(Ordinary, &["stat", "--json", "./lifecycle", "fork"]).output().unwrap();
    let stat: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_within(20.0, number(&stat["total"]["cpu_ns"]), 1e8, "CPU time");
    assert!(rows(&stat).len() == 2 && rows(&stat)[1]["migrations"].is_null(), "{stat}");
    let bench = lab.json(&["bench", "--runs", "8", "--explain", "sleep 0.01", "sleep 0.1"]);
    assert!(bench["explanations"].to_string().contains("timer"), "{bench}");
    assert_eq!(lab.json(&["doctor"])["access"], "basic");
}
