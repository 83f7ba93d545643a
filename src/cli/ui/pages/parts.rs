//! What several pages draw.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};

use crate::api::clip;
use crate::cli::output::changes::{self, Mark};
use crate::cli::output::{self, with_program_name};
use crate::cli::ui::actions::Action;
use crate::cli::ui::cache::Pending;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::run::Change;

/// The rows of a table on one page.
pub(super) const ROWS: usize = 50;
/// Of one object's diff.
const CHANGES: usize = 100;
const CHANGED_LINES: usize = 200;
const VALUE_BYTES: usize = 2000;

/// A message, with what it quotes in backticks as code.
pub(super) fn prose(text: &str) -> Markup {
    let text = with_program_name(text);
    html! {
        @for (at, part) in text.split('`').enumerate() {
            @if at % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// With its thousands set apart.
pub(super) fn number(value: impl Display) -> String {
    let mut digits = value.to_string();
    let commas: Vec<_> = (1..digits.len()).rev().skip(2).step_by(3).collect();
    commas.into_iter().for_each(|at| digits.insert(at, ','));
    digits
}

pub(super) fn many(count: usize, noun: &str) -> String {
    output::count(number(count), noun)
}

pub(super) fn clock(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// A length of time, to the nearest of one unit.
pub(super) fn roughly(seconds: u64) -> String {
    match seconds {
        0..90 => format!("{seconds} s"),
        90..5400 => format!("{} min", (seconds + 30) / 60),
        5400..172_800 => format!("{} h", (seconds + 1800) / 3600),
        _ => format!("{} days", (seconds + 43_200) / 86_400),
    }
}

pub(super) fn relative(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_secs() {
        seconds @ 0.. => format!("{} ago", roughly(seconds.unsigned_abs())),
        seconds => format!("in {}", roughly(seconds.unsigned_abs())),
    }
}

pub(super) fn ago(time: Timestamp) -> Markup {
    html! { time datetime=(output::time(time)) title=(clock(time)) { (relative(time)) } }
}

pub(super) fn none() -> Markup {
    html! { span.dim { "–" } }
}

/// The class that colours a phase.
pub(super) fn tone(phase: &str) -> &'static str {
    match phase {
        "Completed" | "Enabled" => "good",
        "PartiallyFailed" | "Paused" => "warn",
        "New" | "Queued" | "InProgress" => "busy",
        "Cancelled" | "Deleting" => "quiet",
        _ => "bad",
    }
}

pub(super) fn badge(tone: &str, text: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (text) } }
}

pub(super) fn phase(phase: &str) -> Markup {
    badge(tone(phase), phase)
}

pub(super) fn alert(tone: &str, text: &str) -> Markup {
    html! { p class={ "alert " (tone) } role="alert" { (prose(text)) } }
}

pub(super) fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.card.empty { h2 { (title) } p { (advice) } } }
}

pub(super) fn no_match(here: &Link) -> Markup {
    empty(
        "Nothing matches",
        html! { "Try fewer words, or " a href=(Link::to(here.path.as_str())) { "clear the filters" } "." },
    )
}

/// Stands in for what is still being read, or cannot be.
pub(super) fn unavailable(error: &anyhow::Error) -> Markup {
    html! {
        @if error.is::<Pending>() {
            div.card.empty.waiting role="status" {
                h2 { (error) "…" } progress {} p { "This page fills in by itself." }
            }
        } @else {
            div.card.empty.failed role="alert" { h2 { "This cannot be shown" } p { (prose(&format!("{error:#}"))) } }
        }
    }
}

/// A command to copy. One click selects all of it.
pub(super) fn command(label: &str, line: &str) -> Markup {
    html! {
        div.command {
            span { (label) }
            // A line may break between words, but not after a flag's dashes.
            code { @for (at, word) in line.split(' ').enumerate() { @if at > 0 { " " } b { (word) } } }
        }
    }
}

pub(super) fn equal(console: &Console, words: &[&str]) -> Markup {
    command("In a terminal", &console.program.line(words))
}

/// Leads to an action's form, filled in with `values`.
pub(super) fn action(console: &Console, action: Action, class: &str, values: &[(&str, &str)]) -> Markup {
    let link = values.iter().fold(action.link(), |link, (name, value)| link.with(name, value));
    html! { @if !console.read_only { a class={ "button " (class) } href=(link) { (action.label()) } } }
}

/// A search box, with more `fields` beside it.
pub(super) fn filters(here: &Link, placeholder: &str, fields: Markup) -> Markup {
    html! {
        form.filters role="search" action=(Link::to(here.path.as_str())) {
            input type="search" name="q" value=(here.get("q")) placeholder=(placeholder) aria-label=(placeholder);
            (fields)
            button { "Search" }
        }
    }
}

/// `any` names the empty choice.
pub(super) fn select<'a>(here: &Link, name: &str, any: &str, choices: impl IntoIterator<Item = &'a str>) -> Markup {
    let (chosen, mut choices) = (here.get(name), choices.into_iter().map(str::to_owned).collect::<Vec<_>>());
    if !chosen.is_empty() && !choices.iter().any(|choice| choice == chosen) {
        choices.push(chosen.to_owned());
    }
    html! {
        select name=(name) aria-label=(name) {
            option value="" { (any) }
            @for choice in &choices { option selected[choice == chosen] { (choice) } }
        }
    }
}

/// The rows of the page that `here` asks for, and the links to the others.
pub(super) fn paged<'a, T>(here: &Link, all: &'a [T], size: usize, noun: &str) -> (&'a [T], Markup) {
    let pages = all.len().div_ceil(size).max(1);
    let page = here.get("page").parse().unwrap_or(1).clamp(1, pages);
    let (start, end) = ((page - 1) * size, (page * size).min(all.len()));
    let links = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                span { (number(start + 1)) "–" (number(end)) " of " (many(all.len(), noun)) }
                @for (label, to) in [("First", 1), ("Previous", page - 1), ("Next", page + 1), ("Last", pages)] {
                    @if to != page && (1..=pages).contains(&to) {
                        a.button.small href=(here.with("page", to)) { (label) }
                    }
                }
            }
        }
    };
    (&all[start..end], links)
}

/// The fields that differ, each with its old and new lines.
pub(super) fn changes(changes: &[Change]) -> Markup {
    html! {
        div.changes {
            @for change in changes.iter().take(CHANGES) {
                @let lines = changes::lines(change);
                div.path { (change.path) }
                @for (mark, line) in lines.iter().take(CHANGED_LINES) {
                    @let line = clip(line, VALUE_BYTES);
                    @if matches!(mark, Mark::Add) { ins { "+ " (line) } } @else { del { "- " (line) } }
                }
                @if lines.len() > CHANGED_LINES { div.path { "and " (many(lines.len() - CHANGED_LINES, "more line")) } }
            }
            @if changes.len() > CHANGES { div.path { "and " (many(changes.len() - CHANGES, "more field")) } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_page_number_gives_a_page() {
        let all: Vec<_> = (0..120).collect();
        for (page, first, rows) in [("", 0, 50), ("0", 0, 50), ("3", 100, 20), ("99", 100, 20), ("-1", 0, 50)] {
            let (shown, _) = paged(&Link::to("").with("page", page), &all, 50, "row");
            assert_eq!((shown[0], shown.len()), (first, rows), "{page}");
        }
        assert!(paged(&Link::to(""), &all[..0], 50, "row").0.is_empty());
        assert_eq!([number(999), number(1000), number(1_234_567)], ["999", "1,000", "1,234,567"]);
    }
}
