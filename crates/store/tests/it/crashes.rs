//! What a dead process leaves behind.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use toolyard_store::{Journal, JournalOptions, Location, Status, Store};

use crate::journal::call;
use crate::site::{
    SECRET, Site, block_shipping, eventually, lifetime_spend, records, segments, unblock_shipping,
};

on_both!(
    killed_processes_leave_one_record_for_each_call,
    a_journal_that_is_shipped_again_changes_nothing,
    damage_costs_only_the_blocks_that_it_touches,
    a_living_journal_and_a_strangers_are_left_alone,
);

const VICTIM: &str = "TOOLYARD_TEST_VICTIM";

/// The child of the next test: it makes calls, and prints each id once the call would have gone out.
async fn make_calls_until_killed(setup: &str) {
    let (journals, place) = setup.split_once('\n').unwrap();
    let location = if place.starts_with('/') {
        Location::Sqlite(place.into())
    } else {
        Location::Postgres(place.into())
    };
    let store = Store::open(location, &SECRET.into()).await.unwrap();
    let options =
        JournalOptions { show_running_after: Duration::from_millis(1), ..JournalOptions::default() };
    let journal = Journal::open(journals.as_ref(), store, options).await.unwrap();
    let mut callers = tokio::task::JoinSet::new();
    for caller in 0..16 {
        let journal = journal.clone();
        callers.spawn(async move {
            loop {
                let open = journal.begin(&call("acme")).await.unwrap();
                println!("sent {}", open.id());
                // Some calls stay open across rounds of shipping.
                match caller {
                    0 => drop(journal.shipped().await),
                    _ => tokio::time::sleep(Duration::from_millis(caller)).await,
                }
                open.finish(Status::Success, None, 1.0);
            }
        });
    }
    callers.join_all().await;
}

async fn killed_processes_leave_one_record_for_each_call(site: Site) {
    if let Ok(setup) = env::var(VICTIM) {
        drop(site);
        return make_calls_until_killed(&setup).await;
    }
    let store = site.store().await;
    let place = match site.location() {
        Location::Sqlite(path) => path.display().to_string(),
        _ => site.url().to_string(),
    };
    let (mut random, mut sent) = (fastrand::Rng::with_seed(3), Vec::new());
    for _ in 0..8 {
        let mut victim = Command::new(env::current_exe().unwrap())
            .args([
                "--exact",
                "--nocapture",
                "crashes::sqlite::killed_processes_leave_one_record_for_each_call",
            ])
            .env(VICTIM, format!("{}\n{place}", site.journals().display()))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines();
        let mut ids = lines.filter_map(|line| Some(line.unwrap().split_once("sent ")?.1.to_owned()));
        sent.extend(ids.by_ref().take(random.usize(50..600)));
        victim.kill().unwrap();
        victim.wait().unwrap();
        sent.extend(ids);
    }

    let _heir = site.journal(&store).await;
    eventually("every journal is adopted", async || segments(&site).is_empty()).await;
    let stored = records(&store, "acme").await;
    let mut times: HashMap<String, usize> = HashMap::new();
    stored.iter().for_each(|record| *times.entry(record.id.to_string()).or_default() += 1);
    assert!(sent.len() >= 400);
    assert!(sent.iter().all(|id| times.get(id) == Some(&1)));
    let succeeded = stored.iter().filter(|record| record.status == Status::Success).count();
    assert!(succeeded < stored.len(), "no kill cut a call off");
    assert_eq!(lifetime_spend(&store, "acme", "k").await, succeeded as f64);
}

/// Leaves a journal of finished calls that could not be shipped, each begun in a write of its own.
async fn strand(site: &Site, store: &Store, tools: &[&str]) {
    block_shipping(site).await;
    let journal = site.journal(store).await;
    for tool in tools {
        let mut record = call("acme");
        record.tool = Some(tool);
        journal.begin(&record).await.unwrap().finish(Status::Success, None, 1.0);
    }
    assert!(journal.close().await.is_err());
    unblock_shipping(site).await;
}

async fn adopt(site: &Site, store: &Store) {
    let heir = site.journal(store).await;
    eventually("the journal is adopted", async || segments(site).is_empty()).await;
    heir.close().await.unwrap();
}

async fn a_journal_that_is_shipped_again_changes_nothing(site: Site) {
    let store = site.store().await;
    strand(&site, &store, &["add"; 600]).await;
    let copies: Vec<_> = segments(&site).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    for _ in 0..2 {
        adopt(&site, &store).await;
        assert_eq!(
            (records(&store, "acme").await.len(), lifetime_spend(&store, "acme", "k").await),
            (600, 600.0)
        );
        for (bytes, path) in &copies {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
    }
}

async fn damage_costs_only_the_blocks_that_it_touches(site: Site) {
    let store = site.store().await;
    strand(&site, &store, &["first", "flipped", "third", "torn"]).await;
    for path in segments(&site) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, b"flipped") {
            bytes[at] ^= 1;
        }
        bytes.truncate(memchr::memmem::find(&bytes, b"torn").unwrap_or(bytes.len()));
        fs::write(path, bytes).unwrap();
    }
    adopt(&site, &store).await;
    let mut tools: Vec<_> =
        records(&store, "acme").await.into_iter().map(|record| record.tool.unwrap()).collect();
    tools.sort();
    assert_eq!(tools, ["first", "third"]);
}

async fn a_living_journal_and_a_strangers_are_left_alone(site: Site) {
    let store = site.store().await;
    strand(&site, &store, &["add"]).await;
    let stranger = Store::open(Location::Memory, &SECRET.into()).await.unwrap();
    let visitor = site.journal(&stranger).await;
    visitor.shipped().await.unwrap();
    assert!(records(&stranger, "acme").await.is_empty());
    adopt(&site, &store).await;
    assert_eq!(records(&store, "acme").await.len(), 1);

    let living = site.journal_with(&store, |options| options.show_running_after = Duration::MAX).await;
    let _open = living.begin(&call("zenith")).await.unwrap();
    site.journal(&store).await.shipped().await.unwrap();
    assert!(records(&store, "zenith").await.is_empty());
    assert_eq!(segments(&site).len(), 1);
}
