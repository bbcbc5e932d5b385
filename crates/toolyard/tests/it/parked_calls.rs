//! `requestState`, and the legacy calls that wait behind it while a modern client answers.

use toolyard_testkit::{Client, Door, Era, Mock, Reply, Transport, Value, Yard, json, until};

use crate::support::*;

async fn able(yard: &Yard, key: &str) -> Client {
    yard.dial(Door::MODERN).key(key).capabilities(every_capability()).connect().await
}

fn asking_call() -> Value {
    json!({"name": "up-ask", "arguments": ask_form("Go on?")})
}

/// The responses that the mock has been sent.
fn answers(mock: &Mock) -> Vec<Value> {
    mock.received().iter().filter(|it| it.is_response()).map(|it| Value::clone(it)).collect()
}

#[tokio::test]
async fn state_works_only_untouched_for_its_own_caller_and_call() {
    for era in ERAS {
        let mock = Mock::of(era);
        let yard = serve_one(add_asking_tool(&mock).echo("echo").entry(Transport::Http)).await;
        let (ann, bob) = (able(&yard, ANN).await, able(&yard, BOB).await);
        let asked = ann.request("tools/call", asking_call()).await;
        let honest = retry(&asking_call(), &asked, &filled_in("yes"));
        let state = honest["requestState"].as_str().unwrap();
        assert_lacks(state, "mock-state");

        let with = |key: &str, value: Value| {
            let mut params = honest.clone();
            params[key] = value;
            params
        };
        let middle = state.len() / 2;
        let flipped = format!(
            "{}{}{}",
            &state[..middle],
            if &state[middle..=middle] == "A" { "B" } else { "A" },
            &state[middle + 1..]
        );
        for (client, params) in [
            (&ann, with("requestState", flipped.into())),
            (&ann, with("requestState", state[..middle].into())),
            (&ann, with("requestState", "mock-state:{}".into())),
            (&ann, with("requestState", 7.into())),
            (&ann, with("name", "up-echo".into())),
            (&ann, with("arguments", ask_form("Something else?"))),
            (&bob, honest.clone()),
        ] {
            assert_eq!(client.request("tools/call", params.clone()).await.code(), -32602, "{params}");
        }
        assert_eq!((mock.requests("tools/call").len(), answers(&mock).len()), (1, 0));
        assert_eq!(ann.request("tools/call", honest).await.text(), filled_in("yes").to_string());
    }
}

#[tokio::test]
async fn a_parked_call_runs_once_and_its_state_works_once() {
    for transport in [Transport::Http, Transport::Sse, Transport::Stdio] {
        let mock = Mock::legacy();
        mock.tool("ask", |call| async move {
            let first = call.ask("elicitation/create", form("first")).await.unwrap();
            format!("{first} {}", call.ask("elicitation/create", form("second")).await.unwrap())
        });
        let yard = serve_one(mock.entry(transport)).await;
        let client = able(&yard, ANN).await;
        let first =
            retry(&asking_call(), &client.request("tools/call", asking_call()).await, &filled_in("a"));
        let second =
            retry(&asking_call(), &client.request("tools/call", first.clone()).await, &filled_in("b"));
        reason(&client.request("tools/call", first).await);
        assert_eq!(
            client.request("tools/call", second.clone()).await.text(),
            format!("{} {}", filled_in("a"), filled_in("b"))
        );
        reason(&client.request("tools/call", second).await);
        assert_eq!(mock.requests("tools/call").len(), 1);
        assert!(mock.cancelled().is_empty());
    }
}

#[tokio::test]
async fn an_answer_that_the_retry_omits_is_asked_for_again() {
    let mock = Mock::legacy();
    let yard = serve_one(add_asking_tool(&mock).entry(Transport::Http)).await;
    let client = able(&yard, ANN).await;
    let mut empty = retry(&asking_call(), &client.request("tools/call", asking_call()).await, &Value::Null);
    empty["inputResponses"] = json!({});
    let again = client.request("tools/call", empty).await;
    let reply = client.request("tools/call", retry(&asking_call(), &again, &filled_in("yes"))).await;
    assert_eq!(reply.text(), filled_in("yes").to_string());
}

