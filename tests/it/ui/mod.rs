//! `ark ui`, in a real browser.

mod browser;
mod node;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use self::browser::{Browser, ENTER, TAB, request};
use crate::support::*;

const MARKUP: &str = "<marquee>hi</marquee><img src=x>";

/// A running `ark ui`, and its URL.
fn console(command: Cmd) -> (Process, String) {
    let process = command.spawn();
    process.wait_for_log("Press Ctrl-C");
    let url = process.log().lines().next().unwrap().to_owned();
    (process, url)
}

fn config_map(lab: &Lab, namespace: &str, name: &str) {
    let metadata = json!({"name": name, "namespace": namespace, "annotations": {"note": MARKUP}});
    lab.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"colour": "red"}}));
}

#[test]
fn an_encrypted_store_is_filled_browsed_and_restored_from() {
    let lab = Lab::shared();
    let (app, dir) = (lab.namespace("page"), lab.scratch());
    config_map(lab, &app, "settings");
    (0..55).for_each(|number| config_map(lab, &app, &format!("filler-{number:02}")));
    let metadata = json!({"name": "database", "namespace": app});
    lab.create(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"password": "aHVudGVyMg=="}}),
    );
    lab.cli("key generate -o ark.key").dir(&dir).ok();
    fs::create_dir(dir.join("my backups")).unwrap();
    let ui = lab.cli("ui --no-open --identity ark.key --store").arg("my backups").dir(&dir);
    let ((_ui, url), browser) = (console(ui), Browser::start(lab));
    let overview = format!("{url}?q={app}");

    browser.open(&format!("{url}backups")).shows("No backups yet");
    browser.open(&overview).shows(&format!("{app} Unprotected Never Never"));
    browser.click_in(&app, "Back up now").fill("name", "--wrong").enter().shows("is no name");
    browser.fill("name", "first").click("Start the dry run").shows("Nothing has been changed yet");
    browser.shows("+ save secrets: 1").shows("objects and 0 volumes");
    browser.shows(&format!("ark backup create first --include-namespaces {app} --wait --store 'my backups'"));
    assert_eq!(fs::read_dir(dir.join("my backups")).unwrap().count(), 0);
    browser.click("Back up now").shows("Open the backup").shows("Completed backup \"first\"");
    browser.open(&overview).shows(&format!("{app} Protected"));

    // From here on, at the width of a phone.
    browser.emulate(360, "light").is_sound().click("first").shows("Details").is_sound();
    browser.click("Objects").shows("1–50 of").lacks("settings").is_sound().click("Next").shows("settings");
    browser.fill("q", "secret data").enter().lacks("settings").click("database").shows("(hidden)");
    browser.lacks("aHVudGVyMg").click("Show values").shows("aHVudGVyMg==").is_sound();
    browser.open(&format!("{url}backups/first/log")).shows("ark backup logs first").is_sound();
    browser.open(&format!("{url}backups/frist")).shows("did you mean \"first\"?");

    lab.patch("configmaps", &app, "settings", json!({"data": {"colour": MARKUP}}));
    lab.delete("secrets", &app, "database");
    browser.open(&format!("{url}backups/first/diff")).shows("1 changed, 1 removed, 0 added").shows(MARKUP).is_sound();
    browser.click(&format!("configmaps/{app}/settings")).shows("Changed Live in the cluster data.colour");
    browser.shows("Appeared first").shows("As saved in first").shows("note:").is_sound();
    browser
        .open(&format!("{url}backups/first/diff"))
        .click_in("settings", "Restore")
        .is_sound()
        .click("Start the dry run")
        .shows("Nothing has been changed yet");
    browser.shows(&format!("~ update configmaps/{app}/settings")).shows(MARKUP).is_sound();
    assert_eq!(lab.get("configmaps", &app, "settings")["data"]["colour"], MARKUP);
    browser.click("Restore").shows("Open the backup").shows("Completed restore");
    assert_eq!(lab.get("configmaps", &app, "settings")["data"]["colour"], "red");
    assert!(lab.find("secrets", &app, "database").is_none());
    browser.open(&format!("{url}backups/first/diff")).shows("0 changed, 1 removed");

    let background = "getComputedStyle(document.body).backgroundColor";
    assert_ne!(browser.evaluate(background), browser.emulate(1200, "dark").evaluate(background));
    browser.open(&format!("{url}backups")).shows("first").key(TAB).key(ENTER).key(TAB);
    assert_eq!(browser.evaluate("document.activeElement.innerText"), "Back up now");
    browser.enter().shows("Start the dry run");
}

