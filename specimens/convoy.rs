//! A convoy on one of Rust's standard locks, which store no owner.

use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

static TABLE: Mutex<u64> = Mutex::new(0);
static INDEX: RwLock<u64> = RwLock::new(0);

#[inline(always)]
fn spin(millis: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(millis) {
        (0..20_000).for_each(|round| _ = std::hint::black_box(round));
    }
}

#[inline(never)]
fn guilty(value: &mut u64) {
    spin(8);
    *value += 1;
}

#[inline(never)]
fn innocent() {
    spin(1);
}

fn main() {
    let uses_rwlock = std::env::args().any(|argument| argument == "rwlock");
    let work = || {
        for _ in 0..25 {
            match uses_rwlock {
                true => INDEX.write().into_iter().for_each(|mut value| guilty(&mut value)),
                false => TABLE.lock().into_iter().for_each(|mut value| guilty(&mut value)),
            }
            innocent();
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(work)));
}
