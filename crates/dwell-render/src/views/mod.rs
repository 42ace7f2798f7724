//! The views of `dwell report`. A new one is a file here and a line in `VIEWS`.

mod cpu;
mod locks;
mod path;
mod stacks;
mod summary;
mod syscalls;
mod threads;
mod waits;
mod wakeups;

use dwell_analysis::views::flat::Grouping;
use dwell_analysis::views::quality::Quality;
use dwell_analysis::views::tree::LookupError;
use dwell_analysis::{NoSuchData, Selection};
use dwell_format::Nanos;
use serde_json::{Value, json};

use crate::terminal::{Screen, numbers};
use crate::{json, notes};

pub const VIEWS: [View; 8] = [
    summary::VIEW,
    cpu::VIEW,
    waits::VIEW,
    path::VIEW,
    locks::VIEW,
    wakeups::VIEW,
    syscalls::VIEW,
    threads::VIEW,
];

const NOTABLE_BORROWED_SHARE: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct View {
    pub name: &'static str,
    pub about: &'static str,
    /// Whether what it says of a range depends on what happened after it.
    pub looks_ahead: bool,
    /// Whether it shows a table of stacks, and so heeds `Options::layout`.
    pub has_stacks: bool,
    text: fn(&Selection<'_>, &Options, &mut Screen) -> Result<(), ViewError>,
    json: fn(&Selection<'_>, &Options) -> Result<Value, ViewError>,
}

#[derive(Clone, Debug)]
pub enum Layout {
    Flat(Grouping),
    Tree,
    Callers(String),
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Absent for the view's own overview.
    pub layout: Option<Layout>,
    /// The most rows of a table in text, in place of the view's own choice. JSON has them all.
    pub limit: Option<usize>,
    pub shows_idle: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error(transparent)]
    NoSuchData(#[from] NoSuchData),
    #[error(transparent)]
    Lookup(#[from] LookupError),
}

impl View {
    pub fn text(
        &self,
        selection: &Selection<'_>,
        options: &Options,
        width: usize,
    ) -> Result<String, ViewError> {
        let mut screen = Screen::new(width);
        (self.text)(selection, options, &mut screen)?;
        notes::warnings(selection.profile(), &Quality::at_a_glance(selection))
            .iter()
            .for_each(|warning| screen.warning(warning));
        Ok(screen.into_text())
    }

    pub fn json(&self, selection: &Selection<'_>, options: &Options) -> Result<Value, ViewError> {
        let warnings = notes::warnings(selection.profile(), &Quality::at_a_glance(selection));
        Ok(json::document(json::merge([
            json!({ "view": self.name }),
            (self.json)(selection, options)?,
            json!({ "warnings": warnings }),
        ])))
    }
}

fn say_what_is_borrowed(screen: &mut Screen, borrowed: Nanos, whole: Nanos) {
    if borrowed.share_of(whole) >= NOTABLE_BORROWED_SHARE {
        let time = numbers::duration(borrowed);
        screen.aside(&format!("{time} of sleeps were too short to be seen, and are inferred from seen ones of like length."));
    }
}

fn say_what_is_left_out(screen: &mut Screen, shown: usize, all: usize) {
    if all > shown {
        screen.aside(&format!(
            "{} not shown; --limit 0 shows all.",
            numbers::counted((all - shown) as u64, "more row", "more rows")
        ));
    }
}
