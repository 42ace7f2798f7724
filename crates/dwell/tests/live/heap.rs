//! `record --heap`, on specimens whose every call is known.

use serde_json::{Value, json};

use crate::accuracy::cpu_in_ledger;
use crate::lab::{Lab, User, assert_within, library, number, rows, skip, text};

const METRICS: [&str; 4] = ["allocs", "alloc-bytes", "peak-bytes", "leaked-bytes"];
const ALLOCATORS: [&str; 3] = ["libjemalloc.so.2", "libmimalloc.so.2", "libtcmalloc_minimal.so.4"];

fn figures(lab: &Lab, function: &str) -> [f64; 4] {
    METRICS.map(|metric| lab.folded(metric).through(&["_start", function]))
}

fn calls(heap: &Value) -> Value {
    let calls = heap["calls"].as_array().unwrap().iter();
    Value::from_iter(
        calls.map(|row| (row["call"].as_str().unwrap(), json!([row["count"], row["total_bytes"]]))),
    )
}

#[track_caller]
fn assert_sound(heap: &Value) {
    assert_eq!(
        (&heap["unmatched_frees"], &heap["leaks_reliable"]),
        (&json!(0), &json!(true)),
        "{}",
        heap["warnings"]
    );
}

#[test]
fn counts_bytes_the_peak_and_leaks_are_exact() {
    let lab = Lab::new();
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    for user in lab.users() {
        lab.record(user, &["--heap", "./heap", "exact"]);
        assert_eq!(figures(&lab, "churns"), [1000.0, 24_000.0, 0.0, 0.0]);
        assert_eq!(figures(&lab, "makes_the_peak"), [50.0, 5e6, 5e6, 0.0]);
        assert_eq!(figures(&lab, "leaks"), [7.0, 7000.0, 0.0, 7000.0]);
        let heap = lab.report(&["heap"]);
        assert_sound(&heap);
        assert_eq!((&heap["leaked_bytes"], &heap["runtime_blocks"]), (&json!(7000), &json!(1)));
        let short_lived = |function| {
            &rows(&heap).iter().find(|row| row["function"] == function).unwrap()["short_lived"]
        };
        assert_eq!(
            (short_lived("churns"), short_lived("makes_the_peak")),
            (&json!(1000), &json!(1))
        );
        assert_eq!(
            lab.report(&["heap", "--focus", "^churns$"])["sizes"],
            json!([{"up_to_bytes": 32, "count": 1000, "total_bytes": 24_000}])
        );

        let heap = lab.report(&["heap", "--focus", "every_function"]);
        let expected = json!({
            "malloc": [3, 13 + 2 + 1], "calloc": [1, 30], "realloc": [1, 10], "reallocarray": [1, 20], "realloc to 0": [1, 20],
            "aligned_alloc": [1, 128], "posix_memalign": [1, 1000], "memalign": [1, 50], "valloc": [1, 70], "free": [8, 1294],
        });
        assert_eq!((calls(&heap), &heap["failed"]), (expected, &json!(4)));
    }
}

#[test]
fn it_works_before_any_preloaded_allocator() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.compile("heap.cpp", "operators", &["-std=c++17"]);
    for allocator in ALLOCATORS.into_iter().chain(["libc.so.6"]).filter(|name| library(name)) {
        let record = |command: &[&str]| {
            let output = lab
                .dwell(user, &["record", "--heap"])
                .args(command)
                .env("LD_PRELOAD", allocator)
                .output()
                .unwrap();
            assert!(output.status.success(), "{allocator}: {}", text(&output.stderr));
            let heap = lab.report(&["heap"]);
            assert_sound(&heap);
            assert!(
                heap["processes"][0]["allocator"].as_str().unwrap().starts_with(allocator),
                "{allocator}"
            );
            text(&output.stdout)
        };
        record(&["./heap", "exact"]);
        assert_eq!(
            (figures(&lab, "churns")[0], figures(&lab, "leaks")[3]),
            (1000.0, 7000.0),
            "{allocator}"
        );
        if allocator.contains("mimalloc") {
            record(&["./operators"]);
        } else {
            assert!(record(&["./operators", "refuse"]).ends_with("refused twice\n"), "{allocator}");
        }
        let expected = json!({ "new": [3, 480], "aligned new": [3, 484], "delete": [6, 964] });
        assert_eq!(
            calls(&lab.report(&["heap", "--focus", "^operators$"])),
            expected,
            "{allocator}"
        );
        assert_eq!(lab.report(&["heap"])["leaked_bytes"], 40, "{allocator}");
    }
}

