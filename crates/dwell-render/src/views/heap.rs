//! `report heap`.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dwell_report::reports::heap::{
    AllocationSite, Heap, HeapFigures, ProcessHeap, SHORT_LIFE_NS, TEMPORARY_LIFE_NS,
};
use dwell_report::{Metric, Options, Report, Selection};
use tiny_sort::stable::sort_by_key;

use super::{Answer, Request, View, say_what_is_left_out, stacks};
use crate::terminal::Column::{self, Detail, Label, Name, Number};
use crate::terminal::numbers::{self, bytes, counted, moment, nanos, percent};
use crate::terminal::{Screen, Table};
use crate::{shape, words};

pub(super) const VIEW: View = View {
    name: "heap",
    about: "Allocations, the peak, leaks and short-lived blocks; needs `record --heap`",
    has_stacks: true,
    shape: shape::of::<Heap>,
    answer,
};

const ROWS: usize = 5;
const BAR_WIDTH: f64 = 20.0;

fn answer(selection: &Selection<'_>, request: &Request) -> Answer {
    if request.layout.is_some() {
        return stacks::answer(Metric::ALLOC_BYTES, selection, request);
    }
    let options = if request.is_json() { Options::new() } else { request.top(ROWS) };
    request.show_whole(selection.heap(&options)?, text)
}

#[derive(Clone, Copy)]
struct Amount {
    blocks: u64,
    bytes: u64,
}

fn allocated(figures: &HeapFigures) -> Amount {
    Amount { blocks: figures.allocs, bytes: figures.alloc_bytes }
}

fn at_peak(figures: &HeapFigures) -> Amount {
    Amount { blocks: figures.peak_blocks, bytes: figures.peak_bytes }
}

fn short_lived(figures: &HeapFigures) -> Amount {
    Amount { blocks: figures.short_lived, bytes: figures.short_lived_bytes }
}

fn leaked(figures: &HeapFigures) -> Amount {
    Amount { blocks: figures.leaked_blocks.unwrap_or(0), bytes: figures.leaked_bytes.unwrap_or(0) }
}

fn text(heap: &Report<Heap>, request: &Request, screen: &mut Screen) {
    let Some((total, largest)) = heap.total.zip(heap.processes.first()) else {
        screen.heading("Heap: it can't be seen, so there are no figures");
        return screen.warnings(heap.recording_warnings());
    };
    let writer = Writer { heap, total, limit: request.limit.unwrap_or(ROWS) };
    screen.heading(&format!(
        "Heap{}: {}{}, {} in all",
        writer.part(),
        writer.about(),
        counted(total.allocs, "allocation", "allocations"),
        bytes(total.alloc_bytes)
    ));
    screen.paragraph(&calls_text(heap));
    writer.peak(largest, screen);
    screen.heading("Most allocations");
    screen.table(&writer.sites(allocated, Order::Count));
    screen.heading("Most bytes");
    screen.table(&writer.sites(allocated, Order::Bytes));
    writer.short_lived(screen);
    writer.leaks(screen);
    writer.sizes(screen);
    if heap.processes.len() > 1 {
        writer.processes(screen);
    }
    screen.gap();
    screen.aside("More: `dwell report heap --tree`, with `--metric allocs`, `peak-bytes` or `leaked-bytes`; `dwell report memory`.");
    screen.warnings(&heap.warnings);
}

fn in_blocks(amount: Amount) -> String {
    format!("{} in {}", bytes(amount.bytes), counted(amount.blocks, "block", "blocks"))
}

fn calls_text(heap: &Heap) -> String {
    let calls = heap.calls.iter().map(|row| (row.call, row.count));
    let calls =
        calls.chain(heap.failed.filter(|&failed| failed > 0).map(|failed| ("failed", failed)));
    let calls: Vec<String> =
        calls.map(|(name, count)| format!("{} {name}", numbers::count(count))).collect();
    let allocators =
        BTreeSet::from_iter(heap.processes.iter().filter_map(|row| row.allocator.as_deref()));
    let calls = if calls.is_empty() { "none".to_owned() } else { calls.join(", ") };
    format!("Calls: {calls}. Allocator: {}.", Vec::from_iter(allocators).join(", "))
}

#[derive(Clone, Copy)]
enum Order {
    Count,
    Bytes,
}

impl Order {
    fn of(self, amount: Amount) -> u64 {
        match self {
            Self::Count => amount.blocks,
            Self::Bytes => amount.bytes,
        }
    }

    /// The leading figure, its share of `whole`, and the other figure.
    fn cells(self, amount: Amount, whole: Amount) -> [String; 3] {
        let [count, size] = [numbers::count(amount.blocks), bytes(amount.bytes)];
        let share = percent(self.of(amount) as f64 / self.of(whole).max(1) as f64);
        match self {
            Self::Count => [count, share, size],
            Self::Bytes => [size, share, count],
        }
    }

    fn headings(self) -> [Column; 3] {
        match self {
            Self::Count => ["Blocks", "", "Bytes"],
            Self::Bytes => ["Bytes", "", "Blocks"],
        }
        .map(Number)
    }
}

/// For a heap that could be seen.
struct Writer<'a> {
    heap: &'a Heap,
    total: HeapFigures,
    limit: usize,
}

