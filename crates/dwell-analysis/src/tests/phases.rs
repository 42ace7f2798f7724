use dwell_format::{Access, Mark, MarkKind, ThreadId};

use super::script::{Script, ms, whole};
use crate::views::phases::{self, MAX_PHASE_DEPTH};
use crate::{Filter, Metric, Profile, Selection};

impl Script {
    pub(super) fn mark(&mut self, thread: ThreadId, kind: MarkKind, name: &str, at: f64) {
        let name = Some(self.builder.string(name));
        self.builder.events.marks.push(Mark { time: ms(at), thread, kind, name, value: 0 });
    }

    pub(super) fn phase(&mut self, thread: ThreadId, name: &str, from: f64, to: f64) {
        self.mark(thread, MarkKind::Begin, name, from);
        self.mark(thread, MarkKind::End, "", to);
    }
}

/// Each row's path, count, total and CPU time.
#[track_caller]
fn check(selection: &Selection<'_>, expected: &[(&str, u64, f64, f64)]) {
    let rows = phases::tree(selection).unwrap().rows;
    let found: Vec<_> = rows
        .iter()
        .map(|row| (row.path.join("/"), row.count, row.total, row.ledger.cpu()))
        .collect();
    let expected = expected
        .iter()
        .map(|&(path, count, total, cpu)| (path.to_owned(), count, ms(total), ms(cpu)));
    assert_eq!(found, Vec::from_iter(expected));
}

/// A worker that marks nothing from 0, and one that marks a task.
fn linker() -> Profile {
    let mut script = Script::new(Access::Full);
    let main = script.process("ld", None, 0.0);
    let (silent, marking) = (script.thread(main, 0.0), script.thread(main, 40.0));
    script.phase(main, "read", 10.0, 30.0);
    script.phase(main, "write", 40.0, 90.0);
    script.phase(marking, "task", 50.0, 60.0);
    script.sleep_unseen(silent, 0.0, 40.0);
    [(marking, 60.0), (silent, 100.0), (main, 100.0)]
        .into_iter()
        .for_each(|(thread, at)| _ = script.exit(thread, at));
    script.load(100.0)
}

#[test]
fn a_phase_covers_the_threads_that_its_own_started() {
    let profile = linker();
    check(
        &whole(&profile),
        &[("read", 1, 20.0, 20.0), ("write", 1, 50.0, 120.0), ("write/task", 1, 10.0, 10.0)],
    );
    assert_eq!(phases::tree(&whole(&profile)).unwrap().outside, ms(30.0));
}

#[test]
fn filters_clip_phases_and_a_phase_filters_the_rest() {
    let profile = linker();
    let select = |filter| Selection::new(&profile, &filter).unwrap();
    check(
        &select(Filter { from: Some(ms(80.0)), ..Filter::default() }),
        &[("write", 1, 10.0, 20.0)],
    );
    check(
        &select(Filter { threads: vec!["1".into()], ..Filter::default() }),
        &[("read", 1, 20.0, 0.0), ("write", 1, 50.0, 50.0)],
    );
    let both =
        select(Filter { phases: vec!["read".into(), "write/task".into()], ..Filter::default() });
    assert_eq!(
        (both.elapsed(), Metric::Path.table(&both).unwrap().total().total),
        (ms(30.0), ms(30.0).0)
    );
    assert_eq!(Metric::Wall.table(&both).unwrap().total().total, ms(50.0).0);
}

#[test]
fn unbalanced_marks_are_counted_and_make_no_deep_tree() {
    let mut script = Script::new(Access::User);
    let main = script.process("loop", None, 0.0);
    script.mark(main, MarkKind::End, "", 0.0);
    (0..1000).for_each(|_| script.mark(main, MarkKind::Begin, "again", 1.0));
    script.exit(main, 2.0);
    let profile = script.load(2.0);
    let tree = phases::tree(&whole(&profile)).unwrap();
    assert_eq!(
        (tree.rows.len(), tree.stray_ends, tree.too_deep),
        (MAX_PHASE_DEPTH, 1, 1000 - MAX_PHASE_DEPTH as u64)
    );
    assert!(tree.rows.iter().all(|row| row.unfinished == 1 && row.lengths.is_none()));
}

#[test]
fn percentiles_of_a_repeated_phase() {
    let mut script = Script::new(Access::User);
    let main = script.process("game", None, 0.0);
    (1..=100).for_each(|frame| {
        script.phase(main, "frame", f64::from(frame * 100), f64::from(frame * 101))
    });
    script.exit(main, 20_000.0);
    let profile = script.load(20_000.0);
    assert_eq!(
        phases::tree(&whole(&profile)).unwrap().rows[0].lengths,
        Some([50.0, 95.0, 100.0].map(ms))
    );
}
