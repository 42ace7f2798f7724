//! A server's turns and stalls.

use dwell_format::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::script::{Script, check, ms, whole};
use crate::findings::findings;
use crate::views::path::path;
use crate::views::service::loops;
use crate::views::stalls::{Paths, stalls};
use crate::{Filter, Metric, Profile, Selection};

pub(super) fn attached(access: Access) -> (Script, ThreadId) {
    let mut script = Script::new(access);
    script.setup.scope = Scope::Attached;
    let main = script.process("server", None, 0.0);
    (script, main)
}

pub(super) fn socket(script: &mut Script, name: &str, duty: Duty) -> Option<ResourceId> {
    descriptors(script, ResourceKind::Socket, name, duty)
}

pub(super) fn descriptors(
    script: &mut Script,
    kind: ResourceKind,
    name: &str,
    duty: Duty,
) -> Option<ResourceId> {
    let symbol = script.builder.string(name);
    let row = Resource { kind, name: Some(symbol), ..Resource::default() };
    let resource = script.builder.resource(row).0;
    script.builder.definitions.resource_names.push(ResourceName {
        resource,
        symbol,
        offset: 0,
        duty,
    });
    Some(resource)
}

/// Turns of 0.1 ms, one each millisecond.
pub(super) fn serve(
    script: &mut Script,
    thread: ThreadId,
    (names, cause): (&str, Cause),
    from: u32,
    to: u32,
) {
    let kind =
        if cause == Cause::Poll { ResourceKind::DescriptorSet } else { ResourceKind::Socket };
    let listener = descriptors(script, kind, "listener", Duty::Listening);
    for at in (from..to).map(f64::from) {
        script.sleep(thread, names, cause, at + 0.1, at + 1.0).resource = listener;
    }
}

const POLLING: (&str, Cause) = ("main;run;epoll_wait", Cause::Poll);
pub(super) const ACCEPTING: (&str, Cause) = ("main;accept", Cause::Socket);

pub(super) fn found(profile: &Profile) -> Vec<(String, Nanos)> {
    let rows = stalls(&whole(profile), 10, None, Paths::All).unwrap().rows;
    rows.into_iter().map(|row| (row.blame.place.function, row.span.length())).collect()
}

pub(super) fn kinds(profile: &Profile) -> Vec<&'static str> {
    findings(&whole(profile)).unwrap().found.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_long_turn_is_found_in_a_loop_that_is_too_idle_to_have_other_samples() {
    let (mut script, main) = attached(Access::Full);
    serve(&mut script, main, POLLING, 0, 50);
    script.compute(main, "main;run;scan", 50, 130);
    serve(&mut script, main, POLLING, 130, 150);
    let profile = script.load(150.0);
    assert_eq!(
        (found(&profile), kinds(&profile)),
        (vec![("scan".into(), ms(80.1))], vec!["stalls"])
    );
}

#[test]
fn long_calls_that_part_at_the_loop_are_two_turns() {
    let (mut script, main) = attached(Access::Full);
    serve(&mut script, main, POLLING, 0, 50);
    script.compute(main, "main;run;on_read", 50, 130);
    script.compute(main, "main;run;on_timer", 130, 190);
    serve(&mut script, main, POLLING, 190, 200);
    assert_eq!(
        found(&script.load(200.0)),
        [("on_read".into(), ms(80.5)), ("on_timer".into(), ms(59.6))]
    );
}

/// Between two spells of ordinary turns, `scan` runs for each of the `parts`, with a brief sleep after all but the last.
fn in_parts(access: Access, parts: &[u32], seen: Option<usize>) -> Profile {
    let (mut script, main) = attached(access);
    serve(&mut script, main, POLLING, 0, 200);
    (0..20).for_each(|at| script.sample(main, "main;run;reply", f64::from(at) * 10.0 + 0.05));
    let mut at = 200;
    for (index, &part) in parts.iter().enumerate() {
        let (from, to) = (f64::from(at) + 0.2, f64::from(at) + 0.26);
        match index {
            0 => {}
            _ if Some(index) == seen => _ = script.sleep(main, POLLING.0, POLLING.1, from, to),
            _ => script.sleep_unseen(main, from, to),
        }
        script.compute(main, "main;run;scan", at, at + part);
        at += part;
    }
    serve(&mut script, main, POLLING, at, at + 200);
    script.load(f64::from(at + 200))
}

/// In whole milliseconds: each stall's length, the least that it may be, and the most.
fn bounds(profile: &Profile) -> Vec<[u64; 3]> {
    let rows = stalls(&whole(profile), 100, None, Paths::All).unwrap().rows;
    Vec::from_iter(rows.iter().map(|row| {
        let length = row.span.length();
        assert_eq!(row.certainty.is_single, row.at_least.is_none());
        [Some(length), row.at_least, row.certainty.at_most]
            .map(|time| (time.unwrap_or(length).0 + 500_000) / 1_000_000)
    }))
}

