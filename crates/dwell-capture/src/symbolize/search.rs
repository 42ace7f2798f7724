//! Finds files by their build ids.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use dwell_binary::Image;
use dwell_format::Module;
use rustc_hash::FxHashMap;

use super::Debuginfod;

#[derive(Default)]
pub struct Search {
    pub(super) sysroot: Option<PathBuf>,
    directories: Vec<PathBuf>,
    debuginfod: Option<Debuginfod>,
    /// Every ELF file under `directories`, by its id.
    index: OnceLock<FxHashMap<Vec<u8>, Vec<PathBuf>>>,
}

impl Search {
    pub fn new(
        sysroot: Option<PathBuf>,
        directories: Vec<PathBuf>,
        debuginfod: Option<Debuginfod>,
    ) -> Self {
        Self { sysroot, directories, debuginfod, ..Self::default() }
    }

    /// What went wrong with servers.
    pub fn troubles(&self) -> Vec<String> {
        self.debuginfod.iter().flat_map(Debuginfod::troubles).collect()
    }

    /// The module itself or, failing that, its debug file.
    pub(super) fn file_of(&self, module: &Module) -> Option<Image> {
        let (id, path) = (
            hex::decode(&module.build_id).ok().filter(|id| !id.is_empty())?,
            Path::new(&module.path),
        );
        let in_sysroot =
            self.sysroot.as_ref().map(|root| root.join(path.strip_prefix("/").unwrap_or(path)));
        let open = |path: PathBuf| Image::open(&path).ok().filter(|image| image.has_build_id(&id));
        let whole = |path| open(path).filter(Image::has_code);
        let indexed = || self.indexed(&id).iter().cloned().find_map(whole);
        let fetched = || {
            self.debuginfod
                .as_ref()
                .filter(|_| module.has_offsets)?
                .fetch(&id, "executable")
                .and_then(whole)
        };
        let debug_files = || {
            dwell_binary::paths_by_build_id(self.sysroot.as_deref(), &id).into_iter().find_map(open)
        };
        let whole = in_sysroot
            .into_iter()
            .chain([path.into()])
            .find_map(whole)
            .or_else(indexed)
            .or_else(fetched);
        whole.or_else(debug_files).or_else(|| open(self.debug_file(&id)?))
    }

    /// The largest of several has the most to say.
    pub(super) fn debug_file(&self, id: &[u8]) -> Option<PathBuf> {
        let largest = self
            .indexed(id)
            .iter()
            .max_by_key(|path| path.metadata().map_or(0, |file| file.len()))
            .cloned();
        let has_lines =
            |path: &PathBuf| Image::open(path).is_ok_and(|image| image.has_section(".debug_info"));
        largest
            .clone()
            .filter(has_lines)
            .or_else(|| self.debuginfod.as_ref()?.fetch(id, "debuginfo"))
            .or(largest)
    }

    fn indexed(&self, id: &[u8]) -> &[PathBuf] {
        let index = self.index.get_or_init(|| {
            let mut index: FxHashMap<Vec<u8>, Vec<PathBuf>> = FxHashMap::default();
            for entry in self.directories.iter().flat_map(walkdir::WalkDir::new).flatten() {
                if let Ok(image) = Image::open(entry.path()) {
                    index.entry(image.build_id().to_vec()).or_default().push(entry.into_path());
                }
            }
            index
        });
        index.get(id).map_or(&[], Vec::as_slice)
    }
}
