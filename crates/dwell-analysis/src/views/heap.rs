//! The heap's totals, its processes, and the places that allocate.

use std::cmp::Reverse;

use dwell_format::{BlindSpot, HeapFunction, LossKind, Nanos, StackId};
use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::sort_by_key;

use super::place::Place;
use crate::heap::coverage;
pub use crate::heap::coverage::Unseen;
pub use crate::heap::loader::{SHORT_LIFE, TEMPORARY_LIFE};
pub use crate::heap::sums::{Amount, Fate, Figures};
use crate::no_such_data::NoSuchData;
use crate::profile::Profile;
use crate::selection::Selection;
use crate::symbols::file_name;
use crate::timeline::Charge;
use crate::timelines::ThreadLabel;

/// How many of a stack's innermost own functions can be wrappers of the allocator.
const WRAPPER_DEPTH: usize = 5;
const CALLERS_OF_WRAPPER: usize = 3;
const SMALLEST_SIZE_CLASS: usize = 4;

pub struct ProcessRow {
    pub label: ThreadLabel,
    pub allocator: Option<String>,
    pub fate: Fate,
    /// Whether it has another allocator, whose calls are missing.
    pub is_partial: bool,
    pub figures: Figures,
    /// Of all its blocks, where `figures` has only the selected ones.
    pub peak: Amount,
    pub peak_time: Nanos,
}

/// The allocations of one function, when called by one other.
pub struct SiteRow {
    pub figures: Figures,
    /// Its stack that allocated most, and how many wrappers that starts with.
    stack: (StackId, usize),
    most_bytes: u64,
    freed_by: (u64, Option<StackId>),
}

pub struct Heap<'a> {
    profile: &'a Profile,
    wrappers: FxHashSet<usize>,
    /// The mean bytes between sampled allocations, if not all were recorded.
    pub sample_interval: Option<u64>,
    pub total: Figures,
    /// The highest peak first. It is empty if no selected program's heap could be seen.
    pub processes: Vec<ProcessRow>,
    /// The most bytes first.
    pub sites: Vec<SiteRow>,
    /// The commonest first.
    pub calls: Vec<(HeapFunction, Amount)>,
    /// Each class's largest size, in rising order.
    pub sizes: Vec<(u64, Amount)>,
    pub failed: u64,
    pub inherited_frees: u64,
    /// Whether the calls before some moment were not kept.
    pub lacks_earlier: bool,
    pub unmatched_frees: u64,
    /// Blocks whose address was handed out again without a free having been seen.
    pub vanished: u64,
    pub are_leaks_reliable: bool,
    /// False if an unknown number of frees passed the agent by, so that any block may only seem to have leaked.
    pub are_leaks_known: bool,
    /// Of the allocations, those whose stack does not reach its thread's entry.
    pub cut_share: f64,
}

impl Heap<'_> {
    pub fn place(&self, site: &SiteRow) -> Place {
        Place::beyond(self.profile, Charge::Stack(site.stack.0), site.stack.1)
    }

    /// Where its short-lived blocks were mostly freed.
    pub fn freeing_place(&self, site: &SiteRow) -> Option<Place> {
        let stack = site.freed_by.1?;
        Some(Place::beyond(
            self.profile,
            Charge::Stack(stack),
            past_wrappers(self.profile, &self.wrappers, stack).0,
        ))
    }

    pub fn has_exits(&self) -> bool {
        self.processes.iter().any(|process| process.fate == Fate::Exited)
    }
}

