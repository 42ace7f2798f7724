//! A hardware breakpoint on one thread's instruction for a system call. It changes no code and sends no signal.

use std::io;

use dwell_format::{Nanos, Pid, Tid};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::attributes;
use super::fields::Fields;
use super::streams::open_event;
use crate::observation::{Breakpoint, Hit};
use crate::sys::event::Event;
use crate::sys::ring::Ring;

pub(crate) struct HardwareBreakpoint {
    ring: Ring,
    _event: Event,
    hits_left: u32,
}

impl HardwareBreakpoint {
    /// The kernel turns it off after so many `hits`. It is never turned on again: some kernels then take each trap and
    /// record none, for good.
    pub(crate) fn set(thread: Tid, address: u64, hits: u32) -> io::Result<Self> {
        let event = open_event(attributes::breakpoint(address), Pid(thread.0), None)?;
        let ring = Ring::map(&event, rustix::param::page_size())?;
        event.enable_for(hits)?;
        Ok(Self { ring, _event: event, hits_left: hits })
    }
}

impl Breakpoint for HardwareBreakpoint {
    fn take_hits(&mut self, take: &mut dyn FnMut(Hit)) {
        self.ring.drain(|record| {
            if let Some(hit) = parse(Fields(record)) {
                self.hits_left = self.hits_left.saturating_sub(1);
                take(hit);
            }
        });
    }

    fn is_spent(&self) -> bool {
        self.hits_left == 0
    }
}

fn parse(mut fields: Fields<'_>) -> Option<Hit> {
    fields.header().filter(|&(kind, ..)| kind == PERF_RECORD_SAMPLE)?;
    let (time, _abi) = (Nanos(fields.u64()?), fields.u64()?);
    Some(Hit { time, call_number: fields.u64()?, stack_pointer: fields.u64()? })
}
