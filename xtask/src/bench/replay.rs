//! Replays beside the real programs under each allocator, and the player's own cost.

use std::process::{Command, Stdio};

use serde_json::Value;

use super::comparing::bench;
use super::stage::{Level, Stage};
use super::statistics::median;
use super::{number, print_heading, print_row};
use crate::{output_of, run};

const PYTHON: &str = "env PYTHONMALLOC=malloc python3 records.py";
const SQLITE: &str = "sqlite3 :memory: '.read index.sql'";
const PRODUCER: &str = "./producer_consumer";

fn record(stage: &Stage, command: &str) -> anyhow::Result<()> {
    stage.clear();
    stage
        .time(Level::Full, &["sh", "-c", &format!("./dwell record --heap -o out {command}")])
        .map(drop)
}

fn replay(stage: &Stage, options: &[&str]) -> anyhow::Result<Value> {
    stage.json(&[&["replay", "--json", "-i", "out"], options].concat())
}

pub(super) fn beside_real_runs(stage: &Stage) -> anyhow::Result<()> {
    stage.compile("producer_consumer.c")?;
    let columns = [
        "Program",
        "Allocator",
        "Real peak",
        "Its difference",
        "Predicted",
        "Error / real peak",
        "Real time",
        "Its difference",
        "Predicted",
    ];
    print_heading("Replays beside real runs; differences are from glibc", &columns);
    let runs = format!("--runs={}", stage.runs);
    for (name, command, order) in [
        ("python3", PYTHON, "strict"),
        ("sqlite3", SQLITE, "strict"),
        ("producer", PRODUCER, "strict"),
        ("producer", PRODUCER, "parallel"),
    ] {
        record(stage, command)?;
        let replayed = replay(stage, &[&runs, "--order", order])?;
        let rows = replayed["rows"].as_array().map_or(&[][..], Vec::as_slice);
        let commands: Vec<String> = rows
            .iter()
            .map(|row| format!("{} {command}", row["preload"].as_str().unwrap_or_default()))
            .collect();
        let real = bench(
            stage,
            Level::Full,
            &Vec::from_iter([runs.as_str()].into_iter().chain(commands.iter().map(String::as_str))),
        )?;
        for (position, row) in rows.iter().enumerate() {
            let megabytes =
                |rows: &Value| [position, 0].map(|row| number(&rows[row]["peak_rss_bytes"]) / 1e6);
            let ([peak, first_peak], [played, first_played]) =
                (megabytes(&real["commands"]), megabytes(&replayed["rows"]));
            let is_own = |comparison: &&Value| {
                comparison["command"] == position && comparison["metric"] == "wall"
            };
            let wall = real["comparisons"]
                .as_array()
                .into_iter()
                .flatten()
                .find(is_own)
                .cloned()
                .unwrap_or_default();
            let judged = |delta: f64, verdict: &Value| {
                verdict
                    .as_str()
                    .map_or(String::new(), |verdict| format!("{:+.0} ms, {verdict}", delta / 1e6))
            };
            print_row(&[
                format!("{name}, {order}"),
                row["allocator"].as_str().unwrap_or_default().to_owned(),
                format!("{peak:.1} MB"),
                format!("{:+.1} MB", peak - first_peak),
                format!("{:+.1} MB", played - first_played),
                format!("{:.1}%", 100.0 * (played - first_played - peak + first_peak).abs() / peak),
                format!("{:.0} ms", number(&real["commands"][position]["wall_ns"]) / 1e6),
                judged(number(&wall["delta_ns"]), &wall["verdict"]),
                judged(
                    number(&row["time_ns"]) - number(&rows[0]["time_ns"]),
                    &row["time"]["verdict"],
                ),
            ]);
        }
    }
    Ok(())
}

pub(super) fn player(stage: &Stage) -> anyhow::Result<()> {
    stage.compile("producer_consumer.c")?;
    run(Command::new("gcc")
        .args(["-O2", "-pthread", "churn.c", "-o", "churn"])
        .current_dir(stage.path("")))?;
    let columns = [
        "Trace",
        "Calls",
        "Player alone, in line",
        "Ahead",
        "With glibc, in line",
        "Ahead",
        "Handing each call over",
        "Player's memory",
        "dwell's memory",
    ];
    print_heading("Nanoseconds a call, in strict order", &columns);
    for command in [PYTHON, SQLITE, PRODUCER, "./churn 10000000", "./churn 100000000"] {
        record(stage, command)?;
        let once = ["--allocator=glibc", "--runs=1", "--warmup=0"];
        let rounds = stage.interleave::<[f64; 4], 3>(stage.runs, |variant| {
            if variant == 2 {
                let each = output_of(
                    stage
                        .command(Level::Full, &["./churn", "30000", "handed"])
                        .stdout(Stdio::piped()),
                )?;
                return Ok([each.trim().parse()?; 4]);
            }
            let played = replay(
                stage,
                &[&once[..], &[["--decode=inline", "--decode=ahead"][variant]]].concat(),
            )?;
            let (row, calls) = (&played["rows"][0], number(&played["rows"][0]["calls"]));
            Ok([
                number(&played["player_ns"]) / calls,
                number(&row["time_ns"]) / calls,
                calls / 1e6,
                number(&played["player_bytes"]) / 1e6,
            ])
        })?;
        let figure =
            |variant: usize, part: usize| median(rounds.iter().map(|round| round[variant][part]));
        let nanos = [(0, 0), (1, 0), (0, 1), (1, 1), (2, 0)]
            .map(|(variant, part)| format!("{:.1}", figure(variant, part)));
        let own = stage.peak_megabytes(
            Level::Full,
            &[&["./dwell", "replay", "-i", "out"], &once[..]].concat(),
        )?;
        let memory = [figure(0, 3), own].map(|megabytes| format!("{megabytes:.1} MB"));
        print_row(
            &[&[command.to_owned(), format!("{:.0} M", figure(0, 2))][..], &nanos, &memory]
                .concat(),
        );
    }
    Ok(())
}
