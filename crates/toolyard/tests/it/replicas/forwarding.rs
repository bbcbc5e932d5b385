//! Whatever is alive in one replica can be used through any other.

use toolyard_testkit::List;

use super::*;
use crate::support::{BOB, ERAS, ask_form, filled_in, reason, retry};

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_session_keeps_its_upstream_state_streams_answers_and_cancellations() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    let _gate = cluster.mock.gated("slow");
    cluster.mock.announce(List::Tools).await;
    for (round, door) in [Door::LEGACY, Door::SSE].into_iter().enumerate() {
        let client = cluster.dial(door, ANN).answering(|_, _| filled_in("yes")).connect().await;
        assert_eq!(counts(&client, 4).await, ["1", "2", "3", "4"]);
        assert_contains(client.call("up-ask", ask_form("Well?")).await.text(), "yes");
        let arguments = r#"{"b":1.10,"a":123456789012345678901234567890}"#;
        for _ in 0..3 {
            assert_eq!(client.call_raw("up-echo", arguments).await.text(), arguments);
        }

        let before = cluster.calls();
        let slow = client.begin_call("up-slow", json!({}));
        cluster.mock.wait_for(before + 1, "tools/call").await;
        slow.cancel().await;
        cluster.mock.wait_for_cancelled(round + 1, "tools/call").await;

        client.watch(&[]).await;
        cluster.mock.echo(&format!("new{round}"));
        eventually("the change to be heard", async || {
            cluster.mock.announce(List::Tools).await;
            client.heard(&List::Tools.changed()).pop()
        })
        .await;
    }
    assert_eq!(cluster.rows("holdings").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_session_is_its_keys_alone_and_is_listed_and_ended_from_anywhere() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    let (first, second) =
        (cluster.dial(Door::LEGACY, ANN).connect().await, cluster.dial(Door::LEGACY, ANN).connect().await);
    let ping = |client: &Client| client.post(client.envelope("ping", json!({})));
    for yard in &cluster.yards {
        ping(&first).key(BOB).send().await.expect(403);
        assert_eq!(yard.get("/v1/mcp/sessions").await.json()["total_sessions"], 2);
    }
    cluster.route_to(&[1]);
    first.http("DELETE").send().await.expect(200);
    let id = cluster.yards[0].get("/v1/mcp/sessions").await.json()["sessions"][0]["session_id"].clone();
    let end = format!("/v1/mcp/sessions?session_id={}", id.as_str().unwrap());
    assert_eq!(cluster.yards[0].http("DELETE", &end).send().await.json()["terminated_sessions"], 1);
    cluster.route_to(&[0, 1, 2]);
    eventually("the end", async || (ping(&second).send().await.status == 404).then_some(())).await;
    for client in [&first, &first, &first, &second, &second, &second] {
        ping(client).send().await.expect(404);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_key_has_one_private_process_through_every_door_and_session() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Stdio, json!({"isolation": "per_key"})).await;
    let mut seen = Vec::new();
    for door in [Door::LEGACY, Door::LEGACY, Door::MODERN, Door::SSE] {
        seen.extend(counts(&cluster.dial(door, ANN).connect().await, 2).await);
    }
    for yard in &cluster.yards {
        let call =
            yard.http("POST", "/mcp-rest/tools/call").json(json!({"server_id": "up", "name": "count"}));
        seen.push(call.key(ANN).send().await.json()["content"][0]["text"].as_str().unwrap().to_owned());
        yard.http("GET", "/mcp-rest/tools/list").key(ANN).send().await.expect(200);
    }
    assert_eq!(seen, (1..=11).map(|count| count.to_string()).collect::<Vec<_>>());
    assert_eq!(cluster.mock.peers().len(), 1);
    assert_eq!(count(&cluster.dial(Door::MODERN, BOB).connect().await).await, "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_server_is_found_to_keep_sessions_before_a_first_call_goes_astray() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({"lazy": true})).await;
    let client = cluster.dial(Door::MODERN, ANN).open().await;
    assert_eq!(counts(&client, 5).await, ["1", "2", "3", "4", "5"]);
    assert_eq!(cluster.rows("holdings").await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_call_that_needs_no_live_state_is_served_where_it_lands() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Stdio, json!({})).await;
    let client = cluster.dial(Door::MODERN, ANN).connect().await;
    assert_eq!(counts(&client, 6).await, ["1", "1", "1", "2", "2", "2"]);
    assert_eq!(cluster.rows("holdings").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_retry_finds_its_call_once_and_a_disconnect_cancels() {
    for era in ERAS {
        let mock = Mock::of(era);
        let _gate = mock.gated("slow");
        let cluster = Cluster::start(mock, Transport::Stdio, json!({})).await;
        let client = cluster.dial(Door::MODERN, ANN).connect().await;
        let params = json!({"name": "up-ask", "arguments": ask_form("Well?")});
        let again = retry(&params, &client.request("tools/call", params.clone()).await, &filled_in("yes"));
        assert_contains(client.request("tools/call", again.clone()).await.text(), "yes");
        let peers: Vec<_> = cluster.mock.requests("tools/call").iter().map(|call| call.peer).collect();
        assert!(peers.iter().all(|peer| *peer == peers[0]), "{peers:?}");
        if era == toolyard_testkit::Era::Legacy {
            assert_contains(reason(&client.request("tools/call", again).await), "used already");
            assert_eq!(cluster.calls(), 1);
        }
    }

    let mock = Mock::legacy();
    let _gate = mock.gated("slow");
    let cluster = Cluster::start(mock, Transport::Stdio, json!({"isolation": "per_key"})).await;
    let client = cluster.dial(Door::MODERN, ANN).connect().await;
    for round in 1..=3 {
        let slow = client.begin_call("up-slow", json!({}));
        cluster.mock.wait_for(round, "tools/call").await;
        slow.disconnect();
        cluster.mock.wait_for_cancelled(round, "tools/call").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn an_approval_is_listed_and_answered_on_any_replica() {
    let cluster =
        Cluster::start(Mock::modern(), Transport::Http, json!({"require_approval": ["echo"]})).await;
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::MODERN, ANN).connect().await;
    for (choice, calls) in [("deny", 0), ("once", 1), ("always", 2)] {
        let (reply, ()) = tokio::join!(client.call_raw("up-echo", r#"{"n":1.10}"#), async {
            let list = async || Some(cluster.yards[1].get("/v1/approvals").await);
            let listed =
                eventually("a waiting call", async || list().await.filter(|it| it.body.contains("echo")))
                    .await;
            assert_contains(&listed.body, r#"{"n":1.10}"#);
            let path = format!("/v1/approvals/{}", listed.json()["data"][0]["id"].as_str().unwrap());
            let answer = || cluster.yards[2].http("POST", &path).json(json!({"choice": choice}));
            answer().key(ANN).send().await.expect(403);
            answer().send().await.expect(200);
            answer().send().await.expect(404);
        });
        assert_eq!((reply["result"]["isError"] == true, cluster.calls()), (choice == "deny", calls));
    }
    assert_eq!(cluster.yards[2].get("/v1/approvals/always").await.json()["data"][0]["tool"], "echo");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_run_is_followed_steered_used_and_stopped_through_any_replica() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let cluster = Cluster::start(mock, Transport::Stdio, json!({})).await;
    cluster.route_to(&[0]);
    let (agents, _) = cluster.run(json!({"input": Model::script(json!([[["up-slow", {}]], "hang"]))})).await;
    let (external, token) = cluster.run(json!({"driver": "external", "max_calls": 3})).await;
    cluster.route_to(&[1, 2]);

    let events = cluster.http("GET", &format!("{agents}/events"), ANN).open().await;
    cluster.mock.wait_for(1, "tools/call").await;
    let post = |path: String, key| cluster.http("POST", &path, key).json(json!({"text": "be brief"})).send();
    post(format!("{agents}/stop"), BOB).await.expect(404);
    post(format!("{agents}/steer"), ANN).await.expect(200);
    gate.open();
    toolyard_testkit::until("the next turn", || cluster.model.requests().len() == 2).await;
    assert_contains(cluster.model.requests()[1].raw(), "be brief");
    post(format!("{agents}/stop"), ANN).await.expect(200);
    let told = events.finish().await.body;
    ["tool.started", "run.steered", "run.cancelled", "stream closed"]
        .iter()
        .for_each(|it| assert_contains(&told, it));

    for door in Door::NETWORK {
        assert_eq!(cluster.dial(door, &token).connect().await.call("up-echo", json!({})).await.text(), "{}");
    }
    cluster.dial(Door::MODERN, &token).connect().await.call("up-echo", json!({})).await.failure();
    assert_eq!(
        (cluster.reaches(&external, "running").await["calls"].clone(), cluster.calls()),
        (json!(3), 4)
    );
    post(format!("{external}/stop"), ANN).await.expect(200);
    for yard in &cluster.yards {
        yard.http("GET", &external).key(&token).send().await.expect(401);
    }
}
