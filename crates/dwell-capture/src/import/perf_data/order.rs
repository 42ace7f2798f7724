//! Puts records in time order.
//!
//! perf writes one ring after another, and marks the end of each round. Whatever is older than the newest record of
//! the round before has been written by then.

use std::collections::BTreeMap;

use dwell_format::Nanos;
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::container::{Container, FINISHED_ROUND, Record};
use super::header::Header;
use crate::import::ImportError;
use crate::perf::fields::Fields;
use crate::perf::sample::RawSample;

/// Some writers mark no rounds. Past this, the oldest records are handed on regardless.
const MAX_PENDING_BYTES: usize = 1 << 30;
/// Kinds from here up are perf's own, and have no time.
const FIRST_OWN_KIND: u32 = 64;

pub(super) struct Order<'a> {
    header: &'a Header,
    /// By time, and then as they came.
    pending: BTreeMap<(Nanos, u64), Record>,
    pending_bytes: usize,
    count: u64,
    previous: Nanos,
    newest: Nanos,
    newest_of_last_round: Nanos,
    complete_until: Option<Nanos>,
}

impl Record {
    /// A sample, or the trailer of another record, with the position of its event.
    pub(super) fn parse(&self, header: &Header) -> Option<(usize, RawSample<'_>)> {
        let (body, is_sample) = (Fields(&self.body), self.kind == PERF_RECORD_SAMPLE);
        let position = header.event_of(body, is_sample)?;
        let event = &header.events[position];
        let sample = match is_sample {
            true => event.layout.parse(body)?,
            false if event.has_trailers() && self.kind < FIRST_OWN_KIND => {
                event.layout.trailer(body)?
            }
            false => RawSample::default(),
        };
        Some((position, sample))
    }

    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.body.len()
    }
}

impl<'a> Order<'a> {
    pub(super) fn new(header: &'a Header) -> Self {
        let (pending, previous, newest, newest_of_last_round) = Default::default();
        Self {
            header,
            pending,
            pending_bytes: 0,
            count: 0,
            previous,
            newest,
            newest_of_last_round,
            complete_until: None,
        }
    }

    pub(super) fn next(
        &mut self,
        container: &mut Container,
    ) -> Result<Option<Record>, ImportError> {
        loop {
            if let Some(oldest) = self.pending.first_entry()
                && (Some(oldest.key().0) <= self.complete_until
                    || self.pending_bytes > MAX_PENDING_BYTES)
            {
                self.pending_bytes -= oldest.get().size();
                return Ok(Some(oldest.remove()));
            } else if self.complete_until == Some(Nanos::MAX) && self.pending.is_empty() {
                return container.next();
            }
            match container.next()? {
                None => self.complete_until = Some(Nanos::MAX),
                Some(Record { kind: FINISHED_ROUND, .. }) => {
                    self.complete_until =
                        Some(std::mem::replace(&mut self.newest_of_last_round, self.newest))
                }
                Some(record) => {
                    let time = record.parse(self.header).and_then(|(_, sample)| sample.time);
                    self.previous =
                        time.filter(|&time| time != Nanos::MAX).unwrap_or(self.previous);
                    self.newest = self.newest.max(self.previous);
                    (self.count, self.pending_bytes) =
                        (self.count + 1, self.pending_bytes + record.size());
                    self.pending.insert((self.previous, self.count), record);
                }
            }
        }
    }
}
