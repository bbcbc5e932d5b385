//! Searching and paging through records.

use jiff::{SignedDuration, Timestamp};
use toolyard_store::{Cursor, Filter, Kind, Page, Paging, Record, RecordId, Status, Store};

use crate::journal::call;
use crate::site::Site;

on_both!(each_filter_selects_what_it_names, cursors_go_both_ways, totals_are_by_day);

fn minute(minute: usize) -> Timestamp {
    "2026-01-01T00:00:00.000001Z".parse::<Timestamp>().unwrap() + SignedDuration::from_mins(minute as i64)
}

fn ids(page: &Page) -> Vec<RecordId> {
    page.records.iter().map(|record| record.id).collect()
}

async fn each_filter_selects_what_it_names(site: Site) {
    const RECORDS: usize = 2100;
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let mut all = Vec::new();
    for n in 0..RECORDS {
        for tenant in ["zenith", "acme"] {
            let mut record = Record::started_at(tenant, Kind::ALL[n % 6], minute(n));
            let every = |step: usize, word| n.is_multiple_of(step).then_some(word);
            (record.key_hash, record.key_alias) = (every(7, "k"), every(11, "k"));
            (record.server_id, record.server_name) = (every(13, "s"), every(17, "s"));
            (record.user, record.team, record.organization) =
                (every(19, "x"), every(23, "x"), every(29, "x"));
            (record.end_user, record.session, record.run) = (every(31, "x"), every(37, "x"), every(41, "x"));
            record.tool = every(43, "it's\0");
            journal.note(&record, Status::ALL[n % 4], None);
            all.extend((tenant == "acme").then(|| record.id()));
        }
    }
    journal.shipped().await.unwrap();

    let check = async |set: &(dyn Fn(&mut Filter) + Sync), wanted: fn(usize) -> bool| {
        let mut filter = Filter::default();
        set(&mut filter);
        let expected: Vec<_> = (0..RECORDS).rev().filter(|n| wanted(*n)).map(|n| all[n]).collect();
        let page = store.records("acme", &filter, Paging::Newest { skip: 0 }, usize::MAX).await.unwrap();
        assert_eq!(ids(&page), expected[..expected.len().min(1000)], "{filter:?}");
        assert_eq!(store.count_records("acme", &filter).await.unwrap(), expected.len() as u64);
        assert_eq!(store.count_records("nobody", &filter).await.unwrap(), 0);
    };
    let word = |word: &str| Some(word.to_owned());
    check(&|_| {}, |_| true).await;
    check(&|f| f.key = word("k"), |n| n % 7 == 0 || n % 11 == 0).await;
    check(&|f| f.key_hash = word("k"), |n| n % 7 == 0).await;
    check(&|f| f.server = word("s"), |n| n % 13 == 0 || n % 17 == 0).await;
    check(&|f| f.user = word("x"), |n| n % 19 == 0).await;
    check(&|f| f.team = word("x"), |n| n % 23 == 0).await;
    check(&|f| f.organization = word("x"), |n| n % 29 == 0).await;
    check(&|f| f.end_user = word("x"), |n| n % 31 == 0).await;
    check(&|f| f.session = word("x"), |n| n % 37 == 0).await;
    check(&|f| f.run = word("x"), |n| n % 41 == 0).await;
    check(&|f| f.tool = word("it's\0"), |n| n % 43 == 0).await;
    check(&|f| f.statuses = vec![Status::Failure, Status::Denied], |n| matches!(n % 4, 1 | 2)).await;
    check(&|f| (f.kinds, f.key_hash) = (vec![Kind::ToolCall], word("k")), |n| n % 42 == 0).await;
    check(&|f| f.id = all[5].to_string().parse().ok(), |n| n == 5).await;
    check(&|f| f.since = Some(minute(2090)), |n| n >= 2090).await;
    check(&|f| f.until = Some(minute(3)), |n| n < 3).await;
    check(&|f| (f.since, f.until) = (Some(minute(10)), Some(minute(20))), |n| (10..20).contains(&n)).await;
    check(&|f| f.since = Some(Timestamp::MAX), |_| false).await;
}

async fn page(store: &Store, paging: Paging) -> Page {
    store.records("acme", &Filter::default(), paging, 2).await.unwrap()
}

async fn cursors_go_both_ways(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let empty = page(&store, Paging::Newest { skip: 0 }).await;
    let slow = journal.begin(&call("acme")).await.unwrap();
    let quick = [(); 3].map(|()| call("acme"));
    quick.iter().for_each(|record| journal.note(record, Status::Success, None));
    journal.note(&call("zenith"), Status::Success, None);
    journal.shipped().await.unwrap();
    let [a, b, c] = quick.map(|record| record.id());

    let newest = page(&store, Paging::Newest { skip: 0 }).await;
    assert_eq!((ids(&newest), newest.more), (vec![c, b], true));
    let oldest = page(&store, Paging::Before(newest.older.to_string().parse().unwrap())).await;
    assert_eq!((ids(&oldest), oldest.more), (vec![a], false));
    assert!(page(&store, Paging::Before(oldest.older)).await.records.is_empty());
    assert_eq!(ids(&page(&store, Paging::After(oldest.newer)).await), [b, c]);
    assert_eq!(ids(&page(&store, Paging::After(empty.newer)).await), [a, b]);
    assert_eq!(ids(&page(&store, Paging::Newest { skip: 2 }).await), [a]);
    assert!(page(&store, Paging::Newest { skip: u64::MAX }).await.records.is_empty());

    // A follower gets a call that began before the ones that it has seen.
    let slow_id = slow.id();
    slow.finish(Status::Success, None, 0.0);
    journal.shipped().await.unwrap();
    let next = page(&store, Paging::After(newest.newer)).await;
    assert_eq!(ids(&next), [slow_id]);
    assert_eq!(page(&store, Paging::After(next.newer)).await.newer, next.newer);

    // No cursor reaches the next tenant's records.
    let last: Cursor = ((1i64 << 40) - 1).to_string().parse().unwrap();
    assert!(page(&store, Paging::After(last)).await.records.is_empty());
    assert!(["-1", "1099511627776", "x"].iter().all(|text| text.parse::<Cursor>().is_err()));
}

async fn totals_are_by_day(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    for (tenant, at, spend) in
        [("acme", 1440, 4.0), ("acme", 0, 1.0), ("acme", 1439, 2.0), ("zenith", 0, 8.0)]
    {
        let record = Record::started_at(tenant, Kind::ToolCall, minute(at));
        journal.begin(&record).await.unwrap().finish(Status::Success, None, spend);
    }
    journal.shipped().await.unwrap();
    let days = store.daily_spend("acme", &Filter::default()).await.unwrap();
    let days: Vec<_> = days.iter().map(|day| format!("{} {} {}", day.date, day.calls, day.spend)).collect();
    assert_eq!(days, ["2026-01-01 2 3", "2026-01-02 1 4"]);
}
