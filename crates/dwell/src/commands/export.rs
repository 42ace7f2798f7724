//! `dwell export`.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use dwell_analysis::views::quality::Quality;
use dwell_analysis::{Metric, Selection};
use dwell_render::export::folded;

use crate::arguments::{Input, metric_parser};
use crate::{console, loading};

#[derive(Args)]
pub(crate) struct Arguments {
    #[arg(long)]
    format: Format,
    /// What the stacks are weighted by
    #[arg(long, default_value = "cpu", value_parser = metric_parser())]
    metric: Metric,
    /// Write to this file and not to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Start each stack at its outermost frame, without the process and the thread
    #[arg(long)]
    no_threads: bool,
    #[command(flatten)]
    input: Input,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// One line for each stack, as flame graph tools read it
    Folded,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    loading::with_selection(&arguments.input, arguments.metric.needs(), |selection| {
        export(selection, &arguments)
    })
}

fn export(
    selection: &Selection<'_>,
    Arguments { format, metric, output, no_threads, input }: &Arguments,
) -> anyhow::Result<()> {
    let table = metric.table(selection)?;
    let write = |out: &mut dyn Write| match format {
        Format::Folded => folded::write(&table, !no_threads, out),
    };
    match output.as_deref().filter(|&path| path != Path::new("-")) {
        None => console::to_stdout(write)?,
        Some(path) => {
            let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
            ensure!(
                identity(path) != identity(&input.input),
                "cannot write {}: it is the recording itself",
                path.display()
            );
            let written = File::create(path)
                .map(BufWriter::new)
                .and_then(|mut out| write(&mut out).and_then(|()| out.flush()));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    // The format has no place for them.
    let general = dwell_render::warnings(selection.profile(), &Quality::at_a_glance(selection));
    dwell_render::metric_warnings(*metric, selection)
        .iter()
        .chain(&general)
        .for_each(|warning| console::say(warning));
    Ok(())
}
