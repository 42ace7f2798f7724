//! The ELF symbols of a module and its debug files, by address.

use dwell_format::FileAddress;
use object::{Object, ObjectSymbol, SymbolKind};

use crate::image::Image;

pub(super) struct Symbol<'a> {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) name: &'a [u8],
    /// From the dynamic table, which leaves out every function that is not exported.
    pub(super) is_exported_only: bool,
    is_local: bool,
}

impl Symbol<'_> {
    pub(super) fn contains(&self, address: FileAddress) -> bool {
        address.0.wrapping_sub(self.address) < self.size
    }

    /// Orders the aliases of one address: `malloc` before `__libc_malloc` before `__GI___libc_malloc`.
    fn obscurity(&self) -> impl Ord {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        // glibc keeps names such as `cfree` only as old versions, marked by a single @.
        let is_old_version = self.name.iter().filter(|&&byte| byte == b'@').count() == 1;
        (
            self.size == 0,
            self.is_local,
            underscores,
            is_old_version,
            self.name.len(),
            self.name,
            self.is_exported_only,
        )
    }
}

pub(super) struct SymbolTable<'a>(Vec<Symbol<'a>>);

impl<'a> SymbolTable<'a> {
    pub(super) fn read(files: &[&'a Image], kind: SymbolKind) -> Self {
        // A debug file's sections are empty, so the module itself says what is code.
        let in_code = |address| {
            files.first().is_some_and(|module| module.code_from(FileAddress(address)).is_some())
        };
        let mut symbols = Vec::new();
        for elf in files.iter().filter_map(|file| file.elf()) {
            let all = elf
                .symbols()
                .map(|symbol| (symbol, false))
                .chain(elf.dynamic_symbols().map(|symbol| (symbol, true)));
            for (symbol, is_exported_only) in all {
                let is_label = kind == SymbolKind::Text
                    && symbol.kind() == SymbolKind::Unknown
                    && in_code(symbol.address());
                if (symbol.kind() == kind || is_label)
                    && symbol.section_index().is_some()
                    && let Ok(name @ [_, ..]) = symbol.name_bytes()
                {
                    let (address, size) = (symbol.address(), symbol.size());
                    symbols.push(Symbol {
                        address,
                        size,
                        name,
                        is_exported_only,
                        is_local: symbol.is_local(),
                    });
                }
            }
        }
        symbols.sort_unstable_by(|a, b| {
            a.address.cmp(&b.address).then_with(|| a.obscurity().cmp(&b.obscurity()))
        });
        // Drops aliases, and labels inside a function.
        symbols.dedup_by(|next, kept| {
            next.address == kept.address
                || next.size == 0 && kept.contains(FileAddress(next.address))
        });
        Self(symbols)
    }

    pub(super) fn at_or_before(&self, address: FileAddress) -> Option<&Symbol<'a>> {
        self.0[..self.0.partition_point(|symbol| symbol.address <= address.0)].last()
    }
}
