//! Responses, the headers that every one of them has, and what goes wrong.

use askama::Template;
use bytes::Bytes;
use http::StatusCode;
use http::header::{self, HeaderValue};
use toolyard_gateway::replicas::Place;
use toolyard_policy::Denial;

use crate::request::Request;

/// Nothing but our own files, no inline script or style, no frames, and forms only to ourselves.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) type Response = http::Response<Bytes>;
pub(crate) type Outcome = Result<Response, Problem>;

/// Why a page cannot be shown, or a form was refused.
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) message: String,
}

pub(crate) fn html(status: StatusCode, page: String) -> Response {
    let mut response = Response::new(page.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    response
}

/// `to` is a link to one of our pages.
pub(crate) fn redirect(to: &str) -> Response {
    let mut response = html(StatusCode::SEE_OTHER, String::new());
    let to = HeaderValue::try_from(to).unwrap_or(HeaderValue::from_static("overview"));
    response.headers_mut().insert(header::LOCATION, to);
    response
}

/// Asks the listener to take the request to the replica that has what it needs. `None` if that is this one.
pub(crate) fn elsewhere(place: Place) -> Option<Response> {
    if let Place::Here = place {
        return None;
    }
    let mut response = html(StatusCode::SERVICE_UNAVAILABLE, String::new());
    response.extensions_mut().insert(place);
    Some(response)
}

/// Sends the browser to another site. The policy lets no form redirect there, so a page does.
pub(crate) fn leave(url: &str) -> Outcome {
    #[derive(Template)]
    #[template(path = "leave.html")]
    struct Leave<'a> {
        url: &'a str,
    }
    if !url.starts_with("https://") && !url.starts_with("http://") {
        return Err(Problem::new(StatusCode::BAD_GATEWAY, "The address to go on to is not a web address"));
    }
    Ok(html(StatusCode::OK, Leave { url }.render()?))
}

/// Without a `Path`, a cookie is for the folder of the page that set it: `/ui`, under whatever prefix. So a browser
/// never sends it to a route whose headers could be passed on to a server. `Lax` lets links from elsewhere work.
pub(crate) fn set_cookie(response: &mut Response, request: &Request, name: &str, value: &str, seconds: u64) {
    let secure = if request.is_secure() { "; Secure" } else { "" };
    if let Ok(cookie) =
        format!("{name}={value}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}").try_into()
    {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
}

pub(crate) fn hardened(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("x-frame-options", "DENY"),
        // Under `no-referrer`, a browser sends its own forms with `Origin: null`.
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

impl Problem {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Problem {
        Problem { status, message: message.into() }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Problem {
        Problem::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn title(&self) -> &'static str {
        match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "Not available now",
            status if status.is_server_error() => "Something went wrong",
            _ => "That did not work",
        }
    }
}

impl From<toolyard_admin::Error> for Problem {
    fn from(error: toolyard_admin::Error) -> Problem {
        use toolyard_admin::ErrorKind;
        let status = match error.kind() {
            ErrorKind::Unauthenticated | ErrorKind::Forbidden | ErrorKind::Quota => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Outdated => StatusCode::CONFLICT,
            ErrorKind::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem::new(status, error.to_string())
    }
}

impl From<toolyard_runs::Error> for Problem {
    fn from(error: toolyard_runs::Error) -> Problem {
        use toolyard_runs::ErrorKind;
        let status = match error.kind {
            ErrorKind::Unauthenticated | ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Limit => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Problem::new(status, error.message)
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Problem {
        toolyard_admin::Error::from(denial).into()
    }
}

impl From<askama::Error> for Problem {
    fn from(cause: askama::Error) -> Problem {
        tracing::error!("a page of the console cannot be written: {cause}");
        Problem::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The page cannot be written. The gateway's log says why",
        )
    }
}
