//! One metric's stacks, as a flat list or as a tree: `dwell report cpu`, and any layout or `--metric`.

use std::cell::LazyCell;
use std::cmp::Reverse;

use dwell_analysis::views::flat::{self, Grouping};
use dwell_analysis::views::tree::{self, TreeRow};
use dwell_analysis::{Function, StackTable};
use dwell_format::FrameKind;
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use super::calls::{self, CountedCalls};
use crate::wording::{notes, words};
use crate::{Error, Layout, Metric, Options, Report, Selection, Weight, keys};

/// A table of weighted stacks.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Stacks {
    /// What the stacks are weighed by, as `--metric` names it.
    pub metric: &'static str,
    /// What the weights' keys end in: `ns`, `bytes` or `count`.
    pub unit: &'static str,
    /// The weight of all stacks.
    #[serde(flatten, with = "keys::Total")]
    pub total: Weight,
    /// The heaviest first. A tree is depth first, with each node's heaviest child first.
    pub rows: Vec<StackRow>,
    /// For the `cpu` metric, the functions of `record --count-calls`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Vec<CountedCalls>")]
    pub calls: Option<Vec<CountedCalls>>,
    /// What people call the metric. Not in the JSON.
    #[serde(skip)]
    pub title: String,
    /// The shape of the rows. Not in the JSON.
    #[serde(skip)]
    pub layout: Layout,
    /// How many rows with any weight the options left out. Not in the JSON.
    #[serde(skip)]
    pub omitted_rows: usize,
    /// Whether the rows are ranked with their idle parts. Not in the JSON.
    #[serde(skip)]
    pub counts_idle: bool,
    /// Whether the rows are lines, and samples were moved to the line that is blamed. Not in the JSON.
    #[serde(skip)]
    pub blames_lines: bool,
}

/// A function, a line, a module or a node of a tree.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct StackRow {
    /// In a tree, how many nodes are above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "usize")]
    pub depth: Option<usize>,
    /// The function's name. A row of a module has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub function: Option<String>,
    /// In a flat list, for a function without a name: the nearest named caller in over half of its weight.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub named_caller: Option<String>,
    /// The file name of its executable or library. By module, a placeholder stands for itself.
    pub module: Option<String>,
    /// Whether it is the kernel's.
    pub kernel: bool,
    /// Only by line.
    #[serde(flatten)]
    pub source: Option<SourceLine>,
    /// The weight of the stacks that end here.
    #[serde(flatten, with = "keys::Own")]
    pub own: Weight,
    /// The weight of the stacks that pass through here, each counted once.
    #[serde(flatten, with = "keys::Inclusive")]
    pub inclusive: Weight,
}

/// A line of source code.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SourceLine {
    /// The source file, if there is debug info.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
}

impl Selection<'_> {
    /// The stacks of one metric.
    pub fn stacks(&self, metric: Metric, options: &Options) -> Result<Report<Stacks>, Error> {
        let view = match metric {
            Metric::CPU | Metric::WALL | Metric::EVENTS => "cpu",
            Metric::BLOCKED => "waits",
            Metric::PATH => "path",
            Metric::HELD => "locks",
            Metric::FAULTS => "faults",
            Metric::RESIDENT_BYTES => "memory",
            _ => "heap",
        };
        self.report(view, metric.0.needs(), |analysis| {
            let mut stacks = Stacks::of(metric, &metric.table(analysis)?, options)?;
            stacks.calls = (metric == Metric::CPU).then(|| calls::counted(analysis));
            Ok((stacks, notes::metric_warnings(metric.0, analysis)))
        })
    }
}

impl Stacks {
    pub(super) fn of(
        metric: Metric,
        table: &StackTable<'_>,
        options: &Options,
    ) -> Result<Self, Error> {
        let builder = RowBuilder { table, options, total: table.total() };
        let (rows, all) = match &options.layout {
            Layout::Functions => builder.flat(Grouping::Function),
            Layout::Lines => builder.flat(Grouping::Line),
            Layout::Modules => builder.flat(Grouping::Module),
            Layout::Tree => builder.tree(tree::top_down(table)),
            Layout::Callers(name) => {
                builder.tree(tree::callers(table, name).map_err(Error::no_match)?)
            }
        };
        Ok(Self {
            metric: metric.name(),
            unit: words::unit(table.unit),
            total: builder.weight(builder.total),
            omitted_rows: all - rows.len(),
            rows,
            calls: None,
            title: words::metric_title_in(metric.0, table.profile),
            layout: options.layout.clone(),
            counts_idle: !options.hides_idle,
            blames_lines: options.layout == Layout::Lines
                && table.unit == dwell_analysis::Unit::Nanoseconds
                && table.profile.corrects_skid(),
        })
    }
}

