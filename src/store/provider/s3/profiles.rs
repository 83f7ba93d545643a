//! The profile that a location uses, and those that it takes a role from.
//!
//! One Secret stands for both `~/.aws/config` and `~/.aws/credentials`, and people's editors and shells add quotes and
//! indents that AWS's parser refuses. So Ark reads the file, checks the profiles, and hands them on in strict form.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use crate::store::provider::config::{Config, Variables};
use crate::store::provider::open_args::Access;

const DEFAULT_PROFILE: &str = "default";
const KEY_ID: &str = "aws_access_key_id";
const SECRET_KEY: &str = "aws_secret_access_key";
const PROCESS: &str = "credential_process";
const SOURCE_PROFILE: &str = "source_profile";
/// What a profile may hold in place of keys.
const SOURCES: &[&str] = &["role_arn", PROCESS, "sso_session", "sso_start_url", "web_identity_token_file"];
/// The sections of other kinds that a profile refers to: the setting, and the first word of the heading.
const REFERENCES: [(&str, &str); 2] = [("sso_session", "sso-session"), ("services", "services")];
pub(super) const KEYS: [&str; 3] = [KEY_ID, SECRET_KEY, "aws_session_token"];

/// As for the AWS CLI, keys in the environment win over the shared files unless a profile is asked for.
pub(in crate::store::provider) fn files_in_home(environment: &Variables, config: Config<'_>) -> Result<Option<String>> {
    let in_environment = environment.first(&["AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"]).is_some();
    if in_environment && config.get("profile").is_none() {
        return Ok(None);
    }
    let settings = environment.file("AWS_CONFIG_FILE", Some(".aws/config"))?;
    let credentials = environment.file("AWS_SHARED_CREDENTIALS_FILE", Some(".aws/credentials"))?;
    // Of two settings the later wins, and for AWS that is the one in the credentials file.
    Ok(settings.into_iter().chain(credentials).reduce(|first, second| format!("{first}\n{second}")))
}

pub(super) struct Profiles {
    /// The chosen profile, then each one's source. The last is where the first credentials come from.
    chain: Vec<(String, Variables)>,
    sections: BTreeMap<String, Variables>,
}

impl Profiles {
    pub(super) fn read(access: &Access<'_>, file: &str) -> Result<Self> {
        let (sections, mut chain) = (Variables::parse(file)?, Vec::<(String, Variables)>::new());
        let wanted = access.config().get("profile").or(access.environment.get("AWS_PROFILE"));
        let mut next = Some((wanted.unwrap_or(DEFAULT_PROFILE).to_owned(), "config.profile"));
        while let Some((name, named_by)) = next.take() {
            ensure!(
                chain.iter().all(|(seen, _)| *seen != name),
                "profile [{name}] is its own source, through {SOURCE_PROFILE}"
            );
            let profile = find(&sections, &name, named_by)?.clone();
            // A source's keys win over its role.
            let assumes_role = profile.get("role_arn").is_some() && (chain.is_empty() || profile.get(KEY_ID).is_none());
            let source = profile.get(SOURCE_PROFILE).filter(|source| assumes_role && *source != name);
            next = source.map(|source| (source.to_owned(), SOURCE_PROFILE));
            chain.push((name, profile));
        }
        Ok(Self { chain, sections })
    }

    /// Whether the chosen profile holds more than settings such as a region.
    pub(super) fn has_credentials(&self) -> bool {
        self.chain.iter().any(|(_, profile)| profile.first(&[&KEYS[..2], SOURCES].concat()).is_some())
    }

