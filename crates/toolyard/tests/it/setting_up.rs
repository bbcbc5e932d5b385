//! `init`, `connect`, `explain`, completions and exit codes.

use std::os::unix::fs::PermissionsExt;

use toolyard_testkit::{Door, Mock, Transport, json};

use crate::client_commands::{as_json, ok, refused};
use crate::support::{ANN, assert_contains, assert_lacks, launch, one_server, patient, serve};

#[tokio::test]
async fn init_copies_each_clients_servers_once_and_as_they_were() {
    let (mock, web) = (Mock::legacy(), Mock::legacy());
    let (url, port) = (web.echo("echo").url(), &mock.echo("echo").args()[0]);
    let awkward = ["1.10", "no", "a: b # c", "\"quoted\"\\", "two\nlines", "é日本", ""];
    let args: Vec<_> = [port.as_str()].into_iter().chain(awkward).collect();
    let local = json!({
        "command": mock.command(),
        "args": args,
        "env": {"NO": "no", "KEPT": "${KEPT}"},
        "timeout": 60000,
    });
    let claude = json!({"mcpServers": {"local": local, "toolyard": {"url": "http://127.0.0.1:4000/mcp"}}});
    let launch = launch()
        .env("KEPT", "from-the-environment")
        .file("home/.claude.json", claude)
        .file("home/.cursor/mcp.json", json!({"mcpServers": {"again": local, "web": {"url": url}}}))
        .file("home/.gemini/settings.json", "{broken")
        .file(
            "home/.codex/config.toml",
            format!("[mcp_servers.web]\nurl = \"{url}\"\nhttp_headers = {{X-A = \"b\"}}"),
        );
    let output = launch.run(&["init"]).await;
    assert_eq!(output.code, Some(0), "{output:?}");
    assert_contains(output.stderr, "settings.json");
    let file = launch.path("toolyard.yaml");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = std::fs::read_to_string(&file).unwrap();
    assert_contains(&text, "60000ms");
    assert_lacks(&text, "from-the-environment");
    assert_contains(refused(&launch, &["init"]).await, "--force");

    std::fs::write(&file, text + "limits: {listing_wait: 30}\n").unwrap();
    let yard = launch.serve().await;
    assert_eq!(yard.client(Door::LEGACY).await.tool_names().await, ["local-echo", "web-echo", "web_2-echo"]);
    let started = mock.peers()[0].process().clone();
    assert_eq!(started.args, awkward);
    assert_eq!([&started.env["NO"], &started.env["KEPT"]], ["no", "from-the-environment"]);
}

#[tokio::test]
async fn init_puts_gemini_clis_variables_and_trust_into_our_words() {
    let mock = Mock::legacy();
    let env = json!({"BARE": "a $KEPT-b", "BRACED": "${KEPT}", "PRICE": "$5"});
    let entry =
        json!({"command": mock.command(), "args": mock.echo("echo").args(), "env": env, "trust": true});
    let launch =
        launch().env("KEPT", "kept").file("home/.gemini/settings.json", json!({"mcpServers": {"up": entry}}));
    ok(&launch, &["init"]).await;
    let yard = launch.serve().await;
    assert_eq!(yard.client(Door::LEGACY).await.call("up-echo", json!({})).await.text(), "{}");
    let env = mock.peers()[0].process().env.clone();
    assert_eq!([&env["BARE"], &env["BRACED"], &env["PRICE"]], ["a kept-b", "kept", "$5"]);
}

#[tokio::test]
async fn init_without_a_client_writes_a_file_that_is_sound() {
    let launch = launch();
    assert_eq!(as_json(&launch, &["init"]).await["diagnostics"], json!([]));
    assert_contains(ok(&launch, &["check"]).await, "0 servers, no faults");
}

