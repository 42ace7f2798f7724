//! What a command line says of its job, by the habits that compilers, interpreters and build tools share.

/// The kernel keeps this many bytes of a program's name.
const KEPT_NAME_BYTES: usize = 15;
/// A script's own name comes after its interpreter's, and after one option of that.
const PROGRAM_WORDS: usize = 3;
const LOOPS: [&str; 3] = ["for", "while", "until"];
const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "fish", "ksh", "zsh"];
const INTERPRETERS: [&str; 7] = ["python", "pypy", "perl", "ruby", "node", "php", "lua"];
/// Without `s` and `d`, which compilers give to files of their own.
const SOURCE_EXTENSIONS: [&str; 22] = [
    "c", "cc", "cpp", "cxx", "c++", "C", "m", "mm", "cu", "S", "asm", "rs", "go", "java", "kt",
    "scala", "swift", "zig", "f", "f90", "hs", "ml",
];

pub(crate) struct Command {
    /// Its name, whole.
    pub(crate) program: String,
    /// As it was called.
    pub(crate) program_path: String,
    /// For `sh -c`, the words of its script.
    arguments: Vec<String>,
    is_inline_script: bool,
    has_interpreter: bool,
}

/// What a command works on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subject<'a> {
    Crate(&'a str),
    Source(&'a str),
    Output(&'a str),
    /// A script, a subcommand or whatever else comes first.
    Operand(&'a str),
}

impl Command {
    /// `name` is the kernel's.
    pub(crate) fn parse(name: &str, line: &str) -> Self {
        let mut words = split(line);
        let is_program = |word: &String| {
            let file = file_name(word);
            file == name || name.len() == KEPT_NAME_BYTES && file.starts_with(name)
        };
        let position = words.iter().take(PROGRAM_WORDS).position(is_program);
        let mut arguments = words.split_off((position.unwrap_or(0) + 1).min(words.len()));
        let program_path = words.pop().unwrap_or_default();
        let program = position.map_or(name, |_| file_name(&program_path)).to_owned();
        let is_inline =
            |word: &String| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c');
        let script = arguments.iter().position(is_inline).and_then(|at| arguments.get(at + 1));
        let script = script.filter(|_| SHELLS.contains(&program.as_str())).map(|text| split(text));
        let is_inline_script = script.is_some();
        if let Some(script) = script {
            arguments = script.iter().map(|word| word.trim_end_matches(';').to_owned()).collect();
        }
        // A script that was run by its own name has its interpreter before that.
        let has_interpreter = !words.is_empty();
        Self { program, program_path, arguments, is_inline_script, has_interpreter }
    }

    /// A script may start its children in any pattern, and a build tool keeps to its slots.
    pub(crate) fn is_script(&self) -> bool {
        self.has_interpreter || self.is_interpreter()
    }

    fn is_interpreter(&self) -> bool {
        let unversioned = self.program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        SHELLS.contains(&unversioned) || INTERPRETERS.contains(&unversioned)
    }

    fn value_of(&self, option: &str) -> Option<&str> {
        let mut words = self.arguments.iter();
        loop {
            match words.next()?.strip_prefix(option) {
                Some("") => return words.next().map(String::as_str),
                Some(rest) if rest.starts_with('=') => return Some(&rest[1..]),
                _ => {}
            }
        }
    }

    /// The words that are no option, setting, number after an option, or part of the shell's syntax.
    pub(crate) fn operands(&self) -> impl Iterator<Item = &str> {
        let before = std::iter::once("").chain(self.arguments.iter().map(String::as_str));
        let is_operand = |&(word, before): &(&String, &str)| {
            let is_setting = before.starts_with('-') && word.parse::<f64>().is_ok();
            word.contains(char::is_alphanumeric)
                && !(word.starts_with('-') || word.contains('=') || is_setting)
                && ![word.as_str(), before].contains(&"cd")
        };
        self.arguments.iter().zip(before).filter(is_operand).map(|(word, _)| word.as_str())
    }

    pub(crate) fn source(&self) -> Option<&str> {
        let is_source = |word: &&str| {
            word.rsplit_once('.').is_some_and(|(_, end)| SOURCE_EXTENSIONS.contains(&end))
                && !word.contains(char::is_whitespace)
        };
        self.operands().find(is_source)
    }

    pub(crate) fn output(&self) -> Option<&str> {
        self.value_of("-o").filter(|path| !(path.starts_with('-') || path.starts_with("/dev/")))
    }

    pub(crate) fn subject(&self) -> Option<Subject<'_>> {
        let first = || self.operands().next().map(Subject::Operand);
        if self.is_interpreter() && !self.is_inline_script {
            return first();
        } else if self.is_inline_script
            && self.arguments.first().is_some_and(|it| LOOPS.contains(&it.as_str()))
        {
            return Some(Subject::Operand("loop"));
        }
        (self.value_of("--crate-name").map(Subject::Crate))
            .or_else(|| self.source().map(Subject::Source))
            .or_else(|| self.output().map(Subject::Output))
            .or_else(first)
    }

    /// The files that it says it will write. Their folders may be left out.
    pub(crate) fn products(&self) -> Vec<String> {
        let mut products = Vec::from_iter(self.output().map(str::to_owned));
        if self.program == "ar" || self.program.ends_with("-ar") {
            products.extend(self.operands().find(|word| word.ends_with(".a")).map(str::to_owned));
        }
        if let Some(name) = self.value_of("--crate-name") {
            let hash = self.arguments.iter().find_map(|word| word.strip_prefix("extra-filename="));
            let stem = format!("lib{name}{}", hash.unwrap_or_default());
            products.extend(["rmeta", "rlib", "so"].map(|end| format!("{stem}.{end}")));
            // Cargo runs a build script under this name.
            let script = |folder| format!("{folder}/{}", name.replace('_', "-"));
            products.extend(self.value_of("--out-dir").map(script));
        }
        products
    }

    /// All that may be the path of a file.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        let words = self.arguments.iter().chain([&self.program_path]);
        words.filter_map(|word| word.rsplit('=').next()).filter(|word| !word.starts_with('-'))
    }

    /// How many jobs it may run at once, if its command line says.
    pub(crate) fn slots(&self) -> Option<u32> {
        let slots = self.slots_option().unwrap_or(self.has_one_slot_by_default().then_some(1));
        // A `-j` in the text of `sh -c` belongs to one of its commands.
        slots.filter(|&slots| slots > 0 && !self.is_inline_script)
    }

    fn has_one_slot_by_default(&self) -> bool {
        ["make", "gmake", "xargs"].contains(&self.program.as_str())
    }

    /// Its last `-j`, and the number if that has one.
    pub(crate) fn slots_option(&self) -> Option<Option<u32>> {
        let is_xargs = self.program == "xargs";
        let (short, long) = if is_xargs { ('P', "--max-procs") } else { ('j', "--jobs") };
        let value = |(at, word): (usize, &String)| {
            let rest = word.strip_prefix(long).or_else(|| {
                // Short options can be run together, as in `-sj4`.
                let (before, rest) = word.strip_prefix('-')?.split_once(short)?;
                let is_alone = before.is_empty() || self.has_one_slot_by_default();
                (is_alone
                    && before.chars().all(char::is_alphanumeric)
                    && rest.chars().all(|c| c.is_ascii_digit()))
                .then_some(rest)
            })?;
            let next = self.arguments.get(at + 1).map_or("", String::as_str);
            Some(if rest.is_empty() { next } else { rest.trim_start_matches('=') }.parse().ok())
        };
        self.arguments.iter().enumerate().rev().find_map(value)
    }
}

fn split(line: &str) -> Vec<String> {
    shell_words::split(line)
        .unwrap_or_else(|_| line.split_whitespace().map(str::to_owned).collect())
}

pub(crate) fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Command {
        Command::parse(file_name(line.split(' ').next().unwrap()), line)
    }

    #[test]
    fn a_name_that_the_kernel_cut_is_whole_again_and_a_script_is_its_own_program() {
        let gcc = Command::parse("x86_64-linux-gn", "/usr/bin/x86_64-linux-gnu-gcc-12 -c a.c");
        assert_eq!(gcc.program, "x86_64-linux-gnu-gcc-12");
        let script = Command::parse("configure", "/bin/sh ./configure --quiet host");
        assert_eq!(script.subject(), Some(Subject::Operand("host")));
        assert!(script.is_script() && !gcc.is_script());
        assert_eq!(Command::parse("busybox", "").program, "busybox");
    }

    #[test]
    fn slots_are_read_in_each_spelling() {
        for (line, slots) in [
            ("make -j4", Some(4)),
            ("make -skj4", Some(4)),
            ("ninja -j 3 all", Some(3)),
            ("cargo build --jobs=2", Some(2)),
            ("make all", Some(1)),
            ("make -j all", None),
            ("ninja", None),
            ("xargs -P 8 gzip", Some(8)),
            ("xargs -P0 gzip", None),
            ("java -jar app.jar", None),
            ("sh -c './configure && make -j4'", None),
        ] {
            assert_eq!(parse(line).slots(), slots, "{line}");
        }
    }

    #[test]
    fn products_are_what_later_commands_name() {
        assert_eq!(parse("cc -c a.c -o obj/a.o").products(), ["obj/a.o"]);
        assert_eq!(parse("ar qc libx.a a.o").products(), ["libx.a"]);
        assert!(parse("cc a.c -o /dev/null").products().is_empty());
        let library = parse("rustc --crate-name log src/lib.rs -C extra-filename=-1f");
        let user = parse("rustc --crate-name app --extern log=deps/liblog-1f.rmeta");
        assert!(user.paths().any(|path| library.products().iter().any(|one| path.ends_with(one))));
    }
}
