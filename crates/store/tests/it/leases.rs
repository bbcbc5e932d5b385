//! Leases and holdings.

use std::time::Duration;

use crate::site::{Site, eventually};

on_both!(a_name_moves_only_when_its_holder_has_left);

const LONG: Duration = Duration::from_secs(3600);

async fn a_name_moves_only_when_its_holder_has_left(site: Site) {
    let store = site.store().await;
    for replica in ["a", "b", "c"] {
        store.begin_lease(replica.into(), "http://unused".into(), LONG).await.unwrap();
    }
    let hold = async |replica: &str| store.hold("thing".into(), replica.into()).await.unwrap();
    assert_eq!([hold("a").await, hold("b").await], ["a", "a"]);
    assert!(!store.end_lease("a".into(), true).await.unwrap());
    assert!(store.renew_lease("a".into(), true, LONG).await.unwrap());
    assert!(store.renew_lease("a".into(), false, LONG).await.unwrap());
    assert_eq!(hold("b").await, "b");

    store.renew_lease("b".into(), false, Duration::ZERO).await.unwrap();
    assert_eq!(hold("c").await, "b");
    eventually("the lapse", async || store.end_lease("b".into(), true).await.unwrap()).await;
    assert!(!store.renew_lease("b".into(), false, LONG).await.unwrap());
    assert_eq!(hold("c").await, "c");
}
