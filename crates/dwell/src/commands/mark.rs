//! `dwell mark`.

use std::ffi::OsString;

use clap::{Args, ValueHint};
use dwell_capture::{RecordError, Status};

pub(crate) const EXAMPLES: &str = "Examples:
  dwell mark compile -- cc -c main.c      in a script under `dwell record`";

#[derive(Args)]
pub(crate) struct Arguments {
    /// The phase's name
    name: OsString,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

/// The command takes this process over, so its status and signals need no passing on.
pub(crate) fn run(Arguments { name, command }: Arguments) -> anyhow::Result<Status> {
    dwell_marks::phase_until_exit(&name.to_string_lossy());
    Err(super::naming_the_program(
        RecordError::Exec(dwell_capture::become_command(&command)),
        &command,
    ))
}
