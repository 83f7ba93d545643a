//! The Lease `ark-rollback`, which gives a namespace to one rollback and says how far an interrupted one came.
//!
//! It is in the namespace itself, so that a run through the server can finish one in direct mode. Whoever may write
//! there can forge it, so it holds only names and flags, and never an object to create.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Restore, RollbackStep, labels};
use crate::cluster::{Api, Patch};
use crate::run::Run;
use crate::wait::{Wait, poll};

const NAME: &str = "ark-rollback";
const STATE: &str = "ark.heptio.com/rollback";
/// When the state was written. The Lease is renewed by runs that leave its state as it is, too.
const WRITTEN: &str = "ark.heptio.com/rollback-written";
/// How many heartbeats a holder may miss.
const MISSED_HEARTBEATS: u32 = 4;
/// After this long, a rollback that had only to wait for its workloads counts as finished.
const SETTLED_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct State {
    /// The backup that the namespace goes back to.
    pub backup: String,
    /// Empty until one is Completed. Nothing has changed before that.
    pub safety_backup: String,
    pub step: RollbackStep,
    /// More may have changed than that workloads were stopped.
    pub has_written: bool,
    /// The same, through another rollback that this one has taken the place of.
    pub follows_unfinished: bool,
    /// The volumes hold what they should.
    pub has_data: bool,
    /// The bare pods that were deleted, and whether each is to come back even if the backup lacks it.
    pub pods: BTreeMap<String, bool>,
    /// When this rollback refilled volumes, if it did.
    pub refilled_at: Option<Timestamp>,
}

impl State {
    /// The time of a refill so long ago that whoever rolls back now may well expect another.
    pub fn stale_refill(&self) -> Option<Timestamp> {
        self.refilled_at.filter(|time| Timestamp::now().duration_since(*time).unsigned_abs() > SETTLED_AFTER)
    }
}

/// What an earlier rollback left.
#[derive(Clone, Debug, Default)]
pub(super) struct Earlier {
    pub state: State,
    idle_for: Duration,
}

impl Earlier {
    fn of(lease: &Lease) -> Self {
        let state = lease.annotations().get(STATE).and_then(|text| serde_json::from_str(text).ok());
        let written = lease.annotations().get(WRITTEN).and_then(|text| text.parse::<Timestamp>().ok());
        let idle_for = written.and_then(|time| Timestamp::now().duration_since(time).try_into().ok());
        Self { state: state.unwrap_or_default(), idle_for: idle_for.unwrap_or_default() }
    }

    /// For a dry run, which takes no Lease.
    pub async fn read(run: &Run, namespace: &str) -> Result<Self> {
        Ok(run.ark.api::<Lease>(namespace).get(NAME).await?.as_ref().map(Self::of).unwrap_or_default())
    }

    /// Where a rollback to `backup` starts.
    pub fn resume(&self, namespace: &str, backup: &str) -> Result<State> {
        let (old, fresh) = (&self.state, State { backup: backup.to_owned(), ..State::default() });
        let only_waited = old.step == RollbackStep::Wait;
        Ok(match () {
            () if old.safety_backup.is_empty() || (only_waited && self.idle_for > SETTLED_AFTER) => fresh,
            () if backup == old.backup => old.clone(),
            () if only_waited => fresh,
            // Volumes that were never written to are newer than any copy of them.
            () if backup == old.safety_backup => State {
                follows_unfinished: old.has_written || old.follows_unfinished,
                has_data: !old.has_written,
                ..fresh
            },
            () => bail!(
                "a rollback of namespace {namespace} is unfinished; finish it with --to {}, undo it with --to {} \
                 --prune, or give it up by deleting the Lease {NAME} there",
                old.backup,
                old.safety_backup
            ),
        })
    }
}

/// The UID that a rollback in direct mode gives its first or second safety backup, by which their helper pods are found.
pub(super) fn backup_uid(run_uid: &str, is_second: bool) -> String {
    format!("{run_uid}-{}", 1 + u8::from(is_second))
}

pub(super) struct Journal {
    held: Held,
    pub earlier: Earlier,
    renewals: AbortOnDropHandle<()>,
}

#[derive(Clone)]
struct Held {
    leases: Api<Lease>,
    run_uid: String,
}

