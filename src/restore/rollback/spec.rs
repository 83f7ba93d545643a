//! What a Restore may say beside `rollback`.

use crate::api::RestoreSpec;
use crate::filter::is_glob;

/// A filter or a mapping would leave the namespace in a state that no backup has.
const ALLOWED: [&str; 9] = [
    "allowUnsigned",
    "backupName",
    "cancel",
    "dryRun",
    "includedNamespaces",
    "itemOperationTimeout",
    "job",
    "rollback",
    "uploaderConfig",
];

pub(in crate::restore) fn validate(spec: &RestoreSpec) -> Vec<String> {
    if spec.rollback.is_none() {
        return Vec::new();
    }
    let fields = serde_json::to_value(spec).unwrap_or_default();
    let others = fields.as_object().into_iter().flatten().filter(|(name, _)| !ALLOWED.contains(&name.as_str()));
    let mut errors: Vec<_> = others.map(|(name, _)| format!("{name} does not go with rollback; remove it")).collect();
    if !matches!(&spec.included_namespaces[..], [one] if !is_glob(one)) {
        errors.push("rollback needs exactly one name in includedNamespaces".to_owned());
    }
    errors
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_rollback_is_of_one_whole_namespace() {
        let errors = |spec: Value| validate(&serde_json::from_value(spec).unwrap()).join("\n");
        assert_eq!(errors(json!({"rollback": {}, "backupName": "b", "includedNamespaces": ["a"]})), "");
        assert_eq!(errors(json!({"includedNamespaces": ["a", "b"], "salvage": true})), "");
        let wrong = errors(json!({"rollback": {}, "includedNamespaces": ["a*"], "restorePVs": false}));
        assert!(wrong.contains("restorePVs") && wrong.contains("exactly one"), "{wrong}");
    }
}
