//! The records of a perf.data, from a file or a pipe, compressed or not. No size that it claims is taken on trust.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Take, Write};
use std::os::unix::fs::FileExt;

use zstd::stream::raw::{Decoder, Operation};

use super::header::Header;
use super::{MAGIC, PerfDataError};
use crate::import::ImportError;
use crate::perf::fields::Fields;

/// Stack copies that are mostly zeros reach several hundred.
pub(super) const MAX_EXPANSION: u64 = 10_000;
const MAX_SECTION_BYTES: u64 = 64 << 20;
const PIPE_HEADER_SIZE: u64 = 16;
const FILE_HEADER_SIZE: usize = 104;
const RECORD_HEADER_SIZE: usize = 8;
const BUFFER_SIZE: usize = 256 << 10;

/// The kinds of record that perf itself writes.
const ATTRIBUTES: u32 = 64;
const EVENT_TYPE: u32 = 65;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
pub(super) const FINISHED_ROUND: u32 = 68;
pub(super) const HARDWARE_TRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED_AND_PADDED: u32 = 83;

pub(super) struct Record {
    pub(super) kind: u32,
    pub(super) flags: u32,
    pub(super) body: Vec<u8>,
}

pub(super) struct Container {
    input: Take<BufReader<File>>,
    unpacker: Unpacker,
    /// Read while looking for the end of a pipe's header.
    ahead: std::vec::IntoIter<Record>,
    size: Option<u64>,
    pub(super) is_cut: bool,
}

impl Container {
    /// The magic has been read.
    pub(super) fn open(mut input: File) -> Result<(Self, Header), ImportError> {
        let written = input
            .metadata()
            .ok()
            .filter(|file| file.is_file())
            .and_then(|file| file.modified().ok());
        let mut header = Header::new(written);
        let mut size = [0; 8];
        input
            .read_exact(&mut size)
            .map_err(|_| PerfDataError::Damaged("its header is cut short"))?;
        let container = if u64::from_ne_bytes(size) == PIPE_HEADER_SIZE {
            let mut container = Self::new(input, None)?;
            container.read_pipe_header(&mut header)?;
            container
        } else {
            if written.is_none() {
                // Its parts come in another order than they are needed in.
                let mut copy = tempfile::tempfile()?;
                copy.write_all(&[MAGIC, &size].concat())?;
                io::copy(&mut input, &mut copy)?;
                input = copy;
            }
            let (offset, size) = read_file_header(&input, &mut header)?;
            input.seek(SeekFrom::Start(offset))?;
            // perf fills the size in when it ends, unless it is killed.
            Self { is_cut: size == 0, ..Self::new(input, Some(size).filter(|&size| size > 0))? }
        };
        Ok((container, header.checked()?))
    }

    fn new(input: File, size: Option<u64>) -> io::Result<Self> {
        Ok(Self {
            input: BufReader::with_capacity(BUFFER_SIZE, input).take(size.unwrap_or(u64::MAX)),
            unpacker: Unpacker::new()?,
            ahead: Vec::new().into_iter(),
            size,
            is_cut: false,
        })
    }

    pub(super) fn share_done(&self) -> Option<f64> {
        Some(1.0 - self.input.limit() as f64 / self.size? as f64)
    }

    fn read_pipe_header(&mut self, header: &mut Header) -> Result<(), ImportError> {
        let (mut ahead, mut bytes) = (Vec::new(), 0);
        while let Some(record) = self.next()? {
            let (mut body, kind) = (Fields(&record.body), record.kind);
            bytes += (size_of::<Record>() + record.body.len()) as u64;
            match kind {
                ATTRIBUTES => _ = header.add_event_with_ids(body),
                FEATURE => _ = body.u64().map(|feature| header.add_feature(feature, body)),
                BUILD_ID => _ = header.add_build_id(record.flags, body),
                EVENT_TYPE => _ = header.name_by_configuration(body),
                EVENT_UPDATE => _ = header.update_event(body),
                _ => ahead.push(record),
            }
            if kind == perf_event_open_sys::bindings::PERF_RECORD_SAMPLE
                || bytes > MAX_SECTION_BYTES
            {
                break;
            }
        }
        self.ahead = ahead.into_iter();
        Ok(())
    }

    pub(super) fn next(&mut self) -> Result<Option<Record>, ImportError> {
        loop {
            if let Some(record) = self.ahead.next() {
                return Ok(Some(record));
            } else if let Some(record) = self.unpacker.next()? {
                return Ok(Some(record));
            }
            let Some(record) = self.next_stored()? else {
                self.is_cut |=
                    self.size.is_some() && self.input.limit() > 0 || self.unpacker.has_rest();
                return Ok(None);
            };
            let mut body = Fields(&record.body);
            // These two are followed by data that their size leaves out.
            let trailing = match record.kind {
                COMPRESSED | COMPRESSED_AND_PADDED => {
                    let size = if record.kind == COMPRESSED {
                        Some(body.0.len() as u64)
                    } else {
                        body.u64()
                    };
                    let packed = size.and_then(|size| body.bytes(usize::try_from(size).ok()?));
                    self.unpacker.feed(
                        packed.ok_or(PerfDataError::Damaged("a compressed record is too short"))?,
                    );
                    continue;
                }
                TRACING_DATA => body.u32().map(u64::from),
                HARDWARE_TRACE => body.u64(),
                _ => return Ok(Some(record)),
            };
            let size = trailing.unwrap_or(0);
            self.is_cut |= io::copy(&mut self.input.by_ref().take(size), &mut io::sink())? < size;
            return Ok(Some(record));
        }
    }

