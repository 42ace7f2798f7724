//! `dwell replay`.

use dwell_analysis::Unit;
use dwell_analysis::views::heaps::SeenHeap;
use dwell_lab::replay::{Order, Replay, Row, Script};
use dwell_lab::statistics::{Contrast, Verdict};
use serde_json::{Value, json};

use crate::bench::verdict_key;
use crate::json;
use crate::terminal::Column::{Label, Name, Number};
use crate::terminal::numbers::{bytes, count, counted, duration, signed};
use crate::terminal::{Screen, Table};

/// Below these, a process's heap is hardly more than the noise in a replay's figures.
const FEW_CALLS: u64 = 10_000;
const UNTOUCHED_FACTOR: f64 = 1.2;

pub struct Report<'a> {
    pub heap: &'a SeenHeap,
    pub other_heaps: usize,
    pub script: &'a Script,
    pub order: Order,
    pub replay: Replay,
    pub notices: Vec<String>,
}

fn order_name(order: Order) -> &'static str {
    if order == Order::Strict { "strict" } else { "parallel" }
}

/// What goes before a command to try this allocator.
fn prefix(row: &Row) -> String {
    let preload = row
        .allocator
        .is_preloaded()
        .then(|| format!("LD_PRELOAD={}", shell_words::quote(&row.library)));
    Vec::from_iter(preload.into_iter().chain(row.allocator.assignments())).join(" ")
}

fn change(contrast: Contrast, unit: Unit) -> String {
    match contrast.verdict {
        Verdict::Better | Verdict::Worse => format!(
            "{}: {}",
            verdict_key(contrast.verdict),
            signed(contrast.difference.estimate, unit)
        ),
        verdict => verdict_key(verdict).to_owned(),
    }
}

