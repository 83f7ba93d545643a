//! Sets `ARK_COMMIT`, the commit that the binaries report.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=ARK_COMMIT");
    let given = env::var("ARK_COMMIT").ok().filter(|commit| !commit.is_empty());
    let commit = given.or_else(packaged_commit).or_else(checked_out_commit);
    println!("cargo::rustc-env=ARK_COMMIT={:.12}", commit.as_deref().unwrap_or("unknown"));
}

/// `cargo package` records the commit in a file of its own.
fn packaged_commit() -> Option<String> {
    let record = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    record.split_once("\"sha1\"")?.1.split('"').nth(1).map(str::to_owned)
}

fn checked_out_commit() -> Option<String> {
    // Without this, sources unpacked inside some other repository would report that one's commit.
    if !Path::new(".git").exists() {
        return None;
    }
    // Following HEAD recompiles the crate after every commit, which only a release is worth.
    if env::var("PROFILE").is_ok_and(|profile| profile == "release")
        && let Some(log) = git(&["rev-parse", "--git-path", "logs/HEAD"]).filter(|log| Path::new(log).exists())
    {
        println!("cargo::rerun-if-changed={log}");
    }
    git(&["rev-parse", "HEAD"])
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
