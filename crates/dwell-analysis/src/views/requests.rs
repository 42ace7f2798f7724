//! Repeated phases: how long they take, and what the slow ones spend their extra time on.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dwell_format::{Nanos, Span};
use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::sort_by_key;

use super::path::{self, Chapter};
use super::place::Place;
use crate::attribution::Attributor;
use crate::no_such_data::NoSuchData;
use crate::path::PathCause;
use crate::path::walk::back_from;
use crate::phases::Occurrence;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::tally::{Tally, percentile};
use crate::timeline::Charge;
use crate::timelines::ThreadLabel;

/// The slow ones are one in this many, and of those only the ones that take `SLOW_RATIO` times the median, if any do.
const SLOW_ONE_IN: usize = 100;
const SLOW_RATIO: u64 = 2;
/// Of either kind, the paths of this many are followed.
const MOST_FOLLOWED: usize = 1000;
const LISTED: usize = 10;
/// Of the extra time.
const NOTABLE_SHARE: f64 = 0.01;

/// One cause in one function. Both times are means for one occurrence.
pub struct Reason {
    pub cause: PathCause,
    pub place: Place,
    pub slow: Nanos,
    pub typical: Nanos,
}

pub struct Slow {
    /// Among all occurrences of its phase, from 1.
    pub number: usize,
    pub id: Option<u64>,
    pub thread: ThreadLabel,
    pub span: Span,
    pub path: Chapter,
}

pub struct RequestRow<'a> {
    /// Outermost first.
    pub path: Vec<&'a str>,
    pub count: usize,
    pub unfinished: usize,
    pub total: Nanos,
    /// The median, the 90th and 99th percentiles, and the longest.
    pub lengths: [Nanos; 4],
    /// How many are taken for slow, and their mean length.
    pub slow: (usize, Nanos),
    /// The largest difference first.
    pub reasons: Vec<Reason>,
    pub slowest: Vec<Slow>,
}

#[derive(Clone, Copy)]
struct Numbered {
    number: usize,
    id: Option<u64>,
    one: Occurrence,
}

impl Numbered {
    fn length(&self) -> Nanos {
        self.one.span.length()
    }
}

/// The one with the most time first.
pub fn requests<'a>(selection: &Selection<'a>) -> Result<Vec<RequestRow<'a>>, NoSuchData> {
    selection.require_live()?;
    let (profile, phases) = (selection.profile, selection.profile.phases());
    let picked = selection.occurrences.iter().filter(|_| selection.picks_occurrences);
    let picked = FxHashSet::from_iter(picked.map(|one| (one.node, one.thread, one.span.start)));
    let picked_nodes = FxHashSet::from_iter(picked.iter().map(|&(node, ..)| node));
    let mut open = Tally::default();
    phases.open_requests.iter().for_each(|&node| open.add(node, 1_usize));
    let row = |(node, all): (usize, Vec<(Occurrence, Option<u64>)>)| {
        let all = (1..).zip(all).map(|(number, (one, id))| Numbered { number, id, one });
        let is_selected = |it: &Numbered| {
            let span =
                Span::new(it.one.span.start, it.one.span.end.max(it.one.span.start + Nanos(1)));
            // The typical ones stay, to set the picked ones beside.
            picked_nodes.contains(&node) || selection.overlaps(it.one.thread, span)
        };
        let (mut ended, unfinished): (Vec<_>, Vec<_>) =
            all.filter(is_selected).partition(|it| it.one.is_finished);
        sort_by_key(&mut ended, Numbered::length);
        let is_repeated = ended.len() > 1 || ended.iter().any(|it| it.id.is_some());
        let lengths =
            Some(Vec::from_iter(ended.iter().map(Numbered::length))).filter(|_| is_repeated)?;
        let slow = match picked_nodes.contains(&node) {
            true => {
                let is_picked =
                    |it: &&Numbered| picked.contains(&(node, it.one.thread, it.one.span.start));
                ended.iter().filter(is_picked).copied().collect()
            }
            false => slowest(&ended).to_vec(),
        };
        let typical = &ended[ended.len() / 4..(ended.len() * 3 / 4).max(1)];
        let listed = if picked_nodes.contains(&node) { &slow } else { &ended };
        let listed = listed.iter().rev().take(LISTED).map(|&Numbered { number, id, one }| Slow {
            number,
            id,
            thread: profile.label(one.thread, one.span.start),
            span: one.span,
            path: path::chapter_of(profile, one.thread, one.span),
        });
        let slow_time: Nanos = slow.iter().map(Numbered::length).sum();
        Some(RequestRow {
            path: phases.path(profile, node),
            count: ended.len(),
            unfinished: unfinished.len() + open.0.get(&node).copied().unwrap_or(0),
            total: lengths.iter().copied().sum(),
            lengths: [50, 90, 99, 100].map(|rank| percentile(&lengths, rank).unwrap_or_default()),
            slow: (slow.len(), slow_time.scaled(1, slow.len() as u64)),
            reasons: reasons(profile, &slow, typical),
            slowest: listed.collect(),
        })
    };
    let mut rows = Vec::from_iter(phases.by_node(|_| true).into_iter().filter_map(row));
    sort_by_key(&mut rows, |row| Reverse(row.total));
    Ok(rows)
}

