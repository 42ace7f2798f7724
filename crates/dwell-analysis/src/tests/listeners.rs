//! Servers that start threads or processes for their connections, and masters with workers.

use dwell_format::*;

use super::script::{Script, ms, whole};
use super::turns::{ACCEPTING, attached, descriptors, found, kinds, serve, socket};
use crate::Profile;
use crate::views::service::{is_service, longest_shutdown, loops};

/// It listens for 200 ms, and starts enough threads to show that each is for one connection.
fn accept_brief_connections(script: &mut Script, listener: ThreadId) {
    serve(script, listener, ACCEPTING, 0, 200);
    for at in (1..20).map(f64::from) {
        let thread = script.thread(listener, at);
        script.exit(thread, at + 0.2);
    }
}

#[test]
fn a_thread_for_one_connection_is_one_turn_apart_from_its_waits_for_the_client() {
    for (duty, stalls, findings) in
        [(Duty::Outgoing, 1, 1), (Duty::Other, 1, 0), (Duty::Accepted, 0, 0)]
    {
        let (mut script, main) = attached(Access::Full);
        accept_brief_connections(&mut script, main);
        let (slow, resource) = (script.thread(main, 30.0), socket(&mut script, "connection", duty));
        script.sleep(slow, "handle;read", Cause::Socket, 30.1, 130.0).resource = resource;
        script.exit(slow, 130.1);
        let profile = script.load(200.0);
        assert_eq!(found(&profile), vec![("handle".into(), ms(100.1)); stalls], "{duty:?}");
        assert_eq!(kinds(&profile).len(), findings, "{duty:?}");
    }
}

/// A listener that ends at 300 ms has a connection in each 10 ms up to 200 ms, and one more child, which waits all of its `life`.
fn beside_connections(life: [f64; 2], cause: Cause, duty: Duty) -> Profile {
    let (mut script, main) = attached(Access::Full);
    serve(&mut script, main, ACCEPTING, 0, 300);
    script.exit(main, 300.1);
    let (child, resource) = (script.thread(main, life[0]), socket(&mut script, "set", duty));
    script.sleep(child, "start;wait", cause, life[0] + 0.1, life[1]).resource = resource;
    script.exit(child, life[1] + 0.1);
    for at in (1..=20).map(|index| f64::from(index) * 10.0) {
        let thread = script.thread(main, at);
        script.exit(thread, at + 0.2);
    }
    script.load(301.0)
}

#[test]
fn a_helper_that_waits_until_the_shutdown_is_no_stalled_connection() {
    for (life, cause, duty, stalls) in [
        ([5.0, 300.0], Cause::Condition, Duty::Other, 0),
        ([5.0, 250.0], Cause::Poll, Duty::Signals, 0),
        // These end by themselves, come too late, or leave before the last connection.
        ([5.0, 250.0], Cause::Condition, Duty::Other, 1),
        ([150.0, 300.0], Cause::Condition, Duty::Other, 1),
        ([5.0, 150.0], Cause::Poll, Duty::Signals, 1),
        // This one waits for a backend.
        ([5.0, 300.0], Cause::Socket, Duty::Outgoing, 1),
    ] {
        assert_eq!(
            found(&beside_connections(life, cause, duty)).len(),
            stalls,
            "{life:?} {cause:?}"
        );
    }
}

#[test]
fn what_a_server_started_before_it_listened_is_no_connection() {
    let (mut script, main) = attached(Access::Full);
    for at in (1..20).map(f64::from) {
        let step = script.process("server", Some(main), at);
        script.exit(step, at + 0.2);
    }
    serve(&mut script, main, ACCEPTING, 20, 100);
    let profile = script.load(100.0);
    assert_eq!(Vec::from_iter(profile.serving_loops().iter().map(|it| it.threads.len())), [1]);
}

#[test]
fn threads_for_one_connection_each_are_idle_while_there_is_none() {
    let profile = beside_connections([5.0, 5.5], Cause::Condition, Duty::Other);
    let rows = loops(&whole(&profile));
    let row = rows.iter().find(|row| row.threads > 1).unwrap();
    assert_eq!((row.busy, row.lifetime), (ms(4.6), whole(&profile).elapsed()));
}

