//! One gateway and its Redis: what is sent there, and how it connects.

use toolyard_testkit::Reply;

use super::*;
use crate::support::assert_lacks;

const ACME: &str = "sk-acme-0123456789abcdef";
const PASSWORD: &str = "hunter2/p@ss";
const ENCODED: &str = "hunter2%2Fp%40ss";

async fn serve(config: &Value, url: &str) -> Yard {
    launch().config(config).env("TOOLYARD_REDIS_URL", url).serve().await
}

async fn counted(yard: &Yard) -> Value {
    yard.get("/v1/status").await.json()["limits"]["counted"].clone()
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn a_call_under_no_limit_never_waits_for_redis() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let yard = serve(&config(mock.echo("echo").echo("dear"), json!({"rpm_limit": 5})), &redis.url()).await;
    // A call that asked would wait for ten minutes.
    redis.signal(Signal::STOP);
    for tool in ["echo", "dear"] {
        call(&yard, tool).key(BOB).send().await.expect(200);
    }
    redis.signal(Signal::CONT);
    assert_eq!(counted(&yard).await, "redis");
    assert_lacks(redis.command("KEYS *").await, "{default}");
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn a_hung_redis_stalls_no_call_and_keeps_no_place() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let mut config = config(mock.echo("echo"), json!({"rpm_limit": 1000, "max_parallel_requests": 1}));
    config["limits"] = json!({});
    let yard = serve(&config, &redis.url()).await;
    until_counted(std::slice::from_ref(&yard), "redis").await;
    redis.signal(Signal::STOP);
    for _ in 0..200 {
        call(&yard, "echo").send().await.expect(200);
    }
    assert_contains(&yard.get("/v1/status").await.json()["problems"], "Redis at 127.0.0.1");

    // It now grants the place that the first call has long stopped waiting for.
    redis.signal(Signal::CONT);
    until_counted(std::slice::from_ref(&yard), "redis").await;
    call(&yard, "echo").send().await.expect(200);
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn a_rate_holds_across_failures_that_follow_each_other() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let yard = serve(&config(mock.echo("echo"), json!({"rpm_limit": 5})), &redis.url()).await;
    for _ in 0..3 {
        redis.command("SCRIPT FLUSH").await;
        call(&yard, "echo").send().await.expect(200);
        until_counted(std::slice::from_ref(&yard), "redis").await;
    }
    assert_eq!(admitted(vec![call(&yard, "echo"); 5], &[429]).await, 2);
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn a_refusal_or_a_failure_uses_up_nothing() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let gate = mock.fixed("dear", Reply::failure("no")).gated("wait");
    let limits =
        json!({"rpm_limit": 4, "max_parallel_requests": 1, "max_budget": 1, "budget_duration": "3000d"});
    let yard = serve(&config(&mock, limits), &redis.url()).await;
    let running = tokio::spawn(call(&yard, "wait").send());
    mock.wait_for(1, "tools/call").await;
    assert_eq!(admitted(vec![call(&yard, "dear"); 8], &[429]).await, 0);
    gate.open();
    running.await.unwrap().expect(200);
    for status in [200, 200, 200, 429] {
        call(&yard, "dear").send().await.expect(status);
    }
    assert_eq!(counted(&yard).await, "redis");
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn tenants_installations_and_namesakes_count_apart() {
    let (mock, redis) = (Mock::legacy(), Redis::start().await);
    let mut config = config(mock.echo("echo").echo("dear"), json!({"mcp_rpm_limit": {"up": 9}}));
    config["mcp_servers"]["up"]["server_id"] = "up".into();
    config["mcp_servers"]["once"] = json!({"url": mock.url(), "server_id": "once", "rpm": 1});
    let key = json!({"key": ACME, "object_permission": {"mcp_servers": ["once"]}});
    config["tenants"] = json!({"acme": {"mcp_servers": config["mcp_servers"], "keys": {"k": key}}});
    let (url, once) = (redis.url(), |yard: &Yard| rest::call(yard, "once", "echo", json!({})));
    let yards = [serve(&config, &url).await, serve(&config, &url).await];
    for yard in &yards {
        for (key, status) in [(&*yard.master_key(), 200), (ACME, 200), (ACME, 429)] {
            once(yard).key(key).send().await.expect(status);
        }
    }
    let keys = redis.command("KEYS *").await;
    assert_eq!([":{acme}:", ":{default}:"].map(|tenant| keys.matches(tenant).count()), [2, 2], "{keys}");

    let yard = &yards[0];
    for _ in 0..2 {
        let team = json!({"team_id": "t", "max_budget": 1, "object_permission": {"mcp_servers": ["up"]}});
        yard.post("/team/new", team).await.expect(200);
        let issued = yard.post("/key/generate", json!({"team_id": "t"})).await.expect(200).json();
        for status in [200, 422] {
            call(yard, "dear").key(issued["key"].as_str().unwrap()).send().await.expect(status);
        }
        // Spend that is still in the journal would go to the namesake.
        yard.get("/v1/audit").await.expect(200);
        yard.post("/team/delete", json!({"team_ids": ["t"]})).await.expect(200);
    }
}

#[tokio::test]
#[ignore = "needs Redis: cargo xtask test-full"]
async fn tls_and_a_password_work_and_the_password_is_never_shown() {
    let (mock, files) = (Mock::legacy(), launch());
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    files.write("cert.pem", issued.cert.pem());
    files.write("key.pem", issued.signing_key.serialize_pem());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| files.path(name).display().to_string());
    let tls = ["--port", "0", "--tls-port", "PORT", "--tls-cert-file", &cert, "--tls-key-file", &key];
    let redis =
        Redis::start_with(&[&tls[..], &["--tls-ca-cert-file", &cert, "--requirepass", PASSWORD]].concat())
            .await;

    let identity = format!("sslcert={cert}&sslkey={key}");
    let trusting = format!("sslrootcert={cert}&{identity}");
    for (password, query, how) in
        [(ENCODED, &trusting, "redis"), ("hunter2-wrong", &trusting, "alone"), (ENCODED, &identity, "alone")]
    {
        let mut config = config(mock.echo("echo"), json!({"rpm_limit": 1}));
        config["redis_url"] =
            format!("rediss://default:{password}@127.0.0.1:{}/2?{query}", redis.port).into();
        let yard = launch().config(config).env("TOOLYARD_LOG", "trace").serve().await;
        call(&yard, "echo").send().await.expect(200);
        call(&yard, "echo").send().await.expect(429);
        assert_eq!(counted(&yard).await, how);
        let checked = yard.run(&["check", "--config", "toolyard.yaml", "--json"]).await.stdout;
        assert_lacks(
            [yard.get("/v1/status").await.body, yard.logs(), yard.stdout(), checked].concat(),
            "hunter2",
        );
    }
}

