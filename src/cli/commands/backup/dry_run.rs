//! `ark backup create --dry-run`.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;

use crate::api::Backup;
use crate::backup::{Destination, dry_run};
use crate::cli::context::Context;
use crate::cli::download;
use crate::cli::objects::{Objects, server, title};
use crate::cli::output::changes::{Mark, print_item};
use crate::cli::output::{count, out};
use crate::cli::typos;
use crate::controller::TenantRules;
use crate::install::SERVER;
use crate::run::{Env, Locations, Outcome, Record, Tenancy};
use crate::tenant::Owner;
use crate::volume::Preview;

/// How many of the objects that are skipped for one reason are named.
const NAMED: usize = 5;

pub(super) async fn run(cx: &Context, mut backup: Backup) -> Result<()> {
    let mut env = cx.env().await?;
    let destination = match cx.direct() {
        true => Destination::Direct(cx.store().await?),
        false => Destination::Location(as_the_server(cx, &mut env, &mut backup).await?),
    };
    typos::namespaces(cx, &backup.spec).await;
    let results = tempfile::NamedTempFile::new().context("cannot create a temporary file; set TMPDIR")?;
    let preview = Box::pin(dry_run(&env, backup, destination, results.path())).await?;
    print(&preview, download::records(File::open(results.path())?))
}

/// Gives `env` and `backup` what the server would give a Job.
async fn as_the_server(cx: &Context, env: &mut Env, backup: &mut Backup) -> Result<Locations> {
    cx.refuse_keys()?;
    let is_free = Objects::<Backup>::new(cx).await?.find(&backup.name_any()).await?.is_none();
    ensure!(is_free, "{} exists already in {}; choose another name", title(backup), cx.scope());
    let namespace = cx.namespace().to_owned();
    if let Some(tenant) = cx.tenant().await? {
        // A tenant cannot read the server's settings, so the Job's time limit is left for the server to check.
        let (owner, job_timeout) =
            (Owner { namespace, uid: String::new() }, backup.spec.job.timeout.unwrap_or_default());
        let rules = TenantRules { owner, tenant: tenant.clone(), job_timeout };
        let errors = Vec::from_iter(rules.backup(&mut backup.spec).into_iter().chain(rules.keep(backup)));
        ensure!(errors.is_empty(), "the backup is not valid:\n  {}", errors.join("\n  "));
        (backup.metadata.namespace, backup.spec.storage_location) = Default::default();
        env.tenant = Some(Arc::new(Tenancy { owner: rules.owner, tenant: rules.tenant }));
        return Ok(Locations::default());
    }
    if let Some(deployment) = env.ark.api::<Deployment>(&namespace).get(SERVER).await? {
        env.settings = Arc::new(server::settings(&deployment).0);
    }
    Locations::load(&env.ark, &namespace).await
}

fn print(preview: &Preview, records: impl Iterator<Item = Result<Record>>) -> Result<()> {
    let (mut saved, mut skipped) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, (usize, Vec<_>)>::new());
    let mut problems = Vec::new();
    for record in records {
        let record = record?;
        match record.outcome {
            Outcome::Saved => *saved.entry(record.resource).or_default() += 1,
            Outcome::Skipped => {
                let (number, names) = skipped.entry((record.resource, record.message)).or_default();
                let name = [record.namespace, record.name].join("/");
                names.extend((*number < NAMED).then(|| name.trim_start_matches('/').to_owned()));
                *number += 1;
            }
            _ => problems.push(record),
        }
    }
    saved.iter().for_each(|(resource, number)| print_item(Mark::Add, "save", &format!("{resource}: {number}"), ""));
    preview.volumes.iter().for_each(|volume| print_item(Mark::Add, volume.verb, &volume.name, &volume.reason));
    preview.hooks.iter().for_each(|hook| print_item(Mark::Change, "run", hook, ""));
    for ((resource, reason), (number, names)) in skipped {
        let more = if number > NAMED { format!(" and {} more", number - NAMED) } else { String::new() };
        print_item(Mark::Remove, "leave out", &format!("{resource}: {}{more}", names.join(", ")), &reason);
    }
    for problem in &problems {
        let (mark, word) = if problem.outcome.is_error() { (Mark::Error, "error") } else { (Mark::Warning, "warning") };
        print_item(mark, word, &problem.to_string(), "");
    }
    let (objects, volumes) = (count(saved.values().sum::<usize>(), "object"), count(preview.volumes.len(), "volume"));
    out!("Plan: save {objects} and {volumes}. Nothing was changed.");
    let errors = problems.iter().filter(|problem| problem.outcome.is_error()).count();
    ensure!(errors == 0, "the backup would end PartiallyFailed, with {}", count(errors, "error"));
    Ok(())
}
