//! A sample's stack: from its copy of the user's stack, from its call chain, or its one address.

use dwell_binary::code::InstructionSet;
use dwell_binary::{FoundFrame, StackCopy};
use dwell_format::{Builder, Ending, FileAddress, FrameId, RuntimeAddress, StackId};
use perf_event_open_sys::bindings::*;

use crate::convert::address_space::AddressSpace;
use crate::convert::modules::Modules;
use crate::convert::stacks::UNKNOWN;
use crate::perf::sample::{FIRST_CONTEXT_MARKER, RawSample};

const KERNEL_MARKER: u64 = -128_i64 as u64;
const USER_MARKER: u64 = -512_i64 as u64;
/// The user's part comes in a later record, and a cookie stands here.
const DEFERRED_MARKER: u64 = -640_i64 as u64;
const GUEST: &str = "[guest]";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Context {
    Kernel,
    User,
    /// A virtual machine or its hypervisor.
    Other,
}

#[derive(Default)]
pub(super) struct Stacks {
    pub(super) set: Option<InstructionSet>,
    /// Whether some sample's user stack came from frame pointers, could not be unwound, or came apart from it.
    pub(super) has_chains: bool,
    pub(super) has_unread_copies: bool,
    pub(super) has_deferred_chains: bool,
    /// Innermost first.
    addresses: Vec<(Context, u64)>,
    found: Vec<FoundFrame>,
    frames: Vec<FrameId>,
}

impl Stacks {
    /// Also gives the address in user code that the sample landed on, if it did.
    pub(super) fn intern(
        &mut self,
        builder: &mut Builder,
        modules: &mut Modules,
        space: &AddressSpace,
        flags: u32,
        sample: &RawSample<'_>,
    ) -> (StackId, Option<RuntimeAddress>) {
        let mode = match flags & PERF_RECORD_MISC_CPUMODE_MASK {
            PERF_RECORD_MISC_KERNEL => Context::Kernel,
            PERF_RECORD_MISC_USER => Context::User,
            _ => Context::Other,
        };
        self.read_chain(mode, sample);
        let ending = self.unwind(space, sample);
        // An exact address is of an earlier moment than the registers, and perf reports that one.
        match (self.addresses.first_mut(), sample.position) {
            (Some(first), Some(position)) if first.0 == mode => first.1 = position,
            (_, Some(position)) => self.addresses.insert(0, (mode, position)),
            _ => {}
        }
        self.addresses.dedup_by(|a, b| a.0 == Context::Other && b.0 == Context::Other);
        self.frames.clear();
        for &(context, address) in self.addresses.iter().rev() {
            self.frames.push(match (context, space.locate(RuntimeAddress(address))) {
                (Context::Kernel, _) => modules.kernel_frame(builder, FileAddress(address)),
                (Context::User, Some((module, address))) => modules.frame(builder, module, address),
                (Context::User, None) => builder.named_frame(None, UNKNOWN),
                (Context::Other, _) => builder.named_frame(None, GUEST),
            });
        }
        let stack = builder.stack(self.frames.iter().copied(), ending).unwrap_or_else(|| {
            let frame = builder.named_frame(None, UNKNOWN);
            builder.push_frame(None, frame, ending)
        });
        let landed = self.addresses.first().filter(|(context, _)| *context == Context::User);
        (stack, landed.map(|&(_, address)| RuntimeAddress(address)))
    }

    fn read_chain(&mut self, mut context: Context, sample: &RawSample<'_>) {
        self.addresses.clear();
        let mut is_return_address = false;
        for entry in sample.chain.into_words() {
            (context, is_return_address) = match entry {
                KERNEL_MARKER => (Context::Kernel, false),
                USER_MARKER => (Context::User, false),
                DEFERRED_MARKER => return self.has_deferred_chains = true,
                FIRST_CONTEXT_MARKER.. => (Context::Other, false),
                address => {
                    self.has_chains |= context == Context::User;
                    self.addresses.push((context, address.wrapping_sub(is_return_address.into())));
                    (context, true)
                }
            };
        }
    }

    fn unwind(&mut self, space: &AddressSpace, sample: &RawSample<'_>) -> Ending {
        let registers = self.set.map(|set| sample.registers(set));
        let top = registers
            .and_then(|registers| registers.program_counter().and(registers.stack_pointer()));
        let (Some(registers), Some(start), true) = (registers, top, sample.has_stack_copy()) else {
            self.has_unread_copies |= sample.has_stack_copy();
            return Ending::Unstated;
        };
        let copy = StackCopy { start, bytes: sample.stack() };
        let ending =
            dwell_binary::unwind(space, registers, copy, &StackCopy::default(), &mut self.found);
        self.addresses.retain(|(context, _)| *context != Context::User);
        self.addresses.extend(self.found.iter().map(|frame| (Context::User, frame.address.0)));
        ending
    }
}
