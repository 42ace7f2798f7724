//! What becomes of a program that sends to dwell when one of the two is killed or stopped.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, User, number, rows};

/// A specimen that has printed its first line and waits for one.
struct Halfway {
    dwell: Child,
    lines: std::io::Lines<BufReader<std::process::ChildStdout>>,
    first_figure: i32,
}

impl Halfway {
    fn start(lab: &Lab, user: User, flag: &str, program: &str) -> Self {
        let mut command = lab.dwell(user, &["record", flag, program, "halves"]);
        let mut dwell = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(dwell.stdout.take().unwrap()).lines();
        let first_figure =
            lines.next().unwrap().unwrap().split_once(' ').unwrap().1.parse().unwrap();
        Self { dwell, lines, first_figure }
    }

    fn signal_dwell(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.dwell), signal).unwrap();
    }

    fn let_finish(&mut self) {
        self.dwell.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        assert_eq!(self.lines.next().unwrap().unwrap(), "done 1");
    }
}

fn lab() -> Option<(Lab, User)> {
    let lab = Lab::new();
    let user = lab.any_user()?;
    lab.compile("heap.c", "heap", &["-fno-builtin"]);
    lab.compile("phases.c", "phases", &[]);
    Some((lab, user))
}

#[test]
fn the_program_runs_on_when_dwell_is_killed() {
    let Some((lab, user)) = lab() else { return };
    for (flag, program) in [("--heap", "./heap"), ("-q", "./phases")] {
        let mut run = Halfway::start(&lab, user, flag, program);
        run.signal_dwell(Signal::KILL);
        run.let_finish();
        run.dwell.wait().unwrap();
    }
}

#[test]
fn a_killed_program_has_its_calls_up_to_then() {
    let Some((lab, user)) = lab() else { return };
    let mut run = Halfway::start(&lab, user, "--heap", "./heap");
    let _input = run.dwell.stdin.take();
    kill_process(Pid::from_raw(run.first_figure).unwrap(), Signal::KILL).unwrap();
    assert_eq!(run.dwell.wait().unwrap().code(), Some(137));
    assert_eq!(lab.folded("allocs").through(&["leaks"]), 7.0);
    assert!(lab.stdout(&["report", "heap"]).contains("killed by signal 9"));
}

#[test]
fn a_stopped_recorder_loses_messages_and_says_how_many() {
    let Some((lab, user)) = lab() else { return };
    for (flag, program) in [("--heap", "./heap"), ("-q", "./phases")] {
        let mut run = Halfway::start(&lab, user, flag, program);
        run.signal_dwell(Signal::STOP);
        run.let_finish();
        run.signal_dwell(Signal::CONT);
        assert!(run.dwell.wait().unwrap().success());
        let lost = number(&lab.report(&["summary"])["lost"]);
        if flag == "--heap" {
            let heap = lab.report(&["heap"]);
            assert!(lost + number(&heap["allocs"]) + number(&heap["frees"]) >= 4e6 && lost > 3e6);
            assert_eq!(heap["leaks_reliable"], false);
            assert!(lab.stdout(&["report", "heap"]).contains("Leaks (unreliable)"));
        } else {
            let phases = lab.report(&["phases"]);
            assert!(
                lost + 2.0 * rows(&phases).iter().map(|row| number(&row["count"])).sum::<f64>()
                    >= 2e6
                    && lost > 1e6
            );
            assert!(phases["warnings"].to_string().contains("marks"));
        }
    }
}

#[test]
fn the_program_runs_on_past_the_duration_and_its_blocks_are_no_leaks() {
    let Some((lab, user)) = lab() else { return };
    let mut command = lab.dwell(
        user,
        &[
            "record",
            "--heap",
            "--duration=1s",
            "sh",
            "-c",
            "(sleep 1.5; echo) | ./heap halves; ./heap exact",
        ],
    );
    assert!(command.output().unwrap().status.success());
    let heap = lab.report(&["heap", "--process", "heap"]);
    assert!(number(&heap["allocs"]) >= 7.0 && heap["leaked_bytes"].is_null(), "{heap}");
}
