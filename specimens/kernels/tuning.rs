//! Kernels that the blame model was developed on. `kernels.h` explains the comments.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

const WORDS: usize = 1 << 24;
const ROUND: u64 = 20_000;

struct Inputs {
    words: Vec<u64>,
    flips: Vec<bool>,
    counter: AtomicU64,
}

fn scramble(state: u64) -> u64 {
    state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407)
}

#[inline(never)]
fn gather(inputs: &Inputs, mut state: u64) -> u64 {
    let mut sum = 0;
    for _ in 0..ROUND {
        state = scramble(state);
        sum ^= inputs.words[(state >> 40) as usize]; // planted: xor
    }
    state ^ sum & 1
}

#[inline(never)]
fn swap(inputs: &Inputs, mut state: u64) -> u64 {
    while !state.is_multiple_of(ROUND) {
        state = scramble(state);
        state ^= inputs.counter.swap(state, Ordering::SeqCst) & 1; // planted: xchg
    }
    state + 1
}

#[inline(never)]
fn remainder(inputs: &Inputs, mut state: u64) -> u64 {
    for &word in &inputs.words[..ROUND as usize] {
        state = (state | 1 << 63) % (word | 1); // planted: div
    }
    state
}

#[rustfmt::skip]
#[inline(never)]
fn coin_toss(inputs: &Inputs, mut state: u64) -> u64 {
    for flip in &inputs.flips {
        if *flip { // planted: j
            state = black_box(state + 1);
        }
    }
    state
}

fn main() {
    let words = (0..WORDS as u64).map(|index| scramble(index) % WORDS as u64).collect();
    let states = std::iter::successors(Some(1), |&state| Some(scramble(state)));
    let flips = states.take(1 << 20).map(|state| state >> 63 == 1).collect();
    let (inputs, mut state) = (Inputs { words, flips, counter: AtomicU64::new(0) }, 1);
    for kernel in [gather, swap, remainder, coin_toss] {
        let start = Instant::now();
        while start.elapsed() < Duration::from_millis(150) {
            state = kernel(black_box(&inputs), state);
        }
    }
}
