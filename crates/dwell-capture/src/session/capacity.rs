//! For `cargo xtask bench capacity`: how many busy CPUs the recorder keeps up with at 1 kHz.
//!
//! Real samples of a program are played into one synthetic ring for each CPU, in real time.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use dwell_format::{Access, Nanos, Outcome, Pid, Reader, Setup, Span};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;
use rustix::process::{Signal, kill_process};

use super::archive::Archive;
use super::feed::{SharedDrain, Sources};
use super::output::Sink;
use super::{BATCHES_IN_FLIGHT, Listener};
use crate::observation::{Root, Task};
use crate::perf::drain::Drain;
use crate::perf::pmu;
use crate::perf::streams::{Plan, Stream};
use crate::stack_layouts::StackLayouts;
use crate::sys::ring::Feeder;
use crate::watch::{Memory, Watcher};
use crate::{census, sys};

/// What each CPU gets on a machine with 64, and the part of a stack that a sample then has room for.
const RING_BYTES: usize = 2 << 20;
const COPY_BYTES: usize = 32 << 10;
const SAMPLING_PERIOD: Nanos = Nanos::from_micros(400);
const SAMPLES: usize = 2000;
const MILLISECONDS: u64 = 4000;
/// A recorder that ends later than this was only getting by on its queues.
const LONGEST_LAG: Nanos = Nanos::from_millis(150);
/// No thread has a number this high.
const FIRST_TID: u32 = 1 << 23;
const TID_OFFSET: usize = 20;
const TIME_OFFSET: usize = 24;

struct Silent;

impl Listener for Silent {}

#[test]
#[ignore = "a measurement, of the command in CAPACITY_COMMAND"]
fn busy_cpus() {
    sys::memory::tune_allocator();
    let words = shell_words::split(&std::env::var("CAPACITY_COMMAND").unwrap()).unwrap();
    let mut child =
        Command::new(&words[0]).args(&words[1..]).stdout(Stdio::null()).spawn().unwrap();
    let cpus = pmu::online_cpus().unwrap();
    let plan = Plan {
        // Room for the smaller rings beside it, and not for a larger one.
        lockable_bytes: Some((2 * RING_BYTES * cpus.len()) as u64),
        cpus,
        period: Some(SAMPLING_PERIOD),
        ..Plan::default()
    };
    let (mut streams, mut samples) = (plan.open(Pid(child.id())).unwrap(), Vec::new());
    while samples.len() < SAMPLES {
        assert!(child.try_wait().unwrap().is_none(), "the command ended too soon");
        std::thread::sleep(Duration::from_millis(2));
        for (index, stream) in streams.iter_mut().enumerate() {
            let is_sample = |record: &[u8]| {
                record.starts_with(&PERF_RECORD_SAMPLE.to_ne_bytes()) && record.len() > COPY_BYTES
            };
            stream.take_samples(|record| {
                samples.extend(is_sample(record).then(|| (index, record.to_vec())))
            });
        }
    }
    // Its mappings are read from /proc.
    kill_process(rustix::process::Pid::from_child(&child), Signal::STOP).unwrap();
    let (index, first) = samples[0].clone();
    // All get the id of one CPU's event.
    let samples = Vec::from_iter(
        samples
            .into_iter()
            .map(|(_, record)| [&record[..8], &first[8..16], &record[16..]].concat()),
    );
    let mut best = (0, 0.0);
    for cpus in [16, 32, 48, 64, 96, 128, 192, 256] {
        let Some(whole) =
            (0..2).find_map(|_| play(&streams[index], &samples, Pid(child.id()), cpus))
        else {
            break;
        };
        best = (cpus, whole);
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    println!("CAPACITY {} {:.0}%", best.0, 100.0 * best.1);
}

/// The share of whole stacks, if every sample was written in time.
fn play(model: &Stream, samples: &[Vec<u8>], pid: Pid, cpus: usize) -> Option<f64> {
    let (rings, mut feeders): (Vec<_>, Vec<_>) = (0..cpus).map(|_| Feeder::new(RING_BYTES)).unzip();
    let layouts = Arc::new(StackLayouts::default());
    let mut drain = Drain::new(
        rings.into_iter().map(|ring| model.with_ring(ring)).collect(),
        Arc::clone(&layouts),
    );
    drain.insert(census::describe(Task::main_thread(pid)));
    let setup = Setup { access: Some(Access::User), period: SAMPLING_PERIOD, ..Setup::default() };
    let (drain, stop) = (SharedDrain::new(drain), &AtomicBool::new(false));
    let watcher = Watcher::new(
        Sources::new(&drain, None),
        Arc::clone(&layouts),
        &setup,
        true,
        Memory::new(Vec::new(), Vec::new()),
        false,
        None,
    )
    .unwrap();
    let archive = Archive::create(Sink::File(Vec::new()), setup, Vec::new(), false).unwrap();
    let (start, mut dropped) = (sys::now(), 0);
    let (root, outcome) = (
        OnceLock::from(Root { start, command: None }),
        OnceLock::from((Outcome::default(), Vec::new())),
    );
    let (batches, from_watcher) = mpsc::sync_channel(BATCHES_IN_FLIGHT);
    let file = std::thread::scope(|scope| {
        let archiver = scope.spawn(|| {
            archive.run((from_watcher, None), &root, layouts, &outcome, &Silent, || false)
        });
        scope.spawn(move || watcher.run(stop, &batches));
        for step in 0..MILLISECONDS {
            std::thread::sleep((start + Nanos::from_millis(step) - sys::now()).into());
            for (cpu, feeder) in feeders.iter_mut().enumerate() {
                let record = &samples[(step as usize + 37 * cpu) % samples.len()];
                let (body, filled) = record.split_last_chunk::<8>().unwrap();
                let written =
                    &body[..body.len() - COPY_BYTES + u64::from_ne_bytes(*filled) as usize];
                let (tid, time) =
                    ((FIRST_TID + cpu as u32).to_ne_bytes(), sys::now().0.to_ne_bytes());
                let parts =
                    [(0, written), (TID_OFFSET, &tid), (TIME_OFFSET, &time), (body.len(), filled)];
                dropped += usize::from(!feeder.push(record.len(), &parts));
            }
        }
        stop.store(true, Ordering::Release);
        archiver.join().unwrap().unwrap()
    });
    let lag = sys::now() - start - Nanos::from_millis(MILLISECONDS);
    let (mut reader, recording) = Reader::open(std::io::Cursor::new(file)).unwrap();
    let (definitions, mut endings) = (&recording.definitions, Vec::new());
    let note = |events: dwell_format::Events, _| {
        endings.extend(events.samples.iter().map(|sample| definitions[sample.stack].ending))
    };
    reader.read_events(definitions, Span::ALL, note).unwrap();
    assert_eq!(endings.len() + dropped, cpus * MILLISECONDS as usize);
    eprintln!("{cpus} CPUs: {dropped} samples dropped, and done {} ms late", lag.0 / 1_000_000);
    (dropped == 0 && lag < LONGEST_LAG).then(|| {
        endings.iter().filter(|ending| !ending.is_cut()).count() as f64 / endings.len() as f64
    })
}
