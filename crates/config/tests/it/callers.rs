//! What a caller adds to a connection, and what it cannot.

use std::sync::Arc;

use toolyard_config::{CallerInput, Missing, MissingCredential, Server};
use toolyard_policy::TenantId;
use toolyard_upstream::{ServerConfig, Transport};

use crate::support::*;

type Headers<'a> = &'a [(&'static str, &'static str)];

fn connect(
    server: &Server,
    sent: Headers,
    sole_server: bool,
) -> Result<Arc<ServerConfig>, MissingCredential> {
    let headers = sent.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    let tenant = TenantId::new("acme").unwrap();
    server.connection_for(&CallerInput {
        headers: &headers,
        sole_server,
        tenant: &tenant,
        user: Some("zoë@a"),
        neighbours: None,
    })
}

/// The headers or variables that would go upstream.
#[track_caller]
pub(crate) fn upstream(server: &Server, sent: Headers) -> Vec<String> {
    let config = connect(server, sent, true).unwrap();
    let list = match &config.transport {
        Transport::Http(http) => &http.headers,
        Transport::Stdio(stdio) => &stdio.env,
        _ => unreachable!(),
    };
    let mut lines: Vec<_> =
        pairs(list).iter().map(|(name, value)| format!("{}: {value}", name.to_lowercase())).collect();
    lines.sort();
    lines
}

#[track_caller]
pub(crate) fn lacks(server: &Server, sent: Headers) -> Missing {
    connect(server, sent, true).unwrap_err().kind
}

fn web(keys: &str) -> Server {
    one(&format!("url: 'http://h', {keys}"))
}

#[test]
fn static_types_format_a_stored_or_a_callers_value_and_fail_without_one() {
    for (auth_type, value, sent) in [
        ("api_key", "v", "x-api-key: v"),
        ("bearer_token", "v", "authorization: Bearer v"),
        ("bearer_token", "Bearer v", "authorization: Bearer v"),
        ("basic", "u:p", "authorization: Basic dTpw"),
        ("authorization", "Custom v", "authorization: Custom v"),
        ("token", "v", "authorization: token v"),
    ] {
        assert_eq!(upstream(&web(&format!("auth_type: {auth_type}, auth_value: '{value}'")), &[]), [sent]);
        let empty = web(&format!("auth_type: {auth_type}, auth_value: ' '"));
        assert_eq!(upstream(&empty, &[("x-mcp-auth", value)]), [sent]);
        let missing =
            connect(&empty, &[("authorization", "Bearer x"), ("x-mcp-auth", "")], true).unwrap_err();
        assert_eq!(missing.kind, Missing::Static);
        mentions(missing, "server s requires a usable upstream credential");
    }
    assert_eq!(
        lacks(&web("auth_type: bearer_token, headers: {Authorization: 'Bearer '}"), &[]),
        Missing::Static
    );
    assert_eq!(upstream(&web("auth_type: none, auth_value: v"), &[("x-mcp-auth", "v")]), [""; 0]);
}

#[test]
fn fixed_beats_addressed_beats_general_beats_stored() {
    let all = [("x-mcp-s-authorization", "addressed"), ("x-mcp-auth", "general")];
    let stored = web("auth_type: authorization, auth_value: stored");
    let fixed = web("auth_type: authorization, auth_value: stored, static_headers: {authorization: fixed}");
    assert_eq!(upstream(&fixed, &all), ["authorization: fixed"]);
    assert_eq!(upstream(&stored, &all), ["authorization: addressed"]);
    assert_eq!(upstream(&stored, &all[1..]), ["authorization: general"]);
    assert_eq!(upstream(&stored, &[]), ["authorization: stored"]);
    assert_eq!(upstream(&stored, &[("x-mcp-s-x-team", "a"), all[1]]), ["authorization: stored", "x-team: a"]);
}

#[test]
fn a_caller_who_changes_nothing_gets_the_shared_connection() {
    let sent = [
        ("authorization", "a"),
        ("cookie", "b"),
        ("x-mcp-other-x", "c"),
        ("x-mcp-servers", "s"),
        ("x-mcp-auth", "d"),
    ];
    for server in [
        web(
            "auth_type: token, auth_value: v, extra_headers: [x-absent], identity_header: {name: X-T, value_from: tenant}",
        ),
        one("command: a, env: {T: '${X-Absent}'}"),
    ] {
        // `x-mcp-auth` counts only where the request addresses one server.
        assert!(Arc::ptr_eq(&connect(&server, &sent, false).unwrap(), server.connection.as_ref().unwrap()));
    }
}

