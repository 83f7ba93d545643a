//! Include and exclude lists of names or globs. An empty include list means everything, and exclusion wins.

use globset::{Glob, GlobSet, GlobSetBuilder};

use crate::cluster::Discovery;

pub(crate) fn is_glob(entry: &str) -> bool {
    entry.contains(['*', '?', '['])
}

/// An entry that is no valid glob matches nothing. Validation has reported it by now.
fn compile(entries: &[String]) -> GlobSet {
    let mut set = GlobSetBuilder::new();
    for glob in entries.iter().filter_map(|entry| Glob::new(entry).ok()) {
        set.add(glob);
    }
    set.build().unwrap_or_default()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NameFilter {
    entries: Vec<String>,
    include: GlobSet,
    exclude: GlobSet,
}

impl NameFilter {
    pub fn new(include: &[String], exclude: &[String]) -> Self {
        Self { entries: include.to_vec(), include: compile(include), exclude: compile(exclude) }
    }

    pub fn allows(&self, name: &str) -> bool {
        (self.entries.is_empty() || self.include.is_match(name)) && !self.excludes(name)
    }

    pub fn excludes(&self, name: &str) -> bool {
        self.exclude.is_match(name)
    }

    /// Whether the include list is empty or `*`.
    pub fn includes_all(&self) -> bool {
        self.entries.is_empty() || self.entries == ["*"]
    }

    pub fn allows_all(&self) -> bool {
        self.includes_all() && self.exclude.is_empty()
    }

    /// The include list, unless it stands for everything.
    pub fn entries(&self) -> &[String] {
        if self.includes_all() { &[] } else { &self.entries }
    }
}

/// A filter over `plural.group`, made from names as people type them.
#[derive(Clone, Debug, Default)]
pub(crate) struct ResourceFilter(NameFilter);

impl ResourceFilter {
    /// A name that does not resolve stays as it is: dropping it could empty the list, which would mean everything.
    pub fn new(include: &[String], exclude: &[String], discovery: &Discovery) -> Self {
        let resolve = |entries: &[String]| -> Vec<String> {
            let id = |entry: &String| discovery.resolve(entry).map_or_else(|| entry.to_lowercase(), |found| found.id());
            entries.iter().map(id).collect()
        };
        Self(NameFilter::new(&resolve(include), &resolve(exclude)))
    }
}

impl std::ops::Deref for ResourceFilter {
    type Target = NameFilter;

    fn deref(&self) -> &NameFilter {
        &self.0
    }
}

/// What is wrong with `included<Field>` and `excluded<Field>`. Only the scoped lists may exclude `*`.
pub(crate) fn validate_resources(field: &str, include: &[String], exclude: &[String]) -> Vec<String> {
    let mut errors = Vec::new();
    if include.len() > 1 && include.iter().any(|entry| entry == "*") {
        errors.push(format!("included{field}: \"*\" means everything, so it cannot stand beside other entries"));
    }
    if !field.contains("Scoped") && exclude.iter().any(|entry| entry == "*") {
        errors.push(format!("excluded{field}: \"*\" would exclude everything; list what to include instead"));
    }
    for entry in include.iter().filter(|entry| exclude.contains(entry)) {
        errors.push(format!("{entry:?} is in both included{field} and excluded{field}; remove it from one"));
    }
    for (side, entry) in sides(include, exclude) {
        if entry.is_empty() || entry.contains(|c: char| c.is_whitespace() || c == ',') {
            errors.push(format!("{side}{field}: {entry:?} is not a name; give each name as an entry of its own"));
        } else if let Err(error) = Glob::new(entry) {
            errors.push(format!("{side}{field}: {entry:?} is not a valid glob: {}", error.kind()));
        }
    }
    errors
}

pub(crate) fn validate_namespaces(include: &[String], exclude: &[String]) -> Vec<String> {
    let mut errors = validate_resources("Namespaces", include, exclude);
    for (side, entry) in sides(include, exclude) {
        let allowed = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '*' | '?' | '[' | ']' | ',' | ' ');
        let bad_name = !is_glob(entry) && (entry.len() > 63 || entry.starts_with('-') || entry.ends_with('-'));
        if bad_name || entry.contains("**") || !entry.chars().all(allowed) {
            errors.push(format!(
                "{side}Namespaces: {entry:?} can match no namespace; use up to 63 lowercase letters, digits and \
                 dashes, with *, ? or [a-c] for a pattern"
            ));
        }
    }
    errors
}

fn sides<'a>(include: &'a [String], exclude: &'a [String]) -> impl Iterator<Item = (&'static str, &'a String)> {
    include.iter().map(|entry| ("included", entry)).chain(exclude.iter().map(|entry| ("excluded", entry)))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn list(entries: &str) -> Vec<String> {
        entries.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn globs_select_and_a_typo_selects_nothing() {
        let filter = NameFilter::new(&list("team-[a-c] shop?"), &list("team-b"));
        let allowed: Vec<_> =
            ["team-a", "team-b", "team-d", "shop", "shop1"].into_iter().filter(|n| filter.allows(n)).collect();
        assert_eq!(allowed, ["team-a", "shop1"]);
        assert!(!ResourceFilter::new(&list("pdos"), &[], &Discovery::default()).allows("pods"));
    }

    #[test]
    fn each_mistake_is_reported_once() {
        for (include, exclude, says) in [
            ("* a", "", "cannot stand beside"),
            ("", "*", "exclude everything"),
            ("a", "a", "in both"),
            ("a,b", "", "entry of its own"),
            ("[a", "", "not a valid glob"),
            ("a**", "", "can match no namespace"),
            ("Shop", "", "can match no namespace"),
            ("", "a|b", "can match no namespace"),
        ] {
            let errors = validate_namespaces(&list(include), &list(exclude));
            assert!(matches!(&errors[..], [only] if only.contains(says)), "{include} / {exclude}: {errors:?}");
        }
        assert_eq!(validate_resources("ClusterScopedResources", &[], &list("*")), [""; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn literal_lists_behave_as_sets(
            include in prop::collection::vec("[ab]{1,2}", 0..3),
            exclude in prop::collection::vec("[ab]{1,2}", 0..3),
            name in "[ab]{1,2}",
        ) {
            let expected = (include.is_empty() || include.contains(&name)) && !exclude.contains(&name);
            prop_assert_eq!(NameFilter::new(&include, &exclude).allows(&name), expected);
        }
    }
}
