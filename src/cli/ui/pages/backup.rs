//! A backup's page: its head, and the tabs with its summary and its log.

use anyhow::Result;
use kube::ResourceExt;
use maud::{Markup, html};

use super::backups::{scope, test_badge};
use super::layout::Page;
use super::parts::{
    ROWS, action, ago, alert, badge, clock, empty, equal, filters, no_match, number, paged, phase, prose,
};
use super::{contents, files, plot};
use crate::api::{Backup, BackupStatus, PvcMethod, condition};
use crate::cli::commands::expiry;
use crate::cli::objects::{backups, runs};
use crate::cli::output::{bytes, count};
use crate::cli::ui::actions::Action;
use crate::cli::ui::cache::Pending;
use crate::cli::ui::console::{Console, MAX_LINES};
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::state_of;

const TABS: [(&str, &str); 5] =
    [("", "Summary"), ("objects", "Objects"), ("files", "Files"), ("diff", "Diff"), ("log", "Log")];
const LOG_LINES: usize = 500;

pub(in crate::cli::ui) fn has_tab(tab: &str) -> bool {
    TABS.iter().any(|(name, _)| *name == tab)
}

pub(in crate::cli::ui) fn page(console: &Console, here: &Link, name: &str, tab: &str) -> Result<Page> {
    let backup = console.backup(name)?;
    let stored = backups::ensure_stored(&backup);
    let head = html! {
        p.crumbs { a href="./backups" { "Backups" } }
        div.head {
            div {
                h1 { (name) " " (phase(&state_of(&backup))) " " (test_badge(&backup)) }
                p.facts {
                    span { (scope(&backup.spec)) }
                    @if let Some(started) = runs::started(&backup) { span { "Started " (ago(started)) } }
                }
            }
            @if stored.is_ok() {
                div.actions {
                    (action(console, Action::Test, "", &[("backup", name)]))
                    (action(console, Action::Rollback, "", &[("backup", name)]))
                    (action(console, Action::Restore, "primary", &[("backup", name)]))
                }
            }
        }
        nav.tabs aria-label="This backup" {
            @for (to, label) in TABS {
                a href=(Link::backup(name, to)) aria-current=[(to == tab).then_some("page")] { (label) }
            }
        }
    };
    let rest = match (tab, stored) {
        ("", _) => summary(console, here, &backup),
        ("log", _) => log(console, here, &backup),
        (_, Err(why)) => Ok(empty("Nothing is stored", prose(&format!("{why:#}")))),
        ("objects", _) => contents::objects(console, here, &backup),
        ("files", _) => files::tab(console, here, &backup),
        _ => contents::diff(console, here, &backup),
    };
    let page = Page::with_head(name, head, rest);
    Ok(Page { refresh: page.refresh || (tab.is_empty() && !backup.phase().is_final()), ..page })
}

fn summary(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let status = backup.status.clone().unwrap_or_default();
    let run = &status.run;
    let routine = [condition::QUEUED, condition::COMMITTING, condition::FINISHED, condition::COMPLETED];
    let checks = run.conditions.iter().filter(|check| !routine.contains(&check.type_.as_str()));
    let or_dash = |text: Option<String>| text.unwrap_or("–".to_owned());
    let tiles = [
        (number(runs::items_done(run)), "Objects"),
        (or_dash(runs::pvcs_with_data(&status)), "PVCs with data"),
        (or_dash(plot::size(backup).map(bytes)), "Size"),
        (or_dash(plot::seconds(backup).map(plot::duration)), "Duration"),
    ];
    let problems = problems(console, here, backup, &status)?;
    Ok(html! {
        @for text in run.validation_errors.iter().chain([&run.failure_reason]).chain(&backups::loss(backup)) {
            @if !text.is_empty() { (alert("bad", text)) }
        }
        @if !backup.phase().is_final() {
            (alert("busy", &runs::queued(run).map_or_else(|| runs::progress_summary(run), str::to_owned)))
        }
        div.tiles { @for (value, label) in &tiles { div.tile.plain { b { (value) } span { (label) } } } }
        (problems)
        (volumes(&backup.name_any(), &status))
        h2 { "Details" }
        dl.card.padded {
            @for (label, time) in [("Started", &run.start_timestamp), ("Ended", &run.completion_timestamp)] {
                @if let Some(time) = time { dt { (label) } dd { (clock(time.0)) } }
            }
            @if !console.cx.direct() {
                dt { "Location" } dd { (backup.spec.storage_location) }
                dt { "Expires" } dd { (expiry(backup)) }
            }
            @if let Some(schedule) = backups::schedule_of(backup) {
                dt { "Schedule" } dd { a href=(Link::to("backups").with("schedule", schedule)) { (schedule) } }
            }
            @if status.archive_bytes > 0 { dt { "Archive" } dd { (bytes(status.archive_bytes)) } }
            @if run.progress.total_bytes > 0 { dt { "Volume data" } dd { (bytes(run.progress.total_bytes)) } }
            @for check in checks {
                @let tone = match check.status.as_str() { "True" => "good", "False" => "bad", _ => "quiet" };
                dt { (check.type_) } dd { (badge(tone, &check.reason)) " " (prose(&check.message)) }
            }
            @for (label, map) in [("Labels", backup.labels()), ("Annotations", backup.annotations())] {
                @if !map.is_empty() {
                    dt { (label) } dd { @for (key, value) in map { div { code { (key) "=" (value) } } } }
                }
            }
        }
        (equal(console, &["backup", "describe", &backup.name_any()]))
    })
}