#[test]
fn a_turn_is_joined_across_a_brief_unseen_sleep_and_says_so() {
    for access in [Access::Full, Access::User] {
        let profile = in_parts(access, &[40, 60], None);
        assert_eq!((bounds(&profile), kinds(&profile)), (vec![[100, 60, 100]], vec!["stalls"]));
    }
}

#[test]
fn a_joined_turn_raises_no_finding_unless_one_part_is_long_enough() {
    let profile = in_parts(Access::Full, &[10, 30, 5, 20], None);
    assert_eq!((bounds(&profile), kinds(&profile)), (vec![[65, 30, 65]], vec![]));
}

#[test]
fn like_turns_with_unseen_sleeps_between_stay_apart_and_say_that_they_may_be_one() {
    assert_eq!(bounds(&in_parts(Access::Full, &[60; 3], None)), [[60, 60, 180]; 3]);
}

#[test]
fn one_seen_visit_among_like_turns_settles_the_other_sleeps() {
    assert_eq!(bounds(&in_parts(Access::Full, &[60; 3], Some(1))), [[60; 3]; 3]);
    assert_eq!(bounds(&in_parts(Access::Full, &[80, 40, 60], Some(1))), [[100, 60, 100], [80; 3]]);
}

#[test]
fn slow_requests_that_meet_by_chance_are_not_joined() {
    let (mut script, main) = attached(Access::Full);
    let (mut random, mut at, mut truth) = (fastrand::Rng::with_seed(1), 0, Vec::new());
    for _ in 0..1000 {
        let is_slow = random.u32(..10) == 0;
        let length = if is_slow { random.u32(20..60) } else { 0 };
        script.compute(main, "main;run;scan", at, at + length);
        truth.extend(is_slow.then_some(u64::from(length)));
        at += length;
        if is_slow {
            script.sleep_unseen(main, f64::from(at) + 0.02, f64::from(at) + 0.05);
        } else {
            serve(&mut script, main, POLLING, at, at + 1);
            at += 1;
        }
    }
    let profile = script.load(at.into());
    let rows = stalls(&whole(&profile), 1000, None, Paths::All).unwrap().rows;
    let lengths = rows.iter().map(|row| (row.span.length().0 + 500_000) / 1_000_000);
    truth.sort_by_key(|&length| std::cmp::Reverse(length));
    assert_eq!(Vec::from_iter(lengths), truth);
    assert!(rows.iter().any(|row| row.certainty.at_most.is_some()));
}

/// `scan` runs from 200 to 300 ms, with the `sleeps` unseen, under a breakpoint that is set at `since` and has the `hits`.
fn watched(point: (&str, Cause), since: f64, hits: &[f64], sleeps: &[f64]) -> Profile {
    let (mut script, main) = attached(Access::User);
    serve(&mut script, main, point, 0, 200);
    (0..20).for_each(|at| script.sample(main, "main;run;reply", f64::from(at) * 10.0 + 0.05));
    script.compute(main, "main;run;scan", 200, 300);
    sleeps.iter().for_each(|&at| script.sleep_unseen(main, at, at + 0.05));
    serve(&mut script, main, point, 300, 400);
    let (stack, mut since) = (script.stack(point.0), ms(since));
    for time in hits.iter().copied().chain([300.08]).map(ms) {
        let since = std::mem::replace(&mut since, time);
        script.builder.events.visits.push(Visit { time, thread: main, stack, since });
    }
    script.load(400.0)
}

fn observed(profile: &Profile) -> Vec<bool> {
    let rows = stalls(&whole(profile), 100, None, Paths::All).unwrap().rows;
    rows.iter().map(|row| row.certainty.is_observed).collect()
}

#[test]
fn a_watched_turn_is_one_whatever_its_unseen_sleeps() {
    let profile = watched(POLLING, 203.0, &[], &[225.2, 250.2, 275.2]);
    assert_eq!((bounds(&profile), observed(&profile)), (vec![[100; 3]], vec![true]));
    assert_eq!(observed(&in_parts(Access::User, &[100], None)), [false]);
}

#[test]
fn a_finding_says_whether_its_turn_was_only_inferred() {
    let caveat = |profile: Profile| findings(&whole(&profile)).unwrap().found[0].caveat;
    assert_eq!(caveat(watched(POLLING, 203.0, &[], &[])), "");
    assert!(caveat(in_parts(Access::User, &[100], None)).contains("inferred"));
}

#[test]
fn a_hit_parts_two_turns_with_or_without_a_sleep() {
    for sleeps in [&[][..], &[230.22, 260.22]] {
        let profile = watched(POLLING, 202.0, &[230.2, 260.2], sleeps);
        assert_eq!((bounds(&profile), kinds(&profile)), (vec![[40; 3], [30; 3], [30; 3]], vec![]));
        assert_eq!(profile.serving_loops()[0].count, 302);
    }
}

