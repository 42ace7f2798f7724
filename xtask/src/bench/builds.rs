//! Real builds: each step beside the build's own log, and predictions beside really leaving the slowest step out.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::programs;
use super::stage::{Level, Stage};
use super::statistics::median;
use super::{number, print_heading, print_row};
use crate::{output_of, run};

const FIRST_SCREEN_LINES: usize = 24;
/// These have no dependencies of their own. The first is the slowest, and the next two have build scripts.
const CRATES: [&str; 7] =
    ["regex-syntax", "libc", "anyhow", "memchr", "unicode-width", "fastrand", "shell-words"];

/// A step in a build's own log: a part of its command line, and its seconds.
type Logged = (String, f64);

struct Build {
    name: &'static str,
    /// These two are shell scripts. The first makes a clean folder `b`, and the second takes the slowest step out.
    prepare: &'static str,
    remove: &'static str,
    command: &'static [&'static str],
    /// A part of the slowest step's label.
    slowest: &'static str,
    log: fn(&Stage) -> anyhow::Result<Vec<Logged>>,
    /// In seconds. The log's own rounding is 1% of this.
    shortest_step: f64,
}

const BUILDS: [Build; 3] = [
    Build {
        name: "googletest, `ninja -j2`",
        prepare: "cp -r /usr/src/googletest b && cmake -S b -B b/out -G Ninja",
        remove: ": > b/googletest/src/gtest-all.cc",
        command: &["ninja", "-C", "b/out", "-j2"],
        slowest: "gtest-all.cc",
        log: ninja_log,
        shortest_step: 0.1,
    },
    Build {
        name: "libiberty, `configure && make -j2`",
        prepare: "cp -r binutils b",
        remove: ": > b/libiberty/regex.c",
        command: &["sh", "-c", "cd b/libiberty && ./configure && make -j2 CC='../../logged gcc'"],
        slowest: "regex.c",
        log: wrapper_log,
        shortest_step: 0.1,
    },
    Build {
        name: "Seven crates, `cargo build --release -j2`",
        prepare: "cp -r project b",
        remove: "sed -i /regex-syntax/d b/Cargo.toml",
        command: &[
            "sh",
            "-c",
            "PATH=$PWD/toolchain/bin:$PATH; cd b && exec cargo build --offline --release --timings -j2",
        ],
        slowest: "regex_syntax",
        log: cargo_log,
        shortest_step: 0.5,
    },
];

fn ninja_log(stage: &Stage) -> anyhow::Result<Vec<Logged>> {
    let step = |line: &str| {
        let [start, end, _, output, _] = Vec::from_iter(line.split('\t')).try_into().ok()?;
        // An archiver names its output without `-o`.
        Some((format!(" {output}"), (end.parse::<f64>().ok()? - start.parse::<f64>().ok()?) / 1e3))
    };
    Ok(fs::read_to_string(stage.path("b/out/.ninja_log"))?.lines().filter_map(step).collect())
}

fn wrapper_log(stage: &Stage) -> anyhow::Result<Vec<Logged>> {
    let step = |line: &str| {
        let output = line.rsplit_once(" -o ")?.1;
        Some((format!("-o {output}"), line.split(' ').next()?.parse().ok()?))
    };
    Ok(fs::read_to_string(stage.path("b/libiberty/steps"))?.lines().filter_map(step).collect())
}

fn cargo_log(stage: &Stage) -> anyhow::Result<Vec<Logged>> {
    let page = fs::read_to_string(stage.path("b/target/cargo-timings/cargo-timing.html"))?;
    let units = page.split_once("const UNIT_DATA = ").and_then(|(_, rest)| rest.split_once("];"));
    let units: Vec<Value> = serde_json::from_str(&format!("{}]", units.context("no units")?.0))?;
    let libraries = units.iter().filter(|unit| unit["target"] == "");
    let step = |unit: &Value| {
        let name = unit["name"].as_str()?.replace('-', "_");
        Some((format!("--crate-name {name} "), number(&unit["duration"])))
    };
    Ok(libraries.filter_map(step).collect())
}

fn set_up(stage: &Stage) -> anyhow::Result<()> {
    programs::set_up(stage)?;
    let shell =
        |script: &str| run(Command::new("sh").args(["-c", script]).current_dir(stage.path("")));
    shell("gcc -O2 -o logged logged.c && cp \"$(rustc --print sysroot)/bin/cargo\" toolchain/bin")?;
    shell(
        "mkdir binutils && tar xf /usr/src/binutils/binutils-*.tar.xz -C binutils --strip-components=1 \
         --wildcards --no-wildcards-match-slash '*/libiberty' '*/include' '*/config*' '*/install-sh' '*/m*' \
         && chmod -R a+rX binutils && mkdir -p project/src crates && echo 'fn main() {}' > project/src/main.rs",
    )?;
    let mut manifest = "[package]\nname = \"app\"\nedition = \"2021\"\n[dependencies]\n".to_owned();
    for name in CRATES {
        let packages = stage.metadata["packages"].as_array().into_iter().flatten();
        let mut found = packages.filter(|package| package["name"] == name);
        let path = found.find_map(|package| Path::new(package["manifest_path"].as_str()?).parent());
        let path = path.with_context(|| format!("{name} is not among the dependencies"))?;
        run(Command::new("cp").arg("-r").arg(path).arg(stage.path("crates").join(name)))?;
        manifest += &format!("{name}.path = \"../crates/{name}\"\n");
    }
    fs::write(stage.path("project/Cargo.toml"), manifest)?;
    shell("chmod -R a+rX crates toolchain")
}

