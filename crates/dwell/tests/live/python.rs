//! CPython's frames and locks, in each version that dwell reads.

use std::path::Path;

use crate::lab::{
    Folded, Lab, User, assert_timed, assert_within, is_installed, number, rows, skip,
};
use crate::running::{Service, attach, interrupt};
use crate::stalls::finding;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../specimens/script.py");
/// Debian's is stripped.
const SYSTEM: &str = "/usr/bin/python3";

fn lab_with_script() -> Option<Lab> {
    let lab = Lab::new();
    lab.install(Path::new(SCRIPT), "script.py");
    (lab.any_user().is_some() && is_installed(SYSTEM)).then_some(lab)
}

/// Each interpreter with who runs it and at which level. `nobody` may be unable to read the fetched ones.
fn ways(lab: &Lab) -> Vec<(String, User, &'static str)> {
    let fetched = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/pythons");
    let mut ways =
        Vec::from_iter(lab.users().into_iter().map(|it| (SYSTEM.into(), it, "--access=full")));
    for version in ["3.10", "3.12", "3.13", "3.14"] {
        match fetched.join(version).join("bin/python") {
            python if python.exists() => {
                ways.push((python.display().to_string(), User::Root, "--access=user"))
            }
            _ => skip(
                &format!("Python {version}"),
                "`cargo xtask test` fetches it, if micromamba is installed",
            ),
        }
    }
    ways
}

/// Python 3.10 knows no class for a method.
fn through(folded: &Folded, function: &str) -> f64 {
    folded.sum(|frames| frames.iter().any(|frame| frame.rsplit('.').next() == Some(function)))
}

#[test]
fn each_step_has_its_own_time_under_its_own_name() {
    let Some(lab) = lab_with_script() else { return };
    let basic = (SYSTEM.to_owned(), User::Ordinary, "--access=basic");
    for (python, user, level) in ways(&lab).into_iter().chain([basic]) {
        let truth = lab.record(user, &[level, &python, "script.py", "steps"]);
        let (wall, cpu) = (lab.folded("wall"), lab.folded("cpu"));
        // The timer of `basic` misses ticks of a thread that keeps losing its CPU.
        let percent = if level == "--access=basic" { 50.0 } else { 10.0 };
        for step in ["größe", "compress", "recurse", "run_child", "collect"] {
            assert_within(percent, through(&wall, step), truth[step], (&python, level, step));
        }
        assert_eq!(wall.through(&["<module script>", "_PyEval_EvalFrameDefault"]), 0.0);
        assert!(wall.through(&["<module script>;steps", &["recurse"; 301].join(";")]) > 1.9e8);
        assert_within(2.0 * percent, cpu.through(&["collect;[garbage collection]"]), 2e8, &python);
        let in_zlib = cpu.sum(|it| it.iter().any(|frame| frame.contains("deflate")));
        assert_timed(in_zlib > 0.0 && cpu.through(&["steps;compress"]) > 0.9 * in_zlib, &cpu);
        let waits = lab.report(&["waits"]);
        let sleep =
            waits["places"].as_array().unwrap().iter().find(|it| it["function"] == "recurse");
        let line = number(&sleep.unwrap_or_else(|| panic!("{waits}"))["line"]) as usize;
        let source = std::fs::read_to_string(SCRIPT).unwrap();
        assert!(
            source.lines().nth(line - 1).unwrap().contains("else time.sleep"),
            "{python}: {line}"
        );
    }
}

#[test]
fn a_function_of_under_a_microsecond_keeps_its_share() {
    let Some(lab) = lab_with_script() else { return };
    for (python, user, level) in ways(&lab) {
        lab.record(user, &[level, &python, "script.py", "brief"]);
        let cpu = lab.folded("cpu");
        let share = through(&cpu, "brief") / through(&cpu, "call_briefly");
        assert_timed((0.16..0.4).contains(&share), (&python, share));
    }
}

#[test]
fn the_gil_is_a_lock_with_holders_that_have_their_python_names() {
    let Some(lab) = lab_with_script() else { return };
    for (python, user, level) in ways(&lab) {
        lab.record(user, &[level, &python, "script.py", "gil"]);
        let (locks, held) = (lab.report(&["locks"]), lab.folded("held"));
        assert_eq!(rows(&locks)[0]["lock"], "the GIL", "{python}");
        assert_timed(held.through(&["fight"]) > 0.8 * held.total(), (&python, &held));
        assert!(
            lab.stdout(&["report", "threads"]).contains("first_of_the_three_threads"),
            "{python}"
        );
        if crate::machine::has_two_cpus("a convoy") {
            let findings = lab.report(&["findings"]);
            assert_timed(finding(&findings, "lock-convoy", "spin").is_some(), (&python, findings));
        }
    }
}

#[test]
fn a_threading_lock_is_a_lock_and_a_queue_and_a_join_are_none() {
    let Some(lab) = lab_with_script() else { return };
    for (python, user, level) in ways(&lab) {
        for kind in ["lock", "rlock"] {
            lab.record(user, &[level, &python, "script.py", kind]);
            let locks = lab.report(&["locks"]);
            let own = rows(&locks).iter().filter(|row| row["lock"] != "the GIL");
            assert_eq!(own.count(), 1, "{python}: {locks}");
            let held = lab.folded("held");
            assert_timed(held.through(&["hold"]) > 1e8, (&python, kind, &held));
        }
    }
}

#[test]
fn advice_names_the_python_function_above_brief_native_calls() {
    let Some(lab) = lab_with_script() else { return };
    let Some(user) = lab.any_user() else { return };
    let script = "import json, zlib\nrows = [{'n': n} for n in range(800)]\n\
        def encode(): return json.dumps(rows).encode()\n\
        def check(text): return zlib.crc32(text)\n\
        for _ in range(3000): check(encode())\n";
    std::fs::write(lab.path("brief.py"), script).unwrap();
    lab.record(user, &[SYSTEM, "brief.py"]);
    let changes = lab.report(&["summary"])["best_changes"].clone();
    assert_eq!(changes[0]["name"], "encode", "{changes}");
    assert!(!changes.to_string().contains("unsure caller"), "{changes}");
}

#[test]
fn a_running_interpreter_is_read_too() {
    let Some(lab) = lab_with_script() else { return };
    for (python, user, level) in ways(&lab) {
        let mut service = Service::start(lab.command(user, &python).args(["script.py", "serve"]));
        let dwell = attach(&lab, user, service.pid(), &[level]);
        service.ask('s');
        interrupt(dwell);
        assert_within(15.0, through(&lab.folded("cpu"), "größe"), 3e8, python);
    }
}

#[test]
fn a_version_that_cannot_be_read_is_named() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let source = "const unsigned long Py_Version = 0x036300f0; char _PyRuntime[64] = {1}, PyCode_Type[8];
        void _PyEval_EvalFrameDefault(void) {} int usleep(unsigned); int main(void) { usleep(100000); }";
    std::fs::write(lab.path("future.c"), source).unwrap();
    lab.tool("gcc", &["-rdynamic", "future.c", "-o", "python3"]);
    lab.record(user, &["./python3"]);
    assert!(lab.report(&["cpu"])["warnings"].to_string().contains("cannot read Python 3.99"));
}
