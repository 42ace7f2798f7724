//! The summary's table of all threads' time.

use std::cmp::Reverse;

use dwell_report::reports::summary::Summary;
use tiny_sort::stable::sort_by_key;

use super::sum;
use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{count, nanos, ratio, share};
use crate::terminal::{Screen, Table};

/// Smaller parts share one line. Sleep is left out of the whole, or a pool would hide them all.
const NOTABLE_SHARE: f64 = 0.01;

pub(super) fn text(summary: &Summary, screen: &mut Screen) {
    let Some(ledger) = summary.ledger else { return };
    let total = ledger.total_ns();
    screen.heading(&match summary.threads {
        threads @ 2.. => {
            format!("Thread time: {}, summed over {} threads", nanos(total), count(threads as u64))
        }
        _ => format!("Thread time: {}", nanos(total)),
    });
    let mut table = Table::new([Number(""), Number(""), Label(""), Name("")]);
    let (large, mut small): (Vec<_>, Vec<_>) = (ledger.parts.each().filter(|&(_, time)| time > 0))
        .partition(|&(_, time)| ratio(time, total - ledger.blocked_ns) >= NOTABLE_SHARE);
    for (part, time) in large {
        let meaning = meaning(part.key, summary).to_owned();
        table.row([nanos(time), share(time, total), part.words.to_owned(), meaning]);
    }
    if !small.is_empty() {
        sort_by_key(&mut small, |&(_, time)| Reverse(time));
        let time = sum(small.iter().map(|&(_, time)| time));
        let names = Vec::from_iter(small.iter().map(|(part, _)| part.words)).join("; ");
        table.row([nanos(time), share(time, total), "the rest".to_owned(), names]);
    }
    screen.table(&table);
}

fn meaning(part: &str, summary: &Summary) -> &'static str {
    match (part, summary.access) {
        ("preempted", Some("basic")) => "or waiting for a CPU after waking",
        ("unsampled", Some("basic")) => {
            "too brief for a sample, or in a program that cannot be sampled"
        }
        ("kernel", Some("user" | "basic")) => "run as root to see which functions",
        ("unsampled", _) => "too brief for a sample",
        ("switch", _) => "the kernel putting threads on a CPU",
        ("exit", _) => "the kernel freeing the memory of what had exited",
        ("overhead", Some("basic")) => "in the library that samples, or that records --heap",
        ("overhead", _) => "recording the heap",
        ("awaiting-cpu", _) if !summary.data.has_exact_wakeups => "after waking; an estimate",
        ("awaiting-cpu", _) => "after waking",
        ("stolen", _) => "the hypervisor ran something else",
        ("unknown", _) => "its records were lost",
        _ => "",
    }
}
