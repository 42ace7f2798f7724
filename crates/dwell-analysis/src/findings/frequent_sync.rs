//! A little is written and then synced, again and again.

use dwell_format::{Cause, Span, ThreadId};
use rustc_hash::FxHashSet;

use super::context::Context;
use super::disk_waits::{self, Calls, DiskWaits, LONGEST_GAP};
use super::finding::{Costly, Figure, Finding, Kind, command};
use super::waste::Waste;
use crate::pause::Pause;
use crate::profile::Profile;
use crate::system_code::FileCall;
use crate::timeline::{Activity, Charge};
use crate::views::io;

pub(super) const NAME: &str = "frequent-sync";
pub(super) const KIND: Kind =
    Kind { name: NAME, least_share: 0.1, cost_lies_in: Costly::Other, blind_spot, find };

/// With more for each wait, the time goes to moving the bytes, which fewer syncs would have to move too.
const MOST_BYTES_PER_SYNC_WAIT: u64 = 128 << 10;
/// A plain write waits now and then for the disk to catch up. Under `O_SYNC`, each waits.
const MOST_BYTES_PER_WRITE_WAIT: u64 = 32 << 10;
/// One sync can sleep many times, so the writing must also be seen to go on between them.
const LEAST_ROUNDS: usize = 5;
/// Of the sleeps in a burst. On a fast disk few are seen, so the share that goes to the syncs is rough.
const LEAST_SYNC_SHARE: f64 = 0.1;
/// With fewer waits seen, all of those in syncs may have been missed.
const SURE_SIGHTINGS: usize = 10;

fn blind_spot(context: &Context<'_, '_>) -> Option<&'static str> {
    let are_few = |&seen: &usize| seen < SURE_SIGHTINGS;
    let has_many_unseen = || {
        let sleeps = context.profile.threads.iter().flat_map(|thread| thread.sleeps());
        sleeps.filter(|sleep| context.profile.seen_wait(sleep).is_none()).count() as u64
            >= disk_waits::LEAST_WAITS
    };
    let seen = disk_waits::seen_on_path(context, |count| count.disk_written).filter(are_few);
    seen.filter(|_| has_many_unseen()).map(|_| "too few of the waits for the disk were seen")
}

fn find(context: &Context<'_, '_>) -> Vec<Finding> {
    let (profile, windows) = (context.profile, &context.selection.windows);
    let in_call = |call, sleep: &Pause| {
        let wait =
            profile.likely_wait(sleep).filter(|wait| profile.file_call(wait) == Some(call))?;
        (call == FileCall::Sync || wait.cause == Cause::Disk).then_some(Charge::Stack(wait.stack))
    };
    // A fast disk answers before the recorder has looked, but root's samples show the call as well.
    let sampled = Calls::new(profile);
    let by_sample = |thread, sleep: &Pause| {
        (profile.seen_wait(sleep).is_none() && may_be_for_commit(profile, thread, sleep))
            .then_some(())?;
        let before =
            Span::new(sleep.start - profile.clock.period_at(sleep.start).times(4), sleep.start);
        let charge = Charge::Stack(profile.thread(thread).samples_in(before).last()?.stack);
        (sampled.at(charge) == Some(FileCall::Sync)).then_some(charge)
    };
    let syncs = DiskWaits::new(context, windows, |thread, sleep| {
        in_call(FileCall::Sync, sleep).or_else(|| by_sample(thread, sleep))
    });
    let writes = || DiskWaits::new(context, windows, |_, sleep| in_call(FileCall::Write, sleep));
    // A burst of syncs takes in the writes between them.
    Vec::from_iter(finding(context, &syncs, false).or_else(|| finding(context, &writes(), true)))
}

