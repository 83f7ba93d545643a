//! A plugin in use. Every call goes through here, so every call has a limit and every error names the plugin.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::NamedTempFile;

/// A plugin that hangs on everything would otherwise cost the whole limit for each of a cluster's objects.
const MAX_HANGS: u32 = 3;

pub(crate) struct Instance<T: ?Sized> {
    pub name: String,
    pub plugin: Arc<T>,
    pub limit: Duration,
    /// Calls in a row that ran out of time.
    hangs: AtomicU32,
    /// The credentials that the plugin was pointed to.
    _file: Option<NamedTempFile>,
}

impl<T: ?Sized> Instance<T> {
    pub(super) fn new(name: &str, plugin: Arc<T>, limit: Duration, file: Option<NamedTempFile>) -> Self {
        Self { name: name.to_owned(), plugin, limit, hangs: AtomicU32::new(0), _file: file }
    }

    pub(crate) async fn call<R>(&self, call: impl Future<Output = super::Result<R>>) -> Result<R> {
        let limit = self.limit;
        self.call_until(call, tokio::time::sleep(limit), &format!("{limit:?} (--plugin-timeout)")).await
    }

    /// Gives up on `call` once `expired` is ready. `limit` says how long that took.
    pub(crate) async fn call_until<R>(
        &self,
        call: impl Future<Output = super::Result<R>>,
        expired: impl Future<Output = ()>,
        limit: &str,
    ) -> Result<R> {
        let result = async {
            let hangs = self.hangs.load(Ordering::Relaxed);
            ensure!(hangs < MAX_HANGS, "it is no longer called, after {hangs} calls in a row ran out of time");
            tokio::select! {
                biased;
                result = call => {
                    self.hangs.store(0, Ordering::Relaxed);
                    result.map_err(anyhow::Error::from_boxed)
                }
                () = expired => {
                    self.hangs.fetch_add(1, Ordering::Relaxed);
                    Err(anyhow!("it did not respond within {limit}"))
                }
            }
        };
        result.await.with_context(|| format!("plugin {}", self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_hangs_in_a_row_retire_a_plugin() {
        let instance = Instance::new("example.com/x", Arc::new(()), Duration::from_millis(1), None);
        let hang = async || format!("{:#}", instance.call::<()>(std::future::pending()).await.unwrap_err());
        for _ in 1..MAX_HANGS {
            assert_eq!(hang().await, "plugin example.com/x: it did not respond within 1ms (--plugin-timeout)");
        }
        instance.call(async { Ok(()) }).await.unwrap();
        for _ in 0..MAX_HANGS {
            assert!(hang().await.contains("did not respond"));
        }
        assert!(hang().await.contains("no longer called"));
    }
}
