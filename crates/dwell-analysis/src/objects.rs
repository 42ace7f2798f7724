//! The things that threads waited for, each under one identity and one name.
//!
//! The recorder sees futex words, and one lock may have several or none of its own. The functions on
//! the waiter's stack tell which kind of object a word belongs to.

use dwell_format::{
    Cause, Definitions, Duty, Endpoint, Holder, Nanos, ProcessId, ResourceId, ResourceKind,
    ResourceName, StackId, StringId, ThreadId, Wait,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::symbols::Symbols;
use crate::system_code::{self, FutexLayout};
use crate::timeline::Charge;

/// An index into `Objects`.
pub(crate) type ObjectId = u32;

/// What a sleeping thread was seen in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SeenWait {
    pub(crate) stack: StackId,
    pub(crate) cause: Cause,
    pub(crate) call: Option<StringId>,
    pub(crate) object: Option<ObjectId>,
    pub(crate) target: Option<ThreadId>,
    pub(crate) timeout: Option<Nanos>,
}

#[derive(Default)]
pub(crate) struct Object {
    pub(crate) name: String,
    pub(crate) kind: ResourceKind,
    pub(crate) duty: Duty,
    pub(crate) process: Option<ProcessId>,
    pub(crate) address: Option<u64>,
    /// Of one that a runtime manages, and may move.
    pub(crate) class: Option<StringId>,
    /// The processes at its far end, and since when.
    pub(crate) peers: FxHashMap<ProcessId, Nanos>,
    /// The owners that it named, in time order.
    pub(crate) owners: Vec<(Nanos, ThreadId)>,
    pub(crate) waiters: FxHashSet<ThreadId>,
    symbol: Option<(StringId, u64)>,
}

impl Object {
    /// Whether it is the lock that a thread needs to run any of a script.
    pub(crate) fn is_interpreters(&self) -> bool {
        self.kind == ResourceKind::Futex && self.address.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Resource(ResourceId),
    InMemory(Option<ProcessId>, u64),
}

#[derive(Default)]
pub(crate) struct Objects {
    objects: Vec<Object>,
    by_identity: FxHashMap<Identity, ObjectId>,
    by_resource: FxHashMap<ResourceId, ObjectId>,
}

impl Objects {
    pub(crate) fn new(
        definitions: &Definitions,
        symbols: &Symbols,
        waits: Vec<Wait>,
        holders: Vec<Holder>,
    ) -> (Self, Vec<SeenWait>) {
        let mut objects = Self::default();
        let mut futex_uses = FxHashMap::default();
        let names: FxHashMap<ResourceId, &ResourceName> =
            definitions.resource_names.iter().map(|name| (name.resource, name)).collect();
        let seen = waits.into_iter().map(|wait| {
            let mut seen = SeenWait {
                stack: wait.stack,
                cause: wait.cause,
                call: wait.call,
                object: None,
                target: wait.target,
                timeout: wait.timeout,
            };
            let (mut resource, mut start_of_object) = (wait.resource, None);
            if matches!(wait.cause, Cause::Futex | Cause::Mutex)
                && let Some((cause, layout, offset)) =
                    *futex_uses.entry(wait.stack).or_insert_with(|| futex_use(definitions, symbols, wait.stack))
                // The recorder has seen a lock. Without the C library's symbols, taking a mutex back looks like its
                // condition's wait, and a runtime builds its locks of conditions and semaphores.
                && !(wait.cause == Cause::Mutex && matches!(cause, Cause::Condition | Cause::Futex))
            {
                seen.cause = cause;
                resource = if layout == FutexLayout::PerThread {
                    wait.parked_for
                } else {
                    resource.filter(|_| cause != Cause::Join)
                };
                start_of_object =
                    resource.and_then(|resource| definitions[resource].address).map(|futex| {
                        match layout {
                            FutexLayout::Single => futex.0.wrapping_sub(offset),
                            FutexLayout::Pair(offset) => (futex.0 & !7).wrapping_sub(offset),
                            FutexLayout::PerThread if cause == Cause::RwLock => futex.0 & !1,
                            FutexLayout::PerThread => futex.0,
                        }
                    });
            }
            seen.object = resource.map(|resource| {
                objects.intern(
                    definitions,
                    resource,
                    start_of_object,
                    names.get(&resource).copied(),
                )
            });
            seen.object.inspect(|&id| _ = objects.objects[id as usize].waiters.insert(wait.thread));
            seen
        });
        let seen = seen.collect();
        for &Endpoint { resource, process, time } in &definitions.endpoints {
            objects
                .of_resource(resource)
                .into_iter()
                .for_each(|object| _ = object.peers.insert(process, time));
        }
        for Holder { time, resource, thread } in holders {
            objects
                .of_resource(resource)
                .into_iter()
                .for_each(|object| object.owners.push((time, thread)));
        }
        objects.objects.iter_mut().for_each(|object| object.owners.sort_unstable());
        objects.name_variables(definitions);
        (objects, seen)
    }