fn finding(
    context: &Context<'_, '_>,
    waits: &DiskWaits<'_>,
    is_in_writes: bool,
) -> Option<Finding> {
    let stretches = waits.are_many().then(|| bursts(context.profile, waits))?;
    let threads = FxHashSet::from_iter(stretches.iter().map(|&(thread, _)| thread));
    let counts = io::counts(context.selection).filter(|(_, count)| threads.contains(&count.thread));
    let (mut rounds, mut written) = (threads.len(), 0_u64);
    for (span, count) in counts.filter(|(_, count)| count.written.max(count.disk_written) > 0) {
        rounds += usize::from(waits.has_one_in(count.thread, span));
        // The kernel counts a whole folio each time that any of it is dirtied, but only that shows a mapping's writes.
        written = written.saturating_add(if count.written > 0 {
            count.written
        } else {
            count.disk_written
        });
    }
    let most = if is_in_writes { MOST_BYTES_PER_WRITE_WAIT } else { MOST_BYTES_PER_SYNC_WAIT };
    (rounds >= LEAST_ROUNDS && written / waits.count() <= most).then_some(())?;
    let waste = Waste::of(context, stretches, |slice| slice.activity != Activity::User);
    Some(Finding {
        cost: waste.gain(0.0, KIND.least_share)?,
        evidence: match (is_in_writes, context.profile.is_polled()) {
            (false, false) => {
                "It waited {waited} for the disk in fsync or the like, with little written in between. That was about {waits} waits, and one call can have several. Those that were seen were on {files}."
            }
            (false, true) => {
                "It waited {waited} for the disk in fsync or the like, with little written in between. That was at least {waits} waits, and one call can have several. Those that were seen were on {files}."
            }
            (true, false) => {
                "Its small writes waited for the disk about {waits} times, for {waited} in all, as they do under O_SYNC or O_DIRECT. The waits that were seen were on {files}."
            }
            (true, true) => {
                "Its small writes waited for the disk at least {waits} times, for {waited} in all, as they do under O_SYNC or O_DIRECT. The waits that were seen were on {files}."
            }
        },
        figures: vec![
            ("waits", Figure::Count(waits.count())),
            ("waited", Figure::Time(waits.time())),
            ("files", Figure::Name(waits.files(context))),
        ],
        sides: vec![("in", context.places(&waits.stacks))],
        advice: "Sync once for many changes: put them in one transaction, or write them all and then sync. A crash then loses more of the latest ones.",
        command: command(&["report", "io"]),
        threads: waste.threads(),
        ..Finding::default()
    })
}

/// Whether a sleep may be a part of a commit, which also makes, grows and removes files.
fn may_be_for_commit(profile: &Profile, thread: ThreadId, sleep: &Pause) -> bool {
    match profile.likely_wait(sleep) {
        Some(wait) => {
            matches!(wait.cause, Cause::Disk | Cause::Kernel | Cause::KernelLock)
                && profile.file_call(wait) != Some(FileCall::Read)
        }
        None => profile.edge(thread, sleep).waking_thread().is_none(),
    }
}

/// The runs of such sleeps, with only brief gaps between them, in which `waits` have a notable part.
fn bursts(profile: &Profile, waits: &DiskWaits<'_>) -> Vec<(ThreadId, Span)> {
    let mut bursts = Vec::new();
    for own in waits.sleeps.chunk_by(|(first, _), (second, _)| first == second) {
        let (thread, all) = (own[0].0, Span::new(own[0].1.start, own[own.len() - 1].1.end));
        let sleeps = profile.thread(thread).pauses_in(all).iter().filter(|pause| pause.is_sleep());
        let sleeps =
            Vec::from_iter(sleeps.filter(|sleep| may_be_for_commit(profile, thread, sleep)));
        for burst in sleeps.chunk_by(|before, after| after.start - before.end <= LONGEST_GAP) {
            let span = |sleep: &Pause| Span::new(sleep.start, sleep.end);
            let syncs = burst.iter().filter(|sleep| waits.has_one_in(thread, span(sleep)));
            if syncs.clone().count() as f64 >= LEAST_SYNC_SHARE * burst.len() as f64 {
                bursts.push((thread, span(burst[0]).around(span(burst[burst.len() - 1]))));
            } else {
                bursts.extend(syncs.map(|sleep| (thread, span(sleep))));
            }
        }
    }
    bursts
}
