//! Turns the commands as they were typed into programs to run, one for each scanned value.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::str::FromStr;

use dwell_capture::Invocation;

#[derive(Clone, Debug)]
pub struct Scan {
    pub name: String,
    pub values: Vec<String>,
}

impl FromStr for Scan {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, values) = text.split_once('=').unwrap_or_default();
        let values: Vec<String> = values.split(',').map(|value| value.trim().to_owned()).collect();
        if name.trim().is_empty() || values.iter().any(String::is_empty) {
            return Err("expected a name and its values, such as n=1000,2000,4000");
        } else if std::collections::BTreeSet::from_iter(&values).len() < values.len() {
            return Err(
                "a value is given twice; a comma parts values, so write 1000 and not 1,000",
            );
        }
        Ok(Self { name: name.trim().to_owned(), values })
    }
}

#[derive(Clone, Debug)]
pub struct Variant {
    /// As typed, with the scanned value filled in.
    pub text: String,
    /// The position of its command among those that were typed.
    pub command: usize,
    pub value: Option<String>,
    pub invocation: Invocation,
    /// For a shell.
    pub prepare: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum VariantError {
    #[error("a quote is not closed in: {0}")]
    Unbalanced(String),
    #[error("a command is empty")]
    Empty,
    #[error(
        "commands run without a shell, so {operator} would be an argument; make the command: {quoted}"
    )]
    NeedsShell { operator: String, quoted: String },
    #[error("cannot run {0}: it is not on the PATH")]
    NotFound(String),
    #[error("no command has {{{0}}} in it, so the scan would change nothing")]
    UnusedScan(String),
    #[error("--prepare is given {0} times; give it once, or once for each command")]
    Prepares(usize),
}

/// By scanned value, and then by command.
pub fn variants(
    commands: &[String],
    prepares: &[String],
    scan: Option<&Scan>,
) -> Result<Vec<Variant>, VariantError> {
    if prepares.len() > 1 && prepares.len() != commands.len() {
        return Err(VariantError::Prepares(prepares.len()));
    }
    let placeholder = scan.map(|scan| format!("{{{}}}", scan.name)).unwrap_or_default();
    if let Some(scan) =
        scan.filter(|_| !commands.iter().chain(prepares).any(|text| text.contains(&placeholder)))
    {
        return Err(VariantError::UnusedScan(scan.name.clone()));
    }
    let values = scan.map_or(vec![None], |scan| scan.values.iter().map(Some).collect());
    let variant = |value: Option<&String>, command: usize| {
        let fill =
            |text: &str| value.map_or(text.to_owned(), |value| text.replace(&placeholder, value));
        Ok(Variant {
            text: fill(&commands[command]),
            command,
            value: value.cloned(),
            invocation: invocation(
                split(&commands[command])?.iter().map(|word| fill(word)).collect(),
            )?,
            prepare: prepares.get(command).or(prepares.first()).map(|text| fill(text)),
        })
    };
    values
        .into_iter()
        .flat_map(|value| (0..commands.len()).map(move |command| variant(value, command)))
        .collect()
}

fn split(text: &str) -> Result<Vec<String>, VariantError> {
    let words = shell_words::split(text).map_err(|_| VariantError::Unbalanced(text.to_owned()))?;
    let is_operator = |word: &&String| {
        let is_bare = text.split_whitespace().any(|typed| typed == *word);
        is_bare
            && (word.trim_start_matches(['1', '2']).starts_with(['|', '&', '<', '>'])
                || word.ends_with(';'))
    };
    match words.iter().find(is_operator) {
        Some(operator) => {
            let quoted = shell_words::join(["sh", "-c", text]);
            Err(VariantError::NeedsShell { operator: operator.clone(), quoted })
        }
        None => Ok(words),
    }
}

/// Leading assignments go into the environment.
fn invocation(words: Vec<String>) -> Result<Invocation, VariantError> {
    let assignment = |word: &String| {
        let (name, value) = word.split_once('=')?;
        let is_name = !name.is_empty()
            && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        is_name.then(|| (name.to_owned(), OsString::from(value)))
    };
    let variables: Vec<_> = words.iter().map_while(assignment).collect();
    let name = words.get(variables.len()).ok_or(VariantError::Empty)?;
    let path = variables
        .iter()
        .find(|(name, _)| name == "PATH")
        .map(|(_, path)| path.clone())
        .or(std::env::var_os("PATH"));
    // A path is taken as it is, since `--prepare` may yet build it.
    let program =
        if name.contains('/') { Ok(name.into()) } else { which::which_in(name, path, ".") };
    let program = program.map_err(|_| VariantError::NotFound(name.clone()))?;
    Ok(Invocation {
        program,
        words: words[variables.len()..].iter().map(OsString::from).collect(),
        variables,
    })
}

impl Variant {
    /// The scanned value, if it is a positive number.
    pub fn size(&self) -> Option<f64> {
        self.value.as_ref()?.parse().ok().filter(|&size: &f64| size > 0.0 && size.is_finite())
    }

    pub fn binary_bytes(&self) -> io::Result<u64> {
        Ok(self.invocation.program.metadata()?.len())
    }

    /// For a run that is not timed.
    pub fn untimed(&self) -> Command {
        let Invocation { program, words, variables } = &self.invocation;
        let mut command = Command::new(program);
        command
            .arg0(&words[0])
            .args(&words[1..])
            .envs(variables.iter().cloned())
            .stdin(Stdio::null());
        command
    }

    /// The words that make another program run this one. Its variables must not reach that program itself.
    pub fn wrapped_words(&self) -> Vec<OsString> {
        let Invocation { words, variables, .. } = &self.invocation;
        let assignments = variables.iter().map(|(name, value)| {
            OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()])
        });
        (!variables.is_empty())
            .then(|| "env".into())
            .into_iter()
            .chain(assignments)
            .chain(words.iter().cloned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command: &str, scan: Option<&str>) -> Result<Vec<Variant>, VariantError> {
        variants(&[command.to_owned()], &[], scan.map(|scan| scan.parse().unwrap()).as_ref())
    }

    #[test]
    fn a_scanned_value_stays_one_word() {
        let found = parse("MODE={n} ./tool '{n}' --size={n}", Some("n = 10, a b")).unwrap();
        assert_eq!(found[1].invocation.words, ["./tool", "a b", "--size=a b"]);
        assert_eq!(found[0].invocation.variables, [("MODE".to_owned(), "10".into())]);
        assert_eq!([found[0].size(), found[1].size()], [Some(10.0), None]);
    }

    #[test]
    fn what_only_a_shell_would_do_is_refused() {
        for command in ["./a | ./b", "./a >out", "./a 2>&1", "./a && ./b", "./a; ./b"] {
            assert!(
                matches!(parse(command, None), Err(VariantError::NeedsShell { .. })),
                "{command}"
            );
        }
        for command in ["sh -c './a | ./b'", "./grep '|' file", r"./find -exec ./a {} \;"] {
            assert!(parse(command, None).is_ok(), "{command}");
        }
        assert!(matches!(parse("./a {m}", Some("n=1,2")), Err(VariantError::UnusedScan(_))));
        assert!("n=1,000,2,000".parse::<Scan>().is_err());
    }
}
