//! The console on an installed Ark, with a volume.

use std::fs;

use super::browser::{Browser, request};
use super::{MARKUP, config_map, console};
use crate::support::*;
use crate::volume::idle_pvc;

#[test]
fn an_incident_is_answered_from_the_page() {
    let lab = Lab::node();
    let (ark, app, class) = (lab.ark_installed(""), lab.namespace("incident"), lab.storage_class());
    let folder = idle_pvc(lab, &app, "data", &class);
    let (page, image) = (folder.join("site/my page.html"), vec![0xff; 100_000]);
    fs::create_dir(folder.join("site")).unwrap();
    fs::write(&page, MARKUP).unwrap();
    fs::write(folder.join("site/image.bin"), &image).unwrap();
    config_map(lab, &app, "settings");
    ark.cli(&format!("schedule create yearly --schedule @yearly --skip-immediately --include-namespaces {app}")).ok();
    let ((_ui, url), browser) = (console(ark.cli("ui --no-open")), Browser::start(lab));
    let overview = format!("{url}?q={app}");
    browser.open(&overview).shows("Unprotected Never Never 0 of 1 with data Without: data");

    browser.open(&format!("{url}schedules")).shows("No good backup yet").click("Back up now").fill("name", "good");
    browser.enter().shows("Nothing has been changed yet").shows(&format!("+ copy PVC {app}/data")).click("Back up now");
    let has_bar = "!!document.querySelector('progress[value]') || !!document.querySelector('.submit')";
    wait_until("progress", || browser.evaluate(has_bar) == true);
    browser.shows("It goes on if you leave this page").shows("Open the backup").shows("Completed backup \"good\"");
    browser.open(&overview).shows("Protected").shows("1 of 1 with data");
    browser.open(&format!("{url}schedules")).shows("Last good");
    assert_eq!(browser.evaluate("document.querySelectorAll('.plot .good .bar').length"), 2);

    fs::write(&page, "defaced").unwrap();
    fs::write(folder.join("later"), "new").unwrap();
    browser.emulate(360, "dark").open(&format!("{url}backups/good/files")).click(&format!("{app}/data")).click("site");
    browser.shows("image.bin").is_sound().press_in("image.bin", "Download");
    wait_until("the download", || fs::read(browser.downloads.join("image.bin")).is_ok_and(|saved| saved == image));
    browser.press_in("", "Download as .tar");
    wait_until("the archive", || browser.downloads.join("site.tar").exists());
    Cmd::new("tar", "-xf site.tar").dir(&browser.downloads).ok();
    assert_eq!(fs::read(browser.downloads.join("site/image.bin")).unwrap(), image);
    assert_eq!(fs::read_to_string(browser.downloads.join("site/my page.html")).unwrap(), MARKUP);
    browser.click("my page.html").shows(MARKUP).is_sound();
    let link = browser.evaluate("document.querySelector('a[href*=download]').href");
    let download = request("GET", link.as_str().unwrap(), &[], "").unwrap();
    assert_eq!(download.body, MARKUP);
    assert_eq!(download.headers["content-type"], "application/octet-stream");
    assert_eq!(download.headers["content-disposition"], "attachment; filename*=UTF-8''my%20page.html");
    browser.click("Put back").click("Start the dry run").shows("Nothing has been changed yet");
    assert_eq!(fs::read_to_string(&page).unwrap(), "defaced");
    browser.click("Restore").shows("Open the backup").shows("Completed restore");
    assert_eq!(fs::read_to_string(&page).unwrap(), MARKUP);
    assert!(folder.join("later").exists());

    lab.add_disk(&class);
    browser.click("Open the backup").click("Test").click("Start the dry run").shows("Nothing has been changed yet");
    // The runs themselves take long, and differ from the two above only in their arguments.
    if is_full_run() {
        browser.click("Test").shows("Open the backup").shows("passed");
        browser.open(&overview).shows("Protected").lacks("Never");
    }
    config_map(lab, &app, "stray");
    browser
        .open(&overview)
        .click_in(&app, "Roll back")
        .press_in("", "Also remove objects that were made since the backup");
    browser.click("Start the dry run").shows("Nothing has been changed yet").shows(&format!("configmaps/{app}/stray"));
    browser.shows(&format!("ark rollback {app} --to good --prune --confirm")).is_sound();
    if is_full_run() {
        browser.click("Roll back").shows("Open the backup").shows("To undo the rollback");
        assert!(lab.find("configmaps", &app, "stray").is_none() && !folder.join("later").exists());
    }
}