#[test]
fn a_callers_values_make_its_own_connection_and_are_secret() {
    let server = web("");
    let (token, team) = (("x-mcp-s-authorization", "Bearer mine"), ("x-mcp-s-x-team", "a"));
    let config = connect(&server, &[token, team], false).unwrap();
    assert_eq!(config, connect(&server, &[team, token], false).unwrap());
    assert_ne!(config, connect(&server, &[team], false).unwrap());
    assert!(config.secrets.contains(&"mine".into()));
}

#[test]
fn headers_are_addressed_by_alias_name_or_label() {
    let server = web("alias: Calc, access_groups: [dev]");
    let sent = [
        ("x-mcp-dev-a", "label"),
        ("x-mcp-calc-a", "alias"),
        ("x-mcp-dev-b", "label"),
        ("x-mcp-s-c", "name"),
    ];
    assert_eq!(upstream(&server, &sent), ["a: alias", "b: label", "c: name"]);
}

#[test]
fn some_headers_are_never_a_callers_to_set() {
    let server = web(
        "extra_headers: [X-Trace, Host, x-litellm-api-key, x-user], identity_header: {name: X-User, value_from: user}",
    );
    let sent = [
        ("x-trace", "t"),
        ("x-other", "no"),
        ("host", "no"),
        ("x-litellm-api-key", "no"),
        ("x-user", "no"),
        ("x-mcp-s-x-user", "no"),
        ("x-mcp-s-host", "no"),
        ("x-mcp-s-mcp-session-id", "no"),
        ("x-mcp-s-connection", "no"),
        ("x-mcp-s-content-length", "no"),
        ("x-mcp-s-transfer-encoding", "no"),
        ("x-mcp-s-proxy-authorization", "no"),
        ("x-mcp-s-", "no"),
    ];
    assert_eq!(upstream(&server, &sent), ["x-trace: t", "x-user: zo%C3%AB@a"]);
}

#[test]
fn a_configured_header_wins_over_the_identity_and_a_caller_over_neither() {
    let forged = [("x-mcp-s-x-user", "forged")];
    assert_eq!(upstream(&web("identity_header: {name: X-User, value: v}"), &forged), ["x-user: v"]);
    let both = web("identity_header: {name: X-User, value_from: profile}, headers: {x-user: z}");
    assert_eq!(upstream(&both, &forged), ["x-user: z"]);
}

#[test]
fn a_childs_variable_comes_from_a_header_or_is_left_out() {
    let server = one("command: a, env: {TOKEN: '${X-Git-Token}', MODE: fast}");
    assert_eq!(upstream(&server, &[("x-git-token", "t")]), ["mode: fast", "token: t"]);
    assert_eq!(upstream(&server, &[]), ["mode: fast"]);
    mentions(one("command: a, env: {K: '${X-LiteLLM-Api-Key}'}").error(), "never passed");
}

#[test]
fn credentials_that_cannot_be_obtained_fail_closed_by_kind() {
    let token = [("x-mcp-other-authorization", "Bearer x")];
    for (keys, kind) in [
        ("auth_type: oauth2_token_exchange, token_exchange_endpoint: 'http://t'", Missing::SubjectToken),
        ("auth_type: oauth2_token_exchange, token_exchange_profile: entra_obo", Missing::Unsupported),
        ("auth: oauth", Missing::Token),
        ("oauth: {clientId: c, callbackPort: 8080}", Missing::Token),
        ("oauth: {enabled: true}", Missing::Token),
        ("auth: oauth, oauth: {token_endpoint_auth_method: private_key_jwt}", Missing::Unsupported),
        ("auth_type: oauth2, oauth2_flow: authorization_code", Missing::Token),
        ("auth_type: true_passthrough", Missing::SubjectToken),
        ("auth_type: oauth2, oauth2_flow: client_credentials", Missing::Token),
        ("auth_type: aws_sigv4", Missing::Unsupported),
        ("is_byok: true", Missing::UserKey),
        (
            "env_vars: [{name: V, scope: user}], headers: {A: '${V}'}",
            Missing::UserVariables(vec!["V".into()]),
        ),
        ("timeout: never", Missing::Connection),
    ] {
        assert_eq!(lacks(&web(keys), &token), kind, "{keys}");
    }
    assert!(web("oauth: {enabled: no}").oauth().is_none());
}

#[test]
fn the_general_header_can_be_renamed() {
    let config = yaml(
        "general_settings: {mcp_client_side_auth_header_name: X-Upstream}
mcp_servers: {s: {url: 'http://h', auth_type: token}}",
    );
    assert_eq!(upstream(config.server("s"), &[("x-upstream", "v")]), ["authorization: token v"]);
    assert_eq!(lacks(config.server("s"), &[("x-mcp-auth", "v")]), Missing::Static);
}