#[test]
fn a_run_of_a_call_that_was_seen_to_repeat_is_no_sure_stall_where_it_was_not_watched() {
    let profile = watched(POLLING, 270.2, &[280.2, 290.2], &[]);
    assert_eq!(bounds(&profile), [[80, 10, 80], [10; 3], [10; 3]]);
    assert_eq!(kinds(&profile), [""; 0]);
}

#[test]
fn a_thread_that_may_take_work_without_its_wait_is_not_observed_by_a_lack_of_hits() {
    let profile = watched(("main;run;read", Cause::Pipe), 203.0, &[], &[]);
    assert_eq!((bounds(&profile), observed(&profile)), (vec![[100; 3]], vec![false]));
}

#[test]
fn a_poll_that_mostly_finds_work_is_made_for_each_turn() {
    let hits = Vec::from_iter((1..=8).map(|hit| 200.2 + f64::from(hit)));
    let profile = watched(("main;run;read", Cause::Pipe), 200.2, &hits, &[]);
    assert_eq!((bounds(&profile), observed(&profile)), (vec![[92; 3]], vec![true]));
}

#[test]
fn a_loops_longest_turn_is_as_sure_as_its_stall() {
    let longest = |profile: Profile| {
        let certainty = loops(&whole(&profile))[0].certainty;
        certainty.map(|it| (it.is_single, it.is_observed))
    };
    assert_eq!(longest(watched(POLLING, 203.0, &[], &[])), Some((true, true)));
    assert_eq!(longest(in_parts(Access::User, &[100], None)), Some((true, false)));
    assert_eq!(longest(in_parts(Access::User, &[40, 60], None)), Some((false, false)));
    assert_eq!(longest(in_parts(Access::User, &[], None)), None);
}

fn moments(most: usize) -> impl Strategy<Value = Vec<f64>> {
    let tenths = prop::collection::btree_set(2001..2999_u32, 0..most);
    tenths.prop_map(|all| all.into_iter().map(|tenth| f64::from(tenth) / 10.0).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..ProptestConfig::default() })]

    /// As in a damaged file, the breakpoint may be set after its first hit.
    #[test]
    fn no_turn_spans_a_hit_or_overlaps_another(since in 0.0..400.0, hits in moments(12), sleeps in moments(12), polls: bool) {
        let point = if polls { POLLING } else { ("main;run;read", Cause::Pipe) };
        let profile = watched(point, since, &hits, &sleeps);
        let turns = &profile.serving_loops()[0].threads[0].1.all;
        prop_assert!(turns.windows(2).all(|pair| pair[0].span.end <= pair[1].span.start));
        for turn in turns {
            let (span, length) = (turn.span, turn.span.length());
            prop_assert!(turn.sure_length() <= length && length <= turn.longest_reading());
            let is_inside = |&hit: &f64| span.start < ms(hit - 0.5) && ms(hit + 0.5) < span.end;
            prop_assert!(!hits.iter().any(is_inside), "{turn:?}");
        }
        let row = &loops(&whole(&profile))[0];
        prop_assert!(row.blurred <= row.busy && row.busy <= row.lifetime);
    }
}

#[test]
fn a_busy_thread_without_an_idle_point_is_named() {
    let (mut script, main) = attached(Access::Full);
    let busy = script.thread(main, 0.0);
    script.switch(busy, State::Running, 0.0);
    serve(&mut script, main, POLLING, 0, 100);
    let profile = script.load(100.0);
    let (thread, share) = crate::views::service::outside_loops(&whole(&profile)).unwrap();
    assert_eq!((thread.tid, (110.0 * share).round()), (profile.definitions[busy].tid, 100.0));
}

#[test]
fn a_stall_is_not_charged_to_a_sample_outside_it() {
    let (mut script, main) = attached(Access::Full);
    script.setup.period = ms(10.0);
    serve(&mut script, main, POLLING, 0, 50);
    script.sample(main, "main;run;reply", 49.05);
    script.process("child", Some(main), 58.0);
    serve(&mut script, main, POLLING, 58, 70);
    assert_eq!(found(&script.load(70.0)), [("fork".into(), ms(8.1))]);
}

#[test]
fn a_parked_thread_of_a_scheduler_blocks_nothing() {
    for (names, expected) in
        [("runtime.schedule;runtime.futex", None), ("main.handle;runtime.futex", Some("stalls"))]
    {
        let (mut script, main) = attached(Access::Full);
        let polling = ("runtime.schedule;runtime.netpoll", Cause::Poll);
        serve(&mut script, main, polling, 0, 50);
        script.sleep(main, names, Cause::Futex, 50.1, 250.0);
        serve(&mut script, main, polling, 250, 270);
        assert_eq!(kinds(&script.load(270.0)), Vec::from_iter(expected));
    }
}

