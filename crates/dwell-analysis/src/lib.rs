//! Turns a recording's events into answers. It reads only those events, and makes no system call.
//!
//! `load` builds a timeline for each thread, in which every moment has an activity and a stack. A
//! `Selection` picks parts of the timelines, a metric makes a `StackTable` of them, and `views` sum up.
//!
//! This crate is internal to dwell: its API may change in any release.

mod blame;
pub mod compare;
mod fault_costs;
pub mod findings;
mod graph;
mod heap;
mod labelled;
mod load;
mod metric;
mod phases;
mod profile;
mod selection;
mod spans;
mod symbols;
mod system_code;
mod table;
#[cfg(test)]
mod tests;
mod timeline;
pub mod views;
pub mod what_if;

pub use graph::path::PathCause;
pub use heap::HeapLoader;
pub use load::{Loader, NoSuchEvent, Reading};
pub use metric::{Entry, Metric, Needs, NoSuchData};
pub use profile::{Profile, ThreadLabel};
pub use selection::{Filter, FilterError, Names, Selection};
pub use symbols::{Function, Location, Symbols};
pub use table::{StackTable, Unit, Weight};
pub use timeline::{Activity, Charge, Placeholder};
