//! `server`, `key`, `tenant` and `rotate-secret`.

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Mock, Transport, json};

use crate::client_commands::{as_json, ok, refused, with_input};
use crate::support::{assert_contains, assert_lacks, launch, serve};

const TOKEN: &str = "upstream-token-5d41402abc";

fn echoing() -> Mock {
    let mock = Mock::legacy();
    mock.echo("echo").echo("other");
    mock
}

fn last_header(mock: &Mock, name: &str) -> Option<String> {
    mock.requests("tools/call").last().unwrap().header(name).map(str::to_owned)
}

#[tokio::test]
async fn a_server_is_added_changed_tested_and_removed() {
    let (mock, yard) = (echoing(), launch().serve().await);
    assert_contains(ok(&yard, &["server", "test", "git", &mock.url()]).await, "echo, other");
    let secret_header = format!("X-Api-Token: {TOKEN}");
    let add = [
        "server",
        "add",
        "git",
        &mock.url(),
        "--auth-value",
        "-",
        "--header",
        &secret_header,
        "--label",
        "dev",
    ];
    assert!(with_input(&yard, &add, &format!("{TOKEN}\n")).await.status.success());
    assert_contains(refused(&yard, &["server", "add", "git", &mock.url()]).await, "already exists");

    ok(&yard, &["server", "update", "git", "--header", "X-Region: eu", "--set", "timeout=7"]).await;
    ok(&yard, &["call", "git-echo"]).await;
    assert_eq!(last_header(&mock, "authorization"), Some(format!("Bearer {TOKEN}")));
    assert_eq!(last_header(&mock, "x-api-token").as_deref(), Some(TOKEN));
    assert_eq!(last_header(&mock, "x-region").as_deref(), Some("eu"));
    ok(&yard, &["server", "update", "git", "--header", "x-region:"]).await;
    ok(&yard, &["call", "git-echo"]).await;
    assert_eq!(last_header(&mock, "x-region"), None);

    let shown = ok(&yard, &["server", "show", "git"]).await + &ok(&yard, &["server", "list"]).await;
    assert_contains(&shown, "timeout: 7");
    assert_contains(&shown, "store");
    assert_lacks(&shown, TOKEN);
    assert_contains(ok(&yard, &["server", "test", "git"]).await, "git answers");
    assert_eq!(as_json(&yard, &["server", "reconnect", "git"]).await["name"], "git");
    mock.stop().await;
    assert_contains(refused(&yard, &["server", "test", "git"]).await, "does not answer");
    assert_contains(refused(&yard, &["server", "test", "new", &mock.url()]).await, "Failed to connect");
    ok(&yard, &["server", "remove", "git"]).await;
    assert_contains(refused(&yard, &["server", "show", "git"]).await, "there is no server `git`");
}

#[tokio::test]
async fn a_command_is_added_where_the_file_allows_it() {
    let mock = echoing();
    let yard = serve(json!({"stdio_commands": [mock.command()]})).await;
    let args = mock.args();
    let add =
        ["server", "add", "local", "--", mock.command()].into_iter().chain(args.iter().map(String::as_str));
    ok(&yard, &add.collect::<Vec<_>>()).await;
    ok(&yard, &["call", "local-echo"]).await;
    assert_contains(refused(&yard, &["server", "add", "other", "--", "cat"]).await, "stdio_commands");
}

#[tokio::test]
async fn importing_a_clients_file_takes_what_it_can_and_never_a_placeholder() {
    let (mock, yard) = (echoing(), launch().serve().await);
    let unfilled = json!({"url": mock.url(), "headers": {"Authorization": "Bearer ${TOKEN}"}});
    yard.write("mcp.json", json!({"mcpServers": {"good": {"url": mock.url()}, "unfilled": unfilled}}));
    let first = refused(&yard, &["server", "import", "mcp.json"]).await;
    assert_contains(&first, "placeholder");
    assert_contains(&first, "1 of 2 servers");
    assert_contains(refused(&yard, &["server", "import", "mcp.json"]).await, "skipped");
    assert_eq!(as_json(&yard, &["server", "list"]).await.as_array().unwrap().len(), 1);
    ok(&yard, &["call", "good-echo"]).await;
}

