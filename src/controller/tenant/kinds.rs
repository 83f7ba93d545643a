//! What passes between a tenant's object and its copy, kind by kind. What is not named here does not pass.

use kube::ResourceExt;
use serde::Serialize;

use super::confine::{self, Rules};
use super::step::Stage;
use crate::api::{
    self, Backup, DeleteBackupRequest, DownloadRequest, Phase, RequestPhase, Restore, RestoreTest, RunObject, Schedule,
    SchedulePhase, condition::READY, labels,
};
use crate::controller::key::Kind;
use crate::controller::metadata::Metadata;
use crate::controller::summary::Summarize;
use crate::filter::validate_name;
use crate::tenant::Owner;

/// Several times what the hooks of a large application take.
const MOST_BYTES: usize = 64 << 10;

/// A kind that tenants create.
pub(super) trait Copied: Summarize + Serialize {
    /// How many that are [open](Self::is_open) a tenant may have.
    const MOST_OPEN: usize = 100;

    fn blank(name: &str) -> Self;

    fn has_status(&self) -> bool;

    fn stage(&self) -> Stage;

    fn is_open(&self) -> bool {
        matches!(self.stage(), Stage::Waiting | Stage::Running)
    }

    /// Gives `copy` this object's spec, confined to the tenant. Returns what reaches further.
    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String>;

    fn take_spec(&mut self, other: Self);

    /// Hands `copy` what may be asked of it at any time.
    fn pass_on(&mut self, _copy: &mut Self, _rules: Option<&Rules>) {}

    /// Takes the spec that the copy has started with.
    fn show_spec(&mut self, _copy: &Self, _owner: &Owner) {}

    fn show_status(&mut self, copy: &Self, owner: &Owner);

    fn refuse(&mut self, errors: &[String]);

    fn say_not_enabled(&mut self, message: &str) {
        self.refuse(&[message.to_owned()]);
    }
}

/// The copy that `original` gets, or everything that keeps it from having one.
pub(super) fn copy_of<K: Copied>(original: &K, rules: &Rules) -> Result<K, Vec<String>> {
    let (owner, name) = (&rules.owner, rules.owner.full_name(&original.name_any()));
    let mut copy = K::blank(&name);
    let mut errors = original.confine(&mut copy, rules);
    if validate_name(&name).is_some() {
        errors.push(format!("metadata.name: use at most {} characters", 252 - owner.namespace.len()));
    }
    if serde_json::to_vec(&copy).map_or(true, |json| json.len() > MOST_BYTES) {
        errors.push(format!("spec: a tenant's may have at most {} KiB", MOST_BYTES >> 10));
    }
    if original.is_marked(labels::MANUAL) {
        errors.push(format!("{}: a tenant cannot run ark-run by hand; remove it", labels::MANUAL));
    }
    owner.mark(&mut copy);
    let generation = original.meta().generation.unwrap_or_default().to_string();
    let uid = original.uid().unwrap_or_default();
    copy.annotations_mut().extend(labels::map([(labels::COPY_OF, &uid), (labels::COPY_OF_GENERATION, &generation)]));
    if let Some(timeout) = labels::get(original.annotations(), labels::POD_VOLUME_TIMEOUT) {
        copy.annotations_mut().insert(labels::POD_VOLUME_TIMEOUT.to_owned(), timeout.to_owned());
    }
    if errors.is_empty() { Ok(copy) } else { Err(errors) }
}

/// Whether the copy's spec has to be made again. A Schedule's also follows its Tenant's limits.
pub(super) fn is_outdated<K: Copied>(copy: &K, original: &K) -> bool {
    let generation = original.meta().generation.unwrap_or_default().to_string();
    let is_edited = copy.annotation(labels::COPY_OF_GENERATION).is_some_and(|made_from| made_from != generation);
    K::KIND == Kind::Schedule || (is_edited && copy.stage() == Stage::Waiting)
}

pub(super) fn update<K: Copied>(copy: &mut K, mut new: K) {
    copy.annotations_mut().remove(labels::REFUSED);
    copy.labels_mut().append(new.labels_mut());
    copy.annotations_mut().append(new.annotations_mut());
    copy.take_spec(new);
}

/// The tenant's object for a copy that Ark has made itself.
pub(super) fn original_of<K: Copied>(copy: &K, name: &str) -> K {
    let mut original = K::blank(name);
    *original.labels_mut() = confine::users_labels(copy.labels());
    if copy.is_marked(labels::KEPT_BY_TENANT) && copy.is_marked(labels::KEEP) {
        original.labels_mut().insert(labels::KEEP.to_owned(), "true".to_owned());
    }
    Owner::of(copy).iter().for_each(|owner| original.show_spec(copy, owner));
    original
}

