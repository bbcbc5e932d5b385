//! A replica is killed, stopped or frozen, or the database goes away.

use toolyard_testkit::{Gate, until};

use super::*;
use crate::support::{BOB, ask_form, assert_lacks, filled_in, reason, retry};

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn after_a_kill_another_takes_over_and_nothing_runs_twice() {
    let mock = Mock::legacy();
    let _gate = mock.gated("slow");
    let mut cluster = Cluster::start(mock, Transport::Http, json!({})).await;
    cluster.route_to(&[2]);
    let (bystander, _) = cluster.run(json!({"input": Model::script(json!(["hang"]))})).await;
    cluster.route_to(&[0]);
    let (legacy, modern) =
        (cluster.dial(Door::LEGACY, ANN).connect().await, cluster.dial(Door::MODERN, BOB).connect().await);
    assert_eq!([count(&legacy).await, count(&modern).await], ["1", "1"]);
    let params = json!({"name": "up-ask", "arguments": ask_form("Well?")});
    let parked = retry(&params, &modern.request("tools/call", params.clone()).await, &filled_in("yes"));
    let (agents, _) = cluster.run(json!({"input": Model::script(json!([[["up-slow", {}]]]))})).await;
    let (external, token) = cluster.run(json!({"driver": "external", "mcp_meta": {"ticket": "T-7"}})).await;
    let direct = legacy.envelope("tools/call", json!({"name": "up-ask", "arguments": ask_form("Here?")}));
    let mut stream = legacy.post(&direct).open().await;
    let last_seen = stream.event().await.unwrap().id.unwrap();
    cluster.route_to(&[1, 2]);
    let (silent, streaming) =
        (legacy.begin_call("up-slow", json!({})), legacy.begin_call("up-ask", ask_form("Now?")));
    let question = legacy.wait_for(1, "elicitation/create").await.remove(0);
    cluster.mock.wait_for(7, "tools/call").await;

    cluster.yards[0].stop(Signal::KILL).await;
    for cut_off in [silent, streaming] {
        assert_contains(reason(&cut_off.reply().await), "may have had effects");
    }
    assert!(legacy.heard("notifications/message").is_empty());
    assert_eq!(counts(&legacy, 3).await, ["1", "2", "3"]);
    let warnings = legacy.heard("notifications/message");
    assert_eq!(warnings.len(), 1);
    assert_contains(&warnings[0]["params"]["data"], "Server `up` is on a new connection");
    assert_eq!(counts(&modern, 3).await, ["1", "2", "3"]);
    assert_contains(reason(&modern.request("tools/call", parked).await), "no longer waiting");
    let resumed = legacy.http("GET").header("last-event-id", last_seen).send().await.reply();
    assert_eq!(resumed.id(), &direct["id"]);
    assert_contains(reason(&resumed), "may have had effects");
    assert_eq!(cluster.calls(), 13);

    // An answer to the dead replica's question is not taken for the answer to a new one.
    let asking = legacy.begin_call("up-ask", ask_form("And now?"));
    let new_question = legacy.wait_for(2, "elicitation/create").await.remove(1);
    legacy.answer(&question, filled_in("stale")).await;
    legacy.answer(&new_question, filled_in("fresh")).await;
    assert_contains(asking.reply().await.text(), "fresh");

    assert_eq!(counts(&cluster.dial(Door::LEGACY, &token).connect().await, 2).await, ["1", "2"]);
    assert_eq!(cluster.mock.requests("tools/call").pop().unwrap().meta("ticket"), "T-7");
    cluster.reaches(&agents, "interrupted").await;
    cluster.yards[0].start().await;
    cluster.route_to(&[0]);
    cluster.reaches(&external, "running").await;
    cluster.reaches(&bystander, "running").await;
    assert_eq!(
        (count(&legacy).await.as_str(), cluster.calls(), cluster.model.requests().len()),
        ("4", 17, 2)
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_replica_that_stops_hands_over_while_its_calls_finish() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let mut cluster = Cluster::start(mock, Transport::Http, json!({})).await;
    cluster.route_to(&[0]);
    let (_, token) = cluster.run(json!({"driver": "external"})).await;
    let doors = [(Door::LEGACY, ANN), (Door::MODERN, BOB), (Door::LEGACY, &token)];
    let clients = join_all(doors.map(|(door, key)| cluster.dial(door, key).connect())).await;
    join_all(clients.iter().map(count)).await;
    cluster.route_to(&[1, 2]);
    let slow: Vec<_> = clients.iter().map(|client| client.begin_call("up-slow", json!({}))).collect();
    cluster.mock.wait_for(6, "tools/call").await;

    // The count starts afresh with the new owner, while the old one still has a lease and calls in flight.
    cluster.yards[0].signal(Signal::TERM);
    for client in &clients {
        eventually("a new owner", async || (count(client).await == "1").then_some(())).await;
    }
    assert_eq!(cluster.rows("replicas").await, 3);
    gate.open();
    for call in slow {
        assert_eq!(call.reply().await.text(), "{}");
    }
    assert!(cluster.yards[0].exited().await.success());
    assert_eq!(cluster.rows("replicas").await, 2);
    assert_lacks(cluster.yards[0].logs(), "cut off");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_rolling_restart_fails_no_call() {
    let mut cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    let (_, token) = cluster.run(json!({"driver": "external"})).await;
    let mut clients = Vec::new();
    for (door, key) in [(Door::LEGACY, ANN), (Door::LEGACY, BOB), (Door::MODERN, ANN), (Door::MODERN, &token)]
    {
        clients.push(cluster.dial(door, key).connect().await);
    }
    let done = Gate::new();
    let calling = join_all(clients.iter().map(async |client| {
        let mut calls = 0;
        while futures_util::FutureExt::now_or_never(done.wait()).is_none() {
            calls += 1;
            assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        }
        calls
    }));
    let restarting = async {
        for index in 0..3 {
            cluster.yards[index].signal(Signal::TERM);
            cluster.route_to(&[(index + 1) % 3, (index + 2) % 3]);
            assert!(cluster.yards[index].exited().await.success());
            cluster.yards[index].start().await;
            cluster.route_to(&[0, 1, 2]);
        }
        done.open();
    };
    let (calls, ()) = tokio::join!(calling, restarting);
    assert_eq!(calls.iter().sum::<usize>(), cluster.calls());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn an_outage_longer_than_a_lease_moves_nothing() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    let (agents, _) = cluster.run(json!({"input": Model::script(json!(["hang"]))})).await;
    let (_, token) = cluster.run(json!({"driver": "external"})).await;
    cluster.route_to(&[0]);
    let known = cluster.dial(Door::MODERN, ANN).connect().await;
    assert_eq!(count(&known).await, "1");
    cluster.route_to(&[0, 1, 2]);

    cluster.database.set_reachable(false);
    let began = std::time::Instant::now();
    let mut clients = Vec::new();
    for (door, key) in [(Door::LEGACY, ANN), (Door::LEGACY, &token), (Door::MODERN, BOB)] {
        clients.push(cluster.dial(door, key).connect().await);
        assert_eq!(counts(clients.last().unwrap(), 3).await, ["1", "2", "3"]);
    }
    assert_eq!(counts(&known, 3).await, ["2", "3", "4"]);
    until("every lease to have lapsed", || began.elapsed().as_secs() > 6).await;

    cluster.database.set_reachable(true);
    let renewed = "replicas WHERE expires > extract(epoch FROM now()) * 1000000";
    eventually("new leases", async || (cluster.rows(renewed).await == 3).then_some(())).await;
    for client in &clients {
        assert_eq!(counts(client, 3).await, ["4", "5", "6"]);
    }
    cluster.reaches(&agents, "running").await;
    cluster.yards.iter().for_each(|yard| assert_lacks(yard.logs(), "for dead"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_replica_that_alone_has_lost_the_database_keeps_what_it_has() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    let (agents, _) = cluster.run(json!({"input": Model::script(json!(["hang"]))})).await;
    assert_eq!(count(&client).await, "1");
    cluster.route_to(&[1, 2]);

    cluster.first_link.set_reachable(false);
    let long_lapsed = "replicas WHERE expires < (extract(epoch FROM now()) - 2.5) * 1000000";
    eventually("a lapsed lease that stays", async || (cluster.rows(long_lapsed).await == 1).then_some(()))
        .await;
    assert_eq!(counts(&client, 2).await, ["2", "3"]);
    cluster.reaches(&agents, "running").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_replica_without_the_database_loses_its_state_when_it_stops_serving_calls() {
    let brief = json!({"limits": {"database_outage": "10s"}});
    let adjust = |_, launch: Launch| launch.config_file("outage.json", &brief);
    let cluster = Cluster::start_with(Mock::legacy(), Transport::Http, json!({}), adjust).await;
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    assert_eq!(counts(&client, 2).await, ["1", "2"]);

    cluster.first_link.set_reachable(false);
    eventually("its lease to end", async || (cluster.rows("replicas").await == 2).then_some(())).await;
    cluster.yards[0].get("/health/readiness").await.expect(503);
    assert_contains(reason(&client.call("up-count", json!({})).await), "was not sent");
    // A listing makes a replica look for the others.
    join_all(cluster.yards[1..].iter().map(|yard| yard.get("/v1/approvals"))).await;
    cluster.route_to(&[1, 2]);
    assert_eq!(counts(&client, 2).await, ["1", "2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_replica_that_was_frozen_gives_up_what_the_others_took() {
    let cluster = Cluster::start(Mock::legacy(), Transport::Http, json!({})).await;
    cluster.route_to(&[0]);
    let client = cluster.dial(Door::LEGACY, ANN).connect().await;
    let (external, token) = cluster.run(json!({"driver": "external", "max_calls": 2})).await;
    assert_eq!(counts(&client, 3).await, ["1", "2", "3"]);

    cluster.yards[0].signal(Signal::STOP);
    cluster.route_to(&[1, 2]);
    assert_contains(reason(&client.call("up-echo", json!({})).await), "may have had effects");
    assert_eq!(count(&client).await, "1");
    let of_run = cluster.dial(Door::MODERN, &token).connect().await;
    assert_eq!(count(&of_run).await, "1");

    cluster.yards[0].signal(Signal::CONT);
    cluster.yards[0].wait_for_log("joins anew").await;
    eventually("its new lease", async || (cluster.rows("replicas").await == 3).then_some(())).await;
    cluster.route_to(&[0]);
    assert_eq!(count(&client).await, "2");
    eventually("the run's calls", async || {
        (cluster.reaches(&external, "running").await["calls"] == 1).then_some(())
    })
    .await;
    assert_eq!(count(&of_run).await, "2");
    of_run.call("up-count", json!({})).await.failure();
}
