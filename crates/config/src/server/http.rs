//! A server that is a URL.

use http::{HeaderName, HeaderValue};
use toolyard_upstream::{Addresses, ClientCertificate, HttpConfig, HttpStyle, Redirects, Verify};
use toolyard_wire::Secret;

use super::credentials::{Credentials, frames_the_message};
use super::personal::OwnVariables;
use super::{Author, Context, Document};
use crate::read::{Field, Section};
use crate::{MASK, mask};

/// Of each kind: fixed headers, headers that callers may pass, and variables for them.
const MAX_HEADERS: usize = 128;
const MAX_HEADER_BYTES: usize = 64 << 10;

pub(super) const KEYS: &[&str] = &[
    "headers",
    "static_headers",
    "http_headers",
    "env_http_headers",
    "bearer_token",
    "bearer_token_env_var",
    "extra_headers",
    "identity_header",
    "skip_preflight",
    "sse_post_path",
    "ssl_verify",
    "client_cert",
    "client_key",
    "redirects",
    "strict_redirect_headers",
    "headers_helper",
];

pub(super) fn read(
    entry: &mut Section<'_>,
    url: Option<(Field<'_>, &str)>,
    style: HttpStyle,
    context: &Context<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) -> Option<HttpConfig> {
    let mut http = HttpConfig::new(url.as_ref().map_or("", |(_, text)| text.trim()));
    http.style = style;
    http.allow_networks = context.settings.allow_networks.clone();
    if context.author != Author::Operator {
        http.addresses = Addresses::PublicOr(http.allow_networks.clone());
    }
    http.headers = read_headers(entry, credentials, document);
    credentials.read_caller_headers(entry, &mut http, context, document);
    entry.set("skip_preflight", &mut http.skip_preflight, |field| field.leniently(Field::flag));
    http.sse_post_path = entry.read("sse_post_path", Field::word);
    entry.set("redirects", &mut http.redirects, |field| {
        match field.choice(&[("same_origin", Redirects::SameOrigin), ("any_origin", Redirects::AnyOrigin)])? {
            Redirects::AnyOrigin if context.author != Author::Operator => {
                field.fail("only the operator may allow redirects to other origins", "give the final URL")
            }
            redirects => Some(redirects),
        }
    });
    // No configured header ever follows a redirect to another origin.
    entry.skip(&["strict_redirect_headers"]);
    entry.set("ssl_verify", &mut http.verify, |field| match field.as_switch() {
        Some(true) => Some(Verify::SystemRoots),
        Some(false) => Some(Verify::Disabled),
        None => existing_file(field).map(Verify::Bundle),
    });
    http.client_certificate = read_certificate(entry);
    if let Some(helper) = entry.get("headers_helper") {
        helper.error("toolyard does not run a program to get headers", "write them under `headers`");
    }

    let (field, text) = url?;
    document.put("url", mask::url(&field.shown()));
    field.http_url(text)?;
    Some(http)
}

fn read_headers(
    entry: &mut Section<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) -> Vec<(String, Secret)> {
    let mut headers: Vec<(String, Secret)> = Vec::new();
    let mut shown = serde_json::Map::new();
    let mut add = |field: &Field<'_>, name: &str, value: Option<String>, show: String| {
        let name = name.trim();
        shown.insert(name.to_owned(), show.into());
        let Some((header, value)) =
            header_name(field, name).zip(value.and_then(|text| header_value(field, &text)))
        else {
            return;
        };
        if frames_the_message(&header) {
            field.warn("is set by the HTTP client itself, so it is ignored", "remove it");
        } else if headers.iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            field.error(format!("sets the header {name} a second time"), "keep one of the two");
        } else {
            headers.push((name.to_owned(), value));
        }
    };
    let own = OwnVariables::read(entry, document);
    for map in entry.all(&["headers", "static_headers", "http_headers"]).into_iter().filter(is_few) {
        for (name, field) in map.members() {
            if field.is_null() {
                field.warn("has no value, so the header is not sent", "give one, or remove it");
                continue;
            }
            let value = own.expand(&field, name, &mut credentials.personal);
            add(&field, name, value, mask::named(name, &field.shown()));
        }
    }
    own.warn_unused(entry, &credentials.personal);
    // Codex leaves such a header out when its variable is unset.
    if let Some(map) = entry.get("env_http_headers").filter(is_few) {
        for (name, field) in map.members() {
            let Some(variable) = field.word() else { continue };
            match field.variable(&variable) {
                Some(value) => add(&field, name, Some(value), MASK.to_owned()),
                None => field
                    .warn(format!("the variable {variable} is not set, so the header is not sent"), "set it"),
            }
        }
    }
    let bearer = |token: Option<String>| token.map(|token| format!("Bearer {}", token.trim()));
    if let Some(field) = entry.get("bearer_token") {
        add(&field, "Authorization", bearer(field.text()), MASK.to_owned());
    }
    if let Some(field) = entry.get("bearer_token_env_var") {
        let token = field.word().and_then(|name| field.variable(&name).or_else(|| field.unset(&name)));
        add(&field, "Authorization", bearer(token), MASK.to_owned());
    }
    document.put("static_headers", shown);
    headers
}

