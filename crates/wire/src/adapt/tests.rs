use super::*;
use crate::{Era, Revision, RpcError};

fn object(text: &str) -> Object {
    Json::parse(text.to_owned()).unwrap().as_object().unwrap()
}

#[track_caller]
fn check_call(sent: &str, from: Era, to: Revision, expected: &str) {
    let mut adapted = object(sent);
    result("tools/call", &mut adapted, from, to);
    assert_eq!(adapted.to_json().text(), expected);
}

#[test]
fn a_readable_result_keeps_its_bytes() {
    let sent = r#"{ "content": [ {"type":"text","text":"a","x":null} ], "structuredContent": {"n":1.10}, "y": null }"#;
    for to in Revision::ALL {
        check_call(sent, Era::Legacy, *to, sent);
    }
}

#[test]
fn a_legacy_client_gets_nothing_of_the_modern_hop() {
    check_call(
        r#"{"content":[],"resultType":"complete","ttlMs":1,"_meta":{"io.modelcontextprotocol/serverInfo":{},"k":1}}"#,
        Era::Modern,
        Revision::V2025_11_25,
        r#"{"content":[],"_meta":{"k":1}}"#,
    );
}

#[test]
fn newer_shapes_become_text_for_older_clients() {
    check_call(
        r#"{"structuredContent":[1]}"#,
        Era::Modern,
        Revision::V2025_11_25,
        r#"{"content":[{"type":"text","text":"[1]"}]}"#,
    );
    check_call(
        r#"{"content":[{"type":"resource_link","name":"n","uri":"a://b"}],"isError":null}"#,
        Era::Legacy,
        Revision::V2025_03_26,
        r#"{"content":[{"type":"text","text":"Resource n: a://b"}]}"#,
    );
}

