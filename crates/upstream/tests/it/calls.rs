//! What holds for a request on every transport.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use toolyard_wire::{Json, LogLevel, Object};

use crate::rig::*;

#[tokio::test]
async fn arguments_and_results_keep_their_bytes() {
    let odd = r#"{"z":123456789012345678901234567890,"a": 1.10,"é":"\u00e9\n"}"#;
    for (mock, transport, _) in ways() {
        mock.fixed("odd", Reply::Verbatim(odd.into()));
        let params = Object::new().with("name", "odd").with("arguments", Json::parse(odd).unwrap());
        let result = connect(&mock, transport).request(Request::new("tools/call", params)).await.unwrap();
        assert_eq!(
            (result.to_json().text(), mock.requests("tools/call")[0].raw_at("/params/arguments")),
            (odd, odd)
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn calls_overlap_on_one_session_and_each_gets_its_own_reply() {
    for (mock, transport, _) in ways() {
        let (gate, server) = (mock.gated("echo"), connect(&mock, transport));
        let request = |n| Request::new("tools/call", object(json!({"name": "echo", "arguments": {"n": n}})));
        let calls: Vec<_> = (0..60).map(|n| spawn(&server, request(n))).collect();
        mock.wait_for(60, "tools/call").await;
        assert_eq!(server.in_flight(), 60);
        gate.open();
        for (n, call) in calls.into_iter().enumerate() {
            assert_eq!(call.await.unwrap().unwrap(), format!(r#"{{"n":{n}}}"#));
        }
        assert!(server.in_flight() == 0 && mock.peers().len() <= 1);
    }
}

#[tokio::test]
async fn a_servers_error_keeps_its_code_and_data_but_no_secret() {
    for (mock, transport, _) in ways() {
        let data = json!({"seen": ["open sesame please"], "n": 1});
        mock.fixed(
            "no",
            Reply::Error(json!({"code": 77, "message": "not open sesame please", "data": data})),
        );
        let mut config = config(&mock, transport);
        config.secrets.push("open sesame please".into());
        let server = open(config);
        for _ in 0..5 {
            let error = call(&server, "no").await.unwrap_err();
            let rpc = error.rpc().unwrap();
            assert_eq!((rpc.code, rpc.data.as_ref().unwrap().member("n")), (77, Some(1u64.into())));
            assert!(!format!("{error:?}").contains("sesame"), "{error:?}");
        }
    }
}

#[tokio::test]
async fn dropping_a_call_cancels_it() {
    for (mock, transport, era) in ways() {
        mock.gated("slow");
        let server = connect(&mock, transport);
        let slow = spawn(&server, tool("slow"));
        mock.wait_for(1, "tools/call").await;
        slow.abort();
        mock.wait_for_cancelled(1, "tools/call").await;
        let by_closing = (transport, era) == (Http, Era::Modern);
        assert_eq!(mock.requests("notifications/cancelled").is_empty(), by_closing);
    }
}

#[tokio::test]
async fn a_timeout_cancels_the_call_and_keeps_the_session() {
    for (mock, transport, _) in ways() {
        mock.fixed("quick", "done").gated("slow");
        let mut config = config(&mock, transport);
        config.timeout = ms(700);
        let server = open(config);
        server.ready().await.unwrap();
        let error = call(&server, "slow").await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Timeout, true));
        mock.wait_for_cancelled(1, "tools/call").await;
        eventually("a quick call", async || call(&server, "quick").await.ok()).await;
        assert!(calls_of(&mock, "slow") == 1 && mock.peers().len() <= 1);
    }
}

#[tokio::test]
async fn a_call_that_loses_its_server_is_never_sent_again() {
    for (mock, transport, _) in ways() {
        mock.fixed("quick", "done").tool("crash", |call| async move { call.crash(3) });
        let server = connect(&mock, transport);
        let error = call(&server, "crash").await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Lost, true));
        assert_says(&error, "uncertain");
        assert_eq!(call(&server, "quick").await.unwrap(), "done");
        assert_eq!(calls_of(&mock, "crash"), 1);
    }
}

#[tokio::test]
async fn a_reconnect_fails_the_call_in_flight_and_serves_the_next() {
    for (mock, transport, _) in ways() {
        mock.fixed("quick", "done").gated("slow");
        let server = connect(&mock, transport);
        let slow = spawn(&server, tool("slow"));
        mock.wait_for(1, "tools/call").await;
        server.reconnect();
        assert_eq!(slow.await.unwrap().unwrap_err().kind(), ErrorKind::Lost);
        assert_eq!(call(&server, "quick").await.unwrap(), "done");
        assert_eq!(calls_of(&mock, "slow"), 1);
    }
}

#[tokio::test]
async fn closing_fails_calls_and_ends_the_session_as_does_dropping() {
    for (mock, transport, _) in ways() {
        mock.gated("slow");
        let server = connect(&mock, transport);
        let slow = spawn(&server, tool("slow"));
        mock.wait_for(1, "tools/call").await;
        within("the close", server.close()).await;
        let (during, after) = (slow.await.unwrap().unwrap_err(), call(&server, "slow").await.unwrap_err());
        assert_eq!((during.kind(), during.may_have_run()), (ErrorKind::Closed, true));
        assert_eq!((after.kind(), after.may_have_run()), (ErrorKind::Closed, false));
        assert_eq!(server.list(ListKind::Tools).await.unwrap_err().kind(), ErrorKind::Closed);

        connect(&mock, transport).ready().await.unwrap();
        until("the sessions to end", || mock.open_peers().is_empty()).await;
    }
}

#[tokio::test]
async fn no_task_outlives_a_connection() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    for (mock, transport, _) in ways() {
        mock.fixed("quick", "done");
        let before = tasks();
        let unused: Vec<_> = (0..5000).map(|_| connect(&mock, transport)).collect();
        assert_eq!((tasks(), mock.received().len()), (before, 0));
        call(&unused[0], "quick").await.unwrap();
        drop(unused);
        until("the tasks to end", || tasks() <= before).await;
    }
}

