//! Object lock: every file that a stored backup needs has at least the lock period left to run.
//!
//! Files are locked after they are written, by going through a listing of their versions. That needs no password, covers
//! the packs that backups share, and leaves markers and the files of failed attempts free to be deleted. A lock is set a
//! tenth longer than the period, so that it needs renewing only now and then.
//!
//! Nothing in the bucket says what is locked already, since whoever could forge that could stop the renewals. A
//! location's status does, and without one each file is asked.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use futures::{StreamExt, TryStreamExt, future, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::error::Rejection;
use super::versions::{History, Lock, Version, VersionApi};
use super::{Store, StoredBackup, layout};
use crate::api::{Backup, Duration, LockMode, ObjectLock, ObjectLockStatus};

const PARALLEL_REQUESTS: usize = 16;
/// A renewal vouches only for files this much older than itself, since the store has another clock.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_hours(1);

/// What one pass over a folder is to achieve.
#[derive(Clone, Copy)]
struct Pass<'a> {
    mode: LockMode,
    period: Duration,
    /// A lock that ends before this is extended.
    needed: Timestamp,
    /// Files from before this are known to be locked for long enough.
    since: Timestamp,
    /// Files that were deleted after this still count.
    deleted_since: Timestamp,
    /// The backup that is being written, which has no record yet.
    own: Option<&'a str>,
}

impl Pass<'_> {
    /// For locks with the period left to run. `last` is the location's last renewal.
    fn new(lock: &ObjectLock, last: Option<&ObjectLockStatus>, now: Timestamp) -> Self {
        let needed = end_of(lock.period(), 0, now);
        let since = last.filter(|last| lasts_until(last, needed)).and_then(|last| last.renewal_time.as_ref());
        let since = since.and_then(|time| time.0.checked_sub(CLOCK_MARGIN).ok()).unwrap_or(Timestamp::MIN);
        let deleted_since = now.checked_sub(lock.period().get() / 10).unwrap_or(now);
        Self { mode: lock.mode.unwrap_or_default(), period: lock.period(), needed, since, deleted_since, own: None }
    }

    /// A file's current version, or the one behind a recent delete marker. Otherwise an intruder could let a lock run
    /// out unseen, by hiding the file for the length of each renewal.
    fn latest<'h>(&self, history: &'h History) -> Option<&'h Version> {
        let is_recent = |last: &Version| last.is_delete_marker && last.created >= self.deleted_since;
        let hidden = history.versions.iter().rfind(|version| !version.is_delete_marker);
        history.current().or(hidden.filter(|_| history.versions.last().is_some_and(is_recent)))
    }

    /// The lock to give a version that has `old`, if that is not enough. A lock is never weakened.
    fn next_lock(&self, old: Option<Lock>, now: Timestamp) -> Option<Lock> {
        let new = Lock { mode: self.mode, until: end_of(self.period, 10, now) };
        let Some(old) = old.filter(|old| old.until > now) else { return Some(new) };
        let mode = if old.mode == LockMode::Compliance { old.mode } else { new.mode };
        (old.until < self.needed || old.mode != mode).then(|| Lock { mode, until: new.until.max(old.until) })
    }

    /// Ark seldom writes a file twice. If somebody else has, the first version is the one that a backup needs.
    fn versions_to_lock(&self, history: &History, stored: &BTreeSet<String>) -> Vec<Version> {
        let key = history.path.as_ref();
        let is_kept = layout::backup_of(key).is_none_or(|name| stored.contains(name) || self.own == Some(name));
        let is_own = self.own.is_some() && layout::backup_of(key) == self.own;
        let Some(current) = self.latest(history).filter(|_| is_kept && layout::is_lasting(key)) else {
            return Vec::new();
        };
        let first = history.versions.iter().find(|version| !version.is_delete_marker).filter(|first| *first != current);
        let is_new = is_own || current.created >= self.since;
        [current].into_iter().chain(first).filter(|_| is_new).cloned().collect()
    }

    /// A file that `is_deleted` has its lock extended, but gets none that it lacks.
    async fn lock(&self, api: &dyn VersionApi, version: Version, is_deleted: bool) -> Result<()> {
        let locked = async {
            let (old, now) = (api.lock_of(&version).await?, Timestamp::now());
            let is_free = is_deleted && old.is_none_or(|old| old.until <= now);
            let Some(new) = self.next_lock(old, now).filter(|_| !is_free) else { return anyhow::Ok(()) };
            let Some(old) = old.filter(|old| old.until > now && old.mode != new.mode) else {
                return api.set_lock(&version, new, false).await;
            };
            // Changing the mode takes a right that Ark may lack, and the lock must not run out over that.
            api.set_lock(&version, Lock { mode: old.mode, ..new }, false).await?;
            api.set_lock(&version, new, true).await.context("cannot turn its governance lock into a compliance lock")
        };
        match locked.await {
            // A lifecycle rule has removed it since the listing.
            Err(error) if !version.is_current && Rejection::status_of(&error) == Some(404) => Ok(()),
            Err(error) if Rejection::status_of(&error).is_some() => match self.is_locked_now(api, &version).await {
                Ok(true) => Ok(()),
                _ => Err(error.context(version.key.clone())),
            },
            locked => locked.with_context(|| version.key.clone()),
        }
    }

    /// Another run may just have set a longer lock, which the store will not shorten.
    async fn is_locked_now(&self, api: &dyn VersionApi, version: &Version) -> Result<bool> {
        let listed = api.list(&version.key, Vec::new()).await?.versions;
        let fresh = listed.into_iter().find(|it| it.key == version.key && it.id == version.id);
        let Some(fresh) = fresh else { return Ok(false) };
        let lock = api.lock_of(&fresh).await?;
        Ok(self.next_lock(lock, Timestamp::now()).is_none())
    }
}

