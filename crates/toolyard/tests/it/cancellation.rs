//! Cancellations, disconnects and timeouts.

use toolyard_testkit::{Door, Gate, Mock, Reply, Transport, json, text_result, until};

use crate::support::*;

#[tokio::test]
async fn a_cancellation_stops_that_call_alone_and_gets_no_reply() {
    for route in Route::all() {
        let mock = route.mock();
        let gate = mock.gated("slow");
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        let [kept, dropped] =
            ["kept", "dropped"].map(|name| client.begin_call("up-slow", json!({"is": name})));
        mock.wait_for(2, "tools/call").await;

        dropped.cancel().await;
        mock.wait_for_cancelled(1, "tools/call").await;
        gate.open();
        assert_contains(kept.reply().await.text(), "kept");
        let cancelled = mock.wait_for_cancelled(1, "tools/call").await;
        assert_eq!(cancelled.len(), 1);
        assert_eq!(cancelled[0].params()["arguments"]["is"], "dropped");
        let replies = client.received().into_iter().filter(|message| message.id() == dropped.id());
        assert!(
            replies.into_iter().all(|reply| reply["error"]["code"] == 0),
            "a cancelled call is not answered"
        );
    }
}

#[tokio::test]
async fn a_legacy_client_that_merely_disconnects_lets_its_call_finish() {
    let routes = [Transport::Http, Transport::Stdio].into_iter().flat_map(Route::four);
    for route in routes.filter(|route| route.door == Door::LEGACY) {
        let mock = route.mock();
        let gate = mock.echo("quick").gated("slow");
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        let [left, cancelled] =
            ["left", "cancelled"].map(|name| client.begin_call("up-slow", json!({"is": name})));
        mock.wait_for(2, "tools/call").await;

        left.disconnect();
        cancelled.disconnect();
        client.call("up-quick", json!({})).await.text();
        // It can still be cancelled, and by the time that arrives the disconnects are old news.
        cancelled.cancel().await;
        mock.wait_for_cancelled(1, "tools/call").await;
        client.call("up-quick", json!({})).await.text();
        let cancelled = mock.wait_for_cancelled(1, "tools/call").await;
        assert_eq!(
            cancelled.iter().map(|call| &call.params()["arguments"]["is"]).collect::<Vec<_>>(),
            ["cancelled"]
        );
        gate.open();
    }
}

#[tokio::test]
async fn a_client_cannot_cancel_the_call_of_another() {
    let mock = Mock::legacy();
    let gate = mock.echo("quick").gated("slow");
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    let (owner, other) = (yard.client(Door::LEGACY).await, yard.client(Door::LEGACY).await);
    let call = owner.begin_call("up-slow", json!({}));
    let upstream_id = mock.wait_for(1, "tools/call").await[0].id().clone();
    for id in [call.id(), &upstream_id] {
        other.notify("notifications/cancelled", json!({"requestId": id})).await;
    }
    other.call("up-quick", json!({})).await.text();
    gate.open();
    assert_eq!(call.reply().await.text(), "{}");
    assert!(mock.requests("notifications/cancelled").is_empty());
}

#[tokio::test]
async fn a_reply_that_comes_after_the_cancellation_is_dropped() {
    for route in Route::four(Transport::Stdio) {
        let (mock, replied) = (route.mock(), Gate::new());
        let done = replied.clone();
        mock.echo("quick").tool("stubborn", move |call| {
            let done = done.clone();
            async move {
                call.cancelled().await;
                call.send(json!({"jsonrpc": "2.0", "id": call.id(), "result": text_result("too late")}));
                done.open();
                Reply::Silence
            }
        });
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        let call = client.begin_call("up-stubborn", json!({}));
        mock.wait_for(1, "tools/call").await;
        call.cancel().await;
        toolyard_testkit::within("the late reply", replied.wait()).await;
        assert_eq!(client.call("up-quick", json!({})).await.text(), "{}");
        assert_lacks(transcript(&client.received()), "too late");
    }
}

#[tokio::test]
async fn a_timeout_is_reported_and_cancels_upstream() {
    let routes = [Transport::Http, Transport::Stdio].into_iter().flat_map(Route::four);
    let attempts = routes.map(|route| async move {
        let mock = route.mock();
        mock.gated("slow");
        let rig = route.start_with(&mock, json!({"timeout": 3})).await;
        let client = rig.dial().connect().await;
        assert_contains(client.call("up-slow", json!({})).await.failure(), "timeout");
        mock.wait_for_cancelled(1, "tools/call").await;
    });
    futures_util::future::join_all(attempts).await;
}

#[tokio::test]
async fn ending_a_session_cancels_its_calls() {
    for door in [Door::LEGACY, Door::SSE] {
        let mock = Mock::legacy();
        mock.gated("slow");
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let client = yard.client(door).await;
        client.begin_call("up-slow", json!({}));
        mock.wait_for(1, "tools/call").await;
        client.close().await;
        until("the cancellation", || !mock.cancelled().is_empty()).await;
    }
}
