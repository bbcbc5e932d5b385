//! Resource subscriptions and the log level, in both eras and across sessions.

use toolyard_wire::LogLevel;

use crate::rig::*;

#[tokio::test]
async fn subscriptions_are_counted_restored_and_released() {
    for (mock, transport, _) in ways() {
        let (server, ears) = observed(config(&mock, transport), |_| ());
        let (first, second) =
            (server.subscribe("note://1").await.unwrap(), server.subscribe("note://1").await.unwrap());
        let other = server.subscribe("note://2").await.unwrap();
        assert!(mock.subscribers("note://2") >= 1, "it holds by the time it returns");
        until("one subscriber", || mock.subscribers("note://1") == 1).await;
        drop((first, other));
        until("the release", || mock.subscribers("note://2") == 0).await;
        mock.announce_update("note://1").await;
        ears.hear("updated note://1").await;

        server.reconnect();
        server.ready().await.unwrap();
        until("the old session to end", || mock.open_peers().len() <= 1 && mock.subscribers("note://1") == 1)
            .await;
        mock.announce_update("note://1").await;
        ears.hear("updated note://1").await;
        drop(second);
        until("the release", || mock.subscribers("note://1") == 0).await;
    }
}

#[tokio::test]
async fn a_refused_subscription_is_an_error_and_leaves_the_others() {
    for (mock, transport, _) in ways() {
        for method in ["resources/subscribe", "subscriptions/listen"] {
            mock.on(method, |call| async move {
                if call.raw().contains("secret://") {
                    Reply::error(-32602, "not yours")
                } else {
                    Reply::Usual
                }
            });
        }
        let (server, ears) = observed(config(&mock, transport), |_| ());
        let _kept = server.subscribe("note://1").await.unwrap();
        assert_says(&server.subscribe("secret://1").await.unwrap_err(), "not yours");
        let _later = server.subscribe("note://2").await.unwrap();
        mock.announce_update("note://1").await;
        ears.hear("updated note://1").await;
    }
}

#[tokio::test]
async fn the_old_listen_stays_open_until_the_new_one_is_acknowledged() {
    for transport in [Stdio, Http] {
        let (mock, gate) = (Mock::modern(), Gate::new());
        let (server, ears) = observed(config(&mock, transport), |_| ());
        let _first = server.subscribe("note://1").await.unwrap();
        let (held, listens) = (gate.clone(), mock.requests("subscriptions/listen").len());
        mock.on("subscriptions/listen", move |_| {
            let gate = held.clone();
            async move {
                gate.wait().await;
                Reply::Usual
            }
        });
        let meanwhile = async {
            mock.wait_for(listens + 1, "subscriptions/listen").await;
            mock.announce_update("note://1").await;
            ears.hear("updated note://1").await;
            gate.open();
        };
        let _second = tokio::join!(server.subscribe("note://2"), meanwhile).0.unwrap();
        mock.wait_for_cancelled(listens, "subscriptions/listen").await;
    }
}

#[tokio::test]
async fn a_listen_that_the_server_ends_is_opened_again() {
    for (transport, by_cancelling) in [(Stdio, true), (Stdio, false), (Http, true), (Http, false)] {
        let (mock, gate) = (Mock::modern(), Gate::new());
        let held = gate.clone();
        mock.on("subscriptions/listen", move |call| {
            let gate = held.clone();
            async move {
                call.notify(
                    "notifications/subscriptions/acknowledged",
                    json!({"_meta": {"io.modelcontextprotocol/subscriptionId": call.id()}}),
                );
                gate.wait().await;
                if by_cancelling {
                    call.notify("notifications/cancelled", json!({"requestId": call.id()}));
                    call.cancelled().await;
                }
                json!({})
            }
        });
        let (server, ears) = observed(config(&mock, transport), |_| ());
        names(&server, ListKind::Tools).await;
        mock.wait_for(1, "subscriptions/listen").await;
        mock.echo("new").on("subscriptions/listen", |_| async { Reply::Usual });
        gate.open();
        ears.hear("tools changed").await;
        mock.announce(List::Tools).await;
        ears.hear("tools announced").await;
    }
}

#[tokio::test]
async fn the_log_level_only_ever_goes_down() {
    let mock = Mock::legacy();
    let server = connect(&mock, Stdio);
    server.want_logs(LogLevel::Error).await;
    assert_eq!(server.status().state, State::Configured);
    server.ready().await.unwrap();
    for level in [LogLevel::Alert, LogLevel::Info, LogLevel::Info, LogLevel::Warning] {
        server.want_logs(level).await;
    }
    let levels: Vec<_> =
        mock.requests("logging/setLevel").iter().map(|sent| sent.params()["level"].clone()).collect();
    assert_eq!(levels, ["error", "info"]);
}
