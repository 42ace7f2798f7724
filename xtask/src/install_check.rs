//! Checks the two ways in which dwell reaches its users.

use std::process::Command;

use anyhow::ensure;

use crate::{cargo, output_of, root};

pub(crate) fn run() -> anyhow::Result<()> {
    // Each builds one crate after another for much of its time.
    std::thread::scope(|scope| {
        let packaging = scope.spawn(package);
        install()?;
        packaging.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    println!("The workspace packages, and dwell installs from git.");
    Ok(())
}

fn package() -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    // A fresh directory: cargo would reuse the packages of an earlier run, since their versions are the same.
    crate::run(
        cargo()
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .args(["package", "--workspace", "--locked", "--quiet", "--target-dir"])
            .arg(scratch.path().join("target")),
    )
}

fn install() -> anyhow::Result<()> {
    let scratch = tempfile::tempdir()?;
    let url = format!("file://{}", root().display());
    // In the tests' profile and directory, so that the dependencies need not be built a third time.
    // dwell's own crates must be, and optimising the large ones takes minutes.
    let unoptimised = [
        "dwell",
        "dwell-analysis",
        "dwell-binary",
        "dwell-capture",
        "dwell-format",
        "dwell-lab",
        "dwell-render",
    ]
    .map(|name| format!("--config=profile.dev.package.{name}.opt-level=0"));
    crate::run(
        cargo()
            .args(unoptimised)
            .args([
                "install",
                "--locked",
                "--quiet",
                "--debug",
                "--target-dir=target",
                "--git",
                &url,
                "--root",
            ])
            .arg(scratch.path()),
    )?;

    std::fs::write(scratch.path().join("stacks.folded"), "main;work 3\n")?;
    let dwell = |arguments: &[&str]| {
        output_of(
            Command::new(scratch.path().join("bin/dwell"))
                .args(arguments)
                .current_dir(scratch.path()),
        )
    };
    dwell(&["import", "stacks.folded"])?;
    ensure!(dwell(&["report", "cpu"])?.contains("work"), "the installed dwell does not work");
    dwell(&["record", "--heap", "--", "ls"])?;
    ensure!(
        dwell(&["report", "heap"])?.contains("malloc"),
        "the installed heap agent does not work"
    );
    Ok(())
}
