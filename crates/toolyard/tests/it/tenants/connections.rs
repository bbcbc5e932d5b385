//! One owner for each connection, from discovery to teardown.

use toolyard_testkit::process::Signal;
use toolyard_testkit::{HttpReply, List};

use super::*;
use crate::support::{assert_contains, assert_lacks, reason};

fn stdio_pair(source: Source, a: &Mock, b: &Mock) -> Plan {
    Plan::pair(source, entry(a, Transport::Stdio), entry(b, Transport::Stdio))
}

#[tokio::test]
async fn each_tenant_sees_and_reaches_only_its_own_tools() {
    let server = |tenant: &'static str, argument: &str| {
        let mock = github();
        let get = json!({"name": "get", "inputSchema": {"type": "object", "properties": {argument: {}}}});
        mock.fixed(&format!("only_{tenant}"), tenant).offer(List::Tools, get, move |_| async move { tenant });
        mock
    };
    for source in SOURCES {
        let (a, b) = (server("a", "x"), server("b", "y"));
        let yard = stdio_pair(source, &a, &b).serve().await;
        for door in Door::NETWORK {
            for (own, argument, other) in [("a", "x", "b"), ("b", "y", "a"), ("a", "x", "b")] {
                let client = admin(&yard, own).client(door).await;
                let only = format!("github-only_{own}");
                assert_eq!(client.tool_names().await, ["github-get", &only, "github-who"]);
                let tools = client.list(List::Tools).await;
                let get = tools.iter().find(|tool| tool["name"] == "github-get").unwrap();
                assert_eq!(get["inputSchema"]["properties"], json!({argument: {}}));
                assert_eq!(client.call("github-get", json!({argument: 1})).await.text(), own);
                assert_eq!(client.call(&format!("github-only_{other}"), json!({})).await.code(), -32602);
            }
        }
        for (mock, calls) in [(a, 6), (b, 3)] {
            let sent: Vec<_> =
                mock.requests("tools/call").iter().map(|it| it.params()["name"].clone()).collect();
            assert_eq!(sent, vec!["get"; calls]);
        }
    }
}

#[tokio::test]
async fn a_server_that_is_still_connecting_holds_up_no_namesake() {
    let (a, b) = (github(), github());
    let gate = a.hold("initialize");
    let yard = stdio_pair(Source::ProfilesDir, &a, &b).serve().await;
    a.wait_for(1, "initialize").await;
    assert_eq!(admin(&yard, "b").who().await.token, token("b"));
    assert_eq!(admin(&yard, "a").status().await["status"], "connecting");
    gate.open();
    assert_eq!(admin(&yard, "a").who().await.token, token("a"));
}

#[tokio::test]
async fn lazy_servers_start_for_their_own_tenant_alone() {
    for source in SOURCES {
        let mock = github();
        let lazy = entry_with(&mock, Transport::Stdio, json!({"lazy": true}));
        let plan = Plan::pair(source, lazy.clone(), lazy.clone());
        let mut yard = plan.serve().await;
        for tenant in ["a", "b"] {
            admin(&yard, tenant).client(Door::LEGACY).await.tool_names().await;
            let cache = yard.data_dir().join("tenants").join(tenant).join("schemas");
            until("a cached catalogue", || contents(&cache).contains("who")).await;
        }
        // Another tenant's arrival does not make the caches stale.
        plan.with("c", lazy).write(&yard);
        yard.restart().await;

        for tenant in ["a", "b"] {
            assert_eq!(admin(&yard, tenant).client(Door::LEGACY).await.tool_names().await, ["github-who"]);
        }
        assert_eq!(mock.peers().len(), 2, "only those of the first start");
        for (tenant, processes) in [("b", 3), ("a", 4)] {
            assert_eq!(admin(&yard, tenant).status().await["status"], "lazy");
            assert_eq!(admin(&yard, tenant).who().await.token, token(tenant));
            assert_eq!(mock.peers().len(), processes);
        }
    }
}

#[tokio::test]
async fn a_failure_shows_in_its_own_tenant_alone() {
    let mock = github();
    let plan =
        Plan::pair(Source::HermesHome, json!({"command": "not-installed"}), entry(&mock, Transport::Stdio));
    let yard = plan.serve().await;
    assert_contains(&admin(&yard, "a").wait_for_status("failed").await["error"], "not-installed");
    assert_eq!(admin(&yard, "b").wait_for_status("connected").await["error"], Value::Null);
    yard.wait_for_log("tenant=a server=github").await;
}

