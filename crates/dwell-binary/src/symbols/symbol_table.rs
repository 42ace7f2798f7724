//! The ELF symbols of a module and its debug files, by address.

use std::borrow::Cow;
use std::collections::BTreeSet;

use dwell_format::FileAddress;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::demangle;
use crate::image::Image;

const NAMED_ALIASES: usize = 3;

pub(super) struct Symbol<'a> {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) name: &'a [u8],
    /// From the dynamic table, which leaves out every function that is not exported.
    pub(super) is_exported_only: bool,
    is_local: bool,
    is_weak: bool,
    /// The source file of a static function.
    file: &'a [u8],
}

impl<'a> Symbol<'a> {
    pub(super) fn contains(&self, address: FileAddress) -> bool {
        address.0.wrapping_sub(self.address) < self.size
    }

    /// Orders the aliases of one address: `malloc` before `__libc_malloc` before `__GI___libc_malloc`.
    fn alias_rank(&self) -> impl Ord + use<'a> {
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

pub(super) struct SymbolTable<'a> {
    symbols: Vec<Symbol<'a>>,
    /// By address, the other functions whose identical code was folded into the one there.
    folded: FxHashMap<u64, Vec<&'a [u8]>>,
    /// The names that static functions of several source files have.
    repeated: FxHashSet<&'a [u8]>,
}

/// Declared aliases give themselves away: one is weak or reserved, or is a part of another, as with `open` and `open64`.
fn are_folded(group: &[Symbol<'_>]) -> bool {
    let is_reserved =
        |name: &[u8]| name.starts_with(b"_") && !matches!(name.get(1), Some(b'Z' | b'R'));
    let is_plain = |symbol: &Symbol<'_>| {
        symbol.size == group[0].size
            && symbol.is_weak == group[0].is_weak
            && !is_reserved(symbol.name)
    };
    let shortest =
        group.iter().map(|symbol| symbol.name).min_by_key(|name| name.len()).unwrap_or_default();
    let extends = |symbol: &Symbol<'_>| {
        symbol.name != shortest
            && (symbol.name.ends_with(shortest)
                || symbol
                    .name
                    .strip_prefix(shortest)
                    .is_some_and(|rest| matches!(rest, b"64" | [b'@' | b'.', ..])))
    };
    group.len() > 1 && group[0].size > 0 && group.iter().all(is_plain) && !group.iter().any(extends)
}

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
            let mut file: &[u8] = &[];
            for (symbol, is_exported_only) in all {
                if symbol.kind() == SymbolKind::File {
                    file = symbol.name_bytes().unwrap_or_default();
                }
                let is_label = kind == SymbolKind::Text
                    && symbol.kind() == SymbolKind::Unknown
                    && in_code(symbol.address())
                    // ARM's `$x` and `$d` only mark where code and data begin.
                    && !symbol.name_bytes().is_ok_and(|name| name.starts_with(b"$"));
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
                        is_weak: symbol.is_weak(),
                        file: if symbol.is_local() { file } else { &[] },
                    });
                }
            }
        }
        symbols.sort_unstable_by_key(|symbol| symbol.address);
        for aliases in symbols.chunk_by_mut(|a, b| a.address == b.address) {
            aliases.sort_by_cached_key(Symbol::alias_rank);
        }
        let groups =
            symbols.chunk_by(|a, b| a.address == b.address).filter(|group| are_folded(group));
        let others = |group: &[Symbol<'a>]| {
            Vec::from_iter(
                group[1..].iter().filter(|other| !other.is_exported_only).map(|other| other.name),
            )
        };
        let folded = groups.map(|group| (group[0].address, others(group))).collect();
        // Drops aliases, and labels inside a function.
        symbols.dedup_by(|next, kept| {
            next.address == kept.address
                || next.size == 0 && kept.contains(FileAddress(next.address))
        });
        let mut files = FxHashMap::default();
        let statics = symbols
            .iter()
            .filter(|symbol| !symbol.file.is_empty() && !symbol.name.starts_with(b"_"));
        let repeated = statics
            .filter(|symbol| *files.entry(symbol.name).or_insert(symbol.file) != symbol.file);
        Self { repeated: repeated.map(|symbol| symbol.name).collect(), symbols, folded }
    }

    pub(super) fn at_or_before(&self, address: FileAddress) -> Option<&Symbol<'a>> {
        self.symbols[..self.symbols.partition_point(|symbol| symbol.address <= address.0)].last()
    }

    /// Any of the functions that share this code may be the one that ran, so all are named.
    pub(super) fn name_of(&self, symbol: &Symbol<'_>) -> String {
        let others = self.folded.get(&symbol.address).into_iter().flatten().copied();
        let names = BTreeSet::from_iter(others.chain([symbol.name]).map(demangle));
        let more =
            names.len().checked_sub(NAMED_ALIASES + 1).map(|more| format!("{} more", more + 1));
        Vec::from_iter(names.into_iter().take(NAMED_ALIASES).chain(more)).join(" or ")
    }

    /// Its source file, if that is needed to tell it from another function.
    pub(super) fn distinguishing_file(&self, symbol: &Symbol<'a>) -> Option<Cow<'a, str>> {
        let is_needed = !symbol.file.is_empty() && self.repeated.contains(symbol.name);
        is_needed.then(|| String::from_utf8_lossy(symbol.file))
    }
}
