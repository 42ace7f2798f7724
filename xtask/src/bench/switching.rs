//! Programs that switch or call the kernel at a high rate.

use super::programs::DWELL;
use super::stage::{Level, Run, Stage};
use super::statistics::median;
use super::{print_heading, print_row};

const SWITCHES_PER_SECOND: f64 = 100_000.0;
const ROUND_TRIPS: &str = "30000";
/// In a mount namespace of its own, since perf mounts tracefs and leaves it there.
const PERF_TRACEPOINTS: [&str; 12] = [
    "unshare",
    "--mount",
    "perf",
    "record",
    "--no-bpf-event",
    "-e",
    "sched:sched_switch,sched:sched_waking",
    "--call-graph",
    "dwarf",
    "-o",
    "out",
    "--",
];

/// On one CPU every turn is a switch. On two, the rate follows the scheduler's placement, which a profiler changes.
fn ping_pong<'a>(round_trips: &'a str, work: &'a str) -> [&'a str; 6] {
    ["taskset", "-c", "0", "./ping_pong", round_trips, work]
}

fn needs_root(stage: &Stage, what: &str) -> bool {
    let lacks_root = !stage.levels().contains(&Level::Full);
    if lacks_root {
        println!("\nSkipped {what}: that needs root.");
    }
    lacks_root
}

/// The work for each turn that makes the two processes switch at the wanted rate.
fn calibrate(stage: &Stage) -> anyhow::Result<String> {
    let (mut too_little, mut too_much) = (0, 1 << 17);
    for _ in 0..9 {
        let work = u32::midpoint(too_little, too_much);
        let runs: Vec<[Run; 1]> = stage.interleave(3, |_| {
            stage.measure(Level::Full, &[], &ping_pong("4000", &work.to_string()), &[])
        })?;
        *if median(runs.iter().map(|[run]| run.switches / run.program)) > SWITCHES_PER_SECOND {
            &mut too_little
        } else {
            &mut too_much
        } = work;
    }
    Ok(too_little.to_string())
}

pub(super) fn beside_tracepoints(stage: &Stage) -> anyhow::Result<()> {
    if needs_root(stage, "perf's scheduler tracepoints") {
        return Ok(());
    }
    let work = calibrate(stage)?;
    let variants: [(Level, &[&str]); 4] = [
        (Level::Full, &[]),
        (Level::Full, &PERF_TRACEPOINTS),
        (Level::Full, &DWELL),
        (Level::User, &DWELL),
    ];
    let rounds: Vec<[Run; 4]> = stage.interleave(stage.runs, |index| {
        stage.measure(variants[index].0, variants[index].1, &ping_pong(ROUND_TRIPS, &work), &[])
    })?;
    let of = |figure: &dyn Fn(&[Run; 4]) -> f64| median(rounds.iter().map(figure));
    let title = format!(
        "Two processes, {:.0} switches a second for {:.2} s",
        of(&|round| round[0].switches / round[0].program),
        of(&|round| round[0].program)
    );
    print_heading(
        &title,
        &[
            "Level",
            "Lost",
            "Added to the program / perf's",
            "Added in all / perf's",
            "File / perf's",
        ],
    );
    for index in [2, 3] {
        let added = |time: fn(&Run) -> f64| {
            let [dwell, perf] =
                [index, 1].map(|index| of(&|round| time(&round[index]) - time(&round[0])));
            format!("{:.2} ({dwell:.2} s / {perf:.2} s)", dwell / perf)
        };
        let bytes = of(&|round| round[index].file_bytes);
        print_row(&[
            variants[index].0.name(),
            rounds.iter().map(|round| round[index].lost).sum::<f64>().to_string(),
            added(|run| run.program),
            added(|run| run.total),
            format!("1/{:.0} ({:.0} kB)", of(&|round| round[1].file_bytes) / bytes, bytes / 1e3),
        ]);
    }
    Ok(())
}

pub(super) fn beside_strace(stage: &Stage) -> anyhow::Result<()> {
    if needs_root(stage, "counting system calls") {
        return Ok(());
    }
    let program = ["dd", "if=/dev/zero", "of=/dev/null", "bs=64", "count=50000"];
    let variants: [&[&str]; 3] = [
        &[],
        &["strace", "-c", "-f", "-o", "out"],
        &["./dwell", "record", "--syscalls", "-o", "out", "--"],
    ];
    let rounds: Vec<[Run; 3]> = stage.interleave(stage.runs, |index| {
        stage.measure(Level::Full, variants[index], &program, &[])
    })?;
    let [strace, dwell] =
        [1, 2].map(|index| median(rounds.iter().map(|round| round[index].total - round[0].total)));
    print_heading(
        "Counting 100,000 system calls of `dd`",
        &["Lost", "dwell adds", "strace adds", "Ratio"],
    );
    let lost: f64 = rounds.iter().map(|round| round[2].lost).sum();
    print_row(&[
        lost.to_string(),
        format!("{dwell:.2} s"),
        format!("{strace:.2} s"),
        format!("{:.2}", dwell / strace),
    ]);
    Ok(())
}

pub(super) fn path_at_scale(stage: &Stage) -> anyhow::Result<()> {
    print_heading("`report path`", &["Switches", "Level", "Lost", "Time", "Peak memory"]);
    let level = stage.levels()[0];
    for round_trips in ["500000", "5000000"] {
        let recorded = stage.measure(level, &DWELL, &ping_pong(round_trips, "0"), &[])?;
        let report = ["./dwell", "report", "path", "-i", "out"];
        let times: Vec<[f64; 1]> = stage.interleave(3, |_| stage.time(level, &report))?;
        print_row(&[
            format!("{:.1} million", recorded.switches / 1e6),
            level.name(),
            recorded.lost.to_string(),
            format!("{:.1} s", median(times.into_iter().flatten())),
            format!("{:.0} MB", stage.peak_megabytes(level, &report)?),
        ]);
    }
    Ok(())
}
