//! The volume side of a restore. The pipeline creates the objects and tells the [`Filler`], which puts the data in:
//! claims before any workload exists, and a pod's own volumes while an init container holds the pod back.

mod claims;
mod holders;
mod left_out;
mod plan;
mod pods;
mod writing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use futures::future::join_all;
use serde_json::Value;

use self::claims::Waiting;
use self::plan::Fill;
pub(crate) use self::plan::{AWAITS_DATA, FILL};
use self::pods::Gated;
use super::copy::Copier;
use super::lease::Lease;
use super::ledger::Ledger;
use super::mount::{Pod, PodVolume};
use super::objects::Kind;
use super::record::{Data, Files, Subject};
use super::stream::{Helper, Host, Purpose};
use super::user::User;
use super::{NEEDS_BUILT_IN_STORE, remark, repository};
use crate::api::{PodVolumeRestoreSpec, Restore, RestoreSpec, VolumeCopy};
use crate::archive::Reader;
use crate::run::{Outcome, Run};
use crate::store::StoredBackup;
use crate::threads::lock;

pub(crate) struct Filler {
    run: Run,
    spec: RestoreSpec,
    backup_name: String,
    archive: Reader,
    /// By the names in the source cluster. Empty under `restorePVs: false`.
    volumes: BTreeMap<Subject, Data>,
    password_file: String,
    copier: Copier,
    state: Mutex<State>,
    /// Held while a share is filled, since several pods or claims may name the same one.
    share_turn: tokio::sync::Mutex<()>,
}

/// Everything here goes by the names in the target cluster.
#[derive(Default)]
struct State {
    to_fill: Vec<Waiting<Files>>,
    to_provision: Vec<Waiting<super::record::CsiSnapshot>>,
    provisioning: Vec<Value>,
    /// Claims that this restore made. A holder may mount them without taking them from anybody.
    created: BTreeMap<Subject, Value>,
    /// Claims that are empty or half filled, and that no workload may start on.
    incomplete: BTreeSet<Subject>,
    /// This restore's claims that lacked their data when it came to them.
    awaiting: BTreeSet<Subject>,
    /// Claims that an earlier restore left incomplete, and that this one hands to their workloads as they are.
    abandoned: Vec<Subject>,
    /// Claims that the restored pods mount.
    mounted: BTreeSet<Subject>,
    /// The entries of `overwriteClaims` that matched a claim.
    overwritten: BTreeSet<String>,
    gated: Vec<Gated>,
    /// Held until the workloads have been created, or another restore could empty a claim as they start.
    leases: BTreeMap<Subject, Arc<Lease>>,
}

/// A volume to fill.
#[derive(Clone, Copy)]
struct Target<'a> {
    pod: &'a Pod,
    volume: Option<&'a PodVolume>,
    /// Set if the pod is a holder that streams.
    helper: Option<&'a Helper>,
}

