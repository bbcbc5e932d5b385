//! A browser's request: its query, form and cookies, and where it came from.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{self, AsHeaderName};
use http::{HeaderMap, Method, StatusCode, Uri};
use toolyard_gateway::Gateway;

use crate::reply::Problem;

/// A grant editor sends one for each tool.
const MOST_FIELDS: usize = 20_000;

pub(crate) struct Request {
    pub(crate) method: Method,
    pub(crate) uri: Uri,
    pub(crate) query: Params,
    pub(crate) form: Params,
    pub(crate) address: IpAddr,
    pub(crate) internal: bool,
    headers: HeaderMap,
    public_url: Option<String>,
}

/// The fields of a query or a form, in their order.
#[derive(Clone, Default)]
pub(crate) struct Params(Vec<(String, String)>);

impl Request {
    pub(crate) fn read(
        request: http::Request<Bytes>,
        address: IpAddr,
        internal: bool,
        gateway: &Gateway,
    ) -> Result<Request, Problem> {
        let (http::request::Parts { method, uri, headers, .. }, body) = request.into_parts();
        let (query, form) = (Params::read(uri.query().unwrap_or_default().as_bytes())?, Params::read(&body)?);
        let public_url =
            gateway.settings().public_url.as_deref().map(|url| url.trim_end_matches('/').to_owned());
        Ok(Request { method, uri, query, form, address, internal, headers, public_url })
    }

    /// The page's name.
    pub(crate) fn name(&self) -> &str {
        self.uri.path().trim_start_matches("/ui").trim_matches('/')
    }

    /// A link to this page, with its query.
    pub(crate) fn here(&self) -> String {
        self.uri.query().map_or_else(|| self.name().to_owned(), |query| format!("{}?{query}", self.name()))
    }

    pub(crate) fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap_or_default())
    }

    /// A browser may hold several of one name, under different paths.
    pub(crate) fn cookies<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let lines = self.headers.get_all(header::COOKIE).into_iter();
        // Another program on this host may have set one that is not ASCII.
        let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        pairs.filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether our own script sent it, to refresh a part of a page.
    pub(crate) fn is_refresh(&self) -> bool {
        self.header("x-toolyard-refresh").is_some()
    }

    /// Whether the browser says that another origin's page sent it. `SameSite` alone lets in a site's other ports
    /// and subdomains, and the sign-in form has no session to bind a token to.
    pub(crate) fn is_from_elsewhere(&self) -> bool {
        match (self.header("sec-fetch-site"), self.header(header::ORIGIN)) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => {
                let is_public =
                    self.public_url.as_deref().is_some_and(|url| authority(url) == authority(origin));
                !(is_public || authority(origin).eq_ignore_ascii_case(self.host()))
            }
            (None, None) => false,
        }
    }

    /// Whether the browser reached us over TLS, which a proxy has ended.
    pub(crate) fn is_secure(&self) -> bool {
        let is_public =
            |url: &str| url.starts_with("https://") && authority(url).eq_ignore_ascii_case(self.host());
        self.header(header::ORIGIN).is_some_and(|origin| origin.starts_with("https://"))
            || self.header("x-forwarded-proto") == Some("https")
            || self.public_url.as_deref().is_some_and(is_public)
    }

    /// Where clients find the gateway, without a final slash.
    pub(crate) fn base_url(&self) -> String {
        let scheme = if self.is_secure() { "https" } else { "http" };
        self.public_url.clone().unwrap_or_else(|| format!("{scheme}://{}", self.host()))
    }

    fn host(&self) -> &str {
        self.header(header::HOST).unwrap_or_default()
    }
}

fn authority(url: &str) -> &str {
    url.split_once("://").and_then(|(_, rest)| rest.split('/').next()).unwrap_or("\0")
}

impl Params {
    fn read(text: &[u8]) -> Result<Params, Problem> {
        let pairs: Vec<_> = form_urlencoded::parse(text).into_owned().take(MOST_FIELDS + 1).collect();
        if pairs.len() > MOST_FIELDS {
            let why = format!("A form may have {MOST_FIELDS} fields. Use the API for a change this large");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        Ok(Params(pairs))
    }

    /// The values of this name, as they were sent.
    pub(crate) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// The first value, trimmed. Empty if there is none.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default().trim()
    }

    /// As [`Params::text`], unless that is empty.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|value| !value.is_empty())
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn push(&mut self, name: &str, value: impl ToString) {
        self.0.push((name.to_owned(), value.to_string()));
    }

    /// A link to `page` with these fields, but for `changes`.
    pub(crate) fn link(&self, page: &str, changes: &[(&str, &str)]) -> String {
        let kept = self.0.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        let pairs: Vec<_> =
            kept.map(|(name, value)| (&**name, &**value)).chain(changes.iter().copied()).collect();
        crate::show::link(page, &pairs)
    }
}
