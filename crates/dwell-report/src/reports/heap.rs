//! Allocations, the peak and leaks: `dwell report heap`.

use std::cmp::Reverse;

use dwell_analysis::Needs;
use dwell_analysis::views::heap::{self, Amount, Fate, Figures, SHORT_LIFE, TEMPORARY_LIFE};
use schemars::JsonSchema;
use serde::Serialize;
use tiny_sort::stable::sort_by_key;

use crate::keys::{self, Measured};
use crate::wording::{notes, words};
use crate::{Error, Options, Place, Report, Selection, Thread};

/// A block is short-lived if it is freed within this time.
pub const SHORT_LIFE_NS: u64 = SHORT_LIFE.0;
/// Or within this time, if its heap has had no other allocation since.
pub const TEMPORARY_LIFE_NS: u64 = TEMPORARY_LIFE.0;

/// Allocations, the peak, leaks and short-lived blocks. The counts are null if no heap could be seen.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Heap {
    /// Of all selected allocations.
    #[serde(flatten, with = "keys::OrNulls::<HeapFigures>")]
    pub total: Option<HeapFigures>,
    /// The calls that only freed.
    pub frees: Option<u64>,
    /// The calls that failed.
    pub failed: Option<u64>,
    /// The frees of blocks from before a fork.
    pub inherited_frees: Option<u64>,
    /// The frees of other blocks whose allocation was not seen.
    pub unmatched_frees: Option<u64>,
    /// Whether a process was seen to exit, and no calls or records are missing.
    pub leaks_reliable: bool,
    /// False if frees passed the agent by, so that any block may only seem to have leaked.
    pub leaks_known: bool,
    /// The mean bytes between sampled allocations, if the figures are estimates.
    pub sample_interval_bytes: Option<u64>,
    /// By function of the allocator, the commonest first.
    pub calls: Vec<HeapCalls>,
    /// By size, in rising order.
    pub sizes: Vec<SizeClass>,
    /// By process, the highest peak first.
    pub processes: Vec<ProcessHeap>,
    /// By allocating function and its caller, the most bytes first.
    pub rows: Vec<AllocationSite>,
}

/// What became of some allocations. The figures of the exit are null if none was seen.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeapFigures {
    /// The allocating calls that worked.
    pub allocs: u64,
    /// The bytes that they asked for.
    pub alloc_bytes: u64,
    /// The bytes that were live at their process's peak.
    pub peak_bytes: u64,
    /// The blocks that were.
    pub peak_blocks: u64,
    /// The blocks that were freed within 1 ms, or within 100 ms and before any other allocation.
    pub short_lived: u64,
    /// Their bytes.
    pub short_lived_bytes: u64,
    /// The bytes that were live at the exit, apart from the runtime's.
    pub leaked_bytes: Option<u64>,
    /// The blocks that were.
    pub leaked_blocks: Option<u64>,
    /// The bytes that the C or C++ runtime allocates once for itself and never frees.
    pub runtime_bytes: Option<u64>,
    /// Those blocks.
    pub runtime_blocks: Option<u64>,
}

/// The calls of one function of the allocator.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HeapCalls {
    /// Such as `malloc`, `new` or `free`.
    pub call: &'static str,
    /// How many there were.
    pub count: u64,
    /// The bytes that they allocated or freed.
    pub total_bytes: u64,
}

/// The allocations of about one size.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct SizeClass {
    /// The largest size in the class, which is twice that of the class below.
    pub up_to_bytes: u64,
    /// How many there were.
    pub count: u64,
    /// Their bytes.
    pub total_bytes: u64,
}

/// One process's heap.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ProcessHeap {
    /// Its main thread.
    #[serde(flatten)]
    pub thread: Thread,
    /// The file whose `malloc` served it.
    pub allocator: Option<String>,
    /// Whether it has another allocator, whose calls are missing.
    pub partial: bool,
    /// The peak of all its blocks, where `peak_bytes` has only the selected ones.
    pub heap_peak_bytes: u64,
    /// How many blocks those were.
    pub heap_peak_blocks: u64,
    /// The moment of the peak.
    pub peak_time_ns: u64,
    /// Of its selected allocations.
    #[serde(flatten)]
    pub figures: HeapFigures,
}

/// The allocations of one function, when called by one other.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct AllocationSite {
    /// What became of them.
    #[serde(flatten)]
    pub figures: HeapFigures,
    /// The function that mostly freed the short-lived ones, under `record --free-stacks`.
    pub freed_in: Option<String>,
    /// Where they were made.
    #[serde(flatten)]
    pub place: Place,
}

impl Measured for HeapFigures {
    const KEYS: &[&str] = &[
        "allocs",
        "alloc_bytes",
        "peak_bytes",
        "peak_blocks",
        "short_lived",
        "short_lived_bytes",
        "leaked_bytes",
        "leaked_blocks",
        "runtime_bytes",
        "runtime_blocks",
    ];
}