#[tokio::test]
async fn an_open_breaker_stops_no_other_tenant() {
    let mock = github();
    mock.intercept(|request| {
        (request.params()["arguments"]["fail"] == true)
            .then(|| HttpReply::status(200).ending(toolyard_testkit::Ending::Break))
    });
    let retry = json!({"isolation": "shared", "retry": {"breaker_failures": 1, "breaker_open": "1h"}});
    let server = entry_with(&mock, Transport::Http, retry);
    let yard = Plan::pair(Source::Declared, server.clone(), server).serve().await;
    let a = admin(&yard, "a").client(Door::LEGACY).await;
    reason(&a.call("github-who", json!({"fail": true})).await);
    eventually("the breaker", async || (admin(&yard, "a").status().await["breaker"] == "open").then_some(()))
        .await;
    reason(&a.call("github-who", json!({})).await);

    assert_eq!(admin(&yard, "b").who().await.token, token("b"));
    assert_eq!(admin(&yard, "b").status().await["breaker"], "closed");
    assert_eq!(mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn a_reload_leaves_another_tenants_call_and_process_alone() {
    for source in SOURCES {
        let (mock, operators) = (github(), github());
        let gate = mock.gated("slow");
        let mut plan = stdio_pair(source, &mock, &mock);
        plan.top["mcp_servers"]["operators"] = operators.entry(Transport::Stdio);
        let yard = plan.serve().await;
        let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
        let (a_before, b_before) = (a.who().await, b.who().await);
        let client = a.client(Door::LEGACY).await;
        let call = client.begin_call("github-slow", json!({}));
        mock.wait_for(3, "tools/call").await;

        plan.set_token("a", Some("not-yet-asked-for"));
        plan.write(&yard);
        let reloaded = b.reload(true).await;
        assert_eq!((&reloaded["restarted"], &reloaded["tenants"]), (&json!(["github"]), &json!({})));
        let b_after = b.who().await;
        assert_eq!(b_after.token, token("b"));
        assert_ne!(b_after.peer, b_before.peer);
        assert_eq!(b.client(Door::LEGACY).await.tool_names().await, ["github-slow", "github-who"]);
        wait_for_end(&b_before.peer(&mock)).await;

        gate.open();
        assert_eq!(call.reply().await.text(), "{}");
        assert_eq!(a.who().await, a_before);
        operators.wait_for(1, "initialize").await;
        assert_eq!(operators.peers().len(), 1);
    }
}

#[tokio::test]
async fn reconnecting_or_removing_a_server_touches_no_other_tenant() {
    let mock = github();
    let mut plan = stdio_pair(Source::ProfilesDir, &mock, &mock);
    plan.settings("a")["mcp_servers"]["only_a"] = github().entry(Transport::Http);
    let yard = plan.serve().await;
    let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
    let (a_before, b_before) = (a.who().await, b.who().await);

    let id = a.get("/v1/status").await["servers"][1]["server_id"].as_str().unwrap().to_owned();
    for word in ["only_a", &id] {
        b.http("POST", &format!("/v1/mcp/server/{word}/reconnect")).send().await.expect(404);
    }
    b.post("/v1/mcp/server/github/reconnect", json!({})).await;
    wait_for_end(&b_before.peer(&mock)).await;
    let b_after = b.who().await;

    plan.settings("b")["mcp_servers"] = json!({});
    plan.write(&yard);
    assert_eq!(b.reload(false).await["removed"], json!(["github"]));
    wait_for_end(&b_after.peer(&mock)).await;
    assert_eq!(a.who().await, a_before);
}

#[tokio::test]
async fn background_work_stays_with_the_servers_owner() {
    let (a, b) = (github(), github());
    let mut plan = stdio_pair(Source::HermesHome, &a, &b);
    plan.top["retry"]["backoff"] = "10ms".into();
    let yard = plan.serve().await;
    let bystander = admin(&yard, "b").client(Door::LEGACY).await;
    bystander.watch(&[]).await;
    assert_eq!(bystander.tool_names().await, ["github-who"]);

    admin(&yard, "a").who().await.peer(&a).crash(1);
    a.wait_for(2, "tools/list").await;
    assert_eq!(a.peers()[1].process().env["TOKEN"], token("a"));
    a.fixed("new", "").announce(List::Tools).await;
    let owner = admin(&yard, "a").client(Door::LEGACY).await;
    eventually("the new tool", async || (owner.tool_names().await.len() == 2).then_some(())).await;
    assert_eq!(bystander.tool_names().await, ["github-who"]);
    assert!(bystander.heard(&List::Tools.changed()).is_empty());
}

#[tokio::test]
async fn every_tenants_child_ends_with_the_gateway() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mock = github();
        mock.set(|options| options.lingers = true);
        let mut yard = stdio_pair(Source::ProfilesDir, &mock, &mock).serve().await;
        mock.wait_for(2, "tools/list").await;
        yard.stop(signal).await;
        for peer in mock.peers() {
            wait_for_end(&peer).await;
        }
    }
}

#[tokio::test]
async fn stderr_goes_to_its_own_tenants_log_alone() {
    let mock = github();
    let yard = stdio_pair(Source::HermesHome, &mock, &mock).serve().await;
    let log = |tenant: &str| contents(&yard.data_dir().join("tenants").join(tenant).join("logs"));
    for tenant in ["a", "b"] {
        admin(&yard, tenant).who().await.peer(&mock).stderr(format!("diary of {tenant}\n"));
        until("the line in the log", || log(tenant).contains(&format!("diary of {tenant}"))).await;
    }
    for (own, other) in [("a", "b"), ("b", "a")] {
        assert_eq!(admin(&yard, own).status().await["stderr"], json!([format!("diary of {own}")]));
        assert_lacks(log(own), &format!("diary of {other}"));
    }
    assert_lacks(yard.logs(), "diary");
}
