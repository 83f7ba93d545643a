//! Runs a command in a container.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{ApiError, Cluster};

/// How much of each output stream is kept.
const OUTPUT_LIMIT: usize = 16 << 10;

/// What a command printed, and whether it succeeded.
pub(crate) struct Executed {
    pub stdout: String,
    pub stderr: String,
    pub result: Result<()>,
}

impl Cluster {
    /// Runs a command once: a lost connection says nothing of whether it ran, so there is no retry.
    pub async fn exec(&self, pod: (&str, &str), container: &str, command: &[String], limit: Duration) -> Executed {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let run = async {
            let params = AttachParams::default().container(container).stdout(true).stderr(true);
            let mut process = self.api::<Pod>(pod.0).exec(pod.1, command, &params).await.map_err(ApiError::from)?;
            let status = process.take_status().context("the connection has no status channel")?;
            // The pipes are tiny, and a command blocks once either is full.
            let (status, (), ()) =
                tokio::join!(status, drain(process.stdout(), &mut stdout), drain(process.stderr(), &mut stderr));
            match status.context("the connection closed before the command ended")? {
                status if status.status.as_deref() == Some("Success") => Ok(()),
                status => Err(anyhow!(status.message.unwrap_or_else(|| "the command failed".into()))),
            }
        };
        let result = tokio::time::timeout(limit, run).await.unwrap_or_else(|_| {
            Err(anyhow!("the command did not end within {}, and may still be running", crate::api::Duration::from(limit)))
        });
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Executed { stdout: text(&stdout), stderr: text(&stderr), result }
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut buffer = vec![0; 4096];
    while let Ok(read @ 1..) = pipe.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..read.min(OUTPUT_LIMIT - kept.len())]);
    }
}