fn problems(console: &Console, here: &Link, backup: &Backup, status: &BackupStatus) -> Result<Markup> {
    let run = &status.run;
    if run.errors + run.warnings == 0 {
        return Ok(html! {});
    }
    let of_status = |text: &String| match text.strip_prefix("warning: ") {
        Some(text) => (false, text.to_owned()),
        None => (true, text.trim_start_matches("error: ").to_owned()),
    };
    let (mut all, mut unread) = (run.problems.iter().map(of_status).collect::<Vec<_>>(), None);
    if run.errors + run.warnings > all.len() as u64 && backups::ensure_stored(backup).is_ok() {
        match console.problems(backup) {
            Ok(records) => all = records.iter().map(|record| (record.outcome.is_error(), record.to_string())).collect(),
            Err(error) if error.is::<Pending>() => return Err(error),
            Err(error) => unread = Some(format!("Not all of them can be shown: {error:#}")),
        }
    }
    let (shown, pager) = paged(here, &all, ROWS, "problem");
    Ok(html! {
        h2 { "Problems " span.dim { (count(run.errors, "error")) ", " (count(run.warnings, "warning")) } }
        @if let Some(unread) = &unread { (alert("warn", unread)) }
        @if !shown.is_empty() {
            ul.card.rows { @for (is_error, text) in shown {
                li { (if *is_error { badge("bad", "Error") } else { badge("warn", "Warning") }) span { (prose(text)) } }
            } }
        }
        (pager)
    })
}

fn volumes(name: &str, status: &BackupStatus) -> Markup {
    let claims = &status.claims;
    html! {
        @if !claims.items.is_empty() {
            h2 {
                "PVCs" @if claims.total > claims.items.len() as u64 {
                    " " span.dim { "the log names all " (claims.total) }
                }
            }
            div.card { table.stack {
                thead { tr { th { "PVC" } th { "Data" } th { "Why" } } }
                tbody { @for pvc in &claims.items {
                    @let tone = match pvc.method {
                        PvcMethod::Failed => "bad",
                        PvcMethod::Skipped => "warn",
                        _ => "good",
                    };
                    tr {
                        th scope="row" {
                            @if matches!(pvc.method, PvcMethod::FileCopy | PvcMethod::MovedSnapshot) {
                                a.folder href=(Link::backup(name, "files").with("volume", &pvc.name)) { (pvc.name) }
                            } @else { (pvc.name) }
                        }
                        td data-label="Data" { (badge(tone, pvc.method.as_str())) }
                        td data-label="Why" { span { (prose(&pvc.reason)) } }
                    }
                } }
            } }
        }
    }
}

fn log(console: &Console, here: &Link, backup: &Backup) -> Result<Markup> {
    let (log, matches) = (console.log(backup)?, here.search());
    let found: Vec<_> = log.iter().filter(|line| matches(&[line.as_str()])).collect();
    let (shown, pager) = paged(here, &found, LOG_LINES, "line");
    let tone = |line: &str| match line.split(' ').find_map(|word| word.strip_prefix("level=")) {
        Some("error") => "bad",
        Some("warn" | "warning") => "warn",
        _ => "plain",
    };
    Ok(html! {
        (filters(here, "Search the log", html! {}))
        @if log.len() >= MAX_LINES {
            (alert("warn", &format!("Only the first {} lines were read.", number(MAX_LINES))))
        }
        @if log.is_empty() {
            (empty("The log is empty", html! { "This backup had nothing to remark on." }))
        } @else if found.is_empty() {
            (no_match(here))
        } @else {
            pre.card.output { @for line in shown { span class=(tone(line)) { (line) "\n" } } }
        }
        (pager)
        (equal(console, &["backup", "logs", &backup.name_any()]))
    })
}
