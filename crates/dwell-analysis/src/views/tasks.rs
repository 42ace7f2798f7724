//! Async tasks: by their spans where a program marks those, and by their futures from the stacks alone.

use std::cmp::Reverse;

use dwell_format::{Mark, MarkKind, Nanos, ProcessId, Span, StringId, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by;

use crate::no_such_data::NoSuchData;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::Activity;

/// Spans that are entered deeper than this say nothing of where a task waits.
const MAX_DEPTH: usize = 64;

#[derive(Debug, Default)]
pub struct SpanRow {
    pub name: String,
    pub count: usize,
    pub running: Nanos,
    /// The part of that in which its thread slept.
    pub blocked: Nanos,
    pub longest_poll: Nanos,
    /// The spans that it waited in, each from the task's own inwards, the longest first. None is before its first poll.
    pub awaits: Vec<(Vec<String>, Nanos)>,
}

pub struct FutureRow {
    pub function: String,
    pub running: Nanos,
    pub blocked: Nanos,
}

struct Open {
    name: StringId,
    /// Since its creation or its last poll.
    since: Nanos,
    /// The spans that it waits in.
    awaits: Vec<StringId>,
    is_counted: bool,
}

/// One thread's present poll.
#[derive(Default)]
struct Poll {
    start: Nanos,
    entered: Vec<i64>,
    /// The spans that were entered as the last inner one was left.
    deepest: Vec<i64>,
    is_descending: bool,
}

#[derive(Default)]
struct Sums {
    row: SpanRow,
    awaits: FxHashMap<Vec<StringId>, Nanos>,
}

struct Accumulator<'s, 'a> {
    selection: &'s Selection<'a>,
    open: FxHashMap<(ProcessId, i64), Open>,
    polls: FxHashMap<ThreadId, Poll>,
    sums: FxHashMap<StringId, Sums>,
}

impl Accumulator<'_, '_> {
    fn read(&mut self, &Mark { time, thread, kind, name, value, .. }: &Mark) -> Option<()> {
        let (selection, own) = (self.selection, self.selection.profile.thread(thread));
        let (key, poll) = ((own.process, value), self.polls.entry(thread).or_default());
        match kind {
            MarkKind::BeginRequest => {
                self.open.insert(
                    key,
                    Open { name: name?, since: time, awaits: Vec::new(), is_counted: false },
                );
            }
            MarkKind::EndRequest => _ = self.open.remove(&key),
            MarkKind::EnterRequest if poll.entered.len() < MAX_DEPTH => {
                if poll.entered.is_empty() {
                    (poll.start, poll.deepest) = (time, Vec::new());
                }
                poll.entered.push(value);
                poll.is_descending = true;
            }
            MarkKind::ExitRequest => {
                let depth = poll.entered.iter().rposition(|&it| it == value)?;
                if std::mem::take(&mut poll.is_descending) {
                    poll.deepest.clone_from(&poll.entered);
                }
                poll.entered.truncate(depth);
                let still_open =
                    poll.deepest.iter().map_while(|&it| self.open.get(&(own.process, it)));
                let awaits = (depth == 0).then(|| Vec::from_iter(still_open.map(|it| it.name)))?;
                let task = self.open.get_mut(&key)?;
                let [waited, polled] =
                    [Span::new(task.since, poll.start), Span::new(poll.start, time)];
                let awaited = std::mem::replace(&mut task.awaits, awaits);
                task.since = time;
                selection.overlaps(thread, waited.around(polled)).then_some(())?;
                let [waited, polled] = [waited, polled].map(|it| it.within(selection.extent()));
                let Sums { row, awaits } = self.sums.entry(task.name).or_default();
                row.count += usize::from(!std::mem::replace(&mut task.is_counted, true));
                row.running += polled.length();
                row.blocked += polled.length() - own.awake_in(polled);
                row.longest_poll = row.longest_poll.max(polled.length());
                *awaits.entry(awaited).or_default() += waited.length();
            }
            _ => {}
        }
        Some(())
    }
}

/// A task is a span that is entered inside no other. The one with the most time is first.
pub fn by_span(selection: &Selection<'_>) -> Result<Vec<SpanRow>, NoSuchData> {
    selection.require_live()?;
    let profile = selection.profile;
    let mut marks = Vec::from_iter(profile.threads.iter().flat_map(|thread| &thread.marks));
    marks.sort_by_key(|mark| mark.time);
    let (open, polls, sums) = Default::default();
    let mut accumulator = Accumulator { selection, open, polls, sums };
    marks.into_iter().for_each(|mark| _ = accumulator.read(mark));
    let text = |name: StringId| profile.text(name).to_owned();
    let mut rows =
        Vec::from_iter(accumulator.sums.into_iter().map(|(name, Sums { row, awaits })| {
            let mut awaits = Vec::from_iter(
                awaits
                    .into_iter()
                    .map(|(at, time)| (Vec::from_iter(at.into_iter().map(text)), time)),
            );
            sort_by(&mut awaits, |a, b| (b.1, &a.0).cmp(&(a.1, &b.0)));
            SpanRow { name: text(name), awaits, ..row }
        }));
    rows.sort_by_cached_key(|row| {
        (Reverse(row.running + row.awaits.iter().map(|it| it.1).sum()), row.name.clone())
    });
    Ok(rows)
}

/// The one with the most time first.
pub fn by_future(selection: &Selection<'_>) -> Vec<FutureRow> {
    let (symbols, [mut all, mut blocked]) =
        (&selection.profile.symbols, <[Tally<usize, Nanos>; 2]>::default());
    selection.slices(|_, slice| {
        let Some(future) = slice.charge.stack().and_then(|stack| symbols.task_of(stack)) else {
            return;
        };
        all.add(future, slice.span.length());
        blocked.add(
            future,
            if slice.activity == Activity::Blocked { slice.span.length() } else { Nanos::ZERO },
        );
    });
    let row = |(future, running): (usize, Nanos)| FutureRow {
        function: symbols.functions()[future].name.clone(),
        running,
        blocked: blocked.0[&future],
    };
    all.largest_first().into_iter().map(row).collect()
}