pub(super) fn is_few(field: &Field<'_>) -> bool {
    let commas = field.node.scalar().map_or(0, |text| text.matches(',').count());
    let is_few = field.node.entries().len() + field.node.items().len() + commas <= MAX_HEADERS;
    if !is_few {
        field.error(format!("has more than {MAX_HEADERS} entries"), "use fewer");
    }
    is_few
}

pub(super) fn header_name(field: &Field<'_>, name: &str) -> Option<HeaderName> {
    name.parse().ok().or_else(|| field.fail("is not a header's name", "use letters, digits and `-`"))
}

pub(super) fn header_value(field: &Field<'_>, value: &str) -> Option<Secret> {
    match HeaderValue::from_str(value.trim()) {
        Ok(_) if value.len() > MAX_HEADER_BYTES => {
            field.fail(format!("is longer than {} KiB", MAX_HEADER_BYTES >> 10), "shorten it")
        }
        Ok(_) => Some(value.trim().into()),
        Err(_) => field
            .fail("holds a line break, or something else that is not printable ASCII", "remove or encode it"),
    }
}

fn read_certificate(entry: &mut Section<'_>) -> Option<ClientCertificate> {
    let (certificate, key) = (entry.get("client_cert"), entry.get("client_key"));
    let Some(certificate) = certificate else {
        return key?.fail("needs a `client_cert` beside it", "add the certificate's path");
    };
    let (certificate, key, passphrase) = match (&certificate.items()[..], key) {
        ([one], key) => (one.clone(), key, None),
        ([_, _, ..], Some(key)) => {
            return key.fail("`client_cert` already names a key", "remove one of the two");
        }
        ([certificate, key], None) => (certificate.clone(), Some(key.clone()), None),
        ([certificate, key, passphrase], None) => (certificate.clone(), Some(key.clone()), passphrase.text()),
        _ => {
            return certificate.fail("is not understood", "give a path, or `[certificate, key, passphrase]`");
        }
    };
    let key = key.as_ref().and_then(existing_file);
    let certificate = existing_file(&certificate)?;
    entry.field.reader.notes.keep_private(key.as_ref().unwrap_or(&certificate));
    let mut files = ClientCertificate::new(certificate);
    (files.key, files.passphrase) = (key, passphrase.map(Secret::from));
    Some(files)
}

fn existing_file(field: &Field<'_>) -> Option<std::path::PathBuf> {
    match field.file_path()? {
        path if path.is_file() => Some(path),
        path => field.fail(format!("there is no file at {}", path.display()), "give the path of a PEM file"),
    }
}