#[test]
fn a_shutdown_is_named_and_a_thread_that_it_starts_is_no_connection() {
    let (mut script, main) = attached(Access::Full);
    accept_brief_connections(&mut script, main);
    let saver = script.thread(main, 200.05);
    script.compute(saver, "save", 201, 300);
    script.exit(saver, 300.0);
    script.sleep(main, "main;pthread_join", Cause::Join, 200.1, 300.0);
    script.exit(main, 301.0);
    let profile = script.load(301.0);
    let shutdown = longest_shutdown(&whole(&profile)).map(|(_, span)| span);
    assert_eq!((found(&profile), shutdown), (vec![], Some(Span::new(ms(200.0), ms(301.0)))));
}

#[test]
fn connections_from_the_backlog_count_though_the_listener_never_sleeps_again() {
    let (mut script, main) = attached(Access::Full);
    serve(&mut script, main, ACCEPTING, 0, 1);
    for index in 1..=20 {
        let thread = script.thread(main, 1.0 + 0.01 * f64::from(index));
        script.exit(thread, if index == 7 { 90.0 } else { 1.5 });
    }
    script.exit(main, 100.0);
    assert_eq!(found(&script.load(100.0)).len(), 1);
}

#[test]
fn a_master_of_listening_workers_is_a_service_unless_it_may_have_their_client() {
    for (has_client, cause) in
        [(false, Cause::Signal), (true, Cause::Signal), (false, Cause::Socket)]
    {
        let mut script = Script::new(Access::Full);
        let main = script.process("server", None, 0.0);
        script.compute(main, "main;load", 0, 50);
        let worker = script.process("server", Some(main), 50.0);
        serve(&mut script, worker, ACCEPTING, 50, 200);
        if has_client {
            let client = script.process("server", Some(main), 50.05);
            let (process, name) =
                (script.builder.definitions[client].process, script.builder.string("client"));
            let program = Program { process, time: ms(51.0), name, ..Program::default() };
            script.builder.definitions.programs.push(program);
            script.exit(client, 199.0);
        }
        script.sleep(main, "main;wait", cause, 50.1, 200.0);
        script.exit(worker, 200.05);
        script.exit(main, 200.1);
        script.outcome.exit_code = Some(0);
        assert_eq!(is_service(&whole(&script.load(200.1))), !has_client && cause == Cause::Signal);
    }
}

#[test]
fn a_masters_wait_for_its_last_workers_is_its_shutdown() {
    // With a worker left, or long before its own end, the master is still at work.
    for (second_ends, master_ends, stalls) in [(200, 320, 0), (319, 320, 1), (200, 500, 1)] {
        let (mut script, master) = attached(Access::Full);
        let workers = [0.5; 2].map(|at| script.process("server", Some(master), at));
        for at in (0..200).chain(300..master_ends).map(f64::from) {
            script.sleep(master, "main;tick;select", Cause::Timer, at + 0.1, at + 1.0);
        }
        script.sleep(master, "main;stop;waitpid", Cause::ChildExit, 200.1, 300.0);
        for (worker, end) in workers.into_iter().zip([200, second_ends]) {
            serve(&mut script, worker, ACCEPTING, 1, end);
            script.exit(worker, f64::from(end) + 0.1);
        }
        script.exit(master, f64::from(master_ends) + 0.1);
        let profile = script.load(f64::from(master_ends) + 0.1);
        assert_eq!(found(&profile).len(), stalls, "{second_ends} {master_ends}");
    }
}

/// A listener starts a thread at 50 ms, which waits for a backend for 100 ms and ends.
fn with_one_connection(script: &mut Script, listener: ThreadId) {
    let port = socket(script, "listener", Duty::Accepting);
    for (from, to) in [(0.1, 49.9), (50.1, 200.0)] {
        script.sleep(listener, "main;accept", Cause::Socket, from, to).resource = port;
    }
    let thread = script.thread(listener, 50.0);
    script.sleep(thread, "start;serve;backend;read", Cause::Socket, 50.1, 150.0);
    script.exit(thread, 150.1);
}

#[test]
fn a_single_connection_is_a_turn_where_its_listener_does_nothing_else() {
    let (mut script, main) = attached(Access::Full);
    with_one_connection(&mut script, main);
    assert_eq!(found(&script.load(200.0)), [("backend".into(), ms(100.1))]);
}

