//! Tells whether two files have the same bytes, without keeping them.

use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read};

use twox_hash::XxHash64;

/// SQLite's amalgamation has 9 MB.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

pub fn fingerprint(input: impl Read) -> io::Result<u64> {
    let (mut input, mut hasher) =
        (BufReader::with_capacity(64 << 10, input), XxHash64::with_seed(0));
    while let bytes @ [_, ..] = input.fill_buf()? {
        let size = bytes.len();
        hasher.write(bytes);
        input.consume(size);
    }
    Ok(hasher.finish())
}

/// The path comes from debug info, so it may name a device or a pipe. Files of `/proc` claim to be empty.
pub fn read_source(path: &std::path::Path) -> Option<Vec<u8>> {
    path.metadata()
        .ok()
        .filter(|file| file.is_file() && (1..=MAX_SOURCE_BYTES).contains(&file.len()))?;
    std::fs::read(path).ok()
}
