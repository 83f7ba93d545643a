//! The Secrets that locations name, and the password of Velero's repositories.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::planner::{Draft, Planner};
use super::survey::Kind;
use crate::api::{SecretKey, labels};

const PASSWORD_SECRETS: [&str; 2] = ["velero-repo-credentials", "velero-restic-credentials"];
const ARK_PASSWORD_SECRET: &str = "ark-restic-credentials";
const PASSWORD: &str = "repository-password";
const WELL_KNOWN_PASSWORD: &[u8] = b"static-passw0rd";

pub(super) fn is_repository_password(secret: &Secret) -> bool {
    PASSWORD_SECRETS.contains(&secret.name_any().as_str())
}

pub(super) fn value_of<'a>(secret: &'a Secret, key: &str) -> Option<&'a [u8]> {
    Some(&secret.data.as_ref()?.get(key)?.0)
}

impl Planner<'_> {
    /// Plans a copy of a Secret that has `key`, and returns a reference to the copy.
    pub(super) fn secret(&mut self, name: &str, key: &str) -> Result<SecretKey> {
        let source =
            self.velero.get(Kind::Secret, name).with_context(|| format!("its Secret {name} does not exist"))?;
        ensure!(value_of(&source, key).is_some(), "its Secret {name} has no key {key}");
        let name = self.add(Kind::Secret, &source, Draft { renameable: true, ..draft(name, &source) })?;
        Ok(SecretKey { name, key: key.to_owned() })
    }

    /// Ark looks for the password of Velero's repositories under Velero's own names.
    pub(super) fn repository_password(&mut self, source: &Secret) -> Result<()> {
        let password = value_of(source, PASSWORD).unwrap_or_default();
        ensure!(!password.is_empty(), "it has no key {PASSWORD}");
        self.add(Kind::Secret, source, draft(&source.name_any(), source))?;
        // Whoever replaced the public password does not expect new repositories to have it.
        let planned = self.steps.iter().any(|step| step.name == ARK_PASSWORD_SECRET);
        if password != WELL_KNOWN_PASSWORD && !planned {
            let remarks = vec!["Velero's repository password, for the repositories that Ark starts".to_owned()];
            let draft = Draft { remarks, ..draft(ARK_PASSWORD_SECRET, source) };
            if self.add(Kind::Secret, source, draft).is_err() {
                self.notes.push(format!("Ark's own repositories keep the password in Secret {ARK_PASSWORD_SECRET}."));
            }
        }
        Ok(())
    }
}

fn draft(name: &str, source: &Secret) -> Draft<Secret> {
    let mut object = Secret { data: source.data.clone(), ..Secret::default() };
    object.metadata.name = Some(name.to_owned());
    // The label keeps it out of backups.
    object.labels_mut().insert(labels::COMPONENT.to_owned(), "credentials".to_owned());
    Draft { object, remarks: Vec::new(), is_same: |a, b| a.data == b.data, renameable: false }
}