    pub(crate) fn get(&self, id: ObjectId) -> &Object {
        &self.objects[id as usize]
    }

    /// For each thread, when it was seen to hold a lock that was waited for, in time order.
    pub(crate) fn times_by_owner(&self) -> FxHashMap<ThreadId, Vec<(Nanos, ThreadId)>> {
        let mut times = FxHashMap::<_, Vec<_>>::default();
        for &(time, owner) in self.objects.iter().flat_map(|object| &object.owners) {
            times.entry(owner).or_default().push((time, owner));
        }
        times.values_mut().for_each(|times| times.sort_unstable());
        times
    }

    pub(crate) fn duty_of(&self, wait: &SeenWait) -> Duty {
        wait.object.map(|object| self.get(object).duty).unwrap_or_default()
    }

    /// The threads that were seen to wait for connections.
    pub(crate) fn listeners(&self) -> impl Iterator<Item = ThreadId> {
        let listening = self.objects.iter().filter(|object| object.duty.listens());
        listening.flat_map(|object| object.waiters.iter().copied())
    }

    fn of_resource(&mut self, resource: ResourceId) -> Option<&mut Object> {
        self.objects.get_mut(*self.by_resource.get(&resource)? as usize)
    }

    fn intern(
        &mut self,
        definitions: &Definitions,
        id: ResourceId,
        start: Option<u64>,
        known_as: Option<&ResourceName>,
    ) -> ObjectId {
        let resource = &definitions[id];
        let futex = resource.address.map(|address| address.0);
        let address = start.or(futex);
        let identity = address.map_or(Identity::Resource(id), |address| {
            Identity::InMemory(resource.process, address)
        });
        let object = *self.by_identity.entry(identity).or_insert_with(|| {
            let duty = known_as.map(|name| name.duty).unwrap_or_default();
            let mut object = Object {
                kind: resource.kind,
                duty,
                process: resource.process,
                address,
                class: address.and(resource.name),
                ..Object::default()
            };
            object.name =
                match (address, resource.name.map(|name| definitions.text(name)), known_as) {
                    (Some(address), Some(kind), _) => format!("{kind} {address:#x}"),
                    (Some(address), ..) => format!("{address:#x}"),
                    (_, Some(name), Some(far_end)) => {
                        format!("{name} {}", definitions.text(far_end.symbol))
                    }
                    (_, Some(name), None) => name.to_owned(),
                    _ if resource.kind == ResourceKind::AddressSpaceLock => {
                        "address-space lock".to_owned()
                    }
                    _ => "[unknown]".to_owned(),
                };
            let before_futex =
                futex.zip(address).map(|(futex, address)| futex.wrapping_sub(address));
            object.symbol = known_as.zip(before_futex).map(|(variable, before)| {
                (variable.symbol, variable.offset.saturating_sub(before))
            });
            self.objects.push(object);
            (self.objects.len() - 1) as ObjectId
        });
        self.by_resource.insert(id, object);
        object
    }

    /// An offset is shown only where one variable holds several objects.
    fn name_variables(&mut self, definitions: &Definitions) {
        let mut objects_in: FxHashMap<(Option<ProcessId>, StringId), usize> = FxHashMap::default();
        for object in &self.objects {
            object.symbol.inspect(|&(symbol, _)| {
                *objects_in.entry((object.process, symbol)).or_default() += 1
            });
        }
        for object in &mut self.objects {
            if let Some((symbol, offset)) = object.symbol {
                let (name, is_shared) =
                    (definitions.text(symbol), objects_in[&(object.process, symbol)] > 1);
                object.name = if is_shared && offset > 0 {
                    format!("{name}+{offset:#x}")
                } else {
                    name.to_owned()
                };
            }
        }
    }
}

pub(crate) fn is_lock(cause: Cause) -> bool {
    matches!(cause, Cause::Mutex | Cause::RwLock | Cause::KernelLock | Cause::FileLock)
}

/// The innermost function that knows decides: taking a mutex back inside a condition's wait is a mutex wait.
fn futex_use(
    definitions: &Definitions,
    symbols: &Symbols,
    stack: StackId,
) -> Option<(Cause, FutexLayout, u64)> {
    let runtime = symbols
        .functions_of(Charge::Stack(stack))
        .filter(|function| !function.is_kernel)
        .take_while(|function| function.is_system);
    let is_compact = || {
        let stacks = std::iter::successors(Some(stack), |&stack| symbols.caller_of(stack));
        let mut modules = stacks.filter_map(|stack| definitions[definitions[stack].frame].module);
        modules.any(|module| definitions[module].has_compact_conditions)
    };
    runtime.into_iter().find_map(|function| {
        let (cause, layout) = system_code::futex_used_by(&function.name)?;
        let layout = match layout {
            FutexLayout::Pair(offset) if cause == Cause::Condition && is_compact() => {
                FutexLayout::Pair(offset - 8)
            }
            layout => layout,
        };
        Some((cause, layout, system_code::futex_offset_in(&function.name)))
    })
}
