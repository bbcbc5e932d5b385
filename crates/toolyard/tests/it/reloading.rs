//! `POST /v1/reload` and SIGHUP.

use toolyard_testkit::process::{Signal, is_running};
use toolyard_testkit::{Door, Mock, Transport, Value, eventually, json, until};

use crate::support::*;
use crate::watch::*;

#[tokio::test]
async fn only_what_changed_is_restarted() {
    let [same, filtered, changed, removed, added] = std::array::from_fn(|_| Mock::legacy());
    let entry = |mock: &Mock, settings| mock.echo("a").echo("b").entry_with(Transport::Stdio, settings);
    let servers = json!({
        "same": entry(&same, json!({})),
        "filtered": entry(&filtered, json!({})),
        "changed": entry(&changed, json!({"env": {"MODE": "${MODE}"}})),
        "removed": entry(&removed, json!({})),
    });
    let mut config = json!({"env_file": "vars.env", "mcp_servers": servers});
    let yard = launch().file("vars.env", "MODE=old").config(&config).serve().await;
    let client = yard.client(Door::LEGACY).await;
    for server in ["same", "filtered", "changed", "removed"] {
        client.call(&format!("{server}-a"), json!({})).await.text();
    }

    let servers = config["mcp_servers"].as_object_mut().unwrap();
    servers.remove("removed");
    servers.insert("added".into(), entry(&added, json!({})));
    servers["filtered"]["tools"] = json!({"include": ["a"]});
    yard.write("vars.env", "MODE=new");
    yard.rewrite_config(&config);
    let report = yard.post("/v1/reload", json!({})).await.expect(200).json();
    for (list, server) in [
        ("unchanged", "same"),
        ("updated", "filtered"),
        ("restarted", "changed"),
        ("removed", "removed"),
        ("added", "added"),
    ] {
        assert_eq!(report[list], json!([server]), "{report}");
    }
    lists(&client, &["added-a", "added-b", "changed-a", "changed-b", "filtered-a", "same-a", "same-b"]).await;
    ended(&[pids(&changed)[0], pids(&removed)[0]]).await;
    assert_eq!(changed.peers()[1].process().env["MODE"], "new");
    let kept = [pids(&same), pids(&filtered)].concat();
    assert!(kept.len() == 2 && kept.iter().all(|pid| is_running(*pid)));

    let report = yard.post("/v1/reload?force=True", json!({})).await.expect(200).json();
    assert_eq!(report["restarted"].as_array().unwrap().len(), 4);
    ended(&kept).await;
    assert_eq!(client.call("same-a", json!({})).await.text(), "{}");
}

#[tokio::test]
async fn a_call_in_flight_finishes_on_a_server_that_is_replaced_or_removed() {
    for route in Route::networked() {
        let mock = route.mock();
        let gate = mock.echo("echo").gated("slow");
        let yard = serve_one(mock.entry(route.transport)).await;
        let client = yard.client(route.door).await;
        let _listen = client.watch(&[]).await;
        let first = client.begin_call("up-slow", json!({"n": 1}));
        mock.wait_for(1, "tools/call").await;

        yard.post("/v1/reload", json!({"force": true})).await.expect(200);
        let second = client.begin_call("up-slow", json!({"n": 2}));
        mock.wait_for(2, "tools/call").await;
        yard.rewrite_config(json!({"mcp_servers": {}}));
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(client.call("up-echo", json!({})).await.code(), -32602);

        gate.open();
        assert_eq!([first.reply().await.text(), second.reply().await.text()], [r#"{"n":1}"#, r#"{"n":2}"#]);
        until("the end of its processes and sessions", || mock.open_peers().is_empty()).await;
    }
}

#[tokio::test]
async fn sighup_reloads_and_open_sessions_hear_of_it() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.echo("echo").entry(Transport::Stdio));
    let yard = serve(config.clone()).await;
    let mut clients = Vec::new();
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        let listen = client.watch(&[]).await;
        lists(&client, &["up-echo"]).await;
        clients.push((client, listen));
    }
    config["mcp_servers"]["new"] = mock.entry(Transport::Http);
    yard.rewrite_config(config);
    yard.signal(Signal::HUP);
    for (client, _) in &clients {
        client.wait_for(1, "notifications/tools/list_changed").await;
        lists(client, &["new-echo", "up-echo"]).await;
    }
}

