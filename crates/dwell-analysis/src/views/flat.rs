//! Self and inclusive weight by function, line or module.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::symbols::{Function, Location};
use crate::table::{StackTable, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Function,
    Line,
    Module,
}

#[derive(Debug)]
pub struct FlatRow<'a> {
    /// By module, this is any of the module's functions.
    pub function: &'a Function,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
    pub own: Weight,
    /// Counts a stack once, however often it recurses.
    pub inclusive: Weight,
}

/// Sorted by self weight, with idle waits last.
pub fn rows<'a>(table: &StackTable<'a>, grouping: Grouping) -> Vec<FlatRow<'a>> {
    let (profile, functions) = (table.profile, table.profile.symbols.functions());
    let mut first_in_module = FxHashMap::default();
    let leaders =
        functions.iter().enumerate().map(|(index, function)| match (grouping, &function.module) {
            (Grouping::Module, Some(module)) => *first_in_module.entry(module).or_insert(index),
            _ => index,
        });
    let leaders: Vec<usize> = leaders.collect();
    let key_of = |location: Location| match grouping {
        Grouping::Line => location,
        _ => {
            Location { function: leaders[location.function], file: None, line: None, is_own: false }
        }
    };
    // Each row remembers the last stack that it counted.
    let mut sums: FxHashMap<Location, (Weight, Weight, Option<usize>)> = FxHashMap::default();
    for (stack, (charge, weight)) in table.stacks().into_iter().enumerate() {
        for (depth, location) in profile.symbols.locations(charge).enumerate() {
            let (own, inclusive, last_stack) = sums.entry(key_of(location)).or_default();
            if depth == 0 {
                *own += weight;
            }
            if last_stack.replace(stack) != Some(stack) {
                *inclusive += weight;
            }
        }
    }
    let row = |(key, (own, inclusive, _)): (Location, (Weight, Weight, _))| FlatRow {
        function: &functions[key.function],
        file: key.file.map(|file| profile.text(file)),
        line: key.line,
        own,
        inclusive,
    };
    let mut rows: Vec<FlatRow<'a>> = sums.into_iter().map(row).collect();
    rows.sort_unstable_by_key(|row| {
        let weights = [
            row.own.without_idle(),
            row.inclusive.without_idle(),
            row.own.total,
            row.inclusive.total,
        ];
        (Reverse(weights), &row.function.name, &row.function.module, row.file, row.line)
    });
    rows
}