#[tokio::test]
async fn calls_past_the_cap_wait_their_turn() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let mut config = config(&mock, Stdio);
    config.max_concurrent_requests = NonZeroUsize::new(2);
    let server = open(config);
    let calls: Vec<_> = (0..5).map(|_| spawn(&server, tool("slow"))).collect();
    mock.wait_for(2, "tools/call").await;
    assert_eq!(names(&server, ListKind::Tools).await, ["slow"], "a listing needs no slot");
    assert_eq!((server.in_flight(), calls_of(&mock, "slow")), (5, 2));
    gate.open();
    for call in calls {
        call.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn the_timeout_covers_the_wait_for_a_slot() {
    let mock = Mock::legacy();
    let mut config = config(&mock, Http);
    config.timeout = ms(50);
    let (server, _) = observed(config, |options| options.slots = Some(tokio::sync::Semaphore::new(0).into()));
    let error = call(&server, "any").await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run(), mock.received().len()), (ErrorKind::Timeout, false, 0));
}

#[tokio::test]
async fn sloppy_replies_with_one_meaning_are_accepted_and_nonsense_fails_only_its_call() {
    let deep = format!(r#"{{"id":ID,"result":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    for (mock, transport, _) in ways() {
        mock.tool("say", |call| async move {
            call.send(call.arguments()["text"].as_str().unwrap().replace("ID", &call.id().to_string()));
            Reply::Silence
        });
        let server = connect(&mock, transport);
        for (text, expected) in [
            (r#"{"id":"ID","result":{"a":1}}"#, Ok(r#"{"a":1}"#)),
            (r#"{"jsonrpc":"2.0","id":ID,"result":{"a":NaN}}"#, Err(ErrorKind::Protocol)),
            (r#"{"jsonrpc":"2.0","id":ID.0,"result":null,"error":null}"#, Ok("{}")),
            (r#"{"jsonrpc":"2.0","id":ID,"result":"text"}"#, Err(ErrorKind::Rpc)),
            (r#"[{"id":ID,"result":"text"}]"#, Err(ErrorKind::Rpc)),
            (r#"[{"method":"notifications/other"},7,{"id":ID,"result":{"b":2}}]"#, Ok(r#"{"b":2}"#)),
            (r#"{"id":ID,"error":"no"}"#, Err(ErrorKind::Rpc)),
            (r#"{"id":null,"error":{"code":-32700,"message":"what?"}}"#, Err(ErrorKind::Rpc)),
            (&deep, Err(ErrorKind::Protocol)),
        ] {
            let params = object(json!({"name": "say", "arguments": {"text": text}}));
            let outcome = server.request(Request::new("tools/call", params)).await;
            assert_eq!(
                outcome.map(Json::from).as_ref().map(Json::text).map_err(Error::kind),
                expected,
                "{text:.80}"
            );
        }
        assert!(mock.peers().len() <= 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn under_random_faults_no_call_runs_twice_or_gets_anothers_reply() {
    for (mock, transport, _) in ways() {
        let runs = Arc::new(Mutex::new(HashMap::<u64, u32>::new()));
        let counted = runs.clone();
        mock.tool("count", move |call| {
            let n = call.arguments()["n"].as_u64().unwrap();
            *counted.lock().entry(n).or_default() += 1;
            std::future::ready(if n % 97 == 0 { call.crash(1) } else { n.to_string().into() })
        });
        let mut config = config(&mock, transport);
        (config.retry.probe_gap, config.retry.breaker_open, config.retry.max_backoff) =
            (ms(10), ms(10), ms(10));
        let server = open(config);
        let caller = |number: u64| {
            let (server, mock) = (server.clone(), mock.clone());
            tokio::spawn(async move {
                let (mut rng, mut outcomes) = (fastrand::Rng::with_seed(number), Vec::new());
                for n in number * 100..number * 100 + 60 {
                    while server.ready().await.is_err() {
                        tokio::time::sleep(ms(5)).await;
                    }
                    match rng.u8(..60) {
                        0 => server.reconnect(),
                        1 => mock.forget_sessions(),
                        _ => {}
                    }
                    let params = object(json!({"name": "count", "arguments": {"n": n}}));
                    outcomes.push((n, send(&server, Request::new("tools/call", params)).await));
                }
                outcomes
            })
        };
        let outcomes = within("the callers", futures_util::future::try_join_all((0..8).map(caller)))
            .await
            .unwrap()
            .concat();
        server.close().await;
        for (n, outcome) in &outcomes {
            let runs = runs.lock().get(n).copied().unwrap_or_default();
            match outcome {
                Ok(text) => assert_eq!((text, runs), (&n.to_string(), 1)),
                Err(error) => assert!(
                    runs <= error.may_have_run().into() && error.kind() != ErrorKind::Timeout,
                    "{n} ran {runs} times: {error}"
                ),
            }
        }
        assert!(outcomes.iter().any(|(_, outcome)| outcome.is_ok()));
    }
}

#[tokio::test]
async fn a_connection_can_be_used_from_any_task() {
    let mock = Mock::legacy();
    let server = connect(&mock, Http);
    let task = tokio::spawn(async move {
        server.ready().await?;
        server.watch_lists().await;
        server.want_logs(LogLevel::Info).await;
        let subscription = server.subscribe("note://1").await?;
        server.list(ListKind::Tools).await?;
        server.refresh(ListKind::Tools).await?;
        Ok::<_, Error>((server, subscription))
    });
    let held = task.await.unwrap().unwrap();
    std::thread::spawn(move || drop(held)).join().unwrap();
    until("the session to end", || mock.open_peers().is_empty()).await;
}
