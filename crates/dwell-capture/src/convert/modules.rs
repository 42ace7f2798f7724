//! Opens the file behind each mapping, and makes sure that it is the one that was mapped.

use std::cell::{Cell, OnceCell};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use dwell_binary::{Image, UnwindTable};
use dwell_format::{
    BlindSpot, Builder, FileAddress, FrameId, Module, ModuleId, ModuleKind, Nanos, ResourceId,
    RuntimeAddress, Tid,
};
use procfs::FromBufRead;
use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use rustc_hash::FxHashMap;

use super::address_space::{AddressSpace, Region};
use super::naming::{Naming, Subject, SymbolSource};
use super::saved_files::SavedFiles;
use super::tasks::LiveProcess;
use crate::observation::{FileIdentity, Mapping, Task};
use crate::{agent, sys};

const VDSO: &str = "[vdso]";
const ANONYMOUS: &str = "[anonymous code]";
const KERNEL: &str = "[kernel]";
/// What jemalloc, mimalloc, tcmalloc, snmalloc and rpmalloc are called where they do not replace `malloc`.
const LINKED_ALLOCATORS: [&str; 9] = [
    "_rjem_malloc",
    "_rjem_mallocx",
    "je_malloc",
    "je_mallocx",
    "mi_malloc",
    "mi_malloc_aligned",
    "tc_malloc",
    "sn_rust_alloc",
    "rpmalloc",
];

pub(crate) struct LoadedModule {
    pub(super) id: ModuleId,
    kind: ModuleKind,
    path: PathBuf,
    pub(super) table: Option<UnwindTable>,
    /// Why there is no table, until that has been said.
    trouble: Cell<Option<String>>,
    blind_spot: OnceCell<BlindSpot>,
    /// In the agent, the code of its own work.
    logging: Range<u64>,
}

impl LoadedModule {
    pub(super) fn is_agent(&self) -> bool {
        self.kind == ModuleKind::Agent
    }

    pub(super) fn is_generated(&self) -> bool {
        self.kind == ModuleKind::Anonymous
    }

    pub(super) fn is_logging(&self, address: FileAddress) -> bool {
        self.logging.contains(&address.0)
    }

    /// What this executable allocates without calling `malloc`.
    pub(super) fn blind_spot(&self) -> BlindSpot {
        *self.blind_spot.get_or_init(|| match self.table.as_ref().map(UnwindTable::image) {
            Some(image) if image.has_section(".go.buildinfo") => BlindSpot::Go,
            Some(image) if image.definition_of(&LINKED_ALLOCATORS).is_some() => {
                BlindSpot::LinkedAllocator
            }
            _ => BlindSpot::None,
        })
    }
}

#[derive(Default)]
pub(crate) struct Modules {
    loaded: FxHashMap<(FileIdentity, PathBuf), Rc<LoadedModule>>,
    kernel: Option<ModuleId>,
    pub(crate) naming: Naming,
    notices: Vec<String>,
    /// For an import, whose processes are long gone.
    saved: Option<SavedFiles>,
    has_other_kernel: bool,
    /// An import's modules that have frames and could not be read. It may have hundreds.
    unread: Vec<String>,
}

impl Modules {
    pub(crate) fn of_saved(saved: SavedFiles) -> Self {
        Self { saved: Some(saved), has_other_kernel: true, ..Self::default() }
    }

    /// An import's kernel gets names if it is the running one, and `symbol` still has this address.
    pub(crate) fn check_kernel(&mut self, symbol: &str, address: u64, build_id: Option<&Vec<u8>>) {
        self.has_other_kernel &=
            !self.saved.as_ref().is_some_and(|saved| saved.has_kernel(symbol, address, build_id));
    }

    pub(crate) fn unread(&self) -> Vec<&str> {
        let kernel = self.kernel.filter(|_| self.has_other_kernel).map(|_| "the kernel");
        kernel.into_iter().chain(self.unread.iter().map(String::as_str)).collect()
    }

    pub(crate) fn region(
        &mut self,
        builder: &mut Builder,
        task: Task,
        mapping: &Mapping,
        mapped_at: Nanos,
    ) -> Region<Rc<LoadedModule>> {
        let module = self.load(builder, task, mapping, mapped_at);
        let offsets = mapping.file_offset..mapping.file_offset.saturating_add(mapping.size);
        let address =
            module.table.as_ref().and_then(|table| table.image().address_of_mapping(offsets));
        let start = mapping.start.0;
        let bias = start.wrapping_sub(address.map_or(mapping.file_offset, |address| address.0));
        Region { start, end: start.saturating_add(mapping.size), bias, contents: module }
    }

