//! `ark backup download`.

use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use crate::cli::context::Context;
use crate::cli::download::DownloadFlags;
use crate::cli::objects::{Select, backups};
use crate::cli::output::{self, out};

#[derive(clap::Args)]
pub(crate) struct Download {
    /// The backup
    name: String,
    /// The file to write, or `-` for standard output [default: `NAME-data.tar.zst`]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    download: DownloadFlags,
}

impl Download {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        let to_stdout = self.output.as_deref() == Some(Path::new("-"));
        ensure!(
            !(to_stdout && io::stdout().is_terminal()),
            "an archive is not for a terminal; pipe it, or name a file"
        );
        for backup in backups::select(cx, &Select::named(&self.name)).await? {
            backups::ensure_stored(&backup)?;
        }
        let download = self.download.fetch(cx, "BackupContents", &self.name).await?;
        // An encrypted archive stays so, unless the user has brought a key.
        let decrypt = !cx.identity_files().is_empty();
        let stored_name = download.file_name.clone();
        let file_name = stored_name.strip_suffix(".age").filter(|_| decrypt).unwrap_or(&stored_name);
        let mut content: Box<dyn Read + Send> = if decrypt { download.open()? } else { Box::new(download.stored()?) };
        if to_stdout {
            return match io::copy(&mut content, &mut io::stdout().lock()) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write the archive: {error}"),
                _ => Ok(()),
            };
        }
        let path = self.output.unwrap_or_else(|| default_path(&self.name, file_name));
        let size = save(&mut content, &path, self.force)?;
        let sealed = if file_name.ends_with(".age") { ", encrypted" } else { "" };
        out!("Saved backup {:?} as {path:?} ({}{sealed}).", self.name, output::bytes(size));
        Ok(())
    }
}

/// Such as `shop-data.tar.zst`. A name of the greatest length leaves no room for that in a file name.
fn default_path(backup: &str, stored_name: &str) -> PathBuf {
    let extension = stored_name.rfind(".tar").map_or("", |start| &stored_name[start..]);
    format!("{}-data{extension}", backup.chars().take(230).collect::<String>()).into()
}

/// The file appears whole or not at all, and only its owner can read it: an archive holds Secrets.
fn save(content: &mut impl Read, path: &Path, force: bool) -> Result<u64> {
    ensure!(!path.exists() || path.is_file(), "{path:?} is not a regular file; name one with --output");
    ensure!(force || !path.exists(), "{path:?} exists; pass --force to replace it, or name another with --output");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {folder:?}"))?;
    let size = io::copy(content, &mut file).with_context(|| format!("cannot write {path:?}"))?;
    let kept = if force { file.persist(path) } else { file.persist_noclobber(path) };
    kept.map_err(|failed| failed.error).with_context(|| format!("cannot write {path:?}"))?;
    Ok(size)
}
