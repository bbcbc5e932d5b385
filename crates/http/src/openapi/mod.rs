//! `/openapi.json`, made from the route table so that no route can be missing, and the config file's schema.

mod fields;
mod operations;

use std::sync::LazyLock;

use bytes::Bytes;
use http::{Method, StatusCode};
use serde_json::{Map, Value, json};

use self::fields::{expand, object};
use self::operations::{Operation, describe};
use crate::reply::{self, Outcome, Rejection};
use crate::router::{Table, routes};

static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| document().to_string().into());
static CONFIG_SCHEMA: LazyLock<Bytes> = LazyLock::new(|| toolyard_config::schema().to_string().into());

pub(crate) fn register(table: &mut Table) {
    table.add_public("/openapi.json", |_| made_once(&DOCUMENT));
    table.add_public("/config.schema.json", |_| made_once(&CONFIG_SCHEMA));
}

async fn made_once(text: &'static LazyLock<Bytes>) -> Outcome {
    let text = match LazyLock::get(text) {
        Some(text) => Ok(text.clone()),
        None => tokio::task::spawn_blocking(|| LazyLock::force(text).clone()).await,
    };
    let text =
        text.map_err(|_| Rejection::detail(StatusCode::SERVICE_UNAVAILABLE, "The gateway is stopping"))?;
    Ok(reply::encoded(StatusCode::OK, text))
}

fn document() -> Value {
    let mut paths = json!({});
    for (method, path, is_keyed) in routes() {
        paths[path.replace("{*", "{")][method.as_str().to_lowercase()] = operation(&method, path, is_keyed);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "toolyard",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "A gateway for the Model Context Protocol. A key acts in its own tenant. The master key \
                acts in `default`, or in another tenant with `/p/{tenant}` before the path.",
        },
        "security": [{"bearer": []}, {"litellm": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "litellm": {"type": "apiKey", "in": "header", "name": "x-litellm-api-key"},
            },
            "responses": {"Refusal": {
                "description": "The cause and the remedy, in `error.message` or in `detail`",
                "content": {"application/json": {"schema": {
                    "type": "object",
                    "properties": {"error": object("message type code"), "detail": {}},
                }}},
            }},
        },
    })
}

fn operation(method: &Method, path: &str, is_keyed: bool) -> Value {
    let Operation { tag, status, summary, query, body, reply } = describe(method, path).unwrap_or_default();
    let placeholders =
        path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.trim_matches('*')));
    let in_path = placeholders
        .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
    let in_query = expand(query).into_iter().map(|(name, required, schema)| {
        json!({"name": name, "in": "query", "required": required, "description": schema["description"], "schema": schema})
    });
    let content: Map<_, _> = match reply {
        "" => Map::new(),
        _ if reply.contains('/') => reply.split(' ').map(|kind| (kind.to_owned(), json!({}))).collect(),
        _ => Map::from_iter([("application/json".to_owned(), json!({"schema": object(reply)}))]),
    };
    let success = if status == 0 { StatusCode::OK } else { StatusCode::from_u16(status).unwrap_or_default() };
    let words = path.split(|c: char| !c.is_ascii_alphanumeric() && c != '{').filter(|word| !word.is_empty());
    let name = words.map(|word| word.replace('{', "by_")).collect::<Vec<_>>().join("_");
    let mut operation = json!({
        "operationId": format!("{}_{name}", method.as_str().to_lowercase()),
        "tags": [tag],
        "summary": summary,
        "parameters": in_path.chain(in_query).collect::<Value>(),
        "responses": {
            success.as_str(): {"description": success.canonical_reason(), "content": content},
            "default": {"$ref": "#/components/responses/Refusal"},
        },
    });
    if !body.is_empty() {
        let schema = object(body);
        let required = schema.get("required").is_some();
        operation["requestBody"] =
            json!({"required": required, "content": {"application/json": {"schema": schema}}});
    }
    if !is_keyed {
        operation["security"] = json!([]);
    }
    operation
}

/// What a route, a description or a field lacks. For the test that keeps the document whole.
pub fn openapi_gaps() -> Vec<String> {
    let all = routes();
    let bare = all.iter().filter(|(method, path, _)| describe(method, path).is_none());
    let mut gaps: Vec<_> =
        bare.map(|(method, path, _)| format!("{method} {path} has no description")).collect();
    for (route, operation) in operations::all() {
        if !all.iter().any(|(method, path, _)| operations::names(route, method, path)) {
            gaps.push(format!("{route} is described, and is no route"));
        }
        let lists =
            [operation.query, operation.body, operation.reply].into_iter().filter(|list| !list.contains('/'));
        let unknown = lists.flat_map(expand).filter(|(.., schema)| schema["description"].is_null());
        gaps.extend(unknown.map(|(name, ..)| format!("the field {name} of {route} has no description")));
    }
    gaps
}
