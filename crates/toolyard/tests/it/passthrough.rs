//! Arguments, results and errors keep their bytes.

use fastrand::Rng;
use toolyard_testkit::{Door, Era, List, Message, Mock, Reply, Revision, Transport, json};

use crate::support::*;

const CASES: u64 = 40;

const NUMBERS: &[&str] = &[
    "0",
    "-0",
    "1.10",
    "1.0",
    "-0.000",
    "1e3",
    "1E+3",
    "2.5e-400",
    "1e999",
    "9007199254740993",
    "123456789012345678901234567890",
];
const STRING_PARTS: &[&str] = &[
    "a",
    " ",
    "é",
    "😀",
    "\u{2028}",
    "\u{7f}",
    r"\n",
    r"\r",
    r"\/",
    r"\\",
    r#"\""#,
    r"\u0041",
    r"\u00E9",
    r"\u0000",
    r"\ud83d\ude00",
    r"\ud800",
    "{",
    "]",
    ",",
    ":",
    "data: ",
    "</script>",
    "${HOME}",
];
/// Words that mean something in an envelope, and must mean nothing deeper down.
const KEYS: &[&str] = &["_meta", "id", "name", "resultType", "progressToken", "uri", "", "same", "same"];

/// Writes JSON as no serializer would.
struct Writer {
    rng: Rng,
    gaps: &'static [&'static str],
}

