//! The longest turns of a server's loops, and what each was spent on.

use std::cmp::Reverse;

use dwell_format::{Cause, Duty, Nanos, ResourceKind, Span, ThreadId};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use tiny_sort::stable::sort_by_key;

use super::path::{self, Chapter};
use super::place::Place;
use super::{service, syscalls, waits};
use crate::call_paths::CallPath;
use crate::family;
use crate::no_such_data::NoSuchData;
use crate::objects::ObjectId;
use crate::parallel;
use crate::path::PathCause;
use crate::pause::Pause;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::tally::Tally;
use crate::timeline::{Activity, Charge, Placeholder};
use crate::timelines::ThreadLabel;
use crate::turns::{Certainty, Turn};

/// Each is looked into.
pub const MOST_STALLS: usize = 1000;
/// A stall is put down to the innermost function that has this much of its time with a stack.
const NEARLY_ALL: f64 = 0.95;
/// The same where samples are few, since the one at either end may belong to the work beside it.
const MOST: f64 = 0.7;
/// With this much work or waiting of its own, a stall would be one even with a CPU to itself.
const OWN_SHARE: f64 = 0.3;
/// Waits go through the same few functions, and differ in their callers.
const CALLERS_OF_A_WAIT: usize = 2;

/// What a thread itself mostly did during a stretch.
#[derive(Clone, Debug)]
pub struct Blame {
    pub cause: PathCause,
    /// The part of the stretch that has that cause.
    pub time: Nanos,
    pub place: Place,
    /// Whether the function is known only from a child's birth.
    pub is_inferred: bool,
    pub resource: Option<String>,
    /// A brief connection is gone before the recorder has asked who made it.
    pub(crate) may_be_for_client: bool,
}

impl Blame {
    /// Stalls that agree in this have one cause.
    pub(crate) fn kind(&self) -> (PathCause, Vec<String>) {
        let Place { function, named_caller, callers, .. } = &self.place;
        let names = [function].into_iter().chain(named_caller);
        let names = match self.cause {
            // Whoever takes a thread's CPU away does so wherever that happens to be.
            PathCause::Active(doing) if doing.is_runnable() => Vec::new(),
            PathCause::Waiting(_) => {
                names.chain(callers.iter().take(CALLERS_OF_A_WAIT)).cloned().collect()
            }
            _ => names.cloned().collect(),
        };
        (self.cause, names)
    }
}

#[derive(Debug)]
pub struct Stall {
    pub thread: ThreadLabel,
    pub span: Span,
    pub certainty: Certainty,
    /// Its longest sure part, if it may be several turns.
    pub at_least: Option<Nanos>,
    /// How far each end may be off.
    pub error: Nanos,
    pub blame: Blame,
    pub path: Option<Chapter>,
}

/// Which stalls get their path. In a convoy, each of those goes through all waiters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Paths {
    All,
    LongestOfEachGroup,
}

pub struct Stalls {
    /// The longest first.
    pub rows: Vec<Stall>,
    /// How many there were in all.
    pub count: usize,
    /// The positions of the rows with one cause and function. The group with the most time is first.
    pub groups: Vec<Vec<usize>>,
}

