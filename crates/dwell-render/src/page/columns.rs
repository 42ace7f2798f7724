//! Long lists of whole numbers, which would be slow and large as JSON.

use integer_encoding::VarInt;
use serde_json::{Value, json};

#[derive(Default)]
pub(super) struct Columns(Vec<u8>);

impl Columns {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Returns where the numbers are.
    pub(super) fn add(&mut self, numbers: impl IntoIterator<Item = u64>) -> Value {
        let (offset, mut count, mut buffer) = (self.0.len(), 0, [0; 10]);
        for number in numbers {
            let size = number.encode_var(&mut buffer);
            self.0.extend(&buffer[..size]);
            count += 1;
        }
        json!({ "offset": offset, "count": count })
    }

    /// For numbers that change little: each is stored as its difference from the last, in zigzag order.
    pub(super) fn add_steps(&mut self, numbers: impl IntoIterator<Item = u64>) -> Value {
        let steps = numbers.into_iter().scan(0_u64, |last, number| {
            let step = number.wrapping_sub(std::mem::replace(last, number)).cast_signed();
            Some((step << 1 ^ step >> 63).cast_unsigned())
        });
        let mut place = self.add(steps);
        place["isStepped"] = true.into();
        place
    }
}
