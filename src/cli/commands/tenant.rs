//! `ark tenant`: the namespaces whose own users may back them up and restore them.

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::rbac::v1::{ClusterRole, RoleBinding};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use tokio_util::sync::CancellationToken;

use crate::api::{
    Backup, BackupStorageLocation, Duration, Restore, RestoreTest, RunObject, RunStatus, Tenant, TenantSpec, labels,
};
use crate::cli::commands::shared::{Get, TableRow};
use crate::cli::context::Context;
use crate::cli::flags;
use crate::cli::objects::{Kind, Objects, title};
use crate::cli::output::{self, ObjectFormat, clean, note, out};
use crate::cluster::{Cluster, ListOptions};
use crate::install;
use crate::run::Locations;
use crate::tenant::{Owner, ROLE_BINDING};
use crate::wait::{Wait, poll};

/// Longer than a standby server takes to lead.
const READY_LIMIT: Duration = Duration::from_secs(20);

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Enable(Box<Enable>),
    /// List tenants and their limits
    #[command(alias = "list", after_help = "Example:\n  ark tenant get")]
    Get(Get),
    /// Stop a namespace's own backups and restores. Its stored backups stay
    #[command(after_help = "Example:\n  ark tenant disable shop")]
    Disable {
        /// The tenant's namespace
        #[arg(value_name = "NAMESPACE", value_parser = flags::name)]
        name: String,
    },
}

/// Let the users of a namespace back it up and restore it, or change their limits
///
/// Run again, it changes what its flags name and keeps the rest. `0` or an empty value lifts a limit.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark tenant enable shop --location default --max-backups 30 --max-ttl 2160h")]
pub(crate) struct Enable {
    /// The namespace to enable
    #[arg(value_name = "NAMESPACE", value_parser = flags::name)]
    name: String,
    /// The backup location that its backups go to [default: the default location]
    #[arg(long, value_name = "NAME", value_parser = flags::name)]
    location: Option<String>,
    /// The ClusterRole that its runs have in the namespace [default: admin]
    #[arg(long, value_name = "NAME")]
    cluster_role: Option<String>,
    /// How many of its backups, restores, tests, verifications and deletions run at once. `0` is the default, 1
    #[arg(long, value_name = "N", value_parser = number::<u16>)]
    max_concurrent_runs: Option<u16>,
    /// How many backups it may keep
    #[arg(long, value_name = "N", value_parser = number::<u32>)]
    max_backups: Option<u32>,
    /// The longest TTL, and the furthest that retention rules may reach back
    #[arg(long, value_name = "DURATION")]
    max_ttl: Option<Duration>,
    /// The shortest time between a schedule's backups, and between its restore tests
    #[arg(long, value_name = "DURATION")]
    min_schedule_interval: Option<Duration>,
    /// The memory limit of its Jobs, such as `1Gi`
    #[arg(long, value_name = "QUANTITY", value_parser = quantity)]
    job_memory: Option<Quantity>,
    /// The CPU limit of its Jobs, such as `500m`
    #[arg(long, value_name = "QUANTITY", value_parser = quantity)]
    job_cpu: Option<Quantity>,
    /// Give it the backups of earlier namespaces of its name, with their Secrets
    #[arg(long)]
    inherit_backups: bool,
    /// Print the object instead of storing it
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

fn number<N: std::str::FromStr + Default>(text: &str) -> Result<N, N::Err> {
    if text.is_empty() { Ok(N::default()) } else { text.parse() }
}

/// An empty one stands for no limit.
fn quantity(text: &str) -> Result<Quantity, String> {
    if matches!(text, "" | "0") { Ok(Quantity::default()) } else { flags::quantity(text) }
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Enable(enable) => enable.run(cx).await,
            Self::Get(get) => get.run::<Tenant>(cx).await,
            Self::Disable { name } => disable(cx, &name).await,
        }
    }
}

impl Enable {
    async fn run(&self, cx: &Context) -> Result<()> {
        let (tenants, name) = (Objects::<Tenant>::new(cx).await?, &self.name);
        let cluster = cx.cluster().await?;
        let owner = self.owner(cx, &cluster).await?;
        let old = tenants.find(name).await?;
        let mut new = old.clone().unwrap_or_else(|| Tenant::new(name, TenantSpec::default()));
        new.metadata.namespace = Some(cx.namespace().to_owned());
        self.apply(&mut new.spec, &owner.uid);
        if self.location.is_some() || new.spec.storage_location.is_empty() {
            new.spec.storage_location = self.writable_location(cx, &cluster).await?;
        }
        if self.cluster_role.is_some() {
            let role = new.spec.cluster_role();
            let found = cluster.api_all::<ClusterRole>().get(role).await?;
            ensure!(found.is_some(), "there is no ClusterRole {role:?}; create it, or check --cluster-role");
        }
        if let Some(format) = self.output {
            new.metadata.managed_fields = None;
            return output::print(format.into(), &new);
        }
        let stored = match &old {
            Some(old) => tenants.update(old, new).await?,
            None => tenants.create(&new).await.inspect(|created| out!("Created {}.", title(created)))?,
        };
        await_ready(cx, &tenants, &stored, &owner).await?;
        out!("The admin and edit users of namespace {name} can now back it up to {}.", stored.spec.storage_location);
        report_earlier_backups(cx, &cluster, &stored, &owner).await
    }

