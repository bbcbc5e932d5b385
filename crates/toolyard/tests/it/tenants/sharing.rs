//! `share_connections`: the one way for two tenants to use the same connection.

use toolyard_testkit::List;

use super::*;
use crate::support::{assert_contains, assert_lacks, reason};

/// An entry whose calls all go through one connection, unwalled if it is a process.
fn shareable(mock: &Mock, transport: Transport) -> Value {
    let settings = match transport {
        Transport::Stdio => json!({"sandbox": false}),
        _ => json!({"isolation": "shared"}),
    };
    entry_with(mock, transport, settings)
}

/// Two tenants with equal entries and secrets.
fn twins(source: Source, server: Value) -> Plan {
    let mut plan = Plan::pair(source, server.clone(), server);
    plan.top["share_connections"] = true.into();
    plan.set_token("a", Some("one-token"));
    plan.set_token("b", Some("one-token"));
    plan
}

async fn are_sharing(yard: &Yard) -> bool {
    admin(yard, "a").who().await.peer == admin(yard, "b").who().await.peer
}

#[tokio::test]
async fn equal_entries_share_a_connection_and_keep_their_own_filters_and_records() {
    for (source, transport) in SOURCES.into_iter().zip([Transport::Stdio, Transport::Http, Transport::Sse]) {
        let mock = github();
        let mut plan = twins(source, shareable(mock.echo("echo"), transport));
        plan.settings("b")["mcp_servers"]["github"]["tools"] = json!({"exclude": ["echo"]});
        let yard = plan.serve().await;
        assert!(are_sharing(&yard).await);
        assert_eq!(mock.peers().len(), 1);

        let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
        let clients = [a.client(Door::LEGACY).await, b.client(Door::LEGACY).await];
        clients[0].call("github-echo", json!({"note": "diary of a"})).await.text();
        assert_eq!(clients[1].call("github-echo", json!({})).await.code(), -32602);
        assert_lacks(b.get("/v1/audit").await, "diary");
        for (client, tools) in clients.iter().zip([2, 1]) {
            assert_eq!(client.tool_names().await.len(), tools);
            client.watch(&[]).await;
        }
        mock.fixed("new", "").announce(List::Tools).await;
        for (client, admin) in clients.iter().zip([a, b]) {
            client.wait_for(1, &List::Tools.changed()).await;
            assert_eq!(admin.status().await["status"], "connected");
        }
    }
}

#[tokio::test]
async fn on_a_shared_connection_only_the_tenant_that_distrusts_the_server_is_asked() {
    let mock = github();
    let mut plan = twins(Source::Declared, shareable(mock.echo("echo"), Transport::Stdio));
    plan.settings("b")["mcp_servers"]["github"]["trust"] = "untrusted".into();
    let yard = plan.serve().await;
    let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
    a.client(Door::LEGACY).await.call("github-echo", json!({})).await.text();

    let client = b.client(Door::LEGACY).await;
    let approve = async {
        let waiting = async || b.get("/v1/approvals").await["data"][0]["id"].as_str().map(String::from);
        let id = toolyard_testkit::eventually("b's approval", waiting).await;
        assert_eq!(a.get("/v1/approvals").await["data"], json!([]));
        assert_eq!(mock.requests("tools/call").len(), 1);
        b.post(&format!("/v1/approvals/{id}"), json!({"choice": "once"})).await;
    };
    tokio::join!(client.call("github-echo", json!({})), approve).0.text();
    assert_eq!((mock.requests("tools/call").len(), mock.peers().len()), (2, 1));
}

#[tokio::test]
async fn any_difference_keeps_connections_apart() {
    let tenant_header = json!({"identity_header": {"name": "x-tenant", "value_from": "tenant"}});
    for (transport, for_both, for_b) in [
        (Transport::Stdio, json!({}), json!({"env": {"TOKEN": "${TOKEN}", "MORE": "1"}})),
        (Transport::Stdio, json!({}), json!({"cwd": "/"})),
        (Transport::Stdio, json!({}), json!({"sandbox": true})),
        (Transport::Stdio, json!({"sandbox": true}), json!({})),
        (Transport::Stdio, json!({"isolation": "per_key"}), json!({})),
        (Transport::Stdio, json!({}), json!({"sampling": false})),
        (Transport::Http, json!({}), json!({"headers": {"Authorization": "Bearer ${TOKEN}", "x-more": "1"}})),
        (Transport::Http, json!({}), json!({"ssl_verify": false})),
        (Transport::Http, tenant_header, json!({})),
    ] {
        let mock = github();
        let mut plan = twins(Source::Declared, shareable(&mock, transport));
        for (tenant, settings) in [("a", &for_both), ("b", &for_both), ("b", &for_b)] {
            let server = plan.settings(tenant)["mcp_servers"]["github"].as_object_mut().unwrap();
            server.extend(settings.as_object().unwrap().clone());
        }
        assert!(!are_sharing(&plan.serve().await).await, "{for_both} {for_b}");
    }
}

