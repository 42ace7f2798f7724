//! The critical path by cause, by thread, and as a story in time order.

use std::cmp::Reverse;

use dwell_format::{Nanos, Span, ThreadId};
use rustc_hash::FxHashMap;
use tiny_sort::stable::sort_by_key;

use super::place::{self, Place};
use super::waits;
use crate::attribution::{Attributor, Part};
use crate::no_such_data::NoSuchData;
use crate::objects::ObjectId;
pub use crate::path::doubt::Reason;
use crate::path::doubt::{Doubt, Doubts};
use crate::path::{self, PathCause};
use crate::pause::Pause;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::spans;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge};
use crate::timelines::ThreadLabel;

/// Anything shorter than this part of the path shares a chapter with its neighbours.
const CHAPTERS_AT_MOST: u64 = 40;
const PARTS_PER_CHAPTER: usize = 3;
/// A rival for less of the path than this is not named.
const NOTABLE_DOUBT: f64 = 0.05;

#[derive(Debug)]
pub struct CauseRow {
    pub cause: PathCause,
    pub time: Nanos,
    /// Where in the program's own code, the most first.
    pub places: Vec<(Place, Nanos)>,
}

/// What one thread did, or waited for, during a chapter.
#[derive(Debug)]
pub struct ChapterPart {
    pub thread: ThreadLabel,
    /// For an active thread, its main activity.
    pub cause: PathCause,
    pub resource: Option<String>,
    pub place: Place,
    /// The part of `time` that was spent at `place`.
    pub time_at_place: Nanos,
    pub time: Nanos,
}

#[derive(Debug)]
pub struct Chapter {
    pub span: Span,
    /// The largest few, the largest first.
    pub parts: Vec<ChapterPart>,
    pub threads: usize,
}

/// A thread that may be what a part of the path really waited for.
#[derive(Debug)]
pub struct Rival {
    pub thread: ThreadLabel,
    pub reason: Reason,
    /// Where it mostly was meanwhile.
    pub place: Place,
    pub time: Nanos,
}

#[derive(Debug)]
pub struct Path {
    pub extent: Span,
    /// The whole extent, unless a focus leaves some out.
    pub total: Nanos,
    /// The time on threads that the path reached by an inferred wake-up.
    pub inferred: Nanos,
    /// The sleep on the path that was never seen, and has the stack and cause of a like one.
    pub borrowed: Nanos,
    /// How often the path crosses from a woken thread to its waker, and how many of those are inferred.
    pub crossings: u64,
    pub inferred_crossings: u64,
    /// The time that any other thread has a claim to, and the notable ones of those, the largest first.
    pub doubtful: Nanos,
    pub rivals: Vec<Rival>,
    pub causes: Vec<CauseRow>,
    pub threads: Vec<(ThreadLabel, Nanos)>,
    pub story: Vec<Chapter>,
}

impl Path {
    pub fn unexplained(&self) -> Nanos {
        self.causes.iter().filter(|row| !row.cause.is_explained()).map(|row| row.time).sum()
    }
}

#[derive(Default)]
struct PartSums {
    time: Nanos,
    causes: Tally<PathCause, Nanos>,
    stacks: Tally<Charge, Nanos>,
    objects: Tally<ObjectId, Nanos>,
    when: Tally<Nanos, Nanos>,
}

impl PartSums {
    fn add(
        &mut self,
        profile: &Profile,
        cause: Option<PathCause>,
        object: Option<ObjectId>,
        part: &Part,
    ) {
        self.time += part.time;
        self.causes
            .add(cause.unwrap_or(PathCause::at(profile, part.activity, part.charge)), part.time);
        self.stacks.add(part.charge, part.time);
        self.when.add(part.when, part.time);
        object.inspect(|&object| self.objects.add(object, part.time));
    }
}

/// The path of one thread's stretch, as a single chapter. Its waits for a CPU are parts of their own.
pub(crate) fn chapter_of(profile: &Profile, thread: ThreadId, span: Span) -> Chapter {
    chapter_from(profile, span, |visit| path::walk::back_from(profile, thread, span, visit))
}

/// The same for a turn, which is one thread's own: others count only while it waited for them.
pub(crate) fn chapter_of_turn(profile: &Profile, thread: ThreadId, span: Span) -> Chapter {
    chapter_from(profile, span, |visit| path::walk::back_along(profile, thread, span, visit))
}

