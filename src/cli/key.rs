//! `ark key`: age keys for encrypted locations.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};

use super::output::{note, out};
use crate::store;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Make a key pair for encrypted backups
    ///
    /// The public key is all that a backup needs. The private key is needed to restore and cannot be recovered, so
    /// keep a copy outside the cluster. The file is in the format of `age-keygen`.
    #[command(after_help = "Example:\n  RECIPIENT=$(ark key generate -o ark.key)")]
    Generate {
        /// Write the private key to this new file and print the public key, instead of printing both
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print the public key of a private key file
    ///
    /// Several keys are joined by commas, as `--recipient` takes them.
    #[command(after_help = "Example:\n  ark backup-location set default --recipient \"$(ark key public ark.key)\"")]
    Public {
        /// A file of age private keys
        file: PathBuf,
    },
}

impl Command {
    pub(super) fn run(self) -> Result<()> {
        match self {
            Self::Generate { output } => generate(output),
            Self::Public { file } => {
                let keys = store::load_keys(&store::Options { identity_files: vec![file], ..Default::default() })?;
                out!("{}", keys.or_to_self().recipients().join(","));
                Ok(())
            }
        }
    }
}

fn generate(output: Option<PathBuf>) -> Result<()> {
    let key = store::generate_key();
    let (public, text) = (key.recipient, key.file.trim_end());
    if let Some(path) = output {
        write_private(&path, text)?;
        note!("Wrote the private key to {path:?}. Keep a copy outside the cluster: no restore works without it.");
        out!("{public}");
    } else {
        out!("{text}");
        note!("Public key: {public}");
    }
    Ok(())
}

fn write_private(path: &Path, text: &str) -> Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(|error| {
        if error.kind() == ErrorKind::AlreadyExists {
            anyhow!("{path:?} exists, and may be the only key to some backups; choose another file")
        } else {
            anyhow!("cannot create {path:?}: {error}")
        }
    })?;
    writeln!(file, "{text}").and_then(|()| file.sync_all()).with_context(|| format!("cannot write {path:?}"))
}
