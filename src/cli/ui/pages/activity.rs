//! The commands that the console has started, and the cluster's restores.

use anyhow::Result;
use kube::ResourceExt;
use maud::{Markup, html};

use super::action::steps;
use super::layout::Page;
use super::parts::{ROWS, ago, alert, badge, command, empty, many, none, paged, phase, prose};
use crate::cli::objects::runs;
use crate::cli::output::span;
use crate::cli::ui::actions::{Action, Commands};
use crate::cli::ui::activity::{Execution, State};
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::threads::lock;

const LINES: usize = 1000;
/// How much of the output shows while it grows.
const TAIL: usize = 30;

fn link(id: usize) -> Link {
    Link::to(format!("activity/{id}"))
}

fn verdict(execution: &Execution) -> Markup {
    match (execution.end(), execution.is_dry_run) {
        (None, true) => badge("busy", "Dry run in progress"),
        (None, false) => badge("busy", "Running"),
        (Some((_, true)), true) => badge("quiet", "Dry run"),
        (Some((_, false)), true) => badge("bad", "Dry run failed"),
        (Some((_, true)), false) => badge("good", "Done"),
        (Some((_, false)), false) => badge("bad", "Failed"),
    }
}

pub(in crate::cli::ui) fn list(console: &Console, here: &Link) -> Result<Page> {
    let executions = console.activity.all();
    let head = html! {
        div.head { div { h1 { "Activity" } p.lead { "What this console has started since it was opened" } } }
        @if executions.is_empty() {
            (empty("Nothing yet", html! {
                @if console.read_only { "This console is read-only." }
                @else { "Backups, tests, restores and rollbacks that you start here show up with their output." }
            }))
        } @else {
            div.card { table.stack {
                thead { tr { th { "Action" } th { "Status" } th { "Started" } } }
                tbody { @for execution in &executions { tr {
                    th scope="row" { a href=(link(execution.id)) { (execution.commands.title) } }
                    td data-label="Status" { (verdict(execution)) }
                    td data-label="Started" { (ago(execution.started)) }
                } } }
            } }
        }
    };
    let page = Page::with_head("Activity", head, restores(console, here));
    Ok(Page { refresh: page.refresh || console.activity.running() > 0, ..page })
}

fn restores(console: &Console, here: &Link) -> Result<Markup> {
    let catalog = console.catalog()?;
    let real: Vec<_> = catalog.restores.iter().filter(|restore| !restore.spec.dry_run).collect();
    let (shown, pager) = paged(here, &real, ROWS, "restore");
    Ok(html! {
        @if !real.is_empty() {
            h2 { "Restores in the cluster" }
            div.card { table.stack {
                thead { tr { th { "Restore" } th { "Status" } th { "From" } th { "Started" } } }
                tbody { @for restore in shown {
                    @let (status, from) = (runs::status_of(*restore), &restore.spec.backup_name);
                    tr {
                        th scope="row" { (restore.name_any()) small { (runs::progress_summary(&status)) } }
                        td data-label="Status" {
                            div { (phase(&runs::phase_of(*restore))) small { (prose(&status.failure_reason)) } }
                        }
                        td data-label="From" {
                            @if from.is_empty() { (none()) } @else { a href=(Link::backup(from, "")) { (from) } }
                        }
                        td data-label="Started" { (runs::started(*restore).map_or_else(none, ago)) }
                    }
                } }
            } }
            (pager)
        }
    })
}

