//! `dwell completions` and `dwell man`, both made from the definition of the command line.

use std::io::{self, Write};

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::console;

pub(crate) const COMPLETIONS_EXAMPLES: &str = "Examples:
  dwell completions bash > ~/.local/share/bash-completion/completions/dwell
  dwell completions fish > ~/.config/fish/completions/dwell.fish
  source <(dwell completions zsh)";

pub(crate) const MAN_EXAMPLES: &str = "Examples:
  dwell man | man -l -
  dwell man > ~/.local/share/man/man1/dwell.1";

#[derive(Args)]
pub(crate) struct Completions {
    shell: Shell,
}

pub(crate) fn completions(
    Completions { shell }: Completions,
    mut dwell: Command,
) -> anyhow::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut dwell, "dwell", &mut script);
    Ok(console::to_stdout(|out| out.write_all(&script))?)
}

/// One page, with a section for each command.
pub(crate) fn man(dwell: Command) -> anyhow::Result<()> {
    let mut dwell = dwell.disable_help_subcommand(true);
    dwell.build();
    Ok(console::to_stdout(|out| {
        let page = Man::new(dwell.clone());
        page.render_title(out)?;
        page.render_name_section(out)?;
        page.render_synopsis_section(out)?;
        examples(&dwell, out)?;
        for command in dwell.get_subcommands() {
            let (page, mut sections) = (Man::new(command.clone()), Vec::new());
            page.render_description_section(&mut sections)?;
            page.render_synopsis_section(&mut sections)?;
            page.render_options_section(&mut sections)?;
            examples(command, &mut sections)?;
            let body = String::from_utf8_lossy(&sections)
                .replace(".SH DESCRIPTION\n", "")
                .replace(".SH ", ".SS ");
            write!(out, ".SH \"DWELL {}\"\n{body}", command.get_name().to_uppercase())?;
        }
        Ok(())
    })?)
}

fn examples(command: &Command, out: &mut dyn Write) -> io::Result<()> {
    use clap_mangen::roff::{Roff, roman};
    let (text, mut roff) =
        (command.get_after_help().map(ToString::to_string).unwrap_or_default(), Roff::new());
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in text.lines().skip(1) {
        roff.text([roman(line.trim_start())]);
    }
    roff.control("fi", []).to_writer(out)
}
