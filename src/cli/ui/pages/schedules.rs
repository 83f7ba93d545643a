//! A timeline for each schedule.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::ResourceExt;
use maud::{Markup, html};

use super::backups::scope;
use super::layout::Page;
use super::parts::{action, ago, alert, clock, empty, filters, many, no_match, paged, phase, prose};
use super::plot;
use crate::api::{Backup, Schedule, labels};
use crate::cli::objects::{backups, runs, schedules};
use crate::cli::ui::actions::Action;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::is_good;

const PER_PAGE: usize = 10;

/// A store has no Schedules, and a deleted one leaves its backups.
#[derive(Default)]
struct Series<'a> {
    schedule: Option<&'a Schedule>,
    backups: Vec<&'a Backup>,
}

pub(in crate::cli::ui) fn page(console: &Console, here: &Link) -> Result<Page> {
    let (catalog, matches) = (console.catalog()?, here.search());
    let mut all = BTreeMap::<String, Series<'_>>::new();
    for schedule in &catalog.schedules {
        all.entry(labels::value(&schedule.name_any())).or_default().schedule = Some(schedule);
    }
    for backup in &catalog.backups {
        all.entry(backups::schedule_of(backup).cloned().unwrap_or_default()).or_default().backups.push(backup);
    }
    let mut found: Vec<_> = all.iter().filter(|(label, _)| matches(&[label.as_str()])).collect();
    found.sort_by_key(|(label, _)| label.is_empty());
    let (shown, pager) = paged(here, &found, PER_PAGE, "schedule");
    let body = html! {
        div.head {
            div { h1 { "Schedules" } p.lead { "The last " (plot::COLUMNS) " backups of each, oldest on the left" } }
            p.legend { span.good { "Completed" } span.warn { "PartiallyFailed" } span.bad { "Failed or damaged" } }
        }
        @if all.len() > PER_PAGE || here.has("q") { (filters(here, "Find a schedule", html! {})) }
        @if all.keys().all(String::is_empty) {
            (empty("No schedules", prose("With Ark installed, `ark schedule create` takes backups on a timetable.")))
        } @else if found.is_empty() {
            (no_match(here))
        }
        @for (label, series) in shown { (card(console, label, series)) }
        (pager)
        p.foot { "As of " (clock(catalog.read)) }
    };
    Ok(Page::new("Schedules", body))
}

fn card(console: &Console, label: &str, series: &Series<'_>) -> Markup {
    let name = series.schedule.map_or(label.to_owned(), ResourceExt::name_any);
    let good = series.backups.iter().find(|backup| is_good(backup)).and_then(|backup| runs::started(*backup));
    let status = series.schedule.and_then(|schedule| schedule.status.clone()).unwrap_or_default();
    html! {
        section.card.padded {
            div.head {
                div {
                    h2 {
                        @if name.is_empty() { "Without a schedule" } @else { (name) }
                        @if let Some(schedule) = series.schedule { " " (phase(&schedules::state(schedule))) }
                    }
                    p.facts {
                        @if let Some(schedule) = series.schedule {
                            span { code { (schedule.spec.schedule) } " " (schedule.spec.time_zone) }
                            span { (scope(&schedule.spec.template)) }
                            @if let Some(next) = schedules::next_backup(schedule) { span { "Next " (ago(next.0)) } }
                        }
                        span { @if let Some(good) = good { "Last good " (ago(good)) } @else { "No good backup yet" } }
                    }
                }
                div.actions {
                    @if !label.is_empty() && !series.backups.is_empty() {
                        a.button.small href=(Link::to("backups").with("schedule", label)) {
                            (many(series.backups.len(), "backup"))
                        }
                    }
                    @if series.schedule.is_some() {
                        (action(console, Action::Backup, "small", &[("schedule", name.as_str())]))
                    }
                }
            }
            @for error in &status.validation_errors { (alert("bad", error)) }
            @if !series.backups.is_empty() { (plot::timeline(&series.backups)) }
        }
    }
}
