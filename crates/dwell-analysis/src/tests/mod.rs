//! The analysis on events that are built in code, so that every answer is exact.

mod ledger;
mod script;
mod waiting;
