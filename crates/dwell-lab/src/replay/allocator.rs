//! The allocators that can be asked for.

use std::path::Path;
use std::str::FromStr;

/// Each one's name, its library, and Debian's package of that.
const KNOWN: [(&str, &str, &str); 3] = [
    ("jemalloc", "libjemalloc.so.2", "libjemalloc2"),
    ("mimalloc", "libmimalloc.so.2", "libmimalloc2.0"),
    ("tcmalloc", "libtcmalloc_minimal.so.4", "libtcmalloc-minimal4"),
];
const SYSTEM: &str = "glibc";
const CXX_LIBRARY: &str = "libstdc++.so.6";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocator {
    /// A known name, or a library's name or path.
    pub name: String,
    /// Its tuning.
    pub variables: Vec<(String, String)>,
}

impl Allocator {
    pub fn all_known() -> Vec<Self> {
        let names = [SYSTEM].into_iter().chain(KNOWN.map(|(name, ..)| name));
        names.map(|name| Self { name: name.to_owned(), variables: Vec::new() }).collect()
    }

    /// As it could be asked for again.
    pub fn label(&self) -> String {
        Vec::from_iter([self.name.clone()].into_iter().chain(self.assignments())).join(" ")
    }

    /// Quoted for a shell.
    pub fn assignments(&self) -> impl Iterator<Item = String> {
        self.variables.iter().map(|(name, value)| format!("{name}={}", shell_words::quote(value)))
    }

    pub fn package(&self) -> Option<&'static str> {
        KNOWN.iter().find(|(name, ..)| *name == self.name).map(|&(.., package)| package)
    }

    pub fn is_preloaded(&self) -> bool {
        self.name != SYSTEM
    }

    /// What to preload. The loader would look a bare file name up, and not in this folder.
    pub(super) fn library(&self) -> Option<String> {
        let known = KNOWN
            .iter()
            .find(|(name, ..)| *name == self.name)
            .map(|&(_, library, _)| library.to_owned());
        let file = || {
            Some(
                std::path::absolute(&self.name)
                    .ok()
                    .filter(|path| path.is_file())?
                    .to_string_lossy()
                    .into_owned(),
            )
        };
        self.is_preloaded().then(|| known.or_else(file).unwrap_or_else(|| self.name.clone()))
    }
}

impl FromStr for Allocator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shell_words::split(text).map_err(|error| error.to_string())?;
        let is_assignment = |word: &&String| {
            word.split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains('/'))
        };
        let (assignments, names): (Vec<&String>, Vec<_>) = words.iter().partition(is_assignment);
        let variables = assignments
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect();
        let is_known = |name: &str| Self::all_known().iter().any(|known| known.name == name);
        match names[..] {
            [name] if name.contains([' ', ':']) => Err("LD_PRELOAD cannot hold a path with a space or a colon".to_owned()),
            [name] if is_known(name) || name.contains('/') || name.contains(".so") => Ok(Self { name: name.clone(), variables }),
            _ => Err("expected glibc, jemalloc, mimalloc, tcmalloc or a library's path, and then any NAME=VALUE".to_owned()),
        }
    }
}

/// The user's own preloads would stand in the way. dwell's agent stays, so that a replay can be recorded.
pub(super) fn preload_list(library: Option<&str>, uses_new: bool) -> String {
    let inherited = std::env::var("LD_PRELOAD").unwrap_or_default();
    let agent = inherited.split([':', ' ']).filter(|path| dwell_capture::is_agent(Path::new(path)));
    Vec::from_iter(agent.chain(library).chain(uses_new.then_some(CXX_LIBRARY))).join(":")
}