#[tokio::test]
async fn a_subscription_follows_its_server_through_a_restart() {
    for route in Route::four(Transport::Stdio) {
        let mock = route.mock();
        let yard = serve_one(mock.resource("note://a", "text").entry(Transport::Stdio)).await;
        let client = yard.client(route.door).await;
        let _listen = client.watch(&["note://a"]).await;
        let old = pids(&mock);
        yard.post("/v1/reload", json!({"force": true})).await.expect(200);
        until("the old process to close", || {
            mock.peers().iter().filter(|peer| !peer.is_open()).count() == old.len()
        })
        .await;
        eventually("an update", async || {
            mock.announce_update("note://a").await;
            client.heard("notifications/resources/updated").pop()
        })
        .await;
    }
}

#[tokio::test]
async fn a_broken_file_changes_nothing_and_is_explained() {
    let mock = Mock::legacy();
    let config = one_server(mock.echo("echo").entry(Transport::Stdio));
    let yard = serve(config.clone()).await;
    let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
    let problems = async || yard.get("/v1/status").await.json()["problems"].clone();
    yard.http("POST", "/v1/reload").key(ANN).send().await.expect(403);

    yard.rewrite_config("mcp_servers:\n  up: [unclosed\n");
    yard.signal(Signal::HUP);
    yard.wait_for_log("the running one stays").await;
    assert_contains(yard.post("/v1/reload", json!({})).await.expect(400).body, "toolyard.yaml:");
    assert_contains(problems().await, "toolyard.yaml:");
    std::fs::remove_file(yard.path("toolyard.yaml")).unwrap();
    assert_contains(yard.post("/v1/reload", json!({})).await.expect(400).body, "toolyard.yaml");
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");

    yard.rewrite_config(config);
    assert_eq!(yard.post("/v1/reload", json!({})).await.expect(200).json()["unchanged"], json!(["up"]));
    assert_eq!((problems().await, mock.peers().len()), (Value::Array(Vec::new()), 1));
}

#[tokio::test]
async fn a_typo_in_a_harmless_setting_keeps_the_server_and_its_new_rules_hold() {
    for transport in [Transport::Stdio, Transport::Http] {
        let mock = Mock::legacy();
        let entry = |settings| one_server(mock.entry_with(transport, settings));
        mock.echo("a").echo("b");
        let yard = serve(entry(json!({}))).await;
        let client = yard.client(Door::LEGACY).await;
        client.call("up-a", json!({})).await.text();
        let problems = async || yard.get("/v1/status").await.json()["problems"].clone();

        yard.rewrite_config(entry(json!({"timeout": "abc", "tools": {"exclude": ["b"]}})));
        for _ in 0..2 {
            let report = yard.post("/v1/reload", json!({})).await.expect(200).json();
            assert_eq!([&report["kept"], &report["restarted"]], [&json!(["up"]), &json!([])], "{report}");
            assert_contains(&report["problems"], "up.timeout");
        }
        assert_contains(problems().await, "up.timeout");
        assert_eq!(client.tool_names().await, ["up-a"]);
        client.call("up-a", json!({})).await.text();
        let calls = mock.requests("tools/call");
        assert_eq!(calls[0].peer, calls[1].peer);

        yard.rewrite_config(entry(json!({})));
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(problems().await, json!([]));
    }
}

#[tokio::test]
async fn a_fault_in_a_restriction_or_a_lost_credential_stops_the_server() {
    let env = json!({"TOKEN": "the-first-token"});
    for settings in [
        json!({"env": env, "timeout": "abc", "tools": {"exclud": ["a"]}}),
        json!({"env": {"TOKEN": "${NOT_SET_ANYWHERE}"}}),
        json!({"timeout": "abc"}),
    ] {
        let mock = Mock::legacy();
        let yard = serve_one(mock.echo("a").entry_with(Transport::Stdio, json!({"env": env}))).await;
        up(&yard, "up").await;
        yard.rewrite_config(one_server(mock.entry_with(Transport::Stdio, settings)));
        let report = yard.post("/v1/reload", json!({})).await.expect(200).json();
        assert_eq!([&report["failed"], &report["restarted"]], [&json!(["up"]), &json!([])], "{report}");
        in_state(&yard, "up", "failed").await;
        ended(&pids(&mock)).await;
    }
}

#[tokio::test]
async fn an_idle_process_is_gone_before_its_replacement_starts() {
    let mock = Mock::legacy();
    mock.set(|options| options.lingers = true).echo("echo");
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    up(&yard, "up").await;
    let old = pids(&mock)[0];
    for _ in 0..2 {
        yard.post("/v1/reload", json!({"force": true})).await.expect(200);
    }
    mock.wait_for(2, "initialize").await;
    assert!(!is_running(old));
}
