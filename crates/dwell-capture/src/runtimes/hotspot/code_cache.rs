//! Remembers the blobs and methods that stacks have shown, and names frames by them.
//!
//! They are read some milliseconds after a sample. HotSpot frees code only a whole collection after its last use. But a
//! method or its code that is first read after classes were unloaded may not be the one that was sampled, and gets no name.

use std::collections::BTreeMap;
use std::sync::Arc;

use dwell_format::Nanos;
use rustc_hash::FxHashMap;

use super::blobs::{self, Blob, Compiled, Heap, Kind};
use super::classes::{Classes, Method};
use super::layout::Layout;
use super::unloading::{self, Moment};
use crate::observation::{GeneratedName, ScriptFrame};
use crate::runtimes::memory::Memory;

/// How long a blob is believed before it is looked at again.
const BLOB_LIFE: Nanos = Nanos::from_millis(20);
const VIRTUAL_THREADS: &str = "jdk.internal.vm.Continuation.run";
const MAX_REMEMBERED_BYTES: usize = 128 << 20;
/// An interpreted frame's detail is its method's address, above the index of its bytecode.
const BYTECODE_BITS: u32 = 16;
const NO_BYTECODE: u64 = (1 << BYTECODE_BITS) - 1;

/// By the address, and whether that is a return address.
type Places = FxHashMap<(u64, bool), Arc<[ScriptFrame]>>;

pub(super) struct CodeCache {
    memory: Box<dyn Memory + Send>,
    layout: Arc<Layout>,
    /// When the stack in hand was taken.
    pub(super) now: Moment,
    pub(super) has_virtual_threads: bool,
    unloading_counter: u64,
    heaps: Vec<Heap>,
    call_stub_return: u64,
    /// By their start. Each of these is kept with when it was last known to be right.
    blobs: BTreeMap<u64, (Arc<Blob>, Moment)>,
    methods: FxHashMap<u64, (Arc<Method>, u32)>,
    /// By the blob's start.
    inlined: FxHashMap<u64, Places>,
    bytes: usize,
}

pub(super) fn detail_of(address: u64, method: &Method, bytecode: Option<u64>) -> u64 {
    let bytecode = bytecode.filter(|it| method.bytecodes.contains(it));
    address << BYTECODE_BITS | bytecode.map_or(NO_BYTECODE, |it| it - method.bytecodes.start)
}

