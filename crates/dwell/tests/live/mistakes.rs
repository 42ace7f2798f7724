//! Answers that would look right and be wrong.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::accuracy::cpu_in_ledger;
use crate::lab::{Lab, SPECIMENS, User, assert_within, number, rows, text};
use crate::machine::{has_disk, skip_for_hardware};

fn with_specimen(flags: &[&str]) -> Option<(Lab, User)> {
    if !cfg!(target_arch = "x86_64") {
        skip_for_hardware("the specimen", "it has x86-64 assembly");
        return None;
    }
    let lab = Lab::new();
    lab.compile("mistaken.c", "other.o", &[&["-c", "-DOTHER_FILE"], flags].concat());
    lab.compile(
        "mistaken.c",
        "mistaken",
        &[&["other.o", &format!("{SPECIMENS}/assembly.S")], flags].concat(),
    );
    let user = lab.any_user()?;
    Some((lab, user))
}

#[test]
fn assembly_without_tables_has_its_true_caller() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    lab.record(user, &["./mistaken", "assembly"]);
    let cpu = lab.folded("cpu");
    for kernel in ["saves_in_register", "saves_on_stack", "has_no_size"] {
        cpu.assert_reached(kernel, &[&format!("main;calls_kernels;{kernel}")]);
        assert_eq!(cpu.through(&["leaves_stale_address", kernel]), 0.0);
    }
}

#[test]
fn folded_functions_and_namesakes_are_told_apart() {
    let Some((lab, user)) =
        with_specimen(&["-ffunction-sections", "-fuse-ld=lld", "-Wl,--icf=all"])
    else {
        return;
    };
    lab.record(user, &["./mistaken", "names"]);
    let cpu = lab.folded("cpu");
    assert!(cpu.through(&["main;sum_columns or sum_rows"]) > 0.0, "{cpu:?}");
    assert_within(20.0, cpu.through(&["step (mistaken.c)"]), 1e8, &cpu);
    assert_within(20.0, cpu.through(&["step (other.c)"]), 5e7, &cpu);
}

#[test]
fn code_keeps_its_names_when_it_is_moved() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    lab.record(user, &["./mistaken", "moved"]);
    assert_within(20.0, lab.folded("cpu").through(&["main;step"]), 1e8, "moved code");
}

#[test]
fn a_fibers_stack_is_whole() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    lab.record(user, &["--heap", "./mistaken", "fiber"]);
    for metric in ["cpu", "blocked", "allocs"] {
        let stacks = lab.folded(metric);
        assert!(
            stacks.through(&["in_fiber"]) > 0.0 && stacks.through(&["[cut]", "in_fiber"]) == 0.0,
            "{stacks:?}"
        );
    }
}

#[test]
fn io_uring_waits_for_a_timer_or_a_file() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    if lab.record(user, &["./mistaken", "ring-timer"]).contains_key("refused") {
        return skip_for_hardware("io_uring", "this kernel refuses it");
    }
    assert_eq!(lab.report(&["waits"])["places"][0]["cause"], "timer");
    if has_disk(&lab.path("")) {
        lab.tool("dd", &["if=/dev/urandom", "of=data", "bs=1M", "count=1", "conv=fsync"]);
        lab.record(user, &["./mistaken", "ring-disk"]);
        let io = lab.report(&["io"]);
        assert!(
            io["limit"] != "program" && rows(&io)[0]["file"].as_str().unwrap().ends_with("/data"),
            "{io}"
        );
    }
}

#[test]
fn a_heap_that_is_passed_by_says_so() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    lab.record(user, &["--heap", "./mistaken", "own-memory"]);
    let heap = lab.report(&["heap"]);
    assert!(
        heap["leaks_reliable"] == false && heap["warnings"].to_string().contains("far more memory"),
        "{heap}"
    );
    assert_eq!(heap["short_lived"], 0);
    let load = "import ctypes, os; ctypes.CDLL('libm.so.6', os.RTLD_DEEPBIND)";
    lab.record(user, &["--heap", "python3", "-c", load]);
    let heap = lab.stdout(&["report", "heap"]);
    assert!(heap.contains("Leaks: unknown") && heap.contains("RTLD_DEEPBIND"), "{heap}");
}

