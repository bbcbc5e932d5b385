//! A server that is a REST API, described by an OpenAPI document.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use toolyard_upstream::{Api, ApiSource, HttpConfig, HttpStyle, OpenApi};

use super::credentials::Credentials;
use super::{Context, Document, http};
use crate::read::{Field, Section};
use crate::source::Dialect;
use crate::{mask, profiles};

pub(super) fn read<'a>(
    entry: &mut Section<'a>,
    spec_path: &Field<'a>,
    url: Option<(Field<'a>, &str)>,
    context: &Context<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) -> Option<HttpConfig> {
    let (source, home) = read_source(spec_path, context).unzip();
    let is_implied = url.is_none();
    let implied = home.flatten().filter(|_| is_implied);
    if is_implied && implied.is_none() && source.is_some() {
        spec_path
            .error("names a document that does not say where the API is", "set `url` to the API's address");
    }
    let url = url.or_else(|| Some((spec_path.clone(), implied.as_deref()?)));
    let http = http::read(entry, url, HttpStyle::Streamable, context, credentials, document);
    if is_implied {
        document.0.shift_remove("url");
    }
    document.put("spec_path", mask::url(&spec_path.shown()));
    let encoded_slashes = entry.read("encoded_slashes", Field::flag).unwrap_or(false);

    if let Some(assertion) = entry.get("assertion").filter(|field| !field.is_off()) {
        assertion.error("travels in MCP's `_meta`, which a REST API does not get", "use `identity_header`");
    }
    if spec_path.reader.source.dialect == Dialect::LiteLlm {
        for list in entry.all(&["allowed_tools", "disallowed_tools", "allowed_params"]) {
            list.warn(
                "must spell each `operationId` in its own case, which LiteLLM lowers",
                "check the names",
            );
        }
    }

    let mut settings = OpenApi::new(source?);
    settings.base_from_document = is_implied && matches!(settings.source, ApiSource::Url(_));
    settings.encoded_slashes = encoded_slashes;
    // A caller may come without these, and its model must not make them up.
    let reserved = credentials.identity.iter().map(|(name, _)| name).chain(&credentials.extra_headers);
    settings.reserved_headers.extend(reserved.map(|name| name.as_str().to_owned()));
    let mut http = http?;
    http.openapi = Some(settings);
    Some(http)
}

/// With the address that stands in for a missing `url`.
fn read_source(field: &Field<'_>, context: &Context<'_>) -> Option<(ApiSource, Option<String>)> {
    let written = field.word()?;
    if written.contains("://") {
        let origin = field.http_url(&written)?.origin().ascii_serialization();
        return Some((ApiSource::Url(written.into()), Some(origin)));
    }
    if field.reader.source.path.is_none() {
        let remedy = "give the OpenAPI document's URL, or define this server in the config file";
        return field.fail("file paths are not accepted over the API", remedy);
    }
    let path = field.file_path()?;
    if context.confined && !profiles::is_within(&path, &field.reader.source.folder) {
        return field.fail("is not a file in this profile's folder", "move it there");
    }
    let remedy = "give the path or URL of an OpenAPI document";
    if !path.is_file() {
        return field.fail(format!("there is no file at {}", path.display()), remedy);
    }
    let mut bytes = Vec::new();
    let read =
        File::open(&path).and_then(|file| file.take(Api::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    let api = match read.map_err(|cause| cause.to_string()).and_then(|_| Api::parse(&bytes)) {
        Ok(api) => api,
        Err(why) => return field.fail(format!("{} cannot be used: {why}", path.display()), remedy),
    };
    api.notes().iter().for_each(|note| field.warn(note, "change the document if that matters"));
    let home = api.server().map(String::from);
    Some((ApiSource::Read(Arc::new(api)), home))
}
