//! `toolyard server diff`, `pin` and `unpin`.

use std::io::IsTerminal;

use anyhow::{bail, ensure};
use http::Method;
use serde_json::{Map, Value, json};
use similar::TextDiff;
use toolyard_gateway::readable;
use toolyard_wire::Object;

use super::api::{Api, segment};
use crate::output;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// The server's name
    name: String,
    /// Accept only these. With a digest from `server diff`, only that very definition
    #[arg(value_name = "TOOL[@DIGEST]")]
    tools: Vec<String>,
    /// Do not ask, even at a terminal
    #[arg(long, short)]
    yes: bool,
}

fn path(name: &str) -> String {
    format!("/v1/mcp/server/{}/pin", segment(name))
}

fn word(tool: &Object, member: &str) -> String {
    tool.str(member).unwrap_or_default().into_owned()
}

fn tools(review: &Object) -> Vec<Object> {
    review.array("tools").unwrap_or_default().iter().filter_map(|tool| tool.as_object()).collect()
}

pub(super) async fn diff(api: &Api, name: &str) -> anyhow::Result<()> {
    let review = api.get_raw(&path(name)).await?;
    let mut tools = tools(&review);
    let listed = tools.len();
    tools.retain(|tool| word(tool, "state") != "pinned");
    api.print(&review.to_json().decode().unwrap_or_default(), || {
        tools.iter().try_for_each(|tool| output::text(&difference(tool)))?;
        output::text(&format!(
            "{} of {listed} tools of {name} are as they were pinned.",
            listed - tools.len()
        ))
    })?;
    review.str("error").map_or(Ok(()), |why| bail!("{name} could not be asked just now: {why}"))
}

pub(super) async fn accept(api: &Api, options: Options) -> anyhow::Result<()> {
    let Options { name, tools: named, yes } = options;
    let review = api.get_raw(&path(&name)).await?;
    let mut chosen = tools(&review);
    chosen.retain(|tool| tool.present("digest").is_some());
    let is_meant = |tool: &Object, given: &String| {
        *given == word(tool, "name") || *given == format!("{}@{}", word(tool, "name"), word(tool, "digest"))
    };
    let unlisted = named.iter().find(|given| !chosen.iter().any(|tool| is_meant(tool, given)));
    if let Some(why) = review.str("error").filter(|_| chosen.is_empty()) {
        bail!("{name} could not be asked for its tools: {why}");
    }
    if let Some(given) = unlisted {
        bail!(
            "{name} does not list `{given}` now, so nothing was pinned; look again with `toolyard server diff`"
        );
    }
    chosen.retain(|tool| {
        word(tool, "state") != "pinned"
            && (named.is_empty() || named.iter().any(|given| is_meant(tool, given)))
    });
    if !yes && !chosen.is_empty() && std::io::stdin().is_terminal() {
        chosen.iter().for_each(|tool| output::note(&difference(tool)));
        output::note("Accept these? [y/N]");
        let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(matches!(answer.trim(), "y" | "Y" | "yes"), "nothing was pinned");
    }
    // One request takes one definition of a tool, and callers may be listed several.
    let mut requests: Vec<Map<String, Value>> = Vec::new();
    for tool in &chosen {
        let (name, digest) = (word(tool, "name"), Value::from(word(tool, "digest")));
        match requests.iter_mut().find(|request| !request.contains_key(&name)) {
            Some(request) => drop(request.insert(name, digest)),
            None => requests.push(Map::from_iter([(name, digest)])),
        }
    }
    for request in requests {
        api.post(&path(&name), json!({"tools": request})).await?;
    }
    let accepted: Vec<_> = chosen.iter().map(|tool| word(tool, "name")).collect();
    api.print(&json!({"server": name, "accepted": accepted}), || match accepted.is_empty() {
        true => output::text(&format!("{name} has nothing to accept.")),
        false => output::text(&format!(
            "Pinned these tools of {name}: {}.",
            output::one_line(&accepted.join(", "))
        )),
    })
}

pub(super) async fn remove(api: &Api, name: &str) -> anyhow::Result<()> {
    let reply = api.send(Method::DELETE, &path(name), Value::Null).await?;
    api.print(&reply, || output::text(&format!("Unpinned {name}. It now offers whatever it lists.")))
}

fn difference(tool: &Object) -> String {
    let [before, after] =
        ["pinned", "current"].map(|side| tool.present(side).map(readable).unwrap_or_default());
    let digest = tool.str("digest").map(|digest| format!("@{digest}")).unwrap_or_default();
    let heading = output::one_line(&format!("{}: {}{digest}", word(tool, "state"), word(tool, "name")));
    let warning = tool.str("warning").map(|warning| format!("warning: {warning}\n")).unwrap_or_default();
    format!("{heading}\n{warning}{}", TextDiff::from_lines(&before, &after).unified_diff())
}
