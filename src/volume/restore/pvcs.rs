//! Which PVCs get data, and from where. A PVC that existed before gets none unless the user names it.

use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use serde_json::Value;

use super::fill_mode::{FILL_FAILED, FillMode, IF_EMPTY};
use super::filler::{Filler, PendingPvc, parse};
use super::pvc_marks::STAYS_INCOMPLETE;
use crate::api::labels;
use crate::archive::ItemKey;
use crate::json::{self, remove, set};
use crate::run::Outcome;
use crate::volume::record::{VolumeData, VolumeKey};
use crate::volume::report::report_volume;
use crate::volume::snapshot::csi::DataSource;
use crate::volume::workload::{AWAITS_DATA, FILL, PodExt, PvcExt, parse_bytes};

impl Filler {
    /// Readies a PVC that is about to be created, and has its target namespace. With `keeps_volume` it gets its old
    /// volume back, and else a new one if there is data for it.
    pub fn prepare_pvc(&self, source: &ItemKey, pvc: &mut Value, keeps_volume: bool) {
        let data = self.data_of_new_pvc(source);
        if self.was_incomplete(source) {
            set(pvc, "metadata/annotations", AWAITS_DATA, FILL_FAILED);
        }
        match data {
            Some(VolumeData::Files(files)) => {
                set(pvc, "metadata/annotations", AWAITS_DATA, files.snapshot.as_str());
                remove(pvc, "spec", &["dataSource", "dataSourceRef"]);
                if keeps_volume {
                    return set(pvc, "metadata/annotations", FILL, IF_EMPTY);
                }
                if files.is_block {
                    make_room(pvc, &self.archived(source), files.bytes);
                }
            }
            Some(VolumeData::CsiSnapshot(snapshot)) if !keeps_volume => {
                // Provisioners refuse a PVC with a selector.
                remove(pvc, "spec", &["selector"]);
                DataSource::attach(pvc, &self.run.uid, snapshot);
            }
            _ => return,
        }
        remove(pvc, "spec", &["volumeName"]);
    }

    /// Takes note of a PVC that the restore has created, or has found in place. A dry run passes the one it would create.
    pub fn pvc_restored(&self, source: &ItemKey, live: &Value, created: bool) {
        match parse::<PersistentVolumeClaim>(live) {
            Ok(pvc) => self.note_pvc(source, pvc.trimmed(), created),
            Err(error) => {
                let key = VolumeKey::pvc(json::namespace(live), json::name(live));
                self.fail(&key, format_args!("{error:#}"));
                self.state().incomplete.insert(key);
            }
        }
    }

    fn note_pvc(&self, source: &ItemKey, pvc: PersistentVolumeClaim, created: bool) {
        let (key, path, awaits) = (VolumeKey::of(&pvc), pvc.path(), pvc.awaits_data().is_some());
        self.state().awaiting.extend(awaits.then(|| key.clone()));
        if created {
            self.state().created.insert(key.clone(), pvc.clone());
        }
        let data =
            if created { self.data_of_new_pvc(source) } else { self.data_of_pvc(&source.namespace, &source.name) };
        let source = source.clone();
        match data {
            Some(VolumeData::Files(files)) if FillMode::of(&pvc, files, self.is_named(&pvc)).is_some() => {
                let mut state = self.state();
                state.overwritten.extend(self.is_named(&pvc).then_some(path));
                return state.to_fill.push(PendingPvc { source, pvc, data: files.clone() });
            }
            Some(VolumeData::CsiSnapshot(snapshot))
                if DataSource::is_awaited_by(&pvc) && self.is_from_this_backup(&pvc) =>
            {
                self.state().to_provision.push(PendingPvc { source, pvc, data: snapshot.clone() });
            }
            Some(VolumeData::Unusable { reason }) if !self.is_original(&source, &pvc) => {
                self.fail(&key, reason);
                self.state().incomplete.insert(key);
                return;
            }
            Some(VolumeData::Unusable { reason }) if !awaits => {
                report_volume(&self.run, &key, Outcome::Warning, format!("its data was not restored: {reason}"));
            }
            // A new disk has no files to overwrite.
            Some(VolumeData::DiskSnapshot(_)) if created => drop(self.state().overwritten.insert(path.clone())),
            Some(VolumeData::Files(_) | VolumeData::CsiSnapshot(_) | VolumeData::DiskSnapshot(_)) if !awaits => {
                // One that Helm or Argo CD made anew after a disaster has never held the saved data.
                let has_held_it = created || self.is_from_this_backup(&pvc) || self.is_original(&source, &pvc);
                self.report_left_alone(&pvc, data, has_held_it)
            }
            _ => {}
        }
        match data {
            _ if !awaits => {}
            None | Some(VolumeData::NotSaved { .. }) => {
                report_volume(&self.run, &key, Outcome::Warning, STAYS_INCOMPLETE);
                self.state().abandoned.push(key);
            }
            Some(_) if created => self.report_saved_incomplete(&key),
            Some(VolumeData::Files(_)) => self.report_incomplete(&key, &format!("use --overwrite-claims {path}")),
            Some(VolumeData::Unusable { reason }) => self.report_incomplete(&key, reason),
            Some(_) => self.report_incomplete(&key, "delete it and restore again"),
        }
    }

