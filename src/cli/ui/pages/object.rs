//! An object's page: its history, and the object as one backup has it.

use anyhow::{Context as _, Result, ensure};
use maud::{Markup, html};
use serde_json::Value;

use super::layout::Page;
use super::parts::{action, ago, alert, badge, changes, equal, many, paged, prose, unavailable};
use crate::archive::ItemKey;
use crate::cli::history::{Event, Query, Version};
use crate::cli::objects::{backups, runs};
use crate::cli::ui::actions::Action;
use crate::cli::ui::cache::Pending;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::takes;
use crate::json;
use crate::kinds::SECRETS;

/// How many backups are searched, unless all are asked for.
const SEARCHED: usize = 100;
const VERSIONS: usize = 20;

pub(in crate::cli::ui) fn page(console: &Console, here: &Link) -> Result<Page> {
    let (key, backup) = (ItemKey::new(here.get("type"), here.get("namespace"), here.get("name")), here.get("backup"));
    ensure!(here.has("type") && here.has("name"), "the address names no object");
    let (written, hidden) = (key.to_string(), key.resource == SECRETS && !here.has("reveal"));
    let history = history(console, here, &key);
    let saved = (!backup.is_empty()).then(|| saved(console, backup, &key, hidden));
    let refresh = saved.iter().chain([&history]).any(|part| part.as_ref().is_err_and(|error| error.is::<Pending>()));
    let show = |part: Result<Markup>| part.unwrap_or_else(|error| unavailable(&error));
    let restore = [("backup", backup), ("only", written.as_str()), ("existing", "update")];
    let body = html! {
        p.crumbs {
            a href="./backups" { "Backups" }
            @if !backup.is_empty() { a href=(Link::backup(backup, "objects")) { (backup) } }
        }
        div.head {
            div {
                h1 { (key.name) }
                p.facts {
                    span { (key.resource) }
                    @if !key.namespace.is_empty() { span { "Namespace " (key.namespace) } }
                }
            }
            div.actions {
                @if key.resource == SECRETS {
                    @let (reveal, label) = if hidden { ("1", "Show values") } else { ("", "Hide values") };
                    a.button href=(here.with("reveal", reveal)) { (label) }
                }
                @if !backup.is_empty() { (action(console, Action::Restore, "primary", &restore)) }
            }
        }
        div.columns {
            div { h2 { "History" } (show(history)) }
            @if let Some(saved) = saved { div { h2 { "As saved in " (backup) } (show(saved)) } }
        }
    };
    Ok(Page { refresh, ..Page::new(written.as_str(), body) })
}

fn history(console: &Console, here: &Link, key: &ItemKey) -> Result<Markup> {
    let catalog = console.catalog()?;
    let stored = catalog.backups.iter().filter(|backup| backups::ensure_stored(backup).is_ok());
    let mut holders = stored.filter(|backup| key.namespace.is_empty() || takes(&backup.spec, &key.namespace));
    let oldest = holders.nth(SEARCHED - 1).filter(|_| !here.has("all") && holders.next().is_some());
    let (object, since) = (key.to_string(), oldest.and_then(runs::started));
    let history = console.history(Query {
        object: object.clone(),
        show_secrets: here.has("reveal"),
        since,
        ..Query::default()
    })?;
    let versions: Vec<_> = history.versions.iter().enumerate().rev().collect();
    let (shown, pager) = paged(here, &versions, VERSIONS, "version");
    Ok(html! {
        @if let Some(why) = &history.live_unknown { (alert("warn", &format!("The live object is not shown: {why}"))) }
        @if let Some(first) = history.unreadable.first() {
            @let unread = many(history.unreadable.len(), "backup");
            (alert("warn", &format!("{unread} cannot be read, so changes may be missing: {}", first.cause)))
        }
        @for (at, found) in shown { (version(key, found, *at == 0 && since.is_some())) }
        (pager)
        @if since.is_some() {
            p.foot { "From the last " (SEARCHED) " backups. " a href=(here.with("all", 1)) { "Search them all" } }
        }
        (equal(console, &["history", &object]))
    })
}

/// `is_cut` if earlier backups were not searched.
fn version(key: &ItemKey, version: &Version, is_cut: bool) -> Markup {
    let (tone, label) = match version.event {
        Event::Appeared if is_cut => ("quiet", "Present"),
        Event::Appeared => ("good", "Appeared"),
        Event::Changed => ("warn", "Changed"),
        Event::Vanished => ("bad", "Vanished"),
        Event::Unchanged => ("quiet", "Unchanged"),
        Event::Absent => ("quiet", "Absent"),
    };
    html! {
        section.card.entry {
            header {
                (badge(tone, label))
                @if let Some(backup) = &version.backup {
                    @let is_gone = version.event == Event::Vanished;
                    a href=(if is_gone { Link::backup(backup, "") } else { Link::object(backup, key) }) { (backup) }
                    span.dim { (ago(version.time)) }
                } @else { b { "Live in the cluster" } }
            }
            @if !version.changes.is_empty() { (changes(&version.changes)) }
            @if !version.remark.is_empty() { footer { (prose(&version.remark)) } }
            @if let Some(last) = version.same_in.last() {
                footer { "The same in " (many(version.same_in.len(), "later backup")) ", up to " (last) }
            }
        }
    }
}

fn saved(console: &Console, backup: &str, key: &ItemKey, hidden: bool) -> Result<Markup> {
    let entry = console.object(&console.backup(backup)?, key)?;
    let mut object = json::parse_without(&entry.json, &["metadata", "managedFields"]).context("it is not JSON")?;
    if hidden {
        hide_values(&mut object);
    }
    let yaml = serde_saphyr::to_string(&object).context("cannot show it as YAML")?;
    Ok(html! { pre.card.output { (yaml) } (equal(console, &["backup", "cat", backup, &key.to_string()])) })
}

/// Deployment tools copy a whole Secret into an annotation.
fn hide_values(secret: &mut Value) {
    for path in ["/data", "/stringData", "/metadata/annotations"] {
        let values = secret.pointer_mut(path).and_then(Value::as_object_mut);
        values.into_iter().flat_map(|map| map.values_mut()).for_each(|value| *value = "(hidden)".into());
    }
}
