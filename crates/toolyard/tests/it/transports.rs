//! Every transport and revision, on both sides.

use toolyard_testkit::{
    Door, Era, Gate, HttpReply, Mock, Revision, Transport, Value, json, meta, text_result,
};

use crate::support::*;

const TRANSPORTS: [Transport; 3] = [Transport::Http, Transport::Sse, Transport::Stdio];

#[tokio::test]
async fn every_client_revision_reaches_every_server_revision() {
    let mut mocks = Vec::new();
    for (revision, transport) in
        Revision::ALL.iter().flat_map(|revision| TRANSPORTS.map(|to| (*revision, to)))
    {
        let mock = match (revision.era(), transport) {
            (Era::Modern, Transport::Sse) => continue,
            (Era::Modern, _) => Mock::modern(),
            (Era::Legacy, _) => Mock::legacy().set(|options| options.legacy = Some(revision)).clone(),
        };
        let name = format!("{transport:?}{revision}").replace('-', "_").to_lowercase();
        mock.fixed("who", name.as_str());
        mocks.push((name, mock.entry(transport), mock));
    }
    let servers: Value = mocks.iter().map(|(name, entry, _)| (name, entry.clone())).collect();
    let mut tools: Vec<String> = mocks.iter().map(|(name, ..)| format!("{name}-who")).collect();
    tools.sort();
    let config = patient(json!({"mcp_servers": servers}));
    let yard = serve(config.clone()).await;

    let revisions = Revision::ALL.iter().copied();
    let doors =
        revisions.flat_map(|it| [Door::Http(it), Door::Stdio(it)]).chain(LEGACY_REVISIONS.map(Door::Sse));
    for door in doors {
        println!("trying {door:?}");
        let piped = launch().config(&config);
        let dial = if let Door::Stdio(revision) = door { piped.stdio(revision) } else { yard.dial(door) };
        let client = dial.connect().await;
        if door.era() == Era::Legacy {
            assert_eq!(client.greeting()["protocolVersion"], door.revision().as_str());
        }
        assert_eq!(client.tool_names().await, tools);
        for (name, ..) in &mocks {
            assert_eq!(&client.call(&format!("{name}-who"), json!({})).await.text(), name);
        }
    }
}

