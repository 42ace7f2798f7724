//! Each mode is a kind of finding. With a second argument, the fault is cured.

use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

const PAGE: usize = 4096;
const ROWS: usize = 512;

unsafe extern "C" {
    fn mmap(
        at: usize,
        size: usize,
        protection: i32,
        flags: i32,
        file: i32,
        offset: i64,
    ) -> *const u8;
    fn madvise(at: *const u8, size: usize, advice: i32) -> i32;
}

fn repeat(mut body: impl FnMut()) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(250) {
        body();
    }
}

#[inline(never)]
fn probe_pages(table: &[u8]) {
    for page in table.chunks(PAGE).rev() {
        (0..80_000).for_each(|step| _ = black_box(step));
        black_box(page[0]);
    }
}

fn cold_faults(is_cured: bool) {
    let file = std::fs::File::open("table.bin").unwrap();
    let size = file.metadata().unwrap().len() as usize;
    let [readable, private, random] = [1, 2, 1];
    if is_cured {
        std::io::copy(&mut &file, &mut std::io::sink()).unwrap();
    }
    // SAFETY: Nothing changes the file, and the mapping lasts until the process ends.
    probe_pages(unsafe {
        let table = mmap(0, size, readable, private, file.as_raw_fd(), 0);
        assert_eq!(madvise(table, size, random), 0);
        std::slice::from_raw_parts(table, size)
    });
}

/// The allocator maps a block this large by itself, and unmaps it when it is freed.
#[inline(never)]
fn render_tiles(is_cured: bool) {
    let fresh = || vec![0_u8; 40 << 20];
    let mut canvas = fresh();
    repeat(|| {
        canvas.iter_mut().step_by(PAGE).take(8).for_each(|pixel| *black_box(pixel) = 1);
        if !is_cured {
            canvas = fresh();
        }
    });
}

#[inline(never)]
fn sum_columns(matrix: &[u32], pitch: usize) -> u32 {
    (0..1024)
        .map(|column| {
            matrix[column..]
                .iter()
                .step_by(pitch)
                .fold(0_u32, |sum, cell| sum.rotate_left(1) ^ cell)
        })
        .fold(0, u32::wrapping_add)
}

#[inline(never)]
fn tokenize(text: &str, is_cured: bool) -> usize {
    match is_cured {
        true => text.as_bytes().chunks(4).map(|word| black_box(word).len()).sum(),
        false => text.as_bytes().chunks(4).map(|word| black_box(word.to_vec()).len()).sum(),
    }
}

#[inline(never)]
fn intern_name(number: u32, is_cured: bool) {
    let name = black_box(number.to_string().repeat(1000));
    (0..100_000).for_each(|step| _ = black_box(step));
    if !is_cured {
        black_box(name.leak());
    }
}

fn main() {
    let (mode, is_cured) =
        (std::env::args().nth(1).unwrap_or_default(), std::env::args().len() > 2);
    match mode.as_str() {
        "cold-faults" => cold_faults(is_cured),
        "fault-contention" => std::thread::scope(|scope| {
            (0..2).for_each(|_| _ = scope.spawn(|| render_tiles(is_cured)))
        }),
        "cache-aliasing" => {
            let pitch = if is_cured { 1024 + 16 } else { 1024 };
            let matrix = vec![1; ROWS * pitch];
            repeat(|| _ = black_box(sum_columns(&matrix, black_box(pitch))));
        }
        "allocation-churn" => {
            let text = "word".repeat(1000);
            repeat(|| _ = black_box(tokenize(&text, is_cured)));
        }
        _ => (0..5000).for_each(|number| intern_name(number, is_cured)),
    }
}
