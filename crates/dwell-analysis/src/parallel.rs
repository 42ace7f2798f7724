//! Spreads work over the cores.
//!
//! A pool that steals work would not do. Stages are built under locks, and a thread that waits in such a pool takes
//! up other tasks, which may be a caller's that want the same lock.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use tiny_sort::stable::sort_by_key;

/// Each call starts its own, and more would cost more to start than they gain.
const MOST_THREADS: usize = 16;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS));

/// The results are in the order of the items.
pub(crate) fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let items = items.into_iter();
    let wanted = items.size_hint().1.map_or(*THREADS, |count| count.min(*THREADS));
    let queue = Mutex::new(items.enumerate());
    let (next, results) = (|| lock(&queue).next(), Mutex::new(Vec::new()));
    with_helpers(wanted.saturating_sub(1), &|| {
        let done = Vec::from_iter(std::iter::from_fn(next).map(|(at, item)| (at, work(item))));
        lock(&results).extend(done);
    });
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    sort_by_key(&mut results, |&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` here and on so many other threads, or on as many as can be started.
/// It is not generic, since each copy of the code that starts a thread has several kilobytes.
fn with_helpers(helpers: usize, work: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        let start = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
        let others = Vec::from_iter((0..helpers).map_while(start));
        work();
        others.into_iter().for_each(result_of);
    });
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the two side by side.
pub fn join<A, B: Send>(first: impl FnOnce() -> A, second: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let other = thread::Builder::new().spawn_scoped(scope, &second);
        (first(), other.map_or_else(|_| second(), result_of))
    })
}

fn result_of<T>(other: thread::ScopedJoinHandle<'_, T>) -> T {
    other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_the_items() {
        let slowly = |number: u64| {
            std::thread::sleep(std::time::Duration::from_micros(number % 3 * 50));
            2 * number
        };
        assert_eq!(super::map(0..200, slowly), Vec::from_iter((0..400).step_by(2)));
    }
}
