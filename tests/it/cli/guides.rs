//! The commands that the guides show, run as they are written.
//!
//! A page's `sh` blocks are run in order, so the page cannot drift from the program. [`Reader::new`] and the
//! test below hold all that is changed on the way: names that stand for the reader's own, and the build commands.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::*;

/// The `sh` blocks of a page that have yet to be run, each with the heading that it stands under.
struct Page(VecDeque<(String, String)>);

impl Page {
    fn read(path: &str) -> Self {
        let text = std::fs::read_to_string(repo(path)).unwrap();
        let (mut blocks, mut heading) = (VecDeque::new(), "");
        for (index, part) in text.split("```").enumerate() {
            if index % 2 == 0 {
                heading = part.lines().rfind(|line| line.starts_with('#')).unwrap_or(heading);
            } else if let Some(script) = part.strip_prefix("sh\n") {
                blocks.push_back((heading.trim_start_matches(['#', ' ']).to_owned(), script.to_owned()));
            }
        }
        assert!(!blocks.is_empty(), "{path} shows no commands");
        Self(blocks)
    }
}

/// Somebody who types what a page shows, in a folder of their own.
struct Reader {
    lab: &'static Lab,
    folder: PathBuf,
    bucket: Bucket,
    /// Stands for `shop`.
    app: String,
    /// Stands for `heptio-ark`.
    ark: String,
    substitutions: Vec<(&'static str, String)>,
}

impl Reader {
    fn new(lab: &'static Lab) -> Self {
        Self::with_bucket(lab, Bucket::create())
    }

    fn with_bucket(lab: &'static Lab, bucket: Bucket) -> Self {
        let (folder, app, ark) = (lab.scratch(), unique("shop"), unique("ark"));
        std::fs::write(folder.join("credentials"), bucket.credentials()).unwrap();
        let substitutions = vec![
            // Other tests share the cluster.
            ("shop", app.clone()),
            ("heptio-ark", ark.clone()),
            // The lab has one image, and MinIO in place of AWS.
            ("registry.example.com/ark:0.1.0", IMAGE.to_owned()),
            ("registry.example.com/ark:0.2.0", IMAGE.to_owned()),
            ("s3://my-backups?region=eu-west-1", bucket.url()),
            ("my-backups", bucket.name.clone()),
            ("region=eu-west-1", format!("region=us-east-1,s3Url={}", bucket.endpoint)),
            ("_ID=...", format!("_ID={}", bucket.access_key)),
            ("_KEY=...", format!("_KEY={}", bucket.secret_key)),
        ];
        Self { lab, folder, bucket, app, ark, substitutions }
    }

    /// Runs a page's blocks up to the end of the section `heading`, and gives what they printed.
    #[track_caller]
    fn follow_to(&self, page: &mut Page, heading: &str) -> String {
        let last = page.0.iter().rposition(|(own, _)| own == heading);
        let last = last.unwrap_or_else(|| panic!("no commands are left under the heading {heading:?}"));
        page.0.drain(..=last).map(|(_, script)| self.run(&script).text()).collect()
    }

    fn finish(&self, page: Page) -> String {
        page.0.iter().map(|(_, script)| self.run(script).text()).collect()
    }

