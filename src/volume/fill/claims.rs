//! Which claims get data, and from where. A claim that existed before gets none unless the user names it.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::Value;

use super::Filler;
use super::plan::{AWAITS_DATA, FILL, FILL_FAILED, Fill, IF_EMPTY};
use crate::api::labels::annotation;
use crate::api::{Duration, labels};
use crate::archive::ItemKey;
use crate::json::{self, remove, set};
use crate::run::Outcome;
use crate::volume::csi::Source;
use crate::volume::mount::{Pod, claim_sketch};
use crate::volume::record::{CsiSnapshot, Data, Subject};
use crate::volume::{DiskSnapshot, ITEM_OPERATION_TIMEOUT, remark};

pub(super) const STAYS_INCOMPLETE: &str = "an earlier restore left it incomplete, and it stays so";

/// A claim in the target cluster, and the data that it is to get.
pub(super) struct Waiting<T> {
    pub(super) source: ItemKey,
    pub(super) claim: Value,
    pub(super) data: T,
}

pub(super) fn subject_of(claim: &Value) -> Subject {
    Subject::claim(json::namespace(claim), json::name(claim))
}

/// As `overwriteClaims` names it.
pub(super) fn path_of(claim: &Value) -> String {
    format!("{}/{}", json::namespace(claim), json::name(claim))
}

impl Filler {
    fn data_of_claim(&self, namespace: &str, claim: &str) -> Option<&Data> {
        self.volumes.get(&Subject::claim(namespace, claim))
    }

    /// Whether the backup holds data that can be restored into an archived claim.
    pub(crate) fn has_data(&self, namespace: &str, claim: &str) -> bool {
        matches!(
            self.data_of_claim(namespace, claim),
            Some(Data::Files(_) | Data::CsiSnapshot(_) | Data::DiskSnapshot(_))
        )
    }

