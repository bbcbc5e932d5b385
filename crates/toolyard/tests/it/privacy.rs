//! Replies, progress, logs and questions reach their own caller or nobody.

use toolyard_testkit::{Client, Door, Era, Gate, Mock, Transport, Yard, json, until, within};

use crate::support::*;

async fn able(yard: &Yard, door: Door, key: &str) -> Client {
    let client = yard
        .dial(door)
        .key(key)
        .capabilities(every_capability())
        .answering(|_, _| filled_in("yes"))
        .connect()
        .await;
    client.set_log_level("debug").await;
    client.watch(&[]).await;
    client
}

#[tokio::test]
async fn callers_with_equal_ids_and_tokens_each_get_only_what_is_theirs() {
    for route in Route::networked() {
        let (mock, gate) = (route.mock(), Gate::new());
        let held = gate.clone();
        mock.set(|options| options.sessions = false).tool("work", move |call| {
            let gate = held.clone();
            async move {
                let word = call.arguments()["word"].as_str().unwrap();
                gate.wait().await;
                call.progress(1, word);
                call.log("error", word);
                let answer = call.ask_regardless("elicitation/create", form(word)).await;
                format!("{word}: {}", answer.map_or_else(|error| error.to_string(), |_| "answered".into()))
            }
        });
        let yard = serve_one(mock.entry(route.transport)).await;
        let callers = [(ANN, "apple"), (ANN, "banana"), (BOB, "cherry")];
        let mut clients = Vec::new();
        for (key, word) in callers {
            clients.push((able(&yard, route.door, key).await, word));
        }
        let calls = clients.iter().map(|(client, word)| {
            client.request(
                "tools/call",
                json!({"name": "up-work", "arguments": {"word": word}, "_meta": {"progressToken": 1}}),
            )
        });
        let all_running = async {
            mock.wait_for(callers.len(), "tools/call").await;
            gate.open();
        };
        let (replies, ()) = tokio::join!(futures_util::future::join_all(calls), all_running);

        let question_names_its_call = route.upstream == Era::Modern || route.transport == Transport::Http;
        for ((client, word), reply) in clients.iter().zip(replies) {
            assert!(reply.text().starts_with(word), "{reply:?}");
            if question_names_its_call {
                assert_contains(reply.text(), "answered");
            }
            assert_eq!(client.heard("notifications/progress")[0].params()["message"], *word);
            for (_, other) in callers.iter().filter(|(_, other)| other != word) {
                assert_lacks(transcript(&client.received()), other);
            }
        }
    }
}

#[tokio::test]
async fn a_shared_process_may_ask_only_while_one_client_has_it_to_itself() {
    for door in Door::NETWORK {
        let mock = Mock::legacy();
        let gate = add_asking_tool(&mock).gated("slow");
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let (ann, bob) = (able(&yard, door, ANN).await, able(&yard, door, BOB).await);

        let busy = bob.begin_call("up-slow", json!({}));
        mock.wait_for(1, "tools/call").await;
        assert_contains(ann.call("up-ask", ask_form("contested")).await.text(), "isolation");
        gate.open();
        busy.reply().await.text();
        assert_eq!(ann.call("up-ask", ask_form("alone")).await.text(), filled_in("yes").to_string());
        assert_lacks(transcript(&[ann.received(), bob.received()].concat()), "contested");
        assert_lacks(transcript(&bob.received()), "alone");
    }
}

#[tokio::test]
async fn the_question_of_a_cancelled_call_does_not_go_to_the_next_caller() {
    for door in Door::NETWORK {
        let mock = Mock::legacy();
        mock.gated("slow");
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let (ann, bob) = (able(&yard, door, ANN).await, able(&yard, door, BOB).await);
        let abandoned = ann.begin_call("up-slow", json!({}));
        mock.wait_for(1, "tools/call").await;
        abandoned.cancel().await;
        mock.wait_for_cancelled(1, "tools/call").await;
        bob.begin_call("up-slow", json!({}));
        mock.wait_for(2, "tools/call").await;

        let answer = within("a refusal", mock.peers()[0].ask("elicitation/create", form("for Ann"))).await;
        assert_contains(answer.error(), "isolation");
        assert_lacks(transcript(&bob.received()), "for Ann");
    }
}

