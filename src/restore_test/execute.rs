//! The work of a RestoreTest that has started, up to its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use tokio::time::Instant;

use super::scratch::{COPY_OF, Scratch};
use super::{checks, cleanup, isolation, ready, spec, tenant};
use crate::api::{
    self, Backup, Enforcement, LeftOut, Phase, RestoreTest, RestoreTestStatus, RunStatus, TestOptions, TestResult,
    Verdict, labels,
};
use crate::archive::{ItemKey, Reader};
use crate::cluster::ListOptions;
use crate::filter::{NameFilter, is_glob};
use crate::json;
use crate::kinds::{NAMESPACES, pod_spec};
use crate::restore::Rehearsal;
use crate::restore::sandbox::{Classes, Sandbox, Start, Tally};
use crate::run::Run;
use crate::store::Damage;
use crate::threads::{blocking, lock};

/// How many groups of left-out objects, and how many checks, a status holds.
const LISTED: usize = 100;
/// With these, a copy on OpenShift gets the users that own its original's files.
const OPENSHIFT_IDS: &str = "openshift.io/sa.scc.";

/// The namespaces in a backup.
#[derive(Default)]
struct Survey {
    /// Those to test, each with the annotations that its copy needs.
    chosen: BTreeMap<String, BTreeMap<String, String>>,
    /// Those of the cluster itself and of Ark, which are tested only if they are named.
    system: Vec<String>,
    /// Whether the filters leave out others.
    is_narrowed: bool,
    has_workloads: bool,
}

/// Fills in `status`, but for its run's part. An error means that there is no verdict.
pub(super) async fn test(
    run: &Run,
    test: &RestoreTest,
    mut rehearsal: Rehearsal,
    scratch: &Scratch,
    status: &mut RestoreTestStatus,
) -> Result<()> {
    let mut restore = spec::restore_of(test);
    rehearsal.check_signature(run, &restore).await?;
    let (options, dry_run, stored) = (&test.spec.options, test.spec.dry_run, rehearsal.source().stored.clone());
    let began = Instant::now();
    let archive = match run.until_cancelled(Box::pin(stored.fetch(run.report.scratch(), false))).await {
        Err(error) if error.is::<Damage>() && !dry_run => {
            run.report.error(error);
            status.result = Some(conclude(run, TestResult::default(), &[]));
            return Ok(());
        }
        fetched => fetched?,
    };
    let download = began.elapsed();
    let survey = blocking({
        let (archive, options, own) = (archive.clone(), options.clone(), run.namespace.clone());
        move || Survey::of(&archive, &options, &own)
    })
    .await?;
    let classes = read_classes(run, options).await?;
    status.namespaces = survey.chosen.keys().map(|source| (source.clone(), scratch.name_for(source))).collect();
    let namespaces: BTreeSet<_> = status.namespaces.values().cloned().collect();

    let mut gaps = Vec::new();
    if !dry_run {
        run.until_cancelled(create_namespaces(run, scratch, &survey, &stored.backup)).await?;
    }
    let mut start = match () {
        () if options.allow_network => Start::AtOnce,
        () if dry_run => Start::Gated(isolation::gate(run, String::new())),
        () if !survey.has_workloads && options.additional_resources.is_empty() => Start::Never,
        () => Box::pin(probe(run, scratch, &namespaces, status, &mut gaps)).await?,
    };
    if let Start::Gated(gate) = &mut start {
        gate.is_user_assigned = survey.chosen.values().any(|annotations| !annotations.is_empty());
    }
    let (may_start, tally) = (!matches!(start, Start::Never), Arc::<Mutex<Tally>>::default());
    let is_held_back = !gaps.is_empty();
    let probed = (status.network_policy == Enforcement::Enforced).then_some(scratch.stem.as_str());
    let sandbox = Sandbox {
        namespaces: namespaces.clone(),
        additional: options.additional_resources.clone(),
        start,
        classes,
        priority_class: options.priority_class_name.clone(),
        tally: tally.clone(),
    };
    restore.spec.included_namespaces = status.namespaces.keys().cloned().collect();
    restore.spec.namespace_mapping = status.namespaces.clone();

    // A real recovery would download the archive too, but would not probe.
    let (began, warnings) = (Instant::now(), summary(run).warnings);
    let seconds = |until: Instant| rounded_up(download + until.duration_since(began));
    let restoring = Box::pin(rehearsal.restore(run, &restore, archive, sandbox));
    let restored = isolation::while_target_runs(run, probed, restoring).await;
    let mut result = TestResult { restore_seconds: seconds(Instant::now()), ..TestResult::default() };
    let tally = std::mem::take(&mut *lock(&tally));
    gaps.extend(gaps_of(&tally, is_held_back, &survey, options, &stored.backup));
    // Such as that a dump was not loaded, or that no pod had a snapshot turned into a volume.
    gaps.extend((summary(run).warnings > warnings).then(|| "the restore gave warnings".to_owned()));
    (status.restored, status.left_out) = (tally.restored, left_out(tally.left_out.into_values(), &survey));
    restored?;
    if dry_run {
        return Ok(());
    }

    result.filter_hash = spec::filter_hash(options);
    result.started_workloads = may_start && status.restored.keys().any(|resource| pod_spec(resource).is_some());
    let limit = api::Duration::or_default(options.ready_timeout, run.settings.resource_timeout);
    let is_whole = summary(run).errors == 0;
    let waited = if is_whole && !is_held_back {
        isolation::while_target_runs(run, probed, Box::pin(ready::wait(run, &namespaces, limit))).await?
    } else {
        None
    };
    if let Some(ready) = waited {
        result.recovery_seconds = Some(seconds(ready.since));
        result.started_workloads &= !ready.pods.is_empty();
        status.checks = checks::run_all(run, &options.checks, &ready.pods, &status.namespaces).await;
        result.checks_passed = status.checks.iter().filter(|check| check.passed == Some(true)).count() as u64;
        status.checks.sort_by_key(|check| check.passed);
        status.checks.truncate(LISTED);
    }
    // From here on, deleting the namespaces by hand is enough.
    if let Err(error) = cleanup::release_disks(&run.ark, scratch).await {
        run.report.warn(error);
    }
    status.result = Some(conclude(run, result, &gaps));
    // That is no fault of the backup's, so it comes after the verdict.
    if is_held_back && !options.checks.is_empty() {
        run.report.error("the checks were not run, since no workload was started");
    }
    Ok(())
}

