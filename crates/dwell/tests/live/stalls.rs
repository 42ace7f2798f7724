//! A service's stalls, requests and growth, on a specimen that times itself.

use serde_json::{Value, json};

use crate::lab::{Lab, User, assert_timed, assert_within, number, rows, text};
use crate::running::{Service, attach, interrupt, pause};

pub(crate) fn server(lab: &Lab, user: User) -> Service {
    if !lab.path("server").exists() {
        lab.compile("server.c", "server", &[]);
    }
    Service::start(&mut lab.command(user, "./server"))
}

pub(crate) fn finding<'a>(document: &'a Value, kind: &str, function: &str) -> Option<&'a Value> {
    let is_there = |row: &&Value| row["places"][0]["function"] == function;
    rows(document).iter().filter(|row| row["kind"] == kind).find(is_there)
}

/// The longest one through that function.
#[track_caller]
pub(crate) fn stall_in<'a>(stalls: &'a Value, function: &str) -> &'a Value {
    let has = |row: &&Value| row["stack"].as_array().unwrap().contains(&function.into());
    rows(stalls).iter().find(has).unwrap_or_else(|| panic!("none in {function}: {stalls}"))
}

#[test]
fn a_long_turn_and_a_blocked_one_are_found_with_no_marks() {
    let lab = Lab::new();
    for user in lab.users() {
        let mut service = server(&lab, user);
        let dwell = attach(&lab, user, service.pid(), &[]);
        let truths = ['c', 'w'].map(|letter| (pause(300), service.ask(letter)).1);
        pause(100);
        let summary = interrupt(dwell);
        assert!(summary.contains("Loops:") && !summary.contains("Most to gain"), "{summary}");
        let stalls = lab.report(&["stalls"]);
        for (function, truth) in ["rebuild_index", "wait_for_backend"].into_iter().zip(truths) {
            let stall = stall_in(&stalls, function);
            assert_within(10.0, number(&stall["length_ns"]), truth, function);
            assert_timed(stall["single_turn"] == true && stall["cut"] == false, stall);
        }
        assert_eq!(stalls["loops"][0]["call"], "epoll_wait");
        let findings = lab.report(&["findings"]);
        assert!(finding(&findings, "stalls", "rebuild_index").is_some(), "{findings}");
        assert!(finding(&findings, "blocked-event-loop", "wait_for_backend").is_some());
    }
}

#[test]
fn a_brief_sleep_does_not_cut_a_stall_in_two() {
    let lab = Lab::new();
    for user in lab.users() {
        let mut service = server(&lab, user);
        let dwell = attach(&lab, user, service.pid(), &[]);
        pause(500);
        let truth = service.ask('n');
        pause(100);
        interrupt(dwell);
        let stalls = lab.report(&["stalls"]);
        let stall = stall_in(&stalls, "compact_log");
        assert_within(10.0, number(&stall["length_ns"]), truth, stall);
        assert_timed(stall["observed"] == true || !cfg!(target_arch = "x86_64"), stall);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "visits are watched only on x86-64")]
fn work_in_pieces_is_no_stall_though_the_loop_never_sleeps_between_them() {
    let lab = Lab::new();
    for user in lab.users() {
        let mut service = server(&lab, user);
        let dwell = attach(&lab, user, service.pid(), &[]);
        pause(300);
        service.ask('p');
        pause(400);
        interrupt(dwell);
        let (stalls, findings) = (lab.report(&["stalls"]), lab.report(&["findings"]));
        let is_a_piece = |row: &&Value| {
            row["observed"] == true && (5e6..1e7).contains(&number(&row["length_ns"]))
        };
        assert_timed(rows(&stalls).iter().filter(is_a_piece).count() >= 20, &stalls);
        assert_timed(finding(&findings, "stalls", "index_a_piece").is_none(), &findings);
    }
}

#[test]
fn without_perf_events_a_blocked_turn_is_still_found() {
    let lab = Lab::confined();
    let mut service = server(&lab, User::Ordinary);
    let dwell = attach(&lab, User::Ordinary, service.pid(), &[]);
    pause(300);
    let truth = service.ask('w');
    pause(100);
    assert!(interrupt(dwell).contains("blocked-event-loop"));
    let stalls = lab.report(&["stalls"]);
    assert_within(20.0, number(&stall_in(&stalls, "wait_for_backend")["length_ns"]), truth, "it");
    assert!(stalls["warnings"].to_string().contains("count as one"));
}

#[test]
fn requests_cross_threads_and_reach_each_recorder_that_attaches() {
    let lab = Lab::new();
    let Some(owner) = lab.any_user() else { return };
    let mut service = server(&lab, owner);
    for (batch, user) in (0..).step_by(2).zip([lab.users(), vec![owner]].concat()) {
        service.ask('b');
        let dwell = attach(&lab, user, service.pid(), &[]);
        service.ask('b');
        interrupt(dwell);
        let requests = lab.report(&["requests"]);
        let (row, slow_id) = (&rows(&requests)[0], 1000 + 40 * (batch + 1) + 17);
        assert_eq!(json!([row["name"], row["count"], row["unfinished"]]), json!(["query", 40, 0]));
        assert_timed(row["slowest"][0]["id"] == slow_id, row);
        assert_timed(row["reasons"][0]["function"] == "wait_for_backend", row);
        for filter in [format!("--request={slow_id}"), "--slower-than=140ms".to_owned()] {
            let path = lab.folded_with(&["--metric=path", "--phase=query", &filter]);
            assert_timed(path.total() == number(&row["max_ns"]), &path);
            assert_within(20.0, path.through(&["wait_for_backend"]), 1.5e8, filter);
        }
        std::fs::remove_file(lab.path("dwell.rec")).unwrap();
    }
}

