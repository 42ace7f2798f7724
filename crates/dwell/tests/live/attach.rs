//! Recording what runs already.

use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Background, Lab, User, assert_within, is_installed, number, rows, skip, text};
use crate::running::{Service, attach, interrupt, pause};

fn assert_has_the_stall(lab: &Lab) {
    let cpu = lab.folded("cpu");
    assert_within(10.0, cpu.through(&["new_thread;compact"]), 2e8, "the new thread");
    let (locks, held) = (lab.report(&["locks"]), lab.folded("held"));
    assert!(
        rows(&locks)[0]["lock"] == "store_lock"
            && held.through(&["new_thread"]) > 0.9 * held.total(),
        "{locks}"
    );
}

#[test]
fn present_and_future_threads_are_recorded_and_left_as_they_were() {
    let lab = Lab::new();
    lab.compile("service.c", "service", &[]);
    for user in lab.users() {
        let mut service = Service::start(&mut lab.command(user, "./service"));
        let dwell = attach(&lab, user, service.child.0.id(), &[]);
        std::thread::sleep(Duration::from_millis(200));
        service.ask('s');
        interrupt(dwell);
        assert_has_the_stall(&lab);
        assert!(lab.folded("cpu").through(&["old_thread;serve"]) > 2e7);
        assert!(lab.folded("blocked").through(&["_start", "main"]) > 4e8);
        assert_eq!(lab.folded("path").total(), number(&lab.report(&["summary"])["wall_ns"]));
        service.ask('s');
        drop(service.child.0.stdin.take());
        assert!(service.child.0.wait().unwrap().success());
    }
}

#[test]
fn the_two_signals_of_timeout_do_not_cost_the_names() {
    let lab = Lab::new();
    if !lab.can_record_as(User::Ordinary) {
        return;
    }
    lab.compile("service.c", "service", &[]);
    let service = Service::start(&mut lab.command(User::Ordinary, "./service"));
    let dwell = attach(&lab, User::Ordinary, service.pid(), &[]);
    pause(200);
    kill_process(Pid::from_child(&dwell.0), Signal::INT).unwrap();
    pause(1);
    let said = interrupt(dwell);
    assert!(!said.contains("unnamed"), "{said}");
    assert!(lab.folded("cpu").through(&["old_thread;serve"]) > 0.0);
}

#[test]
fn without_perf_events_there_are_still_the_ledger_and_the_waits() {
    let lab = Lab::confined();
    lab.compile("service.c", "service", &[]);
    let mut service = Service::start(&mut lab.command(User::Ordinary, "./service"));
    let dwell = attach(&lab, User::Ordinary, service.child.0.id(), &[]);
    service.ask('s');
    interrupt(dwell);
    assert!(
        lab.folded("cpu").total() > 1.8e8 && lab.folded("blocked").through(&["old_thread"]) > 2e8
    );
    assert_eq!(rows(&lab.report(&["locks"]))[0]["lock"], "store_lock");
    let ledger = &lab.report(&["summary"])["ledger"];
    assert!(number(&ledger["user_ns"]) > 0.0, "{ledger}");
}

#[test]
fn only_the_last_stretch_is_kept() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("service.c", "service", &[]);
    let mut service = Service::start(&mut lab.command(user, "./service"));
    let dwell = attach(&lab, user, service.child.0.id(), &["--keep-last", "1500ms"]);
    service.ask('s');
    std::thread::sleep(Duration::from_millis(2500));
    service.ask('s');
    interrupt(dwell);
    assert_has_the_stall(&lab);
    assert_eq!(lab.folded("path").total(), 1.5e9);
    assert_eq!(lab.folded("wall").sum(|frames| frames[2] == "[lost]"), 0.0);
    lab.stdout(&["view", "--no-open"]);
}

#[test]
fn what_cannot_be_attached_to_is_said() {
    let lab = Lab::new();
    let refusal = |arguments: &[&str]| {
        let output = lab.dwell(User::Ordinary, arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(125));
        text(&output.stderr)
    };
    assert!(refusal(&["record", "-p", "2000000000"]).contains("no such process"));
    assert!(refusal(&["record", "-p", "2000000000", "--heap"]).contains("--heap"));
    assert!(!lab.path("dwell.rec").exists());
    if lab.can_record_as(User::Root) {
        let roots = Background(lab.command(User::Root, "sleep").arg("60").spawn().unwrap());
        assert!(refusal(&["record", "-p", &roots.0.id().to_string()]).contains("another user's"));
    }
}

/// The program's file is only in the container, at a path where the host has another.
const CONTAINER: &str = "mount -t tmpfs none inside && cp service inside/program && rm service";