#[test]
fn a_wait_for_ones_turn_at_a_pools_pipe_is_a_visit_only_within_the_same_call() {
    for (lock, stalls) in
        [("main;work;std::take;__new_sem_wait", 0), ("main;work;__new_sem_wait", 1)]
    {
        let (mut script, main) = attached(Access::Full);
        for at in (0..100).map(f64::from) {
            script.sleep(main, "main;work;std::take;read", Cause::Pipe, at + 0.1, at + 1.0);
        }
        script.sleep(main, lock, Cause::Futex, 100.1, 160.0);
        script.sleep(main, "main;work;std::take;read", Cause::Pipe, 160.1, 170.0);
        assert_eq!(found(&script.load(170.0)).len(), stalls, "{lock}");
    }
}

#[test]
fn a_stalls_path_leaves_its_thread_only_for_as_long_as_that_waited() {
    let (mut script, main) = attached(Access::Full);
    let other = script.thread(main, 0.0);
    serve(&mut script, main, POLLING, 0, 50);
    script.compute(main, "main;run;scan", 50, 130);
    script.sleep(other, "accept_all;read", Cause::Terminal, 0.1, 130.05);
    script.sleep(main, "main;run;scan;write", Cause::Pipe, 130.01, 130.08);
    script.wake(other, main, 130.08);
    script.sleep(other, "accept_all;read", Cause::Terminal, 130.09, 150.0);
    serve(&mut script, main, POLLING, 130, 150);
    let profile = script.load(150.0);
    let stall = stalls(&whole(&profile), 1, None, Paths::All).unwrap().rows.remove(0);
    assert_eq!(stall.path.unwrap().parts[0].place.function, "scan");

    let (from, to) = (Some(stall.span.start), Some(stall.span.end));
    let threads = vec![stall.thread.tid.0.to_string()];
    let range = Filter { threads, from, to, ..Filter::default() };
    let path = path(&Selection::new(&profile, &range).unwrap(), 1).unwrap();
    assert_eq!(path.threads[0].0.tid, stall.thread.tid);
}

#[test]
fn a_child_that_was_forked_in_a_turn_waits_in_a_loop_of_its_own() {
    let (mut script, main) = attached(Access::Full);
    serve(&mut script, main, POLLING, 0, 200);
    script.sample(main, "main;run;on_signal;start_worker", 5.05);
    let worker = script.process("server", Some(main), 5.06);
    let waiting = "main;run;on_signal;start_worker;work;epoll_wait";
    script.sleep(worker, waiting, Cause::Poll, 5.2, 100.0);
    script.sleep(worker, waiting, Cause::Poll, 100.1, 200.0);
    let profile = script.load(200.0);
    assert_eq!((found(&profile), kinds(&profile)), (vec![], vec![]));
}

#[test]
fn a_sleep_in_each_job_is_no_polling_though_two_jobs_may_come_together() {
    let (mut script, main) = attached(Access::Full);
    let other = script.thread(main, 0.0);
    for at in (0..40).map(|job| f64::from(job) * 10.0) {
        script.sleep(main, "next_job", Cause::Socket, at, at + 4.0);
        script.sleep(main, "job", Cause::Timer, at + 4.0, at + 7.0).timeout = Some(ms(3.0));
        let is_pair = at % 80.0 == 0.0;
        let (names, cause) =
            if is_pair { ("job", Cause::Timer) } else { ("next_job", Cause::Socket) };
        script.sleep(main, names, cause, at + 7.0, at + 10.0).timeout = is_pair.then(|| ms(3.0));
        script.sleep(other, "other_job", Cause::Pipe, at + 5.0, at + 14.0);
    }
    let profile = script.load(400.0);
    assert!(profile.graph().loops.of(main).is_empty());
    check(&profile, Metric::Path, &[("job", 135.0), ("next_job", 265.0)]);
}

#[test]
fn pools_that_wait_wholly_in_a_library_are_told_apart_by_their_names() {
    let (mut script, main) = attached(Access::Full);
    for name in ["pool-1-thread-1", "pool-1-thread-12", "pool-2-thread-1", "Sweeper"] {
        let (thread, name) = (script.thread(main, 0.0), script.builder.string(name));
        script.builder.definitions.thread_names.push(ThreadName { thread, time: ms(0.0), name });
        for at in (0..20).map(f64::from) {
            script.sleep(thread, "pthread_cond_wait", Cause::Condition, at + 0.1, at + 1.0);
        }
    }
    let profile = script.load(20.0);
    let mut sizes = Vec::from_iter(profile.serving_loops().iter().map(|it| it.threads.len()));
    sizes.sort_unstable();
    assert_eq!(sizes, [1, 1, 2]);
}
