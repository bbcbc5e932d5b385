//! The routes that need no key, for balancers and orchestrators.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::json;
use toolyard_config::WhenFull;

use crate::App;
use crate::reply::{self, Outcome};
use crate::router::Table;

const DATABASE_WAIT: Duration = Duration::from_millis(800);

pub(crate) fn register(table: &mut Table) {
    table.add_public("/health/readiness", readiness);
    for path in ["/health/liveness", "/health/liveliness"] {
        table.add_public(path, async |_| Ok(reply::json(StatusCode::OK, &"I'm alive!")));
    }
    table.add_public("/mcp/enabled", async |_| Ok(reply::json(StatusCode::OK, &json!({"enabled": true}))));
}

/// Ready means that calls are served. They go on without Redis, and for a while without the database.
async fn readiness(app: Arc<App>) -> Outcome {
    let gateway = app.gateway();
    let answered = matches!(tokio::time::timeout(DATABASE_WAIT, gateway.store().healthy()).await, Ok(Ok(())));
    let is_full = gateway.journal().is_some_and(|journal| journal.status().full.is_some());
    let obstacle = [
        (gateway.is_draining(), "draining"),
        (gateway.is_outdated(), "outdated"),
        (is_full && gateway.settings().audit.when_full == WhenFull::Refuse, "journal_full"),
    ]
    .into_iter()
    .find_map(|(holds, word)| holds.then_some(word));
    let link = |is_up| if is_up { "connected" } else { "disconnected" };
    let mut body = json!({"status": obstacle.unwrap_or("healthy"), "db": link(answered)});
    if let Some(redis) = gateway.sharing().redis {
        body["redis"] = link(redis.is_ok()).into();
    }
    Ok(reply::json(obstacle.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE), &body))
}
