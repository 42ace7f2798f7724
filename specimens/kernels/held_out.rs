//! Kernels that were written after the blame model, and that it was not adjusted to.

use std::hint::black_box;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::time::{Duration, Instant};

const SLOTS: usize = 1 << 25;

/// The slow load is a comparison, which the processor may fuse with its branch.
#[rustfmt::skip]
#[inline(never)]
fn probe_table(table: &[u32; SLOTS], mut key: u32) -> u32 {
    for _ in 0..black_box(20_000) {
        key = key.wrapping_mul(1664525).wrapping_add(1013904223);
        if table[(key >> 7) as usize] == key { // planted: cmp
            break;
        }
    }
    key
}

#[rustfmt::skip]
#[inline(never)]
fn claim_tickets(next: &AtomicU32, mut ticket: u32) -> u32 {
    for _ in 0..black_box(20_000) {
        ticket = match next.compare_exchange(ticket, ticket.wrapping_add(1), AcqRel, Relaxed) { // planted: lock cmpxchg
            Ok(old) => old.wrapping_add(1),
            Err(seen) => seen,
        };
    }
    ticket
}

fn repeat(kernel: impl Fn(u32) -> u32) {
    let (start, mut state) = (Instant::now(), 1);
    while start.elapsed() < Duration::from_millis(150) {
        state = kernel(black_box(state));
    }
}

fn main() {
    let table: Box<[u32; SLOTS]> = vec![7; SLOTS].try_into().unwrap();
    repeat(|key| probe_table(black_box(&table), key));
    let next = AtomicU32::new(0);
    repeat(|ticket| claim_tickets(black_box(&next), ticket));
}
