//! Which clients share a process or a session.

use toolyard_testkit::{Client, Door, Mock, Transport, Value, Yard, json, process, until};

use crate::support::*;

/// A server that keeps one word for each session or process.
fn keeper() -> Mock {
    let mock = Mock::legacy();
    mock.tool("swap", |call| async move {
        let old = call.session().recall("word");
        call.session().remember("word", call.arguments()["word"].clone());
        old.as_str().unwrap_or("nothing").to_owned()
    });
    mock
}

async fn swap(client: &Client, word: &str) -> String {
    client.call("up-swap", json!({"word": word})).await.text()
}

async fn connect(yard: &Yard, door: Door, key: &str) -> Client {
    yard.dial(door).key(key).connect().await
}

#[tokio::test]
async fn isolation_decides_who_sees_whose_state() {
    const SHARED: [&str; 4] = ["nothing", "first", "second", "third"];
    const PER_KEY: [&str; 4] = ["nothing", "first", "nothing", "second"];
    const PER_CLIENT: [&str; 4] = ["nothing", "nothing", "nothing", "first"];
    for (transport, isolation, door, expected) in [
        (Transport::Stdio, None, Door::LEGACY, SHARED),
        (Transport::Stdio, None, Door::MODERN, SHARED),
        (Transport::Stdio, Some("per_key"), Door::LEGACY, PER_KEY),
        (Transport::Stdio, Some("per_client"), Door::LEGACY, PER_CLIENT),
        (Transport::Stdio, Some("per_client"), Door::SSE, PER_CLIENT),
        (Transport::Stdio, Some("per_client"), Door::MODERN, PER_KEY),
        (Transport::Http, None, Door::LEGACY, PER_CLIENT),
        (Transport::Http, None, Door::MODERN, PER_KEY),
        (Transport::Http, Some("shared"), Door::LEGACY, SHARED),
        (Transport::Http, Some("per_key"), Door::SSE, PER_KEY),
    ] {
        let mock = keeper();
        let settings = isolation.map_or(json!({}), |isolation| json!({"isolation": isolation}));
        let yard = serve_one(mock.entry_with(transport, settings)).await;
        let (ann, ann_again) = (connect(&yard, door, ANN).await, connect(&yard, door, ANN).await);
        let bob = connect(&yard, door, BOB).await;
        let seen = [
            swap(&ann, "first").await,
            swap(&ann_again, "second").await,
            swap(&bob, "third").await,
            swap(&ann, "").await,
        ];
        assert_eq!(seen, expected, "{transport:?}, {isolation:?}, {door:?}");
    }
}

#[tokio::test]
async fn clients_of_every_kind_share_one_process_or_one_stateless_handshake() {
    for transport in [Transport::Stdio, Transport::Http] {
        let mock = Mock::legacy();
        let yard =
            serve_one(mock.set(|options| options.sessions = false).echo("echo").entry(transport)).await;
        for door in Door::NETWORK {
            for (key, capabilities) in [(ANN, json!({})), (BOB, json!({"sampling": {}, "elicitation": {}}))] {
                yard.dial(door)
                    .key(key)
                    .capabilities(capabilities)
                    .connect()
                    .await
                    .call("up-echo", json!({}))
                    .await
                    .text();
            }
        }
        assert_eq!(mock.requests("initialize").len(), 1, "{transport:?}");
    }
}

#[tokio::test]
async fn two_tenants_with_one_upstream_token_keep_their_own_state() {
    let mock = keeper();
    let entry = mock.entry_with(
        Transport::Http,
        json!({"headers": {"Authorization": "Bearer same"}, "isolation": "shared"}),
    );
    let tenant = |key| json!({"mcp_servers": {"up": entry}, "keys": {"k": {"key": key, "object_permission": {"mcp_servers": ["up"]}}}});
    let yard = serve(json!({"tenants": {"acme": tenant(ANN), "zenith": tenant(BOB)}})).await;
    let (acme, zenith) = (connect(&yard, Door::MODERN, ANN).await, connect(&yard, Door::MODERN, BOB).await);
    let seen =
        [swap(&acme, "a").await, swap(&zenith, "z").await, swap(&acme, "").await, swap(&zenith, "").await];
    assert_eq!(seen, ["nothing", "nothing", "a", "z"]);
}

