//! What an operator does at one replica holds for all of them, and for no other installation.

use super::*;
use crate::console::Browser;

const COUNT: &[(&str, &str)] = &[("server", "up"), ("name", "count"), ("json", "{}")];

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn the_console_reaches_a_private_connection_and_a_run_from_any_replica() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Stdio, json!({"isolation": "per_key"})).await;
    let browser = Browser::sign_in(&cluster.yards[0], MASTER_KEY).await;
    for yard in &cluster.yards {
        assert_contains(browser.at(yard).post("tool-call", COUNT).await.expect(200).body, "success");
    }
    let peers: Vec<_> = cluster.mock.requests("tools/call").iter().map(|call| call.peer).collect();
    assert_eq!(peers, [peers[0]; 3]);

    cluster.route_to(&[0]);
    let (run, _) = cluster.run(json!({"input": Model::script(json!(["hang"]))})).await;
    let id = run.trim_start_matches("/v1/runs/");
    assert_contains(browser.at(&cluster.yards[1]).read(&format!("run?id={id}")).await, "running");
    browser.at(&cluster.yards[2]).post("run-stop", &[("id", id)]).await.expect(303);
    cluster.reaches(&run, "cancelled").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_reconnect_restarts_the_server_in_every_replica() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Stdio, json!({})).await;
    let client = cluster.dial(Door::MODERN, ANN).connect().await;
    assert_eq!(counts(&client, 3).await, ["1", "1", "1"]);
    cluster.yards[1].post("/v1/mcp/server/up/reconnect", json!({})).await.expect(200);
    cluster.mock.wait_for(6, "initialize").await;
    assert_eq!(counts(&client, 3).await, ["1", "1", "1"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_gateway_on_a_copy_of_the_database_leaves_the_originals_replicas_alone() {
    let mock = Mock::legacy();
    let config = patient(one_server(mock.echo("echo").entry_with(Transport::Http, json!({}))));
    let original = Database::create().await;
    let mut first = launch().config(&config).database_url(&original.url).serve().await;
    first.stop(Signal::TERM).await;
    let copy = original.copy().await;
    first.start().await;
    let _session = first.dial(Door::LEGACY).key(ANN).connect().await;
    // As a snapshot that was taken while it ran has it.
    let lease =
        original.client().await.query_one("SELECT id, url FROM toolyard.replicas", &[]).await.unwrap();
    let (id, url): (String, String) = (lease.get(0), lease.get(1));
    let insert = "INSERT INTO toolyard.replicas VALUES ($1, $2, 0, 0)";
    copy.client().await.execute(insert, &[&id, &url]).await.unwrap();

    let second = launch().config(&config).database_url(&copy.url).serve().await;
    let is_alone = async || second.get("/v1/status").await.json()["limits"]["replicas"] == 1;
    eventually("the copy to be alone", async || is_alone().await.then_some(())).await;
    assert_eq!(second.get("/v1/mcp/sessions").await.json()["total_sessions"], 0);
    assert_eq!(first.get("/v1/mcp/sessions").await.json()["total_sessions"], 1);
}
