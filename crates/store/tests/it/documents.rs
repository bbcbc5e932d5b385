//! Writing and reading documents.

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;
use toolyard_store::{Batch, Document, ErrorKind, Kind, Record, Status};

use crate::site::{Site, records, refusal, server};

on_both!(
    a_document_comes_back_as_it_was_written,
    a_failed_batch_leaves_nothing,
    an_update_needs_the_current_version,
    a_batch_can_require_that_its_tenant_is_unchanged,
    names_are_unique_within_a_tenant_ignoring_case,
    one_of_many_concurrent_creates_gets_the_name,
    a_claim_is_unique_across_tenants,
    a_quota_holds_under_concurrent_creates,
    an_expired_document_is_gone_and_frees_its_name,
    unusable_ids_are_refused_or_find_nothing,
);

async fn a_document_comes_back_as_it_was_written(site: Site) {
    let store = site.store().await;
    let body = r#"{"z":1.10,"a":123456789012345678901234567890,"odd":"\u0000\ud800"}"#;
    let mut document = server("acme", "s", "Git");
    document.body = RawValue::from_string(body.into()).unwrap();
    document.claims.push("c".into());
    document.secrets = Some("nul \0 inside".into());
    let position = store.write(Batch::new().create(document.clone())).await.unwrap();
    document.version = position;

    let (loaded, at) = site.store().await.load_all(None).await.unwrap();
    let got = store.get("acme", "server", "s").await.unwrap().unwrap();
    let listed = store.list("acme", "server", 100).await.unwrap();
    assert_eq!(at, position);
    for copy in [&loaded[0], &got, &listed[0]] {
        assert_eq!(format!("{copy:?}"), format!("{document:?}"));
        assert_eq!(copy.secrets, document.secrets);
    }
    assert!(store.get("zenith", "server", "s").await.unwrap().is_none());
    assert_eq!(store.list("acme", "server", 1).await.unwrap().len(), 1);
    assert!(store.load_all(Some("server")).await.unwrap().0.iter().all(|document| document.kind != "server"));
    assert!(store.list("zenith", "server", 100).await.unwrap().is_empty());
}

async fn a_failed_batch_leaves_nothing(site: Site) {
    let store = site.store().await;
    let record = Record::new("acme", Kind::Management);
    let position = store.write(Batch::new().create(server("acme", "a", "a")).record(&record)).await.unwrap();

    let batch = Batch::new().create(server("acme", "b", "b")).record(&Record::new("acme", Kind::Management));
    assert_eq!(refusal(&store, batch.clone().create(server("acme", "a", "c"))).await, ErrorKind::Exists);
    assert_eq!(refusal(&store, batch.delete("acme", "team", "gone", None)).await, ErrorKind::NotFound);
    let (documents, at) = store.load_all(None).await.unwrap();
    assert_eq!((documents.len(), at), (1, position));
    let stored: Vec<_> = records(&store, "acme").await.iter().map(|each| (each.id, each.status)).collect();
    assert_eq!(stored, [(record.id(), Status::Success)]);
}

async fn an_update_needs_the_current_version(site: Site) {
    let store = site.store().await;
    let mut first = server("acme", "s", "git");
    assert_eq!(refusal(&store, Batch::new().update(first.clone())).await, ErrorKind::NotFound);
    first.version = store.write(Batch::new().create(first.clone())).await.unwrap();
    let second = store.write(Batch::new().update(first.clone())).await.unwrap();

    assert_eq!(refusal(&store, Batch::new().update(first.clone())).await, ErrorKind::Stale);
    let delete = |version| Batch::new().delete("acme", "server", "s", Some(version));
    assert_eq!(refusal(&store, delete(first.version)).await, ErrorKind::Stale);
    store.write(delete(second)).await.unwrap();
    store.write(Batch::new().create(first.clone())).await.unwrap();
    assert_eq!(refusal(&store, Batch::new().update(first)).await, ErrorKind::Stale);
}

async fn a_batch_can_require_that_its_tenant_is_unchanged(site: Site) {
    let store = site.store().await;
    let write = async |batch| store.write(batch).await.map_err(|error| error.kind());
    let guarded = |since| Batch::new().require_unchanged("acme", &["server"], since);
    let first = write(Batch::new().create(server("acme", "s", "git"))).await.unwrap();
    let other_kind = Document::new("acme", "note", "n", &0).unwrap();
    write(Batch::new().create(server("zenith", "s", "git")).create(other_kind)).await.unwrap();
    let second = write(guarded(first).put(server("acme", "t", "docs"))).await.unwrap();
    assert_eq!(write(guarded(first)).await, Err(ErrorKind::Stale));
    write(guarded(second).delete_tenant("acme")).await.unwrap();
    assert_eq!(write(guarded(second)).await, Err(ErrorKind::Stale));
}

