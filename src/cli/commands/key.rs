//! `ark key`: age keys for encrypted locations, and the key that signs backups.

use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};

use crate::archive::Keys;
use crate::cli::context::Context;
use crate::cli::objects::signing_key;
use crate::cli::output::{note, out};
use crate::store::{self, Endorser, Keyring, SigningKey};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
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
    /// Print the public key that backups are signed with, and make it if there is none
    ///
    /// It is the server's, or with `--store` this machine's.
    #[command(
        after_help = "Example:\n  ark backup-location set default --trusted-key \"$(ark key show --kubecontext other)\""
    )]
    Show {
        /// Print the private key instead, as `ARK_SIGNING_KEY` takes it, and endorsed by any `--identity`
        #[arg(long)]
        private: bool,
    },
    /// Have the age identity vouch for the signing key, so that a new cluster needs no other key
    ///
    /// The identity stays on this machine. With `--store`, it is this machine's key that is endorsed.
    #[command(after_help = "Example:\n  ark key endorse --identity ark.key")]
    Endorse,
    /// Sign with a new key from now on
    ///
    /// It is the server's, or with `--store` this machine's. `--identity` endorses the new key.
    #[command(after_help = "Example:\n  ark key rotate --identity ark.key")]
    Rotate {
        /// Refuse all that the earlier keys have signed, as after a theft
        #[arg(long)]
        revoke: bool,
    },
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Generate { output } => generate(cx, output),
            Self::Show { private } => show(cx, private).await,
            Self::Endorse => endorse(cx).await,
            Self::Rotate { revoke } => rotate(cx, revoke).await,
            Self::Public { file } => {
                let keys = store::load_keys(&store::Options { identity_files: vec![file], ..Default::default() })?;
                out!("{}", keys.or_to_self().recipients().join(","));
                Ok(())
            }
        }
    }
}

fn generate(cx: &Context, output: Option<PathBuf>) -> Result<()> {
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
    let mut keys = Keys::default();
    keys.add_identities(text)?;
    // Without it, whoever is given only the public key says how to endorse.
    let keep = |endorser: Endorser| endorser.keep(&cx.config_dir()?).ok();
    if let Some(folder) = Endorser::of(&keys).pop().and_then(keep) {
        note!("A key that can endorse your signing keys, and cannot decrypt, is in {folder:?}.");
    }
    Ok(())
}

async fn show(cx: &Context, private: bool) -> Result<()> {
    ensure!(cx.direct() || !private, "--private goes with --store; the server's key stays in its Secret");
    let home = signing_key::home(cx).await?;
    let mut keyring = match home.load().await? {
        Some(keyring) => keyring,
        None => home.update(&|_| {}).await?,
    };
    if private {
        keyring.endorse(&signing_key::endorsers(cx, cx.recipients())?);
        out!("{}", keyring.export()?);
    } else {
        out!("{}", keyring.public());
    }
    Ok(())
}

async fn endorse(cx: &Context) -> Result<()> {
    ensure!(!cx.identity_files().is_empty(), "pass the file of the age private key with --identity");
    let (endorsers, home) = (signing_key::endorsers(cx, &[])?, signing_key::home(cx).await?);
    let keyring = home.update(&|keyring| keyring.endorse(&endorsers)).await?;
    out!("Endorsed signing key {} in {home}.", keyring.public());
    note!("The next backup takes the endorsement to the bucket, where it covers this key's earlier backups too.");
    Ok(())
}

async fn rotate(cx: &Context, revoke: bool) -> Result<()> {
    let home = signing_key::home(cx).await?;
    let old =
        home.load().await?.with_context(|| format!("there is no key in {home} yet; the first backup makes it"))?;
    let endorsed_by = old.status().endorsed_by;
    let (new, endorsers) = (SigningKey::generate()?, signing_key::endorsers(cx, &endorsed_by)?);
    let rotate = |keyring: &mut Keyring| {
        keyring.rotate(&new, revoke);
        keyring.endorse(&endorsers);
    };
    let rotated = home.update(&rotate).await?;
    out!("Backups are now signed with {}.", rotated.public());
    if revoke {
        note!("What the earlier keys signed is refused here. To accept a backup again, use `ark backup sign`.");
    }
    note!("Wherever trustedKeys or --trusted-key names {}, name the new key.", old.public());
    if !endorsed_by.is_empty() && endorsers.is_empty() {
        note!("warning: unless backups have the identity at hand, {}", signing_key::NOT_ENDORSED);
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
