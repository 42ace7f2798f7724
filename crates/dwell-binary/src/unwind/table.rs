//! A module's unwind rules, compiled as their addresses first appear.

use std::cell::RefCell;
use std::sync::Arc;

use dwell_format::FileAddress;
use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use super::cfi;
use super::rule::Rule;
use crate::arch::{self, FrameShape};
use crate::image::Image;

/// How far past a file's entry point its start-up code reaches.
const ENTRY_CODE_SIZE: u64 = 128;

pub struct UnwindTable {
    image: Arc<Image>,
    rules: RefCell<FxHashMap<FileAddress, Option<Arc<Rule>>>>,
    shapes: RefCell<FxHashMap<FileAddress, FrameShape>>,
    scratch: RefCell<UnwindContext<usize>>,
}

impl UnwindTable {
    pub fn new(image: Arc<Image>) -> Self {
        Self {
            image,
            rules: RefCell::default(),
            shapes: RefCell::default(),
            scratch: RefCell::default(),
        }
    }

    pub fn image(&self) -> &Arc<Image> {
        &self.image
    }

    pub(crate) fn rule_at(&self, address: FileAddress) -> Option<Arc<Rule>> {
        let compile =
            || cfi::rule_at(&self.image, address, &mut self.scratch.borrow_mut()).map(Arc::new);
        self.rules.borrow_mut().entry(address).or_insert_with(compile).clone()
    }

    pub(crate) fn frame_shape_at(&self, address: FileAddress) -> FrameShape {
        let read = || {
            arch::frame_shape(
                &self.image,
                cfi::function_at(&self.image, address).unwrap_or_default(),
                address,
            )
        };
        *self.shapes.borrow_mut().entry(address).or_insert_with(read)
    }

    /// The entry code of glibc's loader and of musl has no unwind rules that would say it is outermost.
    pub fn is_entry_code(&self, address: FileAddress) -> bool {
        let entry = self.image.entry().0;
        entry != 0 && address.0.wrapping_sub(entry) < ENTRY_CODE_SIZE
    }
}
