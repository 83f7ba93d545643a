//! Sharing state and work between threads.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// Takes the lock even if its last holder panicked: a run must still get to report and clean up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs hashing, ciphers, decompression and file work off the threads that serve the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
