//! The plugins of a restore, and what it remembers of the objects that their actions have seen.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::desired_object::Desired;
use crate::action::RestoreActions;
use crate::api::Restore;
use crate::archive::ItemKey;
use crate::cluster::Discovery;
use crate::json::{self, text};
use crate::restore::plan::{Selection, Stage};
use crate::run::Run;
use crate::threads::lock;
use crate::volume::Disks;

pub(in crate::restore) struct Plugins {
    pub(super) actions: RestoreActions,
    pub(super) disks: Disks,
    /// How long a new disk may take.
    pub(super) disk_limit: Duration,
    pub(super) selection: Arc<Selection>,
    /// What the actions made of objects that will be tried again. Both maps go by the archive's names.
    pub(super) action_outputs: Mutex<HashMap<ItemKey, Value>>,
    /// Objects that are being restored, and those that were restored early because an action asked for them.
    pub(super) reserved: Mutex<HashMap<ItemKey, Stage>>,
    pub(super) pvcs_closed: AtomicBool,
}

impl Plugins {
    pub(in crate::restore) async fn load(
        run: &Run,
        restore: &Restore,
        discovery: &Discovery,
        selection: Arc<Selection>,
    ) -> Result<Self> {
        Ok(Self {
            actions: RestoreActions::load(run, restore, discovery).await?,
            disks: Disks::new(run.plugins(), &run.ark),
            disk_limit: crate::restore::spec::item_operation_timeout(&restore.spec).get(),
            selection,
            action_outputs: Mutex::default(),
            reserved: Mutex::default(),
            pvcs_closed: AtomicBool::new(false),
        })
    }

    /// For a restore test, since an action may change anything in the cluster or outside it.
    pub(in crate::restore) fn drop_actions(&mut self) {
        self.actions.clear();
    }

    pub(super) fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// From here on, a new PVC would not be filled.
    pub(super) fn close_pvcs(&self) {
        self.pvcs_closed.store(true, Ordering::Relaxed);
    }

    /// The object as the actions left it, under the name that they gave it.
    pub(super) fn recall(&self, mut desired: Desired) -> Desired {
        if let Some(object) = lock(&self.action_outputs).get(&desired.source) {
            adopt(&mut desired, object.clone());
        }
        desired
    }

    /// Reserves the object for the caller to restore. The error is its stage, if it is reserved already.
    pub(super) fn reserve(&self, source: &ItemKey) -> Result<(), Stage> {
        let mut reserved = lock(&self.reserved);
        reserved.get(source).map_or(Ok(()), |stage| Err(*stage))?;
        reserved.insert(source.clone(), Stage::Done);
        Ok(())
    }
}

pub(super) fn adopt(desired: &mut Desired, object: Value) {
    desired.key.name = json::name(&object).to_owned();
    if !desired.key.namespace.is_empty() && !text(&object, "metadata/namespace").is_empty() {
        desired.key.namespace = text(&object, "metadata/namespace").to_owned();
    }
    desired.object = object;
}