    pub(super) fn check(&self, direct: bool) -> Result<()> {
        for (name, profile) in &self.chain {
            let has = |setting| profile.get(setting).is_some();
            check_keys(profile, "the credentials file")?;
            // It would run as cluster-admin in a Job, or on the machine of whoever points the CLI at the location.
            ensure!(
                direct || has(KEY_ID) || !has(PROCESS),
                "profile [{name}] has {PROCESS}, which runs only in direct mode; give a location keys, a role or \
                 a workload identity"
            );
            if let Some(setting) = ["mfa_serial", "login_session"].into_iter().find(|it| has(it) && !has(KEY_ID)) {
                bail!(
                    "profile [{name}] has {setting}, which is not supported; put keys in the environment with \
                     `aws configure export-credentials`"
                );
            }
            ensure!(
                has(KEY_ID) || profile.first(SOURCES).is_some(),
                "the credentials file has no {KEY_ID} and {SECRET_KEY} in profile [{name}]"
            );
            ensure!(
                !has("role_arn")
                    || has(KEY_ID) && *name != self.chain[0].0
                    || [SOURCE_PROFILE, "credential_source", "web_identity_token_file"].into_iter().any(has),
                "role_arn in profile [{name}] needs {SOURCE_PROFILE}, credential_source or web_identity_token_file"
            );
        }
        Ok(())
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Variables> {
        self.chain.iter().map(|(_, profile)| profile)
    }

    /// The chosen profile's name, and a file in the form of `~/.aws/config`.
    pub(super) fn to_config_file(&self) -> (String, String) {
        let mut file = String::new();
        for (name, profile) in &self.chain {
            write_section(&mut file, &format!("profile {}", identifier(name)), profile);
            for (setting, kind) in REFERENCES {
                let heading = profile.get(setting).map(|name| format!("{kind} {name}")).unwrap_or_default();
                if let Some(section) = self.sections.get(&heading).filter(|_| !heading.is_empty()) {
                    write_section(&mut file, &heading, section);
                }
            }
        }
        (self.chain.first().map(|(name, _)| identifier(name)).unwrap_or_default(), file)
    }
}

/// Profiles and the environment spell keys alike.
pub(super) fn check_keys(settings: &Variables, place: &str) -> Result<()> {
    match (settings.get(KEY_ID), settings.get(SECRET_KEY)) {
        (Some(_), None) => bail!("{place} has {KEY_ID} but no {SECRET_KEY}"),
        (None, Some(_)) => bail!("{place} has {SECRET_KEY} but no {KEY_ID}"),
        _ => check_printable(KEYS.iter().filter_map(|name| settings.get(name)), place),
    }
}

/// The signer puts keys in headers, and panics on what a header cannot hold.
pub(super) fn check_printable<'a>(keys: impl IntoIterator<Item = &'a str>, place: &str) -> Result<()> {
    let printable = keys.into_iter().flat_map(str::bytes).all(|byte| byte.is_ascii_graphic() || byte == b' ');
    ensure!(printable, "a key in {place} holds a character that is not plain ASCII; copy it again");
    Ok(())
}

fn find<'a>(sections: &'a BTreeMap<String, Variables>, name: &str, named_by: &str) -> Result<&'a Variables> {
    let is_profile = |heading: &&str| {
        !heading.is_empty() && !REFERENCES.iter().any(|(_, kind)| heading.starts_with(&format!("{kind} ")))
    };
    let held: Vec<_> = sections.keys().map(String::as_str).filter(is_profile).collect();
    let alike = || sections.get(*held.iter().find(|held| held.eq_ignore_ascii_case(name))?);
    // A file of bare settings is its own default profile.
    let bare = || sections.get("").filter(|_| name == DEFAULT_PROFILE);
    sections.get(name).or_else(alike).or_else(bare).with_context(|| match held.as_slice() {
        [] => format!("the credentials file has no profile [{name}] with {KEY_ID} and {SECRET_KEY}"),
        held => format!("the credentials file has no profile [{name}]; set {named_by} to one of: {}", held.join(", ")),
    })
}

fn write_section(file: &mut String, heading: &str, settings: &Variables) {
    file.extend(["[", heading, "]\n"]);
    for (name, value) in settings.iter() {
        let name = name.to_ascii_lowercase();
        let value = match name.as_str() {
            // Keys win in the AWS CLI, and not in the SDK.
            PROCESS if settings.get(KEY_ID).is_some() => continue,
            SOURCE_PROFILE => identifier(value),
            // Each setting of such a section is a block of lines.
            _ if heading.starts_with("services ") => format!("\n{value}"),
            _ => value.to_owned(),
        };
        file.extend([&name, " = ", &value.replace('\n', "\n  "), "\n"]);
    }
}

/// AWS's parser skips a profile whose name has a space, for one.
fn identifier(name: &str) -> String {
    name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_.@".contains(letter), "_")
}
