//! `ark backup files`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::cli::context::Context;
use crate::cli::files::{FileInfo, FileKind, SavedVolume, VolumeFiles, Volumes, flaws};
use crate::cli::output::{self, BARS, Format, ObjectFormat, Table, clean, clean_lines, count, note, or_none, out};

/// A file that is printed as JSON or YAML is held in memory.
const MAX_QUOTED_BYTES: u64 = 64 << 20;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a backup's volumes, or a folder of one
    #[command(after_help = "Examples:\n  ark backup files ls shop\n  ark backup files ls shop shop/data uploads")]
    Ls(Ls),
    /// Print a file
    #[command(after_help = "Example:\n  ark backup files cat shop shop/data config/app.ini")]
    Cat(Cat),
    /// Download a file or a folder. It never replaces anything
    #[command(after_help = "Example:\n  ark backup files get shop shop/data uploads --to ./rescued")]
    Get(Get),
}

#[derive(clap::Args)]
pub(crate) struct Ls {
    /// The name of the backup
    backup: String,
    /// The volume, as `ls` names it [default: list the volumes]
    #[arg(value_name = "NS/CLAIM")]
    volume: Option<String>,
    /// A folder or file, from the top of the volume
    path: Option<PathBuf>,
    /// The form of the output
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

#[derive(clap::Args)]
pub(crate) struct Cat {
    /// The name of the backup
    backup: String,
    /// The volume, as `ls` names it
    #[arg(value_name = "NS/CLAIM")]
    volume: String,
    /// The file, from the top of the volume [default: the only file of a dump or a block volume]
    path: Option<PathBuf>,
    /// Print the file's details, with its bytes in base64 under `content`
    #[arg(short, long, value_enum, ignore_case = true)]
    output: Option<ObjectFormat>,
}

#[derive(clap::Args)]
pub(crate) struct Get {
    /// The name of the backup
    backup: String,
    /// The volume, as `ls` names it
    #[arg(value_name = "NS/CLAIM")]
    volume: String,
    /// A file or folder, from the top of the volume [default: all of it, as a folder with the volume's name]
    path: Option<PathBuf>,
    /// The folder to put it in
    #[arg(long, value_name = "FOLDER", default_value = ".")]
    to: PathBuf,
    /// The form of the output
    #[arg(short, long, value_enum, ignore_case = true, default_value_t)]
    output: Format,
}

impl Command {
    pub(crate) async fn run(self, cx: &Context) -> Result<()> {
        match self {
            Self::Ls(ls) => ls.run(cx).await,
            Self::Cat(cat) => cat.run(cx).await,
            Self::Get(get) => get.run(cx).await,
        }
    }
}

/// Also gives the flaws of the volume's copy, of which it has warned.
async fn open(cx: &Context, backup: &str, volume: &str) -> Result<(VolumeFiles, Option<String>)> {
    let volumes = Box::pin(Volumes::of(cx, backup)).await?;
    if let Some(distrust) = Box::pin(volumes.distrust(cx)).await? {
        note!("warning: a restore would refuse this backup: {distrust}");
    }
    let flaws = volumes.list.iter().find(|saved| saved.name == volume).and_then(flaws);
    flaws.iter().for_each(|flaws| note!("warning: the copy of this volume {flaws}"));
    Ok((Box::pin(volumes.open(cx, volume)).await?, flaws))
}

impl Ls {
    async fn run(self, cx: &Context) -> Result<()> {
        let Some(volume) = &self.volume else {
            return print_volumes(self.output, &Box::pin(Volumes::of(cx, &self.backup)).await?.list);
        };
        let entries = open(cx, &self.backup, volume).await?.0.list(&self.path.unwrap_or_default()).await?;
        if self.output != Format::Table {
            return output::print(self.output, &entries);
        }
        let mut table = Table::new(&["MODE", "OWNER", "SIZE", "MODIFIED", "NAME"]);
        for entry in &entries {
            let owner = entry.uid.zip(entry.gid).map(|(uid, gid)| format!("{uid}:{gid}"));
            let name = match (entry.kind, &entry.target) {
                (_, Some(target)) => format!("{} -> {target}", entry.name),
                (FileKind::Folder, _) => format!("{}/", entry.name),
                _ => entry.name.clone(),
            };
            let [owner, time] = [owner, entry.modified.map(output::time)].map(|cell| or_none(cell.unwrap_or_default()));
            table.row(vec![mode(entry), owner, entry.size.to_string(), time, name]);
        }
        table.print();
        Ok(())
    }
}

fn print_volumes(format: Format, volumes: &[SavedVolume]) -> Result<()> {
    if format != Format::Table {
        return output::print(format, &volumes);
    }
    if volumes.is_empty() {
        note!("This backup has no volumes.");
        return Ok(());
    }
    let mut table = Table::new(&["VOLUME", "KIND", "SIZE", "NOTE"]);
    for volume in volumes {
        let size = if volume.bytes == 0 { String::new() } else { output::bytes(volume.bytes) };
        let remark = volume.unreadable.clone().or(flaws(volume)).unwrap_or_default();
        table.row(vec![volume.name.clone(), volume.kind.to_string(), or_none(size), remark]);
    }
    table.print();
    Ok(())
}

/// As `ls -l` shows it, without the special bits.
fn mode(entry: &FileInfo) -> String {
    let kind = match entry.kind {
        FileKind::File => '-',
        FileKind::Folder => 'd',
        FileKind::Symlink => 'l',
        FileKind::Special => '?',
    };
    let right = |(at, letter): (usize, char)| match entry.mode {
        Some(mode) if mode & (0o400 >> at) != 0 => letter,
        Some(_) => '-',
        None => '?',
    };
    std::iter::once(kind).chain("rwxrwxrwx".chars().enumerate().map(right)).collect()
}

impl Cat {
    async fn run(self, cx: &Context) -> Result<()> {
        let (files, _) = open(cx, &self.backup, &self.volume).await?;
        let path = match self.path {
            Some(path) => path,
            None => match &files.list(Path::new("")).await?[..] {
                [only] => only.raw_name.clone().into(),
                _ => bail!("name a file; `ark backup files ls` shows those of {}", self.volume),
            },
        };
        let (file, mut pieces) = files.read(&path).await?;
        if let Some(format) = self.output {
            let limit = output::bytes(MAX_QUOTED_BYTES);
            ensure!(file.size <= MAX_QUOTED_BYTES, "-o takes a file of up to {limit}; leave it out, or use `get`");
            let mut described = json!(file);
            described["content"] = BASE64_STANDARD.encode(pieces.try_collect::<Vec<_>>().await?.concat()).into();
            return output::print(format.into(), &described);
        }
        let (mut stdout, is_terminal) = (tokio::io::stdout(), io::stdout().is_terminal());
        while let Some(mut piece) = pieces.try_next().await.with_context(|| format!("cannot read all of {path:?}"))? {
            // What others wrote must not drive a terminal. A pipe or a file gets the very bytes.
            if is_terminal {
                piece = clean_lines(&String::from_utf8_lossy(&piece)).into_owned().into();
            }
            match async { stdout.write_all(&piece).await.and(stdout.flush().await) }.await {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                written => written.context("cannot write the output")?,
            }
        }
        Ok(())
    }
}

impl Get {
    async fn run(self, cx: &Context) -> Result<()> {
        let ((files, flaws), path) = (open(cx, &self.backup, &self.volume).await?, self.path.unwrap_or_default());
        let name = path.file_name().or(Path::new(&self.volume).file_name()).context("name a file or a folder")?;
        let (target, bar) = (self.to.join(name), BARS.add(ProgressBar::no_length()));
        bar.set_style(ProgressStyle::with_template("{spinner} {bytes} at {bytes_per_sec}")?);
        bar.enable_steady_tick(Duration::from_millis(200));
        let counted = bar.clone();
        let downloaded = files.download(&path, target.clone(), move |bytes| counted.inc(bytes)).await;
        bar.finish_and_clear();
        let downloaded = downloaded?;
        let is_saved = target.symlink_metadata().is_ok();
        if self.output == Format::Table {
            downloaded.skipped.iter().for_each(|path| note!("warning: {path} is a device, a pipe or a socket"));
            downloaded.failed.iter().for_each(|failure| note!("cannot download {failure}"));
            let (number, size) = (count(downloaded.files, "file"), output::bytes(downloaded.bytes));
            if is_saved {
                out!("Saved {number} ({size}) as {}.", clean(&target.to_string_lossy()));
            }
        } else {
            let mut described = json!(downloaded);
            described["target"] = target.to_string_lossy().into();
            output::print(self.output, &described)?;
        }
        ensure!(downloaded.failed.is_empty(), "{} could not be downloaded", count(downloaded.failed.len(), "file"));
        ensure!(is_saved, "nothing was saved, since {path:?} has no content");
        if let Some(flaws) = flaws.filter(|_| target.is_dir()) {
            bail!(
                "the folder may be incomplete: the copy of its volume {flaws}; `ark backup describe --details` names them"
            );
        }
        Ok(())
    }
}
