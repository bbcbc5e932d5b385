//! From a tool's arguments to an HTTP request. An argument fills its own place, and can reach no other.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request};
use percent_encoding::percent_decode_str;
use toolyard_wire::{Json, Kind, Object};
use url::Url;

use super::body::METHOD_OVERRIDE;
use super::operation::{Input, Operation, Place};
use super::style::{escaped, stem};
use super::{Api, ApiSource, OpenApi, path};
use crate::HttpConfig;

/// Of all that goes into the URL and the headers, as JSON. Servers refuse far less.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Never an argument, whatever the document says: they frame, route or authenticate the request.
const OUR_HEADERS: &str = "accept accept-encoding authorization connection content-encoding content-length \
    content-type cookie expect forwarded host keep-alive proxy-authorization te trailer transfer-encoding upgrade \
    x-forwarded-host x-http-method x-http-method-override x-method-override x-original-url x-rewrite-url";

/// Where an API is, and what the operator has fixed about each request to it.
pub(crate) struct Site {
    /// Without a slash at its end.
    base_path: String,
    query: String,
    /// In lower case.
    headers: Vec<String>,
    cookies: String,
    encoded_slashes: bool,
}

impl Site {
    pub(crate) fn new(api: &Api, http: &HttpConfig, settings: &OpenApi) -> Result<Site, String> {
        let url =
            Url::parse(http.url.expose().trim()).map_err(|error| format!("the URL is invalid: {error}"))?;
        let base = match &settings.source {
            ApiSource::Url(document) if settings.base_from_document => {
                let named = Url::parse(document.expose()).and_then(|document| document.join(&api.server));
                named.ok().filter(|named| named.origin() == url.origin()).ok_or(
                    "the OpenAPI document puts the API on another origin than its own; set `url` to the API's address",
                )?
            }
            // A document that names no host still says where on its host the API is.
            _ if url.path() == "/" && api.server().is_none() => url.join(&api.server).unwrap_or(url.clone()),
            _ => url.clone(),
        };
        let configured = http.headers.iter().map(|(name, _)| name).chain(&settings.reserved_headers);
        let configured =
            configured.map(String::as_str).chain(http.bearer.as_ref().map(|it| it.header.as_str()));
        let cookies = http.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("cookie"));
        Ok(Site {
            base_path: base.path().trim_end_matches('/').into(),
            query: url.query().unwrap_or_default().into(),
            headers: configured.map(str::to_lowercase).collect(),
            cookies: cookies.map(|(_, cookies)| cookies.expose().into()).unwrap_or_default(),
            encoded_slashes: settings.encoded_slashes,
        })
    }

    /// Whether the input is ours or the operator's to set, so that it is no argument.
    pub(super) fn fixes(&self, input: &Input) -> bool {
        match &input.place {
            Place::Header(name) => OUR_HEADERS.split(' ').any(|ours| name == ours) || self.has_header(name),
            Place::Query => has_pair(&self.query, '&', &input.name),
            Place::Cookie => has_pair(&self.cookies, ';', &input.name),
            Place::Path | Place::Body(_) => false,
        }
    }

    /// CGI and WSGI servers read `_` as `-`.
    fn has_header(&self, name: &HeaderName) -> bool {
        self.headers.iter().any(|fixed| fixed.replace('_', "-") == name.as_str().replace('_', "-"))
    }

    /// For a liveness probe.
    pub(crate) fn probe(&self) -> Result<Request<Bytes>, String> {
        request(Method::HEAD, format!("{}/", self.base_path), &[], HeaderMap::new(), Bytes::new())
    }
}

impl Api {
    /// `None` if there is no such tool. The request's URI is only a path and a query.
    pub(crate) fn request(
        &self,
        site: &Site,
        tool: &str,
        arguments: &Object,
    ) -> Option<Result<Request<Bytes>, String>> {
        let operation = &self.operations[*self.by_name.get(tool)?];
        Some(check(operation, site, arguments).and_then(|()| self.encode(operation, site, arguments)))
    }

    fn encode(
        &self,
        operation: &Operation,
        site: &Site,
        arguments: &Object,
    ) -> Result<Request<Bytes>, String> {
        let path = self.path(operation, site, arguments)?;
        let mut query = vec![site.query.clone(), operation.path.query.clone()];
        let (mut headers, mut cookies, mut body) = (HeaderMap::new(), Vec::new(), Bytes::new());
        for input in operation.arguments(site) {
            let is_body = matches!(input.place, Place::Body(_));
            let given = arguments
                .get(&input.argument)
                .filter(|value| !value.is_null() || (is_body && input.required));
            let Some(value) = given else { continue };
            let mut add = || -> Result<(), String> {
                match &input.place {
                    Place::Path => {}
                    Place::Query => query.extend(pairs(operation, site, input, value)?),
                    Place::Cookie => cookies.extend(pairs(operation, site, input, value)?),
                    Place::Header(name) => {
                        let text = input.style.inline(
                            &input.name,
                            value,
                            |text| Ok(text.to_owned()),
                            str::to_owned,
                        )?;
                        headers.insert(name.clone(), header_value(&text)?);
                    }
                    Place::Body(rules) => {
                        let (media_type, bytes) =
                            rules.encode(value, |key| is_anothers(operation, site, input, key))?;
                        headers.insert(CONTENT_TYPE, header_value(&media_type)?);
                        body = bytes;
                    }
                }
                Ok(())
            };
            add().map_err(|why| format!("`{}` {why}", input.argument))?;
        }
        if !cookies.is_empty() {
            cookies.extend(Some(site.cookies.clone()).filter(|fixed| !fixed.is_empty()));
            headers.insert(COOKIE, header_value(&cookies.join("; "))?);
        }
        if !site.has_header(&ACCEPT) {
            let accept = operation.accept.as_ref().map_or("*/*".into(), |json| format!("{json}, */*;q=0.5"));
            headers.insert(ACCEPT, header_value(&accept)?);
        }
        // Without it some servers answer 411.
        if body.is_empty() && matches!(operation.method, Method::POST | Method::PUT | Method::PATCH) {
            headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
        }
        query.retain(|part| !part.is_empty());
        request(operation.method.clone(), path, &query, headers, body)
    }

