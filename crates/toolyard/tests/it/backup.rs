//! `toolyard backup`, and starting on what it wrote.

use std::os::unix::fs::PermissionsExt;

use toolyard_testkit::{Mock, json};

use crate::audit::records;
use crate::rest;
use crate::support::{assert_contains, assert_lacks, launch};

#[tokio::test]
async fn a_backup_of_a_running_gateway_restores_keys_credentials_and_records() {
    let mock = Mock::legacy();
    let yard = launch().without_env("TOOLYARD_MASTER_KEY").serve().await;
    let server = json!({
        "server_id": "up", "server_name": "up", "transport": "http", "url": mock.echo("echo").url(),
        "auth_type": "api_key", "credentials": {"auth_value": "the-upstream-secret"},
    });
    yard.post("/v1/mcp/server", server).await.expect(201);
    let issued =
        yard.post("/key/generate", json!({"object_permission": {"mcp_servers": ["up"]}})).await.json();
    let key = issued["key"].as_str().unwrap();
    rest::call(&yard, "up", "echo", json!({})).key(key).send().await.expect(200);
    records(&yard, "").await;

    // A writer that is halfway through neither holds the backup up nor shows in it.
    let writer = rusqlite::Connection::open(yard.data_dir().join("toolyard.db")).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE; DELETE FROM records").unwrap();
    let restored = launch().without_env("TOOLYARD_MASTER_KEY");
    let output = yard.run(&["backup", restored.data_dir().to_str().unwrap()]).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert_contains(&output.stdout, "holds the generated master key");
    assert_lacks(&output.stdout, &yard.master_key());
    for (name, mode) in [("data", 0o700), ("data/toolyard.db", 0o600), ("data/master.key", 0o600)] {
        assert_eq!(restored.path(name).metadata().unwrap().permissions().mode() & 0o777, mode, "{name}");
    }

    let restored = restored.serve().await;
    assert_eq!(restored.master_key(), yard.master_key());
    rest::call(&restored, "up", "echo", json!({})).key(key).send().await.expect(200);
    assert_eq!(mock.requests("tools/call")[1].header("x-api-key"), Some("the-upstream-secret"));
    assert_eq!(records(&restored, "kind=tool_call").await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_backup_that_cannot_be_made_leaves_nothing_and_overwrites_nothing() {
    let launch = launch().file("taken/file", "mine").file("damaged/toolyard.db", "no database ".repeat(999));
    for (arguments, says) in [
        (&["backup", "out/new"][..], "there is no database in"),
        (&["backup", "taken", "--data-dir", "damaged"], "exists already"),
        (&["backup", "out/new", "--data-dir", "damaged"], "cannot write the backup"),
        (&["backup", "out/new", "--database-url", "postgres://127.0.0.1:1/db"], "pg_dump"),
    ] {
        let output = launch.run(arguments).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_contains(output.stderr, says);
        assert_eq!(launch.path("out").read_dir().into_iter().flatten().count(), 0);
    }
    assert_eq!(std::fs::read_to_string(launch.path("taken/file")).unwrap(), "mine");
}
