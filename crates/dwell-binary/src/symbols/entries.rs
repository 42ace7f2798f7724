//! Finds a function by its name.

use std::collections::BTreeMap;

use dwell_format::FileAddress;
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind};

use super::ModuleSymbols;
use super::demangle::demangle;
use crate::code::Listing;

/// These are entered from the function's own code, and not by a call of it.
const PART_SUFFIXES: [&str; 2] = [".cold", ".part."];

/// Where a function, or one of the compiler's copies of it, begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub address: FileAddress,
    /// In the file.
    pub offset: u64,
    /// It is only the code that chooses an implementation.
    pub is_indirect: bool,
    /// The function's own jumps lead there too.
    pub is_loop_head: bool,
}

impl ModuleSymbols<'_> {
    /// Overloads and instances that have this name are all included.
    pub fn entries_of(&self, name: &str) -> Vec<Entry> {
        let mut entries = BTreeMap::new();
        // Demangling every symbol of a large library would take seconds.
        let is_plain = !name.contains(['<', '{', '(']) && !name.contains("operator");
        let last_word =
            name.rsplit(|character: char| !character.is_alphanumeric() && character != '_').next();
        let telltale = last_word.filter(|_| is_plain).unwrap_or_default();
        for elf in self.symbol_files.iter().filter_map(|file| file.elf()) {
            for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
                let Ok(raw) = symbol.name() else { continue };
                let is_whole = !PART_SUFFIXES.iter().any(|suffix| raw.contains(suffix));
                let is_code = symbol.kind() == SymbolKind::Text && symbol.section_index().is_some();
                if is_code && is_whole && raw.contains(telltale) && demangle(raw.as_bytes()) == name
                {
                    let is_indirect = matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC);
                    entries.insert(FileAddress(symbol.address()), is_indirect);
                }
            }
        }
        let entry = |(address, is_indirect)| {
            Some(Entry {
                address,
                offset: self.image.offset_of(address)?,
                is_indirect,
                is_loop_head: self.loops_to_start(address) == Some(true),
            })
        };
        entries.into_iter().filter_map(entry).collect()
    }

    fn loops_to_start(&self, address: FileAddress) -> Option<bool> {
        let code = self.image.code(&self.extent_at(address)?)?;
        let listing = Listing::decode(self.image.instruction_set()?, address.0, code);
        Some(!listing.graph.blocks.first()?.entries.is_empty())
    }
}
