//! Loads ranges of files into the page cache, in order and several at a time.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use rustix::fs::Advice;

use crate::{mapping, open_regular};

const WORKERS: usize = 12;
/// The size of a huge page. Loading one costs the kernel, and then the program's faults, far less than its pages do.
const BLOCK_BYTES: u64 = 2 << 20;
/// A block is loaded whole if the plan has this many eighths of it.
const DENSE_EIGHTHS: u64 = 7;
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

/// The ranges of one file that start in one block.
struct Piece<'a> {
    path: &'a Path,
    block: u64,
    ranges: Vec<Range<u64>>,
}

/// Returns how many of the ranges' bytes it loaded, once they are all in the cache or `stop` is set.
pub fn load(ranges: &[(&Path, Range<u64>)], stop: &AtomicBool) -> u64 {
    let (pieces, next, loaded) = (pieces(ranges), AtomicUsize::new(0), AtomicU64::new(0));
    let work = || {
        while let Some(piece) =
            pieces.get(next.fetch_add(1, Relaxed)).filter(|_| !stop.load(Relaxed))
        {
            loaded.fetch_add(piece.load().unwrap_or(0), Relaxed);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..WORKERS.min(pieces.len()) {
            let _ = std::thread::Builder::new().name("prefetch".into()).spawn_scoped(scope, work);
        }
        work();
    });
    loaded.into_inner()
}

/// In the order of their first ranges. Only a dense block brings its later ranges forward.
fn pieces<'a>(ranges: &[(&'a Path, Range<u64>)]) -> Vec<Piece<'a>> {
    let mut planned: HashMap<(&Path, u64), u64> = HashMap::new();
    ranges.iter().for_each(|(path, range)| {
        *planned.entry((path, range.start / BLOCK_BYTES)).or_default() += range.end - range.start
    });
    let (mut pieces, mut positions) = (Vec::<Piece<'a>>::new(), HashMap::new());
    for &(path, ref range) in ranges {
        let block = range.start / BLOCK_BYTES;
        let may_be_dense = planned[&(path, block)] >= BLOCK_BYTES / 4;
        let position = if may_be_dense {
            *positions.entry((path, block)).or_insert(pieces.len())
        } else {
            pieces.len()
        };
        if position == pieces.len() {
            pieces.push(Piece { path, block, ranges: Vec::new() });
        }
        pieces[position].ranges.push(range.clone());
    }
    pieces
}

impl Piece<'_> {
    fn load(&self) -> io::Result<u64> {
        let file = open_regular(self.path)?;
        let block =
            self.block * BLOCK_BYTES..file.metadata()?.len().min((self.block + 1) * BLOCK_BYTES);
        let planned = self.ranges.iter().map(|range| range.end - range.start).sum();
        if !block.is_empty() && planned >= (block.end - block.start) / 8 * DENSE_EIGHTHS {
            // The requests below do the work where the kernel has no huge pages.
            let _ = mapping::load_block(&file, &block);
        }
        // Otherwise the reads below could start read-ahead of their own.
        rustix::fs::fadvise(&file, 0, None, Advice::Random)?;
        for range in &self.ranges {
            for start in range.clone().step_by(REQUEST_BYTES as usize) {
                rustix::fs::fadvise(
                    &file,
                    start,
                    NonZeroU64::new(REQUEST_BYTES.min(range.end - start)),
                    Advice::WillNeed,
                )?;
            }
        }
        self.ranges
            .iter()
            .try_for_each(|range| file.read_at(&mut [0], range.end.saturating_sub(1)).map(drop))?;
        Ok(planned)
    }
}
