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
        unsafe { buffer.as_mut_ptr().copy_from_nonoverlapping(source.as_ptr().cast(), length) };
        &buffer[..length]
    }
}
