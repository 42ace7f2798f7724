//! Finds the files that another tool's recording names, and makes sure that they are the ones it ran.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use dwell_binary::Image;

use crate::machine;
use crate::observation::FileIdentity;

pub(crate) struct SavedFiles {
    /// Whether it was recorded here, under the kernel that is running now.
    pub(super) is_this_machine: bool,
    /// When it was saved.
    pub(super) saved: SystemTime,
}

impl SavedFiles {
    pub(crate) fn new(host: Option<&str>, kernel: &str, saved: Option<SystemTime>) -> Self {
        let is_this_host = host == Some(&rustix::system::uname().nodename().to_string_lossy());
        Self {
            is_this_machine: is_this_host && kernel == machine::kernel_release(),
            saved: saved.unwrap_or_else(SystemTime::now),
        }
    }

    /// Without a build id, only a file that has not been touched since will do.
    pub(super) fn open(&self, identity: &FileIdentity, path: &Path) -> Option<Image> {
        let is_unchanged = |image: &Image| {
            image.metadata().is_some_and(|file| {
                [FileIdentity::Unknown, FileIdentity::Inode(file.ino())].contains(identity)
                    && file.modified().is_ok_and(|modified| modified <= self.saved)
            })
        };
        match identity {
            FileIdentity::BuildId(build_id) => {
                let places = [Some(path.to_owned()), in_perf_cache(build_id)].into_iter().flatten();
                let mut found = places.filter_map(|path| Image::open(&path).ok());
                found.find(|image| image.has_build_id(build_id))
            }
            _ => Image::open(path).ok().filter(|image| self.is_this_machine && is_unchanged(image)),
        }
    }

    /// The addresses of a kernel change with each start, so one of them must be as it was.
    pub(super) fn has_kernel(
        &self,
        symbol: &str,
        address: u64,
        build_id: Option<&Vec<u8>>,
    ) -> bool {
        let notes = std::fs::read("/sys/kernel/notes").unwrap_or_default();
        let is_same_build = build_id.is_none_or(|id| {
            notes.is_empty() || notes.windows(id.len().max(1)).any(|bytes| bytes == id)
        });
        let is_unmoved = || {
            let list = std::io::BufReader::new(std::fs::File::open("/proc/kallsyms").ok()?);
            let line = std::io::BufRead::lines(list)
                .map_while(Result::ok)
                .find(|line| line.split(' ').nth(2) == Some(symbol))?;
            Some(u64::from_str_radix(line.split(' ').next()?, 16) == Ok(address))
        };
        self.is_this_machine && is_same_build && is_unmoved() == Some(true)
    }
}

/// perf keeps a copy of each file that it sampled.
fn in_perf_cache(build_id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(
        std::env::home_dir()?
            .join(format!(".debug/.build-id/{first:02x}/{}/elf", hex::encode(rest))),
    )
}
