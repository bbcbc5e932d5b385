//! `status`, `reload`, `tools`, `call` and `audit`, and how they find their gateway.

use std::fs::File;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use toolyard_testkit::process::Signal;
use toolyard_testkit::{Launch, MASTER_KEY, Mock, Reply, Transport, Value, Yard, json, until};

use crate::support::{ANN, assert_contains, assert_lacks, launch, one_server, serve, serve_one};

/// The output of a command that must succeed.
pub(crate) async fn ok(launch: &Launch, args: &[&str]) -> String {
    let output = launch.run(args).await;
    assert_eq!(output.code, Some(0), "{args:?}: {output:?}");
    output.stdout
}

pub(crate) async fn as_json(launch: &Launch, args: &[&str]) -> Value {
    serde_json::from_str(&ok(launch, &[args, &["--json"]].concat()).await).unwrap()
}

/// All that a command wrote which must fail.
pub(crate) async fn refused(launch: &Launch, args: &[&str]) -> String {
    let output = launch.run(args).await;
    assert!(matches!(output.code, Some(1 | 3 | 4)), "{args:?}: {output:?}");
    assert_contains(&output.stderr, "error: ");
    output.stdout + &output.stderr
}

pub(crate) async fn with_input(launch: &Launch, args: &[&str], input: &str) -> std::process::Output {
    launch.write("input", input);
    let mut command = tokio::process::Command::from(launch.command(args));
    command.stdin(File::open(launch.path("input")).unwrap()).output().await.unwrap()
}

async fn with_echo() -> (Mock, Yard) {
    let mock = Mock::legacy();
    mock.echo("echo");
    let yard = serve_one(mock.entry(Transport::Http)).await;
    (mock, yard)
}

#[tokio::test]
async fn status_says_why_a_server_is_down_and_what_to_do() {
    let (up, down) = (Mock::legacy(), Mock::legacy());
    up.echo("echo");
    down.stop().await;
    let yard =
        serve(json!({"mcp_servers": {"up": up.entry(Transport::Http), "down": down.entry(Transport::Http)}}))
            .await;
    let listing = yard.run(&["tools"]).await;
    assert_contains(listing.stdout, "up-echo");
    assert_contains(listing.stderr, "down is left out");

    let status = toolyard_testkit::eventually("a planned retry", async || {
        Some(ok(&yard, &["status"]).await).filter(|status| status.contains("next retry: "))
    })
    .await;
    let row: Vec<_> =
        status.lines().find(|line| line.starts_with("up ")).unwrap().split_whitespace().collect();
    assert_eq!([row[1], row[2], row[4], row[5]], ["http", "connected", "ago", "1"], "{status}");
    assert_contains(&status, "why: ");
    assert_contains(&status, "check that it is running there");
    assert_eq!(as_json(&yard, &["status"]).await["servers"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn reload_says_what_changed_and_fails_on_a_broken_file() {
    let (mock, yard) = with_echo().await;
    assert_contains(ok(&yard, &["reload"]).await, "No server has changed");
    assert_contains(ok(&yard, &["reload", "--force"]).await, "restarted: up");
    let mut config = one_server(mock.entry(Transport::Http));
    config["mcp_servers"]["second"] = mock.entry(Transport::Http);
    yard.rewrite_config(&config);
    assert_contains(ok(&yard, &["reload"]).await, "added: second");

    config["mcp_servers"]["third"] = json!({"description": "it is nowhere"});
    yard.rewrite_config(&config);
    assert_contains(refused(&yard, &["reload"]).await, "neither `command` nor `url`");
    yard.rewrite_config("mcp_servers: [");
    assert_contains(refused(&yard, &["reload"]).await, "the running one stays");
    assert_contains(refused(&yard, &["reload", "--key", ANN]).await, "admin");
    assert_contains(ok(&yard, &["tools"]).await, "second-echo");
}

#[tokio::test]
async fn the_folders_key_goes_only_to_the_folders_gateway() {
    let mut yard = launch().without_env("TOOLYARD_MASTER_KEY").serve().await;
    ok(&yard, &["status"]).await;
    ok(&yard, &["status", "--url", &yard.url("/mcp")]).await;
    let stranger = Mock::legacy();
    let other = launch().env("TOOLYARD_MASTER_KEY", yard.master_key()).serve().await;
    // It would accept the key, if it were sent.
    assert_contains(refused(&yard, &["status", "--url", &other.url("")]).await, "No key was sent");
    ok(&yard, &["status", "--url", &other.url(""), "--key", &yard.master_key()]).await;
    ok(&launch().env("TOOLYARD_URL", other.url("")).env("TOOLYARD_KEY", yard.master_key()), &["status"])
        .await;
    assert_contains(refused(&yard, &["status", "--url", &stranger.origin()]).await, "--url");

    let url = yard.url("");
    yard.stop(Signal::KILL).await;
    assert_contains(refused(&yard, &["status"]).await, "no gateway is running");
    assert_contains(refused(&yard, &["status", "--url", &url]).await, "check that the gateway is running");
}

#[tokio::test]
async fn commands_work_over_https_with_a_certificate_that_is_trusted() {
    let (_mock, yard) = with_echo().await;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    #[allow(deprecated, reason = "it is the provider that the gateway is built with")]
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der()).into();
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, behind) =
        (format!("https://{}", listener.local_addr().unwrap()), yard.url("").replace("http://", ""));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            if let Ok(mut client) = acceptor.accept(client).await {
                let _ = tokio::io::copy_bidirectional(
                    &mut client,
                    &mut TcpStream::connect(&behind).await.unwrap(),
                )
                .await;
            }
        }
    });
    yard.write("ca.pem", issued.cert.pem());
    assert_contains(refused(&yard, &["tools", "--url", &url, "--key", ANN]).await, "--ca-file");
    assert_contains(
        ok(&yard, &["tools", "--url", &url, "--key", ANN, "--ca-file", "ca.pem"]).await,
        "up-echo",
    );
}

