//! The analysis on events that are built in code, so that every answer is exact.

mod blame;
mod compare;
mod findings;
mod heap;
mod jobs;
mod ledger;
mod listeners;
mod loops;
mod phases;
mod places;
mod ranges;
mod readings;
mod resident;
mod script;
mod turns;
mod waiting;
mod what_if;
