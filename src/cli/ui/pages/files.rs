//! The tab with a backup's volumes and their files, and the download of a file or a folder.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use http::header;
use kube::ResourceExt;
use maud::{Markup, html};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::parts::{ROWS, alert, badge, clock, empty, equal, filters, many, no_match, none, paged, prose};
use crate::api::Backup;
use crate::cli::files::{FileInfo, FileKind, flaws};
use crate::cli::output::bytes;
use crate::cli::ui::actions::Action;
use crate::cli::ui::cache::Pending;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::volume::browse::VolumeKind;

/// A query holds text, and a file's name is any bytes.
const IN_QUERY: &AsciiSet = &CONTROLS.add(b'%');
const IN_HEADER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const IN_TAR: &str = "Files, folders and links. Owners, devices and pipes come back only with a restore.";

fn path_of(here: &Link) -> PathBuf {
    OsString::from_vec(percent_decode_str(here.get("path")).collect()).into()
}

/// One volume of one backup.
struct Place<'a> {
    backup: String,
    volume: &'a str,
}

impl Place<'_> {
    fn link(&self, tab: &str, path: &Path) -> Link {
        let path = percent_encode(path.as_os_str().as_bytes(), IN_QUERY);
        Link::backup(&self.backup, tab).with("volume", self.volume).with("path", path)
    }
}

pub(super) fn tab(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let volumes = console.volumes(backup)?;
    if !here.has("volume") {
        return list_volumes(console, here, backup);
    }
    let (place, path) = (Place { backup: backup.name_any(), volume: here.get("volume") }, path_of(here));
    let saved = volumes.list.iter().find(|it| it.name == place.volume);
    let is_claim = saved.is_some_and(|it| it.kind == VolumeKind::Claim);
    let content = match here.has("file") {
        true => file(console, backup, &place, &path)?,
        false => folder(console, here, backup, &place, &path)?,
    };
    let mut trail: Vec<_> = path.ancestors().filter_map(|folder| Some((folder.file_name()?, folder))).collect();
    trail.reverse();
    // A command line takes text, and the whole volume is for a rollback.
    let text = path.to_str().filter(|_| !trail.is_empty());
    Ok(html! {
        div.head {
            p.trail {
                a href=(Link::backup(&place.backup, "files")) { "Volumes" }
                a href=(place.link("files", Path::new(""))) { (place.volume) }
                @for (name, to) in &trail {
                    @if *to == path.as_path() { b { (name.to_string_lossy()) } } @else {
                        a href=(place.link("files", to)) { (name.to_string_lossy()) }
                    }
                }
            }
            div.actions {
                @if here.has("file") { a.button href=(place.link("download", &path)) { "Download" } } @else {
                    a.button href=(place.link("download", &path).with("tar", 1)) title=(IN_TAR) { "Download as .tar" }
                }
                @if let Some(text) = text.filter(|_| is_claim && !console.read_only) {
                    @let form = Action::Restore.link().with("backup", &place.backup);
                    a.button href=(form.with("files", format!("{}:{text}", place.volume))) { "Put back" }
                }
            }
        }
        @if let Some(flaws) = saved.and_then(flaws) {
            (alert("warn", &format!("The copy of this volume {flaws}. The backup's problems name them.")))
        }
        (content)
        @if let Some(path) = path.to_str() {
            (equal(console, &["backup", "files", "get", &place.backup, place.volume, &format!("/{path}")]))
        }
    })
}

fn list_volumes(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let (volumes, matches, name) = (console.volumes(backup)?, here.search(), backup.name_any());
    if volumes.list.is_empty() {
        return Ok(empty("No volumes", html! { "This backup holds only objects." }));
    }
    let found: Vec<_> = volumes.list.iter().filter(|volume| matches(&[volume.name.as_str()])).collect();
    let (shown, pager) = paged(here, &found, ROWS, "volume");
    let kind = |kind| match kind {
        VolumeKind::Claim => "PVC",
        VolumeKind::Block => "Block PVC",
        VolumeKind::PodVolume => "Pod volume",
        VolumeKind::Dump => "Dump",
    };
    Ok(html! {
        @if volumes.list.len() > 12 { (filters(here, "Find a volume", html! {})) }
        @if found.is_empty() { (no_match(here)) } @else {
            div.card { table.stack {
                thead { tr { th { "Volume" } th { "Kind" } th.num { "Size" } } }
                tbody { @for volume in shown { tr {
                    th scope="row" {
                        @if let Some(why) = &volume.unreadable { (volume.name) small { (prose(why)) } } @else {
                            a.folder href=(Link::backup(&name, "files").with("volume", &volume.name)) { (volume.name) }
                        }
                        @if volume.missing_files > 0 {
                            " " (badge("warn", &format!("{} not saved", many(volume.missing_files as usize, "file"))))
                        }
                    }
                    td data-label="Kind" { (kind(volume.kind)) }
                    td.num data-label="Size" { @if volume.bytes > 0 { (bytes(volume.bytes)) } @else { (none()) } }
                } } }
            } }
        }
        (pager)
        (equal(console, &["backup", "files", "ls", &name]))
    })
}

