//! Gives ids to the things that threads wait for.

use std::path::Path;

use dwell_format::{
    Builder, Duty, Endpoint, Nanos, ProcessId, Resource, ResourceId, ResourceKind, ResourceName,
    ResourcePlace,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::modules::Modules;
use super::process::LiveProcess;
use crate::observation::{FarAddress, Object};

const MAX_LISTED_DESCRIPTORS: usize = 8;
const MAX_DUTIES: usize = 1 << 12;

#[derive(Default)]
pub(super) struct Resources {
    endpoints: FxHashSet<(ResourceId, ProcessId)>,
    /// The duty that each was last named with.
    with_far_address: FxHashMap<ResourceId, Duty>,
    /// These are found once, and a server's segments all need them.
    duties: FxHashMap<(ProcessId, Object), FarAddress>,
    /// The files that threads were seen to wait for or to work on.
    pub(super) files: FxHashMap<ResourceId, String>,
}

impl Resources {
    pub(super) fn forget_ids(&mut self) {
        let mut duties = std::mem::take(&mut self.duties);
        if duties.len() >= MAX_DUTIES {
            duties.retain(|_, address| address.duty.listens());
        }
        *self = Self { duties, ..Self::default() };
    }

    pub(super) fn intern(
        &mut self,
        builder: &mut Builder,
        modules: &mut Modules,
        process: &LiveProcess,
        object: &Object,
    ) -> ResourceId {
        let (resource, is_new) = id_of(builder, process.id, object);
        if is_new
            && let Object::Futex(address) = object
            && let Some((module, address)) = process.space.locate_data(*address)
        {
            builder.definitions.resource_places.push(ResourcePlace {
                resource,
                module: module.id,
                address,
            });
            modules.name_variable(module, resource, address);
        }
        if is_new && let Some(address) = self.duties.get(&(process.id, object.clone())).cloned() {
            self.add_far_address(builder, process.id, object, &address);
        }
        if let Object::Named(ResourceKind::File, path) = object {
            self.files.entry(resource).or_insert_with(|| path.clone());
        }
        resource
    }

    pub(super) fn add_peer(
        &mut self,
        builder: &mut Builder,
        waiting: ProcessId,
        object: &Object,
        peer: ProcessId,
        time: Nanos,
    ) {
        let (resource, _) = id_of(builder, waiting, object);
        if self.endpoints.insert((resource, peer)) {
            builder.definitions.endpoints.push(Endpoint { resource, process: peer, time });
        }
    }

    pub(super) fn add_far_address(
        &mut self,
        builder: &mut Builder,
        process: ProcessId,
        object: &Object,
        address @ &FarAddress { ref words, duty }: &FarAddress,
    ) {
        let (resource, _) = id_of(builder, process, object);
        let before = self.with_far_address.get(&resource);
        // Only a listener that has joined a set since changes what the set is for.
        if before.is_some_and(|&before| before.listens() || !duty.listens()) {
            return;
        }
        self.with_far_address.insert(resource, duty);
        let is_lasting = duty.listens() || matches!(duty, Duty::Multiplexing | Duty::Signals);
        if is_lasting && self.duties.len() < MAX_DUTIES {
            self.duties.insert((process, object.clone()), address.clone());
        }
        let symbol = builder.string(words);
        builder.definitions.resource_names.push(ResourceName { resource, symbol, offset: 0, duty });
    }
}

pub(super) fn of_file(builder: &mut Builder, path: &Path) -> ResourceId {
    let name = Some(builder.string(&path.to_string_lossy()));
    builder.resource(Resource { kind: ResourceKind::File, name, ..Resource::default() }).0
}

fn id_of(builder: &mut Builder, process: ProcessId, object: &Object) -> (ResourceId, bool) {
    let own = |kind| Resource { kind, process: Some(process), ..Resource::default() };
    let resource = match object {
        Object::Futex(address) => Resource { address: Some(*address), ..own(ResourceKind::Futex) },
        Object::RuntimeLock(name) => {
            Resource { name: Some(builder.string(name)), ..own(ResourceKind::Futex) }
        }
        Object::Managed(address, kind) => Resource {
            address: Some(*address),
            name: Some(builder.string(kind)),
            ..own(ResourceKind::Futex)
        },
        Object::AddressSpaceLock => own(ResourceKind::AddressSpaceLock),
        Object::Named(kind, name) => {
            Resource { kind: *kind, name: Some(builder.string(name)), ..Resource::default() }
        }
        Object::Epoll(_, number) => Resource {
            name: Some(builder.string(&format!("epoll fd {number}"))),
            ..own(ResourceKind::DescriptorSet)
        },
        Object::Descriptors(_, numbers) => {
            let name = match numbers.len() {
                count if count > MAX_LISTED_DESCRIPTORS => format!("{count} fds"),
                _ => format!(
                    "fds {}",
                    numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(",")
                ),
            };
            Resource { name: Some(builder.string(&name)), ..own(ResourceKind::DescriptorSet) }
        }
    };
    builder.resource(resource)
}
