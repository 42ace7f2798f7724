//! Damaged and hostile files.

#[path = "../../../../xtask/fuzz/parsers.rs"]
mod parsers;

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;

use dwell_format::{Builder, Ending, Nanos, Reader, Sample, Setup, Writer};

use crate::lab::{Lab, User, text};

const STORED: &[u8] = include_bytes!("../recordings/version-1.rec");

/// With `DWELL_SEEDS` set, it only puts the seed in that folder, for `cargo xtask fuzz`.
fn mutate(name: &str, seed: &[u8], rounds: usize, parser: fn(&[u8]) -> bool) {
    assert!(parser(seed), "{name} refuses its seed");
    if let Some(folder) = std::env::var_os("DWELL_SEEDS") {
        let folder = Path::new(&folder).join(name);
        return fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(seed.len().to_string()), seed))
            .unwrap();
    }
    let mut random = fastrand::Rng::with_seed(1);
    let is_taken = |_: &usize| {
        let mut input = seed.to_vec();
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..input.len());
            input[place] = [0, 1, 0x7f, 0xff, input[place] ^ 1, random.u8(..)][random.usize(..6)];
        }
        parser(&input)
    };
    assert!(
        (0..rounds).filter(is_taken).count() > 0,
        "no mutant got past the first checks of {name}"
    );
}

#[test]
fn mutated_recordings() {
    mutate("recording", &parsers::unpacked(STORED), 30, parsers::recording);
    // Fresh files differ each time, so they are only seeds.
    if std::env::var_os("DWELL_SEEDS").is_some() {
        let lab = Lab::new();
        lab.compile("phases.c", "phases", &[]);
        for (options, out) in [
            ("-g --switch-events", "perf.data"),
            ("--call-graph dwarf,256 -z", "perf.data"),
            ("-g", "- > perf.data"),
        ] {
            lab.tool("sh", &["-c", &format!("perf record --no-bpf-event -N -F 50 -e cpu-clock:u {options} -o {out} sh -c './phases build >&2'")]);
            mutate("perf_data", &fs::read(lab.path("perf.data")).unwrap(), 0, parsers::import);
        }
        lab.record(User::Root, &["--heap", "-F", "100", "--no-symbols", "./phases", "build"]);
        mutate(
            "recording",
            &parsers::unpacked(&fs::read(lab.path("dwell.rec")).unwrap()),
            0,
            parsers::recording,
        );
    }
}

#[test]
fn mutated_folded_stacks() {
    mutate(
        "folded",
        "\u{feff}# note\r\nmain;a b;c_[k] 1.5\r\n\nmain;é 20\n".as_bytes(),
        200,
        parsers::import,
    );
}

#[test]
fn mutated_streams_and_unwind_tables() {
    let noise = |size| {
        Vec::from_iter((0..size).scan(fastrand::Rng::with_seed(2), |random, _| Some(random.u8(..))))
    };
    mutate("stream", &noise(600), 200, parsers::stream);
    let lab = Lab::new();
    lab.compile("stacks.c", "stacks", &["-s"]);
    mutate(
        "unwinder",
        &[fs::read(lab.path("stacks")).unwrap(), noise(320)].concat(),
        500,
        parsers::unwinder,
    );
}

/// It has 1 GB of address space and 10 s of CPU time.
fn refusal(lab: &Lab, file: &[u8]) -> String {
    fs::write(lab.path("input"), file).unwrap();
    let output = lab
        .command(User::Root, "bash")
        .args(["-c", "ulimit -v 1000000 -t 10; exec ./dwell report -i input"])
        .output()
        .unwrap();
    assert_eq!(output.status.code(), Some(1), "{}", text(&output.stderr));
    text(&output.stderr)
}

#[test]
fn what_is_past_a_limit_is_refused_quickly() {
    let lab = Lab::new();
    let stored = zstd::bulk::compress(&vec![0; 200 << 20], 1).unwrap();
    for (claimed, limit) in [(200 << 20, "256 times"), (u32::MAX, "256 MiB")] {
        let fields = [1, stored.len() as u32, claimed, 0, 0, 0, 0, crc32fast::hash(&stored)]
            .map(u32::to_le_bytes)
            .concat();
        let bomb =
            [&STORED[..12], &fields, &crc32fast::hash(&fields).to_le_bytes(), &stored].concat();
        assert!(refusal(&lab, &bomb).contains(limit));
    }
    assert!(refusal(&lab, ("f;".repeat(70_000) + "g 1").as_bytes()).contains("65,536 frames"));
    let (mut builder, mut writer) = (Builder::default(), Writer::new(Vec::new()).unwrap());
    builder.definitions.setup.push(Setup::default());
    let stack = builder.named_stack(vec!["f"; 70_000], Ending::Entry).unwrap();
    builder.events.samples.push(Sample { stack, ..Sample::default() });
    writer.flush(&mut builder, Nanos::ZERO).unwrap();
    assert!(refusal(&lab, &writer.finish().unwrap()).contains("65,536 frames"));

    fs::write(lab.path("input"), "f;".repeat(65_000) + "g 1").unwrap();
    for arguments in [
        "report cpu --tree",
        "report cpu --callers g",
        "export --format svg",
        "export --format html",
        "export --format pprof -o out",
    ] {
        lab.stdout(&Vec::from_iter(arguments.split(' ').chain(["-i", "input"])));
    }
}

