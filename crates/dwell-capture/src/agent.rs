//! Puts dwell's libraries where the dynamic loader can read them.
//!
//! A file outlives the recording. A process that the program leaves behind still has it in `LD_PRELOAD`,
//! and the loader would complain on its standard error.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

pub(crate) const HEAP: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libdwell_agent_heap.so"));
pub(crate) const TIMER: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/libdwell_agent_timer.so"));
const FILE_PREFIX: &str = "libdwell-agent-";

pub fn is_agent(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FILE_PREFIX.as_bytes()))
}

pub(crate) fn extract(library: &[u8]) -> io::Result<PathBuf> {
    let directory = std::path::absolute(std::env::temp_dir())?
        .join(format!("dwell-{}", rustix::process::geteuid().as_raw()));
    extract_into(&directory, library).map_err(|error| {
        io::Error::other(format!(
            "cannot put dwell's library in {}: {error}; set TMPDIR to another folder",
            directory.display()
        ))
    })
}

/// The value of `LD_PRELOAD`. dwell's libraries come first, so that they stand before the user's own allocator.
pub(crate) fn preload_list(libraries: Vec<PathBuf>) -> OsString {
    let users = std::env::var_os("LD_PRELOAD").filter(|users| !users.is_empty());
    Vec::from_iter(libraries.into_iter().map(OsString::from).chain(users)).join(":".as_ref())
}

fn extract_into(directory: &Path, library: &[u8]) -> io::Result<PathBuf> {
    if directory.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte)) {
        return Err(io::Error::other(
            "LD_PRELOAD cannot hold a path with a space, a colon or a dollar sign",
        ));
    }
    let user = rustix::process::geteuid();
    // Root's programs can change their user, whose loader would complain of a file that it cannot read.
    let (directory_mode, file_mode) = if user.is_root() { (0o711, 0o644) } else { (0o700, 0o600) };
    DirBuilder::new().recursive(true).mode(directory_mode).create(directory)?;
    let found = fs::symlink_metadata(directory)?;
    if !found.is_dir() || found.uid() != user.as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("it is a link, or someone else can write to it"));
    }
    if rustix::fs::statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    let path = directory.join(format!("{FILE_PREFIX}{:08x}.so", crc32fast::hash(library)));
    if !fs::read(&path).is_ok_and(|bytes| bytes == library) {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(library)?;
        file.as_file().set_permissions(Permissions::from_mode(file_mode))?;
        file.persist(&path)?;
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_planted_link_or_library_is_not_used() {
        let scratch = tempfile::tempdir().unwrap();
        let path = extract_into(&scratch.path().join("own"), HEAP).unwrap();
        fs::write(&path, "something else").unwrap();
        assert_eq!(
            fs::read(extract_into(&scratch.path().join("own"), HEAP).unwrap()).unwrap(),
            HEAP
        );
        std::os::unix::fs::symlink("own", scratch.path().join("link")).unwrap();
        assert!(extract_into(&scratch.path().join("link"), HEAP).is_err());
        assert!(extract_into(&scratch.path().join("a b"), HEAP).is_err());
    }
}