/// The requests that no row has: how many began before the recording, and the names of which none ended.
pub fn left_out(profile: &Profile) -> (u64, Vec<String>) {
    let phases = profile.phases();
    let mut unended = BTreeSet::from_iter(&phases.open_requests);
    phases.requests.iter().for_each(|(one, _)| _ = unended.remove(&one.node));
    let names = unended.into_iter().map(|&node| phases.path(profile, node).join("/"));
    (phases.earlier_requests, names.collect())
}

/// `sorted` must not be empty.
fn slowest(sorted: &[Numbered]) -> &[Numbered] {
    let limit = sorted[(sorted.len() - 1) / 2].length().times(SLOW_RATIO);
    let tail = &sorted[sorted.len() - sorted.len().div_ceil(SLOW_ONE_IN)..];
    let outliers = &tail[tail.partition_point(|it| it.length() < limit)..];
    if outliers.is_empty() { tail } else { outliers }
}

#[derive(Default)]
struct Sums {
    stacks: Tally<Charge, Nanos>,
    time: Nanos,
}

/// The mean time of these on their paths, by cause and own function.
fn mean_paths(profile: &Profile, all: &[Numbered]) -> FxHashMap<(PathCause, usize), Sums> {
    let (mut attributor, mut sums) = (Attributor::new(profile), FxHashMap::<_, Sums>::default());
    // From the end, so that the longest is among them.
    let followed = all.iter().rev().step_by(all.len().div_ceil(MOST_FOLLOWED).max(1));
    for Numbered { one, .. } in followed.clone() {
        back_from(profile, one.thread, one.span, |step| attributor.add(step.cause, &step.stretch));
    }
    attributor.finish(|cause, part| {
        let function = profile.symbols.own_location(part.charge).function;
        let sums = sums
            .entry((cause.unwrap_or(PathCause::at(profile, part.activity, part.charge)), function))
            .or_default();
        sums.stacks.add(part.charge, part.time);
        sums.time += part.time;
    });
    sums.values_mut().for_each(|sums| sums.time = sums.time.scaled(1, followed.len() as u64));
    sums
}

fn reasons(profile: &Profile, slow: &[Numbered], typical: &[Numbered]) -> Vec<Reason> {
    let [slow, typical] = [slow, typical].map(|all| mean_paths(profile, all));
    let usual = |key| typical.get(key).map_or(Nanos::ZERO, |sums: &Sums| sums.time);
    let mut extra =
        Vec::from_iter(slow.iter().map(|(key, sums)| (sums.time - usual(key), key, sums)));
    sort_by_key(&mut extra, |&(time, key, _)| (Reverse(time), key));
    let total: Nanos = extra.iter().map(|&(time, ..)| time).sum();
    let notable = extra.into_iter().take_while(|(time, ..)| time.share_of(total) >= NOTABLE_SHARE);
    let reason = |(_, key @ &(cause, _), sums): (Nanos, _, &Sums)| {
        let place = Place::of(profile, sums.stacks.largest()?);
        Some(Reason { cause, place, slow: sums.time, typical: usual(key) })
    };
    notable.take(LISTED).filter_map(reason).collect()
}
