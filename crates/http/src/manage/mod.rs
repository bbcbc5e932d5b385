//! The management API: LiteLLM's routes and ours, over the operations of the admin crate.
//!
//! LiteLLM's field names, statuses and error shapes end here.

mod accounts;
mod approvals;
mod assertions;
mod bundles;
mod keys;
mod operate;
mod organizations;
mod principal;
mod request;
mod servers;
mod sessions;
mod teams;
mod tenants;
mod users;

use http::{Method, StatusCode};
use serde_json::{Value, json};
use toolyard_admin::{Error, ErrorKind, Result};
use toolyard_wire::Json;

use self::request::Call;
use crate::incoming::Incoming;
use crate::reply::{self, Rejection, Response};
use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    operate::register(table);
    assertions::register(table);
    accounts::register(&mut Routes { table, shape: Shape::Sentence });
    approvals::register(&mut Routes { table, shape: Shape::Sentence });
    servers::register(&mut Routes { table, shape: Shape::Sentence });
    sessions::register(&mut Routes { table, shape: Shape::Sentence });
    bundles::register(&mut Routes { table, shape: Shape::SentenceWithConflicts });
    tenants::register(&mut Routes { table, shape: Shape::SentenceWithConflicts });
    for register in [keys::register, teams::register, users::register, organizations::register] {
        register(&mut Routes { table, shape: Shape::Typed });
    }
}

/// Routes whose errors have one shape.
struct Routes<'a> {
    table: &'a mut Table,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Typed,
    Sentence,
    /// As `Sentence`, but a name that is taken gets 409.
    SentenceWithConflicts,
}

impl Routes<'_> {
    fn add<F>(
        &mut self,
        method: Method,
        path: &'static str,
        handler: impl Fn(Call) -> F + Copy + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Response>> + Send + 'static,
    {
        let shape = self.shape;
        self.table.add(method, path, move |mut request: Incoming| async move {
            let body = request.bytes().await?;
            let call = Call::new(request, &body).map_err(|error| shape.reject(&error))?;
            handler(call).await.map_err(|error| shape.reject(&error))
        });
    }
}

impl Shape {
    fn reject(self, error: &Error) -> Rejection {
        let (status, kind) = match error.kind() {
            ErrorKind::Malformed => {
                let detail = json!([{"type": "value_error", "loc": ["body"], "msg": error.to_string()}]);
                let body = Json::from(json!({"detail": detail})).into_bytes();
                return Rejection::new(StatusCode::UNPROCESSABLE_ENTITY, body);
            }
            ErrorKind::Unauthenticated => (StatusCode::UNAUTHORIZED, "auth_error"),
            ErrorKind::Forbidden => (StatusCode::FORBIDDEN, "auth_error"),
            ErrorKind::Quota => (StatusCode::FORBIDDEN, "quota_exceeded"),
            ErrorKind::RateLimited => (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error"),
            ErrorKind::NotFound => (StatusCode::NOT_FOUND, "not_found_error"),
            ErrorKind::Taken if self == Shape::SentenceWithConflicts => {
                (StatusCode::CONFLICT, "bad_request_error")
            }
            ErrorKind::Outdated => (StatusCode::CONFLICT, "bad_request_error"),
            ErrorKind::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "no_db_connection"),
            ErrorKind::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error"),
            _ => (StatusCode::BAD_REQUEST, "bad_request_error"),
        };
        match self {
            Shape::Typed => Rejection::typed(status, kind, error.to_string()),
            _ => Rejection::sentence(status, error.to_string()),
        }
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Rejection {
        Shape::Sentence.reject(&error)
    }
}

fn ok(body: impl Into<Value>) -> Result<Response> {
    respond(StatusCode::OK, body)
}

fn respond(status: StatusCode, body: impl Into<Value>) -> Result<Response> {
    Ok(reply::json(status, &body.into()))
}

/// `base` with the members of `more`, which win.
fn merged(base: impl Into<Value>, more: impl Into<Value>) -> Value {
    let mut base = base.into();
    if let (Value::Object(base), Value::Object(more)) = (&mut base, more.into()) {
        base.extend(more);
    }
    base
}