    fn apply(&self, spec: &mut TenantSpec, namespace_uid: &str) {
        if let Some(role) = &self.cluster_role {
            spec.cluster_role.clone_from(role);
        }
        if self.inherit_backups {
            namespace_uid.clone_into(&mut spec.inheriting_namespace_uid);
        }
        let limits = &mut spec.limits;
        limits.concurrent_runs = self.max_concurrent_runs.unwrap_or(limits.concurrent_runs);
        limits.backups = self.max_backups.unwrap_or(limits.backups);
        let is_limit = |duration: &Duration| !duration.get().is_zero();
        limits.ttl = self.max_ttl.or(limits.ttl).filter(is_limit);
        limits.schedule_interval = self.min_schedule_interval.or(limits.schedule_interval).filter(is_limit);
        for (resource, given) in [("memory", &self.job_memory), ("cpu", &self.job_cpu)] {
            limits.job_resources.extend(given.clone().map(|amount| (resource.to_owned(), amount)));
        }
        limits.job_resources.retain(|_, amount| !amount.0.is_empty());
    }

    /// The namespace as it is now, if it can be a tenant.
    async fn owner(&self, cx: &Context, cluster: &Cluster) -> Result<Owner> {
        let name = &self.name;
        refuse_own_namespace(cx, name)?;
        ensure!(
            install::serves_admission_policies(cluster).await?,
            "tenants need ValidatingAdmissionPolicies, which take Kubernetes 1.30; upgrade the cluster, then install Ark again"
        );
        let namespace = cluster.api_all::<Namespace>().get(name).await?;
        let namespace = namespace
            .filter(|namespace| namespace.metadata.deletion_timestamp.is_none())
            .with_context(|| format!("namespace {name:?} does not exist, or is being deleted; create it first"))?;
        let locations = cluster.api::<PartialObjectMeta<BackupStorageLocation>>(name).list_if_served("").await?;
        ensure!(locations.is_empty(), "Ark is installed in namespace {name:?}, so it cannot be a tenant");
        if let Some(other) = other_installation(cx, cluster, name).await? {
            bail!("namespace {name:?} is a tenant of the Ark in namespace {other:?}; disable it there first");
        }
        Ok(Owner { namespace: name.clone(), uid: namespace.uid().unwrap_or_default() })
    }

    async fn writable_location(&self, cx: &Context, cluster: &Cluster) -> Result<String> {
        let name = match &self.location {
            Some(name) => name.clone(),
            None => {
                let locations = Locations::load(cluster, cx.namespace()).await?;
                locations.default_name(&cx.settings()?).map_err(anyhow::Error::msg)?
            }
        };
        let location = Objects::<BackupStorageLocation>::new(cx).await?.get(&name).await?;
        ensure!(
            !location.spec.is_read_only(),
            "{} is read-only; choose another with --location, or run {}",
            title(&location),
            cx.advice(&format!("backup-location set {name} {}", location.spec.flag_to_write()))
        );
        Ok(name)
    }
}

fn refuse_own_namespace(cx: &Context, name: &str) -> Result<()> {
    ensure!(
        name != cx.namespace(),
        "Ark's own namespace cannot be a tenant; here -n names Ark's, and not the tenant's"
    );
    Ok(())
}

/// The namespace of another Ark whose tenant `name` is.
async fn other_installation(cx: &Context, cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let copy = cluster.api::<PartialObjectMeta<Tenant>>(name).get(name).await?;
    Ok(copy.as_ref().and_then(install::installation_of).filter(|home| *home != cx.namespace()).map(str::to_owned))
}

async fn await_ready(cx: &Context, tenants: &Objects<Tenant>, stored: &Tenant, owner: &Owner) -> Result<()> {
    let check = || async {
        let tenant = tenants.get(&owner.namespace).await?;
        let uid = tenant.status.as_ref().map(|status| &status.namespace_uid);
        Ok(match tenant.ready().filter(|ready| ready.observed_generation >= stored.metadata.generation) {
            Some(_) if tenant.is_ready() && uid == Some(&owner.uid) => Wait::Done(()),
            // Its cause may have just been fixed, which changes no generation.
            Some(ready) if !tenant.is_ready() => Wait::Not(clean(&ready.message).to_string()),
            _ => Wait::Not(format!("it is stored, but no server has answered; run {}", cx.advice("doctor"))),
        })
    };
    poll(&format!("{} to be ready", title(stored)), READY_LIMIT.get(), &CancellationToken::new(), check).await
}