pub fn heap<'a>(selection: &Selection<'a>) -> Result<Heap<'a>, NoSuchData> {
    let (profile, sums) = (selection.profile, selection.heap()?);
    let stacks = sums.sites.iter().flat_map(|site| [Some(site.stack), site.freed_by.0]);
    let wrappers = wrappers(profile, stacks.flatten());
    let (mut total, mut by_heap) = (Figures::default(), vec![Figures::default(); sums.heaps.len()]);
    let mut sites: FxHashMap<[Option<usize>; 2], SiteRow> = FxHashMap::default();
    for site in &sums.sites {
        total += site.figures;
        by_heap[site.heap.index()] += site.figures;
        let (skipped, key) = past_wrappers(profile, &wrappers, site.stack);
        let stack = (site.stack, skipped);
        let row = sites.entry(key).or_insert(SiteRow {
            figures: Figures::default(),
            stack,
            most_bytes: 0,
            freed_by: (0, None),
        });
        row.figures += site.figures;
        if site.figures.allocated.bytes() > row.most_bytes {
            (row.stack, row.most_bytes) = (stack, site.figures.allocated.bytes());
        }
        let short_lived = site.figures.short_lived.count();
        row.freed_by = row.freed_by.max((short_lived, site.freed_by.0));
    }
    let mut sites: Vec<SiteRow> = sites.into_values().collect();
    sort_by_key(&mut sites, |row| (Reverse(row.figures.allocated.bytes()), row.stack));

    let outweighed = coverage::outweighed(selection);
    let processes = coverage::seen(selection).map(|(index, heap, main)| ProcessRow {
        label: profile.label(main, heap.start),
        allocator: heap.allocator.map(|module| file_name(&profile.definitions[module].path)),
        fate: sums.fates[index].0,
        is_partial: heap.blind_spot != BlindSpot::None || outweighed.contains(&index),
        figures: by_heap[index],
        peak: sums.heaps[index].peak,
        peak_time: sums.heaps[index].peak_time,
    });
    let mut processes: Vec<ProcessRow> = processes.collect();
    sort_by_key(&mut processes, |row| Reverse(row.peak.bytes()));

    let mut calls = Vec::from(sums.calls);
    calls.retain(|&(function, amount)| amount.count() > 0 && function != HeapFunction::Vanished);
    sort_by_key(&mut calls, |(_, amount)| Reverse(amount.count()));
    let mut sizes = sums.sizes;
    for bits in 0..SMALLEST_SIZE_CLASS {
        sizes[SMALLEST_SIZE_CLASS] += sums.sizes[bits];
    }
    let sizes = sizes
        .into_iter()
        .enumerate()
        .skip(SMALLEST_SIZE_CLASS)
        .filter(|(_, amount)| amount.count() > 0);
    let cut = sums.sites.iter().filter(|site| profile.symbols.ending(site.stack).is_cut());
    let cut: f64 = cut.map(|site| site.figures.allocated.count() as f64).sum();
    let (losses, is_partial) =
        (&profile.definitions.losses, processes.iter().any(|row| row.is_partial));
    Ok(Heap {
        are_leaks_known: !losses.iter().any(|loss| loss.kind == LossKind::Heap && loss.count == 0),
        cut_share: cut / total.allocated.count().max(1) as f64,
        profile,
        wrappers,
        sample_interval: profile.setup.heap_interval.filter(|&interval| interval > 0),
        total,
        processes,
        sites,
        calls,
        sizes: sizes
            .map(|(bits, amount)| (1_u64.checked_shl(bits as u32).unwrap_or(u64::MAX), amount))
            .collect(),
        failed: sums.failed,
        lacks_earlier: sums.lacks_earlier,
        inherited_frees: sums.inherited_frees,
        unmatched_frees: sums.unmatched_frees,
        vanished: sums.vanished,
        are_leaks_reliable: sums.vanished == 0
            && !profile.checks.is_cut
            && !is_partial
            && !losses
                .iter()
                .any(|loss| matches!(loss.kind, LossKind::Heap | LossKind::Scheduling)),
    })
}

fn own_functions(profile: &Profile, stack: StackId) -> impl Iterator<Item = usize> {
    let own = profile.symbols.locations(Charge::Stack(stack)).filter(|location| location.is_own);
    own.map(|location| location.function)
}

/// Functions such as `xmalloc`, which say nothing of who wanted the memory. They are named after the
/// allocator's, and several others call them.
fn wrappers(profile: &Profile, stacks: impl Iterator<Item = StackId>) -> FxHashSet<usize> {
    let is_so_named = |function: &crate::Function| {
        let name =
            function.name.trim_end_matches(|last: char| last.is_ascii_digit()).to_ascii_lowercase();
        ["alloc", "free", "strdup", "operator new", "operator delete"]
            .iter()
            .any(|end| name.ends_with(end))
    };
    let is_so_named: Vec<bool> = profile.symbols.functions().iter().map(is_so_named).collect();
    let mut callers: FxHashMap<usize, FxHashSet<usize>> = FxHashMap::default();
    for stack in stacks {
        own_functions(profile, stack).take(WRAPPER_DEPTH + 1).reduce(|callee, caller| {
            if is_so_named[callee] {
                callers.entry(callee).or_default().insert(caller);
            }
            caller
        });
    }
    callers
        .into_iter()
        .filter(|(_, callers)| callers.len() >= CALLERS_OF_WRAPPER)
        .map(|(function, _)| function)
        .collect()
}

/// How many own functions to skip, and the two after them.
fn past_wrappers(
    profile: &Profile,
    wrappers: &FxHashSet<usize>,
    stack: StackId,
) -> (usize, [Option<usize>; 2]) {
    let mut own = own_functions(profile, stack);
    let own: [Option<usize>; WRAPPER_DEPTH + 2] = std::array::from_fn(|_| own.next());
    let is_wrapper = |depth: &usize| {
        own[depth + 1].and(own[*depth]).is_some_and(|function| wrappers.contains(&function))
    };
    let skipped = (0..WRAPPER_DEPTH).rfind(is_wrapper).map_or(0, |depth| depth + 1);
    let innermost =
        own[skipped].unwrap_or_else(|| profile.symbols.own_location(Charge::Stack(stack)).function);
    (skipped, [Some(innermost), own[skipped + 1]])
}
