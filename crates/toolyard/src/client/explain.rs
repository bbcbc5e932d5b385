//! `toolyard explain`.

use std::net::IpAddr;

use anyhow::ensure;

use super::api::{Api, query};
use super::key::alias_or_hash;
use crate::output::{self, cell, items};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The tool, as clients see it
    tool: String,
    /// A JSON object, for the rules about arguments
    arguments: Option<String>,
    /// The key that would call: its alias, its hash as `key list` shows it, or itself [default: the key that asks]
    #[arg(long = "for", value_name = "KEY")]
    caller: Option<String>,
    /// The end user that it would call for
    #[arg(long, value_name = "ID")]
    end_user: Option<String>,
    /// The address that it would call from [default: this machine's]
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    let key = match options.caller {
        Some(name) => Some(alias_or_hash(api, name).await?),
        None => None,
    };
    let query = query([
        ("tool", Some(options.tool.as_str())),
        ("key", key.as_deref()),
        ("arguments", options.arguments.as_deref()),
        ("end_user", options.end_user.as_deref()),
        ("address", options.address.map(|address| address.to_string()).as_deref()),
    ]);
    let told = api.get(&format!("/v1/explain?{query}")).await?;
    api.print(&told, || {
        let rows =
            items(&told["steps"]).iter().map(|step| ["step", "outcome", "detail"].map(|it| cell(&step[it])));
        output::table(["STEP", "OUTCOME", "DETAIL"], rows)?;
        let verdict = if told["allowed"] == true { "allowed" } else { "refused" };
        let doubt = if told["certain"] == true { "" } else { ", as far as is known" };
        output::text(&format!("\n{verdict}{doubt}: {}", cell(&told["reason"])))?;
        told["remedy"].as_str().map_or(Ok(()), |remedy| output::text(&format!("what to do: {remedy}")))
    })?;
    ensure!(told["allowed"] == true, output::No);
    Ok(())
}