#[test]
fn a_write_after_a_sleep_is_not_spread_over_it() {
    let Some((lab, user)) = with_specimen(&[]).filter(|(lab, _)| has_disk(&lab.path(""))) else {
        return;
    };
    lab.record(user, &["./mistaken", "late-write"]);
    let io = lab.report(&["io"]);
    let steps = io["steps"].as_array().unwrap();
    let is_asleep = |step: &&serde_json::Value| (1e8..3e8).contains(&number(&step["time_ns"]));
    let written = |step: &serde_json::Value| number(&step["disk_write_rate"]);
    assert!(
        steps.iter().filter(is_asleep).all(|step| written(step) == 0.0)
            && steps.iter().any(|step| written(step) > 0.0),
        "{io}"
    );
}

#[test]
fn brief_processes_are_counted_once_at_the_basic_level() {
    let Some((lab, user)) = with_specimen(&[]) else { return };
    lab.record(user, &["--access", "basic", "./mistaken", "forks"]);
    let summary = lab.report(&["summary"]);
    assert_eq!(rows(&lab.report(&["threads"])).len(), 301);
    assert!(cpu_in_ledger(&summary) < 1.3 * number(&summary["kernel_counted_cpu_ns"]), "{summary}");
}

#[test]
fn the_time_in_which_dwell_is_stopped_is_not_the_programs() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let mut dwell = lab
        .dwell(user, &["record", "-q", "sh", "-c", "echo; exec sleep 0.3"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(dwell.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&dwell), Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_millis(1200));
    kill_process(Pid::from_child(&dwell), Signal::CONT).unwrap();
    assert!(dwell.wait().unwrap().success());
    assert_within(30.0, number(&lab.report(&["summary"])["wall_ns"]), 3e8, "the elapsed time");
}

#[test]
fn a_stop_in_the_midst_of_a_sleep_is_a_stop() {
    let lab = Lab::new();
    for user in lab.users() {
        lab.record(
            user,
            &[
                "sh",
                "-c",
                "sleep 0.8 & p=$!; sleep 0.1; kill -STOP $p; sleep 0.3; kill -CONT $p; wait",
            ],
        );
        let waits = lab.report(&["waits"]);
        let stop =
            waits["places"].as_array().unwrap().iter().find(|place| place["cause"] == "stopped");
        assert_within(30.0, stop.map_or(0.0, |stop| number(&stop["time_ns"])), 3e8, &waits);
        // The sleep then goes on under the number of `restart_syscall`.
        let mut places = waits["places"].as_array().unwrap().iter();
        let other = places.find(|it| it["cause"] == "kernel-wait" && number(&it["time_ns"]) > 1e8);
        assert_eq!(other, None);
    }
}

#[test]
fn bench_gives_the_job_its_input_and_output() {
    let lab = Lab::new();
    fs::write(lab.path("words"), "one\ntwo\n").unwrap();
    lab.stdout(&["bench", "--runs", "3", "--input", "words", "--output", "copy", "cat"]);
    assert_eq!(fs::read_to_string(lab.path("copy")).unwrap(), "one\ntwo\n");
    let to_pipe = "sh -c 'test -p /dev/stdout && head -c 1000000 /dev/zero'";
    lab.stdout(&["bench", "--runs", "2", "--explain", "--output", "pipe", to_pipe, to_pipe]);
    assert!(
        lab.stdout(&["bench", "--runs", "2", "--ignore-failure", "false"])
            .contains("failed (exit status: 1)")
    );
    let redirected = lab
        .dwell(User::Root, &["bench", "--runs", "2", "cat"])
        .stdin(fs::File::open(lab.path("words")).unwrap())
        .output();
    assert!(text(&redirected.unwrap().stdout).contains("did not get dwell's standard input"));
}

#[test]
fn neighbouring_formats_are_read_or_named() {
    let lab = Lab::new();
    fs::write(lab.path("stacks"), "main;load 7\n 3\n").unwrap();
    let run = |line: &str| {
        let output = lab.command(User::Root, "bash").args(["-c", line]).output().unwrap();
        text(&output.stdout) + &text(&output.stderr)
    };
    for line in ["gzip -k stacks; $0 stacks.gz", "$0 <(cat stacks)", "gzip -c stacks | $0 -"] {
        let line = line.replace("$0", "./dwell export --format folded --no-threads -i");
        assert_eq!(run(&line), "[no stack] 3\nmain;load 7\n", "{line}");
    }
    for (make, named) in [
        ("printf 'a;b 1 2\\na;c 3 4\\n' > other", "two numbers"),
        ("echo '{\"shared\":{}}' > other", "JSON"),
        ("xz -c stacks > other", "xz"),
        ("./dwell export --format pprof -i stacks -o other", "pprof"),
        ("rm other; mkdir other; touch other/data", "--threads"),
    ] {
        let said = run(&format!("{make}; ./dwell report -i other"));
        assert!(said.contains(named), "{said}");
    }
}

