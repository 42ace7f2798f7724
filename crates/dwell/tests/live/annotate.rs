//! Blame on instructions, kinds of cost and data addresses.

use std::fs;

use serde_json::Value;

use crate::lab::{Lab, assert_within, number, rows, text};

fn annotate(lab: &Lab, arguments: &[&str]) -> Value {
    lab.json(&[&["annotate"], arguments].concat())
}

fn first_by<'a>(annotation: &'a Value, column: &str) -> &'a Value {
    rows(annotation)
        .iter()
        .max_by(|a, b| number(&a[column]).total_cmp(&number(&b[column])))
        .unwrap()
}

/// Whether the row is on a line that is marked as planted, and has the mnemonic that the mark gives.
fn is_planted(row: &Value) -> bool {
    let outermost = row["locations"].as_array().unwrap().last().unwrap();
    let source = fs::read_to_string(outermost["file"].as_str().unwrap()).unwrap();
    let line = outermost["line"].as_u64().and_then(|line| source.lines().nth(line as usize - 1));
    let mnemonic = line
        .and_then(|line| line.split_once("planted: "))
        .map(|(_, rest)| rest.trim_end_matches(" */"));
    mnemonic.is_some_and(|mnemonic| row["text"].as_str().unwrap().starts_with(mnemonic))
}

#[test]
fn corrected_blame_puts_the_planted_instruction_first() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let suites = [
        (
            "tuning.c",
            "missing_load distant_consumer load_before_target locked_add division unpredictable_branch dispatch missing_store square_root",
        ),
        ("tuning.rs", "gather swap remainder coin_toss"),
    ];
    let (mut raw, mut corrected) = (0, 0);
    for (source, kernels) in suites {
        let flags: &[&str] = if source.ends_with(".c") { &["-fno-math-errno"] } else { &[] };
        lab.compile(&format!("kernels/{source}"), "kernels", flags);
        lab.record(user, &["./kernels"]);
        for kernel in kernels.split(' ') {
            let annotation = annotate(&lab, &[kernel]);
            let sum = |column: &str| rows(&annotation).iter().map(|row| number(&row[column])).sum();
            assert_within(1e-6, sum("blamed"), sum("samples"), kernel);
            raw += u32::from(is_planted(first_by(&annotation, "samples")));
            corrected += u32::from(is_planted(first_by(&annotation, "blamed")));
        }
    }
    assert!(corrected >= raw.max(11), "{corrected} corrected and {raw} raw of 13");
}

#[test]
fn a_page_aligned_list_collides_and_a_staggered_one_does_not() {
    let lab = Lab::new();
    lab.compile("aliasing.c", "aliasing", &[]);
    for user in lab.users() {
        for (layout, stride) in [("aligned", Some(4096)), ("staggered", None)] {
            lab.record(user, &["./aliasing", layout]);
            let annotation = annotate(&lab, &[]);
            let data = &first_by(&annotation, "blamed")["data"];
            assert_eq!(annotation["function"], "sum_list");
            assert!(number(&data["lines"]) > 20.0, "{data}");
            assert_eq!(data["collision"]["stride_bytes"].as_u64(), stride);
            assert_eq!(lab.stdout(&["annotate"]).contains("collide"), stride.is_some());
        }
    }
}

#[test]
fn atomics_are_counted_and_their_shared_line_is_named() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    lab.compile("shared_line.c", "shared_line", &[]);
    for (layout, is_false_sharing) in
        [("same", Some(false)), ("neighbours", Some(true)), ("apart", None)]
    {
        lab.record(user, &["./shared_line", layout]);
        let annotation = annotate(&lab, &["count_ev"]);
        let row = first_by(&annotation, "blamed");
        assert_eq!((&row["kind"], &row["data"]["symbol"]), (&"atomic".into(), &"counters".into()));
        assert_eq!(row["data"]["shared_line"]["false_sharing"].as_bool(), is_false_sharing);
        let kinds = lab.report(&["cpu", "--by", "kind"]);
        let parts = kinds["kinds"].as_object().unwrap().values().map(number).sum();
        assert_within(0.01, parts, number(&lab.report(&["cpu"])["total_ns"]), layout);
        assert!(number(&kinds["kinds"]["atomic_ns"]) > 0.6 * parts, "{kinds}");
    }
}

#[test]
fn it_needs_only_the_recording_and_warns_of_newer_source() {
    let lab = Lab::new();
    let Some(user) = lab.any_user() else { return };
    let source = "static inline __attribute__((always_inline)) long step(long *words, long at) {\n\
                      return words[at];\n\
                  }\n\
                  long words[1 << 23];\n\
                  int main(void) {\n\
                      long at = 0, sum = 0;\n\
                      for (long i = 0; i < 1 << 23; i++) words[i] = (i * 1664525 + 1) % (1 << 23);\n\
                      for (long i = 0; i < 2000000; i++) {\n\
                          at = step(words, at);\n\
                          sum += at;\n\
                      }\n\
                      return sum == 1;\n\
                  }\n";
    fs::write(lab.path("chase.c"), format!("\u{feff}{}", source.replace('\n', "\r\n"))).unwrap();
    lab.tool("gcc", &["-O2", "-g", "chase.c", "-o", "chase"]);
    lab.record(user, &["--clock", "./chase"]);
    fs::remove_file(lab.path("chase")).unwrap();

    let hottest_line = |flags: &[&str]| {
        let report = lab.report(&[&["cpu", "--by", "line"], flags].concat());
        rows(&report).iter().find(|row| row["module"] == "chase").unwrap()["line"].clone()
    };
    assert_eq!(hottest_line(&[]), 2);
    assert_ne!(hottest_line(&["--as-sampled"]), 2);
    let listing = lab.stdout(&["annotate", "step"]);
    assert!(
        listing.starts_with("main in chase") && listing.contains("step was inlined here"),
        "{listing}"
    );
    assert!(
        listing.contains("chase.c:2  return words[at];  [step]") && !listing.contains("newer"),
        "{listing}"
    );

    fs::create_dir(lab.path("moved")).unwrap();
    fs::rename(lab.path("chase.c"), lab.path("moved/chase.c")).unwrap();
    lab.tool("touch", &["-d", "1 hour", "moved/chase.c"]);
    lab.tool("mkfifo", &["chase.c"]);
    assert!(lab.stdout(&["annotate"]).contains("is not at hand"));
    let warnings = annotate(&lab, &["--source-dir", "moved"])["warnings"].to_string();
    assert!(warnings.contains("chase.c is newer than the binary"), "{warnings}");

    let missing = lab.run(&["annotate", "nothing_like_it"]);
    assert!(missing.status.code() == Some(1) && text(&missing.stderr).contains("no function with"));
}
