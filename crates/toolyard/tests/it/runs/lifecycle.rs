//! Events, limits, idempotency, stopping, restarts, and whose a run is.

use toolyard_testkit::process::Signal;
use toolyard_testkit::until;

use super::*;
use crate::support::{BOB, launch};

#[tokio::test]
async fn a_late_reader_gets_every_event_and_can_resume_after_a_restart() {
    let mut rig = Rig::start().await;
    let reply = rig.creation(calling("up-echo")).send().await.json();
    let run = Run::of(&rig.yard, ANN, &reply);
    let object = run.reaches("completed").await;
    let events = run.events().await;
    assert_eq!(
        names(&events),
        ["tool.started", "tool.completed", "message.delta", "message.delta", "run.completed"]
    );
    let usage = json!({"input_tokens": 20, "output_tokens": 10, "total_tokens": 30});
    for told in [&object, &events[4]] {
        assert_eq!(
            (&told["output"], &told["usage"], &told["run_id"]),
            (&json!("All done"), &usage, &json!(run.id))
        );
    }
    assert_eq!((&object["object"], &object["session_id"]), (&json!("hermes.run"), &json!(run.id)));
    assert_eq!(run.post("/stop", json!({})).await.expect(200).json(), object);
    rig.yard.restart().await;
    let rest =
        Run::of(&rig.yard, ANN, &reply).http("GET", "/events").header("last-event-id", "4").send().await.body;
    assert!(rest.starts_with("id: 5\ndata: {") && rest.ends_with("}\n\n: stream closed\n\n"), "{rest}");
}

#[tokio::test]
async fn readers_of_a_long_live_run_miss_nothing() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let rig = Rig::with(mock, Transport::Stdio, json!({}), json!({})).await;
    let run = rig.run(playing(json!([vec![json!(["up-echo", {}]); 60], [["up-slow", {}]]]))).await;
    let (early, late) = tokio::join!(run.completes(), async {
        rig.mock.wait_for(61, "tools/call").await;
        let mut stream = run.http("GET", "/events").open().await;
        let mut events = Vec::new();
        while let Some(event) = next_event(&mut stream).await {
            events.push(event);
            (events.len() == 121).then(|| gate.open());
        }
        events
    });
    assert_eq!((early.len(), &early), (125, &late));
}

