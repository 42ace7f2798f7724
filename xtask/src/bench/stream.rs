//! `dwell-stream` beside other channels, and the cost of a phase.

use std::process::{Command, Stdio};

use anyhow::ensure;

use super::programs::DWELL;
use super::stage::{Level, Stage};
use super::statistics::median;
use super::{print_heading, print_row};
use crate::{cargo, output_of, root, run};

/// Each kind, and how many of 100 messages it is timed on, since some are far slower.
const KINDS: [(&str, u64); 6] = [
    ("dwell-stream", 100),
    ("plain eventfd ring", 10),
    ("cached eventfd ring", 10),
    ("iceoryx2", 10),
    ("ipc-channel", 1),
    ("memcpy", 100),
];
const TRIALS: [(&str, &str, u64); 3] = [
    ("throughput", "32", 50_000_000),
    ("throughput", "4096", 3_000_000),
    ("round-trip", "32", 1_000_000),
];

fn build(stage: &Stage, example: &str, source: &str, name: &str) -> anyhow::Result<()> {
    let target = root().join("target/channels");
    let build = [
        "build",
        "--release",
        "--locked",
        "--manifest-path=xtask/channels/Cargo.toml",
        "--example",
        example,
    ];
    run(cargo().args(build).arg("--target-dir").arg(&target))?;
    std::fs::copy(target.join("release/examples").join(example), stage.path(example))?;
    let mut gcc = Command::new("gcc");
    run(gcc
        .args(["-O2", "-I"])
        .arg(root().join("crates/dwell-marks/include"))
        .args([source, "-o", name])
        .current_dir(stage.path("")))
}

fn figures(stage: &Stage, words: &[&str]) -> anyhow::Result<Vec<f64>> {
    let output = output_of(stage.command(Level::Full, words).stdout(Stdio::piped()))?;
    Ok(output.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

pub(super) fn beside_other_channels(stage: &Stage) -> anyhow::Result<()> {
    build(stage, "channels", "eventfd_ring.c", "eventfd_ring")?;
    print_heading(
        "Messages between two processes",
        &["Trial", "Bytes", "Channel", "Time each", "Times dwell-stream's", "Wakes each"],
    );
    for (mode, size, count) in TRIALS {
        let rounds: Vec<[[f64; 2]; KINDS.len()]> = stage.interleave(stage.runs, |index| {
            let (kind, share) = KINDS[index];
            let program = &kind
                .strip_suffix(" eventfd ring")
                .map_or(["./channels", kind], |kind| ["./eventfd_ring", kind])[..];
            Ok(figures(
                stage,
                &[program, &[mode, size, &(count * share / 100).to_string()]].concat(),
            )?[..]
                .try_into()?)
        })?;
        for (index, (kind, _)) in KINDS
            .into_iter()
            .enumerate()
            .filter(|(_, (kind, _))| *kind != "memcpy" || size == "4096")
        {
            let wakes = median(rounds.iter().map(|round| round[index][1]));
            print_row(&[
                mode.to_owned(),
                size.to_owned(),
                kind.to_owned(),
                format!("{:.1} ns", median(rounds.iter().map(|round| round[index][0]))),
                format!("{:.2}", median(rounds.iter().map(|round| round[index][0] / round[0][0]))),
                if wakes.is_nan() { String::new() } else { format!("{wakes:.6}") },
            ]);
        }
    }
    Ok(())
}

pub(super) fn phases(stage: &Stage) -> anyhow::Result<()> {
    const RECORDED: u64 = 5_000_000;
    build(stage, "phases", "phases.c", "phases_in_c")?;
    print_heading(
        "A phase, in a loop that does nothing else",
        &["Marked by", "Not recorded", "Recorded"],
    );
    for (name, program) in [("dwell.h", "./phases_in_c"), ("dwell-marks", "./phases")] {
        let rounds: Vec<[f64; 2]> = stage.interleave(stage.runs, |index| {
            if index == 0 {
                return Ok(figures(stage, &[program, "500000000"])?[0]);
            }
            stage.clear();
            let nanos =
                figures(stage, &[DWELL.as_slice(), &[program, &RECORDED.to_string()]].concat())?[0];
            ensure!(stage.report("phases")?["rows"][0]["count"] == RECORDED, "phases were lost");
            Ok(nanos)
        })?;
        let times = [0, 1]
            .map(|index| format!("{:.1} ns", median(rounds.iter().map(|round| round[index]))));
        print_row(&[[name.to_owned()].as_slice(), &times].concat());
    }
    Ok(())
}
