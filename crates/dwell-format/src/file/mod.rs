//! The bytes of a recording: chunks hold tables, and tables hold columns.

mod chunk;
pub(crate) mod column;
pub(crate) mod reader;
pub(crate) mod table;
pub(crate) mod writer;
