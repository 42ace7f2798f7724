//! Unwinds a thread's stack, and interns it with the kernel's on top.

use std::sync::Arc;

use dwell_binary::arch::{PROGRAM_COUNTER, STACK_POINTER};
use dwell_binary::{FoundFrame, StackCopy};
use dwell_format::{Builder, Ending, FileAddress, FrameId, Nanos, RuntimeAddress, StackId, Tid};

use super::live_memory::LiveMemory;
use super::modules::Modules;
use super::tasks::LiveProcess;
use crate::observation::{Task, UserStack};
use crate::sys;
use crate::watch::stack_layouts::StackLayouts;

const MAX_AGE_FOR_LIVE_MEMORY: Nanos = Nanos::from_millis(100);
pub(crate) const UNKNOWN: &str = "[unknown]";
/// The whole stack of what the agent does for the recording, so that no function of the program gets it.
const OVERHEAD: &str = "[overhead]";
/// Stands for the user stack while `execve` replaces it.
pub(super) const EXEC: &str = "[exec]";

/// Innermost first.
#[derive(Clone, Copy)]
pub(super) enum KernelFrames<'a> {
    Addresses(&'a [u64]),
    Names(&'a [String]),
}

pub(super) struct Stacks {
    layouts: Arc<StackLayouts>,
    found: Vec<FoundFrame>,
    /// Outermost first.
    frames: Vec<FrameId>,
    overhead: Option<StackId>,
}

impl Stacks {
    pub(super) fn new(layouts: Arc<StackLayouts>) -> Self {
        Self { layouts, found: Vec::new(), frames: Vec::new(), overhead: None }
    }

    /// Of the stack that `intern` gave last.
    pub(super) fn is_overhead(&self, stack: StackId) -> bool {
        self.overhead == Some(stack)
    }

    pub(super) fn forget(&self, thread: Tid) {
        self.layouts.forget(thread);
    }

    #[allow(clippy::too_many_arguments)]
    pub(super) fn intern(
        &mut self,
        builder: &mut Builder,
        modules: &mut Modules,
        process: &mut LiveProcess,
        task: Task,
        taken_at: Nanos,
        user: &UserStack,
        kernel: KernelFrames<'_>,
    ) -> StackId {
        modules.know_address_space(builder, process, task);
        self.frames.clear();
        // Threads that the kernel starts for a process, such as io_uring's, have no user side.
        let position =
            user.registers.get(PROGRAM_COUNTER).filter(|&address| address != 0).map(RuntimeAddress);
        process.is_executing &=
            position.is_none_or(|address| process.space.locate(address).is_none());
        let mut ending = Ending::Entry;
        if process.is_executing {
            self.frames.push(builder.named_frame(None, EXEC));
        } else if position.is_some() {
            ending = self.unwind(process, task, taken_at, user);
            for (depth, &FoundFrame { address, .. }) in self.found.iter().enumerate().rev() {
                self.frames.push(match process.space.locate(address) {
                    Some((module, address)) if module.is_agent() => {
                        // Otherwise a hook has called the allocator, whose work is the program's.
                        if depth == 0 || module.is_logging(address) {
                            let frame = builder.named_frame(Some(module.id), OVERHEAD);
                            return *self.overhead.insert(builder.push_frame(
                                None,
                                frame,
                                Ending::Entry,
                            ));
                        }
                        continue;
                    }
                    Some((module, address)) => modules.frame_at(builder, module, address, taken_at),
                    None => builder.named_frame(None, UNKNOWN),
                });
            }
        }
        match kernel {
            KernelFrames::Addresses(addresses) => {
                for (depth, address) in addresses.iter().enumerate().rev() {
                    let inside_call = FileAddress(address.wrapping_sub((depth > 0).into()));
                    self.frames.push(modules.kernel_frame(builder, inside_call));
                }
            }
            KernelFrames::Names(names) => {
                for name in names.iter().rev() {
                    let kernel = modules.kernel(builder);
                    self.frames.push(builder.named_frame(Some(kernel), name));
                }
            }
        }
        builder.stack(self.frames.iter().copied(), ending).unwrap_or_else(|| {
            let frame = builder.named_frame(None, UNKNOWN);
            builder.push_frame(None, frame, Ending::BadFrame)
        })
    }

    fn unwind(
        &mut self,
        process: &LiveProcess,
        task: Task,
        taken_at: Nanos,
        user: &UserStack,
    ) -> Ending {
        let start = user.registers.get(STACK_POINTER).unwrap_or(0);
        if user.is_32_bit {
            let address = RuntimeAddress(user.registers.get(PROGRAM_COUNTER).unwrap_or(0));
            self.found = vec![FoundFrame { address, stack_pointer: start }];
            return Ending::NoUnwindInfo;
        }
        let is_recent = sys::now() - taken_at < MAX_AGE_FOR_LIVE_MEMORY;
        let newer = LiveMemory::new(&user.later_copy, is_recent.then_some(task.tid));
        let copy = StackCopy { start, bytes: &user.copy };
        let ending =
            dwell_binary::unwind(&process.space, user.registers, copy, &newer, &mut self.found);
        if !ending.is_cut() {
            self.layouts.learn(task.tid, &self.found);
        } else if ending == Ending::OutOfStackCopy
            && self.layouts.depth(task.tid, start) == Some(user.copy.len())
        {
            // The stack goes on past what was taken for its base.
            self.layouts.forget(task.tid);
        }
        ending
    }
}
