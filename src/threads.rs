//! Sharing state and work between threads.

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

/// Takes the lock even if its last holder panicked: a run must still get to report and clean up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs hashing, ciphers, decompression and file work off the threads that serve the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The same, where `rayon` spreads `work` over `count` threads of its own.
pub(crate) async fn on_threads<T: Send + 'static>(
    count: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    // Threads inherit their user, and a blocking thread may have been started by a restore that wrote as a workload.
    let pool = ThreadPoolBuilder::new().num_threads(count).build().context("cannot start threads")?;
    blocking(move || pool.install(work)).await
}

/// A Job's CPU limit is invisible to some kernels' core count, and more threads only cost memory.
pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(2, |cores| cores.get().min(4))
}

/// Runs `work` where `rayon` spreads it over [`cores`] threads.
pub(crate) fn on_all_cores<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    static POOL: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(cores()).build());
    POOL.as_ref().context("cannot start threads")?.install(work)
}

/// Groups items by their size, since handing them to another thread one by one costs more than most work on them.
pub(crate) fn batches<T>(
    mut items: impl Iterator<Item = Result<T>>,
    bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = Result<Vec<T>>> {
    let mut next = move || {
        let (mut batch, mut taken) = (Vec::new(), 0);
        while taken < bytes
            && let Some(item) = items.next().transpose()?
        {
            taken += size(&item);
            batch.push(item);
        }
        Ok((!batch.is_empty()).then_some(batch))
    };
    std::iter::from_fn(move || next().transpose())
}

/// Visits items in order, while another thread makes the next.
pub(crate) fn for_each_ahead<T: Send>(
    mut items: impl Iterator<Item = Result<T>> + Send,
    mut visit: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    on_all_cores(|| {
        let mut next = items.next();
        while let Some(item) = next.transpose()? {
            let visited;
            (visited, next) = rayon::join(|| visit(item), || items.next());
            visited?;
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use anyhow::{anyhow, ensure};

    use super::*;

    /// A thread's niceness is passed on as its user is, and changing it takes no privilege.
    #[tokio::test]
    async fn a_pool_inherits_nothing_from_an_earlier_one() {
        let niceness = || rustix::process::getpriority_process(None).unwrap();
        let (runtime, own) = (tokio::runtime::Handle::current(), niceness());
        let leave_a_thread_behind = move || {
            rustix::process::setpriority_process(None, own + 1)?;
            Ok(runtime.block_on(runtime.spawn_blocking(niceness))?)
        };
        assert_eq!(on_threads(1, leave_a_thread_behind).await.unwrap(), own + 1);

        let both = Arc::new(Barrier::new(2));
        let later = |both: Arc<Barrier>| on_threads(1, move || Ok((both.wait(), niceness()).1));
        assert_eq!(tokio::try_join!(later(both.clone()), later(both)).unwrap(), (own, own));
    }

    #[test]
    fn batches_are_visited_in_order_until_either_side_fails() {
        let walk = |unreadable: usize, refused: usize| {
            let items = (1..=6).map(|n| if n == unreadable { Err(anyhow!("unreadable")) } else { Ok(n) });
            let mut seen = Vec::new();
            let ended = for_each_ahead(batches(items, 6, |n| *n), |batch| {
                ensure!(!batch.contains(&refused), "refused");
                seen.push(batch);
                Ok(())
            });
            (seen, ended.err().map(|error| error.to_string()))
        };
        assert_eq!(walk(0, 0), (vec![vec![1, 2, 3], vec![4, 5], vec![6]], None));
        assert_eq!(walk(5, 0), (vec![vec![1, 2, 3]], Some("unreadable".to_owned())));
        assert_eq!(walk(0, 4), (vec![vec![1, 2, 3]], Some("refused".to_owned())));
    }
}
