//! Asks the OSV database whether a package is known malware (<https://osv.dev>).

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::header::{CONTENT_TYPE, HeaderValue};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::packages::{Package, packages};
use crate::config::{HttpConfig, StdioConfig};
use crate::net::Client;

const TIMEOUT: Duration = Duration::from_secs(5);
const VERDICT_LIFE: Duration = Duration::from_secs(3600);
/// Spares a machine with no route to OSV the wait at every restart of a child.
const FAILURE_LIFE: Duration = Duration::from_secs(60);
const MAX_VERDICTS: usize = 1024;
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_PAGES: usize = 5;

/// The malware check and its cache of verdicts. Cheap to clone. A package runs when OSV cannot be asked.
#[derive(Clone)]
pub struct Osv(Arc<Shared>);

struct Shared {
    endpoint: HttpConfig,
    verdicts: Mutex<HashMap<Package, Arc<OnceCell<Verdict>>>>,
}

struct Verdict {
    refusal: Option<String>,
    expires: Instant,
}

#[derive(Deserialize)]
struct Reply {
    #[serde(default)]
    vulns: Vec<Advisory>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Advisory {
    #[serde(default)]
    id: String,
    summary: Option<String>,
}

impl Osv {
    /// `endpoint` is the URL of a query API, such as `https://api.osv.dev/v1/query`.
    pub fn new(endpoint: &str) -> Osv {
        Osv(Arc::new(Shared { endpoint: HttpConfig::new(endpoint), verdicts: Mutex::default() }))
    }

    /// Why this entry must not be run, if it would install known malware.
    pub(crate) async fn refusal(&self, stdio: &StdioConfig) -> Option<String> {
        let checks = packages(stdio).into_iter().map(|package| async move {
            self.verdict_cell(&package).get_or_init(|| self.judge(&package)).await.refusal.clone()
        });
        join_all(checks).await.into_iter().flatten().next()
    }

    fn verdict_cell(&self, package: &Package) -> Arc<OnceCell<Verdict>> {
        let now = Instant::now();
        let mut verdicts = self.0.verdicts.lock();
        verdicts.retain(|_, cell| cell.get().is_none_or(|verdict| verdict.expires > now));
        if verdicts.len() >= MAX_VERDICTS && !verdicts.contains_key(package) {
            verdicts.clear();
        }
        verdicts.entry(package.clone()).or_default().clone()
    }

    async fn judge(&self, package: &Package) -> Verdict {
        let answer = tokio::time::timeout(TIMEOUT, self.malware(package)).await;
        match answer.unwrap_or_else(|_| Err("it did not answer in time".into())) {
            Ok(found) => {
                Verdict { refusal: describe(package, &found), expires: Instant::now() + VERDICT_LIFE }
            }
            Err(error) => {
                tracing::warn!("{package} runs unchecked, because OSV could not be asked: {error}");
                Verdict { refusal: None, expires: Instant::now() + FAILURE_LIFE }
            }
        }
    }

    async fn malware(
        &self,
        package: &Package,
    ) -> Result<Vec<Advisory>, Box<dyn std::error::Error + Send + Sync>> {
        let client = Client::new(&self.0.endpoint)?;
        let mut query = json!({"package": {"name": package.name, "ecosystem": package.ecosystem.name()}});
        if let Some(version) = &package.version {
            query["version"] = version.as_str().into();
        }
        for _ in 0..MAX_PAGES {
            let request = http::Request::post(client.url())
                .header(CONTENT_TYPE, HeaderValue::from_static("application/json"))
                .body(Bytes::from(query.to_string()))?;
            let response = client.send(request).await?;
            if !response.status().is_success() {
                return Err(format!("it answered {}", response.status()).into());
            }
            let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await?.to_bytes();
            let mut reply: Reply = serde_json::from_slice(&body)?;
            reply.vulns.retain(|advisory| advisory.id.starts_with("MAL-"));
            match reply.next_page_token {
                Some(token) if reply.vulns.is_empty() => query["page_token"] = token.into(),
                _ => return Ok(reply.vulns),
            }
        }
        Err("its answer has too many pages".into())
    }
}

impl fmt::Debug for Osv {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Osv").finish_non_exhaustive()
    }
}

fn describe(package: &Package, malware: &[Advisory]) -> Option<String> {
    let entries = malware.iter().take(3).map(|Advisory { id, summary }| match summary {
        Some(summary) => format!("{id:.100} ({summary:.100})"),
        None => format!("{id:.100}"),
    });
    let entries = entries.reduce(|list, entry| format!("{list}, {entry}"))?;
    let remedy = match package.version {
        Some(_) => "remove the server, or use a version that is not affected",
        None => "remove the server, or name an exact version that is not affected",
    };
    Some(format!("OSV lists {package} as malware: {entries}; {remedy}"))
}
