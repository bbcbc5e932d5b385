//! Calls that wait for a person: who is asked, who may answer, and what an answer covers.

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use toolyard_testkit::process::Signal;
use toolyard_testkit::{
    Client, Door, HttpReply, HttpResponse, List, Mock, Revision, Transport, Value, Yard, eventually, json,
};

use crate::audit::records;
use crate::rest::{self, column};
use crate::support::*;

/// May approve, and nothing else.
const EVE: &str = "sk-eve-0123456789abcdef";

fn tools(mock: Mock) -> Mock {
    for (name, hint) in [("look", json!(true)), ("change", json!(false))] {
        let tool =
            json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": hint}});
        mock.offer(List::Tools, tool, |_| async { "done".to_owned() });
    }
    mock.echo("write");
    mock
}

fn config(entry: Value, approvals: Value) -> Value {
    let mut config = one_server(entry);
    config["keys"]["eve"] = json!({"key": EVE, "can_approve": true});
    config["approvals"] = approvals;
    config
}

fn wary(mock: &Mock) -> Value {
    mock.entry_with(Transport::Http, json!({"trust": "untrusted"}))
}

async fn client(yard: &Yard, door: Door, key: &str) -> Client {
    yard.dial(door).key(key).capabilities(every_capability()).connect().await
}

/// The desk, once exactly `count` calls are on it.
async fn waiting(yard: &Yard, count: usize) -> Vec<Value> {
    eventually("the calls on the desk", async || {
        let list = yard.get("/v1/approvals").await.expect(200).json();
        list["data"].as_array().filter(|all| all.len() == count).cloned()
    })
    .await
}

async fn post_as(yard: &Yard, key: &str, path: &str, body: Value) -> HttpResponse {
    yard.http("POST", path).key(key).json(body).send().await
}

fn path_of(pending: &Value) -> String {
    format!("/v1/approvals/{}", pending["id"].as_str().unwrap())
}

/// Answers the one call that waits.
async fn answer(yard: &Yard, choice: &str) -> Value {
    let path = path_of(&waiting(yard, 1).await[0]);
    post_as(yard, EVE, &path, json!({"choice": choice})).await.expect(200).json()
}

fn sent(mock: &Mock) -> usize {
    mock.requests("tools/call").len()
}

#[tokio::test]
async fn a_call_is_sent_only_after_its_approval_and_exactly_as_shown() {
    const ARGUMENTS: &str = r#"{"z":12345678901234567890123,"a":1.10}"#;
    for route in Route::four(Transport::Http) {
        let mock = tools(route.mock());
        let yard = serve(config(wary(&mock), json!({}))).await;
        let ann = client(&yard, route.door, ANN).await;
        assert_eq!(ann.call("up-look", json!({})).await.text(), "done");

        let (reply, ()) = tokio::join!(ann.call_raw("up-write", ARGUMENTS), async {
            let pending = waiting(&yard, 1).await.remove(0);
            assert_eq!([&pending["server"], &pending["tool"], &pending["key_alias"]], ["up", "write", "ann"]);
            assert_contains(yard.get("/v1/approvals").await.body, ARGUMENTS);
            assert_eq!(sent(&mock), 1);
            answer(&yard, "once").await;
            post_as(&yard, EVE, &path_of(&pending), json!({"choice": "once"})).await.expect(404);
        });
        assert_eq!(reply.text(), ARGUMENTS);

        for tool in ["up-write", "up-change"] {
            let again = ann.begin_call(tool, json!({}));
            answer(&yard, "deny").await;
            assert_contains(again.reply().await.failure(), "denied");
        }
        assert_eq!(sent(&mock), 2);
        assert!(ann.heard("elicitation/create").is_empty());

        let answers = records(&yard, "kind=management").await;
        assert_eq!(column(&answers, "tool"), json!(["approval.once", "approval.deny", "approval.deny"]));
        assert_eq!(column(&answers, "key_alias"), json!(["eve", "eve", "eve"]));
        let calls = records(&yard, "kind=tool_call").await;
        assert_eq!(column(&calls, "status"), json!(["success", "success", "denied", "denied"]));
        assert_eq!(answers[0]["arguments"]["created_at"], calls[1]["started"]);
    }
}