    fn next_stored(&mut self) -> Result<Option<Record>, ImportError> {
        let mut read = |size: usize| {
            let mut bytes = Vec::with_capacity(size);
            self.input.by_ref().take(size as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        let head = read(RECORD_HEADER_SIZE)?;
        let Some((kind, flags, size)) = Fields(&head).header() else {
            self.is_cut |= !head.is_empty();
            return Ok(None);
        };
        let size = body_size(size)?;
        let body = read(size)?;
        self.is_cut |= body.len() < size;
        Ok((body.len() == size).then_some(Record { kind, flags, body }))
    }
}

fn body_size(record_size: usize) -> Result<usize, PerfDataError> {
    record_size
        .checked_sub(RECORD_HEADER_SIZE)
        .ok_or(PerfDataError::Damaged("a record is smaller than its header"))
}

/// Returns the offset and the size of the records.
fn read_file_header(file: &File, header: &mut Header) -> Result<(u64, u64), PerfDataError> {
    let length = file.metadata().map_or(0, |file| file.len());
    // Shared by all sections, since many can name the same bytes.
    let mut allowance = MAX_SECTION_BYTES;
    let mut read = |(offset, size): (u64, u64)| {
        offset.checked_add(size).filter(|&end| end <= length)?;
        allowance = allowance.checked_sub(size)?;
        let mut bytes = vec![0; size as usize];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    let section = |fields: &mut Fields<'_>| Some((fields.u64()?, fields.u64()?));
    let mut parse = || {
        let bytes = read((0, FILE_HEADER_SIZE as u64))?;
        let mut fields = Fields(&bytes).at(16)?;
        let event_size = usize::try_from(fields.u64()?).ok().filter(|&size| size > 16)?;
        let [events, records, _] = [(); 3].map(|()| section(&mut fields));
        for event in read(events?)?.chunks_exact(event_size) {
            let (attributes, ids) = event.split_at(event_size - 16);
            header.add_event(attributes, Fields(&read(section(&mut Fields(ids))?)?))?;
        }
        let (offset, size) = records?;
        let present = fields.into_words().zip((0..).step_by(64)).flat_map(|(bits, first)| {
            (0..64).filter(move |bit| bits >> bit & 1 != 0).map(move |bit| first + bit)
        });
        // A file that was cut short lacks these, and its samples are still worth having.
        let places = (offset.checked_add(size)?..u64::MAX).step_by(16);
        for (feature, place) in present.filter(|_| size > 0).zip(places) {
            let contents = Header::uses(feature)
                .then(|| read((place, 16)).and_then(|entry| read(section(&mut Fields(&entry))?)));
            header.lacks_features |= matches!(contents, Some(None));
            contents.flatten().inspect(|bytes| header.add_feature(feature, Fields(bytes)));
        }
        (offset <= length).then_some((offset, size))
    };
    parse().ok_or(PerfDataError::Damaged("its header is cut short or makes no sense"))
}

/// All compressed records are one stream, and a record inside it may lie across two of them.
struct Unpacker {
    decoder: Decoder<'static>,
    packed: Vec<u8>,
    unpacked: Vec<u8>,
    /// How much of `unpacked` has been handed on.
    position: usize,
    may_have_more: bool,
    allowance: u64,
}

impl Unpacker {
    fn new() -> io::Result<Self> {
        let (packed, unpacked) = Default::default();
        Ok(Self {
            decoder: Decoder::new()?,
            packed,
            unpacked,
            position: 0,
            may_have_more: false,
            allowance: MAX_SECTION_BYTES,
        })
    }

    fn feed(&mut self, packed: &[u8]) {
        self.packed.extend(packed);
        self.allowance = self.allowance.saturating_add(packed.len() as u64 * MAX_EXPANSION);
        self.may_have_more = true;
    }

    fn has_rest(&self) -> bool {
        self.position < self.unpacked.len()
    }

    fn next(&mut self) -> Result<Option<Record>, PerfDataError> {
        loop {
            let mut fields = Fields(&self.unpacked[self.position..]);
            if let Some((kind, flags, size)) = fields.header()
                && let Some(body) = fields.bytes(body_size(size)?)
            {
                self.position += size;
                return Ok(Some(Record { kind, flags, body: body.to_vec() }));
            } else if !self.may_have_more {
                return Ok(None);
            }
            self.unpacked.drain(..std::mem::take(&mut self.position));
            let kept = self.unpacked.len();
            self.unpacked.resize(kept + BUFFER_SIZE, 0);
            let status = self.decoder.run_on_buffers(&self.packed, &mut self.unpacked[kept..]);
            let status = status
                .map_err(|_| PerfDataError::Damaged("a compressed record does not unpack"))?;
            self.unpacked.truncate(kept + status.bytes_written);
            self.packed.drain(..status.bytes_read);
            self.may_have_more = status.bytes_read + status.bytes_written > 0;
            self.allowance = self
                .allowance
                .checked_sub(status.bytes_written as u64)
                .ok_or(PerfDataError::Expands)?;
        }
    }
}
