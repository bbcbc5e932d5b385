//! The load generator: each connection sends a request, checks the reply, and sends the next.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use memchr::memmem;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::http::{Connection, header};
use super::search::QUERY;
use super::upstream::filler;

pub(super) const LEGACY: &str = "2025-11-25";
pub(super) const MODERN: &str = "2026-07-28";
pub(super) const KEY: &str = "sk-bench-0123456789abcdef0123456789";
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    SmallCall,
    /// Of this many MiB.
    LargeResult(usize),
    /// Of this many tools.
    Listing(usize),
    Search,
}

impl Work {
    /// How many tools the upstream offers.
    pub(super) fn tools(self) -> usize {
        if let Work::Listing(tools) = self { tools } else { 2 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub(super) work: Work,
    pub(super) revision: &'static str,
    pub(super) connections: usize,
}

/// Connections that have shaken hands and had one reply each.
pub(super) struct Generator {
    clients: Vec<Client>,
    runtime: tokio::runtime::Runtime,
}

impl Generator {
    /// `prefix` is what the program at `address` puts before a tool's name.
    pub(super) fn connect(load: Load, address: SocketAddr, prefix: &str) -> Result<Generator> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut clients = Vec::new();
        for number in 0..load.connections {
            let connecting = async {
                tokio::time::timeout(PATIENCE, Client::connect(load, address, prefix, number)).await
            };
            clients.push(runtime.block_on(connecting).context("a first request got no reply")??);
        }
        Ok(Generator { clients, runtime })
    }

    /// Turns each connection into its session's stream of notifications, which stays open.
    pub(super) fn listen(&mut self) -> Result<()> {
        self.clients.iter_mut().try_for_each(|client| self.runtime.block_on(client.listen()))
    }

    /// Keeps every connection busy for this long, and returns each request's latency.
    pub(super) fn run(&mut self, duration: Duration) -> Result<Vec<Duration>> {
        let end = Instant::now() + duration;
        let mut tasks = JoinSet::new();
        for mut client in self.clients.drain(..) {
            let repeat = async move {
                let mut latencies = vec![client.request().await?];
                while Instant::now() < end {
                    latencies.push(client.request().await?);
                }
                anyhow::Ok((client, latencies))
            };
            tasks.spawn_on(repeat, self.runtime.handle());
        }
        let outcomes = self
            .runtime
            .block_on(async { tokio::time::timeout(duration + PATIENCE, tasks.join_all()).await });
        let mut all = Vec::new();
        for outcome in outcomes.context("a request got no reply")? {
            let (client, latencies) = outcome?;
            self.clients.push(client);
            all.extend(latencies);
        }
        Ok(all)
    }
}

pub(super) struct Client {
    connection: Connection,
    work: Work,
    /// The request line and every header but the length.
    head: String,
    tool: String,
    /// Empty, or the modern `_meta` member.
    meta: String,
    /// Unique across connections, and echoed by the upstream, so that a reply fits one request only.
    id: u64,
}

impl Client {
    pub(super) async fn connect(
        load: Load,
        address: SocketAddr,
        prefix: &str,
        number: usize,
    ) -> Result<Client> {
        let mut client = Client {
            connection: Connection::new(TcpStream::connect(address).await?)?,
            work: load.work,
            head: format!(
                "POST /mcp HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {KEY}\r\n\
                 content-type: application/json\r\naccept: application/json, text/event-stream\r\n"
            ),
            tool: match load.work {
                Work::Search => "mcp_tool_search".into(),
                Work::LargeResult(_) => format!("{prefix}large"),
                _ => format!("{prefix}echo"),
            },
            meta: String::new(),
            id: (number as u64 + 1) * 1_000_000_000,
        };
        if load.revision == MODERN {
            client.introduce_each_request();
        } else {
            client.shake_hands().await?;
        }
        client.request().await?;
        Ok(client)
    }

    fn introduce_each_request(&mut self) {
        self.head += &format!("mcp-protocol-version: {MODERN}\r\n");
        self.head += &match self.work {
            Work::Listing(_) => "mcp-method: tools/list\r\n".to_owned(),
            _ => format!("mcp-method: tools/call\r\nmcp-name: {}\r\n", self.tool),
        };
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": "bench", "version": "1"},
        });
        self.meta = format!(r#""_meta":{meta}"#);
    }

