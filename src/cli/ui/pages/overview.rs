//! The first page: what would be lost right now.

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};

use super::layout::Page;
use super::parts::{
    ROWS, action, ago, alert, badge, clock, empty, filters, many, no_match, none, number, paged, roughly,
};
use crate::cli::objects::runs;
use crate::cli::output::abbreviate;
use crate::cli::ui::actions::Action;
use crate::cli::ui::catalog::Catalog;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::{Level, Protection, is_synced, passed_in_part};

const TITLE: &str = "What would I lose right now?";

pub(in crate::cli::ui) fn page(console: &Console, here: &Link) -> Result<Page> {
    let (catalog, matches) = (console.catalog()?, here.search());
    let rows: Vec<_> = catalog.namespaces.iter().filter(|row| matches(&[row.namespace.as_str()])).collect();
    let (shown, pager) = paged(here, &rows, ROWS, "namespace");
    let body = html! {
        div.head {
            div { h1 { (TITLE) } p.lead { (answer(&catalog)) } }
            div.actions { (action(console, Action::Backup, "primary", &[])) }
        }
        @for text in &catalog.alerts { (alert("bad", text)) }
        @if catalog.sees_cluster { (figures(&catalog)) }
        @if catalog.namespaces.len() > 12 || here.has("q") { (filters(here, "Find a namespace", html! {})) }
        @if catalog.namespaces.is_empty() {
            (empty("No namespace to show", html! { "The " a href="./backups" { "backups" } " can still be browsed." }))
        } @else if rows.is_empty() {
            (no_match(here))
        } @else {
            div.card { table.stack {
                thead { tr {
                    th { "Namespace" } th { "Protection" } th { "Last good backup" } th { "Last passed test" }
                    th { "PVCs" } th { span.unseen { "Actions" } }
                } }
                tbody { @for protection in shown { (row(console, &catalog, protection)) } }
            } }
        }
        (pager)
        p.foot { "As of " (clock(catalog.read)) }
    };
    Ok(Page::new("Overview", body))
}

fn at_level(catalog: &Catalog, level: Level) -> usize {
    catalog.namespaces.iter().filter(|row| row.level == level).count()
}

/// Whether each PVC in the cluster has its data in a backup.
fn live_pvcs(catalog: &Catalog) -> impl Iterator<Item = Option<bool>> {
    catalog.namespaces.iter().filter(|row| row.live.is_some()).flat_map(|row| &row.pvcs).map(|pvc| pvc.1)
}

fn answer(catalog: &Catalog) -> String {
    if !catalog.sees_cluster {
        return "That cannot be told without the cluster.".to_owned();
    }
    let saved = || catalog.namespaces.iter().filter(|row| row.live.is_some() && row.last_good.is_some());
    let oldest = saved().filter_map(|row| runs::started(&catalog.backups[row.last_good?])).min();
    let Some(oldest) = oldest else { return "Everything: no namespace has a good backup.".to_owned() };
    let age = roughly(Timestamp::now().duration_since(oldest).as_secs().unsigned_abs());
    let pvcs = |data| saved().flat_map(|row| &row.pvcs).filter(|pvc| pvc.1 == data).count();
    let (whole, unsaved, unknown) = (at_level(catalog, Level::Unprotected), pvcs(Some(false)), pvcs(None));
    let is_unlisted = |row: &&Protection| row.live.as_ref().is_some_and(|live| live.pvcs.is_none());
    let is_of_another = |row: &&Protection| row.last_good.is_some_and(|at| is_synced(&catalog.backups[at]));
    let doubted = saved().filter(|row| is_unlisted(row) || is_of_another(row)).count();
    let losses = [
        (whole > 0).then(|| format!("all of {}", many(whole, "namespace"))),
        (unsaved > 0)
            .then(|| format!("the data of {}{}", many(unsaved, "PVC"), if whole > 0 { " elsewhere" } else { "" })),
        (unknown > 0).then(|| format!("perhaps the data of {}", many(unknown, "PVC"))),
        (doubted > 0).then(|| format!("perhaps more of {}", many(doubted, "namespace"))),
    ];
    match losses.into_iter().flatten().collect::<Vec<_>>().join(", ") {
        losses if losses.is_empty() => format!("You would lose up to {age} of changes."),
        losses => format!("You would lose {losses}, and up to {age} of other changes."),
    }
}

