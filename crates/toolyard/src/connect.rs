//! `toolyard connect CLIENT`.

use std::process::ExitCode;

use anyhow::ensure;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use toolyard_admin::ClientApp;

use crate::data_folder::{CLIENT_KEY, DataFolderOption, MASTER_KEY};
use crate::output;

const USUAL_URL: &str = "http://127.0.0.1:4000";
const PLACEHOLDER: &str = "YOUR_KEY";

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The program that is to use the gateway
    #[arg(value_parser = client(), ignore_case = true)]
    client: ClientApp,
    /// The gateway's address [default: the one that runs on the data folder]
    #[arg(long, env = "TOOLYARD_URL", hide_env_values = true)]
    url: Option<String>,
    // Not from TOOLYARD_KEY, which usually holds an admin's.
    /// The key for the client [default: the data folder's, which can only call tools]
    #[arg(long)]
    key: Option<String>,
    /// Send no key, for a gateway that has --no-auth or signs its users in
    #[arg(long, conflicts_with = "key")]
    no_key: bool,
    #[command(flatten)]
    folder: DataFolderOption,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn client() -> impl TypedValueParser<Value = ClientApp> {
    PossibleValuesParser::new(ClientApp::ALL.map(ClientApp::id)).try_map(|word| {
        ClientApp::ALL
            .into_iter()
            .find(|client| client.id().eq_ignore_ascii_case(&word))
            .ok_or("no such client")
    })
}

pub(crate) fn run(options: Options) -> anyhow::Result<ExitCode> {
    let folder = options.folder.find()?;
    let own_url = folder.address().map_or(USUAL_URL.to_owned(), |address| address.url);
    let url = options.url.as_deref().map(str::trim).filter(|url| !url.is_empty()).unwrap_or(&own_url);
    ensure!(url.starts_with("http://") || url.starts_with("https://"), "--url must look like {USUAL_URL}");
    let url = url.trim_end_matches('/');
    let base = url.strip_suffix("/mcp").filter(|base| !base.ends_with('/')).unwrap_or(url);
    if base == own_url && folder.address().is_none() {
        output::note("warning: no gateway is running on the data folder; start one with `toolyard serve`");
    }

    let variable = |name| std::env::var(name).ok().filter(|key| !key.is_empty());
    let chosen_master = variable("TOOLYARD_MASTER_KEY").or_else(|| variable("LITELLM_MASTER_KEY"));
    // Once the operator has set a master key, the generated key no longer counts.
    let generated = folder.key(CLIENT_KEY)?.filter(|_| base == own_url && chosen_master.is_none());
    let key = match options.key.as_deref().or(generated.as_ref().map(|key| key.expose())) {
        _ if options.no_key => None,
        Some(key) => Some(key.trim()),
        None => {
            output::note(&format!(
                "warning: put a key in place of {PLACEHOLDER}; `toolyard key create` makes one"
            ));
            Some(PLACEHOLDER)
        }
    };
    let master = chosen_master.or(folder.key(MASTER_KEY)?.map(|key| key.expose().to_owned()));
    if key.is_some() && key == master.as_deref() {
        output::note(
            "warning: that is the master key, which no client needs; `toolyard key create` makes another",
        );
    }

    let snippet = options.client.snippet(&format!("{base}/mcp"), key);
    if options.json {
        output::json(&json!(snippet))?;
    } else {
        // The snippet is alone on standard output, so that it can be piped.
        output::note(&format!("{}:\n", snippet.place));
        output::text(&snippet.text)?;
    }
    Ok(ExitCode::SUCCESS)
}
