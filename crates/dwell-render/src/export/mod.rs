//! Other tools' formats.

pub mod folded;
