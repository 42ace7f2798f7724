use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::protocol::Entry;

/// A message, still in the ring. A dishonest writer can change it meanwhile, so read each part once.
#[derive(Clone, Copy)]
pub struct Message<'a>(pub(crate) Entry<'a>);

impl<'a> Message<'a> {
    /// The number that the writer gave it.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.0.0
    }

    /// Its length in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.1
    }

    /// Whether it has a tag alone.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its bytes as native words. Past `len`, the last one's bytes are unspecified.
    #[inline]
    pub fn words(&self) -> impl ExactSizeIterator<Item = u64> + DoubleEndedIterator + use<'a> {
        self.0.2.iter().map(|word| word.load(Relaxed))
    }

    /// Copies as many of its bytes as fit, and returns those.
    #[inline]
    pub fn copy_to<'b>(&self, buffer: &'b mut [u8]) -> &'b [u8] {
        let (source, length): (&[AtomicU64], _) = (self.0.2, self.len().min(buffer.len()));
        // SAFETY: The words cover `len` bytes. Only another process could write them now, which can
        // change no more than the values copied.
        unsafe { copy(source.as_ptr().cast(), buffer.as_mut_ptr(), length) };
        &buffer[..length]
    }
}

#[repr(C, packed)]
struct Unaligned(u64);

/// A call to `memcpy` would cost a short message more than all else, and its wide loads would stall on the
/// narrow stores that have just built the message.
///
/// # Safety
///
/// As for `copy_nonoverlapping`.
#[inline(always)]
pub(crate) unsafe fn copy(source: *const u8, target: *mut u8, length: usize) {
    // SAFETY: Each word lies within `length`, and the caller vouches for those bytes.
    unsafe {
        let word = |offset: usize| {
            // Volatile, or the compiler would join the words into wide loads.
            let Unaligned(value) = source.add(offset).cast::<Unaligned>().read_volatile();
            target.add(offset).cast::<u64>().write_unaligned(value);
        };
        match length {
            8..=16 => [0, length - 8].into_iter().for_each(word),
            17..=32 => [0, 8, length - 16, length - 8].into_iter().for_each(word),
            33..=64 => [0, 8, 16, 24, length - 32, length - 24, length - 16, length - 8]
                .into_iter()
                .for_each(word),
            4..8 => [0, length - 4].into_iter().for_each(|offset| {
                target.add(offset).copy_from_nonoverlapping(source.add(offset), 4)
            }),
            0 => {}
            _ => target.copy_from_nonoverlapping(source, length),
        }
    }
}
