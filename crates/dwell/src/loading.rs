//! Reads a recording into a profile.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use anyhow::{Context, bail};
use dwell_analysis::{Filter, HeapLoader, Loader, Needs, Profile, Reading, Selection, findings};
use dwell_format::{Nanos, ReadError, Reader, Span};

use crate::arguments::{Filters, Input};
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

/// Reads as much as `needs` asks for, and hands the filters' selection to `show`.
pub(crate) fn with_selection(
    input: &Input,
    needs: Needs,
    show: impl FnOnce(&Selection<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    with_filtered(&input.input, &input.filters, needs, show)
}

pub(crate) fn with_filtered<T>(
    path: &Path,
    filters: &Filters,
    needs: Needs,
    show: impl FnOnce(&Selection<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let filter = filters.filter()?;
    let range = match needs {
        Needs::Range if filter.phases.is_empty() => filter.range(),
        Needs::Rest if filter.phases.is_empty() => Span::new(filter.range().start, Nanos::MAX),
        _ => Span::ALL,
    };
    let (mut reader, profile) = load_file(path, range, filters.reading())?;
    let mut selection = Selection::new(&profile, &filter)?;
    add_heap_calls(&mut reader, &mut selection, needs).with_context(|| cannot_read(path))?;
    show(&selection)
}

/// Only if they are needed.
pub(crate) fn add_heap_calls(
    reader: &mut Reader<File>,
    selection: &mut Selection<'_>,
    needs: Needs,
) -> Result<(), ReadError> {
    let profile = selection.profile();
    if needs == Needs::HeapCalls || needs == Needs::Findings && findings::has_growing_heap(profile)
    {
        let (progress, mut loader) =
            (Progress::new("Reading the heap"), HeapLoader::new(selection));
        reader.read_heap(profile.definitions(), |calls, share_done| {
            loader.add(&calls);
            progress.advance(share_done);
        })?;
        loader.finish();
    }
    Ok(())
}

pub(crate) fn with_whole<T>(
    path: &Path,
    take: impl FnOnce(&Selection<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    with_whole_under(path, &Filter::default(), Reading::COARSE, take)
}

pub(crate) fn with_whole_under<T>(
    path: &Path,
    filter: &Filter,
    reading: Reading,
    take: impl FnOnce(&Selection<'_>) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    take(&Selection::new(&load_file(path, Span::ALL, reading)?.1, filter)?)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

pub(crate) fn load_file(
    path: &Path,
    range: Span,
    reading: Reading,
) -> anyhow::Result<(Reader<File>, Profile)> {
    let loaded = open(path).and_then(|file| match load(file, range, reading) {
        Err(error @ ReadError::Foreign) => {
            bail!("{error}; if it holds folded stacks, `dwell import` converts it")
        }
        loaded => Ok(loaded?),
    });
    loaded.with_context(|| cannot_read(path))
}

pub(crate) fn load<R: Read + Seek + Send>(
    source: R,
    range: Span,
    reading: Reading,
) -> Result<(Reader<R>, Profile), ReadError> {
    let progress = Progress::new("Reading");
    progress.advance(0.0);
    let (mut reader, recording) = Reader::open(source)?;
    let mut loader = Loader::new(&recording.definitions);
    reader.read_events(&recording.definitions, range, |events, share_done| {
        loader.add(events);
        progress.advance(share_done);
    })?;
    Ok((reader, loader.finish(recording, range, reading)))
}
