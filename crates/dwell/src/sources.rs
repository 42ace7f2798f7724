//! Finds and reads the source files that debug info names.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use dwell_render::annotate::{SourceFile, Sources};

/// SQLite's amalgamation has 9 MB.
const MAX_SOURCE_BYTES: u64 = 64 << 20;

#[derive(Args)]
pub(crate) struct SourceFolders {
    /// Look for source files in this folder first, by the ends of their paths; may be repeated
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
}

impl SourceFolders {
    pub(crate) fn read<'a>(&self, paths: impl IntoIterator<Item = &'a str>) -> Sources<'a> {
        paths.into_iter().filter_map(|path| Some((path, self.find(Path::new(path))?))).collect()
    }

    fn find(&self, path: &Path) -> Option<SourceFile> {
        let parts: Vec<_> = path.iter().filter(|&part| part != "/").collect();
        let ends = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
        let moved =
            ends.flat_map(|end| self.source_dir.iter().map(move |folder| folder.join(&end)));
        moved.chain([path.to_owned()]).find_map(|path| read(&path))
    }
}

/// The path comes from a recording, so it may name a device or a pipe. Files of `/proc` claim to be empty.
fn read(path: &Path) -> Option<SourceFile> {
    let file = path
        .metadata()
        .ok()
        .filter(|file| file.is_file() && (1..=MAX_SOURCE_BYTES).contains(&file.len()))?;
    let bytes = std::fs::read(path).ok()?;
    let modified =
        file.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    Some(SourceFile {
        lines: encoding_rs::UTF_8.decode(&bytes).0.lines().map(str::to_owned).collect(),
        modified_unix_seconds: modified.map(|since| since.as_secs()),
    })
}
