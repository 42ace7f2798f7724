//! Kills at random moments, and tight limits. `DWELL_KILLS` sets the number of kills.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, User, number, skip, text};

const WAYS: [&[&str]; 4] = [&[], &["--heap"], &["--access", "basic"], &["--access", "user"]];

#[test]
fn a_kill_of_either_leaves_the_other_whole_and_a_file_that_opens() {
    let lab = Lab::new();
    lab.compile("lifecycle.c", "lifecycle", &[]);
    let (kills, mut random) = (
        std::env::var("DWELL_KILLS").map_or(8, |count| count.parse().unwrap()),
        fastrand::Rng::with_seed(1),
    );
    for round in 0..kills {
        let (way, kills_dwell) = (WAYS[round / 2 % WAYS.len()], round % 2 == 0);
        let delay = Duration::from_millis(random.u64(0..[30, 1500][usize::from(round % 3 > 0)]));
        let script = format!(
            "echo $$; exec ./lifecycle run-on {}",
            delay.as_millis() + if kills_dwell { 200 } else { 20_000 }
        );
        let mut command =
            lab.dwell(User::Root, &[&["record", "-q"], way, &["sh", "-c", &script]].concat());
        let _ = std::fs::remove_file(lab.path("dwell.rec"));
        let mut dwell = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut output, mut said) = (BufReader::new(dwell.stdout.take().unwrap()), String::new());
        output.read_line(&mut said).unwrap();
        let (program, since) =
            (Pid::from_raw(said.trim().parse().unwrap()).unwrap(), Instant::now());
        std::thread::sleep(delay);
        kill_process(if kills_dwell { Pid::from_child(&dwell) } else { program }, Signal::KILL)
            .unwrap();
        let lived = since.elapsed().as_nanos() as f64;
        output.read_to_string(&mut said).unwrap();
        let (ended, case) = (dwell.wait_with_output().unwrap(), (way, kills_dwell, delay));
        assert_eq!(text(&ended.stderr), "", "{case:?}");
        assert!(
            if kills_dwell {
                said.ends_with("ready 1\ndone 1\n")
            } else {
                ended.status.code() == Some(137)
            },
            "{case:?}: {said}"
        );
        // The file gets its name just after the command has started.
        if kills_dwell && lived < 2e7 && !lab.path("dwell.rec").exists() {
            continue;
        }
        let summary = lab.report(&["summary"]);
        assert!(lived - summary["wall_ns"].as_f64().unwrap_or(0.0) < 1e9, "{case:?}: {summary}");
        assert!(
            summary["warnings"].to_string().contains("cut short") == kills_dwell
                && (kills_dwell || summary["signal"] == 9),
            "{case:?}: {summary}"
        );
    }
}

#[test]
fn with_few_descriptors_there_is_a_clear_refusal_or_a_recording_that_says_what_it_lacks() {
    let lab = Lab::new();
    lab.compile("stacks.c", "stacks", &[]);
    let mut outcomes = Vec::new();
    for limit in (6..100).step_by(5).chain([1024]) {
        let script = format!(
            "ulimit -n {limit}; exec ./dwell record -q sh -c 'sleep 0.05; ./stacks plain; echo done'"
        );
        let output = lab.command(User::Ordinary, "bash").args(["-c", &script]).output().unwrap();
        let (said, complaint) = (text(&output.stdout), text(&output.stderr));
        outcomes.push(output.status.success());
        if !output.status.success() {
            assert!(
                output.status.code() == Some(125)
                    && said.is_empty()
                    && complaint.contains("ulimit -n"),
                "{limit}: {said} {complaint}"
            );
            continue;
        }
        let (summary, cpu) = (lab.report(&["summary"]), lab.folded("cpu"));
        let is_whole = cpu.through(&["main;plain;inlined_leaf"]) > 0.5 * cpu.total()
            && number(&summary["complete_blocked"]) > 0.9;
        assert!(
            said.ends_with("done\n")
                && (is_whole || summary["warnings"].to_string().contains("ulimit -n")),
            "{limit}: {summary}"
        );
        if is_whole {
            break;
        }
    }
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn a_file_system_that_fills_up_keeps_the_start() {
    let lab = Lab::new();
    lab.compile("ping_pong.c", "ping_pong", &[]);
    let script = "mkdir small && mount -t tmpfs -o size=64k none small || exit 9
        ./dwell record -o small/out sh -c 'sleep 0.5; ./ping_pong 60000 1 >/dev/null; echo done'; echo $?; cp small/out dwell.rec";
    let output =
        lab.command(User::Root, "unshare").args(["--mount", "sh", "-c", script]).output().unwrap();
    if output.stdout.is_empty() {
        return skip("a full file system", "none can be mounted");
    }
    assert!(
        text(&output.stdout) == "done\n125\n" && text(&output.stderr).contains("No space left"),
        "{output:?}"
    );
    let summary = lab.report(&["summary"]);
    assert!(summary["cut_short"] == true && number(&summary["wall_ns"]) >= 3e8, "{summary}");
}