impl CodeCache {
    pub(super) fn new(
        memory: Box<dyn Memory + Send>,
        layout: Arc<Layout>,
        unloading_counter: u64,
    ) -> Option<Self> {
        let heaps = blobs::heaps(&*memory, &layout).filter(|heaps| !heaps.is_empty())?;
        let call_stub_return =
            memory.word(layout.heap.call_stub_return, 0).filter(|&it| it != 0)?;
        let (now, has_virtual_threads, blobs, methods, inlined, bytes) = Default::default();
        Some(Self {
            memory,
            layout,
            now,
            has_virtual_threads,
            unloading_counter,
            heaps,
            call_stub_return,
            blobs,
            methods,
            inlined,
            bytes,
        })
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.contains(address))
    }

    pub(super) fn is_call_stub_return(&self, address: u64) -> bool {
        address == self.call_stub_return
    }

    fn make_room(&mut self, bytes: usize) {
        if self.bytes > MAX_REMEMBERED_BYTES {
            (self.blobs, self.methods, self.inlined, self.bytes) = Default::default();
        }
        self.bytes += bytes;
    }

    /// Since the stack in hand was taken.
    fn has_unloaded_none(&self) -> bool {
        unloading::read(&*self.memory, self.unloading_counter) == Some(self.now.unloaded)
    }

    pub(super) fn blob_at(&mut self, address: u64) -> Option<Arc<Blob>> {
        let heap = self.heaps.iter().find(|heap| heap.contains(address))?;
        if let Some((_, (known, checked))) = self.blobs.range_mut(..=address).next_back()
            && known.addresses.contains(&address)
            && checked.unloaded <= self.now.unloaded
        {
            let has_same_classes = self.now.is_settled && self.now.unloaded == checked.unloaded;
            if has_same_classes && self.now.time - checked.time < BLOB_LIFE {
                return Some(Arc::clone(known));
            } else if !known.is_replaced(&*self.memory, &self.layout) {
                *checked = self.now;
                return Some(Arc::clone(known));
            }
        }
        let blob = Arc::new(heap.blob_at(&*self.memory, &self.layout, address)?);
        (!matches!(blob.kind, Kind::Compiled(_)) || self.has_unloaded_none()).then_some(())?;
        self.make_room(blob.size());
        while let Some((&start, (old, _))) = self.blobs.range(..blob.addresses.end).next_back()
            && old.addresses.end > blob.addresses.start
        {
            self.blobs.remove(&start);
            self.inlined.remove(&start);
        }
        self.blobs.insert(blob.addresses.start, (Arc::clone(&blob), self.now));
        Some(blob)
    }

    pub(super) fn method(&mut self, address: u64) -> Option<Arc<Method>> {
        let (known, unloaded) = (self.methods.get(&address).cloned(), self.now.unloaded);
        let is_current = |&&(_, then): &&(_, u32)| self.now.is_settled && then == unloaded;
        if let Some((method, _)) = known.as_ref().filter(is_current) {
            return Some(Arc::clone(method));
        }
        let read = Classes { memory: &*self.memory, layout: &self.layout }.method(address)?;
        // One that was there both before and afterwards was there in between.
        let is_lasting = known
            .as_ref()
            .is_some_and(|(method, then)| *then <= unloaded && method.function == read.function);
        (is_lasting || self.has_unloaded_none()).then_some(())?;
        self.make_room(if known.is_none() { read.size() } else { 0 });
        self.has_virtual_threads |= read.function.name == VIRTUAL_THREADS;
        let method = Arc::new(read);
        self.methods.insert(address, (Arc::clone(&method), unloaded));
        Some(method)
    }

    /// A caller's `address` lies inside its call.
    pub(super) fn name(
        &mut self,
        address: u64,
        detail: u64,
        is_caller: bool,
    ) -> Option<GeneratedName> {
        let blob = self.blob_at(address)?;
        Some(match &blob.kind {
            Kind::Stub(_) if self.is_call_stub_return(address.wrapping_add(1)) => {
                GeneratedName::Script(Arc::default())
            }
            Kind::Stub(name) => GeneratedName::Stub(format!("[{name}]")),
            Kind::Interpreter if detail == 0 => GeneratedName::Stub("[interpreter]".into()),
            Kind::Interpreter => {
                let bytecode = Some(detail & NO_BYTECODE).filter(|&it| it != NO_BYTECODE);
                let frame = self
                    .method(detail >> BYTECODE_BITS)?
                    .frame(bytecode.map(|it| it as u32).as_slice());
                GeneratedName::Script(frame.into_iter().collect())
            }
            Kind::Compiled(compiled) => {
                // A deoptimized frame's detail is the return address that it had.
                let address =
                    if detail == 0 { address.wrapping_add(is_caller.into()) } else { detail };
                GeneratedName::Script(self.inlined_at(&blob, compiled, address, is_caller)?)
            }
        })
    }

    fn inlined_at(
        &mut self,
        blob: &Blob,
        compiled: &Compiled,
        address: u64,
        is_caller: bool,
    ) -> Option<Arc<[ScriptFrame]>> {
        let (start, key) = (blob.addresses.start, (address, is_caller));
        if let Some(known) = self.inlined.get(&start).and_then(|places| places.get(&key)) {
            return Some(Arc::clone(known));
        }
        let offset = address.wrapping_sub(blob.code_start);
        let scopes = compiled.scopes_at(offset, is_caller, self.layout.version);
        let mut frames = Vec::new();
        if scopes.is_empty() {
            frames.extend(self.method(compiled.method)?.frame(&[]));
        }
        for scope in scopes {
            let slot = 8 * u64::from(scope.method.checked_sub(1)?);
            let method = self.method(self.memory.word(compiled.metadata, slot)?)?;
            frames.extend(method.frame(&scope.bytecodes));
        }
        let frames = Arc::<[_]>::from(frames);
        self.inlined.entry(start).or_default().insert(key, Arc::clone(&frames));
        self.bytes += size_of_val(&*frames) + size_of_val(&key);
        Some(frames)
    }
}
