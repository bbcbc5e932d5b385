//! SIGTERM drains, and no child outlives its server's entry or the gateway.

use toolyard_testkit::process::{self, Signal};
use toolyard_testkit::{Door, Http, Mock, Transport, Yard, eventually, json, until};

use crate::support::*;
use crate::watch::*;

/// A launcher that leaves two stubborn processes behind, one of them outside its process group.
const WRAPPER: &str = "trap '' TERM\nsleep 100 &\nsetsid sleep 100 &\nexec \"$@\"\n";

/// A gateway whose one server ignores both the end of its input and SIGTERM, and all its descendants.
async fn stubborn_family(mock: &Mock) -> (Yard, Vec<u32>) {
    mock.echo("echo").set(|options| options.lingers = true);
    let entry = json!({"command": "sh", "args": ["wrapper.sh", mock.command(), mock.args()[0]]});
    let yard = launch().file("wrapper.sh", WRAPPER).config(one_server(entry)).serve().await;
    up(&yard, "up").await;
    assert_eq!(process::descendants(pids(mock)[0]).len(), 2);
    let family = process::descendants(yard.pid());
    (yard, family)
}

#[tokio::test]
async fn no_descendant_survives_sigterm() {
    let mock = Mock::legacy();
    let (mut yard, family) = stubborn_family(&mock).await;
    assert_eq!(yard.stop(Signal::TERM).await.code(), Some(0));
    assert!(!process::is_running(pids(&mock)[0]));
    ended(&family).await;
}

#[tokio::test]
async fn no_descendant_survives_sigkill() {
    let mock = Mock::legacy();
    let (mut yard, family) = stubborn_family(&mock).await;
    yard.stop(Signal::KILL).await;
    ended(&family).await;
}

#[tokio::test]
async fn no_descendant_or_zombie_survives_the_removal_of_its_server() {
    let mock = Mock::legacy();
    let (yard, family) = stubborn_family(&mock).await;
    yard.rewrite_config(json!({"mcp_servers": {}}));
    yard.signal(Signal::HUP);
    ended(&family).await;
    until("every child to be reaped", || process::descendants(yard.pid()).is_empty()).await;
}

#[tokio::test]
async fn no_descendant_survives_the_crash_of_its_server() {
    let mock = Mock::legacy();
    let (_yard, _) = stubborn_family(&mock).await;
    let orphans = process::descendants(pids(&mock)[0]);
    mock.peers()[0].crash(1);
    ended(&orphans).await;
}

#[tokio::test]
async fn sigterm_lets_calls_finish_and_takes_no_new_ones() {
    for route in Route::networked() {
        let mock = route.mock();
        let gate = mock.gated("slow");
        let mut yard = serve_one(mock.entry(route.transport)).await;
        let client = yard.client(route.door).await;
        let _listen = client.watch(&[]).await;
        let call = client.begin_call("up-slow", json!({}));
        mock.wait_for(1, "tools/call").await;

        yard.signal(Signal::TERM);
        let readiness = Http::get(yard.url("/health/readiness"));
        eventually("a refusal", async || {
            readiness.clone().try_open().await.map_or(true, |stream| stream.head.status != 200).then_some(())
        })
        .await;
        gate.open();
        assert_eq!(call.reply().await.text(), "{}");
        assert_eq!(yard.exited().await.code(), Some(0));
        assert_lacks(yard.logs(), "cut off");
        until("the end of its processes and sessions", || mock.open_peers().is_empty()).await;
    }
}

#[tokio::test]
async fn the_drain_ends_at_its_limit_or_at_a_second_signal_and_callers_are_told() {
    for (limit, impatient) in [("200ms", false), ("1h", true)] {
        let mock = Mock::legacy();
        mock.gated("slow");
        let mut config = one_server(mock.entry(Transport::Stdio));
        config["limits"] = json!({"drain": limit});
        let mut yard = serve(config).await;
        let client = yard.client(Door::LEGACY).await;
        let call = client.begin_call("up-slow", json!({}));
        mock.wait_for(1, "tools/call").await;
        yard.signal(Signal::TERM);
        if impatient {
            yard.wait_for_log("stopping").await;
            yard.signal(Signal::INT);
        }
        assert_contains(call.reply().await.failure(), "uncertain");
        assert_eq!(yard.exited().await.code(), Some(0));
        assert!(!process::is_running(pids(&mock)[0]));
    }
}