fn chapter_from<'a>(
    profile: &'a Profile,
    span: Span,
    walk: impl FnOnce(&mut dyn FnMut(path::Step<'a>)),
) -> Chapter {
    let (mut attributor, mut parts) =
        (Attributor::new(profile), FxHashMap::<_, PartSums>::default());
    walk(&mut |step| {
        let object = step.sleep.and_then(|sleep| profile.likely_wait(sleep)?.object);
        attributor.add((step.cause, object), &step.stretch);
    });
    attributor.finish(|(cause, object), part| {
        let apart = part.activity.is_runnable().then(|| PathCause::of(part.activity));
        parts.entry((part.thread, cause.or(apart))).or_default().add(profile, cause, object, &part)
    });
    chapter(profile, span, parts)
}

/// Keeps at most `places` places for each cause.
pub fn path(selection: &Selection<'_>, places: usize) -> Result<Path, NoSuchData> {
    selection.require_live()?;
    let (profile, extent) = (selection.profile, selection.extent());
    let chapters = chapter_spans(selection);
    let (mut attributor, mut whole) = (Attributor::new(profile), Attributor::new(profile));
    let (mut inferred, mut borrowed, mut crossings, mut inferred_crossings) =
        (Nanos::ZERO, Nanos::ZERO, 0, 0);
    let mut doubts = Doubts::new(profile, selection.elapsed());
    path::walk(selection, |step| {
        doubts.add(&step);
        let span = step.stretch.span;
        let chapter = chapters.partition_point(|chapter| chapter.end <= span.start);
        let object = step.sleep.and_then(|sleep| profile.likely_wait(sleep)?.object);
        let guesses = (step.is_inferred, step.sleep.is_some_and(Pause::has_stand_in));
        attributor.add((chapter, step.cause, object, guesses), &step.stretch);
        whole.add(step.cause, &step.stretch);
        crossings += u64::from(step.ends_in_wakeup);
        inferred_crossings += u64::from(step.ends_in_wakeup && step.is_inferred);
    });

    let mut by_cause: FxHashMap<PathCause, Tally<Charge, Nanos>> = FxHashMap::default();
    let mut by_thread = Tally::default();
    whole.finish(|cause, part| {
        if selection.is_in_focus(part.charge) {
            by_cause
                .entry(cause.unwrap_or(PathCause::at(profile, part.activity, part.charge)))
                .or_default()
                .add(part.charge, part.time);
            by_thread.add((part.thread, part.when), part.time);
        }
    });
    let causes = by_cause.into_iter().map(|(cause, stacks)| {
        let by_function = place::by_function(profile, &stacks);
        let time = by_function.iter().map(|&(_, time)| time).sum();
        CauseRow {
            cause,
            time,
            places: by_function
                .into_iter()
                .take(places)
                .map(|(charge, time)| (Place::of(profile, charge), time))
                .collect(),
        }
    });
    let mut causes: Vec<CauseRow> = causes.collect();
    sort_by_key(&mut causes, |row| (Reverse(row.time), row.cause));

    let mut parts: Vec<FxHashMap<(ThreadId, Option<PathCause>), PartSums>> =
        chapters.iter().map(|_| FxHashMap::default()).collect();
    attributor.finish(|(chapter, cause, object, (is_inferred, is_borrowed)), part| {
        if !selection.is_in_focus(part.charge) {
            return;
        }
        inferred += if is_inferred { part.time } else { Nanos::ZERO };
        borrowed += if is_borrowed { part.time } else { Nanos::ZERO };
        let Some(sums) = parts.get_mut(chapter) else { return };
        sums.entry((part.thread, cause)).or_default().add(profile, cause, object, &part);
    });
    let story = chapters
        .into_iter()
        .zip(parts)
        .filter(|(_, parts)| !parts.is_empty())
        .map(|(span, parts)| chapter(profile, span, parts));
    let threads = by_thread
        .largest_first()
        .into_iter()
        .map(|((thread, when), time)| (profile.label(thread, when), time));
    let doubts = doubts.finish();
    let is_notable =
        |doubt: &&Doubt| spans::length(&doubt.times).share_of(selection.elapsed()) >= NOTABLE_DOUBT;
    // The two attributors pool brief stretches apart, so under a focus their sums can differ a little.
    let total = causes.iter().map(|row| row.time).sum();
    Ok(Path {
        doubtful: spans::length(&spans::union(
            doubts.iter().flat_map(|doubt| doubt.times.iter().copied()),
        )),
        rivals: doubts
            .iter()
            .filter(is_notable)
            .filter_map(|doubt| rival(profile, doubt))
            .collect(),
        extent,
        total,
        inferred: inferred.min(total),
        borrowed: borrowed.min(total),
        crossings,
        inferred_crossings,
        causes,
        threads: threads.collect(),
        story: story.collect(),
    })
}

fn rival(profile: &Profile, Doubt { rival, reason, times }: &Doubt) -> Option<Rival> {
    let mut stacks = Tally::default();
    for &span in times {
        profile.slices(*rival, span, |slice| stacks.add(slice.charge, slice.span.length()));
    }
    let &(charge, _) = place::by_function(profile, &stacks).first()?;
    let thread = profile.label(*rival, times.last()?.end);
    Some(Rival {
        thread,
        reason: *reason,
        place: Place::of(profile, charge),
        time: spans::length(times),
    })
}

fn chapter(
    profile: &Profile,
    span: Span,
    parts: FxHashMap<(ThreadId, Option<PathCause>), PartSums>,
) -> Chapter {
    let threads =
        parts.keys().map(|&(thread, _)| thread).collect::<rustc_hash::FxHashSet<_>>().len();
    let mut parts: Vec<_> = parts.into_iter().collect();
    sort_by_key(&mut parts, |(key, sums)| (Reverse(sums.time), *key));
    let parts = parts.into_iter().take(PARTS_PER_CHAPTER).filter_map(|((thread, _), sums)| {
        let &(charge, time_at_place) = place::by_function(profile, &sums.stacks).first()?;
        Some(ChapterPart {
            thread: profile.label(thread, sums.when.largest()?),
            cause: sums.causes.largest()?,
            resource: sums.objects.largest().map(|object| waits::describe(profile, object)),
            place: Place::of(profile, charge),
            time_at_place,
            time: sums.time,
        })
    });
    Chapter { span, parts: parts.collect(), threads }
}

/// What a chapter is about: one thread being active, being torn down or waiting. A mixture has none.
type Subject = Option<(ThreadId, Option<PathCause>, bool)>;

/// In time order. Chapters start and end where steps do. A repeated phase has no one story.
fn chapter_spans(selection: &Selection<'_>) -> Vec<Span> {
    if selection.occurrences() > 1 {
        return Vec::new();
    }
    let shortest = selection.extent().length().scaled(1, CHAPTERS_AT_MOST);
    let mut runs: Vec<(Subject, Span)> = Vec::new();
    let append =
        |runs: &mut Vec<(Subject, Span)>, subject: Subject, span: Span| match runs.last_mut() {
            Some((last_subject, last)) if *last_subject == subject => last.start = span.start,
            _ => runs.push((subject, span)),
        };
    let demote_short_run = |runs: &mut Vec<(Subject, Span)>| {
        if let Some((_, span)) =
            runs.pop_if(|(subject, span)| subject.is_some() && span.length() < shortest)
        {
            append(runs, None, span);
        }
    };
    path::walk(selection, |step| {
        let is_teardown =
            step.stretch.charged_to.is_some_and(|(activity, _)| activity == Activity::Exit);
        let subject = Some((step.stretch.thread, step.cause, is_teardown));
        if runs.last().is_some_and(|(last, _)| *last != subject) {
            demote_short_run(&mut runs);
        }
        append(&mut runs, subject, step.stretch.span);
    });
    demote_short_run(&mut runs);

    let mut chapters: Vec<(Subject, Span)> = Vec::new();
    for (subject, span) in runs.into_iter().rev() {
        match chapters.last_mut() {
            Some((last_subject, last)) if last.length() < shortest => {
                (*last_subject, last.end) = (subject, span.end)
            }
            Some((last_subject, last)) if *last_subject == subject || span.length() < shortest => {
                last.end = span.end
            }
            _ => chapters.push((subject, span)),
        }
    }
    chapters.into_iter().map(|(_, span)| span).collect()
}
