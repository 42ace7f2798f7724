//! The library that `--heap` preloads.

mod bypasses;
mod hooks;
mod log;
mod process;
mod rules;
mod sampling;
mod stack;

pub use bypasses::exports as bypass_exports;
pub use hooks::exports;
pub use log::dwell_agent_log;
pub use process::CONSTRUCTOR;
