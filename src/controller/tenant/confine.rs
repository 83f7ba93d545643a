//! Confines a tenant's specs to its namespace and limits. Each check names the field that reaches further.
//!
//! The API server enforces the boundary, since the run has only the tenant's rights. These checks say so early, and
//! cover what Ark does with its own: locations, Jobs and how long data is kept.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;

use crate::api::{
    self, BackupSpec, ConfigMapReference, DownloadRequestSpec, Duration, HookScope, JobOptions, RestoreSpec,
    ScheduleSpec, Tenant, TenantLimits, TestOptions, labels,
};
use crate::controller::cron::Timetable;
use crate::controller::metadata::Metadata;
use crate::filter::validate_name;
use crate::maintenance::download_target::LOCATION;
use crate::restore::plan::resource_names::parse_key;
use crate::tenant::Owner;
use crate::volume::parse_amount;

const HOUR: u64 = 3600;
const LONGEST_KEEP: Duration = Duration::from_secs(24 * HOUR);

pub(crate) struct Rules {
    pub owner: Owner,
    pub tenant: Tenant,
    /// The server's.
    pub job_timeout: Duration,
}

/// Labels by which Ark, or the programs before it, say what a backup is.
fn is_reserved(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    key == "ark-schedule" || domain.ends_with(api::GROUP) || domain.ends_with("velero.io")
}

