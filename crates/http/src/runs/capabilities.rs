//! `GET /v1/capabilities`, which Hermes's clients ask before they start a run.

use http::StatusCode;
use serde_json::json;

use crate::incoming::Incoming;
use crate::reply::{self, Outcome};

pub(super) async fn describe(request: Incoming) -> Outcome {
    let model = request.access.tenant().state().models().find(None).ok().map(|model| model.name);
    let features = json!({
        "chat_completions": false,
        "responses_api": false,
        "run_submission": model.is_some(),
        "external_runs": true,
        "run_status": true,
        "run_events_sse": true,
        "run_stop": true,
        "run_steer": true,
        "run_approval_response": true,
        "approval_events": true,
        "tool_progress_events": true,
        "session_key_header": "X-Hermes-Session-Key",
    });
    let capabilities = json!({
        "object": "hermes.api_server.capabilities",
        "platform": "toolyard",
        "model": model,
        "auth": {"type": "bearer", "required": true},
        "features": features,
    });
    Ok(reply::json(StatusCode::OK, &capabilities))
}
