//! The program must not notice dwell, whatever happens to either.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::lab::{Lab, User, assert_within, number, text};

/// Starts the command in a group of its own, and waits for the specimen's first line.
fn start(command: &mut Command) -> (Child, BufReader<ChildStdout>) {
    let mut child =
        command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    output.read_line(&mut String::new()).unwrap();
    (child, output)
}

fn rest_of(mut output: impl Read) -> String {
    let mut rest = String::new();
    output.read_to_string(&mut rest).unwrap();
    rest
}

fn shell(lab: &Lab, user: User, script: &str) -> std::process::Output {
    lab.command(user, "bash").args(["-c", script]).output().unwrap()
}

#[test]
fn the_exit_status_is_a_shells() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    std::fs::write(lab.path("not-executable"), "").unwrap();
    let cases: [(&[&str], i32); 6] = [
        (&["sh", "-c", "exit 42"], 42),
        (&["no-such-command"], 127),
        (&["./not-executable"], 126),
        (&["-o", "no/such/directory/x", "true"], 125),
        (&["--no-such-flag", "true"], 125),
        (&["./lifecycle", "crash"], 139),
    ];
    for (command, status) in cases {
        for mode in ["stat", "record"] {
            assert_eq!(
                lab.dwell(user, &[mode]).args(command).output().unwrap().status.code(),
                Some(status),
                "{mode} {command:?}"
            );
        }
    }
    assert_eq!(lab.report(&["summary"])["signal"], 11);
    assert!(lab.folded("cpu").through(&["main;before_exec"]) > 5e7);
}

#[test]
fn the_program_inherits_what_dwell_did() {
    let lab = Lab::new();
    let probe = "sh -c 'cat; grep -E \"^Sig(Blk|Ign)\" /proc/self/status; ls /proc/self/fd; ulimit -n; nice; cat /proc/self/timerslack_ns; env | grep -v -e ^_= -e ^DWELL_STREAM= | sort | cksum'";
    for user in lab.users() {
        for setup in
            ["exec <<<input", "trap '' PIPE HUP CHLD; ulimit -Sn 300; exec 7</dev/null <&-"]
        {
            let [plain, recorded] = ["", "./dwell record -q --"]
                .map(|prefix| shell(&lab, user, &format!("{setup}; exec {prefix} {probe}")));
            assert_eq!(
                (text(&recorded.stdout), text(&recorded.stderr)),
                (text(&plain.stdout), text(&plain.stderr))
            );
            assert!(text(&plain.stdout).contains("SigIgn"));
        }
    }
}

#[test]
fn one_signal_reaches_the_program_once_and_the_recording_is_saved() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    let senders: [fn(Pid) -> rustix::io::Result<()>; 2] =
        [|dwell| kill_process(dwell, Signal::TERM), |dwell| kill_process_group(dwell, Signal::INT)];
    for send in senders {
        let (mut dwell, output) =
            start(&mut lab.dwell(user, &["record", "./lifecycle", "count-signals"]));
        send(Pid::from_child(&dwell)).unwrap();
        assert_eq!(rest_of(output), "signals 1\n");
        assert_eq!(dwell.wait().unwrap().code(), Some(7));
        assert_eq!(lab.report(&["summary"])["cut_short"], false);
    }
}

#[test]
fn a_daemon_neither_holds_dwell_up_nor_is_harmed() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    let began = Instant::now();
    let daemon =
        Pid::from_raw(lab.record(user, &["./lifecycle", "daemon"])["daemon"] as i32).unwrap();
    assert!(began.elapsed() < Duration::from_secs(10));
    assert!(!std::fs::read(format!("/proc/{}/cmdline", daemon.as_raw_pid())).unwrap().is_empty());
    kill_process(daemon, Signal::KILL).unwrap();
    assert!(lab.stdout(&["report"]).contains("1 thread was left running"));
}

#[test]
fn the_program_outlives_a_killed_dwell_and_the_file_opens() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    let (mut dwell, output) =
        start(&mut lab.dwell(user, &["record", "./lifecycle", "run-on", "2000"]));
    std::thread::sleep(Duration::from_millis(1600));
    dwell.kill().unwrap();
    dwell.wait().unwrap();
    assert_eq!(rest_of(output), "done 1\n");
    let summary = lab.report(&["summary"]);
    assert!(summary["cut_short"] == true && number(&summary["wall_ns"]) >= 6e8, "{summary}");
    assert!(
        lab.folded("cpu").through(&["main"]) > 0.0
            && lab.stdout(&["report", "cpu"]).contains("cut short")
    );
}

#[test]
fn a_stopped_recorder_states_its_loss_once() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("ping_pong.c", "ping_pong", &[]);
    let script = "echo ready; sleep 0.1; ./ping_pong 40000 20000 >/dev/null; echo done; sleep 0.3";
    let (mut dwell, mut output) = start(&mut lab.dwell(user, &["record", "sh", "-c", script]));
    kill_process(Pid::from_child(&dwell), Signal::STOP).unwrap();
    output.read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&dwell), Signal::CONT).unwrap();
    assert!(dwell.wait().unwrap().success());
    let (summary, path) = (lab.report(&["summary"]), lab.folded("path"));
    assert!(
        number(&summary["lost"]) > 0.0 && number(&summary["ledger"]["unknown_ns"]) > 0.0,
        "{summary}"
    );
    assert_eq!(lab.stdout(&["report"]).matches("fell behind").count(), 1);
    assert!(path.total() == number(&summary["wall_ns"]) && path.through(&["[unexplained]"]) > 0.0);
}

#[test]
fn a_full_disk_cuts_the_recording_and_spares_the_program() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    // A limit on file size fails a write just as a full disk does.
    let output = shell(&lab, user, "ulimit -f 4; ./dwell record ./lifecycle run-on 1500");
    assert_eq!(
        (text(&output.stdout).as_str(), output.status.code()),
        ("ready 1\ndone 1\n", Some(125))
    );
    assert!(text(&output.stderr).contains("with status 0, but dwell.rec is cut short"));
    assert_eq!(lab.report(&["summary"])["cut_short"], true);
}

#[test]
fn rings_shrink_to_the_locked_memory_allowance() {
    let lab = Lab::new();
    if !lab.can_record_as(User::Ordinary) {
        return;
    }
    lab.compile("stacks.c", "stacks", &[]);
    assert!(
        shell(&lab, User::Ordinary, "ulimit -l 0; ./dwell record ./stacks plain").status.success()
    );
    lab.folded("cpu").assert_reached("plain", &["_start", "main;plain"]);
}

#[test]
fn a_rate_above_the_maximum_is_clamped_and_said() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.record(user, &["-F", "50000000", "true"]);
    assert!(number(&lab.report(&["summary"])["period_ns"]) >= 10_000.0);
    assert!(lab.stdout(&["report"]).contains("the kernel's maximum"));
}

#[test]
fn a_duration_ends_the_recording_and_not_the_program() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("lifecycle.c", "lifecycle", &[]);
    assert_eq!(
        lab.record(user, &["--duration", "300ms", "./lifecycle", "run-on", "900"])["done"],
        1.0
    );
    let summary = lab.report(&["summary"]);
    assert_within(50.0, number(&summary["wall_ns"]), 4e8, "wall");
    assert!(
        summary["exit_code"].is_null()
            && summary["warnings"][0].as_str().unwrap().contains("ran on")
    );
}
