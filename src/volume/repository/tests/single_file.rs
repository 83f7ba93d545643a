//! Snapshots of one streamed file.

use bytes::Bytes;
use tokio::sync::mpsc;

use super::*;

async fn save_stream(repository: &Restic, content: &[u8], ends: bool) -> Result<NewSnapshot> {
    let (pieces, received) = mpsc::channel(content.len() / 100_000 + 2);
    let all = content.chunks(100_000).map(Bytes::copy_from_slice).chain(ends.then(Bytes::new));
    all.for_each(|piece| pieces.try_send(piece).unwrap());
    drop(pieces);
    let (name, identity) = ("dump".to_owned(), "/dumps/db".to_owned());
    repository
        .backup_file(NewFile { name, identity, tags: BTreeMap::new(), content: Pieces::new(received) }, Arc::default())
        .await
}

async fn open(repository: &Restic, snapshot: &NewSnapshot) -> Result<CheckedFile> {
    CheckedFile::open(repository.snapshot(&snapshot.id).await?, "dump", Arc::default()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_comes_back_in_order_shares_its_blobs_and_is_checked_first() {
    let store = Arc::default();
    let (repository, part) = (repository(&store).await, noise(9 << 20));
    let first = save_stream(&repository, &part, true).await.unwrap();
    // Each repository cuts elsewhere, so only an unchanged start is sure to be shared. The zeros repeat one blob.
    let content = [&part[..], &vec![0; 7 << 20], b"new end"].concat();
    let second = save_stream(&repository, &content, true).await.unwrap();
    assert!(second.uploaded < first.uploaded / 3, "{second:?}");

    let (pieces, mut received) = mpsc::channel(64);
    open(&repository, &second).await.unwrap().send(pieces).await.unwrap();
    let all = Vec::from_iter(std::iter::from_fn(|| received.try_recv().ok()));
    assert!(all.concat() == content && all.last().unwrap().is_empty());

    store.delete(&packs(&store).await[0].location).await.unwrap();
    assert!(open(&repository, &second).await.is_err_and(|error| error.is::<Damage>()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_breaks_off_leaves_no_snapshot() {
    let store = Arc::default();
    let error = save_stream(&repository(&store).await, &noise(3 << 20), false).await.unwrap_err();
    assert!(format!("{error:#}").contains("broke off"), "{error:#}");
    assert!(stored(&store, "snapshots").await.is_empty());
}