pub(super) fn show_metadata<K: Copied>(original: &mut K, copy: &K, owner: &Owner) {
    if K::KIND == Kind::Schedule {
        return;
    }
    for key in [labels::SCHEDULE_NAME, labels::STORAGE_LOCATION, labels::SAFETY_BACKUP_OF, labels::GC_FAILURE] {
        let value = copy.label(key).map(|it| if key == labels::SCHEDULE_NAME { owner.short_name(it) } else { it });
        set(original.labels_mut(), key, value);
    }
    for key in [labels::RETAINED, labels::AD_HOC] {
        set(original.annotations_mut(), key, copy.annotation(key));
    }
}

fn set(map: &mut std::collections::BTreeMap<String, String>, key: &str, value: Option<&str>) {
    match value {
        Some(value) => map.insert(key.to_owned(), value.to_owned()),
        None => map.remove(key),
    };
}

/// The methods that are alike in every kind, or in every kind of run.
macro_rules! alike {
    () => {
        fn blank(name: &str) -> Self {
            Self::new(name, Default::default())
        }

        fn has_status(&self) -> bool {
            self.status.is_some()
        }
    };
    (runs) => {
        alike!();

        fn take_spec(&mut self, other: Self) {
            self.spec = other.spec;
        }

        fn refuse(&mut self, errors: &[String]) {
            self.run_status_mut().reject(errors);
        }
    };
    (requests) => {
        alike!();

        fn stage(&self) -> Stage {
            let is_over = self.status.as_ref().is_some_and(|status| status.phase == RequestPhase::Processed);
            if is_over { Stage::Over } else { Stage::Running }
        }

        fn take_spec(&mut self, other: Self) {
            self.spec = other.spec;
        }

        fn show_status(&mut self, copy: &Self, _: &Owner) {
            self.status.clone_from(&copy.status);
        }

        fn refuse(&mut self, errors: &[String]) {
            self.status.get_or_insert_default().finish(Some(errors.join("; ")));
        }
    };
}

fn stage_of_run(run: &impl RunObject) -> Stage {
    match run.phase() {
        Phase::New => Stage::Waiting,
        Phase::InProgress => Stage::Running,
        _ => Stage::Over,
    }
}

/// The original has a status from now on, which tells it from one that is yet to get a copy.
fn show_run_status<K: RunObject>(original: &mut K, copy: &K) {
    original.take_status_from(copy);
    original.run_status_mut().phase.get_or_insert_default();
}

impl Copied for Backup {
    alike!(runs);

    fn stage(&self) -> Stage {
        match self.phase() {
            Phase::Completed | Phase::PartiallyFailed | Phase::Deleting | Phase::Missing => Stage::Stored,
            _ if self.is_marked(labels::SYNCED) => Stage::Stored,
            _ => stage_of_run(self),
        }
    }

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        let mut errors = rules.backup(&mut copy.spec);
        errors.extend(rules.keep(self));
        if let Some(schedule) = self.label(labels::SCHEDULE_NAME).filter(|name| !name.is_empty()) {
            let label = labels::value(&rules.owner.full_name(schedule));
            copy.labels_mut().insert(labels::SCHEDULE_NAME.to_owned(), label);
        }
        errors
    }

    fn pass_on(&mut self, copy: &mut Self, rules: Option<&Rules>) {
        copy.spec.cancel |= self.spec.cancel;
        let Some(rules) = rules else { return };
        // Passed on a second time, it would undo a later request of the admin's.
        if let Some(token) =
            self.annotation(labels::VERIFY).filter(|it| copy.annotation(labels::COPY_OF_VERIFY) != Some(it))
        {
            copy.annotations_mut().extend(labels::map([(labels::VERIFY, token), (labels::COPY_OF_VERIFY, token)]));
        }
        let keep = match (self.is_marked(labels::KEEP), copy.is_marked(labels::KEEP)) {
            (true, false) if rules.keep(self).is_some() => {
                self.labels_mut().remove(labels::KEEP);
                self.annotations_mut().remove(labels::KEEP);
                return;
            }
            (true, false) => Some("true"),
            (false, _) if copy.is_marked(labels::KEPT_BY_TENANT) => None,
            _ => return,
        };
        set(copy.labels_mut(), labels::KEEP, keep);
        set(copy.labels_mut(), labels::KEPT_BY_TENANT, keep);
    }

    fn show_spec(&mut self, copy: &Self, _: &Owner) {
        self.spec = api::BackupSpec { cancel: self.spec.cancel, ..copy.spec.clone() };
        self.spec.metadata.labels = confine::users_labels(&copy.spec.metadata.labels);
    }

    fn show_status(&mut self, copy: &Self, owner: &Owner) {
        show_run_status(self, copy);
        if let Some(test) = self.status.as_mut().and_then(|status| status.test.as_mut()) {
            test.name = owner.short_name(&test.name).to_owned();
        }
    }
}

impl Copied for Restore {
    alike!(runs);