impl Filler {
    /// Only reads, so a dry run may call it.
    pub(crate) async fn new(run: &Run, restore: &Restore, backup: &StoredBackup, archive: &Reader) -> Result<Self> {
        let mut volumes = BTreeMap::new();
        if restore.spec.restore_pvs != Some(false) {
            let stored = super::stored_volumes(backup, Some(archive)).await;
            for volume in stored.context("to restore the objects alone, use --restore-volumes=false")? {
                let data = match volume.data {
                    Data::Files(_) if run.store.through_plugin() => {
                        Data::Unusable { reason: NEEDS_BUILT_IN_STORE.into() }
                    }
                    data => data,
                };
                volumes.insert(volume.subject, data);
            }
        }
        let backup_name = backup.backup.metadata.name.clone().unwrap_or_default();
        Ok(Self {
            run: run.clone(),
            spec: restore.spec.clone(),
            password_file: Ledger::new(&run.store, &backup_name, backup.attempt()).password_file(),
            backup_name,
            archive: archive.clone(),
            volumes,
            copier: Copier::new(run, Kind::PodVolumeRestore),
            state: Mutex::default(),
            share_turn: Default::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits for the claims that are provisioned from snapshots, and gives up the leases.
    pub(crate) async fn finish(&self) {
        let (leases, provisioning) = {
            let mut state = self.state();
            (std::mem::take(&mut state.leases), std::mem::take(&mut state.provisioning))
        };
        join_all(leases.into_values().filter_map(Arc::into_inner).map(|lease| self.release(lease))).await;
        join_all(provisioning.iter().map(|claim| self.await_provisioning(claim))).await;
        let state = self.state();
        for claim in self.spec.overwrite_claims.iter().filter(|claim| !state.overwritten.contains(*claim)) {
            if !self.run.cancel.is_cancelled() {
                self.run
                    .report
                    .error(format!("overwriteClaims names {claim}, but this restore has no copied files for it"));
            }
        }
    }

    async fn release(&self, lease: Lease) {
        if let Err(error) = lease.release().await {
            self.run.report.warn(format!("a Lease is left behind, and lapses in two minutes: {error:#}"));
        }
    }

    fn fail(&self, subject: &Subject, why: impl std::fmt::Display) {
        remark(&self.run, subject, Outcome::Error, format!("its data was not restored: {why}"));
    }

    fn password_file(&self) -> &str {
        if self.run.store.encrypted() { &self.password_file } else { "" }
    }

    /// If no pod says who the workload is, the saved files do. What keeps them from being read is the copy's to report.
    async fn purpose(&self, user: User, files: &Files) -> Purpose {
        let owners = async {
            self.copier.open(&files.repository, self.password_file()).await?.owners(files.snapshot.clone()).await
        };
        let user = if user.uid.is_some() { user } else { user.or_owner(&owners.await.unwrap_or_default()) };
        Purpose { writes: true, user }
    }

    /// Has a mover or a helper make its checks, awaits `before_writing`, and lets it write. Reports what went wrong, and says
    /// whether all of the snapshot is in place. `None` if the volume holds files, which were therefore left as they are.
    async fn copy(
        &self,
        subject: &Subject,
        Target { pod, volume, helper }: Target<'_>,
        files: &Files,
        fill: Fill,
        before_writing: impl Future<Output = Result<()>>,
    ) -> Option<bool> {
        let limit = self.run.settings.restic_timeout.get();
        let copied = async {
            let _turn = self.copier.turn().await?;
            let volume = volume.context("its pod does not mount it")?;
            let is_streamed = helper.is_some() || self.copier.streams(pod, volume).await?;
            let copy = self.copier.locate(pod, volume, &files.repository, limit, is_streamed).await?;
            let spec = PodVolumeRestoreSpec {
                copy: VolumeCopy { paused: true, ..copy },
                snapshot_id: files.snapshot.clone(),
                source_namespace: repository::namespace_of(&files.repository).to_owned(),
                password_file: self.password_file().to_owned(),
                replace: fill == Fill::Overwrite,
                restart: fill == Fill::Restart,
                sparse: self.spec.uploader_config.as_ref().and_then(|config| config.write_sparse_files) != Some(false),
            };
            if let Some(helper) = helper {
                return self.copier.load_streamed(subject, helper, &spec, before_writing).await;
            } else if is_streamed {
                let purpose = self.purpose(volume.user.clone(), files).await;
                let (_, helper) = Host::Workload(pod, &volume.name).start(&self.run, &purpose).await?;
                let loaded = self.copier.load_streamed(subject, &helper, &spec, before_writing).await;
                helper.end().await;
                return loaded;
            }
            let copy = self.copier.start(pod, spec, limit).await?;
            match async { if self.copier.until_prepared(&copy).await? { before_writing.await } else { Ok(()) } }.await {
                Ok(()) => self.copier.finish(copy).await,
                Err(error) => Err(self.copier.abandon(copy, error).await),
            }
        };
        let status = match copied.await {
            Ok(status) if status.not_empty => return self.report_old_files(subject, fill, &status.message),
            copied => copied.and_then(|status| self.copier.report(subject, &status).map(|()| status)),
        };
        let Ok(status) = status.inspect_err(|error| self.fail(subject, format_args!("{error:#}"))) else {
            return Some(false);
        };
        for (count, what) in [
            (files.missing_files, "are missing, as the backup could not read them"),
            (files.changing_files, "may be inconsistent, as they kept changing while the backup read them"),
        ] {
            if count > 0 {
                remark(&self.run, subject, Outcome::Error, format!("{count} files {what}"));
            }
        }
        self.run
            .report
            .info(format!("{subject}: restored {} bytes from snapshot {}", status.progress.bytes_done, files.snapshot));
        Some(status.failed_file_count == 0)
    }

    fn report_old_files(&self, subject: &Subject, fill: Fill, found: &str) -> Option<bool> {
        let advice = match subject {
            Subject::Claim { namespace, claim } => {
                format!("to replace them, use --overwrite-claims {namespace}/{claim}")
            }
            Subject::PodVolume { .. } => {
                "to restore it, empty that volume, delete the pod and restore again".to_owned()
            }
        };
        if fill != Fill::IfEmpty {
            self.fail(subject, format_args!("{found}; {advice}"));
            return Some(false);
        }
        let message = format!("its data was not restored: it has its old volume back, whose files were kept; {advice}");
        remark(&self.run, subject, Outcome::Warning, message);
        None
    }
}
