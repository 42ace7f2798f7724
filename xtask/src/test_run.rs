//! Runs the tests. A host that stalls a virtual CPU for long enough spoils any recording. So a live test gets one
//! more run, and that is said, if it missed a time and its recording lost records or had time stolen.

use std::env::consts::ARCH;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use anyhow::{Context, ensure};

use crate::{cargo, packages, sysroot};

/// More failures than this are no accident.
const MOST_RETRIED: usize = 3;
/// Of a failure's message, when it is repeated at the end.
const MOST_CHARACTERS: usize = 900;

/// Installs while it builds, since neither keeps all cores busy.
fn prepare() -> anyhow::Result<()> {
    let mut build = cargo().args(["test", "--workspace", "--locked", "--no-run"]).spawn()?;
    let for_x86 = packages::FOR_X86_TESTS.into_iter().filter(|_| ARCH == "x86_64");
    let wanted = Vec::from_iter(packages::FOR_TESTS.into_iter().chain(for_x86));
    let installed = packages::install(&wanted).and_then(|()| packages::install_readers());
    // Without these, their tests say that they were skipped.
    let _ = packages::fetch_pythons().inspect_err(|error| println!("{error:#}"));
    let _ = packages::fetch_virtual_machines().inspect_err(|error| println!("{error:#}"));
    let _ = sysroot::fetch(ARCH).inspect_err(|error| println!("{error:#}"));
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
    let (mut failed, mut disturbed, mut unfinished_suites) = (Vec::new(), Vec::new(), 0);
    let (mut messages, mut follows_panic) = (String::new(), false);
    for line in BufReader::new(tests.stdout.take().context("cargo has no output")?).lines() {
        let line = line?;
        println!("{line}");
        let is_panic = line.starts_with("thread '") && line.contains(" panicked at ");
        let is_operand = line.starts_with("  left: ") || line.starts_with(" right: ");
        if is_panic || follows_panic || is_operand || line.starts_with("DISTURBED ") {
            messages.extend(line.chars().take(MOST_CHARACTERS).chain(['\n']));
        }
        follows_panic = is_panic;
        failed.extend(
            line.strip_prefix("test ")
                .and_then(|line| line.strip_suffix(" ... FAILED"))
                .map(str::to_owned),
        );
        disturbed.extend(
            line.strip_prefix("DISTURBED ")
                .and_then(|line| Some(line.split_once(": ")?.0.to_owned())),
        );
        unfinished_suites +=
            i32::from(line.starts_with("running ")) - i32::from(line.starts_with("test result: "));
    }
    if tests.wait()?.success() {
        return Ok(());
    }
    ensure!(
        unfinished_suites <= 0
            && (1..=MOST_RETRIED).contains(&failed.len())
            && failed.iter().all(|name| disturbed.contains(name)),
        "the tests failed:\n{messages}"
    );
    println!("RETRYING once: {}", failed.join(", "));
    crate::run(
        cargo()
            .args(["test", "--workspace", "--locked", "--test", "live", "--", "--exact"])
            .args(&failed),
    )
}