#[test]
fn blocks_are_matched_across_threads_and_no_thread_is_missed() {
    let lab = Lab::new();
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    for user in lab.users() {
        lab.record(user, &["--heap", "./heap", "threads"]);
        let (heap, allocs) = (lab.report(&["heap"]), lab.folded("allocs"));
        assert_sound(&heap);
        assert_eq!(
            (allocs.through(&["trades"]), allocs.through(&["briefly"])),
            (500_000.0, 5000.0)
        );
        assert_eq!(heap["leaked_bytes"], 0);
    }
}

#[test]
fn forks_and_execs_make_no_false_leak() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.record(user, &["--heap", "./heap", "fork"]);
    let heap = lab.report(&["heap"]);
    assert_sound(&heap);
    assert_eq!((&heap["leaked_bytes"], &heap["inherited_frees"]), (&json!(888), &json!(2)));
    assert_eq!(figures(&lab, "leaks_in_child"), [2.0, 888.0, 888.0, 888.0]);
    assert_eq!(figures(&lab, "before_exec"), [1.0, 555.0, 555.0, 0.0]);
    assert_eq!((figures(&lab, "shared")[0], figures(&lab, "churns")[0]), (1.0, 1000.0));
}

#[test]
fn each_call_has_its_own_whole_stack() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    for flags in [&["-fomit-frame-pointer"], &["-fno-omit-frame-pointer"], &["-no-pie"]] {
        lab.compile("heap.c", "heap", flags);
        lab.record(user, &["--heap", "--free-stacks", "./heap", "stacks"]);
        assert!(rows(&lab.report(&["heap"])).iter().all(|row| row["freed_in"] == "shared"));
        let allocs = lab.folded("allocs");
        for (frames, count) in [("left;middle", 100.0), ("right;middle", 200.0), ("realigns", 50.0)]
        {
            assert_eq!(
                allocs.through(&["_start", &format!("main;odd_stacks;{frames};shared")]),
                count,
                "{flags:?}"
            );
        }
        assert_eq!(allocs.through(&["_start", "raises", "in_handler;shared"]), 10.0);
        assert_eq!(
            allocs.through(&["_start", &format!("odd_stacks;{}shared", "recurses;".repeat(1001))]),
            1.0
        );
        assert_eq!(allocs.through(&["[cut];recurses"]), 1.0);
        assert_eq!(allocs.through(&["in_coroutine;shared"]), 1.0);
    }
}

#[test]
fn a_c_program_can_load_and_unload_cpp_libraries() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("heap.c", "heap", &[]);
    for (name, frame) in [("first", "-DFRAME=200"), ("other", "-DFRAME=900")] {
        lab.compile(
            "heap.cpp",
            &format!("{name}.so"),
            &["-shared", "-fPIC", &format!("-DPLUGIN={name}"), frame],
        );
    }
    lab.record(user, &["--heap", "./heap", "plugins", "./first.so", "./other.so", "./first.so"]);
    assert_eq!(
        (figures(&lab, "main;run;first")[0], figures(&lab, "main;run;other")[0]),
        (20.0, 10.0)
    );
    assert_eq!(lab.report(&["heap"])["leaked_bytes"], 0);
}