impl Report<'_> {
    fn waste(&self, row: &Row) -> u64 {
        row.peak_bytes.saturating_sub(self.script.peak_live_bytes)
    }

    fn warnings(&self) -> Vec<String> {
        let Script { calls, peak_live_bytes, left_out, .. } = *self.script;
        let resident = self
            .heap
            .peak_resident_bytes
            .filter(|&resident| peak_live_bytes as f64 > UNTOUCHED_FACTOR * resident as f64);
        let own = [
            (calls < FEW_CALLS).then(|| "These are too few calls for an allocator's speed to matter.".to_owned()),
            resident.map(|resident| {
                format!(
                    "The program had only {} resident, so it left much of its heap untouched. The replay touches it all, and overstates every peak.",
                    bytes(resident)
                )
            }),
            (left_out > 0).then(|| format!("{} not played: failed ones, and frees of blocks from before a fork.", counted(left_out, "call was", "calls were"))),
        ];
        own.into_iter().flatten().chain(self.notices.iter().cloned()).collect()
    }

    pub fn text(&self, width: usize) -> String {
        let (mut screen, Replay { rows, own, rounds }, script) =
            (Screen::new(width), &self.replay, self.script);
        screen.heading(&format!(
            "{} {}: {} on {}, {} live at the peak",
            self.heap.label.process,
            self.heap.label.pid.0,
            counted(script.calls, "call", "calls"),
            counted(script.threads as u64, "thread", "threads"),
            bytes(script.peak_live_bytes)
        ));
        let mut table = Table::new([
            Name("Allocator"),
            Number("Time"),
            Label(""),
            Number("Peak resident"),
            Number("Waste"),
            Label(""),
        ]);
        for row in rows {
            let [time, memory] = row.contrasts.map_or(Default::default(), |[time, memory]| {
                [change(time, Unit::Nanoseconds), change(memory, Unit::Bytes)]
            });
            let share = format!(
                " ({:.0}%)",
                100.0 * self.waste(row) as f64 / script.peak_live_bytes.max(1) as f64
            );
            let waste = bytes(self.waste(row))
                + if self.waste(row) < 10 * script.peak_live_bytes { &share } else { "" };
            table.row([
                row.allocator.label(),
                duration(row.time),
                time,
                bytes(row.peak_bytes),
                waste,
                memory,
            ]);
        }
        screen.table(&table);
        self.write_advice(&mut screen);
        screen.gap();
        screen.aside(&format!(
            "Medians of {} in {} order. Each time includes the player's own {}, and no peak its {}. Waste is the peak less the live bytes. \
             The program's own use of the blocks is not played, so confirm a gain with `dwell bench`.",
            counted(*rounds as u64, "round", "rounds"),
            order_name(self.order),
            duration(own.time),
            bytes(own.peak_resident_bytes)
        ));
        if self.order == Order::Strict && script.threads > 1 {
            screen.aside(&format!("The threads took turns {} times. `--order parallel` lets them contend for the allocator.", count(script.switches)));
        }
        if self.other_heaps > 0 {
            screen.aside(&format!(
                "{} fewer calls; --process picks one.",
                counted(self.other_heaps as u64, "other process has", "other processes have")
            ));
        }
        self.warnings().iter().for_each(|warning| screen.warning(warning));
        screen.into_text()
    }

    /// The fastest and the smallest of those that beat the first.
    fn write_advice(&self, screen: &mut Screen) {
        let rows = &self.replay.rows;
        let best = |measure: usize, value: fn(&Row) -> u64| {
            rows.iter()
                .filter(|row| {
                    row.contrasts
                        .is_some_and(|contrasts| contrasts[measure].verdict == Verdict::Better)
                })
                .min_by_key(|row| value(row))
        };
        let command = self.heap.label.command_line.as_deref().unwrap_or("COMMAND");
        let mut suggestions = vec![
            ("for speed", best(0, |row| row.time.0)),
            ("for memory", best(1, |row| row.peak_bytes)),
        ];
        match suggestions[..] {
            [(_, Some(fast)), (_, Some(small))] if std::ptr::eq(fast, small) => {
                suggestions = vec![("for both", Some(fast))]
            }
            [(_, None), (_, None)] => {
                screen.gap();
                if rows.len() > 1 {
                    screen.paragraph(&format!(
                        "None is clearly better than {}.",
                        rows[0].allocator.label()
                    ));
                }
                suggestions = vec![(
                    "anyway",
                    rows.iter().filter(|row| !prefix(row).is_empty()).min_by_key(|row| row.time),
                )];
            }
            _ => {}
        }
        for (purpose, row) in
            suggestions.into_iter().filter_map(|(purpose, row)| Some((purpose, row?)))
        {
            screen.heading(&format!("To try {}, {purpose}:", row.allocator.name));
            screen.command(format!("{} {command}", prefix(row)).trim_start());
        }
    }

    pub fn json(&self) -> Value {
        let rows = json::list(&self.replay.rows, |row| {
            let contrast = |measure: usize| {
                row.contrasts.map(|contrasts| {
                    json::merge([
                        crate::bench::interval("ratio", contrasts[measure].ratio),
                        json!({ "verdict": verdict_key(contrasts[measure].verdict) }),
                    ])
                })
            };
            json!({
                "allocator": row.allocator.label(),
                "library": row.library,
                "preload": prefix(row),
                "calls": self.script.calls,
                "time_ns": row.time.0,
                "peak_rss_bytes": row.peak_bytes,
                "waste_bytes": self.waste(row),
                "time": contrast(0),
                "peak_rss": contrast(1),
            })
        });
        json::document(json!({
            "pid": self.heap.label.pid.0,
            "process": self.heap.label.process,
            "order": order_name(self.order),
            "threads": self.script.threads,
            "switches": self.script.switches,
            "peak_live_bytes": self.script.peak_live_bytes,
            "rounds": self.replay.rounds,
            "player_ns": self.replay.own.time.0,
            "player_bytes": self.replay.own.peak_resident_bytes,
            "rows": rows,
            "warnings": self.warnings(),
        }))
    }
}
