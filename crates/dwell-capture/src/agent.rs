//! Puts the agent where the dynamic loader can read it.
//!
//! The file outlives the recording. A process that the program leaves behind still has it in `LD_PRELOAD`,
//! and the loader would complain on its standard error.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libdwell_agent.so"));
const FILE_PREFIX: &str = "libdwell-agent-";

pub fn is_agent(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(FILE_PREFIX.as_bytes()))
}

/// The value of `LD_PRELOAD`. The agent comes first, so that it stands before the user's own allocator.
pub(crate) fn preload_list() -> io::Result<OsString> {
    let directory = std::path::absolute(std::env::temp_dir())?
        .join(format!("dwell-{}", rustix::process::geteuid().as_raw()));
    let mut list = OsString::from(extract_into(&directory).map_err(|error| {
        let place = directory.display();
        io::Error::other(format!(
            "cannot put the heap agent in {place}: {error}; set TMPDIR to another folder"
        ))
    })?);
    if let Some(users) = std::env::var_os("LD_PRELOAD").filter(|users| !users.is_empty()) {
        list.extend([":".into(), users]);
    }
    Ok(list)
}

fn extract_into(directory: &Path) -> io::Result<PathBuf> {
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
    let path = directory.join(format!("{FILE_PREFIX}{:08x}.so", crc32fast::hash(LIBRARY)));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(LIBRARY)?;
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
        let path = extract_into(&scratch.path().join("own")).unwrap();
        fs::write(&path, "something else").unwrap();
        assert_eq!(fs::read(extract_into(&scratch.path().join("own")).unwrap()).unwrap(), LIBRARY);
        std::os::unix::fs::symlink("own", scratch.path().join("link")).unwrap();
        assert!(extract_into(&scratch.path().join("link")).is_err());
        assert!(extract_into(&scratch.path().join("a b")).is_err());
    }
}