#[tokio::test]
async fn a_url_that_cannot_be_used_is_refused_without_its_password() {
    for (url, says) in [
        ("http://:hunter2@127.0.0.1:1", "redis://USER"),
        ("hunter2", "redis://USER"),
        ("redis://:hunter2@127.0.0.1:1/first", "redis://USER"),
        ("redis://:hunter2#@127.0.0.1:1", "percent-encoded"),
        ("redis://:hunter2@127.0.0.1:1?ssl=true", "only parameters"),
        ("rediss://:hunter2@127.0.0.1:1?sslrootcert=nowhere.pem", "nowhere.pem"),
    ] {
        let launch = launch().env("TOOLYARD_REDIS_URL", url);
        let output = launch.run(&["serve", "--listen", "127.0.0.1:0"]).await;
        assert_eq!(output.code, Some(1), "{output:?}");
        assert_contains(&output.stderr, says);
        assert_lacks(output.stderr + &launch.run(&["serve", "--help"]).await.stdout, "hunter2");
    }
}

#[tokio::test]
async fn a_gateway_starts_and_limits_beside_a_redis_that_never_answers() {
    let (mock, silent) = (Mock::legacy(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let mut config = config(mock.echo("echo"), json!({"rpm_limit": 1}));
    config["limits"] = json!({});
    let yard = serve(&config, &format!("redis://:hunter2@{}", silent.local_addr().unwrap())).await;
    call(&yard, "echo").send().await.expect(200);
    call(&yard, "echo").send().await.expect(429);
    let status = yard.get("/v1/status").await.body;
    assert_contains(&status, "its own share");
    assert_lacks(status + &yard.logs(), "hunter2");
}
