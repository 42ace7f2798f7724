//! Makes recordings of what other tools saved.

mod folded;
mod perf_data;

use std::fs::File;
use std::io::{self, Cursor, Read, Write};

pub use folded::FoldedError;
pub use perf_data::PerfDataError;

const MAGIC_SIZE: u64 = 8;
/// Each chunk of the recording has about this many rows.
const ROWS_PER_CHUNK: usize = 1 << 17;

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error(transparent)]
    Folded(#[from] FoldedError),
    #[error(transparent)]
    PerfData(#[from] PerfDataError),
    #[error("it is a dwell recording already")]
    Recording,
    #[error(transparent)]
    Input(#[from] io::Error),
    #[error("cannot write the recording: {0}")]
    Output(io::Error),
}

/// Tells the kind of file by its content. `input` may be a pipe. `progress` is told the share done, where that is known.
pub fn import<W: Write>(
    input: File,
    file_name: &str,
    out: W,
    progress: &dyn Fn(f64),
) -> Result<W, ImportError> {
    let mut magic = Vec::new();
    (&input).take(MAGIC_SIZE).read_to_end(&mut magic)?;
    if magic == dwell_format::MAGIC {
        Err(ImportError::Recording)
    } else if perf_data::MAGICS.iter().any(|known| magic == *known) {
        perf_data::import(&magic, input, file_name, out, progress)
    } else {
        let size = input.metadata()?.len();
        folded::import(Cursor::new(magic).chain(input), size, file_name, out)
    }
}
