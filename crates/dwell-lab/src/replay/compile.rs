//! Turns one heap's recorded calls into a script.
//!
//! All that takes a table look-up is done here, once: which slot a block has, and which turn of another thread a
//! free must wait for. The player then follows indices.

use std::collections::VecDeque;
use std::fs::File;
use std::io;

use dwell_analysis::views::heaps::SeenHeap;
use dwell_format::{BlockNumbers, HeapCall, HeapEvents, HeapId, Nanos, Released, ThreadId};
use rustc_hash::FxHashMap;

use super::script::{
    Action, Call, LEAD_IN_CHUNKS, MAX_BLOCK_BYTES, Moment, PAGE_BYTES, Turn, Writer,
};

const MAIN: u32 = 0;
/// A thread that only frees would otherwise gather all slots.
const SLOTS_KEPT_BY_A_THREAD: usize = 1024;
/// Within a chunk, a thread changes the live bytes by at most this part of their peak. So a lead moves the peak little.
const CHUNKS_IN_A_PEAK: u64 = 128;
const LEAST_SWING_BYTES: u64 = 64 << 10;

pub struct Script {
    pub(super) file: File,
    pub(super) uses_new: bool,
    pub calls: u64,
    pub threads: usize,
    /// How often the recorded order goes from one thread to another.
    pub switches: u64,
    pub peak_live_bytes: u64,
    /// Calls that failed, and frees of blocks from before a fork. They are not played.
    pub left_out: u64,
}

#[derive(Clone, Copy)]
struct Block {
    slot: u32,
    size: u64,
    made: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unborn,
    Live,
    Ended,
}

struct Thread {
    stage: Stage,
    creator: u32,
    /// It freed them itself, so they are empty whenever it gets here.
    free_slots: Vec<u32>,
    /// The latest turn of each other thread that it has waited for.
    awaited: FxHashMap<u32, u64>,
    /// What it has allocated less what it has freed, and in which chunk.
    swing: (i64, usize),
}

pub struct Compiler {
    heap: HeapId,
    out: Writer,
    numbers: BlockNumbers,
    blocks: FxHashMap<u64, Block>,
    threads: Vec<Thread>,
    by_id: FxHashMap<ThreadId, u32>,
    /// Births and ends, the latest first.
    changes: Vec<(Nanos, bool, u32)>,
    /// Slots that any thread may take, each from a chunk on.
    cooling: VecDeque<(usize, u32)>,
    slots: u32,
    turns: u64,
    last_thread: u32,
    largest_swing: u64,
    live_bytes: u64,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    calls: u64,
    switches: u64,
    peak_live_bytes: u64,
    left_out: u64,
    uses_new: bool,
}

impl Compiler {
    pub fn new(heap: &SeenHeap) -> io::Result<Self> {
        let by_id: FxHashMap<ThreadId, u32> =
            heap.lives.iter().map(|life| life.thread).zip(0..).collect();
        let thread = |creator: Option<ThreadId>| Thread {
            stage: Stage::Unborn,
            creator: creator.and_then(|creator| by_id.get(&creator).copied()).unwrap_or(MAIN),
            free_slots: Vec::new(),
            awaited: FxHashMap::default(),
            swing: (0, 0),
        };
        let others = heap.lives.iter().zip(0..).skip(1);
        let threads = [Thread { stage: Stage::Live, ..thread(None) }]
            .into_iter()
            .chain(others.clone().map(|(life, _)| thread(life.creator)));
        let threads: Vec<Thread> = threads.collect();
        let changes = others.flat_map(|(life, thread)| {
            [
                (life.start, false, thread),
                (life.exit.unwrap_or(Nanos::MAX).max(life.start), true, thread),
            ]
        });
        let mut changes: Vec<_> = changes.collect();
        changes.sort_unstable_by_key(|&change| std::cmp::Reverse(change));
        Ok(Self {
            heap: heap.id,
            out: Writer::new(tempfile::tempfile()?)?,
            numbers: BlockNumbers::default(),
            blocks: FxHashMap::default(),
            largest_swing: if threads.len() > 1 {
                (heap.peak_bytes / CHUNKS_IN_A_PEAK).max(LEAST_SWING_BYTES)
            } else {
                u64::MAX
            },
            threads,
            by_id,
            changes,
            cooling: VecDeque::new(),
            slots: 0,
            turns: 0,
            last_thread: MAIN,
            live_bytes: 0,
            totals: Totals::default(),
        })
    }

