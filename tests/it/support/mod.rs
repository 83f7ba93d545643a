//! What the integration tests share.
//!
//! `tests/lab/lab` starts one cluster and one MinIO, and runs the test executable beside them. Tests share both and
//! keep apart by [`unique`] names. [`Lab`] is a cluster, [`Bucket`] a bucket, and [`Ark`] a namespace that holds
//! Ark's objects. Every helper blocks, works inside `#[tokio::test]` too, has a time limit and panics on failure.
//!
//! A test that needs pods to run lives in a module `node` or has a name that starts with `node_`, so that the lab
//! can leave it out where there is no node.

mod accounts;
mod ark;
mod bucket;
mod command;
mod contents;
mod emulators;
mod fake_gcs;
mod lab;
mod objects;
mod versions;
mod volumes;

use std::fmt::Debug;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use self::accounts::Accounts;
pub use self::ark::{Ark, IMAGE, is_final, phase};
pub use self::bucket::{Bucket, Cloud};
pub use self::command::{Cmd, Output, Process};
pub use self::contents::{Contents, assert_same};
pub use self::emulators::Emulator;
pub use self::lab::{Lab, PrivateLab};
pub use self::versions::past_second;
pub use self::volumes::Disk;

/// The limit on every wait and command. It is generous because only a failing test reaches it.
pub fn patience() -> Duration {
    Duration::from_secs(if is_full_run() { 600 } else { 150 })
}

/// A DNS label that no other test uses.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:08x}", rand::random::<u32>())
}

/// A path in the repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `tests/fixtures/shop.yaml`, moved to `namespace` and to the API group `<namespace>.example.com`.
/// Its claim is annotated for file backup only if `copy_files` is set.
pub fn shop(namespace: &str, copy_files: bool) -> String {
    let manifest = include_str!("../../fixtures/shop.yaml")
        .replace("namespace: shop", &format!("namespace: {namespace}"))
        .replace("name: shop,", &format!("name: {namespace},"))
        .replace("shop.example.com", &format!("{namespace}.example.com"));
    manifest.lines().filter(|line| copy_files || !line.contains("backup-volumes")).collect::<Vec<_>>().join("\n")
}

/// A loopback port on which nothing listens.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Serves `routes` on loopback for as long as the tests run, and gives the URL.
pub fn serve(routes: axum::Router) -> String {
    let listener = block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime().spawn(async { axum::serve(listener, routes).await });
    url
}

/// Polls until `probe` gives `Ok`. Its last error is shown if it never does.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(last) => assert!(start.elapsed() < patience(), "timed out waiting for {what}; last saw {last:?}"),
        }
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_millis(700)));
    }
}

/// Polls until `done` holds.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    eventually(what, || done().then_some(()).ok_or(false));
}

/// The runtime of the helpers' clients and servers, which outlives any one test's.
pub fn runtime() -> &'static tokio::runtime::Runtime {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    &RUNTIME
}

/// Runs `future` to its end on [`runtime`], whether or not the caller is itself async.
#[track_caller]
pub fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    let limited = async { tokio::time::timeout(patience(), future).await };
    let joined = std::thread::scope(|scope| scope.spawn(|| runtime().block_on(limited)).join());
    joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).expect("timed out")
}

/// A setting that `lab exec` provides.
pub fn lab_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with `make test` or `lab test`"))
}

/// Whether `make test-full` runs the tests: with data of full size, and on every kind of store.
pub fn is_full_run() -> bool {
    std::env::var_os("ARK_TEST_FULL").is_some()
}
