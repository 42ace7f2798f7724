//! Phases from C, C++, Rust and shell scripts.

use std::time::Duration;

use serde_json::{Value, json};
use tracing_subscriber::prelude::*;

use crate::lab::{Lab, assert_within, number, rows, text};

const TENTH: f64 = 1e8;

fn counts(phases: &Value) -> Vec<(String, u64)> {
    let path = |row: &Value| {
        Vec::from_iter(row["path"].as_array().unwrap().iter().map(|name| name.as_str().unwrap()))
            .join("/")
    };
    rows(phases).iter().map(|row| (path(row), row["count"].as_u64().unwrap())).collect()
}

#[track_caller]
fn assert_counts(phases: &Value, expected: &[(&str, u64)]) {
    assert_eq!(
        counts(phases),
        Vec::from_iter(expected.iter().map(|&(path, count)| (path.to_owned(), count)))
    );
}

#[test]
fn the_tree_has_each_phase_with_its_threads_and_children() {
    let lab = Lab::new();
    lab.compile("phases.c", "phases", &["-static", "-std=c99", "-Wall", "-Wextra", "-Werror"]);
    for user in lab.users() {
        let truth = lab.record(user, &["./phases", "build"]);
        let phases = lab.report(&["phases"]);
        let tree = [
            ("build", 1),
            ("build/parse", 1),
            ("build/compile", 1),
            ("build/compile/task", 2),
            ("build/child", 1),
            ("frame", 20),
        ];
        assert_counts(&phases, &[tree.as_slice(), &[("never \x1b[31m<ended>", 1)]].concat());
        let figure = |row: usize, key: &str| number(&rows(&phases)[row][key]);
        assert_within(2.0, figure(0, "total_ns"), truth["build"], "build");
        assert_within(5.0, figure(1, "total_ns"), truth["parse"], "parse");
        assert_within(10.0, figure(2, "cpu_ns"), 2.0 * TENTH, "compile");
        assert_within(5.0, figure(5, "max_ns"), truth["longest"], "longest");
        assert!(
            figure(5, "p50_ns") <= figure(5, "p95_ns")
                && figure(5, "p50_ns") < 0.5 * truth["longest"]
        );
        assert_eq!((figure(6, "unfinished"), truth["recorded"]), (1.0, 1.0));
        let queue = &phases["counters"][0];
        assert_eq!(
            json!([queue["min"], queue["max"], queue["last"], phases["instants"][0]["name"]]),
            json!([-14, 5, -14, "compiled"])
        );
        assert!(!lab.stdout(&["report", "phases"]).contains('\x1b'));

        let cpu = lab.folded_with(&["--phase", "compile"]);
        assert_within(10.0, cpu.through(&["compiles"]), 2.0 * TENTH, user);
        assert!(cpu.through(&["parses"]) < 0.02 * TENTH);
        for (name, row) in [("build", 0), ("build/child", 4), ("frame", 5)] {
            assert_eq!(
                lab.folded_with(&["--phase", name, "--metric", "path"]).total(),
                figure(row, "total_ns")
            );
            assert_eq!(
                number(&lab.report(&["summary", "--phase", name])["wall_ns"]),
                figure(row, "total_ns")
            );
        }
    }
    for view in [
        "summary", "cpu", "waits", "path", "locks", "wakeups", "syscalls", "memory", "phases",
        "threads",
    ] {
        for filters in [
            &["--phase", "frame"][..],
            &["--phase=compile", "--phase=child", "--from=0.15", "--process=phases"],
        ] {
            if lab.path("dwell.rec").exists() {
                assert!(!lab.stdout(&[&["report", view], filters].concat()).is_empty());
            }
        }
    }
}

#[test]
fn allocations_lie_on_the_right_side_of_a_phases_end() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("phases.cpp", "phases", &["-Wall", "-Wextra", "-Werror"]);
    lab.record(user, &["--heap", "./phases", "build"]);
    assert_eq!(lab.report(&["heap", "--phase", "parse"])["alloc_bytes"], 111);
    assert!(
        text(&lab.run(&["report", "--phase", "pars"]).stderr)
            .contains("the names are build, child")
    );
}

