//! Guarded writes: read, change, and write back only if nobody else wrote in between.

use std::fmt::Debug;

use anyhow::{Result, bail};
use kube::{Api, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};

use crate::cluster::retry;

const MAX_CONFLICTS: usize = 50;

/// Changes an object's status. `change` runs again on a fresh copy after each conflict, and a lost reply looks like
/// one, so it must accept finding its own change already made. If it changes nothing, nothing is written.
pub(crate) async fn update_status<K>(api: &Api<K>, name: &str, change: impl FnMut(&mut K) + Send) -> Result<K>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    update(api, name, true, &mut { change }).await
}

/// The same for metadata and spec.
pub(crate) async fn update_object<K>(api: &Api<K>, name: &str, change: impl FnMut(&mut K) + Send) -> Result<K>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    update(api, name, false, &mut { change }).await
}

async fn update<K>(api: &Api<K>, name: &str, status: bool, change: &mut (dyn FnMut(&mut K) + Send)) -> Result<K>
where
    K: Clone + Debug + Serialize + DeserializeOwned,
{
    let params = PostParams::default();
    for _ in 0..MAX_CONFLICTS {
        let mut object = retry(|| api.get(name)).await?;
        let before = serde_json::to_vec(&object)?;
        change(&mut object);
        if serde_json::to_vec(&object)? == before {
            return Ok(object);
        }
        let written = match status {
            true => retry(|| api.replace_status(name, &params, &object)).await,
            false => retry(|| api.replace(name, &params, &object)).await,
        };
        match written {
            Err(error) if error.is_conflict() => {}
            other => return Ok(other?),
        }
    }
    bail!("{name} was changed by somebody else {MAX_CONFLICTS} times in a row; find what keeps writing to it")
}
