//! Runs the tests. A live test that fails gets one more run, and that is said: a host that stalls a
//! virtual CPU for long enough makes any recorder lose records. Exact tests get none.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, ensure};

use crate::{cargo, packages};

/// The modules of the live suite that record programs.
const TIMED_MODULES: [&str; 25] = [
    "attach::",
    "basic::",
    "failures::",
    "runtimes::",
    "symbolize::",
    "accuracy::",
    "annotate::",
    "behaviour::",
    "bench::",
    "casebook::",
    "compare::",
    "faults::",
    "findings::",
    "heap::",
    "lifecycle::",
    "locks::",
    "mishaps::",
    "names::",
    "page::",
    "perf_data::",
    "phases::",
    "replay::",
    "stacks::",
    "stat::",
    "waiting::",
];
/// More failures than this are no accident.
const MOST_RETRIED: usize = 3;

/// Installs while it builds, since neither keeps all cores busy.
fn prepare() -> anyhow::Result<()> {
    let mut build = cargo().args(["test", "--workspace", "--locked", "--no-run"]).spawn()?;
    let installed =
        packages::install(&packages::FOR_TESTS).and_then(|()| packages::install_readers());
    ensure!(build.wait()?.success(), "the tests do not build");
    installed
}

pub(crate) fn run(arguments: &[String]) -> anyhow::Result<()> {
    prepare()?;
    let mut tests = cargo()
        .args(["test", "--workspace", "--locked", "--no-fail-fast"])
        .args(arguments)
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut failed, mut unfinished_suites) = (Vec::new(), 0);
    for line in BufReader::new(tests.stdout.take().context("cargo has no output")?).lines() {
        let line = line?;
        println!("{line}");
        failed.extend(
            line.strip_prefix("test ")
                .and_then(|line| line.strip_suffix(" ... FAILED"))
                .map(str::to_owned),
        );
        unfinished_suites +=
            i32::from(line.starts_with("running ")) - i32::from(line.starts_with("test result: "));
    }
    if tests.wait()?.success() {
        return Ok(());
    }
    let is_timed = |name: &String| TIMED_MODULES.iter().any(|module| name.starts_with(module));
    ensure!(
        unfinished_suites <= 0
            && (1..=MOST_RETRIED).contains(&failed.len())
            && failed.iter().all(is_timed),
        "the tests failed"
    );
    println!("RETRYING once: {}", failed.join(", "));
    crate::run(
        cargo()
            .args(["test", "--workspace", "--locked", "--test", "live", "--", "--exact"])
            .args(&failed),
    )
}
