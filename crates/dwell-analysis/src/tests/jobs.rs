//! Builds and scripts: their steps, slots, predictions and findings.

use dwell_format::*;

use super::script::{Script, ms, predicted, whole};
use crate::findings::{Figure, Finding, findings};
use crate::views::limits::{Limit, limits};
use crate::views::processes;
use crate::{Filter, Profile, Selection};

fn execute(script: &mut Script, thread: ThreadId, line: &str, at: f64) {
    let (process, builder) = (script.builder.definitions[thread].process, &mut script.builder);
    let (name, line) = (builder.string(line.split(' ').next().unwrap()), builder.string(line));
    let program = Program { process, time: ms(at), name, executed: true, command_line: Some(line) };
    builder.definitions.programs.push(program);
}

/// The runner sleeps whenever no job starts or ends, and each job computes from its start to its end.
fn build(runner: &str, cpus: u32, jobs: &[(&str, u32, u32)]) -> Profile {
    let mut script = Script::new(Access::Full);
    (script.setup.cpus, script.outcome.exit_code) = (Some(cpus), Some(0));
    let root = script.process("dwell", None, 0.0);
    execute(&mut script, root, runner, 0.0);
    let mut ends = Vec::new();
    for &(line, start, end) in jobs {
        let job = script.process("fork", Some(root), start.into());
        execute(&mut script, job, line, start.into());
        script.compute(job, "main;work", start, end);
        script.exit(job, end.into());
        ends.push((f64::from(end), job));
    }
    ends.sort_by(|a, b| a.0.total_cmp(&b.0));
    ends.dedup_by_key(|&mut (end, _)| end);
    let mut awake = 0.0;
    for (end, job) in ends {
        script.sleep(root, "main;wait", Cause::ChildExit, awake + 1e-6, end);
        script.wake(job, root, end);
        awake = end;
    }
    script.exit(root, awake + 1e-6);
    script.load(awake + 1e-6)
}

#[track_caller]
fn check_prediction(profile: &Profile, change: &str, expected: f64) {
    let found = predicted(profile, &[change]).0 as f64 / 1e6;
    assert!((found - expected).abs() <= 0.01 * expected, "{change}: {found}");
}

fn limit_times(profile: &Profile) -> Vec<(Limit, u64)> {
    let times = limits(&whole(profile)).unwrap().times;
    times.into_iter().map(|(limit, time)| (limit, (time.0 + 5_000_000) / 10_000_000 * 10)).collect()
}

fn slots(profile: &Profile) -> Option<(u32, bool)> {
    limits(&whole(profile)).unwrap().slots.map(|slots| (slots.count, slots.is_inferred))
}

fn found(profile: &Profile, kind: &str) -> Vec<Finding> {
    findings(&whole(profile)).unwrap().found.into_iter().filter(|one| one.kind == kind).collect()
}

const LATE: [(&str, u32, u32); 6] = [
    ("cc -c a.c -o a.o", 0, 200),
    ("cc -c b.c -o b.o", 0, 300),
    ("cc -c c.c -o c.o", 200, 400),
    ("cc -c d.c -o d.o", 300, 500),
    ("cc -c big.c -o big.o", 400, 1400),
    ("ld -o app a.o b.o c.o d.o big.o", 1400, 1500),
];

const EARLY: [(&str, u32, u32); 6] = [
    ("cc -c big.c -o big.o", 0, 1000),
    ("cc -c a.c -o a.o", 0, 200),
    ("cc -c b.c -o b.o", 200, 500),
    ("cc -c c.c -o c.o", 500, 700),
    ("cc -c d.c -o d.o", 700, 900),
    ("ld -o app a.o b.o c.o d.o big.o", 1000, 1100),
];

#[test]
fn each_exec_is_a_row_and_their_paths_add_up() {
    let profile = build("make -j2", 2, &LATE);
    let rows = processes::rows(&whole(&profile)).unwrap();
    let labels = Vec::from_iter(rows.iter().map(|row| (row.label, row.depth)));
    assert_eq!(labels[..2], [("make", 0), ("cc a.c", 1)]);
    assert_eq!(labels[5..], [("cc big.c", 1), ("ld app", 1)]);
    assert_eq!((rows[5].span, rows[5].cpu), (Span::new(ms(400.0), ms(1400.0)), ms(1000.0)));
    assert_eq!(rows.iter().filter_map(|row| row.path).sum::<Nanos>(), profile.end);
    assert!(processes::is_batch(&whole(&profile), &rows) && !rows[0].is_step());

    let filter = Filter { processes: vec!["cc big.c".into()], ..Filter::default() };
    let picked = processes::rows(&Selection::new(&profile, &filter).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(picked.iter().map(|row| (row.label, row.depth))), [("cc big.c", 0)]);
}