impl Journal {
    /// Waits for the Lease of a runner that has died to run out, and fails if its runner is alive.
    pub async fn acquire(run: &Run, namespace: &str) -> Result<Self> {
        let held = Held { leases: run.ark.api(namespace), run_uid: run.uid.clone() };
        let (first_seen, waiting) = (OnceLock::new(), run.progress.waiting_for(format!("the Lease {NAME}")));
        let look = || async {
            let found = held.leases.get_or_create(&held.claim(run, Lease::default())).await?;
            if held.is_own(&found) {
                return Ok(Wait::Done(found));
            }
            if let Some(holder) = living_holder(run, &found).await {
                let is_silent = *first_seen.get_or_init(|| renewed(&found)) == renewed(&found);
                ensure!(is_silent, "restore {holder} is rolling namespace {namespace} back; wait for it to end");
                let why = format!("restore {holder} has it, until it runs out");
                waiting.because(Some(&why));
                return Ok(Wait::Not(why));
            }
            let take = |lease: &mut Lease| *lease = held.claim(run, lease.clone());
            match held.leases.patch_with(&found, Patch::OBJECT.if_unchanged(), take).await {
                Err(error) if error.is_conflict() => Ok(Wait::Not("somebody else is writing to it".to_owned())),
                Err(error) => Err(anyhow::Error::from(error)),
                Ok(_) => Ok(Wait::Done(found)),
            }
        };
        let found = poll(&format!("the Lease {NAME}"), run.settings.heartbeat_timeout.get(), &run.cancel, look).await?;
        if let Some(uid) = found.labels().get(labels::RUN_UID).filter(|uid| **uid != run.uid)
            && let Err(error) = remove_helpers(run, namespace, uid).await
        {
            run.report.info(format!("what the interrupted rollback left has to expire: {error:#}"));
        }
        let renewals = AbortOnDropHandle::new(tokio::spawn(held.clone().keep_renewed(run.clone())));
        Ok(Self { held, earlier: Earlier::of(&found), renewals })
    }

    /// Fails if another rollback has the namespace by now.
    pub async fn write(&self, state: &State) -> Result<()> {
        let notes =
            [(STATE.to_owned(), serde_json::to_string(state)?), (WRITTEN.to_owned(), Timestamp::now().to_string())];
        self.held.edit(|lease| lease.annotations_mut().extend(notes.clone())).await.map(drop)
    }

    /// Lets the next rollback have the namespace, and with `is_unfinished` tells it where this one ended.
    pub async fn close(self, is_unfinished: bool) -> Result<()> {
        self.renewals.abort();
        let lease = self.held.edit(|lease| lease.spec.get_or_insert_default().holder_identity = None).await?;
        if !is_unfinished {
            let unchanged = Preconditions { uid: lease.uid(), resource_version: lease.resource_version() };
            self.held.leases.delete_with(NAME, &DeleteParams::background().preconditions(unchanged)).await?;
        }
        Ok(())
    }
}

impl Held {
    fn claim(&self, run: &Run, mut lease: Lease) -> Lease {
        let seconds = (run.settings.heartbeat_period.get() * MISSED_HEARTBEATS).as_secs().max(1);
        lease.metadata.name = Some(NAME.to_owned());
        lease.labels_mut().extend(labels::map([(labels::COMPONENT, "rollback"), (labels::RUN_UID, &self.run_uid)]));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(run.name.clone()),
            lease_duration_seconds: Some(seconds.try_into().unwrap_or(i32::MAX)),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        lease
    }

    fn is_own(&self, lease: &Lease) -> bool {
        lease.labels().get(labels::RUN_UID) == Some(&self.run_uid)
    }

    /// `None` if the Lease is gone, or another's.
    async fn try_edit(&self, edit: impl Fn(&mut Lease) + Send + Sync) -> Result<Option<Lease>> {
        let guarded = |lease: &mut Lease| {
            if self.is_own(lease) {
                lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
                edit(lease);
            }
        };
        match self.leases.update(NAME, guarded).await {
            Err(error) if error.is_not_found() => Ok(None),
            written => Ok(Some(written?).filter(|lease| self.is_own(lease))),
        }
    }

    async fn edit(&self, edit: impl Fn(&mut Lease) + Send + Sync) -> Result<Lease> {
        self.try_edit(edit).await?.with_context(|| format!("this rollback has lost the Lease {NAME}"))
    }

