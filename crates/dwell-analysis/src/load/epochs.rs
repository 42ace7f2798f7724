//! Names each stretch of a thread's life after the program that its process ran then.
//!
//! Within a stretch the thread has the last name that it took, since most threads name themselves
//! only once they run. An import follows each renaming, as perf does.

use dwell_format::{Definitions, Nanos, Program, ThreadName};

use crate::timeline::Epoch;

pub(super) fn of_all(definitions: &Definitions, is_import: bool) -> Vec<Vec<Epoch>> {
    let mut programs: Vec<Vec<&Program>> = vec![Vec::new(); definitions.processes.len()];
    definitions.programs.iter().for_each(|program| programs[program.process.index()].push(program));
    let mut names: Vec<Vec<&ThreadName>> = vec![Vec::new(); definitions.threads.len()];
    definitions.thread_names.iter().for_each(|name| names[name.thread.index()].push(name));
    let mut exits = vec![Nanos::MAX; definitions.threads.len()];
    definitions
        .accounts
        .iter()
        .for_each(|account| exits[account.thread.index()] = account.exit.unwrap_or(Nanos::MAX));

    let of_thread = |(index, thread): (usize, &dwell_format::Thread)| {
        let programs = &programs[thread.process.index()];
        let first =
            programs.partition_point(|program| program.time <= thread.start).saturating_sub(1);
        let lived_in = (first..programs.len())
            .take_while(|&position| position == first || programs[position].time <= exits[index]);
        let epoch = |position: usize| {
            let (program, until) = (
                programs[position],
                programs.get(position + 1).map_or(Nanos::MAX, |next| next.time),
            );
            let named = &names[index][..names[index].partition_point(|name| name.time < until)];
            Epoch {
                start: if position == first { Nanos::ZERO } else { program.time },
                process_name: Some(program.name),
                thread_name: named.last().map(|name| name.name),
                command_line: program.command_line,
            }
        };
        let mut epochs: Vec<Epoch> = lived_in.map(epoch).collect();
        if is_import {
            let renamed = names[index].iter().enumerate().map(|(position, name)| Epoch {
                start: if position == 0 { Nanos::ZERO } else { name.time },
                process_name: programs
                    [..programs.partition_point(|program| program.time <= name.time)]
                    .last()
                    .or(programs.first())
                    .map(|program| program.name),
                thread_name: Some(name.name),
                command_line: None,
            });
            epochs = renamed.collect();
        }
        if epochs.is_empty() {
            epochs.push(Epoch {
                start: Nanos::ZERO,
                process_name: None,
                thread_name: None,
                command_line: None,
            });
        }
        epochs
    };
    definitions.threads.iter().enumerate().map(of_thread).collect()
}
