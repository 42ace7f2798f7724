//! The two things that take a mapping of a file: listing its cached pages, and loading large ones.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::Access;
use rustix::mm::{Advice, MapFlags, ProtFlags};

/// Bounds the memory for the answer, at one byte a page.
const BYTES_AT_A_TIME: u64 = 1 << 30;

/// To others, the kernel claims that every page is cached.
pub(crate) fn is_visible(path: &Path, file: &File) -> bool {
    let user = rustix::process::geteuid();
    user.is_root()
        || file.metadata().is_ok_and(|file| file.uid() == user.as_raw())
        || rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

pub(crate) fn cached_ranges(file: &File) -> io::Result<Vec<Range<u64>>> {
    let (size, page_size) = (file.metadata()?.len(), rustix::param::page_size());
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for offset in (0..size).step_by(BYTES_AT_A_TIME as usize) {
        let length = (size - offset).min(BYTES_AT_A_TIME) as usize;
        let mut pages = vec![0_u8; length.div_ceil(page_size)];
        with_mapping(file, offset, length, |start| {
            // SAFETY: The range is mapped, and `pages` has a byte for each of its pages.
            let result = unsafe { libc::mincore(start, length, pages.as_mut_ptr()) };
            if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        })?;
        for (start, _) in (offset..).step_by(page_size).zip(pages).filter(|(_, page)| page & 1 != 0)
        {
            let end = size.min(start + page_size as u64);
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
    }
    Ok(ranges)
}

/// Reads an aligned block of a huge page's size, and nothing beyond it, in folios as large as the file system allows.
pub(crate) fn load_block(file: &File, block: &Range<u64>) -> io::Result<()> {
    let length = (block.end - block.start) as usize;
    with_mapping(file, block.start, length, |start| {
        // SAFETY: The range is mapped. These fail, and raise no signal, if the file has shrunk.
        let advise = |advice, length| unsafe { rustix::mm::madvise(start, length, advice) };
        advise(Advice::LinuxHugepage, length)?;
        advise(Advice::Random, length)?;
        Ok(advise(Advice::LinuxPopulateRead, 1)?)
    })
}

fn with_mapping(
    file: &File,
    offset: u64,
    length: usize,
    apply: impl FnOnce(*mut c_void) -> io::Result<()>,
) -> io::Result<()> {
    // SAFETY: The mapping is new, is never read, and is removed here.
    unsafe {
        let start = rustix::mm::mmap(
            std::ptr::null_mut(),
            length,
            ProtFlags::READ,
            MapFlags::SHARED,
            file,
            offset,
        )?;
        let outcome = apply(start);
        rustix::mm::munmap(start, length)?;
        outcome
    }
}
