//! The list of backups.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use kube::ResourceExt;
use maud::{Markup, html};

use super::layout::Page;
use super::parts::{
    ROWS, action, ago, badge, clock, empty, filters, many, no_match, none, number, paged, phase, prose, select,
};
use super::plot;
use crate::api::{Backup, BackupSpec};
use crate::cli::commands::is_whole;
use crate::cli::objects::{backups, runs};
use crate::cli::output::{abbreviate, bytes};
use crate::cli::ui::actions::Action;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::{passed_in_part, state_of, takes, tested};

pub(in crate::cli::ui) fn page(console: &Console, here: &Link) -> Result<Page> {
    let (catalog, matches) = (console.catalog()?, here.search());
    let (schedule, status, namespace) = (here.get("schedule"), here.get("status"), here.get("namespace"));
    let states: Vec<_> = catalog.backups.iter().map(state_of).collect();
    let (mut found, mut taken) = (Vec::new(), HashMap::new());
    for (backup, state) in catalog.backups.iter().zip(&states) {
        let spec = &backup.spec;
        let filter = (&spec.included_namespaces, &spec.excluded_namespaces);
        if (status.is_empty() || state == status)
            && (schedule.is_empty() || backups::schedule_of(backup).is_some_and(|own| own == schedule))
            && matches(&[backup.metadata.name.as_deref().unwrap_or_default()])
            && (namespace.is_empty() || *taken.entry(filter).or_insert_with(|| takes(spec, namespace)))
        {
            found.push(backup);
        }
    }
    let (shown, pager) = paged(here, &found, ROWS, "backup");
    let schedules: BTreeSet<_> = catalog.backups.iter().filter_map(backups::schedule_of).map(String::as_str).collect();
    let namespaces: BTreeSet<_> = catalog.namespaces.iter().map(|row| row.namespace.as_str()).collect();
    let choices = html! {
        (select(here, "namespace", "Any namespace", namespaces))
        (select(here, "schedule", "Any schedule", schedules))
        (select(here, "status", "Any status", states.iter().map(String::as_str).collect::<BTreeSet<_>>()))
    };
    let body = html! {
        div.head {
            div { h1 { "Backups" } p.lead { (many(found.len(), "backup")) ", newest first" } }
            div.actions { (action(console, Action::Backup, "primary", &[("namespaces", namespace)])) }
        }
        @if catalog.backups.is_empty() {
            @let advice = format!("There are none in {}. Take one with `ark backup create`.", console.cx.scope());
            (empty("No backups yet", prose(&advice)))
        } @else {
            (filters(here, "Find a backup", choices))
            @if found.is_empty() { (no_match(here)) } @else {
                @if here.has("schedule") || here.has("namespace") { div.card.padded { (plot::timeline(shown)) } }
                (table(shown))
            }
        }
        (pager)
        p.foot { "As of " (clock(catalog.read)) }
    };
    Ok(Page::new("Backups", body))
}

/// Which namespaces a spec takes.
pub(super) fn scope(spec: &BackupSpec) -> String {
    let mut text = match &spec.included_namespaces[..] {
        [] => "All namespaces".to_owned(),
        [all] if all == "*" => "All namespaces".to_owned(),
        some => abbreviate(some, 4, ", "),
    };
    if !spec.excluded_namespaces.is_empty() {
        text += &format!(", except {}", abbreviate(&spec.excluded_namespaces, 3, ", "));
    }
    if is_whole(spec) { text } else { format!("{text} (in part)") }
}

pub(super) fn test_badge(backup: &Backup) -> Markup {
    match tested(backup) {
        Some(_) if passed_in_part(backup) => badge("warn", "Test passed in part"),
        Some((true, _)) => badge("good", "Test passed"),
        Some((false, _)) => badge("bad", "Test failed"),
        None => html! {},
    }
}

fn table(backups: &[&Backup]) -> Markup {
    html! {
        div.card { table.stack {
            thead { tr {
                th { "Backup" } th { "Status" } th { "Started" }
                th.num { "Objects" } th.num { "PVCs with data" } th.num { "Size" } th.num { "Took" }
            } }
            tbody { @for backup in backups {
                @let (name, status) = (backup.name_any(), backup.status.clone().unwrap_or_default());
                tr {
                    th scope="row" { a href=(Link::backup(&name, "")) { (name) } small { (scope(&backup.spec)) } }
                    td data-label="Status" { div { (phase(&state_of(backup))) " " (test_badge(backup)) } }
                    td data-label="Started" { (runs::started(*backup).map_or_else(none, ago)) }
                    td.num data-label="Objects" { (number(runs::items_done(&status.run))) }
                    td.num data-label="PVCs with data" { (runs::pvcs_with_data(&status).unwrap_or("–".into())) }
                    td.num data-label="Size" { (plot::size(backup).map_or("–".into(), bytes)) }
                    td.num data-label="Took" { (plot::seconds(backup).map_or("–".into(), plot::duration)) }
                }
            } }
        } }
    }
}
