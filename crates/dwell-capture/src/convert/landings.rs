//! Counts the addresses that samples land on, and works out from a sample's registers which memory was used.

use std::collections::BTreeMap;
use std::rc::Rc;

use dwell_binary::Registers;
use dwell_binary::arch::{PROGRAM_COUNTER, STACK_POINTER};
use dwell_binary::code::{Kind, Listing, Probe};
use dwell_format::{
    AccessKind, DataAccess, ExactSample, FileAddress, MemoryKind, ModuleId, Nanos, RuntimeAddress,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::backing::{self, Backing};
use super::loaded_module::LoadedModule;
use super::modules::Modules;
use super::{Converter, resources};
use crate::observation::Task;

/// Most addresses of a flat profile are sampled once or twice, and are not worth decoding their function for.
const SAMPLES_BEFORE_PROBING: u64 = 3;
const MAX_PROBED_FUNCTION_BYTES: usize = 256 << 10;
/// A compiler has no end of warm functions. Decoding is rationed, and the hottest addresses ask most often.
const DECODED_BYTES_PER_SAMPLE: usize = 64;
const MAX_UNPAID_BYTES: usize = 512 << 10;
/// Samples that are converted this late earn no decoding, since the next ones may be lost.
const LATE: Nanos = Nanos::from_millis(60);
const MAX_CACHED_INSTRUCTIONS: usize = 100_000;
/// Each of a module's data addresses costs a look-up, and a large array would have no end of them.
const MAX_NAMED_DATA: usize = 4096;

#[derive(Default)]
struct Landing {
    samples: u64,
    is_probed: bool,
    probe: Option<Probe>,
}

type ByModule = BTreeMap<ModuleId, (Rc<LoadedModule>, FxHashMap<FileAddress, Landing>)>;

#[derive(Default)]
pub(super) struct Landings {
    modules: ByModule,
    listings: FxHashMap<(ModuleId, u64), Listing>,
    cached_instructions: usize,
    unpaid_bytes: usize,
    named_data: FxHashMap<ModuleId, FxHashSet<FileAddress>>,
}

impl Landings {
    /// Asks for the machine code of each module's hottest functions.
    pub(super) fn keep_hot_code(self, modules: &mut Modules) {
        for (module, landings) in self.modules.into_values() {
            let samples = landings.into_iter().map(|(address, landing)| (address, landing.samples));
            modules.ask_for_bodies(&module, samples.collect());
        }
    }

    pub(super) fn count(&mut self, module: &Rc<LoadedModule>, address: FileAddress) {
        landing(&mut self.modules, module, address);
    }

    fn count_and_probe(
        &mut self,
        module: &Rc<LoadedModule>,
        address: FileAddress,
        is_late: bool,
    ) -> Option<Probe> {
        let landing = landing(&mut self.modules, module, address)?;
        if !is_late {
            self.unpaid_bytes = self.unpaid_bytes.saturating_sub(DECODED_BYTES_PER_SAMPLE);
        }
        if landing.samples < SAMPLES_BEFORE_PROBING || landing.is_probed {
            return landing.probe;
        }
        if self.unpaid_bytes > MAX_UNPAID_BYTES {
            return None;
        }
        landing.is_probed = true;
        let image = module.table.as_ref()?.image();
        let function = image.function_at(address)?;
        let code = image.code(&function).filter(|code| code.len() <= MAX_PROBED_FUNCTION_BYTES)?;
        if self.cached_instructions > MAX_CACHED_INSTRUCTIONS {
            self.listings.clear();
            self.cached_instructions = 0;
        }
        let set = image.instruction_set()?;
        let listing = self.listings.entry((module.id, function.start)).or_insert_with(|| {
            let listing = Listing::decode(set, function.start, code);
            self.cached_instructions += listing.instructions.len();
            self.unpaid_bytes += code.len();
            listing
        });
        landing.probe = listing.probe(listing.position_of(address.0)?);
        landing.probe
    }
}

/// Counts one more sample there.
fn landing<'a>(
    modules: &'a mut ByModule,
    module: &Rc<LoadedModule>,
    address: FileAddress,
) -> Option<&'a mut Landing> {
    module.table.as_ref().filter(|_| !module.is_agent())?;
    let (_, landings) =
        modules.entry(module.id).or_insert_with(|| (Rc::clone(module), FxHashMap::default()));
    let landing = landings.entry(address).or_default();
    landing.samples += 1;
    Some(landing)
}

impl Converter {
    /// For a sample that was taken in user mode.
    pub(super) fn landed(&mut self, task: Task, time: Nanos, registers: &Registers) -> Option<()> {
        let is_late = self.host.now() - (self.start + time) > LATE;
        let Self { builder, tasks, modules, landings, .. } = self;
        let (thread, process) = tasks.thread_and_process(builder, task, time);
        let position = registers.get(PROGRAM_COUNTER)?;
        let (module, in_module) = process.space.locate(RuntimeAddress(position))?;
        let probe = landings.count_and_probe(module, in_module, is_late)?;
        let address = RuntimeAddress(probe.address(registers, position.wrapping_sub(in_module.0))?);
        let mut row = DataAccess {
            time,
            thread: thread.id,
            module: module.id,
            instruction: FileAddress(probe.instruction),
            address,
            is_next: probe.is_next,
            stride: probe.stride(registers).map_or(0, |stride| stride & stride.wrapping_neg()),
            kind: match probe.kind {
                Kind::Atomic => AccessKind::Atomic,
                Kind::Store => AccessKind::Store,
                _ => AccessKind::Load,
            },
            ..DataAccess::default()
        };
        if let Some((owner, variable)) = process.space.locate_data(address) {
            let named = landings.named_data.entry(owner.id).or_default();
            if named.len() < MAX_NAMED_DATA && named.insert(variable) {
                modules.name_data(owner, variable);
            }
            (row.memory, row.owner, row.bias) =
                (MemoryKind::File, Some(owner.id), address.0.wrapping_sub(variable.0));
        } else {
            // What lies in no mapping is no address, and must not be kept.
            match backing::backing_at(&process.data, address.0, registers.get(STACK_POINTER)?)? {
                (Backing::File(path), bias) => {
                    (row.memory, row.file, row.bias) =
                        (MemoryKind::File, Some(resources::of_file(builder, &path)), bias)
                }
                (Backing::Other(kind), _) => row.memory = kind,
            }
        }
        builder.events.data_accesses.push(row);
        Some(())
    }

    pub(super) fn pinpointed(&mut self, task: Task, time: Nanos, address: RuntimeAddress) {
        let Self { builder, tasks, modules, .. } = self;
        let (thread, process) = tasks.thread_and_process(builder, task, time);
        if let Some((module, address)) =
            process.space.locate(address).filter(|(module, _)| !module.is_agent())
        {
            let frame = modules.frame(builder, module, address);
            builder.events.exact_samples.push(ExactSample { time, thread: thread.id, frame });
        }
    }

    pub(crate) fn keep_hot_code(&mut self) {
        std::mem::take(&mut self.landings).keep_hot_code(&mut self.modules);
    }
}