#[test]
fn tools_are_mended_or_refused() {
    let adapt = |sent: &str, era| {
        let mut adapted = object(sent);
        tool(&mut adapted, era).map(|_| adapted.to_json().to_string())
    };
    let sent = r#"{"title":null,"inputSchema":{"properties":{"a":true}},"outputSchema":{"type":"array"}}"#;
    assert_eq!(
        adapt(sent, Era::Legacy).unwrap(),
        r#"{"inputSchema":{"properties":{"a":{}},"type":"object"}}"#
    );
    assert_eq!(
        adapt(sent, Era::Modern).unwrap(),
        r#"{"inputSchema":{"properties":{"a":true},"type":"object"},"outputSchema":{"type":"array"}}"#
    );
    assert_eq!(adapt(r#"{"inputSchema":{"type":"string"}}"#, Era::Modern), Err(Unfit::Schema));
    assert_eq!(adapt(r#"{"execution":{"taskSupport":"required"}}"#, Era::Legacy), Err(Unfit::NeedsTask));
}

#[test]
fn errors_keep_their_code_where_the_era_allows_it() {
    for (method, sent, from, to, expected) in [
        ("resources/read", -32002, Era::Legacy, Era::Modern, -32602),
        ("resources/read", -32602, Era::Modern, Era::Legacy, -32002),
        ("tools/call", -32602, Era::Modern, Era::Legacy, -32602),
        ("tools/call", -32050, Era::Legacy, Era::Legacy, -32050),
        ("tools/call", -32050, Era::Legacy, Era::Modern, -32603),
        ("tools/call", -32020, Era::Modern, Era::Modern, -32603),
        ("tools/call", 7, Era::Legacy, Era::Modern, 7),
    ] {
        assert_eq!(error(method, RpcError::new(sent, "no"), from, to).code, expected, "{method} {sent}");
    }
}

#[test]
fn a_legacy_server_can_name_the_capability_that_a_modern_client_lacks() {
    let bare = RpcError::new(-32021, "no");
    let data = Json::parse(r#"{"requiredCapabilities":{"sampling":{}}}"#).unwrap();
    let named = RpcError { data: Some(data), ..bare.clone() };
    assert_eq!(error("tools/call", named.clone(), Era::Legacy, Era::Modern), named);
    assert_eq!(error("tools/call", bare, Era::Legacy, Era::Modern).code, -32603);
}

#[test]
fn members_that_would_cost_a_client_the_whole_list_are_mended() {
    for (sent, expected) in [
        (r#"{"execution":{"taskSupport":null}}"#, r#"{"execution":{}}"#),
        (r#"{"annotations":{"readOnlyHint":"true","x":null}}"#, r#"{"annotations":{"x":null}}"#),
        (r#"{"annotations":{"lastModified":"2026-01-02T03:04:05"}}"#, r#"{"annotations":{}}"#),
        (
            r#"{"arguments":[{"name":"a","required":"true"},7]}"#,
            r#"{"arguments":[{"name":"a","required":true}]}"#,
        ),
        (r#"{"icons":[{"src":"a:b","sizes":"48x48"},{}]}"#, r#"{"icons":[{"src":"a:b","sizes":["48x48"]}]}"#),
        (
            r#"{"description":"\ud83d\ude00 \\ud83d \ud83d"}"#,
            r#"{"description":"\ud83d\ude00 \\ud83d \ufffd"}"#,
        ),
        (r#"{"annotations":{"lastModified":"2026-01-02T03:04:05.25+01:00"}}"#, ""),
    ] {
        let mut item = object(sent);
        listed_item(&mut item);
        assert_eq!(item.to_json().text(), if expected.is_empty() { sent } else { expected });
    }
}

#[test]
fn every_one_of_very_many_references_is_followed() {
    let members = |value: &dyn Fn(u32) -> String| {
        (0..20_000).map(|n| format!(r#""n{n}":{}"#, value(n))).collect::<Vec<_>>().join(",")
    };
    let definitions = members(&|_| r#"{"anyOf":[{}]}"#.into());
    for (shift, kept) in [(0, true), (1, false)] {
        let properties = members(&|n| format!(r##"{{"$ref":"#/$defs/n{}/anyOf/0"}}"##, n + shift));
        let output =
            format!(r#"{{"type":"object","properties":{{{properties}}},"$defs":{{{definitions}}}}}"#);
        let mut listed = object(&format!(r#"{{"outputSchema":{output}}}"#));
        tool(&mut listed, Era::Legacy).unwrap();
        assert_eq!(listed.get("outputSchema").is_some(), kept);
    }
}

#[test]
fn a_legacy_client_gets_no_schema_that_it_cannot_compile() {
    for (reference, kept) in [("#/$defs/a", true), ("#", true), ("#/$defs/b", false), ("other.json", false)] {
        let output = format!(
            r#"{{"type":"object","properties":{{"x":{{"$ref":"{reference}"}}}},"$defs":{{"a":{{}}}}}}"#
        );
        let mut listed =
            object(&format!(r#"{{"inputSchema":{{"required":[null,"x"]}},"outputSchema":{output}}}"#));
        tool(&mut listed, Era::Legacy).unwrap();
        assert_eq!(listed.get("outputSchema").is_some(), kept, "{reference}");
        assert_eq!(listed.get("inputSchema").unwrap().text(), r#"{"required":["x"],"type":"object"}"#);
    }
}

#[test]
fn sloppy_content_and_answers_go_on_in_strict_form() {
    check_call(
        r#"{"content":["a",{"text":7},{"type":"resource_link","uri":"a:b"}],"isError":"true"}"#,
        Era::Legacy,
        Revision::V2025_11_25,
        r#"{"content":[{"text":"a","type":"text"},{"text":"7","type":"text"},{"type":"resource_link","uri":"a:b","name":"a:b"}],"isError":true}"#,
    );
    let sampled =
        object(r#"{"role":"assistant","content":{"type":"text","text":"a","_meta":null},"stopReason":null}"#);
    assert_eq!(answer(sampled).to_string(), r#"{"role":"assistant","content":{"type":"text","text":"a"}}"#);
}
