//! `serve`, `stdio` and `check`, as a person runs them.

use std::os::unix::fs::PermissionsExt;

use toolyard_testkit::{Client, Door, List, Mock, Revision, Transport, Value, json, process, until};

use crate::support::*;

#[tokio::test]
async fn the_first_start_makes_a_master_key_and_a_key_that_can_only_call() {
    let mock = Mock::legacy();
    let config = json!({"mcp_servers": {"up": mock.echo("echo").entry(Transport::Stdio)}});
    let mut yard = launch().without_env("TOOLYARD_MASTER_KEY").config(config).serve().await;
    let [master, client_key] = ["master.key", "client.key"].map(|name| {
        let path = yard.data_dir().join(name);
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        std::fs::read_to_string(path).unwrap().trim().to_owned()
    });
    assert_ne!(master, client_key);
    until("both keys on the screen", || {
        yard.stdout().contains(&master) && yard.stdout().contains(&client_key)
    })
    .await;
    assert_contains(yard.stdout(), &yard.url("/mcp"));

    yard.restart().await;
    for key in [&master, &client_key] {
        assert_eq!(
            yard.dial(Door::LEGACY).key(key).connect().await.call("up-echo", json!({})).await.text(),
            "{}"
        );
        assert_lacks(yard.logs(), key);
    }
    for path in ["/v1/reload", "/v1/runs"] {
        yard.http("POST", path).key(&client_key).send().await.expect(403);
    }
    yard.http("POST", "/v1/reload").send().await.expect(200);
    assert_eq!(yard.stdout().matches(&master).count(), 1, "the master key is shown once");
}

#[tokio::test]
async fn no_auth_opens_the_tools_alone() {
    let mock = Mock::legacy();
    let yard =
        launch().config(one_server(mock.echo("echo").entry(Transport::Http))).arg("--no-auth").serve().await;
    let client = Client::to(yard.url("/mcp"), Door::MODERN).connect().await;
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    yard.http("POST", "/v1/reload").without("authorization").send().await.expect(401);
}

#[tokio::test]
async fn a_config_in_the_working_folder_is_found() {
    let mock = Mock::legacy();
    let yaml = format!("mcp_servers:\n  up:\n    url: {}\n", mock.echo("echo").url());
    let yard = launch().file("toolyard.yaml", yaml).serve().await;
    assert_eq!(yard.client(Door::LEGACY).await.tool_names().await, ["up-echo"]);
}

#[tokio::test]
async fn stdio_writes_only_messages_and_stops_its_servers_when_its_input_closes() {
    let mock = Mock::legacy();
    let launch =
        launch().env("TOOLYARD_LOG", "debug").config(one_server(mock.echo("echo").entry(Transport::Stdio)));
    let client = launch.stdio(Revision::NEWEST_LEGACY).connect().await;
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    assert!(client.received().iter().all(|message| message["jsonrpc"] == "2.0"), "{:?}", client.received());
    assert_eq!(client.close().await, Some(0));
    until("the server's end", || !process::is_running(mock.peers()[0].process().pid)).await;
}

#[tokio::test]
async fn stdio_with_a_url_carries_everything_to_a_running_gateway_under_its_key() {
    for (revision, path) in [(Revision::NEWEST_LEGACY, "/mcp"), (Revision::NEWEST, "/p/default")] {
        let (mock, hidden) = (Mock::legacy(), Mock::legacy());
        add_asking_tool(&mock).gated("slow");
        let servers =
            json!({"up": mock.entry(Transport::Stdio), "hidden": hidden.echo("echo").entry(Transport::Http)});
        let yard = serve(json!({"mcp_servers": servers, "keys": two_keys(&["up"])})).await;
        let desktop = launch()
            .without_env("TOOLYARD_MASTER_KEY")
            .env("TOOLYARD_KEY", ANN)
            .arg("--url")
            .arg(yard.url(path));
        let client = desktop
            .stdio(revision)
            .capabilities(every_capability())
            .answering(|_, _| filled_in("yes"))
            .connect()
            .await;

        assert_eq!(client.tool_names().await, ["up-ask", "up-slow"]);
        assert_eq!(client.call("up-ask", ask_form("Go on?")).await.text(), filled_in("yes").to_string());
        let slow = client.begin_call("up-slow", json!({}));
        mock.wait_for(2, "tools/call").await;
        slow.cancel().await;
        mock.wait_for_cancelled(1, "tools/call").await;
        client.watch(&[]).await;
        mock.echo("new").announce(List::Tools).await;
        client.wait_for(1, &List::Tools.changed()).await;
        assert_eq!(client.close().await, Some(0));
    }
}

#[tokio::test]
async fn check_shows_the_servers_without_their_secrets_and_connects_only_when_asked() {
    let mock = Mock::legacy();
    let servers = json!({
        "crm": mock.echo("echo").entry_with(Transport::Http, json!({"headers": {"Authorization": "Bearer ${CRM_TOKEN}"}})),
        "files": mock.entry_with(Transport::Stdio, json!({"env": {"API_KEY": "literal-secret-value"}})),
    });
    let launch = launch().env("CRM_TOKEN", "variable-secret-value").config(json!({"mcp_servers": servers}));
    for extra in [None, Some("--json"), Some("--connect")] {
        assert!(mock.received().is_empty());
        let output = launch
            .run(&["check", "--config", "toolyard.yaml"].into_iter().chain(extra).collect::<Vec<_>>())
            .await;
        assert_eq!(output.code, Some(0), "{output:?}");
        assert_contains(&output.stdout, "crm");
        assert_contains(&output.stdout, "files");
        assert_lacks(format!("{output:?}"), "secret-value");
        if extra == Some("--json") {
            serde_json::from_str::<Value>(&output.stdout).unwrap();
        }
    }
    for transport in [Transport::Http, Transport::Stdio] {
        assert!(mock.requests("tools/list").iter().any(|listing| listing.transport == transport));
    }

    mock.stop().await;
    assert_eq!(launch.run(&["check", "--config", "toolyard.yaml", "--connect"]).await.code, Some(1));
}

