//! Finds the gateway and its key, and sends it requests.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use http::{Method, Request, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use toolyard_policy::TenantId;
use toolyard_upstream::{HttpClient, HttpConfig, NetError, Verify};
use toolyard_wire::{Json, Object, Revision, Secret, routing, sse};

use crate::data_folder::{DataFolder, DataFolderOption, MASTER_KEY};
use crate::{output, progress};

const LARGEST_REPLY: usize = 256 << 20;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Which gateway", mut_arg("data_dir", |arg| arg.global(true)))]
pub(crate) struct Target {
    /// The gateway's address [default: the one that runs on the data folder]
    #[arg(long, global = true, env = "TOOLYARD_URL", hide_env_values = true)]
    url: Option<String>,
    /// The key to act as [default: the master key, for the data folder's gateway alone]
    #[arg(long, global = true, env = "TOOLYARD_KEY", hide_env_values = true)]
    key: Option<String>,
    /// The tenant to act in [default: the key's own]
    #[arg(long, global = true, env = "TOOLYARD_TENANT")]
    tenant: Option<String>,
    /// Trust the certificates in this PEM file in place of the system's
    #[arg(long, global = true, value_name = "FILE", env = "TOOLYARD_CA_FILE")]
    ca_file: Option<PathBuf>,
    /// Give up on a request after this long [default: 2m; for a call, the server's own timeout]
    #[arg(long, global = true, value_name = "TIME", value_parser = super::input::duration)]
    max_time: Option<Duration>,
    #[command(flatten)]
    folder: DataFolderOption,
    /// Print JSON
    #[arg(long, global = true, help_heading = None)]
    json: bool,
}

pub(super) struct Api {
    client: HttpClient,
    /// With the tenant's prefix, and no final slash.
    base: String,
    max_time: Option<Duration>,
    /// What to add when the gateway does not know the key.
    key_remedy: &'static str,
    pub(super) prints_json: bool,
}

/// The gateway or its database may be back in a moment.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unavailable(String);

/// The key is not accepted, or may not do this.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Forbidden(String);

impl Api {
    pub(super) fn find(target: Target) -> anyhow::Result<Api> {
        let given = |option: Option<String>| {
            option.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let folder = target.folder.find();
        let own_url = folder.as_ref().ok().and_then(DataFolder::address).map(|address| address.url);
        let Some(url) = given(target.url).or(own_url.clone()) else {
            bail!(Unavailable(format!(
                "no gateway is running on the data folder {}; start one with `toolyard serve`, or name one with \
                 --data-dir, or with --url and --key",
                folder?.path().display()
            )));
        };
        // The same variable may hold the address that `toolyard stdio` and MCP clients are given.
        let url = url.trim_end_matches('/');
        let url = url.strip_suffix("/mcp").filter(|rest| !rest.ends_with('/')).unwrap_or(url);
        ensure!(
            (url.starts_with("http://") || url.starts_with("https://")) && !url.contains(['?', '#', '@']),
            "--url must look like https://mcp.example.com or http://127.0.0.1:4000"
        );
        let (key, key_remedy) = match given(target.key) {
            Some(key) => (Some(key.into()), "check --key and --tenant"),
            None if own_url.as_deref() == Some(url) => {
                (master_key(&folder?)?, "give the master key with --key or TOOLYARD_KEY")
            }
            None => (None, "give a key with --key or TOOLYARD_KEY"),
        };
        let mut config = HttpConfig::new(url);
        config.verify = target.ca_file.map_or(Verify::SystemRoots, Verify::Bundle);
        config
            .headers
            .extend(key.map(|key| ("Authorization".into(), format!("Bearer {}", key.expose()).into())));
        let client = HttpClient::new(&config).map_err(|error| {
            anyhow!("{}; check --url, --key and --ca-file", error.cause().replace("ssl_verify", "--ca-file"))
        })?;
        let base = match given(target.tenant) {
            Some(tenant) => format!("{url}/p/{}", TenantId::new(&tenant).context("--tenant cannot be used")?),
            None => url.to_owned(),
        };
        Ok(Api { client, base, max_time: target.max_time, key_remedy, prints_json: target.json })
    }

    pub(super) async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.send(Method::GET, path, Value::Null).await
    }