/// The whole second by which `period` and `percent` more have passed.
fn end_of(period: Duration, percent: u32, now: Timestamp) -> Timestamp {
    let end = Duration::from(period.get() / 100 * (100 + percent)).after(now);
    Timestamp::from_second(end.as_second() + 1).unwrap_or(end)
}

fn lasts_until(renewal: &ObjectLockStatus, time: Timestamp) -> bool {
    renewal.locked_until.as_ref().is_some_and(|until| until.0 >= time)
}

impl Store {
    /// Set if the location locks its files.
    pub(crate) fn lock_period(&self) -> Option<Duration> {
        self.object_lock().map(ObjectLock::period)
    }

    /// Set if the bucket is read as it was then.
    pub(crate) fn as_of(&self) -> Option<Timestamp> {
        self.bucket.as_of
    }

    /// Locks all that the backup `name` has written or shares, before its commit. Gives the time until which that holds.
    pub(crate) async fn lock_backup(&self, name: &str) -> Result<Option<Timestamp>> {
        let Some(pass) = self.pass() else { return Ok(None) };
        self.lock_files(layout::ROOT, Pass { own: Some(name), ..pass }).await?;
        Ok(Some(pass.needed))
    }

    /// Locks the last files of a backup, and its commit record.
    pub(crate) async fn lock_commit(&self, name: &str) -> Result<()> {
        self.lock_files_under(&layout::backup(name)).await
    }

    pub(crate) async fn lock_files_under(&self, folder: &str) -> Result<()> {
        let Some(pass) = self.pass() else { return Ok(()) };
        self.lock_files(folder, pass).await
    }

    /// Locks whatever is new, and when it is time extends every lock. Gives a status only after that.
    pub(crate) async fn renew_locks(&self) -> Result<Option<ObjectLockStatus>> {
        let Some(pass) = self.pass() else { return Ok(None) };
        let now = crate::api::now();
        if self.bucket.last_renewal.as_ref().is_some_and(|last| lasts_until(last, end_of(pass.period, 5, now.0))) {
            return self.lock_files(layout::ROOT, pass).await.map(|()| None);
        }
        let needed = end_of(pass.period, 10, now.0);
        self.lock_files(layout::ROOT, Pass { needed, since: Timestamp::MIN, ..pass }).await?;
        Ok(Some(ObjectLockStatus { renewal_time: Some(now), locked_until: Some(Time(needed)), ..Default::default() }))
    }