#[tokio::test]
async fn a_fault_is_reported_with_file_and_line() {
    for (yaml, code, parts) in [
        ("mcp_servers:\n  a:\n    command: x\n    timeout: [\n", 1, ["toolyard.yaml:", "toolyard.yaml"]),
        (
            "mcp_servers:\n  a:\n    command: x\n    timeout: soon\n    args: {a: 1}\n",
            1,
            ["toolyard.yaml:5", "args"],
        ),
        ("mcp_servers:\n  a:\n    command: x\n    timeuot: 5\n", 0, ["toolyard.yaml:4", "timeout"]),
    ] {
        let output = launch().config(yaml).run(&["check", "--config", "toolyard.yaml"]).await;
        assert_eq!(output.code, Some(code), "{output:?}");
        parts.iter().for_each(|part| assert_contains(format!("{}{}", output.stdout, output.stderr), part));
    }
    let output = launch().run(&["serve", "--listen", "127.0.0.1:0", "--config", "absent.yaml"]).await;
    assert_eq!(output.code, Some(1));
    assert_contains(output.stderr, "absent.yaml");
}

#[tokio::test]
async fn scalars_become_text_and_a_placeholder_is_never_sent() {
    let (local, quoted, unset) = (Mock::legacy(), Mock::legacy(), Mock::legacy());
    let yaml = format!(
        r#"mcp_servers:
  local:
    command: {command}
    args: [{port}, 8080]
    env: {{PORT: 9000, DEBUG: true, MODE: "${{MODE:-fast}}"}}
  quoted:
    url: {quoted}
    headers: '{{"X-Team": "blue"}}'
  unset:
    url: {unset}
    headers:
      Authorization: Bearer ${{MISSING}}
"#,
        command = local.echo("echo").command(),
        port = local.args()[0],
        quoted = quoted.echo("echo").url(),
        unset = unset.echo("echo").url(),
    );
    let yard = launch().config(yaml).serve().await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.tool_names().await, ["local-echo"]);
    let started = local.peers()[0].process().clone();
    assert_eq!(["PORT", "DEBUG", "MODE"].map(|name| &started.env[name]), ["9000", "true", "fast"]);
    assert_eq!(started.args, ["8080"]);
    assert!(!started.env.contains_key("TOOLYARD_MASTER_KEY"));
    assert!(quoted.received().is_empty());
    assert_contains(yard.logs(), "toolyard.yaml:8: mcp_servers.quoted.headers");

    reason(&client.call("unset-echo", json!({})).await);
    assert!(unset.received().is_empty());
    assert_contains(&yard.status_of("unset").await["error"], "MISSING");
    assert_contains(yard.logs(), "toolyard.yaml:12");
}

#[tokio::test]
async fn files_kept_for_other_clients_work_as_they_are() {
    let mock = Mock::legacy();
    let (url, command, port) = (mock.echo("echo").url(), mock.command(), &mock.args()[0]);
    let entries = format!(
        r#"{{
    // "retired": {{"command": "old"}},
    "local": {{"command": "{command}", "args": ["{port}"],}},
    "remote": {{"url": "{url}"}}, /* no command */
    "blank": {{"command": "", "url": "{url}"}},
    "broken": {{"args": ["x"]}},
  }}"#
    );
    let toml = format!(
        "model = \"any\"\n[mcp_servers.local]\ncommand = \"{command}\"\nargs = [\"{port}\"]\n\
         [mcp_servers.remote]\nurl = \"{url}\"\n[mcp_servers.blank]\nurl = \"{url}\"\n[mcp_servers.broken]\nargs = []\n"
    );
    for (name, text) in [
        ("claude.json", format!("{{\n  \"mcpServers\": {entries},\n}}")),
        ("mcp.json", format!("{{\n  \"inputs\": [],\n  \"servers\": {entries}\n}}")),
        ("config.toml", toml),
    ] {
        let yard = launch().config_file(name, text).serve().await;
        assert_eq!(
            yard.client(Door::LEGACY).await.tool_names().await,
            ["blank-echo", "local-echo", "remote-echo"],
            "{name}"
        );
        assert_contains(yard.logs(), "broken");
    }
}

#[tokio::test]
async fn a_first_start_that_fails_still_leaves_both_keys() {
    let launch = launch().without_env("TOOLYARD_MASTER_KEY");
    let database = launch.data_dir().join("toolyard.db");
    std::fs::create_dir_all(&database).unwrap();
    assert_ne!(launch.run(&["serve"]).await.code, Some(0));
    std::fs::remove_dir(database).unwrap();
    let mut yard = launch.serve().await;
    let file = yard.data_dir().join("client.key");
    let key = std::fs::read_to_string(&file).unwrap();
    assert!(yard.dial(Door::LEGACY).key(key.trim()).connect().await.tool_names().await.is_empty());

    // Nor does a later one take a key that it did not make.
    yard.stop(process::Signal::TERM).await;
    std::fs::remove_file(yard.data_dir().join("master.key")).unwrap();
    assert_ne!(yard.run(&["serve"]).await.code, Some(0));
    assert_eq!(std::fs::read_to_string(file).unwrap(), key);
}