    /// A process whose records were lost gets its mappings as they are now.
    pub(super) fn know_address_space(
        &mut self,
        builder: &mut Builder,
        process: &mut LiveProcess,
        task: Task,
    ) {
        if process.space.is_unknown() {
            process.space = self.read_address_space(builder, task);
        }
    }

    fn read_address_space(&mut self, builder: &mut Builder, task: Task) -> AddressSpace {
        let mut space = AddressSpace::default();
        let text = std::fs::read(task.proc_path("maps")).unwrap_or_default();
        let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(&text).as_bytes());
        for map in
            maps.into_iter().flatten().filter(|map| map.perms.contains(MMPermissions::EXECUTE))
        {
            let path = match map.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => VDSO.into(),
                _ => ANONYMOUS.into(),
            };
            let (start, size) =
                (RuntimeAddress(map.address.0), map.address.1.saturating_sub(map.address.0));
            let mapping = Mapping {
                start,
                size,
                file_offset: map.offset,
                identity: FileIdentity::Inode(map.inode),
                path,
            };
            space.regions.map(self.region(builder, task, &mapping, sys::now()));
        }
        space
    }

    pub(crate) fn frame(
        &mut self,
        builder: &mut Builder,
        module: &LoadedModule,
        address: FileAddress,
    ) -> FrameId {
        if module.kind == ModuleKind::Anonymous {
            return builder.named_frame(Some(module.id), ANONYMOUS);
        }
        let (frame, is_new) = builder.frame(module.id, address);
        if is_new {
            self.ask(module, Subject::Frame(frame), address);
            match module.trouble.take() {
                Some(_) if self.saved.is_some() => self.unread.push(
                    module.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                ),
                trouble => self.notices.extend(trouble),
            }
        }
        frame
    }

    pub(super) fn name_variable(
        &mut self,
        module: &LoadedModule,
        resource: ResourceId,
        address: FileAddress,
    ) {
        self.ask(module, Subject::Variable(resource), address);
    }

    pub(super) fn name_data(&mut self, module: &LoadedModule, address: FileAddress) {
        self.ask(module, Subject::Data, address);
    }

    pub(super) fn ask_for_bodies(
        &mut self,
        module: &LoadedModule,
        samples: Vec<(FileAddress, u64)>,
    ) {
        if let Some(table) = &module.table {
            let source = SymbolSource::File(Arc::clone(table.image()), module.path.clone());
            self.naming.ask_for_bodies(module.id, source, samples, self.saved.is_none());
        }
    }

    pub(crate) fn kernel_frame(&mut self, builder: &mut Builder, address: FileAddress) -> FrameId {
        let kernel = self.kernel(builder);
        let (frame, is_new) = builder.frame(kernel, address);
        if is_new && !self.has_other_kernel {
            self.naming.ask(kernel, || SymbolSource::Kernel, Subject::Frame(frame), address);
        }
        frame
    }

    pub(super) fn kernel(&mut self, builder: &mut Builder) -> ModuleId {
        *self.kernel.get_or_insert_with(|| {
            builder.module(Module {
                kind: ModuleKind::Kernel,
                path: KERNEL.into(),
                ..Module::default()
            })
        })
    }

    /// Returns what the user should be told.
    pub(crate) fn exchange_names(&mut self, builder: &mut Builder) -> Vec<String> {
        self.naming.exchange(builder, &mut self.notices);
        std::mem::take(&mut self.notices)
    }

    fn ask(&mut self, module: &LoadedModule, subject: Subject, address: FileAddress) {
        if let Some(table) = &module.table {
            let source = || SymbolSource::File(Arc::clone(table.image()), module.path.clone());
            self.naming.ask(module.id, source, subject, address);
        }
    }

    fn load(
        &mut self,
        builder: &mut Builder,
        task: Task,
        mapping: &Mapping,
        mapped_at: Nanos,
    ) -> Rc<LoadedModule> {
        let text = mapping.path.to_string_lossy();
        let (kind, path) = match text.strip_suffix(" (deleted)") {
            _ if text == VDSO => (ModuleKind::Vdso, VDSO.into()),
            _ if !text.starts_with('/') || text.starts_with("//anon") => {
                (ModuleKind::Anonymous, ANONYMOUS.into())
            }
            Some("/dev/zero") => (ModuleKind::Anonymous, ANONYMOUS.into()),
            Some(path) => (ModuleKind::File, path.into()),
            None if agent::is_agent(&mapping.path) => (ModuleKind::Agent, mapping.path.clone()),
            None => (ModuleKind::File, mapping.path.clone()),
        };
        let key = (mapping.identity.clone(), path);
        if let Some(known) = self.loaded.get(&key)
            && !known.table.as_ref().is_some_and(|table| table.image().was_overwritten())
        {
            return Rc::clone(known);
        }
        let image = match (kind, &self.saved) {
            (ModuleKind::File | ModuleKind::Agent, Some(saved)) => {
                saved.open(&mapping.identity, &key.1).map(Some).ok_or_else(String::new)
            }
            (ModuleKind::File | ModuleKind::Agent, None) => {
                open_mapped_file(task, mapping, &key.1, mapped_at).map(Some)
            }
            (ModuleKind::Vdso, Some(saved)) if !saved.is_this_machine => Err(String::new()),
            (ModuleKind::Vdso, _) => Ok(own_vdso(mapping.size)),
            _ => Ok(None),
        };
        let build_id = match (&image, &mapping.identity) {
            (Ok(Some(image)), _) => hex::encode(image.build_id()),
            (_, FileIdentity::BuildId(build_id)) => hex::encode(build_id),
            _ => String::new(),
        };
        let path = key.1.to_string_lossy().into_owned();
        let trouble = image
            .as_ref()
            .err()
            .map(|why| format!("{path} {why}, so its code has no names and its stacks are cut."));
        let file = image.iter().flatten().find_map(Image::metadata);
        let modified_unix_seconds = file.and_then(|file| file.mtime().try_into().ok());
        let agent = image.iter().flatten().find(|_| kind == ModuleKind::Agent);
        let module = Rc::new(LoadedModule {
            logging: agent
                .and_then(|agent| agent.definition_of(&[dwell_wire::heap::LOGGING_FUNCTION]))
                .unwrap_or_default(),
            blind_spot: OnceCell::new(),
            id: builder.module(Module {
                kind,
                path,
                build_id,
                modified_unix_seconds,
                has_offsets: image.is_err(),
            }),
            kind,
            path: key.1.clone(),
            table: image.ok().flatten().map(|image| UnwindTable::new(Arc::new(image))),
            trouble: Cell::new(trouble),
        });
        self.loaded.insert(key, Rc::clone(&module));
        module
    }
}

