//! What is stored, beside what the files define.

use toolyard_store::{Batch, Document, Location, Store};
use toolyard_testkit::Transport;
use toolyard_testkit::process::Signal;

use super::*;
use crate::support::{ANN, BOB, assert_contains, serve};

#[tokio::test]
async fn what_a_file_defines_is_read_only_and_wins_until_it_leaves() {
    let (stored, filed) = (sessionless(), sessionless());
    stored.fixed("who", "stored");
    filed.fixed("who", "filed");
    let yard = serve(json!({})).await;
    let admin = master(&yard);
    let id = admin.register("git", &stored, json!({})).await;
    let key = admin.with(ANN);
    admin.key(json!({"key": ANN, "key_alias": "stored"})).await;

    let keys = json!({"ci": with(granting(&["git"]), json!({"key": ANN}))});
    yard.rewrite_config(json!({"mcp_servers": {"git": filed.entry(Transport::Http)}, "keys": keys}));
    admin.ok("/v1/reload", json!({})).await;
    assert_eq!(key.call("git-who", json!({})).await.as_deref(), Some("filed"));
    assert_has(&admin.read("/v1/mcp/server/git").await, json!({"is_config": true}));
    assert_contains(&admin.read("/v1/status").await["problems"], &id);
    assert_contains(sentence(admin.edit("git", json!({"description": "x"})).await, 400), "config file");
    sentence(admin.delete("/v1/mcp/server/git").await, 400);
    sentence(admin.post("/v1/mcp/server", json!({"alias": "Git", "url": stored.sse_url()})).await, 400);
    for (path, body) in [
        ("/key/block", json!({"key": ANN})),
        ("/key/delete", json!({"keys": [ANN]})),
        ("/key/generate", json!({"key_alias": "ci"})),
    ] {
        typed(admin.post(path, body).await, 400);
    }

    yard.rewrite_config(json!({}));
    admin.ok("/v1/reload", json!({})).await;
    assert_eq!(admin.call("git-who", json!({})).await.as_deref(), Some("stored"));
    assert_eq!(key.read("/key/info").await["info"]["key_alias"], "stored");
    assert_eq!(admin.read("/v1/status").await["problems"], json!([]));
}

#[tokio::test]
async fn a_key_can_move_between_the_tenants_of_a_file() {
    let config =
        |first, second| json!({"tenants": {"a": {"keys": {"of_a": first}}, "b": {"keys": {"of_b": second}}}});
    let yard = serve(config(ANN, BOB)).await;
    yard.rewrite_config(config(BOB, ANN));
    master(&yard).ok("/v1/reload", json!({})).await;
    for (key, alias) in [(BOB, "of_a"), (ANN, "of_b")] {
        assert_eq!(master(&yard).with(key).read("/key/info").await["info"]["key_alias"], alias);
    }
}

#[tokio::test]
async fn a_tenant_that_leaves_the_file_is_closed_and_comes_back_with_its_data() {
    let (mock, config) = (math(), json!({"tenants": {"acme": {"keys": {"ann": ANN}}}}));
    let mut yard = serve(config.clone()).await;
    let inside = master(&yard).under("acme");
    let key = inside.key_for(&[&inside.register("math", &mock, json!({})).await]).await.key;
    sentence(master(&yard).post("/v1/tenants/acme/suspend", json!({})).await, 400);

    yard.rewrite_config(json!({}));
    assert_eq!(
        master(&yard).ok("/v1/reload", json!({})).await["tenants"]["acme"]["removed"],
        json!(["math"])
    );
    typed(master(&yard).with(&key).get("/key/info").await, 401);
    yard.restart().await;
    let master = master(&yard);
    typed(master.with(&key).get("/key/info").await, 401);
    assert_eq!(master.read("/v1/tenants/acme").await["status"], "dormant");
    assert_contains(sentence(master.post("/v1/tenants", json!({"name": "acme"})).await, 409), "delete");

    yard.rewrite_config(config);
    master.ok("/v1/reload", json!({})).await;
    assert_eq!(master.with(&key).tools().await, math_tools(&["math"]));
}

#[tokio::test]
async fn what_no_longer_validates_fails_closed_and_does_not_stop_the_start() {
    let (child, mock) = (math(), math());
    let mut yard = serve(json!({"stdio_commands": [child.command()]})).await;
    let admin = master(&yard);
    admin
        .post("/v1/mcp/server", child.entry_with(Transport::Stdio, json!({"server_name": "child"})))
        .await
        .expect(201);
    admin.register("math", &mock, json!({})).await;
    let (capped, sound) = (
        admin.key(with(granting(&["math"]), json!({"user_id": "ann"}))).await,
        admin.key_for(&["math"]).await,
    );
    let acme = admin.tenant("acme").await;
    yard.stop(Signal::TERM).await;

    let store = open_store(&yard).await;
    let mut batch = Batch::new();
    for (tenant, kind, id) in
        [("default", "user", "ann"), ("default", "server", "odd"), ("acme", "tenant", "acme")]
    {
        batch = batch.put(Document::new(tenant, kind, id, &json!({"from": "a later version"})).unwrap());
    }
    store.write(batch).await.unwrap();
    yard.rewrite_config(json!({}));
    let started = child.peers().len();
    yard.start().await;

    let admin = master(&yard);
    assert_eq!(admin.with(&sound.key).tools().await, math_tools(&["math"]));
    typed(admin.with(&capped.key).get("/key/info").await, 401);
    typed(admin.with(&acme.key).get("/key/info").await, 403);
    assert_has(&yard.status_of("child").await, json!({"status": "failed", "transport": "stdio"}));
    let problems = &admin.read("/v1/status").await["problems"];
    for named in ["`ann`", "`odd`", "stdio_commands"] {
        assert_contains(problems, named);
    }
    assert_eq!((admin.call("child-add", three_and_five()).await, child.peers().len()), (None, started));

    admin.delete("/v1/mcp/server/odd").await.expect(202);
    admin.ok("/user/delete", json!({"user_ids": ["ann"]})).await;
    yard.rewrite_config(json!({"stdio_commands": [child.command()]}));
    admin.ok("/v1/reload", json!({})).await;
    assert_eq!(admin.call("child-add", three_and_five()).await.as_deref(), Some("8"));
    assert_eq!(admin.read("/v1/status").await["problems"], json!([]));
}

async fn open_store(yard: &Yard) -> Store {
    Store::open(Location::Sqlite(yard.data_dir().join("toolyard.db")), &MASTER_KEY.into()).await.unwrap()
}