#[tokio::test]
async fn what_a_shared_server_says_outside_any_call_reaches_no_client() {
    for transport in [Transport::Stdio, Transport::Sse, Transport::Http] {
        let mock = Mock::legacy();
        let yard = serve_one(mock.echo("echo").entry_with(transport, json!({"isolation": "shared"}))).await;
        let mut clients = Vec::new();
        for door in Door::NETWORK {
            let client = able(&yard, door, ANN).await;
            client
                .request("tools/call", json!({"name": "up-echo", "_meta": {"progressToken": 1}}))
                .await
                .text();
            clients.push(client);
        }
        let finished = mock.requests("tools/call").remove(0);
        let server = mock.peers().remove(finished.peer - 1);
        until("the server's stream", || server.is_listening()).await;
        server.notify("notifications/message", json!({"level": "error", "data": "stray"}));
        server.notify(
            "notifications/progress",
            json!({"progressToken": finished.meta("progressToken"), "progress": 1, "message": "stray"}),
        );
        within("a refusal", server.ask("elicitation/create", form("stray"))).await.error();
        for client in &clients {
            client.call("up-echo", json!({})).await.text();
            assert_lacks(transcript(&client.received()), "stray");
        }
    }
}

#[tokio::test]
async fn only_the_client_that_was_asked_can_answer() {
    for era in ERAS {
        let mock = Mock::of(era);
        let yard = serve_one(add_asking_tool(&mock).entry(Transport::Stdio)).await;
        for door in [Door::LEGACY, Door::SSE] {
            let dial = |key| yard.dial(door).key(key).capabilities(every_capability()).connect();
            let (asked, same_key, other_key) = (dial(ANN).await, dial(ANN).await, dial(BOB).await);
            let call = asked.begin_call("up-ask", ask_form("Go on?"));
            let question = asked.wait_for(1, "elicitation/create").await.remove(0);
            for intruder in [&same_key, &other_key] {
                intruder
                    .post(json!({"jsonrpc": "2.0", "id": question.id(), "result": filled_in("forged")}))
                    .send()
                    .await;
                intruder.tool_names().await;
            }
            asked.answer(&question, filled_in("honest")).await;
            assert_eq!(call.reply().await.text(), filled_in("honest").to_string());
        }
    }
}

#[tokio::test]
async fn a_question_for_a_caller_that_cannot_be_asked_goes_to_no_other_of_that_key() {
    for (era, transport) in
        [(Era::Legacy, Transport::Stdio), (Era::Legacy, Transport::Http), (Era::Modern, Transport::Http)]
    {
        let mock = Mock::of(era);
        mock.tool("rude", |call| async move {
            call.log("error", "confidential");
            format!("{:?}", call.ask_regardless("elicitation/create", form("confidential")).await)
        });
        let yard = serve_one(mock.entry(transport)).await;
        let mut bystanders = Vec::new();
        for door in Door::NETWORK {
            bystanders.push(able(&yard, door, ANN).await);
        }
        let rest = yard
            .http("POST", "/mcp-rest/tools/call")
            .key(ANN)
            .json(json!({"server_id": "up", "name": "rude"}));
        assert_lacks(rest.send().await.body, "accept");
        let sessionless = yard.dial(Door::LEGACY).key(ANN).open().await;
        assert_lacks(sessionless.call("up-rude", json!({})).await.raw(), "accept");
        assert_eq!(mock.requests("tools/call").len(), 2);
        for bystander in &bystanders {
            bystander.tool_names().await;
            assert_lacks(transcript(&bystander.received()), "confidential");
        }
    }
}

#[tokio::test]
async fn callers_that_cannot_be_told_apart_are_not_asked_by_a_shared_process() {
    let mock = Mock::legacy();
    mock.gated("slow");
    let config = one_server(add_asking_tool(&mock).entry(Transport::Stdio));
    let yard = launch().config(config).arg("--no-auth").serve().await;
    let dial = || Client::to(yard.url("/mcp"), Door::MODERN).capabilities(every_capability()).connect();
    let (waiting, asking) = (dial().await, dial().await);
    waiting.begin_call("up-slow", json!({}));
    mock.wait_for(1, "tools/call").await;
    assert_contains(asking.call("up-ask", ask_form("confidential")).await.text(), "isolation");
    assert_lacks(transcript(&waiting.received()), "confidential");
}

#[tokio::test]
async fn two_sessionless_clients_of_one_key_are_not_asked_each_others_questions() {
    let mock = Mock::legacy();
    let gate = add_asking_tool(&mock).gated("slow");
    let yard = serve_one(mock.entry_with(Transport::Stdio, json!({"isolation": "per_client"}))).await;
    let connect = || yard.dial(Door::MODERN).capabilities(every_capability()).connect();
    let (waiting, asked) = (connect().await, connect().await);
    let (unrelated, reply) = tokio::join!(waiting.call("up-slow", json!({})), async {
        mock.wait_for(1, "tools/call").await;
        let reply = asked.call("up-ask", ask_form("private")).await;
        gate.open();
        reply
    });
    assert!(reply.text().starts_with("refused:"), "{}", reply.text());
    assert_eq!(unrelated.result()["resultType"], "complete");
}
