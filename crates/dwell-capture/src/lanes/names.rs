//! Numbers the names of marks.

use dwell_format::Nanos;
use rustc_hash::FxHashMap;

use super::{Delivery, News};
use crate::observation::Task;

/// A program that numbers its names must not fill the recorder's memory.
const MAX_NAMES: usize = 100_000;
const OTHER_NAMES: &[u8] = b"[other names]";

#[derive(Default)]
pub(super) struct Names(FxHashMap<Box<[u8]>, u32>);

impl Names {
    #[inline]
    pub(super) fn number(&mut self, name: &[u8], time: Nanos, delivery: &mut Delivery) -> u32 {
        self.0.get(name).copied().unwrap_or_else(|| self.add(name, time, delivery))
    }

    #[cold]
    fn add(&mut self, mut name: &[u8], time: Nanos, delivery: &mut Delivery) -> u32 {
        if self.0.len() >= MAX_NAMES {
            name = OTHER_NAMES;
        }
        let next = self.0.len() as u32;
        *self.0.entry(name.into()).or_insert_with(|| {
            delivery.push(time, Task::default(), News::Name(String::from_utf8_lossy(name).into()));
            if name == OTHER_NAMES {
                let trouble = "Marks have more than 100,000 names, and the rest are [other names].";
                delivery.push(time, Task::default(), News::Trouble(trouble));
            }
            next
        })
    }
}
