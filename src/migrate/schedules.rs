//! Schedules. What Velero's server would fill in is written into each template, so that Ark takes the same backup
//! whatever its own defaults are.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::convert::convert_spec;
use super::planner::{Draft, Planner};
use super::survey::Kind;
use crate::api::{BackupSpec, Duration, Schedule, ScheduleSpec};
use crate::json::text;

/// Velero's default, which it writes into specs.
const DEFAULT_GROUP_LABEL: &str = "velero.io/volume-group";

impl Planner<'_> {
    pub(super) fn schedule(&mut self, source: &DynamicObject) -> Result<()> {
        let mut spec: ScheduleSpec = convert_spec(source)?;
        let mut remarks =
            vec![if spec.paused { "paused, as it is in Velero" } else { "paused until you switch" }.to_owned()];
        (spec.paused, spec.skip_immediately) = (true, None);
        if let Some(zone) = self.server.variable("TZ").filter(|_| !spec.schedule.contains("TZ=")) {
            zone.trim_start_matches(':').clone_into(&mut spec.time_zone);
        }
        let template = &mut spec.template;
        self.fill_in_defaults(template)?;
        self.point_at_copies(template)?;
        if template.uploader_config.take().is_some_and(|config| config.parallel_files_upload != 0) {
            remarks.push("parallelFilesUpload is dropped: a mover reads as many files as it has CPUs".to_owned());
        }
        if template.volume_group_snapshot_label_key == DEFAULT_GROUP_LABEL {
            template.volume_group_snapshot_label_key.clear();
        }

        let errors = crate::controller::schedule::validate(&spec);
        ensure!(errors.is_empty(), errors.join("; "));
        let is_same = |Schedule { spec: a, .. }: &Schedule, Schedule { spec: b, .. }: &Schedule| {
            a.schedule == b.schedule && a.time_zone == b.time_zone && a.template == b.template
        };
        // Its backups, and `--from-schedule`, know it by name.
        let draft = Draft { object: Schedule::new(&source.name_any(), spec), remarks, is_same, renameable: false };
        self.add(Kind::Schedule, source, draft).map(drop)
    }

    fn fill_in_defaults(&self, template: &mut BackupSpec) -> Result<()> {
        let server = &self.server;
        // Velero's CLI writes 0s for "not set".
        for field in [&mut template.ttl, &mut template.csi_snapshot_timeout, &mut template.item_operation_timeout] {
            field.take_if(|given| given.get().is_zero());
        }
        for (field, flag) in [
            (&mut template.ttl, "default-backup-ttl"),
            (&mut template.item_operation_timeout, "default-item-operation-timeout"),
        ] {
            if let Some(value) = server.flag(flag).filter(|_| field.is_none()) {
                *field = Some(value.parse::<Duration>().with_context(|| format!("Velero's --{flag} cannot be read"))?);
            }
        }
        // Velero heeds the older name only where it is true, and then it wins.
        let copy_all =
            template.default_volumes_to_restic.take().filter(|on| *on).or(template.default_volumes_to_fs_backup);
        let by_default = server.is_on("default-volumes-to-fs-backup") || server.is_on("default-volumes-to-restic");
        template.default_volumes_to_fs_backup = copy_all.or(Some(by_default));
        let moves = server.is_on("default-snapshot-move-data") && template.snapshot_volumes != Some(false);
        template.snapshot_move_data.get_or_insert(moves);
        if template.storage_location.is_empty() {
            template.storage_location = self.default_location();
        }
        let provider = |name: &str| {
            self.velero.find(Kind::VolumeSnapshotLocation, name).map(|location| text(&location.data, "spec/provider"))
        };
        let defaults = server.flag("default-volume-snapshot-locations").unwrap_or_default().split(',');
        for (_, default) in defaults.filter_map(|pair| pair.split_once(':')) {
            let named = &mut template.volume_snapshot_locations;
            if provider(default).is_some() && named.iter().all(|name| provider(name) != provider(default)) {
                named.push(default.to_owned());
            }
        }
        Ok(())
    }

    fn point_at_copies(&self, template: &mut BackupSpec) -> Result<()> {
        let snapshots = template.volume_snapshot_locations.iter_mut().map(|name| (Kind::VolumeSnapshotLocation, name));
        let policy = template.resource_policy.iter_mut().map(|policy| (Kind::ConfigMap, &mut policy.name));
        for (kind, name) in
            snapshots.chain(policy).chain([(Kind::BackupStorageLocation, &mut template.storage_location)])
        {
            *name = self.step_of(kind, name)?.name.clone();
        }
        Ok(())
    }
}
