//! `ark version`.

use anyhow::{Context as _, Result};
use serde::Serialize;

use crate::api::Duration;
use crate::cli::context::Context;
use crate::cli::objects::ServerState;
use crate::cli::output::{self, ObjectFormat, clean, note, out};

/// Print the versions of this program and of the server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ark version --client-only")]
pub(crate) struct Version {
    /// Do not ask the cluster
    #[arg(long)]
    client_only: bool,
    /// How long to wait for the cluster
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    timeout: Duration,
    /// Print JSON or YAML
    #[arg(short, long, value_enum, value_name = "FORMAT")]
    output: Option<ObjectFormat>,
}

#[derive(Serialize)]
struct Versions {
    client: Client,
    server: Option<ServerState>,
}

#[derive(Serialize)]
struct Client {
    commit: &'static str,
    version: &'static str,
}

impl Version {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let mut server = None;
        if !self.client_only && !cx.direct() {
            // A tenant cannot see the server.
            let find =
                async { if cx.tenant().await?.is_some() { Ok(None) } else { ServerState::find(cx).await.map(Some) } };
            let found = tokio::time::timeout(self.timeout.get(), find).await;
            match found.ok().with_context(|| format!("no response within {}", self.timeout)).flatten() {
                Ok(found) => server = found,
                Err(error) => note!("warning: cannot ask the cluster for the server's version: {error:#}"),
            }
        }
        if let Some(format) = self.output {
            let client = Client { commit: crate::COMMIT, version: crate::VERSION };
            return output::print(format.into(), &Versions { client, server });
        }
        out!("Client: {} (commit {})", crate::VERSION, crate::COMMIT);
        if let Some(server) = server {
            out!("Server: {}", clean(&server.describe(cx.namespace())));
        }
        Ok(())
    }
}
