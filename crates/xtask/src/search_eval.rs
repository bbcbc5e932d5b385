//! `cargo xtask search-eval`: scores tool search on a data set, by searching a real gateway that has its tools.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::net::TcpStream;

use crate::bench::{Connection, Upstream};
use crate::cargo;
use crate::gateway::Gateway;

const KEY: &str = "sk-search-eval-0123456789abcdef";
const TOP: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A folder with tools.jsonl and queries.jsonl, or a folder of such folders
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Also score the blend with this OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    embedding_url: Option<String>,
    /// The model's name at that endpoint
    #[arg(long, value_name = "NAME", default_value = "all-MiniLM-L6-v2")]
    embedding_model: String,
    /// The endpoint's key
    #[arg(long, value_name = "KEY", env = "EMBEDDING_API_KEY", hide_env_values = true)]
    embedding_key: Option<String>,
    /// Score this toolyard instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Tool {
    server: String,
    name: String,
    #[serde(default)]
    description: Option<String>,
    #[serde(default, rename = "inputSchema")]
    schema: Option<Map<String, Value>>,
}

#[derive(Deserialize)]
struct Query {
    #[serde(default)]
    kind: String,
    query: String,
    #[serde(default)]
    relevant: Vec<String>,
    /// Groups of `server/name`, of which any one member satisfies its group. Unset, each relevant tool is one.
    #[serde(default)]
    needs: Vec<Vec<String>>,
}

pub(crate) fn run(options: Options) -> Result<()> {
    let sets = sets(&options.folder)?;
    let binary = match options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => cargo::build(&["build", "--package", "toolyard"], "toolyard")?,
    };
    let mut rankings = vec![("words", json!({}))];
    rankings.extend(options.embedding_url.map(|url| {
        let model =
            json!({"base_url": url, "model": options.embedding_model, "api_key": options.embedding_key});
        ("blend", json!({"embedding": model, "embedding_wait": "1h"}))
    }));
    println!(
        "| Data | Kind | Queries | Ranking | Recall@1 | Recall@5 | Hit@1 | Hit@5 |\n|{}",
        " --- |".repeat(8)
    );
    for set in &sets {
        let name = set.file_name().unwrap_or_default().display();
        let (tools, queries) = (lines(&set.join("tools.jsonl"))?, queries(&set.join("queries.jsonl"))?);
        for (ranking, settings) in &rankings {
            let found = search_all(&binary, &tools, &queries, settings)?;
            let mut kinds: BTreeMap<&str, Vec<[f64; 4]>> = BTreeMap::new();
            for (query, found) in queries.iter().zip(&found) {
                kinds.entry(&query.kind).or_default().push(score(&query.needs, found));
            }
            for (kind, scores) in kinds {
                let mean =
                    |at: usize| scores.iter().map(|score| score[at]).sum::<f64>() / scores.len() as f64;
                let means = [0, 1, 2, 3].map(|at| format!("{:.3}", mean(at))).join(" | ");
                println!("| {name} | {kind} | {} | {ranking} | {means} |", scores.len());
            }
        }
    }
    Ok(())
}

fn sets(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
    let inner = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut sets: Vec<_> =
        inner.chain([folder.clone()]).filter(|it| it.join("tools.jsonl").is_file()).collect();
    ensure!(!sets.is_empty(), "there is no tools.jsonl in {} or its folders", folder.display());
    sets.sort();
    Ok(sets)
}

fn lines<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let lines =
        text.trim_start_matches('\u{feff}').lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
    lines
        .map(|(line, number)| {
            serde_json::from_str(line).with_context(|| format!("{}:{number}", file.display()))
        })
        .collect()
}

fn queries(file: &Path) -> Result<Vec<Query>> {
    let mut queries: Vec<Query> = lines(file)?;
    for query in queries.iter_mut().filter(|query| query.needs.is_empty()) {
        ensure!(!query.relevant.is_empty(), "the query {:?} has neither `needs` nor `relevant`", query.query);
        query.needs = query.relevant.iter().map(|id| vec![id.clone()]).collect();
    }
    Ok(queries)
}

/// Recall at 1 and at [`TOP`], then whether there was a hit at each.
fn score(needs: &[Vec<String>], found: &[String]) -> [f64; 4] {
    let [first, top] = [1, TOP].map(|most| {
        let is_met = |group: &&Vec<String>| found.iter().take(most).any(|id| group.contains(id));
        needs.iter().filter(is_met).count() as f64 / needs.len() as f64
    });
    [first, top, first.ceil(), top.ceil()]
}

/// For each query, the ids that `mcp_tool_search` gives.
fn search_all(
    binary: &Path,
    tools: &[Tool],
    queries: &[Query],
    settings: &Value,
) -> Result<Vec<Vec<String>>> {
    let mut catalogues: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for Tool { server, name, description, schema } in tools {
        // A search returns the schema and does not rank by it, so the id can travel there.
        let mut schema = schema.clone().unwrap_or_default();
        schema.insert("$comment".into(), format!("{server}/{name}").into());
        let description = description.as_deref().unwrap_or_default();
        let tool = json!({"name": name, "description": description, "inputSchema": schema});
        catalogues.entry(server).or_default().push(tool);
    }
    let (mut upstreams, mut servers) = (Vec::new(), Map::new());
    for (name, tools) in catalogues {
        let upstream = Upstream::offering(Value::from(tools).to_string())?;
        servers.insert(name.into(), json!({"url": format!("http://{}/mcp", upstream.address)}));
        upstreams.push(upstream);
    }
    let grant = json!({"mcp_servers": servers.keys().collect::<Vec<_>>()});
    let config = json!({
        "mcp_servers": servers,
        "keys": {"eval": {"key": KEY, "tool_search": true, "object_permission": grant}},
        "tool_search": settings,
        "limits": {"listing_wait": "60s"},
    });
    let gateway = Gateway::start(Command::new(binary), &config, &[])?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    gateway.explain(runtime.block_on(async {
        let mut connection = Connection::new(TcpStream::connect(gateway.address).await?)?;
        let mut found = Vec::new();
        for query in queries {
            found.push(search(&mut connection, &query.query).await?);
        }
        Ok(found)
    }))
}

async fn search(connection: &mut Connection, query: &str) -> Result<Vec<String>> {
    let body = json!({"name": "mcp_tool_search", "arguments": {"query": query, "top_k": TOP}}).to_string();
    let head = format!(
        "POST /mcp-rest/tools/call HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\n\
         content-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    connection.send(&[head.as_bytes(), b"\r\n", b"\r\n", body.as_bytes()]).await?;
    let result: Value = serde_json::from_slice(connection.receive().await?.body)?;
    // `_meta` says that a server was missed or that the embeddings failed, and either would spoil the figures.
    let Some(text) = result["content"][0]["text"].as_str().filter(|_| result["_meta"].is_null()) else {
        bail!("the search for {query:?} fell short: {}", result.get("_meta").unwrap_or(&result));
    };
    let tools: Vec<Value> = serde_json::from_str(text).with_context(|| format!("the search gave {text}"))?;
    Ok(tools.iter().map(|tool| tool["inputSchema"]["$comment"].as_str().unwrap_or_default().into()).collect())
}

#[test]
fn recall_counts_groups_and_a_hit_needs_one() {
    let ids = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
    let needs = [ids("a b"), ids("c")];
    assert_eq!(score(&needs, &ids("x a b y z c")), [0.0, 0.5, 0.0, 1.0]);
    assert_eq!(score(&needs, &ids("c b")), [0.5, 1.0, 1.0, 1.0]);
}
