//! What a pod's annotations say about its dump, in Ark's spelling or K8up's. Nothing here touches a cluster.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use crate::api::{Duration, labels};
use crate::json;

pub(super) const DUMP_COMMAND: &str = "backup.ark.heptio.com/dump-command";
pub(crate) const LOAD_COMMAND: &str = "backup.ark.heptio.com/load-command";
const CONTAINER: &str = "backup.ark.heptio.com/dump-container";
pub(super) const TIMEOUT: &str = "backup.ark.heptio.com/dump-timeout";
const K8UP_COMMAND: &str = "k8up.io/backupcommand";
const K8UP_CONTAINER: &str = "k8up.io/backupcommand-container";
const K8UP_EXTENSION: &str = "k8up.io/file-extension";
/// On a restored pod until its dump is loaded, so that no later restore or backup takes its database for complete.
pub(crate) const AWAITS_DUMP: &str = "ark.heptio.com/awaits-dump";

const FILE: &str = "dump";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Command {
    pub container: String,
    pub words: Vec<String>,
    pub timeout: Option<Duration>,
}

/// The dump that a pod asks for.
pub(crate) struct Dump {
    /// Its name in the snapshot.
    pub file: String,
    pub command: Result<Command>,
    /// K8up runs its command in only one of the pods that have the same owner. This is that owner's UID.
    pub once_for: Option<String>,
}

impl Dump {
    pub fn of(pod: &Value) -> Option<Self> {
        let (key, text) = first(pod, &[DUMP_COMMAND, K8UP_COMMAND])?;
        let owner = json::list(pod, "metadata/ownerReferences").first().filter(|_| key == K8UP_COMMAND);
        let extension = first(pod, &[K8UP_EXTENSION]).map_or("", |(_, text)| text);
        let is_plain = extension.len() <= 100 && !extension.contains(|it: char| it == '/' || it.is_control());
        Some(Self {
            file: format!("{FILE}{}", if is_plain { extension } else { "" }),
            command: match is_plain {
                true => command(pod, key, text),
                false => Err(anyhow!("write it like .sql").context(wrong(K8UP_EXTENSION))),
            },
            once_for: owner.map(|owner| json::text(owner, "uid").to_owned()),
        })
    }
}

pub(crate) fn load_command(pod: &Value) -> Option<Result<Command>> {
    first(pod, &[LOAD_COMMAND]).map(|(key, text)| command(pod, key, text))
}

/// For a pod that asks for no dump: what is wrong, if it has an annotation that needs one.
pub(crate) fn stray_annotation(pod: &Value) -> Option<String> {
    let (key, _) = first(pod, &[LOAD_COMMAND, CONTAINER, TIMEOUT])?;
    Some(format!("its annotation {key} does nothing without {DUMP_COMMAND}"))
}

/// The first of these annotations that is not blank, with its text.
fn first<'a>(pod: &'a Value, keys: &[&'static str]) -> Option<(&'static str, &'a str)> {
    keys.iter().find_map(|key| Some((*key, labels::annotation(pod, key)?.trim())).filter(|(_, text)| !text.is_empty()))
}

fn wrong(key: &str) -> String {
    format!("the annotation {key} is wrong")
}

fn command(pod: &Value, key: &str, text: &str) -> Result<Command> {
    let sidecars = json::list(pod, "spec/initContainers").iter().filter(|it| it["restartPolicy"] == "Always");
    let names: Vec<_> =
        json::list(pod, "spec/containers").iter().chain(sidecars).map(|it| json::text(it, "name")).collect();
    let (container_key, container) =
        first(pod, &[CONTAINER, K8UP_CONTAINER]).unwrap_or((CONTAINER, names.first().copied().unwrap_or_default()));
    ensure!(
        names.contains(&container),
        "{}: it names {container:?}, but the pod has only {}",
        wrong(container_key),
        names.join(", ")
    );
    let timeout = first(pod, &[TIMEOUT]).map(|(_, text)| text.parse()).transpose().with_context(|| wrong(TIMEOUT))?;
    Ok(Command { container: container.to_owned(), words: words(text).with_context(|| wrong(key))?, timeout })
}

/// A JSON list, or else words as K8up splits them: a quote counts only at the start of a word, and nothing is escaped.
/// No error quotes the text, which may hold a password.
fn words(text: &str) -> Result<Vec<String>> {
    if text.starts_with('[') {
        let list = serde_json::from_str::<Vec<String>>(text).ok().filter(|list| !list.is_empty());
        return list.context(r#"write it as a JSON list such as ["pg_dump", "shop"], or as plain words"#);
    }
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(start) = rest.chars().next() {
        let (word, after) = match start {
            '\'' | '"' => rest[1..].split_once(start).with_context(|| format!("a {start} is never closed"))?,
            _ => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
        };
        words.push(word.to_owned());
        rest = after.trim_start();
    }
    Ok(words)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(annotations: Value) -> Value {
        let init = json!([{"name": "setup"}, {"name": "sidecar", "restartPolicy": "Always"}]);
        json!({
            "metadata": {"annotations": annotations, "ownerReferences": [{"uid": "owner"}]},
            "spec": {"containers": [{"name": "db"}], "initContainers": init},
        })
    }

    #[test]
    fn a_command_is_a_json_list_or_words_with_quotes() {
        assert_eq!(words(r#"["sh", "-c", "a 'b"]"#).unwrap(), ["sh", "-c", "a 'b"]);
        assert_eq!(words("sh  -c\n'A=\"$B\" é' \"\" it's").unwrap(), ["sh", "-c", "A=\"$B\" é", "", "it's"]);
    }

    #[test]
    fn arks_annotations_win_and_only_k8ups_are_for_one_pod_of_many() {
        let mut annotations = json!({K8UP_COMMAND: "theirs", K8UP_CONTAINER: "sidecar", K8UP_EXTENSION: ".sql"});
        let Dump { file, command, once_for } = Dump::of(&pod(annotations.clone())).unwrap();
        assert_eq!((&*file, once_for.as_deref()), ("dump.sql", Some("owner")));
        assert_eq!(
            command.unwrap(),
            Command { container: "sidecar".into(), words: vec!["theirs".into()], timeout: None }
        );

        for (key, text) in [(DUMP_COMMAND, "ours"), (CONTAINER, "db"), (TIMEOUT, "2m")] {
            annotations[key] = text.into();
        }
        let (dump, timeout) = (Dump::of(&pod(annotations)).unwrap(), Some(Duration::from_secs(120)));
        assert_eq!(dump.once_for, None);
        assert_eq!(dump.command.unwrap(), Command { container: "db".into(), words: vec!["ours".into()], timeout });
        assert!(Dump::of(&pod(json!({DUMP_COMMAND: " "}))).is_none());
    }

    #[test]
    fn a_mistake_names_its_annotation_and_never_the_command() {
        for (key, text, advice) in [
            (DUMP_COMMAND, "[secret]", "JSON list"),
            (DUMP_COMMAND, "[]", "JSON list"),
            (DUMP_COMMAND, "sh -c 'secret", "never closed"),
            (CONTAINER, "setup", "only db, sidecar"),
            (TIMEOUT, "1d", "90s"),
            (K8UP_EXTENSION, "/../x", ".sql"),
        ] {
            let mut annotations = json!({DUMP_COMMAND: "secret"});
            annotations[key] = text.into();
            let error = format!("{:#}", Dump::of(&pod(annotations)).unwrap().command.unwrap_err());
            assert!(error.contains(key) && error.contains(advice) && !error.contains("secret"), "{error}");
        }
    }
}
