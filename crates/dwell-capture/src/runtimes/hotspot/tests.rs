use dwell_binary::StackCopy;

use super::classes::Classes;
use super::stream::Stream;
use super::*;
use crate::observation::Reason;
use crate::runtimes::hostile::{BASE, Hostile};

#[test]
fn numbers_have_no_zero_bytes_from_java_20_on() {
    let read = |bytes: &[u8], version| Stream::new(bytes, version).unsigned();
    assert_eq!([read(&[5], 17), read(&[6], 21), read(&[0], 21)], [Some(5), Some(5), None]);
    assert_eq!(
        [read(&[200, 1], 17), read(&[201, 2], 21), read(&[200], 17)],
        [Some(264), Some(264), None]
    );
    assert_eq!(Stream::new(&[3], 17).signed(), Some(-2));
}

#[test]
fn hostile_memory_costs_a_bounded_number_of_reads() {
    let mut methods = 0;
    for seed in 0..400 {
        let memory = Hostile { seed, ..Hostile::default() };
        let mut layout = Layout { version: 17 + seed as u32 % 9, ..Layout::default() };
        (layout.method.size, layout.blob.header_size, layout.heap.end) = (64, 64, 8);
        (layout.class.symbol_length, layout.class.symbol_body) = (2, 2);
        layout.class.field_count = (seed % 32 == 0).then_some(8);
        layout.thread.lock_stack = (seed % 3 == 0).then_some((16, 8));
        let layout = Arc::new(layout);
        let classes = Classes { memory: &memory, layout: &layout };
        methods += usize::from(classes.method(BASE).is_some());
        // Few seeds make a method, and the rest is slow.
        if seed % 16 != 0 {
            continue;
        }
        classes.field(BASE, "eetop");
        let mut locks = Locks::new(Arc::clone(&layout), Objects::default());
        locks.reason(&memory.process(), Tid(1), &Reason::default());
        locks.holder(&memory.process(), Tid(1));
        if let Some(mut code) = CodeCache::new(Box::new(memory.clone()), layout, 0) {
            let mut registers = Registers::default();
            (0..17)
                .for_each(|number| registers.set(number, memory.word(BASE, 8 * u64::from(number))));
            let stack = StackCopy { start: BASE, bytes: &memory.read(BASE, 4096) };
            frames::leave(&mut code, &registers, seed % 3 == 0, &stack);
            code.name(BASE + 64, BASE << 16, true);
        }
        assert!((2..400_000).contains(&memory.reads()), "{seed}: {}", memory.reads());
    }
    assert!(methods > 0);
}

/// A JVM with one heap of code, in which each new class takes the place of the one before: its method and its code.
#[derive(Clone, Default)]
struct Reused(Arc<Mutex<Vec<u8>>>);

impl Memory for Reused {
    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        self.0.lock().unwrap().iter().skip(address as usize).take(size).copied().collect()
    }
}

impl Reused {
    const COUNTER: u64 = 8;
    const METHOD: u64 = 0x400;
    const BLOB: u64 = 0x1000;

    fn write(&self, address: u64, bytes: &[u8]) {
        let mut all = self.0.lock().unwrap();
        all.resize(0x2000, 0);
        all[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn words(&self, address: u64, words: &[u64]) {
        self.write(address, &Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())));
    }

    fn start() -> (Self, CodeCache) {
        let (jvm, mut layout) = (Self::default(), Layout { version: 21, ..Layout::default() });
        let Layout { heap, blob, method, class, .. } = &mut layout;
        (heap.list, heap.call_stub_return, heap.list_data) = (0x10, 0x10, 8);
        (heap.end, heap.segment_map, heap.segment_bits) = (8, 16, 24);
        jvm.words(0x10, &[0x18, 1, 0x28, 0x30, Self::BLOB, 0x2000, 0x100, 12]);
        (blob.size, blob.method, blob.compile_id, blob.header_size) = (8, 16, 24, 64);
        (blob.frame_complete, blob.frame_words, blob.original_pc, blob.scope_table) =
            (40, 40, 40, 40);
        blob.parts =
            layout::Parts::Inside { code: 32, scopes: 40, scope_table_end: 40, metadata: 40 };
        jvm.write(0x200, b"nmethod");
        (method.size, method.name_index, method.code_size, method.flags) = (32, 8, 16, 16);
        (class.pool_size, class.pool_file_index, class.symbol_body) = (8, 8, 2);
        // The method leads to its constant part, that to the pool, and that to the class and the name.
        jvm.words(Self::METHOD, &[0x408, 0x500, 1]);
        jvm.words(0x500, &[0x600, 0, 0x700]);
        jvm.words(0x600, &[0x800]);
        jvm.write(0x700, b"\x03\0run");
        let code = CodeCache::new(Box::new(jvm.clone()), Arc::new(layout), Self::COUNTER).unwrap();
        (jvm, code)
    }

    fn load(&self, class: u8) {
        self.write(0x800, &[1, 0, class]);
        self.words(Self::BLOB, &[0x200, 0x100, Self::METHOD, class.into(), Self::BLOB + 64]);
    }
}

fn compiled_name(code: &mut CodeCache, moment: Moment) -> Option<String> {
    code.now = moment;
    match code.name(Reused::BLOB + 80, 0, false)? {
        GeneratedName::Script(frames) => Some(frames[0].function.name.clone()),
        _ => None,
    }
}

#[test]
fn a_sample_from_just_before_an_unloading_does_not_name_the_next_class() {
    let (jvm, mut code) = Reused::start();
    let (mut counts, ms) = (Counts::default(), Nanos::from_millis);
    let mut name = |taken, count| {
        code.now = counts.moment(ms(taken), ms(taken + 2), count);
        code.method(Reused::METHOD).map(|method| method.function.name.clone())
    };
    jvm.load(b'A');
    assert_eq!(name(1, 0).unwrap(), "A.run");
    // The count is read after the unloading, and the freed method is still intact.
    jvm.words(Reused::COUNTER, &[1]);
    assert_eq!(name(3, 1).unwrap(), "A.run");
    jvm.load(b'B');
    assert_eq!(name(4, 1), None);
    assert_eq!(name(6, 1).unwrap(), "B.run");
}

#[test]
fn a_sample_that_is_named_late_does_not_name_the_code_that_took_its_place() {
    let (jvm, mut code) = Reused::start();
    let (mut counts, ms) = (Counts::default(), Nanos::from_millis);
    jvm.load(b'A');
    let [first, late] = [1, 30].map(|taken| counts.moment(ms(taken), ms(taken + 1), 0));
    assert_eq!(compiled_name(&mut code, first).unwrap(), "A.run");
    jvm.words(Reused::COUNTER, &[1]);
    jvm.load(b'B');
    assert_eq!(compiled_name(&mut code, late), None);
    counts.moment(ms(33), ms(34), 1);
    assert_eq!(compiled_name(&mut code, counts.moment(ms(40), ms(41), 1)).unwrap(), "B.run");
}