    fn is_from_this_backup(&self, pvc: &PersistentVolumeClaim) -> bool {
        pvc.labels().get(labels::BACKUP_NAME) == Some(&labels::value(&self.backup_name))
    }

    /// Gives the PVCs their data, or in a dry run says what that would do. `pods` are those about to be created that
    /// name a PVC.
    pub async fn fill(&self, pods: Vec<Value>) {
        let warn = |error: &_| self.run.report.warn(format!("volumes are placed without regard to a pod: {error:#}"));
        let pods: Vec<Pod> = pods.into_iter().filter_map(|pod| parse(&pod).inspect_err(warn).ok()).collect();
        let (to_provision, to_fill) = {
            let mut state = self.state();
            for pod in &pods {
                let namespace = pod.namespace().unwrap_or_default();
                state.mounted.extend(pod.pvc_names().map(|pvc| VolumeKey::pvc(&namespace, pvc)));
            }
            (std::mem::take(&mut state.to_provision), std::mem::take(&mut state.to_fill))
        };
        let to_fill = self.plan_fills(to_fill).await;
        if self.spec.dry_run {
            return self.preview_fills(&to_fill);
        }
        let abandoned = std::mem::take(&mut self.state().abandoned);
        for key in &abandoned {
            Box::pin(self.note_filled(key, false)).await;
        }
        join_all(to_provision.into_iter().map(|pending| self.provide_snapshot(pending)).collect::<Vec<_>>()).await;
        self.fill_through_helper_pods(to_fill, pods).await;
    }

    /// Gives up the Leases, and waits for the PVCs that are provisioned from snapshots.
    pub async fn finish(&self) {
        let (leases, provisioning) = {
            let mut state = self.state();
            (std::mem::take(&mut state.leases), std::mem::take(&mut state.provisioning))
        };
        join_all(leases.into_values().filter_map(Arc::into_inner).map(|lease| self.release(lease))).await;
        self.await_provisioning(&provisioning).await;
        if self.run.cancel.is_cancelled() {
            return;
        }
        let state = self.state();
        for path in self.spec.overwrite_claims.iter().filter(|path| !state.overwritten.contains(*path)) {
            self.run.report.error(format!("overwriteClaims names {path}, but this restore has no copied files for it"));
        }
    }
}

/// A device is often larger than its PVC asked for, and its image needs all of that. A disk may also be a little larger
/// than its PersistentVolume says, and asking for more than the `saved` PVC had would then rule out one just like it.
fn make_room(pvc: &mut Value, saved: &Value, image: u64) {
    let needed = parse_bytes(json::text(saved, "status/capacity/storage")).map_or(image, |had| had.min(image));
    if parse_bytes(json::text(pvc, "spec/resources/requests/storage")).is_none_or(|asked| asked < needed) {
        set(pvc, "spec/resources/requests", "storage", needed.to_string());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pvc_asks_for_room_for_its_image_but_for_no_more_than_it_had() {
        let request = |asked: &str, had: Value| {
            let mut pvc = json!({"spec": {"resources": {"requests": {"storage": asked}}}});
            make_room(&mut pvc, &json!({"status": {"capacity": {"storage": had}}}), 2500);
            json::text(&pvc, "spec/resources/requests/storage").to_owned()
        };
        let requests = [request("1k", json!("3k")), request("1k", json!("2k")), request("1k", Value::Null)];
        assert_eq!(requests, ["2500", "2000", "2500"]);
        assert_eq!(request("1Gi", json!("3k")), "1Gi");
    }
}
