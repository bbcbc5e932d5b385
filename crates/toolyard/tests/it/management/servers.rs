//! Registering servers, and keeping their secrets.

use toolyard_testkit::{Transport, until};

use super::*;
use crate::support::{assert_contains, assert_lacks, serve};

const MASK: &str = "********";

#[tokio::test]
async fn a_server_has_litellms_shape_for_each_kind_of_reader() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let body = json!({"server_name": "Math", "url": mock.sse_url(), "mcp_access_groups": ["dev"], "novel": 1,
        "static_headers": {"X-Team": "blue"}, "disallowed_tools": ["fail"]});
    let made = admin.post("/v1/mcp/server", body).await.expect(201).json();
    let expected = json!({"alias": "Math", "transport": "sse", "url": mock.sse_url(), "credentials": null, "args": [],
        "env": {}, "static_headers": {"X-Team": "blue"}, "allow_all_keys": false, "available_on_public_internet": true,
        "is_config": false, "approval_status": "active", "created_by": "default_user_id", "status": null});
    assert_has(&made, expected);
    assert_eq!(made["effective"]["disallowed_tools"], json!(["fail"]));
    admin.register("abacus", &mock, json!({"mcp_access_groups": ["ops"]})).await;
    let listed = admin.read("/v1/mcp/server").await;
    assert_eq!((&listed[0]["alias"], &listed[1]), (&json!("abacus"), &made));
    assert_eq!(admin.read("/v1/mcp/access_groups").await, json!({"access_groups": ["dev", "ops"]}));

    let plain = admin.key_for(&["Math"]).await;
    let shown = plain.read("/v1/mcp/server/Math").await;
    assert_has(
        &shown,
        json!({"url": null, "static_headers": null, "mcp_access_groups": ["dev"], "status": "healthy"}),
    );
    assert_lacks(&shown, &mock.origin());
    assert_eq!(plain.read("/v1/mcp/access_groups").await, json!({"access_groups": ["dev"]}));
    sentence(plain.get("/v1/mcp/server/abacus").await, 403);
    sentence(plain.get("/v1/mcp/server/nothing").await, 404);
    let limited = admin.key(with(granting(&["Math"]), json!({"allowed_routes": ["llm_api_routes"]}))).await;
    assert_has(
        &limited.read("/v1/mcp/server").await[0],
        json!({"mcp_access_groups": [], "created_by": null}),
    );

    admin.ok("/team/new", with(granting(&["abacus"]), json!({"team_id": "crew"}))).await;
    let member = admin.key(json!({"team_id": "crew"})).await;
    assert_eq!(column(&member.read("/v1/mcp/server?team_id=crew").await, "alias"), ["abacus"]);
    sentence(plain.get("/v1/mcp/server?team_id=crew").await, 403);
}

#[tokio::test]
async fn bad_registrations_are_refused_with_litellms_statuses() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    admin.register("math", &mock, json!({"server_id": "first"})).await;
    let other = admin.register("other", &mock, json!({})).await;
    let post = async |more| {
        admin.post("/v1/mcp/server", with(json!({"server_name": "new", "url": mock.sse_url()}), more)).await
    };
    for taken in [
        json!({"server_id": "first"}),
        json!({"server_id": "all-team-mcpservers"}),
        json!({"server_name": "MATH"}),
        json!({"alias": "math"}),
        json!({"alias": "first"}),
        json!({"server_name": "has-dash"}),
        json!({"static_headers": {"Authorization": MASK}}),
    ] {
        sentence(post(taken).await, 400);
    }
    for invalid in [
        json!({"url": null}),
        json!({"transport": "pigeon"}),
        json!({"auth_type": "magic"}),
        json!({"credentials": "text"}),
        json!({"allowed_tool": ["add"]}),
        json!({"transport": "stdio", "command": "sh"}),
    ] {
        malformed(post(invalid).await);
    }
    malformed(admin.request("POST", "/v1/mcp/server").json("{").send().await);
    malformed(admin.send("PUT", "/v1/mcp/server", json!({"alias": "x"})).await);
    sentence(admin.edit("nothing", json!({})).await, 404);
    sentence(admin.edit(&other, json!({"alias": "Math"})).await, 400);
    sentence(admin.delete("/v1/mcp/server/nothing").await, 404);
    assert_eq!(column(&admin.read("/v1/mcp/server").await, "alias"), ["math", "other"]);
}