#[tokio::test]
async fn http_servers_may_stream_replies_and_do_without_sessions_or_a_get_stream() {
    for (always_stream, sessions, get_stream) in
        [(true, true, false), (true, false, true), (false, false, false)]
    {
        let mock = Mock::legacy();
        mock.echo("echo")
            .set(|it| (it.always_stream, it.sessions, it.get_stream) = (always_stream, sessions, get_stream));
        let yard = serve_one(mock.entry(Transport::Http)).await;
        for door in Door::NETWORK {
            let client = yard.client(door).await;
            client.watch(&[]).await;
            assert_eq!(client.call("up-echo", json!({"a": 1})).await.text(), r#"{"a":1}"#);
        }
    }
}

#[tokio::test]
async fn a_bare_url_of_an_old_sse_server_works() {
    let mock = Mock::legacy();
    let yard = serve_one(json!({"url": mock.echo("echo").sse_url()})).await;
    for era in ERAS {
        assert_eq!(yard.client(Door::of(era)).await.call("up-echo", json!({})).await.text(), "{}");
    }
}

#[tokio::test]
async fn a_server_of_both_eras_is_called_in_the_clients_era_unless_pinned() {
    for (protocol, pinned) in [("auto", None), ("legacy", Some(Era::Legacy)), ("modern", Some(Era::Modern))] {
        let mock = Mock::both_eras();
        mock.tool("era", |call| async move { format!("{:?}", call.era()) });
        let yard = serve_one(mock.entry_with(Transport::Http, json!({"protocol": protocol}))).await;
        for era in [Era::Modern, Era::Legacy, Era::Modern] {
            let spoken = yard.client(Door::of(era)).await.call("up-era", json!({})).await.text();
            assert_eq!(spoken, format!("{:?}", pinned.unwrap_or(era)), "{protocol}, {era:?} client");
        }
    }
}

#[tokio::test]
async fn an_era_that_a_server_refused_is_not_tried_again() {
    for (client, server, probe) in
        [(Era::Modern, Era::Legacy, "server/discover"), (Era::Legacy, Era::Modern, "initialize")]
    {
        let mock = Mock::of(server);
        let yard = serve_one(mock.echo("echo").entry(Transport::Http)).await;
        yard.client(Door::of(client)).await.call("up-echo", json!({})).await.text();
        let probes = mock.requests(probe).len();
        for key in [ANN, BOB] {
            yard.dial(Door::of(client)).key(key).connect().await.call("up-echo", json!({})).await.text();
        }
        assert_eq!(mock.requests(probe).len(), probes, "{probe}");
    }
}

#[tokio::test]
async fn only_the_callers_own_meta_travels_on_and_results_name_the_gateway() {
    for route in Route::all() {
        let mock = route.mock();
        let rig = route.start(mock.echo("echo")).await;
        let client = rig.dial().connect().await;
        let own = json!({"example.com/tag": [1], "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"});
        let reply = client.request("tools/call", json!({"name": "up-echo", "_meta": own})).await;

        let mut sent = mock.requests("tools/call")[0].params()["_meta"].as_object().unwrap().clone();
        if route.upstream == Era::Modern {
            sent.retain(|key, _| {
                ![meta::VERSION, meta::CAPABILITIES, meta::CLIENT_INFO].contains(&key.as_str())
            });
        }
        assert_eq!(Value::Object(sent), own);
        if route.door.era() == Era::Modern {
            assert_eq!(reply.result()["_meta"][meta::SERVER_INFO]["name"], "toolyard");
        }
    }
}

#[tokio::test]
async fn calls_on_one_connection_overlap_and_keep_their_ids() {
    for route in Route::all() {
        let mock = route.mock();
        let gate = mock.echo("quick").gated("slow");
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        let begin = |id: Value, tool: &str| {
            let mut request = client.envelope("tools/call", json!({"name": tool, "arguments": {"id": id}}));
            request["id"] = id;
            client.begin_raw(request)
        };
        let slow = [begin(json!(70), "up-slow"), begin(json!("70"), "up-slow"), begin(json!(0), "up-slow")];
        mock.wait_for(3, "tools/call").await;
        assert_eq!(begin(json!(""), "up-quick").reply().await.text(), r#"{"id":""}"#);
        gate.open();
        for call in slow {
            assert_eq!(call.reply().await.text(), json!({"id": call.id()}).to_string());
        }
    }
}

#[tokio::test]
async fn pings_are_answered_on_each_hop_and_never_relayed() {
    for route in Route::all().into_iter().filter(|route| route.upstream == Era::Legacy) {
        let mock = route.mock();
        mock.tool(
            "ping",
            |call| async move { call.ask_regardless("ping", json!({})).await.unwrap().to_string() },
        );
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        assert_eq!(client.call("up-ping", json!({})).await.text(), "{}");
        assert!(client.heard("ping").is_empty());
        let pong = client.request("ping", json!({})).await;
        match route.door.era() {
            Era::Legacy => assert_eq!(pong.result(), &json!({})),
            Era::Modern => assert_eq!(pong.code(), -32601),
        }
        assert!(mock.requests("ping").is_empty());
    }
}

#[tokio::test]
async fn event_streams_may_use_any_line_ending_and_hold_filler() {
    let scripts: [&[&str]; 4] = [
        &["data: HEAD\r", "\ndata: TAIL\r\n\r", "\n"],
        &["event: message\rdata:HEAD\rdata:TAIL\r\r"],
        &["id: 1\ndata:\n\n", ": alive\n\n", "data: {\"beat\":1}\n\n", "data: HEADTAIL\n\n"],
        &["event: ping\ndata: 12:00\n\n", "data: HEAD", "TAIL\n"],
    ];
    for era in ERAS {
        let mock = Mock::of(era);
        mock.echo("odd").intercept(move |request| {
            let script = scripts[request.params()["arguments"]["script"].as_u64()? as usize];
            let head = format!(r#"{{"jsonrpc":"2.0","id":{},"#, request.id());
            let tail = format!(r#""result":{}}}"#, text_result("whole"));
            let chunks = script.iter().map(|chunk| chunk.replace("HEAD", &head).replace("TAIL", &tail));
            Some(chunks.fold(HttpReply::events(), HttpReply::chunk))
        });
        let yard = serve_one(mock.entry(Transport::Http)).await;
        let client = yard.client(Door::of(era)).await;
        for script in 0..scripts.len() {
            assert_eq!(client.call("up-odd", json!({"script": script})).await.text(), "whole", "{script}");
        }
    }
}

#[tokio::test]
async fn a_reply_that_its_server_interrupts_is_resumed_unseen() {
    let mock = Mock::legacy();
    mock.tool("long", |call| async move {
        call.progress(1, "before");
        call.interrupt();
        call.progress(2, "between");
        call.interrupt();
        "after"
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        let reply =
            client.request("tools/call", json!({"name": "up-long", "_meta": {"progressToken": 1}})).await;
        assert_eq!(reply.text(), "after");
        assert_eq!(client.heard("notifications/progress").len(), 2);
    }
    assert_eq!(mock.requests("tools/call").len(), Door::NETWORK.len());
}

#[tokio::test]
async fn a_call_whose_connection_breaks_fails_and_is_not_sent_again() {
    for route in Route::all() {
        let mock = route.mock();
        mock.tool("crash", |call| async move { call.crash(3) });
        let rig = route.start(&mock).await;
        assert_contains(rig.dial().connect().await.call("up-crash", json!({})).await.failure(), "`up`");
        assert_eq!(mock.requests("tools/call").len(), 1);
    }
}

#[tokio::test]
async fn a_legacy_client_can_resume_a_broken_response_and_gets_no_other_streams_events() {
    for era in ERAS {
        let (mock, gate) = (Mock::of(era), Gate::new());
        let held = gate.clone();
        mock.tool("long", move |call| {
            let gate = held.clone();
            async move {
                call.progress(1, "before");
                gate.wait().await;
                call.progress(2, "after");
                call.raw_arguments().to_owned()
            }
        });
        let yard = serve_one(mock.entry(Transport::Http)).await;
        let client = yard.client(Door::LEGACY).await;
        let mut broken = Vec::new();
        for n in 0..2 {
            let params = json!({"name": "up-long", "arguments": {"n": n}, "_meta": {"progressToken": n}});
            let mut stream = client.post(client.envelope("tools/call", params)).open().await;
            let mut event = stream.event().await.unwrap();
            while event.data.is_empty() {
                event = stream.event().await.unwrap();
            }
            broken.push(event.id.expect("an event has an id"));
        }
        gate.open();
        for (n, last_seen) in broken.iter().enumerate() {
            let resume = client.http("GET").header("accept", "text/event-stream");
            let rest = resume.header("last-event-id", last_seen).send().await.expect(200).messages();
            assert_eq!(rest.len(), 2, "{rest:?}");
            assert_eq!(rest[0].params(), &json!({"progressToken": n, "progress": 2, "message": "after"}));
            assert_eq!(rest[1].text(), json!({"n": n}).to_string());
        }
        assert_eq!(mock.requests("tools/call").len(), 2);
    }
}
