//! The routes that need no key, for balancers and orchestrators.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::json;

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

/// Calls go on while the database is away, so that alone does not make the gateway unready.
async fn readiness(app: Arc<App>) -> Outcome {
    let gateway = app.gateway();
    let answered = matches!(tokio::time::timeout(DATABASE_WAIT, gateway.store().healthy()).await, Ok(Ok(())));
    let (status, word) = if gateway.is_draining() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining")
    } else {
        (StatusCode::OK, "healthy")
    };
    Ok(reply::json(
        status,
        &json!({"status": word, "db": if answered { "connected" } else { "disconnected" }}),
    ))
}