#[tokio::test]
async fn tools_lists_every_page_of_the_tenant_that_is_named() {
    let mock = Mock::legacy();
    mock.echo("a").echo("b").echo("c");
    let servers = json!({"mcp_servers": {"up": mock.entry(Transport::Http)}});
    let yard = serve(json!({"limits": {"page_size": 2}, "tenants": {"acme": servers}})).await;
    let names = async |args: &[&str]| -> Vec<Value> {
        as_json(&yard, args).await["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].clone())
            .collect()
    };
    assert!(names(&["tools"]).await.is_empty());
    assert_eq!(names(&["tools", "--tenant", "acme"]).await, ["up-a", "up-b", "up-c"]);
    assert_eq!(names(&["tools", "--tenant", "acme", "--server", "up"]).await, ["a", "b", "c"]);
    assert_contains(refused(&yard, &["tools", "--tenant", "../x"]).await, "--tenant");
    refused(&yard, &["tools", "--tenant", "nobody"]).await;
}

#[tokio::test]
async fn call_keeps_the_bytes_of_arguments_and_results() {
    const EXACT: &str = r#"{"z":123456789012345678901234567890,"a":1.10,"e":"\u00e9"}"#;
    let (mock, yard) = with_echo().await;
    mock.tool("exact", |call| async move {
        call.progress(1, "on the way");
        let result = format!(r#"{{"content":[],"structuredContent":{EXACT},"unknown":1e2}}"#);
        Reply::Verbatim(result)
    });
    let printed = ok(&yard, &["call", "up-exact", EXACT, "--json"]).await;
    assert_contains(&printed, &format!(r#""structuredContent":{EXACT},"unknown":1e2"#));
    yard.write("arguments.json", EXACT);
    assert_eq!(ok(&yard, &["call", "exact", "@arguments.json", "--server", "up"]).await.trim(), EXACT);
    assert!(with_input(&yard, &["call", "up-exact", "-"], EXACT).await.status.success());
    let sent = mock.requests("tools/call");
    assert_eq!(sent.iter().map(|call| call.raw_at("/params/arguments")).collect::<Vec<_>>(), [EXACT; 3]);
}

#[tokio::test]
async fn a_call_that_fails_exits_with_its_reason() {
    let mock = Mock::legacy();
    mock.fixed("fails", Reply::failure("the disk is full"))
        .fixed("errs", Reply::error(-32001, "no such ticket"));
    mock.gated("hangs");
    let yard = serve_one(mock.entry(Transport::Http)).await;
    for arguments in ["[1]", "{broken"] {
        assert_contains(refused(&yard, &["call", "up-fails", arguments]).await, "must be a JSON object");
    }
    assert!(mock.requests("tools/call").is_empty());
    assert_contains(refused(&yard, &["call", "up-fails"]).await, "the disk is full");
    assert_contains(refused(&yard, &["call", "up-fails", "--json"]).await, r#""isError":true"#);
    assert_contains(refused(&yard, &["call", "up-errs"]).await, "no such ticket (error -32001");
    assert_contains(refused(&yard, &["call", "up-absent"]).await, "up-absent");
    assert_contains(
        refused(&yard, &["call", "up-hangs", "--max-time", "200ms"]).await,
        "may have been carried out",
    );
}

#[tokio::test]
async fn nothing_that_others_wrote_can_steer_a_terminal_or_a_spreadsheet() {
    const STEERING: &str = "=1+1;@cmd \u{1b}]0;title\u{7}\u{9b}2J\u{202e}\r\"x\"";
    let mock = Mock::legacy();
    mock.fixed("says", STEERING).fixed("fails", Reply::failure(STEERING));
    let yard =
        serve_one(mock.entry_with(Transport::Http, json!({"tool_name_to_description": {"says": STEERING}})))
            .await;
    let printed = [
        ok(&yard, &["tools"]).await,
        ok(&yard, &["call", "up-says"]).await,
        refused(&yard, &["call", "up-fails"]).await,
        refused(&yard, &["call", STEERING]).await,
        ok(&yard, &["audit"]).await,
        ok(&yard, &["audit", "--format", "csv"]).await,
    ];
    for text in &printed {
        assert_contains(text, "1+1");
        assert!(!text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']), "{text:?}");
    }
    assert_contains(&printed[5], r#","'=1+1;'@cmd \u001b]0;title\u0007\u009b2J\u202e\u000d""x""","#);
    assert_lacks(&printed[5], ",\"=");
}

#[tokio::test]
async fn audit_filters_and_exports_every_record_in_order() {
    let (_mock, yard) = with_echo().await;
    ok(&yard, &["call", "up-echo", r#"{"n":1.10}"#, "--key", ANN]).await;
    refused(&yard, &["call", "up-absent", "--key", ANN]).await;
    let client = yard.client(toolyard_testkit::Door::of(toolyard_testkit::Era::Modern)).await;
    for n in 0..1001 {
        client.call("up-echo", json!({"n": n})).await;
    }
    let lines = async |args: &[&str]| -> Vec<String> {
        ok(&yard, &[&["audit"], args].concat()).await.lines().map(str::to_owned).collect()
    };
    let all = lines(&["--json"]).await;
    assert_eq!(all.len(), 1003);
    assert_contains(&all[0], r#""arguments":{"n":1.10}"#);
    assert_eq!(lines(&["--json", "-n", "1002"]).await, all[1..]);
    assert_eq!(lines(&["--json", "--by", ANN]).await, all[..2]);
    assert_eq!(
        lines(&["--json", "--by", "ann", "--status", "success", "--server", "up", "--tool", "echo"]).await,
        all[..1]
    );
    assert_eq!(lines(&["--json", "--since", "1h", "-n", "1"]).await, all[1002..]);
    assert!(lines(&["--json", "--until", "1h"]).await.is_empty());
    assert_eq!(lines(&[]).await.len(), 1 + 50);
    assert_eq!(lines(&["--format", "csv"]).await.len(), 1 + 1003);
    assert_contains(refused(&yard, &["audit", "--status", "good"]).await, "success");
}

#[tokio::test]
async fn audit_follows_new_records() {
    let (_mock, yard) = with_echo().await;
    ok(&yard, &["call", "up-echo", r#"{"n":"before"}"#]).await;
    let mut command =
        tokio::process::Command::from(yard.command(&["audit", "--follow", "--json", "--key", MASTER_KEY]));
    let _follower =
        command.stdout(File::create(yard.path("followed")).unwrap()).kill_on_drop(true).spawn().unwrap();
    let followed = || std::fs::read_to_string(yard.path("followed")).unwrap();
    until("the earlier record", || followed().contains("before")).await;
    ok(&yard, &["call", "up-echo", r#"{"n":"after"}"#]).await;
    until("the later record", || followed().contains("after")).await;
    assert_eq!(followed().lines().count(), 2);
}