    async fn keep_renewed(self, run: Run) {
        loop {
            tokio::time::sleep(run.settings.heartbeat_period.get()).await;
            match self.try_edit(|_| {}).await {
                Ok(Some(_)) => {}
                Ok(None) => break,
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        run.report.error(format!("the Lease {NAME} was deleted, or taken by another rollback"));
        run.cancel.cancel();
    }
}

fn renewed(lease: &Lease) -> Option<Timestamp> {
    Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)
}

/// The name of the restore that holds the Lease, unless that has run out or the restore is known to have ended.
async fn living_holder(run: &Run, lease: &Lease) -> Option<String> {
    let spec = lease.spec.as_ref()?;
    let (holder, seconds) = (spec.holder_identity.clone()?, i64::from(spec.lease_duration_seconds?));
    let restore = run.ark.api::<Restore>(&run.namespace).get(&holder).await.ok().flatten();
    let has_ended =
        restore.is_some_and(|it| it.phase().is_final() && it.uid().as_ref() == lease.labels().get(labels::RUN_UID));
    (!has_ended && Timestamp::now().duration_since(renewed(lease)?).as_secs() < seconds).then_some(holder)
}

/// No server cleans up after direct mode, and its helper pods and Leases would keep the volumes for minutes.
async fn remove_helpers(run: &Run, namespace: &str, uid: &str) -> Result<()> {
    // Only the API server's UIDs have dashes. What such a Restore has left is for `finalize`, which stops its movers first.
    if uid.contains('-') {
        return Ok(());
    }
    let selector = format!("{} in ({uid},{},{})", labels::RUN_UID, backup_uid(uid, false), backup_uid(uid, true));
    let (pods, leases) = (run.ark.api::<Pod>(namespace), run.ark.api::<Lease>(namespace));
    for pod in pods.list(&format!("{selector},{}", labels::COMPONENT)).await? {
        pods.delete_and_wait(&pod.name_any()).await?;
    }
    for lease in leases.list(&selector).await? {
        leases.delete(&lease.name_any()).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_rollback_can_only_be_finished_or_undone() {
        let earlier = |step, has_written, idle: u64| Earlier {
            state: State { backup: "b".into(), safety_backup: "s".into(), step, has_written, ..State::default() },
            idle_for: Duration::from_secs(idle),
        };
        let safety = |earlier: Earlier, to| earlier.resume("shop", to).map(|state| state.safety_backup).ok();
        assert_eq!(safety(earlier(RollbackStep::Restore, true, 99_999), "b").unwrap(), "s");
        assert_eq!(safety(earlier(RollbackStep::Restore, true, 0), "other"), None);
        assert_eq!(safety(earlier(RollbackStep::Wait, true, 0), "b").unwrap(), "s");
        assert_eq!(safety(earlier(RollbackStep::Wait, true, 0), "other").unwrap(), "");
        assert_eq!(safety(earlier(RollbackStep::Wait, true, 99_999), "b").unwrap(), "");

        let undo = |has_written| earlier(RollbackStep::Stop, has_written, 0).resume("shop", "s").unwrap();
        assert!(undo(false).has_data && !undo(false).follows_unfinished);
        assert!(!undo(true).has_data && undo(true).follows_unfinished && undo(true).safety_backup.is_empty());
    }

    #[test]
    fn a_renewal_does_not_make_an_old_rollback_recent() {
        let (old, now) = ("2020-01-01T00:00:00Z", Timestamp::now());
        let state = State {
            backup: "b".into(),
            safety_backup: "s".into(),
            step: RollbackStep::Wait,
            has_data: true,
            refilled_at: Some(old.parse().unwrap()),
            ..State::default()
        };
        let spec = LeaseSpec { renew_time: Some(MicroTime(now)), ..LeaseSpec::default() };
        let mut lease = Lease { spec: Some(spec), ..Lease::default() };
        lease.annotations_mut().insert(STATE.to_owned(), serde_json::to_string(&state).unwrap());
        lease.annotations_mut().insert(WRITTEN.to_owned(), old.to_owned());
        assert_eq!(Earlier::of(&lease).resume("shop", "b").unwrap(), State { backup: "b".into(), ..State::default() });

        lease.annotations_mut().insert(WRITTEN.to_owned(), now.to_string());
        assert!(Earlier::of(&lease).resume("shop", "b").unwrap().stale_refill().is_some());
        let recent = State { refilled_at: Some(now), ..state };
        assert!(recent.stale_refill().is_none());
    }
}
