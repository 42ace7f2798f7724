//! Sets recordings side by side. Each is first reduced to weights under names that hold across runs and rebuilds.

mod breakdown;
pub mod difference;
pub mod growth;
mod matching;

pub use breakdown::{Breakdown, Cause, Item};
