//! Which claims get data, and from where. A claim that existed before gets none unless the user names it.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;

use super::Filler;
use crate::api::labels::annotation;
use crate::api::{Duration, labels};
use crate::archive::ItemKey;
use crate::json::{self, remove, set};
use crate::run::Outcome;
use crate::volume::csi::Source;
use crate::volume::mount::{Pod, claim_sketch};
use crate::volume::record::{CsiSnapshot, Data, Subject};
use crate::volume::{DiskSnapshot, ITEM_OPERATION_TIMEOUT, remark};

/// Annotation on a claim that Ark made and has not filled: the snapshot's ID, so that a restore which is run
/// again finishes the job. It is [`FILL_FAILED`] once the claim may hold other data, which only the user may give up.
pub(crate) const AWAITS_DATA: &str = "ark.heptio.com/awaits-data";
pub(super) const FILL_FAILED: &str = "failed";
pub(super) const STAYS_INCOMPLETE: &str = "an earlier restore left it incomplete, and it stays so";

/// A claim in the target cluster, and the data that it is to get.
pub(super) struct Waiting<T> {
    pub(super) source: ItemKey,
    pub(super) claim: Value,
    pub(super) data: T,
    pub(super) existed: bool,
    /// The user named it, as opposed to an interrupted restore having left it.
    pub(super) replace: bool,
}

pub(super) fn subject_of(claim: &Value) -> Subject {
    Subject::claim(json::namespace(claim), json::name(claim))
}

impl Filler {
    fn data_of_claim(&self, namespace: &str, claim: &str) -> Option<&Data> {
        self.volumes.get(&Subject::claim(namespace, claim))
    }

    /// Whether an archived claim gets a new volume with its data, so that its old PersistentVolume is not wanted.
    pub(crate) fn has_data(&self, namespace: &str, claim: &str) -> bool {
        matches!(
            self.data_of_claim(namespace, claim),
            Some(Data::Files(_) | Data::CsiSnapshot(_) | Data::DiskSnapshot(_))
        )
    }

    /// The snapshot that a plugin is to make an archived claim's new disk from.
    pub(crate) fn disk_snapshot(&self, source: &ItemKey) -> Option<&DiskSnapshot> {
        match self.data_of_claim(&source.namespace, &source.name)? {
            Data::DiskSnapshot(snapshot) => Some(snapshot),
            _ => None,
        }
    }

    /// Why an archived claim's data cannot be restored, although its backup was asked for.
    pub(crate) fn unreadable(&self, namespace: &str, claim: &str) -> Option<String> {
        match self.data_of_claim(namespace, claim)? {
            Data::Unusable { reason } => Some(reason.clone()),
            _ => None,
        }
    }

    /// Whether the backup was asked for an archived claim's data, whether or not that can be restored.
    pub(crate) fn should_have_data(&self, source: &ItemKey) -> bool {
        !matches!(self.data_of_claim(&source.namespace, &source.name), None | Some(Data::NotSaved { .. }))
    }

    /// The claims in the target cluster that are empty or half filled.
    pub(crate) fn incomplete_claims(&self) -> BTreeSet<ItemKey> {
        self.state().incomplete.iter().map(Subject::key).collect()
    }

    /// Readies a claim that is about to be created, and has its target namespace.
    pub(crate) fn prepare_claim(&self, source: &ItemKey, claim: &mut Value) {
        match self.data_of_claim(&source.namespace, &source.name) {
            Some(Data::Files(files)) => {
                set(claim, "metadata/annotations", AWAITS_DATA, files.snapshot.as_str());
                remove(claim, "spec", &["dataSource", "dataSourceRef"]);
            }
            Some(Data::CsiSnapshot(snapshot)) => {
                // Provisioners refuse a claim with a selector.
                remove(claim, "spec", &["selector"]);
                Source::attach(claim, &self.run.uid, snapshot);
            }
            _ => return,
        }
        remove(claim, "spec", &["volumeName"]);
    }

