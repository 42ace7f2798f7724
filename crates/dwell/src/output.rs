//! Where an export or a page is written.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};
use dwell_render::export::ExportError;
use dwell_render::terminal::numbers;

use crate::console;
use crate::destination::Destination;

/// Without a path it goes to standard output, unless that is a terminal and there is a `usual_name`.
pub(crate) fn write(
    path: Option<&Path>,
    usual_name: Option<&str>,
    inputs: &[&Path],
    fill: impl FnOnce(&mut dyn Write) -> Result<(), ExportError>,
) -> anyhow::Result<()> {
    let usual = usual_name.map(Path::new).filter(|_| path.is_none() && io::stdout().is_terminal());
    let Some(path) = path.filter(|&path| path != Path::new("-")).or(usual) else {
        let as_io = |error| {
            if let ExportError::Io(error) = error { error } else { io::Error::other(error) }
        };
        return Ok(console::to_stdout(|out| fill(out).map_err(as_io))?);
    };
    let cannot_write = || format!("cannot write {}", path.display());
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let is_input =
        identity(path).is_some() && inputs.iter().any(|input| identity(input) == identity(path));
    ensure!(!is_input, "{}: it is the recording itself", cannot_write());
    let (destination, file) = Destination::create(path).with_context(cannot_write)?;
    let mut out = BufWriter::new(file);
    fill(&mut out).with_context(cannot_write)?;
    out.flush().and_then(|()| destination.replace()).with_context(cannot_write)?;
    if usual.is_some() {
        say_written(path);
    }
    Ok(())
}

pub(crate) fn say_written(path: &Path) {
    let size = path.metadata().map_or(0, |file| file.len());
    console::say(&format!("wrote {} ({})", path.display(), numbers::bytes(size)));
}
