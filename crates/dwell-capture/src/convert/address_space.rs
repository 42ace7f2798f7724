//! The executable mappings of one process, as they are at the record being converted.

use std::collections::BTreeMap;
use std::rc::Rc;

use dwell_binary::UnwindTable;
use dwell_format::{FileAddress, RuntimeAddress};

use super::modules::LoadedModule;

#[derive(Clone)]
pub(super) struct Region {
    pub(super) start: u64,
    pub(super) end: u64,
    /// A runtime address minus this is an address in the file.
    pub(super) bias: u64,
    pub(super) module: Rc<LoadedModule>,
}

/// A fork shares the regions until either side maps something.
#[derive(Clone, Default)]
pub(super) struct AddressSpace {
    by_start: Rc<BTreeMap<u64, Region>>,
    is_unknown: bool,
}

impl AddressSpace {
    /// For a process whose records were lost, and whose mappings must be read from `/proc`.
    pub(super) fn unknown() -> Self {
        Self { is_unknown: true, ..Self::default() }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.is_unknown
    }

    /// The kernel reports no unmapping, so a region stays until another takes its place.
    pub(super) fn map(&mut self, region: Region) {
        let regions = Rc::make_mut(&mut self.by_start);
        let overlapping =
            regions.range(..region.end).rev().take_while(|(_, old)| old.end > region.start);
        for old in overlapping.map(|(_, old)| old.clone()).collect::<Vec<_>>() {
            regions.remove(&old.start);
            if old.end > region.end {
                regions.insert(region.end, Region { start: region.end, ..old.clone() });
            }
            if old.start < region.start {
                regions.insert(old.start, Region { end: region.start, ..old });
            }
        }
        regions.insert(region.start, region);
    }

    pub(super) fn locate(
        &self,
        address: RuntimeAddress,
    ) -> Option<(&Rc<LoadedModule>, FileAddress)> {
        let (_, region) = self
            .by_start
            .range(..=address.0)
            .next_back()
            .filter(|(_, region)| address.0 < region.end)?;
        Some((&region.module, FileAddress(address.0.wrapping_sub(region.bias))))
    }

    /// Data lies after its module's code, in mappings that the kernel is not asked to report.
    pub(super) fn locate_data(
        &self,
        address: RuntimeAddress,
    ) -> Option<(&Rc<LoadedModule>, FileAddress)> {
        let (_, region) = self.by_start.range(..=address.0).next_back()?;
        let in_file = FileAddress(address.0.wrapping_sub(region.bias));
        region.module.table.as_ref()?.image().covers(in_file).then_some((&region.module, in_file))
    }
}

impl dwell_binary::AddressSpace for AddressSpace {
    fn code_at(&self, address: RuntimeAddress) -> Option<(&UnwindTable, FileAddress)> {
        let (module, address) = self.locate(address)?;
        Some((module.table.as_ref()?, address))
    }
}
