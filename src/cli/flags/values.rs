//! Parsers for the values of flags.

use std::collections::BTreeMap;
use std::str::FromStr;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub(crate) use crate::filter::parse_selector as selector;

/// A value parser for a Velero flag that Ark does not act on.
pub(crate) fn refused(why: &'static str) -> impl Fn(&str) -> Result<String, String> + Clone + Send + Sync + 'static {
    move |_| Err(format!("Ark does not support this flag: {why}"))
}

/// `key=value` pairs between commas. Double quotes protect a comma.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pairs(pub(crate) BTreeMap<String, String>);

impl Pairs {
    /// Joins the values of a repeated flag; a later key wins.
    pub(crate) fn merge(all: impl IntoIterator<Item = Self>) -> BTreeMap<String, String> {
        all.into_iter().flat_map(|pairs| pairs.0).collect()
    }

    /// `source:target` pairs between commas.
    pub(crate) fn mappings(text: &str) -> Result<Self, String> {
        Self::split(text, ',', ':')
    }

    /// `resource=a,b` pairs between semicolons.
    pub(crate) fn orders(text: &str) -> Result<Self, String> {
        Self::split(text, ';', '=')
    }

    fn split(text: &str, between: char, within: char) -> Result<Self, String> {
        let mut quoted = false;
        let entries = text.split(|c| {
            quoted ^= c == '"';
            c == between && !quoted
        });
        let mut pairs = BTreeMap::new();
        for entry in entries.map(unquote).filter(|entry| !entry.is_empty()) {
            let Some((key, value)) = entry.split_once(within).filter(|(key, _)| !key.trim().is_empty()) else {
                return Err(format!("expected a{within}b{between}c{within}d, but found {entry:?}"));
            };
            if pairs.insert(key.trim().to_owned(), unquote(value).to_owned()).is_some() {
                return Err(format!("{:?} is given twice", key.trim()));
            }
        }
        Ok(Self(pairs))
    }
}

impl FromStr for Pairs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::split(text, ',', '=')
    }
}

fn unquote(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

/// One entry of a list between commas. An empty one is refused: `--include-namespaces "$UNSET"` must not mean all.
pub(crate) fn entry(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("the list has an empty entry".to_owned()),
        entry => Ok(entry.to_owned()),
    }
}

/// The name of a new object: a DNS subdomain, as the API server demands. Direct mode holds to the same rule, so
/// that every stored backup can become a Backup object.
pub(crate) fn name(text: &str) -> Result<String, String> {
    let edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let label =
        |part: &str| part.starts_with(edge) && part.ends_with(edge) && part.chars().all(|c| edge(c) || c == '-');
    if text.len() <= 253 && text.split('.').all(label) {
        return Ok(text.to_owned());
    }
    Err("a name has at most 253 lowercase letters, digits, '-' and '.', and starts and ends with a letter or digit"
        .into())
}

/// An amount of memory or CPU, such as `512Mi` or `500m`.
pub(crate) fn quantity(text: &str) -> Result<Quantity, String> {
    const SUFFIXES: [&str; 10] = ["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"];
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    if number.parse::<f64>().is_ok_and(|number| number > 0.0) && SUFFIXES.contains(&suffix) {
        return Ok(Quantity(text.to_owned()));
    }
    Err("expected an amount such as 512Mi, 2Gi, 500m or 2".to_owned())
}

/// Label selectors joined by ` or `.
#[derive(Clone, Debug)]
pub(crate) struct Alternatives(pub(crate) Vec<LabelSelector>);

impl FromStr for Alternatives {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(" or ").map(selector).collect::<Result<_, _>>().map(Self)
    }
}

/// Writes a selector the way [`selector`] reads it.
pub(crate) fn format_selector(selector: &LabelSelector) -> String {
    let labels = selector.match_labels.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let expressions = selector.match_expressions.iter().flatten().map(|term| {
        let values = term.values.as_deref().unwrap_or_default().join(",");
        match term.operator.as_str() {
            "Exists" => term.key.clone(),
            "DoesNotExist" => format!("!{}", term.key),
            operator => format!("{} {} ({values})", term.key, operator.to_lowercase()),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_keep_separators_inside_values() {
        let pairs: Pairs = r#"s3Url=http://h:9000/?a=b, list="x,y","z=1,2",empty=,"#.parse().unwrap();
        let values: Vec<_> = pairs.0.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        assert_eq!(values, [("empty", ""), ("list", "x,y"), ("s3Url", "http://h:9000/?a=b"), ("z", "1,2")]);
        assert_eq!(Pairs::orders("pods=a/x,a/y;secrets=a/z").unwrap().0["pods"], "a/x,a/y");
    }

    #[test]
    fn malformed_pairs_are_named() {
        assert!(Pairs::mappings("a:b,c=d").unwrap_err().contains(r#""c=d""#));
        assert!(Pairs::mappings("a:b,a:c").unwrap_err().contains("twice"));
        assert!("=b".parse::<Pairs>().is_err());
    }

    #[test]
    fn selectors_read_every_operator() {
        let read = selector("a=b, c==d,e!=f,g in (h, i),j notin (k),l,!m,a=z").unwrap();
        assert_eq!(format_selector(&read), "a=b,c=d,e notin (f),g in (h,i),j notin (k),l,!m,a in (z)");
        assert_eq!(selector(&format_selector(&read)).unwrap(), read);
        assert_eq!("a=b or c".parse::<Alternatives>().unwrap().0.len(), 2);
    }

    #[test]
    fn a_malformed_selector_never_selects_everything() {
        for text in ["", " ", "a=b,", "=b", "a b", "a in b", "a in (b", "a>1", "a=b or c=d", "!", "a is (b)"] {
            assert!(selector(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn names_are_dns_subdomains() {
        assert!(["a", "a.b-c", &"a".repeat(253)].iter().all(|text| name(text).is_ok()));
        assert!(["", "A", "a/b", "..", "a.", "-a", "a b", &"a".repeat(254)].iter().all(|text| name(text).is_err()));
    }
}
