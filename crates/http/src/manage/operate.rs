//! Status, explain, reload and reconnect.

use http::{Method, StatusCode};
use serde::Deserialize;
use toolyard_admin::{Error, Inquiry};
use toolyard_wire::Json;

use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Rejection};
use crate::router::Table;

pub(super) fn register(table: &mut Table) {
    table.add(Method::GET, "/v1/status", status);
    table.add(Method::GET, "/v1/explain", explain);
    table.add(Method::POST, "/v1/reload", reload);
    table.add(Method::POST, "/v1/mcp/server/{id}/reconnect", reconnect);
}

async fn status(request: Incoming) -> Outcome {
    Ok(reply::json(StatusCode::OK, &request.app.admin.status(&request.access)?))
}

async fn explain(request: Incoming) -> Outcome {
    let given = |name| request.query(name).filter(|value| !value.is_empty()).map(String::from);
    let mut inquiry = Inquiry::new(given("key").as_deref(), &given("tool").unwrap_or_default());
    inquiry.end_user = given("end_user");
    inquiry.arguments = (given("arguments").map(Json::parse).transpose())
        .map_err(|cause| Error::malformed(format!("`arguments` must be a JSON object: {cause}")))?;
    inquiry.address = (given("address").map(|address| address.parse()).transpose())
        .map_err(|_| Error::malformed("`address` must be an IP address"))?;
    Ok(reply::json(StatusCode::OK, &request.app.admin.explain(&request.access, &inquiry)?))
}

async fn reload(mut request: Incoming) -> Outcome {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Options {
        force: bool,
    }
    let body = request.bytes().await?;
    let options = if body.is_empty() { Ok(Options::default()) } else { serde_json::from_slice(&body) };
    let options = options.map_err(|cause| {
        Rejection::sentence(StatusCode::BAD_REQUEST, format!("Send no body, or {{\"force\": true}}: {cause}"))
    })?;
    let force = options.force || request.flag("force") == Some(true);
    Ok(reply::json(StatusCode::OK, &request.app.admin.reload_for(&request.access, force).await?))
}

async fn reconnect(request: Incoming) -> Outcome {
    Ok(reply::json(StatusCode::OK, &request.app.admin.reconnect(&request.access, &request.param).await?))
}
