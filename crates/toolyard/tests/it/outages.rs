//! A database that stays away, and one that is busy removing old records.

use toolyard_testkit::{Door, Mock, Transport, eventually, json};

use crate::audit::records;
use crate::postgres::Database;
use crate::rest;
use crate::support::{ANN, assert_contains, launch, one_server};

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn calls_stop_when_the_outage_passes_its_limit_and_each_has_its_record_afterwards() {
    let (mock, database) = (Mock::legacy(), Database::create().await);
    let mut config = one_server(mock.echo("echo").entry(Transport::Http));
    let yard = launch().config(&config).database_url(&database.url).serve().await;
    let call = async || rest::call(&yard, "up", "echo", json!({})).send().await;
    let readiness = async || yard.get("/health/readiness").await;
    let client = yard.dial(Door::MODERN).key(ANN).connect().await;

    database.set_reachable(false);
    call().await.expect(200);
    assert_eq!(readiness().await.expect(200).json(), json!({"status": "healthy", "db": "disconnected"}));

    config["limits"] = json!({"database_outage": "3s"});
    yard.rewrite_config(&config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    eventually("unreadiness", async || (readiness().await.status == 503).then_some(())).await;
    assert_eq!(readiness().await.json()["status"], "outdated");
    assert_contains(call().await.expect(503).body, "limits.database_outage");
    assert_contains(client.call("up-echo", json!({})).await.failure(), "limits.database_outage");
    assert_contains(&yard.get("/v1/status").await.expect(200).json()["problems"], "calls are refused");
    yard.get("/health/liveness").await.expect(200);
    assert_eq!(mock.requests("tools/call").len(), 1);

    database.set_reachable(true);
    eventually("an admitted call", async || (call().await.status == 200).then_some(())).await;
    eventually("readiness", async || (readiness().await.status == 200).then_some(())).await;
    assert_eq!(records(&yard, "kind=tool_call&status=success").await.as_array().unwrap().len(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn removing_old_records_holds_up_no_call_record_or_edit() {
    let (mock, database) = (Mock::legacy(), Database::create().await);
    let mut config = one_server(mock.echo("echo").entry(Transport::Http));
    let mut yard = launch().config(&config).database_url(&database.url).serve().await;
    rest::call(&yard, "up", "echo", json!({})).send().await.expect(200);
    records(&yard, "").await;

    // The record is made old, and locked, so that its removal lasts as long as the test likes.
    let connect = async || {
        let (client, connection) =
            tokio_postgres::connect(&database.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    };
    let (holder, observer) = (connect().await, connect().await);
    holder
        .batch_execute(r"UPDATE toolyard.records SET id = overlay(id placing '\x00'::bytea from 1)")
        .await
        .unwrap();
    holder.batch_execute("BEGIN; SELECT FROM toolyard.records FOR UPDATE").await.unwrap();
    config["audit"] = json!({"retention": "1d"});
    yard.rewrite_config(&config);
    yard.restart().await;
    let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() \
                   AND wait_event_type = 'Lock' AND query LIKE 'DELETE FROM records%'";
    eventually("the removal", async || observer.query(waiting, &[]).await.unwrap().pop()).await;

    rest::call(&yard, "up", "echo", json!({})).send().await.expect(200);
    yard.post("/key/generate", json!({})).await.expect(200);
    let kept = async || records(&yard, "kind=tool_call").await.as_array().unwrap().len();
    assert_eq!(kept().await, 2);
    holder.batch_execute("COMMIT").await.unwrap();
    eventually("the old record's end", async || (kept().await == 1).then_some(())).await;
}
