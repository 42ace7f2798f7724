//! The filters, which mean the same in every view.

use dwell_format::{Nanos, Span, StringId, ThreadId};
use regex::Regex;

use crate::profile::Profile;
use crate::timeline::{Charge, Slice};

const SUGGESTED_NAMES: usize = 8;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Names or ids. A thread must match one of each list that is not empty.
    pub processes: Vec<String>,
    pub threads: Vec<String>,
    pub from: Option<Nanos>,
    pub to: Option<Nanos>,
    /// Keeps the stacks in which some function matches.
    pub focus: Option<Regex>,
}

impl Filter {
    pub fn range(&self) -> Span {
        Span::new(self.from.unwrap_or_default(), self.to.unwrap_or(Nanos::MAX))
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
            && self.threads.is_empty()
            && self.range() == Span::ALL
            && self.focus.is_none()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("this recording has no times or threads, so only --focus can filter it")]
    NoTimelines,
    #[error("no {kind} has the name or id {wanted:?}; the names are {known}")]
    NoMatch { kind: &'static str, wanted: String, known: String },
    #[error("the range lies outside the recording, which lasts {:.3} s", .0.0 as f64 / 1e9)]
    EmptyRange(Nanos),
    #[error("no function matches --focus {0:?}")]
    NoFunction(String),
}

/// The process's and the thread's name, as folded stacks start with them.
pub(crate) type Names = (Option<StringId>, Option<StringId>);

/// A selected stretch of one thread under one name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    pub(crate) thread: ThreadId,
    pub(crate) span: Span,
    pub(crate) names: Names,
}

pub struct Selection<'a> {
    pub(crate) profile: &'a Profile,
    /// By thread, then by time.
    pub(crate) windows: Vec<Window>,
    pub(crate) range: Span,
    /// Whether it leaves out any thread, and whether it names single ones and not only processes.
    pub(crate) picks_threads: bool,
    pub(crate) names_threads: bool,
    pub(crate) is_whole: bool,
    /// Which functions, and which stacks, are in focus.
    focus: Option<(Vec<bool>, Vec<bool>)>,
}

impl<'a> Selection<'a> {
    pub fn new(profile: &'a Profile, filter: &Filter) -> Result<Self, FilterError> {
        let picks_threads = !(filter.processes.is_empty() && filter.threads.is_empty());
        let range = filter.range().within(Span::new(Nanos::ZERO, profile.end));
        if filter.range() != Span::ALL || picks_threads {
            if !profile.has_timelines() {
                return Err(FilterError::NoTimelines);
            } else if range.is_empty() {
                return Err(FilterError::EmptyRange(profile.end));
            }
        }
        let mut windows = Vec::new();
        for thread in &profile.threads {
            for (position, epoch) in thread.epochs.iter().enumerate() {
                let until = thread.epochs.get(position + 1).map_or(Nanos::MAX, |next| next.start);
                let span = Span::new(epoch.start, until).within(thread.life).within(range);
                windows.push(Window {
                    thread: thread.id,
                    span,
                    names: (epoch.process_name, epoch.thread_name),
                });
            }
        }
        let definitions = &profile.definitions;
        let process = |window: &Window| {
            (
                profile.name_or_unknown(window.names.0),
                definitions[definitions[window.thread].process].pid.0,
            )
        };
        let thread = |window: &Window| {
            (profile.name_or_unknown(window.names.1), definitions[window.thread].tid.0)
        };
        keep_matching(&mut windows, &filter.processes, "process", process)?;
        keep_matching(&mut windows, &filter.threads, "thread", thread)?;
        windows.retain(|window| !window.span.is_empty());

        let focus = filter.focus.as_ref().map(|pattern| {
            let functions: Vec<bool> = profile
                .symbols
                .functions()
                .iter()
                .map(|function| pattern.is_match(&function.name))
                .collect();
            let stacks = profile.symbols.stacks_through(&functions);
            if functions.contains(&true) {
                Ok((functions, stacks))
            } else {
                Err(FilterError::NoFunction(pattern.to_string()))
            }
        });
        Ok(Self {
            profile,
            windows,
            range,
            picks_threads,
            names_threads: !filter.threads.is_empty(),
            is_whole: filter.is_empty(),
            focus: focus.transpose()?,
        })
    }

    pub fn profile(&self) -> &'a Profile {
        self.profile
    }

    /// From the first selected moment to the last.
    pub fn extent(&self) -> Span {
        let spans = self.windows.iter().map(|window| window.span).filter(|_| self.picks_threads);
        spans.reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end))).unwrap_or(self.range)
    }

    pub(crate) fn is_in_focus(&self, charge: Charge) -> bool {
        self.focus.as_ref().is_none_or(|(functions, stacks)| match charge {
            Charge::Stack(stack) => stacks[stack.index()],
            Charge::Missing(_) => {
                self.profile.symbols.locations(charge).any(|location| functions[location.function])
            }
        })
    }

    pub(crate) fn slices(&self, mut visit: impl FnMut(&Window, Slice<'a>)) {
        for window in &self.windows {
            self.profile.slices(window.thread, window.span, |slice| {
                if self.is_in_focus(slice.charge) {
                    visit(window, slice);
                }
            });
        }
    }
}

/// The kernel keeps only the first 15 bytes of a name, so a longer one that starts with them matches too.
fn keep_matching<'a>(
    windows: &mut Vec<Window>,
    wanted: &[String],
    kind: &'static str,
    identify: impl Fn(&Window) -> (&'a str, u32),
) -> Result<(), FilterError> {
    let matches = |window: &Window, wanted: &String| {
        let (name, id) = identify(window);
        name == wanted || name.len() == 15 && wanted.starts_with(name) || wanted.parse() == Ok(id)
    };
    if let Some(missing) =
        wanted.iter().find(|wanted| !windows.iter().any(|window| matches(window, wanted)))
    {
        let names: std::collections::BTreeSet<&str> =
            windows.iter().map(|window| identify(window).0).collect();
        let more = (names.len() > SUGGESTED_NAMES).then_some("and more in `dwell report threads`");
        let known =
            names.into_iter().take(SUGGESTED_NAMES).chain(more).collect::<Vec<_>>().join(", ");
        return Err(FilterError::NoMatch { kind, wanted: missing.clone(), known });
    }
    windows
        .retain(|window| wanted.is_empty() || wanted.iter().any(|wanted| matches(window, wanted)));
    Ok(())
}
