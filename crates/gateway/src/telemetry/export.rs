//! Sends spans to a collector in batches. A slow collector loses spans, and never holds up a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use tokio::sync::Notify;
use toolyard_upstream::HttpClient;

use super::TraceSettings;
use super::otlp::{self, Finished};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How long a stop waits for the last spans to go out.
const LAST_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Tracer(Arc<Shared>);

struct Shared {
    settings: TraceSettings,
    client: HttpClient,
    queue: Mutex<Vec<Finished>>,
    batch_is_full: Notify,
    /// Held while spans are on their way. True if the last batch failed.
    sending: tokio::sync::Mutex<bool>,
    exported: AtomicU64,
    dropped: AtomicU64,
}

pub struct SpanCounts {
    pub exported: u64,
    pub dropped: u64,
}

impl Tracer {
    pub fn start(settings: TraceSettings) -> Result<Tracer, String> {
        let client = HttpClient::new(&settings.endpoint)
            .map_err(|error| format!("the OTEL_EXPORTER_OTLP variables cannot be used: {}", error.cause()))?;
        let (queue, batch_is_full, sending, exported, dropped) = Default::default();
        let tracer =
            Tracer(Arc::new(Shared { settings, client, queue, batch_is_full, sending, exported, dropped }));
        let shared = Arc::downgrade(&tracer.0);
        tokio::spawn(async move {
            while let Some(shared) = shared.upgrade() {
                let _ = tokio::time::timeout(shared.settings.delay, shared.batch_is_full.notified()).await;
                shared.send_all().await;
            }
        });
        Ok(tracer)
    }

    pub fn counts(&self) -> SpanCounts {
        SpanCounts { exported: self.0.exported.load(Relaxed), dropped: self.0.dropped.load(Relaxed) }
    }

    pub(crate) async fn flush(&self) {
        let _ = tokio::time::timeout(LAST_WAIT, self.0.send_all()).await;
    }

    /// The same for one trace in every process, since it goes by the id's last seven bytes, which are random.
    pub(super) fn samples(&self, trace: u128, parent: Option<bool>) -> bool {
        const RANGE: u64 = 1 << 56;
        let TraceSettings { follows_parent, ratio, .. } = self.0.settings;
        parent.filter(|_| follows_parent).unwrap_or((trace as u64 % RANGE) < (ratio * RANGE as f64) as u64)
    }

    pub(super) fn export(&self, span: Finished) {
        let mut queue = self.0.queue.lock();
        if queue.len() >= self.0.settings.queue {
            self.0.dropped.fetch_add(1, Relaxed);
            return;
        }
        queue.push(span);
        if queue.len() == self.0.settings.batch {
            self.0.batch_is_full.notify_one();
        }
    }
}

impl Shared {
    async fn send_all(&self) {
        let mut is_failing = self.sending.lock().await;
        let spans = std::mem::take(&mut *self.queue.lock());
        for batch in spans.chunks(self.settings.batch) {
            let mut cause = "it did not answer in time".to_owned();
            let is_sent =
                tokio::time::timeout(self.settings.timeout, self.send(batch, &mut cause)).await == Ok(true);
            if is_sent { &self.exported } else { &self.dropped }.fetch_add(batch.len() as u64, Relaxed);
            match (std::mem::replace(&mut *is_failing, !is_sent), is_sent) {
                (false, false) => {
                    tracing::warn!("spans are being lost on the way to the OTLP endpoint: {cause}")
                }
                (true, true) => tracing::info!("the OTLP endpoint takes spans again"),
                _ => {}
            }
        }
    }

    /// Tries until the collector has taken or refused the batch. `cause` holds the latest failure.
    async fn send(&self, batch: &[Finished], cause: &mut String) -> bool {
        let message = otlp::request(&self.settings.resource, batch);
        let (kind, body) = match self.settings.as_json {
            true => ("application/json", Bytes::from(message.to_json().to_string())),
            false => ("application/x-protobuf", Bytes::from(message.to_protobuf())),
        };
        let mut pause = FIRST_PAUSE;
        loop {
            let request = http::Request::post(self.client.url())
                .header(CONTENT_TYPE, kind)
                .header(USER_AGENT, concat!("toolyard/", env!("CARGO_PKG_VERSION")));
            let Ok(request) = request.body(body.clone()) else { return false };
            match self.client.send(request).await.map(http::Response::into_parts) {
                Ok((head, body)) => {
                    // Read to its end, the connection can be used again.
                    let _ = Limited::new(body, 64 << 10).collect().await;
                    *cause = format!("it answered {}", head.status);
                    if !matches!(head.status.as_u16(), 429 | 502..=504) {
                        return head.status.is_success();
                    }
                    let asked =
                        head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    pause = pause.max(Duration::from_secs(asked.unwrap_or(0)));
                }
                Err(error) => {
                    *cause = error.cause().to_owned();
                    if error.permanent {
                        return false;
                    }
                }
            }
            tokio::time::sleep(pause).await;
            pause = pause.saturating_mul(2);
        }
    }
}
