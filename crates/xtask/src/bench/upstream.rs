//! A stateless MCP server, in both eras, that does next to nothing.

use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::http::{Connection, header};
use super::load::{LEGACY, MODERN};

/// What the tool `large` appends to its argument: up to 10 MiB of text as JSON writes it, with an escape on each line.
pub(super) fn filler(mebibytes: usize) -> &'static str {
    const LINE: &str = r"The quick brown fox jumps over the lazy dog, and runs far away\n";
    static TEXT: LazyLock<String> = LazyLock::new(|| LINE.repeat(10 << 14));
    if mebibytes == 0 { "" } else { &TEXT[..mebibytes << 20] }
}

/// Serves on a thread of its own until it is dropped.
pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Is told the text of each call, which then takes a while.
#[derive(Clone)]
pub(super) struct Witness {
    pub(super) seen: mpsc::Sender<String>,
    pub(super) delay: Duration,
}

impl Upstream {
    /// The first two tools are `echo` and `large`.
    pub(super) fn start(tools: usize) -> Result<Upstream> {
        Upstream::watched(tools, None)
    }

    pub(super) fn watched(tools: usize, witness: Option<Witness>) -> Result<Upstream> {
        Upstream::launch(catalogue(tools), witness)
    }

    /// `catalogue` is a JSON array of tools.
    pub(crate) fn offering(catalogue: String) -> Result<Upstream> {
        Upstream::launch(catalogue, None)
    }

    fn launch(catalogue: String, witness: Option<Witness>) -> Result<Upstream> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let catalogue: Arc<str> = catalogue.into();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (catalogue, witness) = (catalogue.clone(), witness.clone());
                // A failure closes the connection, which the load generator reports.
                tokio::spawn(async move { serve(Connection::new(stream)?, &catalogue, witness).await });
            }
        });
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(move || drop(runtime.block_on(stopped)));
        Ok(Upstream { address, running: Some((stop, thread)) })
    }
}

impl Drop for Upstream {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[derive(Deserialize)]
struct Request<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: &'a str,
    #[serde(default)]
    params: Params<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params<'a> {
    name: &'a str,
    #[serde(borrow)]
    arguments: Arguments<'a>,
}

#[derive(Default, Deserialize)]
struct Arguments<'a> {
    text: &'a str,
    #[serde(default)]
    limit: usize,
}

async fn serve(mut connection: Connection, catalogue: &str, witness: Option<Witness>) -> Result<()> {
    loop {
        let message = connection.receive().await?;
        let request = if message.head.starts_with(b"POST ") {
            Some(serde_json::from_slice(message.body)?)
        } else {
            None
        };
        let Some(Request { id: Some(id), method, params }) = request else {
            let status = if request.is_some() { "202 Accepted" } else { "405 Method Not Allowed" };
            connection
                .send(&[b"HTTP/1.1 ", status.as_bytes(), b"\r\ncontent-length: 0", b"\r\n\r\n"])
                .await?;
            continue;
        };
        if let Some(Witness { seen, delay }) = witness.as_ref().filter(|_| method == "tools/call") {
            seen.send(params.arguments.text.to_owned())?;
            tokio::time::sleep(*delay).await;
        }
        let is_modern = header(message.head, "mcp-protocol-version") == Some(MODERN);
        let (opening, bulk, closing) = answer(id, method, &params, is_modern, catalogue)?;
        let length = opening.len() + bulk.len() + closing.len();
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n");
        connection.send(&[head.as_bytes(), opening.as_bytes(), bulk.as_bytes(), closing.as_bytes()]).await?;
    }
}

/// The same server on standard input and output, in the legacy era.
pub(crate) fn serve_stdio() -> Result<()> {
    let (mut input, catalogue) = (BufReader::with_capacity(1 << 16, io::stdin()), catalogue(2));
    let (mut output, mut line) = (BufWriter::with_capacity(1 << 16, io::stdout()), String::new());
    while input.read_line(&mut line)? > 0 {
        if let Request { id: Some(id), method, params } = serde_json::from_str(&line)? {
            let (opening, bulk, closing) = answer(id, method, &params, false, &catalogue)?;
            writeln!(output, "{opening}{bulk}{closing}")?;
        }
        if input.buffer().is_empty() {
            output.flush()?;
        }
        line.clear();
    }
    Ok(())
}

/// A response in three parts, so that the bulky one is never copied.
fn answer<'a>(
    id: &RawValue,
    method: &str,
    params: &Params<'_>,
    is_modern: bool,
    catalogue: &'a str,
) -> Result<(String, &'a str, &'static str)> {
    let (complete, hints) = match is_modern {
        true => (r#""resultType":"complete","#, r#""ttlMs":3600000,"cacheScope":"public","#),
        false => ("", ""),
    };
    let (opening, bulk, closing) = match (method, params.name) {
        ("tools/call", "echo" | "large") => (
            format!(r#""content":[{{"type":"text","text":"{}"#, params.arguments.text),
            filler(params.arguments.limit),
            r#""}],"isError":false}}"#,
        ),
        ("tools/list", _) => (format!(r#"{hints}"tools":"#), catalogue, "}}"),
        ("initialize", _) => (
            format!(r#""protocolVersion":"{LEGACY}","capabilities":{{"tools":{{}}}},"#),
            r#""serverInfo":{"name":"bench","version":"1"}"#,
            "}}",
        ),
        ("server/discover", _) => {
            (format!(r#"{hints}"supportedVersions":["{MODERN}"],"#), r#""capabilities":{"tools":{}}"#, "}}")
        }
        ("ping", _) => (String::new(), "", "}}"),
        (method, name) => bail!("unexpected request: {method} {name}"),
    };
    let opening = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{{complete}{opening}"#);
    Ok((opening, bulk, closing))
}

fn catalogue(tools: usize) -> String {
    let names = ["echo".to_owned(), "large".to_owned()].into_iter().chain((2..).map(|n| format!("tool_{n}")));
    let tool = |name: String| {
        json!({
            "name": name,
            "description": "Returns the text that it is given, so that the caller can tell its own reply from any other.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "text": {"type": "string", "description": "The text to return."},
                    "limit": {"type": "integer", "description": "MiB to append.", "minimum": 1},
                },
                "required": ["text"],
            },
        })
    };
    names.take(tools).map(tool).collect::<serde_json::Value>().to_string()
}