#[test]
fn a_brief_connection_joins_the_loop_of_the_lasting_ones() {
    let (mut script, main) = attached(Access::Full);
    let (lasting, client) = (script.thread(main, 0.0), socket(&mut script, "own", Duty::Accepted));
    for at in (0..200).map(f64::from) {
        script.sleep(lasting, "start;serve;read", Cause::Socket, at + 0.1, at + 1.0).resource =
            client;
    }
    with_one_connection(&mut script, main);
    let profile = script.load(200.0);
    assert_eq!(
        (found(&profile), kinds(&profile)),
        (vec![("backend".into(), ms(100.1))], vec!["stalls"])
    );
}

#[test]
fn a_thread_is_no_connection_if_its_listener_serves_others_or_only_timed_out() {
    for (timeout, stalls) in [(None, 0), (Some(ms(49.8)), 0), (Some(ms(1000.0)), 1)] {
        let (mut script, main) = attached(Access::Full);
        let port = socket(&mut script, "listener", Duty::Accepting);
        let (one, two) = ([0.0, 50.0, 150.0], [0.0, 50.0, 100.0, 150.0]);
        let turns = if timeout.is_some() { &one[..] } else { &two[..] };
        for pair in turns.windows(2) {
            let wait = script.sleep(main, "main;poll", Cause::Poll, pair[0] + 0.1, pair[1] - 0.1);
            (wait.resource, wait.timeout) = (port, timeout);
        }
        let child = script.thread(main, 50.0);
        script.compute(child, "start;work", 51, 140);
        script.exit(child, 140.0);
        assert_eq!(found(&script.load(149.9)).len(), stalls, "{timeout:?}");
    }
}

#[test]
fn a_loop_goes_on_after_a_thread_of_its_own_has_stopped_listening() {
    let (mut script, main) = attached(Access::Full);
    let admin = script.thread(main, 0.5);
    serve(&mut script, admin, ACCEPTING, 1, 200);
    script.exit(admin, 200.1);
    for at in (0..220).chain(300..320).map(f64::from) {
        script.sleep(main, "main;next_job", Cause::Condition, at + 0.1, at + 1.0);
    }
    script.compute(main, "main;scan", 220, 300);
    script.exit(main, 320.1);
    assert_eq!(found(&script.load(320.1)), [("scan".into(), ms(80.1))]);
}

#[test]
fn a_connections_work_is_not_cut_at_its_unseen_sleeps() {
    let (mut script, main) = attached(Access::User);
    accept_brief_connections(&mut script, main);
    let slow = script.thread(main, 30.0);
    for at in (30..150).step_by(10) {
        script.compute(slow, "start;serve;scan", at + 1, at + 10);
        script.sleep_unseen(slow, f64::from(at) + 9.6, f64::from(at) + 9.7);
    }
    script.exit(slow, 150.0);
    let found = found(&script.load(200.0));
    assert!(matches!(found[..], [(_, length)] if length > ms(119.0)), "{found:?}");
}

#[test]
fn workers_that_poll_only_their_listener_are_no_event_loop_and_one_stands_for_all() {
    for (duty, expected) in
        [(Duty::Accepting, vec![]), (Duty::Listening, vec!["blocked-event-loop"])]
    {
        let mut script = Script::new(Access::Full);
        let master = script.process("server", None, 0.0);
        script.sleep(master, "main;select", Cause::Poll, 1.0, 200.0);
        for (name, duty) in [("unasked", Duty::Other), ("set", duty)] {
            let worker = script.process("server", Some(master), 0.5);
            let set = descriptors(&mut script, ResourceKind::DescriptorSet, name, duty);
            for at in (1..199).map(f64::from) {
                script.sleep(worker, "work;handle;read", Cause::Socket, at + 0.1, at + 0.4);
                script.sleep(worker, "work;select", Cause::Poll, at + 0.5, at + 1.0).resource = set;
            }
            script.exit(worker, 199.5);
        }
        script.exit(master, 200.1);
        let profile = script.load(200.1);
        assert_eq!((is_service(&whole(&profile)), kinds(&profile)), (true, expected));
    }
}
