//! The commands and pages of `ark`, for a user with rights in one namespace.

use super::*;

#[test]
fn a_tenant_schedules_inspects_restores_verifies_and_tests_with_its_own_rights() {
    let ark = ark_for_tenants("");
    let team = Team::enable(&ark, "shop", "");
    let (ns, user) = (&team.ns, &team.user);
    team.cli("backup create first --dry-run").ok().says("configmaps: ").says("Nothing was changed");
    let beyond = team.cli("backup create first --dry-run --include-namespaces other --storage-location theirs").fails();
    beyond.says("namespace \"other\" is outside this tenant").says("\"theirs\" is not this tenant's");
    team.cli("backup create first --wait").ok().says("Completed");
    team.cli("backup create first --dry-run").fails().says("exists already");
    assert_phase(&ark.backup("of-the-admin", json!({"includedNamespaces": [ns]})), "Completed");
    // Its scratch namespace takes some seconds to go.
    let mut test = team.cli("backup test first").spawn();

    user.patch("configmaps", ns, "settings", json!({"data": {"colour": "plum"}}));
    let settings = format!("configmaps/{ns}/settings");
    for (words, expected) in [
        ("backup get", "first"),
        ("backup describe first --details", "settings"),
        ("backup logs first", "ended Completed"),
        ("backup ls first", "settings"),
        (format!("backup cat first {settings}").as_str(), "colour: shop"),
        ("backup diff first", "plum"),
        (format!("history {settings}").as_str(), "plum"),
    ] {
        let printed = team.cli(words).ok().says(expected);
        assert!(!printed.text().contains("of-the-admin") && !printed.text().contains("forbidden"), "{printed}");
    }
    team.cli("restore create back --from-backup first --existing-resource-policy update --wait").ok();
    assert_eq!(team.colour(), "shop");
    team.cli("restore logs back").ok().says("ended Completed");
    team.cli("backup verify first").ok();
    user.wait_condition(BACKUPS, ns, "first", "Verified");
    let tested = test.wait();
    assert!(tested.status.success(), "{tested}");
    user.wait_condition(BACKUPS, ns, "first", "Tested");

    team.create(
        "Schedule",
        "often",
        json!({"schedule": "@every 2s", "template": {"includedResources": ["configmaps"]}}),
    );
    let tick = eventually("a tick", || {
        names(user, BACKUPS, ns).into_iter().find(|name| name.starts_with("often-")).ok_or("none yet")
    });
    team.cli("schedule pause often").ok();
    ark.lab.wait_for(SCHEDULES, &ark.ns, &team.full("often"), |copy| copy["spec"]["paused"] == true);
    let backup = team.ended("Backup", &tick);
    assert_phase(&backup, "Completed");
    assert_eq!(backup["metadata"]["labels"]["ark.heptio.com/schedule-name"], "often");
    team.cli("status").ok().says("often");

    let ui = team.cli("ui --no-open").spawn();
    ui.wait_for_log("Press Ctrl-C");
    let url = ui.log().lines().next().unwrap().to_owned();
    let pages = [
        ("", ns.as_str()),
        ("backups", tick.as_str()),
        ("backups/first", "Completed"),
        ("backups/first/log", "ended Completed"),
        ("schedules", "often"),
    ];
    for (path, expected) in pages {
        // A page that waits for a download Job refreshes itself.
        let page = eventually(&format!("the page /{path}"), || {
            let page = Cmd::new("curl", &format!("-sS --fail-with-body --noproxy * {url}{path}")).ok();
            if page.stdout.contains(expected) { Ok(page) } else { Err(page.stdout) }
        });
        assert!(!page.stdout.contains("of-the-admin") && !page.stdout.contains("forbidden"), "{page}");
    }

    remove(user, SCHEDULES, ns, "often");
    ark.lab.wait_gone(SCHEDULES, &ark.ns, &team.full("often"));
}
