//! Tenants made over the API: where their admins may point the gateway, and what suspending and deleting end.

use std::io::ErrorKind;

use super::*;
use crate::support::{assert_contains, assert_lacks, reason};

/// A stored tenant's `github`, which only the master key may make a process.
async fn register(yard: &Yard, tenant: &str, mock: &Mock, transport: Transport, mut more: Value) {
    (more["server_name"], more["transport"]) =
        ("github".into(), if transport == Transport::Stdio { "stdio" } else { "http" }.into());
    yard.post(&format!("/p/{tenant}/v1/mcp/server"), mock.entry_with(transport, more)).await.expect(201);
}

#[tokio::test]
async fn an_admins_url_reaches_loopback_only_while_allow_networks_says_so() {
    let mock = github();
    let port: u16 = mock.origin().rsplit(':').next().unwrap().parse().unwrap();
    // `localhost` may have this address too, so it must be the test's own.
    let on_ipv6 = std::net::TcpListener::bind(("::1", port));
    assert!(!on_ipv6.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse));
    let yard = launch().config(json!({"allow_networks": []})).serve().await;
    let admin = create(&yard, "a").await;

    for (n, host) in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"].into_iter().enumerate() {
        let name = if n == 0 { "github".to_owned() } else { format!("spelling{n}") };
        let server =
            json!({"server_name": name, "transport": "http", "url": format!("http://{host}:{port}/mcp")});
        let tried = admin.http("POST", "/mcp-rest/test/tools/list").json(&server).send().await;
        assert_contains(tried.body, "allow_networks");
        let id = admin.post("/v1/mcp/server", server).await["server_id"].as_str().unwrap().to_owned();
        let called = admin.client(Door::LEGACY).await.call(&format!("{name}-who"), json!({})).await;
        assert_contains(reason(&called), "allow_networks");
        assert_lacks(admin.get(&format!("/v1/mcp/server/health?server_ids={id}")).await, "\"healthy\"");
        if n > 0 {
            assert!(admin.http("DELETE", &format!("/v1/mcp/server/{id}")).send().await.status < 300);
        }
    }
    assert!(mock.received().is_empty());

    yard.rewrite_config(json!({"allow_networks": ["127.0.0.1/32"]}));
    yard.post("/v1/reload", json!({})).await.expect(200);
    admin.who().await;
    yard.rewrite_config(json!({"allow_networks": []}));
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_contains(
        reason(&admin.client(Door::LEGACY).await.call("github-who", json!({})).await),
        "allow_networks",
    );
    assert_eq!(mock.requests("tools/call").len(), 1);
}

#[tokio::test]
async fn suspending_or_deleting_ends_streams_calls_and_processes_of_that_tenant_alone() {
    for (verb, path) in [("POST", "/v1/tenants/a/suspend"), ("DELETE", "/v1/tenants/a")] {
        let mock = github();
        mock.gated("slow");
        let yard = launch().config(json!({"stdio_commands": [mock.command()]})).serve().await;
        let (a, b) = (create(&yard, "a").await, create(&yard, "b").await);
        for tenant in ["a", "b"] {
            register(&yard, tenant, &mock, Transport::Stdio, json!({})).await;
        }
        let (a_child, b_child) = (a.who().await, b.who().await);
        let (legacy, modern, bystander) =
            (a.client(Door::LEGACY).await, a.client(Door::MODERN).await, b.client(Door::LEGACY).await);
        let mut streams = Vec::new();
        for request in [legacy.http("GET"), a.http("GET", "/mcp/sse")] {
            streams.push(request.header("accept", "text/event-stream").open().await);
        }
        // The call keeps a process that the server no longer uses.
        let call = modern.begin_call("github-slow", json!({}));
        mock.wait_for(3, "tools/call").await;
        a.reload(true).await;
        let a_second_child = a.who().await;

        assert!(yard.http(verb, path).send().await.status < 300);
        reason(&call.reply().await);
        for stream in streams {
            stream.finish().await;
        }
        wait_for_end(&a_child.peer(&mock)).await;
        wait_for_end(&a_second_child.peer(&mock)).await;
        assert!(!a.is_let_in().await);
        assert_eq!(Who::of(&bystander.call("github-who", json!({})).await.text()), b_child);
    }
}

