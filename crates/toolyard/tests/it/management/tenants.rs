//! Tenants that are made over the API.

use toolyard_testkit::{Door, Transport, until};

use super::*;
use crate::support::{assert_contains, assert_lacks};

on_both_databases!(
    tenants_have_the_same_names_and_nothing_in_common,
    suspending_keeps_the_data_and_deleting_leaves_nothing,
);

async fn tenants_have_the_same_names_and_nothing_in_common(site: Site) {
    let master = site.master();
    let mut tenants = Vec::new();
    for name in ["acme", "zenith"] {
        let (admin, mock) = (master.tenant(name).await, sessionless());
        mock.fixed("who", name);
        admin.register("git", &mock, json!({"server_id": "same", "description": name})).await;
        admin.ok("/team/new", with(granting(&["git"]), json!({"team_id": "crew", "team_alias": name}))).await;
        tenants.push((name, admin.key(json!({"key_alias": "ci", "team_id": "crew"})).await, admin, mock));
    }
    for ((name, key, admin, _), other) in tenants.iter().zip(["zenith", "acme"]) {
        for key in site.everywhere(key) {
            key.wait_for_status(200).await;
            assert_eq!(key.call("git-who", json!({})).await.as_deref(), Some(*name));
        }
        for path in ["/v1/mcp/server", "/team/list", "/v1/audit?kind=management"] {
            let read = admin.read(path).await;
            assert_contains(&read, name);
            assert_lacks(&read, other);
            assert_contains(master.under(name).read(path).await, name);
            assert_lacks(master.read(path).await, name);
        }
    }
    typed(tenants[1].2.post("/key/generate", json!({"key": tenants[0].1.key})).await, 400);
    assert_eq!(tenants[0].1.call("git-who", json!({})).await.as_deref(), Some("acme"));
    assert_eq!(column(&master.read("/v1/tenants").await["data"], "name"), ["acme", "default", "zenith"]);
}

async fn suspending_keeps_the_data_and_deleting_leaves_nothing(site: Site) {
    let (master, mock) = (site.master(), math());
    for yard in &site.yards {
        yard.rewrite_config(json!({"stdio_commands": [mock.command()]}));
        yard.post("/v1/reload", json!({})).await.expect(200);
    }
    let admin = master.tenant("acme").await;
    let entry = mock.entry_with(Transport::Stdio, json!({"server_name": "math", "sandbox": false}));
    master.under("acme").post("/v1/mcp/server", entry).await.expect(201);
    let all_call = async || {
        for admin in site.everywhere(&admin) {
            eventually("the tenant's server", async || admin.call("math-add", three_and_five()).await).await;
        }
    };
    all_call().await;

    assert_eq!(master.ok("/v1/tenants/acme/suspend", json!({})).await["status"], "suspended");
    typed(admin.get("/v1/mcp/server").await, 403);
    until("its processes to end", || mock.open_peers().is_empty()).await;
    assert_eq!(master.ok("/v1/tenants/acme/resume", json!({})).await["status"], "active");
    all_call().await;

    mock.open_peers().iter().for_each(|peer| peer.stderr("something to log\n"));
    let folders: Vec<_> = site.yards.iter().map(|yard| yard.data_dir().join("tenants/acme")).collect();
    until("its folders", || folders.iter().all(|folder| folder.exists())).await;
    let client = site.yards[0].dial(Door::LEGACY).key(&admin.key).connect().await;
    master.delete("/v1/tenants/acme").await.expect(204);
    assert!(!folders[0].exists());
    client.post(client.envelope("ping", json!({}))).send().await.expect(401);
    until("every process to follow", || {
        mock.open_peers().is_empty() && !folders.iter().any(|it| it.exists())
    })
    .await;
    sentence(master.get("/v1/tenants/acme").await, 404);
    sentence(master.delete("/v1/tenants/acme").await, 404);
    let deletions = master.read("/v1/audit?ledger=operator").await;
    assert_has(&deletions["data"][0], json!({"tool": "tenant.delete", "name": "acme"}));

    let successor = master.tenant("acme").await;
    assert_eq!(successor.read("/v1/mcp/server").await, json!([]));
    assert_eq!(
        column(&successor.read("/v1/audit?kind=management,tool_call").await["data"], "tool"),
        ["tenant.create"]
    );
    for admin in site.everywhere(&admin) {
        typed(admin.get("/v1/mcp/server").await, 401);
    }
}

#[tokio::test]
async fn quotas_hold_and_only_the_master_key_sets_them() {
    let (site, mock) = (Site::sqlite().await, math());
    let master = site.master();
    let made = master
        .post("/v1/tenants", json!({"name": "acme", "quotas": {"stored_objects": 3}}))
        .await
        .expect(201)
        .json();
    let admin = master.with(&text(&made["admin_key"]));
    admin.register("math", &mock, json!({})).await;
    let key = admin.key_for(&["math"]).await;
    assert_contains(typed(admin.post("/key/generate", json!({})).await, 403), "at most 3");
    admin.ok("/key/update", json!({"key": key.key, "key_alias": "edits-still-work"})).await;
    master.key(json!({})).await;

    let quotas = json!({"quotas": {"stored_objects": null, "calls_per_minute": 1}});
    sentence(admin.send("PATCH", "/v1/tenants/acme", quotas.clone()).await, 403);
    let edited = master.send("PATCH", "/v1/tenants/acme", quotas).await.expect(200).json();
    assert_has(&edited["quotas"], json!({"stored_objects": 1_000_000, "calls_per_minute": 1}));
    admin.key(json!({})).await;
    key.rest_call("math", "add", three_and_five()).await.expect(200);
    key.rest_call("math", "add", three_and_five()).await.expect(429);

    malformed(master.send("PATCH", "/v1/tenants/acme", json!({"quotas": {"proceses": 1}})).await);
    for (name, status) in [("acme", 409), ("default", 409), ("../up", 400), ("Acme", 400)] {
        sentence(master.post("/v1/tenants", json!({"name": name})).await, status);
    }
    sentence(master.delete("/v1/tenants/default").await, 400);
    sentence(master.key(json!({"role": "proxy_admin"})).await.get("/v1/audit?ledger=operator").await, 403);
}
