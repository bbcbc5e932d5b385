//! Leases, holdings and turns.

use std::time::Duration;

use futures_util::future::join_all;

use crate::site::{Site, eventually};

on_both!(one_of_many_gets_a_turn_until_it_ends_or_lapses, a_name_moves_only_when_its_holder_has_left);

const LONG: Duration = Duration::from_secs(3600);

async fn one_of_many_gets_a_turn_until_it_ends_or_lapses(site: Site) {
    let stores = [site.store().await, site.store().await];
    let tries = join_all(stores.iter().cycle().take(8).map(|store| store.take_turn("job", LONG))).await;
    let mut turns: Vec<_> = tries.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(turns.len(), 1);
    turns.remove(0).end().await;

    let lapsed = stores[0].take_turn("job", Duration::ZERO).await.unwrap().unwrap();
    eventually("the next turn", async || stores[1].take_turn("job", LONG).await.unwrap().is_some()).await;
    lapsed.end().await;
    assert!(stores[0].take_turn("job", LONG).await.unwrap().is_none());
}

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
