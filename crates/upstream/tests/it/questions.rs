//! A server's questions, progress and logs reach their own caller or nobody.

use std::sync::Arc;

use toolyard_upstream::{ClientId, Host, HostOptions};
use toolyard_wire::{ClientCapabilities, LogLevel, Object};

use crate::rig::*;

const ANNA: ClientId = ClientId { id: 1, certain: true };
const BEN: ClientId = ClientId { id: 2, certain: true };
const SOMEBODY: ClientId = ClientId { id: 3, certain: false };

/// `ask` gives the client's answer or the refusal's message; `slow` never answers.
fn asking() -> Mock {
    let mock = Mock::legacy();
    mock.gated("slow");
    mock.tool("ask", |call| async move {
        match call.ask_regardless("roots/list", json!({})).await {
            Ok(answer) => answer["who"].as_str().unwrap().to_owned(),
            Err(error) => error["message"].to_string(),
        }
    });
    mock
}

fn from(client: ClientId, name: &str) -> (Request<'static>, Arc<Ears>) {
    let (mut request, ears) = (tool(name), Arc::new(Ears::default()));
    (request.client, request.progress) = (client, true);
    request.listener = Some(ears.clone());
    (request, ears)
}

async fn is_asked(server: &Connection, client: ClientId) -> bool {
    let (request, ears) = from(client, "ask");
    let answer = async {
        ears.next_question().await.answer(Ok(Object::new().with("who", "me")));
        std::future::pending().await
    };
    let text = tokio::select! {
        text = send(server, request) => text.unwrap(),
        never = answer => never,
    };
    assert!(text == "me" || text.contains("isolation"), "{text}");
    text == "me"
}

#[tokio::test]
async fn a_question_on_a_calls_own_stream_is_that_calls() {
    let mock = asking();
    let server = connect(&mock, Http);
    let (request, other) = from(BEN, "slow");
    spawn(&server, request);
    mock.wait_for(1, "tools/call").await;
    assert!(is_asked(&server, ANNA).await && is_asked(&server, SOMEBODY).await && !other.was_asked());
}

#[tokio::test]
async fn two_calls_under_an_id_that_clients_may_share_get_no_question() {
    let mock = asking();
    let server = connect(&mock, Stdio);
    let (request, other) = from(SOMEBODY, "slow");
    spawn(&server, request);
    mock.wait_for(1, "tools/call").await;
    assert!(!is_asked(&server, SOMEBODY).await && !other.was_asked());
}

#[tokio::test]
async fn a_question_on_a_shared_stream_needs_every_call_to_be_one_clients() {
    for transport in [Stdio, Sse] {
        let mock = asking();
        let (server, observer) = observed(config(&mock, transport), |_| ());
        assert!(is_asked(&server, ANNA).await && is_asked(&server, BEN).await);
        assert!(is_asked(&server, SOMEBODY).await);

        let (request, ears) = from(BEN, "slow");
        let slow = spawn(&server, request);
        mock.wait_for(4, "tools/call").await;
        assert!(is_asked(&server, BEN).await && !is_asked(&server, ANNA).await);

        slow.abort();
        mock.wait_for_cancelled(1, "tools/call").await;
        assert!(is_asked(&server, BEN).await && !is_asked(&server, ANNA).await, "it may still be running");
        assert_says(&mock.peers()[0].ask("roots/list", json!({})).await.error(), "isolation");

        let slow = spawn(&server, from(ANNA, "slow").0);
        until("the second slow call", || calls_of(&mock, "slow") == 2).await;
        slow.abort();
        mock.wait_for_cancelled(2, "tools/call").await;
        assert!(!is_asked(&server, BEN).await && !is_asked(&server, ANNA).await);
        assert!(!ears.was_asked() && !observer.was_asked());
    }
}

#[tokio::test]
async fn an_abandoned_call_stops_counting_after_the_timeout() {
    let mock = asking();
    let mut config = config(&mock, Stdio);
    config.timeout = ms(1000);
    let server = open(config);
    server.ready().await.unwrap();
    send(&server, from(BEN, "slow").0).await.unwrap_err();
    eventually("a question", async || is_asked(&server, ANNA).await.then_some(())).await;
}

