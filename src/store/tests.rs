//! The commit and deletion protocols, on a store in memory that can misbehave at an exact step.

use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use jiff::{SignedDuration, Timestamp};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use serde_json::json;

use super::commit_record::Record;
use super::{Attempt, Bucket, File, Options, Store, layout};
use crate::api::Backup;
use crate::archive::{Entry, ItemKey};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    IgnoresConditions,
    RefusesConditions,
    LosesResponses,
    Full,
    /// Refuses to delete the keys that end so.
    Locks(&'static str),
}

#[derive(Debug, Default)]
struct FaultyStore {
    inner: Arc<InMemory>,
    fault: Mutex<Fault>,
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("memory")
    }
}

fn error(text: &str) -> Error {
    Error::Generic { store: "memory", source: text.into() }
}

/// Lets other attempts run, so that they interleave differently on each round.
async fn yield_randomly() {
    for _ in 0..rand::random_range(0..4) {
        tokio::task::yield_now().await;
    }
}

#[async_trait::async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        yield_randomly().await;
        let fault = *self.fault.lock().unwrap();
        match fault {
            Fault::IgnoresConditions => self.inner.put(path, payload).await,
            Fault::RefusesConditions if options.mode == PutMode::Create => Err(error("501 Not Implemented")),
            Fault::LosesResponses => {
                self.inner.put_opts(path, payload, options).await.and(Err(error("connection reset")))
            }
            Fault::Full => Err(error("No space left on device")),
            _ => self.inner.put_opts(path, payload, options).await,
        }
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        yield_randomly().await;
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let fault = *self.fault.lock().unwrap();
        let unless_locked = move |path: Result<Path>| match (path?, fault) {
            (path, Fault::Locks(end)) if path.as_ref().ends_with(end) => Err(error("Object is WORM protected")),
            (path, _) => Ok(path),
        };
        self.inner.delete_stream(paths.map(unless_locked).boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

struct Fixture {
    store: Store,
    objects: Arc<FaultyStore>,
}

impl Fixture {
    async fn new(fault: Fault) -> Self {
        let objects = Arc::new(FaultyStore { fault: fault.into(), ..FaultyStore::default() });
        let mut store =
            Store::from_url("/unused", &Options { no_encryption: true, ..Options::default() }).await.unwrap();
        let bucket = Arc::into_inner(store.bucket).unwrap();
        store.bucket = Arc::new(Bucket { objects: objects.clone(), folder: None, ..bucket });
        Self { store, objects }
    }

    fn set(&self, fault: Fault) {
        *self.objects.fault.lock().unwrap() = fault;
    }

    /// An attempt at the name `b` that has written everything but its record.
    async fn written(&self, id: &str, minutes_left: i64) -> Attempt {
        let deadline = Timestamp::now() + SignedDuration::from_mins(minutes_left);
        let attempt = self.store.begin_backup("b", id, deadline).await.unwrap();
        attempt.probe_conditional_writes().await;
        let json = json!({"apiVersion": "v1", "metadata": {"name": id}}).to_string().into();
        let mut upload = attempt.archive().await.unwrap();
        upload.add(vec![Entry { key: ItemKey::new("namespaces", "", id), json }]).await.unwrap();
        upload.finish().await.unwrap();
        attempt
    }

    async fn committed(&self, id: &str) {
        self.written(id, 5).await.commit(&backup()).await.unwrap();
    }

    /// The attempt whose backup can be read back whole.
    async fn restorable(&self) -> Option<String> {
        let stored = self.store.find_backup("b").await.unwrap()?;
        let keys = stored.fetch(&std::env::temp_dir(), false).await.unwrap().keys().unwrap();
        assert_eq!(Some(keys[0].name.as_str()), stored.attempt());
        stored.attempt().map(str::to_owned)
    }

    async fn delete(&self) -> anyhow::Result<()> {
        let remains = self.store.remains("b").await?;
        self.store.mark_deleting("b", &remains).await?;
        self.store.remove_backup("b", &remains).await
    }

    async fn keys(&self) -> Vec<String> {
        let files = self.store.bucket.files("").await.unwrap();
        files
            .iter()
            .map(|file| file.location.as_ref().trim_start_matches("plugins/ark/backups/b/").to_owned())
            .collect()
    }
}

fn backup() -> Backup {
    Backup::new("b", Default::default())
}

fn files_of(id: &str) -> Vec<String> {
    let mut files = vec![format!("{id}/archive.tar.zst"), format!("{id}/index.jsonl.zst"), layout::RECORD.to_owned()];
    files.sort();
    files
}

fn failure<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("it should fail"))
}

#[tokio::test]
async fn of_racing_attempts_exactly_one_commits_whatever_the_store_does_with_conditions() {
    let race = async |fault| {
        let fixture = Fixture::new(fault).await;
        let attempts = join_all(["x", "y", "z"].map(|id| fixture.written(id, 5))).await;
        let backup = backup();
        let outcomes = join_all(attempts.iter().map(|attempt| attempt.commit(&backup))).await;
        let winner = fixture.restorable().await.unwrap();
        for (attempt, outcome) in attempts.iter().zip(outcomes) {
            assert_eq!(outcome.is_ok(), attempt.id == winner, "{fault:?}: {outcome:?}");
            assert!(outcome.is_ok() || failure(outcome).contains("already exists"));
            assert!(!attempt.may_yet_commit());
            fixture.store.abandon_attempt("b", &attempt.id).await.unwrap();
        }
        assert_eq!(fixture.keys().await, files_of(&winner));
    };
    join_all([Fault::None, Fault::IgnoresConditions, Fault::RefusesConditions].repeat(20).into_iter().map(race)).await;
}