/// The error completes a sentence that starts with the file's name.
fn open_mapped_file(
    task: Task,
    mapping: &Mapping,
    path: &Path,
    mapped_at: Nanos,
) -> Result<Image, String> {
    let (start, end) = (mapping.start.0, mapping.start.0.saturating_add(mapping.size));
    // While the process lives, `/proc` leads to files that are deleted or outside our view.
    let other_ways = [
        task.proc_path("root").join(path.strip_prefix("/").unwrap_or(path)),
        task.proc_path("exe"),
        format!("/proc/{}/map_files/{start:x}-{end:x}", task.tid.0).into(),
    ];
    let is_the_one = |image: &Image| match (&mapping.identity, image.metadata()) {
        (FileIdentity::BuildId(build_id), _) => image.build_id() == build_id,
        (FileIdentity::Inode(inode), Some(file)) => {
            let age =
                file.modified().ok().and_then(|time| SystemTime::now().duration_since(time).ok());
            file.ino() == *inode && age.is_none_or(|age| Nanos::from(age) >= sys::now() - mapped_at)
        }
        _ => false,
    };
    let trouble = match Image::open(path) {
        Ok(image) if is_the_one(&image) => return Ok(image),
        Ok(_) => "was replaced while it ran".to_owned(),
        Err(error) => format!("could not be read ({error})"),
    };
    other_ways.iter().find_map(|path| Image::open(path).ok().filter(is_the_one)).ok_or(trouble)
}

/// The kernel gives every process of one architecture the same vDSO, so dwell's own will do.
fn own_vdso(size: u64) -> Option<Image> {
    let process = procfs::process::Process::myself().ok()?;
    let start = *process.auxv().ok()?.get(&libc::AT_SYSINFO_EHDR)?;
    Image::from_bytes(sys::memory::read_vec(
        Tid(process.pid as u32),
        start,
        usize::try_from(size).ok()?.min(1 << 20),
    ))
    .ok()
}