    fn run(&self, script: &str) -> Output {
        let script = self.substitutions.iter().fold(script.to_owned(), |script, (from, to)| script.replace(from, to));
        for line in
            script.replace("\\\n", " ").lines().filter(|line| line.contains("--provider") || line.contains("://"))
        {
            assert!(line.contains(&self.bucket.endpoint), "this would leave the lab: {line}");
        }
        let programs = Path::new(env!("CARGO_BIN_EXE_ark")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let shell = self.lab.command("bash", "-euo pipefail -xc").arg(script).dir(&self.folder);
        let output = shell.env("PATH", path).env("ARK_NAMESPACE", &self.ark).ok();
        println!("{}{}", output.stderr, output.stdout);
        output
    }

    fn password(&self, namespace: &str) -> Value {
        self.lab.get("secrets", namespace, "database")["data"]["password"].clone()
    }

    /// Runs a command in the shop's database, once that is up.
    fn in_database(&self, command: &str) -> String {
        self.lab.wait_condition("pods", &self.app, "db-0", "Ready");
        self.lab.kubectl(&format!("-n {} exec db-0 -- sh -c", self.app)).arg(command).ok().stdout
    }
}

#[test]
fn the_readme_takes_a_backup_and_restores_it() {
    let mut reader = Reader::new(Lab::shared());
    let app = super::small_app(reader.lab);
    reader.substitutions[0].1.clone_from(&app);
    // This test is part of `make test`, and is given the programs.
    reader.substitutions.extend([("make ", ": ".to_owned()), ("cargo install ", ": ".to_owned())]);
    let printed = reader.finish(Page::read("README.md"));
    assert!(printed.contains("Completed backup") && printed.contains("Completed restore"), "{printed}");
}

#[test]
fn the_guide_to_signatures_can_be_followed() {
    let mut reader = Reader::new(Lab::shared());
    reader.substitutions[0].1 = super::small_app(reader.lab);
    // It rotates the machine's key, which other tests are using.
    let page = Page::read("docs/signatures.md");
    let script: String = page.0.into_iter().map(|(_, script)| script).collect();
    let printed = reader.run(&format!("export HOME=$PWD\nark key generate -o ark.key\n{script}")).text();
    assert_eq!(printed.matches("it is signed by ed25519:").count(), 3, "{printed}");
}

#[test]
fn node_the_guides_lead_from_a_first_backup_to_a_recovery() {
    let mut reader = Reader::new(Lab::node());
    let (lab, app, copy) = (reader.lab, reader.app.clone(), format!("{}-copy", reader.app));
    // Another installation keeps the CRDs, which other tests are using.
    let _other = lab.ark();
    lab.load_image();
    lab.add_default_disks(3);
    lab.apply(&shop(&app, false).replace("replicas: 2", "replicas: 0"));
    reader.in_database("echo 'order 1' > /data/orders");
    let password = reader.password(&app);

    let mut start = Page::read("docs/getting-started.md");
    reader.follow_to(&mut start, "Bring back a deleted Secret");
    assert_eq!(reader.password(&app), password);
    reader.finish(start);
    assert_eq!(reader.password(&copy), password);
    assert_eq!(
        std::fs::read_to_string(crate::volume::folder_of(lab, &copy, "data-db-0").join("orders")).unwrap(),
        "order 1\n"
    );
    lab.delete("namespaces", "", &copy);

    reader.follow_to(&mut Page::read("docs/encryption.md"), "Encrypt backups");
    // Each guide stands alone, so the next one makes a key of the same name.
    std::fs::remove_file(reader.folder.join("ark.key")).unwrap();

    let mut install = Page::read("docs/install.md");
    reader.follow_to(&mut install, "Install");
    let mut backup = Page::read("docs/backup.md");
    reader.follow_to(&mut backup, "Back up");
    let printed = reader.finish(Page::read("docs/restore.md"));
    assert!(printed.contains(&format!("secrets/{app}/database")), "the restore listed no items");
    reader.finish(backup);
    assert!(lab.find("backups.ark.heptio.com", &reader.ark, &app).is_none());

    reader.finish(Page::read("docs/schedules.md"));
    let keys = reader.bucket.keys();
    assert!(keys.iter().any(|key| key.ends_with(".tar.zst.age")) && !keys.iter().any(|key| key.ends_with(".tar.zst")));

    let printed = reader.finish(Page::read("docs/troubleshooting.md"));
    assert!(printed.contains(&format!("secrets/{app}/database")), "the run by hand logged no items");
    assert_eq!(phase(&lab.get("backups.ark.heptio.com", &reader.ark, "debug")), "Completed");

    reader.follow_to(&mut install, "Upgrade");
    lab.get("schedules.ark.heptio.com", &reader.ark, "nightly");
    lab.delete("namespaces", "", &app);
    reader.finish(install);
    assert!(lab.find("namespaces", "", &reader.ark).is_none());
    lab.wait_gone("namespaces", "", &app);

    reader.substitutions.push(("nightly-20260101030000", "first".to_owned()));
    let mut recovery = Page::read("docs/disaster-recovery.md");
    let stored = reader.bucket.keys();
    let printed = reader.follow_to(&mut recovery, "3. Preview, then restore");
    assert!(printed.contains("+ create") && !printed.contains("! error"), "the preview raised a false alarm");
    assert_eq!(reader.password(&app), password);
    assert_eq!(reader.in_database("cat /data/orders"), "order 1\n");
    assert_eq!(reader.bucket.keys(), stored, "a read-only location was written to");

    reader.follow_to(&mut recovery, "4. Resume backups");
    let location = lab.get("backupstoragelocations.ark.heptio.com", &reader.ark, "default");
    assert_eq!((phase(&location), location["spec"]["accessMode"] == json!("ReadOnly")), ("Available", false));
    lab.delete("secrets", &app, "database");
    reader.finish(recovery);
    assert_eq!(reader.password(&app), password);

    lab.delete("deployments", &reader.ark, "ark");
    lab.delete("namespaces", "", &app);
}

#[test]
fn node_the_ransomware_guide_recovers_from_a_bucket_whose_every_file_was_destroyed() {
    let mut reader = Reader::with_bucket(Lab::node(), Bucket::with_object_lock());
    let (lab, app, bucket) = (reader.lab, reader.app.clone(), reader.bucket.clone());
    lab.install_crds();
    lab.load_image();
    lab.add_default_disks(2);
    lab.apply(&shop(&app, false).replace("replicas: 2", "replicas: 0"));
    reader.in_database("echo 'order 1' > /data/orders");
    let password = reader.password(&app);

    let mut guide = Page::read("docs/ransomware.md");
    let printed = reader.follow_to(&mut guide, "Lock the backups");
    assert!(printed.contains("Locked until"), "{printed}");
    let stored = bucket.keys();
    assert!(stored.iter().any(|key| key.contains("/data/")), "{stored:?}");
    bucket.assert_locked("COMPLIANCE", 720);
    past_second();

    // A prune waits for the packs that it would free, and locks the index that it writes.
    stored.iter().filter(|key| key.contains("/snapshots/")).for_each(|key| bucket.delete(key));
    lab.cli(&format!("-n {} repo prune", reader.ark)).run().says("unused packs are locked until");
    bucket.assert_locked("COMPLIANCE", 720);

    for key in bucket.keys() {
        bucket.put(&key, "pay");
        bucket.delete(&key);
    }
    let printed = reader.follow_to(&mut guide, "Notice the attack");
    let advice = regex::Regex::new(r"`ark backup-location set default --as-of (\S+Z)`").unwrap();
    let time = advice.captures(&printed).unwrap_or_else(|| panic!("the alarm names no time: {printed}"))[1].to_owned();
    lab.delete("deployments", &reader.ark, "ark");
    lab.delete("namespaces", "", &app);
    bucket.destroy_versions();
    stored.iter().for_each(|key| bucket.put(key, "pay"));
    lab.wait_gone("namespaces", "", &app);

    // The new installation shares only the bucket's credentials and the identity with the old one.
    reader.ark = unique("ark");
    reader.substitutions[1].1.clone_from(&reader.ark);
    reader.substitutions.push(("2026-01-02T03:04:05Z", time));
    let versions = bucket.versions();
    reader.finish(guide);
    assert_eq!(reader.password(&app), password);
    lab.kubectl(&format!("-n {app} get deployment/web statefulset/db cronjob/report service/web configmap/settings"))
        .ok();
    assert_eq!(reader.in_database("cat /data/orders"), "order 1\n");
    assert_eq!(lab.list("podvolumerestores.ark.heptio.com", &reader.ark).len(), 1, "no mover read the past");
    assert_eq!(bucket.versions(), versions, "reading the past wrote to the bucket");

    lab.delete("deployments", &reader.ark, "ark");
    lab.delete("namespaces", "", &app);
}

/// The anchor that a Markdown renderer gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere_and_the_readme_lists_every_page() {
    let folders = ["docs", "docs/reference", "docs/internals"].map(|folder| std::fs::read_dir(repo(folder)).unwrap());
    let pages = folders.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let (readme, link) = (repo("README.md"), regex::Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap());
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let mut faults = Vec::new();
    for page in pages.chain([readme.clone()]) {
        let name = page.strip_prefix(repo("")).unwrap().display().to_string();
        if page != readme && !read(&readme).contains(&format!("]({name})")) {
            faults.push(format!("README.md does not list {name}"));
        }
        for found in link.captures_iter(&read(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has_heading = |wanted: regex::Match<'_>| {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted.as_str())
            };
            if !target.exists() || !found.get(2).is_none_or(has_heading) {
                faults.push(format!("{name} links to nothing: {}", &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
