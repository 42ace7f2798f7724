//! Recording with stripped files, and getting the names later.

use std::fs;
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Instant;

use crate::lab::{Background, Lab, User, free_port, is_installed, rows, skip, text, wait_until};

/// Records a stripped program that is then gone. Its debug info is in `symbols/`, and `bare.rec` is a copy.
fn recorded_on_a_device(lab: &Lab, options: &[&str]) {
    lab.compile("stacks.c", "built", &[]);
    lab.tool("sh", &["-ec", "mkdir -p symbols/deep; objcopy --only-keep-debug built symbols/deep/any.name; strip -o stacks built"]);
    lab.record(User::Ordinary, &[options, &["./stacks", "plain"]].concat());
    lab.tool("sh", &["-ec", "rm stacks; cp dwell.rec bare.rec"]);
    assert_eq!(lab.folded("cpu").through(&["plain"]), 0.0);
}

fn assert_named(lab: &Lab) {
    lab.folded("cpu").assert_reached("plain", &["_start", "main;plain;inlined_leaf"]);
    assert_eq!(
        lab.folded("wall").total(),
        lab.folded_with(&["--metric", "wall", "-i", "bare.rec"]).total()
    );
    assert!(rows(&lab.json(&["annotate", "plain"])).iter().any(|row| row["line"].is_u64()));
}

#[test]
fn names_come_from_a_debug_folder_or_a_sysroot_and_never_from_another_build() {
    for options in [&[][..], &["--no-symbols"]] {
        let lab = Lab::new();
        recorded_on_a_device(&lab, options);
        let inside = lab.path("root").join(lab.path("stacks").strip_prefix("/").unwrap());
        fs::create_dir_all(inside.parent().unwrap()).unwrap();
        lab.compile("stacks.c", inside.to_str().unwrap(), &["-O1"]);
        assert!(lab.stdout(&["symbolize", "--sysroot", "root"]).contains("no match"));
        assert_eq!(lab.folded("cpu").through(&["plain"]), 0.0);
        lab.stdout(&["symbolize", "--debug-dir", "symbols"]);
        assert_named(&lab);
        fs::copy(lab.path("built"), inside).unwrap();
        lab.stdout(&["symbolize", "--sysroot", "root", "-i", "bare.rec", "-o", "dwell.rec"]);
        assert_named(&lab);
    }
}

fn symbolize_by(lab: &Lab, port: u16) -> String {
    let mut command = lab.dwell(User::Root, &["symbolize", "-i", "bare.rec", "-o", "dwell.rec"]);
    command
        .env("DEBUGINFOD_URLS", format!("http://127.0.0.1:{port}"))
        .env("DEBUGINFOD_TIMEOUT", "1");
    let output = command
        .env("DEBUGINFOD_CACHE_PATH", lab.path("cache"))
        .env("NO_PROXY", "*")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout) + &text(&output.stderr)
}

#[test]
fn a_server_that_hangs_costs_one_time_out() {
    let lab = Lab::new();
    recorded_on_a_device(&lab, &["--no-symbols"]);
    let (silent, since) = (TcpListener::bind("127.0.0.1:0").unwrap(), Instant::now());
    assert!(symbolize_by(&lab, silent.local_addr().unwrap().port()).contains("silent for 1 s"));
    silent.set_nonblocking(true).unwrap();
    assert!(silent.incoming().map_while(Result::ok).count() == 1 && since.elapsed().as_secs() < 20);
}

/// debuginfod cannot be told to listen on loopback alone, so its test runs in a network that has nothing else.
#[test]
fn debuginfod_gives_names_and_they_are_cached() {
    let in_own_network = || {
        let mut command = std::process::Command::new("unshare");
        command.args(["--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "-"]);
        command
    };
    if !is_installed("debuginfod")
        || !in_own_network().arg("true").status().is_ok_and(|status| status.success())
    {
        return skip("debuginfod", "it needs root, for a network of its own");
    }
    let test = ["--ignored", "--exact", "symbolize::beside_debuginfod"];
    let output =
        in_own_network().arg(std::env::current_exe().unwrap()).args(test).output().unwrap();
    assert!(
        text(&output.stdout).contains("1 passed"),
        "{}{}",
        text(&output.stdout),
        text(&output.stderr)
    );
}

#[test]
#[ignore = "`debuginfod_gives_names_and_they_are_cached` runs it"]
fn beside_debuginfod() {
    let lab = Lab::new();
    recorded_on_a_device(&lab, &[]);
    fs::create_dir(lab.path("empty")).unwrap();
    let serve = |folder: &str| {
        let (port, log) = (free_port(), lab.path(format!("{folder}.log")));
        let mut command = lab.command(User::Root, "debuginfod");
        command
            .args(["-vvv", "-d", ":memory:", "-F", folder, "-p", &port.to_string()])
            .stdout(Stdio::null());
        let server = Background(command.stderr(fs::File::create(&log).unwrap()).spawn().unwrap());
        wait_until("its scan", || fs::read_to_string(&log).unwrap().contains("traversed"));
        (server, port)
    };
    let (_server, port) = serve("empty");
    let said = symbolize_by(&lab, port);
    assert!(said.contains("no match") && !said.contains("gave up"), "{said}");
    fs::remove_dir_all(lab.path("cache")).unwrap();
    let (server, port) = serve("symbols");
    wait_until("names", || {
        let _ = fs::remove_dir_all(lab.path("cache"));
        symbolize_by(&lab, port).contains("with lines")
    });
    assert_named(&lab);
    drop(server);
    symbolize_by(&lab, port);
    assert_named(&lab);
}
