//! Gets a writer ready to sign, and keeps its file in the bucket.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;

use super::check::judge;
use super::endorsement::Endorser;
use super::key::{Signer, SigningKey};
use super::keyring::{KeyHome, Keyring, VARIABLE};
use super::signer_file::{Listed, SignerFile, copy_name};
use super::trust::{Reason, Verdict};
use crate::cluster::ApiError;
use crate::store::catalog::PARALLEL_READS;
use crate::store::{Store, StoredBackup, layout};

impl Store {
    /// From here on, commits are signed. Makes the key if there is none, and the first time in a bucket lists the
    /// backups that are there. Gives what the user is to be warned of.
    pub(crate) async fn begin_signing(&self) -> Result<Vec<String>> {
        self.require_writable()?;
        let (setup, recipients) = (&self.signing, self.keys.recipients());
        if setup.signer().is_some() {
            return Ok(Vec::new());
        }
        let (mut keyring, is_kept_here) = match (&setup.home, setup.servers_keyring()) {
            (KeyHome::Given(_), _) => (setup.home.load().await?.context("there is no signing key")?, false),
            (_, Some(servers)) => (servers.clone(), false),
            (home, None) => match home.load().await? {
                Some(keyring) => (keyring, true),
                None => match home.update(&|_| {}).await {
                    Ok(keyring) => (keyring, true),
                    Err(error) => return self.go_unsigned(error).await,
                },
            },
        };
        let (endorsed, public) = (keyring.endorsements.clone(), keyring.public());
        let endorsers = Endorser::at_hand(&self.keys, setup.config_dir.as_deref(), &recipients);
        keyring.endorse(&endorsers);
        let (signer, mut warnings) = (keyring.signer(&recipients), Vec::new());

        let is_first = is_kept_here && !keyring.buckets.contains_key(&setup.bucket);
        let (listed, earlier) = if is_first { self.take_stock(&mut warnings).await? } else { Default::default() };
        self.update_signer_file(&signer, listed).await?;
        if is_first || (is_kept_here && keyring.endorsements != endorsed) {
            let remember = |keyring: &mut Keyring| {
                keyring.endorse(&endorsers);
                keyring.buckets.entry(setup.bucket.clone()).or_default().extend(earlier.iter().cloned());
            };
            if let Err(error) = setup.home.update(&remember).await {
                warnings.push(format!("Ark cannot remember that it signs in this location: {error:#}"));
            }
        }
        if self.encrypted() && signer.endorsements.is_empty() {
            tracing::warn!(
                "the age identity has not endorsed signing key {public}, so a new cluster cannot tell by it that this \
                 backup is yours; run `ark key endorse --identity FILE` once"
            );
        }
        setup.signer.set(signer).ok();
        Ok(warnings)
    }

    /// An upgrade must not stop backups that have nowhere to keep a key, as long as they can still be restored.
    async fn go_unsigned(&self, error: anyhow::Error) -> Result<Vec<String>> {
        if error.downcast_ref::<ApiError>().is_some_and(|error| error.code != 403) {
            return Err(error.context("cannot make a signing key"));
        }
        let advice = if self.direct { format!("set {VARIABLE}") } else { "run `ark key show` to make it".to_owned() };
        let cause = format!("there is no signing key, and none can be made ({error:#}); {advice}");
        let would_be_refused =
            !self.signing.named_keys().is_empty() || self.trust(&self.list_backups().await?).await?.bucket_signs;
        ensure!(!would_be_refused, "backups in {} must be signed, but {cause}", self.bucket);
        Ok(vec![format!("the backup is not signed: {cause}")])
    }

