//! From a request to its page. Only a POST starts a command that can change anything.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderName, HeaderValue, Method, StatusCode, header};

use super::actions::Action;
use super::console::Console;
use super::guard::{Guard, Verdict};
use super::link::Link;
use super::pages::layout::{self, Page, Section};
use super::pages::{action, activity, backup, backups, files, object, overview, schedules};

const FORM_BYTES: usize = 64 << 10;

/// No script runs, and nothing is fetched from elsewhere, framed or kept.
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         base-uri 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    // With `no-referrer`, browsers would send the forms with the Origin `null`.
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn router(console: Arc<Console>, guard: Arc<Guard>) -> axum::Router {
    axum::Router::new().fallback(move |request: Request| {
        let (console, guard) = (console.clone(), guard.clone());
        async move {
            let mut response = admit(console, &guard, request).await;
            for (name, value) in HEADERS {
                response.headers_mut().append(HeaderName::from_static(name), HeaderValue::from_static(value));
            }
            response
        }
    })
}

async fn admit(console: Arc<Console>, guard: &Guard, request: Request) -> Response {
    let ((head, body), root) = (request.into_parts(), guard.root());
    let path = match guard.check(&head.method, &head.headers, head.uri.path()) {
        Verdict::Admit(path) => path,
        Verdict::Welcome => return Redirect::to(&root).into_response(),
        Verdict::Refuse(why) => return (StatusCode::FORBIDDEN, why).into_response(),
    };
    let (link, is_post) = match head.method {
        Method::GET | Method::HEAD => (Link::parse(path, head.uri.query().unwrap_or_default().as_bytes()), false),
        Method::POST => match axum::body::to_bytes(body, FORM_BYTES).await {
            Ok(form) => (Link::parse(path, &form), true),
            Err(_) => return (StatusCode::PAYLOAD_TOO_LARGE, "The form is too large.").into_response(),
        },
        _ => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
    };
    let answer = tokio::task::spawn_blocking(move || {
        let reply = if is_post { post(&console, &link) } else { get(&console, &link) };
        match reply.unwrap_or_else(|error| Reply::Page(Page::of_error(&error))) {
            Reply::Page(page) => {
                let html = layout::render(&console, &root, &link, &page);
                (page.status, [(header::CONTENT_TYPE, "text/html; charset=utf-8")], html).into_response()
            }
            Reply::Started(id) => Redirect::to(&format!("{root}activity/{id}")).into_response(),
            Reply::Other(response) => response,
        }
    });
    answer.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

enum Reply {
    Page(Page),
    Started(usize),
    Other(Response),
}

fn asset(content_type: &'static str, text: &'static str) -> Result<Reply> {
    Ok(Reply::Other(([(header::CONTENT_TYPE, content_type)], Body::from(text)).into_response()))
}

fn not_found() -> Page {
    Page::refusal(StatusCode::NOT_FOUND, "There is no such page", "Check the address, or start from the overview.")
}

fn read_only() -> Page {
    Page::refusal(StatusCode::FORBIDDEN, "This console is read-only", "To act, start `ark ui` without `--read-only`.")
}

fn get(console: &Console, link: &Link) -> Result<Reply> {
    let (section, page) = match link.path.split('/').collect::<Vec<_>>()[..] {
        ["style.css"] => return asset("text/css; charset=utf-8", include_str!("style.css")),
        ["icon.svg"] => return asset("image/svg+xml", include_str!("icon.svg")),
        [""] => (Section::Overview, overview::page(console, link)),
        ["backups"] => (Section::Backups, backups::page(console, link)),
        ["backups", name] => (Section::Backups, backup::page(console, link, name, "")),
        ["backups", name, "download"] => return files::download(console, link, name).map(Reply::Other),
        ["backups", name, tab] if backup::has_tab(tab) => (Section::Backups, backup::page(console, link, name, tab)),
        ["object"] => (Section::Backups, object::page(console, link)),
        ["schedules"] => (Section::Schedules, schedules::page(console, link)),
        ["actions", _] if console.read_only => (Section::Activity, Ok(read_only())),
        ["actions", name] => match name.parse() {
            Ok(chosen) => (Section::Activity, action::page(console, link, chosen, None)),
            Err(_) => return Ok(Reply::Page(not_found())),
        },
        ["activity"] => (Section::Activity, activity::list(console, link)),
        ["activity", id] => match console.activity.find(id) {
            Some(execution) => (Section::Activity, Ok(activity::page(console, link, &execution))),
            None => return Ok(Reply::Page(not_found())),
        },
        _ => return Ok(Reply::Page(not_found())),
    };
    Ok(Reply::Page(Page { section: Some(section), ..page.unwrap_or_else(|error| Page::of_error(&error)) }))
}

fn post(console: &Arc<Console>, form: &Link) -> Result<Reply> {
    if console.read_only {
        return Ok(Reply::Page(read_only()));
    }
    match form.path.split('/').collect::<Vec<_>>()[..] {
        ["actions", name] => {
            let Ok(chosen) = name.parse::<Action>() else { return Ok(Reply::Page(not_found())) };
            match chosen.commands(form) {
                Ok(commands) => console.activity.dry_run(&console.program, commands).map(Reply::Started),
                Err(error) => action::page(console, form, chosen, Some(&error)).map(Reply::Page),
            }
        }
        // The arguments are those of the dry run. Nothing in this request can change them.
        ["activity", id] => {
            let (dry_run, shared) = (console.activity.find(id).context("there is no such dry run")?, console.clone());
            Ok(match console.activity.confirm(&console.program, &dry_run, move || shared.forget()) {
                Ok(id) => Reply::Started(id),
                Err(why) => {
                    Reply::Page(Page::refusal(StatusCode::CONFLICT, "Nothing was started", &format!("{why:#}")))
                }
            })
        }
        _ => Ok(Reply::Page(not_found())),
    }
}