fn figures(catalog: &Catalog) -> Markup {
    let level = |level| at_level(catalog, level);
    let (pvcs, saved) = (live_pvcs(catalog).count(), live_pvcs(catalog).filter(|data| *data == Some(true)).count());
    let tile = |tone: &str, count: usize, label: &str| {
        let tone = if count > 0 { tone } else { "quiet" };
        html! { div class={ "tile " (tone) } { b { (number(count)) } span { (label) } } }
    };
    html! {
        div.tiles {
            (tile("bad", level(Level::Unprotected), "Unprotected"))
            (tile("warn", level(Level::AtRisk), "At risk"))
            (tile("good", level(Level::Protected), "Protected"))
            div.tile.plain { b { (number(saved)) small { " of " (number(pvcs)) } } span { "PVCs with data saved" } }
        }
    }
}

fn row(console: &Console, catalog: &Catalog, row: &Protection) -> Markup {
    let namespace = row.namespace.as_str();
    let (tone, label) = match row.level {
        Level::Unprotected => ("bad", "Unprotected"),
        Level::AtRisk => ("warn", "At risk"),
        Level::Protected => ("good", "Protected"),
        Level::OnlyInBackups => ("quiet", "Only in backups"),
    };
    let good = row.last_good.map(|at| &catalog.backups[at]);
    let name = good.map(ResourceExt::name_any).unwrap_or_default();
    html! {
        tr {
            th scope="row" {
                a href=(Link::to("backups").with("namespace", namespace)) { (namespace) }
                @if !row.schedules.is_empty() { small { (abbreviate(&row.schedules, 2, ", ")) } }
            }
            td data-label="Protection" {
                div { (badge(tone, label)) @for concern in &row.concerns { small { (concern) } } }
            }
            td data-label="Last good backup" { div {
                @if let Some(started) = good.and_then(runs::started) { (ago(started)) }
                @if good.is_some() {
                    small { a href=(Link::backup(&name, "")) { (name) } }
                } @else { span.dim { "Never" } }
            } }
            td data-label="Last passed test" { div {
                @if let Some((at, time)) = row.last_test {
                    a href=(Link::backup(&catalog.backups[at].name_any(), "")) { (ago(time)) }
                    @if passed_in_part(&catalog.backups[at]) { small { "Only in part" } }
                } @else { span.dim { "Never" } }
            } }
            td data-label="PVCs" { div { (pvcs(row)) } }
            td.end {
                @if row.level == Level::OnlyInBackups {
                    (action(console, Action::Restore, "small", &[("backup", name.as_str()), ("namespaces", namespace)]))
                } @else {
                    @if good.is_some() {
                        @let values = [("namespace", namespace), ("backup", name.as_str())];
                        (action(console, Action::Rollback, "small", &values))
                    }
                    (action(console, Action::Backup, "small", &[("namespaces", namespace)]))
                }
            }
        }
    }
}

fn pvcs(row: &Protection) -> Markup {
    let named = |data| row.pvcs.iter().filter(|pvc| pvc.1 == data).map(|pvc| pvc.0.clone()).collect::<Vec<_>>();
    let (with, without, unknown) = (named(Some(true)), named(Some(false)), named(None));
    html! {
        @if row.pvcs.is_empty() { (none()) } @else { (with.len()) " of " (row.pvcs.len()) " with data" }
        @if !without.is_empty() { small.loss { "Without: " (abbreviate(&without, 3, ", ")) } }
        @if !unknown.is_empty() { small { "Not known: " (abbreviate(&unknown, 3, ", ")) } }
    }
}
