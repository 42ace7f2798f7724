//! The library that `dwell record --heap` preloads. It stands before the program's allocator, and sends
//! each call with its stack to the recorder.
//!
//! A hook can run before any constructor, after every destructor and in the child of a `vfork`. So the
//! agent allocates nothing, takes no lock, holds no descriptor, starts no thread and leaves `errno` alone.
//! If the recorder goes away, the hooks only pass calls on.
//!
//! Its symbols are exported only under `--cfg preloaded`, so they can never take over dwell's own heap.
//!
//! This crate is internal to dwell: its API may change in any release.

#![no_std]
#![allow(unsafe_code)]

mod arch;
mod bypasses;
mod hooks;
mod loader;
mod log;
mod process;
mod rules;
mod sampling;
mod stack;
mod thread;

pub use bypasses::exports as bypass_exports;
pub use hooks::exports;
pub use log::dwell_agent_log;
pub use process::CONSTRUCTOR;

#[cfg(preloaded)]
#[panic_handler]
fn abort(_: &core::panic::PanicInfo<'_>) -> ! {
    #[link(name = "c")]
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