#[tokio::test]
async fn a_private_connection_ends_with_its_client() {
    for (transport, door) in
        [(Transport::Http, Door::LEGACY), (Transport::Stdio, Door::LEGACY), (Transport::Stdio, Door::SSE)]
    {
        let mock = keeper();
        let yard = serve_one(mock.entry_with(transport, json!({"isolation": "per_client"}))).await;
        let (leaver, stayer) = (yard.client(door).await, yard.client(door).await);
        swap(&leaver, "a").await;
        swap(&stayer, "b").await;
        let session = mock.peers().remove(mock.requests("tools/call")[0].peer - 1);
        leaver.close().await;
        until("the end of the leaver's connection", || !session.is_open()).await;
        assert_eq!(swap(&stayer, "").await, "b");
    }
}

#[tokio::test]
async fn clients_that_never_close_stay_under_the_cap_and_are_cleared_away() {
    let mock = keeper();
    let mut config = one_server(mock.entry_with(Transport::Stdio, json!({"isolation": "per_client"})));
    config["limits"] = json!({"sessions_per_key": 5, "private_idle": "2s"});
    let yard = serve(config).await;
    for _ in 0..100 {
        assert_eq!(swap(&connect(&yard, Door::LEGACY, ANN).await, "word").await, "nothing");
        // The gateway may keep one process of its own for the catalogue.
        until("the cap", || mock.open_peers().len() <= 6).await;
    }
    let callers: Vec<usize> = mock.requests("tools/call").iter().map(|call| call.peer).collect();
    let used: Vec<u32> =
        mock.peers().iter().filter(|it| callers.contains(&it.id())).map(|it| it.process().pid).collect();
    until("the idle processes to end", || {
        !process::descendants(yard.pid()).iter().any(|pid| used.contains(pid))
    })
    .await;
}

#[tokio::test]
async fn a_server_that_cannot_overlap_calls_gets_one_at_a_time() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let yard =
        serve_one(mock.entry_with(Transport::Stdio, json!({"supports_parallel_tool_calls": false}))).await;
    let (ann, bob) = (connect(&yard, Door::LEGACY, ANN).await, connect(&yard, Door::MODERN, BOB).await);
    let first = ann.begin_call("up-slow", json!({}));
    mock.wait_for(1, "tools/call").await;
    let second = bob.begin_call("up-slow", json!({}));
    for _ in 0..5 {
        bob.tool_names().await;
    }
    assert_eq!(mock.requests("tools/call").len(), 1);
    gate.open();
    assert_eq!([first.reply().await.text(), second.reply().await.text()], ["{}", "{}"]);
}

#[tokio::test]
async fn a_server_gets_its_own_credential_and_nothing_of_the_callers() {
    for transport in [Transport::Http, Transport::Sse] {
        let (plain, secured) = (Mock::legacy(), Mock::legacy());
        let own: Value =
            secured.echo("echo").entry_with(transport, json!({"headers": {"Authorization": "Token demo"}}));
        let servers = json!({"plain": plain.echo("echo").entry(transport), "secured": own});
        let yard = serve(json!({"mcp_servers": servers, "keys": two_keys(&["plain", "secured"])})).await;
        for door in Door::NETWORK {
            for header in ["authorization", "x-litellm-api-key"] {
                let dial = Client::to(yard.url(if door == Door::SSE { "/mcp/sse" } else { "/mcp" }), door);
                let client = dial
                    .header(header, &format!("Bearer {ANN}"))
                    .header("cookie", "id=crumb")
                    .connect()
                    .await;
                for tool in client.tool_names().await {
                    client.call(&tool, json!({})).await.text();
                }
            }
        }
        for (mock, credential) in [(&plain, None), (&secured, Some("Token demo"))] {
            assert_eq!(mock.requests("tools/call").len(), 6);
            for request in mock.received() {
                assert_eq!(request.header("authorization"), credential, "{request:?}");
                assert_lacks(format!("{request:?}"), ANN);
                assert_lacks(format!("{request:?}"), "crumb");
            }
        }
    }
}
