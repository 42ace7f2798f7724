//! Stacks and names are known by a 64-bit hash, so that a message takes one look-up and no comparing.
//!
//! Among ten million stacks, two share a fingerprint in one recording out of 300,000.

/// Each step can be undone, so sequences that differ in one word never collide.
#[inline(always)]
pub(super) fn extend(fingerprint: u64, word: u64) -> u64 {
    let mixed = (fingerprint ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29)
}

/// For sequences of different kinds or lengths.
#[inline(always)]
pub(super) fn start(kind: u64) -> u64 {
    (kind + 1).wrapping_mul(0xa076_1d64_78bd_642f)
}
