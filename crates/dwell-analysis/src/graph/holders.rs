//! Who held a lock while others waited for it.
//!
//! Two things say who held a lock at some moment: the owner that it named when the recorder looked, and
//! the thread that woke a waiter by releasing it. Each such mark accounts for the time since the last.
//!
//! When a look finds a new owner, it is not known since when that thread has held the lock, and before
//! that it ran innocent code. So the time since the last mark goes to its stack at the moment of the look.

use dwell_format::{Cause, Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;

use super::charger::Stretch;
use super::objects::{ObjectId, SeenWait};
use crate::labelled::Labelled;
use crate::profile::Profile;
use crate::selection::{Selection, Window};
use crate::timeline::{Activity, Pause, Placeholder, Waker};

/// A lock's kind, and the lock itself where that is known.
pub(crate) type Lock = (Cause, Option<ObjectId>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Mark {
    time: Nanos,
    holder: ThreadId,
    is_release: bool,
    is_inferred: bool,
}

/// A stretch of one wait, and what the lock's holder is known by.
pub(crate) struct Held {
    pub(crate) lock: Lock,
    pub(crate) is_inferred: bool,
}

pub(crate) struct Holders<'a> {
    profile: &'a Profile,
    marks: FxHashMap<Lock, Vec<Mark>>,
}

/// A thread that is idle on a condition variable contends for nothing.
pub(crate) fn lock_of(wait: &SeenWait) -> Option<Lock> {
    is_lock(wait.cause).then_some((wait.cause, wait.object))
}

pub(crate) fn is_lock(cause: Cause) -> bool {
    matches!(cause, Cause::Mutex | Cause::RwLock | Cause::KernelLock | Cause::FileLock)
}

/// The selected waits for locks, each with the part of it that is selected.
pub(crate) fn lock_waits<'a>(
    selection: &'a Selection<'_>,
) -> impl Iterator<Item = (&'a Window, &'a Pause, Lock, Span)> {
    let profile = selection.profile;
    let of_window = move |window: &'a Window| {
        let pauses = profile.thread(window.thread).pauses_in(window.span).iter();
        pauses.filter_map(move |pause| {
            Some((
                window,
                pause,
                lock_of(profile.wait_of(pause)?)?,
                pause.asleep().within(window.span),
            ))
        })
    };
    selection.windows.iter().flat_map(of_window).filter(|(.., span)| !span.is_empty())
}

impl<'a> Holders<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let mut marks: FxHashMap<Lock, Vec<Mark>> = FxHashMap::default();
        for pause in profile.threads.iter().flat_map(|thread| &thread.pauses) {
            let Some(lock) = profile.wait_of(pause).and_then(lock_of) else { continue };
            let marks = marks.entry(lock).or_insert_with(|| {
                let owners = lock.1.iter().flat_map(|&object| &profile.objects.get(object).owners);
                owners
                    .map(|&(time, holder)| Mark {
                        time,
                        holder,
                        is_release: false,
                        is_inferred: false,
                    })
                    .collect()
            });
            if let Waker::Thread(holder) = pause.waker {
                marks.push(Mark {
                    time: pause.ready,
                    holder,
                    is_release: true,
                    is_inferred: !pause.has_wakeup,
                });
            }
        }
        marks.values_mut().for_each(|marks| marks.sort_unstable());
        Self { profile, marks }
    }

    /// Passes on the holders' stretches that cover each selected wait. Their lengths add up to the waits'.
    pub(crate) fn during_waits(
        &self,
        selection: &Selection<'_>,
        mut visit: impl FnMut(Held, Stretch),
    ) {
        for (window, pause, lock, wanted) in lock_waits(selection) {
            let all = self.marks.get(&lock).map_or(&[][..], Vec::as_slice);
            let up_to = |time| all.partition_point(|mark| mark.time <= time);
            // Waits on unidentified locks of one kind say nothing about each other.
            let first = up_to(if lock.1.is_some() { pause.start } else { pause.ready - Nanos(1) });
            let marks = all.get(first..up_to(pause.ready)).unwrap_or_default();
            let mut marks = marks.iter().filter(|mark| mark.holder != window.thread).peekable();
            let unknown = |span| {
                Stretch::missing(window.thread, span, Activity::Unknown, Placeholder::UnknownHolder)
            };
            if marks.peek().is_none() {
                visit(Held { lock, is_inferred: false }, unknown(wanted));
            }
            let mut previous: Option<&Mark> = None;
            while let Some(mark) = marks.next() {
                let until = if marks.peek().is_some() { mark.time } else { pause.ready };
                let span = Span::new(previous.map_or(pause.start, |previous| previous.time), until)
                    .within(wanted);
                let goes_on = previous
                    .is_some_and(|previous| previous.holder == mark.holder && !previous.is_release);
                let stretches = if goes_on {
                    [Some(Stretch::of(mark.holder, span)), None]
                } else if !mark.is_release {
                    [Some(self.as_at(mark, span)), None]
                } else {
                    let holds_from = self.earliest_hold(mark.holder, lock, span);
                    let before = Span::new(span.start, holds_from);
                    let before = previous
                        .map_or(unknown(before), |previous| Stretch::of(previous.holder, before));
                    [Some(before), Some(Stretch::of(mark.holder, Span::new(holds_from, span.end)))]
                };
                for stretch in
                    stretches.into_iter().flatten().filter(|stretch| !stretch.span.is_empty())
                {
                    visit(Held { lock, is_inferred: mark.is_inferred && !goes_on }, stretch);
                }
                previous = Some(mark);
            }
        }
    }

    /// Charges all of `span` to what the holder was doing at the mark.
    fn as_at(&self, mark: &Mark, span: Span) -> Stretch {
        let mut charged_to = None;
        let moment = Span::new(mark.time, mark.time + Nanos(1));
        self.profile
            .slices(mark.holder, moment, |slice| charged_to = Some((slice.activity, slice.charge)));
        Stretch { thread: mark.holder, span, charged_to }
    }

    /// A thread cannot have held the lock before its birth, or while it slept waiting for that lock.
    fn earliest_hold(&self, holder: ThreadId, lock: Lock, span: Span) -> Nanos {
        let thread = self.profile.thread(holder);
        let waits_for_it =
            |pause: &&Pause| self.profile.wait_of(pause).and_then(lock_of) == Some(lock);
        let waited_until =
            thread.pauses_in(span).iter().rfind(waits_for_it).map(|pause| pause.ready);
        waited_until.unwrap_or_default().max(thread.life.start).min(span.end).max(span.start)
    }
}

/// When each thread held a lock that another was waiting for.
pub(crate) fn holds(selection: &Selection<'_>) -> Labelled<ObjectId> {
    let mut holds = Vec::new();
    Holders::new(selection.profile).during_waits(selection, |held, stretch| {
        let is_known = stretch.charged_to.is_none_or(|(activity, _)| activity != Activity::Unknown);
        holds.extend(
            held.lock.1.filter(|_| is_known).map(|lock| (stretch.thread, stretch.span, lock)),
        );
    });
    holds.into_iter().collect()
}