#[tokio::test]
async fn a_run_is_its_keys_and_its_tenants() {
    let (model, other) = (Model::start(), "sk-other-0123456789abcdef");
    let tenants = json!({"b": {"keys": {"k": {"key": other}}, "model": model.entry()}});
    let rig = Rig::with(Mock::legacy(), Transport::Stdio, json!({}), json!({"tenants": tenants})).await;
    let (older, run) = (rig.run(json!({"input": "hi"})).await, rig.run(playing(json!(["hang"]))).await);
    for key in [BOB, other] {
        for (verb, rest) in
            [("GET", ""), ("GET", "/events"), ("POST", "/approval"), ("POST", "/steer"), ("POST", "/stop")]
        {
            assert_eq!(refusal(run.http(verb, rest).key(key).send().await, 404)["code"], "run_not_found");
        }
        assert_eq!(rig.yard.http("GET", "/v1/runs").key(key).send().await.json()["data"], json!([]));
    }
    rig.yard.post("/p/nope/v1/runs", calling("up-echo")).await.expect(404);
    let misplaced = rig.yard.http("POST", "/p/b/v1/runs").key(ANN).json(calling("up-echo")).send().await;
    assert_eq!(refusal(misplaced, 401)["code"], "invalid_api_key");
    Run::start(&rig.yard, other, calling("up-echo")).await.completes().await;
    assert!(rig.metas().is_empty() && !model.requests()[0].raw().contains(r#""name":"up-echo""#));

    let page = async |query: String| {
        rig.yard.http("GET", &format!("/v1/runs?limit=1{query}")).key(ANN).send().await.json()
    };
    let (first, second) = (page(String::new()).await, page(format!("&after={}", run.id)).await);
    assert_eq!((&first["data"][0]["run_id"], &first["has_more"]), (&json!(run.id), &json!(true)));
    assert_eq!((&second["data"][0]["run_id"], &second["has_more"]), (&json!(older.id), &json!(false)));
}

#[tokio::test]
async fn a_stop_ends_a_model_request_a_call_or_a_delegation() {
    let mock = Mock::legacy();
    let _gate = mock.gated("slow");
    let rig = Rig::with(mock, Transport::Stdio, json!({}), json!({})).await;
    let turns = json!([[["up-slow", {}], ["up-echo", {}]]]);
    for (calls, turns) in
        [(0, json!(["hang"])), (1, turns.clone()), (2, json!([[["delegate_task", task(turns)]]]))]
    {
        let run = rig.run(playing(turns)).await;
        until("the run to wait", || rig.metas().len() == calls && !rig.model.requests().is_empty()).await;
        assert_eq!(run.post("/stop", json!({})).await.expect(200).json()["status"], "stopping");
        assert_eq!(names(&run.events().await).pop(), Some("run.cancelled"));
        run.reaches("cancelled").await;
        assert_eq!(
            refusal(run.post("/steer", json!({"input": "x"})).await, 409)["code"],
            "run_not_accepting_steer"
        );
        rig.mock.wait_for_cancelled(calls, "tools/call").await;
    }
    assert_eq!(rig.metas().len(), 2);
}

#[tokio::test]
async fn steering_reaches_the_next_turn() {
    let mock = Mock::legacy();
    let gate = mock.gated("slow");
    let rig = Rig::with(mock, Transport::Stdio, json!({}), json!({})).await;
    let run = rig.run(calling("up-slow")).await;
    rig.mock.wait_for(1, "tools/call").await;
    assert_eq!(refusal(run.post("/steer", json!({})).await, 400)["code"], "invalid_steer_input");
    assert_eq!(run.post("/steer", json!({"text": "be brief"})).await.expect(200).json()["accepted"], true);
    gate.open();
    assert!(names(&run.completes().await).contains(&"run.steered"));
    assert_eq!(rig.model.requests()[1]["messages"][3], json!({"role": "user", "content": "be brief"}));
}

#[tokio::test]
async fn one_idempotency_key_gives_one_run_at_the_limit_and_after_a_kill() {
    let theirs = Model::start();
    let top = json!({"gateway": {"api_server": {"max_concurrent_runs": 1}}, "tenants": {"b": {"model": theirs.entry()}}, "quotas": {"external_runs": 0}});
    let mut rig = Rig::with(Mock::legacy(), Transport::Stdio, json!({}), top).await;
    let body = with(playing(json!(["hang"])), "mcp_meta", json!({"a": 1, "b": 2}));
    let send =
        async |rig: &Rig, body: &Value| rig.creation(body).header("idempotency-key", "k1").send().await;
    let (one, two) = tokio::join!(send(&rig, &body), send(&rig, &body));
    assert!(one.header("idempotency-replayed") != two.header("idempotency-replayed"));
    let (one, two) = (one.expect(202).json(), two.expect(202).json());
    assert_eq!(one["run_id"], two["run_id"]);

    let full = rig.creation(&body).send().await;
    assert_eq!(full.header("retry-after"), Some("1"));
    assert_eq!(refusal(full, 429)["type"], "rate_limit_error");
    rig.creation(json!({"driver": "external"})).send().await.expect(429);
    send(&rig, &with(body.clone(), "mcp_meta", json!({"b": 2, "a": 1}))).await.expect(202);
    let changed = send(&rig, &with(body.clone(), "mcp_meta", json!({"a": 2}))).await;
    assert_eq!(refusal(changed, 409)["code"], "idempotency_key_conflict");
    let spaced = rig.creation(&body).header("idempotency-key", "a b").send().await;
    assert_eq!(refusal(spaced, 400)["code"], "invalid_idempotency_key");
    // Another key's is no replay, so it meets the limit.
    rig.creation(&body).key(BOB).header("idempotency-key", "k1").send().await.expect(429);

    let elsewhere = rig.yard.http("POST", "/p/b/v1/runs").json(&body).header("idempotency-key", "k1");
    let elsewhere = elsewhere.send().await.expect(202).json();
    assert!(elsewhere["run_id"] != one["run_id"] && elsewhere["replayed"] == false);

    until("the model's request", || !rig.model.requests().is_empty()).await;
    rig.yard.stop(Signal::KILL).await;
    rig.yard.start().await;
    let replay = send(&rig, &body).await.expect(202).json();
    assert_eq!(replay, json!({"run_id": one["run_id"], "status": "interrupted", "replayed": true}));
    assert_eq!(names(&Run::of(&rig.yard, ANN, &replay).events().await), ["run.interrupted"]);
    assert_eq!(rig.model.requests().len(), 1);
}

#[tokio::test]
async fn a_gateway_that_stops_interrupts_its_agents_and_lets_their_readers_go() {
    let mut rig = Rig::start().await;
    let mut agents = rig.run(playing(json!(["hang"]))).await.http("GET", "/events").open().await;
    let externals = rig.run(json!({"driver": "external"})).await.http("GET", "/events").open().await;
    assert!(rig.yard.stop(Signal::TERM).await.success());
    assert_eq!(next_event(&mut agents).await.unwrap()["event"], "run.interrupted");
    assert!(!externals.finish().await.body.contains("stream closed"));
    assert!(!rig.yard.logs().contains("cut off"));
}

#[tokio::test]
async fn without_a_model_only_external_runs_start() {
    let yard = launch().serve().await;
    assert_eq!(
        refusal(yard.post("/v1/runs", json!({"input": "hi"})).await, 400)["code"],
        "model_not_configured"
    );
    yard.post("/v1/runs", json!({"driver": "external"})).await.expect(201);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn runs_are_kept_in_postgres_too() {
    let (model, database) = (Model::start(), crate::postgres::Database::create().await);
    let mut yard = launch().config(json!({"model": model.entry()})).database_url(&database.url).serve().await;
    let (key, body) = (yard.master_key(), json!({"input": "hi", "session_id": "s"}));
    let create = async |yard: &Yard| {
        yard.http("POST", "/v1/runs").json(&body).header("idempotency-key", "k").send().await.json()
    };
    let events = Run::of(&yard, &key, &create(&yard).await).completes().await;
    let external = yard.post("/v1/runs", json!({"driver": "external"})).await.json();
    yard.restart().await;
    assert_eq!(Run::of(&yard, &key, &create(&yard).await).events().await, events);
    Run::start(&yard, external["token"].as_str().unwrap(), json!({"driver": "external"})).await;
    let older = yard.get(&format!("/v1/runs?after={}", external["run_id"].as_str().unwrap())).await.json();
    assert_eq!(older["data"][0]["run_id"], events[0]["run_id"]);
    Run::start(&yard, &key, body).await.completes().await;
    assert_eq!(model.requests()[1]["messages"].as_array().unwrap().len(), 3);
}