#[tokio::test]
async fn a_question_on_the_standing_stream_is_treated_like_one_on_a_pipe() {
    let mock = asking();
    let (server, observer) = observed(config(&mock, Http), |_| ());
    server.ready().await.unwrap();
    until("the stream", || mock.peers()[0].is_listening()).await;
    let peer = &mock.peers()[0];
    let answered_by = async |ears: &Ears| {
        let answer = async { ears.next_question().await.answer(Ok(Object::new().with("roots", json!([])))) };
        assert_eq!(tokio::join!(peer.ask("roots/list", json!({})), answer).0.result(), &json!({"roots": []}));
    };
    answered_by(&observer).await;
    let (request, anna) = from(ANNA, "slow");
    spawn(&server, request);
    mock.wait_for(1, "tools/call").await;
    answered_by(&anna).await;
    spawn(&server, from(BEN, "slow").0);
    mock.wait_for(2, "tools/call").await;
    assert_says(&peer.ask("roots/list", json!({})).await.error(), "isolation");
    assert_eq!(peer.ask("ping", json!({})).await.result(), &json!({}));
    assert_eq!(peer.ask("tools/list", json!({})).await.code(), -32601);
}

#[tokio::test]
async fn on_an_exclusive_connection_everything_is_its_clients() {
    let mock = asking();
    let (server, observer) = observed(config(&mock, Stdio), |options| {
        (options.exclusive, options.capabilities) = (true, ClientCapabilities::ROOTS);
    });
    assert!(is_asked(&server, SOMEBODY).await);
    assert_eq!(mock.peers()[0].capabilities(), json!({"roots": {}}));
    mock.peers()[0].notify("notifications/message", json!({"level": "info", "data": "idle"}));
    observer.hear("log idle").await;
    server.roots_changed();
    mock.wait_for(1, "notifications/roots/list_changed").await;
}

#[tokio::test]
async fn the_timeout_stands_still_while_a_question_is_open() {
    let mock = asking();
    let mut config = config(&mock, Http);
    config.timeout = ms(1000);
    let server = open(config);
    server.ready().await.unwrap();
    let (request, ears) = from(ANNA, "ask");
    let asked = spawn(&server, request);
    let question = ears.next_question().await;
    // Two other calls time out meanwhile.
    for _ in 0..2 {
        assert_eq!(call(&server, "slow").await.unwrap_err().kind(), ErrorKind::Timeout);
    }
    question.answer(Ok(Object::new().with("who", "late")));
    assert_eq!(asked.await.unwrap().unwrap(), "late");
}

#[tokio::test]
async fn a_question_is_withdrawn_by_the_server_or_with_its_session() {
    let mock = asking();
    let server = connect(&mock, Stdio);
    let (request, ears) = from(ANNA, "ask");
    spawn(&server, request.clone());
    let first = ears.next_question().await;
    mock.peers()[0].notify("notifications/cancelled", json!({"requestId": 0}));
    within("the withdrawal", first.withdrawn()).await;
    drop(first);
    spawn(&server, request);
    let second = ears.next_question().await;
    assert!(!mock.received().iter().any(|received| received.is_response()), "it gets no answer");
    mock.peers()[0].crash(1);
    within("the withdrawal", second.withdrawn()).await;
}

#[tokio::test]
async fn progress_and_logs_reach_only_their_own_call() {
    for (mock, transport, _) in ways() {
        mock.gated("slow");
        mock.tool("talk", |call| async move {
            for token in 0..20 {
                call.notify(
                    "notifications/progress",
                    json!({"progressToken": format!("x{token}"), "progress": 1}),
                );
            }
            call.progress(1, "half");
            call.log("error", "private");
            "done"
        });
        let host = Host::new(HostOptions::default());
        let (server, observer) = observed(config(&mock, transport), |options| options.host = host.clone());
        let (request, other) = from(BEN, "slow");
        spawn(&server, request);
        let token = mock.wait_for(1, "tools/call").await[0].meta("progressToken").clone();

        let (mut request, ears) = from(ANNA, "talk");
        request.log_level = Some(LogLevel::Info);
        send(&server, request).await.unwrap();
        let own_stream = transport == Http;
        assert_eq!(ears.heard(), ["progress half", "log private"][..1 + usize::from(own_stream)]);
        assert_eq!(host.log("test").tail().contains(&"error: private".into()), !own_stream);

        let borrowed = object(json!({"name": "talk", "_meta": {"progressToken": token}}));
        send(&server, Request::new("tools/call", borrowed)).await.unwrap();
        assert_eq!([other.heard(), observer.heard()].concat(), [""; 0]);
    }
}

#[tokio::test]
async fn a_resumed_stream_does_not_prove_whose_a_question_is() {
    let mock = asking();
    mock.tool("ask", |call| async move {
        call.interrupt();
        let answer = call.ask_regardless("roots/list", json!({})).await;
        if answer.is_ok() { "me" } else { "isolation" }
    });
    let server = connect(&mock, Http);
    assert!(is_asked(&server, ANNA).await);
    spawn(&server, from(BEN, "slow").0);
    mock.wait_for(2, "tools/call").await;
    assert!(!is_asked(&server, ANNA).await);
}
