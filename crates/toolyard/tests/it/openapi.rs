//! A REST API as a server, behind the one call path.

use toolyard_testkit::{Door, Ending, HttpReply, List, Mock, Received, Value, Yard, eventually, json, until};

use crate::audit::records;
use crate::support::{ANN, assert_contains, assert_lacks, launch, one_server, patient, reason, serve_one};

const TOKEN: &str = "token-of-the-api-0123456789";

fn document() -> Value {
    let id = json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
    let header = |name| json!({"name": name, "in": "header", "schema": {"type": "string"}});
    let body = json!({"required": true, "content": {"application/json": {"schema": {"type": "object"}}}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Notes", "version": "1"},
        "servers": [{"url": "/v1"}],
        "paths": {"/notes/{id}": {
            "parameters": [id],
            "get": {"operationId": "getNote", "parameters": [header("X-Trace"), header("X-User")]},
            "put": {"operationId": "putNote", "requestBody": body},
            "delete": {"operationId": "deleteNote"},
        }},
    })
}

/// Serves its document, and treats each note's id as an order.
fn api() -> Mock {
    let mock = Mock::legacy();
    mock.intercept(|request| {
        Some(match request.path.rsplit('/').next().unwrap() {
            "openapi.json" => HttpReply::json(200, document()),
            "broken" => HttpReply::json(500, json!({"saw": request.header("authorization")})),
            "moved" => HttpReply::status(307).header("location", "/v1/notes/1"),
            "away" => HttpReply::status(302).header("location", "http://elsewhere.invalid/"),
            "hang" => HttpReply::status(200).ending(Ending::Hang),
            "cut" => HttpReply::status(200).ending(Ending::Break),
            _ => HttpReply::json(200, r#"{"n":1.10}"#),
        })
    });
    mock
}

fn entry(mock: &Mock, more: Value) -> Value {
    let mut entry = json!({"spec_path": format!("{}/openapi.json", mock.origin()), "bearer_token": TOKEN});
    entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    entry
}

fn calls(mock: &Mock) -> Vec<Received> {
    mock.received().into_iter().filter(|request| request.path.contains("/notes/")).collect()
}

async fn from_file(mock: &Mock, more: Value) -> Yard {
    let mut entry = entry(mock, more);
    (entry["spec_path"], entry["url"]) = (json!("api.json"), json!(mock.origin()));
    launch().file("api.json", document()).config(patient(one_server(entry))).serve().await
}

#[tokio::test]
async fn operations_are_tools_with_the_same_credentials_grants_and_records() {
    let mock = api();
    let identity = json!({"name": "X-User", "value_from": "user"});
    let yard =
        from_file(&mock, json!({"disallowed_tools": ["deleteNote"], "identity_header": identity})).await;
    for door in Door::NETWORK {
        let client = yard.dial(door).key(ANN).connect().await;
        let tools = client.list(List::Tools).await;
        let hints: Vec<_> =
            tools.iter().map(|it| json!([it["name"], it["annotations"]["readOnlyHint"]])).collect();
        assert_eq!(hints, [json!(["up-getNote", true]), json!(["up-putNote", false])]);

        let body = r#"{"z":123456789012345678901234567890, "a":1.10}"#;
        let reply = client.call_raw("up-putNote", &format!(r#"{{"id":"a b?","body":{body}}}"#)).await;
        assert_eq!(reply.text(), r#"{"n":1.10}"#);
        let sent = calls(&mock).pop().unwrap();
        assert_eq!((&*sent.verb, &*sent.path, sent.message.raw()), ("PUT", "/v1/notes/a%20b%3F", body));
        assert_eq!(sent.header("authorization"), Some(&*format!("Bearer {TOKEN}")));

        for (tool, arguments, why) in [
            ("up-deleteNote", json!({"id": "1"}), "deleteNote"),
            ("up-getNote", json!({"id": ".."}), "`id` cannot be"),
            ("up-getNote", json!({"id": "1/2"}), "encoded_slashes"),
            ("up-getNote", json!({"id": "1", "X-Trace": "a\r\nb: c"}), "line break"),
            ("up-getNote", json!({"id": "1", "X-User": "root"}), "no argument `X-User`"),
            ("up-putNote", json!({"id": "1"}), "`body` is required"),
        ] {
            assert_contains(reason(&client.call(tool, arguments).await), why);
        }
    }
    assert_eq!(mock.received().len(), Door::NETWORK.len());
    assert_contains(records(&yard, "status=success").await, "putNote");
    assert_eq!(yard.status_of("up").await["transport"], "openapi");
}

#[tokio::test]
async fn an_http_error_is_a_result_that_hides_the_credential_and_spares_the_breaker() {
    let mock = api();
    let yard = serve_one(entry(&mock, json!({}))).await;
    let client = yard.client(Door::MODERN).await;
    for _ in 0..4 {
        let failure = client.call("up-getNote", json!({"id": "broken"})).await.failure();
        assert_contains(&failure, "HTTP 500");
        assert_contains(&failure, "saw");
        assert_lacks(&failure, TOKEN);
    }
    for _ in 0..4 {
        assert_contains(
            client.call("up-getNote", json!({"id": "away"})).await.failure(),
            "elsewhere.invalid",
        );
    }
    client.call("up-deleteNote", json!({"id": "moved"})).await.text();
    assert_eq!(calls(&mock).pop().unwrap().path, "/v1/notes/1");
}

#[tokio::test]
async fn a_call_is_never_sent_twice_and_a_dead_api_is_down_until_it_answers() {
    let mock = api();
    let yard =
        from_file(&mock, json!({"timeout": "2s", "retry": {"breaker_open": "1s", "backoff": "100ms"}})).await;
    let client = yard.client(Door::LEGACY).await;
    assert_contains(reason(&client.call("up-deleteNote", json!({"id": "cut"})).await), "uncertain");
    assert_contains(reason(&client.call("up-deleteNote", json!({"id": "hang"})).await), "timed out");
    assert_eq!(calls(&mock).len(), 2);
    until("a probe", || mock.received().iter().any(|request| request.verb == "HEAD")).await;

    mock.stop().await;
    reason(&client.call("up-getNote", json!({"id": "1"})).await);
    let is_down = async || {
        yard.status_of("up").await["error"].as_str().is_some_and(|why| why.starts_with("cannot connect"))
    };
    eventually("a reconnect to fail", async || is_down().await.then_some(())).await;
    mock.resume();
    eventually("a call to pass", async || {
        (client.call("up-getNote", json!({"id": "1"})).await["result"]["isError"] == false).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_document_on_another_origin_is_fetched_without_the_credential() {
    let (docs, mock) = (api(), api());
    let yard = serve_one(entry(&docs, json!({"url": format!("{}/v2?key=k", mock.origin())}))).await;
    yard.client(Door::LEGACY).await.call("up-getNote", json!({"id": "1"})).await.text();
    assert_eq!(docs.received()[0].header("authorization"), None);
    assert_eq!(calls(&mock)[0].path, "/v2/notes/1?key=k");
}

#[tokio::test]
async fn a_fetched_document_cannot_send_the_credential_elsewhere() {
    let (docs, other) = (Mock::legacy(), api());
    let mut moved = document();
    moved["servers"][0]["url"] = other.origin().into();
    docs.intercept(move |_| Some(HttpReply::json(200, &moved)));
    let yard = serve_one(entry(&docs, json!({}))).await;
    assert!(yard.client(Door::LEGACY).await.tool_names().await.is_empty());
    assert_contains(&yard.status_of("up").await["error"], "another origin");
    assert!(other.received().is_empty());
}

#[tokio::test]
async fn a_reload_takes_up_a_changed_file() {
    let mock = api();
    let yard = from_file(&mock, json!({})).await;
    yard.write("api.json", document().to_string().replace("getNote", "readNote"));
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_contains(json!(yard.client(Door::LEGACY).await.tool_names().await), "up-readNote");
}

#[tokio::test]
async fn over_the_api_a_document_is_only_a_url_and_is_guarded_like_one() {
    let (mock, other) = (api(), api());
    let admin = json!({"key": ANN, "role": "proxy_admin"});
    let yard =
        launch().file("api.json", document()).config(patient(json!({"keys": {"ann": admin}}))).serve().await;
    let server = |name: &str, spec_path: String| json!({"server_id": name, "server_name": name, "spec_path": spec_path});
    for path in ["api.json".to_owned(), format!("file://{}", yard.path("api.json").display())] {
        let mut body = server("filed", path);
        body["url"] = mock.origin().into();
        assert_contains(yard.post("/v1/mcp/server", body).await.expect(422).body, "spec_path");
    }

    let mut body = server("notes", format!("{}/openapi.json", mock.origin()));
    body["static_headers"] = json!({"Authorization": format!("Bearer {TOKEN}")});
    yard.post("/v1/mcp/server", body).await.expect(201);
    let client = yard.client(Door::LEGACY).await;
    client.call("notes-getNote", json!({"id": "1"})).await.text();

    let elsewhere = format!("{}/openapi.json", other.origin());
    let moved = yard.http("PUT", "/v1/mcp/server").json(server("notes", elsewhere.clone())).send().await;
    assert_contains(moved.expect(400).body, "must be sent again");

    yard.http("POST", "/v1/mcp/server").key(ANN).json(server("inner", elsewhere)).send().await.expect(201);
    assert_contains(reason(&client.call("inner-getNote", json!({"id": "1"})).await), "inner");
    assert_contains(&yard.status_of("inner").await["error"], "allow_networks");
    assert!(other.received().is_empty());
}

#[tokio::test]
async fn check_names_what_is_wrong_with_a_document_and_quotes_none_of_it() {
    let mut remote = document();
    remote["paths"]["/far"] = json!({"$ref": "other.yaml#/far"});
    let profile =
        json!({"mcp_servers": {"peek": {"spec_path": "../../api.json", "url": "http://127.0.0.1"}}});
    let at = |file: &str| json!({"spec_path": file, "url": "http://127.0.0.1"});
    let servers =
        json!({"nowhere": {"spec_path": "api.json"}, "remote": at("remote.json"), "wrong": at("secrets")});
    let launch = launch()
        .file("api.json", document())
        .file("remote.json", remote)
        .file("secrets", format!("token: [{TOKEN}"))
        .file("profiles/acme/config.yaml", profile)
        .config(json!({"mcp_servers": servers, "profiles_dir": "profiles"}));
    let output = launch.run(&["check", "--config", "toolyard.yaml"]).await;
    let said = output.stdout + &output.stderr;
    for part in ["does not say where the API is", "never fetched", "not valid YAML", "this profile's folder"]
    {
        assert_contains(&said, part);
    }
    assert_lacks(&said, TOKEN);
}

#[tokio::test]
async fn an_oauth_token_is_sent_and_renewed_as_for_any_server() {
    let (mock, mut issued) = (Mock::legacy(), 0);
    mock.intercept(move |request| {
        Some(match (request.path.as_str(), request.header("authorization")) {
            ("/token", _) => {
                issued += 1;
                HttpReply::json(
                    200,
                    json!({"access_token": format!("{TOKEN}-{issued}"), "token_type": "Bearer"}),
                )
            }
            (_, Some(token)) if token.ends_with("-2") => HttpReply::json(409, json!({"saw": &token[7..]})),
            _ => HttpReply::status(401),
        })
    });
    let oauth = json!({
        "bearer_token": null, "auth_type": "oauth2", "oauth2_flow": "client_credentials",
        "token_url": format!("{}/token", mock.origin()), "client_id": "machine", "client_secret": "the-client-secret",
    });
    let yard = from_file(&mock, oauth).await;
    let failure = yard.client(Door::LEGACY).await.call("up-deleteNote", json!({"id": "1"})).await.failure();
    assert_contains(&failure, "HTTP 409");
    assert_lacks(&failure, TOKEN);
    assert_eq!(calls(&mock).len(), 2);
}
