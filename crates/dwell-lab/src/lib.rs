//! Experiments that change the conditions under which a program runs.
//!
//! This crate is internal to dwell: its API may change in any release.

pub mod bench;
pub mod cold;
#[allow(unsafe_code)]
mod mapping;
pub mod prefetch;
pub mod replay;
pub mod rounds;
pub mod statistics;

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// A path from a recording could name a pipe or a device, which must be neither waited for nor disturbed.
fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(rustix::fs::open(path, OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?
        .into())
}
