//! What the forms do, checked through the API and at the server.

use super::*;

async fn with_server(mock: &Mock, settings: Value) -> Yard {
    mock.echo("echo").echo("other");
    serve(json!({"mcp_servers": {"up": mock.entry_with(Transport::Http, settings)}})).await
}

async fn try_tool(browser: &Browser, tool: &str, as_key: &str) -> String {
    let fields = [("server", "up"), ("name", tool), ("as", as_key), ("json", r#"{"n": 1.10}"#)];
    browser.post("tool-call", &fields).await.body
}

async fn grant_of(yard: &Yard, key: &str) -> Value {
    yard.get(&format!("/key/info?key={key}")).await.expect(200).json()["info"]["object_permission"].clone()
}

#[tokio::test]
async fn acting_as_a_key_reaches_only_what_both_may_and_is_recorded_under_both() {
    let mock = Mock::legacy();
    let yard = with_server(&mock, json!({"isolation": "per_key"})).await;
    let only = |tool: &str| json!({"mcp_tool_permissions": {"up": [tool]}});
    let agent = key(&yard, json!({"key_alias": "agent", "object_permission": only("echo")})).await;
    key(&yard, json!({"key_alias": "keeper", "key_type": "management", "object_permission": only("echo")}))
        .await;
    let peer = key(&yard, json!({"object_permission": only("echo")})).await;
    let narrow = key(&yard, json!({"role": "proxy_admin", "object_permission": only("other")})).await;
    let master = Browser::sign_in(&yard, MASTER_KEY).await;

    assert_contains(try_tool(&master, "other", "agent").await, "denied");
    assert_contains(try_tool(&master, "echo", "keeper").await, "not sent");
    assert_contains(try_tool(&Browser::sign_in(&yard, &peer).await, "echo", "agent").await, "only an admin");
    assert_contains(try_tool(&Browser::sign_in(&yard, &narrow).await, "echo", "agent").await, "no such tool");
    assert!(mock.requests("tools/call").is_empty());

    made(&yard, &agent, "/mcp-rest/tools/call", json!({"server_id": "up", "name": "echo"})).await;
    assert_contains(try_tool(&master, "echo", "agent").await, "success");
    let [own, acted] = &mock.requests("tools/call")[..] else { panic!("expected two calls") };
    assert_contains(acted.raw(), r#"{"n": 1.10}"#);
    assert_ne!(own.header("mcp-session-id").unwrap(), acted.header("mcp-session-id").unwrap());

    let named = master.get("explain?key=agent&server=up&tool=echo").await;
    assert_eq!(named.header("location"), Some("explain?key=agent&tool=up-echo"));

    let call = yard.get("/v1/audit?kind=tool_call&status=success").await.json()["data"][0].clone();
    let told = json!([call["key_alias"], call["door"], call["metadata"]["acted_by"]]);
    assert_eq!(told, json!(["agent", "console", "litellm_proxy_master_key"]));
    let act = yard.get("/v1/audit?tool=key.act_as").await.json()["data"][0].clone();
    assert_eq!(json!([act["key"], act["name"]]), json!(["litellm_proxy_master_key", hash(&agent)]));
}

#[tokio::test]
async fn acting_as_a_key_never_uses_its_users_account() {
    let mock = Mock::legacy();
    let yard = with_server(&mock, json!({"is_byok": true, "allow_all_keys": true})).await;
    let ann = key(&yard, json!({"key_alias": "ann", "user_id": "ann"})).await;
    for (key, credential) in [(ann.as_str(), "anns-own"), (MASTER_KEY, "the-tenants")] {
        made(&yard, key, "/v1/mcp/server/up/user-credential", json!({"credential": credential})).await;
    }
    let master = Browser::sign_in(&yard, MASTER_KEY).await;
    assert_contains(try_tool(&master, "echo", "ann").await, "only they may use it");
    assert!(mock.received().iter().all(|request| request.header("authorization") != Some("Bearer anns-own")));
    assert_contains(try_tool(&Browser::sign_in(&yard, &ann).await, "echo", "").await, "success");
    assert_eq!(mock.requests("tools/call")[0].header("authorization"), Some("Bearer anns-own"));
}

#[tokio::test]
async fn the_grant_editor_saves_what_it_previews_and_lifts_no_cap() {
    let mock = Mock::legacy();
    let yard = with_server(&mock, json!({})).await;
    let (browser, server) =
        (Browser::sign_in(&yard, MASTER_KEY).await, yard.status_of("up").await["server_id"].clone());
    let (id, tools) = (server.as_str().unwrap(), format!("tools-{}", server.as_str().unwrap()));
    let some = [
        ("alias", "agent"),
        ("reach", "chosen"),
        ("server", id),
        ("level", "some"),
        (tools.as_str(), "echo"),
    ];
    let preview = browser.post("key-save", &[&some[..], &[("intent", "preview")]].concat()).await.expect(200);
    assert_contains(preview.body, "1 tool on 1 server");
    assert_eq!(yard.get("/key/list").await.json()["total_count"], 0);
    let secret = between(&browser.post("key-save", &some).await.expect(200).body, r#"id="secret">"#, "<");
    assert_eq!(grant_of(&yard, &secret).await["mcp_tool_permissions"], json!({id: ["echo"]}));
    assert_lacks(browser.read(&format!("key?id={}", hash(&secret))).await, &secret);

    // An admin's key without a grant reaches everything, so neither "nothing" nor an empty grant may turn into that.
    for (grant, reach) in [(json!({"mcp_servers": ["up"]}), "chosen"), (json!({}), "inherited")] {
        let secret = key(&yard, json!({"role": "proxy_admin", "object_permission": grant})).await;
        browser
            .post("key-save", &[("id", &hash(&secret)), ("role", "proxy_admin"), ("reach", reach)])
            .await
            .expect(303);
        assert_eq!(yard.http("GET", "/v1/mcp/tools").key(&secret).send().await.json()["tools"], json!([]));
    }
    let stale = key(&yard, json!({"object_permission": {"mcp_tool_permissions": {"gone": ["lost"]}}})).await;
    assert_contains(
        browser.read(&format!("key?id={}", hash(&stale))).await,
        r#"name="tools-gone" value="lost" checked"#,
    );
    let refused = browser.post("key-save", &[("alias", "kept"), ("rpm", "many")]).await.expect(400).body;
    ["must be a whole number", r#"value="kept""#].iter().for_each(|part| assert_contains(&refused, part));
}

#[tokio::test]
async fn a_server_is_tested_before_it_is_saved_and_keeps_its_secrets_through_an_edit() {
    const TOKEN: &str = "Bearer the-servers-own-token";
    let (yard, mock) = (serve(json!({})).await, Mock::legacy());
    let (browser, url, header) =
        (Browser::sign_in(&yard, MASTER_KEY).await, mock.url(), format!("Authorization: {TOKEN}"));
    mock.echo("echo").stop().await;
    let fields = [("server_name", "up"), ("transport", "http"), ("url", url.as_str()), ("trust", "full")];
    let new = [&fields[..], &[("static_headers", header.as_str()), ("more", r#"{"timeout": 77}"#)]].concat();
    assert_contains(browser.post("server-save", &new).await.expect(400).body, "Add anyway");
    assert_eq!(yard.get("/v1/mcp/server").await.json(), json!([]));
    mock.resume();
    browser.post("server-save", &new).await.expect(303);

    let page = browser.read("server-edit?id=up").await;
    assert_lacks(page.clone() + &browser.read("server?id=up").await, TOKEN);
    let masked = between(&between(&page, r#"name="static_headers""#, "/textarea>"), ">", "<");
    let headers = format!("{masked}\r\nX-More: 1");
    let edit = [("id", "up"), ("static_headers", headers.as_str()), ("description", "edited")];
    browser.post("server-save", &[&fields[..], &edit].concat()).await.expect(303);
    assert_eq!(yard.get("/v1/mcp/server/up").await.json()["effective"]["timeout"], 77);
    assert_contains(try_tool(&browser, "echo", "").await, "success");
    let call = mock.requests("tools/call").pop().unwrap();
    assert_eq!([call.header("authorization"), call.header("x-more")], [Some(TOKEN), Some("1")]);
}

#[tokio::test]
async fn a_pasted_snippet_is_added_or_told_what_is_wrong() {
    let (yard, mock) = (serve(json!({})).await, Mock::legacy());
    let (browser, entry) =
        (Browser::sign_in(&yard, MASTER_KEY).await, json!({"url": mock.echo("echo").url()}));
    for (snippet, told) in [
        (String::new(), "no named servers"),
        (entry.to_string(), "no named servers"),
        ("{\"mcpServers\": {".to_owned(), "not valid JSON"),
        (format!(r#"{{"a": {entry}, "a": {{}}}}"#), "given twice"),
        (r#"{"a": {"url": "${URL}"}}"#.to_owned(), "Put the value in its place"),
        (r#"{"a": {"command": "true"}}"#.to_owned(), "stdio_commands"),
    ] {
        assert_contains(browser.post("server-import", &[("snippet", &snippet)]).await.expect(400).body, told);
    }
    for snippet in [
        format!("```json\n{{\"servers\": {{\"one\": {entry},}}}}\n```"),
        format!("\"mcpServers\": {{\"t-wo\": {entry}}} // two"),
    ] {
        browser.post("server-import", &[("snippet", &snippet)]).await.expect(303);
    }
    assert_eq!(yard.get("/v1/mcp/tools").await.json()["tools"].as_array().unwrap().len(), 2);
}

/// The fields that a browser sends for the grant on `page`, if nobody touches it.
fn untouched_grant(page: &str) -> Vec<(String, String)> {
    let (mut fields, mut select) = (Vec::<(String, String)>::new(), None);
    let section = between(page, r#"class="card grants""#, "</section>");
    for tag in section.split('<').filter_map(|rest| Some(rest.split_once('>')?.0)) {
        let attribute =
            |name: &str| Some(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?.to_owned());
        let value = attribute("value").unwrap_or_else(|| "on".to_owned());
        if tag.starts_with("select") {
            select = attribute("name");
        } else if tag.starts_with("option") {
            match select.take() {
                Some(name) => fields.push((name, value)),
                None if tag.ends_with(" selected") => fields.last_mut().unwrap().1 = value,
                None => {}
            }
        } else if tag.starts_with("input") && (!tag.contains("checkbox") || tag.ends_with(" checked")) {
            fields.push((attribute("name").unwrap(), value));
        }
    }
    fields
}

#[tokio::test]
async fn saving_a_team_untouched_changes_none_of_its_tools() {
    const ALL: &str = "all-proxy-mcpservers";
    let mock = Mock::legacy();
    let entry = mock.echo("echo").echo("other").entry(Transport::Http);
    let yard = serve(json!({"mcp_servers": {"up": entry, "second": entry}})).await;
    let (browser, id) =
        (Browser::sign_in(&yard, MASTER_KEY).await, yard.status_of("up").await["server_id"].clone());
    let toolset = json!({"toolset_name": "few", "tools": [{"server_id": id, "tool_name": "echo"}]});
    let toolset = made(&yard, MASTER_KEY, "/v1/mcp/toolset", toolset).await["toolset_id"].clone();
    for (grant, count) in [
        (json!({"mcp_servers": [ALL]}), 4),
        (json!({"mcp_servers": [ALL], "mcp_tool_permissions": {"up": ["echo"]}}), 3),
        (json!({"mcp_servers": [ALL], "mcp_toolsets": [toolset]}), 3),
        (json!({"mcp_servers": [ALL], "blocked_tools": ["other"]}), 2),
        (json!({"mcp_servers": ["up"], "mcp_tool_permissions": {"up": ["echo"]}}), 1),
    ] {
        let team = made(&yard, MASTER_KEY, "/team/new", json!({"object_permission": grant})).await;
        let team = team["team_id"].as_str().unwrap();
        let secret = key(&yard, json!({"team_id": team})).await;
        let tools =
            async || yard.http("GET", "/v1/mcp/tools").key(&secret).send().await.json()["tools"].clone();
        let before = eventually("the tools", async || {
            Some(tools().await).filter(|tools| tools.as_array().unwrap().len() == count)
        })
        .await;
        let shown = untouched_grant(&browser.read(&format!("team?id={team}")).await);
        let mut fields: Vec<_> = shown.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        fields.push(("id", team));
        browser.post("team-save", &fields).await.expect(303);
        assert_eq!(tools().await, before, "{grant}");
    }
}