    /// The backups to list, and the keys that cannot be judged. Neither makes a backup pass that is refused today.
    async fn take_stock(&self, warnings: &mut Vec<String>) -> Result<(BTreeMap<String, Listed>, BTreeSet<String>)> {
        let listing = self.list_backups().await?;
        let trust = self.trust(&listing).await?;
        if trust.bucket_signs {
            tracing::warn!("others sign in {}, and may refuse this key's backups until they trust it", self.bucket);
        }
        let (mut listed, mut earlier) = (BTreeMap::new(), BTreeSet::new());
        let mut refused = 0_usize;
        let mut left_out = |name: &str, cause: &str| {
            warnings.push(format!("backup {name} needs `ark backup sign`, as it could not be listed: {cause}"));
        };
        for stored in &listing.backups {
            let name = stored.backup.name_any();
            match judge(&trust, stored) {
                Verdict { reason: Reason::CannotTell, key: Some(key), .. } => drop(earlier.insert(key)),
                Verdict { reason: Reason::CannotTell, .. } => match entry(stored).await {
                    Ok(entry) => drop(listed.insert(name, entry)),
                    Err(error) => left_out(&name, &format!("{error:#}")),
                },
                Verdict { reason: Reason::Unsigned, .. } if !trust.bucket_signs => refused += 1,
                _ => {}
            }
        }
        let unreadable = listing.unreadable.iter().filter(|it| !trust.bucket_signs && !it.deleting && !it.damaged);
        unreadable.for_each(|it| left_out(&it.name, &it.cause));
        if refused > 0 {
            warnings.push(format!(
                "trusted keys are set, so the unsigned backups in this location ({refused}) are refused; if they are \
                 yours, run `ark backup sign --all`"
            ));
        }
        Ok((listed, earlier))
    }

    /// Vouches for backups as they are now, whoever wrote them. Gives the public key, and warnings.
    pub(crate) async fn sign(&self, names: &[String]) -> Result<(String, Vec<String>)> {
        let warnings = self.begin_signing().await?;
        let signer = self.signing.signer().with_context(|| warnings.join("; "))?;
        let list = |name: String| async move {
            let read = async {
                entry(&self.find_backup(&name).await?.with_context(|| format!("it is no longer in {}", self.bucket))?)
                    .await
            };
            let entry = read.await.with_context(|| format!("cannot sign backup {name:?}"))?;
            anyhow::Ok((name, entry))
        };
        let entries = stream::iter(names.to_vec()).map(list).buffered(PARALLEL_READS).try_collect().await?;
        self.update_signer_file(signer, entries).await?;
        Box::pin(self.lock_files_under(layout::SIGNERS)).await?;
        Ok((signer.key.public(), warnings))
    }

    /// Vouches for a copy that Ark has written of a trusted backup, if it signs here.
    pub(in crate::store) async fn list_copy(&self, name: &str, entry: Listed) -> Result<()> {
        let setup = &self.signing;
        let own = setup.home.load().await?.filter(|keyring| keyring.buckets.contains_key(&setup.bucket));
        let Some(keyring) = setup.servers_keyring().or(own.as_ref()) else { return Ok(()) };
        self.update_signer_file(&keyring.signer(&self.keys.recipients()), [(copy_name(name), entry)].into()).await?;
        Box::pin(self.lock_files_under(layout::SIGNERS)).await
    }

    /// A key that has nothing to say has no file.
    async fn update_signer_file(&self, signer: &Signer, new: BTreeMap<String, Listed>) -> Result<()> {
        if new.is_empty() && signer.endorsements.is_empty() {
            return Ok(());
        }
        let public = signer.key.public();
        let key = layout::signer(&public);
        // Only what this very key has signed may be signed again.
        let old = self.signer_file(&key).await?.filter(|old| old.signed.key() == Some(&public)).unwrap_or_default();
        let mut signer = signer.clone();
        if new.is_empty() && signer.endorsements.iter().all(|one| old.signed.endorsements().contains(one)) {
            return Ok(());
        }
        // Those of earlier recipients stay, for the backups of their day.
        signer.endorsements.extend_from_slice(old.signed.endorsements());
        signer.endorsements.sort();
        signer.endorsements.dedup();
        let backups = old.backups.into_iter().chain(new).collect();
        self.bucket.put(&key, SignerFile::encode(&signer, &backups)?.into()).await
    }

    /// The key of the backup that is under way, for a mover as for its runner.
    pub(crate) async fn signing_key(&self) -> Result<Option<SigningKey>> {
        match self.signing.signer() {
            Some(signer) => Ok(Some(signer.key.clone())),
            None => Ok(self.signing.home.load().await?.map(|keyring| keyring.private_key)),
        }
    }

    /// That of a backup which this store has just committed, if it was signed.
    pub(crate) fn own_verdict(&self) -> Option<Verdict> {
        self.signing.signer().map(|signer| Verdict::new(Reason::Signed, Some(&signer.key.public())))
    }
}

async fn entry(backup: &StoredBackup) -> Result<Listed> {
    Ok(Listed { checksum: backup.checksum().to_owned(), files: backup.hash_foreign_files().await? })
}
