//! Recordings that are missing, foreign, damaged, cut or old.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::lab::{Lab, assert_within, number, text};

pub(crate) const VERSION_1: &[u8] = include_bytes!("../recordings/version-1.rec");
/// With heap calls, phases, faults and transfers.
pub(crate) const VERSION_1_FULL: &[u8] = include_bytes!("../recordings/version-1-full.rec");

#[test]
fn a_bad_recording_gets_one_line_that_names_the_cause() {
    let lab = Lab::new();
    let changed = |position: usize, byte: u8| {
        [&VERSION_1[..position], &[byte], &VERSION_1[position + 1..]].concat()
    };
    let files = [
        ("empty", Vec::new(), "is empty"),
        ("foreign", b"\x7fELF and more".to_vec(), "not a dwell recording"),
        ("damaged", changed(70, !VERSION_1[70]), "damaged at byte 12"),
        ("newer", changed(8, 99), "format version 99"),
        ("stub", VERSION_1[..20].to_vec(), "cut short before"),
    ];
    files.iter().for_each(|(name, bytes, _)| fs::write(lab.path(name), bytes).unwrap());
    let others = [
        ("missing", "no such file"),
        (".", "a folder without segments"),
        ("/dev/zero", "not a regular file"),
    ];
    for (name, cause) in files.iter().map(|(name, _, cause)| (*name, *cause)).chain(others) {
        let output = lab.run(&["report", "-i", name]);
        let message = text(&output.stderr);
        assert!(output.status.code() == Some(1) && output.stdout.is_empty(), "{name}");
        assert!(
            message.lines().count() == 1 && message.contains(name) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn every_view_opens_a_recording_cut_anywhere() {
    let lab = Lab::new();
    let mut last_wall = 0.0;
    for length in (400..VERSION_1_FULL.len() - 400).step_by(VERSION_1_FULL.len() / 12) {
        fs::write(lab.path("dwell.rec"), &VERSION_1_FULL[..length]).unwrap();
        for view in dwell_render::views::VIEWS {
            assert!(
                lab.stdout(&["report", view.name]).contains("cut short"),
                "{} at {length}",
                view.name
            );
        }
        let wall = number(&lab.report(&["summary"])["wall_ns"]);
        assert!(
            wall >= std::mem::replace(&mut last_wall, wall) && lab.folded("path").total() == wall
        );
    }
    assert!(last_wall > 0.0);
}

#[test]
fn format_version_1_opens_whole_without_its_binaries() {
    let lab = Lab::new();
    fs::write(lab.path("dwell.rec"), VERSION_1).unwrap();
    let summary = lab.report(&["summary"]);
    assert_eq!((number(&summary["wall_ns"]), number(&summary["samples"])), (937_953_607.0, 1409.0));
    // Nothing is missing. The one doubt is of the timer, during which the decoy was busy.
    let warnings = summary["warnings"].as_array().unwrap();
    assert!(warnings.len() == 1 && warnings[0].to_string().contains("doubtful"), "{warnings:?}");
    assert!(lab.folded("path").through(&["main;child_sleeps"]) > 2.4e8);
    assert!(lab.stdout(&["report", "cpu", "--by", "line"]).contains("decoy.c:"));

    fs::write(lab.path("dwell.rec"), VERSION_1_FULL).unwrap();
    let figures = [
        ("heap", "alloc_bytes", 5_087_537),
        ("heap", "leaked_bytes", 7312),
        ("phases", "outside_ns", 19_623_929),
        ("faults", "major", 31),
        ("faults", "minor", 706),
        ("io", "read_bytes", 16_796_632),
        ("memory", "peak_resident_bytes", 5_173_248),
    ];
    figures
        .into_iter()
        .for_each(|(view, key, value)| assert_eq!(lab.report(&[view])[key], value, "{view} {key}"));
}

/// It is of a shorter `brief_turns.c`, under a budget that slows the clock while it serves.
#[test]
fn format_version_2_keeps_the_weights_of_its_samples() {
    let lab = Lab::new();
    fs::write(lab.path("dwell.rec"), include_bytes!("../recordings/version-2.rec")).unwrap();
    assert!(number(&lab.report(&["summary"])["sampled_sparsely"]) > 0.3);
    // The specimen measured 600 ms.
    for metric in ["cpu", "path"] {
        assert_within(5.0, lab.folded(metric).through(&["compute"]), 6e8, metric);
    }
    let annotated = lab.stdout(&["annotate", "compute", "--json"]);
    let annotated: serde_json::Value = serde_json::from_str(&annotated).unwrap();
    assert_within(10.0, number(&annotated["cpu_ns"]), 6e8, "annotate");
}

/// Both are of a program that serves 20 requests. Each has a phase that frees 100,000 blocks of 24 bytes and leaks 1,000 bytes.
/// The segments part its run, and a Python script follows it there.
#[test]
fn format_version_2_keeps_its_heap_digests_requests_and_segments() {
    let lab = Lab::new();
    let stored = |name| format!("{}/tests/recordings/{name}", env!("CARGO_MANIFEST_DIR"));
    let [with_heap, segments] = ["version-2-heap.rec", "version-2-segments"].map(stored);
    let report = |view, input| lab.report(&[view, "-i", input]);
    let heap = report("heap", &with_heap);
    let figures = ["allocs", "alloc_bytes", "leaked_bytes"].map(|key| number(&heap[key]));
    assert_eq!(figures, [2_000_020.0, 48_020_000.0, 20_000.0]);
    for input in [&with_heap, &segments] {
        let (requests, phases) = (report("requests", input), report("phases", input));
        assert!(requests["rows"][0]["count"] == 20 && phases["rows"][0]["count"] == 20, "{input}");
    }
    assert!(lab.stdout(&["report", "cpu", "-i", &segments]).contains("count.<locals>.<genexpr>"));
}

/// It is of `server.c` on a busy machine, and starts paused. One turn has a brief sleep, and 40 more follow each other without one.
#[test]
fn format_version_2_keeps_its_visits_and_pauses() {
    let lab = Lab::new();
    fs::write(lab.path("dwell.rec"), include_bytes!("../recordings/version-2-visits.rec")).unwrap();
    let stalls = lab.report(&["stalls"]);
    let longest = &stalls["rows"][0];
    // The specimen measured 264.1 ms.
    assert_within(1.0, number(&longest["length_ns"]), 2.641e8, longest);
    assert!(longest["observed"] == true && stalls["count"] == 40, "{stalls}");
    assert_eq!(stalls["loops"][0]["max_certainty"]["observed"], true);
    assert!(stalls["warnings"].to_string().contains("paused for 300 ms"), "{stalls}");
}

#[test]
fn a_recording_from_aarch64_has_its_stacks_and_instructions() {
    let lab = Lab::new();
    fs::write(lab.path("dwell.rec"), include_bytes!("../recordings/version-1-aarch64.rec"))
        .unwrap();
    let summary = lab.report(&["summary"]);
    assert_eq!((number(&summary["samples"]), number(&summary["complete_stacks"])), (337.0, 1.0));
    // The specimen measured 250.2 ms.
    assert_within(
        1.0,
        lab.folded("blocked").through(&["main", "sleep_long"]),
        2.502e8,
        "the sleep",
    );
    let listing = lab.stdout(&["annotate", "compute_long", "--all"]);
    assert!(listing.contains("paciasp") && listing.contains("accuracy.c:9"), "{listing}");
}

#[test]
fn the_last_recording_is_kept_and_a_failed_start_touches_nothing() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let listing = || {
        let mut names: Vec<_> =
            fs::read_dir(lab.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        (
            names,
            fs::read(lab.path("dwell.rec")).unwrap(),
            fs::read(lab.path("dwell.rec.old")).unwrap(),
        )
    };
    lab.record(user, &["true"]);
    let first = fs::read(lab.path("dwell.rec")).unwrap();
    lab.record(user, &["echo"]);
    let before = listing();
    assert_eq!(before.2, first);
    assert_eq!(fs::metadata(lab.path("dwell.rec")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(
        lab.dwell(user, &["record", "no-such-command"]).output().unwrap().status.code(),
        Some(127)
    );
    assert_eq!(lab.run(&["import", "dwell"]).status.code(), Some(1));
    assert_eq!(
        lab.run(&["export", "--format", "folded", "-o", "dwell.rec"]).status.code(),
        Some(1)
    );
    assert!(listing() == before);
}