/// Selects what Ark's namespace holds for every namespace that has had this name.
fn selector(name: &str) -> String {
    format!("{}={name}", labels::TENANT)
}

async fn report_earlier_backups(cx: &Context, cluster: &Cluster, tenant: &Tenant, owner: &Owner) -> Result<()> {
    let name = &owner.namespace;
    let backups = cluster.api::<PartialObjectMeta<Backup>>(cx.namespace()).list(&selector(name)).await?;
    let earlier = backups.iter().filter(|backup| !owner.has(*backup, tenant)).count();
    if earlier > 0 {
        note!(
            "It does not see {} of earlier namespaces named {name}. If it is the same team's, run {}.",
            output::count(earlier, "backup"),
            cx.advice(&format!("tenant enable {name} --inherit-backups"))
        );
    }
    Ok(())
}

async fn disable(cx: &Context, name: &str) -> Result<()> {
    refuse_own_namespace(cx, name)?;
    let (tenants, cluster) = (Objects::<Tenant>::new(cx).await?, cx.cluster().await?);
    let tenant = tenants.get(name).await?;
    let mut runs = unfinished::<Backup>(cx, &cluster, name).await?;
    runs.extend(unfinished::<Restore>(cx, &cluster, name).await?);
    runs.extend(unfinished::<RestoreTest>(cx, &cluster, name).await?);
    ensure!(
        runs.is_empty(),
        "{} has unfinished runs, which need its rights for their post hooks: {}; wait for them, or cancel them",
        title(&tenant),
        output::abbreviate(&runs, 10, ", ")
    );
    let is_ours = other_installation(cx, &cluster, name).await?.is_none();
    // In this order, since a run makes the binding again for as long as there is a Tenant.
    tenants.delete(name).await?;
    if is_ours {
        cluster.api::<RoleBinding>(name).delete(ROLE_BINDING).await?;
    }
    out!("Disabled {}. Its backups stay: {}.", title(&tenant), cx.advice(&format!("backup get -l {}", selector(name))));
    Ok(())
}

async fn unfinished<K: Kind + RunObject>(cx: &Context, cluster: &Cluster, name: &str) -> Result<Vec<String>> {
    let pick = |run: K| {
        let has_work = !run.phase().is_final() || run.run_status().is_some_and(RunStatus::owes_cleanup);
        has_work.then(|| title(&run))
    };
    Ok(cluster.api::<K>(cx.namespace()).list_map(ListOptions::labels(&selector(name)), pick).await?)
}

impl TableRow for Tenant {
    const COLUMNS: &'static [&'static str] =
        &["STATUS", "LOCATION", "ROLE", "MAX RUNS", "MAX BACKUPS", "MAX TTL", "MIN INTERVAL", "JOB LIMITS"];

    fn cells(&self) -> Vec<String> {
        let limits = &self.spec.limits;
        let duration = |limit: Option<Duration>| limit.map(|limit| limit.to_string()).unwrap_or_default();
        let resources = limits.job_resources.iter().map(|(name, amount)| (name.clone(), amount.0.clone()));
        vec![
            self.ready().map_or("New", |ready| ready.reason.as_str()).to_owned(),
            self.spec.storage_location.clone(),
            self.spec.cluster_role().to_owned(),
            limits.concurrent_runs.max(1).to_string(),
            if limits.backups == 0 { String::new() } else { limits.backups.to_string() },
            duration(limits.ttl),
            duration(limits.schedule_interval),
            output::pairs_cell(&resources.collect()),
        ]
    }

    fn problem(&self) -> Option<String> {
        self.ready().filter(|_| !self.is_ready()).map(|ready| ready.message.clone())
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use serde_json::json;

    use super::*;

    #[test]
    fn enabling_again_changes_only_what_the_flags_name() {
        let mut spec = TenantSpec::default();
        let mut enable = |flags: &str| {
            let words = ["enable", "shop"].into_iter().chain(flags.split(' '));
            let matches = Enable::augment_args(clap::Command::new("enable")).try_get_matches_from(words).unwrap();
            Enable::from_arg_matches(&matches).unwrap().apply(&mut spec, "uid");
            json!(spec)
        };
        let limits = json!({"backups": 3, "ttl": "2h0m0s", "jobResources": {"cpu": "2", "memory": "1Gi"}});
        assert_eq!(enable("--max-backups 3 --max-ttl 2h --job-cpu 2 --job-memory 1Gi"), json!({"limits": limits}));
        assert_eq!(enable("--inherit-backups"), json!({"limits": limits, "inheritingNamespaceUID": "uid"}));
        assert_eq!(
            enable("--max-backups= --max-ttl 0 --job-cpu=")["limits"],
            json!({"jobResources": {"memory": "1Gi"}})
        );
    }
}
