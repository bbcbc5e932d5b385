//! Following other processes' changes.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use toolyard_store::{Batch, Change, Changes, Position, Store};

use crate::site::{Site, server};

on_both!(
    a_mirror_ends_up_equal_under_concurrent_writers,
    another_process_is_woken_without_waiting_for_the_poll,
    a_reader_behind_the_log_is_told_to_reload,
    a_deleted_tenant_comes_before_its_successor,
);

#[derive(Default)]
struct Mirror {
    versions: BTreeMap<(String, String), Position>,
    position: Position,
}

impl Mirror {
    async fn catch_up(&mut self, store: &Store) {
        let Changes::Since { changes, position } = store.changes(self.position).await.unwrap() else {
            panic!("told to reload");
        };
        self.position = position;
        for change in changes {
            match change {
                Change::Put(document) => {
                    _ = self.versions.insert((document.tenant, document.id), document.version)
                }
                Change::Deleted { tenant, id, .. } => _ = self.versions.remove(&(tenant, id)),
                Change::TenantDeleted(gone) => self.versions.retain(|(tenant, _), _| *tenant != gone),
            }
        }
    }
}

async fn a_mirror_ends_up_equal_under_concurrent_writers(site: Site) {
    let stores = [site.store().await, site.store().await];
    let reader = site.store().await;
    let writers = join_all((0..6).map(async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for step in 0..20 {
            let tenant = ["acme", "zenith"][random.usize(..2)];
            let [left, right] = ["left", "right"].map(|side| format!("{side}{seed}-{}", step % 12));
            let batch = Batch::new().put(server(tenant, &left, &left)).put(server(tenant, &right, &right));
            let batch = match random.u8(..20) {
                0 => batch.delete_tenant(tenant),
                1..5 => batch.delete(tenant, "server", &left, None).delete(tenant, "server", &right, None),
                _ => batch,
            };
            stores[seed as usize % 2].write(batch).await.unwrap();
        }
    }));
    let mut mirror = Mirror::default();
    let following = async {
        let mut watch = reader.watch();
        loop {
            watch.changed().await;
            mirror.catch_up(&reader).await;
            assert_eq!(mirror.versions.len() % 2, 0, "saw half of a batch");
        }
    };
    tokio::select! { _ = writers => {}, () = following => {} }

    mirror.catch_up(&reader).await;
    let (documents, position) = reader.load_all(None).await.unwrap();
    let stored: BTreeMap<_, _> =
        documents.into_iter().map(|each| ((each.tenant, each.id), each.version)).collect();
    assert!(!stored.is_empty());
    assert_eq!((mirror.versions, mirror.position), (stored, position));
}

async fn another_process_is_woken_without_waiting_for_the_poll(site: Site) {
    let (writer, reader) = (site.store().await, site.store().await);
    let (mut watch, mut mirror) = (reader.watch(), Mirror::default());
    for round in 0..3 {
        let written = writer.write(Batch::new().put(server("acme", "s", &round.to_string()))).await.unwrap();
        let heard = async {
            while mirror.position < written {
                // Giving up before the poll's second is over leaves only a real notice to get through.
                if tokio::time::timeout(Duration::from_millis(200), watch.changed()).await.is_ok() {
                    mirror.catch_up(&reader).await;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(30), heard).await.expect("no notice came");
    }
}

async fn a_reader_behind_the_log_is_told_to_reload(site: Site) {
    let store = site.store().await;
    let old = store.write(Batch::new().put(server("acme", "a", "a"))).await.unwrap();
    site.sql("UPDATE toolyard.changes SET at = 0").await;
    store.write(Batch::new().put(server("acme", "b", "b"))).await.unwrap();
    store.tidy(None).await.unwrap();

    assert_eq!(site.sql("SELECT id FROM toolyard.changes").await, ["b"]);
    assert!(matches!(store.changes(Position::default()).await.unwrap(), Changes::Reload));
    assert!(
        matches!(store.changes(old).await.unwrap(), Changes::Since { changes, .. } if changes.len() == 1)
    );

    // As after restoring a backup.
    site.sql("UPDATE toolyard.head SET position = 0, pruned = 0").await;
    assert!(matches!(store.changes(old).await.unwrap(), Changes::Reload));
}

async fn a_deleted_tenant_comes_before_its_successor(site: Site) {
    let store = site.store().await;
    let mut mirror = Mirror::default();
    store
        .write(Batch::new().put(server("acme", "old", "git")).put(server("zenith", "z", "git")))
        .await
        .unwrap();
    mirror.catch_up(&store).await;
    store.write(Batch::new().delete_tenant("acme").create(server("acme", "new", "git"))).await.unwrap();
    mirror.catch_up(&store).await;
    assert_eq!(mirror.versions.keys().map(|(_, id)| id).collect::<Vec<_>>(), ["new", "z"]);
    assert_eq!(store.counts("acme").await.unwrap()["server"], 1);
}
