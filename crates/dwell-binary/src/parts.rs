//! The sections of an ELF file, or the members of an archive.

use std::ops::Range;
use std::path::Path;

use object::read::archive::ArchiveFile;
use object::{Object, ObjectSection};

use crate::mapped::MappedFile;

/// Each one's name and file offsets. Any other file has none.
pub fn parts_of(path: &Path) -> Vec<(String, Range<u64>)> {
    let Ok(file) = MappedFile::open(path) else { return Vec::new() };
    let part = |name: &[u8], (start, size): (u64, u64)| {
        (size > 0).then(|| {
            (String::from_utf8_lossy(name).into_owned(), start..start.saturating_add(size))
        })
    };
    if let Ok(archive) = ArchiveFile::parse(file.bytes()) {
        let members = archive.members().map_while(Result::ok).filter(|_| !archive.is_thin());
        return members.filter_map(|member| part(member.name(), member.file_range())).collect();
    }
    let Ok(elf) = object::File::parse(file.bytes()) else { return Vec::new() };
    elf.sections()
        .filter_map(|section| part(section.name_bytes().ok()?, section.file_range()?))
        .collect()
}