/// Every file under the data folder, as text.
fn everything_stored(folder: &std::path::Path) -> String {
    let read = |entry: std::io::Result<std::fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => everything_stored(&path),
        path => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned(),
    };
    std::fs::read_dir(folder).unwrap().map(read).collect()
}

#[tokio::test]
async fn secrets_are_never_shown_or_stored_in_clear_and_survive_being_sent_back() {
    let (mock, child) = (math(), math());
    let yard = serve(json!({"stdio_commands": [child.command()]})).await;
    let admin = master(&yard);
    let body = json!({
        "url": format!("{}?token=PLANTED-query", mock.url()),
        "auth_type": "bearer_token",
        "credentials": {"auth_value": "PLANTED-value"},
        "headers": {"X-Api-Key": "PLANTED-header", "X-Harmless": "in-the-open", "X-Var-Token": "${MINE}"},
        "env_vars": [{"name": "MINE", "value": "PLANTED-variable"}],
    });
    let id = admin.register("math", &mock, body).await;
    let args = [child.args(), vec!["--token".into(), "PLANTED-argument".into()]].concat();
    let process = json!({"server_name": "child", "command": child.command(), "args": args, "env": {"API_KEY": "PLANTED-env"}});
    admin.post("/v1/mcp/server", process).await.expect(201);
    let key = admin.key_for(&[&id]).await;

    let mut seen = String::new();
    for name in ["math", "child"] {
        let shown = admin.read(&format!("/v1/mcp/server/{name}")).await;
        let back =
            admin.send("PUT", "/v1/mcp/server", with(shown.clone(), json!({"description": "edited"}))).await;
        seen += &format!("{shown}{}", back.expect(202).body);
    }
    let headers = json!({"X-Api-Key": MASK, "X-Var-Token": MASK, "X-New": "added"});
    admin.edit(&id, json!({"static_headers": headers, "credentials": {"scopes": null}})).await.expect(202);
    assert_eq!(key.call("math-add", three_and_five()).await.as_deref(), Some("8"));
    let call = &mock.requests("tools/call")[0];
    assert_contains(&call.path, "token=PLANTED-query");
    let sent = ["authorization", "x-api-key", "x-new", "x-harmless"].map(|name| call.header(name));
    assert_eq!(sent, [Some("Bearer PLANTED-value"), Some("PLANTED-header"), Some("added"), None]);

    let audit = admin.read("/v1/audit?kind=management").await;
    let change =
        audit["data"].as_array().unwrap().iter().find(|record| record["tool"] == "server.update").unwrap();
    assert_contains(change, "static_headers");
    assert_contains(change, "litellm_proxy_master_key");
    seen += &format!("{audit}{}{}", admin.read("/v1/status").await, yard.logs());
    let stored = everything_stored(&yard.data_dir());
    assert_contains(&stored, &id);
    for secret in ["PLANTED", &key.key] {
        assert_lacks(&seen, secret);
        assert!(!stored.contains(secret), "{secret} is stored in clear");
    }
    assert!(!stored.contains("in-the-open"), "a header's value is stored in clear");
}

