//! Label selectors: one, or a union of several.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use kube::core::SelectorExt;

use super::name_syntax::label_mistakes;

#[derive(Clone, Debug)]
pub(crate) struct Selector {
    /// `None` selects everything.
    any_of: Option<Vec<kube::core::Selector>>,
}

impl Selector {
    /// A selector that is not valid matches nothing. Validation has reported it by now.
    pub fn new(one: Option<&LabelSelector>, any: &[LabelSelector]) -> Self {
        let given: Vec<_> = one.into_iter().chain(any).collect();
        let valid: Vec<kube::core::Selector> = given.iter().filter_map(|&s| s.clone().try_into().ok()).collect();
        let all = given.is_empty() || valid.iter().any(kube::core::Selector::selects_all);
        Self { any_of: (!all).then_some(valid) }
    }

    pub fn selects_all(&self) -> bool {
        self.any_of.is_none()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.any_of.as_ref().is_none_or(|any| any.iter().any(|selector| selector.matches(labels)))
    }

    /// What the API server can filter by. It has no unions, so those are left to [`Self::matches`].
    pub fn for_server(&self) -> String {
        match self.any_of.as_deref() {
            Some([only]) => only.to_string(),
            _ => String::new(),
        }
    }
}

/// A label selector as `kubectl` writes it: `a=b,c!=d,e in (f,g),!h`.
pub(crate) fn parse_selector(text: &str) -> Result<LabelSelector, String> {
    let mut depth = 0;
    let terms = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    let mut selector = LabelSelector::default();
    for term in terms {
        let (key, operator, values) = requirement(term.trim()).ok_or_else(|| {
            format!("cannot read {:?}: expected a=b, a!=b, a in (b,c), a notin (b,c), a or !a", term.trim())
        })?;
        let taken = selector.match_labels.as_ref().is_some_and(|labels| labels.contains_key(&key));
        if let ("=", [value], false) = (operator, values.as_slice(), taken) {
            selector.match_labels.get_or_insert_default().insert(key, value.clone());
        } else {
            let operator = if operator == "=" { "In" } else { operator }.to_owned();
            let values = (!values.is_empty()).then_some(values);
            selector.match_expressions.get_or_insert_default().push(LabelSelectorRequirement { key, operator, values });
        }
    }
    Ok(selector)
}

fn requirement(term: &str) -> Option<(String, &'static str, Vec<String>)> {
    let (key, operator, values) = if let Some((head, list)) = term.strip_suffix(')').and_then(|t| t.split_once('(')) {
        let (key, word) = head.trim().rsplit_once(char::is_whitespace)?;
        let operator = [("in", "In"), ("notin", "NotIn")].into_iter().find(|(known, _)| *known == word)?.1;
        (key, operator, list.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, "NotIn", vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, "=", vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, "DoesNotExist", vec![])
    } else {
        (term, "Exists", vec![])
    };
    let plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let (key, values) = (key.trim(), values.into_iter().map(|value| value.trim().to_owned()).collect::<Vec<_>>());
    (!key.is_empty() && plain(key) && values.iter().all(|value| plain(value)))
        .then(|| (key.to_owned(), operator, values))
}

/// The labels of a raw object.
pub(crate) fn labels_of(object: &serde_json::Value) -> BTreeMap<String, String> {
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

pub(crate) fn validate_selectors(one: Option<&LabelSelector>, any: &[LabelSelector]) -> Vec<String> {
    let mut errors = Vec::new();
    if one.is_some() && !any.is_empty() {
        errors.push("labelSelector and orLabelSelectors cannot both be set; move the first into the second".to_owned());
    }
    errors.extend(one.into_iter().flat_map(mistakes).map(|error| format!("labelSelector: {error}")));
    errors.extend(any.iter().flat_map(mistakes).map(|error| format!("orLabelSelectors: {error}")));
    errors
}

/// Keys and values are checked here because they end up in a query, where a comma would change the meaning.
fn mistakes(selector: &LabelSelector) -> Vec<String> {
    let mut errors = Vec::new();
    let mut terms: Vec<(&String, &[String])> = Vec::new();
    terms.extend(selector.match_labels.iter().flatten().map(|(key, value)| (key, std::slice::from_ref(value))));
    for term in selector.match_expressions.iter().flatten() {
        let values = term.values.as_deref().unwrap_or_default();
        match (&*term.operator, values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => errors.push(format!("{} on {:?} needs values", term.operator, term.key)),
            ("Exists" | "DoesNotExist", false) => errors.push(format!("{} takes no values", term.operator)),
            (other, _) => errors.push(format!("{other:?} is not one of In, NotIn, Exists and DoesNotExist")),
        }
        terms.push((&term.key, values));
    }
    errors.extend(terms.into_iter().flat_map(|(key, values)| label_mistakes(key, values)));
    errors
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selector(value: serde_json::Value) -> LabelSelector {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_union_matches_either_side_and_is_not_sent_to_the_server() {
        let [a, b] = ["a", "b"].map(|app| selector(json!({"matchLabels": {"app": app}})));
        let union = Selector::new(None, &[a.clone(), b]);
        let matches = |app: &str| union.matches(&[("app".to_owned(), app.to_owned())].into());
        assert_eq!(["a", "b", "c"].map(matches), [true, true, false]);
        assert_eq!(union.for_server(), "");
        assert_eq!(Selector::new(Some(&a), &[]).for_server(), "app=a");
    }

    #[test]
    fn text_that_would_change_a_query_is_refused() {
        let bad =
            selector(json!({"matchLabels": {"a b": "x,y=z"}, "matchExpressions": [{"key": "k", "operator": "Is"}]}));
        assert_eq!(validate_selectors(Some(&bad), &[]).len(), 3);
        let good = selector(json!({"matchLabels": {"app.kubernetes.io/name": "Web_1", "empty": ""}}));
        assert_eq!(validate_selectors(Some(&good), &[]), [""; 0]);
    }
}
