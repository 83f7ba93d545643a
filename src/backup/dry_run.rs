//! Works out what a backup would save: the same objects are read, and the same volume methods are chosen.
//!
//! It always runs on the user's machine. A Backup object that stored nothing could be taken for a backup.

use std::path::Path;

use anyhow::{Result, anyhow};
use tokio::sync::watch;

use super::{collect, spec};
use crate::api::{Backup, BackupSpec};
use crate::run::{Env, Locations, PendingRun, Run};
use crate::store::{Options, Store};
use crate::volume::{self, Preview};

/// Where the backup would go.
pub(crate) enum Destination {
    Direct(Store),
    /// One of these. A tenant sees none.
    Location(Locations),
}

/// Each object and each problem goes to the file `results`, as a backup records them. No hook or plugin is run.
pub(crate) async fn dry_run(env: &Env, backup: Backup, to: Destination, results: &Path) -> Result<Preview> {
    let name = backup.metadata.name.clone().unwrap_or_default();
    let pending = PendingRun::direct(env, backup, watch::channel(Backup::new("", BackupSpec::default())).0);
    let (backup, direct) = (pending.object(), matches!(to, Destination::Direct(_)));
    let (prepared, locations) = match to {
        Destination::Direct(store) => {
            store.require_room_for(&name).await?;
            let locations = Locations::load(&env.ark, backup.metadata.namespace.as_deref().unwrap_or_default()).await;
            (spec::prepare_direct(backup, &env.settings), locations.unwrap_or_default())
        }
        Destination::Location(none) if env.tenant.is_some() => (spec::prepare_direct(backup, &env.settings), none),
        Destination::Location(locations) => (spec::prepare(backup, &locations, &env.settings), locations),
    };
    let mut spec = prepared.map_err(|errors| anyhow!("the backup is not valid:\n  {}", errors.join("\n  ")))?;
    // Pinning a point in time changes what is read only by the moment.
    spec.consistency = Default::default();
    let needs_plugin = |name: &String| {
        locations
            .snapshot
            .iter()
            .any(|it| it.metadata.name.as_ref() == Some(name) && !volume::is_csi(&it.spec.provider))
    };
    let with_plugins = Vec::from_iter(spec.volume_snapshot_locations.extract_if(.., |name| needs_plugin(name)));

    let active = pending.start(|backup| backup.spec = spec.clone()).await?;
    // A run has a store. This one is an empty folder, which also has no plugins.
    let store = Store::from_url(&active.report().scratch().to_string_lossy(), &Options::default()).await?;
    let run = Run { direct, ..active.run(store) };
    for name in with_plugins {
        run.report.warn(format!("the plugin of snapshot location {name} is not asked, and may take disk snapshots"));
    }
    let mut saver = volume::Saver::new(&run, active.object(), &locations).await?;
    collect::collect(&run, active.object(), &locations, None, &mut saver).await?;
    let preview = saver.preview().await?;
    std::fs::copy(run.report.close()?.results, results)?;
    Ok(preview)
}