async fn names_are_unique_within_a_tenant_ignoring_case(site: Site) {
    let store = site.store().await;
    let mut first = server("acme", "1", "Ärger");
    first.names.push("ärger".into());
    store.write(Batch::new().create(first).create(server("zenith", "1", "Ärger"))).await.unwrap();
    assert_eq!(
        refusal(&store, Batch::new().create(server("acme", "2", "äRGER"))).await,
        ErrorKind::NameTaken
    );
    store
        .write(Batch::new().put(server("acme", "1", "calm")).create(server("acme", "2", "äRGER")))
        .await
        .unwrap();
}

async fn one_of_many_concurrent_creates_gets_the_name(site: Site) {
    let stores = [site.store().await, site.store().await];
    let create = |n: usize| {
        stores[n % 2].write(Batch::new().create(server("acme", &n.to_string(), ["git", "GIT"][n % 2])))
    };
    let outcomes = join_all((0..16).map(create)).await;
    let refusals: Vec<_> =
        outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind())).collect();
    assert_eq!(refusals, [ErrorKind::NameTaken; 15]);
}

async fn a_claim_is_unique_across_tenants(site: Site) {
    let store = site.store().await;
    let key = |tenant| {
        let mut key = Document::new(tenant, "key", "hash", &()).unwrap();
        key.claims.push("hash".into());
        key
    };
    store.write(Batch::new().create(key("acme"))).await.unwrap();
    let error = store.write(Batch::new().create(key("zenith"))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ClaimTaken);
    assert!(!error.to_string().contains("acme"));
    store.write(Batch::new().delete_tenant("acme").create(key("zenith"))).await.unwrap();
}

async fn a_quota_holds_under_concurrent_creates(site: Site) {
    let stores = [site.store().await, site.store().await];
    let put =
        |id: &str, most| Batch::new().put(server("acme", id, id)).quota("acme", &["server", "key"], most);
    let outcomes = join_all((0..12).map(|n| stores[n % 2].write(put(&n.to_string(), 5)))).await;
    let refusals: Vec<_> =
        outcomes.iter().filter_map(|outcome| Some(outcome.as_ref().err()?.kind())).collect();
    assert_eq!(refusals, [ErrorKind::Quota; 7]);

    // A tenant that is over its quota can still edit and delete.
    let id = stores[0].list("acme", "server", 100).await.unwrap().remove(0).id;
    stores[0].write(put(&id, 1).delete("acme", "server", &id, None)).await.unwrap();
    assert_eq!(stores[1].counts("acme").await.unwrap(), [("server".to_owned(), 4)].into());
    assert!(stores[1].counts("zenith").await.unwrap().is_empty());
}

async fn an_expired_document_is_gone_and_frees_its_name(site: Site) {
    let store = site.store().await;
    let expiring = |id, hours| {
        let mut document = server("acme", id, id);
        document.expires = Some(Timestamp::now() + SignedDuration::from_hours(hours));
        document
    };
    store.write(Batch::new().create(expiring("past", -1)).create(expiring("future", 1))).await.unwrap();
    assert!(store.get("acme", "server", "past").await.unwrap().is_none());
    assert_eq!(store.load_all(None).await.unwrap().0[0].id, "future");
    assert!(store.counts("acme").await.unwrap().is_empty());

    store.write(Batch::new().create(expiring("past", -1))).await.unwrap();
    store.tidy(None).await.unwrap();
    assert_eq!(site.sql("SELECT id FROM toolyard.documents").await, ["future"]);
}

async fn unusable_ids_are_refused_or_find_nothing(site: Site) {
    let store = site.store().await;
    for bad in ["", "nul\0", &"x".repeat(513)] {
        for document in [server(bad, "s", "n"), server("t", bad, "n"), server("t", "s", bad)] {
            assert_eq!(refusal(&store, Batch::new().put(document)).await, ErrorKind::Invalid);
        }
        assert!(store.get("t", "server", bad).await.unwrap().is_none());
        assert_eq!(refusal(&store, Batch::new().delete("t", "server", bad, None)).await, ErrorKind::NotFound);
    }
    let mut random = fastrand::Rng::with_seed(1);
    let [tenant, id, name] = [(); 3].map(|()| (0..512).map(|_| random.alphanumeric()).collect::<String>());
    store.write(Batch::new().put(server(&tenant, &id, &name))).await.unwrap();
}
