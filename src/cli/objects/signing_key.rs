//! The signing key that a command is about: the server's, or with `--store` this machine's.

use anyhow::Result;

use crate::api::{BackupStorageLocationSpec, LocationSigning};
use crate::cli::context::Context;
use crate::cli::output::note;
use crate::store::{self, Endorser, KeyHome};

pub(crate) const NOT_ENDORSED: &str = "the age identity has not endorsed the signing key, so a new cluster could not \
    tell your backups from a forger's by it; run `ark key endorse --identity FILE` once";

pub(crate) async fn home(cx: &Context) -> Result<KeyHome> {
    if cx.direct() {
        return Ok(KeyHome::local(cx.config_dir()));
    }
    Ok(KeyHome::Cluster(cx.cluster().await?, cx.namespace().to_owned()))
}

/// Those of `--identity`, and those that `ark key generate` has left on this machine for `recipients`.
pub(crate) fn endorsers(cx: &Context, recipients: &[String]) -> Result<Vec<Endorser>> {
    let keys = store::load_keys(&cx.store_options()?)?;
    Ok(Endorser::at_hand(&keys, cx.config_dir().as_deref(), recipients))
}

/// Whether a location encrypts, and no backup will carry an endorsement of the key.
pub(crate) fn lacks_endorsement(spec: &BackupStorageLocationSpec, signing: Option<&LocationSigning>) -> bool {
    let Some(encryption) = spec.encryption.as_ref().filter(|it| !it.recipients.is_empty()) else { return false };
    let endorsed_by = signing.map_or(&[][..], |signing| &signing.endorsed_by);
    !spec.is_read_only()
        && encryption.identity.is_none()
        && !encryption.recipients.iter().any(|recipient| endorsed_by.contains(recipient))
}

/// After a location has been given `--recipient`: endorses the server's key if this machine can, and else says how to.
pub(crate) async fn endorse_for(cx: &Context, spec: &BackupStorageLocationSpec) {
    if cx.recipients().is_empty() || !lacks_endorsement(spec, None) {
        return;
    }
    let endorsed = async {
        let (home, endorsers) = (home(cx).await?, endorsers(cx, cx.recipients())?);
        if endorsers.is_empty() {
            return home.load().await;
        }
        home.update(&|keyring| keyring.endorse(&endorsers)).await.map(Some)
    };
    let signing = endorsed.await.ok().flatten().map(|keyring| keyring.status());
    if lacks_endorsement(spec, signing.as_ref()) {
        note!("warning: {NOT_ENDORSED}");
    }
}