impl Writer<'_> {
    fn about(&self) -> &'static str {
        if self.heap.sample_interval_bytes.is_some() { "about " } else { "" }
    }

    fn part(&self) -> &'static str {
        if self.heap.processes.iter().any(|row| row.partial) {
            ", the part that can be seen"
        } else {
            ""
        }
    }

    fn largest(&self, amount: fn(&HeapFigures) -> Amount, order: Order) -> Vec<&AllocationSite> {
        let mut sites =
            Vec::from_iter(self.heap.rows.iter().filter(|site| amount(&site.figures).blocks > 0));
        sort_by_key(&mut sites, |site| Reverse(order.of(amount(&site.figures))));
        sites.truncate(self.limit);
        sites
    }

    fn sites(&self, amount: fn(&HeapFigures) -> Amount, order: Order) -> Table {
        let mut table =
            Table::new(order.headings().into_iter().chain([Name("Allocated in"), Detail("")]));
        for AllocationSite { figures, place, .. } in self.largest(amount, order) {
            let cells = order.cells(amount(figures), amount(&self.total));
            table.row(
                cells.into_iter().chain([words::with_callers(place, 1), words::source_of(place)]),
            );
        }
        table
    }

    fn peak(&self, largest: &ProcessHeap, screen: &mut Screen) {
        let has_others = self.heap.processes.len() > 1;
        let whose = if has_others { format!(", in {}", largest.thread) } else { String::new() };
        screen.heading(&format!(
            "Peak{}: {}{} at {}{whose}",
            self.part(),
            self.about(),
            in_blocks(Amount { blocks: largest.heap_peak_blocks, bytes: largest.heap_peak_bytes }),
            moment(largest.peak_time_ns)
        ));
        if has_others {
            screen.aside("Below is what was live at each process's own peak.");
        } else if self.total.peak_bytes < largest.heap_peak_bytes {
            screen.aside(&format!("The filters keep {} of that.", bytes(self.total.peak_bytes)));
        }
        screen.table(&self.sites(at_peak, Order::Bytes));
    }

    fn short_lived(&self, screen: &mut Screen) {
        let order = Order::Count;
        screen.heading(&format!(
            "Short-lived: {} of the blocks were freed within {}, or within {} and before any other allocation",
            percent(self.total.short_lived as f64 / self.total.allocs.max(1) as f64),
            nanos(SHORT_LIFE_NS),
            nanos(TEMPORARY_LIFE_NS)
        ));
        let mut table = Table::new(
            order.headings().into_iter().chain([Name("Allocated in"), Detail("Freed in")]),
        );
        for site in self.largest(short_lived, order) {
            let cells = order.cells(short_lived(&site.figures), short_lived(&self.total));
            let freed_in = site.freed_in.clone().unwrap_or_default();
            table.row(cells.into_iter().chain([words::with_callers(&site.place, 1), freed_in]));
        }
        screen.table(&table);
    }

    fn leaks(&self, screen: &mut Screen) {
        let Self { heap, total, .. } = self;
        let unreliable = if heap.leaks_reliable { "" } else { " (unreliable)" };
        screen.heading(&match total.leaked_blocks {
            None => "Leaks: unknown, since no process was seen to exit".to_owned(),
            _ if !heap.leaks_known => {
                "Leaks: unknown, since some frees could not be seen".to_owned()
            }
            Some(0) if !self.part().is_empty() => {
                "Leaks: unknown; none among the calls that can be seen".to_owned()
            }
            Some(0) if heap.sample_interval_bytes.is_some() => {
                format!("Leaks{unreliable}: none in the sample")
            }
            Some(0) => format!("Leaks{unreliable}: none"),
            _ => format!(
                "Leaks{unreliable}: {}{} not freed at exit",
                self.about(),
                in_blocks(leaked(total))
            ),
        });
        if heap.leaks_known {
            screen.table(&self.sites(leaked, Order::Bytes));
        }
        if let (Some(blocks @ 1..), Some(bytes)) = (total.runtime_blocks, total.runtime_bytes) {
            screen.aside(&format!(
                "Not leaks: {} that the runtime allocates once for itself.",
                in_blocks(Amount { blocks, bytes })
            ));
        }
    }

    fn sizes(&self, screen: &mut Screen) {
        screen.heading("Sizes");
        let most = self.heap.sizes.iter().map(|class| class.count).max().unwrap_or(0).max(1);
        let mut table = Table::new(
            [Number("Up to")].into_iter().chain(Order::Count.headings()).chain([Label("")]),
        );
        for class in &self.heap.sizes {
            let bar = "█".repeat((BAR_WIDTH * class.count as f64 / most as f64).round() as usize);
            let amount = Amount { blocks: class.count, bytes: class.total_bytes };
            let cells = Order::Count.cells(amount, allocated(&self.total));
            table.row([bytes(class.up_to_bytes)].into_iter().chain(cells).chain([bar]));
        }
        screen.table(&table);
    }

    fn processes(&self, screen: &mut Screen) {
        screen.heading("By process");
        let figures = ["Peak", "Allocations", "Bytes", "Leaked"].map(Number);
        let mut table = Table::new(figures.into_iter().chain([Name("Process"), Detail("Command")]));
        for row in self.heap.processes.iter().take(self.limit) {
            table.row([
                bytes(row.heap_peak_bytes),
                numbers::count(row.figures.allocs),
                bytes(row.figures.alloc_bytes),
                row.figures.leaked_bytes.map_or(numbers::NOT_MEASURED.to_owned(), bytes),
                row.thread.to_string(),
                words::command_of(&row.thread),
            ]);
        }
        screen.table(&table);
        say_what_is_left_out(screen, self.limit, self.heap.processes.len());
    }
}
