//! The keys that sign assertions.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use serde_json::json;

use crate::App;
use crate::incoming::Incoming;
use crate::reply::{self, Outcome};
use crate::router::Table;

pub(super) fn register(table: &mut Table) {
    table.add_public("/.well-known/jwks.json", public_keys);
    table.add(Method::POST, "/v1/assertions/rotate", rotate);
}

async fn public_keys(app: Arc<App>) -> Outcome {
    let mut response = reply::encoded(StatusCode::OK, app.gateway().public_keys().into_bytes());
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("max-age=60"));
    Ok(response)
}

async fn rotate(request: Incoming) -> Outcome {
    let id = request.app.admin.rotate_signing_key(&request.access).await?;
    Ok(reply::json(StatusCode::OK, &json!({"kid": id})))
}