/// With `least`, the turns that may have that length count as stalls, whatever is usual in their loops.
pub fn stalls(
    selection: &Selection<'_>,
    most: usize,
    least: Option<Nanos>,
    paths: Paths,
) -> Result<Stalls, NoSuchData> {
    selection.require_live()?;
    let profile = selection.profile;
    let mut found = Vec::from_iter(profile.serving_loops().iter().flat_map(|serving| {
        let turns = service::selected_turns(selection, serving);
        let is_stall = move |turn: &Turn| {
            least.map_or(serving.is_stall(turn), |it| turn.longest_reading() >= it)
        };
        turns.filter(move |&(thread, turn)| is_stall(turn) && is_in_focus(selection, thread, turn))
    }));
    sort_by_key(&mut found, |&(thread, turn)| {
        (Reverse(turn.span.length()), turn.span.start, thread)
    });
    let rows = found.iter().take(most).filter_map(|&(thread, turn)| {
        let own = profile.thread(thread);
        let is_at_visit = |time| {
            !own.pauses_in(Span::new(time - Nanos(1), time + Nanos(1))).is_empty()
                || own.visits.binary_search_by_key(&time, |visit| visit.time).is_ok()
        };
        let is_exact = is_at_visit(turn.span.start) && is_at_visit(turn.span.end);
        let sampling =
            if is_exact { Nanos::ZERO } else { profile.clock.period_at(turn.span.start) };
        let stall = Stall {
            thread: profile.label(thread, turn.span.start),
            span: turn.span,
            certainty: turn.certainty(),
            at_least: turn.at_least(),
            error: sampling.max(profile.timing_error()).max(turn.doubt()),
            blame: blame(profile, thread, turn.span)?,
            path: None,
        };
        Some((thread, stall))
    });
    let (threads, mut rows): (Vec<_>, Vec<_>) = rows.unzip();
    let mut groups = IndexMap::<_, Vec<usize>>::new();
    for (position, Stall { blame, .. }) in rows.iter().enumerate() {
        groups.entry(blame.kind()).or_default().push(position);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    sort_by_key(&mut groups, |group| {
        Reverse(group.iter().map(|&at| rows[at].span.length()).sum::<Nanos>())
    });
    let longest = FxHashSet::from_iter(groups.iter().map(|group| group[0]));
    let wanted = rows.iter_mut().enumerate();
    let wanted = wanted.filter(|(at, _)| paths == Paths::All || longest.contains(at));
    parallel::map(wanted, |(at, stall)| {
        stall.path = Some(path::chapter_of_turn(profile, threads[at], stall.span));
    });
    Ok(Stalls { rows, count: found.len(), groups })
}

fn is_in_focus(selection: &Selection<'_>, thread: ThreadId, turn: &Turn) -> bool {
    let mut is_in_focus = !selection.has_focus();
    if !is_in_focus {
        selection
            .profile
            .slices(thread, turn.span, |slice| is_in_focus |= selection.is_in_focus(slice.charge));
    }
    is_in_focus
}

pub(crate) fn blame(profile: &Profile, thread: ThreadId, span: Span) -> Option<Blame> {
    let (mut causes, mut stacks, mut objects) =
        (Tally::default(), Tally::default(), Tally::<(PathCause, ObjectId), Nanos>::default());
    let span = until_birth(profile, thread, span);
    let samples = profile.thread(thread).samples_in(span);
    let around = Span::new(span.start - Nanos(1), span.end + Nanos(1));
    let pauses = profile.thread(thread).pauses_in(around);
    let visits = [pauses.first(), pauses.last()].map(|pause| {
        let is_outside = |pause: &&Pause| pause.asleep().within(span).is_empty();
        pause.filter(is_outside).and_then(|pause| profile.wait_stack(pause).stack())
    });
    profile.slices(thread, span, |mut slice| {
        if matches!(slice.charge, Charge::KernelUnder(stack) if visits.contains(&Some(stack))) {
            slice.charge = Charge::Missing(Placeholder::Kernel);
        }
        // The samples just outside the stretch claim its edges, and say nothing of them.
        let nearest = samples.first().filter(|first| slice.span.end <= first.time);
        let nearest = nearest.or(samples.last().filter(|last| last.time < slice.span.start));
        if let (Some(sample), Charge::Stack(_), None) = (nearest, slice.charge, slice.pause) {
            let is_in_kernel = profile.symbols.is_in_kernel(sample.stack);
            slice.activity = if is_in_kernel { Activity::Kernel } else { Activity::User };
            slice.charge = Charge::Stack(sample.stack);
        }
        let wait = slice.pause.and_then(|pause| profile.likely_wait(pause));
        let cause = match slice.activity {
            Activity::Blocked => PathCause::Waiting(wait.map_or(Cause::Unknown, |wait| wait.cause)),
            activity => PathCause::at(profile, activity, slice.charge),
        };
        causes.add(cause, slice.span.length());
        stacks.add((cause, slice.charge), slice.span.length());
        wait.and_then(|wait| wait.object)
            .inspect(|&it| objects.add((cause, it), slice.span.length()));
    });
    let causes = causes.largest_first();
    let is_own = |&&(cause, time): &&(PathCause, Nanos)| {
        !matches!(cause, PathCause::Active(doing) if doing.is_runnable())
            && time.share_of(span.length()) >= OWN_SHARE
    };
    let &(cause, time) = causes.iter().find(is_own).or(causes.first())?;
    let is_running = matches!(cause, PathCause::Active(doing) if doing.is_on_cpu());
    if let Some(blame) = is_running.then(|| without_samples(profile, thread, span)).flatten() {
        return Some(blame);
    }
    let stacks = stacks.largest_first().into_iter().filter(|&((own, _), _)| own == cause);
    let stacks = Vec::from_iter(stacks.map(|((_, charge), time)| (charge, time)));
    let edges = if is_running { profile.clock.period_at(span.start).times(2) } else { Nanos::ZERO };
    let place =
        common_place(profile, &stacks, (1.0 - edges.share_of(time)).clamp(MOST, NEARLY_ALL))?;
    let object = objects.largest_first().into_iter().find(|&((own, _), _)| own == cause);
    let object = object.filter(|_| matches!(cause, PathCause::Waiting(_)));
    let may_be_for_client = matches!(cause, PathCause::Waiting(Cause::Socket | Cause::Poll))
        && object.is_none_or(|((_, it), _)| profile.objects.get(it).duty == Duty::Other);
    let resource = object.map(|((_, object), _)| waits::describe(profile, object));
    let resource = resource.or_else(|| sampled_file(profile, thread, span).filter(|_| is_running));
    Some(Blame { cause, time, place, is_inferred: false, resource, may_be_for_client })
}

/// A fork ends as its child is born. Where that is most of a stretch, the samples after it are of other work.
fn until_birth(profile: &Profile, thread: ThreadId, span: Span) -> Span {
    let births =
        family::during(&profile.family.of(profile.thread(thread).process).child_births, span);
    let last = births.iter().rfind(|&&(_, by)| by == thread);
    let until = last.map(|&(birth, _)| Span::new(span.start, birth + Nanos(1)));
    until.filter(|until| until.length().share_of(span.length()) >= MOST).unwrap_or(span)
}

/// The file that a good part of the samples were reading or writing.
fn sampled_file(profile: &Profile, thread: ThreadId, span: Span) -> Option<String> {
    let (own, mut files) = (profile.thread(thread), Tally::<_, u64>::default());
    let resources = own.samples_in(span).iter().filter_map(|sample| {
        let resource = own.resource_of(sample)?;
        syscalls::is_on_descriptor(syscalls::call_in(profile, sample.stack)?).then_some(resource)
    });
    let resources = resources.map(|resource| &profile.definitions[resource]);
    let names = resources.filter(|it| it.kind == ResourceKind::File).filter_map(|it| it.name);
    names.for_each(|name| files.add(name, 1));
    let &(name, samples) = files.largest_first().first()?;
    (3 * samples >= own.samples_in(span).len() as u64).then(|| profile.text(name).to_owned())
}

/// Running time is charged to the nearest sample, which says nothing of a stretch that has none of its own.
fn without_samples(profile: &Profile, thread: ThreadId, span: Span) -> Option<Blame> {
    let own = profile.thread(thread);
    let (samples, running) = (own.samples_in(span), own.running_in(span));
    let births = family::during(&profile.family.of(own.process).child_births, span).iter();
    let forking = births.filter(|&&(_, by)| by == thread).map(|&(birth, _)| {
        let last = samples.iter().rfind(|sample| sample.time < birth);
        own.running_in(Span::new(last.map_or(span.start, |sample| sample.time), birth))
    });
    let blame = |doing, time, place, is_inferred| {
        Some(Blame {
            cause: PathCause::Active(doing),
            time,
            place,
            is_inferred,
            resource: None,
            may_be_for_client: false,
        })
    };
    if let Some(time) =
        forking.max().filter(|time| time.times(2) > running && !own.samples.is_empty())
    {
        let function = "fork".to_owned();
        let place = Place { stack: vec![function.clone()], function, ..Place::default() };
        return blame(Activity::Kernel, time, place, true);
    }
    (samples.is_empty() && running < profile.clock.period_at(span.start).times(2)).then_some(())?;
    let place = Place::of(profile, Charge::Missing(Placeholder::Unsampled));
    blame(Activity::Unsampled, running, place, false)
}

/// `stacks` has the heaviest first.
fn common_place(profile: &Profile, stacks: &[(Charge, Nanos)], share: f64) -> Option<Place> {
    let (symbols, paths) = (&profile.symbols, profile.symbols.call_paths());
    let known = stacks.iter().filter_map(|&(charge, time)| Some((charge, charge.stack()?, time)));
    let whole = known.filter(|&(_, stack, _)| !symbols.ending(stack).is_cut());
    let known =
        Vec::from_iter(whole.map(|(charge, stack, time)| (charge, symbols.call_path(stack), time)));
    let under = |outer: CallPath| -> Nanos {
        known.iter().filter(|(_, path, _)| paths.is_under(*path, outer)).map(|it| it.2).sum()
    };
    let (all, total) = (under(CallPath::default()), stacks.iter().map(|it| it.1).sum());
    // A few stacks at the edges of a long system call are not its callers.
    let Some(&(charge, path, _)) = known.first().filter(|_| all.share_of(total) >= 0.5) else {
        return Some(Place::of(profile, stacks.first()?.0));
    };
    let skipped = paths.outwards(path).position(|outer| under(outer).share_of(all) >= share);
    Some(Place::beyond(profile, charge, skipped.unwrap_or(0)))
}
