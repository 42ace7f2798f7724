//! The stack memory that the caller of the unwinder supplies.

pub trait Memory {
    fn word_at(&self, address: u64) -> Option<u64>;
}

/// A copy of the bytes from `start` upwards.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    fn word_at(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}
