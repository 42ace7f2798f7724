//! The public API, between threads and between real processes.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::ffi::CString;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use dwell_stream::{Error, Hub, Port, Shape};

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(20);
const CAPACITY: usize = 64 << 10;
const FIRST_LANE: u64 = 64 << 10;

fn hub(lanes: usize) -> Hub {
    Hub::create(Shape { lanes, capacity: CAPACITY, ..Shape::default() }).unwrap()
}

fn open(address: impl ToString) -> Port {
    Port::open(&CString::new(address.to_string()).unwrap()).unwrap()
}

fn contents(number: u32, max_length: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number.into());
    let most = if number.is_multiple_of(50) { max_length } else { 40 };
    (0..random.usize(..=most)).map(|_| random.u8(..)).collect()
}

/// Runs one test alone in a child process, where it finds `PEER` set.
fn peer(test: &str, value: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture", "-q"]).env("PEER", value).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines.filter_map(|line| Some(line.ok()?.strip_prefix("peer: ")?.to_owned())))
}

#[test]
fn messages_of_all_lengths_arrive_whole_and_in_order_with_few_wakes() {
    let hub = hub(1);
    let port = open(hub.address());
    let mut writer = port.writer().unwrap();
    let max_length = writer.max_length();
    assert_eq!(writer.send(0, &vec![0; max_length + 1], LONG), Err(Error::TooLarge));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            (0..20_000).for_each(|number| {
                writer.send(number, &contents(number, max_length), LONG).unwrap()
            });
            assert!(writer.wakes() < 2000, "{}", writer.wakes());
        });
        let (mut reader, mut buffer) = (hub.accept(LONG).unwrap(), vec![0; max_length]);
        for number in 0..20_000 {
            let message = reader.receive(LONG).unwrap();
            assert_eq!(message.tag(), number);
            assert_eq!(message.copy_to(&mut buffer), contents(number, max_length));
        }
        assert_eq!(reader.receive(LONG).err(), Some(Error::Closed));
    });
}

#[test]
fn a_reader_that_is_awake_is_not_woken_and_a_full_ring_times_out() {
    let hub = hub(1);
    assert_eq!(hub.accept(SHORT).err(), Some(Error::TimedOut));
    let port = open(hub.address());
    let mut writer = port.writer().unwrap();
    let mut reader = hub.accept(LONG).unwrap();
    assert_eq!(reader.receive(SHORT).err(), Some(Error::TimedOut));
    let sent = std::iter::from_fn(|| writer.send(0, &[0; 24], SHORT).ok()).count();
    writer.flush();
    assert_eq!((sent, writer.wakes()), (CAPACITY / 32, 0));

    assert_eq!(writer.reserve_or_drop(8, SHORT).err(), Some(Error::TimedOut));
    assert_eq!(writer.reserve_or_drop(8, Duration::MAX).err(), Some(Error::TimedOut));
    assert_eq!(reader.dropped(), 2);
    reader.read_while(|_| true).unwrap();
    assert!(writer.reserve_or_drop(8, SHORT).is_ok());
    assert_eq!(
        reader.receive(Duration::ZERO).err(),
        Some(Error::TimedOut),
        "a draft is no message"
    );

    drop(reader);
    let error = std::iter::repeat_with(|| writer.send(0, &[0; 24], LONG)).find_map(Result::err);
    assert_eq!(error, Some(Error::Closed));
}

#[test]
fn a_lane_is_used_again_only_once_both_ends_are_gone() {
    let hub = hub(2);
    let port = open(hub.address());
    let (mut first, _second) = (port.writer().unwrap(), port.writer().unwrap());
    assert_eq!((port.writer().err(), hub.refusals()), (Some(Error::NoLane), 1));
    first.send(1, b"old", LONG).unwrap();
    drop(first);
    assert_eq!(port.writer().err(), Some(Error::NoLane));
    drop([hub.accept(LONG).unwrap(), hub.accept(LONG).unwrap()]);
    let mut third = port.writer().unwrap();
    assert_eq!(port.writer().err(), Some(Error::NoLane));
    third.send(2, b"new", LONG).unwrap();
    assert_eq!(hub.accept(LONG).unwrap().receive(LONG).unwrap().tag(), 2);
}