pub(in crate::cli::ui) fn page(console: &Console, here: &Link, execution: &Execution) -> Page {
    let (end, commands) = (execution.end(), &execution.commands);
    let took = end.map_or_else(jiff::Timestamp::now, |end| end.0).duration_since(execution.started);
    let (progress, output) = {
        let state = lock(&execution.state);
        (state.progress.clone(), output(here, &state, end.is_none()))
    };
    let body = html! {
        (steps(if execution.is_dry_run { 1 } else { 2 }))
        div.head { div {
            h1 { (commands.title) " " (verdict(execution)) }
            p.facts { span { "Started " (ago(execution.started)) } @if end.is_some() { span { "Took " (span(took)) } } }
        } }
        (command(if execution.is_dry_run { "Dry run" } else { "Command" }, &console.program.line(execution.words())))
        @if end.is_none() {
            div.card.padded.progress role="status" {
                @match &progress {
                    Some((done, total, text)) => { progress value=(done) max=(total) {} span { (text) } }
                    None => { progress {} span { "Working" } }
                }
                small { "It goes on if you leave this page." }
            }
        }
        (output)
        @if let Some((_, succeeded)) = end {
            @if execution.is_dry_run { (decision(console, execution)) } @else { (afterwards(commands, succeeded)) }
        }
    };
    Page { refresh: end.is_none(), ..Page::new(commands.title.as_str(), body) }
}

/// A plan's lines start with a sign.
fn output(here: &Link, state: &State, is_running: bool) -> Markup {
    let is_idle = |line: &str| line.starts_with("  unchanged ") || line.starts_with("  skipped ");
    let shown = state.lines.iter().filter(|line| here.has("all") || !is_idle(line));
    let lines: Vec<_> = shown.map(String::as_str).collect();
    let (shown, pager) = match is_running {
        true => (&lines[lines.len().saturating_sub(TAIL)..], html! {}),
        false => paged(here, &lines, LINES, "line"),
    };
    let tone = |line: &str| match line.trim_start().split(' ').next() {
        Some("error:") => "bad",
        Some("warning:") => "warn",
        Some("+") => "good",
        Some("-") => "bad",
        Some("~" | "!") => "warn",
        _ => "plain",
    };
    let idle = state.lines.len() - lines.len();
    html! {
        @if state.dropped > 0 {
            (alert("warn", &format!("The output is too long: its first {} are left out.", many(state.dropped, "line"))))
        }
        @if !shown.is_empty() { pre.card.output { @for line in shown { span class=(tone(line)) { (line) "\n" } } } }
        @if idle > 0 && !is_running {
            p.foot {
                a href=(here.with("all", 1)) { "Also show what is unchanged or skipped (" (many(idle, "line")) ")" }
            }
        }
        (pager)
    }
}

fn decision(console: &Console, dry_run: &Execution) -> Markup {
    let (commands, confirmed) = (&dry_run.commands, *lock(&dry_run.confirmed));
    let change = html! { a.button href=(commands.form) { "Change" } };
    html! {
        div.card.padded.decision {
            @if let Some(id) = confirmed {
                p { "This has been " a href=(link(id)) { "carried out" } "." }
            } @else {
                @match dry_run.ensure_confirmable() {
                    Ok(()) => {
                        h2 { "Nothing has been changed yet" }
                        (command("Will run", &console.program.line(&commands.real)))
                        form.submit method="post" action=(link(dry_run.id)) {
                            @let class = if commands.action == Action::Rollback { "danger" } else { "primary" };
                            button class=(class) { (commands.action.label()) }
                            (change)
                        }
                    }
                    Err(why) => {
                        h2 { "Nothing was changed" } p { "This cannot go on: " (why) "." }
                        (command("To go on all the same, run", &console.program.line(&commands.real)))
                        div.submit { (change) }
                    }
                }
            }
        }
    }
}

fn afterwards(commands: &Commands, succeeded: bool) -> Markup {
    let backup = commands.form.get(if commands.action == Action::Backup { "name" } else { "backup" }).trim();
    html! {
        div.submit {
            a.button.primary href="./" { "Back to the overview" }
            @if succeeded || commands.action != Action::Backup {
                a.button href=(Link::backup(backup, "")) { "Open the backup" }
            }
            @if !succeeded { a.button href=(commands.form) { "Try again" } }
        }
    }
}
