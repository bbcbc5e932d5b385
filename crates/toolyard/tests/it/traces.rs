//! Spans as a collector receives them, and the context that servers receive.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, HttpReply, Launch, List, Mock, Transport, Value, eventually, json};

use crate::support::{Route, assert_contains, assert_lacks, launch, one_server, patient};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{PARENT}-{flags}")
}

fn collector() -> Mock {
    let collector = Mock::legacy();
    collector.intercept(|_| Some(HttpReply::json(200, "{}")));
    collector
}

fn traced(collector: &Mock, entry: Value) -> Launch {
    launch()
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.origin())
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
        .env("OTEL_BSP_SCHEDULE_DELAY", 10)
        .config(patient(one_server(entry)))
}

fn spans(collector: &Mock) -> Vec<Value> {
    let batches = collector.received().into_iter();
    batches
        .flat_map(|it| it.message["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone())
        .collect()
}

async fn await_spans(collector: &Mock, count: usize) -> Vec<Value> {
    eventually("the spans", async || Some(spans(collector)).filter(|spans| spans.len() >= count)).await
}

fn attribute<'a>(holder: &'a Value, key: &str) -> Option<&'a str> {
    holder["attributes"].as_array()?.iter().find(|it| it["key"] == key)?["value"]["stringValue"].as_str()
}

#[tokio::test]
async fn a_callers_trace_goes_on_through_the_gateway_to_the_server() {
    for route in Route::networked() {
        let (mock, collector) = (route.mock(), collector());
        let yard = traced(&collector, mock.echo("echo").entry(route.transport)).serve().await;
        let meta = json!({"traceparent": traceparent("01"), "tracestate": "a=1", "baggage": "b=2"});
        let params = json!({"name": "up-echo", "arguments": {"word": "private-argument"}, "_meta": meta});
        yard.client(route.door).await.request("tools/call", params).await.text();

        let all = await_spans(&collector, 2).await;
        let [sending, serving] = &all[..] else { panic!("{all:?}") };
        assert_eq!(
            [&serving["traceId"], &serving["parentSpanId"], &serving["name"]],
            [TRACE, PARENT, "tools/call up-echo"]
        );
        assert_eq!([&sending["traceId"], &sending["name"]], [TRACE, "tools/call echo"]);
        assert_eq!(sending["parentSpanId"], serving["spanId"]);
        assert_eq!([&serving["kind"], &sending["kind"]], [2, 3]);
        assert_eq!(attribute(serving, "gen_ai.tool.name"), Some("up-echo"));
        assert!(serving["status"].is_null() && sending["status"].is_null(), "{all:?}");
        assert_lacks(json!(all), "private-argument");

        let (received, own) = (
            &mock.requests("tools/call")[0],
            format!("00-{TRACE}-{}-01", sending["spanId"].as_str().unwrap()),
        );
        assert_eq!(
            ["traceparent", "tracestate", "baggage"].map(|key| received.message.meta(key)),
            [&own, "a=1", "b=2"]
        );
        assert_eq!(received.header("traceparent"), (route.transport != Transport::Stdio).then_some(&*own));
    }
}

#[tokio::test]
async fn a_header_is_continued_and_its_sampling_obeyed_and_a_stop_sends_the_rest() {
    let (mock, collector) = (Mock::legacy(), collector());
    let mut yard = traced(&collector, mock.echo("echo").entry(Transport::Http))
        .env("OTEL_BSP_SCHEDULE_DELAY", 600_000)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-team=a%20b")
        .env("OTEL_SERVICE_NAME", "edge")
        .serve()
        .await;
    for (flags, tool) in [("00", "echo"), ("01", "invented")] {
        let call = yard.http("POST", "/mcp-rest/tools/call").json(json!({"server_id": "up", "name": tool}));
        call.header("traceparent", traceparent(flags)).send().await;
    }
    let unsampled = mock.requests("tools/call")[0].message.meta("traceparent").as_str().unwrap().to_owned();
    assert!(unsampled.contains(TRACE) && unsampled.ends_with("-00"), "{unsampled}");
    yard.stop(Signal::TERM).await;

    let all = spans(&collector);
    let [refused] = &all[..] else { panic!("{all:?}") };
    assert_eq!([&refused["parentSpanId"], &refused["name"]], [PARENT, "tools/call"]);
    assert_eq!((attribute(refused, "error.type"), &refused["status"]["code"]), (Some("denied"), &json!(2)));
    let batch = &collector.received()[0];
    assert_eq!((&*batch.path, batch.header("x-team")), ("/v1/traces", Some("a b")));
    assert_eq!(attribute(&batch.message["resourceSpans"][0]["resource"], "service.name"), Some("edge"));
}

