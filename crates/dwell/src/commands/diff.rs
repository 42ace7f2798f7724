//! `dwell diff`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use dwell_analysis::compare::Breakdown;
use dwell_analysis::compare::difference::Difference;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::{Metric, Needs};

use crate::arguments::{Filters, Limit, metric_parser};
use crate::{console, loading};

#[derive(Args)]
pub(crate) struct Arguments {
    /// The earlier recording, such as dwell.rec.old
    before: PathBuf,
    after: PathBuf,
    /// What to compare; path is the elapsed time
    #[arg(long, default_value = "cpu", value_parser = metric_parser())]
    metric: Metric,
    #[command(flatten)]
    limit: Limit,
    /// Print JSON, with every row
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

pub(crate) fn run(
    Arguments { before, after, metric, limit, json, filters }: Arguments,
) -> anyhow::Result<()> {
    let mut warnings = Vec::new();
    let mut read = |path: &Path| {
        let breakdown =
            loading::with_filtered(path, &filters, metric.needs().max(Needs::Whole), |selection| {
                let own =
                    dwell_render::warnings(selection.profile(), &Quality::at_a_glance(selection));
                let own = own.into_iter().chain(dwell_render::metric_warnings(metric, selection));
                warnings.extend(own.map(|warning| format!("{}: {warning}", path.display())));
                Ok((Breakdown::of(metric, selection)?, selection.profile().setup().access))
            });
        breakdown.with_context(|| format!("cannot compare {}", path.display()))
    };
    let ((before, first_access), (after, second_access)) = (read(&before)?, read(&after)?);
    if first_access != second_access {
        warnings.push("The two were recorded at different access levels, so the kernel's time is under different names.".to_owned());
    }
    let difference = Difference::new(vec![before], vec![after])?;
    if json {
        Ok(console::print_json(&dwell_render::diff::json(metric, &difference, &warnings))?)
    } else {
        Ok(console::print(&dwell_render::diff::text(
            metric,
            &difference,
            limit.rows(),
            &warnings,
            console::width_of(io::stdout()),
        ))?)
    }
}