    fn stage(&self) -> Stage {
        stage_of_run(self)
    }

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        rules.restore(&mut copy.spec)
    }

    fn pass_on(&mut self, copy: &mut Self, _: Option<&Rules>) {
        copy.spec.cancel |= self.spec.cancel;
    }

    fn show_spec(&mut self, copy: &Self, owner: &Owner) {
        let [backup_name, schedule_name] =
            [&copy.spec.backup_name, &copy.spec.schedule_name].map(|name| owner.short_name(name).to_owned());
        if !backup_name.is_empty() {
            self.labels_mut().insert(labels::BACKUP_NAME.to_owned(), labels::value(&backup_name));
        }
        self.spec = api::RestoreSpec { backup_name, schedule_name, cancel: self.spec.cancel, ..copy.spec.clone() };
    }

    fn show_status(&mut self, copy: &Self, owner: &Owner) {
        show_run_status(self, copy);
        if let Some(rollback) = self.status.as_mut().and_then(|status| status.rollback.as_mut()) {
            rollback.safety_backup = owner.short_name(&rollback.safety_backup).to_owned();
        }
    }
}

impl Copied for RestoreTest {
    alike!(runs);

    fn stage(&self) -> Stage {
        stage_of_run(self)
    }

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        let mut errors = rules.test(&mut copy.spec.options, &mut copy.spec.job);
        errors.extend(rules.reference("backupName", &mut copy.spec.backup_name));
        errors
    }

    fn pass_on(&mut self, copy: &mut Self, _: Option<&Rules>) {
        copy.spec.cancel |= self.spec.cancel;
    }

    fn show_spec(&mut self, copy: &Self, owner: &Owner) {
        let backup_name = owner.short_name(&copy.spec.backup_name).to_owned();
        self.labels_mut().insert(labels::BACKUP_NAME.to_owned(), labels::value(&backup_name));
        self.spec = api::RestoreTestSpec { backup_name, cancel: self.spec.cancel, ..copy.spec.clone() };
    }

    fn show_status(&mut self, copy: &Self, owner: &Owner) {
        show_run_status(self, copy);
        if let Some(result) = self.status.as_mut().and_then(|status| status.result.as_mut()) {
            result.name = owner.short_name(&result.name).to_owned();
        }
    }
}

impl Copied for Schedule {
    alike!();

    fn stage(&self) -> Stage {
        Stage::Waiting
    }

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        let mut errors = rules.schedule(&self.name_any(), &mut copy.spec);
        errors.extend(rules.keep(self));
        let inherited = &mut copy.spec.template.metadata.labels;
        if inherited.is_empty() {
            *inherited = confine::users_labels(self.labels());
            // With these, Argo CD would take each Backup for its own, and prune it.
            inherited.retain(|key, _| !["app.kubernetes.io/instance", "argocd.argoproj.io/instance"].contains(&&**key));
        }
        if self.is_marked(labels::KEEP) {
            inherited.extend(labels::map([(labels::KEEP, "true"), (labels::KEPT_BY_TENANT, "true")]));
        }
        errors
    }

    /// A skip that was passed on is the copy's to set back.
    fn take_spec(&mut self, other: Self) {
        let skip_immediately = other.spec.skip_immediately.max(self.spec.skip_immediately);
        self.spec = api::ScheduleSpec { skip_immediately, ..other.spec };
    }

    fn pass_on(&mut self, _: &mut Self, _: Option<&Rules>) {
        self.spec.skip_immediately = self.spec.skip_immediately.and(Some(false));
    }

    fn show_status(&mut self, copy: &Self, _: &Owner) {
        self.status.clone_from(&copy.status);
    }

    fn refuse(&mut self, errors: &[String]) {
        let status = self.status.get_or_insert_default();
        (status.phase, status.next_backup) = (SchedulePhase::FailedValidation, None);
        status.validation_errors = errors.iter().take(20).map(|error| api::clip(error, 320)).collect();
        api::set_condition(&mut status.conditions, READY, false, "FailedValidation", &errors.join("; "));
    }

    fn say_not_enabled(&mut self, message: &str) {
        // Each installation's server says this, and one without a location may already have it in force.
        let is_unseen = self.status.as_ref().is_none_or(|status| status.phase == SchedulePhase::New);
        if is_unseen {
            let status = self.status.get_or_insert_default();
            api::set_condition(&mut status.conditions, READY, false, "NotEnabled", message);
        }
    }
}

impl Copied for DeleteBackupRequest {
    alike!(requests);

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        let backup = rules.reference("backupName", &mut copy.spec.backup_name);
        backup.into_iter().chain(rules.reference("restoreName", &mut copy.spec.restore_name)).collect()
    }
}

impl Copied for DownloadRequest {
    alike!(requests);

    const MOST_OPEN: usize = 10;

    /// Its Job serves until the request is deleted.
    fn is_open(&self) -> bool {
        self.status.as_ref().is_none_or(|status| status.errors.is_empty())
    }

    fn confine(&self, copy: &mut Self, rules: &Rules) -> Vec<String> {
        copy.spec = self.spec.clone();
        rules.download(&mut copy.spec)
    }
}
