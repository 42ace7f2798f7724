//! Which jobs use the files that others made, as far as their command lines say.

use rustc_hash::{FxHashMap, FxHashSet};
use tiny_sort::stable::sort_by_key;

use super::pool::{Input, Pool, Runner};
use crate::command::file_name;
use crate::executions::Executions;
use crate::timelines::Timelines;

/// Of the files with one name, such as `a.out`, only the latest few are looked for.
const MOST_NAMESAKES: usize = 8;

pub(super) fn find(timelines: &Timelines, executions: &Executions, pool: &mut Pool) {
    let all = pool.runners.iter().enumerate().flat_map(|(runner, Runner { jobs, .. })| {
        (0..jobs.len()).map(move |job| Input { runner, job })
    });
    let mut all = Vec::from_iter(all.filter(|&one| pool.job(one).takes_slot));
    sort_by_key(&mut all, |&one| pool.job(one).span.start);
    let mut makers = FxHashMap::<String, Vec<(String, Input)>>::default();
    for one in all {
        let commands = executions.subtree(pool.job(one).execution).map(|at| &executions[at]);
        let commands = commands.filter(|one| !one.is_fork).map(|one| one.command(timelines));
        let commands = Vec::from_iter(commands);
        let products = FxHashSet::from_iter(commands.iter().flat_map(|one| one.products()));
        let paths = commands.iter().flat_map(|command| command.paths());
        let maker = |path: &str| {
            let namesakes = makers.get(file_name(path)).filter(|_| !products.contains(path))?;
            let mut latest = namesakes.iter().rev().take(MOST_NAMESAKES);
            latest.find(|(product, _)| may_be_the_same(product, path)).map(|&(_, maker)| maker)
        };
        let mut inputs = Vec::from_iter(paths.filter_map(maker));
        inputs.sort_unstable();
        inputs.dedup();
        let job = &mut pool.runners[one.runner].jobs[one.job];
        (job.inputs, job.has_products) = (inputs, !products.is_empty());
        for product in products {
            makers.entry(file_name(&product).to_owned()).or_default().push((product, one));
        }
    }
}

/// The commands may have run in different folders.
fn may_be_the_same(first: &str, second: &str) -> bool {
    let parts = |path| str::rsplit(path, '/').take_while(|part| !["", ".", ".."].contains(part));
    parts(first).zip(parts(second)).all(|(first, second)| first == second)
}
