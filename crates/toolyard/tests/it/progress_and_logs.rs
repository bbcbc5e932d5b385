//! What a server says while a call runs.

use toolyard_testkit::{Client, Door, Era, Gate, Mock, Transport, Value, json};

use crate::support::*;

const PROGRESS: &str = "notifications/progress";
const LOG: &str = "notifications/message";

fn field(client: &Client, method: &str, key: &str) -> Value {
    client.heard(method).iter().map(|message| message.params()[key].clone()).collect()
}

fn add_logging_tool(mock: &Mock) -> &Mock {
    mock.tool("noisy", |call| async move {
        for level in ["debug", "info", "error"] {
            call.log(level, &format!("{level} line"));
        }
        "done"
    })
}

#[tokio::test]
async fn progress_arrives_while_the_call_runs_under_the_clients_own_token() {
    for route in Route::all() {
        let (mock, gate) = (route.mock(), Gate::new());
        let held = gate.clone();
        mock.tool("work", move |call| {
            let gate = held.clone();
            async move {
                call.progress(1, "started");
                gate.wait().await;
                call.progress(2, "nearly");
                "done"
            }
        });
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        let work = |token: Value| json!({"name": "up-work", "_meta": {"progressToken": token}});

        let call = client.begin("tools/call", work(json!("7")));
        client.wait_for(1, PROGRESS).await;
        gate.open();
        assert_eq!(call.reply().await.text(), "done");
        client.request("tools/call", work(json!(7))).await.text();
        client.call("up-work", json!({})).await.text();

        assert_eq!(field(&client, PROGRESS, "progressToken"), json!(["7", "7", 7, 7]));
        assert_eq!(field(&client, PROGRESS, "progress"), json!([1, 2, 1, 2]));
        assert_eq!(client.heard(PROGRESS)[0].params()["message"], "started");
        assert!(mock.requests("tools/call")[2].meta("progressToken").is_null());
    }
}

#[tokio::test]
async fn progress_keeps_rising_when_the_gateway_retries_for_a_legacy_client() {
    let mock = Mock::modern();
    mock.tool("work", |call| async move {
        call.progress(1, "each round starts again");
        call.ask("elicitation/create", form("Go on?")).await.unwrap();
        call.progress(2, "answered");
        "done"
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let dial = yard.dial(Door::LEGACY).capabilities(every_capability());
    let client = dial.answering(|_, _| filled_in("yes")).connect().await;
    client.request("tools/call", json!({"name": "up-work", "_meta": {"progressToken": 1}})).await.text();
    let values: Vec<f64> =
        client.heard(PROGRESS).iter().map(|it| it.params()["progress"].as_f64().unwrap()).collect();
    assert!(values.len() >= 2 && values.is_sorted_by(|a, b| a < b), "{values:?}");
}

#[tokio::test]
async fn progress_of_a_parked_call_takes_the_token_of_the_retry() {
    let mock = Mock::legacy();
    mock.tool("work", |call| async move {
        call.progress(1, "before");
        call.ask("elicitation/create", form("Go on?")).await.unwrap();
        call.progress(2, "after");
        "done"
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard.dial(Door::MODERN).capabilities(every_capability()).connect().await;
    let work = |token| json!({"name": "up-work", "_meta": {"progressToken": token}});
    let asked = client.request("tools/call", work("first")).await;
    client.request("tools/call", retry(&work("second"), &asked, &filled_in("yes"))).await.text();
    assert_eq!(field(&client, PROGRESS, "progressToken"), json!(["first", "second"]));
}

#[tokio::test]
async fn logs_reach_a_client_at_the_level_it_asked_for() {
    for route in Route::all().into_iter().filter(|route| route.transport == Transport::Http) {
        let mock = route.mock();
        let rig = route.start(add_logging_tool(&mock)).await;
        let client = rig.dial().connect().await;
        if route.door.era() == Era::Modern {
            client.call("up-noisy", json!({})).await.text();
            assert!(client.heard(LOG).is_empty(), "a modern request without a level gets no logs");
        }
        for level in ["error", "debug", "info"] {
            client.set_log_level(level).await;
            client.call("up-noisy", json!({})).await.text();
        }
        assert_eq!(field(&client, LOG, "level"), json!(["error", "debug", "info", "error", "info", "error"]));
        assert_eq!(client.heard(LOG)[0].params()["data"], "error line");
    }
}

#[tokio::test]
async fn a_private_process_logs_to_its_client() {
    for route in Route::four(Transport::Stdio).into_iter().filter(|route| route.door == Door::LEGACY) {
        let mock = route.mock();
        let rig = route.start_with(add_logging_tool(&mock), json!({"isolation": "per_client"})).await;
        let client = rig.dial().connect().await;
        client.watch(&[]).await;
        client.set_log_level("info").await;
        client.call("up-noisy", json!({})).await.text();
        client.wait_for(2, LOG).await;
        assert_eq!(field(&client, LOG, "level"), json!(["info", "error"]));
    }
}

#[tokio::test]
async fn an_unknown_log_level_is_refused() {
    let yard = serve(json!({})).await;
    let reply = yard.client(Door::LEGACY).await.request("logging/setLevel", json!({"level": "loud"})).await;
    assert_eq!(reply.code(), -32602);
}
