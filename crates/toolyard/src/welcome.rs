//! What `toolyard serve` prints when it is ready.

use std::io::Write;

use toolyard_admin::ClientApp;

use crate::boot::Booted;
use crate::data_folder::{CLIENT_KEY, MASTER_KEY};

pub(crate) fn print(booted: &Booted, url: &str, no_auth: bool) -> anyhow::Result<()> {
    let mut text = format!("toolyard is listening on {url}\nThe console is at {url}/ui\n");
    let keys_are_generated = booted.admin.gateway().settings().master_key.is_none();
    let kept_in = booted.folder.path().join(MASTER_KEY);
    match &booted.new_master_key {
        Some(key) => {
            text += &format!(
                "\nMaster key, for managing the gateway (kept in {}):\n\n  {}\n",
                kept_in.display(),
                key.expose()
            )
        }
        None if keys_are_generated => text += &format!("\nThe master key is in {}\n", kept_in.display()),
        None => {}
    }
    if no_auth {
        text += &format!("\nAnybody on this machine can use the tools at {url}/mcp without a key.\n");
    } else if let Some(key) = booted.folder.key(CLIENT_KEY)?.filter(|_| keys_are_generated) {
        let key = key.expose();
        let command = ClientApp::ClaudeCode.snippet(&format!("{url}/mcp"), Some(key)).text;
        let others: Vec<_> = ClientApp::ALL[1..].iter().map(|client| client.id()).collect();
        let others = others.join(", ");
        text += &format!(
            r#"
Connect Claude Code, with a key that can only call tools:

  {command}

`toolyard connect CLIENT` prints the same for: {others}.

List the tools from another terminal:

  curl {url}/mcp -H 'Authorization: Bearer {key}' -H 'Content-Type: application/json' -d '{{"jsonrpc":"2.0","id":1,"method":"tools/list"}}'

"#
        );
    }
    // Whoever started the gateway may have closed its output, which is no reason to stop.
    let _ = std::io::stdout().write_all(text.as_bytes());
    Ok(())
}
