//! The way in for `fuzz/`.

use std::sync::Arc;

use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, TRANSFER_ENCODING};
use toolyard_wire::{Json, Object};
use url::Url;

use super::operation::{Operation, Place};
use super::{Api, ApiSource, OpenApi, Site};
use crate::HttpConfig;

const BASE: &str = "http://api.test/v1?tenant=ours";

/// Reads `document`, and calls each operation with those of `arguments` that it takes.
pub fn fuzz_openapi(document: &[u8], arguments: &Object) {
    let Ok(api) = Api::parse(document).map(Arc::new) else { return };
    let mut http = HttpConfig::new(BASE);
    http.headers = vec![("x-user".into(), "ours".into()), ("cookie".into(), "session=ours".into())];
    for encoded_slashes in [false, true] {
        let settings = OpenApi { encoded_slashes, ..OpenApi::new(ApiSource::Read(api.clone())) };
        let site = Site::new(&api, &http, &settings).expect("the base is sound");
        Json::parse(api.tools(&site).text().to_owned()).expect("the tools are JSON");
        for operation in &api.operations {
            let mut own = arguments.clone();
            own.retain(|name, _| operation.arguments(&site).any(|input| input.argument == name));
            if let Ok(request) = api.request(&site, &operation.name, &own).expect("each name is a tool") {
                check_target(operation, &request);
                check_headers(operation, &own, &request);
            }
        }
    }
}

/// As a server would read it, with dots resolved and escapes decoded.
fn check_target(operation: &Operation, request: &Request<Bytes>) {
    assert_eq!((request.method(), request.uri().authority()), (&operation.method, None));
    let url = Url::parse(BASE).and_then(|base| base.join(&request.uri().to_string())).expect("it is a URL");
    assert_eq!((url.host_str(), url.fragment()), (Some("api.test"), None));

    let shape = operation.path.fill(|_| Ok("{}".into())).expect("braces are no dots");
    let path = url.path().strip_prefix("/v1/").expect("the path is under the base");
    assert_eq!(path.split('/').count(), shape.len(), "{url}");
    for (segment, shape) in path.split('/').zip(&shape) {
        let (opening, closing) = (shape.split("{}").next(), shape.rsplit("{}").next());
        assert!(opening.is_some_and(|opening| segment.starts_with(opening)), "{url}");
        assert!(closing.is_some_and(|closing| segment.ends_with(closing)), "{url}");
        assert_eq!(segment.is_empty(), shape.is_empty(), "{url}");
    }

    let tenants = |query: &str| {
        url::form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| name == "tenant").count()
    };
    assert_eq!(tenants(url.query().unwrap_or_default()), 1 + tenants(&operation.path.query), "{url}");
}

fn check_headers(operation: &Operation, arguments: &Object, request: &Request<Bytes>) {
    for (name, value) in request.headers() {
        let mut given = operation.inputs.iter().filter(|input| arguments.get(&input.argument).is_some());
        let is_given = given.any(|input| matches!(&input.place, Place::Header(own) if own == name));
        assert_ne!(is_given, [ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, COOKIE].contains(name), "{name}");
        assert!(name != "x-user" && ![AUTHORIZATION, HOST, TRANSFER_ENCODING].contains(name), "{name}");
        if name == COOKIE {
            let cookies = String::from_utf8_lossy(value.as_bytes());
            let sessions = cookies.split(';').filter_map(|cookie| cookie.trim().strip_prefix("session="));
            assert_eq!(sessions.collect::<Vec<_>>(), ["ours"]);
        }
    }
}
