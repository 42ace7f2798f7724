use dwell_format::*;

use super::script::{Script, ms};
use crate::views::heap;
use crate::{Filter, HeapLoader, Profile, Selection};

enum Step {
    Make(&'static str, u64),
    Free(u64),
    Vanish(u64),
}

/// One step every ten milliseconds from 10, in a process with a phase from 45 to 65.
fn record(steps: &[Step]) -> (Profile, HeapEvents) {
    let mut script = Script::new(Access::User);
    script.setup.heap_interval = Some(0);
    let thread = script.process("program", None, 0.0);
    let (heap, mut numbers, mut events) =
        (script.builder.heap(Heap::default()), BlockNumbers::default(), HeapEvents::default());
    for (step, tens) in steps.iter().zip(1..) {
        let mut free = |function, block| HeapCall {
            function,
            released: numbers.encode(Released::Block(block)),
            ..HeapCall::default()
        };
        events.calls.push(match *step {
            Step::Free(block) => free(HeapFunction::Free, block),
            Step::Vanish(block) => free(HeapFunction::Vanished, block),
            Step::Make(stack, size) => {
                numbers.make();
                HeapCall {
                    function: HeapFunction::Malloc,
                    stack: Some(script.stack(stack)),
                    size,
                    ..HeapCall::default()
                }
            }
        });
        events.runs.push(HeapRun { time: ms(f64::from(10 * tens)), thread, heap, calls: 1 });
    }
    script.phase(thread, "late", 45.0, 65.0);
    script.exit(thread, 100.0);
    (script.load(100.0), events)
}

/// The peak, whether leaks are reliable, and each function's bytes at the peak, leaked and kept by the runtime.
fn figures(
    (profile, events): &(Profile, HeapEvents),
    filter: &Filter,
) -> (u64, bool, Vec<(String, [u64; 3])>) {
    let mut selection = Selection::new(profile, filter).unwrap();
    let mut loader = HeapLoader::new(&mut selection, false);
    loader.add(events);
    loader.finish();
    let heap = heap::heap(&selection).unwrap();
    let rows = heap.sites.iter().map(|site| {
        let heap::Figures { at_peak, leaked, kept_by_runtime, .. } = site.figures;
        (heap.place(site).function, [at_peak, leaked, kept_by_runtime].map(heap::Amount::bytes))
    });
    (heap.processes[0].peak.bytes(), heap.are_leaks_reliable, rows.collect())
}

#[test]
fn the_peak_is_one_moment_and_a_phase_has_its_own() {
    use Step::*;
    let recording = record(&[
        Make("main;a", 100),
        Make("main;b", 900),
        Free(1),
        Make("main;a", 50),
        Make("main;c", 500),
        Free(0),
    ]);
    let row = |name: &str, figures| (name.to_owned(), figures);
    let all = vec![row("b", [900, 0, 0]), row("c", [0, 500, 0]), row("a", [100, 50, 0])];
    assert_eq!(figures(&recording, &Filter::default()), (1000, true, all));
    let late = Filter { phases: vec!["late".into()], ..Filter::default() };
    assert_eq!(figures(&recording, &late), (650, true, vec![row("c", [500, 500, 0])]));
}

#[test]
fn a_runtimes_block_is_no_leak_and_an_unseen_free_makes_leaks_unreliable() {
    use Step::*;
    let recording = record(&[
        Make("greet;_IO_puts;_IO_file_doallocate", 4096),
        Make("copy;__strdup", 6),
        Make("lost", 1),
        Vanish(2),
    ]);
    let (_, are_reliable, rows) = figures(&recording, &Filter::default());
    assert_eq!(
        (are_reliable, Vec::from_iter(rows.into_iter().map(|row| row.1))),
        (false, vec![[4096, 0, 4096], [6, 6, 0], [1, 0, 0]])
    );
}

#[test]
fn false_block_numbers_are_unmatched_frees() {
    let (profile, mut events) =
        record(&[Step::Make("a", 10), Step::Free(0), Step::Free(0), Step::Free(0)]);
    (events.calls[3].released, events.runs[3].calls) = (u64::MAX, 1);
    events.runs.push(HeapRun { calls: u32::MAX, ..events.runs[0] });
    assert_eq!(
        figures(&(profile, events), &Filter::default()),
        (10, true, vec![("a".to_owned(), [10, 0, 0])])
    );
}
