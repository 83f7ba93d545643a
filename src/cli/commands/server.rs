//! `ark server`.

use anyhow::{Result, ensure};

use crate::cli::context::Context;
use crate::controller::{self, Hosting, Options};

/// Run the controller
///
/// It launches a Job for each Backup and Restore in its namespace, and looks after schedules, retention and
/// locations. The namespace is `--namespace`, else the service account's, else heptio-ark.
#[derive(clap::Args)]
#[command(after_help = "Example, for an API server without nodes:\n  ark install --crds-only\n  \
    kubectl create namespace heptio-ark\n  ark server --runner process")]
pub(crate) struct Server {
    #[command(flatten)]
    hosting: Hosting,
    #[command(flatten)]
    options: Options,
}

impl Server {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        ensure!(!cx.direct(), "the server has no use for --store; add a location with `ark backup-location create`");
        cx.refuse_keys()?;
        controller::serve(cx.connection(), cx.explicit_namespace(), self.options, self.hosting).await
    }
}
