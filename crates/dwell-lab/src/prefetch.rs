//! Loads ranges of files into the page cache, in order and several at a time.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use rustix::fs::Advice;

use crate::open_regular;

const WORKERS: usize = 4;
/// A worker asks for this many ranges before it waits for the first of them.
const RANGES_PER_TURN: usize = 16;
/// The kernel cuts a larger request to the device's read-ahead size, which is never smaller by default.
const REQUEST_BYTES: u64 = 128 << 10;

/// Why a recording's ranges do not apply to the file that has its path now, if they do not.
pub fn why_unfit(path: &Path, size: u64, modified_unix_nanos: i64) -> Option<String> {
    let modified = |file: &std::fs::Metadata| {
        file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
    };
    match open_regular(path).and_then(|file| file.metadata()) {
        Ok(file) if (file.len(), modified(&file)) == (size, modified_unix_nanos) => None,
        Ok(_) => Some("it has changed since the recording".into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Some("it is gone".into()),
        Err(error) => Some(error.to_string()),
    }
}

/// Returns the bytes that it loaded, once they are all in the cache or `stop` is set.
pub fn load(ranges: &[(&Path, Range<u64>)], stop: &AtomicBool) -> u64 {
    let (next, loaded) = (AtomicUsize::new(0), AtomicU64::new(0));
    let work = || {
        while let Some(turn) = ranges
            .chunks(RANGES_PER_TURN)
            .nth(next.fetch_add(1, Relaxed))
            .filter(|_| !stop.load(Relaxed))
        {
            loaded.fetch_add(load_together(turn), Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..WORKERS {
            let _ = std::thread::Builder::new().name("prefetch".into()).spawn_scoped(scope, work);
        }
        work();
    });
    loaded.into_inner()
}

fn load_together(ranges: &[(&Path, Range<u64>)]) -> u64 {
    let requested: Vec<(File, _)> = ranges
        .chunk_by(|a, b| a.0 == b.0)
        .filter_map(|of_file| {
            let file = open_regular(of_file[0].0).ok()?;
            // Otherwise the reads below could start read-ahead of their own.
            rustix::fs::fadvise(&file, 0, None, Advice::Random).ok()?;
            for (_, range) in of_file {
                for start in range.clone().step_by(REQUEST_BYTES as usize) {
                    rustix::fs::fadvise(
                        &file,
                        start,
                        NonZeroU64::new(REQUEST_BYTES.min(range.end - start)),
                        Advice::WillNeed,
                    )
                    .ok()?;
                }
            }
            Some((file, of_file))
        })
        .collect();
    let arrived = requested.iter().flat_map(|(file, of_file)| {
        of_file
            .iter()
            .filter(|(_, range)| file.read_at(&mut [0], range.end.saturating_sub(1)).is_ok())
    });
    arrived.map(|(_, range)| range.end - range.start).sum()
}
