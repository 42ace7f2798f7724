//! The views of `dwell report`. A new one is a file here and a line in `VIEWS`.

mod calls;
mod cpu;
mod faults;
pub(crate) mod findings;
mod heap;
mod imported;
mod io;
mod kinds;
mod limits;
mod locks;
mod memory;
mod next;
mod path;
mod phases;
mod processes;
mod requests;
mod stacks;
pub mod stalls;
pub(crate) mod summary;
mod syscalls;
mod tasks;
mod thread_time;
mod threads;
mod waits;
mod wakeups;
mod what_if;

use dwell_report::reports::what_if::WhatIf;
use dwell_report::{Layout, Metric, Options, Report, Selection};
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use crate::json_text;
use crate::shape::Shape;
use crate::terminal::{Screen, numbers};

pub use summary::after_recording;

pub const SUMMARY_VIEW: View = summary::VIEW;
pub const CPU_VIEW: View = cpu::VIEW;

pub const VIEWS: [View; 18] = [
    summary::VIEW,
    cpu::VIEW,
    waits::VIEW,
    path::VIEW,
    locks::VIEW,
    wakeups::VIEW,
    syscalls::VIEW,
    faults::VIEW,
    io::VIEW,
    heap::VIEW,
    memory::VIEW,
    phases::VIEW,
    processes::VIEW,
    stalls::VIEW,
    requests::VIEW,
    tasks::VIEW,
    threads::VIEW,
    findings::VIEW,
];

const NOTABLE_BORROWED_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct View {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether it can show a table of stacks, and so heeds `Request::layout` and `Request::metric`.
    pub has_stacks: bool,
    /// The schema of what it prints in place of a bare table of stacks.
    pub(crate) shape: Shape,
    /// Asks for its report, and hands that to `Request::show`.
    answer: fn(&Selection<'_>, &Request) -> Answer,
}

#[derive(Clone, Copy)]
pub enum Output {
    Text {
        width: usize,
    },
    Json,
    /// The text as data, for the page.
    Blocks,
}

/// What `dwell report` was asked for.
#[derive(Clone)]
pub struct Request {
    pub view: View,
    pub output: Output,
    /// Absent for the view's own overview.
    pub layout: Option<Layout>,
    /// Shows this metric's stacks in place of the view's own.
    pub metric: Option<Metric>,
    /// The most rows of a table in text, in place of the view's own choice. JSON has them all.
    pub limit: Option<usize>,
    pub shows_idle: bool,
    /// Whether the text has the notes on method that change nothing in what to believe.
    pub is_verbose: bool,
    /// For `cpu`: by the kind of instruction, in place of stacks.
    pub by_kind: bool,
    /// For `processes`: summed by program.
    pub by_program: bool,
    /// For `path`: the changes to predict.
    pub what_if: Vec<WhatIf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error(transparent)]
    Report(#[from] dwell_report::Error),
    #[error(transparent)]
    Json(#[from] std::io::Error),
}

type Answer = Result<String, ViewError>;

impl Request {
    pub fn new(view: View, output: Output) -> Self {
        let (layout, metric, limit, shows_idle, is_verbose, by_kind, by_program, what_if) =
            Default::default();
        Self {
            view,
            output,
            layout,
            metric,
            limit,
            shows_idle,
            is_verbose,
            by_kind,
            by_program,
            what_if,
        }
    }

    pub fn answer(&self, selection: &Selection<'_>) -> Result<String, ViewError> {
        match self.metric {
            Some(metric) => stacks::answer(metric, selection, self),
            None => (self.view.answer)(selection, self),
        }
    }

    fn is_json(&self) -> bool {
        matches!(self.output, Output::Json)
    }

    /// For a list that has `rows` rows in text, unless the user says otherwise.
    fn top(&self, rows: usize) -> Options {
        Options::new().limit(self.limit.unwrap_or(rows))
    }

    /// The report as JSON, or as text that ends with its warnings.
    fn show<T: Serialize>(
        &self,
        report: Report<T>,
        text: impl FnOnce(&T, &Self, &mut Screen),
    ) -> Answer {
        self.show_whole(report, |report, request, screen| {
            text(report, request, screen);
            screen.warnings(&report.warnings);
        })
    }

    /// For text that places the warnings itself.
    fn show_whole<T: Serialize>(
        &self,
        mut report: Report<T>,
        text: impl FnOnce(&Report<T>, &Self, &mut Screen),
    ) -> Answer {
        report.view = Some(self.view.name);
        let mut screen = match self.output {
            Output::Json => return Ok(json_text(&report)?),
            Output::Text { width } => Screen::new(width),
            Output::Blocks => Screen::for_page(),
        };
        text(&report, self, &mut screen);
        Ok(screen.into_text())
    }
}

fn say_what_is_borrowed(screen: &mut Screen, borrowed_ns: u64, whole_ns: u64) {
    if numbers::ratio(borrowed_ns, whole_ns) >= NOTABLE_BORROWED_SHARE {
        let time = numbers::nanos(borrowed_ns);
        screen.aside(&format!("The place of {time} of sleep is inferred from similar sleeps: it was too short to be seen, or its record was lost."));
    }
}

pub(crate) fn say_what_is_left_out(screen: &mut Screen, shown: usize, all: usize) {
    if all > shown {
        screen.aside(&format!(
            "{} not shown; --limit 0 shows all.",
            numbers::counted((all - shown) as u64, "more row", "more rows")
        ));
    }
}

/// The figures come from a file, so they can be of any size.
fn sum(amounts: impl IntoIterator<Item = u64>) -> u64 {
    amounts.into_iter().fold(0, u64::saturating_add)
}

/// In their order, which is the tree's. `measure` gives a row's length and its depth.
fn longest_with_ancestors<T>(
    rows: &[T],
    most: usize,
    measure: impl Fn(&T) -> (u64, usize),
) -> Vec<&T> {
    let mut longest = Vec::from_iter(0..rows.len());
    sort_by_key(&mut longest, |&at| std::cmp::Reverse(measure(&rows[at]).0));
    let mut is_shown = vec![false; rows.len()];
    longest.into_iter().take(most).for_each(|at| is_shown[at] = true);
    // Going backwards, a row's parent is the next one that is less deep.
    let mut wanted_above = 0;
    for (row, is_shown) in rows.iter().zip(&mut is_shown).rev() {
        let (_, depth) = measure(row);
        *is_shown |= depth < wanted_above;
        wanted_above = if *is_shown { depth } else { wanted_above };
    }
    rows.iter().zip(is_shown).filter_map(|(row, is_shown)| is_shown.then_some(row)).collect()
}
