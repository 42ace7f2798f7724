//! The kernel's perf events: which to open, and how to read what they write.

pub(crate) mod attributes;
pub(crate) mod breakpoint;
mod closing;
pub(crate) mod counters;
pub(crate) mod drain;
pub(crate) mod fields;
pub(crate) mod named_events;
pub(crate) mod pmu;
pub(crate) mod probes;
mod record;
pub(crate) mod sample;
pub(crate) mod streams;
pub(crate) mod timer_cost;
pub(crate) mod tracefs;
