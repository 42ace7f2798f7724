//! Stalls planted in real servers, beside what their clients and logs say.

use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::lab::{
    Background, Lab, User, assert_timed, assert_within, free_port, is_installed, number, rows,
    skip, text, wait_for_port, wait_until,
};
use crate::machine::{has_disk, skip_for_hardware};
use crate::node::lab_with_node;
use crate::running::{attach, interrupt, pause};
use crate::stalls::finding;

/// One that is asked to end, so that it ends its children.
struct Server(Background);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0.0), Signal::INT);
        let _ = self.0.0.wait();
    }
}

impl Server {
    fn start(mut command: Command, port: u16) -> Self {
        let server = Self(Background(command.stdout(Stdio::null()).spawn().unwrap()));
        wait_for_port(port);
        server
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }
}

fn command(lab: &Lab, line: &str) -> Command {
    let words = shell_words::split(line).unwrap();
    let mut command = lab.command(User::Ordinary, &words[0]);
    command.args(&words[1..]);
    command
}

fn record(lab: &Lab, line: &str, port: u16) -> Server {
    let mut dwell = lab.dwell(User::Ordinary, &["record", "-q", "--"]);
    dwell.args(shell_words::split(line).unwrap()).stderr(Stdio::null());
    Server::start(dwell, port)
}

fn get(port: u16, path: &str) -> u64 {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    io::copy(&mut stream, &mut io::sink()).unwrap()
}

