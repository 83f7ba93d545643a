//! The flags that make up the spec of a RestoreTest.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::backup_and_restore::{Job, config_map};
use super::values;
use crate::api::{Check, Duration, RestoreTestSpec, ScheduledTest, TestOptions};

#[derive(clap::Args)]
pub(crate) struct TestFlags {
    /// A shell command that must succeed in the pods with these labels, as `app=db:COMMAND`. May be repeated
    #[arg(long, value_name = "SELECTOR:COMMAND", value_parser = check)]
    check: Vec<Check>,
    /// How long the workloads may take to become ready [default: 10m]
    #[arg(long, value_name = "DURATION")]
    ready_timeout: Option<Duration>,
    /// If the test fails, keep its namespaces for this long [default: 24h]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "24h")]
    keep: Option<Duration>,
    /// Start the workloads without proof that the cluster enforces NetworkPolicies. They may then reach production
    #[arg(long)]
    allow_network: bool,
    /// Create nothing, and print what would be restored and left out
    #[arg(long)]
    dry_run: bool,
    /// Only these namespaces, as names or globs [default: all but the cluster's and Ark's own]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    include_namespaces: Vec<String>,
    /// Leave out these namespaces
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_namespaces: Vec<String>,
    /// Leave out these resource types
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    exclude_resources: Vec<String>,
    /// Also restore these types, such as `jobs` or a custom resource, although they can act outside the test
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = values::entry)]
    additional_resources: Vec<String>,
    /// Only objects with these labels, and what they need
    #[arg(short = 'l', long, value_parser = values::selector)]
    selector: Option<LabelSelector>,
    /// A ConfigMap of patches to apply on the way in
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    resource_modifier_configmap: Option<String>,
    /// A storage class for every PVC. The test may write to any Available volume of it
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    storage_class: Option<String>,
    /// A priority class for every pod [default: the cluster's default]
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    priority_class: Option<String>,
    #[command(flatten)]
    job: Job,
}

impl TestFlags {
    pub(crate) fn spec(self, backup: &str) -> RestoreTestSpec {
        let options = TestOptions {
            included_namespaces: self.include_namespaces,
            excluded_namespaces: self.exclude_namespaces,
            excluded_resources: self.exclude_resources,
            additional_resources: self.additional_resources,
            label_selector: self.selector,
            resource_modifier: self.resource_modifier_configmap.map(config_map),
            storage_class_name: self.storage_class.unwrap_or_default(),
            priority_class_name: self.priority_class.unwrap_or_default(),
            checks: self.check,
            ready_timeout: self.ready_timeout,
            allow_network: self.allow_network,
            keep: self.keep,
        };
        let (backup_name, job) = (backup.to_owned(), self.job.options());
        RestoreTestSpec { options, backup_name, dry_run: self.dry_run, job, cancel: false }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Restore tests")]
pub(crate) struct ScheduledTestFlags {
    /// Test the newest backup this often, such as `168h`, by restoring it into scratch namespaces
    #[arg(long, value_name = "DURATION")]
    test_every: Option<Duration>,
    /// Start a test's workloads without proof that the cluster enforces NetworkPolicies
    #[arg(long, requires = "test_every")]
    test_allow_network: bool,
    /// A storage class for every PVC of a test
    #[arg(long, value_name = "NAME", value_parser = values::name, requires = "test_every")]
    test_storage_class: Option<String>,
}

impl ScheduledTestFlags {
    pub(crate) fn spec(self) -> Option<ScheduledTest> {
        let options = TestOptions {
            allow_network: self.test_allow_network,
            storage_class_name: self.test_storage_class.unwrap_or_default(),
            ..TestOptions::default()
        };
        Some(ScheduledTest { options, every: Some(self.test_every?), ..ScheduledTest::default() })
    }
}

fn check(text: &str) -> Result<Check, String> {
    let parts =
        text.split_once(':').filter(|(selector, command)| !selector.trim().is_empty() && !command.trim().is_empty());
    let (selector, command) = parts.ok_or("write a label selector, a colon and a command, as in app=db:pg_isready")?;
    Ok(Check {
        name: selector.to_owned(),
        label_selector: Some(values::selector(selector)?),
        command: ["sh", "-c", command].map(str::to_owned).into(),
        ..Check::default()
    })
}