#[test]
fn json_spells_out_what_a_terminal_would_act_on() {
    let lab = Lab::new();
    fs::write(lab.path("stacks"), "a\u{9b}b\u{202e}c 1\n").unwrap();
    assert!(lab.stdout(&["report", "cpu", "--json", "-i", "stacks"]).contains(r"a\u009bb\u202ec"));
    assert_eq!(rows(&lab.report(&["cpu", "-i", "stacks"]))[0]["function"], "a\u{9b}b\u{202e}c");
}

#[test]
fn the_bytes_of_brief_processes_count() {
    let lab = Lab::new();
    let script = "for i in $(seq 50); do head -c 100000 /dev/zero >/dev/null; done";
    for user in lab.users() {
        for access in ["full", "basic"] {
            lab.record(user, &["--access", access, "sh", "-c", script]);
            let io = lab.report(&["io"]);
            assert_within(1.0, number(&io["written_bytes"]), 5e6, (user, access));
            assert_eq!(io["bytes_are_lower_bounds"], false);
            assert_eq!(lab.report(&["io", "--process", "head"])["bytes_are_lower_bounds"], true);
        }
    }
}

#[test]
fn small_synchronous_writes_are_limited_by_the_disks_latency() {
    let lab = Lab::new();
    let Some(user) = lab.any_user().filter(|_| has_disk(&lab.path(""))) else { return };
    lab.record(user, &["dd", "if=/dev/zero", "of=data", "bs=4k", "count=600", "oflag=dsync"]);
    let io = lab.report(&["io"]);
    // A disk that answers at once leaves the program as the limit.
    let is_waited_for =
        number(&io["path_wait_ns"]) >= 0.3 * number(&lab.report(&["summary"])["wall_ns"]);
    assert!(io["limit"] == "syncs" || !is_waited_for && io["limit"] != "disk", "{io}");
}

#[test]
fn what_a_file_held_before_is_not_counted_as_written() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    fs::write(lab.path("log"), vec![0; 50 << 20]).unwrap();
    let mut log = fs::OpenOptions::new().write(true).open(lab.path("log")).unwrap();
    std::io::Seek::seek(&mut log, std::io::SeekFrom::End(0)).unwrap();
    let command =
        ["record", "-q", "dd", "if=/dev/zero", "of=/dev/null", "count=200000", "status=none"];
    assert!(lab.dwell(user, &command).stderr(log).status().unwrap().success());
    let io = lab.report(&["io"]);
    assert!(rows(&io).iter().all(|row| row["written_bytes"].is_null()), "{io}");
}

#[test]
fn a_small_program_does_not_get_dwells_memory() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let output = lab.dwell(user, &["stat", "--json", "true"]).output().unwrap();
    let counts: serde_json::Value = serde_json::from_slice(&output.stderr).unwrap();
    assert_eq!(counts["total"]["peak_rss_is_upper_bound"], true, "{counts}");
}

#[test]
fn the_briefest_sleeps_are_counted() {
    let lab = Lab::new();
    lab.compile("ping_pong.c", "ping_pong", &[]);
    for user in lab.users() {
        lab.record(user, &["./ping_pong", "3000", "0"]);
        let waits = lab.report(&["waits", "--idle"]);
        let places = waits["places"].as_array().unwrap();
        let counted: f64 = places.iter().map(|place| number(&place["count"])).sum();
        let recording = dwell_format::Reader::open(fs::File::open(lab.path("dwell.rec")).unwrap());
        let by_kernel = recording.unwrap().1.definitions.outcome[0].voluntary_switches.unwrap();
        assert_within(2.0, counted, by_kernel as f64, user);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_programs_calls_do_not_get_the_names_of_others() {
    let lab = Lab::new();
    // Its number for `nanosleep` is that of `sync` in a 64-bit program.
    let source = "long syscall(long, ...); int main(void) { long time[] = {0, 200000000}; return syscall(162, time, 0); }";
    fs::write(lab.path("nap.c"), source).unwrap();
    lab.tool("gcc", &["-m32", "nap.c", "-o", "nap"]);
    for user in lab.users() {
        let counting = if user == User::Root { "--syscalls" } else { "-q" };
        lab.record(user, &[counting, "./nap"]);
        assert_eq!(lab.report(&["waits"])["places"][0]["cause"], "timer", "{user:?}");
        let calls = lab.report(&["syscalls"]);
        assert!(rows(&calls).iter().all(|row| row["call"] != "sync"), "{calls}");
    }
}
