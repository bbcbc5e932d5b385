//! A REST API as tools: reads an OpenAPI document, and turns calls into requests and responses into results.
//!
//! Nothing here does I/O. The session that does is in `session/openapi.rs`.

mod body;
mod document;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod operation;
mod path;
mod request;
mod response;
mod schema;
mod style;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};
use toolyard_wire::{Json, Secret};
use url::Url;

use document::Document;
use operation::Operation;
pub(crate) use request::Site;
pub(crate) use response::result;

const MAX_NOTES: usize = 50;
/// `trace` is not among them: its response would show the credential to the caller.
const METHODS: [&str; 7] = ["get", "put", "post", "delete", "options", "head", "patch"];

/// Makes an HTTP server a REST API, whose operations are offered as tools.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct OpenApi {
    pub source: ApiSource,
    /// The server's `url` is only an origin, and the document says where on it the API is.
    pub base_from_document: bool,
    /// A path parameter may hold slashes, which are sent as `%2F`. Many servers decode those before they route.
    pub encoded_slashes: bool,
    /// Headers that no argument may set, even where they are not configured.
    pub reserved_headers: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ApiSource {
    Read(Arc<Api>),
    /// Fetched on each connect; with the server's credential only if it is on the server's origin.
    Url(Secret),
}

impl OpenApi {
    pub fn new(source: ApiSource) -> OpenApi {
        OpenApi { source, base_from_document: false, encoded_slashes: false, reserved_headers: Vec::new() }
    }
}

/// The operations of one OpenAPI document. Two are equal if their documents' bytes are.
pub struct Api {
    digest: [u8; 32],
    pub(crate) title: String,
    pub(crate) version: String,
    /// An absolute URL, or one relative to wherever the API is.
    server: String,
    operations: Vec<Operation>,
    by_name: HashMap<String, usize>,
    notes: Vec<String>,
}

impl Api {
    pub const MAX_BYTES: usize = 32 << 20;

    /// Reads Swagger 2.0, OpenAPI 3.0 or 3.1, as JSON or YAML. An error quotes nothing from the document.
    pub fn parse(bytes: &[u8]) -> Result<Api, String> {
        let document = Document::parse(bytes)?;
        let mut operations = Vec::new();
        for (path, item) in members(&document.root["paths"]).filter(|(path, _)| !path.starts_with("x-")) {
            let item = match document.follow(item) {
                Ok(item) => item,
                Err(why) => {
                    document.note(format!("{path:.200} is left out: {why}"));
                    continue;
                }
            };
            for method in METHODS.into_iter().filter(|method| item[method].is_object()) {
                match Operation::read(&document, method, path, item) {
                    Ok(operation) => operations.push(operation),
                    Err(why) => {
                        document.note(format!("{} {path:.200} is left out: {why}", method.to_uppercase()))
                    }
                }
                document.check_budget()?;
            }
        }
        if operations.is_empty() {
            let first = document.into_notes().first().map(|note| format!(" ({note})")).unwrap_or_default();
            return Err(format!("it has no usable operation under `paths`{first}"));
        }
        let about = |key: &str| match &document.root["info"][key] {
            Value::Number(number) => number.to_string(),
            other => format!("{:.200}", text(other)),
        };
        Ok(Api {
            digest: Sha256::digest(bytes).into(),
            title: about("title"),
            version: about("version"),
            server: document.server(),
            by_name: settle_names(&mut operations),
            operations,
            notes: document.into_notes(),
        })
    }

    /// Where the document says that the API is, if it names a host.
    pub fn server(&self) -> Option<Url> {
        Url::parse(&self.server).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
    }

    /// What was left out or simplified, for the operator.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(crate) fn tools(&self, site: &Site) -> Json {
        let tools: Vec<_> = self.operations.iter().map(|operation| operation.tool(site)).collect();
        Json::array_of(&tools)
    }
}

/// The first to claim a name keeps it. Another takes a number, but never one that is a third's own name.
fn settle_names(operations: &mut [Operation]) -> HashMap<String, usize> {
    let claimed: HashSet<_> = operations.iter().map(|operation| operation.name.clone()).collect();
    let (mut by_name, mut last_numbers) = (HashMap::new(), HashMap::new());
    for (at, Operation { name, .. }) in operations.iter_mut().enumerate() {
        if by_name.contains_key(name) {
            let (stem, number) = (name.clone(), last_numbers.entry(name.clone()).or_insert(1));
            while claimed.contains(name) {
                *number += 1;
                *name = format!("{stem}_{number}");
            }
        }
        by_name.insert(name.clone(), at);
    }
    by_name
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A name that model providers take: each run of other characters becomes one underscore, or goes at either end.
fn plain_name(name: &str, longest: usize) -> String {
    let parts = name.split(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'));
    let mut plain = parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
    plain.truncate(longest);
    plain
}

impl PartialEq for Api {
    fn eq(&self, other: &Api) -> bool {
        self.digest == other.digest
    }
}

impl Eq for Api {}

impl Hash for Api {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Api({:?}, {} operations)", self.title, self.operations.len())
    }
}
