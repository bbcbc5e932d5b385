//! What is particular to child processes.

use toolyard_testkit::process::{Signal, is_running, signal};
use toolyard_upstream::{Host, HostOptions, StdioConfig};
use toolyard_wire::{Json, Object};

use crate::rig::*;

fn command(command: &str, args: &[&str]) -> ServerConfig {
    let stdio = StdioConfig::new(command, args.iter().copied());
    let mut config = ServerConfig::new(toolyard_upstream::Transport::Stdio(stdio));
    config.retry.backoff = ms(10);
    config
}

#[tokio::test]
async fn a_banner_goes_to_the_log() {
    let (mock, host) = (Mock::legacy(), Host::new(HostOptions::default()));
    mock.set(|options| options.banner = "Notes server 1.0\r\n\n{starting}\nready...".into());
    observed(config(&mock, Stdio), |options| options.host = host.clone()).0.ready().await.unwrap();
    let tail = host.log("test").tail();
    assert!(tail.ends_with(&["Notes server 1.0".into(), "{starting}".into(), "ready...".into()]), "{tail:?}");
}

#[tokio::test]
async fn line_breaks_between_tokens_are_left_out() {
    let mock = Mock::legacy();
    mock.echo("echo");
    let arguments = Json::parse("{\r\n \"a\": \"x\\ny\"\n}").unwrap();
    let request = Request::new("tools/call", Object::new().with("name", "echo").with("arguments", arguments));
    assert_eq!(send(&connect(&mock, Stdio), request).await.unwrap(), r#"{ "a": "x\ny"}"#);
}

#[tokio::test]
async fn a_reply_past_the_limit_fails_its_own_call_alone() {
    for transport in [Stdio, Http] {
        let mock = Mock::legacy();
        let gate = mock.fixed("long", "x".repeat(300_000)).fixed("huge", "x".repeat(900_000)).gated("slow");
        let mut config = config(&mock, transport);
        config.max_message_bytes = 400_000;
        let server = open(config);
        let slow = spawn(&server, tool("slow"));
        assert_eq!(call(&server, "long").await.unwrap().len(), 300_000);
        let error = call(&server, "huge").await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        assert_says(&error, "400000 bytes");
        gate.open();
        slow.await.unwrap().unwrap();
        assert_eq!(mock.peers().len(), 1);
    }
}

#[tokio::test]
async fn a_reply_written_just_before_the_exit_arrives() {
    let mock = Mock::legacy();
    mock.tool("last", |call| async move {
        call.write(json!({"id": call.id(), "result": {"content": [{"text": "bye"}]}}).to_string());
        call.crash(0)
    });
    let server = connect(&mock, Stdio);
    for sessions in 1..=8 {
        until("a new process", || {
            sessions == 1 || mock.open_peers().iter().any(|peer| peer.id() == sessions)
        })
        .await;
        assert_eq!(call(&server, "last").await.unwrap(), "bye");
    }
}

#[tokio::test]
async fn a_call_that_could_not_be_written_goes_to_the_next_process() {
    let mock = Mock::legacy();
    mock.fixed("quick", "done");
    let server = connect(&mock, Stdio);
    for _ in 0..3 {
        call(&server, "quick").await.unwrap();
        let pid = server.status().pid.unwrap();
        signal(pid, Signal::KILL);
        // Blocks the runtime, so that the connection has not noticed when the next call comes.
        while is_running(pid)
            || std::fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.count() > 1)
        {
            std::thread::yield_now();
        }
    }
    assert_eq!((calls_of(&mock, "quick"), mock.peers().len()), (3, 3));
}

#[tokio::test]
async fn a_process_that_always_exits_is_started_four_times() {
    let folder = tempfile::tempdir().unwrap();
    let starts = folder.path().join("starts");
    let server = open(command("sh", &["-c", "echo >> \"$0\"; exit 3", starts.to_str().unwrap()]));
    server.start();
    reaches(&server, State::Failed).await;
    let error = call(&server, "any").await.unwrap_err();
    assert_says(&error, "status 3");
    assert!(!error.may_have_run() && error.retry_after().is_some() && server.status().next_retry.is_some());
    assert_eq!(std::fs::read(starts).unwrap().len(), 4);
}

#[tokio::test]
async fn a_missing_command_fails_at_once() {
    let server = open(command("no-such-mcp-server", &[]));
    assert_says(&server.ready().await.unwrap_err(), "no-such-mcp-server");
    assert_eq!(server.status().state, State::Failed);
}

#[tokio::test]
async fn a_handshake_that_never_ends_leaks_no_process() {
    let (mock, host) = (Mock::legacy(), Host::new(HostOptions::default()));
    mock.on("initialize", |_| std::future::pending::<Reply>());
    // Two processes at once would be refused as such.
    host.set_max_processes(1);
    let mut config = config(&mock, Stdio);
    config.connect_timeout = ms(100);
    let (server, _) = observed(config, |options| options.host = host.clone());
    eventually("the retries to be used up", async || {
        for outcome in futures_util::future::join_all((0..5).map(|_| server.list(ListKind::Tools))).await {
            assert_says(&outcome.unwrap_err(), "connect timeout");
        }
        (server.status().state == State::Failed).then_some(())
    })
    .await;
    until("the last process to end", || host.processes() == 0).await;
    assert!(mock.peers().len() <= 4 && mock.requests("notifications/cancelled").is_empty());
}

#[tokio::test]
async fn a_full_host_refuses_until_there_is_room() {
    let (mock, host) = (Mock::legacy(), Host::new(HostOptions::default()));
    host.set_max_processes(1);
    let [first, second] =
        [(); 2].map(|()| observed(config(&mock, Stdio), |options| options.host = host.clone()).0);
    first.ready().await.unwrap();
    assert_eq!(second.ready().await.unwrap_err().kind(), ErrorKind::Busy);
    first.close().await;
    second.ready().await.unwrap();
}

#[tokio::test]
async fn a_flood_does_not_starve_other_servers() {
    let flood = r#"{"jsonrpc":"2.0","id":"x","method":"ping"}"#;
    let (flooder, mock) = (open(command("yes", &[flood])), Mock::legacy());
    flooder.start();
    mock.fixed("quick", "done");
    let server = connect(&mock, Stdio);
    for _ in 0..20 {
        assert_eq!(call(&server, "quick").await.unwrap(), "done");
    }
    assert_eq!(flooder.status().state, State::Connecting);
}
