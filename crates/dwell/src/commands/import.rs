//! `dwell import`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::Args;
use dwell_capture::import::folded::{self, MAX_FILE_BYTES};
use dwell_render::terminal::numbers;

use crate::arguments::DEFAULT_RECORDING;
use crate::console;
use crate::destination::Destination;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Lines of `outermost;...;innermost WEIGHT`; - is standard input
    file: PathBuf,
    /// Where to write the recording; a file already there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_RECORDING)]
    output: PathBuf,
}

pub(crate) fn run(Arguments { file, output }: &Arguments) -> anyhow::Result<()> {
    let cannot_import = || format!("cannot import {}", file.display());
    let cannot_write = || format!("cannot write {}", output.display());
    let bytes = read(file).with_context(cannot_import)?;
    let (destination, out) = Destination::create(output).with_context(cannot_write)?;
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    folded::import(&bytes, &name, out).with_context(cannot_import)?;
    destination.commit().with_context(cannot_write)?;
    let output = output.to_string_lossy();
    console::say(&format!(
        "wrote {output}; see it with `dwell report -i {}`",
        shell_words::quote(&output)
    ));
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let too_large = || format!("it is larger than the limit of {}", numbers::bytes(MAX_FILE_BYTES));
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, too_large());
        Box::new(file)
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, too_large());
    Ok(bytes)
}