#[test]
fn without_a_long_job_the_others_take_its_slot() {
    // a, b, c and d in two slots take 500, and the link waits for them all.
    check_prediction(&build("make -j2", 2, &EARLY), "process:big=0%", 600.0);
    check_prediction(&build("ninja", 2, &EARLY), "process:big=0%", 600.0);
    check_prediction(&build("make -j2", 2, &LATE), "process:cc big.c=50%", 1000.0);
    check_prediction(&build("make -j2", 2, &EARLY), "process:cc [a-d].c=0%", 1100.0);
}

#[test]
fn a_job_that_left_a_slot_vacant_still_waits_for_those_before_it() {
    let jobs = [
        ("test long", 0, 1000),
        ("test a", 0, 200),
        ("test b", 200, 400),
        ("test c", 400, 600),
        ("report", 1000, 1300),
        ("upload", 1000, 1100),
    ];
    // a, b and c take 400 in two slots, and the last two cannot start before that.
    check_prediction(&build("runner --jobs 2", 2, &jobs), "process:long=0%", 700.0);
}

#[test]
fn the_limit_is_the_cpus_the_slots_or_the_chain() {
    let (cpus, queue, chain) = (Limit::Cpus, Limit::Slots, Limit::Chain);
    assert_eq!(limit_times(&build("make -j2", 2, &LATE)), [(chain, 1000), (cpus, 500)]);
    assert_eq!(limit_times(&build("make -j2", 8, &LATE)), [(chain, 1100), (queue, 400)]);
    let serial =
        [("cc -c a.c -o a.o", 0, 500), ("cc -c b.c -o b.o", 500, 800), ("ld a.o b.o", 800, 900)];
    let profile = build("make", 2, &serial);
    assert_eq!(slots(&profile), Some((1, false)));
    assert_eq!(limit_times(&profile).first().map(|&(limit, _)| limit), Some(queue));
    assert_eq!(slots(&build("ninja", 8, &LATE)), Some((2, true)));
}

#[test]
fn a_script_has_no_slots_for_running_commands_beside_a_server_or_in_pipelines() {
    let beside = [("server", 0, 900), ("get a", 0, 300), ("get b", 300, 600), ("get c", 600, 880)];
    assert_eq!(slots(&build("bash test.sh", 2, &beside)), None);
    let piped = [("cat a", 0, 290), ("wc", 0, 300), ("cat b", 300, 590), ("wc", 300, 600)];
    assert_eq!(slots(&build("bash test.sh", 2, &piped)), None);
    assert_eq!(slots(&build("python3 pool.py", 2, &LATE)), Some((2, true)));
}

#[test]
fn a_long_step_is_to_be_started_first_or_split() {
    let [late] = &found(&build("make -j2", 2, &LATE), "long-step")[..] else { panic!() };
    assert!(
        late.advice.starts_with("Start it first") && late.cost.0.abs_diff(ms(400.0).0) < 5_000_000
    );
    assert!(late.figures.contains(&("step", Figure::Name("cc big.c".into()))));
    assert!(found(&build("make -j2", 2, &EARLY), "long-step").is_empty());

    let lopsided = [("cc -c big.c", 0, 1000), ("cc -c a.c", 0, 100), ("cc -c b.c", 100, 200)];
    let [long] = &found(&build("make -j2", 2, &lopsided), "long-step")[..] else { panic!() };
    assert!(long.advice.starts_with("Split") && long.cost.0.abs_diff(ms(400.0).0) < 5_000_000);
    assert!(found(&build("make -j2", 1, &lopsided), "long-step").is_empty());
}

#[test]
fn a_sub_make_with_a_lower_j_has_slots_of_its_own() {
    for (inner, expected) in [("make -j1", (1, false)), ("make", (2, false))] {
        let mut script = Script::new(Access::Full);
        (script.setup.cpus, script.outcome.exit_code) = (Some(2), Some(0));
        let root = script.process("dwell", None, 0.0);
        execute(&mut script, root, "make -j2", 0.0);
        let sub = script.process("fork", Some(root), 0.0);
        execute(&mut script, sub, inner, 0.0);
        for start in [0, 100, 200] {
            let (from, to) = (f64::from(start), f64::from(start + 100));
            let job = script.process("fork", Some(sub), from);
            execute(&mut script, job, &format!("cc -c {start}.c"), from);
            script.compute(job, "main;work", start, start + 100);
            script.exit(job, to);
            script.sleep(sub, "main;wait", Cause::ChildExit, from + 1e-6, to);
        }
        script.exit(sub, 300.1);
        script.sleep(root, "main;wait", Cause::ChildExit, 1e-6, 300.1);
        script.exit(root, 300.2);
        assert_eq!(slots(&script.load(300.2)), Some(expected), "{inner}");
    }
}
