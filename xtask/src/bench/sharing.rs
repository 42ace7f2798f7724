//! Importing beside `perf report`, and the page at scale.

use std::process::Command;

use serde_json::Value;

use super::programs::{PROGRAMS, set_up};
use super::stage::Stage;
use super::statistics::median;
use super::{number, print_heading, print_row};
use crate::{output_of, packages, root};

const WANTED_SAMPLES: f64 = 1e6;

pub(super) fn beside_perf_report(stage: &Stage) -> anyhow::Result<()> {
    set_up(stage)?;
    print_heading(
        "Import and report of a DWARF file",
        &["Program", "File", "dwell", "perf report", "Ratio"],
    );
    let level = stage.levels()[0];
    for (name, program) in PROGRAMS {
        stage.clear();
        let record = [
            "perf",
            "record",
            "--no-bpf-event",
            "-F",
            "999",
            "--call-graph",
            "dwarf",
            "-o",
            "out",
            "--",
        ];
        stage.time(level, &[&record, program].concat())?;
        let readers: [&[&str]; 2] = [
            &["./dwell", "report", "cpu", "--tree", "-i", "out"],
            &["perf", "report", "--no-inline", "--stdio", "-i", "out"],
        ];
        let rounds: Vec<[f64; 2]> =
            stage.interleave(stage.runs, |index| stage.time(level, readers[index]))?;
        let [dwell, perf] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
        print_row(&[
            name.to_owned(),
            format!("{:.0} MB", stage.path("out").metadata()?.len() as f64 / 1e6),
            format!("{dwell:.2} s"),
            format!("{perf:.2} s"),
            format!("{:.2}", dwell / perf),
        ]);
    }
    Ok(())
}

/// Compilers give the deepest and most varied stacks.
pub(super) fn page_at_scale(stage: &Stage) -> anyhow::Result<()> {
    set_up(stage)?;
    packages::install_readers()?;
    print_heading(
        "The page of a long recording",
        &["Samples", "Written in", "Size", "Drawn in", "A selection", "The slowest"],
    );
    let level = stage.levels()[0];
    let compilers = [PROGRAMS[3].1, PROGRAMS[4].1].map(|words| {
        format!("timeout 150 sh -c 'while \"$@\"; do :; done' - {} &", shell_words::join(words))
    });
    stage.clear();
    let script = format!("{} wait", compilers.concat());
    stage.time(
        level,
        &["./dwell", "record", "-q", "-F", "4999", "-o", "out", "--", "sh", "-c", &script],
    )?;
    let samples = number(&stage.report("summary")?["samples"]);
    anyhow::ensure!(samples >= WANTED_SAMPLES, "the recording has only {samples} samples");
    let written =
        stage.time(level, &["./dwell", "view", "--no-open", "-i", "out", "-o", "page.html"])?;
    let visit = |_| -> anyhow::Result<Value> {
        let mut node = Command::new("node");
        node.arg(root().join("xtask/readers/page_speed.js")).arg(stage.path("page.html"));
        Ok(serde_json::from_str(&output_of(&mut node)?)?)
    };
    let visits: Vec<Value> = (0..stage.runs).map(visit).collect::<Result<_, _>>()?;
    let selections = |visit: &Value| {
        Vec::from_iter(visit["selections"].as_array().into_iter().flatten().map(number))
    };
    print_row(&[
        samples.to_string(),
        format!("{written:.1} s"),
        format!("{:.1} MB", stage.path("page.html").metadata()?.len() as f64 / 1e6),
        format!("{:.0} ms", median(visits.iter().map(|visit| number(&visit["drawn"])))),
        format!("{:.0} ms", median(visits.iter().flat_map(selections))),
        format!(
            "{:.0} ms",
            median(visits.iter().map(|visit| selections(visit).into_iter().fold(0.0, f64::max)))
        ),
    ]);
    Ok(())
}
