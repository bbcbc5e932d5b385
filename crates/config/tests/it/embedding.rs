//! The `call` example, which embeds the supervised client.

use tokio::process::Command;
use toolyard_testkit::process::is_running;
use toolyard_testkit::{Mock, Transport, json, within};

#[allow(dead_code, reason = "its `main`")]
#[path = "../../examples/call.rs"]
mod example;

#[tokio::test]
async fn the_example_lists_and_calls_the_servers_of_a_file() {
    let (notes, crm) = (Mock::legacy(), Mock::modern());
    notes.echo("echo");
    crm.fixed("find", "found");
    let servers = json!({
        "notes": notes.entry(Transport::Stdio),
        "crm": crm.entry_with(Transport::Http, json!({"auth_type": "api_key", "auth_value": "key-of-the-crm"})),
        "broken": {"command": "toolyard-no-such-program"},
    });
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("mcp.json");
    std::fs::write(&file, json!({"mcpServers": servers}).to_string()).unwrap();
    let run = async |arguments: &[&str]| {
        let all: Vec<String> = file.to_str().iter().chain(arguments).map(ToString::to_string).collect();
        within("the example", example::run(&all)).await
    };

    let listed = run(&[]).await.unwrap();
    assert!(listed.starts_with("broken is down: ") && listed.ends_with("\ncrm find\nnotes echo"), "{listed}");
    assert_eq!(crm.requests("tools/list")[0].header("x-api-key"), Some("key-of-the-crm"));

    let called = run(&["notes", "echo", r#"{"n":1.10}"#]).await.unwrap();
    assert!(called.contains(r#"{\"n\":1.10}"#), "{called}");
    assert!(!notes.peers().iter().any(|peer| is_running(peer.process().pid)));
    assert!(run(&["broken", "echo"]).await.unwrap_err().to_string().contains("toolyard-no-such-program"));
}

#[tokio::test]
async fn the_libraries_bring_no_http_server_or_database() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args("tree --offline -p toolyard-config -e normal --prefix none --format".split(' ')).arg("{p} {f}");
    let output = tree.output().await.unwrap();
    let tree = String::from_utf8_lossy(&output.stdout);
    assert!(tree.contains("toolyard-upstream"), "{output:?}");
    for line in tree.lines() {
        let package = line.split(' ').next().unwrap();
        let heavy = ["sql", "postgres", "axum", "toolyard-store", "toolyard-http"];
        assert!(!heavy.iter().any(|word| package.contains(word)), "{line}");
        assert!(!(package.starts_with("hyper") && line.contains("server")), "{line}");
    }
}