    pub(super) async fn post(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        self.send(Method::POST, path, body).await
    }

    /// Null stands for no body, both ways.
    pub(super) async fn send(&self, method: Method, path: &str, body: Value) -> anyhow::Result<Value> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        self.exchange(method, path, body, self.usual_time()).await?.decode().map_err(|_| self.no_gateway())
    }

    /// As [`Api::get`], with the reply's own bytes.
    pub(super) async fn get_raw(&self, path: &str) -> anyhow::Result<Object> {
        let reply = self.exchange(Method::GET, path, Bytes::new(), self.usual_time()).await?;
        reply.as_object().ok_or_else(|| self.no_gateway())
    }

    /// As [`Api::post`], with the body's and the reply's own bytes.
    pub(super) async fn post_raw(&self, path: &str, body: Object) -> anyhow::Result<Object> {
        let reply = self.exchange(Method::POST, path, body.to_json().into_bytes(), self.usual_time()).await?;
        reply.as_object().ok_or_else(|| self.no_gateway())
    }

    /// Opens a stream of events, each of which is JSON.
    pub(super) async fn events(&self, path: &str) -> anyhow::Result<Events> {
        let request = Request::get(format!("{}{path}", self.base)).body(Bytes::new())?;
        let (head, body) =
            self.client.send(request).await.map_err(|error| unreached(&error, ""))?.into_parts();
        if !head.status.is_success() {
            let body = Limited::new(body, LARGEST_REPLY).collect().await.map(|body| body.to_bytes());
            return Err(self.refusal(head.status, &body.unwrap_or_default()));
        }
        let body = body.map_err(anyhow::Error::from).boxed_unsync();
        Ok(Events { body, decoder: sse::Decoder::new(LARGEST_REPLY) })
    }

    /// The result of one MCP request, which needs no session.
    pub(super) async fn rpc(&self, path: &str, method: &str, params: Object) -> anyhow::Result<Object> {
        let request = Object::new().with("jsonrpc", "2.0").with("id", 1_u64).with("method", method);
        let request = request.with("params", params).to_json().into_bytes();
        let max_time =
            if method == "tools/call" { self.max_time.unwrap_or(Duration::MAX) } else { self.usual_time() };
        let reply = self.exchange(Method::POST, path, request, max_time).await?;
        if let Some(error) = reply.member("error") {
            let part =
                |name| error.member(name).map(|part| part.as_str().map_or(part.to_string(), Into::into));
            let data = part("data").map(|data| format!(": {data}")).unwrap_or_default();
            bail!(
                "{} (error {}{data})",
                part("message").unwrap_or_default(),
                part("code").unwrap_or_default()
            );
        }
        reply.member("result").and_then(|result| result.as_object()).ok_or_else(|| self.no_gateway())
    }

    /// Prints `reply` under `--json`, and otherwise leaves the printing to `for_people`.
    pub(super) fn print(
        &self,
        reply: &Value,
        for_people: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        if self.prints_json { output::json(reply) } else { for_people() }
    }

    fn usual_time(&self) -> Duration {
        self.max_time.unwrap_or(Duration::from_secs(120))
    }

    async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Bytes,
        max_time: Duration,
    ) -> anyhow::Result<Json> {
        let doubt = if method == Method::GET { "" } else { "; the request may have been carried out" };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::ACCEPT, "application/json, text/event-stream")
            .header(header::USER_AGENT, concat!("toolyard/", env!("CARGO_PKG_VERSION")))
            .header(routing::PROTOCOL_VERSION, Revision::NEWEST_LEGACY.as_str())
            .body(body)
            .context("the request's URL cannot be used; check --url")?;
        let whole = async {
            let (head, body) =
                self.client.send(request).await.map_err(|error| unreached(&error, doubt))?.into_parts();
            let body = Limited::new(body, LARGEST_REPLY).collect().await;
            let body =
                body.map_err(|cause| Unavailable(format!("the gateway's reply broke off: {cause}{doubt}")))?;
            anyhow::Ok((head, body.to_bytes()))
        };
        let whole = progress::during("Waiting for the gateway", whole);
        let (head, body) = tokio::time::timeout(max_time, whole).await.map_err(|_| {
            Unavailable(format!("the gateway did not answer within {max_time:?} (--max-time){doubt}"))
        })??;
        if !head.status.is_success() {
            return Err(self.refusal(head.status, &body));
        }
        let is_stream = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        if is_stream {
            return response_in(&body).with_context(|| format!("the gateway's reply ended early{doubt}"));
        }
        if body.is_empty() { Ok(Value::Null.into()) } else { parse(body).ok_or_else(|| self.no_gateway()) }
    }

    fn refusal(&self, status: StatusCode, body: &[u8]) -> anyhow::Error {
        let reason = serde_json::from_slice(body).ok().and_then(|body| reason_in(&body));
        match (status.as_u16(), reason) {
            (502..=504, reason) => {
                Unavailable(reason.unwrap_or_else(|| format!("the gateway answered {status}; try again")))
                    .into()
            }
            (401, Some(reason)) => Forbidden(format!("{reason}\nhint: {}", self.key_remedy)).into(),
            (403, Some(reason)) => Forbidden(reason).into(),
            (_, Some(reason)) if reason != "Not Found" => anyhow!(reason),
            _ => anyhow!("{} answered {status}; check that --url is a toolyard of this version", self.base),
        }
    }

    fn no_gateway(&self) -> anyhow::Error {
        anyhow!("{} does not answer as toolyard does; check --url", self.base)
    }
}

