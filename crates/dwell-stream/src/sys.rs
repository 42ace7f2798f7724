//! The system calls, made through `syscall` so that none is a cancellation point, is hooked by an
//! allocator, or leaves `errno` changed.

use core::ffi::{CStr, c_int, c_long};
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64};
use core::time::Duration;

use crate::Error;
use crate::layout::{Control, HEADER_SIZE, Header, Shape};

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("dwell-stream needs Linux on x86-64 or aarch64");

const fn number(x86_64: c_long, aarch64: c_long) -> c_long {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const CLOSE: c_long = number(3, 57);
const FCNTL: c_long = number(72, 25);
const FTRUNCATE: c_long = number(77, 46);
const FUTEX: c_long = number(202, 98);
const GETPID: c_long = number(39, 172);
const GETTID: c_long = number(186, 178);
const LSEEK: c_long = number(8, 62);
const MADVISE: c_long = number(28, 233);
const MEMFD_CREATE: c_long = number(319, 279);
const MMAP: c_long = number(9, 222);
const MPROTECT: c_long = number(10, 226);
const MUNMAP: c_long = number(11, 215);
const OPENAT: c_long = number(257, 56);
const PIDFD_OPEN: c_long = 434;
const PPOLL: c_long = number(271, 73);
const READLINKAT: c_long = number(267, 78);

const AT_FDCWD: usize = -100_isize as usize;
const CLOCK_MONOTONIC: c_int = 1;
const ESRCH: i32 = 3;
const F_ADD_SEALS: usize = 1033;
const F_SEAL_SEAL_SHRINK_GROW: usize = 7;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAKE: usize = 1;
const MADV_DONTDUMP: usize = 16;
const MADV_REMOVE: usize = 9;
const MADV_WIPEONFORK: usize = 18;
const MAP_PRIVATE_ANONYMOUS: usize = 0x22;
const MAP_SHARED: usize = 1;
const MFD_CLOEXEC_ALLOW_SEALING: usize = 3;
const O_RDWR_CLOEXEC: usize = 0o2_000_002;
const POLLIN: u64 = 1;
const PROT_READ_WRITE: usize = 3;
const SEEK_END: usize = 2;

const FILE_NAME: &CStr = c"dwell-stream";
const FILE_LINK: &[u8] = b"/memfd:dwell-stream";

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn clock_gettime(clock: c_int, time: *mut [i64; 2]) -> c_int;
    fn __errno_location() -> *mut c_int;
}

/// # Safety
///
/// The call must be sound with these arguments.
unsafe fn call<const N: usize>(number: c_long, arguments: [usize; N]) -> Result<usize, Error> {
    let [a, b, c, d, e, f] =
        core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: The caller vouches for the call, and `errno` is this thread's own.
    unsafe {
        let errno = __errno_location();
        let before = *errno;
        match syscall(number, a, b, c, d, e, f) {
            -1 => Err(Error::Os(errno.replace(before))),
            result => Ok(result as usize),
        }
    }
}

pub(crate) fn process_id() -> u32 {
    // SAFETY: The call has no arguments.
    unsafe { call(GETPID, []) }.unwrap_or(0) as u32
}

pub(crate) fn thread_id() -> u32 {
    // SAFETY: The call has no arguments.
    unsafe { call(GETTID, []) }.unwrap_or(0) as u32
}

pub(crate) fn now() -> Duration {
    let mut time = [0; 2];
    // SAFETY: The call writes one `timespec`.
    unsafe { clock_gettime(CLOCK_MONOTONIC, &mut time) };
    Duration::from_nanos(time[0] as u64 * 1_000_000_000 + time[1] as u64)
}

pub(crate) fn futex_wait(futex: &AtomicU32, expected: u32, timeout: Duration) {
    let timeout = [timeout.as_secs().min(i32::MAX as u64), timeout.subsec_nanos().into()];
    let arguments =
        [futex.as_ptr() as usize, FUTEX_WAIT, expected as usize, timeout.as_ptr() as usize];
    // SAFETY: The kernel only reads the futex and the `timespec`.
    let _ = unsafe { call(FUTEX, arguments) };
}

