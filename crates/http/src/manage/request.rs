//! A management request, and reading its fields.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolyard_admin::{Admin, Error, Fields, Result, View};
use toolyard_gateway::Access;

use crate::App;
use crate::incoming::{Incoming, is_on};

/// A tree takes far more memory than its text, and nothing that is stored may be this large.
const MOST_BYTES: usize = 4 << 20;
/// In a tree, each takes a hundred times the bytes of `0,`.
const MOST_VALUES: usize = 250_000;

pub(super) struct Call {
    app: Arc<App>,
    pub(super) access: Access,
    /// What stood for the `{placeholder}` in the route's path.
    pub(super) param: String,
    pub(super) body: Body,
    query: Vec<(String, String)>,
}

/// A JSON object. Fields that nobody asks for are ignored, as LiteLLM does.
#[derive(Clone, Default)]
pub(super) struct Body(pub(super) Fields);

/// One page of a list.
pub(super) struct Page {
    pub(super) number: usize,
    pub(super) size: usize,
}

impl Call {
    pub(super) fn new(Incoming { app, access, param, uri, .. }: Incoming, body: &[u8]) -> Result<Call> {
        if body.len() > MOST_BYTES {
            return Err(Error::invalid("A management request may be at most 4 MiB; send less at a time"));
        }
        if body.iter().filter(|byte| b",[{".contains(byte)).count() > MOST_VALUES {
            let why = format!("A management request may hold {MOST_VALUES} values; send fewer at a time");
            return Err(Error::invalid(why));
        }
        let body = match serde_json::from_slice(if body.trim_ascii().is_empty() { b"null" } else { body }) {
            Ok(Value::Object(fields)) => Body(fields),
            Ok(Value::Null) => Body::default(),
            Ok(_) => return Err(Error::malformed("The body must be a JSON object")),
            Err(cause) => return Err(Error::malformed(format!("The body is not JSON: {cause}"))),
        };
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok(Call { app, access, param, body, query })
    }

    pub(super) fn admin(&self) -> &Admin {
        &self.app.admin
    }

    pub(super) async fn view(&self) -> Result<View<'_>> {
        self.admin().view(&self.access).await
    }

    /// Every value of a query parameter but empty ones.
    pub(super) fn queries(&self, name: &str) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .filter(move |(own, value)| own == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    pub(super) fn query(&self, name: &str) -> Option<&str> {
        self.queries(name).next()
    }

    pub(super) fn required_query(&self, name: &str) -> Result<&str> {
        self.query(name).ok_or_else(|| Error::malformed(format!("The query must give `{name}`")))
    }

    pub(super) fn flag(&self, name: &str) -> bool {
        self.query(name).is_some_and(is_on)
    }

    /// Whether `value` is what the query asks for under `name`, if it asks.
    pub(super) fn selects(&self, name: &str, value: Option<&str>) -> bool {
        self.query(name).is_none_or(|wanted| value == Some(wanted))
    }

    pub(super) fn page(&self, size_name: &str, usual_size: usize) -> Result<Page> {
        let number = |name, usual, most: usize| {
            let number =
                self.query(name).map_or(Ok(usual), str::parse).ok().filter(|n| (1..=most).contains(n));
            number.ok_or_else(|| Error::malformed(format!("`{name}` must be a number from 1 to {most}")))
        };
        Ok(Page { number: number("page", 1, 1 << 24)?, size: number(size_name, usual_size, 100)? })
    }
}

impl Page {
    pub(super) fn of<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        all.chunks(self.size).nth(self.number - 1).unwrap_or_default()
    }

    pub(super) fn count(&self, total: usize) -> usize {
        total.div_ceil(self.size)
    }
}

impl Body {
    /// `None` if the field is absent or null.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.0.get(name).unwrap_or(&Value::Null);
        serde::Deserialize::deserialize(value).map_err(|cause| {
            // Serde quotes the value before this, and it may be a secret in the wrong place.
            let cause = cause.to_string();
            let expected = cause.rsplit_once("expected ").map_or("another form", |(_, expected)| expected);
            Error::malformed(format!("`{name}` is not valid: expected {expected}"))
        })
    }

    pub(super) fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| Error::malformed(format!("`{name}` is required")))
    }

    /// Leaves `to` as it is if the field is absent, and clears it if the field is null.
    pub(super) fn set<T: DeserializeOwned + Default>(&self, name: &str, to: &mut T) -> Result<()> {
        if self.0.contains_key(name) {
            *to = self.get(name)?.unwrap_or_default();
        }
        Ok(())
    }

    /// As [`Body::set`], for a text that is unset when it is empty.
    pub(super) fn set_text<T: From<String>>(&self, name: &str, to: &mut Option<T>) -> Result<()> {
        if self.0.contains_key(name) {
            *to = self.get::<String>(name)?.filter(|text| !text.is_empty()).map(T::from);
        }
        Ok(())
    }

    /// Copies a field into free-form `notes`, if it is there and is a `T`.
    pub(super) fn note<T: DeserializeOwned>(&self, name: &str, notes: &mut Fields) -> Result<()> {
        self.get::<T>(name)?;
        notes.extend(self.0.get(name).map(|value| (name.to_owned(), value.clone())));
        Ok(())
    }

    /// The objects in a field that holds one, or a list of them.
    pub(super) fn objects(&self, name: &str) -> Result<Vec<Body>> {
        match self.0.get(name) {
            Some(Value::Object(one)) => Ok(vec![Body(one.clone())]),
            _ => Ok(self.get::<Vec<Fields>>(name)?.into_iter().flatten().map(Body).collect()),
        }
    }
}

/// The four fields that say who made and last changed a thing, null where `notes` lacks them.
pub(super) fn stamps(notes: &Fields) -> Value {
    json!({
        "created_at": notes.get("created_at"),
        "created_by": notes.get("created_by"),
        "updated_at": notes.get("updated_at"),
        "updated_by": notes.get("updated_by"),
    })
}