pub(super) fn users_labels(all: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    all.iter().filter(|(key, _)| !is_reserved(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

fn admins_only<const N: usize>(fields: [(&str, bool); N]) -> Vec<String> {
    let set = fields.into_iter().filter(|(_, is_set)| *is_set);
    set.map(|(field, _)| format!("{field} is for admins only; remove it")).collect()
}

fn within(field: &str, errors: Vec<String>) -> impl Iterator<Item = String> {
    errors.into_iter().map(move |error| format!("{field}: {error}"))
}

impl Rules {
    fn limits(&self) -> &TenantLimits {
        &self.tenant.spec.limits
    }

    fn longest_ttl(&self) -> Option<Duration> {
        self.limits().longest_ttl()
    }

    pub fn backup(&self, spec: &mut BackupSpec) -> Vec<String> {
        let mut errors = admins_only([
            ("includeClusterResources", spec.include_cluster_resources == Some(true)),
            ("includedClusterScopedResources", !spec.included_cluster_scoped_resources.is_empty()),
            ("volumeSnapshotLocations", !spec.volume_snapshot_locations.is_empty()),
        ]);
        errors.extend(self.only_own_namespace(&mut spec.included_namespaces));
        errors.extend(self.hooks(spec.hooks.resources.iter().map(|set| &set.scope)));
        let ordered = spec.ordered_resources.values().flat_map(|list| list.split(','));
        errors.extend(
            self.own("orderedResources", ordered.map(|entry| entry.trim().split_once('/').map_or("", |it| it.0))),
        );
        errors.extend(self.config_map("resourcePolicy", spec.resource_policy.as_ref()));
        let location = &self.tenant.spec.storage_location;
        if !spec.storage_location.is_empty() && spec.storage_location != *location {
            errors.push(format!("storageLocation: {:?} is not this tenant's; remove it", spec.storage_location));
        }
        spec.storage_location.clone_from(location);
        if let Some(limit) = self.longest_ttl().filter(|limit| spec.ttl > Some(*limit)) {
            errors.push(format!("ttl: this tenant's limit is {limit}"));
        }
        let reserved = spec.metadata.labels.keys().filter(|key| is_reserved(key));
        errors.extend(reserved.map(|key| format!("metadata.labels: {key} is Ark's own; remove it")));
        errors.extend(self.job(&mut spec.job));
        errors
    }

    /// Why an object may not have the label that it has.
    pub fn keep(&self, object: &impl Metadata) -> Option<String> {
        let limit = self.longest_ttl().filter(|_| object.is_marked(labels::KEEP))?;
        Some(format!("{}: this tenant keeps a backup for at most {limit}; remove the label", labels::KEEP))
    }

    pub fn restore(&self, spec: &mut RestoreSpec) -> Vec<String> {
        let mut errors = admins_only([
            ("includeClusterResources", spec.include_cluster_resources == Some(true)),
            ("namespaceMapping", !spec.namespace_mapping.is_empty()),
            ("allowUnsigned", spec.allow_unsigned),
        ]);
        errors.extend(self.only_own_namespace(&mut spec.included_namespaces));
        errors.extend(self.hooks(spec.hooks.resources.iter().map(|set| &set.scope)));
        for (field, entries) in [("overwriteClaims", &spec.overwrite_claims), ("files", &spec.files)] {
            errors.extend(self.own(field, entries.iter().filter_map(|entry| Some(entry.split_once('/')?.0))));
        }
        let items: Vec<_> = spec.included_items.iter().filter_map(|item| parse_key(item).ok()).collect();
        errors.extend(self.own("includedItems", items.iter().map(|key| key.namespace.as_str())));
        errors.extend(self.config_map("resourceModifier", spec.resource_modifier.as_ref()));
        errors.extend(self.job(&mut spec.job));
        errors.extend(self.reference("backupName", &mut spec.backup_name));
        errors.extend(self.reference("scheduleName", &mut spec.schedule_name));
        errors
    }

    /// A test's pods run outside the tenant's namespace, so it may loosen nothing about them.
    pub fn test(&self, options: &mut TestOptions, job: &mut JobOptions) -> Vec<String> {
        let mut errors = admins_only([
            ("additionalResources", !options.additional_resources.is_empty()),
            ("priorityClassName", !options.priority_class_name.is_empty()),
            ("allowNetwork", options.allow_network),
        ]);
        errors.extend(self.only_own_namespace(&mut options.included_namespaces));
        let named = options.checks.iter().map(|check| check.namespace.as_str()).filter(|name| !name.is_empty());
        errors.extend(self.own("checks", named));
        errors.extend(self.config_map("resourceModifier", options.resource_modifier.as_ref()));
        if options.keep > Some(LONGEST_KEEP) {
            errors.push(format!("keep: a tenant's limit is {LONGEST_KEEP}"));
        }
        errors.extend(self.job(job));
        errors
    }

    pub fn schedule(&self, name: &str, spec: &mut ScheduleSpec) -> Vec<String> {
        let mut errors =
            admins_only([("useOwnerReferencesInBackup", spec.use_owner_references_in_backup == Some(true))]);
        // The short name has to be read back from the label on its backups.
        let full_name = self.owner.full_name(name);
        if labels::value(&full_name) != full_name {
            let most = 62usize.saturating_sub(self.owner.namespace.len());
            errors.push(format!("metadata.name: a Schedule in this namespace has at most {most} characters"));
        }
        errors.extend(within("template", self.backup(&mut spec.template)));
        let shortest = self.limits().schedule_interval.unwrap_or_default();
        if let Some(test) = &mut spec.restore_test {
            errors.extend(within("restoreTest", self.test(&mut test.options, &mut test.job)));
            if test.every.is_some_and(|every| every < shortest) {
                errors.push(format!("restoreTest.every: this tenant's shortest interval is {shortest}"));
            }
        }
        if shortest.get().is_zero() && self.longest_ttl().is_none() {
            return errors;
        }
        // A wrong cron line is reported on the copy.
        let Ok(timetable) = Timetable::parse(&spec.schedule, Some(&spec.time_zone)) else { return errors };
        let gaps: Vec<_> = timetable.usual_gaps().map(|gap| gap.unsigned_abs()).collect();
        if gaps.iter().any(|gap| *gap < shortest.get()) {
            errors.push(format!("schedule: this tenant's shortest interval is {shortest}"));
        }
        if let Some((rules, limit)) = spec.retention.as_ref().zip(self.longest_ttl()) {
            let gap = gaps.into_iter().max().unwrap_or_default().as_secs();
            if Duration::from_secs(reach(rules, gap)) > limit {
                errors.push(format!("retention: it would keep backups for longer than this tenant's limit, {limit}"));
            }
        }
        errors
    }

    pub fn download(&self, spec: &mut DownloadRequestSpec) -> Vec<String> {
        spec.serve = true;
        let mut errors = admins_only([("target.kind: BackupStorageLocation", spec.target.kind == LOCATION)]);
        errors.extend(self.reference("target.name", &mut spec.target.name));
        errors
    }

    /// Turns the name of another of the tenant's objects into that of its copy.
    pub fn reference(&self, field: &str, name: &mut String) -> Option<String> {
        *name = self.owner.full_name(name);
        (!name.is_empty() && validate_name(name).is_some()).then(|| format!("{field} is not a valid name"))
    }

    /// The first of `namespaces` that is another's. An empty one stands for a cluster-scoped object.
    fn own<'a>(&self, field: &str, mut namespaces: impl Iterator<Item = &'a str>) -> Option<String> {
        let (own, other) = (&self.owner.namespace, namespaces.find(|name| *name != self.owner.namespace)?);
        let what = if other.is_empty() { "a cluster-scoped object".to_owned() } else { format!("namespace {other:?}") };
        Some(format!("{field}: {what} is outside this tenant; name only {own}"))
    }

    fn only_own_namespace(&self, included: &mut Vec<String>) -> Option<String> {
        let given = std::mem::replace(included, vec![self.owner.namespace.clone()]);
        self.own("includedNamespaces", given.iter().map(String::as_str))
    }

    fn hooks<'a>(&self, scopes: impl Iterator<Item = &'a HookScope>) -> Option<String> {
        self.own("hooks.includedNamespaces", scopes.flat_map(|scope| &scope.included_namespaces).map(String::as_str))
    }

    fn config_map(&self, field: &str, reference: Option<&ConfigMapReference>) -> Option<String> {
        let (name, own) = (&reference?.name, &self.owner.namespace);
        validate_name(name).map(|_| format!("{field}: {name:?} is not the name of a ConfigMap in namespace {own}"))
    }

    fn job(&self, job: &mut JobOptions) -> Vec<String> {
        let mut errors = admins_only([
            ("job.nodeSelector", !job.node_selector.is_empty()),
            ("job.tolerations", !job.tolerations.is_empty()),
            ("job.priorityClassName", !job.priority_class_name.is_empty()),
            ("job.resources.claims", job.resources.as_ref().is_some_and(|resources| resources.claims.is_some())),
        ]);
        if job.timeout > Some(self.job_timeout) {
            errors.push(format!("job.timeout: a tenant's limit is the server's, {}", self.job_timeout));
        }
        let most = &self.limits().job_resources;
        let asked = job.resources.iter().flat_map(|it| it.limits.iter().chain(&it.requests).flatten());
        for (name, amount) in asked {
            // A limit of zero is no limit.
            let is_within =
                |limit: &str| parse_amount(&amount.0).is_some_and(|it| it > 0.0 && Some(it) <= parse_amount(limit));
            match most.get(name) {
                Some(limit) if is_within(&limit.0) => {}
                Some(limit) => errors.push(format!("job.resources: this tenant's limit of {name} is {}", limit.0)),
                None => errors.push(format!("job.resources: this tenant may not set {name}; remove it")),
            }
        }
        if !most.is_empty() {
            let ResourceRequirements { limits, .. } = job.resources.get_or_insert_default();
            let own = limits.replace(most.clone()).unwrap_or_default();
            limits.get_or_insert_default().extend(own);
        }
        errors
    }
}

/// How many seconds back the rules keep backups that are taken `gap` seconds apart.
fn reach(rules: &api::Retention, gap: u64) -> u64 {
    let hours = [
        (rules.keep_last, 0),
        (rules.keep_hourly, 1),
        (rules.keep_daily, 24),
        (rules.keep_weekly, 7 * 24),
        (rules.keep_monthly, 30 * 24),
        (rules.keep_yearly, 365 * 24),
    ];
    hours.into_iter().map(|(count, hours)| gap.max(hours * HOUR).saturating_mul(count.into())).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn rules() -> Rules {
        let limits = json!({"ttl": "168h", "scheduleInterval": "24h", "jobResources": {"memory": "1Gi"}});
        Rules {
            owner: Owner { namespace: "shop".to_owned(), uid: "1".to_owned() },
            tenant: Tenant::new("shop", from_value(json!({"storageLocation": "teams", "limits": limits})).unwrap()),
            job_timeout: Duration::from_secs(4 * HOUR),
        }
    }

    #[track_caller]
    fn assert_named<T: serde::de::DeserializeOwned>(cases: Value, confine: impl Fn(&mut T) -> Vec<String>) {
        for (field, spec) in cases.as_object().unwrap() {
            let errors = confine(&mut from_value(spec.clone()).unwrap());
            assert!(matches!(&errors[..], [only] if only.starts_with(field.trim())), "{field}: {errors:?}");
        }
    }

    #[test]
    fn a_backup_gets_the_tenants_namespace_location_and_limits() {
        let mut spec = BackupSpec::default();
        assert_eq!(rules().backup(&mut spec), [""; 0]);
        let job = json!({"resources": {"limits": {"memory": "1Gi"}}});
        let confined = json!({"includedNamespaces": ["shop"], "storageLocation": "teams", "job": job});
        assert_eq!(json!(spec), confined);
        assert_eq!(rules().backup(&mut spec), [""; 0], "what a tenant reads back may be applied again");
        assert_eq!(json!(spec), confined);
    }

    #[test]
    fn what_reaches_further_is_refused_by_name() {
        let backups = json!({
            "includedNamespaces": {"includedNamespaces": ["shop", "mail"]},
            "includedNamespaces ": {"includedNamespaces": ["sho*"]},
            "includeClusterResources": {"includeClusterResources": true},
            "includedClusterScopedResources": {"includedClusterScopedResources": ["*"]},
            "orderedResources": {"orderedResources": {"pods": "shop/a, mail/b"}},
            "hooks": {"hooks": {"resources": [{"includedNamespaces": ["mail"]}]}},
            "resourcePolicy": {"resourcePolicy": {"kind": "configmap", "name": "../mail/policy"}},
            "storageLocation": {"storageLocation": "default"},
            "ttl": {"ttl": "169h"},
            "metadata.labels": {"metadata": {"labels": {"ark.heptio.com/tenant": "mail"}}},
            "metadata.labels ": {"metadata": {"labels": {"velero.io/schedule-name": "nightly"}}},
            "job.nodeSelector": {"job": {"nodeSelector": {"a": "b"}}},
            "job.timeout": {"job": {"timeout": "5h"}},
            "job.resources": {"job": {"resources": {"requests": {"memory": "2Gi"}}}},
            "job.resources ": {"job": {"resources": {"limits": {"memory": "0"}}}},
            "job.resources  ": {"job": {"resources": {"limits": {"nvidia.com/gpu": "1"}}}},
        });
        assert_named(backups, |spec| rules().backup(spec));
        let restores = json!({
            "namespaceMapping": {"namespaceMapping": {"shop": "mail"}},
            "allowUnsigned": {"allowUnsigned": true},
            "backupName": {"backupName": "../mail.daily"},
            "files": {"files": ["mail/data:a"]},
            "overwriteClaims": {"overwriteClaims": ["mail/data"]},
            "includedItems": {"includedItems": ["persistentvolumes/a"]},
        });
        assert_named(restores, |spec| rules().restore(spec));
        let schedules = json!({
            "schedule": {"schedule": "0 3,4 * * *"},
            "retention": {"schedule": "@daily", "retention": {"keepLast": 8}},
            "retention ": {"schedule": "@daily", "retention": {"keepMonthly": 1}},
            "template: ttl": {"schedule": "@daily", "template": {"ttl": "720h"}},
            "restoreTest: allowNetwork": {"schedule": "@daily", "restoreTest": {"allowNetwork": true}},
            "restoreTest.every": {"schedule": "@daily", "restoreTest": {"every": "1h"}},
        });
        assert_named(schedules, |spec| rules().schedule("nightly", spec));
    }

    #[test]
    fn a_nightly_schedule_fits_a_daily_limit_also_when_the_clocks_change() {
        let spec = json!({"schedule": "0 5 * * *", "timeZone": "Europe/Berlin", "retention": {"keepDaily": 7}});
        assert_eq!(rules().schedule("nightly", &mut from_value(spec).unwrap()), [""; 0]);
    }
}