#[tokio::test]
async fn secrets_do_not_follow_a_url_to_another_origin() {
    let (site, first, second) = (Site::sqlite().await, math(), math());
    let admin = site.master();
    for (number, secret) in [
        json!({"auth_type": "bearer_token", "credentials": {"auth_value": "stays-put"}}),
        json!({"auth_type": "bearer_token", "authValue": "stays-put"}),
        json!({"http_headers": {"Authorization": "Bearer stays-put"}}),
        json!({"bearer_token": "stays-put"}),
    ]
    .into_iter()
    .enumerate()
    {
        let id = admin.register(&format!("s{number}"), &first, secret.clone()).await;
        let shown = admin.read(&format!("/v1/mcp/server/{id}")).await;
        for moved in [
            json!({"url": second.url()}),
            json!({"serverUrl": second.url()}),
            with(shown, json!({"url": second.url()})),
        ] {
            assert_contains(sentence(admin.edit(&id, moved.clone()).await, 400), "sent again");
            sentence(
                admin.post("/mcp-rest/test/connection", with(moved, json!({"server_id": id}))).await,
                400,
            );
        }
        admin.edit(&id, json!({"url": format!("{}/elsewhere/mcp", first.origin())})).await.expect(202);
        assert_eq!(admin.ok("/mcp-rest/test/connection", json!({"server_id": id})).await["status"], "ok");
    }
    assert_eq!(second.received().len(), 0);
    admin
        .edit("s0", json!({"url": second.url(), "credentials": {"auth_value": "the-new-one"}}))
        .await
        .expect(202);
    admin.call("s0-add", three_and_five()).await.unwrap();
    assert!(second.received().iter().all(|it| it.header("authorization") == Some("Bearer the-new-one")));

    admin.edit("s3", json!({"url": second.url(), "static_headers": {}})).await.expect(202);
    admin.call("s3-add", three_and_five()).await.unwrap();
    assert_eq!(second.requests("tools/call")[1].header("authorization"), None);

    admin.edit("s1", json!({"auth_type": "api_key"})).await.expect(202);
    admin.rest_call("s1", "add", three_and_five()).await.expect(500);
}

#[tokio::test]
async fn only_the_master_key_decides_what_is_run() {
    let mock = math();
    let yard = serve(json!({"stdio_commands": [mock.command()]})).await;
    let (master, entry) =
        (master(&yard), with(mock.entry(Transport::Stdio), json!({"server_name": "child"})));
    let admin = master.key(json!({"role": "proxy_admin"})).await;
    sentence(admin.post("/v1/mcp/server", entry.clone()).await, 403);
    sentence(admin.post("/mcp-rest/test/connection", entry.clone()).await, 403);
    assert_eq!(mock.peers().len(), 0);

    master.post("/v1/mcp/server", entry).await.expect(201);
    assert_eq!(admin.call("child-add", three_and_five()).await.as_deref(), Some("8"));
    for change in
        [json!({"args": ["--other"]}), json!({"ENV": {"LD_PRELOAD": "x"}}), json!({"sandbox": false})]
    {
        sentence(admin.edit("child", change).await, 403);
    }
    let shown = admin.read("/v1/mcp/server/child").await;
    assert_eq!(shown["status"], "healthy");
    admin.send("PUT", "/v1/mcp/server", with(shown, json!({"allowed_tools": ["add"]}))).await.expect(202);
    assert_eq!(admin.tools().await, ["child-add"]);
    assert_eq!(mock.peers().len(), 1);
    admin.delete("/v1/mcp/server/child").await.expect(202);
    until("the process to end", || mock.open_peers().is_empty()).await;
}

#[tokio::test]
async fn the_address_guard_goes_by_who_wrote_the_url() {
    let (yard, theirs, ours) = (serve(json!({})).await, math(), math());
    let master = master(&yard);
    let admin = master.key(json!({"role": "proxy_admin"})).await;
    admin.register("theirs", &theirs, json!({})).await;
    master.edit("theirs", json!({"description": "seen by the operator", "timeout": 20})).await.expect(202);
    assert_eq!(master.call("theirs-add", three_and_five()).await, None);
    assert_eq!(master.read("/v1/mcp/server/theirs").await["status"], "unhealthy");
    let tried =
        admin.ok("/mcp-rest/test/connection", json!({"url": theirs.url(), "transport": "http"})).await;
    assert_contains(&tried["message"], "allow_networks");

    master.register("ours", &ours, json!({})).await;
    admin.edit("ours", json!({"static_headers": {"X-By": "admin"}})).await.expect(202);
    assert_eq!(admin.call("ours-add", three_and_five()).await.as_deref(), Some("8"));
    admin.edit("ours", json!({"url": theirs.url()})).await.expect(202);
    assert_eq!(admin.call("ours-add", three_and_five()).await, None);
    assert_eq!(theirs.received().len(), 0);

    // The operator has not seen the admin's other URLs unless they come with the new one.
    let token_url = "http://tokens.invalid/";
    admin.register("both", &theirs, json!({"token_url": token_url})).await;
    master.edit("both", json!({"url": format!("{}/", theirs.url())})).await.expect(202);
    assert_eq!(master.call("both-add", three_and_five()).await, None);
    master.edit("both", json!({"url": theirs.url(), "token_url": token_url})).await.expect(202);
    assert_eq!(master.call("both-add", three_and_five()).await.as_deref(), Some("8"));
}

