//! "Did you mean" for the names of objects.

use crate::filter::typo_distance;

/// How many names an error lists when none is close.
const LISTED: usize = 5;

/// The end of a "not found" sentence: the closest of `known`, or else what there is.
pub(crate) fn did_you_mean(typed: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match closest(typed, &known) {
        Some(name) => format!("; did you mean {name:?}?"),
        None if known.is_empty() => ", which has none".to_owned(),
        None if known.len() <= LISTED => format!(", which has: {}", known.join(", ")),
        None => format!(", which has: {} and {} more", known[..LISTED].join(", "), known.len() - LISTED),
    }
}

fn closest<'a>(typed: &str, known: &'a [String]) -> Option<&'a String> {
    let typed = typed.to_lowercase();
    let misspelt =
        known.iter().filter_map(|name| Some((typo_distance(&typed, name)?, name))).min().map(|(_, name)| name);
    // A schedule's name is a prefix of its backups' names, of which the greatest is the newest.
    misspelt.or_else(|| known.iter().filter(|name| name.starts_with(&typed)).max())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_what_is_close() {
        let known = ["shop", "nightly-20260101000000", "nightly-20260102000000"];
        assert_eq!(did_you_mean("shpo", known), r#"; did you mean "shop"?"#);
        assert_eq!(did_you_mean("SHOP", known), r#"; did you mean "shop"?"#);
        assert_eq!(did_you_mean("nightly", known), r#"; did you mean "nightly-20260102000000"?"#);
        assert_eq!(did_you_mean("billing", ["shop"]), ", which has: shop");
        assert_eq!(did_you_mean("billing", [""; 0]), ", which has none");
    }
}