/// A recording in which every path leads to `target`.
fn naming_everywhere(lab: &Lab, target: &Path) {
    let (mut reader, recording) =
        Reader::open(fs::File::open(lab.path("own.rec")).unwrap()).unwrap();
    let (mut definitions, target) = (recording.definitions, target.to_str().unwrap());
    let is_path =
        |text: &str| text.starts_with('/') || text.ends_with(".c") || text.ends_with(".h");
    definitions
        .strings
        .iter_mut()
        .filter(|row| is_path(&row.text))
        .for_each(|row| row.text = target.into());
    definitions.modules.iter_mut().for_each(|module| module.path = target.into());
    definitions.frame_names.iter_mut().for_each(|name| name.line = name.line.map(|_| 1));
    definitions.setup[0].command = format!("touch {}", lab.path("ran").display());
    reader
        .copy(&definitions, fs::File::create(lab.path("dwell.rec")).unwrap())
        .unwrap()
        .finish()
        .unwrap();
}

fn data_of_page(lab: &Lab) -> String {
    let unpack = r"grep -oE '[A-Za-z0-9+/=]{1000,}' dwell.html | base64 -d | gzip -d";
    text(&lab.command(User::Root, "sh").args(["-c", unpack]).output().unwrap().stdout)
}

#[test]
fn a_strangers_recording_runs_nothing_hangs_on_nothing_and_takes_no_file() {
    let lab = Lab::new();
    lab.compile("stacks.c", "stacks", &[]);
    lab.record(User::Root, &["--heap", "--all-faults", "-o", "own.rec", "./stacks", "plain"]);
    lab.stdout(&["view", "--no-open", "-i", "own.rec", "-o", "dwell.html"]);
    assert!(data_of_page(&lab).contains("the hot line"));
    lab.tool("mkfifo", &["pipe"]);
    fs::write(lab.path(".secret"), "the password\n").unwrap();
    for target in [lab.path("pipe"), "/dev/zero".into(), lab.path(".secret")] {
        naming_everywhere(&lab, &target);
        for command in [
            "annotate plain",
            "symbolize -o other.rec",
            "prefetch",
            "record -o other.rec --cold-from dwell.rec true",
            "replay --allocator glibc --runs 1",
            "view --no-open --source-dir .",
        ] {
            let output = lab
                .command(User::Root, "timeout")
                .args(["30", "./dwell"])
                .args(command.split(' '))
                .output()
                .unwrap();
            assert!(
                matches!(output.status.code(), Some(0 | 1 | 125)),
                "{command} with {target:?}: {output:?}"
            );
        }
        let page = data_of_page(&lab);
        assert!(
            page.contains("inlined_leaf")
                && !page.contains("the password")
                && !lab.path("ran").exists()
        );
    }
}

#[test]
fn what_is_written_is_private_and_never_goes_through_a_link() {
    let lab = Lab::new();
    fs::write(lab.path("dwell.rec"), STORED).unwrap();
    fs::write(lab.path("stacks"), "main 1").unwrap();
    fs::write(lab.path("victim"), "precious").unwrap();
    for command in [
        "record -o out true",
        "stat -o out true",
        "import stacks -o out",
        "export --format svg -o out",
        "view --no-open -o out",
        "symbolize -o out",
        "diff stacks stacks --html -o out",
    ] {
        for name in ["out", "out.old"] {
            let _ = fs::remove_file(lab.path(name));
            symlink("victim", lab.path(name)).unwrap();
        }
        lab.stdout(&Vec::from_iter(command.split(' ')));
        assert_eq!(fs::read_to_string(lab.path("victim")).unwrap(), "precious", "{command}");
        assert_eq!(lab.path("out").symlink_metadata().unwrap().mode(), 0o100_600, "{command}");
    }
}