fn folder(console: &Console, here: &Link, backup: &Backup, place: &Place<'_>, path: &Path) -> Result<Markup> {
    let (entries, matches) = (console.folder(backup, place.volume, path)?, here.search());
    if entries.is_empty() {
        return Ok(empty("This folder is empty", html! { "It held nothing when it was saved." }));
    }
    let found: Vec<_> = entries.iter().filter(|entry| matches(&[entry.name.as_str()])).collect();
    let (shown, pager) = paged(here, &found, 2 * ROWS, "item");
    let stay = html! {
        @for name in ["volume", "path"] { input type="hidden" name=(name) value=(here.get(name)); }
    };
    Ok(html! {
        @if entries.len() > 12 { (filters(here, "Find in this folder", stay)) }
        @if found.is_empty() { (empty("Nothing matches", html! { "The search looks only in this folder." })) } @else {
            div.card { table.stack {
                thead { tr {
                    th { "Name" } th.num { "Size" } th { "Modified" } th { "Mode and owner" }
                    th { span.unseen { "Actions" } }
                } }
                tbody { @for entry in shown { (row(place, &path.join(&entry.raw_name), entry)) } }
            } }
        }
        (pager)
    })
}

fn row(place: &Place<'_>, path: &Path, entry: &FileInfo) -> Markup {
    let is_file = entry.kind == FileKind::File;
    html! {
        tr {
            th scope="row" {
                @match entry.kind {
                    FileKind::Folder => { a.folder href=(place.link("files", path)) { (entry.name) } }
                    FileKind::File => { a.file href=(place.link("files", path).with("file", 1)) { (entry.name) } }
                    FileKind::Symlink | FileKind::Special => {
                        span.file { (entry.name) }
                        @if let Some(target) = &entry.target { span.dim { " → " (target) } }
                    }
                }
            }
            td.num data-label="Size" { @if is_file { (bytes(entry.size)) } @else { (none()) } }
            td.dim data-label="Modified" { (entry.modified.map(clock).unwrap_or_default()) }
            td.dim data-label="Mode and owner" { code {
                @if let Some(mode) = entry.mode { (format!("{mode:04o}")) }
                @if let Some((user, group)) = entry.uid.zip(entry.gid) { " " (user) ":" (group) }
            } }
            td.end { @if is_file { a.button.small href=(place.link("download", path)) { "Download" } } }
        }
    }
}

/// Its first bytes, if they are text.
fn file(console: &Console, backup: &Backup, place: &Place<'_>, path: &Path) -> Result<Markup> {
    let files = console.volume(backup, place.volume)?;
    let (info, start) = console.wait(async {
        let (info, mut content) = files.read(path).await?;
        Ok((info, content.try_next().await?.unwrap_or_default()))
    })?;
    let text = match std::str::from_utf8(&start) {
        // The last character may be cut in two.
        Err(error) if error.error_len().is_none() => std::str::from_utf8(&start[..error.valid_up_to()]).ok(),
        text => text.ok(),
    };
    let size = bytes(info.size);
    Ok(match text.filter(|text| !text.contains('\0')) {
        None => empty("This is not text", html! { "Download its " (size) " to look at it." }),
        Some("") => empty("This file is empty", html! { "It held nothing when it was saved." }),
        Some(text) => html! {
            pre.card.output { span { (text.replace("\r\n", "\n")) } }
            @if info.size > start.len() as u64 { p.foot { "The first " (bytes(start.len() as u64)) " of " (size) } }
        },
    })
}

/// No browser shows this as a page. If reading fails on the way, the connection breaks, and so it is not kept.
pub(in crate::cli::ui) fn download(console: &Console, here: &Link, name: &str) -> Result<Response> {
    let (path, volume) = (path_of(here), here.get("volume"));
    // The page that says to wait would stay in the browser for good. Each try waits, and reading has its limit.
    let files = loop {
        match console.backup(name).and_then(|backup| console.volume(&backup, volume)) {
            Err(error) if error.is::<Pending>() => {}
            opened => break opened?,
        }
    };
    let last = path.file_name().or(Path::new(volume).file_name()).context("the address names no file")?;
    let (length, content, suffix) = match here.has("tar") {
        true => (None, console.wait(files.archive(&path, last.into()))?, ".tar"),
        false => console.wait(files.read(&path)).map(|(info, content)| (Some(info.size), content, ""))?,
    };
    let file_name = percent_encode(last.as_bytes(), IN_HEADER);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{file_name}{suffix}")),
        (header::CONTENT_SECURITY_POLICY, "sandbox".to_owned()),
    ];
    let length = length.map(|length| [(header::CONTENT_LENGTH, length.to_string())]);
    let content = content.inspect_err(move |error| tracing::warn!("cannot download {path:?}: {error:#}"));
    Ok((headers, length, Body::from_stream(content)).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_keeps_every_byte_of_a_path() {
        let path = PathBuf::from(OsString::from_vec(b"a b/100%41+\xff\n#?".to_vec()));
        let link = Place { backup: "b".into(), volume: "shop/data" }.link("files", &path).to_string();
        assert_eq!(path_of(&Link::parse("", link.split_once('?').unwrap().1.as_bytes())), path);
    }
}
