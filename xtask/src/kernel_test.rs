//! Boots Debian's kernels in QEMU, with Yama and glibc 2.28, and checks what the released binary records there.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::guest::Guest;
use crate::{dist, output_of, packages, sysroot};

const ARCHITECTURE: &str = "x86_64";
const KERNELS: [&str; 2] = ["6.1", "6.12"];
const LEVELS: [&str; 3] = ["full", "user", "basic"];
const SPECIMENS: [&str; 6] = ["accuracy", "convoy", "leaky", "address_space", "faults", "server"];

pub(crate) fn run_all() -> anyhow::Result<()> {
    ensure!(std::env::consts::ARCH == ARCHITECTURE, "this runs only on {ARCHITECTURE}");
    packages::install(&packages::FOR_KERNEL_GUESTS)?;
    let dwell = dist::build(ARCHITECTURE)?;
    for version in KERNELS {
        let guest = Guest::new(&format!("kernel-test/{version}"), dwell.clone())?;
        make_image(&guest)?;
        let machine = "qemu-system-x86_64 -cpu max";
        guest.boot(machine, &fetch_kernel(&guest, version)?, "console=ttyS0")?;
        for level in LEVELS {
            check_level(&guest, level)
                .with_context(|| format!("at `{level}` on Linux {version}"))?;
        }
        check_attached(&guest).with_context(|| format!("with -p on Linux {version}"))?;
        println!("Linux {version} works. The recordings are in {}.", guest.folder.display());
    }
    Ok(())
}

/// The package is only unpacked, so this machine's own boot is left alone.
fn fetch_kernel(guest: &Guest, version: &str) -> anyhow::Result<PathBuf> {
    let pattern =
        format!(r"^linux-image-{}\.[0-9][0-9.+a-z-]*-cloud-amd64$", version.replace('.', r"\."));
    let found = output_of(Command::new("apt-cache").args(["search", "--names-only", &pattern]))?;
    let names = found.lines().filter_map(|line| line.split(' ').next());
    let name = names
        .max_by_key(|name| (name.len(), *name))
        .with_context(|| format!("apt has no Linux {version}"))?;
    guest.shell(&format!("apt-get -qq download {name}; dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz*' > kernel; rm *.deb"))?;
    Ok(guest.folder.join("kernel"))
}

fn make_image(guest: &Guest) -> anyhow::Result<()> {
    let old = sysroot::fetch(ARCHITECTURE)?;
    let compile = format!(
        r#"gcc -O2 -g -pthread -fno-builtin -I"$ROOT/crates/dwell-marks/include" {}"#,
        sysroot::compiler_flags(&old).join(" ")
    );
    guest.shell("mkdir -p root/board root/bin root/lib64 root/proc root/sys root/dev root/tmp")?;
    fs::copy(&guest.dwell, guest.folder.join("root/board/dwell"))?;
    for name in SPECIMENS {
        guest.shell(&format!(r#"{compile} "$ROOT/specimens/{name}.c" -o root/board/{name}"#))?;
    }
    guest.shell(&format!(
        r#"{compile} "$ROOT/xtask/guest/guest.c" -o root/board/guest
        install -m755 "$ROOT/xtask/guest/kernels.sh" root/board/init
        cp /bin/busybox root/bin; ln -s busybox root/bin/sh
        cp -a {}/lib64/*.so* root/lib64
        (cd root; find . | cpio --quiet -o -H newc) > image"#,
        old.display()
    ))
}

fn has_row(document: &Value, list: &str, wanted: &[(&str, &str)]) -> anyhow::Result<()> {
    let is_it = |row: &Value| wanted.iter().all(|(key, value)| row[key] == *value);
    let rows = document[list].as_array().context("a list is missing")?;
    ensure!(rows.iter().any(is_it), "no row has {wanted:?}: {}", document[list]);
    Ok(())
}

fn check_level(guest: &Guest, level: &str) -> anyhow::Result<()> {
    let report =
        |name: &str, view: &str| guest.json(&format!("{level}-{name}"), &format!("report {view}"));
    let doctor: Value =
        serde_json::from_slice(&fs::read(guest.folder.join(format!("{level}-doctor.json")))?)?;
    let attaching =
        doctor["rows"].as_array().into_iter().flatten().find(|row| row["check"] == "attaching");
    ensure!(
        doctor["access"] == level
            && attaching.is_some_and(|row| row["available"] == (level == "full")),
        "{doctor}"
    );
    ensure!(report("accuracy", "summary")?["access"] == level, "the access level is another");

    let waits = report("accuracy", "waits")?;
    for (function, cause) in
        [("sleep_long", "timer"), ("wait_for_pipe", "pipe"), ("wait_for_condition", "condition")]
    {
        has_row(&waits, "places", &[("function", function), ("cause", cause)])?;
    }
    let locks = report("convoy", "locks")?;
    has_row(&locks, "rows", &[("lock", "table_lock"), ("kind", "mutex")])?;
    has_row(&locks["rows"][0], "held_in", &[("function", "guilty")])?;
    has_row(&report("address_space", "locks")?, "rows", &[("lock", "address-space lock")])?;
    has_row(&report("leaky", "heap")?, "rows", &[("function", "through_library")])?;
    if level != "basic" {
        let faults = report("faults", "faults")?;
        has_row(&faults, "places", &[("function", "fills")])?;
        ensure!(faults["minor"].as_u64() > Some(20_000), "too few faults: {faults}");
        ensure!(
            level != "full" || faults["kernel_ns"].as_u64() > Some(0),
            "faults took no time: {faults}"
        );
        let longest = &report("server", "stalls")?["rows"][0];
        ensure!(
            longest["function"] == "compact_log" && longest["observed"] == true,
            "no breakpoint watched the stall: {longest}"
        );
    }
    Ok(())
}

/// Yama hides the stacks of a process that is no descendant, and leaves the causes.
fn check_attached(guest: &Guest) -> anyhow::Result<()> {
    let waits = guest.json("attached", "report waits")?;
    ensure!(waits["warnings"].to_string().contains("yama"), "{}", waits["warnings"]);
    ["timer", "pipe", "futex"]
        .into_iter()
        .try_for_each(|cause| has_row(&waits, "places", &[("cause", cause)]))
}