impl Writer {
    fn pick(&mut self, from: &[&'static str]) -> &'static str {
        from[self.rng.usize(..from.len())]
    }

    fn spaced(&mut self, text: &str) -> String {
        format!("{}{text}{}", self.pick(self.gaps), self.pick(self.gaps))
    }

    fn string(&mut self) -> String {
        format!("\"{}\"", (0..self.rng.usize(..6)).map(|_| self.pick(STRING_PARTS)).collect::<String>())
    }

    fn value(&mut self, depth: u8) -> String {
        let text = match self.rng.u8(..if depth == 0 { 3 } else { 6 }) {
            0 => self.pick(NUMBERS).into(),
            1 => self.string(),
            2 => self.pick(&["true", "false", "null"]).into(),
            3 => format!(
                "[{}]",
                (0..self.rng.usize(..4)).map(|_| self.value(depth - 1)).collect::<Vec<_>>().join(",")
            ),
            _ => self.object(depth - 1),
        };
        self.spaced(&text)
    }

    fn object(&mut self, depth: u8) -> String {
        let members: Vec<String> = (0..self.rng.usize(..5))
            .map(|_| {
                let key = if self.rng.bool() { self.string() } else { format!("\"{}\"", self.pick(KEYS)) };
                format!("{}:{}", self.spaced(&key), self.value(depth))
            })
            .collect();
        format!("{{{}{}}}", members.join(","), self.pick(self.gaps))
    }
}

#[tokio::test]
async fn any_json_arrives_byte_for_byte_in_both_directions() {
    for route in Route::all() {
        let mock = route.mock();
        let rig = route.start(mock.echo("mirror")).await;
        let client = rig.dial().connect().await;
        // A line cannot hold a line break, so whoever writes to a pipe leaves them out.
        let gaps = |piped| {
            if piped { &["", "", " ", "\t"][..] } else { &["", "", " ", "\t", "\n", "\n  "] }
        };
        let (piped_client, piped_server) =
            (matches!(route.door, Door::Stdio(_)), route.transport == Transport::Stdio);
        let assert_same = |sent: &str, arrived: &str, through_pipe: bool, seed| {
            let kept = match through_pipe {
                true => [sent.replace('\n', ""), sent.replace('\n', " ")].contains(&arrived.to_owned()),
                false => sent == arrived,
            };
            assert!(kept, "seed {seed}\n   sent {sent:?}\narrived {arrived:?}");
        };

        for seed in 0..CASES {
            let arguments = Writer { rng: Rng::with_seed(seed), gaps: gaps(piped_client) }.object(4);
            let mut writer = Writer { rng: Rng::with_seed(!seed), gaps: gaps(piped_server) };
            let members = [
                ("futureField", writer.value(3).trim().to_owned()),
                ("structuredContent", writer.object(4)),
                (
                    "content",
                    format!(r#"[ {{"text":{},"type":"text","extra":{}}}]"#, writer.string(), writer.value(2)),
                ),
                ("_meta", format!(r#"{{"example.com/own":{}}}"#, writer.object(2))),
            ];
            let result = format!(
                "{{{}}}",
                members.each_ref().map(|(key, value)| format!(r#""{key}":{value}"#)).join(",")
            );
            mock.fixed("mirror", Reply::Verbatim(result.clone()));

            let reply = client.call_raw("up-mirror", &arguments).await;
            assert!(reply.get("result").is_some(), "seed {seed}: {reply:?}");
            assert_same(
                &arguments,
                mock.requests("tools/call").pop().unwrap().raw_at("/params/arguments"),
                piped_server,
                seed,
            );
            for (key, value) in &members[..3] {
                assert_same(value, reply.raw_at(&format!("/result/{key}")), piped_client, seed);
            }
            if route.door.era() == Era::Legacy {
                assert_same(&result, reply.raw_at("/result"), piped_client, seed);
            } else if !piped_client {
                assert_contains(reply.raw_at("/result/_meta"), &members[3].1[1..members[3].1.len() - 1]);
            }
        }
    }
}

#[tokio::test]
async fn results_are_not_checked_against_the_output_schema_and_errors_keep_their_data() {
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let tool = json!({"name": "sum", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object", "required": ["sum"]}});
        mock.offer(List::Tools, tool, |_| async { Reply::failure("overflow") });
        mock.tool("errs", |call| async move {
            call.send(format!(r#"{{"jsonrpc":"2.0","id":{},"error":{{"code":-31999,"message":"No.","data":{{"z":1.10,"a":1e3}}}}}}"#, call.id()));
            Reply::Silence
        });
        let rig = route.start(&mock).await;
        let client = rig.dial().connect().await;
        assert_eq!(client.call("up-sum", json!({})).await.failure(), "overflow");
        let reply = client.call("up-errs", json!({})).await;
        assert_eq!(reply.raw_at("/error"), r#"{"code":-31999,"message":"No.","data":{"z":1.10,"a":1e3}}"#);
    }
}

#[tokio::test]
async fn a_pretty_printed_request_reaches_a_pipe_as_one_line() {
    for route in Route::four(Transport::Stdio) {
        let mock = route.mock();
        let rig = route.start(mock.echo("echo")).await;
        let client = rig.dial().connect().await;
        let request =
            client.envelope("tools/call", json!({"name": "up-echo", "arguments": {"text": "two\r\nlines"}}));
        let reply = client.begin_raw(format!("{request:#}").replace('\n', "\r\n")).reply().await;
        assert_eq!(reply.text().replace(' ', ""), r#"{"text":"two\r\nlines"}"#);
    }
}

#[tokio::test]
async fn megabytes_pass_whole() {
    let arguments = json!({"text": "0123456789abcdeé".repeat(100_000)}).to_string();
    let routes = [
        Route { door: Door::LEGACY, upstream: Era::Modern, transport: Transport::Http },
        Route { door: Door::SSE, upstream: Era::Legacy, transport: Transport::Sse },
        Route { door: Door::Stdio(Revision::NEWEST), upstream: Era::Legacy, transport: Transport::Stdio },
    ];
    for route in routes {
        let mock = route.mock();
        let rig = route.start(mock.echo("echo")).await;
        assert!(rig.dial().connect().await.call_raw("up-echo", &arguments).await.text() == arguments);
    }
}

#[tokio::test]
async fn rest_and_the_search_tools_keep_the_bytes_too() {
    let mock = Mock::legacy();
    let grant = json!({"mcp_servers": ["up"], "mcp_tool_search_enabled": true});
    let keys = json!({"ann": {"key": ANN, "object_permission": grant}});
    let yard =
        serve(json!({"mcp_servers": {"up": mock.echo("mirror").entry(Transport::Http)}, "keys": keys})).await;
    let searcher = yard.dial(Door::MODERN).key(ANN).connect().await;
    let proxy = yard.dial_at("/mcp/proxy", Door::LEGACY).connect().await;
    let found = Message::new(proxy.call("search_tools", json!({"query": "mirror"})).await.text());

    for seed in 0..CASES {
        let mut writer = Writer { rng: Rng::with_seed(seed), gaps: &["", " ", "\n"] };
        let (arguments, structured) = (writer.object(4), writer.object(4));
        mock.fixed(
            "mirror",
            Reply::Verbatim(format!(r#"{{"content":[],"structuredContent":{structured}}}"#)),
        );
        let with = |target: &str| format!(r#"{{{target},"arguments":{arguments}}}"#);
        let check = |reply: Message, path: &str| {
            assert_eq!(reply.raw_at(path), structured, "seed {seed}");
            assert_eq!(
                mock.requests("tools/call").pop().unwrap().raw_at("/params/arguments"),
                arguments,
                "seed {seed}"
            );
        };
        let rest =
            yard.http("POST", "/mcp-rest/tools/call").json(with(r#""server_id":"up","name":"mirror""#));
        check(Message::new(rest.send().await.expect(200).body), "/structuredContent");
        check(
            searcher.call_raw("mcp_tool_call", &with(r#""tool_name":"up-mirror""#)).await,
            "/result/structuredContent",
        );
        let by_id = with(&format!(r#""tool_id":{}"#, found[0]["tool_id"]));
        check(proxy.call_raw("call_tool", &by_id).await, "/result/structuredContent");
    }
}