fn rounded_up(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

fn summary(run: &Run) -> RunStatus {
    let mut status = RunStatus::default();
    run.report.summarise(&mut status);
    status
}

/// Any error so far fails the backup. `gaps` say what was not tested.
fn conclude(run: &Run, result: TestResult, gaps: &[String]) -> TestResult {
    let RunStatus { errors, problems, .. } = summary(run);
    let first = problems.first().map_or("", |problem| problem.trim_start_matches("error: "));
    let (verdict, message) = match errors {
        0 if gaps.is_empty() => (Verdict::Passed, String::new()),
        0 => (Verdict::PartlyPassed, api::clip(&gaps.join("; "), 1024)),
        1 => (Verdict::Failed, first.to_owned()),
        _ => (Verdict::Failed, format!("{first} (and {} more)", errors - 1)),
    };
    TestResult { name: run.name.clone(), verdict, message, completion_timestamp: Some(api::now()), ..result }
}

fn gaps_of(tally: &Tally, is_held_back: bool, survey: &Survey, options: &TestOptions, backup: &Backup) -> Vec<String> {
    let claims = backup.status.as_ref().map(|status| &status.claims);
    // Pods count too: not all have a controller, and the files of their own volumes come back only with them.
    let drops_types = !options.excluded_resources.is_empty();
    let gaps = [
        (tally.untested_workloads > 0 && !is_held_back, "some workloads were left out"),
        (!tally.untested_pvcs.is_empty(), "some PVCs were left out"),
        (claims.is_some_and(|claims| claims.with_data < claims.total), "the backup holds PVCs without their data"),
        (backup.phase() != Phase::Completed, "the backup is PartiallyFailed"),
        (
            survey.is_narrowed || drops_types || options.label_selector.is_some(),
            "the test's filters leave part of it out",
        ),
    ];
    gaps.into_iter().filter(|(holds, _)| *holds).map(|(_, gap)| gap.to_owned()).collect()
}

fn left_out(groups: impl Iterator<Item = LeftOut>, survey: &Survey) -> Vec<LeftOut> {
    let system = (!survey.system.is_empty()).then(|| LeftOut {
        resource: NAMESPACES.to_owned(),
        reason: "it is the cluster's or Ark's own, and was not named".to_owned(),
        count: survey.system.len() as u64,
        names: survey.system.iter().take(5).cloned().collect(),
    });
    system.into_iter().chain(groups).take(LISTED).collect()
}

async fn create_namespaces(run: &Run, scratch: &Scratch, survey: &Survey, backup: &Backup) -> Result<()> {
    if let Err(error) = cleanup::remove_expired(&run.ark, &run.report).await {
        run.report.warn(error.context("the namespaces of an earlier test are left behind"));
    }
    let (pod_security, placement) = match &run.tenant {
        Some(tenancy) => Box::pin(tenant::restrictions(run, tenancy)).await?,
        None => Default::default(),
    };
    for (source, annotations) in &survey.chosen {
        let (name, mut annotations) = (scratch.name_for(source), annotations.clone());
        annotations.extend(labels::map([(COPY_OF, source), (labels::BACKUP_NAME, &backup.name_any())]));
        annotations.extend(placement.clone());
        scratch.create(&name, pod_security.clone(), annotations, &run.settings).await?;
        isolation::cut_off(run, &name).await?;
        if let Some(tenancy) = &run.tenant {
            Box::pin(tenant::admit(run, tenancy, &name)).await?;
        }
    }
    Ok(())
}

/// Adds to `gaps` if no workload may start.
async fn probe(
    run: &Run,
    scratch: &Scratch,
    namespaces: &BTreeSet<String>,
    status: &mut RestoreTestStatus,
    gaps: &mut Vec<String>,
) -> Result<Start> {
    let waiting = run.progress.waiting_for("the probe".to_owned());
    waiting.because(Some("it shows whether the cluster enforces NetworkPolicies"));
    let why = match run.until_cancelled(isolation::probe(run, scratch, namespaces)).await {
        Ok(Some(gate)) => {
            status.network_policy = Enforcement::Enforced;
            return Ok(Start::Gated(gate));
        }
        Ok(None) => {
            status.network_policy = Enforcement::NotEnforced;
            "the cluster does not enforce NetworkPolicies".to_owned()
        }
        Err(error) if run.cancel.is_cancelled() => return Err(error),
        Err(error) => format!("the test's isolation is not proven ({error:#})"),
    };
    let gap = format!("no workload was started, since {why}");
    run.report.warn(format!("{gap}; --allow-network starts them anyway, and they can then reach production"));
    gaps.push(gap);
    Ok(Start::Never)
}

/// Also checks the classes that the test names, since a mistake in those is no fault of the backup's.
async fn read_classes(run: &Run, options: &TestOptions) -> Result<Classes> {
    let (chosen, priority) = (&options.storage_class_name, &options.priority_class_name);
    let classes = run.ark.api_all::<StorageClass>().list("").await?;
    ensure!(
        chosen.is_empty() || classes.iter().any(|class| class.name_any() == *chosen),
        "there is no storage class {chosen}; `kubectl get storageclasses` lists them"
    );
    ensure!(
        priority.is_empty() || run.ark.api_all::<PriorityClass>().get(priority).await?.is_some(),
        "there is no priority class {priority}; `kubectl get priorityclasses` lists them"
    );
    let class_if_free = |pv: PersistentVolume| pv.spec.filter(|spec| spec.claim_ref.is_none())?.storage_class_name;
    let available = run.ark.api_all::<PersistentVolume>().list_map(ListOptions::default(), class_if_free).await?;
    Ok(Classes::new(&classes, &available.into_iter().collect(), chosen))
}

impl Survey {
    /// Blocks while it reads the archive. `own` is Ark's namespace.
    fn of(archive: &Reader, options: &TestOptions, own: &str) -> Result<Self> {
        let mut has_workloads = BTreeMap::<String, bool>::new();
        for ItemKey { resource, namespace, name } in archive.keys()? {
            let namespace = if resource == NAMESPACES { name } else { namespace };
            let resource = crate::restore::rules::api_versions::successor(&resource);
            *has_workloads.entry(namespace).or_default() |= pod_spec(resource).is_some();
        }
        has_workloads.remove("");
        let filter = NameFilter::new(&options.included_namespaces, &options.excluded_namespaces);
        for name in filter.entries().iter().filter(|entry| !is_glob(entry)) {
            ensure!(
                has_workloads.contains_key(name),
                "the backup holds no namespace {name}; `ark backup ls` shows what it holds"
            );
        }
        let mut survey = Self::default();
        for (name, has_workloads) in has_workloads {
            let is_system = name == own || name.starts_with("kube-") || name.starts_with("openshift-");
            if is_system && !filter.entries().contains(&name) {
                survey.system.push(name);
            } else if filter.allows(&name) {
                survey.has_workloads |= has_workloads;
                let ids = openshift_ids(archive, &name)?;
                survey.chosen.insert(name, ids);
            } else {
                survey.is_narrowed = true;
            }
        }
        ensure!(!survey.chosen.is_empty(), "the backup has no namespace to test; name one with --include-namespaces");
        Ok(survey)
    }
}

fn openshift_ids(archive: &Reader, namespace: &str) -> Result<BTreeMap<String, String>> {
    let entry = archive.get(&ItemKey::new(NAMESPACES, "", namespace))?;
    let object = entry.and_then(|entry| json::parse(&entry.json).ok()).unwrap_or_default();
    let annotations = json::at(&object, "metadata/annotations").as_object().into_iter().flatten();
    let ids = annotations.filter(|(key, _)| key.starts_with(OPENSHIFT_IDS));
    Ok(ids.map(|(key, value)| (key.clone(), json::text(value, "").to_owned())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_without_the_saved_pods_has_a_gap() {
        let backup = Backup::new("b", Default::default());
        let gaps =
            |options: &TestOptions| gaps_of(&Tally::default(), false, &Survey::default(), options, &backup).len();
        let without_pods = TestOptions { excluded_resources: vec!["pods".to_owned()], ..TestOptions::default() };
        assert_eq!(gaps(&without_pods), gaps(&TestOptions::default()) + 1);
    }
}
