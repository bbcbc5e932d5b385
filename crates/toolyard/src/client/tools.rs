//! `toolyard tools` and `toolyard call`, which speak MCP so that they show what an agent would get.

use anyhow::{Context, ensure};
use toolyard_gateway::Listed;
use toolyard_wire::{Json, Object};

use super::api::segment;
use super::{Api, input};
use crate::output;

const MOST_PAGES: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct List {
    /// Only this server's tools, under the server's own names
    #[arg(long)]
    server: Option<String>,
}

#[derive(clap::Args)]
pub(crate) struct Call {
    /// The tool, as `toolyard tools` names it
    tool: String,
    /// A JSON object, @FILE that holds one, or - for standard input
    #[arg(default_value = "{}")]
    arguments: String,
    /// Call this server's tool, by the server's own name for it
    #[arg(long)]
    server: Option<String>,
}

fn endpoint(server: Option<&str>) -> String {
    server.map_or("/mcp".into(), |server| format!("/servers/{}/mcp", segment(server)))
}

fn text_of(object: &Json, member: &str) -> Option<String> {
    Some(object.member(member)?.as_str()?.into_owned())
}

pub(super) async fn list(api: &Api, options: List) -> anyhow::Result<()> {
    let (path, mut tools, mut params) = (endpoint(options.server.as_deref()), Vec::new(), Object::new());
    for number in 1.. {
        let page = api.rpc(&path, "tools/list", params).await?;
        tools.extend(page.array("tools").unwrap_or_default());
        note_missing_servers(&page);
        let Some(cursor) = page.present("nextCursor") else { break };
        ensure!(number < MOST_PAGES, "the list does not end; narrow it with --server");
        params = Object::new().with("cursor", cursor.clone());
    }
    if api.prints_json {
        return output::json(&Object::new().with("tools", Json::array_of(&tools)).to_json());
    }
    let row = |tool: &Json| {
        let description = text_of(tool, "description").unwrap_or_default();
        let summary = output::shortened(description.trim().lines().next().unwrap_or_default(), 80);
        [text_of(tool, "name").unwrap_or_default(), output::shortened(&parameters(tool), 50), summary]
    };
    output::table(["TOOL", "ARGUMENTS", "DESCRIPTION"], tools.iter().map(row))
}

/// `path, depth?`
fn parameters(tool: &Json) -> String {
    let schema = tool.member("inputSchema").and_then(|schema| schema.as_object()).unwrap_or_default();
    let (properties, required) =
        (schema.object("properties").unwrap_or_default(), schema.array("required").unwrap_or_default());
    let is_required = |name: &str| required.iter().any(|each| each.as_str().as_deref() == Some(name));
    let names =
        properties.iter().map(|(name, _)| format!("{name}{}", if is_required(&name) { "" } else { "?" }));
    names.collect::<Vec<_>>().join(", ")
}

fn note_missing_servers(page: &Object) {
    let outcomes =
        page.object("_meta").and_then(|meta| meta.object(Listed::OUTCOMES_KEY)).unwrap_or_default();
    for (server, outcome) in outcomes.iter() {
        if let Some(status) = text_of(outcome, "status").filter(|status| status != "ok") {
            output::note(&format!("warning: {server} is left out ({status}); `toolyard status` says why"));
        }
    }
}

pub(super) async fn call(api: &Api, options: Call) -> anyhow::Result<()> {
    let arguments = match options.arguments.strip_prefix('@') {
        Some(path) => input::file(path)?,
        None if options.arguments == "-" => input::file("-")?,
        None => options.arguments.into_bytes(),
    };
    let remedy = r#"the arguments must be a JSON object, such as '{"path": "/srv"}'"#;
    let arguments = Json::parse(arguments).context(remedy)?;
    ensure!(arguments.as_object().is_some(), remedy);
    let params = Object::new().with("name", options.tool).with("arguments", arguments);
    let result = api.rpc(&endpoint(options.server.as_deref()), "tools/call", params).await?;

    let failed = result.get("isError").and_then(Json::as_bool) == Some(true);
    if api.prints_json {
        output::json(&result.to_json())?;
    } else if !failed {
        output::text(&for_people(&result))?;
    }
    ensure!(!failed, "the call failed: {}", for_people(&result).trim_start_matches("Error: "));
    Ok(())
}

fn for_people(result: &Object) -> String {
    let describe = |item: &Json| {
        let item = item.member("resource").unwrap_or_else(|| item.clone());
        text_of(&item, "text").unwrap_or_else(|| {
            let facts: Vec<_> =
                ["type", "mimeType", "uri"].iter().filter_map(|fact| text_of(&item, fact)).collect();
            format!("[{}; --json shows it]", facts.join(" "))
        })
    };
    let content = result.array("content").unwrap_or_default();
    match result.present("structuredContent") {
        Some(structured) if content.is_empty() => structured.to_string(),
        _ => content.iter().map(describe).collect::<Vec<_>>().join("\n"),
    }
}
