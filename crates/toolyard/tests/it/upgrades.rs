//! What each released version stored, opened by this one. `cargo xtask fixtures` stores this version's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, Http, Launch, Mock, Model, Value, Yard, eventually, json};

use crate::audit::records;
use crate::postgres::Database;
use crate::rest::{self, column};
use crate::support::{assert_contains, launch, patient};

const KEY: &str = "sk-fixture-ann-0123456789abcdef";
const DELETED_KEY: &str = "sk-fixture-gone-0123456789abcdef";
const TENANT_KEY: &str = "sk-fixture-acme-0123456789abcdef";
const SERVER_SECRET: &str = "made-up-server-secret";
const ACCOUNT_SECRET: &str = "made-up-account-secret";
const TENANT_SECRET: &str = "made-up-tenant-secret";
/// A stored URL cannot name a mock's port, so the mock stands in as the proxy to this one.
const UPSTREAM: &str = "http://upstream.test/mcp";
const DUMP: &str = "dump.sql";
const SIGNING_KEY: &str = "signing-key.json";

#[tokio::test]
async fn the_data_folder_of_each_version_is_whole() {
    for fixture in fixtures("sqlite", None).await {
        check(&fixture, None).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn so_is_the_postgresql_dump_of_each_version() {
    for fixture in fixtures("postgres", Some(&Database::create().await)).await {
        let database = Database::create().await;
        database
            .client()
            .await
            .batch_execute(&fs::read_to_string(fixture.join(DUMP)).unwrap())
            .await
            .unwrap();
        check(&fixture, Some(&database)).await;
    }
}

#[tokio::test]
async fn so_is_a_data_folder_made_just_now() {
    let folder = tempfile::tempdir().unwrap();
    make(folder.path(), None).await;
    check(folder.path(), None).await;
}

/// Each version's folder, after making this version's anew if that is asked for.
async fn fixtures(kind: &str, empty: Option<&Database>) -> Vec<PathBuf> {
    let parent = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(kind);
    if std::env::var_os("TOOLYARD_TEST_MAKE_FIXTURES").is_some() {
        let own = parent.join(env!("CARGO_PKG_VERSION"));
        let _ = fs::remove_dir_all(&own);
        make(&own, empty).await;
    }
    let versions: Vec<_> = files(&parent).into_iter().filter(|file| file.ends_with(SIGNING_KEY)).collect();
    assert!(!versions.is_empty(), "there is no fixture in {}", parent.display());
    versions.iter().map(|file| parent.join(file.parent().unwrap())).collect()
}

fn upstream() -> Mock {
    let mock = Mock::legacy();
    mock.echo("echo").echo("guarded");
    mock
}

fn gateway(mock: &Mock, model: &Model, database: Option<&Database>) -> Launch {
    let config = json!({"model": model.entry(), "runs": {"retention": "5200w"}});
    let launch = launch().config(patient(config)).without_env("TOOLYARD_MASTER_KEY");
    let launch = launch.env("HTTP_PROXY", mock.origin());
    database.into_iter().fold(launch, |launch, database| launch.database_url(&database.url))
}

fn call(yard: &Yard, server: &str, tool: &str, why: &str) -> Http {
    rest::call(yard, server, tool, json!({"why": why})).key(KEY).header("x-litellm-end-user-id", "eve")
}

fn start_run(yard: &Yard, turns: Value) -> Http {
    let body = json!({"input": Model::script(turns), "session_id": "chat"});
    yard.http("POST", "/v1/runs").key(KEY).json(body)
}

/// Waits for the run's end.
async fn events(yard: &Yard, run: &Value) -> String {
    yard.get(&format!("/v1/runs/{}/events", run["run_id"].as_str().unwrap())).await.expect(200).body
}

async fn signing_key(yard: &Yard) -> Value {
    yard.get("/.well-known/jwks.json").await.expect(200).json()["keys"][0].clone()
}

async fn make(fixture: &Path, database: Option<&Database>) {
    let (mock, model) = (upstream(), Model::start());
    let mut yard = gateway(&mock, &model, database).serve().await;
    store_one_of_each(&yard).await;
    fs::create_dir_all(fixture).unwrap();
    fs::write(fixture.join(SIGNING_KEY), format!("{}\n", signing_key(&yard).await)).unwrap();
    yard.restart().await;

    // With the database out of reach, these records stay in the journal.
    let lock = database.is_none().then(|| {
        let rival = rusqlite::Connection::open(yard.data_dir().join("toolyard.db")).unwrap();
        rival.execute_batch("BEGIN IMMEDIATE").unwrap();
        rival
    });
    database.inspect(|database| database.set_reachable(false));
    for _ in 0..2 {
        call(&yard, "up", "echo", "unshipped").send().await.expect(200);
    }
    yard.stop(Signal::TERM).await;
    // Closing the last connection moves the write-ahead log into the database's file.
    drop(lock);

    let is_kept = |file: &Path| file.starts_with("journal") || file.parent() == Some(Path::new(""));
    copy(&yard.data_dir(), &fixture.join("data"), is_kept);
    if let Some(database) = database {
        database.set_reachable(true);
        fs::write(fixture.join(DUMP), dump(database).await).unwrap();
    }
}

async fn store_one_of_each(yard: &Yard) {
    let create = async |path: &str, body: Value| {
        let response = yard.post(path, body).await;
        assert!(response.status < 300, "{path}: {}", response.body);
        response.json()
    };
    let server = |name: &str, mut body: Value| {
        let usual = json!({"server_id": name, "server_name": name, "transport": "http", "url": UPSTREAM});
        body.as_object_mut().unwrap().extend(usual.as_object().unwrap().clone());
        body
    };
    let up = json!({
        "auth_type": "api_key", "credentials": {"auth_value": SERVER_SECRET}, "require_approval": ["guarded"],
        "mcp_info": {"mcp_server_cost_info": {"default_cost_per_query": 0.25}},
    });
    create("/v1/mcp/server", server("up", up)).await;
    create("/v1/mcp/server/up/pin", json!({})).await;
    create("/v1/mcp/server", server("own", json!({"is_byok": true}))).await;
    let tools = json!([{"server_id": "up", "tool_name": "echo"}]);
    create("/v1/mcp/toolset", json!({"toolset_name": "reading", "tools": tools})).await;
    create("/v1/access_group", json!({"access_group_name": "staff", "access_mcp_server_ids": ["up"]})).await;

    let grant = json!({"mcp_servers": ["up", "own"]});
    create("/organization/new", json!({"organization_id": "org", "organization_alias": "Org"})).await;
    create("/user/new", json!({"user_id": "ann", "user_email": "ann@example.com", "auto_create_key": false}))
        .await;
    let members = json!([{"user_id": "ann", "role": "user"}]);
    let team = json!({"team_id": "team", "organization_id": "org", "members_with_roles": members, "object_permission": grant});
    create("/team/new", team).await;
    create("/customer/new", json!({"user_id": "eve", "max_budget": 100})).await;
    let key = json!({"key": KEY, "key_alias": "ann", "user_id": "ann", "team_id": "team", "max_budget": 100, "object_permission": grant});
    create("/key/generate", key).await;
    create("/key/generate", json!({"key": DELETED_KEY})).await;
    create("/key/delete", json!({"keys": [DELETED_KEY]})).await;
    let credential = yard.http("POST", "/v1/mcp/server/own/user-credential").key(KEY);
    credential.json(json!({"credential": ACCOUNT_SECRET})).send().await.expect(200);
    create("/v1/assertions/rotate", json!({})).await;

    create("/v1/tenants", json!({"name": "acme", "quotas": {"processes": 7}})).await;
    create("/p/acme/v1/mcp/server", server("up", json!({"static_headers": {"x-api-key": TENANT_SECRET}})))
        .await;
    create("/p/acme/key/generate", json!({"key": TENANT_KEY, "object_permission": {"mcp_servers": ["up"]}}))
        .await;

    let allow_always = async {
        let id = eventually("a waiting call", async || {
            yard.get("/v1/approvals").await.json()["data"][0]["id"].as_str().map(String::from)
        });
        create(&format!("/v1/approvals/{}", id.await), json!({"choice": "always"})).await
    };
    tokio::join!(call(yard, "up", "guarded", "approved").send(), allow_always).0.expect(200);
    let run = start_run(yard, json!([[["up-echo", {"why": "in a run"}]]])).send().await.expect(202).json();
    events(yard, &run).await;
    yard.dial(Door::LEGACY).key(KEY).connect().await.close().await;
}

async fn dump(database: &Database) -> String {
    let mut command = Command::new("pg_dump");
    command.args([
        "--inserts",
        "--no-owner",
        "--exclude-table-data=toolyard.(replicas|holdings)",
        &database.url,
    ]);
    let output = tokio::process::Command::from(command).output().await.expect("pg_dump is on PATH");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Left out are what only `psql` understands, and settings that differ between PostgreSQL's versions.
    let is_kept = |line: &&str| {
        !line.is_empty()
            && !["--", "\\"].iter().any(|start| line.starts_with(start))
            && !line.contains("_timeout = 0;")
    };
    String::from_utf8(output.stdout).unwrap().lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

async fn check(fixture: &Path, database: Option<&Database>) {
    println!("opening {}", fixture.display());
    let (mock, model) = (upstream(), Model::start());
    mock.echo("unpinned");
    let launch = gateway(&mock, &model, database);
    copy(&fixture.join("data"), &launch.data_dir(), |_| true);
    let journal = launch.data_dir().join("journal");
    let segments = files(&journal).into_iter().filter(|file| file.extension().is_some_and(|it| it == "log"));
    let segments: Vec<_> = segments.map(|segment| journal.join(segment)).collect();
    assert!(!segments.is_empty(), "the fixture has no journal");
    let yard = launch.serve().await;
    let read = async |path: &str| yard.get(path).await.expect(200).json();
    assert_eq!(read("/v1/status").await["problems"], json!([]));

    let calls = records(&yard, "kind=tool_call&key=ann&status=success").await;
    let reasons = column(&column(&calls, "arguments"), "why");
    assert_eq!(reasons, json!(["approved", "in a run", "unshipped", "unshipped"]));
    assert!(segments.iter().all(|segment| !segment.exists()));
    assert_contains(records(&yard, "kind=management").await, "approval.always");
    for (path, at, spend) in [
        (&*format!("/key/info?key={KEY}"), "/info/spend", 1.0),
        ("/user/info?user_id=ann", "/user_info/spend", 1.0),
        ("/team/info?team_id=team", "/team_info/spend", 1.0),
        ("/organization/info?organization_id=org", "/spend", 1.0),
        ("/customer/info?end_user_id=eve", "/spend", 0.75),
    ] {
        let shown = read(path).await;
        assert_eq!(shown.pointer(at).and_then(Value::as_f64), Some(spend), "{shown}");
    }

    assert_eq!(read("/v1/mcp/toolset").await[0]["tools"], json!([{"server_id": "up", "tool_name": "echo"}]));
    assert_eq!(read("/v1/access_group").await[0]["access_mcp_server_ids"], json!(["up"]));
    assert_eq!(read("/v1/tenants/acme").await["quotas"]["processes"], 7);
    let signed_with: Value = serde_json::from_slice(&fs::read(fixture.join(SIGNING_KEY)).unwrap()).unwrap();
    assert_eq!(signing_key(&yard).await, signed_with);

    let client_key = fs::read_to_string(yard.data_dir().join("client.key")).unwrap();
    for (call, header, secret) in [
        (call(&yard, "up", "echo", ""), "x-api-key", SERVER_SECRET),
        (call(&yard, "up", "guarded", ""), "x-api-key", SERVER_SECRET),
        (call(&yard, "up", "echo", "").key(client_key.trim()), "x-api-key", SERVER_SECRET),
        (call(&yard, "own", "echo", ""), "authorization", &format!("Bearer {ACCOUNT_SECRET}")),
        (call(&yard, "up", "echo", "").key(TENANT_KEY), "x-api-key", TENANT_SECRET),
    ] {
        call.send().await.expect(200);
        assert_eq!(mock.requests("tools/call").pop().unwrap().header(header), Some(secret));
    }
    call(&yard, "up", "echo", "").key(DELETED_KEY).send().await.expect(401);
    assert_eq!(yard.status_of("up").await["withheld"], json!(["unpinned"]));

    let earlier = events(&yard, &read("/v1/runs").await["data"][0]).await;
    for event in ["tool.started", "tool.completed", "run.completed"] {
        assert_contains(&earlier, event);
    }
    events(&yard, &start_run(&yard, json!([])).send().await.expect(202).json()).await;
    assert_contains(&model.requests()[0]["messages"], "in a run");
}

fn copy(from: &Path, to: &Path, is_wanted: impl Fn(&Path) -> bool) {
    for file in files(from).iter().filter(|file| is_wanted(file)) {
        fs::create_dir_all(to.join(file).parent().unwrap()).unwrap();
        fs::copy(from.join(file), to.join(file)).unwrap();
    }
}

/// At any depth, as paths from `folder`.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let within = entries.flat_map(|entry| match (PathBuf::from(entry.file_name()), entry.path()) {
        (name, path) if path.is_dir() => files(&path).iter().map(|file| name.join(file)).collect(),
        (name, _) => vec![name],
    });
    within.collect()
}