impl Build {
    fn clean(&self, stage: &Stage, level: Level) -> anyhow::Result<()> {
        run(Command::new("rm").arg("-rf").arg(stage.path("b")))?;
        stage.time(level, &["sh", "-c", self.prepare])?;
        stage.clear();
        Ok(())
    }

    fn real_gain(&self, stage: &Stage) -> anyhow::Result<[f64; 2]> {
        let rounds = stage.interleave::<f64, 2>(stage.runs, |is_changed| {
            self.clean(stage, Level::User)?;
            stage.time(
                Level::User,
                &["sh", "-c", if is_changed == 1 { self.remove } else { ":" }],
            )?;
            stage.time(Level::User, self.command)
        })?;
        let gains = rounds.iter().map(|[before, after]| 1.0 - after / before);
        Ok([median(rounds.iter().map(|round| round[0])), median(gains)])
    }

    /// The error of each step that is long enough, as a share of its logged time.
    fn step_errors(&self, stage: &Stage) -> anyhow::Result<Vec<f64>> {
        let report = stage.report("processes")?;
        let rows = report["rows"].as_array().context("no rows")?;
        let error = |(words, seconds): Logged| {
            let is_it = |row: &&Value| {
                row["command"].as_str().is_some_and(|line| {
                    format!("{line} ").contains(&format!("{} ", words.trim_end()))
                }) && row["program"] != "logged"
            };
            let pid =
                &rows.iter().find(is_it).with_context(|| format!("no step has {words}"))?["pid"];
            let life =
                rows.iter().filter(|row| row["pid"] == *pid).map(|row| number(&row["wall_ns"]));
            Ok((life.sum::<f64>() / 1e9 / seconds - 1.0).abs())
        };
        let logged = (self.log)(stage)?.into_iter();
        logged.filter(|&(_, seconds)| seconds >= self.shortest_step).map(error).collect()
    }
}

pub(super) fn beside_their_logs(stage: &Stage) -> anyhow::Result<()> {
    set_up(stage)?;
    print_heading(
        "Builds",
        &[
            "Build",
            "Level",
            "Steps",
            "Worst error",
            "Slowest named",
            "Takes",
            "Predicted gain",
            "Real gain",
            "Findings",
        ],
    );
    for build in &BUILDS {
        let [seconds, gain] = build.real_gain(stage)?;
        for &level in stage.levels().iter().chain([&Level::Basic]) {
            build.clean(stage, level)?;
            stage.time(level, &[&programs::DWELL, build.command].concat())?;
            let errors = build.step_errors(stage)?;
            ensure!(!errors.is_empty(), "the log of {} has no steps", build.name);
            let summary = output_of(
                stage
                    .command(Level::Full, &["./dwell", "report", "-i", "out"])
                    .stdout(std::process::Stdio::piped()),
            )?;
            let is_named =
                summary.lines().take(FIRST_SCREEN_LINES).any(|line| line.contains(build.slowest));
            let change = format!("process:{}=0%", build.slowest);
            let what_if = &stage.json(&[
                "report",
                "path",
                "--json",
                "-i",
                "out",
                "--what-if",
                &change,
            ])?["what_if"];
            let predicted = 1.0 - number(&what_if["predicted_ns"]) / number(&what_if["elapsed_ns"]);
            print_row(&[
                build.name.to_owned(),
                level.name(),
                errors.len().to_string(),
                format!("{:.1}%", 100.0 * errors.iter().copied().fold(0.0, f64::max)),
                if is_named { "yes" } else { "no" }.to_owned(),
                format!("{seconds:.1} s"),
                format!("{:.1}%", 100.0 * predicted),
                format!("{:.1}%", 100.0 * gain),
                kinds_found(stage)?,
            ]);
        }
    }
    Ok(())
}

fn kinds_found(stage: &Stage) -> anyhow::Result<String> {
    let findings = stage.report("findings")?;
    let kinds =
        findings["rows"].as_array().into_iter().flatten().filter_map(|row| row["kind"].as_str());
    Ok(Vec::from_iter(kinds).join(", "))
}

/// Each of 4,000 jobs is a shell that starts four programs.
pub(super) fn of_many_processes(stage: &Stage) -> anyhow::Result<()> {
    let rules = "all: $(shell seq 4000)\n%:\n\t@cat Many; basename $@; date; wc Many; :\nMany: ;\n";
    fs::write(stage.path("Many"), rules)?;
    stage.clear();
    stage.time(
        Level::User,
        &[&programs::DWELL[..4], &["-q", "make", "-rj2", "-f", "Many"]].concat(),
    )?;
    let count = stage.report("processes")?["rows"].as_array().map_or(0, Vec::len);
    let rounds = stage.interleave::<f64, 2>(stage.runs, |view| {
        stage.time(Level::User, &["./dwell", "report", ["summary", "processes"][view], "-i", "out"])
    })?;
    print_heading("A build of many processes", &["Runs of programs", "`summary`", "`processes`"]);
    let [summary, processes] =
        [0, 1].map(|view| format!("{:.2} s", median(rounds.iter().map(|round| round[view]))));
    print_row(&[count.to_string(), summary, processes]);
    Ok(())
}