fn in_container(lab: &Lab, then: &str) -> Option<Command> {
    let unshare = || {
        let mut command = lab.command(User::Root, "unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command
    };
    if !lab.can_record_as(User::Root)
        || !unshare().arg("true").status().is_ok_and(|status| status.success())
    {
        skip("containers", "namespaces cannot be made");
        return None;
    }
    lab.compile("service.c", "service", &[]);
    std::fs::create_dir_all(lab.path("inside")).unwrap();
    lab.compile("lifecycle.c", "inside/program", &[]);
    let mut command = unshare();
    command.args(["sh", "-ec", &format!("{CONTAINER}; {then}")]);
    Some(command)
}

#[test]
fn a_process_in_a_container_gets_its_own_names() {
    let lab = Lab::new();
    let Some(mut command) = in_container(&lab, "exec inside/program") else { return };
    let mut service = Service::start(&mut command);
    let children = format!("/proc/{0}/task/{0}/children", service.child.0.id());
    let inner = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    let dwell = attach(&lab, User::Root, inner, &[]);
    service.ask('s');
    interrupt(dwell);
    assert_has_the_stall(&lab);
}

#[test]
fn dwell_works_inside_a_container() {
    let lab = Lab::new();
    let Some(mut command) = in_container(&lab, "echo | ./dwell record inside/program") else {
        return;
    };
    assert!(command.output().unwrap().status.success());
    assert_has_the_stall(&lab);
}

#[test]
fn a_real_server_serves_through_twenty_attachments() {
    let lab = Lab::new();
    let Some(user) = lab.any_user().filter(|_| is_installed("redis-server")) else { return };
    let port = crate::lab::free_port().to_string();
    let start = |program: &str, arguments: &str| {
        let mut command = lab.command(user, program);
        Background(
            command
                .args(arguments.split(' '))
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    };
    let server = start(
        "redis-server",
        &format!("--bind 127.0.0.1 --port {port} --io-threads 2 --maxmemory 100mb"),
    );
    crate::lab::wait_for_port(port.parse().unwrap());
    let mut load = start("redis-benchmark", &format!("-h 127.0.0.1 -p {port} -t get -c 4 -l -q"));
    let statistic = |name: &str| {
        let info = lab
            .command(user, "redis-cli")
            .args(["-h", "127.0.0.1", "-p", &port, "info", "stats"])
            .output()
            .unwrap();
        text(&info.stdout)
            .lines()
            .find_map(|line| line.strip_prefix(name)?[1..].parse::<u64>().ok())
            .unwrap()
    };
    for _ in 0..20 {
        let before = statistic("total_commands_processed");
        lab.record(
            user,
            &["-q", "--no-symbols", "--duration", "150ms", "-p", &server.0.id().to_string()],
        );
        assert!(statistic("total_commands_processed") > before + 10);
    }
    assert!(
        number(&lab.report(&["summary"])["samples"]) > 0.0
            && rows(&lab.report(&["threads"])).len() > 2
    );
    assert!(statistic("total_error_replies") == 0 && load.0.try_wait().unwrap().is_none());
}

#[test]
fn an_idle_servers_background_save_is_not_its_path_and_its_waits_are_no_gain() {
    let lab = Lab::new();
    let Some(user) = lab.any_user().filter(|_| is_installed("redis-server")) else { return };
    let port = crate::lab::free_port().to_string();
    let mut server = lab.command(user, "redis-server");
    server.args(["--bind", "127.0.0.1", "--port", &port, "--enable-debug-command", "local"]);
    let server = Background(server.stdout(Stdio::null()).spawn().unwrap());
    crate::lab::wait_for_port(port.parse().unwrap());
    let ask = |words: &[&str]| {
        lab.tool("redis-cli", &[&["-h", "127.0.0.1", "-p", &port], words].concat());
    };
    ask(&["debug", "populate", "300000"]);
    let dwell = attach(&lab, user, server.0.id(), &[]);
    ask(&["bgsave"]);
    crate::lab::wait_until("the save", || lab.path("dump.rdb").exists());
    std::thread::sleep(Duration::from_millis(300));
    interrupt(dwell);
    assert!(rows(&lab.report(&["threads"])).iter().any(|row| row["pid"] != server.0.id()));
    assert_eq!(lab.report(&["summary"])["best_changes"], serde_json::json!([]));
    let path = lab.report(&["path"]);
    assert_eq!(path["causes"][0]["idle"], true, "{path}");
    assert!(path["threads"].as_array().unwrap().iter().all(|row| row["pid"] == server.0.id()));
}
