//! The ring of records that the kernel shares with us for a perf event.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::Event;

const HEADER_SIZE: usize = 8;

pub(crate) struct Ring {
    /// A control page, followed by `data_size` bytes of records.
    control: *mut perf_event_mmap_page,
    /// A power of two.
    data_size: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
}

// SAFETY: The mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    pub(crate) fn map(event: &Event, data_size: usize) -> io::Result<Self> {
        let (size, access) =
            (rustix::param::page_size() + data_size, libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: A new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                size,
                access,
                libc::MAP_SHARED,
                event.as_fd().as_raw_fd(),
                0,
            )
        };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { control: base.cast(), data_size, joined: Vec::new() })
    }

    /// Passes on each waiting record, header included, and frees its space.
    pub(crate) fn drain(&mut self, mut consume: impl FnMut(&[u8])) {
        // SAFETY: Both fields are aligned, live as long as the mapping, and are only accessed atomically.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*self.control).data_head),
                AtomicU64::from_ptr(&raw mut (*self.control).data_tail),
            )
        };
        let (data, data_size) =
            (self.control.cast::<u8>().wrapping_add(rustix::param::page_size()), self.data_size);
        // Pairs with the kernel's barrier before it publishes the head.
        let end = head.load(Ordering::Acquire);
        let mut position = tail.load(Ordering::Relaxed);
        while position < end {
            let offset = position as usize & (data_size - 1);
            let waiting = ((end - position) as usize).min(data_size);
            let before_wrap = waiting.min(data_size - offset);
            // SAFETY: Both parts lie in the data area, between tail and head, where the kernel does not write.
            let (first, second) = unsafe {
                (
                    std::slice::from_raw_parts(data.add(offset), before_wrap),
                    std::slice::from_raw_parts(data, waiting - before_wrap),
                )
            };
            // Records are 8-byte aligned, so a header never wraps.
            let size = first
                .get(6..HEADER_SIZE)
                .map_or(0, |size| usize::from(u16::from_ne_bytes([size[0], size[1]])));
            if !(HEADER_SIZE..=waiting).contains(&size) {
                tail.store(end, Ordering::Release);
                return;
            }
            if let Some(record) = first.get(..size) {
                consume(record);
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(first);
                self.joined.extend_from_slice(&second[..size - first.len()]);
                consume(&self.joined);
            }
            position += size as u64;
            // Pairs with the kernel's read of the tail before it reuses the space.
            tail.store(position, Ordering::Release);
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: This is the mapping made in `map`, and no slice of it outlives `drain`.
        unsafe { libc::munmap(self.control.cast(), rustix::param::page_size() + self.data_size) };
    }
}

/// Writes to a ring as the kernel does.
#[cfg(test)]
pub(crate) struct Feeder(std::mem::ManuallyDrop<Ring>);

#[cfg(test)]
impl Feeder {
    /// The ring must outlive its feeder's last `push`.
    pub(crate) fn new(data_size: usize) -> (Ring, Self) {
        let (access, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE,
        );
        // SAFETY: A new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                rustix::param::page_size() + data_size,
                access,
                flags,
                -1,
                0,
            )
        };
        assert_ne!(base, libc::MAP_FAILED);
        let ring = || Ring { control: base.cast(), data_size, joined: Vec::new() };
        (ring(), Self(std::mem::ManuallyDrop::new(ring())))
    }

    /// Whether there was room for a record of `size` bytes. Only its `parts`, each at its offset, are written.
    pub(crate) fn push(&mut self, size: usize, parts: &[(usize, &[u8])]) -> bool {
        let Ring { control, data_size, .. } = *self.0;
        // SAFETY: As in `drain`. The parts lie between head and tail, where the reader does not read.
        unsafe {
            let head = AtomicU64::from_ptr(&raw mut (*control).data_head);
            let tail = AtomicU64::from_ptr(&raw mut (*control).data_tail).load(Ordering::Acquire);
            let (start, data) = (
                head.load(Ordering::Relaxed) as usize,
                control.cast::<u8>().add(rustix::param::page_size()),
            );
            if start + size - tail as usize > data_size {
                return false;
            }
            for &(offset, bytes) in parts {
                let place = (start + offset) & (data_size - 1);
                let (first, second) = bytes.split_at(bytes.len().min(data_size - place));
                data.add(place).copy_from_nonoverlapping(first.as_ptr(), first.len());
                data.copy_from_nonoverlapping(second.as_ptr(), second.len());
            }
            head.store((start + size) as u64, Ordering::Release);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_that_wrap_arrive_whole() {
        let (mut ring, mut feeder) = Feeder::new(4096);
        for number in 0..200_u8 {
            let size = 8 * (1 + u16::from(number));
            let record =
                [[number; 6].as_slice(), &size.to_ne_bytes(), &vec![number; usize::from(size) - 8]]
                    .concat();
            assert!(feeder.push(record.len(), &[(0, &record)]));
            let mut seen = Vec::new();
            ring.drain(|bytes| seen.push(bytes.to_vec()));
            assert_eq!(seen, [record]);
        }
    }
}
