//! What is particular to a directory.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use nova_runtime_real::store::{self, StoreSpec};
use nova_star::ports::{ListRequest, Put, Store, StoreError, Stores};
use tempfile::TempDir;

use crate::contract::Bucket;

pub fn open(path: &Path) -> Arc<dyn Stores> {
    store::open(&StoreSpec::Directory(path.to_owned())).unwrap()
}

pub fn temporary() -> (Arc<dyn Stores>, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (open(folder.path()), folder)
}

pub fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn largest_folder(folder: &Path) -> usize {
    let paths: Vec<_> = entries(folder).iter().map(|entry| folder.join(entry)).collect();
    let below = paths.iter().filter(|path| path.is_dir()).map(|path| largest_folder(path));
    below.fold(paths.len(), usize::max)
}

async fn assert_missing(bucket: &dyn Store) {
    let list = ListRequest { prefix: "slots/".to_owned(), limit: 10, ..ListRequest::default() };
    let errors = [
        ("get", bucket.get("fences/1", None).await.err()),
        ("put", bucket.put("slots/1/b", vec![], None).await.err()),
        ("list", bucket.list(&list).await.err()),
        ("delete", bucket.delete(&["slots/1/a".to_owned()]).await.err()),
    ];
    for (verb, error) in errors {
        assert!(matches!(error, Some(StoreError::Misconfigured(_))), "{verb}: {error:?}");
    }
}

#[tokio::test]
async fn a_crowded_folder_overflows_and_still_lists_in_order() {
    let (stores, folder) = temporary();
    let bucket = Bucket(stores.standard());
    // Files and folders, most with a long common start, and some that make `..` a shard's name.
    let name = |number: usize| match number % 5 {
        0 => format!("streams/..{number}.d"),
        1 => format!("streams/device-{number}/0.d"),
        _ => format!("streams/device-{number}.d"),
    };
    let created: Vec<_> = (0..6000).map(name).chain(["streams/d".to_owned()]).collect();
    bucket.create_all(&created).await;
    assert!(largest_folder(folder.path()) < 3000);

    let names = BTreeSet::from_iter(created.iter().cloned());
    bucket.check_list(&names, "", None, 1000).await;
    bucket.check_list(&names, "streams/device-59", None, 7).await;
    bucket.check_list(&names, "streams/device-5996/", None, 7).await;
    bucket.check_list(&names, "streams/", Some("streams/device-9"), 50).await;
    for name in created.iter().step_by(499) {
        assert_eq!(bucket.put(name, "again", None).await, Put::Refused, "{name}");
        let object = bucket.get(name, None).await.unwrap();
        bucket.store(name, "replaced", Some(&object.version)).await;
    }

    // With room at the top again, a name that is further down must still be found to be taken.
    let (last, others) = (&created[5999], [&created[..5999], &created[6000..]].concat());
    for batch in others.chunks(1000) {
        bucket.0.delete(batch).await.unwrap();
    }
    assert_eq!(bucket.put(last, "again", None).await, Put::Refused);
    bucket.0.delete(std::slice::from_ref(last)).await.unwrap();
    assert_eq!(entries(folder.path()), ["_writes"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn removing_an_emptied_folder_loses_no_write_into_it() {
    let (stores, folder) = temporary();
    let bucket = &Bucket(stores.standard());
    let writers = (0..4).map(async |writer| {
        let name = format!("segments/shared/{writer}");
        for _ in 0..100 {
            bucket.store(&name, &name, None).await;
            assert_eq!(bucket.bytes(&name).await.unwrap(), name);
            bucket.0.delete(std::slice::from_ref(&name)).await.unwrap();
        }
    });
    join_all(writers).await;
    assert_eq!(entries(folder.path()), ["_writes"]);
}

#[tokio::test]
async fn a_deleted_object_cannot_be_replaced() {
    let (stores, _folder) = temporary();
    let bucket = Bucket(stores.standard());
    let version = bucket.store("probes/a", "first", None).await;
    bucket.0.delete(&["probes/a".to_owned()]).await.unwrap();
    assert_eq!(bucket.put("probes/a", "second", Some(&version)).await, Put::Refused);
}

#[tokio::test]
async fn a_folder_that_is_gone_or_made_anew_is_a_missing_bucket() {
    let (stores, folder) = temporary();
    let (zone, away) = (folder.path().join("_express/zone-a"), folder.path().join("_away"));
    let bucket = Bucket(stores.express("zone-a").unwrap());
    bucket.store("slots/1/a", "flight", None).await;

    fs::rename(&zone, &away).unwrap();
    assert_missing(&*stores.express("zone-a").unwrap()).await;
    assert!(!zone.exists());

    // A star that starts now makes the folder, and judges it by its identity marker.
    assert_eq!(
        Bucket(open(folder.path()).express("zone-a").unwrap()).bytes("identity").await,
        None
    );
    assert_missing(&*bucket.0).await;

    fs::remove_dir_all(&zone).unwrap();
    fs::rename(&away, &zone).unwrap();
    assert_eq!(bucket.bytes("slots/1/a").await.unwrap(), "flight");
}

#[tokio::test]
async fn an_express_bucket_is_a_plain_name_or_an_absolute_path() {
    let ((stores, folder), disk) = (temporary(), tempfile::tempdir().unwrap());
    let zone = disk.path().join("nova");
    Bucket(stores.express(zone.to_str().unwrap()).unwrap()).store("identity", "a", None).await;
    assert_eq!(fs::read(zone.join("identity")).unwrap(), b"a");

    let unmounted = disk.path().join("unmounted/nova");
    assert!(
        stores.express(unmounted.to_str().unwrap()).unwrap().get("identity", None).await.is_err()
    );
    assert!(!disk.path().join("unmounted").exists());

    for bucket in ["", "..", "../a", "a/b", folder.path().to_str().unwrap()] {
        assert!(matches!(stores.express(bucket), Err(StoreError::Misconfigured(_))), "{bucket:?}");
    }
}

#[test]
fn a_new_store_is_closed_to_other_users() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/store");
    open(&path);
    assert_eq!(path.metadata().unwrap().mode() & 0o077, 0);
}

#[tokio::test]
async fn opening_an_existing_store_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let existing = |path: &Path| store::open_existing(&StoreSpec::Directory(path.to_owned()));
    let error = existing(&folder.path().join("mistyped")).err().unwrap();
    assert!(error.to_string().contains("mistyped"), "{error}");

    fs::write(folder.path().join("fleet"), "secret").unwrap();
    let stores = existing(folder.path()).unwrap();
    assert_eq!(Bucket(stores.standard()).bytes("fleet").await.unwrap(), "secret");
    assert!(stores.standard().put("chains/0", vec![], None).await.is_err());
    assert!(stores.standard().delete(&["fleet".to_owned()]).await.is_err());
    assert_missing(&*stores.express("zone-a").unwrap()).await;
    assert_eq!(entries(folder.path()), ["fleet"]);
}

#[tokio::test]
async fn a_list_shows_only_objects() {
    let (stores, folder) = temporary();
    let (bucket, names) = (Bucket(stores.standard()), BTreeSet::from(["chains/0".to_owned()]));
    bucket.create_all(&names).await;
    fs::write(folder.path().join("chains/.DS_Store"), "").unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    for prefix in ["", "../", "/", "_writes/", "chains/../chains/"] {
        bucket.check_list(&names, prefix, None, 10).await;
    }
}
