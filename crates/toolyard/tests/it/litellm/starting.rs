//! Started as LiteLLM is.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use toolyard_testkit::process::{self, Signal};
use toolyard_testkit::{Http, Launch, Mock, Value, eventually, json, within};

use super::{MASTER, has_our_schema, litellms, litellms_database, sql};
use crate::client_commands::{as_json, ok, refused};
use crate::postgres::Database;
use crate::support::{assert_contains, assert_lacks};

const ARGUMENTS: &[&str] = &[
    "--config",
    "config.yaml",
    "--host",
    "127.0.0.1",
    "--port",
    "0",
    "--num_workers",
    "4",
    "--use_prisma_db_push",
];

struct Process {
    child: Child,
    url: String,
}

impl Process {
    async fn start(launch: &Launch) -> Process {
        let mut command = Command::from(launch.command(ARGUMENTS));
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let line =
            within("the gateway's address", lines.next_line()).await.unwrap().expect("the gateway starts");
        Process { child, url: line.rsplit(' ').next().unwrap().to_owned() }
    }

    async fn stop(&mut self, signal: Signal) -> bool {
        process::signal(self.child.id().unwrap(), signal);
        within("the gateway's exit", self.child.wait()).await.unwrap().success()
    }
}

fn config(mock: &Mock) -> Value {
    mock.echo("add");
    json!({
        "model_list": [{"model_name": "chat", "litellm_params": {"api_key": "os.environ/UNSET_MODEL_KEY"}}],
        "general_settings": {"master_key": "os.environ/LITELLM_MASTER_KEY", "store_model_in_db": true},
        "mcp_servers": {"math": {"url": mock.url(), "auth_type": "bearer_token", "auth_value": "os.environ/MATH_TOKEN"}},
    })
}

fn configured(mock: &Mock) -> Launch {
    litellms().env("MATH_TOKEN", "math-token-123").file("config.yaml", config(mock))
}

#[tokio::test]
async fn its_command_line_and_variables_work() {
    let mock = Mock::legacy();
    let launch = configured(&mock).env("MCP_TOOL_PREFIX_SEPARATOR", "_");
    let mut gateway = Process::start(&launch).await;
    ok(&launch, &["call", "math_add", "--url", &gateway.url, "--key", MASTER]).await;
    assert_eq!(mock.requests("tools/call")[0].header("authorization"), Some("Bearer math-token-123"));
    ok(&launch, &["status"]).await;
    assert!(gateway.stop(Signal::TERM).await);
    assert!(!launch.data_dir().join("master.key").exists());
}

#[tokio::test]
async fn a_guardrail_on_mcp_calls_stops_the_start() {
    let mock = Mock::legacy();
    let (launch, mut config) = (configured(&mock), config(&mock));
    for (mode, starts) in [("pre_call", true), ("pre_mcp_call", false)] {
        config["guardrails"] =
            json!([{"guardrail_name": "pii", "litellm_params": {"guardrail": "presidio", "mode": mode}}]);
        launch.write("config.yaml", &config);
        if starts {
            assert!(Process::start(&launch).await.stop(Signal::TERM).await);
        } else {
            assert_contains(refused(&launch, ARGUMENTS).await, "the guardrail `pii` covers MCP calls");
        }
    }
}

async fn share_one_folder(launch: Launch, mock: &Mock) {
    let (mut first, mut second, mut third) =
        tokio::join!(Process::start(&launch), Process::start(&launch), Process::start(&launch));
    let key = ok(&launch, &["key", "create", "--server", "math", "--url", &first.url, "--key", MASTER]).await;
    for gateway in [&first, &second, &third] {
        let probe =
            async || Http::get(format!("{}/v1/status", gateway.url)).key(key.trim()).send().await.status;
        eventually("the key to arrive", async || (probe().await == 200).then_some(())).await;
        for _ in 0..3 {
            ok(&launch, &["call", "math-add", "--url", &gateway.url, "--key", key.trim()]).await;
        }
    }
    first.stop(Signal::KILL).await;
    assert!(second.stop(Signal::TERM).await);
    // The last one takes over both the dead one's journal and the folder's address.
    eventually("a record of each call", async || {
        let records = launch.run(&["audit", "--json", "--kind", "tool_call"]).await.stdout;
        (records.lines().count() == 9).then_some(())
    })
    .await;
    assert_eq!(mock.requests("tools/call").len(), 9);
    assert_eq!(as_json(&launch, &["status"]).await["problems"], json!([]));
    assert!(third.stop(Signal::TERM).await);
}

#[tokio::test]
async fn processes_share_a_data_folder() {
    let mock = Mock::legacy();
    share_one_folder(configured(&mock), &mock).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn processes_share_a_data_folder_and_postgres() {
    let (mock, database) = (Mock::legacy(), Database::create().await);
    share_one_folder(configured(&mock).env("DATABASE_URL", &database.url), &mock).await;
    let calls = r#"SELECT count(*) FROM "LiteLLM_SpendLogs" WHERE call_type = 'call_mcp_tool'"#;
    assert_eq!(sql(&database, calls).await, ["9"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn tables_that_were_not_imported_stop_the_start() {
    let (mock, database) = (Mock::legacy(), litellms_database().await);
    let launch = configured(&mock).env("DATABASE_URL", &database.url);
    assert_contains(refused(&launch, ARGUMENTS).await, "toolyard import litellm");
    assert!(!has_our_schema(&database).await);
    ok(&launch, &["import", "litellm", "--config", "config.yaml"]).await;
    assert!(Process::start(&launch).await.stop(Signal::TERM).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_wrong_secret_or_a_newer_schema_stops_the_start() {
    let (mock, database) = (Mock::legacy(), Database::create().await);
    let launch = || configured(&mock).env("DATABASE_URL", &database.url);
    assert!(Process::start(&launch()).await.stop(Signal::TERM).await);
    let refusal = refused(&launch().env("LITELLM_SALT_KEY", "sk-not-the-salt"), ARGUMENTS).await;
    assert_contains(&refusal, "encrypted under another secret");
    assert_lacks(&refusal, "sk-not-the-salt");
    sql(&database, "INSERT INTO toolyard.migrations VALUES (9999)").await;
    assert_contains(refused(&launch(), ARGUMENTS).await, "upgrade toolyard");
}