#[tokio::test]
async fn health_and_connection_tests_ask_the_server() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    admin.register("math", &mock, json!({"server_id": "a"})).await;
    admin.register("needy", &mock, json!({"server_id": "b", "auth_type": "bearer_token"})).await;
    let health =
        async |query: &str| column(&admin.read(&format!("/v1/mcp/server/health?{query}")).await, "status");
    assert_eq!(health("").await, ["healthy", "unknown"]);
    assert_eq!(health("include_reachability=true").await, ["healthy", "reachable"]);
    assert_eq!(health("server_ids=nothing").await, [""; 0]);
    let unsaved = json!({"url": mock.url(), "transport": "http"});
    assert_eq!(admin.ok("/mcp-rest/test/connection", unsaved.clone()).await, json!({"status": "ok"}));
    let listed = admin.ok("/mcp-rest/test/tools/list", unsaved.clone()).await;
    assert_eq!(column(&listed["tools"], "name"), ["add", "fail", "multiply"]);

    mock.intercept(|_| Some(toolyard_testkit::HttpReply::status(500)));
    assert_eq!(health("server_ids=a").await, ["unhealthy"]);
    assert_has(
        &admin.ok("/mcp-rest/test/tools/list", unsaved).await,
        json!({"status": "error", "tools": []}),
    );
    assert_eq!(admin.read("/v1/mcp/server").await.as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn an_import_takes_what_it_can_and_reports_the_rest() {
    let (site, mock) = (Site::sqlite().await, math());
    let admin = site.master();
    let entry = json!({"url": mock.url(), "headers": {"X-From": "import"}});
    let file =
        json!({"mcpServers": {"my-math": entry, "my math": entry, "local": {"command": "sh"}, "odd": 7}});
    let report = admin.ok("/v1/mcp/server/import", file.clone()).await;
    let names = ["imported", "skipped", "errors"].map(|list| column(&report[list], "name"));
    assert_eq!(names, [vec!["my-math"], vec!["my math"], vec!["local", "odd"]]);
    assert_eq!(admin.call("my_math-add", three_and_five()).await.as_deref(), Some("8"));
    assert_eq!(mock.requests("tools/call")[0].header("x-from"), Some("import"));
    assert_eq!(admin.ok("/v1/mcp/server/import", file).await["imported"], json!([]));
}

#[tokio::test]
async fn secrets_in_oauth_urls_are_masked_and_not_stored_in_clear() {
    let (site, mock) = (Site::sqlite().await, math());
    let (admin, secret) = (site.master(), "planted-secret");
    let names = ["issuer", "authorization_url", "token_url", "registration_url", "token_exchange_endpoint"];
    let url = format!("{}?client_secret={secret}", mock.url().replace("://", &format!("://user:{secret}@")));
    let urls = Value::Object(names.iter().map(|name| (name.to_string(), json!(url))).collect());
    let id = admin.register("math", &mock, with(urls, json!({"auth_type": "oauth2"}))).await;
    let shown = admin.read(&format!("/v1/mcp/server/{id}")).await;
    for name in names {
        let masked = text(&shown[name]);
        assert!(masked.ends_with("?client_secret=********"), "{masked}");
        admin.edit(&id, json!({name: masked})).await.expect(202);
        sentence(admin.edit(&id, json!({name: format!("{masked}&more=1")})).await, 400);
    }
    crate::support::assert_lacks(format!("{shown}{}", admin.read("/v1/audit").await), secret);
    for file in ["toolyard.db", "toolyard.db-wal"] {
        let bytes = std::fs::read(site.yards[0].data_dir().join(file)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{file}");
    }
}
