//! An allocator that bounds a reader's memory, by keeping large blocks in a temporary file.
//!
//! The timelines of a long recording are gigabytes of plain arrays, which are read in order. So they can be mapped from
//! a file, with no change to the code that reads them, and only the part in use needs to be resident.
//!
//! This crate is internal to dwell: its API may change in any release.

#![allow(unsafe_code)]

mod store;
#[cfg(test)]
mod tests;

use std::alloc::{GlobalAlloc, Layout};
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use store::Store;

/// Smaller blocks are never spilled, so the store's own bookkeeping does not come back to it.
const LARGE_BYTES: usize = 256 << 10;
const PAGE_ALIGNMENT: usize = 4096;
const TRIM_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct Limits {
    /// Once the large blocks on the heap take this much, more go to the file.
    pub heap_bytes: usize,
    /// Once this much of the file is resident, it is handed back to the page cache.
    pub mapped_bytes: usize,
    pub folder: PathBuf,
}

impl Limits {
    /// For a process that should stay under this size. The rest is for small blocks, and for what is mapped between two trims.
    pub fn within(bytes: usize) -> Self {
        // `/tmp` is often in memory, and `/var/tmp` is not.
        let folder = std::env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
        Self { heap_bytes: bytes / 5 * 2, mapped_bytes: bytes / 4, folder }
    }
}

/// It passes everything on to `A` until it is started, and whenever the file cannot take more.
pub struct Spilling<A> {
    heap: A,
    /// Of its large blocks.
    heap_bytes: AtomicUsize,
    started: OnceLock<Started>,
}

struct Started {
    most_heap_bytes: usize,
    store: Mutex<Store>,
    trimmer: Option<Thread>,
}

impl Started {
    fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<A: GlobalAlloc + Sync> Spilling<A> {
    pub const fn new(heap: A) -> Self {
        Self { heap, heap_bytes: AtomicUsize::new(0), started: OnceLock::new() }
    }

    /// A child of `fork` would share the spilled blocks, so from now on it must do nothing but `exec`.
    pub fn start(&'static self, Limits { heap_bytes, mapped_bytes, folder }: Limits) {
        let trim = move || {
            loop {
                let has_blocks = self.started.wait().store().trim(mapped_bytes);
                if has_blocks { thread::sleep(TRIM_INTERVAL) } else { thread::park() }
            }
        };
        self.started.get_or_init(|| {
            let trimmer = thread::Builder::new().name("trimmer".into()).spawn(trim);
            Started {
                most_heap_bytes: heap_bytes,
                store: Mutex::new(Store::new(folder)),
                trimmer: trimmer.ok().map(|trimmer| trimmer.thread().clone()),
            }
        });
    }
}

impl<A> Spilling<A> {
    #[cfg(test)]
    fn spilled_bytes(&self) -> usize {
        self.started.get().map_or(0, |started| started.store().bytes())
    }

    /// A zeroed block in the file, if the heap has no room for `growth` more.
    fn spill(&self, layout: Layout, growth: usize) -> Option<NonNull<u8>> {
        let started = self.started.get().filter(|started| {
            layout.size() >= LARGE_BYTES
                && layout.align() <= PAGE_ALIGNMENT
                && self.heap_bytes.load(Ordering::Relaxed) + growth > started.most_heap_bytes
        })?;
        let block = started.store().map(layout.size())?;
        started.trimmer.iter().for_each(Thread::unpark);
        Some(block)
    }

    fn store_of(&self, block: *mut u8, size: usize) -> Option<MutexGuard<'_, Store>> {
        let started = self.started.get().filter(|_| size >= LARGE_BYTES)?;
        Some(started.store()).filter(|store| store.has(block))
    }

    #[inline]
    fn count(&self, from: usize, to: usize) {
        let [from, to] = [from, to].map(|size| if size >= LARGE_BYTES { size } else { 0 });
        if from != to {
            self.heap_bytes.fetch_add(to.wrapping_sub(from), Ordering::Relaxed);
        }
    }

    #[inline]
    fn allocate(&self, layout: Layout, on_heap: impl FnOnce() -> *mut u8) -> *mut u8 {
        if layout.size() < LARGE_BYTES {
            return on_heap();
        } else if let Some(block) = self.spill(layout, layout.size()) {
            return block.as_ptr();
        }
        let block = on_heap();
        self.count(0, if block.is_null() { 0 } else { layout.size() });
        block
    }
}

// SAFETY: The store knows its blocks by their addresses, so each block goes back to where it came from. Its blocks are
// aligned to pages, and zeroed when they are new.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Spilling<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        self.allocate(layout, || unsafe { self.heap.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        self.allocate(layout, || unsafe { self.heap.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some(store) = self.store_of(block, layout.size()) {
            // SAFETY: The caller is done with the block.
            return unsafe { Store::unmap(store, block) };
        }
        self.count(layout.size(), 0);
        // SAFETY: The caller's promises are passed on.
        unsafe { self.heap.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller promises that the size fits a layout.
        let wanted = unsafe { Layout::from_size_align_unchecked(size, layout.align()) };
        let new = if let Some(mut store) = self.store_of(block, layout.size()) {
            // SAFETY: The caller gives up the old address.
            let resized = (size >= LARGE_BYTES).then(|| unsafe { store.resize(block, size) });
            drop(store);
            if let Some(resized) = resized.flatten() {
                return resized.as_ptr();
            }
            // SAFETY: The caller promises that the size is not zero.
            unsafe { self.alloc(wanted) }
        } else if let Some(spilled) =
            size.checked_sub(layout.size()).and_then(|growth| self.spill(wanted, growth))
        {
            spilled.as_ptr()
        } else {
            // SAFETY: The caller's promises are passed on.
            let resized = unsafe { self.heap.realloc(block, layout, size) };
            self.count(layout.size(), if resized.is_null() { layout.size() } else { size });
            return resized;
        };
        if !new.is_null() {
            // SAFETY: They are two live blocks of at least this size, and the caller gives up the old one.
            unsafe {
                new.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
        }
        new
    }
}
