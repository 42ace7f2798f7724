//! Each kind of finding on a C and a Rust specimen, and on their cured twins.

use serde_json::Value;

use crate::lab::{Lab, User, assert_within, number, rows, skip};

const FOUND_WITHOUT_ROOT: [&str; 6] = [
    "wakeup-storm",
    "thread-handoff",
    "lock-convoy",
    "cold-faults",
    "contended-atomic",
    "cache-aliasing",
];

/// What `cpu-starved` says on a busy machine.
const DISTURBED: &str = "Other programs";

/// `guilty` has the function to be named in the C specimen and in the Rust one.
fn check(kind: &str, specimen: &str, options: &[&str], guilty: [&str; 2]) {
    let lab = Lab::new();
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip(kind, "it takes two CPUs");
    }
    if options.contains(&"--cold") {
        lab.tool("dd", &["if=/dev/urandom", "of=table.bin", "bs=1M", "count=8", "conv=fsync"]);
        lab.tool("chmod", &["666", "table.bin"]);
    }
    let users = lab
        .users()
        .into_iter()
        .filter(|&user| user == User::Root || FOUND_WITHOUT_ROOT.contains(&kind));
    let users: Vec<User> = users.collect();
    for (language, guilty) in ["c", "rs"].into_iter().zip(guilty) {
        lab.compile(&format!("findings/{specimen}.{language}"), "specimen", &[]);
        let found = |user, arguments: &[&str]| {
            let record = |_| {
                lab.record(user, &[options, &["./specimen", kind], arguments].concat());
                lab.report(&["findings"])
            };
            let is_undisturbed = |report: &Value| !report["rows"].to_string().contains(DISTURBED);
            let Some(report) = (0..3).map(record).find(is_undisturbed) else {
                skip(kind, "other programs keep the CPUs busy");
                return None;
            };
            if report["warnings"].to_string().contains("tmpfs") {
                skip(kind, "the temporary folder has no disk");
                return None;
            }
            Some(Vec::from_iter(
                rows(&report)
                    .iter()
                    .filter(|row| row["kind"] == kind)
                    .map(|row| row["functions"].to_string()),
            ))
        };
        for &user in &users {
            let Some(functions) = found(user, &[]) else { return };
            assert!(
                functions.len() == 1 && functions[0].contains(&format!("{guilty}\"")),
                "{language} as {user:?}: {functions:?}"
            );
        }
        users
            .last()
            .inspect(|&&user| assert_eq!(found(user, &["cured"]), Some(Vec::new()), "{language}"));
    }
}

macro_rules! kinds {
    ($($test:ident: $specimen:literal, $options:expr, $guilty:expr;)*) => {$(
        #[test]
        fn $test() {
            check(&stringify!($test).replace('_', "-"), $specimen, &$options, $guilty);
        }
    )*};
}

kinds! {
    wakeup_storm: "threads", [], ["await_messages", "drain_events"];
    thread_handoff: "threads", [], ["take_turns", "ask_server"];
    contended_atomic: "threads", [], ["count_hits", "borrow_config"];
    lock_convoy: "threads", [], ["rebuild_table", "flush_log"];
    serial_phase: "threads", [], ["parse_inputs", "merge_results"];
    cpu_starved: "threads", [], ["crunch", "poll_for_work"];
    cold_faults: "memory", ["--cold", "table.bin"], ["look_up_symbols", "probe_pages"];
    fault_contention: "memory", [], ["fill_scratch", "render_tiles"];
    cache_aliasing: "memory", [], ["walk_ring", "sum_columns"];
    allocation_churn: "memory", [], ["format_line", "tokenize"];
    heap_growth: "memory", ["--heap"], ["remember_request", "intern_name"];
}

#[test]
fn nothing_stands_out_in_a_healthy_program_and_what_was_not_checked_is_named() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("findings/threads.c", "threads", &[]);
    for command in ["sleep 0.2", "./threads idle-pool", "seq 1 2000000 | gzip -1 | wc -c"] {
        lab.record(user, &["--access=user", "sh", "-c", command]);
        let summary = lab.report(&["summary"]);
        // On a busy machine, that one is true.
        let findings: Vec<&Value> = summary["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| !row["evidence"].to_string().contains(DISTURBED))
            .collect();
        assert!(findings.is_empty(), "{findings:?}");
    }
    assert!(
        lab.stdout(&["report"])
            .contains("Not checked: fault-contention (needs root), heap-growth (needs --heap).")
    );
}

#[test]
fn a_prediction_is_what_the_changed_program_takes() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("what_if.c", "what_if", &[]);
    for (shape, change) in [("branches", "long_branch=25%"), ("convoy", "table_lock=50%")] {
        lab.record(user, &["./what_if", shape]);
        let predicted =
            number(&lab.report(&["path", "--what-if", change])["what_if"]["predicted_ns"]);
        lab.record(user, &["./what_if", shape, change]);
        assert_within(15.0, predicted, number(&lab.report(&["summary"])["wall_ns"]), change);
    }
}