    /// Until when Ark will not delete a backup: for its first lock period, unless the store has let go of it before.
    ///
    /// Renewals do not count, or no backup could ever go. After a deletion they hold its files as old versions.
    pub(crate) async fn locked_until(&self, stored: &StoredBackup) -> Option<Timestamp> {
        let promised = stored.backup.locked_until(self.lock_period()).filter(|time| *time > Timestamp::now())?;
        let versions = self.bucket.versions.as_ref().filter(|_| !stored.foreign())?;
        let actual = async {
            let history = versions.of(&layout::record(&stored.backup.name_any())).await?;
            let Some(record) = history.as_ref().and_then(History::current) else { return Ok(None) };
            versions.api.lock_of(record).await
        };
        let until = match actual.await {
            Ok(lock) => promised.min(lock?.until),
            Err(error) => {
                tracing::warn!("cannot ask for the backup's lock: {error:#}");
                promised
            }
        };
        Some(until).filter(|time| *time > Timestamp::now())
    }

    /// When a backup that is gone was committed, if the bucket still has that version of its record.
    pub(crate) async fn commit_time(&self, backup: &Backup) -> Option<Timestamp> {
        let ended = backup.status.as_ref()?.run.completion_timestamp.as_ref()?.0;
        let history = self.bucket.versions.as_ref()?.of(&layout::record(&backup.name_any())).await.ok()??;
        let written = history.versions.iter().filter(|version| !version.is_delete_marker).map(|it| it.created);
        Timestamp::from_second(written.min_by_key(|time| time.duration_since(ended).abs())?.as_second()).ok()
    }

    /// Fails if the location is to lock its files, and the bucket cannot.
    pub(crate) async fn require_locks(&self) -> Result<()> {
        if self.object_lock().is_none() {
            return Ok(());
        }
        let required = self.bucket.versions()?.api.require_locks().await;
        required.with_context(|| format!("cannot use object lock on {}", self.bucket))
    }

    fn object_lock(&self) -> Option<&ObjectLock> {
        self.bucket.lock.as_ref().filter(|_| !self.read_only)
    }

    fn pass(&self) -> Option<Pass<'static>> {
        Some(Pass::new(self.object_lock()?, self.bucket.last_renewal.as_ref(), Timestamp::now()))
    }

    /// A file that the store refuses to lock does not keep the others from being locked.
    async fn lock_files(&self, folder: &str, pass: Pass<'_>) -> Result<()> {
        let versions = self.bucket.versions()?;
        let backups = if folder.starts_with(layout::BACKUPS) { folder } else { layout::BACKUPS };
        let (mut files, mut stored) = (versions.under(backups), BTreeSet::new());
        while let Some(file) = files.try_next().await.with_context(|| self.bucket.to_string())? {
            let name = layout::backup_of(file.path.as_ref()).filter(|name| layout::record(name) == file.path.as_ref());
            stored.extend(name.filter(|_| pass.latest(&file).is_some()).map(str::to_owned));
        }
        let wanted = versions.under(folder).map_ok(|history| {
            let (chosen, is_deleted) = (pass.versions_to_lock(&history, &stored), history.current().is_none());
            stream::iter(chosen).map(move |version| anyhow::Ok((version, is_deleted)))
        });
        let locks = wanted.try_flatten().map_ok(|(version, is_deleted)| pass.lock(&*versions.api, version, is_deleted));
        let locks = locks.try_buffer_unordered(PARALLEL_REQUESTS);
        let mut failures = locks.filter_map(|locked| future::ready(locked.err())).boxed();
        let (mut first, mut count) = (None, 0);
        while let Some(error) = failures.next().await {
            if Rejection::status_of(&error).is_none() {
                return Err(error.context(format!("cannot lock the files in {}", self.bucket)));
            }
            (first, count) = (first.or(Some(error)), count + 1);
        }
        first.map_or(Ok(()), |error| Err(anyhow!("cannot lock {count} of the files in {}: {error:#}", self.bucket)))
    }
}

#[cfg(test)]
mod tests {
    use object_store::path::Path;

    use super::LockMode::{Compliance, Governance};
    use super::*;
    use crate::store::versions::{Page, Query};

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn after(seconds: i64) -> Timestamp {
        NOW + SignedDuration::from_secs(seconds)
    }

