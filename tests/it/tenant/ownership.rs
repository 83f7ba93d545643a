//! Whose a backup is.

use super::*;

/// Asks to restore, test, download and delete `backup`, in objects with `metadata`. None may be granted.
#[track_caller]
fn assert_out_of_reach(team: &Team, backup: &str, metadata: &Value) {
    let (name, plain) = (unique("try"), json!({"backupName": backup}));
    let download = json!({"target": {"kind": "BackupContents", "name": backup}, "user": team.user_name});
    let requests =
        [("Restore", &plain), ("RestoreTest", &plain), ("DownloadRequest", &download), ("DeleteBackupRequest", &plain)];
    for (kind, spec) in requests {
        team.user.create(object(API, kind, &team.ns, &name, json!({"metadata": metadata, "spec": spec})));
    }
    for (kind, _) in requests {
        // An object that claims to have a copy, and has none, may be removed instead.
        let answer = eventually(&format!("an answer to the {kind} of {backup}"), || {
            match team.user.find(&resource_of(kind), &team.ns, &name) {
                Some(waiting) if !has_ended(&waiting) => Err(waiting.to_string()),
                answer => Ok(answer),
            }
        });
        if let Some(answer) = answer {
            refusal(&answer);
        }
    }
}

#[test]
fn a_backup_belongs_to_one_life_of_one_namespace_and_to_the_admin() {
    let ark = ark_for_tenants("");
    let (lab, shop, mail) =
        (&ark.lab, Team::enable(&ark, "shop", ""), Team::enable(&ark, "mail", "--location default"));
    ark.cli("tenant get").ok().says(&shop.ns).says(&mail.ns);
    let small = json!({"includedResources": ["configmaps"]});
    for team in [&shop, &mail] {
        team.create("Backup", "daily", small.clone());
    }
    // The admin's backups hold the tenant's namespace, and one has a name like the tenant's own.
    let admins = ["whole".to_owned(), mail.full("private")].map(|name| {
        let backup = ark.backup(&name, json!({"includedNamespaces": [mail.ns], "includedResources": ["configmaps"]}));
        assert_phase(&backup, "Completed");
        backup
    });
    for team in [&shop, &mail] {
        assert_phase(&team.ended("Backup", "daily"), "Completed");
        assert_eq!(names(&team.user, BACKUPS, &team.ns), ["daily"]);
    }
    let saved = mail.cli("backup ls daily").ok().says(&mail.ns);
    assert!(!saved.stdout.contains(&shop.ns), "{saved}");
    assert_eq!(mail.lists(BACKUPS, &shop.ns), 403);

    let stored = || Vec::from_iter(ark.bucket.keys().into_iter().filter(|key| key.contains("/backups/")));
    let before = stored();
    for backup in ["whole", "private", &mail.full("private"), &shop.full("daily")] {
        assert_out_of_reach(&mail, backup, &json!({}));
    }
    let (uid, theirs) = (lab.get("namespaces", "", &shop.ns)["metadata"]["uid"].take(), shop.full("daily"));
    let labels = json!({"ark.heptio.com/tenant": shop.ns, "ark.heptio.com/tenant-uid": uid});
    assert_out_of_reach(&mail, &theirs, &json!({"labels": labels}));
    let copy = format!("{}/{}", ark.ns, mail.full("private"));
    let forged = json!({"annotations": {"ark.heptio.com/copy": copy, "ark.heptio.com/synced": "true"}});
    mail.user.create(object(API, "Backup", &mail.ns, "private", json!({"metadata": forged, "spec": {"cancel": true}})));
    assert_out_of_reach(&mail, "private", &forged);
    assert!(lab.find(BACKUPS, &mail.ns, "private").is_none_or(|shown| phase(&shown) != "Completed"));
    mail.user.request("DELETE", &lab.path(BACKUPS, &mail.ns, "private"), None);
    lab.wait_gone(BACKUPS, &mail.ns, "private");

    // A namespace of the same name is another owner.
    lab.delete_namespace(&shop.ns);
    let anew = lab.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": shop.ns}}));
    let shop = Team::join(lab, &shop.ns, "ClusterRole", "admin");
    lab.wait_for(TENANTS, &shop.ns, &shop.ns, |it| it["status"]["namespaceUID"] == anew["metadata"]["uid"]);
    ark.cli("backup-location sync default").ok();
    assert_phase(&ark.wait_final("backups", &theirs), "Completed");
    assert_out_of_reach(&shop, "daily", &json!({}));
    assert_eq!(names(lab, BACKUPS, &shop.ns), [""; 0]);
    ark.cli(&format!("tenant enable {} --inherit-backups", shop.ns)).ok();
    assert_phase(&shop.ended("Backup", "daily"), "Completed");
    assert_phase(&shop.run("Restore", "inherited", json!({"backupName": "daily"})), "Completed");
    assert_eq!(shop.colour(), "shop");

    assert_eq!(stored(), before);
    for backup in &admins {
        let now = ark.get("backups", name(backup));
        assert_eq!((&now["metadata"]["uid"], &now["spec"]), (&backup["metadata"]["uid"], &backup["spec"]));
    }

    // A new installation has nothing but the bucket.
    let second = lab.ark_on(ark.bucket.clone());
    second.runner("sync", "default").ok();
    assert_eq!(names(lab, BACKUPS, &second.ns), [mail.full("daily"), mail.full("private"), theirs, "whole".to_owned()]);
    for (team, colour) in [(&shop, "shop"), (&mail, "mail")] {
        let target = unique("recovered");
        let spec = json!({"backupName": team.full("daily"), "namespaceMapping": {&team.ns: target}});
        assert_phase(&second.restore(colour, spec), "Completed");
        assert_eq!(lab.get("configmaps", &target, "settings")["data"]["colour"], colour);
    }

    mail.cli("backup delete daily --confirm").ok();
    lab.wait_gone(BACKUPS, &mail.ns, "daily");
    let is_stored = |team: &Team| stored().iter().any(|key| key.contains(&team.full("daily")));
    assert_eq!([&shop, &mail].map(is_stored), [true, false]);

    ark.cli(&format!("tenant disable {}", shop.ns)).ok();
    lab.wait_gone(TENANTS, &shop.ns, &shop.ns);
    assert!(refusal(&shop.run("Backup", "late", small)).contains("ark tenant enable"));
    assert_phase(&ark.get("backups", &shop.full("daily")), "Completed");
}
