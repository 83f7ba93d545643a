//! The tabs with a backup's objects, and with how the cluster differs from them.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;
use maud::{Markup, html};

use super::parts::{ROWS, action, ago, badge, changes, empty, equal, filters, no_match, number, paged, select};
use crate::api::Backup;
use crate::archive::ItemKey;
use crate::cli::ui::actions::Action;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;

/// The search form for some keys, and what it lets through.
fn key_filter<'a, 'b, I: Iterator<Item = &'b ItemKey>>(
    here: &'a Link,
    keys: I,
    more: Markup,
) -> (Markup, impl Fn(&ItemKey) -> bool + use<'a, I>) {
    let (mut types, mut namespaces, mut last) = (BTreeSet::new(), BTreeSet::new(), ("", ""));
    for key in keys {
        // They are sorted, so most repeat the one before.
        let next = (key.resource.as_str(), key.namespace.as_str());
        if std::mem::replace(&mut last, next) != next {
            types.insert(next.0);
            namespaces.insert(next.1);
        }
    }
    namespaces.remove("");
    let fields = html! {
        (select(here, "type", "Any type", types)) (select(here, "namespace", "Any namespace", namespaces)) (more)
    };
    let (resource, namespace, matches) = (here.get("type"), here.get("namespace"), here.search());
    let allows = move |key: &ItemKey| {
        (resource.is_empty() || key.resource == resource)
            && (namespace.is_empty() || key.namespace == namespace)
            && matches(&[key.name.as_str(), key.resource.as_str(), key.namespace.as_str()])
    };
    (filters(here, "Find an object", fields), allows)
}

pub(super) fn objects(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let (index, name) = (console.index(backup)?, backup.name_any());
    let (form, allows) = key_filter(here, index.keys.iter(), html! {});
    let found: Vec<_> = index.keys.iter().filter(|key| allows(key)).collect();
    let (shown, pager) = paged(here, &found, ROWS, "object");
    Ok(html! {
        (form)
        @if index.keys.is_empty() {
            (empty("No objects", html! { "Nothing matched this backup's filters." }))
        } @else if found.is_empty() {
            (no_match(here))
        } @else {
            div.card { table.stack {
                thead { tr { th { "Name" } th { "Type" } th { "Namespace" } } }
                tbody { @for key in shown { tr {
                    th scope="row" { a href=(Link::object(&name, key)) { (key.name) } }
                    td data-label="Type" { (key.resource) }
                    td data-label="Namespace" { @if key.namespace.is_empty() { "–" } @else { (key.namespace) } }
                } } }
            } }
        }
        (pager)
        (equal(console, &["backup", "ls", &name]))
    })
}

pub(super) fn diff(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let (diff, name) = (console.diff(backup)?, backup.name_any());
    let (time, all) = &*diff;
    let (kinds, wanted) = (["changed", "removed", "added"], here.get("difference"));
    let (form, allows) =
        key_filter(here, all.iter().map(|it| &it.key), select(here, "difference", "Any difference", kinds));
    let found: Vec<_> =
        all.iter().filter(|it| (wanted.is_empty() || it.difference == wanted) && allows(&it.key)).collect();
    let (shown, pager) = paged(here, &found, ROWS, "object");
    let counts = kinds.map(|kind| format!("{} {kind}", number(all.iter().filter(|it| it.difference == kind).count())));
    Ok(html! {
        @if all.is_empty() {
            (empty("Nothing has changed", html! {
                "The cluster's objects matched this backup " (ago(*time)) ". Volume data is not compared."
            }))
        } @else {
            p.lead { "In the cluster since this backup: " (counts.join(", ")) ". Compared " (ago(*time)) "." }
            (form)
            @if found.is_empty() { (no_match(here)) }
        }
        @for it in shown {
            @let (tone, label) = match it.difference.as_str() {
                "added" => ("good", "Added"), "removed" => ("bad", "Removed"), _ => ("warn", "Changed")
            };
            @let (key, existing) = (it.key.to_string(), if label == "Changed" { "update" } else { "" });
            section.card.entry {
                header {
                    (badge(tone, label))
                    a href=(Link::object(if label == "Added" { "" } else { name.as_str() }, &it.key)) { (key) }
                    @if label != "Added" {
                        @let values = [("backup", name.as_str()), ("only", key.as_str()), ("existing", existing)];
                        (action(console, Action::Restore, "small", &values))
                    }
                }
                @if !it.changes.is_empty() { (changes(&it.changes)) }
            }
        }
        (pager)
        (equal(console, &["backup", "diff", &name]))
    })
}
