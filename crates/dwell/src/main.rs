//! dwell's command line: parse, call, print.

mod arguments;
mod cold;
mod commands;
mod console;
mod destination;
mod loading;
mod sources;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use dwell_lab::replay::player;

use commands::{
    annotate, bench, diff, doctor, export, import, mark, prefetch, record, replay, report, size,
    stat,
};

#[global_allocator]
static ALLOCATOR: player::Arena = player::Arena;

/// Shows where a program's wall time went, and why.
#[derive(Parser)]
#[command(name = "dwell", version, after_help = EXAMPLES, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  dwell record -- make -j2         record a command and print the summary
  dwell report path                what the elapsed time was spent on
  dwell report cpu --callers free  who calls a function
  dwell record --heap -- ./server  record every allocation too, for `dwell report heap`
  dwell bench --explain ./old ./new  whether a change helped, and why
  dwell export --format folded --metric wall > wall.folded";

#[derive(Subcommand)]
enum Command {
    /// Run a command, record it, and print the summary
    Record(record::Arguments),
    /// Show a view of a recording
    Report(report::Arguments),
    /// Show a function's source and instructions, with the blame on the slow ones
    Annotate(annotate::Arguments),
    /// Run a command and count what each of its processes used
    Stat(stat::Arguments),
    /// Compare commands on time, memory and more, and say whether they really differ
    Bench(bench::Arguments),
    /// Show what changed between two recordings
    Diff(diff::Arguments),
    /// Show what takes up a binary's bytes, or what changed between two
    Size(size::Arguments),
    /// Play a recording's heap calls against other allocators
    Replay(replay::Arguments),
    /// Run a command as a named phase of the script that is being recorded
    Mark(mark::Arguments),
    /// Load the ranges of files that a recording used, ahead of a command or beside it
    Prefetch(prefetch::Arguments),
    /// Make a recording of a file of folded stacks
    Import(import::Arguments),
    /// Write a recording's stacks in another tool's format
    Export(export::Arguments),
    /// Show what this machine lets dwell do, and how to get the rest
    Doctor(doctor::Arguments),
}

fn main() -> ExitCode {
    if let Some(status) = player::run_if_asked() {
        return status;
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            // Status 2 could be mistaken for the program's own.
            let runs_program = std::env::args_os().nth(1).is_some_and(|command| {
                ["record", "stat", "mark", "prefetch"].iter().any(|name| command == *name)
            });
            return ExitCode::from(if error.use_stderr() && runs_program {
                commands::DWELL_FAILED
            } else {
                error.exit_code() as u8
            });
        }
    };
    match cli.command {
        Command::Record(arguments) => commands::with_program_status(record::run(arguments)),
        Command::Stat(arguments) => commands::with_program_status(stat::run(arguments)),
        Command::Mark(arguments) => commands::with_program_status(mark::run(arguments)),
        Command::Prefetch(arguments) if arguments.command.is_empty() => {
            commands::with_own_status(prefetch::run(&arguments).map(drop))
        }
        Command::Prefetch(arguments) => commands::with_program_status(prefetch::run(&arguments)),
        Command::Report(arguments) => commands::with_own_status(report::run(arguments)),
        Command::Annotate(arguments) => commands::with_own_status(annotate::run(arguments)),
        Command::Bench(arguments) => commands::with_own_status(bench::run(arguments)),
        Command::Diff(arguments) => commands::with_own_status(diff::run(arguments)),
        Command::Size(arguments) => commands::with_own_status(size::run(arguments)),
        Command::Replay(arguments) => commands::with_own_status(replay::run(arguments)),
        Command::Import(arguments) => commands::with_own_status(import::run(&arguments)),
        Command::Export(arguments) => commands::with_own_status(export::run(arguments)),
        Command::Doctor(arguments) => commands::with_own_status(doctor::run(&arguments)),
    }
}
