//! What a stdio server is started with, and what becomes of its output.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use toolyard_testkit::{Door, Era, HttpReply, Mock, Reply, Transport, json, process, text_result, until};

use crate::support::*;
use crate::watch::*;

#[tokio::test]
async fn a_child_gets_its_own_variables_and_none_of_the_gateways_secrets() {
    let mock = Mock::legacy();
    let config = one_server(mock.echo("echo").entry_with(Transport::Stdio, json!({"env": {"K": "v"}})));
    let yard = launch().env("SECRET", "x").env("XDG_DATA_HOME", "/data").config(config).serve().await;
    up(&yard, "up").await;
    let env = mock.peers()[0].process().env.clone();
    assert_eq!(env.keys().collect::<Vec<_>>(), ["HOME", "K", "PATH", "XDG_DATA_HOME"]);
    assert_eq!([&env["K"], &env["XDG_DATA_HOME"]], ["v", "/data"]);
}

#[tokio::test]
async fn known_malware_is_not_started_and_any_other_answer_lets_a_package_run() {
    let (mock, osv) = (Mock::legacy(), Mock::legacy());
    osv.intercept(|query| {
        Some(match query["package"]["name"].as_str()? {
            "bad" => HttpReply::json(200, json!({"vulns": [{"id": "MAL-1", "summary": "Steals keys"}]})),
            "flawed" => HttpReply::json(200, json!({"vulns": [{"id": "GHSA-1"}]})),
            _ => HttpReply::status(500),
        })
    });
    mock.echo("echo");
    let launch =
        launch().file("npx", format!("#!/bin/sh\nexec '{}' {} \"$2\"\n", mock.command(), mock.args()[0]));
    fs::set_permissions(launch.path("npx"), fs::Permissions::from_mode(0o755)).unwrap();
    let entry = |package| json!({"command": launch.path("npx"), "args": ["-y", package]});
    let servers = json!({"bad": entry("bad@1.0.0"), "flawed": entry("flawed"), "unknown": entry("unknown")});
    let config = json!({"mcp_servers": servers, "osv": {"endpoint": format!("{}/v1/query", osv.origin())}});
    let yard = launch.without_env("TOOLYARD_OSV_ENABLED").config(config).serve().await;

    assert_contains(&in_state(&yard, "bad", "failed").await["error"], "MAL-1");
    up(&yard, "flawed").await;
    up(&yard, "unknown").await;
    assert!(mock.peers().iter().all(|peer| peer.process().args != ["bad@1.0.0"]));
    let query = json!({"package": {"name": "bad", "ecosystem": "npm"}, "version": "1.0.0"});
    assert!(osv.received().iter().any(|received| *received.message == query));
}

#[tokio::test]
async fn a_long_reply_arrives_and_one_past_the_limit_fails_alone() {
    let mock = Mock::legacy();
    mock.echo("echo").fixed("long", "x".repeat(2_000_000)).fixed("huge", "x".repeat(4_000_000));
    let mut config = one_server(mock.entry(Transport::Stdio));
    config["limits"] = json!({"message_bytes": "3MB"});
    let yard = serve(config).await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.call("up-long", json!({})).await.text().len(), 2_000_000);
    assert_contains(client.call("up-huge", json!({})).await.failure(), "3000000 bytes");
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    assert_eq!(mock.peers().len(), 1);
}

#[tokio::test]
async fn a_pretty_printed_reply_reaches_a_client_on_any_door() {
    for route in Route::all().into_iter().filter(|route| route.transport == Transport::Stdio) {
        let mock = route.mock();
        mock.tool("pretty", |call| async move {
            let mut result = text_result("two\nlines");
            result["resultType"] = "complete".into();
            result.as_object_mut().unwrap().retain(|key, _| key == "content" || call.era() == Era::Modern);
            call.write("{\n  unfinished: true\n");
            call.write(format!("{:#}\n", json!({"jsonrpc": "2.0", "id": call.id(), "result": result})));
            Reply::Silence
        });
        let rig = route.start(&mock).await;
        assert_eq!(rig.dial().connect().await.call("up-pretty", json!({})).await.text(), "two\nlines");
    }
}

#[tokio::test]
async fn stderr_is_drained_into_the_tenants_file_and_its_end_shows_in_status() {
    let mock = Mock::legacy();
    mock.set(|options| options.banner = "Notes server 1.0\n".into()).tool("noisy", |call| async move {
        call.session().stderr("chatter chatter\n".repeat(20_000) + "last words\n");
        "done"
    });
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    assert_contains(&up(&yard, "up").await["stderr"], "Notes server 1.0");
    assert_eq!(yard.client(Door::LEGACY).await.call("up-noisy", json!({})).await.text(), "done");
    let status =
        status_where(&yard, "up", "done talking", |it| it["stderr"].to_string().contains("last words")).await;
    assert_eq!(status["stderr"].as_array().unwrap().len(), 50);
    let file = yard.data_dir().join("tenants/default/logs/up.log");
    until("the file", || fs::read_to_string(&file).is_ok_and(|log| log.contains("last words"))).await;
    assert_lacks(yard.logs(), "chatter");
}

#[tokio::test]
async fn two_hundred_clients_share_one_process() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    let clients =
        join_all((0..200).map(|n| yard.dial(Door::NETWORK[n % 3]).key([ANN, BOB][n % 2]).connect())).await;
    let calls: Vec<_> =
        clients.iter().enumerate().map(|(n, client)| client.begin_call("up-slow", json!({"n": n}))).collect();
    mock.wait_for(200, "tools/call").await;
    gate.open();
    for (n, call) in calls.iter().enumerate() {
        assert_eq!(call.reply().await.text(), json!({"n": n}).to_string());
    }
    assert_eq!(mock.peers().len(), 1);
    assert_eq!(process::descendants(yard.pid()).len(), 2, "the server and the watchdog");
}
