//! Findings on healthy programs, and predictions beside the changed program.

use super::comparing::bench;
use super::programs::{self, DWELL, PROGRAMS};
use super::stage::{Level, Stage};
use super::statistics::median;
use super::{number, print_heading, print_row};

const HEALTHY: [(&str, &[&str]); 4] = [
    ("sleep", &["sleep", "1"]),
    ("An idle pool", &["./threads", "idle-pool"]),
    ("seq, gzip, wc", &["sh", "-c", "seq 1 5000000 | gzip -1 | wc -c"]),
    ("seq, tr, wc", &["sh", "-c", "seq 1 20000000 | tr 1 2 | wc -l"]),
];

const CHANGES: [(&str, &str); 10] = [
    ("branches", "long_branch=75%"),
    ("branches", "short_branch=50%"),
    ("branches", "long_branch=25%"),
    ("branches", "last=25%"),
    ("pipeline", "encode=50%"),
    ("pipeline", "encode=10%"),
    ("pipeline", "decode=50%"),
    ("convoy", "table_lock=50%"),
    ("crowd", "background=50%"),
    ("device", "poll_device=20%"),
];

pub(super) fn on_healthy_programs(stage: &Stage) -> anyhow::Result<()> {
    programs::set_up(stage)?;
    stage.compile("findings/threads.c")?;
    print_heading("Findings on healthy programs", &["Program", "Runs", "Findings"]);
    for (name, command) in PROGRAMS.into_iter().chain(HEALTHY) {
        let mut kinds = Vec::new();
        for &level in stage.levels().iter().cycle().take(stage.runs) {
            stage.clear();
            stage.time(level, &[&DWELL, command].concat())?;
            let findings = stage.report("findings")?;
            kinds.extend(
                findings["rows"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|row| format!("{}: {}", row["kind"], row["evidence"])),
            );
        }
        print_row(&[
            name.to_owned(),
            stage.runs.to_string(),
            if kinds.is_empty() { "none".to_owned() } else { kinds.join("; ") },
        ]);
    }
    Ok(())
}

/// The median of the predictions from recordings of `before`, beside the time of `after`.
fn row(
    stage: &Stage,
    options: &[&str],
    [before, after]: [&str; 2],
    change: &str,
) -> anyhow::Result<()> {
    let predict = |_| {
        stage.clear();
        stage.time(
            Level::Full,
            &[&DWELL[..4], options, &Vec::from_iter(before.split(' '))].concat(),
        )?;
        anyhow::Ok(number(
            &stage.json(&["report", "path", "--json", "-i", "out", "--what-if", change])?["what_if"]
                ["predicted_ns"],
        ))
    };
    let predicted = median((0..stage.runs).map(predict).collect::<Result<Vec<_>, _>>()?);
    let timed = bench(
        stage,
        Level::Full,
        &[options, &[&format!("--runs={}", stage.runs), before, after]].concat(),
    )?;
    let [old, new] = [0, 1].map(|command| number(&timed["commands"][command]["wall_ns"]));
    let times = [old, predicted, new].map(|time| format!("{:.0} ms", time / 1e6));
    print_row(
        &[
            &[before.to_owned(), change.to_owned()][..],
            &times,
            &[format!("{:+.1}%", 100.0 * (predicted / new - 1.0))],
        ]
        .concat(),
    );
    Ok(())
}

pub(super) fn predictions(stage: &Stage) -> anyhow::Result<()> {
    stage.compile("what_if.c")?;
    stage.compile("../casebook/linker.c")?;
    stage.time(
        Level::Full,
        &["dd", "if=/dev/urandom", "of=inputs.bin", "bs=1M", "count=64", "conv=fsync"],
    )?;
    std::fs::create_dir(stage.path("warm"))?;
    std::fs::copy(stage.path("inputs.bin"), stage.path("warm/inputs.bin"))?;
    print_heading("What-if", &["Program", "Change", "Before", "Predicted", "Measured", "Error"]);
    for (shape, change) in CHANGES {
        row(
            stage,
            &[],
            [&format!("./what_if {shape}"), &format!("./what_if {shape} {change}")],
            change,
        )?;
    }
    row(stage, &["--cold", "inputs.bin"], ["./linker", "env -C warm ../linker"], "inputs.bin=0%")
}
