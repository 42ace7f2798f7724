//! Blocks that are mapped from one sparse file without a name.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::ptr::{self, NonNull};
use std::sync::{Arc, MutexGuard};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

/// A block can grow to this many times its first size without being copied. Holes in the file cost nothing.
const ROOM_TO_GROW: u64 = 64;
/// A multiple of every size of page.
const OFFSET_ALIGNMENT: u64 = 2 << 20;

#[derive(Clone, Copy)]
struct Block {
    offset: u64,
    room: u64,
    size: usize,
}

pub(crate) struct Store {
    folder: PathBuf,
    file: Option<Arc<File>>,
    next_offset: u64,
    /// By address.
    blocks: BTreeMap<usize, Block>,
}

impl Store {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, next_offset: 0, blocks: BTreeMap::new() }
    }

    pub(crate) fn has(&self, address: *mut u8) -> bool {
        self.blocks.contains_key(&address.addr())
    }

    #[cfg(test)]
    pub(crate) fn bytes(&self) -> usize {
        self.blocks.values().map(|block| block.size).sum()
    }

    pub(crate) fn map(&mut self, size: usize) -> Option<NonNull<u8>> {
        if self.file.is_none() {
            self.file = tempfile::tempfile_in(&self.folder).ok().map(Arc::new);
        }
        let room =
            (size as u64).checked_mul(ROOM_TO_GROW)?.checked_next_multiple_of(OFFSET_ALIGNMENT)?;
        let block = Block { offset: self.next_offset, room, size };
        let end = block.offset.checked_add(room)?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let address = self.reserve(block).and_then(|file| {
            // SAFETY: A new mapping replaces nothing, and nobody else can open the file.
            unsafe { mm::mmap(ptr::null_mut(), size, access, MapFlags::SHARED, file, block.offset) }
                .ok()
        });
        let Some(address) = address else {
            release(self.file.as_deref(), block, 0);
            return None;
        };
        self.next_offset = end;
        self.blocks.insert(address.expose_provenance(), block);
        NonNull::new(address.cast())
    }

    /// # Safety
    /// If this succeeds, the old address must not be used again.
    pub(crate) unsafe fn resize(&mut self, address: *mut u8, size: usize) -> Option<NonNull<u8>> {
        let old = *self.blocks.get(&address.addr()).filter(|block| size as u64 <= block.room)?;
        let new = Block { size, ..old };
        self.reserve(new)?;
        // SAFETY: The block is one whole mapping, and the file reaches past its new end.
        let moved =
            unsafe { mm::mremap(address.cast(), old.size, size, MremapFlags::MAYMOVE) }.ok()?;
        self.blocks.remove(&address.addr());
        self.blocks.insert(moved.expose_provenance(), new);
        release(self.file.as_deref(), new, (size as u64).next_multiple_of(OFFSET_ALIGNMENT));
        NonNull::new(moved.cast())
    }

    /// It lets go of the store first, since it may wait for the disk, and trimming must go on meanwhile.
    ///
    /// # Safety
    /// The block must not be used again.
    pub(crate) unsafe fn unmap(mut store: MutexGuard<'_, Self>, address: *mut u8) {
        let (block, file) = (store.blocks.remove(&address.addr()), store.file.clone());
        drop(store);
        if let Some(block) = block {
            // SAFETY: The block is one whole mapping.
            _ = unsafe { mm::munmap(address.cast(), block.size) };
            release(file.as_deref(), block, 0);
        }
    }

    /// Drops the resident pages if there are too many. Returns whether there are any blocks.
    pub(crate) fn trim(&self, most_bytes: usize) -> bool {
        if !self.blocks.is_empty() && resident_file_bytes() > Some(most_bytes) {
            for (&address, block) in &self.blocks {
                let address = ptr::with_exposed_provenance_mut(address);
                // SAFETY: The mapping is shared, so its contents stay in the file, and come back on the next use.
                _ = unsafe { mm::madvise(address, block.size, Advice::LinuxDontNeed) };
            }
        }
        !self.blocks.is_empty()
    }

    /// Without that, a full disk would kill the process at a write, and so would a limit on the size of files.
    fn reserve(&self, Block { offset, size, .. }: Block) -> Option<&File> {
        let (end, most) = (offset + size as u64, getrlimit(Resource::Fsize).current);
        let file = self.file.as_deref().filter(|_| most.is_none_or(|most| end <= most))?;
        fallocate(file, FallocateFlags::empty(), offset, size as u64).ok().map(|()| file)
    }
}

/// Frees the disk space of a block's room, apart from its first `kept` bytes.
fn release(file: Option<&File>, Block { offset, room, .. }: Block, kept: u64) {
    let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if let Some(file) = file.filter(|_| kept < room) {
        _ = fallocate(file, hole, offset + kept, room - kept);
    }
}

fn resident_file_bytes() -> Option<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(pages.split(' ').nth(2)?.parse::<usize>().ok()? * rustix::param::page_size())
}
