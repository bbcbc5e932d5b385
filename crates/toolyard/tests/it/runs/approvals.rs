//! The gateway's own agent, and calls that need an approval.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use toolyard_testkit::within;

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
