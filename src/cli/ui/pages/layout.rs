//! The frame around every page.

use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::parts::{empty, prose, unavailable};
use crate::cli::output::clean_lines;
use crate::cli::ui::cache::Pending;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::cli::ui) enum Section {
    Overview,
    Backups,
    Schedules,
    Activity,
}

const SECTIONS: [(Section, &str, &str); 4] = [
    (Section::Overview, "", "Overview"),
    (Section::Backups, "backups", "Backups"),
    (Section::Schedules, "schedules", "Schedules"),
    (Section::Activity, "activity", "Activity"),
];

pub(in crate::cli::ui) struct Page {
    pub title: String,
    pub body: Markup,
    pub status: StatusCode,
    pub section: Option<Section>,
    /// Something on it is under way, so the browser is to ask again.
    pub refresh: bool,
}

impl Page {
    pub(super) fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, status: StatusCode::OK, section: None, refresh: false }
    }

    /// A page whose head stays while the rest is being read, or cannot be.
    pub(super) fn with_head(title: impl Into<String>, head: Markup, rest: anyhow::Result<Markup>) -> Self {
        let (status, rest) = match rest {
            Ok(rest) => (StatusCode::OK, rest),
            Err(error) if error.is::<Pending>() => (StatusCode::ACCEPTED, unavailable(&error)),
            Err(error) => (StatusCode::BAD_GATEWAY, unavailable(&error)),
        };
        Self { status, refresh: status == StatusCode::ACCEPTED, ..Self::new(title, html! { (head) (rest) }) }
    }

    pub(in crate::cli::ui) fn of_error(error: &anyhow::Error) -> Self {
        let refresh = error.is::<Pending>();
        let (status, title) =
            if refresh { (StatusCode::ACCEPTED, "Reading") } else { (StatusCode::BAD_GATEWAY, "Error") };
        Self { status, refresh, ..Self::new(title, unavailable(error)) }
    }

    pub(in crate::cli::ui) fn refusal(status: StatusCode, title: &str, advice: &str) -> Self {
        Self { status, ..Self::new(title, empty(title, prose(advice))) }
    }
}

/// `root` is the path that every link is relative to.
pub(in crate::cli::ui) fn render(console: &Console, root: &str, here: &Link, page: &Page) -> String {
    let running = console.activity.running();
    let html = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if page.refresh { meta http-equiv="refresh" content="1"; }
                title { (page.title) " · Ark" }
                base href=(root);
                link rel="stylesheet" href="style.css";
                link rel="icon" href="icon.svg";
            }
            body {
                a.skip href={ (here) "#main" } { "Skip to content" }
                header.top {
                    a.brand href="./" { img src="icon.svg" alt="" width="26" height="26"; "Ark" }
                    nav aria-label="Main" {
                        @for (section, path, label) in SECTIONS {
                            a href=(Link::to(path)) aria-current=[(page.section == Some(section)).then_some("page")] {
                                (label)
                                @if section == Section::Activity && running > 0 { span.tally { (running) } }
                            }
                        }
                    }
                    div.aim {
                        @if console.read_only { span.badge { "Read-only" } }
                        @if let Some(context) = &console.context { span { "Cluster " b { (context) } } }
                        @if console.cx.direct() {
                            span { "Store " b { (console.cx.scope().trim_matches('"')) } }
                        } @else {
                            @let label = if console.cx.is_tenant() { "Namespace " } else { "Ark in " };
                            span { (label) b { (console.cx.namespace()) } }
                        }
                    }
                }
                main id="main" { (page.body) }
            }
        }
    };
    // Direction overrides would make a name read as another.
    clean_lines(&html.into_string()).into_owned()
}