    pub(crate) fn has_csi_snapshot(&self, source: &ItemKey) -> bool {
        matches!(self.data_of_claim(&source.namespace, &source.name), Some(Data::CsiSnapshot(_)))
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

    /// Readies a claim that is about to be created, and has its target namespace. With `keeps_volume` it gets its old
    /// volume back, and else a new one if there is data for it.
    pub(crate) fn prepare_claim(&self, source: &ItemKey, claim: &mut Value, keeps_volume: bool) {
        let data = self.data_of_claim(&source.namespace, &source.name);
        if self.was_incomplete(source) {
            set(claim, "metadata/annotations", AWAITS_DATA, FILL_FAILED);
        }
        match data {
            Some(Data::Files(files)) => {
                set(claim, "metadata/annotations", AWAITS_DATA, files.snapshot.as_str());
                remove(claim, "spec", &["dataSource", "dataSourceRef"]);
                if keeps_volume {
                    return set(claim, "metadata/annotations", FILL, IF_EMPTY);
                }
            }
            Some(Data::CsiSnapshot(snapshot)) if !keeps_volume => {
                // Provisioners refuse a claim with a selector.
                remove(claim, "spec", &["selector"]);
                Source::attach(claim, &self.run.uid, snapshot);
            }
            _ => return,
        }
        remove(claim, "spec", &["volumeName"]);
    }

    pub(super) fn is_named(&self, claim: &Value) -> bool {
        self.spec.overwrite_claims.contains(&path_of(claim))
    }

    /// Takes note of a claim that the restore has created, or has found in place. A dry run passes the one it would create.
    pub(crate) fn claim_restored(&self, source: &ItemKey, live: &Value, created: bool) {
        let (subject, claim, named) = (subject_of(live), claim_sketch(live), path_of(live));
        let awaits = annotation(live, AWAITS_DATA).is_some();
        self.state().awaiting.extend(awaits.then(|| subject.clone()));
        if created {
            self.state().created.insert(subject.clone(), claim.clone());
        }
        let (data, source) = (self.data_of_claim(&source.namespace, &source.name), source.clone());
        match data {
            Some(Data::Files(files)) if Fill::of(live, files, self.is_named(live)).is_some() => {
                let mut state = self.state();
                state.overwritten.extend(self.is_named(live).then_some(named));
                return state.to_fill.push(Waiting { source, claim, data: files.clone() });
            }
            Some(Data::CsiSnapshot(snapshot)) if Source::is_awaited_by(live) && self.is_from_this_backup(live) => {
                self.state().to_provision.push(Waiting { source: source.clone(), claim, data: snapshot.clone() });
            }
            Some(Data::Unusable { reason }) if !self.is_original(&source, live) => {
                self.fail(&subject, reason);
                self.state().incomplete.insert(subject);
                return;
            }
            Some(Data::Unusable { reason }) if !awaits => {
                remark(&self.run, &subject, Outcome::Warning, format!("its data was not restored: {reason}"));
            }
            Some(Data::DiskSnapshot(_)) if created => {}
            Some(Data::Files(_) | Data::CsiSnapshot(_) | Data::DiskSnapshot(_)) if !awaits => {
                self.report_left_alone(live, data)
            }
            _ => {}
        }
        match data {
            _ if !awaits => {}
            None | Some(Data::NotSaved { .. }) => {
                remark(&self.run, &subject, Outcome::Warning, STAYS_INCOMPLETE);
                self.state().abandoned.push(subject);
            }
            Some(_) if created => self.report_saved_incomplete(&subject),
            Some(Data::Files(_)) => self.report_incomplete(&subject, &format!("use --overwrite-claims {named}")),
            Some(Data::Unusable { reason }) => self.report_incomplete(&subject, reason),
            Some(_) => self.report_incomplete(&subject, "delete it and restore again"),
        }
    }

    pub(super) fn report_left_alone(&self, claim: &Value, data: Option<&Data>) {
        let advice = match data {
            Some(Data::CsiSnapshot(_) | Data::DiskSnapshot(_)) => {
                "only a new volume can be made from its snapshot".to_owned()
            }
            _ => format!("to replace its files with the backup's, use --overwrite-claims {}", path_of(claim)),
        };
        let message = format!("its data was not restored: it has a volume, which was left as it is; {advice}");
        remark(&self.run, &subject_of(claim), Outcome::Warning, message);
    }

    pub(super) fn report_incomplete(&self, claim: &Subject, remedy: &str) {
        let accept = format!("to accept it as it is, remove its annotation {AWAITS_DATA}");
        self.fail(claim, format_args!("an earlier restore left it incomplete; {remedy}; {accept}"));
        self.state().incomplete.insert(claim.clone());
    }

    pub(super) fn report_saved_incomplete(&self, claim: &Subject) {
        let advice = format!("restore an older backup over it, or accept it by removing its annotation {AWAITS_DATA}");
        let message = format!("a restore had left it empty or half filled when it was saved; {advice}");
        remark(&self.run, claim, Outcome::Error, message);
        self.state().incomplete.insert(claim.clone());
    }

    /// The claim as it was saved, or null.
    fn archived(&self, source: &ItemKey) -> Value {
        let entry = self.archive.get(source).ok().flatten();
        entry.and_then(|entry| json::parse(&entry.json).ok()).unwrap_or_default()
    }

    /// Whether a restore had left the claim incomplete when it was saved.
    pub(super) fn was_incomplete(&self, source: &ItemKey) -> bool {
        annotation(&self.archived(source), AWAITS_DATA).is_some()
    }

    /// Whether it is the very claim that was saved, and so has lost nothing.
    fn is_original(&self, source: &ItemKey, live: &Value) -> bool {
        !json::uid(live).is_empty() && json::uid(&self.archived(source)) == json::uid(live)
    }

    fn is_from_this_backup(&self, live: &Value) -> bool {
        live["metadata"]["labels"][labels::BACKUP_NAME] == labels::value(&self.backup_name)
    }

    /// Gives the claims their data, or in a dry run says what that would do. `pods` are those about to be created that name a claim.
    pub(crate) async fn fill(&self, pods: Vec<Value>) {
        let (to_provision, to_fill) = {
            let mut state = self.state();
            for pod in pods.iter().map(Pod::new) {
                let claims = pod.volumes.iter().filter_map(|volume| volume.claim.as_ref());
                state.mounted.extend(claims.map(|claim| Subject::claim(&pod.namespace, claim)));
            }
            (std::mem::take(&mut state.to_provision), std::mem::take(&mut state.to_fill))
        };
        let to_fill = self.plan_fills(to_fill).await;
        if self.spec.dry_run {
            return self.preview_fills(&to_fill);
        }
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
        match source.until_bound(&self.run, claim, mounted, limit.get()).await {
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
