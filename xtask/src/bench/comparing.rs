//! `dwell bench` beside hyperfine, and `--explain` on planted regressions.

use anyhow::Context;
use serde_json::Value;

use super::stage::{Level, Stage};
use super::statistics::median;
use super::{number, print_heading, print_row};
use crate::output_of;

const SAME_TRIALS: usize = 100;
const SLOWER_TRIALS: usize = 20;
/// The machine's speed changes within a second, so there are many short rounds.
const HARNESS_ROUNDS: usize = 60;
const HARNESS_RUNS: &str = "200";

pub(super) fn bench(stage: &Stage, level: Level, arguments: &[&str]) -> anyhow::Result<Value> {
    Ok(serde_json::from_str(&output_of(
        stage
            .command(level, &[&["./dwell", "bench", "--json"], arguments].concat())
            .stdout(std::process::Stdio::piped()),
    )?)?)
}

fn hyperfine(stage: &Stage, arguments: &[&str]) -> anyhow::Result<Value> {
    stage.time(
        Level::Full,
        &[&["hyperfine", "-N", "--warmup=1", "--export-json=out"], arguments].concat(),
    )?;
    Ok(serde_json::from_slice::<Value>(&std::fs::read(stage.path("out"))?)?["results"].take())
}

/// Counts the trials by verdict. hyperfine gives none, so its output is read in two ways: its "r ± s times faster"
/// as a difference when r − s is above 1, and its means by a t-test.
fn trials(stage: &Stage, title: &str, count: usize, commands: [&str; 2]) -> anyhow::Result<()> {
    stage.compile("growth.c")?;
    let (mut tallies, mut seconds, mut ratios) =
        ([[0; 3]; 3], Vec::new(), [Vec::new(), Vec::new()]);
    for _ in 0..count {
        let start = std::time::Instant::now();
        let wall = bench(stage, Level::Full, &commands)?["comparisons"][0].take();
        seconds.push(start.elapsed().as_secs_f64());
        let results = hyperfine(stage, &commands)?;
        let [(first, first_spread, first_runs), (later, later_spread, later_runs)] =
            [0, 1].map(|command| {
                let result = &results[command];
                (
                    number(&result["mean"]),
                    number(&result["stddev"]),
                    result["times"].as_array().map_or(0, Vec::len) as f64,
                )
            });
        let ratio = (later / first).max(first / later);
        let differs = [
            wall["verdict"] == "better" || wall["verdict"] == "worse",
            ratio * (1.0 - (first_spread / first).hypot(later_spread / later)) > 1.0,
            (later - first).abs()
                > 2.0
                    * (first_spread.powi(2) / first_runs + later_spread.powi(2) / later_runs)
                        .sqrt(),
        ];
        for ((tally, differs), is_worse) in tallies.iter_mut().zip(differs).zip([
            wall["verdict"] == "worse",
            later > first,
            later > first,
        ]) {
            tally[if differs { usize::from(is_worse) } else { 2 }] += 1;
        }
        ratios[0].push(number(&wall["ratio"]));
        ratios[1].push(later / first);
    }
    print_heading(title, &["Read by", "Better", "Worse", "Neither", "Ratios"]);
    for (position, name) in
        ["dwell bench", "hyperfine's ±", "hyperfine, t-test"].into_iter().enumerate()
    {
        let [least, most] = [f64::min, f64::max]
            .map(|pick| ratios[position.min(1)].iter().copied().reduce(pick).unwrap_or(f64::NAN));
        let counts = tallies[position].map(|count| count.to_string());
        print_row(
            &[&[name.to_owned()], &counts[..], &[format!("{least:.3} to {most:.3}")]].concat(),
        );
    }
    println!("\ndwell bench took a median of {:.1} s.", median(seconds));
    Ok(())
}

pub(super) fn false_alarms(stage: &Stage) -> anyhow::Result<()> {
    trials(stage, "A command against itself", SAME_TRIALS, ["./growth 2000", "./growth 2000"])
}

/// A tenth more instructions: 9.3% more items, of which one part is quadratic.
pub(super) fn planted_slowdown(stage: &Stage) -> anyhow::Result<()> {
    trials(
        stage,
        "A command against 10% more work",
        SLOWER_TRIALS,
        ["./growth 2000", "./growth 2186"],
    )
}

pub(super) fn harness(stage: &Stage) -> anyhow::Result<()> {
    let rounds = stage.interleave::<[f64; 2], 2>(HARNESS_ROUNDS, |tool| {
        let (start, arguments) = (std::time::Instant::now(), ["--runs", HARNESS_RUNS, "true"]);
        let reported = match tool {
            0 => number(&bench(stage, Level::Full, &arguments)?["commands"][0]["wall_ns"]) / 1e9,
            _ => number(&hyperfine(stage, &arguments)?[0]["median"]),
        };
        Ok([reported * 1e6, start.elapsed().as_secs_f64() * 1e6 / HARNESS_RUNS.parse::<f64>()?])
    })?;
    print_heading("A run of `true`", &["", "dwell bench", "hyperfine -N", "Ratio"]);
    for (index, name) in ["As reported", "With all of the harness"].into_iter().enumerate() {
        let part = |both: [f64; 2]| both[index];
        let [ours, theirs] = [0, 1]
            .map(|tool| format!("{:.0} µs", median(rounds.iter().map(|round| part(round[tool])))));
        print_row(&[
            name.to_owned(),
            ours,
            theirs,
            format!("{:.2}", median(rounds.iter().map(|round| part(round[0]) / part(round[1])))),
        ]);
    }
    Ok(())
}

pub(super) fn explanations(stage: &Stage) -> anyhow::Result<()> {
    stage.compile("regressions.c")?;
    stage.compile("growth.c")?;
    print_heading(
        "Planted regressions",
        &["Regression", "Level", "Timed difference", "First reason", "Its size / the difference"],
    );
    for &level in stage.levels() {
        let [warm, cold] = ["warm", "cold"].map(|name| format!("{name}-{}.index", level.name()));
        for name in [&warm, &cold] {
            stage.time(
                level,
                &["dd", "if=/dev/urandom", &format!("of={name}"), "bs=1M", "count=8", "conv=fsync"],
            )?;
        }
        for (change, index) in
            [("compute", &warm), ("sleep", &warm), ("lock", &warm), ("cold", &cold)]
        {
            let [before, after] =
                [format!("./regressions base {warm}"), format!("./regressions {change} {index}")];
            let document = bench(stage, level, &["--explain", "--cold", &cold, &before, &after])?;
            let (timed, reason) = (
                number(&document["comparisons"][0]["delta_ns"]),
                &document["explanations"][0]["reasons"][0],
            );
            let words = ["cause", "function", "file", "lock", "phase"]
                .into_iter()
                .filter_map(|key| reason[key].as_str()?.rsplit('/').next());
            let share = format!("{:.2}", number(&reason["delta_ns"]) / timed);
            print_row(&[
                change.to_owned(),
                level.name(),
                format!("{:.0} ms", timed / 1e6),
                Vec::from_iter(words).join(", "),
                share,
            ]);
        }
    }
    print_heading("Growth", &["Level", "Function", "Exponent"]);
    for &level in stage.levels() {
        let document =
            bench(stage, level, &["--explain", "--scan", "n=1000,2000,4000", "./growth {n}"])?;
        for row in document["growth"].as_array().context("there is no growth")?.iter().take(2) {
            print_row(&[
                level.name(),
                row["function"].as_str().unwrap_or_default().to_owned(),
                format!("{:.2}", number(&row["exponent"])),
            ]);
        }
    }
    Ok(())
}
