//! Restores into volumes that hold something.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn old_files_are_refused_or_replaced_but_never_mixed_in() {
    let (from, to, repository) = (TempDir::new().unwrap(), TempDir::new().unwrap(), repository(&Arc::default()).await);
    fs::write(from.path().join("table"), "saved").unwrap();
    let snapshot = save(&repository, from.path()).await.unwrap();
    fs::create_dir(to.path().join("lost+found")).unwrap();
    assert_eq!(load(&repository, &snapshot, to.path(), Refuse).await.unwrap(), [""; 0]);

    fs::remove_dir(to.path().join("lost+found")).unwrap();
    fs::write(to.path().join("table"), "newer").unwrap();
    fs::create_dir_all(to.path().join(".snapshot/of-the-user")).unwrap();
    let before = facts(to.path());
    assert!(load(&repository, &snapshot, to.path(), Refuse).await.unwrap_err().is::<NotEmpty>());
    assert_eq!(facts(to.path()), before);
    assert_eq!(load(&repository, &snapshot, to.path(), Replace).await.unwrap(), [""; 0]);
    assert_same_files(to.path(), from.path());
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_written_until_the_caller_agrees() {
    let (from, to, repository) = (TempDir::new().unwrap(), TempDir::new().unwrap(), repository(&Arc::default()).await);
    let snapshot = save(&repository, from.path()).await.unwrap();
    fs::write(to.path().join("table"), "in use").unwrap();
    let load = RestoreOptions {
        snapshot: snapshot.id,
        mount: Mount::Local(to.path().to_owned()),
        existing_files: Replace,
        sparse: true,
        workload: Workload::default(),
        only: Vec::new(),
    };
    assert!(repository.restore(load, Arc::default(), Box::pin(async { bail!("a pod has come") })).await.is_err());
    assert!(to.path().join("table").exists());
}