#[tokio::test]
async fn a_collector_that_fails_loses_spans_past_the_queue_and_no_call() {
    static IS_UP: AtomicBool = AtomicBool::new(false);
    let (mock, collector) = (Mock::legacy(), Mock::legacy());
    collector.intercept(|_| Some(HttpReply::json(if IS_UP.load(Relaxed) { 200 } else { 503 }, "{}")));
    let yard = traced(&collector, mock.echo("echo").entry(Transport::Http))
        .env("OTEL_BSP_MAX_QUEUE_SIZE", 4)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", 600_000)
        .serve()
        .await;
    let client = yard.client(Door::MODERN).await;
    for _ in 0..10 {
        client.call("up-echo", json!({})).await.text();
    }
    IS_UP.store(true, Relaxed);
    let (exported, dropped) = eventually("every span to be accounted for", async || {
        let text = yard.get("/metrics").await.body;
        let count = |outcome: &str| {
            let start = format!("toolyard_spans_total{{outcome=\"{outcome}\"}} ");
            text.lines().find_map(|line| line.strip_prefix(&start)?.parse::<u32>().ok()).unwrap()
        };
        Some((count("exported"), count("dropped"))).filter(|(exported, dropped)| exported + dropped == 20)
    })
    .await;
    assert!((4..=8).contains(&exported), "{exported} went out and {dropped} were dropped");
}

#[tokio::test]
async fn with_traces_off_a_server_gets_only_what_the_caller_put_in_meta() {
    for (name, value) in [("OTEL_SDK_DISABLED", "true"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")] {
        let (mock, collector) = (Mock::legacy(), collector());
        let mut yard =
            traced(&collector, mock.echo("echo").entry(Transport::Http)).env(name, value).serve().await;
        let client = yard.dial(Door::LEGACY).header("traceparent", &traceparent("00")).connect().await;
        client
            .request("tools/call", json!({"name": "up-echo", "_meta": {"traceparent": traceparent("01")}}))
            .await
            .text();
        yard.stop(Signal::TERM).await;
        let received = &mock.requests("tools/call")[0];
        assert_eq!(received.message.meta("traceparent"), &json!(traceparent("01")));
        assert!(received.header("traceparent").is_none() && collector.received().is_empty());
        if value == "grpc" {
            assert_contains(yard.logs(), "traces are off: OTEL_EXPORTER_OTLP_PROTOCOL");
        }
    }
}

#[tokio::test]
async fn no_span_quotes_a_servers_error_or_refused_arguments() {
    let (mock, collector) = (Mock::legacy(), collector());
    let schema = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    mock.offer(List::Tools, json!({"name": "strict", "inputSchema": schema}), |_| async { "" });
    mock.echo("crash").intercept(|sent| {
        let said = format!("cannot handle {}", sent.params()["arguments"]);
        (sent.params()["name"] == "crash").then(|| HttpReply::status(500).chunk(said))
    });
    let entry = mock.entry_with(Transport::Http, json!({"validate_arguments": true}));
    let yard = traced(&collector, entry).serve().await;
    let client = yard.client(Door::LEGACY).await;
    for tool in ["up-crash", "up-strict"] {
        client.call(tool, json!({"private-name": "private-value"})).await;
    }
    let all = json!(await_spans(&collector, 3).await).to_string();
    assert_lacks(&all, "private-");
    ["HTTP 500", "arguments were refused"].iter().for_each(|part| assert_contains(&all, part));
}
