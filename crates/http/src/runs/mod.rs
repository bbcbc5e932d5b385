//! Hermes's runs API, over the operations of the runs crate.

mod capabilities;

use bytes::Bytes;
use futures_util::StreamExt;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, StatusCode};
use serde_json::json;
use toolyard_runs::{Error, ErrorKind, Frame, Submission};
use toolyard_wire::{Json, Object};

use crate::incoming::Incoming;
use crate::reply::{self, Outcome, Rejection};
use crate::router::{Style, Table};

const SESSION_KEY: HeaderName = HeaderName::from_static("x-hermes-session-key");
const LONGEST_SESSION_KEY: usize = 256;
const DEFAULT_PAGE: usize = 50;
const LARGEST_PAGE: usize = 500;

pub(crate) fn register(table: &mut Table) {
    table.add_styled(Style::Runs, Method::GET, "/v1/capabilities", capabilities::describe);
    for path in ["/health", "/v1/health"] {
        table.add_public(path, async |_| Ok(reply::json(StatusCode::OK, &json!({"status": "ok"}))));
    }
    table.add_styled(Style::Runs, Method::POST, "/v1/runs", create);
    table.add_styled(Style::Runs, Method::GET, "/v1/runs", list);
    table.add_styled(Style::Runs, Method::GET, "/v1/runs/{id}", get);
    table.add_styled(Style::Runs, Method::GET, "/v1/runs/{id}/events", events);
    table.add_styled(Style::Runs, Method::POST, "/v1/runs/{id}/approval", answer);
    table.add_styled(Style::Runs, Method::POST, "/v1/runs/{id}/steer", steer);
    table.add_styled(Style::Runs, Method::POST, "/v1/runs/{id}/stop", stop);
}

async fn create(mut request: Incoming) -> Outcome {
    let mut submission = Submission { body: object(&mut request).await?, ..Submission::default() };
    if let Some(response) = request.divert_new_run().await {
        return Ok(response);
    }
    submission.idempotency_key = request.header("idempotency-key").map(String::from);
    let session_key = request.access.headers.get(SESSION_KEY).filter(|key| !key.is_empty()).cloned();
    if let Some(key) = &session_key {
        let key =
            str::from_utf8(key.as_bytes()).ok().filter(|key| key.chars().count() <= LONGEST_SESSION_KEY);
        let why =
            || Error::invalid("X-Hermes-Session-Key", format!("may have {LONGEST_SESSION_KEY} characters"));
        submission.session_key = Some(key.ok_or_else(why)?.to_owned());
    }
    let created = request.app.runs.create(request.access, submission).await?;
    let status = if created.is_external { StatusCode::CREATED } else { StatusCode::ACCEPTED };
    let mut response = reply::encoded(status, created.reply.to_json().into_bytes());
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(session_key.map(|key| (SESSION_KEY, key)));
    if created.is_replay {
        headers.insert("idempotency-replayed", HeaderValue::from_static("true"));
    }
    Ok(response)
}

async fn list(request: Incoming) -> Outcome {
    let limit = request.query("limit").map_or(Some(DEFAULT_PAGE), |limit| limit.parse().ok());
    let limit = (limit.filter(|limit| (1..=LARGEST_PAGE).contains(limit)))
        .ok_or_else(|| Error::invalid("limit", format!("must be 1 to {LARGEST_PAGE}")))?;
    ok(request.app.runs.list(&request.access, request.query("after").as_deref(), limit).await?.into())
}

async fn get(request: Incoming) -> Outcome {
    if let Some(response) = request.divert_to_run().await {
        return Ok(response);
    }
    ok(request.app.runs.get(&request.access, &request.param).await?)
}

