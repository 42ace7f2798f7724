//! dwell's allocator. In a player it goes straight to the kernel, and so leaves `malloc` to the script.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU8, Ordering};

use rustix::mm::{MapFlags, ProtFlags};

const UNKNOWN: u8 = 0;
const ORDINARY: u8 = 1;
const PLAYER: u8 = 2;
const PAGE_ALIGNMENT: usize = 4096;

static ROLE: AtomicU8 = AtomicU8::new(UNKNOWN);

/// A player allocates a few dozen times, so each block can be a mapping of its own.
pub struct Arena;

/// The first allocation comes before `main`, and fixes the answer.
#[inline]
fn is_player() -> bool {
    if ROLE.load(Ordering::Relaxed) == UNKNOWN {
        // SAFETY: The name ends with a zero, and nothing in dwell changes its own environment.
        let is_asked = !unsafe { libc::getenv(c"DWELL_PLAYER".as_ptr()) }.is_null();
        ROLE.store(if is_asked { PLAYER } else { ORDINARY }, Ordering::Relaxed);
    }
    ROLE.load(Ordering::Relaxed) == PLAYER
}

fn map(layout: Layout) -> *mut u8 {
    // SAFETY: A new anonymous mapping replaces nothing.
    let mapped = unsafe {
        rustix::mm::mmap_anonymous(
            std::ptr::null_mut(),
            layout.size(),
            ProtFlags::READ | ProtFlags::WRITE,
            MapFlags::PRIVATE,
        )
    };
    mapped
        .ok()
        .filter(|_| layout.align() <= PAGE_ALIGNMENT)
        .map_or(std::ptr::null_mut(), |block| block.cast())
}

// SAFETY: The role never changes, so each block goes back to where it came from. Mappings are zeroed and aligned.
unsafe impl GlobalAlloc for Arena {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        if is_player() { map(layout) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        if is_player() { map(layout) } else { unsafe { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promises are passed on, and a player's block is one whole mapping.
        unsafe {
            if is_player() {
                _ = rustix::mm::munmap(block.cast(), layout.size())
            } else {
                System.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller's promises are passed on, and a player's block is one whole mapping.
        unsafe {
            if !is_player() {
                return System.realloc(block, layout, size);
            }
            rustix::mm::mremap(block.cast(), layout.size(), size, rustix::mm::MremapFlags::MAYMOVE)
                .map_or(std::ptr::null_mut(), |block| block.cast())
        }
    }
}
