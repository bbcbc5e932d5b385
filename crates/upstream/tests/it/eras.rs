//! Finding a server's era, and speaking it.

use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderName, HeaderValue};
use toolyard_testkit::{Revision, meta};
use toolyard_upstream::Protocol;
use toolyard_wire::{ClientCapabilities, LogLevel};

use crate::rig::*;

fn pinned(mock: &Mock, transport: Transport, protocol: Protocol) -> Connection {
    observed(config(mock, transport), |options| options.protocol = Some(protocol)).0
}

#[tokio::test]
async fn initialize_comes_first_and_discovery_only_if_it_is_refused() {
    for transport in [Stdio, Http] {
        for (mock, revision) in
            [(Mock::both_eras(), Revision::NEWEST_LEGACY), (Mock::modern(), Revision::NEWEST)]
        {
            mock.set(|options| options.instructions = Some("be kind".into()));
            let info = connect(&mock, transport).ready().await.unwrap();
            assert_eq!((info.revision, info.instructions.as_deref()), (revision, Some("be kind")));
            assert_eq!(info.server_info.as_ref().unwrap().member("name"), Some("mock".into()));
            assert_eq!(info.stateful, transport == Http && revision.era() == Era::Legacy);
            assert_eq!(mock.requests("initialize").len(), 1);
            assert_eq!(mock.requests("server/discover").is_empty(), revision.era() == Era::Legacy);
        }
    }
}

#[tokio::test]
async fn every_legacy_revision_is_spoken() {
    for &revision in Revision::ALL.iter().filter(|revision| revision.era() == Era::Legacy) {
        let mock = Mock::legacy();
        mock.set(|options| options.legacy = Some(revision)).fixed("quick", "done");
        let server = connect(&mock, Http);
        call(&server, "quick").await.unwrap();
        assert_eq!(server.info().unwrap().revision, revision);
        assert_eq!(mock.requests("tools/call")[0].header("mcp-protocol-version"), Some(revision.as_str()));
    }
}

#[tokio::test]
async fn a_server_that_refuses_newer_revisions_is_offered_its_own() {
    let mock = Mock::legacy();
    mock.on("initialize", |call| async move {
        let refusal = json!({"code": -32602, "message": "no", "data": {"supported": ["2024-11-05"]}});
        if call.params()["protocolVersion"] == "2024-11-05" { Reply::Usual } else { Reply::Error(refusal) }
    });
    assert_eq!(connect(&mock, Stdio).ready().await.unwrap().revision, Revision::V2024_11_05);
}

#[tokio::test]
async fn a_refused_pinned_era_is_reported_and_not_retried() {
    for (mock, transport, era) in ways() {
        let server =
            pinned(&mock, transport, if era == Era::Modern { Protocol::Legacy } else { Protocol::Modern });
        for _ in 0..3 {
            assert_eq!(server.ready().await.unwrap_err().kind(), ErrorKind::EraRefused);
        }
        assert_eq!((server.status().state, server.status().next_retry), (State::Failed, None));
        assert!(mock.requests("initialize").len() + mock.requests("server/discover").len() <= 1);
    }
}

#[tokio::test]
async fn a_refusal_that_lists_our_version_is_retried_once() {
    let mock = Mock::modern();
    let refused = AtomicBool::new(false);
    mock.on("server/discover", move |_| {
        let refusal = json!({"code": -32022, "message": "no", "data": {"supported": ["2026-07-28"]}});
        std::future::ready(if refused.swap(true, Ordering::Relaxed) {
            Reply::Usual
        } else {
            Reply::Error(refusal)
        })
    });
    pinned(&mock, Http, Protocol::Modern).ready().await.unwrap();
    assert_eq!((mock.requests("server/discover").len(), mock.requests("initialize").len()), (2, 0));
}

#[tokio::test]
async fn a_request_carries_what_its_era_needs_and_no_more() {
    for era in [Era::Modern, Era::Legacy] {
        let mock = Mock::of(era);
        mock.fixed("café", "done");
        let own = json!({"own": 1, "progressToken": 2, meta::LOG_LEVEL: "debug"});
        let headers = [(HeaderName::from_static("mcp-param-region"), HeaderValue::from_static("north"))];
        let mut request = Request::new("tools/call", object(json!({"name": "café", "_meta": own})));
        (request.capabilities, request.log_level) = (ClientCapabilities::SAMPLING, Some(LogLevel::Error));
        request.headers = &headers;
        send(&connect(&mock, Http), request).await.unwrap();

        let sent = &mock.requests("tools/call")[0];
        let routing = ["mcp-method", "mcp-name", "mcp-param-region"].map(|name| sent.header(name));
        if era == Era::Legacy {
            assert_eq!((&sent.params()["_meta"], routing), (&json!({"own": 1}), [None; 3]));
            continue;
        }
        assert_eq!(routing, [Some("tools/call"), Some("=?base64?Y2Fmw6k=?="), Some("north")]);
        let mut expected = json!({"own": 1, meta::VERSION: "2026-07-28", meta::LOG_LEVEL: "error"});
        expected[meta::CAPABILITIES] = json!({"sampling": {}});
        expected[meta::CLIENT_INFO] = toolyard_upstream::CLIENT_INFO.decode().unwrap();
        assert_eq!(expected[meta::CLIENT_INFO]["name"], "toolyard");
        assert_eq!(sent.params()["_meta"], expected);
    }
}

#[tokio::test]
async fn a_header_mismatch_and_input_required_are_the_callers_to_handle() {
    let mock = Mock::modern();
    mock.fixed("mismatch", Reply::error(-32020, "Mcp-Param-Session is missing"));
    mock.fixed("ask", json!({"resultType": "input_required", "requestState": "s"}));
    let server = connect(&mock, Http);
    assert_eq!(call(&server, "mismatch").await.unwrap_err().rpc().unwrap().code, -32020);
    assert_eq!(server.request(tool("ask")).await.unwrap().get("requestState"), Some(&"s".into()));
    assert_eq!(mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn a_server_that_is_replaced_by_one_of_the_other_era_is_followed() {
    let mock = Mock::legacy();
    mock.fixed("quick", "done");
    let server = connect(&mock, Http);
    for era in [Era::Legacy, Era::Modern, Era::Legacy] {
        let modern = era == Era::Modern;
        mock.set(|options| {
            (options.modern, options.legacy) = (modern, (!modern).then_some(Revision::NEWEST_LEGACY))
        });
        mock.forget_sessions();
        assert_eq!(call(&server, "quick").await.unwrap(), "done");
        assert_eq!(server.info().unwrap().revision.era(), era);
    }
}