#[test]
fn a_phase_far_shorter_than_a_sample_gets_only_its_own_code() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("phases.c", "phases", &[]);
    lab.record(user, &["./phases", "brief"]);
    let cpu = lab.folded_with(&["--phase", "frame"]);
    assert!(cpu.through(&["between_frames"]) < 0.05 * cpu.through(&["inside_frame"]), "{cpu:?}");
}

#[test]
fn a_million_phases_all_arrive_and_unrecorded_ones_do_nothing() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("phases.c", "phases", &[]);
    lab.record(user, &["./phases", "many"]);
    assert_counts(
        &lab.report(&["phases"]),
        &[("a longer name, for even", 500_000), ("odd", 500_000)],
    );
    lab.compile("phases.c", "disabled", &["-DDWELL_DISABLE"]);
    assert_eq!(lab.record(user, &["./disabled", "many"])["recorded"], 0.0);
    for address in ["", "/proc/self/fd/1", "/etc/passwd"] {
        let output = lab
            .command(user, "./phases")
            .arg("many")
            .env("DWELL_STREAM", address)
            .output()
            .unwrap();
        assert_eq!(text(&output.stdout), "recorded 0\ndone 1\n");
    }
}

#[test]
fn marks_in_a_script_nest_and_leave_the_command_as_it_is() {
    let lab = Lab::new();
    for (command, status) in [(&["sh", "-c", "exit 7"][..], 7), (&["./missing"], 127), (&[], 125)] {
        assert_eq!(
            lab.run(&[&["mark", "name", "--"], command].concat()).status.code(),
            Some(status)
        );
    }
    lab.compile("phases.c", "phases", &[]);
    let script = "./dwell mark outer -- sh -c './dwell mark nap -- sleep 0.1; ./dwell mark nap -- sleep 0.1; ./phases many'
                  ./dwell mark next -- ./dwell mark same-process -- true";
    for user in lab.users() {
        lab.record(user, &["sh", "-c", script]);
        let phases = lab.report(&["phases"]);
        let inner = [("outer/a longer name, for even", 500_000), ("outer/odd", 500_000)];
        assert_counts(
            &phases,
            &[
                &[("outer", 1), ("outer/nap", 2)],
                inner.as_slice(),
                &[("next", 1), ("next/same-process", 1)],
            ]
            .concat(),
        );
        assert!(
            lab.folded_with(&["--phase", "nap", "--metric", "path"]).through(&["sleep;sleep"])
                > 2.0 * TENTH
        );
        // An unoptimised `dwell mark` has frames that outgrow the stack copy.
        let mut warnings = phases["warnings"].as_array().unwrap().iter();
        assert!(warnings.all(|warning| warning.to_string().contains("[cut]")), "{phases}");
    }
}

#[test]
fn rust_guards_and_tracing_spans() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.install(&std::env::current_exe().unwrap(), "tests");
    lab.record(user, &["./tests", "--ignored", "--exact", "phases::rust_specimen"]);
    let phases = lab.report(&["phases"]);
    assert_counts(&phases, &[("serve", 1), ("serve/request", 200_000), ("serve/flush", 1)]);
    assert!(number(&rows(&phases)[2]["ledger"]["blocked_ns"]) > 0.4 * TENTH);
    assert_eq!(phases["counters"][0]["last"], -1);
}

#[test]
#[ignore = "a specimen that `rust_guards_and_tracing_spans` records; it lives here to get its dependencies"]
fn rust_specimen() {
    let _serve = dwell_marks::phase("serve");
    let _subscriber = tracing::subscriber::set_default(
        tracing_subscriber::registry().with(dwell_marks::PhaseLayer::new()),
    );
    let requests = || (0..100_000).for_each(|_| drop(dwell_marks::phase("request")));
    std::thread::scope(|scope| (0..2).for_each(|_| _ = scope.spawn(requests)));
    tracing::info_span!("flush").in_scope(|| std::thread::sleep(Duration::from_millis(50)));
    dwell_marks::counter("left", -1);
    assert_eq!(dwell_marks::is_recorded(), std::env::var_os("DWELL_STREAM").is_some());
}