#[tokio::test]
async fn a_key_is_made_narrowed_blocked_and_deleted() {
    let mock = echoing();
    let yard =
        serve(json!({"mcp_servers": {"a": mock.entry(Transport::Http), "b": mock.entry(Transport::Http)}}))
            .await;
    let create =
        ["key", "create", "ci", "--server", "a", "--tool", "b/echo", "--budget", "2.5", "--expires", "30d"];
    let key = ok(&yard, &create).await.trim().to_owned();
    let tools = async || {
        let tools = as_json(&yard, &["tools", "--key", &key]).await;
        tools["tools"].as_array().unwrap().iter().map(|tool| tool["name"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(tools().await, ["a-echo", "a-other", "b-echo"]);
    ok(&yard, &["key", "update", "ci", "--rpm", "100", "--expires", "never"]).await;
    assert_eq!(tools().await.len(), 3);
    ok(&yard, &["key", "update", &key, "--tool", "a/other"]).await;
    assert_eq!(tools().await, ["a-other"]);
    let info = as_json(&yard, &["key", "show", "ci"]).await["info"].clone();
    assert_eq!(
        [&info["rpm_limit"], &info["max_budget"], &info["expires"]],
        [&json!(100), &json!(2.5), &json!(null)]
    );

    let listed = ok(&yard, &["key", "list"]).await;
    let short_hash = listed.lines().nth(1).unwrap().split_whitespace().nth(1).unwrap();
    ok(&yard, &["key", "block", short_hash]).await;
    assert_contains(refused(&yard, &["tools", "--key", &key]).await, "blocked");
    assert_contains(ok(&yard, &["key", "show", "ci"]).await, "state: blocked");
    ok(&yard, &["key", "unblock", "ci"]).await;
    refused(&yard, &["key", "create", "--key", &key]).await;
    assert_eq!(tools().await.len(), 1);
    assert_contains(refused(&yard, &["key", "delete", ""]).await, "empty");
    ok(&yard, &["key", "delete", "ci"]).await;
    refused(&yard, &["tools", "--key", &key]).await;
    assert_contains(refused(&yard, &["key", "show", "ci"]).await, "there is no key `ci`");
    assert_contains(yard.run(&["key", "create", "--server", "typo"]).await.stderr, "no server `typo`");
}

#[tokio::test]
async fn key_list_goes_through_every_page() {
    let key = |n| (format!("key{n}"), json!({"key": format!("sk-0123456789abcdef-{n}")}));
    let yard = serve(json!({"keys": (0..150).map(key).collect::<serde_json::Value>()})).await;
    assert_eq!(as_json(&yard, &["key", "list"]).await["keys"].as_array().unwrap().len(), 150);
}

#[tokio::test]
async fn a_tenant_is_made_suspended_and_deleted() {
    let (mock, yard) = (echoing(), launch().serve().await);
    let admin = ok(&yard, &["tenant", "create", "acme", "--quota", "processes=3"]).await.trim().to_owned();
    ok(&yard, &["server", "add", "git", &mock.url(), "--tenant", "acme"]).await;
    ok(&yard, &["call", "git-echo", "--key", &admin]).await;
    refused(&yard, &["call", "git-echo"]).await;
    assert_contains(refused(&yard, &["tenant", "list", "--key", &admin]).await, "master key");

    ok(&yard, &["tenant", "update", "acme", "--quota", "calls_per_minute=500"]).await;
    let shown = ok(&yard, &["tenant", "show", "acme"]).await;
    assert_contains(&shown, "  processes: 3");
    assert_contains(&shown, "  calls_per_minute: 500");
    ok(&yard, &["tenant", "suspend", "acme"]).await;
    assert_contains(ok(&yard, &["tenant", "list"]).await, "suspended");
    refused(&yard, &["call", "git-echo", "--key", &admin]).await;
    ok(&yard, &["tenant", "resume", "acme"]).await;
    assert_contains(refused(&yard, &["tenant", "delete", "acme"]).await, "--yes");
    ok(&yard, &["call", "git-echo", "--key", &admin]).await;
    ok(&yard, &["tenant", "delete", "acme", "--yes"]).await;
    assert_lacks(ok(&yard, &["tenant", "list"]).await, "acme");
}

#[tokio::test]
async fn after_a_rotation_only_the_new_secret_opens_the_credentials() {
    const NEW: &str = "a-new-secret-0123456789";
    let mock = echoing();
    let rotating = launch().env("TOOLYARD_NEW_SECRET_KEY", NEW);
    assert_contains(refused(&rotating, &["rotate-secret"]).await, "no toolyard database");
    let mut yard = launch().serve().await;
    ok(&yard, &["server", "add", "git", &mock.url(), "--auth-value", TOKEN]).await;
    assert_contains(refused(&yard, &["rotate-secret"]).await, "TOOLYARD_NEW_SECRET_KEY");
    assert_eq!(yard.run(&["rotate-secret", NEW]).await.code, Some(2));

    assert!(with_input(&yard, &["rotate-secret"], "an-interim-secret-0123456789\n").await.status.success());
    ok(&yard, &["server", "update", "git", "--description", "still managed"]).await;
    yard.stop(Signal::TERM).await;
    let rotating = rotating.env("TOOLYARD_DATA_DIR", yard.data_dir().display());
    assert_contains(refused(&rotating, &["rotate-secret"]).await, "another secret");
    ok(&rotating.env("TOOLYARD_SECRET_KEY", "an-interim-secret-0123456789"), &["rotate-secret"]).await;
    assert_contains(refused(&yard, &["serve", "--port", "0"]).await, "TOOLYARD_SECRET_KEY");

    let next = launch().env("TOOLYARD_SECRET_KEY", NEW);
    std::fs::rename(yard.data_dir(), next.data_dir()).unwrap();
    ok(&*next.serve().await, &["call", "git-echo"]).await;
    assert_eq!(last_header(&mock, "authorization"), Some(format!("Bearer {TOKEN}")));
}
