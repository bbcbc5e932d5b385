//! Sampling answered by the tenant's model, forms answered by a run's owner, and `toolyard run`.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use toolyard_testkit::{Door, Era, within};

use super::*;
use crate::support::ERAS;

const SAMPLE: &str = "sampling/createMessage";

/// Its tool `ask` puts the question in its arguments, and returns the answer or the error.
fn asking(era: Era) -> Mock {
    let mock = Mock::of(era);
    mock.tool("ask", |call| async move {
        let question = call.arguments().clone();
        let outcome = call.ask(question["method"].as_str().unwrap(), question["params"].clone()).await;
        outcome.unwrap_or_else(|error| error).to_string()
    });
    mock
}

fn sample(text: &str) -> Value {
    let messages = json!([{"role": "user", "content": {"type": "text", "text": text}}]);
    json!({"method": SAMPLE, "params": {"messages": messages, "maxTokens": 9999, "systemPrompt": "Be kind", "temperature": 0.5}})
}

fn form() -> Value {
    let schema =
        json!({"type": "object", "properties": {"seats": {"type": "integer"}}, "required": ["seats"]});
    playing(
        json!([[["up-ask", {"method": "elicitation/create", "params": {"message": "How many?", "requestedSchema": schema}}]]]),
    )
}

/// What the server got, as the model was told.
fn answer_in(result: &str) -> Value {
    let rendered: Value =
        serde_json::from_str(result.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
    serde_json::from_str(rendered["result"].as_str().unwrap_or_else(|| panic!("{result}"))).unwrap()
}

#[tokio::test]
async fn the_model_answers_a_server_with_a_sampling_block_unless_the_client_can() {
    for (era, client_era) in ERAS.into_iter().flat_map(|era| ERAS.map(|client| (era, client))) {
        let rig =
            Rig::with(asking(era), Transport::Http, json!({"sampling": {"enabled": true}}), json!({})).await;
        let door = Door::of(client_era);
        let answer: Value =
            serde_json::from_str(&rig.yard.client(door).await.call("up-ask", sample("Hi")).await.text())
                .unwrap();
        let content = json!({"type": "text", "text": "All done"});
        assert_eq!(
            answer,
            json!({"role": "assistant", "model": "scripted-1", "content": content, "stopReason": "endTurn"})
        );
        let request = rig.model.requests().remove(0);
        assert_eq!(
            request["messages"],
            json!([{"role": "system", "content": "Be kind"}, {"role": "user", "content": "Hi"}])
        );
        assert_eq!((&request["max_tokens"], &request["temperature"]), (&json!(4096), &json!(0.5)));

        let own = json!({"role": "assistant", "model": "theirs", "content": content});
        let able =
            rig.yard.dial(door).capabilities(json!({"sampling": {}})).answering(move |_, _| own.clone());
        assert!(able.connect().await.call("up-ask", sample("Hi")).await.text().contains("theirs"));
        assert_eq!(rig.model.requests().len(), 1);
    }
}

#[tokio::test]
async fn without_a_block_the_model_answers_in_runs_alone() {
    for (server, answers) in [(json!({}), true), (json!({"sampling": false}), false)] {
        let rig = Rig::with(asking(Era::Legacy), Transport::Stdio, server, json!({})).await;
        rig.yard.client(Door::of(Era::Legacy)).await.call("up-ask", sample("Hi")).await;
        assert!(rig.model.requests().is_empty());
        rig.run(playing(json!([[["up-ask", sample("Hi")]]]))).await.completes().await;
        assert_eq!(answer_in(&rig.results()[0])["stopReason"] == "endTurn", answers);
    }
}

#[tokio::test]
async fn sampling_keeps_to_its_limits() {
    let hinting = |name: &str| {
        let mut question = sample("Hi");
        question["params"]["modelPreferences"] = json!({"hints": [{}, {"name": name}]});
        question
    };
    let mut using_tools = sample(&Model::script(json!([[["look", "{broken"]]])));
    using_tools["params"]["tools"] = json!([{"name": "look", "inputSchema": {"type": "object"}}]);
    let hanging = sample(&Model::script(json!(["hang"])));
    for (block, allowed, refused, told, asked) in [
        (json!({"max_rpm": 2}), vec![sample("Hi"); 2], sample("Hi"), "max_rpm", 2),
        (json!({"allowed_models": ["small"]}), vec![hinting("small")], hinting("large"), "allowed_models", 1),
        (
            json!({"max_tool_rounds": 5}),
            vec![using_tools.clone(); 5],
            using_tools.clone(),
            "max_tool_rounds",
            6,
        ),
        (json!({"timeout": 1}), vec![], hanging, "sampling.timeout", 1),
    ] {
        let rig =
            Rig::with(asking(Era::Legacy), Transport::Stdio, json!({"sampling": block}), json!({})).await;
        let client = rig.yard.client(Door::of(Era::Legacy)).await;
        let ask = async |question| {
            serde_json::from_str::<Value>(&client.call("up-ask", question).await.text()).unwrap()
        };
        for question in allowed {
            let (answer, uses_tools) = (ask(question.clone()).await, question == using_tools);
            assert_eq!(answer["stopReason"], if uses_tools { "toolUse" } else { "endTurn" }, "{answer}");
            assert_eq!(answer["content"][0]["input"] == json!({"_raw": "{broken"}), uses_tools);
        }
        let error = ask(refused).await;
        assert!(error["code"] == -1 && error["message"].as_str().unwrap().contains(told), "{error}");
        toolyard_testkit::until("the model's requests", || rig.model.requests().len() == asked).await;
        assert_eq!(rig.model.requests()[0]["model"] == "small", told == "allowed_models");
    }
}

#[tokio::test]
async fn a_hinted_model_that_the_endpoint_lacks_gives_way_to_the_default() {
    let rig =
        Rig::with(asking(Era::Legacy), Transport::Stdio, json!({"sampling": {"max_rpm": 5}}), json!({}))
            .await;
    let unknown = || toolyard_testkit::HttpReply::json(404, json!({"error": {"message": "no such model"}}));
    rig.model.intercept(move |request| (request["model"] != "scripted").then(unknown));
    let mut question = sample("Hi");
    question["params"]["modelPreferences"] = json!({"hints": [{"name": "elsewhere"}]});
    let answer = rig.yard.client(Door::of(Era::Legacy)).await.call("up-ask", question).await.text();
    assert_eq!(serde_json::from_str::<Value>(&answer).unwrap()["stopReason"], "endTurn", "{answer}");
    let asked: Vec<_> = rig.model.requests().iter().map(|request| request["model"].clone()).collect();
    assert_eq!(asked, ["elsewhere", "scripted"]);
}

#[tokio::test]
async fn a_runs_owner_answers_its_forms_and_no_other_runs() {
    for era in ERAS {
        let rig = Rig::with(asking(era), Transport::Http, json!({}), json!({})).await;
        let body = with(form(), "session_id", json!("shared"));
        let runs = [rig.run(body.clone()).await, rig.run(body.clone()).await, rig.run(body).await];
        for run in &runs {
            let asked = run.reaches("waiting_for_approval").await["approval"].clone();
            assert_eq!(
                (&asked["command"], &asked["pattern_key"]),
                (&json!("How many?"), &json!("mcp_elicitation"))
            );
        }
        let answer = |run: usize, body| runs[run].post("/approval", body);
        assert_eq!(
            refusal(answer(0, json!({"choice": "maybe"})).await, 400)["code"],
            "invalid_approval_choice"
        );
        assert_eq!(
            refusal(answer(0, json!({"choice": "once", "request_id": "x"})).await, 409)["code"],
            "approval_not_pending"
        );
        assert_eq!(
            answer(0, json!({"choice": "Approve", "content": {"seats": 2}})).await.expect(200).json()["resolved"],
            1
        );
        assert_eq!(names(&runs[0].completes().await)[1..3], ["approval.request", "approval.responded"]);
        assert_eq!(answer_in(&rig.results()[0]), json!({"action": "accept", "content": {"seats": 2}}));
        assert_eq!(refusal(answer(0, json!({"choice": "once"})).await, 409)["code"], "approval_not_active");

        assert_eq!(runs[1].object().await["status"], "waiting_for_approval");
        answer(1, json!({"choice": "deny"})).await.expect(200);
        runs[1].completes().await;
        assert_eq!(answer_in(&rig.results()[0]), json!({"action": "decline"}));
        runs[2].post("/stop", json!({})).await.expect(200);
        assert!(runs[2].reaches("cancelled").await.get("approval").is_none());
    }
}

#[tokio::test]
async fn an_ignored_form_is_cancelled_and_a_link_is_declined_unasked() {
    let rig =
        Rig::with(asking(Era::Legacy), Transport::Stdio, json!({"elicitation": {"timeout": 0.2}}), json!({}))
            .await;
    rig.run(form()).await.completes().await;
    assert_eq!(answer_in(&rig.results()[0]), json!({"action": "cancel"}));
    let link =
        json!({"mode": "url", "message": "Sign in", "url": "https://login.example/x", "elicitationId": "e"});
    let events = rig
        .run(playing(json!([[["up-ask", {"method": "elicitation/create", "params": link}]]])))
        .await
        .completes()
        .await;
    assert_eq!(answer_in(&rig.results()[0]), json!({"action": "decline"}));
    assert!(!names(&events).contains(&"approval.request"));
}

#[tokio::test]
async fn the_command_shows_a_run_and_asks_its_questions() {
    let rig = Rig::with(asking(Era::Legacy), Transport::Stdio, json!({}), json!({})).await;
    let input = form()["input"].as_str().unwrap().to_owned();
    let mut command =
        tokio::process::Command::from(rig.yard.command(&["run", &input, "--meta", r#"{"u":1.10}"#, "--ask"]));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"y\nmany\n3\n").await.unwrap();
    let output = within("the command's end", child.wait_with_output()).await.unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && notes.contains("> up-ask") && notes.contains("How many?"), "{notes}");
    assert_eq!(output.stdout, b"All done\n");
    assert_eq!(answer_in(&rig.results()[0]), json!({"action": "accept", "content": {"seats": 3}}));
    assert_eq!(rig.mock.requests("tools/call")[0].raw_at("/params/_meta"), r#"{"u":1.10}"#);

    rig.model.intercept(|_| Some(toolyard_testkit::HttpReply::status(404)));
    let failed = rig.yard.run(&["run", "hi", "--json"]).await;
    assert!(
        failed.code == Some(1) && failed.stdout.contains("run.failed") && failed.stderr.contains("404"),
        "{failed:?}"
    );
}