    pub fn add(&mut self, events: &HeapEvents) -> io::Result<()> {
        let mut calls = events.calls.as_slice();
        for run in &events.runs {
            let Some(calls) = calls.split_off(..run.calls as usize) else { break };
            if run.heap == self.heap {
                self.pass_time(run.time)?;
                // The two clocks can put a call a moment outside its thread's life.
                let thread = self.by_id.get(&run.thread).copied().unwrap_or(MAIN);
                self.start(thread)?;
                let thread = self.living(thread);
                calls.iter().try_for_each(|call| self.call(thread, call))?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Script> {
        self.pass_time(Nanos::MAX)?;
        self.begin_turn(MAIN, Action::End, None)?;
        let (Totals { calls, switches, peak_live_bytes, left_out, uses_new }, threads) =
            (self.totals, self.threads.len());
        Ok(Script {
            file: self.out.finish(threads, self.slots as usize)?,
            uses_new,
            calls,
            threads,
            switches,
            peak_live_bytes,
            left_out,
        })
    }

    fn living(&self, thread: u32) -> u32 {
        if self.threads[thread as usize].stage == Stage::Live { thread } else { MAIN }
    }

    fn pass_time(&mut self, now: Nanos) -> io::Result<()> {
        while let Some((_, is_end, thread)) =
            self.changes.pop_if(|(time, ..)| *time < now || now == Nanos::MAX)
        {
            self.start(thread)?;
            if is_end {
                self.begin_turn(thread, Action::End, None)?;
                self.begin_turn(MAIN, Action::Join(thread), None)?;
                let ended = &mut self.threads[thread as usize];
                (ended.stage, ended.awaited) = (Stage::Ended, FxHashMap::default());
                let usable_from = self.out.chunks + LEAD_IN_CHUNKS;
                self.cooling.extend(
                    std::mem::take(&mut ended.free_slots)
                        .into_iter()
                        .map(|slot| (usable_from, slot)),
                );
            }
        }
        Ok(())
    }

    fn start(&mut self, thread: u32) -> io::Result<()> {
        if self.threads[thread as usize].stage == Stage::Unborn {
            self.begin_turn(
                self.living(self.threads[thread as usize].creator),
                Action::Start(thread),
                None,
            )?;
            self.threads[thread as usize].stage = Stage::Live;
        }
        Ok(())
    }

    fn begin_turn(&mut self, thread: u32, action: Action, needs: Option<Moment>) -> io::Result<()> {
        if self.out.is_full() {
            self.out.end_chunk()?;
        }
        self.turns += 1;
        self.totals.switches +=
            u64::from(std::mem::replace(&mut self.last_thread, thread) != thread);
        self.out.push_turn(Turn { thread, action, needs });
        Ok(())
    }

    fn call(
        &mut self,
        thread: u32,
        &HeapCall { function, size, released, alignment, failed, .. }: &HeapCall,
    ) -> io::Result<()> {
        let old = match (!failed).then(|| self.numbers.decode(released)) {
            Some(Released::Block(number)) => self.blocks.remove(&number),
            _ => None,
        };
        if failed || old.is_none() && !function.allocates() {
            self.totals.left_out += 1;
            return Ok(());
        }
        let (size, old_size) = (
            if function.allocates() { size.min(MAX_BLOCK_BYTES) } else { 0 },
            old.map_or(0, |old| old.size),
        );
        self.limit_swing(thread, size.cast_signed() - old_size.cast_signed())?;
        let awaited = &mut self.threads[thread as usize].awaited;
        let needs = old.map(|old| old.made).filter(|&(maker, turn)| {
            maker != thread && {
                let known = awaited.entry(maker).or_default();
                std::mem::replace(known, turn.max(*known)) < turn
            }
        });
        let goes_on = matches!(self.out.turns.last(), Some(&Turn { thread: own, action: Action::Calls(_), .. }) if own == thread);
        if !goes_on || needs.is_some() || self.out.is_full() {
            self.begin_turn(thread, Action::Calls(0), needs)?;
        }
        let slot = old.map_or_else(|| self.empty_slot(thread), |old| old.slot);
        if function.allocates() {
            self.blocks
                .insert(self.numbers.make(), Block { slot, size, made: (thread, self.turns) });
        } else {
            self.give_back(thread, slot);
        }
        let old_pages = if function.allocates() {
            u32::try_from(old_size / PAGE_BYTES).unwrap_or(u32::MAX)
        } else {
            0
        };
        self.out.push_call(Call { function, slot, size, alignment, old_pages });
        self.live_bytes = self.live_bytes.saturating_add(size).saturating_sub(old_size);
        let totals = &mut self.totals;
        (totals.calls, totals.peak_live_bytes) =
            (totals.calls + 1, totals.peak_live_bytes.max(self.live_bytes));
        totals.uses_new |= matches!(
            function,
            dwell_format::HeapFunction::New | dwell_format::HeapFunction::AlignedNew
        );
        Ok(())
    }

    /// A block that is large by itself waits for everything before it, by way of empty chunks.
    fn limit_swing(&mut self, thread: u32, change: i64) -> io::Result<()> {
        let (swing, chunk) = self.threads[thread as usize].swing;
        let mut swing = change.saturating_add(if chunk == self.out.chunks { swing } else { 0 });
        if swing.unsigned_abs() > self.largest_swing {
            let is_large = change > 0 && change.unsigned_abs() > self.largest_swing;
            (0..if is_large { LEAD_IN_CHUNKS } else { 1 })
                .try_for_each(|_| self.out.end_chunk())?;
            swing = change;
        }
        self.threads[thread as usize].swing = (swing, self.out.chunks);
        Ok(())
    }

    fn empty_slot(&mut self, thread: u32) -> u32 {
        let (own, chunk) = (self.threads[thread as usize].free_slots.pop(), self.out.chunks);
        own.or_else(|| {
            self.cooling
                .pop_front_if(|(usable_from, _)| *usable_from <= chunk)
                .map(|(_, slot)| slot)
        })
        .unwrap_or_else(|| {
            self.slots += 1;
            self.slots - 1
        })
    }

    fn give_back(&mut self, thread: u32, slot: u32) {
        let is_alone = self.threads.len() == 1;
        match &mut self.threads[thread as usize].free_slots {
            own if is_alone || own.len() < SLOTS_KEPT_BY_A_THREAD => own.push(slot),
            _ => self.cooling.push_back((self.out.chunks + LEAD_IN_CHUNKS, slot)),
        }
    }
}