#[tokio::test]
async fn sharing_follows_the_setting_and_the_secrets() {
    let mock = github();
    let mut plan = twins(Source::Declared, shareable(&mock, Transport::Stdio));
    plan.top = json!({});
    let yard = plan.serve().await;
    assert!(!are_sharing(&yard).await);
    for (is_on, b_token, shared) in [
        (true, "one-token", true),
        (true, "another", false),
        (true, "one-token", true),
        (false, "one-token", false),
    ] {
        plan.top["share_connections"] = is_on.into();
        plan.set_token("b", Some(b_token));
        plan.write(&yard);
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(are_sharing(&yard).await, shared);
        assert_eq!(admin(&yard, "b").who().await.token, b_token);
        until("unused processes to end", || mock.open_peers().len() == if shared { 1 } else { 2 }).await;
    }
}

#[tokio::test]
async fn a_connection_lasts_until_its_last_tenant_leaves() {
    let mock = github();
    let mut plan = twins(Source::Declared, shareable(&mock, Transport::Stdio));
    let yard = plan.serve().await;
    let shared = admin(&yard, "a").who().await;

    plan.tenants.remove("a");
    plan.write(&yard);
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_eq!(admin(&yard, "b").who().await, shared);

    plan.settings("b")["mcp_servers"]["github"]["enabled"] = false.into();
    plan.write(&yard);
    admin(&yard, "b").reload(false).await;
    wait_for_end(&shared.peer(&mock)).await;
}

#[tokio::test]
async fn a_restart_by_one_tenant_fails_no_call_of_the_other() {
    for (key, path) in [
        (admin_key("a"), "/v1/reload?force=true"),
        (admin_key("a"), "/v1/mcp/server/github/reconnect"),
        (toolyard_testkit::MASTER_KEY.to_owned(), "/v1/reload?force=true"),
    ] {
        let mock = github();
        let gate = mock.gated("slow");
        let yard = twins(Source::ProfilesDir, shareable(&mock, Transport::Stdio)).serve().await;
        let before = admin(&yard, "b").who().await;
        let client = admin(&yard, "b").client(Door::LEGACY).await;
        let call = client.begin_call("github-slow", json!({}));
        mock.wait_for(2, "tools/call").await;

        yard.http("POST", path).key(&key).send().await.expect(200);
        assert_ne!(admin(&yard, "a").who().await, before, "{path}");
        assert!(are_sharing(&yard).await);
        gate.open();
        assert_eq!(call.reply().await.text(), "{}");
        wait_for_end(&before.peer(&mock)).await;
        assert_eq!(mock.peers().len(), 2);
    }
}

#[tokio::test]
async fn a_shared_process_has_a_log_of_its_own() {
    let mock = github();
    let mut plan = twins(Source::Declared, shareable(&mock, Transport::Stdio));
    plan.set_token("a", Some("at-first-its-own"));
    let yard = plan.serve().await;
    let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
    let log = |folder: &str| contents(&yard.data_dir().join(folder));
    a.who().await.peer(&mock).stderr("diary of a\n");
    until("the private line", || log("shared").contains("diary of a")).await;

    plan.set_token("a", Some("one-token"));
    plan.write(&yard);
    a.reload(false).await;
    a.who().await.peer(&mock).stderr("for both\n");
    until("the common line", || log("shared").contains("for both")).await;
    assert_eq!(a.status().await["stderr"], json!(["for both"]));
    assert_eq!(b.status().await["stderr"], json!(["for both"]));
    assert_lacks(log("tenants"), "for both");
}

#[tokio::test]
async fn a_shared_process_counts_against_each_tenants_quota() {
    let (mock, other) = (github(), github());
    let mut plan = twins(Source::Declared, shareable(&mock, Transport::Stdio));
    for (tenant, processes) in [("a", 1), ("b", 1), ("a", 2)] {
        plan.settings(tenant)["quotas"]["processes"] = processes.into();
        plan.settings(tenant)["mcp_servers"]["other"] =
            other.entry_with(Transport::Stdio, json!({"lazy": true}));
    }
    let yard = plan.serve().await;
    assert!(are_sharing(&yard).await);
    let call =
        async |tenant| admin(&yard, tenant).client(Door::LEGACY).await.call("other-who", json!({})).await;
    call("a").await.text();
    assert_contains(reason(&call("b").await), "limit of 1");
}