#[tokio::test]
async fn a_new_tenant_inherits_nothing_from_a_deleted_namesake() {
    let mock = github();
    mock.set(|options| options.lingers = true).gated("slow");
    let config = json!({"stdio_commands": [mock.command()], "quotas": {"calls_per_minute": 2}});
    let mut yard = launch().config(config).serve().await;
    let old = create(&yard, "a").await;
    register(&yard, "a", &mock, Transport::Stdio, json!({"lazy": true, "description": "diary"})).await;
    old.post("/team/new", json!({"team_id": "crew", "team_alias": "diary"})).await;
    let child = old.who().await.peer(&mock);
    let home = child.process().cwd.clone();
    std::fs::write(home.join("note"), "diary").unwrap();
    let session = yard.dial_at("/p/a/mcp", Door::LEGACY).connect().await;
    let client = old.client(Door::MODERN).await;
    let _in_flight = client.begin_call("github-slow", json!({"note": "diary"}));
    mock.wait_for(2, "tools/call").await;
    // It writes to its log until its last moment.
    let writer = child.clone();
    tokio::spawn(async move {
        while writer.is_open() {
            writer.stderr("diary\n");
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    });

    yard.http("DELETE", "/v1/tenants/a").send().await.expect(204);
    assert!(!process::is_running(child.process().pid));
    let new = create(&yard, "a").await;
    assert!(!old.is_let_in().await);
    session.post(session.envelope("ping", json!({}))).send().await.expect(404);
    register(&yard, "a", &mock, Transport::Stdio, json!({"lazy": true})).await;
    assert_eq!(new.who().await.peer(&mock).process().cwd, home);

    let key = new.key;
    for _ in ["at once", "after a restart"] {
        let new = Admin { yard: &yard, key: key.clone() };
        for path in ["/v1/status", "/v1/mcp/server", "/team/list", "/v1/audit", "/v1/audit?kind=management"] {
            assert_lacks(new.get(path).await, "diary");
        }
        assert_lacks(contents(&yard.data_dir().join("tenants")), "diary");
        yard.restart().await;
    }
}

#[tokio::test]
async fn a_shared_process_outlives_the_tenant_that_started_it() {
    let mock = github();
    let yard =
        launch().config(json!({"stdio_commands": [mock.command()], "share_connections": true})).serve().await;
    let (a, b) = (create(&yard, "a").await, create(&yard, "b").await);
    for tenant in ["a", "b"] {
        register(&yard, tenant, &mock, Transport::Stdio, json!({"sandbox": false})).await;
    }
    let shared = a.who().await;
    yard.http("DELETE", "/v1/tenants/a").send().await.expect(204);
    assert_eq!(b.who().await, shared);
    shared.peer(&mock).stderr("afterwards\n");
    until("the line in the log", || contents(&yard.data_dir().join("shared")).contains("afterwards")).await;
    assert!(!yard.data_dir().join("tenants/a").exists());

    yard.post("/v1/tenants/b/suspend", json!({})).await.expect(200);
    wait_for_end(&shared.peer(&mock)).await;
}

#[tokio::test]
async fn another_host_header_is_another_url() {
    let mock = github();
    let yard = launch().config(json!({"allow_networks": []})).serve().await;
    let a = create(&yard, "a").await;
    let more = json!({"server_id": "one", "auth_type": "bearer_token", "credentials": {"auth_value": "of-the-operator"}});
    register(&yard, "a", &mock, Transport::Http, more).await;
    assert_eq!(a.who().await.token, "of-the-operator");

    let mut edit = json!({"server_id": "one", "static_headers": {"hOst": "other.test"}});
    for (verb, path) in [("POST", "/mcp-rest/test/connection"), ("PUT", "/v1/mcp/server")] {
        assert_contains(a.http(verb, path).json(&edit).send().await.expect(400).body, "sent again");
    }
    edit["credentials"]["auth_value"] = "of-the-admin".into();
    assert!(a.http("PUT", "/v1/mcp/server").json(&edit).send().await.status < 300);
    let called = a.client(Door::LEGACY).await.call("github-who", json!({})).await;
    assert_contains(reason(&called), "allow_networks");
    assert_eq!(mock.requests("tools/call").len(), 1);
}

#[tokio::test]
async fn a_stored_tenants_reload_reads_no_file() {
    let mock = github();
    let yard = launch().config(json!({"stdio_commands": [mock.command()]})).serve().await;
    let a = create(&yard, "a").await;
    register(&yard, "a", &mock, Transport::Stdio, json!({})).await;
    let before = a.who().await;
    yard.rewrite_config("mcp_servers: [unclosed");
    futures_util::future::join_all([false, true, false].map(|force| a.reload(force))).await;
    assert_ne!(a.who().await, before);
    yard.post("/v1/reload", json!({})).await.expect(400);
}