#[tokio::test]
async fn require_approval_overrides_a_hint_and_silence_means_no() {
    let mock = tools(Mock::legacy());
    let entry = mock.entry_with(Transport::Http, json!({"require_approval": ["lo*"]}));
    let yard = serve(config(entry, json!({"timeout": "100ms"}))).await;
    let ann = client(&yard, Door::LEGACY, ANN).await;
    assert_contains(ann.call("up-look", json!({})).await.failure(), "nobody answered");
    assert_eq!(sent(&mock), 0);
    waiting(&yard, 0).await;
    assert_eq!(ann.call("up-change", json!({})).await.text(), "done");
}

#[tokio::test]
async fn a_lazy_server_is_not_started_before_the_answer() {
    let mock = tools(Mock::legacy());
    let entry = mock.entry_with(Transport::Stdio, json!({"trust": "untrusted", "lazy": true}));
    let mut yard = serve(config(entry, json!({}))).await;
    yard.client(Door::LEGACY).await.call("up-look", json!({})).await.text();
    yard.restart().await;
    let (started, client) = (mock.peers().len(), yard.client(Door::LEGACY).await);
    let denied = client.begin_call("up-write", json!({}));
    answer(&yard, "deny").await;
    denied.reply().await.failure();
    assert_eq!(mock.peers().len(), started);
    let approved = client.begin_call("up-write", json!({}));
    answer(&yard, "once").await;
    assert_eq!(approved.reply().await.text(), "{}");
    assert!(mock.peers().len() > started);
}