/// Picks the rows before it copies their names, since a tree can have millions.
struct RowBuilder<'a> {
    table: &'a StackTable<'a>,
    options: &'a Options,
    total: dwell_analysis::Weight,
}

impl RowBuilder<'_> {
    fn weight(&self, weight: dwell_analysis::Weight) -> Weight {
        let idle = (self.total.idle > 0).then_some(weight.idle);
        Weight { idle, ..Weight::new(weight.total, self.table.unit) }
    }

    fn rank(&self, weight: dwell_analysis::Weight) -> u64 {
        if self.options.hides_idle { weight.without_idle() } else { weight.total }
    }

    fn row(&self, function: &Function, weights: [dwell_analysis::Weight; 2]) -> StackRow {
        let [own, inclusive] = weights.map(|weight| self.weight(weight));
        StackRow {
            depth: None,
            function: Some(function.name.clone()),
            named_caller: None,
            module: function.module.clone(),
            kernel: function.is_kernel,
            source: None,
            own,
            inclusive,
        }
    }

    /// The rows that are kept, and how many there are in all.
    fn flat(&self, grouping: Grouping) -> (Vec<StackRow>, usize) {
        let mut rows = flat::rows(self.table, grouping);
        if !self.options.keeps_all() {
            rows.retain(|row| self.rank(row.inclusive) > 0);
            sort_by_key(&mut rows, |row| Reverse((self.rank(row.own), self.rank(row.inclusive))));
        }
        let callers = LazyCell::new(|| flat::named_callers(self.table));
        let kept = rows.iter().take(self.options.limit.unwrap_or(usize::MAX)).map(|flat| {
            let mut row = self.row(flat.function, [flat.own, flat.inclusive]);
            if flat.function.kind == FrameKind::Address && grouping != Grouping::Module {
                row.named_caller = callers.get(&*flat.function.name).map(|&name| name.to_owned());
            }
            match grouping {
                Grouping::Function => row,
                Grouping::Line => {
                    let file = flat.file.map(str::to_owned);
                    StackRow { source: Some(SourceLine { file, line: flat.line }), ..row }
                }
                Grouping::Module => {
                    StackRow { function: None, module: row.module.or(row.function), ..row }
                }
            }
        });
        (kept.collect(), rows.len())
    }

    fn tree(&self, mut rows: Vec<TreeRow<'_>>) -> (Vec<StackRow>, usize) {
        let mut threshold = 0;
        if !self.options.keeps_all() {
            rows.retain(|row| self.rank(row.inclusive) > 0);
            threshold = self.threshold(rows.iter().map(|row| self.rank(row.inclusive)).collect());
        }
        // Rows at the threshold get only the room that heavier ones leave.
        let heavier = rows.iter().filter(|row| self.rank(row.inclusive) > threshold).count();
        let mut room = 0..self.options.limit.unwrap_or(usize::MAX).saturating_sub(heavier);
        let kept = rows
            .iter()
            .filter(|row| {
                let weight = self.rank(row.inclusive);
                weight > threshold || weight == threshold && room.next().is_some()
            })
            .map(|row| StackRow {
                depth: Some(row.depth),
                ..self.row(row.function, [row.own, row.inclusive])
            });
        (kept.collect(), rows.len())
    }

    /// A parent weighs at least as much as its child, so a threshold keeps the tree connected.
    fn threshold(&self, mut weights: Vec<u64>) -> u64 {
        sort_by_key(&mut weights, |&weight| Reverse(weight));
        let whole = match self.options.layout {
            Layout::Callers(_) => weights.first().copied().unwrap_or(0),
            _ => self.rank(self.total),
        };
        let last_kept = self.options.limit.and_then(|limit| weights.get(limit.saturating_sub(1)));
        let smallest = whole as f64 * self.options.smallest_branch.unwrap_or(0.0);
        last_kept.copied().unwrap_or(0).max(smallest as u64)
    }
}
