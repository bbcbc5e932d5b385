//! Shorthand for the subjects that watch servers come and go.

use toolyard_testkit::process::is_running;
use toolyard_testkit::{Client, Mock, Value, Yard, eventually, json, until};

/// A `retry` section under which a server is parked in a moment, and then probed only when somebody asks.
pub(crate) fn hasty() -> Value {
    json!({"backoff": "10ms", "max_backoff": "20ms", "probe_gap": "10ms"})
}

/// The server's entry in `/v1/status`, once it is in `state`.
pub(crate) async fn in_state(yard: &Yard, server: &str, state: &str) -> Value {
    status_where(yard, server, state, |status| status["status"] == state).await
}

/// The same, once it is connected and has given its tools.
pub(crate) async fn up(yard: &Yard, server: &str) -> Value {
    status_where(yard, server, "listed", |status| status["connected"] == true && status["tools"] != 0).await
}

pub(crate) async fn status_where(
    yard: &Yard,
    server: &str,
    what: &str,
    holds: impl Fn(&Value) -> bool,
) -> Value {
    eventually(&format!("{server} to be {what}"), async || Some(yard.status_of(server).await).filter(&holds))
        .await
}

pub(crate) async fn lists(client: &Client, tools: &[&str]) {
    eventually(&format!("the tools {tools:?}"), async || (client.tool_names().await == tools).then_some(()))
        .await;
}

/// Every process that a stdio mock has had, oldest first.
pub(crate) fn pids(mock: &Mock) -> Vec<u32> {
    mock.peers().iter().map(|peer| peer.process().pid).collect()
}

pub(crate) async fn ended(pids: &[u32]) {
    until(&format!("the end of {pids:?}"), || !pids.iter().any(|pid| is_running(*pid))).await;
}
