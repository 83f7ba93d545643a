//! The commands that a form stands for.

use anyhow::{Result, anyhow, ensure};

use super::link::Link;
use super::program::flag;
use crate::cli::flags;

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Action {
    Backup,
    Test,
    Restore,
    Rollback,
}

/// An action with its arguments. The two commands differ only in their last words.
#[derive(Clone, Debug)]
pub(super) struct Commands {
    pub action: Action,
    /// The form as it was filled in.
    pub form: Link,
    pub title: String,
    pub dry_run: Vec<String>,
    pub real: Vec<String>,
}

impl Action {
    pub(super) fn link(self) -> Link {
        Link::to(format!("actions/{}", <&str>::from(self)))
    }

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Backup => "Back up now",
            Self::Test => "Test",
            Self::Restore => "Restore",
            Self::Rollback => "Roll back",
        }
    }

    pub(super) fn commands(self, form: &Link) -> Result<Commands> {
        // A name cannot pass for a flag.
        let name = |field: &str| {
            let value = form.get(field).trim();
            ensure!(!value.is_empty(), "the {field} is missing");
            flags::name(value).map_err(|why| anyhow!("{value:?} is no {field}: {why}"))
        };
        let option = |long: &str, field: &str| match form.get(field).trim() {
            "" => Vec::new(),
            value => flag(long, value),
        };
        let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect::<Vec<_>>();
        let (title, shared, dry_run, real) = match self {
            Self::Backup => {
                let name = name("name")?;
                let shared = [
                    words(&["backup", "create", &name]),
                    option("from-schedule", "schedule"),
                    option("include-namespaces", "namespaces"),
                    option("ttl", "ttl"),
                ];
                (format!("Take backup {name}"), shared.concat(), words(&["--dry-run"]), words(&["--wait"]))
            }
            Self::Test => {
                let backup = name("backup")?;
                let shared = [
                    words(&["backup", "test", &backup]),
                    option("include-namespaces", "namespaces"),
                    option("check", "check"),
                ];
                (format!("Test {backup}"), shared.concat(), words(&["--dry-run"]), Vec::new())
            }
            Self::Restore => {
                let backup = name("backup")?;
                let shared = [
                    words(&["restore", "create", "--from-backup", &backup]),
                    option("include-namespaces", "namespaces"),
                    option("only", "only"),
                    option("namespace-mappings", "mappings"),
                    option("existing-resource-policy", "existing"),
                    if form.has("files") { flag("files", form.get("files")) } else { Vec::new() },
                ];
                (format!("Restore from {backup}"), shared.concat(), words(&["--dry-run"]), words(&["--wait"]))
            }
            Self::Rollback => {
                let (namespace, backup) = (name("namespace")?, name("backup")?);
                let mut shared = words(&["rollback", &namespace, "--to", &backup]);
                shared.extend(form.has("prune").then(|| "--prune".to_owned()));
                (format!("Roll {namespace} back to {backup}"), shared, words(&["--dry-run"]), words(&["--confirm"]))
            }
        };
        let (dry_run, real) = ([shared.clone(), dry_run].concat(), [shared, real].concat());
        Ok(Commands { action: self, form: form.clone(), title, dry_run, real })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(action: Action, form: &str) -> Result<Commands> {
        action.commands(&Link::parse("", form.as_bytes()))
    }

    #[test]
    fn every_command_parses() {
        for (action, form) in [
            (Action::Backup, "name=b&schedule=nightly"),
            (Action::Backup, "name=b&namespaces=a,+b&ttl=1h"),
            (Action::Restore, "backup=b&namespaces=a&only=cm/a/b&mappings=a:b&existing=update"),
            (Action::Restore, "backup=b&files=a/data:/x"),
            (Action::Test, "backup=b&namespaces=a&check=app%3Ddb:true"),
            (Action::Rollback, "backup=b&namespace=a&prune=on"),
        ] {
            let Commands { dry_run, real, .. } = commands(action, form).unwrap();
            for words in [dry_run, real] {
                let parsed =
                    crate::cli::parse(["ark".into()].into_iter().chain(words.iter().map(Into::into)).collect());
                assert_eq!(parsed.err().map(|error| error.to_string()), None, "{words:?}");
            }
        }
    }

    #[test]
    fn no_value_becomes_a_flag() {
        assert!(commands(Action::Rollback, "backup=b&namespace=--confirm").is_err());
        assert!(commands(Action::Test, "").is_err());
        let restore = commands(Action::Restore, "backup=b&only=--salvage").unwrap();
        assert_eq!(restore.dry_run.join(" "), "restore create --from-backup b --only=--salvage --dry-run");
    }
}
