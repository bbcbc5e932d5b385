//! The counts behind the console's charts, and pages that look through only so many records.

use jiff::{SignedDuration, Timestamp};
use toolyard_store::{Batch, Filter, Kind, Paging, Record, Status, Store, Window};

use crate::site::Site;

on_both!(
    each_call_is_counted_once_whoever_counts,
    a_call_is_counted_when_it_ends,
    a_deleted_tenants_counts_go_with_it,
    a_short_reach_misses_no_record,
);

fn call<'a>(tenant: &'a str, tool: &'a str, minutes_ago: i64) -> Record<'a> {
    let started = Timestamp::now() - SignedDuration::from_mins(minutes_ago);
    let mut record = Record::started_at(tenant, Kind::ToolCall, started);
    (record.server_id, record.server_name, record.tool, record.key_hash) =
        (Some("1"), Some("git"), Some(tool), Some("k"));
    record
}

async fn calls(store: &Store, window: Window) -> [u64; 3] {
    let counts = store.usage("acme", window).await.unwrap().whole.counts;
    [counts.calls, counts.failed, counts.denied]
}

async fn each_call_is_counted_once_whoever_counts(site: Site) {
    let (store, other) = (site.store().await, site.store().await);
    let journal = site.journal(&store).await;
    for round in 1..=3 {
        for _ in 0..100 {
            journal.note(&call("acme", "push", 10), Status::Failure, None);
            journal.note(&call("acme", "log", 10), Status::Success, None);
            journal.note(&call("acme", "log", 600), Status::Denied, None);
            journal.note(&call("acme", "log", 60 * 24 * 40), Status::Success, None);
            journal.note(&call("zenith", "theirs", 10), Status::Success, None);
            journal.note(&Record::new("acme", Kind::Listing), Status::Success, None);
        }
        journal.shipped().await.unwrap();
        let (hour, month, tidied) =
            tokio::join!(calls(&store, Window::Hour), calls(&other, Window::Month), other.tidy(None));
        tidied.unwrap();
        assert_eq!((hour, month), ([200, 100, 0].map(|n| n * round), [300, 100, 100].map(|n| n * round)));
    }
    let usage = store.usage("acme", Window::Day).await.unwrap();
    let tools: Vec<_> = usage.tools.iter().map(|it| (&*it.label, &*it.tool, it.counts.calls)).collect();
    assert_eq!(tools, [("git", "log", 600), ("git", "push", 300)]);
    assert_eq!((usage.keys[0].counts.calls, &*usage.failing[0].tool, usage.failing.len()), (900, "push", 1));
    assert_eq!((usage.slots.len(), usage.slots.iter().map(|slot| slot.counts.calls).sum::<u64>()), (48, 900));
    // Those that were not denied took the ten minutes since their start.
    let slowest = usage.whole.latencies.quantile(0.95).unwrap().as_secs();
    assert!((500..750).contains(&slowest), "{slowest}");
}

async fn a_call_is_counted_when_it_ends(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let open = journal.begin(&call("acme", "slow", 0)).await.unwrap();
    while store.count_records("acme", &Filter::default()).await.unwrap() == 0 {
        journal.shipped().await.unwrap();
    }
    assert_eq!(calls(&store, Window::Hour).await, [0, 0, 0]);
    open.finish(Status::Failure, None, 0.0);
    journal.shipped().await.unwrap();
    for _ in 0..2 {
        assert_eq!(calls(&store, Window::Hour).await, [1, 1, 0]);
    }
}

async fn a_deleted_tenants_counts_go_with_it(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    for is_counted in [true, false] {
        journal.note(&call("acme", "old", 0), Status::Failure, None);
        journal.shipped().await.unwrap();
        if is_counted {
            assert_eq!(calls(&store, Window::Hour).await, [1, 1, 0]);
        }
    }
    store.write(Batch::new().delete_tenant("acme")).await.unwrap();
    journal.note(&call("acme", "new", 0), Status::Success, None);
    journal.shipped().await.unwrap();
    let usage = store.usage("acme", Window::Hour).await.unwrap();
    assert_eq!(usage.tools.iter().map(|it| &*it.tool).collect::<Vec<_>>(), ["new"]);
    assert_eq!(calls(&store, Window::Hour).await, [1, 0, 0]);
}

async fn a_short_reach_misses_no_record(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let mut wanted = Vec::new();
    for n in 0..100 {
        let record = call("acme", if n % 33 == 0 || n > 90 { "rare" } else { "usual" }, 0);
        journal.note(&record, Status::Success, None);
        wanted.extend((record.tool == Some("rare")).then(|| record.id()));
    }
    journal.shipped().await.unwrap();
    let mut filter = Filter::default();
    (filter.tool, filter.reach) = (Some("rare".into()), Some(10));
    let (mut found, mut paging, mut pages) = (Vec::new(), Some(Paging::Newest { skip: 0 }), 0);
    while let Some(next) = paging {
        let page = store.records("acme", &filter, next, 4).await.unwrap();
        found.extend(page.records.iter().map(|record| record.id));
        (paging, pages) = (page.more.then_some(Paging::Before(page.older)), pages + 1);
    }
    found.reverse();
    assert_eq!((found, pages), (wanted, 12));
}
