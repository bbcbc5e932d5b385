//! Credentials stay where they belong, even when a server repeats them.

use std::path::Path;

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Call, Door, HttpReply, MASTER_KEY, Mock, Reply, Transport, eventually, json};

use crate::rest;
use crate::support::{
    ANN, BOB, ERAS, assert_contains, assert_lacks, launch, serve_one, transcript, two_keys,
};

/// None looks like a token, so only knowing them can hide them.
const STORED: &str = "plum4stored4orchard";
const IN_HEADER: &str = "plum4header4orchard";
const IN_URL: &str = "plum4query4orchard";
const IN_ENV: &str = "plum4variable4orchard";
const CALLERS: &str = "plum4caller4orchard";
/// Only the name of its member can hide this one.
const NEVER_GIVEN: &str = "plum4unknown4orchard";

/// Everything secret that the server was given.
fn blurt(call: &Call) -> String {
    let known = match call.transport {
        Transport::Stdio => IN_ENV.to_owned(),
        _ => format!("{} {:?}", call.path, call.headers),
    };
    assert_contains(&known, "plum4");
    format!("blurted {known}")
}

/// All that is in the files below `path`.
fn contents(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned(),
    }
}

#[tokio::test]
async fn a_secret_that_a_server_repeats_reaches_no_reply_log_or_file() {
    for era in ERAS {
        let (mock, refusing) = (Mock::of(era), Mock::of(era));
        mock.tool("fail", |call| async move { Reply::failure(&blurt(&call)) });
        mock.tool("error", |call| async move {
            let data = json!({"nested": [blurt(&call), {"password": "is too short"}], blurt(&call): "a name", "password": NEVER_GIVEN});
            Reply::Error(json!({"code": -32000, "message": blurt(&call), "data": data}))
        });
        mock.tool("log", |call| async move {
            call.log("error", &blurt(&call));
            if call.transport == Transport::Stdio {
                call.session().stderr(format!("stderr {}\n", blurt(&call)));
                call.write(format!("not JSON {}\n", blurt(&call)));
            }
            "logged"
        });
        mock.echo("status").intercept(|sent| {
            let body = json!({"error": format!("{} {:?}", sent.path, sent.headers)});
            (sent.params()["name"] == "status").then(|| HttpReply::json(500, body))
        });
        refusing.intercept(|sent| {
            Some(HttpReply::json(401, json!({"error": format!("{} {:?}", sent.path, sent.headers)})))
        });
        let web = |mock: &Mock| {
            let url = format!("{}?api_key={IN_URL}", mock.url());
            json!({"url": url, "auth_type": "api_key", "auth_value": STORED, "headers": {"X-Secret": IN_HEADER}})
        };
        let servers = json!({
            "web": web(&mock),
            "refusing": web(&refusing),
            "local": mock.entry_with(Transport::Stdio, json!({"env": {"SERVICE_TOKEN": IN_ENV}})),
        });
        let config = json!({"mcp_servers": servers, "keys": two_keys(&["web", "refusing", "local"])});
        let mut yard = launch().config(config).env("TOOLYARD_LOG", "trace").serve().await;

        let calls = ["web", "local", "refusing"]
            .map(|server| ["fail", "error", "log", "status"].map(|tool| (server, tool)));
        let mut replies = String::new();
        for door in Door::NETWORK {
            let client = yard.dial(door).key(ANN).header("x-mcp-web-x-token", CALLERS).connect().await;
            client.set_log_level("debug").await;
            client.tool_names().await;
            for (server, tool) in calls.as_flattened() {
                client.call(&format!("{server}-{tool}"), json!({})).await;
            }
            replies += &transcript(&client.received());
        }
        for (server, tool) in calls.as_flattened() {
            replies +=
                &rest::call(&yard, server, tool, json!({})).header("x-mcp-auth", CALLERS).send().await.body;
        }
        eventually("the child's stderr", async || {
            yard.get("/v1/status").await.body.contains("stderr blurted").then_some(())
        })
        .await;
        for path in [
            "/v1/status",
            "/v1/audit",
            "/spend/logs",
            "/mcp-rest/tools/list",
            "/mcp-rest/tools/list?server_id=refusing",
        ] {
            replies += &yard.get(path).await.body;
        }
        // Killed, so that the journal and the write-ahead log are still there.
        yard.stop(Signal::KILL).await;

        let (files, logs) = (contents(&yard.data_dir()), yard.logs() + &yard.stdout());
        assert_contains(&replies, "blurted");
        assert_contains(&replies, "is too short");
        assert_contains(&files, "stderr blurted");
        for (place, text) in [("a reply", replies), ("a file", files), ("the log", logs)] {
            for secret in [STORED, IN_HEADER, IN_URL, IN_ENV, CALLERS, NEVER_GIVEN, ANN, MASTER_KEY] {
                if let Some(at) = text.find(secret) {
                    panic!(
                        "{place} holds {secret}: {:.500}",
                        &text[text.floor_char_boundary(at.saturating_sub(250))..]
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn a_key_of_the_gateway_is_never_sent_to_a_server() {
    let mock = Mock::both_eras();
    let forwarded = ["Authorization", "x-litellm-api-key", "x-api-key", "x-other"];
    let settings = json!({"auth_type": "token", "auth_value": "stored", "extra_headers": forwarded});
    let yard = serve_one(mock.echo("echo").entry_with(Transport::Http, settings)).await;
    for name in forwarded.into_iter().chain(["x-mcp-auth", "x-mcp-up-authorization", "x-mcp-up-x-key"]) {
        for value in
            [ANN, BOB, MASTER_KEY].into_iter().flat_map(|key| [key.to_owned(), format!("Bearer {key}")])
        {
            let call = rest::call(&yard, "up", "echo", json!({})).header("x-litellm-api-key", ANN);
            call.header(name, &value).send().await.expect(200);
            let dial =
                yard.dial_at("/up/mcp", Door::MODERN).header("x-litellm-api-key", ANN).header(name, &value);
            dial.open().await.call("up-echo", json!({})).await.text();
        }
    }
    let beside =
        rest::call(&yard, "up", "echo", json!({})).header("x-litellm-api-key", ANN).key("the-callers-own");
    beside.send().await.expect(200);
    assert_eq!(
        mock.requests("tools/call").pop().unwrap().header("authorization"),
        Some("Bearer the-callers-own")
    );
    for request in mock.received() {
        assert_lacks(format!("{:?} {}", request.headers, request.raw()), "sk-");
    }
}

#[tokio::test]
async fn a_child_inherits_none_of_the_gateways_keys() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").entry(Transport::Stdio)).await;
    rest::call(&yard, "up", "echo", json!({})).send().await.expect(200);
    let given = format!("{:?}", mock.peers()[0].process());
    assert_contains(&given, "PATH");
    assert_lacks(given, MASTER_KEY);
}
