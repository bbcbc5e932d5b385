//! Metrics, JSON logs and the API's description.

use toolyard_testkit::{Door, Mock, Reply, Transport, Value, Yard, eventually, json};

use crate::support::{ANN, assert_contains, assert_lacks, launch, one_server, patient, serve_one};

const TOKEN: &str = "metrics-token-0123456789";

async fn scrape(yard: &Yard, path: &str, key: &str) -> String {
    yard.http("GET", path).key(key).send().await.expect(200).body
}

fn calls(server: &str, outcome: &str, count: u32) -> String {
    let labels = format!(r#"tenant="default",server="{server}",method="tools/call",outcome="{outcome}""#);
    format!("toolyard_calls_total{{{labels}}} {count}\n")
}

#[tokio::test]
async fn each_call_is_counted_once_by_its_outcome_and_no_caller_adds_a_series() {
    let mock = Mock::legacy();
    mock.echo("echo").fixed("broken", Reply::from(json!({"content": [], "isError": true}))).gated("slow");
    let mut config = patient(one_server(mock.entry(Transport::Http)));
    config["keys"]["ann"]["rpm_limit"] = 0.into();
    let yard = launch().config(&config).serve().await;
    let client = yard.client(Door::LEGACY).await;
    for tool in ["up-echo", "up-echo", "up-broken"] {
        client.call(tool, json!({})).await;
    }
    yard.dial(Door::MODERN).key(ANN).connect().await.call("up-echo", json!({})).await.failure();
    let slow = client.begin_call("up-slow", json!({}));
    mock.wait_for(4, "tools/call").await;
    let during = scrape(&yard, "/metrics", &yard.master_key()).await;
    assert_contains(&during, "toolyard_calls_in_flight{tenant=\"default\"} 1\n");
    slow.cancel().await;
    for number in 0..20 {
        client.call(&format!("invented-{number}"), json!({})).await.error();
    }
    config["mcp_servers"]["up"]["description"] = "edited".into();
    yard.rewrite_config(&config);
    yard.post("/v1/reload", json!({})).await.expect(200);

    let text = eventually("the cancelled call", async || {
        Some(yard.get("/metrics").await.body).filter(|text| text.contains(&calls("up", "cancelled", 1)))
    })
    .await;
    for (server, outcome, count) in
        [("up", "success", 2), ("up", "tool_error", 1), ("up", "limited", 1), ("", "denied", 20)]
    {
        assert_contains(&text, &calls(server, outcome, count));
    }
    assert_contains(
        &text,
        "toolyard_call_duration_seconds_bucket{tenant=\"default\",server=\"up\",le=\"+Inf\"} 4\n",
    );
    assert_contains(&text, "toolyard_server_up{tenant=\"default\",server=\"up\"} 1\n");
    assert_lacks(&text, "invented");
}

#[tokio::test]
async fn the_token_reads_every_tenant_and_an_admin_only_its_own() {
    let mock = Mock::legacy();
    let tenant = |server: &str, key: &str| json!({"mcp_servers": {server: mock.entry(Transport::Http)}, "keys": {"a": {"key": key, "role": "proxy_admin_viewer"}}});
    let mut config = tenant("home", ANN);
    config["tenants"]["acme"] = tenant("theirs", "sk-acme-0123456789abcdef");
    let yard = launch().env("TOOLYARD_METRICS_TOKEN", TOKEN).config(config).serve().await;
    for key in [TOKEN, &yard.master_key()] {
        let text = scrape(&yard, "/metrics", key).await;
        ["\"home\"", "\"theirs\"", "toolyard_database_up 1"]
            .iter()
            .for_each(|part| assert_contains(&text, part));
    }
    for (path, key, own) in [
        ("/metrics", ANN, "default"),
        ("/metrics", "sk-acme-0123456789abcdef", "acme"),
        ("/p/acme/metrics", &yard.master_key(), "acme"),
    ] {
        let text = scrape(&yard, path, key).await;
        assert_contains(&text, "toolyard_server_state");
        let mut samples = text.lines().filter(|line| !line.starts_with('#'));
        assert!(samples.all(|line| line.contains(&format!("{{tenant=\"{own}\""))), "{text}");
    }
    yard.http("GET", "/v1/status").key(TOKEN).send().await.expect(401);
    yard.http("GET", "/metrics").without("authorization").send().await.expect(401);
}

#[tokio::test]
async fn a_json_log_ties_a_request_to_its_call_and_holds_no_secret() {
    let mock = Mock::legacy();
    let config = one_server(mock.echo("echo").entry(Transport::Http));
    let yard = launch().env("TOOLYARD_LOG_FORMAT", "json").config(config).serve().await;
    let call = json!({"server_id": "up", "name": "echo", "arguments": {"word": "private-argument"}});
    let request = || yard.http("POST", "/mcp-rest/tools/call").key(ANN).json(&call);
    let given = request().header("x-request-id", "from-the-proxy").send().await.expect(200);
    assert_eq!(given.header("x-request-id"), Some("from-the-proxy"));
    let made = request().header("x-request-id", "not \"plain\"").send().await.expect(200);
    yard.http("POST", &format!("/key/{ANN}/regenerate?key={ANN}")).send().await;
    yard.wait_for_log("/key/{key}/regenerate").await;

    let lines: Vec<Value> = yard.logs().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for id in ["from-the-proxy", made.header("x-request-id").filter(|id| id.len() == 32).unwrap()] {
        let own: Vec<_> = lines.iter().filter(|line| line["request_id"] == id).collect();
        let [call, request] = own[..] else { panic!("{own:?}") };
        assert_eq!([&call["server"], &call["name"], &call["outcome"]], ["up", "echo", "success"]);
        assert_eq!((&request["route"], &request["status"]), (&json!("/mcp-rest/tools/call"), &json!(200)));
    }
    assert_lacks(yard.logs(), ANN);
    assert_lacks(yard.logs(), "private-argument");
}

#[test]
fn every_route_is_described() {
    let gaps = toolyard_http::openapi_gaps();
    assert!(gaps.is_empty(), "mend crates/http/src/openapi: {gaps:#?}");
}

#[tokio::test]
async fn the_description_has_every_route_and_needs_no_key() {
    let yard = serve_one(Mock::legacy().entry(Transport::Http)).await;
    let document = yard.http("GET", "/openapi.json").without("authorization").send().await.expect(200).json();
    for (method, path, is_keyed) in toolyard_http::routes() {
        let operation = &document["paths"][path.replace("{*", "{")][method.as_str().to_lowercase()];
        assert!(operation.is_object(), "{method} {path}");
        assert_eq!(operation["security"].is_null(), is_keyed, "{method} {path}");
    }
}