async fn events(request: Incoming) -> Outcome {
    if let Some(response) = request.divert_to_run().await {
        return Ok(response);
    }
    let after = request.header("last-event-id").filter(|id| !id.is_empty()).map_or(Ok(0), str::parse);
    let after = after.map_err(|_| Error::invalid("Last-Event-ID", "must be the `id` of an event"))?;
    let frames = request.app.runs.events(request.access, request.param, after).await?;
    Ok(reply::events(frames.map(|frame| match frame {
        Frame::Events(events) => {
            // A payload's own line breaks lie between its tokens, where a space means the same.
            let frame = |(id, event): &(_, Json)| {
                format!("id: {id}\ndata: {}\n\n", event.text().replace(['\r', '\n'], " "))
            };
            events.iter().map(frame).collect::<String>().into()
        }
        Frame::End => Bytes::from_static(b": stream closed\n\n"),
    })))
}

async fn answer(mut request: Incoming) -> Outcome {
    let body = object(&mut request).await?;
    if let Some(response) = request.divert_to_run().await {
        return Ok(response);
    }
    let Incoming { app, access, param, .. } = &request;
    let settle = |id: String, choice| async move {
        match app.admin.answer_approval(access, &id, choice).await {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == toolyard_admin::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(not_saved(&error)),
        }
    };
    ok(app.runs.answer(access, param, &body, settle).await?)
}

fn not_saved(error: &toolyard_admin::Error) -> Error {
    use toolyard_admin::ErrorKind::{Forbidden, Quota, Unauthenticated};
    let kind = match error.kind() {
        Unauthenticated => ErrorKind::Unauthenticated,
        Forbidden | Quota => ErrorKind::Forbidden,
        _ => ErrorKind::Unavailable,
    };
    Error::new(kind, "approval_not_saved", error.to_string())
}

async fn steer(mut request: Incoming) -> Outcome {
    let body = object(&mut request).await?;
    if let Some(response) = request.divert_to_run().await {
        return Ok(response);
    }
    ok(request.app.runs.steer(&request.access, &request.param, &body).await?)
}

async fn stop(request: Incoming) -> Outcome {
    if let Some(response) = request.divert_to_run().await {
        return Ok(response);
    }
    ok(request.app.runs.stop(&request.access, &request.param).await?)
}

fn ok(body: Json) -> Outcome {
    Ok(reply::encoded(StatusCode::OK, body.into_bytes()))
}

/// No body counts as an empty object.
async fn object(request: &mut Incoming) -> Result<Object, Rejection> {
    let bytes = request.bytes().await.map_err(|unread| {
        let code = (unread.status == StatusCode::PAYLOAD_TOO_LARGE).then_some("body_too_large");
        rejection(unread.status, code, None, &unread.message)
    })?;
    if bytes.is_empty() {
        return Ok(Object::new());
    }
    let refuse = |why: String| rejection(StatusCode::BAD_REQUEST, None, None, &why);
    let body = Json::parse_within(bytes, request.app.gateway().settings().limits.depth);
    let body = body.map_err(|cause| refuse(format!("The body is not JSON: {cause}")))?;
    let body =
        body.as_object().ok_or_else(|| refuse(format!("The body must be an object, not {}", body.kind())))?;
    match body.duplicate_key().map(|key| format!("The body has `{key:.100}` twice")) {
        Some(why) => Err(refuse(why)),
        None => Ok(body),
    }
}

/// An error in Hermes's form.
pub(crate) fn rejection(
    status: StatusCode,
    code: Option<&str>,
    param: Option<&str>,
    message: &str,
) -> Rejection {
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS;
    let kind = if is_limit { "rate_limit_error" } else { "invalid_request_error" };
    let body = json!({"error": {"message": message, "type": kind, "param": param, "code": code}});
    let rejection = Rejection::new(status, Json::from(body).into_bytes());
    if is_limit || status == StatusCode::SERVICE_UNAVAILABLE {
        return rejection.with_header(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    rejection
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Rejection {
        let status = match error.kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Limit => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        rejection(status, error.code, error.param, &error.message)
    }
}