#[test]
fn a_heap_that_cannot_be_seen_is_not_zero() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    for (source, flag, why) in
        [("heap.c", "-static", "static or Go"), ("own_malloc.c", "-O2", "linked in statically")]
    {
        lab.compile(source, "program", &[flag]);
        lab.record(user, &["--heap", "./program", "exact"]);
        let heap = lab.report(&["heap"]);
        assert!(
            heap["allocs"].is_null()
                && heap["leaked_bytes"].is_null()
                && heap["warnings"].to_string().contains(why),
            "{heap}"
        );
        assert!(lab.report(&["memory"])["peak_heap_bytes"].is_null());
        assert_eq!(
            lab.run(&["export", "--format=folded", "--metric=allocs"]).status.code(),
            Some(1)
        );
    }
    lab.compile("own_malloc.c", "program", &["-DPREFIXED"]);
    lab.record(user, &["--heap", "./program"]);
    let heap = lab.report(&["heap"]);
    assert!(
        heap["allocs"].is_null()
            && heap["warnings"].to_string().contains("an allocator is linked in"),
        "{heap}"
    );

    lab.record(user, &["./program"]);
    assert!(text(&lab.run(&["report", "heap"]).stderr).contains("record --heap"));
}

#[test]
fn the_agent_reaches_a_dwell_that_has_capabilities() {
    let lab = Lab::new();
    if !lab.can_record_as(User::Root) || !lab.can_record_as(User::Ordinary) {
        return;
    }
    if !lab
        .command(User::Root, "/sbin/setcap")
        .args(["cap_perfmon+ep", "dwell"])
        .status()
        .is_ok_and(|status| status.success())
    {
        return skip("a dwell with CAP_PERFMON", "setcap is missing or fails here");
    }
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.record(User::Ordinary, &["--heap", "./heap", "exact"]);
    assert_eq!(figures(&lab, "churns")[0], 1000.0);
}

#[test]
fn a_sample_is_fair_to_small_and_large_blocks() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.record(user, &["--heap=sampled", "./heap", "sampled"]);
    // Ten percent is five standard deviations or more.
    for (function, metric, truth) in [
        ("small_and_many", 0, 2e6),
        ("small_and_many", 1, 64e6),
        ("large_and_few", 1, 60e6),
        ("leaks_much", 3, 40e6),
    ] {
        assert_within(10.0, figures(&lab, function)[metric], truth, function);
    }
    assert_eq!(figures(&lab, "small_and_many")[3], 0.0);
    assert!(lab.stdout(&["report", "heap"]).contains("estimates"));
}

#[test]
fn the_agents_time_is_overhead_and_not_the_programs() {
    let lab = Lab::new();
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    for user in lab.users() {
        lab.record(user, &["--heap", "./heap", "sampled"]);
        let (cpu, summary) = (lab.folded("cpu"), lab.report(&["summary"]));
        assert!(cpu.through(&["heap;heap;[overhead]"]) > 0.2 * cpu.total(), "{cpu:?}");
        assert_eq!(cpu.through(&["[overhead]"]), number(&summary["ledger"]["overhead_ns"]));
        assert_eq!(cpu.sum(|frames| frames.iter().any(|frame| frame.contains("dwell"))), 0.0);
        assert_eq!(cpu_in_ledger(&summary), cpu.total());
    }
}

#[test]
fn the_three_levels_of_memory() {
    const MIB: f64 = 1_048_576.0;
    let lab = Lab::new();
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    for (user, flag) in lab.users().into_iter().flat_map(|user| [(user, "-q"), (user, "--heap")]) {
        lab.record(user, &[flag, "./heap", "levels"]);
        let memory = lab.report(&["memory"]);
        let at_peak = |key: &str| number(&memory["peak"][key]);
        assert_within(5.0, at_peak("anonymous_bytes"), 40.3e6 + 20.0 * MIB, flag);
        assert_within(5.0, at_peak("shared_bytes"), 10.0 * MIB, flag);
        assert_within(5.0, at_peak("brk_bytes"), 40.3e6, flag);
        assert_within(3.0, at_peak("mmap_bytes"), 533.0 * MIB, flag);
        if flag == "--heap" {
            assert_eq!(
                (&memory["peak_heap_bytes"], &memory["gap"]["live_bytes"]),
                (&json!(40_000_000), &json!(30_000_000))
            );
            assert_eq!(memory["gap"]["freed_bytes"], 10_000_000);
            assert_within(10.0, number(&memory["gap"]["other_bytes"]), 20.0 * MIB, flag);
        } else {
            assert!(memory["peak_heap_bytes"].is_null() && memory["gap"].is_null());
        }
    }
}