    /// Takes note of a claim that the restore has created, or has found in place.
    pub(crate) fn claim_restored(&self, source: &ItemKey, live: &Value, created: bool) {
        let (subject, claim) = (subject_of(live), claim_sketch(live));
        let named = format!("{}/{}", json::namespace(live), json::name(live));
        let overwrite = self.spec.overwrite_claims.contains(&named);
        let awaits = annotation(live, AWAITS_DATA);
        self.state().awaiting.extend(awaits.map(|_| subject.clone()));
        if created {
            self.state().created.insert(subject.clone(), claim.clone());
        }
        let (source_key, existed) = (source.clone(), !created);
        match self.data_of_claim(&source.namespace, &source.name) {
            Some(Data::Files(files)) if created || overwrite || awaits == Some(&files.snapshot) => {
                let mut state = self.state();
                state.overwritten.extend(overwrite.then_some(named));
                state.to_fill.push(Waiting {
                    source: source_key,
                    claim,
                    data: files.clone(),
                    existed,
                    replace: overwrite && existed,
                });
            }
            None | Some(Data::NotSaved { .. }) if awaits.is_some() => {
                remark(&self.run, &subject, Outcome::Warning, STAYS_INCOMPLETE);
                self.state().abandoned.push(subject);
            }
            Some(data) if awaits.is_some() => {
                let remedy = match data {
                    Data::Files(_) => format!("use --overwrite-claims {named}"),
                    Data::Unusable { reason } => reason.clone(),
                    _ => "delete it and restore again".to_owned(),
                };
                let accept = format!("to accept it as it is, remove its annotation {AWAITS_DATA}");
                self.fail(&subject, format_args!("an earlier restore left it incomplete; {remedy}; {accept}"));
                self.state().incomplete.insert(subject);
            }
            Some(Data::CsiSnapshot(snapshot))
                if created || (Source::is_awaited_by(live) && self.is_from_this_backup(live)) =>
            {
                self.state().to_provision.push(Waiting {
                    source: source_key,
                    claim,
                    data: snapshot.clone(),
                    existed,
                    replace: false,
                });
            }
            Some(Data::Unusable { reason }) if !self.is_original(source, live) => self.fail(&subject, reason),
            Some(Data::DiskSnapshot(_)) if created => {}
            Some(Data::Files(_) | Data::CsiSnapshot(_) | Data::DiskSnapshot(_)) => {
                let message = "it exists, so its data was left as it is; delete it first, or use --overwrite-claims for copied files";
                if self.is_original(source, live) || self.is_from_this_backup(live) {
                    self.run.report.info(format!("{subject}: {message}"));
                } else {
                    remark(&self.run, &subject, Outcome::Warning, message);
                }
            }
            _ => {}
        }
    }

    /// Whether it is the very claim that was saved, and so has lost nothing.
    fn is_original(&self, source: &ItemKey, live: &Value) -> bool {
        let archived = self.archive.get(source).ok().flatten();
        let archived = archived.and_then(|entry| serde_json::from_slice::<Value>(&entry.json).ok());
        archived.is_some_and(|archived| json::uid(&archived) == json::uid(live))
    }

    fn is_from_this_backup(&self, live: &Value) -> bool {
        live["metadata"]["labels"][labels::BACKUP_NAME] == labels::value(&self.backup_name)
    }

    /// Gives the claims their data. `pods` are those about to be created that name a claim.
    pub(crate) async fn fill(&self, pods: Vec<Value>) {
        let (to_provision, to_fill) = {
            let mut state = self.state();
            for pod in pods.iter().map(Pod::new) {
                let claims = pod.volumes.iter().filter_map(|volume| volume.claim.as_ref());
                state.mounted.extend(claims.map(|claim| Subject::claim(&pod.namespace, claim)));
            }
            (std::mem::take(&mut state.to_provision), std::mem::take(&mut state.to_fill))
        };
        let abandoned = std::mem::take(&mut self.state().abandoned);
        for claim in &abandoned {
            self.note_filled(claim, false).await;
        }
        let offers: Vec<_> = to_provision.into_iter().map(|waiting| self.offer_snapshot(waiting)).collect();
        join_all(offers).await;
        self.fill_through_holders(to_fill, pods).await;
    }

    async fn offer_snapshot(&self, Waiting { claim, data, .. }: Waiting<CsiSnapshot>) {
        let source = Source::of(&self.run.cluster, &claim);
        match self.run.until_cancelled(source.create(&claim, &data)).await {
            Ok(()) => self.state().provisioning.push(claim),
            Err(error) => {
                // It will never bind, so no holder may wait for it.
                self.state().created.remove(&subject_of(&claim));
                self.fail(&subject_of(&claim), format_args!("{error:#}"));
                self.withdraw(&source).await;
            }
        }
    }

    /// A claim that is still pending keeps its snapshot objects, as it could never bind without them.
    pub(super) async fn await_provisioning(&self, claim: &Value) {
        let (subject, source) = (subject_of(claim), Source::of(&self.run.cluster, claim));
        let mounted = self.state().mounted.contains(&subject);
        let limit = Duration::or_default(self.spec.item_operation_timeout, ITEM_OPERATION_TIMEOUT);
        match source.until_bound(&self.run, json::name(claim), mounted, limit.get()).await {
            Ok(true) => self.withdraw(&source).await,
            Ok(false) => {
                let message = "it gets its data from the snapshot when a pod first uses it; keep the backup until then";
                remark(&self.run, &subject, Outcome::Warning, message);
            }
            Err(error) => self.fail(&subject, format_args!("{error:#}")),
        }
    }

    async fn withdraw(&self, source: &Source) {
        if let Err(error) = source.remove().await {
            self.run.report.warn(format!("a VolumeSnapshot is left behind: {error:#}"));
        }
    }
}
