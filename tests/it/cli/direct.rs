//! Direct mode: a kubeconfig and a folder.

use std::io::Read;
use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;

use super::{names, small_app};
use crate::support::*;

fn in_folder(folder: &Path) -> impl Fn(&str) -> Cmd {
    move |words| Lab::shared().cli(words).args(["--store", "./backups"]).dir(folder)
}

#[test]
fn a_backup_lives_its_whole_life_in_a_folder() {
    let lab = Lab::shared();
    let (app, folder) = (small_app(lab), lab.scratch());
    let ark = in_folder(&folder);
    ark(&format!("backup create shop --include-namespaces {app} --labels tier=gold"))
        .ok()
        .says("Completed backup \"shop\"");
    ark(&format!("backup create shop --include-namespaces {app}")).fails().says("shop");
    ark("backup create partial --include-namespaces no-such-namespace")
        .fails()
        .says("PartiallyFailed")
        .says("no-such-namespace");

    assert_eq!(names(&ark("get backups -l tier=gold -o json").ok().json()), ["shop"]);
    ark("backup describe shop --details").ok().says(&format!("secrets/{app}/database"));
    ark("backup logs partial").ok().says("no-such-namespace");
    ark("backup verify shop").ok();
    ark("restore create --from-backup shpo").fails().says("did you mean \"shop\"?");

    ark("backup download shop").ok();
    Cmd::new("tar", "--zstd -tf shop-data.tar.zst").dir(&folder).ok().says("database.json");
    ark("backup download shop").fails().says("--force");

    lab.delete("secrets", &app, "database");
    ark("restore create --from-backup shop --dry-run").ok().says(&format!("secrets/{app}/database"));
    assert!(lab.find("secrets", &app, "database").is_none());
    ark("restore create again --from-backup shop").ok();
    assert_eq!(lab.get("secrets", &app, "database")["data"]["password"], "aHVudGVyMg==");
    ark("restore logs again --results").ok().says(r#""outcome":"created""#);
    ark("restore describe again").ok().says("1 created");
    ark("restore logs agian").fails().says("did you mean \"again\"?");
    ark("restore delete again --confirm").ok();
    ark("restore logs again").fails();

    ark("backup delete shop").fails().says("--confirm");
    ark("backup delete shpo --confirm").fails().says("did you mean \"shop\"?");
    ark("backup delete shop --confirm").ok();
    assert_eq!(names(&ark("backup get -o json").ok().json()), ["partial"]);
}

#[test]
fn an_encrypted_backup_opens_only_with_its_key() {
    let lab = Lab::shared();
    let (app, folder) = (small_app(lab), lab.scratch());
    let ark = in_folder(&folder);
    let recipient = lab.cli("key generate -o right.key").dir(&folder).ok().stdout;
    lab.cli("key generate -o wrong.key").dir(&folder).ok();
    ark(&format!("backup create shop --include-namespaces {app} --recipient {recipient}")).ok();
    lab.delete("secrets", &app, "database");

    ark("backup get").ok().says("Completed");
    ark("backup logs shop").fails().says("--identity");
    ark("restore create --from-backup shop").fails().says("--identity");
    ark("restore create --from-backup shop --identity wrong.key").fails();
    assert!(lab.find("secrets", &app, "database").is_none());

    ark("backup download shop -o sealed").ok().says("encrypted");
    Cmd::new("bash", "-o pipefail -c")
        .arg("age -d -i right.key sealed | zstd -d | tar t")
        .dir(&folder)
        .ok()
        .says("database.json");
    ark("restore create --from-backup shop --identity wrong.key --identity right.key").ok();
    assert!(lab.find("secrets", &app, "database").is_some());
}

#[test]
fn ctrl_c_cancels_a_run_that_is_stuck() {
    // An API server that accepts a request and never responds.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let folder = Lab::shared().scratch();
    let kubeconfig = format!(
        "clusters: [{{name: c, cluster: {{server: 'http://{}'}}}}]\ncontexts: [{{name: c, context: {{cluster: c}}}}]\ncurrent-context: c\n",
        silent.local_addr().unwrap()
    );
    std::fs::write(folder.join("kubeconfig"), kubeconfig).unwrap();
    let ark = in_folder(&folder);
    let mut backup = ark("backup create shop --kubeconfig kubeconfig").spawn();
    silent.set_nonblocking(true).unwrap();
    let (mut request, _) = eventually("the first request", || silent.accept());
    request.read_exact(&mut [0]).unwrap();
    backup.signal(Signal::INT);
    assert_eq!(backup.wait().says("Cancelled").status.code(), Some(1));
    ark("backup describe shop").fails();
}

#[test]
fn a_terminal_gets_a_progress_bar_and_colour_and_a_pipe_neither() {
    let lab = Lab::shared();
    let (app, folder) = (small_app(lab), lab.scratch());
    let on_terminal = |words: &str| {
        let line = format!("stty cols 100; '{}' {words} --store backups", env!("CARGO_BIN_EXE_ark"));
        lab.command("script", "-qe /dev/null -c").arg(line).env("TERM", "xterm").dir(&folder)
    };
    on_terminal(&format!("backup create shop --include-namespaces {app}")).ok().says("s [").says("\u{1b}[32mCompleted");
    let plain = on_terminal("backup get").env("NO_COLOR", "1").ok().says("Completed");
    let piped =
        in_folder(&folder)(&format!("backup create piped --include-namespaces {app}")).env("TERM", "xterm").ok();
    assert!(!(plain.text() + &piped.text()).contains('\u{1b}'), "{plain}{piped}");
}