fn output(lab: &Lab, line: &str) -> String {
    let output = command(lab, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", text(&output.stderr));
    text(&output.stdout)
}

fn in_background(lab: &Lab, line: &str) -> Background {
    Background(command(lab, line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn redis_stalls_in_keys_and_in_a_fork_as_its_slow_log_says() {
    let lab = Lab::new();
    if !lab.can_record_as(User::Ordinary) || !is_installed("redis-server") {
        return;
    }
    let port = free_port();
    let options = "--bind 127.0.0.1 --save '' --enable-debug-command local";
    let line = format!(
        "redis-server --port {port} {options} --slowlog-log-slower-than 1000 --slowlog-max-len 100000"
    );
    let server = Server::start(command(&lab, &line), port);
    let ask = |words: &str| output(&lab, &format!("redis-cli -h 127.0.0.1 -p {port} {words}"));
    ask("debug populate 1000000 key 400");
    let _load =
        in_background(&lab, &format!("redis-benchmark -h 127.0.0.1 -p {port} -t get -c 2 -l"));
    let dwell = attach(&lab, User::Ordinary, server.pid(), &[]);
    for words in ["keys none*", "keys none*", "keys none*", "bgsave", "ping"] {
        pause(300);
        ask(words);
    }
    interrupt(dwell);
    let log: Value = serde_json::from_str(&ask("--json slowlog get -1")).unwrap();
    ask("shutdown nosave");
    let logged = |name: &str| {
        let entries = log.as_array().unwrap().iter().rev().filter(|entry| entry[3][0] == name);
        Vec::from_iter(entries.map(|entry| 1e3 * number(&entry[2])))
    };
    let stalls = lab.report(&["stalls"]);
    let mut longest = Vec::from_iter(&rows(&stalls)[..3]);
    longest.sort_by_key(|stall| stall["start_ns"].as_u64());
    assert_eq!(logged("keys").len(), 3);
    for (stall, truth) in longest.into_iter().zip(logged("keys")) {
        assert_timed(stall["stack"].to_string().contains("keysCommand"), stall);
        assert_within(10.0, number(&stall["length_ns"]), truth, stall);
    }
    let fork = rows(&stalls).iter().find(|stall| stall["function"] == "fork");
    assert_timed(
        fork.is_some_and(|it| number(&it["length_ns"]) > 0.9 * logged("bgsave")[0]),
        &stalls,
    );
}

/// Returns the folder of PostgreSQL's programs, unless the test is skipped.
fn create_database(lab: &Lab) -> Option<String> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let Some(programs) = versions.map(|version| version.path().join("bin")).max() else {
        skip("PostgreSQL", "it is not installed; `cargo xtask test` installs it");
        return None;
    };
    lab.can_record_as(User::Ordinary).then_some(())?;
    output(lab, &format!("{}/initdb -N -U owner -A trust database", programs.display()));
    Some(programs.display().to_string())
}

#[test]
fn postgresql_s_idle_background_workers_are_no_stalls() {
    let lab = Lab::new();
    let (Some(programs), port) = (create_database(&lab), free_port()) else { return };
    let address = format!("-h 127.0.0.1 -p {port}");
    let server = record(&lab, &format!("{programs}/postgres -F -D database {address} -k ''"), port);
    let query = format!("{programs}/psql {address} -U owner -c 'select 1' postgres");
    let answers = || command(&lab, &query).output().unwrap().status.success();
    wait_until("the database", answers);
    pause(500);
    (0..30).for_each(|_| assert!(answers()));
    drop(server);
    let stalls = lab.report(&["stalls", "--limit", "0"]);
    assert!(stalls["loops"].as_array().unwrap().iter().any(|it| number(&it["threads"]) >= 20.0));
    let is_in_worker = |stall: &&Value| {
        ["Launcher", "WalWriter"].iter().any(|name| stall["stack"].to_string().contains(name))
    };
    let mut waits = rows(&stalls).iter().filter(is_in_worker).filter(|it| it["cause"] == "poll");
    assert_eq!(waits.next(), None);
}

#[test]
fn postgresql_s_waiters_lead_to_the_holder_of_a_table_s_lock() {
    let lab = Lab::new();
    let (Some(programs), port) = (create_database(&lab), free_port()) else { return };
    let client = |name: &str| format!("{programs}/{name} -h 127.0.0.1 -p {port} -U owner postgres");
    // Without root, a writer whose timer ends just as the lock is released leaves the waker unknown.
    let quiet = "-c bgwriter_delay=10s -c wal_writer_delay=10s -c autovacuum=off";
    let line = format!("{programs}/postgres -F -D database -h 127.0.0.1 -p {port} -k '' {quiet}");
    let server = Server::start(command(&lab, &line), port);
    let is_up = || command(&lab, &(client("pgbench") + " -iq")).output().unwrap().status.success();
    wait_until("the database", is_up);
    let _load = in_background(&lab, &(client("pgbench") + " -nS -c3 -R600 -T60"));
    pause(300);
    let dwell = attach(&lab, User::Ordinary, server.pid(), &["--children"]);
    pause(500);
    let steps = "-c 'select pg_backend_pid()' -c begin -c 'lock table pgbench_accounts' \
                 -c '\\! sleep 0.3' -c commit";
    let began = Instant::now();
    let holder: u64 =
        output(&lab, &format!("{} -qAt {steps}", client("psql"))).trim().parse().unwrap();
    let held_at_most = began.elapsed().as_nanos() as f64;
    pause(300);
    interrupt(dwell);
    let stalls = lab.report(&["stalls"]);
    let waiters = rows(&stalls).iter().filter(|it| it["stack"].to_string().contains("ProcSleep"));
    assert_timed(waiters.clone().count() == 3, &stalls);
    for waiter in waiters.clone() {
        let (length, awaited) = (number(&waiter["length_ns"]), &waiter["waited_for"]["pid"]);
        assert_timed((2e8..1.1 * held_at_most).contains(&length), waiter);
        // Without root, a waiter that is already awake can fit as a later one's waker just as well.
        let is_unclear = awaited.is_null() || waiters.clone().any(|other| other["pid"] == *awaited);
        assert_timed(*awaited == holder || is_unclear, waiter);
    }
    assert_timed(waiters.clone().any(|waiter| waiter["waited_for"]["pid"] == holder), &stalls);
    assert!(stalls["loops"][0]["stack"].to_string().contains("secure_read"), "{stalls}");
}

const NGINX: &str = "daemon off; pid nginx.pid; worker_processes 1; events {}
http {
    access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server { listen 127.0.0.1:PORT; root .; directio 1m; output_buffers 1 128k; }
}";

#[test]
fn nginx_s_worker_is_blocked_by_a_read_of_a_cold_file() {
    let lab = Lab::new();
    if !lab.can_record_as(User::Ordinary)
        || !is_installed("/usr/sbin/nginx")
        || !has_disk(&lab.path(""))
    {
        return;
    }
    let port = free_port();
    fs::write(lab.path("nginx.conf"), NGINX.replace("PORT", &port.to_string())).unwrap();
    output(&lab, "dd if=/dev/urandom of=cold.bin bs=1M count=64 conv=fsync");
    let server =
        Server::start(command(&lab, "/usr/sbin/nginx -p . -e /dev/null -c nginx.conf"), port);
    get(port, "/nginx.conf");
    assert!(interrupt(attach(&lab, User::Ordinary, server.pid(), &[])).contains("--children"));
    let dwell = attach(&lab, User::Ordinary, server.pid(), &["--children"]);
    for _ in 0..20 {
        pause(10);
        get(port, "/nginx.conf");
    }
    let began = Instant::now();
    (0..4).for_each(|_| assert!(get(port, "/cold.bin") > 64 << 20));
    let downloads = began.elapsed().as_nanos() as f64;
    interrupt(dwell);
    if lab.folded("blocked").through(&["ngx_read_file"]) < 4e7 {
        return skip_for_hardware("a blocking read", "reads hardly wait in the temporary folder");
    }
    let findings = lab.report(&["findings"]);
    let found = finding(&findings, "blocked-event-loop", "ngx_read_file");
    let found = found.unwrap_or_else(|| panic!("{findings}"));
    assert!(
        found["evidence"].to_string().contains("cold.bin") && number(&found["cost_ns"]) < downloads
    );
}

const CLUSTER: &str = "const cluster = require('cluster');
const reply = (request, response) => response.end('done');
if (cluster.isPrimary) cluster.fork();
else require('http').createServer(reply).listen(Number(process.argv[2]), '127.0.0.1');";

#[test]
fn a_node_cluster_is_a_server_though_it_polls_before_it_listens() {
    let Some(lab) = lab_with_node().filter(|lab| lab.can_record_as(User::Ordinary)) else { return };
    fs::write(lab.path("cluster.js"), CLUSTER).unwrap();
    let port = free_port();
    let server = record(&lab, &format!("./node cluster.js {port}"), port);
    for _ in 0..60 {
        pause(25);
        get(port, "/");
    }
    drop(server);
    let stalls = lab.report(&["summary"])["service"].take();
    assert!(stalls["loops"].to_string().contains("uv__io_poll"), "{stalls}");
}