pub(super) struct Events {
    body: UnsyncBoxBody<Bytes, anyhow::Error>,
    decoder: sse::Decoder,
}

impl Events {
    pub(super) async fn next(&mut self) -> anyhow::Result<Option<Value>> {
        loop {
            if let Some(event) = self.decoder.next_event()? {
                return Ok(Some(serde_json::from_slice(&event.data).context("an event is not JSON")?));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.decoder
                .push(&frame.context("the gateway's events broke off")?.into_data().unwrap_or_default());
        }
    }
}

/// The same key that `toolyard serve` would take in this environment.
fn master_key(folder: &DataFolder) -> anyhow::Result<Option<Secret>> {
    let variable = |name| std::env::var(name).ok().filter(|key| !key.trim().is_empty());
    match variable("TOOLYARD_MASTER_KEY").or_else(|| variable("LITELLM_MASTER_KEY")) {
        Some(key) => Ok(Some(key.trim().into())),
        None => folder.key(MASTER_KEY),
    }
}

fn unreached(error: &NetError, doubt: &str) -> anyhow::Error {
    let cause = error.cause();
    match (error.permanent, error.written) {
        (true, _) => anyhow!("{cause}; check --url, and for a private certificate give --ca-file"),
        (false, true) => Unavailable(format!("{cause}{doubt}")).into(),
        (false, false) => Unavailable(format!("{cause}; check that the gateway is running there")).into(),
    }
}

/// A reply wraps a payload that may itself be as deep as the gateway allows.
fn parse(text: Bytes) -> Option<Json> {
    Json::parse_within(text, 1024).ok()
}

fn response_in(stream: &[u8]) -> Option<Json> {
    let mut decoder = sse::Decoder::new(LARGEST_REPLY);
    decoder.push(stream);
    decoder.finish();
    let events = std::iter::from_fn(|| decoder.next_event().ok()?);
    events.filter_map(|event| parse(event.data)).find(|message| message.member("method").is_none())
}

/// The sentence in any of the API's shapes of error.
fn reason_in(body: &Value) -> Option<String> {
    let places = ["/error/message", "/detail/message", "/detail/error", "/detail", "/detail/0/msg", "/error"];
    places.into_iter().find_map(|place| body.pointer(place)?.as_str()).map(str::to_owned)
}

/// A name as one segment of a path.
pub(super) fn segment(name: &str) -> impl Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED)
}

/// A query of the parameters that are set.
pub(super) fn query<'a>(parameters: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> String {
    let set = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(set).finish()
}
