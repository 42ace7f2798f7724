//! Where a new recording goes. It is written under another name until it is sure to be made, so that a
//! failed start leaves the previous one alone.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use tempfile::TempPath;

pub(crate) struct Destination {
    path: PathBuf,
    /// Dropping it removes the file.
    provisional: Mutex<Option<TempPath>>,
}

impl Destination {
    /// The file is readable by its owner alone. A device or a pipe is written to as it is.
    pub(crate) fn create(path: &Path) -> io::Result<(Self, File)> {
        let (file, provisional) = if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            (File::options().write(true).open(path)?, None)
        } else {
            let directory = path
                .parent()
                .filter(|parent| !parent.as_os_str().is_empty())
                .unwrap_or(Path::new("."));
            let made = tempfile::Builder::new().prefix(".dwell-").tempfile_in(directory);
            // tempfile's message names the temporary file, which the user has never heard of.
            let (file, provisional) =
                made.map_err(|error| io::Error::from(error.kind()))?.into_parts();
            (file, Some(provisional))
        };
        Ok((Self { path: path.to_owned(), provisional: Mutex::new(provisional) }, file))
    }

    /// Gives the file its name, and keeps what had that name as `NAME.old`.
    pub(crate) fn commit(&self) -> io::Result<()> {
        let mut slot = self.provisional.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(mut provisional) = slot.take() else { return Ok(()) };
        provisional.disable_cleanup(true);
        let kept = match fs::rename(&self.path, self.path.with_added_extension("old")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        };
        let renamed = kept.and_then(|()| fs::rename(&provisional, &self.path));
        renamed.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("{error}; it is in {} instead", provisional.display()),
            )
        })
    }
}
