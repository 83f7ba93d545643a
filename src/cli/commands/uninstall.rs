//! `ark uninstall`.

use anyhow::{Result, ensure};

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::output::{self, out};
use crate::install::Removal;

/// Remove Ark from the cluster. Stored backups are not touched
///
/// The namespace stays if Ark did not create it or it holds a PVC, and the CRDs stay if another namespace
/// uses them.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark uninstall --confirm")]
pub(crate) struct Uninstall {
    /// Do not ask first
    #[arg(long, visible_alias = "force")]
    confirm: bool,
    /// How long to wait for each deletion
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Duration,
    /// Uninstalling always waits
    #[arg(long = "wait", hide = true)]
    _wait: bool,
}

impl Uninstall {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        cx.ensure_installable()?;
        cx.refuse_keys()?;
        let (cluster, namespace) = (cx.cluster().await?, cx.namespace());
        let removal = Removal::plan(&cluster, namespace).await?;
        ensure!(!removal.is_empty(), "Ark is not installed in namespace {namespace}; check --namespace");
        if !self.confirm {
            let scope =
                if removal.keeps_namespace.is_some() { "Ark's objects in" } else { "everything, Secrets too, in" };
            let tenants = match removal.tenant_count() {
                0 => String::new(),
                count => format!(", and Ark's objects in {}", output::count(count, "tenant namespace")),
            };
            output::confirm(format!("Delete {scope} namespace {namespace}{tenants}? Stored backups stay."))?;
        }
        removal.execute(&cluster, self.timeout.get(), |object| out!("{object} deleted")).await?;
        if let Some(why) = &removal.keeps_namespace {
            out!("Namespace {namespace} stays, with its Secrets: {why}.");
        }
        if let Some(why) = &removal.keeps_crds {
            out!("The CRDs stay: {why}.");
        }
        Ok(())
    }
}
