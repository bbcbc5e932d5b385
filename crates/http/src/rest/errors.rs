//! The status and body for each way in which a listing or a call fails.

use std::time::Duration;

use http::{HeaderValue, StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use toolyard_config::Missing;
use toolyard_gateway::{CallError, Failure, Limit, Need, Server, Trouble, Unapproved};
use toolyard_policy::Denial;
use toolyard_upstream::ErrorKind;
use toolyard_wire::{Json, Object, adapt};

use crate::reply::Rejection;

const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');

/// What a server itself answered is a result with `isError`; everything else has a status of its own.
pub(super) fn of_call(error: &CallError) -> Result<Object, Rejection> {
    let coded = |status, code| Rejection::coded(status, code, error.to_string());
    Err(match error.failure() {
        Failure::Unknown | Failure::Hidden(_) if error.is_in_search() => Rejection::detail(
            StatusCode::FORBIDDEN,
            "This tool is not allowed, or does not exist. Use a name that mcp_tool_search returns",
        ),
        Failure::Unknown => coded(StatusCode::NOT_FOUND, "tool_not_found"),
        Failure::Caller(denial) | Failure::Hidden(denial) | Failure::Argument(denial) => of_denial(denial),
        Failure::Ambiguous(_) | Failure::Invalid(_) | Failure::Misfit(_) => {
            coded(StatusCode::BAD_REQUEST, "invalid_request")
        }
        Failure::Unapproved(why) => match why {
            Unapproved::Denied => coded(StatusCode::FORBIDDEN, "approval_denied"),
            Unapproved::Crowded => coded(StatusCode::TOO_MANY_REQUESTS, "too_many_approvals"),
            Unapproved::ServerChanged | Unapproved::Stopping => {
                coded(StatusCode::SERVICE_UNAVAILABLE, "approval_interrupted")
            }
            _ => coded(StatusCode::FORBIDDEN, "approval_required"),
        },
        Failure::Limit(exceeded) => {
            let rejection = match exceeded.limit {
                Limit::Budget(_) => {
                    Rejection::typed(StatusCode::UNPROCESSABLE_ENTITY, "budget_exceeded", error.to_string())
                }
                _ => coded(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded"),
            };
            retry_in(rejection, exceeded.retry_after)
        }
        Failure::Unrecorded(_) => retry_in(
            coded(StatusCode::SERVICE_UNAVAILABLE, "audit_unavailable"),
            Some(Duration::from_secs(5)),
        ),
        Failure::Outdated => {
            retry_in(coded(StatusCode::SERVICE_UNAVAILABLE, "no_db_connection"), Some(Duration::from_secs(5)))
        }
        Failure::Rpc(own) | Failure::VisitFirst(own) => {
            let result = adapt::text_result(&format!("MCPError: {}", own.message)).with("isError", true);
            return Ok(result.with("_meta", Object::new().with("dev.toolyard/error", own.to_json())));
        }
        Failure::Server(trouble) => match (trouble, error.server()) {
            (_, Some(server)) if let Some(rejection) = of_credential(server, trouble) => rejection,
            (Trouble::Credential(missing), _) => {
                Rejection::detail(StatusCode::INTERNAL_SERVER_ERROR, missing.to_string())
            }
            _ if trouble.http_status().is_some() => return Ok(adapt::error_result(error)),
            _ => of_trouble(trouble, error.to_string()),
        },
    })
}

pub(super) fn of_listing(server: &Server, trouble: &Trouble) -> Rejection {
    if let Some(rejection) = of_credential(server, trouble) {
        return rejection;
    }
    of_trouble(trouble, format!("Failed to list tools from server {}: {trouble}", server.name()))
}

pub(super) fn of_denial(denial: &Denial) -> Rejection {
    let message = format!("{denial}. {}", denial.remedy());
    match denial {
        _ if denial.is_unauthenticated() => Rejection::typed(StatusCode::UNAUTHORIZED, "auth_error", message),
        Denial::PrivateServer => Rejection::coded(StatusCode::FORBIDDEN, "ip_filtering", message),
        Denial::UnknownServer
        | Denial::NoServers
        | Denial::ServerNotGranted(_)
        | Denial::GrantRequired { .. } => Rejection::coded(StatusCode::FORBIDDEN, "access_denied", message),
        _ => Rejection::sentence(StatusCode::FORBIDDEN, message),
    }
}

fn of_trouble(trouble: &Trouble, message: String) -> Rejection {
    let soon = Some(Duration::from_secs(1));
    let (status, code, wait) = match trouble {
        Trouble::Disabled => (StatusCode::SERVICE_UNAVAILABLE, "disabled", None),
        Trouble::Crowded => (StatusCode::SERVICE_UNAVAILABLE, "busy", soon),
        Trouble::Unpinned(_) => (StatusCode::SERVICE_UNAVAILABLE, "not_pinned", soon),
        Trouble::Token(_) => (StatusCode::BAD_GATEWAY, "no_token", None),
        Trouble::Slow => (StatusCode::GATEWAY_TIMEOUT, "timeout", soon),
        Trouble::Upstream(error) => match error.kind() {
            ErrorKind::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy", soon),
            ErrorKind::Timeout => (StatusCode::GATEWAY_TIMEOUT, "timeout", None),
            _ => (StatusCode::BAD_GATEWAY, trouble.outcome(), error.retry_after()),
        },
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "internal", None),
    };
    retry_in(Rejection::coded(status, code, message), wait)
}

/// Where the credential is the caller's to bring or to store.
fn of_credential(server: &Server, trouble: &Trouble) -> Option<Rejection> {
    let body = match trouble {
        Trouble::Credential(missing) if missing.kind == Missing::SubjectToken => {
            Object::new().with("detail", missing.to_string())
        }
        Trouble::Account(ask) => {
            let message = format!("Server `{}`: {ask}", server.handle());
            if let Need::Variables(names) = &ask.need {
                let detail = json!({
                    "error": "missing_user_env_vars",
                    "message": message,
                    "server_id": server.id(),
                    "server_name": server.name(),
                    "missing": names,
                    "setup_url": ask.url,
                });
                let body = Json::from(json!({"detail": detail})).into_bytes();
                return Some(Rejection::new(StatusCode::PRECONDITION_FAILED, body));
            }
            ask.to_json().with("detail", message)
        }
        _ => return None,
    };
    let name = utf8_percent_encode(server.name(), ESCAPED_IN_PATHS);
    let challenge = format!(
        "Bearer resource_metadata=\"/.well-known/oauth-protected-resource/mcp/{name}\", error=\"invalid_token\""
    );
    let rejection = Rejection::new(StatusCode::UNAUTHORIZED, body.to_json().into_bytes());
    Some(rejection.with_header(header::WWW_AUTHENTICATE, HeaderValue::try_from(challenge).ok()?))
}

fn retry_in(rejection: Rejection, wait: Option<Duration>) -> Rejection {
    let Some(wait) = wait else { return rejection };
    rejection.with_header(header::RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into())
}
