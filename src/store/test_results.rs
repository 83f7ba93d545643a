//! The result of a backup's latest restore test. It lies among the backup's files, and so goes with them.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{Store, StoredBackup, layout};
use crate::api::TestResult;

const MAX_BYTES: u64 = 64 << 10;
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// Another program's backup has no folder of Ark's.
pub(super) fn key(backup: &StoredBackup) -> Option<String> {
    Some(layout::in_attempt(&backup.backup.name_any(), backup.attempt()?, layout::TEST_RESULT))
}

impl Store {
    /// Does nothing for a backup that another program wrote.
    pub(crate) async fn put_test_result(&self, backup: &StoredBackup, result: &TestResult) -> Result<()> {
        self.require_writable()?;
        let Some(key) = key(backup) else { return Ok(()) };
        let old = self.test_result(&key).await;
        if old.as_ref().is_some_and(|old| !result.replaces(old)) {
            return Ok(());
        }
        let mut result = result.following(old.as_ref());
        // Any sync must be able to read it, so it is not encrypted, and the message names what is in the backup.
        if self.keys.clone().or_to_self().encrypts() {
            result.message.clear();
        }
        self.bucket.put(&key, serde_json::to_vec_pretty(&result)?.into()).await?;
        // A file that outlives its backup would look like a backup that has lost its record.
        let now = self.find_backup(&backup.backup.name_any()).await?;
        if now.is_none_or(|now| now.attempt() != backup.attempt()) {
            self.bucket.delete(&key).await?;
        }
        Ok(())
    }

    /// One that cannot be read counts as absent: it must not hide its backup.
    pub(super) async fn test_result(&self, key: &str) -> Option<TestResult> {
        let read = async {
            let bytes = self.bucket.get(key, MAX_BYTES).await?;
            let parsed = bytes.map(|bytes| parse(&bytes, Timestamp::now())).transpose();
            parsed.with_context(|| format!("{key} in {} is damaged", self.bucket))
        };
        read.await.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten()
    }
}

/// A result from the future is refused, since no real one could replace it.
fn parse(bytes: &[u8], now: Timestamp) -> Result<TestResult> {
    let result: TestResult = serde_json::from_slice(bytes)?;
    let time = result.completion_timestamp.as_ref().map_or(now, |time| time.0);
    ensure!(time.duration_since(now) <= CLOCK_SKEW, "it is dated {time}, which is in the future");
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_result_from_the_future_is_refused() {
        let stored = br#"{"verdict": "Passed", "completionTimestamp": "2026-01-02T03:00:00Z"}"#;
        assert!(parse(stored, "2026-01-02T02:59:00Z".parse().unwrap()).unwrap().passed());
        assert!(parse(stored, "2026-01-02T02:00:00Z".parse().unwrap()).is_err());
    }
}
