//! Says what was lost, cut or not measurable. Every view ends with these, in text and in JSON.

use dwell_analysis::Profile;
use dwell_analysis::views::quality::Quality;
use dwell_format::{Ending, Nanos};

use crate::terminal::numbers::{self, counted, duration};
use crate::words;

const NOTABLE_CUT_SHARE: f64 = 0.01;
const NOTABLE_CPU_DISAGREEMENT: f64 = 0.03;
/// Below this, a disagreement is within the error of reading the figures.
const CPU_NOISE: Nanos = Nanos::from_millis(2);

pub fn warnings(profile: &Profile, quality: &Quality) -> Vec<String> {
    let mut warnings = Vec::new();
    if quality.is_cut {
        warnings.push(match profile.outcome() {
            Some(_) => "The file was cut short after the program ended, so its last events and names may be missing.".to_owned(),
            None => "The file was cut short: this is only the start of what was recorded.".to_owned(),
        });
        if quality.unnamed_frames > 0 {
            warnings.push(format!(
                "{} no name.",
                counted(quality.unnamed_frames as u64, "address has", "addresses have")
            ));
        }
    }
    let losses = [
        (quality.lost_samples, "samples (their time is in [lost])"),
        (quality.lost_scheduling, "scheduling records (that time is unknown, and in [lost])"),
        (quality.lost_syscalls, "system call records (the counts are too low)"),
    ];
    let losses: Vec<String> = losses
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", numbers::count(*count)))
        .collect();
    if !losses.is_empty() {
        warnings.push(format!("The recorder fell behind and lost {}.", losses.join(" and ")));
    }
    if let Some(cut) = quality
        .complete_stacks()
        .map(|complete| 1.0 - complete)
        .filter(|&cut| cut >= NOTABLE_CUT_SHARE)
    {
        let reason = quality
            .endings
            .iter()
            .map(|&(ending, _)| ending)
            .find(|ending| ending.is_cut())
            .unwrap_or(Ending::BadFrame);
        let (share, reason) = (numbers::percent(cut), words::ending(reason).words);
        warnings.push(format!("{share} of the stacks are [cut], so their callers' inclusive time is too low. Mostly, {reason}."));
    }
    if let Some((ledger, kernel)) = quality.cpu_check
        && Nanos(ledger.0.abs_diff(kernel.0)) > CPU_NOISE
        && (ledger.share_of(kernel) - 1.0).abs() > NOTABLE_CPU_DISAGREEMENT
    {
        let why =
            if ledger > kernel { " It leaves out children that nobody waited for." } else { "" };
        warnings.push(format!(
            "The ledger has {} of CPU time where the kernel counted {}.{why}",
            duration(ledger),
            duration(kernel)
        ));
    }
    match profile.outcome() {
        Some(outcome) if outcome.exit_code.or(outcome.signal).is_none() => {
            warnings.push("The command ran on after the recording ended.".to_owned())
        }
        Some(_) if quality.survivors > 0 => {
            warnings.push(format!(
                "{} left running when the command exited.",
                counted(quality.survivors as u64, "thread was", "threads were")
            ));
        }
        _ => {}
    }
    warnings.extend(quality.notices.iter().cloned());
    warnings
}