    fn pass(mode: LockMode, last: Option<&ObjectLockStatus>) -> Pass<'static> {
        Pass::new(&ObjectLock { mode: Some(mode), period: Some(Duration::from_secs(1000)) }, last, NOW)
    }

    #[test]
    fn a_lock_is_extended_when_short_and_never_weakened() {
        let lock = |mode, seconds| Some(Lock { mode, until: after(seconds) });
        for (wanted, old, new) in [
            (Governance, None, lock(Governance, 1101)),
            (Governance, lock(Governance, 1001), None),
            (Governance, lock(Governance, 999), lock(Governance, 1101)),
            (Governance, lock(Compliance, 999), lock(Compliance, 1101)),
            (Governance, lock(Compliance, -1), lock(Governance, 1101)),
            (Compliance, lock(Governance, 5000), lock(Compliance, 5000)),
            (Compliance, lock(Compliance, 5000), None),
        ] {
            assert_eq!(pass(wanted, None).next_lock(old, NOW), new, "{wanted} over {old:?}");
        }
    }

    /// Refuses every lock, and then lists this one.
    struct Refusing(Option<Lock>);

    #[async_trait::async_trait]
    impl VersionApi for Refusing {
        async fn require_versions(&self, _: &str) -> Result<()> {
            Ok(())
        }

        async fn require_locks(&self) -> Result<()> {
            Ok(())
        }

        async fn list(&self, _: &str, _: Query) -> Result<Page> {
            let versions = vec![Version { lock: self.0, ..Version::default() }];
            Ok(Page { versions, newest_first: true, next: Query::new() })
        }

        async fn set_lock(&self, _: &Version, _: Lock, _: bool) -> Result<()> {
            Err(Rejection { status: 403, message: "refused".to_owned() }.into())
        }
    }

    #[tokio::test]
    async fn a_refusal_is_no_failure_if_another_run_has_locked_the_file() {
        let (pass, longer) = (pass(Compliance, None), Lock { mode: Compliance, until: Timestamp::MAX });
        assert!(pass.lock(&Refusing(Some(longer)), Version::default(), false).await.is_ok());
        assert!(pass.lock(&Refusing(None), Version::default(), false).await.is_err());
    }

    #[test]
    fn only_what_a_stored_backup_needs_is_locked() {
        let stored = BTreeSet::from(["kept".to_owned()]);
        let count = |pass: Pass<'_>, key: &str, ages: &[i64]| {
            let version = |age: &i64| Version {
                created: after(-age),
                is_current: *age == ages[ages.len() - 1],
                ..Version::default()
            };
            let history = History {
                path: Path::from(format!("plugins/ark/{key}")),
                versions: ages.iter().map(version).collect(),
            };
            pass.versions_to_lock(&history, &stored).len()
        };
        let all = Pass { own: Some("own"), ..pass(Compliance, None) };
        for key in [
            "backups/kept/backup.json",
            "backups/own/a/log.gz",
            "volumes/kept/a/password.age",
            "restic-1/password.age",
            "restic/keep/data/00/00",
            "restic/ark-busy/index/00",
        ] {
            assert_eq!((count(all, key, &[9]), count(all, key, &[9, 8, 7])), (1, 2), "{key}");
        }
        for key in [
            "backups/failed/a/log.gz",
            "volumes/failed/a/1.json",
            "backups/kept/deleting",
            "backups/own/a/attempt.json",
            "backups/own/a/archive.tar.zst.upload",
            "restic/shop/ark-busy/backup-1",
            "restic/shop/ark-latest/00",
            "restores/r/log.gz",
            "deleted/1",
            "check-1",
        ] {
            assert_eq!(count(all, key, &[9]), 0, "{key}");
        }

        let renewed = |left| ObjectLockStatus {
            renewal_time: Some(Time(after(-50))),
            locked_until: Some(Time(after(left))),
            ..Default::default()
        };
        let recent = Pass { own: Some("own"), ..pass(Compliance, Some(&renewed(1050))) };
        assert_eq!([9, 9999].map(|age| count(recent, "restic/shop/config", &[age])), [1, 0]);
        assert_eq!(count(recent, "backups/own/a/log.gz", &[9999]), 1);
        assert_eq!(count(pass(Compliance, Some(&renewed(999))), "restic/shop/config", &[9999]), 1);
    }
}