#[tokio::test]
async fn a_commit_whose_response_was_lost_has_succeeded() {
    let fixture = Fixture::new(Fault::None).await;
    let attempt = fixture.written("x", 5).await;
    fixture.set(Fault::LosesResponses);
    attempt.commit(&backup()).await.unwrap();
    fixture.store.abandon_attempt("b", "x").await.unwrap();
    assert_eq!(fixture.restorable().await.as_deref(), Some("x"));
}

#[tokio::test]
async fn an_attempt_that_is_late_or_was_given_up_cannot_commit() {
    let fixture = Fixture::new(Fault::None).await;
    let (late, abandoned) = (fixture.written("x", -1).await, fixture.written("y", 5).await);
    fixture.store.abandon_attempt("b", "y").await.unwrap();
    for attempt in [late, abandoned] {
        assert!(failure(attempt.commit(&backup()).await).contains("was not committed"));
    }
    assert_eq!(fixture.restorable().await, None);
}

#[tokio::test]
async fn a_sweep_takes_only_attempts_that_are_past_their_deadline() {
    let fixture = Fixture::new(Fault::None).await;
    let (_dead, alive) = (fixture.written("x", -1).await, fixture.written("y", 5).await);
    let released = Mutex::new(Vec::new());
    let release = |_, attempt| {
        released.lock().unwrap().push(attempt);
        std::future::ready(Ok(()))
    };
    assert!(fixture.store.sweep(release).await.unwrap().is_empty());
    alive.commit(&backup()).await.unwrap();
    assert_eq!(fixture.keys().await, files_of("y"));

    // Files that were once committed can still be opened by hand, so they outlive the loss of their record.
    fixture.store.bucket.delete(&layout::record("b")).await.unwrap();
    fixture.store.sweep(release).await.unwrap();
    assert_eq!(*released.lock().unwrap(), ["x"]);
    assert_eq!(fixture.keys().await.len(), 2);
    assert!(fixture.store.list_backups().await.unwrap().unreadable[0].cause.contains("no commit record"));
}

#[tokio::test]
async fn deletion_needs_no_free_space_and_spares_a_running_attempt() {
    let fixture = Fixture::new(Fault::None).await;
    let running = fixture.written("y", 5).await;
    fixture.committed("x").await;
    fixture.set(Fault::Full);
    fixture.delete().await.unwrap();
    fixture.set(Fault::None);
    running.commit(&backup()).await.unwrap();
    assert_eq!(fixture.keys().await, files_of("y"));
}

#[tokio::test]
async fn a_deletion_stopped_at_any_file_leaves_nothing_restorable_and_can_be_finished() {
    for file in [layout::RECORD, "archive.tar.zst", "index.jsonl.zst", layout::TOMBSTONE] {
        let fixture = Fixture::new(Fault::None).await;
        fixture.committed("x").await;
        fixture.set(Fault::Locks(file));
        assert!(failure(fixture.delete().await).contains("an object lock holds it"));
        assert_eq!(fixture.restorable().await, None);
        let listing = fixture.store.list_backups().await.unwrap();
        assert!(listing.backups.is_empty() && listing.unreadable[0].deleting);
        assert!(failure(fixture.store.begin_backup("b", "y", Timestamp::MAX).await).contains("still being deleted"));
        fixture.set(Fault::None);
        assert!(fixture.store.remains("b").await.unwrap().belong_to("x"));
        fixture.delete().await.unwrap();
        let left = fixture.keys().await;
        assert!(
            matches!(&left[..], [record, choice] if record.starts_with(layout::DELETED) && choice == layout::DELETED_UNENCRYPTED),
            "{left:?}"
        );
    }
}

#[tokio::test]
async fn no_flipped_bit_in_a_record_goes_unnoticed() {
    let fixture = Fixture::new(Fault::None).await;
    fixture.committed("x").await;
    let stored = fixture.store.record_bytes("b").await.unwrap().unwrap();
    assert!(Record::decode("b", &stored).unwrap().file(File::Index).is_some());
    for bit in 0..stored.len() * 8 {
        let mut flipped = stored.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        assert!(Record::decode("b", &flipped).is_err(), "bit {bit}");
    }
    assert!(failure(Record::decode("other", &stored)).contains("cannot be renamed"));
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name_and_not_deleted() {
    let fixture = Fixture::new(Fault::None).await;
    fixture.store.bucket.put(&layout::record("b"), r#"{"formatVersion": 2}"#.into()).await.unwrap();
    assert!(failure(fixture.store.find_backup("b").await).contains("format version 2"));
    assert!(failure(fixture.delete().await).contains("upgrade Ark"));
}

#[tokio::test]
async fn names_and_urls_that_lead_elsewhere_are_refused() {
    let fixture = Fixture::new(Fault::None).await;
    for name in ["", "..", "a/b", "../b", ".hidden", &"a".repeat(254)] {
        assert!(failure(fixture.store.find_backup(name).await).contains("not a valid name"));
    }
    for (url, cause) in [("ftp://b", "not a kind of store"), ("s3://me:hunter2@b", "only a bucket"), ("", "is empty")] {
        let message = failure(Store::from_url(url, &Options { no_encryption: true, ..Options::default() }).await);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}