pub(crate) fn futex_wake(futex: &AtomicU32) {
    // SAFETY: The kernel uses only the address.
    let _ = unsafe { call(FUTEX, [futex.as_ptr() as usize, FUTEX_WAKE, i32::MAX as usize]) };
}

#[inline(always)]
pub(crate) fn prefetch<const TO_WRITE: bool>(word: &AtomicU64) {
    // SAFETY: A prefetch changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        if TO_WRITE {
            core::arch::asm!("prefetchw [{}]", in(reg) word, options(nostack, readonly, preserves_flags));
        } else {
            core::arch::asm!("prefetcht0 [{}]", in(reg) word, options(nostack, readonly, preserves_flags));
        }
    }
    let _ = word;
}

/// A pidfd tells a zombie from a live process, which `kill` does not. In doubt, the process lives.
pub(crate) fn has_died(pid: u32) -> bool {
    // SAFETY: The first call takes numbers, and the second writes to one `pollfd` and reads a `timespec`.
    unsafe {
        match call(PIDFD_OPEN, [pid as usize]).map(Descriptor) {
            Ok(process) => {
                let (mut polled, no_wait) = (process.0 as u64 | POLLIN << 32, [0_u64; 2]);
                call(PPOLL, [&raw mut polled as usize, 1, no_wait.as_ptr() as usize]) == Ok(1)
            }
            Err(error) => error == Error::Os(ESRCH),
        }
    }
}

pub(crate) struct Descriptor(pub(crate) usize);

impl Descriptor {
    /// Sealed, since a peer that shrank the file could make every access a SIGBUS.
    pub(crate) fn create(size: usize) -> Result<Self, Error> {
        // SAFETY: The calls read a C string and take numbers.
        unsafe {
            let file =
                Self(call(MEMFD_CREATE, [FILE_NAME.as_ptr() as usize, MFD_CLOEXEC_ALLOW_SEALING])?);
            call(FTRUNCATE, [file.0, size])?;
            call(FCNTL, [file.0, F_ADD_SEALS, F_SEAL_SEAL_SHRINK_GROW])?;
            Ok(file)
        }
    }

    /// An old address may lead to any descriptor of a new process, which even opening could disturb.
    pub(crate) fn open(path: &CStr) -> Result<Self, Error> {
        let (path, mut link) = (path.as_ptr() as usize, [0_u8; FILE_LINK.len()]);
        // SAFETY: The calls read a C string, and write at most the length of `link`.
        unsafe {
            let is_link =
                call(READLINKAT, [AT_FDCWD, path, link.as_mut_ptr() as usize, link.len()]).is_ok();
            if is_link && link != FILE_LINK {
                return Err(Error::NotAHub);
            }
            call(OPENAT, [AT_FDCWD, path, O_RDWR_CLOEXEC]).map(Self)
        }
    }

    fn size(&self) -> Result<usize, Error> {
        // SAFETY: The call takes numbers.
        unsafe { call(LSEEK, [self.0, 0, SEEK_END]) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: The descriptor is ours.
        let _ = unsafe { call(CLOSE, [self.0]) };
    }
}

struct Pages {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: The pages are only ever reached as atomics.
unsafe impl Send for Pages {}
// SAFETY: As above.
unsafe impl Sync for Pages {}

impl Pages {
    fn map(size: usize, protection: usize, flags: usize, file: usize) -> Result<Self, Error> {
        // SAFETY: The kernel picks a free address.
        let start = unsafe { call(MMAP, [0, size, protection, flags, file, 0]) }?;
        Ok(Self { start: NonNull::new(start as *mut u8).ok_or(Error::NotAHub)?, size })
    }

