//! The management API: LiteLLM's routes and ours, over the operations of the admin crate.

mod operate;

use http::StatusCode;
use toolyard_admin::{Error, ErrorKind};

use crate::reply::Rejection;
use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    operate::register(table);
}

fn status_of(error: &Error) -> StatusCode {
    match error.kind() {
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::BAD_REQUEST,
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Rejection {
        Rejection::sentence(status_of(&error), error.to_string())
    }
}
