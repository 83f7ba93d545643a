//! A location's config, and settings from files and the environment.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::api::{BackupStorageLocationSpec, Duration};
use crate::text;

pub(super) const AMBIENT: &str = "useAmbientIdentity";
pub(super) const CREDENTIALS_FILE: &str = "credentialsFile";
pub(super) const INSECURE: &str = "insecureSkipTLSVerify";
pub(super) const TIMEOUT: &str = "timeout";

/// A config key, and what its value must be.
pub(super) type Key = (&'static str, Kind);

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    /// Goes into a host name or a URL's path.
    Word,
    Flag,
    Url,
    Duration,
    Number(u64, u64),
    OneOf(&'static [&'static str]),
}

pub(super) const CLOUD_KEYS: &[Key] =
    &[(AMBIENT, Kind::Flag), (CREDENTIALS_FILE, Kind::Text), (INSECURE, Kind::Flag), (TIMEOUT, Kind::Duration)];

#[derive(Clone, Copy)]
pub(super) struct Config<'a>(&'a BTreeMap<String, String>);

impl<'a> Config<'a> {
    pub(super) fn of(spec: &'a BackupStorageLocationSpec) -> Self {
        Self(&spec.config)
    }

    /// A blank value is an absent one.
    pub(super) fn get(self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub(super) fn flag(self, key: &str) -> Option<bool> {
        match self.get(key)?.to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        }
    }

    pub(super) fn is_on(self, key: &str) -> bool {
        self.flag(key) == Some(true)
    }

    pub(super) fn url(self, key: &str) -> Option<&'a str> {
        self.get(key).map(|url| url.trim_end_matches('/'))
    }

    pub(super) fn check(self, known: &[Key]) -> Vec<Result<()>> {
        let check = |key: &String| match known.iter().find(|(name, _)| name == key) {
            Some((_, kind)) => self.check_value(key, *kind),
            None => {
                let names: Vec<_> = known.iter().map(|(name, _)| *name).collect();
                bail!("config key {key:?} is not supported; this provider takes {}", names.join(", "))
            }
        };
        self.0.keys().map(check).collect()
    }

    /// Values are not quoted: a URL can hold a password.
    fn check_value(self, key: &str, kind: Kind) -> Result<()> {
        let Some(value) = self.get(key) else { return Ok(()) };
        let (valid, wanted) = match kind {
            Kind::Text => (!value.contains(char::is_control), "one line of text".to_owned()),
            Kind::Word => (is_word(value), "letters, digits, dashes, dots and underscores".to_owned()),
            Kind::Flag => (self.flag(key).is_some(), "true or false".to_owned()),
            Kind::Url => (is_server_url(value), "an http:// or https:// URL with no user or query".to_owned()),
            Kind::Duration => {
                (value.parse::<Duration>().is_ok_and(|time| !time.get().is_zero()), "a duration such as 90s".to_owned())
            }
            Kind::Number(min, max) => {
                (value.parse().is_ok_and(|n| (min..=max).contains(&n)), format!("a number from {min} to {max}"))
            }
            Kind::OneOf(values) => (
                values.iter().any(|allowed| allowed.eq_ignore_ascii_case(value)),
                format!("one of {}, or left out", values.join(", ")),
            ),
        };
        ensure!(valid, "config.{key} must be {wanted}");
        Ok(())
    }
}

pub(super) fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Both parsers must agree, because the client builds requests with one and panics in the other.
pub(super) fn is_server_url(text: &str) -> bool {
    let plain = |url: url::Url| {
        url.username().is_empty() && url.password().is_none() && url.query().or(url.fragment()).is_none()
    };
    (text.starts_with("http://") || text.starts_with("https://"))
        && text.parse::<http::Uri>().is_ok()
        && url::Url::parse(text).is_ok_and(plain)
}

/// Named settings, in upper case whatever their source's spelling. It has no `Debug`: some are keys.
#[derive(Clone, Default)]
pub(in crate::store) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub(in crate::store) fn of_process() -> Self {
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())).collect()
    }

    /// The settings of a credentials file, by section. Those before any heading are under `""`. The lines that are
    /// indented under a bare `name =`, as in `~/.aws/config`, stay together as its value.
    pub(super) fn parse(text: &str) -> Result<BTreeMap<String, Self>> {
        let mut blocks = vec![("", Vec::<(&str, String)>::new())];
        let mut nested_under = None;
        for (written, number) in text.lines().zip(1..) {
            let (line, indent) = (written.trim(), written.len() - written.trim_start().len());
            let line = without_comment(line.strip_prefix("export ").unwrap_or(line));
            if let Some(heading) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')).map(str::trim) {
                blocks.push((heading.strip_prefix("profile ").unwrap_or(heading).trim(), Vec::new()));
                nested_under = None;
                continue;
            }
            let Some((_, settings)) = blocks.last_mut().filter(|_| !line.is_empty()) else { continue };
            let setting = line.split_once(['=', ':']).filter(|(name, _)| !name.is_empty());
            let (name, value) = setting.with_context(|| {
                format!("line {number} of the credentials file is neither name=value nor a [profile]")
            })?;
            match settings.last_mut().filter(|_| nested_under.is_some_and(|outer| indent > outer)) {
                Some((_, nested)) => nested.extend(["\n", name, "=", value]),
                None => {
                    nested_under = value.is_empty().then_some(indent);
                    let is_command = name.trim().eq_ignore_ascii_case("credential_process");
                    settings.push((name, if is_command { value } else { unquoted(value.trim()) }.to_owned()));
                }
            }
        }
        let mut sections = BTreeMap::<String, Self>::new();
        for (heading, settings) in
            blocks.into_iter().filter(|(name, settings)| !name.is_empty() || !settings.is_empty())
        {
            let (section, settings) = (sections.entry(heading.to_owned()).or_default(), Self::from_iter(settings));
            // A session token belongs to the keys that it stands beside.
            if settings.get("aws_access_key_id").is_some() {
                section.0.remove("AWS_SESSION_TOKEN");
            }
            section.0.extend(settings.0);
        }
        Ok(sections)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub(in crate::store) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(&name.to_ascii_uppercase()).map(String::as_str)
    }

    pub(super) fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    /// The file that `variable` names, else the one at `in_home` if it is there.
    pub(super) fn file(&self, variable: &str, in_home: Option<&str>) -> Result<Option<String>> {
        let default =
            self.get("HOME").zip(in_home).map(|(home, path)| Path::new(home).join(path)).filter(|path| path.exists());
        self.get(variable).map(Into::into).or(default).map(text::read).transpose()
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let pairs = pairs
            .into_iter()
            .map(|(name, value)| (name.as_ref().trim().to_ascii_uppercase(), value.as_ref().trim().to_owned()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }
}

/// A comment starts a line or follows a space. No key contains a space.
fn without_comment(line: &str) -> &str {
    let starts_comment =
        |at: &usize| *at == 0 || line[..*at].ends_with([' ', '\t']) && !line[..*at].trim_end().ends_with('=');
    let start = line.match_indices(['#', ';']).map(|(at, _)| at).find(starts_comment);
    line[..start.unwrap_or(line.len())].trim_end()
}

fn unquoted(value: &str) -> &str {
    let within = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(value)
}