impl Selection<'_> {
    /// The heap of a recording that was made with `--heap`.
    ///
    /// A limit keeps that many of the top rows by each of allocations, bytes, peak, short-lived blocks and leaks.
    pub fn heap(&self, options: &Options) -> Result<Report<Heap>, Error> {
        self.report("heap", Needs::HeapCalls, |analysis| {
            let heap = heap::heap(analysis).map_err(Error::no_data)?;
            Ok((Heap::of(&heap, options.limit), notes::heap_warnings(analysis.profile(), &heap)))
        })
    }
}

impl Heap {
    fn of(heap: &heap::Heap<'_>, limit: Option<usize>) -> Self {
        let (is_seen, has_exits) = (!heap.processes.is_empty(), heap.has_exits());
        let seen = |number: u64| is_seen.then_some(number);
        let frees = heap.calls.iter().filter(|(function, _)| !function.allocates());
        let calls = heap.calls.iter().map(|&(function, sum)| HeapCalls {
            call: words::heap_function(function),
            count: sum.count(),
            total_bytes: sum.bytes(),
        });
        let sizes = heap.sizes.iter().map(|&(up_to_bytes, sum)| SizeClass {
            up_to_bytes,
            count: sum.count(),
            total_bytes: sum.bytes(),
        });
        let processes = heap.processes.iter().map(|row| ProcessHeap {
            thread: Thread::of(row.label.clone()),
            allocator: row.allocator.clone(),
            partial: row.is_partial,
            heap_peak_bytes: row.peak.bytes(),
            heap_peak_blocks: row.peak.count(),
            peak_time_ns: row.peak_time.0,
            figures: HeapFigures::of(&row.figures, row.fate == Fate::Exited),
        });
        let rows = top_sites(&heap.sites, limit).map(|site| AllocationSite {
            figures: HeapFigures::of(&site.figures, has_exits),
            freed_in: heap.freeing_place(site).map(|place| place.function),
            place: Place::of(heap.place(site)),
        });
        Self {
            total: is_seen.then(|| HeapFigures::of(&heap.total, has_exits)),
            frees: seen(frees.fold(0, |all, (_, sum)| sum.count().saturating_add(all))),
            failed: seen(heap.failed),
            inherited_frees: seen(heap.inherited_frees),
            unmatched_frees: seen(heap.unmatched_frees),
            leaks_reliable: heap.are_leaks_reliable && has_exits,
            leaks_known: heap.are_leaks_known,
            sample_interval_bytes: heap.sample_interval,
            calls: calls.collect(),
            sizes: sizes.collect(),
            processes: processes.collect(),
            rows: rows.collect(),
        }
    }
}

/// In their own order. Each site's stack is copied, and a large program has many thousands.
fn top_sites(
    sites: &[heap::SiteRow],
    limit: Option<usize>,
) -> impl Iterator<Item = &heap::SiteRow> {
    type Ranking = (fn(&Figures) -> Amount, fn(Amount) -> u64);
    let rankings: [Ranking; 5] = [
        (|figures| figures.allocated, Amount::count),
        (|figures| figures.allocated, Amount::bytes),
        (|figures| figures.at_peak, Amount::bytes),
        (|figures| figures.short_lived, Amount::count),
        (|figures| figures.leaked, Amount::bytes),
    ];
    let mut is_kept = vec![limit.is_none(); sites.len()];
    for (amount, rank) in rankings.into_iter().filter(|_| limit.is_some()) {
        let amount = |site: &usize| amount(&sites[*site].figures);
        let mut ranked = Vec::from_iter((0..sites.len()).filter(|site| amount(site).count() > 0));
        sort_by_key(&mut ranked, |site| Reverse(rank(amount(site))));
        ranked.into_iter().take(limit.unwrap_or(0)).for_each(|site| is_kept[site] = true);
    }
    sites.iter().zip(is_kept).filter_map(|(site, is_kept)| is_kept.then_some(site))
}

impl HeapFigures {
    fn of(figures: &Figures, has_exited: bool) -> Self {
        let at_exit = |number: u64| has_exited.then_some(number);
        Self {
            allocs: figures.allocated.count(),
            alloc_bytes: figures.allocated.bytes(),
            peak_bytes: figures.at_peak.bytes(),
            peak_blocks: figures.at_peak.count(),
            short_lived: figures.short_lived.count(),
            short_lived_bytes: figures.short_lived.bytes(),
            leaked_bytes: at_exit(figures.leaked.bytes()),
            leaked_blocks: at_exit(figures.leaked.count()),
            runtime_bytes: at_exit(figures.kept_by_runtime.bytes()),
            runtime_blocks: at_exit(figures.kept_by_runtime.count()),
        }
    }
}