#[tokio::test]
async fn questions_asked_together_are_all_answered_and_an_early_result_is_kept() {
    let mock = Mock::legacy();
    mock.tool("both", |call| async move {
        let (a, b) = tokio::join!(
            call.ask("elicitation/create", form("a")),
            call.ask("elicitation/create", form("b"))
        );
        format!("{} {}", a.unwrap()["action"], b.unwrap()["action"])
    });
    let patience = toolyard_testkit::Gate::new();
    let lost = patience.clone();
    mock.echo("echo").tool("impatient", move |call| {
        let lost = lost.clone();
        async move {
            tokio::select! { _ = call.ask("elicitation/create", form("quick!")) => "answered", () = lost.wait() => "gave up" }
        }
    });
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    let willing =
        yard.dial(Door::MODERN).key(ANN).capabilities(every_capability()).answering(|_, _| filled_in("x"));
    assert_eq!(willing.connect().await.call("up-both", json!({})).await.text(), r#""accept" "accept""#);

    let (client, call) = (able(&yard, ANN).await, json!({"name": "up-impatient"}));
    let asked = client.request("tools/call", call.clone()).await;
    patience.open();
    client.call("up-echo", json!({})).await.text();
    assert_eq!(client.request("tools/call", retry(&call, &asked, &filled_in("x"))).await.text(), "gave up");
}

#[tokio::test]
async fn a_parked_call_that_nobody_resumes_is_ended() {
    let mock = Mock::legacy();
    mock.tool("ask", |call| async move {
        let _ = call.ask("elicitation/create", form("Anyone?")).await;
        call.cancelled().await;
        Reply::Silence
    });
    let mut config = one_server(mock.entry(Transport::Stdio));
    config["limits"] = json!({"question_timeout": "200ms"});
    let yard = serve(config).await;
    let client = able(&yard, ANN).await;
    let asked = client.request("tools/call", asking_call()).await;
    mock.wait_for_cancelled(1, "tools/call").await;
    until("the refusal", || answers(&mock).iter().any(|answer| answer.get("error").is_some())).await;
    reason(&client.request("tools/call", retry(&asking_call(), &asked, &filled_in("late"))).await);
    assert_eq!(mock.requests("tools/call").len(), 1);
}

#[tokio::test]
async fn parked_calls_are_limited_in_number() {
    let mock = Mock::legacy();
    let mut config = one_server(add_asking_tool(&mock).entry(Transport::Http));
    config["limits"] = json!({"parked_calls": 1});
    let yard = serve(config).await;
    let client = able(&yard, ANN).await;
    let asked = client.request("tools/call", asking_call()).await;
    let over = client.request("tools/call", asking_call()).await;
    assert_ne!(over["result"]["resultType"], "input_required");
    assert_contains(over.raw(), "parked_calls");
    client.request("tools/call", retry(&asking_call(), &asked, &filled_in("yes"))).await.text();
    assert_eq!(client.request("tools/call", asking_call()).await.result()["resultType"], "input_required");
}

#[tokio::test]
async fn after_a_restart_a_modern_round_goes_on_and_a_parked_call_is_not_run_again() {
    for era in ERAS {
        let mock = Mock::of(era);
        let mut yard = serve_one(add_asking_tool(&mock).entry(Transport::Http)).await;
        let asked = able(&yard, ANN).await.request("tools/call", asking_call()).await;
        yard.stop(toolyard_testkit::process::Signal::KILL).await;
        yard.start().await;
        let reply = able(&yard, ANN)
            .await
            .request("tools/call", retry(&asking_call(), &asked, &filled_in("yes")))
            .await;
        if era == Era::Modern {
            assert_eq!(reply.text(), filled_in("yes").to_string());
        } else {
            reason(&reply);
            assert_eq!(mock.requests("tools/call").len(), 1);
        }
    }
}

#[tokio::test]
async fn a_server_that_sent_no_state_gets_none_back() {
    let mock = Mock::modern();
    mock.tool("ask", |call| async move {
        let question = json!({"q": {"method": "elicitation/create", "params": form("Go on?")}});
        match call.params().get("inputResponses") {
            Some(answers) => Reply::from(answers["q"].to_string()),
            None => json!({"resultType": "input_required", "inputRequests": question}).into(),
        }
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard
        .dial(Door::MODERN)
        .capabilities(every_capability())
        .answering(|_, _| filled_in("a"))
        .connect()
        .await;
    assert_eq!(client.call("up-ask", json!({})).await.text(), filled_in("a").to_string());
    let unprompted = json!({"name": "up-ask", "inputResponses": {"q": filled_in("b")}});
    assert_eq!(client.request("tools/call", unprompted).await.text(), filled_in("b").to_string());
    assert!(mock.requests("tools/call").iter().all(|call| call.params().get("requestState").is_none()));
}
