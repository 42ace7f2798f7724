//! Makes recordings of what other tools saved.

pub mod folded;
