//! Hands out ids, and collects the rows that have not been written yet.

use rustc_hash::FxHashMap;

use super::definitions::{
    Definitions, Ending, Frame, FrameName, Heap, Module, Process, Resource, Stack, Text, Thread,
};
use super::events::Events;
use super::heap::HeapEvents;
use super::ids::{FrameId, HeapId, ModuleId, ProcessId, ResourceId, StackId, StringId, ThreadId};
use super::units::FileAddress;

/// Rows that have ids must be added through the methods; all others are pushed directly.
#[derive(Default)]
pub struct Builder {
    pub definitions: Definitions,
    pub events: Events,
    pub heap_events: HeapEvents,
    strings: FxHashMap<Box<str>, StringId>,
    frames: FxHashMap<(ModuleId, FileAddress), FrameId>,
    named_frames: FxHashMap<(Option<ModuleId>, StringId), FrameId>,
    stacks: FxHashMap<(Option<StackId>, FrameId, Ending), StackId>,
    resources: FxHashMap<Resource, ResourceId>,
    string_count: u32,
    frame_count: u32,
    modules: u32,
    processes: u32,
    threads: u32,
    heaps: u32,
}

fn take_next(counter: &mut u32) -> u32 {
    std::mem::replace(counter, *counter + 1)
}

impl Builder {
    /// Goes on from a recording's definitions, to add names to it.
    pub fn resume(definitions: Definitions) -> Self {
        let mut builder = Self::default();
        for (id, row) in (0..).map(StringId).zip(&definitions.strings) {
            builder.strings.insert(row.text.as_str().into(), id);
        }
        for (id, row) in (0..).map(FrameId).zip(&definitions.frames) {
            builder.frames.extend(row.module.zip(row.address).map(|place| (place, id)));
        }
        let (string_count, frame_count) =
            (definitions.strings.len() as u32, definitions.frames.len() as u32);
        Self { string_count, frame_count, definitions, ..builder }
    }

    pub fn string(&mut self, text: &str) -> StringId {
        if let Some(&id) = self.strings.get(text) {
            return id;
        }
        let id = StringId(take_next(&mut self.string_count));
        self.strings.insert(text.into(), id);
        self.definitions.strings.push(Text { text: text.to_owned() });
        id
    }

    pub fn module(&mut self, module: Module) -> ModuleId {
        self.definitions.modules.push(module);
        ModuleId(take_next(&mut self.modules))
    }

    pub fn process(&mut self, process: Process) -> ProcessId {
        self.definitions.processes.push(process);
        ProcessId(take_next(&mut self.processes))
    }

    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.definitions.threads.push(thread);
        ThreadId(take_next(&mut self.threads))
    }

    pub fn heap(&mut self, heap: Heap) -> HeapId {
        self.definitions.heaps.push(heap);
        HeapId(take_next(&mut self.heaps))
    }

    /// The resource, and whether this is its first use.
    pub fn resource(&mut self, resource: Resource) -> (ResourceId, bool) {
        let next = ResourceId(self.resources.len() as u32);
        let id = *self.resources.entry(resource).or_insert_with_key(|resource| {
            self.definitions.resources.push(resource.clone());
            next
        });
        (id, id == next)
    }

    /// The frame at an address, and whether this is its first use and so it still needs a name.
    pub fn frame(&mut self, module: ModuleId, address: FileAddress) -> (FrameId, bool) {
        let next = FrameId(self.frame_count);
        let id = *self.frames.entry((module, address)).or_insert_with(|| {
            self.definitions.frames.push(Frame { module: Some(module), address: Some(address) });
            FrameId(take_next(&mut self.frame_count))
        });
        (id, id == next)
    }

    pub fn named_frame(&mut self, module: Option<ModuleId>, name: &str) -> FrameId {
        let function = self.string(name);
        *self.named_frames.entry((module, function)).or_insert_with(|| {
            let frame = FrameId(take_next(&mut self.frame_count));
            self.definitions.frames.push(Frame { module, address: None });
            self.definitions.frame_names.push(FrameName {
                frame,
                function,
                file: None,
                line: None,
            });
            frame
        })
    }

    pub fn push_frame(
        &mut self,
        caller: Option<StackId>,
        frame: FrameId,
        ending: Ending,
    ) -> StackId {
        let next = StackId(self.stacks.len() as u32);
        *self.stacks.entry((caller, frame, ending)).or_insert_with(|| {
            self.definitions.stacks.push(Stack { caller, frame, ending });
            next
        })
    }

    /// The stack of these frames, outermost first. There is no stack without a frame.
    pub fn stack(
        &mut self,
        frames: impl IntoIterator<Item = FrameId>,
        ending: Ending,
    ) -> Option<StackId> {
        frames.into_iter().fold(None, |caller, frame| Some(self.push_frame(caller, frame, ending)))
    }

    /// A stack of frames that have only names, outermost first.
    pub fn named_stack<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
        ending: Ending,
    ) -> Option<StackId> {
        let frames: Vec<FrameId> =
            names.into_iter().map(|name| self.named_frame(None, name)).collect();
        self.stack(frames, ending)
    }
}
