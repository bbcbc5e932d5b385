//! Every call that a server saw has exactly one record, whatever happens to the gateway or its database.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::task::JoinSet;
use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, Http, Launch, Mock, Transport, Yard, eventually, json, until};

use crate::audit::records;
use crate::postgres::Database;
use crate::rest;
use crate::support::{ANN, assert_contains, launch, one_server, serve};

const ROUNDS: usize = 20;
const CALLERS: usize = 12;

/// Callers that never pause, half over REST and half over MCP. Each call has a number of its own.
struct Load {
    callers: JoinSet<()>,
    answered: Arc<AtomicUsize>,
}

impl Load {
    fn start(yard: &Yard, numbers: &Arc<AtomicUsize>) -> Load {
        let mut load = Load { callers: JoinSet::new(), answered: Arc::default() };
        for over_rest in (0..CALLERS).map(|caller| caller % 2 == 0) {
            let url = yard.url(if over_rest { "/mcp-rest/tools/call" } else { "/mcp" });
            let (numbers, answered) = (numbers.clone(), load.answered.clone());
            load.callers.spawn(async move {
                loop {
                    let mut body =
                        json!({"name": "up-echo", "arguments": {"n": numbers.fetch_add(1, Relaxed)}});
                    if over_rest {
                        body["server_id"] = "up".into();
                    } else {
                        body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": body});
                    }
                    let Ok(response) = Http::post(&url, body).key(ANN).try_open().await else { return };
                    assert_eq!(response.head.status, 200);
                    answered.fetch_add(1, Relaxed);
                }
            });
        }
        load
    }

    async fn for_calls(&self, count: usize) {
        let goal = self.answered.load(Relaxed) + count;
        until("more answers", || self.answered.load(Relaxed) >= goal).await;
    }
}

async fn killed_under_load(launch: Launch, database: Option<&Database>) {
    let mock = Mock::legacy();
    mock.echo("echo").set(|options| options.sessions = false);
    let mut yard = launch.config(one_server(mock.entry(Transport::Http))).serve().await;
    let (numbers, mut random) = (Arc::default(), fastrand::Rng::with_seed(6));
    for round in 0..ROUNDS {
        let load = Load::start(&yard, &numbers);
        load.for_calls(random.usize(1..300)).await;
        if round % 3 == 0 {
            // Some kills then find records on their way to the database, and some find them there.
            yard.get("/v1/audit?limit=1").await.expect(200);
        }
        if let Some(database) = database.filter(|_| round == ROUNDS / 2) {
            database.set_reachable(false);
            yard.get("/v1/audit").await.expect(503);
            load.for_calls(300).await;
            database.set_reachable(true);
            eventually("the database", async || (yard.get("/v1/audit").await.status == 200).then_some(()))
                .await;
            database.set_reachable(false);
            load.for_calls(100).await;
        }
        yard.signal(Signal::KILL);
        load.callers.join_all().await;
        yard.exited().await;
        database.inspect(|database| database.set_reachable(true));
        yard.start().await;
    }

    let seen = mock.requests("tools/call");
    let mut seen: Vec<_> =
        seen.iter().map(|call| call.params()["arguments"]["n"].as_u64().unwrap()).collect();
    seen.sort();
    assert!(seen.windows(2).all(|pair| pair[0] != pair[1]), "a call was sent twice");
    let mut recorded = HashMap::<_, Vec<_>>::new();
    for record in records(&yard, "key=ann").await.as_array().unwrap() {
        recorded
            .entry(record["arguments"]["n"].as_u64().unwrap())
            .or_default()
            .push(record["status"].clone());
    }
    println!("the server saw {} calls; {} have records", seen.len(), recorded.len());
    assert!(recorded.values().all(|statuses| statuses.len() == 1), "a call has two records");
    for number in &seen {
        let status = recorded.get(number).unwrap_or_else(|| panic!("call {number} has no record"));
        assert!(status[0] == "success" || status[0] == "unknown", "call {number} is {status:?}");
    }
    // A record is written first, so a kill can leave one for each caller whose call had not gone out.
    assert!(recorded.len() - seen.len() <= ROUNDS * CALLERS);
    assert!(recorded.values().any(|status| status[0] == "unknown"), "no kill cut a call off");
}

#[tokio::test]
async fn twenty_kills_under_load_lose_no_record_and_double_none() {
    killed_under_load(launch(), None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn nor_do_they_on_postgresql_with_an_outage() {
    let database = Database::create().await;
    killed_under_load(launch().database_url(&database.url), Some(&database)).await;
}

#[tokio::test]
async fn a_full_journal_refuses_calls_unless_told_to_go_on() {
    for when_full in ["refuse", "continue"] {
        let mock = Mock::legacy();
        let mut config = one_server(mock.echo("echo").entry(Transport::Http));
        config["audit"] = json!({"max_backlog_bytes": 20_000, "when_full": when_full});
        let yard = serve(config).await;
        let call = || rest::call(&yard, "up", "echo", json!({"padding": "x".repeat(4000)})).send();

        // While another program holds the database's lock, no record can leave the journal.
        let rival = rusqlite::Connection::open(yard.data_dir().join("toolyard.db")).unwrap();
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        for _ in 0..10 {
            call().await;
        }
        let (last, sent) = (call().await, mock.requests("tools/call").len());
        if when_full == "refuse" {
            assert!(last.header("retry-after").is_some());
            assert_contains(last.expect(503).body, "audit.max_backlog_bytes");
            assert_contains(
                yard.client(Door::LEGACY).await.call("up-echo", json!({})).await.failure(),
                "cannot be recorded",
            );
            assert_eq!(mock.requests("tools/call").len(), sent);
            assert_eq!(yard.get("/health/readiness").await.expect(503).json()["status"], "journal_full");
        } else {
            assert_eq!((last.status, sent), (200, 11));
            yard.get("/health/readiness").await.expect(200);
        }
        drop(rival);

        let kept = records(&yard, "status=success").await.as_array().unwrap().len();
        assert!((1..11).contains(&kept) && (kept == sent) == (when_full == "refuse"), "{kept} of {sent}");
        call().await.expect(200);
    }
}