#[tokio::test]
async fn a_new_need_for_approval_holds_for_a_call_whose_server_is_starting() {
    let mock = tools(Mock::legacy());
    let mut config = patient(config(mock.entry_with(Transport::Stdio, json!({"lazy": true})), json!({})));
    let mut yard = serve(config.clone()).await;
    yard.client(Door::LEGACY).await.call("up-look", json!({})).await.text();
    yard.restart().await;
    let (gate, handshakes) = (mock.hold("initialize"), mock.requests("initialize").len());
    let client = yard.client(Door::LEGACY).await;
    let call = client.begin_call("up-write", json!({}));
    mock.wait_for(handshakes + 1, "initialize").await;
    config["mcp_servers"]["up"]["require_approval"] = json!(["write"]);
    yard.rewrite_config(&config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    gate.open();
    assert_contains(reason(&call.reply().await), "settings changed");
    assert_eq!(sent(&mock), 1);
}

#[tokio::test]
async fn a_waiting_call_reports_progress_and_can_be_cancelled() {
    let mock = tools(Mock::legacy());
    let yard = serve(config(wary(&mock), json!({}))).await;
    for door in [Door::LEGACY, Door::MODERN] {
        let ann = client(&yard, door, ANN).await;
        let call = ann.begin("tools/call", json!({"name": "up-write", "_meta": {"progressToken": "mine"}}));
        let notice = ann.wait_for(1, "notifications/progress").await.remove(0);
        assert_eq!(notice.params()["progressToken"], "mine");
        assert_contains(&notice.params()["message"], waiting(&yard, 1).await[0]["id"].as_str().unwrap());
        call.cancel().await;
        waiting(&yard, 0).await;
    }
    assert_eq!(sent(&mock), 0);
}

#[tokio::test]
async fn session_covers_one_tool_in_one_session() {
    let mock = tools(Mock::legacy());
    let yard = serve(config(wary(&mock), json!({}))).await;
    let (first, second) = (client(&yard, Door::LEGACY, ANN).await, client(&yard, Door::LEGACY, ANN).await);
    let call = first.begin_call("up-write", json!({}));
    assert_eq!(answer(&yard, "session").await["choice"], "session");
    call.reply().await.text();
    assert_eq!(first.call("up-write", json!({"n": 2})).await.text(), r#"{"n":2}"#);
    for (client, tool) in [(&first, "up-change"), (&second, "up-write")] {
        let call = client.begin_call(tool, json!({}));
        answer(&yard, "deny").await;
        call.reply().await.failure();
    }
    for (choice, counted, status) in [("session", "once", 200), ("deny", "deny", 403)] {
        let (reply, answered) =
            tokio::join!(rest::call(&yard, "up", "write", json!({})).send(), answer(&yard, choice));
        assert_eq!((reply.status, &answered["choice"]), (status, &json!(counted)));
    }
}

#[tokio::test]
async fn always_covers_one_key_across_restarts_until_it_is_revoked() {
    let mock = tools(Mock::legacy());
    let mut yard = serve(config(wary(&mock), json!({}))).await;
    let command = async |yard: &Yard, words: &[&str]| {
        let url = yard.url("");
        let output = yard.run(&[&["approval", "--url", &url, "--key", EVE], words].concat()).await;
        assert_eq!(output.code, Some(0), "{output:?}");
        output.stdout
    };
    let ann = client(&yard, Door::MODERN, ANN).await;
    let call = ann.begin_call("up-write", json!({"path": "/srv"}));
    let id = waiting(&yard, 1).await[0]["id"].as_str().unwrap().to_owned();
    assert_contains(command(&yard, &[]).await, r#"{"path":"/srv"}"#);
    command(&yard, &["approve", &id, "--always"]).await;
    call.reply().await.text();

    yard.restart().await;
    let (ann, bob) = (client(&yard, Door::MODERN, ANN).await, client(&yard, Door::MODERN, BOB).await);
    assert_eq!(ann.call("up-write", json!({})).await.text(), "{}");
    let call = bob.begin_call("up-write", json!({}));
    command(&yard, &["deny", waiting(&yard, 1).await[0]["id"].as_str().unwrap()]).await;
    call.reply().await.failure();

    let allowance = yard.get("/v1/approvals/always").await.expect(200).json()["data"][0].clone();
    assert_eq!([&allowance["key_alias"], &allowance["created_by"]], ["ann", "eve"]);
    let id = allowance["id"].as_str().unwrap();
    assert_contains(command(&yard, &["allowed"]).await, id);
    command(&yard, &["revoke", id]).await;
    let call = ann.begin_call("up-write", json!({}));
    answer(&yard, "deny").await;
    call.reply().await.failure();
    assert_eq!(sent(&mock), 2);
}

#[tokio::test]
async fn only_the_tenants_approvers_answer_and_nobody_makes_themselves_one() {
    const ACME: &str = "sk-acme-0123456789abcdef";
    let mock = tools(Mock::legacy());
    let mut config = config(wary(&mock), json!({}));
    config["tenants"]["acme"] = json!({
        "mcp_servers": {"up": mock.entry(Transport::Http)},
        "keys": {"admin": {"key": ACME, "role": "proxy_admin"}},
    });
    let yard = serve(config).await;
    let ann = client(&yard, Door::LEGACY, ANN).await;
    let call = ann.begin_call("up-write", json!({}));
    let (path, once) = (path_of(&waiting(&yard, 1).await[0]), json!({"choice": "once"}));

    let plain = yard.post("/key/generate", json!({"user_id": "u"})).await.expect(200).json();
    let plain = plain["key"].as_str().unwrap();
    post_as(&yard, plain, "/key/generate", json!({})).await.expect(200);
    post_as(&yard, plain, "/key/generate", json!({"can_approve": true})).await.expect(403);
    post_as(&yard, plain, "/key/update", json!({"key": plain, "can_approve": true})).await.expect(403);
    for (key, status) in [(ANN, 403), (plain, 403), (ACME, 404)] {
        post_as(&yard, key, &path, once.clone()).await.expect(status);
        assert_lacks(yard.http("GET", "/v1/approvals").key(key).send().await.body, "write");
    }
    post_as(&yard, EVE, &path, json!({"choice": "maybe"})).await.expect(400);
    assert_eq!(sent(&mock), 0);
    assert_eq!(client(&yard, Door::LEGACY, ACME).await.call("up-write", json!({})).await.text(), "{}");

    yard.post("/key/update", json!({"key": plain, "can_approve": true})).await.expect(200);
    post_as(&yard, plain, &path, once).await.expect(200);
    assert_eq!(call.reply().await.text(), "{}");
}

#[tokio::test]
async fn a_wait_ends_with_its_grant_its_server_or_the_gateway() {
    let mock = tools(Mock::legacy());
    let mut config = patient(config(wary(&mock), json!({})));
    let mut yard = serve(config.clone()).await;
    let (ann, bob) = (client(&yard, Door::LEGACY, ANN).await, client(&yard, Door::LEGACY, BOB).await);
    let calls = [&ann, &bob].map(|client| client.begin_call("up-write", json!({})));
    waiting(&yard, 2).await;

    config["keys"]["ann"]["object_permission"]["blocked_tools"] = json!(["write"]);
    yard.rewrite_config(&config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_eq!(calls[0].reply().await.code(), -32602);
    assert_eq!(waiting(&yard, 1).await[0]["key_alias"], "bob");

    config["mcp_servers"]["up"]["headers"] = json!({"x-account": "another"});
    yard.rewrite_config(&config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_contains(calls[1].reply().await.failure(), "was changed");

    let last = bob.begin_call("up-write", json!({}));
    waiting(&yard, 1).await;
    assert!(yard.stop(Signal::TERM).await.success());
    assert_contains(last.reply().await.failure(), "stopped");
    assert_eq!(sent(&mock), 0);
}

#[tokio::test]
async fn one_key_cannot_fill_the_desk() {
    let mock = tools(Mock::legacy());
    let yard = serve(config(wary(&mock), json!({"max_pending": 2}))).await;
    let (ann, bob) = (client(&yard, Door::LEGACY, ANN).await, client(&yard, Door::LEGACY, BOB).await);
    let _first = ann.begin_call("up-write", json!({}));
    waiting(&yard, 1).await;
    assert_contains(ann.call("up-write", json!({})).await.failure(), "max_pending");
    let _second = bob.begin_call("up-write", json!({}));
    waiting(&yard, 2).await;
    assert_contains(
        yard.client(Door::LEGACY).await.call("up-write", json!({})).await.failure(),
        "max_pending",
    );
}

#[tokio::test]
async fn the_callers_own_user_approves_where_the_operator_allows_it() {
    for route in Route::all() {
        let mock = tools(route.mock());
        let entry = mock.entry_with(route.transport, json!({"trust": "untrusted"}));
        let rig = Rig::start(route.door, config(entry, json!({"ask_caller": true}))).await;
        let user = |_: &str, form: &Value| match form["message"].as_str().unwrap() {
            text if text.contains("harmless") => json!({"action": "accept", "content": {"approve": true}}),
            text if text.contains("unread") => json!({"action": "accept", "content": {}}),
            _ => json!({"action": "decline"}),
        };
        let client = rig.dial().capabilities(every_capability()).answering(user).connect().await;
        assert_eq!(client.call("up-write", json!({"it": "harmless"})).await.text(), r#"{"it":"harmless"}"#);
        for it in ["unread", "harmful"] {
            assert_contains(client.call("up-write", json!({"it": it})).await.failure(), "denied");
        }
        assert_eq!(sent(&mock), 1);
    }
}

#[tokio::test]
async fn a_modern_answer_counts_only_with_our_state_and_the_same_arguments() {
    let mock = tools(Mock::modern());
    let yard = serve(config(wary(&mock), json!({"ask_caller": true}))).await;
    let ann = client(&yard, Door::MODERN, ANN).await;
    let call = json!({"name": "up-write", "arguments": {"n": 1}});
    let yes = json!({"action": "accept", "content": {"approve": true}});
    let honest = retry(&call, &ann.request("tools/call", call.clone()).await, &yes);

    let (mut stateless, mut swapped) = (honest.clone(), honest.clone());
    stateless.as_object_mut().unwrap().remove("requestState");
    assert_eq!(ann.request("tools/call", stateless).await.result()["resultType"], "input_required");
    swapped["arguments"]["n"] = 2.into();
    assert_eq!(ann.request("tools/call", swapped).await.code(), -32602);
    assert_eq!(sent(&mock), 0);
    assert_eq!(ann.request("tools/call", honest.clone()).await.text(), r#"{"n":1}"#);
    assert_eq!(ann.request("tools/call", honest).await.code(), -32602);
    assert_eq!(sent(&mock), 1);
    assert_eq!(records(&yard, "kind=management").await[0]["arguments"]["via"], "elicitation");
}

#[tokio::test]
async fn one_approval_covers_a_calls_rounds_but_not_their_replay() {
    let mock = Mock::modern();
    let yard = serve(config(wary(add_asking_tool(&mock)), json!({}))).await;
    let ann = client(&yard, Door::MODERN, ANN).await;
    let call = json!({"name": "up-ask", "arguments": ask_form("Go on?")});
    let (asked, _) = tokio::join!(ann.request("tools/call", call.clone()), answer(&yard, "once"));
    let second = retry(&call, &asked, &filled_in("yes"));
    assert_contains(ann.request("tools/call", second.clone()).await.text(), "yes");
    let (replayed, _) = tokio::join!(ann.request("tools/call", second), answer(&yard, "deny"));
    assert_contains(replayed.failure(), "denied");
    assert_eq!(sent(&mock), 2);
}

#[tokio::test]
async fn over_stdio_a_call_that_nobody_can_approve_fails_at_once() {
    let mock = tools(Mock::legacy());
    let rig = Rig::start(Door::Stdio(Revision::NEWEST_LEGACY), config(wary(&mock), json!({}))).await;
    assert_contains(rig.dial().connect().await.call("up-write", json!({})).await.failure(), "ask_caller");
}

#[tokio::test]
async fn the_webhook_is_signed_and_tried_again() {
    const KEY: &[u8] = b"the webhook's own secret";
    let (mock, hook, mut tries) = (tools(Mock::legacy()), Mock::legacy(), 0);
    hook.intercept(move |_| {
        tries += 1;
        Some(HttpReply::status(if tries == 1 { 503 } else { 200 }))
    });
    let webhook = json!({"url": hook.url(), "secret": format!("whsec_{}", BASE64_STANDARD.encode(KEY))});
    let yard = serve(config(wary(&mock), json!({"webhook": webhook}))).await;
    let ann = client(&yard, Door::LEGACY, ANN).await;
    let _call = ann.begin_call("up-write", json!({"password": "hunter2"}));
    let told = eventually("a second try", async || hook.received().get(1).cloned()).await;
    assert_eq!(told["data"]["id"], waiting(&yard, 1).await[0]["id"]);
    assert_lacks(told.raw(), "hunter2");
    let [id, time, signature] =
        ["id", "timestamp", "signature"].map(|it| told.header(&format!("webhook-{it}")).unwrap());
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, KEY), format!("{id}.{time}.{}", told.raw()).as_bytes());
    assert_eq!(signature, format!("v1,{}", BASE64_STANDARD.encode(tag)));
    hook.take_violations();
}

#[tokio::test]
async fn a_run_asks_through_its_events_and_never_answers_itself() {
    let mock = tools(Mock::legacy());
    let yard = serve(config(wary(&mock), json!({"ask_caller": true}))).await;
    let start = async |key: &str| {
        let body = json!({"driver": "external", "session_id": "shared"});
        let run = post_as(&yard, key, "/v1/runs", body).await.expect(201).json();
        let token = run["token"].as_str().unwrap().to_owned();
        (
            format!("/v1/runs/{}", run["run_id"].as_str().unwrap()),
            client(&yard, Door::LEGACY, &token).await,
            token,
        )
    };
    let ((anns, ann, _), (admins, admin, token)) = (start(ANN).await, start(&yard.master_key()).await);
    let reply = async |key: &str, run: &str, choice: &str| {
        post_as(&yard, key, &format!("{run}/approval"), json!({"choice": choice})).await
    };
    let status = async |run: &str| yard.get(run).await.expect(200).json()["status"].clone();
    let calls = [&ann, &admin].map(|client| client.begin_call("up-write", json!({"path": "/srv"})));
    let pending = waiting(&yard, 2).await;
    assert_eq!(status(&anns).await, "waiting_for_approval");

    reply(ANN, &anns, "once").await.expect(403);
    reply(BOB, &anns, "once").await.expect(404);
    reply(&token, &admins, "once").await.expect(403);
    post_as(&yard, &token, &path_of(&pending[0]), json!({"choice": "once"})).await.expect(403);
    reply(EVE, &anns, "maybe").await.expect(400);
    assert_eq!(reply(EVE, &anns, "session").await.expect(200).json()["resolved"], 1);
    calls[0].reply().await.text();
    assert_eq!(ann.call("up-write", json!({})).await.text(), "{}");
    assert_eq!([status(&anns).await, status(&admins).await], ["running", "waiting_for_approval"]);
    assert_eq!(reply(EVE, &anns, "once").await.expect(409).json()["error"]["code"], "approval_not_pending");

    for run in [&admins, &anns] {
        yard.post(&format!("{run}/stop"), json!({})).await.expect(200);
    }
    waiting(&yard, 0).await;
    assert_eq!(reply(EVE, &admins, "once").await.expect(409).json()["error"]["code"], "approval_not_active");
    assert_eq!(sent(&mock), 2);
    assert!(ann.heard("elicitation/create").is_empty());
    let events = yard.get(&format!("{anns}/events")).await.expect(200).body;
    let events = events.lines().filter_map(|line| line.strip_prefix("data: ")?.parse::<Value>().ok());
    let events: Vec<_> = events.filter(|it| it["event"].as_str().unwrap().starts_with("approval.")).collect();
    assert_eq!(column(&json!(events), "event"), json!(["approval.request", "approval.responded"]));
    assert_contains(&events[0]["command"], "/srv");
    assert_eq!(events[1]["choice"], "session");
}

#[tokio::test]
async fn an_edit_binds_a_call_that_still_waits_for_its_server() {
    let edits = [
        (json!({"require_approval": ["write"]}), "changed while the call waited"),
        (json!({"allowed_params": {"write": ["other"]}}), "text"),
        (json!({"enabled": false}), "disabled"),
    ];
    for (edit, refusal) in edits {
        let mock = tools(Mock::legacy());
        let gate = mock.hold("tools/list");
        // Only the caller has a credential, so a listing shows that the call has arrived.
        let entry = |mut more: Value| {
            more["auth_type"] = "bearer_token".into();
            one_server(mock.entry_with(Transport::Http, more))
        };
        let yard = serve(entry(json!({}))).await;
        let ann =
            yard.dial(Door::LEGACY).key(ANN).header("x-mcp-up-authorization", "Bearer own").connect().await;
        let call = ann.begin_call("up-write", json!({"text": "hi"}));
        mock.wait_for(1, "tools/list").await;
        yard.rewrite_config(patient(entry(edit)));
        yard.post("/v1/reload", json!({})).await.expect(200);
        gate.open();
        assert_contains(reason(&call.reply().await), refusal);
        assert_eq!(sent(&mock), 0);
    }
}

#[tokio::test]
async fn an_approver_is_shown_invisible_characters() {
    let mock = tools(Mock::legacy());
    let yard = serve(config(wary(&mock), json!({}))).await;
    let ann = client(&yard, Door::LEGACY, ANN).await;
    let _call = ann.begin_call("up-write", json!({"body": "hi\u{e0041}\u{fe00}"}));
    waiting(&yard, 1).await;
    assert_contains(yard.run(&["approval", "list"]).await.stdout, r"hi\u{e0041}\u{fe00}");
}