    fn path(&self, operation: &Operation, site: &Site, arguments: &Object) -> Result<String, String> {
        let segments = operation.path.fill(|name| {
            let mut inputs = operation.inputs.iter();
            let input = inputs.find(|input| matches!(input.place, Place::Path) && input.name == name);
            let input = input.ok_or("the path has an unknown parameter")?;
            let value = arguments.get(&input.argument).cloned().unwrap_or(Json::NULL);
            let text =
                input.style.inline(name, &value, |text| path::escape(text, site.encoded_slashes), escaped);
            let text =
                text.and_then(
                    |text| if text.trim().is_empty() { Err("cannot be empty".into()) } else { Ok(text) },
                );
            text.map_err(|why| format!("`{}` {why}", input.argument))
        })?;
        // A grant of one operation must not reach another.
        let mut rivals = self.operations.iter().filter(|other| other.method == operation.method);
        if rivals.any(|other| other.path.takes_over(&operation.path, &segments)) {
            return Err("these arguments make the path of another operation".into());
        }
        Ok(format!("{}/{}", site.base_path, segments.join("/")))
    }
}

fn check(operation: &Operation, site: &Site, arguments: &Object) -> Result<(), String> {
    let inputs: Vec<_> = operation.arguments(site).collect();
    let mut head_bytes = 0;
    for (name, value) in arguments.iter() {
        let Some(input) = inputs.iter().find(|input| input.argument == name) else {
            let known: Vec<_> = inputs.iter().map(|input| format!("`{}`", input.argument)).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(format!("there is no argument `{name:.100}`; this tool takes {known}"));
        };
        let kind = value.kind();
        if matches!(kind, Kind::Array | Kind::Object) && !input.containers.contains(&kind) {
            return Err(format!("`{name}` cannot be {kind}"));
        }
        head_bytes += if matches!(input.place, Place::Body(_)) { 0 } else { value.as_bytes().len() };
    }
    if head_bytes > MAX_HEAD_BYTES {
        return Err("the arguments are too long for a URL and headers".into());
    }
    let is_given = |input: &Input| match input.place {
        Place::Body(_) => arguments.get(&input.argument).is_some(),
        _ => arguments.present(&input.argument).is_some(),
    };
    match inputs.iter().find(|input| input.required && !is_given(input)) {
        Some(input) => Err(format!("`{}` is required", input.argument)),
        None => Ok(()),
    }
}

/// An object's members become names of their own, so they must not be those of another parameter.
fn pairs(operation: &Operation, site: &Site, input: &Input, value: &Json) -> Result<Vec<String>, String> {
    let write = |(key, text): (String, String)| match key != input.name
        && is_anothers(operation, site, input, &key)
    {
        true => Err(format!("cannot set `{key:.100}`, which is another parameter")),
        false => Ok(format!("{}={text}", escaped(&key))),
    };
    input.style.pairs(&input.name, value, |text| input.style.escape(text))?.into_iter().map(write).collect()
}

/// Whether a server could take `key`, which `input` writes, for something else. Many read the query, the cookies
/// and a form as one set of names.
fn is_anothers(operation: &Operation, site: &Site, input: &Input, key: &str) -> bool {
    let (wanted, is_body) = (stem(key), matches!(input.place, Place::Body(_)));
    // `filter[a]` and `filter[b]` may be two parameters.
    let is_own = !is_body && wanted == stem(&input.name);
    let is_meant = |name: &str| name.eq_ignore_ascii_case(key) || (!is_own && stem(name) == wanted);
    let is_set = |other: &Input| match &other.place {
        Place::Query | Place::Cookie => (is_body || other.name != input.name) && is_meant(&other.name),
        Place::Body(body) => !is_body && body.field_names().any(is_meant),
        Place::Path | Place::Header(_) => false,
    };
    let queries = names(&site.query, '&').chain(names(&operation.path.query, '&'));
    is_meant(METHOD_OVERRIDE)
        || operation.inputs.iter().any(is_set)
        || queries.chain(names(&site.cookies, ';')).any(|name| is_meant(&name))
}

fn has_pair(pairs: &str, between: char, name: &str) -> bool {
    names(pairs, between).any(|known| known.eq_ignore_ascii_case(name))
}

fn names(pairs: &str, between: char) -> impl Iterator<Item = Cow<'_, str>> {
    let names = pairs.split(between).filter_map(|pair| pair.trim().split('=').next());
    names.filter(|name| !name.is_empty()).map(|name| percent_decode_str(name).decode_utf8_lossy())
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    HeaderValue::from_str(text).map_err(|_| "holds a line break or control character".into())
}

fn request(
    method: Method,
    path: String,
    query: &[String],
    headers: HeaderMap,
    body: Bytes,
) -> Result<Request<Bytes>, String> {
    let target = if query.is_empty() { path } else { format!("{path}?{}", query.join("&")) };
    let target =
        http::uri::PathAndQuery::try_from(target).map_err(|_| "the arguments are too long for a URL")?;
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (method, target.into(), headers);
    Ok(request)
}