#[test]
fn committed_messages_survive_sigkill() {
    if let Ok(address) = std::env::var("PEER") {
        let port = open(address);
        let mut writer = port.writer().unwrap();
        (0..100).for_each(|number| writer.send(number, b"kept", LONG).unwrap());
        writer.reserve(4, LONG).unwrap().write(0, b"torn");
        println!("peer: written");
        return std::thread::sleep(LONG);
    }
    let hub = hub(1);
    let (mut child, mut lines) =
        peer("committed_messages_survive_sigkill", &hub.address().to_string());
    lines.next().unwrap();
    child.kill().unwrap();
    let mut reader = hub.accept(LONG).unwrap();
    (0..100).for_each(|number| assert_eq!(reader.receive(LONG).unwrap().tag(), number));
    // The child is still a zombie.
    assert_eq!(reader.receive(LONG).err(), Some(Error::PeerDied));
    child.wait().unwrap();
}

#[test]
fn a_writer_notices_a_killed_reader() {
    if std::env::var("PEER").is_ok() {
        let hub = hub(1);
        println!("peer: {}", hub.address());
        return std::thread::sleep(LONG);
    }
    let (mut child, mut lines) = peer("a_writer_notices_a_killed_reader", "1");
    let port = open(lines.next().unwrap());
    let mut writer = port.writer().unwrap();
    child.kill().unwrap();
    let error = std::iter::repeat_with(|| writer.send(0, &[0; 100], LONG)).find_map(Result::err);
    assert_eq!(error, Some(Error::PeerDied));
    child.wait().unwrap();
}

#[test]
fn an_idle_reader_uses_no_cpu() {
    let cpu_nanos = || -> u64 {
        let totals = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        totals.split(' ').next().unwrap().parse().unwrap()
    };
    let hub = hub(1);
    let port = open(hub.address());
    let _writer = port.writer().unwrap();
    let (mut reader, before) = (hub.accept(LONG).unwrap(), cpu_nanos());
    assert_eq!(reader.receive(Duration::from_secs(1)).err(), Some(Error::TimedOut));
    assert!(cpu_nanos() - before < 100_000_000);
}

#[test]
fn scribbling_gives_errors_and_neither_a_crash_nor_a_hang() {
    let (mut corrupt_reads, mut corrupt_writes) = (0, 0);
    for seed in 0..300 {
        let (hub, mut random) = (hub(1), fastrand::Rng::with_seed(seed));
        let file = std::fs::File::options().write(true).open(hub.address().to_string()).unwrap();
        assert!(file.set_len(0).is_err());
        let port = open(hub.address());
        let (mut writer, mut reader) = (port.writer().unwrap(), hub.accept(LONG).unwrap());
        let start = Instant::now();
        for _ in 0..20 {
            for _ in 0..random.usize(..300) {
                let sent = writer.send(0, &[0xff; 200][..random.usize(..200)], Duration::ZERO);
                corrupt_writes += usize::from(sent == Err(Error::Corrupt));
            }
            let offset = match random.u8(..4) {
                0 => random.u64(..140) * 8,
                1 => FIRST_LANE + [0, 128, 144][random.usize(..3)],
                _ => 2 * FIRST_LANE + random.u64(..CAPACITY as u64 / 8) * 8,
            };
            let value = [random.u64(..), random.u64(..20_000), u64::MAX][random.usize(..3)];
            file.write_all_at(&value.to_ne_bytes(), offset).unwrap();
            let read = reader.read_while(|message| {
                assert_eq!(message.copy_to(&mut [0; CAPACITY / 4]).len(), message.len());
                true
            });
            corrupt_reads += usize::from(read == Err(Error::Corrupt));
            drop(hub.try_accept());
        }
        assert!(start.elapsed() < LONG);
    }
    assert!(corrupt_reads > 0 && corrupt_writes > 0);
}

#[test]
fn a_wrong_address_or_shape_is_refused() {
    let file = std::fs::File::open("/dev/null").unwrap();
    let address = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    assert_eq!(Port::open(&CString::new(address).unwrap()).err(), Some(Error::NotAHub));
    assert_eq!(Port::open(c"/nonexistent").err(), Some(Error::Os(2)));
    assert_eq!(
        Hub::create(Shape { capacity: 100_000, ..Shape::default() }).err(),
        Some(Error::BadShape)
    );
}
