//! Reading the audit log, in our shape and in LiteLLM's.

mod query;
mod records;
mod spend_logs;

use http::{Method, StatusCode};
use toolyard_admin::{Error, ErrorKind};

use crate::reply::Rejection;
use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    table.add(Method::GET, "/v1/audit", async |request| {
        records::list(&request).await.map_err(Fault::into_ours)
    });
    table.add(Method::GET, "/spend/logs", async |request| {
        spend_logs::all(&request).await.map_err(Fault::into_litellms)
    });
    table.add(Method::GET, "/spend/logs/v2", async |request| {
        spend_logs::paged(&request).await.map_err(Fault::into_litellms)
    });
}

struct Fault {
    status: StatusCode,
    message: String,
}

impl Fault {
    fn invalid(message: String) -> Fault {
        Fault { status: StatusCode::BAD_REQUEST, message }
    }

    fn into_ours(self) -> Rejection {
        Rejection::sentence(self.status, self.message)
    }

    fn into_litellms(self) -> Rejection {
        let kind = match self.status {
            StatusCode::BAD_REQUEST => "bad_request_error",
            StatusCode::UNAUTHORIZED => "auth_error",
            _ => "internal_server_error",
        };
        Rejection::typed(self.status, kind, self.message)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Fault {
        let status = match error.kind() {
            ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Fault { status, message: error.to_string() }
    }
}
