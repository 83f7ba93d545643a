//! The form of each action. Sending it starts the dry run.

use anyhow::Result;
use http::StatusCode;
use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};

use super::layout::Page;
use super::parts::{alert, relative};
use crate::cli::objects::{backups, runs};
use crate::cli::ui::actions::Action;
use crate::cli::ui::catalog::Catalog;
use crate::cli::ui::console::Console;
use crate::cli::ui::link::Link;
use crate::cli::ui::protection::{state_of, takes};

/// How many backups are offered. An older one is reached from its own page.
const OFFERED: usize = 60;

pub(in crate::cli::ui) fn page(
    console: &Console,
    form: &Link,
    action: Action,
    error: Option<&anyhow::Error>,
) -> Result<Page> {
    let catalog = console.catalog()?;
    // A tenant has one namespace, so there is none to choose.
    let is_admin = !console.cx.is_tenant();
    let (about, fields) = match action {
        Action::Backup => ("Save objects and volume data as they are now.", backup(form, is_admin)),
        Action::Test => {
            ("Restore a copy of a backup, see that it works, and remove the copy.", test(&catalog, form, is_admin))
        }
        Action::Restore => ("Bring objects and volume data back from a backup.", restore(&catalog, form, is_admin)),
        Action::Rollback => (
            "Return a namespace to a backup, objects and data. Its workloads are stopped for that, \
             and a safety backup comes first.",
            rollback(&catalog, form),
        ),
    };
    let body = html! {
        div.narrow {
            (steps(0))
            div.head { div { h1 { (action.label()) } p.lead { (about) } } }
            @if let Some(error) = error { (alert("bad", &format!("{error:#}"))) }
            form.card.padded.fields method="post" action=(action.link()) {
                (fields)
                div.submit { button.primary { "Start the dry run" } span.dim { "It changes nothing." } }
            }
        }
    };
    let status = if error.is_some() { StatusCode::BAD_REQUEST } else { StatusCode::OK };
    Ok(Page { status, ..Page::new(action.label(), body) })
}

pub(super) fn steps(current: usize) -> Markup {
    html! {
        ol.steps { @for (at, step) in ["Choose", "Dry run", "Run"].into_iter().enumerate() {
            li aria-current=[(at == current).then_some("step")] { (step) }
        } }
    }
}

fn text(form: &Link, name: &str, label: &str, placeholder: &str, help: &str) -> Markup {
    html! {
        label {
            (label)
            input name=(name) value=(form.get(name)) placeholder=(placeholder)
                autocomplete="off" autocapitalize="none" spellcheck="false";
            @if !help.is_empty() { small { (help) } }
        }
    }
}

fn backup(form: &Link, is_admin: bool) -> Markup {
    let stem =
        [form.get("schedule"), form.get("namespaces")].into_iter().find(|it| crate::cli::flags::name(it).is_ok());
    let name = format!("{:.200}-{}", stem.unwrap_or("manual"), Timestamp::now().strftime("%Y%m%d%H%M%S"));
    let form = if form.has("name") { form.clone() } else { form.with("name", name) };
    html! {
        (text(&form, "name", "Name", "", ""))
        @if form.has("schedule") {
            label {
                "Schedule" input name="schedule" value=(form.get("schedule")) readonly; small {
                    "The backup takes what this schedule's would."
                }
            }
        } @else {
            @if is_admin {
                (text(&form, "namespaces", "Namespaces", "All", "Names or globs, between commas."))
            }
            (text(&form, "ttl", "Keep for", "The default", "Such as 168h."))
        }
    }
}

fn choose_backup(catalog: &Catalog, form: &Link) -> Markup {
    let (chosen, namespace) = (form.get("backup"), form.get("namespace"));
    let usable = catalog.backups.iter().filter(|backup| backups::ensure_stored(backup).is_ok());
    let mut offered: Vec<_> =
        usable.filter(|it| namespace.is_empty() || takes(&it.spec, namespace)).take(OFFERED).collect();
    let is_offered = offered.iter().any(|backup| backup.name_any() == chosen);
    offered.extend(catalog.backup(chosen).filter(|_| !is_offered));
    html! {
        label {
            "Backup"
            select name="backup" required {
                // Without this, a backup that is gone would silently become the first in the list.
                @if catalog.backup(chosen).is_none() { option value="" { "Choose one" } }
                @for backup in offered {
                    option value=(backup.name_any()) selected[backup.name_any() == chosen] {
                        (backup.name_any()) " · " (runs::started(backup).map(relative).unwrap_or_default())
                        " · " (state_of(backup))
                    }
                }
            }
        }
    }
}

fn test(catalog: &Catalog, form: &Link, is_admin: bool) -> Markup {
    html! {
        (choose_backup(catalog, form))
        @if is_admin {
            (text(form, "namespaces", "Namespaces", "All but the cluster's own", "Names or globs, between commas."))
        }
        (text(form, "check", "Check", "", "A command that must succeed in the copy, such as app=db:pg_isready."))
    }
}

fn restore(catalog: &Catalog, form: &Link, is_admin: bool) -> Markup {
    let policies = [
        ("", "Leave it alone"),
        ("update", "Update it to match the backup"),
        ("recreate", "Update it, or recreate it where that is refused"),
    ];
    html! {
        (choose_backup(catalog, form))
        @if form.has("files") {
            (text(form, "files", "Files", "", "As NAMESPACE/PVC:PATH. No other file in the live volume is touched."))
        } @else {
            @if is_admin {
                (text(form, "namespaces", "Namespaces", "All in the backup", "Names or globs, between commas."))
            }
            (text(form, "only", "Objects", "All", "Such as configmaps/shop/settings or deploy/shop/*."))
            @if is_admin {
                (text(form, "mappings", "Under other names", "", "Such as shop:shop-copy, for a copy beside it."))
            }
            fieldset {
                legend { "If an object exists and differs" }
                @for (value, label) in policies {
                    label.choice {
                        input type="radio" name="existing" value=(value) checked[form.get("existing") == value]; (label)
                    }
                }
            }
        }
    }
}

fn rollback(catalog: &Catalog, form: &Link) -> Markup {
    let filter = catalog.backup(form.get("backup")).map(|backup| crate::cli::ui::protection::filter_of(&backup.spec));
    let live = catalog.namespaces.iter().filter(|row| row.live.is_some()).map(|row| row.namespace.as_str());
    let mut names: Vec<_> = live.filter(|name| filter.as_ref().is_none_or(|filter| filter.allows(name))).collect();
    names.sort_unstable();
    let form = match names[..] {
        [only] if !form.has("namespace") => form.with("namespace", only),
        _ => form.clone(),
    };
    html! {
        label {
            "Namespace"
            input name="namespace" value=(form.get("namespace")) list="namespaces" required
                autocomplete="off" autocapitalize="none";
            datalist id="namespaces" { @for name in names { option value=(name) {} } }
        }
        (choose_backup(catalog, &form))
        label.choice {
            input type="checkbox" name="prune" checked[form.has("prune")];
            "Also remove objects that were made since the backup"
        }
    }
}
