//! Runs the protocol's own source through every interleaving and reordering that loom knows.
//!
//! Sleeps have no time-out here, so a lost wake-up is a deadlock, which loom reports.

#![allow(clippy::unwrap_used)]

#[path = "../src/protocol.rs"]
mod protocol;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::Arc;
use primitives::{AtomicU64, Futex};
use protocol::{Bell, Consumer, Producer, Ring, words_for};

mod primitives {
    use std::sync::atomic::Ordering::Relaxed;

    pub(crate) use loom::sync::atomic::{AtomicU64, fence};
    use loom::sync::{Condvar, Mutex};

    #[derive(Default)]
    pub(crate) struct Futex {
        word: loom::sync::atomic::AtomicU32,
        kernel: Mutex<()>,
        sleepers: Condvar,
    }

    impl std::ops::Deref for Futex {
        type Target = loom::sync::atomic::AtomicU32;
        fn deref(&self) -> &Self::Target {
            &self.word
        }
    }

    pub(crate) fn futex_wait(futex: &Futex, expected: u32, _: std::time::Duration) {
        let kernel = futex.kernel.lock().unwrap();
        // The kernel sees the latest value, which in loom only a read-modify-write is sure to.
        if futex.fetch_add(0, Relaxed) == expected {
            drop(futex.sleepers.wait(kernel));
        }
    }

    pub(crate) fn prefetch<const TO_WRITE: bool>(_: &AtomicU64) {}

    pub(crate) fn futex_wake(futex: &Futex) {
        let _kernel = futex.kernel.lock().unwrap();
        futex.sleepers.notify_all();
    }
}

#[derive(Default)]
struct Memory {
    head: AtomicU64,
    tail: AtomicU64,
    words: [AtomicU64; 8],
    bells: [Futex; 2],
}

impl Memory {
    fn ring(&self) -> Ring<'_> {
        let [consumer_bell, producer_bell] = self.bells.each_ref().map(Bell);
        Ring {
            head: &self.head,
            tail: &self.tail,
            words: &self.words,
            consumer_bell,
            producer_bell,
        }
    }
}

fn produce(ring: Ring<'_>, lengths: &[usize]) {
    let mut producer = Producer::new(ring);
    for (number, &length) in lengths.iter().enumerate() {
        let count = words_for(length);
        let room = loop {
            if let Some(room) = producer.reserve(count).unwrap() {
                break room;
            }
            producer.flush();
            ring.producer_bell.sleep_unless(Duration::MAX, || producer.has_room(count).unwrap());
        };
        room[1..].iter().for_each(|word| word.store(100 + number as u64, Relaxed));
        producer.commit(room, number as u32, length);
    }
    producer.flush();
}

fn consume(ring: Ring<'_>, lengths: &[usize]) {
    let mut consumer = Consumer::new(ring);
    for (number, &length) in lengths.iter().enumerate() {
        let entry = loop {
            if let Some(entry) = consumer.peek().unwrap() {
                break entry;
            }
            ring.consumer_bell.sleep_unless(Duration::MAX, || consumer.backlog().unwrap() > 0);
        };
        assert_eq!((entry.0, entry.1), (number as u32, length));
        assert!(entry.2.iter().all(|word| word.load(Relaxed) == 100 + number as u64));
        consumer.consume(entry);
    }
}

fn check(preemptions: Option<usize>, lengths: &'static [usize]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = preemptions;
    model.check(move || {
        let memory = Arc::new(Memory::default());
        let shared = Arc::clone(&memory);
        let producer = loom::thread::spawn(move || produce(shared.ring(), lengths));
        consume(memory.ring(), lengths);
        producer.join().unwrap();
    });
}

#[test]
fn a_flush_is_never_lost_and_a_message_never_torn() {
    check(None, &[0]);
    check(Some(3), &[8, 0]);
}

#[test]
fn a_full_ring_wakes_its_producer_and_wraps_with_a_skip() {
    check(Some(2), &[0, 8, 8, 8, 8]);
}
