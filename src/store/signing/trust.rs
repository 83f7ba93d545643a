//! Decides whether a backup is its owner's.

use std::collections::BTreeSet;
use std::fmt;

use super::endorsement::Endorser;
use super::key::Signed;
use super::keyring::Keyring;
use super::signer_file::{SignerFile, copy_name};
use crate::api::{self, RunStatus, condition};
use crate::store::commit_record::FileRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub(super) enum Reason {
    Signed,
    Listed,
    CannotTell,
    UntrustedKey,
    WrongSignature,
    Unsigned,
}

/// It displays as the reason, with what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Verdict {
    pub(super) reason: Reason,
    /// The key that has signed or listed the backup.
    pub(super) key: Option<String>,
    /// What that key's list says of another program's files.
    pub(super) files: Vec<FileRecord>,
}

impl Verdict {
    pub(super) fn new(reason: Reason, key: Option<&str>) -> Self {
        Self { reason, key: key.map(str::to_owned), files: Vec::new() }
    }

    pub(crate) fn is_trusted(&self) -> bool {
        matches!(self.reason, Reason::Signed | Reason::Listed)
    }

    pub(crate) fn is_refused(&self) -> bool {
        !self.is_trusted() && self.reason != Reason::CannotTell
    }

    pub(crate) fn is_shown_on(&self, status: &RunStatus) -> bool {
        let (reason, message): (&str, _) = (self.reason.into(), self.to_string());
        status.conditions.iter().any(|c| c.type_ == condition::TRUSTED && c.reason == reason && c.message == message)
    }

    /// Replaces whatever the status says: a forger writes the status in his own record.
    pub(crate) fn show_on(&self, status: &mut RunStatus) {
        status.conditions.retain(|old| old.type_ != condition::TRUSTED);
        let (conditions, message) = (&mut status.conditions, self.to_string());
        api::set_condition(conditions, condition::TRUSTED, self.is_trusted(), self.reason.into(), &message);
        if let Some(new) = conditions.last_mut().filter(|_| self.reason == Reason::CannotTell) {
            "Unknown".clone_into(&mut new.status);
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const TRUST_IT: &str = "if that key is yours, trust it with --trusted-key (a location's spec.trustedKeys)";
        const CANNOT_TELL: &str = "Ark cannot tell whether it is yours";
        let key = self.key.as_deref().unwrap_or_default();
        match self.reason {
            Reason::Signed => write!(f, "it is signed by {key}"),
            Reason::Listed => write!(f, "it is on a list that is signed by {key}"),
            Reason::CannotTell if key.is_empty() => write!(f, "{CANNOT_TELL}: nothing in its location is signed"),
            Reason::CannotTell => {
                write!(f, "{CANNOT_TELL}: its signer is {key}, and there is no key to go by; {TRUST_IT}")
            }
            Reason::UntrustedKey => write!(f, "its signer {key} is not trusted; {TRUST_IT}"),
            Reason::WrongSignature => f.write_str("its signature is wrong: it was changed, renamed or damaged"),
            Reason::Unsigned => f.write_str(
                "it is not signed, and no trusted key lists it; if you know it to be yours, use `ark backup sign`",
            ),
        }
    }
}

#[derive(Default)]
pub(super) struct Trust {
    trusted: BTreeSet<String>,
    own: BTreeSet<String>,
    revoked: BTreeSet<String>,
    /// The keys that were signing here before ours, and could not be judged then.
    earlier: BTreeSet<String>,
    endorsers: Vec<Endorser>,
    is_named: bool,
    has_key_to_go_by: bool,
    lists: Vec<SignerFile>,
    /// Whether anything in the bucket is signed, by whomever.
    pub bucket_signs: bool,
}

impl Trust {
    /// Once keys are `named`, an identity's endorsements count only if its recipient is among them. Nothing else can
    /// shut out a stolen key that was endorsed.
    pub(super) fn new(named: &[String], mut endorsers: Vec<Endorser>) -> Self {
        let trusted: BTreeSet<_> = named.iter().map(|key| key.trim().to_owned()).collect();
        let is_named = !trusted.is_empty();
        endorsers.retain(|endorser| !is_named || trusted.contains(&endorser.recipient));
        Self { trusted, endorsers, is_named, has_key_to_go_by: is_named, ..Self::default() }
    }

    /// `bucket` is this bucket's name in the keyring.
    pub(super) fn add_own(&mut self, keyring: &Keyring, bucket: &str) {
        self.own.extend(keyring.retired.iter().cloned().chain([keyring.public()]));
        self.revoked.extend(keyring.revoked.iter().cloned());
        if let Some(earlier) = keyring.buckets.get(bucket) {
            self.has_key_to_go_by = true;
            self.earlier.extend(earlier.iter().cloned());
        }
    }

    /// Takes note of a signature in the bucket.
    pub(super) fn see(&mut self, signed: &Signed) {
        let Signed::By { key, endorsements } = signed else { return };
        self.bucket_signs = true;
        if self.own.contains(key) || self.endorsers.iter().any(|by| endorsements.contains(&by.endorse(key))) {
            self.trusted.insert(key.clone());
            self.has_key_to_go_by = true;
        }
    }

    pub(super) fn see_file(&mut self, file: SignerFile) {
        self.see(&file.signed);
        self.lists.push(file);
    }

    fn trusts(&self, key: &str) -> bool {
        self.trusted.contains(key) && !self.revoked.contains(key)
    }

    fn cannot_judge(&self, key: &str) -> bool {
        !self.revoked.contains(key) && (!self.has_key_to_go_by || (!self.is_named && self.earlier.contains(key)))
    }

    /// The backup's own signature must have been seen.
    pub(super) fn judge(&self, name: &str, checksum: &str, signed: &Signed) -> Verdict {
        let listed = |reason: Reason, counts: &dyn Fn(&str) -> bool| {
            self.lists.iter().find_map(|list| {
                let key = list.signed.key().filter(|key| counts(key))?;
                let entries = [list.backups.get(name), list.backups.get(&copy_name(name))];
                let entry = entries.into_iter().flatten().find(|entry| entry.checksum == checksum)?;
                Some(Verdict { files: entry.files.clone(), ..Verdict::new(reason, Some(key)) })
            })
        };
        if signed.key().is_some_and(|key| self.trusts(key)) {
            return Verdict::new(Reason::Signed, signed.key());
        }
        if let Some(verdict) = listed(Reason::Listed, &|key| self.trusts(key)) {
            return verdict;
        }
        match signed {
            Signed::Wrong => Verdict::new(Reason::WrongSignature, None),
            Signed::By { key, .. } if self.cannot_judge(key) => Verdict::new(Reason::CannotTell, Some(key)),
            Signed::By { key, .. } => Verdict::new(Reason::UntrustedKey, Some(key)),
            Signed::No if !self.has_key_to_go_by && !self.bucket_signs => Verdict::new(Reason::CannotTell, None),
            Signed::No => listed(Reason::CannotTell, &|key| self.cannot_judge(key))
                .unwrap_or_else(|| Verdict::new(Reason::Unsigned, None)),
        }
    }
}
