//! The console in Chromium: an operator's first visit, and markup that must stay text.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use super::Suite;
use crate::gateway::{Gateway, MASTER_KEY};
use crate::process;

/// It would close whatever it stood in, and leave an element that the test looks for.
const MARKUP: &str =
    r#"'"></textarea></title><img data-planted src=x onerror=alert(1)><script>alert(2)</script>&amp;"#;

pub(super) fn run(suite: &mut Suite) -> Result<()> {
    let (binary, node, chromium) = (suite.binary()?, suite.parts.node()?, crate::parts::chromium()?);
    let visit = |script: &str, config: Value| {
        let mut serve = Command::new(&binary);
        serve.env("PATH", &node.path);
        let gateway = Gateway::start(serve, &config, &[])?;
        let mut browse = node.command("node");
        browse.env("CHROMIUM", &chromium).args([script, &gateway.url(""), MASTER_KEY, MARKUP]);
        gateway.explain(process::run(&mut browse).map(drop))
    };
    suite.case("console: the first visit", || {
        visit("console_journey.ts", json!({"stdio_commands": ["node"]}))
    });
    suite.case("console: markup stays text", || {
        let arguments = json!([node.project.join("markup_server.ts"), MARKUP]);
        let server = json!({"command": "node", "args": arguments, "require_approval": true});
        visit("console_markup.ts", json!({"mcp_servers": {format!("server {MARKUP}"): server}}))
    });
    Ok(())
}
