//! The few questions about machine code that unwinding and naming ask. Instructions are matched by their bits.

use std::ops::Range;

use dwell_format::FileAddress;

use crate::arch::{Call, FrameShape};
use crate::image::Image;

const SIZE: u64 = 4;
/// `mov x8, #139` and `svc #0`.
const RETURN_FROM_SIGNAL: [u32; 2] = [0xd280_1168, 0xd400_0001];
/// With `bti` before and an authentication after, a PLT stub has six instructions.
const LONGEST_STUB_SIZE: u64 = 6 * SIZE;
/// The first entry of `.plt` starts by saving x16 and x30, and is no function's stub.
const SAVE_FOR_RESOLVER: u32 = 0xa9bf_7bf0;

fn instructions(image: &Image, range: Range<u64>) -> impl Iterator<Item = (u64, u32)> {
    let code = image.code_from(FileAddress(range.start)).unwrap_or_default();
    range.step_by(SIZE as usize).zip(code.as_chunks().0.iter().copied().map(u32::from_le_bytes))
}

fn word_at(image: &Image, address: u64) -> Option<u32> {
    let aligned = Some(address).filter(|address| address % SIZE == 0)?;
    Some(instructions(image, aligned..aligned.checked_add(SIZE)?).next()?.1)
}

fn signed_field(word: u32, lowest: u32, bits: u32) -> i64 {
    i64::from((word << (32 - lowest - bits)).cast_signed() >> (32 - bits))
}

fn call_at(image: &Image, address: u64, word: u32) -> Option<Call> {
    if word >> 26 == 0b10_0101 {
        let target = FileAddress(address.wrapping_add_signed(4 * signed_field(word, 0, 26)));
        return match image.linkage_table_at(target) {
            Some(_) => Some(Call::Indirect),
            None => image.code_from(target).map(|_| Call::Direct(target)),
        };
    }
    // `blr`, and its forms that authenticate.
    (word & 0xfeff_f000 == 0xd63f_0000).then_some(Call::Indirect)
}

pub(crate) fn call_before(image: &Image, return_address: FileAddress) -> Option<Call> {
    let address = return_address.0.checked_sub(SIZE)?;
    call_at(image, address, word_at(image, address)?)
}

/// Each call of a function, with its return address.
pub(crate) fn calls_in(
    image: &Image,
    function: Range<u64>,
) -> impl Iterator<Item = (Call, FileAddress)> {
    instructions(image, function).filter_map(|(address, word)| {
        Some((call_at(image, address, word)?, FileAddress(address.wrapping_add(SIZE))))
    })
}

pub(crate) fn jumps_into(image: &Image, function: Range<u64>, target: &Range<u64>) -> bool {
    instructions(image, function).any(|(address, word)| {
        word >> 26 == 0b00_0101
            && target.contains(&address.wrapping_add_signed(4 * signed_field(word, 0, 26)))
    })
}

/// The kernel's trampoline has no unwind rules. `address` may be just before it, as a return address less one is.
pub(crate) fn is_signal_return(image: &Image, address: FileAddress) -> bool {
    let word = address.0 & !(SIZE - 1);
    [word.wrapping_sub(SIZE), word, word.wrapping_add(SIZE)].into_iter().any(|start| {
        [start, start.wrapping_add(SIZE)].map(|address| word_at(image, address))
            == RETURN_FROM_SIGNAL.map(Some)
    })
}

pub(crate) fn frame_shape(
    image: &Image,
    function: Range<u64>,
    position: FileAddress,
) -> FrameShape {
    let mut shape = FrameShape::default();
    let (mut has_frame, mut in_prologue) = (false, false);
    for (address, word) in instructions(image, function) {
        let constant = u64::from(word >> 10 & 0xfff) << (12 * (word >> 22 & 1));
        let is_branch = word >> 26 & 0b111 == 0b101 && word >> 24 != 0xd5;
        in_prologue &= address < position.0 && !is_branch;
        match (word & 0xff80_03ff, word & 0xff00_001f) {
            // add x29, sp, #constant
            (0x9100_03fd, _) if !has_frame => {
                (has_frame, in_prologue, shape.size) = (true, true, constant)
            }
            // sub sp, sp, #constant
            (0xd100_03ff, _) if in_prologue => shape.size = shape.size.wrapping_add(constant),
            // add sp, sp, #constant
            (0x9100_03ff, _) => {}
            // Any other add, sub or and into sp.
            (_, 0x9100_001f | 0xd100_001f | 0x9200_001f) => shape.is_dynamic |= has_frame,
            (_, 0xcb00_001f) if word & 1 << 21 != 0 => shape.is_dynamic |= has_frame,
            _ => {}
        }
    }
    shape.is_dynamic |= !has_frame;
    shape
}

/// A stub is `adrp x16, PAGE`, `ldr x17, [x16, OFFSET]`, and a jump to x17.
pub(crate) fn slot_of_stub(
    image: &Image,
    table: &Range<u64>,
    address: FileAddress,
) -> Option<FileAddress> {
    let own = address.0 & !(SIZE - 1);
    let nearby = own.saturating_sub(LONGEST_STUB_SIZE).max(table.start)..own.checked_add(SIZE)?;
    let (start, word) =
        instructions(image, nearby).filter(|(_, word)| word & 0x9f00_001f == 0x9000_0010).last()?;
    let load = word_at(image, start.checked_add(SIZE)?)
        .filter(|load| load & 0xffc0_03ff == 0xf940_0211)
        .filter(|_| word_at(image, start.wrapping_sub(SIZE)) != Some(SAVE_FOR_RESOLVER))?;
    let pages = signed_field(word, 5, 19) << 2 | i64::from(word >> 29 & 3);
    let page = (start & !0xfff).wrapping_add_signed(pages << 12);
    Some(FileAddress(page.wrapping_add(8 * u64::from(load >> 10 & 0xfff))))
}
