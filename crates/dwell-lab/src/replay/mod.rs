//! Plays one recorded heap against other allocators.
//!
//! `compile` turns the calls into a script, once. Each run is a fresh process, the `player`, which reads it.

mod allocator;
mod compile;
#[allow(unsafe_code)]
pub mod player;
mod script;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::process::Command;

use dwell_format::Nanos;

use crate::rounds::Rounds;
use crate::statistics::{self, Contrast};
pub use allocator::Allocator;
pub use compile::{Compiler, Script};

/// Differences in a player's time and memory below these are its own.
const TIME_RESOLUTION: f64 = 100_000.0;
const MEMORY_RESOLUTION: f64 = 512.0 * 1024.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As recorded, one thread at a time.
    Strict,
    /// A thread waits only for a block that another must allocate first, or when it is far ahead.
    Parallel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoding {
    /// By whichever thread has used up a chunk.
    InLine,
    /// By a thread of its own.
    Ahead,
}

#[derive(Clone, Copy, Debug)]
pub struct Playback {
    pub order: Order,
    pub decoding: Decoding,
}

/// What one player measured of itself.
#[derive(Clone, Debug)]
pub struct Played {
    pub time: Nanos,
    pub peak_resident_bytes: u64,
    /// The file whose `malloc` served it.
    pub library: String,
}

#[derive(Debug, thiserror::Error)]
pub enum PlayError {
    #[error("it is not installed, or cannot be loaded")]
    Missing,
    #[error("it is loaded, but malloc is still that of {0}")]
    NotServing(String),
    #[error("the player failed: {0}")]
    Failed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Playback {
    /// Without an allocator, the player goes through the script and calls nothing. That gives its own cost.
    pub fn play(self, script: &Script, allocator: Option<&Allocator>) -> Result<Played, PlayError> {
        let request = player::Request {
            playback: self,
            calls: allocator.is_some(),
            library: allocator.and_then(Allocator::library),
        };
        run_player(&request, Some(&script.file), allocator, script.uses_new)
    }

    /// The file that serves `malloc` when this allocator is asked for.
    pub fn check(self, allocator: &Allocator) -> Result<String, PlayError> {
        let request = player::Request { playback: self, calls: true, library: allocator.library() };
        Ok(run_player(&request, None, Some(allocator), false)?.library)
    }
}

fn run_player(
    request: &player::Request,
    script: Option<&File>,
    allocator: Option<&Allocator>,
    uses_new: bool,
) -> Result<Played, PlayError> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .env(player::VARIABLE, request.to_text())
        .env("LD_PRELOAD", allocator::preload_list(request.library.as_deref(), uses_new));
    command.envs(allocator.into_iter().flat_map(|allocator| allocator.variables.clone()));
    let output =
        command.stdin(script.map_or_else(|| File::open("/dev/null"), File::try_clone)?).output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    player::parse_answer(said.lines().next().unwrap_or_default()).unwrap_or_else(|| {
        let errors = String::from_utf8_lossy(&output.stderr);
        Err(PlayError::Failed(
            errors.lines().last().map_or(output.status.to_string(), str::to_owned),
        ))
    })
}

/// One allocator's medians, and how they compare with the first one's.
pub struct Row {
    pub allocator: Allocator,
    pub library: String,
    /// With the player's own.
    pub time: Nanos,
    /// Without the player's own.
    pub peak_bytes: u64,
    /// Of time and of memory.
    pub contrasts: Option<[Contrast; 2]>,
}

pub struct Replay {
    pub rows: Vec<Row>,
    /// What the player takes when it calls nothing.
    pub own: Played,
    pub rounds: usize,
}

/// A round has a result for each allocator, and then one of the player alone.
pub fn is_clear(rounds: &[Vec<Played>], error_rate: f64) -> bool {
    let allocators = rounds.first().map_or(0, |round| round.len() - 1);
    (1..allocators).all(|later| contrasts(rounds, later, error_rate)[0].is_settled())
}

fn contrasts(rounds: &[Vec<Played>], later: usize, error_rate: f64) -> [Contrast; 2] {
    let (error_rate, own) =
        (error_rate / rounds[0].len().saturating_sub(2).max(1) as f64, own_cost(rounds));
    let pairs = |value: &dyn Fn(&Played) -> u64| {
        Vec::from_iter(
            rounds.iter().map(|round| (value(&round[0]) as f64, value(&round[later]) as f64)),
        )
    };
    [
        Contrast::of(&pairs(&|played| played.time.0), TIME_RESOLUTION, error_rate),
        Contrast::of(
            &pairs(&|played| played.peak_resident_bytes.saturating_sub(own.peak_resident_bytes)),
            MEMORY_RESOLUTION,
            error_rate,
        ),
    ]
}

fn medians(rounds: &[Vec<Played>], variant: usize) -> Played {
    let median = |value: fn(&Played) -> u64| {
        statistics::median(&Vec::from_iter(
            rounds.iter().map(|round| value(&round[variant]) as f64),
        ))
        .unwrap_or(0.0) as u64
    };
    Played {
        time: Nanos(median(|played| played.time.0)),
        peak_resident_bytes: median(|played| played.peak_resident_bytes),
        library: rounds[0][variant].library.clone(),
    }
}

fn own_cost(rounds: &[Vec<Played>]) -> Played {
    medians(rounds, rounds[0].len() - 1)
}

impl Replay {
    pub fn new(
        allocators: Vec<Allocator>,
        Rounds { results, error_rate, .. }: Rounds<Played>,
    ) -> Self {
        let own = own_cost(&results);
        let row = |(position, allocator)| {
            let Played { time, peak_resident_bytes, library } = medians(&results, position);
            let contrasts = (position > 0).then(|| contrasts(&results, position, error_rate));
            Row {
                allocator,
                library,
                time,
                peak_bytes: peak_resident_bytes.saturating_sub(own.peak_resident_bytes),
                contrasts,
            }
        };
        Self {
            rows: allocators.into_iter().enumerate().map(row).collect(),
            rounds: results.len(),
            own,
        }
    }
}
