//! The address of a page, below the token.

use std::fmt;

use url::form_urlencoded;

use crate::archive::ItemKey;

/// A path with the values of a query or a form.
#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub path: String,
    pub values: Vec<(String, String)>,
}

impl Link {
    pub(super) fn to(path: impl Into<String>) -> Self {
        Self { path: path.into(), values: Vec::new() }
    }

    pub(super) fn parse(path: &str, query: &[u8]) -> Self {
        Self { path: path.to_owned(), values: form_urlencoded::parse(query).into_owned().collect() }
    }

    /// A tab of a backup's page. The first has no name.
    pub(super) fn backup(name: &str, tab: &str) -> Self {
        Self::to(format!("backups/{name}/{tab}").trim_end_matches('/'))
    }

    pub(super) fn object(backup: &str, key: &ItemKey) -> Self {
        let link = Self::to("object").with("type", &key.resource).with("namespace", &key.namespace);
        link.with("name", &key.name).with("backup", backup)
    }

    /// Empty if it is absent.
    pub(super) fn get(&self, name: &str) -> &str {
        self.values.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        !self.get(name).is_empty()
    }

    /// With one value replaced, or left out if that is empty. Any other change leads back to the first page.
    pub(super) fn with(&self, name: &str, value: impl fmt::Display) -> Self {
        let mut link = self.clone();
        link.values.retain(|(key, _)| key != name && key != "page");
        link.values.push((name.to_owned(), value.to_string()));
        link.values.retain(|(_, value)| !value.is_empty());
        link
    }

    /// Whether each word of the search box is in one of `fields`.
    pub(super) fn search(&self) -> impl Fn(&[&str]) -> bool + use<> {
        let words = self.get("q").split([' ', '/']).filter(|word| !word.is_empty());
        let words: Vec<String> = words.map(str::to_lowercase).collect();
        move |fields| words.iter().all(|word| fields.iter().any(|field| field.to_lowercase().contains(word.as_str())))
    }
}

/// Always relative, so no value can make it lead elsewhere.
impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.values).finish();
        write!(f, "./{}{}{query}", self.path, if query.is_empty() { "" } else { "?" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_survive_and_a_new_filter_starts_at_the_first_page() {
        let link = Link::parse("backups", b"page=3&status=").with("q", "a&b=../#ü");
        assert_eq!(link.to_string(), "./backups?q=a%26b%3D..%2F%23%C3%BC");
        assert_eq!(link.with("page", 2).with("page", 3).get("page"), "3");
        assert_eq!(link.with("q", "").to_string(), "./backups");
    }

    #[test]
    fn every_word_of_a_search_must_match() {
        let matches = Link::to("").with("q", "Deploy/shop web").search();
        assert!(matches(&["deployments.apps", "shop", "web-1"]));
        assert!(!matches(&["deployments.apps", "shop", "db"]));
    }
}
