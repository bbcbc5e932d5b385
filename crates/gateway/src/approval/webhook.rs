//! Tells the operator's endpoint that a call waits, signed as Standard Webhooks describes.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use toolyard_auth::webhook_signature;
use toolyard_config::Webhook;
use toolyard_policy::TenantId;
use toolyard_upstream::HttpClient;
use toolyard_wire::{Json, Object};

use super::Pending;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Before each attempt, in seconds.
const PAUSES: [u64; 4] = [0, 1, 5, 30];

/// It is part of the call's wait, so it ends with that, and the desk bounds how many there are.
pub(super) async fn announce(webhook: Option<&Webhook>, tenant: &TenantId, pending: &Pending) {
    let Some(webhook) = webhook else { return };
    let event =
        Object::new().with("type", "approval.requested").with("timestamp", pending.created.to_string());
    let body = event.with("data", pending.outline().with("tenant", tenant.as_str())).to_json();
    for pause in PAUSES {
        tokio::time::sleep(Duration::from_secs(pause)).await;
        let sent = tokio::time::timeout(TIMEOUT, post(webhook, &pending.id, &body)).await;
        match sent.unwrap_or_else(|_| Err("it did not answer in time".to_owned())) {
            Ok(()) => return,
            Err(cause) => tracing::warn!("the `approvals.webhook` of tenant {tenant} was not told: {cause}"),
        }
    }
}

async fn post(webhook: &Webhook, id: &str, body: &Json) -> Result<(), String> {
    let client = HttpClient::new(&webhook.endpoint).map_err(|error| error.cause().to_owned())?;
    let now = Timestamp::now().as_second();
    let request = http::Request::post(client.url())
        .header(CONTENT_TYPE, "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", webhook_signature(&webhook.secret, id, now, body.text()))
        .body(body.clone().into_bytes())
        .map_err(|error| error.to_string())?;
    let status = client.send(request).await.map_err(|error| error.cause().to_owned())?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}
