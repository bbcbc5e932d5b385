//! Sampling, elicitation and roots, between any two eras.

use toolyard_testkit::{Client, Door, Era, List, Mock, Reply, Revision, Transport, Value, json, until};

use crate::support::*;

fn sampling() -> Value {
    json!({"messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}], "maxTokens": 9})
}

fn answer_to(method: &str) -> Value {
    match method {
        "sampling/createMessage" => {
            json!({"role": "assistant", "content": {"type": "text", "text": "Ho"}, "model": "m"})
        }
        "roots/list" => json!({"roots": [{"uri": "file:///project"}]}),
        _ => filled_in("yes"),
    }
}

/// The params of the questions of one method that `client` has been asked, in either era.
fn asked(client: &Client, method: &str) -> Vec<Value> {
    let in_results =
        |message: &Value| message["result"]["inputRequests"].as_object().cloned().unwrap_or_default();
    let all = client
        .received()
        .into_iter()
        .flat_map(|message| in_results(&message).into_values().chain([Value::clone(&message)]));
    all.filter(|question| question["method"] == method).map(|question| question["params"].clone()).collect()
}

#[tokio::test]
async fn every_kind_of_question_is_put_to_the_caller_and_answered() {
    for route in Route::all() {
        let mock = route.mock();
        let rig = route.start_with(add_asking_tool(&mock), json!({"isolation": "per_client"})).await;
        let client = rig
            .dial()
            .capabilities(every_capability())
            .answering(|method, _| answer_to(method))
            .connect()
            .await;
        for (method, params) in [
            ("sampling/createMessage", sampling()),
            ("elicitation/create", form("Go on?")),
            ("roots/list", json!({})),
        ] {
            let reply = client.call("up-ask", json!({"method": method, "params": params})).await;
            assert_eq!(reply.text(), answer_to(method).to_string());
        }
        assert_eq!(asked(&client, "sampling/createMessage"), [sampling()]);
        assert_eq!(asked(&client, "elicitation/create")[0]["requestedSchema"], form("")["requestedSchema"]);
        let rounds = if route.upstream == Era::Modern { 2 } else { 1 };
        assert_eq!(mock.requests("tools/call").len(), 3 * rounds);
    }
}

#[tokio::test]
async fn a_call_may_ask_several_times_and_so_may_prompts_and_reads() {
    async fn twice(call: toolyard_testkit::Call) -> Value {
        let first = call.ask("elicitation/create", form("first")).await.unwrap();
        let second = call.ask("elicitation/create", form("second")).await.unwrap();
        let words = [&first["content"]["word"], &second["content"]["word"]];
        json!({"content": [], "messages": [], "contents": [], "words": words})
    }
    for route in Route::all() {
        let mock = route.mock();
        mock.tool("twice", twice).offer(List::Prompts, json!({"name": "twice"}), twice);
        mock.offer(List::Resources, json!({"uri": "note://twice", "name": "twice"}), twice);
        let rig = route.start(&mock).await;
        let last_word = |_: &str, params: &Value| {
            filled_in(params["message"].as_str().unwrap().rsplit(' ').next().unwrap())
        };
        let client = rig.dial().capabilities(every_capability()).answering(last_word).connect().await;
        for (method, params) in [
            ("tools/call", json!({"name": "up-twice"})),
            ("prompts/get", json!({"name": "up-twice"})),
            ("resources/read", json!({"uri": "note://twice"})),
        ] {
            assert_eq!(
                client.request(method, params).await.result()["words"],
                json!(["first", "second"]),
                "{method}"
            );
        }
    }
}

#[tokio::test]
async fn a_form_names_the_server_that_asks_unless_it_is_offered_as_itself() {
    for era in ERAS {
        let mock = Mock::of(era);
        let bare = add_asking_tool(&mock).entry_with(Transport::Http, json!({"prefix": ""}));
        let yard =
            serve(json!({"mcp_servers": {"billing": mock.entry(Transport::Http), "bare": bare}})).await;
        for door in ERAS.map(Door::of) {
            for (path, tool, named) in [
                ("/mcp", "billing-ask", true),
                ("/servers/billing/mcp", "ask", false),
                ("/mcp", "ask", false),
            ] {
                let dial = yard.dial_at(path, door).capabilities(every_capability());
                let client = dial.answering(|_, _| filled_in("yes")).connect().await;
                client.call(tool, ask_form("Pay?")).await.text();
                let message = asked(&client, "elicitation/create")[0]["message"].as_str().unwrap().to_owned();
                assert!(
                    if named {
                        message.contains("billing") && message.ends_with("Pay?")
                    } else {
                        message == "Pay?"
                    },
                    "{message}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_url_elicitation_has_an_id_in_the_legacy_era_only() {
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let rig = route.start(add_asking_tool(&mock)).await;
        let client = rig
            .dial()
            .capabilities(every_capability())
            .answering(|_, _| json!({"action": "accept"}))
            .connect()
            .await;
        let mut params = json!({"mode": "url", "message": "Sign in", "url": "https://login.example/x"});
        if route.upstream == Era::Legacy {
            params["elicitationId"] = "e-1".into();
        }
        let reply = client.call("up-ask", json!({"method": "elicitation/create", "params": params})).await;
        assert_eq!(reply.text(), r#"{"action":"accept"}"#);
        let shown = &asked(&client, "elicitation/create")[0];
        assert_eq!((&shown["mode"], &shown["url"]), (&params["mode"], &params["url"]));
        assert_eq!(shown["elicitationId"].is_string(), route.door.era() == Era::Legacy, "{shown}");
    }
}

#[tokio::test]
async fn the_completion_of_a_url_elicitation_reaches_the_client_that_was_asked() {
    const COMPLETE: &str = "notifications/elicitation/complete";
    for transport in [Transport::Http, Transport::Stdio] {
        let mock = Mock::legacy();
        let yard = serve_one(add_asking_tool(&mock).echo("echo").entry(transport)).await;
        let dial = |key| yard.dial(Door::LEGACY).key(key).capabilities(every_capability());
        let (ann, bob) = (
            dial(ANN).answering(|_, _| json!({"action": "accept"})).connect().await,
            dial(BOB).connect().await,
        );
        ann.watch(&[]).await;
        bob.watch(&[]).await;
        let params = json!({"mode": "url", "message": "Sign in", "url": "https://login.example/x", "elicitationId": "e-1"});
        let reply = ann.call("up-ask", json!({"method": "elicitation/create", "params": params})).await;
        assert_eq!(reply.text(), r#"{"action":"accept"}"#);

        let session = mock.peers().remove(mock.requests("tools/call")[0].peer - 1);
        until("the server's stream", || session.is_listening()).await;
        session.notify(COMPLETE, json!({"elicitationId": "e-1"}));
        let notice = ann.wait_for(1, COMPLETE).await.remove(0);
        assert_eq!(notice.params()["elicitationId"], asked(&ann, "elicitation/create")[0]["elicitationId"]);

        let mut visit = params;
        visit["elicitationId"] = "e-2".into();
        mock.fixed(
            "echo",
            Reply::Error(json!({"code": -32042, "message": "Sign in", "data": {"elicitations": [visit]}})),
        );
        assert_eq!(ann.call("up-echo", json!({})).await.code(), -32042);
        session.notify(COMPLETE, json!({"elicitationId": "e-2"}));
        ann.wait_for(2, COMPLETE).await;
        bob.tool_names().await;
        assert!(bob.heard(COMPLETE).is_empty());
    }
}

#[tokio::test]
async fn an_error_that_demands_a_url_visit_becomes_a_question_for_a_modern_client() {
    let mock = Mock::legacy();
    mock.tool("files", |call| async move {
        let signed_in = call.session().recall("asked") == true;
        call.session().remember("asked", true.into());
        let visit = json!({"mode": "url", "message": "Sign in", "url": "https://login.example/x", "elicitationId": "e-1"});
        let error = json!({"code": -32042, "message": "Sign in first", "data": {"elicitations": [visit]}});
        if signed_in { "your files".into() } else { Reply::Error(error) }
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let dial =
        |door| yard.dial(door).capabilities(every_capability()).answering(|_, _| json!({"action": "accept"}));

    let refusal = dial(Door::LEGACY).connect().await.call("up-files", json!({})).await;
    assert_eq!(
        (refusal.code(), &refusal.error()["data"]["elicitations"][0]["elicitationId"]),
        (-32042, &json!("e-1"))
    );

    let modern = dial(Door::MODERN).connect().await;
    assert_eq!(modern.call("up-files", json!({})).await.text(), "your files");
    let shown = &asked(&modern, "elicitation/create")[0];
    assert_eq!((&shown["url"], shown.get("elicitationId")), (&json!("https://login.example/x"), None));
    assert!(mock.requests("tools/call").iter().all(|call| call.params().get("inputResponses").is_none()));

    let incapable = yard.dial(Door::MODERN).key(ANN).connect().await;
    reason(&incapable.call("up-files", json!({})).await);
}

#[tokio::test]
async fn a_client_is_never_asked_what_it_did_not_declare() {
    let url =
        json!({"mode": "url", "message": "Sign in", "url": "https://login.example/x", "elicitationId": "e"});
    let mut with_tools = sampling();
    with_tools["tools"] = json!([{"name": "t", "inputSchema": {"type": "object"}}]);
    for route in [Transport::Http, Transport::Stdio].into_iter().flat_map(Route::four) {
        let mock = route.mock();
        mock.tool("rude", |call| async move {
            let question = call.arguments();
            let answer =
                call.ask_regardless(question["method"].as_str().unwrap(), question["params"].clone()).await;
            answer.map_or_else(|error| Reply::failure(&error.to_string()), |_| "answered".into())
        });
        let rig = route.start(&mock).await;
        let dial = rig.dial().capabilities(json!({"elicitation": {}, "sampling": {}}));
        let client = dial.answering(|method, _| answer_to(method)).connect().await;
        for (method, params) in [
            ("elicitation/create", &url),
            ("sampling/createMessage", &with_tools),
            ("roots/list", &json!({})),
            ("no/such", &json!({})),
        ] {
            reason(&client.call("up-rude", json!({"method": method, "params": params})).await);
            assert!(asked(&client, method).is_empty(), "{method}");
        }
        assert_eq!(client.call("up-rude", ask_form("Go on?")).await.text(), "answered");
    }
}

#[tokio::test]
async fn a_capability_that_a_modern_server_misses_is_named() {
    let mock = Mock::modern();
    let yard = serve_one(add_asking_tool(&mock).entry(Transport::Http)).await;
    for (door, status) in [(Door::MODERN, 400), (Door::LEGACY, 200)] {
        let client = yard.client(door).await;
        let call = client.envelope("tools/call", json!({"name": "up-ask", "arguments": ask_form("Go on?")}));
        let reply = client.post(call).send().await.expect(status).reply();
        assert_contains(reason(&reply), "elicitation");
        if door == Door::MODERN {
            assert_eq!(
                (reply.code(), &reply.error()["data"]["requiredCapabilities"]),
                (-32021, &json!({"elicitation": {}}))
            );
        }
    }
}

#[tokio::test]
async fn a_capability_newer_than_the_clients_revision_is_withheld() {
    let mock = Mock::modern();
    mock.tool("declared", |call| async move { call.capabilities().to_string() });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    for (revision, missing) in [
        (Revision::V2025_03_26, "elicitation"),
        (Revision::V2025_06_18, "url"),
        (Revision::V2025_06_18, "tools"),
    ] {
        let client = yard.dial(Door::Http(revision)).capabilities(every_capability()).connect().await;
        let declared = client.call("up-declared", json!({})).await.text();
        assert_contains(&declared, "sampling");
        assert_lacks(&declared, missing);
    }
}

#[tokio::test]
async fn a_clients_error_goes_to_a_legacy_server_and_fails_a_modern_call() {
    for era in ERAS {
        let mock = Mock::of(era);
        let yard = serve_one(add_asking_tool(&mock).entry(Transport::Http)).await;
        let client = yard.dial(Door::LEGACY).capabilities(every_capability()).connect().await;
        let call = client.begin_call("up-ask", ask_form("Go on?"));
        let question = client.wait_for(1, "elicitation/create").await.remove(0);
        client.send(json!({"jsonrpc": "2.0", "id": question.id(), "error": {"code": -1, "message": "user said no"}})).await;
        let reply = call.reply().await;
        assert_contains(if era == Era::Legacy { reply.text() } else { reason(&reply) }, "user said no");
        assert_eq!(mock.requests("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_asks_for_ever_is_stopped() {
    let mock = Mock::modern();
    let question = json!({"q": {"method": "elicitation/create", "params": form("Again?")}});
    mock.fixed("nag", json!({"resultType": "input_required", "inputRequests": question}));
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard
        .dial(Door::LEGACY)
        .capabilities(every_capability())
        .answering(|_, _| filled_in("no"))
        .connect()
        .await;
    reason(&client.call("up-nag", json!({})).await);
    assert!(mock.requests("tools/call").iter().all(|call| call.params().get("requestState").is_none()));
}

#[tokio::test]
async fn a_result_in_the_last_round_counts() {
    let mock = Mock::modern();
    mock.tool("long", |call| async move {
        let round: u32 = call.params()["requestState"].as_str().map_or(0, |state| state.parse().unwrap());
        let question = json!({"q": {"method": "elicitation/create", "params": form("Again?")}});
        let state = (round + 1).to_string();
        let asking =
            json!({"resultType": "input_required", "inputRequests": question, "requestState": state});
        if round == 32 { "done".into() } else { Reply::Result(asking) }
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let dial = yard.dial(Door::LEGACY).capabilities(every_capability());
    let client = dial.answering(|_, _| filled_in("yes")).connect().await;
    assert_eq!(client.call("up-long", json!({})).await.text(), "done");
}

#[tokio::test]
async fn a_round_that_carries_only_state_is_retried_for_a_legacy_client() {
    let mock = Mock::modern();
    mock.tool("poll", |call| async move {
        match call.params()["requestState"].as_str() {
            None => Reply::Result(json!({"resultType": "input_required", "requestState": "half way"})),
            Some(state) => state.into(),
        }
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    assert_eq!(yard.client(Door::LEGACY).await.call("up-poll", json!({})).await.text(), "half way");
}

#[tokio::test]
async fn a_private_server_hears_of_changed_roots_and_may_ask_between_calls() {
    const CHANGED: &str = "notifications/roots/list_changed";
    let (private, shared) = (Mock::legacy(), Mock::legacy());
    let own = private.echo("echo").entry_with(Transport::Stdio, json!({"isolation": "per_client"}));
    let yard = serve(
        json!({"mcp_servers": {"private": own, "shared": shared.echo("echo").entry(Transport::Stdio)}}),
    )
    .await;
    let dial = yard.dial(Door::LEGACY).capabilities(json!({"roots": {"listChanged": true}}));
    let client = dial.answering(|method, _| answer_to(method)).connect().await;
    client.watch(&[]).await;
    client.call("private-echo", json!({})).await.text();
    client.call("shared-echo", json!({})).await.text();

    client.notify(CHANGED, json!({})).await;
    let session = private.peers().remove(private.wait_for(1, CHANGED).await[0].peer - 1);
    let roots = toolyard_testkit::within("the roots", session.ask("roots/list", json!({}))).await;
    assert_eq!(roots.result(), &answer_to("roots/list"));

    client.call("shared-echo", json!({})).await.text();
    assert!(shared.requests(CHANGED).is_empty());
    assert!(shared.peers().iter().all(|peer| peer.capabilities().get("roots").is_none()));
}
