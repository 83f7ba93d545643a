//! Hooks that a pod asks for in its annotations, in Ark's spelling or Velero's.

use serde_json::Value;

use crate::api::{Duration, OnError, labels};

/// The annotations under one prefix, such as `pre.hook.backup.ark.heptio.com`.
pub(crate) struct Annotations<'a> {
    pod: &'a Value,
    prefix: String,
}

impl<'a> Annotations<'a> {
    pub fn new(pod: &'a Value, prefix: &str) -> Self {
        Self { pod, prefix: format!("{prefix}.ark.heptio.com") }
    }

    pub fn text(&self, field: &str) -> &'a str {
        labels::lookup(&self.pod["metadata"]["annotations"], &format!("{}/{field}", self.prefix)).unwrap_or("").trim()
    }

    /// A JSON list of words, or else a single word that is never split. Empty if there is no command.
    pub fn command(&self) -> Result<Vec<String>, String> {
        match self.text("command") {
            "" => Ok(Vec::new()),
            list if list.starts_with('[') => serde_json::from_str(list)
                .map_err(|_| self.wrong("command", r#"write it as a JSON list such as ["sh", "-c", "sync"]"#)),
            word => Ok(vec![word.to_owned()]),
        }
    }

    pub fn duration(&self, field: &str) -> Result<Option<Duration>, String> {
        self.text(field).parse().map(Some).map_err(|error| self.wrong(field, error))
    }

    pub fn on_error(&self) -> Result<OnError, String> {
        match self.text("on-error") {
            "" => Ok(OnError::Default),
            text => text.parse().map_err(|_| self.wrong("on-error", "use Fail or Continue")),
        }
    }

    pub fn flag(&self, field: &str) -> Result<bool, String> {
        match &*self.text(field).to_lowercase() {
            "" | "false" => Ok(false),
            "true" => Ok(true),
            _ => Err(self.wrong(field, "use true or false")),
        }
    }

    pub fn wrong(&self, field: &str, advice: impl std::fmt::Display) -> String {
        let ours = format!("{}/{field}", self.prefix);
        let key = if self.pod["metadata"]["annotations"].get(&ours).is_some() {
            ours
        } else {
            labels::velero_spelling(&ours)
        };
        format!("the annotation {key} is wrong: {advice}")
    }
}
