//! Files in pipe mode that are built here, with what perf is hard to make write.

use std::io::{Cursor, Seek, Write};

use dwell_format::{Definitions, Reader, Span};
use perf_event_open_sys::bindings::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::MAGIC;
use crate::import::{ImportError, import};

const FIELDS: u32 = PERF_SAMPLE_IDENTIFIER
    | PERF_SAMPLE_IP
    | PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_PERIOD
    | PERF_SAMPLE_CALLCHAIN;

fn record(kind: u32, words: &[u64]) -> Vec<u8> {
    let size = 8 * (words.len() as u64 + 1);
    let header = u64::from(kind) | u64::from(PERF_RECORD_MISC_USER) << 32 | size << 48;
    [&[header], words].concat().into_iter().flat_map(u64::to_ne_bytes).collect()
}

fn event(id: u64, counter: u32, fields: u32) -> Vec<u8> {
    record(64, &[64 << 32, counter.into(), 1000, fields.into(), 0, 0, 0, 0, id])
}

fn sample(id: u64, time: u64, period: u64) -> Vec<u8> {
    record(PERF_RECORD_SAMPLE, &[id, 0x1000, 7 | 7 << 32, time, period, 2, 0x1000, 0x2000])
}

fn compressed(records: &[u8], part_size: usize) -> Vec<u8> {
    let packed = zstd::encode_all(records, 1).unwrap();
    let wrap = |part: &[u8]| [&(81 | (part.len() as u64 + 8) << 48).to_ne_bytes(), part].concat();
    packed.chunks(part_size).flat_map(wrap).collect()
}

fn file(records: &[Vec<u8>]) -> Vec<u8> {
    [MAGIC, &16_u64.to_ne_bytes(), &event(1, PERF_COUNT_HW_CPU_CYCLES, FIELDS), &records.concat()]
        .concat()
}

/// With the event and the weight of each sample.
type Samples = Vec<(u64, Option<u64>)>;

fn read(bytes: &[u8]) -> Result<(Definitions, Samples), ImportError> {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(bytes).and_then(|()| input.rewind()).unwrap();
    let written = import(input, "perf.data", Vec::new(), &|_| {})?;
    let (mut reader, recording) = Reader::open(Cursor::new(written)).unwrap();
    let mut samples = Vec::new();
    reader
        .read_events(&recording.definitions, Span::ALL, |events, _| {
            samples.extend(
                events.samples.iter().map(|sample| (u64::from(sample.event), sample.weight)),
            )
        })
        .unwrap();
    Ok((recording.definitions, samples))
}

fn says(definitions: &Definitions, words: &str) -> bool {
    definitions.notices.iter().any(|notice| notice.text.contains(words))
}

#[test]
fn samples_come_in_time_order_with_their_own_events_and_periods() {
    let second = event(2, PERF_COUNT_HW_INSTRUCTIONS, FIELDS);
    let (definitions, samples) =
        read(&file(&[second, sample(1, 30, 3), sample(2, 10, 1), sample(1, 20, 2)])).unwrap();
    assert_eq!(samples, [(1, Some(1)), (0, Some(2)), (0, Some(3))]);
    assert!(!says(&definitions, "cut short"));
}

#[test]
fn a_record_may_lie_across_compressed_ones() {
    let records = Vec::from_iter((1..=50).map(|time| sample(1, time, time)));
    let plain = read(&file(&records)).unwrap().1;
    assert_eq!(plain.len(), 50);
    assert_eq!(read(&file(&[compressed(&records.concat(), 7)])).unwrap().1, plain);
}

#[test]
fn a_file_that_is_cut_keeps_its_whole_samples_and_says_so() {
    let bytes = file(&[sample(1, 1, 5), sample(1, 2, 6)]);
    for missing in 1..sample(1, 2, 6).len() {
        let (definitions, samples) = read(&bytes[..bytes.len() - missing]).unwrap();
        assert!(samples == [(0, Some(5))] && says(&definitions, "cut short"), "{missing}");
    }
}

#[test]
fn a_file_that_unpacks_without_end_is_refused() {
    // Records of an unknown kind whose header is more of the same byte.
    let filler = vec![0xf8; 0xf8f8 * 2500];
    let error = read(&file(&[sample(1, 1, 1), compressed(&filler, 60_000)])).unwrap_err();
    assert!(error.to_string().contains("limit"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_refused_or_gives_a_recording_that_opens(word in 1..37_usize, value: u64, shift in 0..64_u32) {
        let mut bytes = file(&[sample(1, 1, 1), sample(1, 2, 1), sample(1, 3, 1)]);
        bytes[word * 8..][..8].copy_from_slice(&(value >> shift).to_ne_bytes());
        prop_assert!(read(&bytes).map_or(true, |(_, samples)| samples.len() <= 3));
    }
}