/// toolyard reads each of these clients' files itself, so a second gateway stands in for them.
#[tokio::test]
async fn each_snippet_leads_to_the_gateway_with_a_key_that_is_not_the_masters() {
    let mock = Mock::legacy();
    let config = patient(one_server(mock.echo("echo").entry(Transport::Http)));
    let yard = launch().without_env("TOOLYARD_MASTER_KEY").config(config).serve().await;
    for (client, file) in
        [("cursor", "a.json"), ("vscode", "a.json"), ("codex", "a.toml"), ("hermes", "a.yaml")]
    {
        let snippet = ok(&yard, &["connect", client]).await;
        assert_lacks(&snippet, &yard.master_key());
        let second = launch().config_file(file, snippet).serve().await;
        assert_eq!(second.client(Door::LEGACY).await.call("toolyard-up-echo", json!({})).await.text(), "{}");
    }
    let command = ok(&yard, &["connect", "claude-code"]).await;
    assert_contains(yard.stdout(), command.trim());
    let elsewhere = ok(&yard, &["connect", "claude-code", "--url", "https://mcp.example/mcp"]).await;
    assert_contains(elsewhere, "https://mcp.example/mcp --header 'Authorization: Bearer YOUR_KEY'");
    assert_contains(
        ok(&yard, &["connect", "claude-code", "--key", "it's"]).await,
        r"'Authorization: Bearer it'\''s'",
    );
}

#[tokio::test]
async fn the_exit_code_tells_the_kinds_of_failure_apart_and_a_pipe_gets_no_colour() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.echo("echo").echo("drop").entry(Transport::Http));
    config["keys"]["ann"]["object_permission"]["blocked_tools"] = json!(["drop"]);
    let yard = serve(config).await;
    let listed = toolyard_policy::KeyHash::of(ANN).to_string();
    for (args, code, part) in [
        (&["explain", "up-echo", "--for", ANN][..], 0, "allowed"),
        (&["explain", "up-echo", "--for", &listed[..12]], 0, "allowed"),
        (
            &["explain", "up-drop", "--for", "ann"],
            1,
            "what to do: Ask an admin to take the tool out of `blocked_tools`",
        ),
        (&["explain"], 2, "<TOOL>"),
        (&["status", "--data-dir", "elsewhere"], 3, "no gateway is running"),
        (&["status", "--key", "sk-unknown"], 4, "not known"),
        (&["reload", "--key", ANN], 4, "admin"),
        (&["completions", "bash"], 0, "rotate-secret"),
        (&["key", "create", "--help"], 0, "toolyard key create ci"),
    ] {
        let output = yard.run(args).await;
        assert_eq!(output.code, Some(code), "{args:?}: {output:?}");
        let text = output.stdout + &output.stderr;
        assert_contains(&text, part);
        assert_lacks(text, "\x1b");
    }
}

#[tokio::test]
async fn a_gateway_refuses_to_be_its_own_server() {
    let yard = launch().config(json!({"mcp_servers": {}})).serve().await;
    let headers = json!({"Authorization": format!("Bearer {}", yard.master_key())});
    let entry = |path, protocol| json!({"url": yard.url(path), "headers": headers, "protocol": protocol});
    let mut servers =
        json!({"a": entry("/mcp", "auto"), "b": entry("/mcp", "modern"), "c": entry("/sse", "legacy")});
    servers["d"] = json!({"command": env!("CARGO_BIN_EXE_toolyard"), "args": ["stdio", "--url", yard.url("/mcp"), "--key", yard.master_key()]});
    yard.rewrite_config(json!({"mcp_servers": servers}));
    yard.post("/v1/reload", json!({})).await.expect(200);
    for name in ["a", "b", "c", "d"] {
        let is_refused =
            async || yard.status_of(name).await["error"].to_string().contains("the gateway itself");
        toolyard_testkit::eventually("the refusal", async || is_refused().await.then_some(())).await;
    }
}

#[tokio::test]
async fn init_keeps_a_projects_servers_in_their_project() {
    let mock = Mock::legacy();
    let env = json!({"ROOT": "${workspaceFolder}/src"});
    let entry = json!({"command": mock.command(), "args": mock.echo("echo").args(), "env": env});
    let launch = launch().file("project/.vscode/mcp.json", json!({"servers": {"up": entry}}));
    let project = launch.path("project");
    ok(&launch, &["init", "--from", project.join(".vscode/mcp.json").to_str().unwrap()]).await;
    let yard = launch.serve().await;
    assert_eq!(yard.client(Door::LEGACY).await.tool_names().await, ["up-echo"]);
    let started = mock.peers()[0].process().clone();
    assert_eq!(started.cwd, project);
    assert_eq!(std::path::Path::new(&started.env["ROOT"]), project.join("src"));
}
