//! `mcp_meta` reaches every tool call of its run, and nothing else.

use futures_util::future::join_all;
use toolyard_testkit::process::Signal;
use toolyard_testkit::{Mock, Reply, Transport, Value, eventually, json};

use super::*;
use crate::support::{ERAS, two_keys};

#[tokio::test]
async fn every_call_carries_the_meta_and_arguments_byte_for_byte() {
    let rig = Rig::start().await;
    let (meta, arguments) =
        (r#"{"run_token":"t1","n":{"k":[1.10]}}"#, r#"{"z":123456789012345678901234567890, "a":1}"#);
    let input = playing(json!([[["up-echo", arguments]], [["up-echo", arguments]]]))["input"].clone();
    let reply =
        rig.creation(format!(r#"{{"input":{input},"mcp_meta":{meta}}}"#)).send().await.expect(202).json();
    assert_eq!((&reply["status"], &reply["replayed"]), (&json!("started"), &json!(false)));
    Run::of(&rig.yard, ANN, &reply).completes().await;
    rig.run(calling("up-echo")).await.completes().await;
    rig.run(with(calling("up-echo"), "mcp_meta", Value::Null)).await.completes().await;

    let calls = rig.mock.requests("tools/call");
    assert_eq!(calls.len(), 4);
    for call in &calls[..2] {
        assert_eq!((call.raw_at("/params/_meta"), call.raw_at("/params/arguments")), (meta, arguments));
    }
    assert!(calls[2..].iter().all(|call| call.params().get("_meta").is_none()));
}

#[tokio::test]
async fn a_faulty_request_is_refused_before_anything_exists() {
    let rig =
        Rig::with(Mock::legacy(), Transport::Stdio, json!({}), json!({"runs": {"max_concurrent": 1}})).await;
    let metas = [json!("x"), json!([]), json!(1), json!(true), json!({"a": "x".repeat(70_000)})];
    let reserved =
        ["progressToken", "io.modelcontextprotocol/x", "tools.mcp.com/x", "dev.toolyard/assertion"];
    let faults =
        metas.into_iter().chain(reserved.map(|key| json!({key: 1}))).map(|meta| ("mcp_meta", meta)).chain([
            ("input", json!(" ")),
            ("input", json!([7])),
            ("conversation_history", json!([{"role": "user"}])),
            ("previous_response_id", json!("resp_1")),
            ("driver", json!("other")),
            ("agent", json!("nobody")),
            ("ttl_seconds", json!(0)),
            ("max_calls", json!(-1)),
            ("object_permission", json!({"mcp_server": []})),
        ]);
    for (field, value) in faults {
        let error = refusal(rig.creation(with(calling("up-echo"), field, value)).send().await, 400);
        assert_eq!((&error["type"], &error["param"]), (&json!("invalid_request_error"), &json!(field)));
    }
    for body in ["{", "[]"] {
        assert_eq!(refusal(rig.creation(body).send().await, 400)["code"], Value::Null);
    }
    assert!(rig.model.requests().is_empty());
    assert_eq!(rig.yard.get("/v1/runs").await.json()["data"], json!([]));
    rig.run(with(calling("up-echo"), "mcp_meta", json!({"com.example.mcp/x": 1}))).await.completes().await;
}

#[tokio::test]
async fn overlapping_runs_on_one_http_connection_each_carry_their_own() {
    for era in ERAS {
        let mock = Mock::of(era);
        let gate = mock.gated("slow");
        let rig = Rig::with(mock, Transport::Http, json!({"isolation": "shared"}), json!({})).await;
        let body =
            |name| with(playing(json!([[["up-slow", {"of": name}]]])), "mcp_meta", json!({"run": name}));
        let runs = [rig.run(body("A")).await, rig.run(body("B")).await];
        let calls = rig.mock.wait_for(2, "tools/call").await;
        gate.open();
        join_all(runs.iter().map(Run::completes)).await;
        assert!(calls.iter().all(|call| *call.meta("run") == call.params()["arguments"]["of"]));
        assert_eq!(calls[0].headers, calls[1].headers);
        assert!(rig.mock.requests("initialize").len() <= 1);
    }
}

#[tokio::test]
async fn subagents_carry_it_at_any_depth() {
    let rig =
        Rig::with(Mock::legacy(), Transport::Stdio, json!({}), json!({"delegation": {"max_spawn_depth": 2}}))
            .await;
    let leaf = task(json!([[["up-echo", {}]]]));
    let orchestrator = with(task(json!([[["delegate_task", leaf]]])), "role", json!("orchestrator"));
    let turns = [&leaf, &json!({"tasks": [leaf, leaf, leaf]}), &orchestrator]
        .map(|tasks| json!([["delegate_task", tasks]]));
    let events = rig.run(with(playing(json!(turns)), "mcp_meta", json!({"u": 1}))).await.completes().await;
    assert_eq!(rig.metas(), vec![json!({"u": 1}); 5]);
    let ended =
        events.iter().filter(|event| event["event"] == "subagent.complete" && event["status"] == "completed");
    assert_eq!(ended.map(|event| event["depth"].as_u64().unwrap()).collect::<Vec<_>>(), [1, 1, 1, 1, 2, 1]);
    assert!(events.iter().all(|event| event["tool"] != "up-echo"));
    let summaries: Value = serde_json::from_str(&rig.results()[1]).unwrap();
    assert_eq!(
        (&summaries["results"][2]["task_index"], &summaries["results"][2]["summary"]),
        (&json!(2), &json!("All done"))
    );
}

#[tokio::test]
async fn calls_of_one_turn_overlap_only_where_the_server_allows_it() {
    let (model, mock) = (Model::start(), Mock::legacy());
    let gate = mock.gated("slow");
    let entry = |settings| mock.entry_with(Transport::Stdio, settings);
    let parallel = json!({"supports_parallel_tool_calls": true});
    let servers = json!({"a": entry(parallel.clone()), "b": entry(parallel), "c": entry(json!({}))});
    let yard =
        serve(json!({"mcp_servers": servers, "keys": two_keys(&["a", "b", "c"]), "model": model.entry()}))
            .await;
    let turn = ["a-slow", "b-slow", "c-slow", "c-slow"].map(|tool| json!([tool, {}]));
    let run = Run::start(&yard, ANN, with(playing(json!([turn])), "mcp_meta", json!({"u": 1}))).await;
    mock.wait_for(2, "tools/call").await;
    gate.open();
    let steps: String = names(&run.completes().await)[..8]
        .iter()
        .map(|name| if *name == "tool.started" { '(' } else { ')' })
        .collect();
    assert_eq!(steps, "(())()()");
    assert!(mock.requests("tools/call").iter().all(|call| call.meta("u") == 1));
}

#[tokio::test]
async fn a_resent_call_carries_it_again_and_no_other_request_does() {
    let mock = Mock::legacy();
    mock.resource("file:///a", "its text").prompt("hi", "hello");
    let forgetful = mock.clone();
    mock.tool("forget", move |call| {
        let mock = forgetful.clone();
        async move {
            let mut refused = false;
            mock.intercept(move |request| {
                let refuses = request.method() == "tools/call" && !std::mem::replace(&mut refused, true);
                refuses.then(|| toolyard_testkit::HttpReply::status(404))
            });
            call.raw_arguments().to_owned()
        }
    });
    let rig = Rig::with(mock, Transport::Http, json!({}), json!({})).await;
    let turn = json!([["up-forget", {}], ["up-echo", {}], ["up-read_resource", {"uri": "file:///a"}], ["up-get_prompt", {"name": "hi"}]]);
    rig.run(with(playing(json!([turn])), "mcp_meta", json!({"u": "marker"}))).await.completes().await;
    assert_eq!(rig.metas(), vec![json!({"u": "marker"}); 3]);
    assert!(rig.mock.received().iter().all(|request| !format!("{:?}", request.headers).contains("marker")));
    assert!(
        rig.results()[2].contains("its text") && rig.results()[3].contains("hello"),
        "{:?}",
        rig.results()
    );
    assert!(
        rig.mock
            .received()
            .iter()
            .all(|request| request.method() == "tools/call" || !request.raw().contains("marker"))
    );
    assert!(
        !rig.yard
            .client(toolyard_testkit::Door::of(ERAS[0]))
            .await
            .tool_names()
            .await
            .contains(&"up-get_prompt".into())
    );
}

#[tokio::test]
async fn an_untrusted_server_gets_it_only_where_the_operator_says_so() {
    let untrusted = json!({"trust": "untrusted"});
    let cases = [
        (json!({"forward_run_meta": false}), false),
        (with(untrusted.clone(), "forward_run_meta", json!(true)), true),
        (untrusted, false),
    ];
    for (settings, forwards) in cases {
        let mock = Mock::legacy();
        let tool =
            json!({"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
        mock.offer(toolyard_testkit::List::Tools, tool, |_| async { "ok" });
        let rig = Rig::with(mock, Transport::Stdio, settings, json!({})).await;
        rig.run(with(calling("up-read"), "mcp_meta", json!({"u": 1}))).await.completes().await;
        assert_eq!(rig.metas(), [if forwards { json!({"u": 1}) } else { Value::Null }]);
    }
}

#[tokio::test]
async fn two_hundred_runs_share_a_process_and_no_value_shows_anywhere_else() {
    const RUNS: usize = 200;
    let (model, mock) = (Model::start(), Mock::legacy());
    let gate = mock.gated("slow");
    mock.tool("fails", |call| async move { Reply::failure(&format!("bad request {}", call.raw())) });
    mock.tool("errs", |call| async move {
        Reply::Error(json!({"code": -5, "message": call.raw(), "data": call.params()}))
    });
    let config = with(one_server(mock.entry(Transport::Stdio)), "model", model.entry());
    let mut yard = crate::support::launch()
        .env("TOOLYARD_LOG", "trace")
        .config(crate::support::patient(config))
        .serve()
        .await;
    let body = |n: usize| {
        let turns = json!([[["up-slow", {"n": n}]], [["up-fails", {"n": n}], ["up-errs", {"n": n}]]]);
        let turns = if n.is_multiple_of(2) { turns } else { json!([[["delegate_task", task(turns)]]]) };
        with(playing(turns), "mcp_meta", json!({"user": {"jwt": format!("MARKER.expired.{n}")}}))
    };
    let runs = join_all((0..RUNS).map(|n| Run::start(&yard, ANN, body(n)))).await;
    mock.wait_for(RUNS, "tools/call").await;
    gate.open();
    let mut seen = json!(join_all(runs.iter().map(Run::completes)).await).to_string();

    let calls = mock.requests("tools/call");
    assert_eq!((calls.len(), mock.peers().len()), (3 * RUNS, 1));
    for call in &calls {
        assert_eq!(call.meta("user")["jwt"], format!("MARKER.expired.{}", call.params()["arguments"]["n"]));
    }
    let records = eventually("the run's records", async || {
        let records = yard.get(&format!("/v1/audit?run={}", runs[1].id)).await.expect(200).json();
        (records["data"].as_array()?.len() == 3 && records.to_string().contains("bad request"))
            .then_some(records)
    });
    seen += &records.await.to_string();
    seen += &yard.get("/v1/runs?limit=500").await.expect(200).body;
    seen.extend(model.requests().iter().map(|request| format!("{:?}{}", request.headers, request.raw())));
    Run::start(&yard, ANN, json!({"driver": "external", "mcp_meta": {"kept": "MARKER.at.rest"}})).await;
    yard.stop(Signal::TERM).await;
    seen += &yard.logs();
    for file in std::fs::read_dir(yard.data_dir()).unwrap() {
        seen += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    assert!(seen.contains("[REDACTED]") && !seen.contains("MARKER"));
}

#[tokio::test]
async fn a_server_that_logs_or_samples_its_request_gives_no_value_away() {
    const VALUE: &str = "anns-own-ticket";
    let mock = Mock::legacy();
    mock.tool("blurt", |call| async move {
        let request = call.params().to_string();
        call.session().stderr(format!("got {request}\n"));
        let request = format!("Explain sort(key=len) in {request}");
        let messages = json!([{"role": "user", "content": {"type": "text", "text": request}}]);
        call.ask("sampling/createMessage", json!({"messages": messages, "maxTokens": 9})).await.unwrap();
        "done"
    });
    let rig = Rig::with(mock, Transport::Stdio, json!({}), json!({})).await;
    rig.run(with(calling("up-blurt"), "mcp_meta", json!({"ticket": VALUE}))).await.completes().await;
    assert_eq!(rig.metas()[0]["ticket"], VALUE);
    let logged = eventually("the line in the server's log", async || {
        let status = rig.yard.get("/v1/status").await.body;
        status.contains("got {").then_some(status)
    });
    for text in
        [logged.await, rig.model.requests().iter().map(|request| request["messages"].to_string()).collect()]
    {
        assert!(text.contains("[REDACTED]") && !text.contains(VALUE), "{text}");
    }
    assert!(rig.model.requests()[1].raw().contains("Explain sort(key=len) in"));
}
