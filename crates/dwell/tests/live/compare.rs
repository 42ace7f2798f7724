//! `dwell diff` and counted calls.

use std::fs;

use serde_json::Value;

use crate::lab::{Lab, User, assert_within, number, rows, text};

fn diff(lab: &Lab, metric: &str) -> Value {
    lab.json(&["diff", "dwell.rec.old", "dwell.rec", "--metric", metric])
}

#[test]
fn every_metric_has_the_totals_of_its_reports_and_rows_that_add_up() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("regressions.c", "old", &[]);
    lab.compile("regressions.c", "new", &["-fno-plt", "-falign-functions=256"]);
    lab.record(user, &["--heap", "./old"]);
    lab.record(user, &["--heap", "./new", "compute"]);
    for metric in [
        "cpu",
        "blocked",
        "wall",
        "path",
        "held",
        "faults",
        "allocs",
        "alloc-bytes",
        "peak-bytes",
        "leaked-bytes",
    ] {
        let document = diff(&lab, metric);
        let key = ["after_ns", "after_bytes", "after_count"]
            .into_iter()
            .find(|key| !document[key].is_null())
            .unwrap();
        let (sum, total) = (
            rows(&document).iter().map(|row| number(&row[key])).sum::<f64>(),
            lab.folded(metric).total(),
        );
        assert_eq!([number(&document[key]), sum], [total; 2], "{metric}");
    }
    let cpu = diff(&lab, "cpu");
    let row = |name: &str| rows(&cpu).iter().find(|row| row["function"] == name).unwrap();
    assert_within(15.0, number(&row("validate")["inclusive_delta_ns"]), 100e6, "validate");
    assert_eq!([&row("validate")["within_noise"], &row("resolve")["within_noise"]], [false, true]);
    assert_eq!([&cpu["causes"][0]["cause"], &cpu["phases"][0]["phase"]], ["user", "link"]);
}

#[test]
fn stripped_builds_and_temporary_files_still_share_rows() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    for (program, index, alignment) in [
        ("old", "tmp.Xa81kQ", "-falign-functions=16"),
        ("new", "tmp.9PzzLm", "-falign-functions=256"),
    ] {
        lab.compile("regressions.c", program, &["-s", alignment]);
        fs::write(lab.path(index), vec![1; 1 << 20]).unwrap();
        lab.record(user, &["--all-faults", &format!("./{program}"), "base", index]);
    }
    let is_on_both_sides = |row: &&Value, unit: &str| {
        ["before", "after"].iter().all(|side| number(&row[format!("{side}_{unit}")]) > 0.0)
    };
    let (cpu, faults) = (diff(&lab, "cpu"), diff(&lab, "faults"));
    let unnamed = rows(&cpu)
        .iter()
        .filter(|row| is_on_both_sides(row, "ns"))
        .find(|row| row["function"] == "[unnamed code of the program]");
    assert!(unnamed.is_some() && !cpu.to_string().contains("new+0x"), "{cpu}");
    let mut files =
        faults["files"].as_array().unwrap().iter().filter(|row| is_on_both_sides(row, "count"));
    assert!(
        files.any(|row| row["file"].as_str().unwrap().ends_with("/tmp.*")),
        "{}",
        faults["files"]
    );
}

#[test]
fn calls_are_counted_exactly_in_threads_and_children() {
    let lab = Lab::new();
    lab.compile("regressions.c", "two words", &[]);
    let refusal =
        lab.dwell(User::Ordinary, &["record", "--count-calls=malloc", "true"]).output().unwrap();
    assert!(
        refusal.status.code() == Some(125) && text(&refusal.stderr).contains("cannot count calls")
    );
    if lab.can_record_as(User::Root) {
        lab.record(
            User::Root,
            &[
                "--count-calls=two words:append_entry",
                "--count-calls=pthread_create",
                "sh",
                "-c",
                "'./two words'; './two words'",
            ],
        );
        let calls = lab.report(&["cpu"])["calls"].take();
        let row = |name: &str| {
            calls.as_array().unwrap().iter().find(|row| row["function"] == name).unwrap()
        };
        assert_eq!([&row("append_entry")["calls"], &row("pthread_create")["calls"]], [40, 2]);
        assert_within(20.0, number(&row("append_entry")["per_call_ns"]), 2e6, &calls);
    }
}
