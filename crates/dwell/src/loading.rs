//! Reads a recording into a profile.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, bail};
use dwell_analysis::{Filter, Loader, Profile};
use dwell_format::{Nanos, ReadError, Reader, Span};

use crate::arguments::Input;
use crate::console::Progress;

pub(crate) fn open(path: &Path) -> anyhow::Result<File> {
    match path.metadata() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            bail!("there is no such file; `dwell record -- COMMAND` makes a recording")
        }
        Ok(file) if !file.is_file() => bail!("it is not a regular file"),
        _ => Ok(File::open(path)?),
    }
}

/// Reads only the filter's range, and with `looks_ahead` also all that follows it.
pub(crate) fn load_input(
    input: &Input,
    filter: &Filter,
    looks_ahead: bool,
) -> anyhow::Result<Profile> {
    let range =
        if looks_ahead { Span::new(filter.range().start, Nanos::MAX) } else { filter.range() };
    let profile = open(&input.input).and_then(|file| match load(file, range, !input.no_inline) {
        Err(error @ ReadError::Foreign) => {
            bail!("{error}; if it holds folded stacks, `dwell import` converts it")
        }
        profile => Ok(profile?),
    });
    profile.with_context(|| format!("cannot read {}", input.input.display()))
}

pub(crate) fn load(
    source: impl Read + Seek + Send,
    range: Span,
    inlined: bool,
) -> Result<Profile, ReadError> {
    let progress = Progress::new("Reading");
    progress.advance(0.0);
    let (mut reader, recording) = Reader::open(source)?;
    let mut loader = Loader::new(&recording.definitions);
    reader.read_events(&recording.definitions, range, |events, share_done| {
        loader.add(events);
        progress.advance(share_done);
    })?;
    Ok(loader.finish(recording, range, inlined))
}