#[test]
fn only_its_own_pages_are_answered_and_only_a_confirmed_dry_run_acts() {
    let lab = Lab::shared();
    let (app, dir, store) = (lab.namespace("guard"), lab.scratch(), lab.scratch());
    let opener = dir.join("browser");
    fs::write(&opener, "#!/bin/sh\nprintf %s \"$1\" >opening && mv opening opened\n").unwrap();
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755)).unwrap();
    let start =
        |flags: &str| console(lab.cli(&format!("ui {flags} --store")).arg(&store).dir(&dir).env("BROWSER", &opener));
    let (mut ui, url) = start("");
    let parts =
        |url: &str| url.trim_end_matches('/').rsplit_once('/').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    let (origin, token) = parts(&url);
    let get = |url: &str, headers: &[(&str, &str)]| request("GET", url, headers, "").unwrap();
    let post = |url: &str, origin: &str, form: &str| request("POST", url, &[("origin", origin)], form).unwrap();

    let opened = eventually("the browser", || fs::read_to_string(dir.join("opened")));
    assert!(origin.starts_with("http://127.0.0.1:") && !opened.contains(&token), "{opened}");
    assert_eq!(get(&opened, &[]).headers["location"], format!("/{token}/").as_str());
    let (form, action) = (format!("name=one&namespaces={app}"), format!("{url}actions/backup"));
    for refused in [
        get(&opened, &[]),
        get(&format!("{origin}/backups"), &[]),
        get(&url, &[("host", "other.example")]),
        get(&url, &[("origin", "http://other.example")]),
        request("POST", &action, &[], &form).unwrap(),
        post(&action, "http://127.0.0.1:1", &form),
    ] {
        assert!(refused.status == 403 && !refused.body.contains(&token), "{} {}", refused.status, refused.body);
    }
    let page = get(&format!("{action}?{form}"), &[]);
    assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    assert!(!page.headers.contains_key("set-cookie"));
    assert_eq!(get(&format!("{url}activity/1"), &[]).status, 404);

    let ended = |id: u8, text: &str| {
        let page = || Some(get(&format!("{url}activity/{id}"), &[]).body).filter(|page| !page.contains("refresh"));
        let page = eventually("the command to end", || page().ok_or("it runs"));
        assert!(page.contains(text), "{page}");
    };
    post(&action, &origin, "name=one&ttl=soon");
    ended(1, "Dry run failed");
    assert_eq!(post(&format!("{url}activity/1"), &origin, "").status, 409);
    post(&action, &origin, &form);
    ended(2, "Nothing has been changed yet");
    for _ in 0..2 {
        let started = post(&format!("{url}activity/2"), &origin, "name=other");
        assert_eq!(started.headers["location"], format!("/{token}/activity/3").as_str());
    }
    // Ctrl-C lets it finish.
    ui.signal(Signal::INT);
    assert!(ui.wait().status.success());
    let backups = lab.cli("backup get -o json --store").arg(&store).ok().json();
    let names =
        backups["items"].as_array().unwrap().iter().map(|it| (it["metadata"]["name"].as_str().unwrap(), phase(it)));
    assert_eq!(names.collect::<Vec<_>>(), [("one", "Completed")]);

    // With no cluster either, as after a disaster.
    fs::create_dir(store.join("plugins/ark/backups/broken")).unwrap();
    fs::write(store.join("plugins/ark/backups/broken/backup.json"), "{").unwrap();
    let (_ui, url) = start("--read-only --no-open --kubeconfig none");
    assert_eq!(post(&format!("{url}actions/backup"), &parts(&url).0, &form).status, 403);
    let page =
        eventually("the overview", || Some(get(&url, &[])).filter(|page| page.status != 202).ok_or("pending")).body;
    assert!(page.contains("1 backup cannot be read"), "{page}");
    assert!(page.contains(&app) && page.contains("Only in backups") && !page.contains("actions/"), "{page}");
}