    async fn shake_hands(&mut self) -> Result<()> {
        let params = json!({"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}});
        self.send(&json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}).to_string())
            .await?;
        let reply = self.connection.receive().await?;
        ensure!(
            memmem::find(reply.body, LEGACY.as_bytes()).is_some(),
            "initialize got {}",
            excerpt(reply.body)
        );
        if let Some(session) = header(reply.head, "mcp-session-id") {
            self.head += &format!("mcp-session-id: {session}\r\n");
        }
        self.head += &format!("mcp-protocol-version: {LEGACY}\r\n");
        self.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).await?;
        self.connection.receive().await.map(drop)
    }

    /// On a new connection, in the same session.
    pub(super) async fn reconnect(&mut self, address: SocketAddr) -> Result<()> {
        self.connection = Connection::new(TcpStream::connect(address).await?)?;
        Ok(())
    }

    pub(super) async fn request(&mut self) -> Result<Duration> {
        self.id += 1;
        let Client { id, tool, meta, .. } = &*self;
        let comma = if meta.is_empty() { "" } else { "," };
        let body = match self.work {
            Work::Listing(_) => {
                format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/list","params":{{{meta}}}}}"#)
            }
            Work::Search => format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{"query":"{QUERY}"}}{comma}{meta}}}}}"#
            ),
            work => {
                let size = if let Work::LargeResult(size) = work {
                    format!(r#","limit":{size}"#)
                } else {
                    String::new()
                };
                format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{{"text":"call {id}."{size}}}{comma}{meta}}}}}"#
                )
            }
        };
        let start = Instant::now();
        self.send(&body).await?;
        let reply = self.connection.receive().await?;
        let latency = start.elapsed();
        let is_right = reply.head.starts_with(b"HTTP/1.1 200") && answers(reply.body, self.work, self.id);
        ensure!(is_right, "a wrong reply to {body}:\n{}{}", excerpt(reply.head), excerpt(reply.body));
        Ok(latency)
    }

    async fn listen(&mut self) -> Result<()> {
        let headers = self.head.strip_prefix("POST").unwrap_or_default();
        self.connection.send(&[b"GET", headers.as_bytes(), b"\r\n", b""]).await?;
        let head = self.connection.receive_head().await?;
        ensure!(head.starts_with(b"HTTP/1.1 200"), "a stream was refused: {}", excerpt(head));
        Ok(())
    }

    async fn send(&mut self, body: &str) -> Result<()> {
        let length = format!("{}\r\n\r\n", body.len());
        self.connection
            .send(&[self.head.as_bytes(), b"content-length: ", length.as_bytes(), body.as_bytes()])
            .await
    }
}

/// Searches bytes instead of parsing: parsing a large reply would cost more than relaying it.
fn answers(body: &[u8], work: Work, id: u64) -> bool {
    let after = |text: String| memmem::find(body, text.as_bytes()).map(|at| &body[at + text.len()..]);
    let has_id = after(format!(r#""id":{id}"#)).is_some_and(|rest| matches!(rest.first(), Some(b',' | b'}')));
    let echoes = |size: usize| {
        after(format!(r#""text":"call {id}."#))
            .and_then(|rest| rest.strip_prefix(filler(size).as_bytes())?.strip_prefix(b"\""))
            .is_some_and(|rest| memmem::find(rest, br#""isError":true"#).is_none())
    };
    has_id
        && match work {
            Work::SmallCall => echoes(0),
            Work::LargeResult(size) => echoes(size),
            Work::Listing(_) => memmem::find_iter(body, br#""inputSchema""#).count() == work.tools(),
            Work::Search => after("needle".into()).is_some() && after("server_outcomes".into()).is_none(),
        }
}

fn excerpt(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(&bytes[..bytes.len().min(600)])
}

#[cfg(test)]
mod tests {
    use super::super::upstream::Upstream;
    use super::*;

    #[test]
    fn only_the_requests_own_whole_result_counts() {
        let reply = |id: u64, text: &str, failed: bool| {
            json!({"id": id, "result": {"content": [{"type": "text", "text": text}], "isError": failed}})
                .to_string()
        };
        assert!(answers(reply(7, "call 7.", false).as_bytes(), Work::SmallCall, 7));
        for wrong in [reply(70, "call 7.", false), reply(7, "call 8.", false), reply(7, "call 7.", true)] {
            assert!(!answers(wrong.as_bytes(), Work::SmallCall, 7), "{wrong}");
        }
        for work in [Work::LargeResult(1), Work::Listing(1000)] {
            assert!(!answers(reply(7, "call 7.", false).as_bytes(), work, 7));
        }
    }

    #[test]
    fn the_upstream_answers_every_kind_of_work_in_both_eras() {
        for work in [Work::SmallCall, Work::LargeResult(2), Work::Listing(1000)] {
            let upstream = Upstream::start(work.tools()).unwrap();
            for revision in [LEGACY, MODERN] {
                let load = Load { work, revision, connections: 2 };
                let latencies =
                    Generator::connect(load, upstream.address, "").unwrap().run(Duration::ZERO).unwrap();
                assert_eq!(latencies.len(), 2);
            }
        }
    }
}
