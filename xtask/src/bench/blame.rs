//! How often blame finds a planted instruction, and annotation of real programs beside objdump.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::Context;
use serde_json::Value;

use super::programs::{self, DWELL, PROGRAMS};
use super::stage::{Level, Stage};
use super::{print_heading, print_row};
use crate::{output_of, root, run};

const SUITES: [(&str, &str); 4] = [
    (
        "tuning.c",
        "missing_load distant_consumer load_before_target locked_add division unpredictable_branch dispatch missing_store square_root",
    ),
    ("tuning.rs", "gather swap remainder coin_toss"),
    ("held_out.c", "load_at_join histogram"),
    ("held_out.rs", "probe_table claim_tickets"),
];
const FUNCTIONS_COMPARED: usize = 10;

fn annotate(stage: &Stage, function: &str) -> anyhow::Result<Vec<Value>> {
    let document = stage.json(&["annotate", "-i", "out", "--json", "--", function])?;
    document["rows"].as_array().cloned().context("annotate gave no rows")
}

/// Whether the row's line is marked as planted with the row's mnemonic.
fn is_planted(row: &Value, source: &str) -> Option<bool> {
    let line = row["locations"].as_array()?.last()?["line"].as_u64()?;
    let (_, mnemonic) = source.lines().nth(line as usize - 1)?.split_once("planted: ")?;
    Some(row["text"].as_str()?.starts_with(mnemonic.trim_end_matches(" */")))
}

pub(super) fn kernels(stage: &Stage) -> anyhow::Result<()> {
    print_heading(
        "Runs in which the planted instruction is first",
        &["Source", "Kernel", "Raw", "Corrected", "Its share of the blame"],
    );
    for (name, kernels) in SUITES {
        let path = root().join("specimens/kernels").join(name);
        let compiler = if name.ends_with(".c") {
            ["gcc", "-O2", "-fno-math-errno"]
        } else {
            ["rustc", "-O", "--edition=2024"]
        };
        run(Command::new(compiler[0])
            .args(&compiler[1..])
            .arg("-g")
            .arg(&path)
            .arg("-o")
            .arg(stage.path("kernels")))?;
        let source = std::fs::read_to_string(&path)?;
        let mut scores: Vec<(&str, [usize; 2], f64)> =
            kernels.split(' ').map(|kernel| (kernel, [0; 2], 0.0)).collect();
        for _ in 0..stage.runs {
            stage.clear();
            stage.time(Level::User, &["./dwell", "record", "-o", "out", "./kernels"])?;
            for (kernel, firsts, share) in &mut scores {
                let (rows, of) = (annotate(stage, kernel)?, |row: &Value, column: &str| {
                    row[column].as_f64().unwrap_or(0.0)
                });
                let is_planted = |row: &&Value| is_planted(row, &source) == Some(true);
                for (count, column) in firsts.iter_mut().zip(["samples", "blamed"]) {
                    *count += rows
                        .iter()
                        .max_by(|a, b| of(a, column).total_cmp(&of(b, column)))
                        .iter()
                        .filter(|row| is_planted(row))
                        .count();
                }
                let planted: f64 =
                    rows.iter().filter(is_planted).map(|row| of(row, "blamed")).sum();
                *share += 100.0 * planted
                    / rows.iter().map(|row| of(row, "blamed")).sum::<f64>()
                    / stage.runs as f64;
            }
        }
        for (kernel, firsts, share) in scores {
            let [raw, corrected] = firsts.map(|count| format!("{count} of {}", stage.runs));
            print_row(&[
                name.to_owned(),
                kernel.to_owned(),
                raw,
                corrected,
                format!("{share:.0}%"),
            ]);
        }
    }
    Ok(())
}

pub(super) fn beside_objdump(stage: &Stage) -> anyhow::Result<()> {
    print_heading(
        "The hottest functions beside objdump",
        &["Program", "Functions", "Instructions", "Boundaries that differ", "Slowest annotate"],
    );
    programs::set_up(stage)?;
    for (name, command) in PROGRAMS {
        stage.clear();
        stage.time(Level::User, &[&DWELL, command].concat())?;
        let kinds =
            stage.json(&["report", "cpu", "--by", "kind", "--no-inline", "-i", "out", "--json"])?;
        let (mut functions, mut instructions, mut differing, mut slowest) = (0, 0, 0, 0.0_f64);
        for row in kinds["rows"].as_array().into_iter().flatten().take(FUNCTIONS_COMPARED) {
            let function = row["function"].as_str().context("a row has no function")?;
            let document =
                stage.json(&["annotate", "--no-inline", "-i", "out", "--json", "--", function])?;
            let Some(file) = document["module_path"].as_str().filter(|path| path.starts_with('/'))
            else {
                continue;
            };
            slowest = slowest.max(
                stage.time(Level::User, &["./dwell", "annotate", "-i", "out", "--", function])?,
            );
            let extent = |row: &Value| row["address"].as_u64().zip(row["size_bytes"].as_u64());
            let ours: Vec<(u64, u64)> =
                document["rows"].as_array().into_iter().flatten().filter_map(extent).collect();
            for part in ours.chunk_by(|a, b| a.0 + a.1 == b.0) {
                let (last, size) = part[part.len() - 1];
                let theirs = objdump_addresses(file, part[0].0, last + size)?;
                differing += theirs
                    .symmetric_difference(&part.iter().map(|&(address, _)| address).collect())
                    .count();
            }
            (functions, instructions) = (functions + 1, instructions + ours.len());
        }
        print_row(&[
            name.to_owned(),
            functions.to_string(),
            instructions.to_string(),
            differing.to_string(),
            format!("{slowest:.2} s"),
        ]);
    }
    Ok(())
}

fn objdump_addresses(file: &str, start: u64, end: u64) -> anyhow::Result<BTreeSet<u64>> {
    let range = [format!("--start-address={start}"), format!("--stop-address={end}")];
    let listing =
        output_of(Command::new("objdump").args(["-dz", "--no-show-raw-insn", file]).args(range))?;
    Ok(listing
        .lines()
        .filter_map(|line| u64::from_str_radix(line.split_once(":\t")?.0.trim(), 16).ok())
        .collect())
}
