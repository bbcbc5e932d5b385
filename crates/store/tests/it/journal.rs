//! Recording calls in a process that stays alive.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use toolyard_store::{Batch, Full, Kind, Payer, Period, Record, SpendMark, Status};

use crate::site::{
    Site, block_shipping, eventually, files, json, lifetime_spend, records, segments, unblock_shipping,
};

on_both!(
    every_field_of_a_record_is_stored,
    concurrent_calls_on_two_journals_are_each_counted_once,
    a_running_call_shows_up_and_gets_its_outcome_later,
    closing_ships_everything_and_leaves_no_files,
    odd_text_and_amounts_do_not_stop_the_shipper,
    a_full_backlog_refuses_calls_until_it_drains,
    a_deleted_tenant_takes_its_journaled_records_along,
    retention_removes_old_records_but_not_their_spend,
    a_budget_period_starts_afresh,
    calls_add_to_a_total_that_was_set,
    a_backlog_of_many_segments_drains_in_order,
);

pub(crate) fn call(tenant: &str) -> Record<'_> {
    let mut record = Record::new(tenant, Kind::ToolCall);
    record.key_hash = Some("k");
    record
}

async fn every_field_of_a_record_is_stored(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let values =
        [r#"["t"]"#, r#"{"m":1}"#, r#"{"c":2}"#, r#"{"z":1.10, "a":123456789012345678901234567890}"#];
    let [tags, metadata, cost_info, arguments] = values.map(json);
    let words: Vec<String> = (0..15).map(|index| format!("é{index}")).collect();
    let mut r = Record::new("acme", Kind::Prompt);
    [
        r.key_hash,
        r.key_alias,
        r.user,
        r.team,
        r.organization,
        r.end_user,
        r.server_id,
        r.server_name,
        r.tool,
        r.name,
        r.door,
        r.address,
        r.session,
        r.run,
        r.origin,
    ] = std::array::from_fn(|index| Some(words[index].as_str()));
    [r.tags, r.metadata, r.cost_info, r.arguments] = [&tags, &metadata, &cost_info, &arguments].map(Some);
    journal.begin(&r).await.unwrap().finish(Status::Failure, Some("it broke"), 0.25);
    journal.shipped().await.unwrap();

    let [s] = records(&store, "acme").await.try_into().unwrap();
    assert_eq!((s.id, s.kind, s.status, s.spend), (r.id(), Kind::Prompt, Status::Failure, 0.25));
    assert_eq!(s.error.as_deref(), Some("it broke"));
    assert!(s.started <= s.ended.unwrap() && s.ended.unwrap() <= Timestamp::now());
    assert_eq!(s.id.to_string().parse::<uuid::Uuid>().unwrap().get_version_num(), 7);
    let stored = [
        s.key_hash,
        s.key_alias,
        s.user,
        s.team,
        s.organization,
        s.end_user,
        s.server_id,
        s.server_name,
        s.tool,
        s.name,
        s.door,
        s.address,
        s.session,
        s.run,
        s.origin,
    ];
    assert_eq!(stored.map(Option::unwrap), words[..]);
    assert_eq!(
        [s.tags, s.metadata, s.cost_info, s.arguments].map(|value| value.unwrap().to_string()),
        values
    );
    for (&payer, id) in Payer::ALL.iter().zip(["é0", "é2", "é3", "é4", "é5"]) {
        assert_eq!(store.spend("acme", payer, id).await.unwrap()[0].amount, 0.25, "{payer:?}");
        assert!(store.spend("zenith", payer, id).await.unwrap().is_empty());
    }
}

async fn concurrent_calls_on_two_journals_are_each_counted_once(site: Site) {
    let stores = [site.store().await, site.store().await];
    let journals = [site.journal(&stores[0]).await, site.journal(&stores[1]).await];
    let mut callers = tokio::task::JoinSet::new();
    for caller in 0..40 {
        let journal = journals[caller % 2].clone();
        callers.spawn(async move {
            for step in 0..100 {
                let open = journal.begin(&call(["acme", "zenith"][(caller / 2 + step) % 2])).await.unwrap();
                if step % 50 == caller {
                    journal.shipped().await.unwrap();
                }
                tokio::task::yield_now().await;
                open.finish(Status::Success, None, 1.0);
            }
        });
    }
    callers.join_all().await;
    for journal in &journals {
        journal.shipped().await.unwrap();
        assert_eq!(journal.status().backlog_bytes, 0);
    }
    for tenant in ["acme", "zenith"] {
        let stored = records(&stores[0], tenant).await;
        assert_eq!(stored.len(), 2000);
        assert!(stored.iter().all(|record| record.status == Status::Success && record.tenant == tenant));
        assert_eq!(lifetime_spend(&stores[1], tenant, "k").await, 2000.0);
    }
    assert!(segments(&site).is_empty());
}

async fn a_running_call_shows_up_and_gets_its_outcome_later(site: Site) {
    let store = site.store().await;
    let journal =
        site.journal_with(&store, |options| options.show_running_after = Duration::from_millis(1)).await;
    let open = journal.begin(&call("acme")).await.unwrap();
    eventually("the running call is stored", async || !records(&store, "acme").await.is_empty()).await;
    let [running] = records(&store, "acme").await.try_into().unwrap();
    assert_eq!((running.status, running.ended), (Status::Unknown, None));

    open.finish(Status::Success, None, 2.0);
    journal.shipped().await.unwrap();
    let [ended] = records(&store, "acme").await.try_into().unwrap();
    assert_eq!((ended.id, ended.status, ended.spend), (running.id, Status::Success, 2.0));
    assert_eq!(lifetime_spend(&store, "acme", "k").await, 2.0);
}

async fn closing_ships_everything_and_leaves_no_files(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    drop(journal.begin(&call("acme")).await.unwrap());
    journal.note(&call("acme"), Status::Denied, Some("not allowed"));
    let _still_open = journal.begin(&call("acme")).await.unwrap();
    journal.close().await.unwrap();

    let statuses: Vec<_> = records(&store, "acme").await.iter().map(|record| record.status).collect();
    assert_eq!(statuses, [Status::Cancelled, Status::Denied, Status::Unknown]);
    assert_eq!(files(&site.journals()), [site.journals().join("lock")]);
    assert!(matches!(journal.begin(&call("acme")).await, Err(Full::Closed)));
    journal.close().await.unwrap();
    journal.shipped().await.unwrap();
}

async fn odd_text_and_amounts_do_not_stop_the_shipper(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let mut random = fastrand::Rng::with_seed(2);
    let long: String = (0..20_000).map(|_| random.char('\u{800}'..'\u{d000}')).collect();
    let arguments = json(r#"{"nul":"\u0000","lone":"\ud800","huge":1e999999}"#);
    for spend in [f64::NAN, f64::INFINITY, -1.0, f64::MAX, f64::MIN_POSITIVE] {
        let mut record = call("acme");
        (record.tool, record.end_user, record.arguments) =
            (Some("a\0b"), Some(long.as_str()), Some(&arguments));
        record.set_budget_period(Payer::Key, u64::MAX);
        journal.begin(&record).await.unwrap().finish(Status::Success, Some(&format!("\0{long}")), spend);
        // The same record a second time is ignored.
        journal.note(&record, Status::Denied, None);
        journal.shipped().await.unwrap();
    }
    let stored = records(&store, "acme").await;
    assert_eq!(stored.len(), 5);
    assert_eq!(stored[0].tool.as_deref(), Some("a?b"));
    assert_eq!(stored[0].arguments.as_ref().unwrap().get(), arguments.text());
    assert!(store.spend("acme", Payer::EndUser, &long).await.unwrap()[0].amount.is_finite());
}

async fn a_full_backlog_refuses_calls_until_it_drains(site: Site) {
    let store = site.store().await;
    block_shipping(&site).await;
    let strict = site.journal_with(&store, |options| options.max_backlog_bytes = 2000).await;
    let lenient = site
        .journal_with(&store, |options| (options.max_backlog_bytes, options.continue_when_full) = (1, true))
        .await;
    let mut admitted = 0;
    while let Ok(open) = strict.begin(&call("acme")).await {
        open.finish(Status::Success, None, 0.0);
        lenient.begin(&call("zenith")).await.unwrap().finish(Status::Success, None, 0.0);
        admitted += 1;
        assert!(admitted < 100, "the cap does not hold");
    }
    assert!(strict.shipped().await.is_err());
    assert!(matches!(strict.status().full, Some(Full::Backlog)) && strict.status().error.is_some());
    assert_eq!(lenient.status().dropped, admitted - 1);

    unblock_shipping(&site).await;
    strict.shipped().await.unwrap();
    assert_eq!(records(&store, "acme").await.len() as u64, admitted);
    assert!(strict.begin(&call("acme")).await.is_ok());
}

#[tokio::test]
async fn an_outcome_reaches_the_file_while_the_shipper_is_stuck() {
    let site = Site::sqlite();
    let store = site.store().await;
    block_shipping(&site).await;
    let journal = site.journal(&store).await;
    journal.note(&call("acme"), Status::Success, None);
    assert!(journal.shipped().await.is_err());

    let on_disk = |text: &[u8]| {
        segments(&site).iter().any(|path| memchr::memmem::find(&std::fs::read(path).unwrap(), text).is_some())
    };
    let open = journal.begin(&call("zenith")).await.unwrap();
    assert!(on_disk(b"zenith"));
    open.finish(Status::Failure, Some("it broke"), 0.0);
    eventually("the outcome is written", async || on_disk(b"it broke")).await;
}

#[tokio::test]
async fn an_unwritable_journal_refuses_calls_and_loses_no_outcome() {
    let site = Site::sqlite();
    let store = site.store().await;
    let journal = site.journal_with(&store, |options| options.show_running_after = Duration::ZERO).await;
    let earlier = journal.begin(&call("acme")).await.unwrap();
    journal.shipped().await.unwrap();

    let aside = site.folder().join("aside");
    std::fs::rename(site.journals(), &aside).unwrap();
    assert!(matches!(journal.begin(&call("acme")).await, Err(Full::Disk(_))));
    assert!(matches!(journal.begin(&call("acme")).await, Err(Full::Disk(_))));
    earlier.finish(Status::Success, None, 0.0);

    std::fs::rename(aside, site.journals()).unwrap();
    journal.shipped().await.unwrap();
    let statuses: Vec<_> = records(&store, "acme").await.iter().map(|record| record.status).collect();
    assert_eq!(statuses, [Status::Success, Status::Denied]);
    assert!(journal.begin(&call("acme")).await.is_ok());
}

async fn a_deleted_tenant_takes_its_journaled_records_along(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    for tenant in ["acme", "zenith"] {
        journal.begin(&call(tenant)).await.unwrap().finish(Status::Success, None, 1.0);
    }
    journal.shipped().await.unwrap();
    let in_flight = journal.begin(&call("acme")).await.unwrap();
    site.store().await.write(Batch::new().delete_tenant("acme")).await.unwrap();
    in_flight.finish(Status::Success, None, 1.0);
    journal.shipped().await.unwrap();
    assert_eq!(site.sql("SELECT tenant FROM toolyard.records").await, ["zenith"]);
    assert_eq!(site.sql("SELECT tenant FROM toolyard.spend").await, ["zenith"]);

    // A new tenant of that name starts clean.
    journal.begin(&call("acme")).await.unwrap().finish(Status::Success, None, 4.0);
    journal.shipped().await.unwrap();
    assert_eq!((records(&store, "acme").await.len(), lifetime_spend(&store, "acme", "k").await), (1, 4.0));
}

async fn retention_removes_old_records_but_not_their_spend(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    for hours in std::iter::repeat_n(3, 2500).chain([1]) {
        let mut record =
            Record::started_at("acme", Kind::ToolCall, Timestamp::now() - SignedDuration::from_hours(hours));
        record.key_hash = Some("k");
        journal.begin(&record).await.unwrap().finish(Status::Success, None, 1.0);
    }
    journal.close().await.unwrap();

    let _tidying =
        site.journal_with(&store, |options| options.retention = Some(Duration::from_secs(7200))).await;
    eventually("only the recent record is left", async || records(&store, "acme").await.len() == 1).await;
    assert_eq!(lifetime_spend(&store, "acme", "k").await, 2501.0);
}

async fn a_budget_period_starts_afresh(site: Site) {
    const CENTURY: u64 = 100 * 365 * 86_400;
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let spend = async |amount| {
        let mut record = call("acme");
        record.team = Some("t");
        record.set_budget_period(Payer::Key, 1);
        record.set_budget_period(Payer::Team, CENTURY);
        journal.begin(&record).await.unwrap().finish(Status::Success, None, amount);
        journal.shipped().await.unwrap();
    };
    spend(1.0).await;
    let first = store.spend("acme", Payer::Key, "k").await.unwrap()[1].period.unwrap();
    let (_, mark) = store.all_spend(SpendMark::default()).await.unwrap();
    eventually("the period is over", async || Timestamp::now() >= first.end()).await;
    spend(2.0).await;

    let (mut totals, _) = site.store().await.all_spend(mark).await.unwrap();
    totals.sort_by_key(|total| (total.payer, total.period));
    let amounts: Vec<_> = totals.iter().map(|total| (total.id.as_str(), total.amount)).collect();
    assert_eq!(amounts, [("k", 3.0), ("k", 2.0), ("t", 3.0), ("t", 3.0)]);
    assert_eq!(totals[3].period, Some(Period::containing(Timestamp::now(), CENTURY)));

    site.sql("UPDATE toolyard.spend SET updated = 1").await;
    assert!(store.all_spend(mark).await.unwrap().0.is_empty());
}

async fn calls_add_to_a_total_that_was_set(site: Site) {
    let store = site.store().await;
    let journal = site.journal(&store).await;
    let period = Period::containing(Timestamp::now(), u64::MAX);
    let set = |period, amount| Batch::new().set_spend("acme", Payer::Key, "k", period, amount);
    for batch in [set(None, 99.0), set(None, 7.0), set(Some(period), 3.0)] {
        store.write(batch).await.unwrap();
    }
    let mut record = call("acme");
    record.set_budget_period(Payer::Key, period.seconds());
    journal.begin(&record).await.unwrap().finish(Status::Success, None, 1.0);
    journal.shipped().await.unwrap();
    let totals = store.spend("acme", Payer::Key, "k").await.unwrap();
    let totals: Vec<_> = totals.iter().map(|total| (total.period, total.amount)).collect();
    assert_eq!(totals, [(None, 8.0), (Some(period), 4.0)]);
}

async fn a_backlog_of_many_segments_drains_in_order(site: Site) {
    let store = site.store().await;
    block_shipping(&site).await;
    let journal = site.journal(&store).await;
    let arguments = json(&format!(r#""{}""#, "x".repeat(100_000)));
    let spanning = journal.begin(&call("acme")).await.unwrap();
    let mut ids = Vec::new();
    for _ in 0..130 {
        let mut record = call("acme");
        record.arguments = Some(&arguments);
        journal.begin(&record).await.unwrap().finish(Status::Success, None, 1.0);
        ids.push(record.id());
    }
    let last = spanning.id();
    spanning.finish(Status::Success, None, 1.0);
    assert!(segments(&site).len() >= 3 && journal.status().backlog_bytes > 13_000_000);

    unblock_shipping(&site).await;
    journal.shipped().await.unwrap();
    let stored: Vec<_> = records(&store, "acme").await.iter().map(|record| record.id).collect();
    assert_eq!(stored.iter().filter(|id| **id != last).collect::<Vec<_>>(), ids.iter().collect::<Vec<_>>());
    assert_eq!((stored.len(), lifetime_spend(&store, "acme", "k").await), (131, 131.0));
    assert!(segments(&site).is_empty());
}