    /// # Safety
    ///
    /// The call must be sound on these bytes.
    unsafe fn apply(
        &self,
        number: c_long,
        bytes: Range<usize>,
        argument: usize,
    ) -> Result<(), Error> {
        // SAFETY: The caller vouches for it.
        unsafe { call(number, [self.start.as_ptr() as usize + bytes.start, bytes.len(), argument]) }
            .map(drop)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The pages are ours, and all references to them borrow from us.
        let _ = unsafe { self.apply(MUNMAP, 0..self.size, 0) };
    }
}

/// A hub's memory. Only the lanes in use are accessible, so that `mlockall` does not fill the others.
pub(crate) struct Region {
    pages: Pages,
    /// Checked, private, and of the pages' size.
    pub(crate) shape: Shape,
}

/// A lane's control words, its ring, and its first byte.
pub(crate) type Lane<'a> = (&'a Control, &'a [AtomicU64], NonNull<u8>);

impl Region {
    /// The file's header gives the shape, unless the caller has one for a new file.
    pub(crate) fn map(file: &Descriptor, shape: Option<Shape>) -> Result<Self, Error> {
        let size = Some(file.size()?).filter(|&size| size >= HEADER_SIZE).ok_or(Error::NotAHub)?;
        let pages = Pages::map(size, 0, MAP_SHARED, file.0)?;
        // SAFETY: These only allow access to the header, and keep the pages out of core dumps.
        unsafe {
            let _ = pages.apply(MADVISE, 0..size, MADV_DONTDUMP);
            pages.apply(MPROTECT, 0..HEADER_SIZE, PROT_READ_WRITE)?;
        }
        let unshaped = Self { pages, shape: Shape::default() };
        let shape =
            shape.or_else(|| unshaped.header().shape()).filter(|shape| shape.size() == size);
        Ok(Self { shape: shape.ok_or(Error::NotAHub)?, ..unshaped })
    }

    pub(crate) fn header(&self) -> &Header {
        // SAFETY: The header is mapped and aligned, and consists of atomics, for which all bytes are valid.
        unsafe { self.pages.start.cast().as_ref() }
    }

    pub(crate) fn owners(&self) -> impl Iterator<Item = (usize, &AtomicU64)> {
        self.header().owners.iter().take(self.shape.lanes).enumerate()
    }

    pub(crate) fn open_lane(&self, lane: usize) -> Result<Lane<'_>, Error> {
        if lane >= self.shape.lanes {
            return Err(Error::NoLane);
        }
        let (bytes, prefix) = (self.shape.lane_bytes(lane), self.shape.prefix());
        // SAFETY: The lane lies within the pages and stays accessible. It is aligned, and read as atomics.
        unsafe {
            self.pages.apply(MPROTECT, bytes.clone(), PROT_READ_WRITE)?;
            let start = self.pages.start.add(bytes.start);
            let words = core::slice::from_raw_parts(
                start.add(prefix).cast().as_ptr(),
                (bytes.len() - prefix) / 8,
            );
            Ok((start.cast().as_ref(), words, start))
        }
    }

    /// Zeroes an open lane, and gives its memory back.
    pub(crate) fn clear_lane(&self, lane: usize) -> Result<(), Error> {
        // SAFETY: The pages stay mapped, and may change under their atomics at any time anyway.
        unsafe { self.pages.apply(MADVISE, self.shape.lane_bytes(lane), MADV_REMOVE) }
    }
}

/// A word that is zero in the child of any fork, even one that skips the C library's handlers.
pub(crate) struct WipedOnFork(Pages);

impl WipedOnFork {
    pub(crate) fn new() -> Result<Self, Error> {
        let pages =
            Pages::map(size_of::<u32>(), PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS, usize::MAX)?;
        // SAFETY: The page is ours, and zero is a valid value.
        unsafe { pages.apply(MADVISE, 0..pages.size, MADV_WIPEONFORK) }?;
        Ok(Self(pages))
    }

    pub(crate) fn word(&self) -> &AtomicU32 {
        // SAFETY: The page is mapped and aligned for as long as `self` lives.
        unsafe { self.0.start.cast().as_ref() }
    }
}
