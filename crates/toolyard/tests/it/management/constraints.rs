//! `mcp_tool_constraints`: how they combine, and the ways around them that do not work.

use toolyard_testkit::{Door, Transport};

use super::*;
use crate::support::{ANN, assert_contains, one_server, serve};

fn repository() -> Mock {
    let mock = Mock::both_eras();
    let schema = json!({"type": "object", "properties": {"repo": {}, "force": {}}});
    mock.echo("status").offer(
        List::Tools,
        json!({"name": "push", "inputSchema": schema}),
        |call| async move { call.raw_arguments().to_owned() },
    );
    mock
}

fn repo_matching(pattern: &str) -> Value {
    json!({"mcp_servers": ["up"], "mcp_tool_constraints": {"up": {"push": {"repo": {"pattern": pattern}}}}})
}

#[tokio::test]
async fn a_constraint_cannot_be_dodged() {
    let mock = repository();
    let mut config = one_server(mock.entry(Transport::Http));
    config["keys"]["ann"]["object_permission"] = json!({
        "mcp_servers": ["up"],
        "mcp_tool_search_enabled": true,
        "mcp_tool_constraints": {"up": {"*": {"repo": {"pattern": "^acme/(\\w+)+$"}}, "push": {"force": false}}},
    });
    let yard = serve(config).await;
    for door in Door::NETWORK {
        let client = yard.dial(door).key(ANN).connect().await;
        for arguments in [
            r#"{"repo":"other/x"}"#,
            r#"{}"#,
            r#"null"#,
            r#"{"repo":null}"#,
            r#"{"repo":["other/x"]}"#,
            r#"{"repo":"acme/x\n"}"#,
            r#"{"repo":"other/x","repo":"acme/x"}"#,
            r#"{"repo":"acme/x","rep\u006f":"other/x"}"#,
            r#"{"repo":"acme/x","Repo":"other/x"}"#,
            r#"{"repo":"acme/x","force":false}"#,
            &format!(r#"{{"repo":"acme/{}!"}}"#, "a".repeat(5000)),
            &format!(r#"{{"repo":"acme/{}"}}"#, "a".repeat(70_000)),
        ] {
            let wrapped = format!(r#"{{"tool_name":"up-push","arguments":{arguments}}}"#);
            let spelt =
                json!({"tool_name": "push", "arguments": arguments.replace("null", "{}")}).to_string();
            for (tool, arguments) in
                [("up-push", arguments), ("mcp_tool_call", &wrapped), ("mcp_tool_call", &spelt)]
            {
                assert_contains(
                    client.call_raw(tool, arguments).await.failure(),
                    "`mcp_tool_constraints` of the key",
                );
            }
        }
    }
    crate::rest::call(&yard, "up", "push", json!({"repo": "other/x"})).send().await.expect(403);
    assert!(mock.requests("tools/call").is_empty());

    let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
    let good = r#"{ "n": 1.10, "repo": "acme\/x" }"#;
    assert_eq!(client.call_raw("up-push", good).await.text(), good);
    assert_eq!(client.call("up-status", json!({})).await.text(), "{}");
    let beside =
        json!({"name": "up-status", "arguments": {}, "Name": "push", "argumentſ": {"repo": "other/x"}});
    client.request("tools/call", beside).await.text();
    assert_eq!(mock.requests("tools/call")[2].params(), &json!({"name": "status", "arguments": {}}));
    let why = yard.get("/v1/explain?key=ann&tool=up-push&arguments=%7B%7D").await.json();
    assert_eq!(why["code"], "arguments", "{why}");
}

#[tokio::test]
async fn a_value_that_is_ruled_out_does_not_pass_as_another_type() {
    let mock = repository();
    let mut config = one_server(mock.entry(Transport::Http));
    let push =
        json!({"repo": {"not": {"enum": ["prod", "7"]}}, "force": {"not": {"anyOf": [{"const": true}]}}});
    config["keys"]["ann"]["object_permission"] =
        json!({"mcp_servers": ["up"], "mcp_tool_constraints": {"up": {"push": push}}});
    let yard = serve(config).await;
    for (arguments, status) in [
        (json!({"repo": "dev", "force": false}), 200),
        (json!({"repo": ["prod"], "force": false}), 403),
        (json!({"repo": 7, "force": false}), 403),
        (json!({"repo": null, "force": false}), 403),
        (json!({"repo": "dev", "force": "true"}), 403),
    ] {
        crate::rest::call(&yard, "up", "push", arguments).key(ANN).send().await.expect(status);
    }
    assert_eq!(mock.requests("tools/call").len(), 1);
}

#[tokio::test]
async fn those_of_key_team_user_organization_end_user_and_run_all_hold() {
    let (site, mock) = (Site::sqlite().await, repository());
    let admin = site.master();
    admin.register("up", &mock, json!({})).await;
    let needing = |letter, more| with(json!({"object_permission": repo_matching(letter)}), more);
    admin
        .ok("/organization/new", needing("o", json!({"organization_id": "org", "organization_alias": "org"})))
        .await;
    admin.ok("/team/new", needing("t", json!({"team_id": "team", "organization_id": "org"}))).await;
    admin.ok("/user/new", needing("u", json!({"user_id": "user", "teams": ["team"]}))).await;
    admin.ok("/customer/new", needing("e", json!({"user_id": "end"}))).await;
    let key = admin.key(needing("k", json!({"team_id": "team", "user_id": "user"}))).await;
    let start = key.request("POST", "/v1/runs").header("x-litellm-end-user-id", "end");
    let run = start.json(needing("r", json!({"driver": "external"}))).send().await.json();
    let child = key.with(&text(&run["token"])).post("/v1/runs", json!({"driver": "external"})).await.json();
    let child = key.with(&text(&child["token"]));

    let holders = [
        ('k', "the key"),
        ('t', "team `team`"),
        ('u', "user `user`"),
        ('o', "organization `org`"),
        ('e', "end user `end`"),
        ('r', "the run"),
    ];
    for (letter, holder) in holders {
        let refusal = child.rest_call("up", "push", json!({"repo": "ktuoer".replace(letter, "")})).await;
        assert_contains(refusal.expect(403).body, &format!("of {holder}"));
    }
    assert!(mock.requests("tools/call").is_empty());
    child.rest_call("up", "push", json!({"repo": "ktuoer"})).await.expect(200);
}

#[tokio::test]
async fn nobody_sheds_their_own_and_none_is_accepted_that_would_not_hold() {
    let (site, mock) = (Site::sqlite().await, repository());
    let admin = site.master();
    let id = admin
        .register("up", &mock, json!({"curate": {"status": {"fixed_arguments": {"token": "abc"}}}}))
        .await;
    let own = json!({"object_permission": repo_matching("^acme/")});
    let key = admin.key(with(own.clone(), json!({"user_id": "ann", "role": "internal_user"}))).await;
    for wider in [repo_matching("."), json!({"mcp_servers": ["up"], "mcp_tool_constraints": null})] {
        let wider = json!({"object_permission": wider, "role": "internal_user"});
        assert_contains(typed(key.post("/key/generate", wider.clone()).await, 403), "mcp_tool_constraints");
        typed(key.post("/key/update", with(wider, json!({"key": key.key}))).await, 403);
    }
    key.key(with(own, json!({"role": "internal_user"}))).await;

    // A run's constraint tells nothing of a fixed value.
    let guess = json!({"mcp_tool_constraints": {"*": {"status": {"token": {"pattern": "^x"}}}}});
    let run = key.post("/v1/runs", json!({"driver": "external", "object_permission": guess})).await.json();
    key.with(&text(&run["token"])).rest_call("up", "status", json!({})).await.expect(200);

    admin.edit(&id, json!({"server_name": "moved", "alias": "moved"})).await.expect(202);
    key.rest_call("moved", "push", json!({"repo": "other/x"})).await.expect(403);
    for (constraints, status) in [
        (json!({"moved": {"push": {"repo": {"patern": "a"}}}}), 422),
        (json!({"moved": {"push": {"repo": {"pattern": "(a)\\1"}}}}), 422),
        (json!({"moved": {"push": {"pattern": "a"}}}), 422),
        (json!({"misspelt": {"push": {"repo": {"const": "a"}}}}), 400),
    ] {
        admin
            .post("/key/generate", json!({"object_permission": {"mcp_tool_constraints": constraints}}))
            .await
            .expect(status);
    }
}

#[tokio::test]
async fn a_constraint_on_a_tool_that_no_server_has_is_reported() {
    let mock = repository();
    let mut config = one_server(mock.entry(Transport::Http));
    let never = json!({"force": false, "repo": false});
    config["keys"]["ann"]["object_permission"]["mcp_tool_constraints"] = json!({
        "up": {"push": never, "up-status": never, "*": never, "psuh": never},
        "*": {"push": never, "pull": never},
    });
    let yard = serve(config).await;
    yard.client(Door::LEGACY).await.tool_names().await;
    let problems = yard.get("/v1/status").await.json()["problems"].clone();
    assert_eq!(problems.as_array().unwrap().len(), 2, "{problems}");
    let checked = yard.run(&["check", "--connect"]).await;
    assert_eq!(checked.code, Some(0), "{checked:?}");
    for told in [problems.to_string(), checked.stdout] {
        assert_contains(&told, "key `ann` name the tool `psuh` under `up`");
        assert_contains(&told, "`pull` under `*`");
    }
    assert_eq!(yard.http("GET", "/v1/status").key(ANN).send().await.json()["problems"], json!([]));
}
