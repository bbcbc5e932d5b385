//! Tenants from `tenants`, `profiles_dir` and a Hermes home: their variables, keys and faults.

use super::*;
use crate::support::{assert_contains, assert_lacks};

#[tokio::test]
async fn each_tenant_connects_at_the_start_with_its_own_credential() {
    for source in SOURCES {
        for (transport, order) in [(Transport::Stdio, ["a", "b", "a"]), (Transport::Http, ["b", "a", "b"])] {
            let mock = github();
            let yard = Plan::pair(source, entry(&mock, transport), entry(&mock, transport)).serve().await;
            mock.wait_for(2, "tools/list").await;
            let mut peers = Vec::new();
            for tenant in order {
                let who = admin(&yard, tenant).who().await;
                assert_eq!(who.token, token(tenant));
                peers.push(who.peer);
            }
            assert_ne!(peers[0], peers[1]);
            assert!(transport == Transport::Http || mock.peers().len() == 2);
        }
    }
}

#[tokio::test]
async fn a_tenants_variables_come_from_its_own_file_alone() {
    for source in SOURCES {
        let mock = github();
        let server = entry(&mock, Transport::Stdio);
        let mut plan = Plan::new(source).with("b", server.clone()).with("bare", server.clone());
        plan.set_token("bare", None);
        plan.top["mcp_servers"]["github"] = server;
        let launch = launch().env("TOKEN", "of-the-process").file("hermes/.env", "TOKEN=of-the-home");
        let yard = plan.serve_in(launch).await;

        assert_eq!(admin(&yard, "b").who().await.token, token("b"));
        let operators = if source == Source::HermesHome { "of-the-home" } else { "of-the-process" };
        assert_eq!(Admin { yard: &yard, key: yard.master_key() }.who().await.token, operators);
        assert_contains(&admin(&yard, "bare").wait_for_status("failed").await["error"], "TOKEN");
        assert!(admin(&yard, "bare").client(Door::LEGACY).await.tool_names().await.is_empty());
        assert_eq!(mock.peers().len(), 2);
    }
}

#[tokio::test]
async fn a_home_serves_only_the_profiles_that_it_multiplexes_and_allows() {
    for (gateway, served) in [
        (json!({"multiplex_profiles": false}), vec![]),
        (json!({"multiplex_profile_allowlist": ["b"]}), vec!["b"]),
        (json!({"multiplex_profile_allowlist": []}), vec![]),
        (json!({"multiplex_profile_allowlist": {"a": true}}), vec![]),
    ] {
        let mock = github();
        let server = entry(&mock, Transport::Stdio);
        let mut plan = Plan::pair(Source::HermesHome, server.clone(), server.clone());
        plan.top = json!({"gateway": gateway, "mcp_servers": {"github": server}});
        let variables = format!("TOKEN=of-the-home\nAPI_SERVER_KEY={}", admin_key("home"));
        let yard = plan.serve_in(launch().file("hermes/.env", variables)).await;

        let first = admin(&yard, "home").who().await;
        assert_eq!(first.token, "of-the-home");
        assert_eq!(admin(&yard, "home").who().await, first);
        for tenant in ["a", "b"] {
            assert_eq!(admin(&yard, tenant).is_let_in().await, served.contains(&tenant), "{gateway}");
        }
        mock.wait_for(1 + served.len(), "tools/list").await;
        assert_eq!(mock.peers().len(), 1 + served.len());
    }
}

#[tokio::test]
async fn a_broken_file_stops_only_its_own_tenant() {
    for source in SOURCES {
        let mock = github();
        let plan = Plan::pair(source, entry(&mock, Transport::Stdio), entry(&mock, Transport::Stdio));
        let mut yard = plan.serve().await;
        let before = admin(&yard, "a").who().await;
        match source {
            Source::Declared => std::fs::remove_file(yard.path("secrets/a/.env")).unwrap(),
            _ => yard.write(&format!("{}/config.yaml", plan.folder("a")), "mcp_servers: [unclosed"),
        }

        let reloaded = yard.post("/v1/reload", json!({})).await.expect(200).json();
        assert!(reloaded["tenants"]["a"]["fault"].is_string(), "{reloaded}");
        assert_eq!(admin(&yard, "a").who().await, before, "a reload keeps what is running");
        assert_lacks(admin(&yard, "b").reload(false).await, &plan.folder("a"));

        yard.restart().await;
        assert!(!admin(&yard, "a").is_let_in().await);
        assert_contains(&yard.get("/p/a/v1/status").await.expect(200).json()["problems"], &plan.folder("a"));
        assert_eq!(admin(&yard, "b").who().await.token, token("b"));
        assert_eq!(admin(&yard, "b").get("/v1/status").await["problems"], json!([]));

        plan.write(&yard);
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(admin(&yard, "a").who().await.token, token("a"));
    }
}

#[tokio::test]
async fn a_key_that_two_tenants_share_opens_neither() {
    const SHARED: &str = "sk-shared-0123456789abcdef";
    for source in SOURCES {
        let mock = github();
        let mut plan = Plan::pair(source, entry(&mock, Transport::Http), entry(&mock, Transport::Http));
        for tenant in ["a", "b"] {
            plan.settings(tenant)["keys"]["ci"] = json!({"key": SHARED, "role": "proxy_admin"});
        }
        let yard = plan.serve().await;
        for path in ["/v1/status", "/p/a/v1/status", "/p/b/v1/status"] {
            yard.http("GET", path).key(SHARED).send().await.expect(401);
        }
        assert!(admin(&yard, "a").is_let_in().await && admin(&yard, "b").is_let_in().await);
        assert_contains(yard.logs(), "ci");
        assert_lacks(yard.logs(), SHARED);
    }
}

#[tokio::test]
async fn a_key_follows_its_tenant_to_a_new_name() {
    const MOVING: &str = "sk-moving-0123456789abcdef";
    let config = |name: &str| json!({"tenants": {name: {"keys": {"ci": MOVING}}}});
    let yard = launch().config(config("old")).serve().await;
    yard.rewrite_config(config("new"));
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_eq!(Admin { yard: &yard, key: MOVING.into() }.get("/v1/status").await["tenant"], "new");
}

#[tokio::test]
async fn tenants_come_and_go_without_restarting_the_others() {
    for source in SOURCES {
        let mock = github();
        let server = entry(&mock, Transport::Stdio);
        let mut plan = Plan::pair(source, server.clone(), server.clone());
        let yard = plan.serve().await;
        let (a, b) = (admin(&yard, "a").who().await, admin(&yard, "b").who().await);

        plan.tenants.remove("b");
        std::fs::remove_dir_all(yard.path(&plan.folder("b"))).unwrap();
        plan.with("c", server).write(&yard);
        yard.post("/v1/reload", json!({})).await.expect(200);

        assert_eq!(admin(&yard, "c").who().await.token, token("c"));
        assert!(!admin(&yard, "b").is_let_in().await);
        wait_for_end(&b.peer(&mock)).await;
        assert_eq!(admin(&yard, "a").who().await, a);
    }
}
