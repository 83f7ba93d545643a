//! Kubernetes' rules for names and labels, for text that no API server has checked.

use std::collections::BTreeMap;

/// Whether `text` starts and ends with a letter or digit, and has only those and `inner` in between.
fn is_word(text: &str, inner: &[char]) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(&c))
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && !name.contains(char::is_uppercase) && name.split('.').all(|part| is_word(part, &['-']))
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, &['-', '_', '.'])
}

/// What is wrong with the name of one of Ark's objects.
pub(crate) fn validate_name(name: &str) -> Option<String> {
    (!is_subdomain(name)).then(|| {
        format!("{name:?} is not a valid name; use up to 253 lowercase letters and digits, with dashes or dots between")
    })
}

pub(crate) fn validate_labels(labels: &BTreeMap<String, String>) -> Vec<String> {
    labels.iter().flat_map(|(key, value)| label_mistakes(key, std::slice::from_ref(value))).collect()
}

pub(super) fn label_mistakes(key: &str, values: &[String]) -> Vec<String> {
    let valid =
        key.split_once('/').map_or(is_label_word(key), |(prefix, name)| is_subdomain(prefix) && is_label_word(name));
    let bad_values = values.iter().filter(|value| !value.is_empty() && !is_label_word(value));
    let bad_key = (!valid).then(|| format!("{key:?} is not a valid label key"));
    bad_key.into_iter().chain(bad_values.map(|value| format!("{value:?} is not a valid label value"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_api_servers_rules() {
        for good in ["a", "a.b-c.0", &"a".repeat(253)] {
            assert_eq!(validate_name(good), None);
        }
        for bad in ["", "..", "a/b", "A", "a-", "a..b", "a b", "é", &"a".repeat(254)] {
            assert!(validate_name(bad).is_some(), "{bad}");
        }
    }
}