#[test]
fn marks_stay_off_in_a_sandbox_and_for_a_second_recorder() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("refuse_perf.c", "refuse_perf", &[]);
    lab.compile("server.c", "server", &[]);
    let mut service = Service::start(lab.command(user, "./refuse_perf").arg("./server"));
    let first = attach(&lab, user, service.pid(), &["-o=careful"]);
    service.ask('b');
    assert!(interrupt(first).contains("--sandboxed-marks"));
    assert!(rows(&lab.report(&["requests", "-i=careful"])).is_empty());
    let first = attach(&lab, user, service.pid(), &["--sandboxed-marks"]);
    let second = attach(&lab, user, service.pid(), &["--sandboxed-marks", "-o=second"]);
    assert!(interrupt(second).contains("another recorder"));
    service.ask('b');
    interrupt(first);
    assert_eq!(rows(&lab.report(&["requests"]))[0]["count"], 40);
}

#[test]
fn rust_requests_reach_a_recorder_that_attaches() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.install(&std::env::current_exe().unwrap(), "tests");
    let line = "exec ./tests --ignored --exact stalls::rust_server --nocapture 2>&1 >/dev/null";
    let mut service = Service::start(lab.command(user, "sh").args(["-c", line]));
    assert_eq!(service.ask('r'), 0.0);
    let dwell = attach(&lab, user, service.pid(), &[]);
    assert_eq!(['r'; 3].map(|letter| service.ask(letter)), [1.0; 3]);
    interrupt(dwell);
    assert_eq!(service.ask('r'), 0.0);
    assert_eq!(rows(&lab.report(&["requests"]))[0]["count"], 3);
}

#[test]
#[ignore = "a specimen for `rust_requests_reach_a_recorder_that_attaches`"]
fn rust_server() {
    eprintln!("ready");
    for (id, _) in (0..).zip(std::io::Read::bytes(std::io::stdin().lock())) {
        let request = dwell_marks::request("query", id);
        std::thread::spawn(|| drop(request)).join().unwrap();
        eprintln!("done {}", u8::from(dwell_marks::is_recorded()));
    }
}

#[test]
fn a_leak_is_named_without_a_restart_beside_code_that_faults_more() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let mut service = server(&lab, user);
    service.ask('l');
    lab.record(user, &["-p", &service.pid().to_string(), "--duration=3s"]);
    let findings = lab.report(&["findings"]);
    assert!(finding(&findings, "memory-growth", "keep_session").is_some(), "{findings}");
}

#[test]
fn a_sampled_heap_has_what_grew_in_the_stretch_that_is_kept() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("server.c", "server", &[]);
    for (name, options) in [("last", "--keep-last=1s"), ("folder", "--segment=300ms --keep=1s")] {
        let line = format!(
            "(printf m; sleep 1; printf l; sleep 2) | ./dwell record -q --heap=sampled {options} -o {name} ./server"
        );
        let output = lab.command(user, "sh").args(["-c", &line]).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        let leaked = lab.folded_with(&["--metric=leaked-bytes", "-i", name]);
        assert!(leaked.through(&["keep_session"]) > 1e6 && leaked.through(&["render"]) < 1e6);
        let allocated = lab.folded_with(&["--metric=alloc-bytes", "-i", name]);
        let ratio = allocated.through(&["render"]) / allocated.through(&["keep_session"]);
        assert!((1.5..6.0).contains(&ratio), "{name}: {allocated:?}");
    }
}

#[test]
fn a_gate_tells_a_regression_from_a_failed_command() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let record = |name: &str, requests: u32, seconds: f64, status: u8| {
        let line = format!(
            "for i in $(seq {requests}); do ./dwell mark job -- sleep {seconds}; done; exit {status}"
        );
        lab.dwell(user, &["record", "-q", "-o", name, "sh", "-c", &line]).status().unwrap();
    };
    record("old", 2, 0.1, 0);
    record("more", 8, 0.1, 0);
    record("slow", 1, 0.5, 0);
    record("failed", 2, 0.1, 3);
    let gate = |after: &str, form: &str| {
        let limits = ["--metric=path", "--per=job", "--fail-if-slower=100"];
        let output = lab.run(&[&["diff", "old", after, form], &limits[..]].concat());
        (output.status.code().unwrap(), text(&output.stdout))
    };
    for (after, status, verdict) in
        [("more", 0, "pass"), ("slow", 1, "regression"), ("failed", 1, "failed")]
    {
        let ((code, json), (_, markdown)) = (gate(after, "--json"), gate(after, "--markdown"));
        let gate = &serde_json::from_str::<Value>(&json).unwrap()["gate"];
        assert_timed(code == status && gate["verdict"] == verdict, gate);
        assert!(markdown.to_lowercase().contains(verdict), "{markdown}");
    }
}

#[test]
fn a_saved_baseline_gates_a_later_run_and_warns_of_drift() {
    let lab = Lab::new();
    lab.stdout(&["bench", "--runs=6", "--save=base.json", "sleep 0.03"]);
    for (command, status, verdict) in
        [("sleep 0.03", 0, "pass"), ("sleep 0.2", 1, "regression"), ("false", 1, "failed")]
    {
        let options =
            ["bench", "--runs=6", "--against=base.json", "--fail-if-slower=200", "--json"];
        let output = lab.run(&[&options[..], &[command]].concat());
        let document: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(output.status.code(), Some(status), "{document}");
        let found = &document["gate"]["verdict"];
        assert!(found == verdict || status == 0 && found == "unclear", "{document}");
        assert_eq!(document["warnings"].to_string().contains("drift"), verdict != "failed");
    }
}
