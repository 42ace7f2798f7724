//! The JVM's frames, locks and pauses, in its oldest and newest versions that dwell reads.

use std::path::Path;

use crate::lab::{Lab, User, assert_timed, assert_within, is_installed, number, rows, skip};
use crate::running::{Service, attach, interrupt};
use crate::stalls::finding;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../specimens/Machine.java");

fn lab_with_classes() -> Option<Lab> {
    let lab = Lab::new();
    (lab.any_user().is_some() && is_installed("javac")).then_some(())?;
    lab.tool("javac", &["-encoding", "UTF-8", "--release", "17", "-d", ".", SOURCE]);
    Some(lab)
}

/// Each JVM with who runs it and at which level. `nobody` may be unable to read the fetched ones.
fn ways(lab: &Lab) -> Vec<(String, User, &'static str)> {
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/runtimes");
    let mut ways =
        Vec::from_iter(lab.users().into_iter().map(|it| ("java".into(), it, "--access=full")));
    for version in ["openjdk-21", "openjdk-25"] {
        match fetched.join(version).join("lib/jvm/bin/java") {
            java if java.exists() => {
                ways.push((java.display().to_string(), User::Root, "--access=user"))
            }
            _ => skip(version, "`cargo xtask test` fetches it, if micromamba is installed"),
        }
    }
    ways
}

fn line_of(text: &str) -> f64 {
    let source = std::fs::read_to_string(SOURCE).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() as f64 + 1.0
}

#[test]
fn each_step_has_its_own_time_and_its_whole_stack() {
    let Some(lab) = lab_with_classes() else { return };
    let basic = ("java".to_owned(), User::Ordinary, "--access=basic");
    for (java, user, level) in ways(&lab).into_iter().chain([basic]) {
        for mode in ["-Xmixed", "-Xint"] {
            let encoding = ["-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8"];
            let truth = lab
                .record(user, &[level, &java, mode, encoding[0], encoding[1], "Machine", "steps"]);
            let (wall, what) = (lab.folded("wall"), (&java, level, mode));
            // The timer of `basic` misses ticks of a thread that keeps losing its CPU.
            let percent = if level == "--access=basic" { 50.0 } else { 15.0 };
            let computing = wall.through(&["Machine.main;Machine.time;Machine.größe"]);
            assert_within(percent, computing, truth["größe"], what);
            let sleeping = wall.through(&["Machine.time", &["Machine.recurse"; 101].join(";")]);
            assert_within(percent, sleeping, truth["recurse"], what);
            assert_eq!(wall.through(&[&["Machine.recurse"; 102].join(";")]), 0.0, "{what:?}");
            let waits = lab.report(&["waits"]);
            let places = waits["places"].as_array().unwrap();
            let sleep = places
                .iter()
                .find(|it| it["function"] == "Machine.recurse" && it["cause"] == "timer");
            let line = number(&sleep.unwrap_or_else(|| panic!("{what:?}: {waits}"))["line"]);
            assert_eq!(line, line_of("Thread.sleep(millis)"), "{what:?}");
        }
    }
}

#[test]
fn monitors_and_the_librarys_locks_have_holders_and_a_latch_is_no_lock() {
    let Some(lab) = lab_with_classes() else { return };
    for (java, user, level) in ways(&lab) {
        for (mode, name, holder) in [
            ("monitor", "Object monitor ", "Machine.holdMonitor"),
            ("lock", "ReentrantLock ", "Machine.holdLock"),
        ] {
            lab.record(user, &[level, &java, "-Xmn16m", "Machine", mode]);
            let (locks, held) = (lab.report(&["locks"]), lab.folded("held"));
            let names =
                Vec::from_iter(rows(&locks).iter().map(|row| row["lock"].as_str().unwrap()));
            assert!(names[0].starts_with(name), "{java}: {names:?}");
            assert!(!names.iter().any(|name| name.contains("Latch")), "{java}: {names:?}");
            assert_timed(held.through(&[holder]) > 0.8 * held.total(), (&java, &held));
            let findings = lab.report(&["findings"]);
            assert_timed(finding(&findings, "lock-convoy", holder).is_some(), (&java, findings));
        }
    }
}

#[test]
fn pauses_agree_with_the_machines_log() {
    let Some(lab) = lab_with_classes() else { return };
    for (java, user, level) in ways(&lab) {
        for collector in ["-XX:+UseG1GC", "-XX:+UseSerialGC"] {
            let _ = std::fs::remove_file(lab.path("gc.log"));
            lab.record(
                user,
                &[level, &java, collector, "-Xlog:safepoint:file=gc.log", "Machine", "collect"],
            );
            let log = std::fs::read_to_string(lab.path("gc.log")).unwrap();
            // A collection's safepoint is the time for which the program stood still.
            let pauses = log.lines().filter(|line| line.contains("Collect"));
            let totals = pauses.map(|line| line.split("Total: ").nth(1).unwrap().split(' ').next());
            let logged: f64 = totals.map(|nanos| nanos.unwrap().parse::<f64>().unwrap()).sum();
            let findings = lab.report(&["findings"]);
            let found = finding(&findings, "gc-pauses", "Machine.collect");
            let found = found.unwrap_or_else(|| panic!("{java}: {findings}"));
            assert_within(10.0, number(&found["figures"]["paused_ns"]), logged, (&java, collector));
            assert!(found["advice"].as_str().unwrap().contains("System.gc()"), "{found}");
            let waits = lab.report(&["waits"]);
            let places = waits["places"].as_array().unwrap();
            assert!(places.iter().any(|it| it["function"] == "Machine.collect"), "{java}: {waits}");
            let causes = lab.report(&["path"])["causes"].clone();
            let on_path =
                causes.as_array().unwrap().iter().find(|row| row["cause"] == "gc").unwrap();
            assert_within(20.0, number(&on_path["time_ns"]), logged, (&java, collector));
        }
    }
}

#[test]
fn a_running_machine_is_read_too() {
    let Some(lab) = lab_with_classes() else { return };
    for (java, user, level) in ways(&lab) {
        let mut service = Service::start(lab.command(user, &java).args(["Machine", "serve"]));
        let dwell = attach(&lab, user, service.pid(), &[level]);
        let truth = service.ask('s');
        interrupt(dwell);
        assert_within(15.0, lab.folded("wall").through(&["Machine.größe"]), truth, java);
    }
}

#[test]
fn a_class_gets_none_of_the_time_of_one_that_was_unloaded() {
    let Some(lab) = lab_with_classes() else { return };
    for (java, user, level) in ways(&lab) {
        let truth = lab.record(user, &[level, &java, "Machine", "unload"]);
        lab.folded("cpu").assert_none_beyond(&truth, java);
    }
}

#[test]
fn a_timer_beside_the_work_does_not_hide_the_gain() {
    let Some(lab) = lab_with_classes() else { return };
    for (java, user, level) in ways(&lab) {
        lab.record(user, &[level, &java, "Machine", "timer"]);
        let prediction = &lab.report(&["path", "--what-if", "Machine.größe=25%"])["what_if"];
        let share = number(&prediction["least_ns"]) / number(&prediction["elapsed_ns"]);
        assert_timed(share < 0.7, (&java, prediction));
    }
}
