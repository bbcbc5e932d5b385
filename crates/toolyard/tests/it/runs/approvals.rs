//! The gateway's own agent, and calls that need an approval.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use toolyard_testkit::{List, within};

use super::*;
use crate::support::assert_contains;

async fn wary(top: Value) -> Rig {
    Rig::with(Mock::legacy(), Transport::Stdio, json!({"trust": "typo"}), top).await
}

#[tokio::test]
async fn a_run_waits_for_each_answer_and_goes_on_after_a_refusal() {
    let rig = wary(json!({})).await;
    let run = rig.run(playing(json!([[["up-echo", {"n": 1}]], [["up-echo", {"n": 2}]]]))).await;
    for (n, choice) in [(1, "deny"), (2, "APPROVE")] {
        let asked = run.reaches("waiting_for_approval").await["approval"].clone();
        assert_contains(&asked["command"], &n.to_string());
        let answer = json!({"choice": choice, "request_id": asked["request_id"]});
        assert_eq!(refusal(run.post("/approval", answer.clone()).await, 403)["code"], "approval_not_allowed");
        rig.yard.post(&format!("/v1/runs/{}/approval", run.id), answer).await.expect(200);
    }
    run.completes().await;
    assert_contains(&rig.results()[0], "denied");
    let sent: Vec<_> =
        rig.mock.requests("tools/call").iter().map(|it| it.params()["arguments"].clone()).collect();
    assert_eq!(sent, [json!({"n": 2})]);
}

#[tokio::test]
async fn an_unanswered_call_is_a_tool_error() {
    let rig = wary(json!({"approvals": {"timeout": "50ms"}})).await;
    let events = rig.run(calling("up-echo")).await.completes().await;
    assert_eq!(
        names(&events)[..4],
        ["tool.started", "approval.request", "approval.responded", "tool.completed"]
    );
    assert_eq!(events[2]["choice"], "timeout");
    assert!(rig.metas().is_empty());
}

#[tokio::test]
async fn stopping_a_run_withdraws_its_call() {
    let rig = wary(json!({})).await;
    let run = rig.run(calling("up-echo")).await;
    run.reaches("waiting_for_approval").await;
    run.post("/stop", json!({})).await.expect(200);
    run.reaches("cancelled").await;
    assert_eq!(rig.yard.get("/v1/approvals").await.json()["data"], json!([]));
    assert!(rig.metas().is_empty());
}

#[tokio::test]
async fn toolyard_run_asks_its_user() {
    let rig = wary(json!({})).await;
    let script =
        Model::script(json!([[["up-echo", {"n": 1}]], [["up-echo", {"n": 2}]], [["up-echo", {"n": 3}]]]));
    let mut command = tokio::process::Command::from(rig.yard.command(&[
        "run",
        "--ask",
        "--url",
        &rig.yard.url(""),
        &script,
    ]));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"no\nsession\n").await.unwrap();
    let output = within("the run's end", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("Run the tool `echo`").count(), 2);
    assert_eq!(rig.metas().len(), 2);
}

/// Its standard input stays open.
fn watched(rig: &Rig, key: &str, script: &str) -> tokio::process::Child {
    let words = ["run", "--ask", "--url", &rig.yard.url(""), "--key", key, script];
    let mut command = tokio::process::Command::from(rig.yard.command(&words));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

#[tokio::test]
async fn toolyard_run_shows_what_a_prompt_hides_and_ends_with_its_run() {
    let rig = wary(json!({})).await;
    let arguments = json!({"a": "key=hidden", "b": "x".repeat(1500)});
    let script = Model::script(json!([[["up-echo", arguments]]]));
    for (key, expected) in
        [(rig.yard.master_key(), arguments.to_string()), (ANN.into(), "approval approve".into())]
    {
        let mut child = watched(&rig, &key, &script);
        let (_keyboard, mut notes) =
            (child.stdin.take(), BufReader::new(child.stderr.take().unwrap()).lines());
        within("the note", async { while !notes.next_line().await.unwrap().unwrap().contains(&expected) {} })
            .await;
        let id = rig.yard.get("/v1/approvals").await.json()["data"][0]["id"].clone();
        let path = format!("/v1/approvals/{}", id.as_str().unwrap());
        rig.yard.post(&path, json!({"choice": "once"})).await.expect(200);
        assert!(within("the command's end", child.wait()).await.unwrap().success());
    }
}

#[tokio::test]
async fn trust_hints_and_overlap_are_each_tenants_own() {
    let (model, a, b) = (Model::start(), Mock::legacy(), Mock::legacy());
    let reader = |name| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    a.echo("write").offer(List::Tools, reader("get"), |_| async { "ok" });
    b.echo("write").echo("get").offer(List::Tools, reader("look"), |_| async { "ok" });
    let tenant = |mock: &Mock, settings| json!({"mcp_servers": {"up": mock.entry_with(Transport::Stdio, settings)}, "model": model.entry(), "approvals": {"timeout": "50ms"}});
    let wary = json!({"trust": "typo", "supports_parallel_tool_calls": true});
    let tenants = json!({"a": tenant(&a, json!({"trust": "full"})), "b": tenant(&b, wary)});
    let yard = serve(crate::support::patient(json!({"tenants": tenants}))).await;
    let steps = async |tenant: &str, tools: &[&str]| {
        let (runs, turn) = (format!("/p/{tenant}/v1/runs"), tools.iter().map(|tool| json!([tool, {}])));
        let run = yard.post(&runs, playing(json!([turn.collect::<Value>()]))).await.expect(202).json();
        let events = yard.get(&format!("{runs}/{}/events", run["run_id"].as_str().unwrap())).await.body;
        let events = events.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
        let marks = [("tool.started", '('), ("tool.completed", ')'), ("approval.request", '?')];
        let mark =
            |event: Value| marks.iter().find(|(name, _)| event["event"] == *name).map(|(_, mark)| *mark);
        events.filter_map(mark).collect::<String>()
    };
    assert_eq!(steps("a", &["up-write", "up-get"]).await, "()()");
    assert_eq!(steps("b", &["up-write"]).await, "(?)");
    assert_eq!(steps("b", &["up-get"]).await, "(?)");
    assert_eq!(steps("b", &["up-look", "up-look"]).await, "(())");
    assert_eq!((a.requests("tools/call").len(), b.requests("tools/call").len()), (2, 2));
}
