//! JSON that is checked once and then passed on as the bytes it came in.

mod object;
mod pieces;
mod scan;

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

pub use object::Object;
pub use pieces::Pieces;
pub(crate) use pieces::Sink;
pub use scan::JsonError;

/// How deeply arrays and objects may nest, unless configured otherwise.
pub const DEFAULT_MAX_DEPTH: usize = 128;

/// One valid JSON value, without outer whitespace. Cheap to clone; equality compares bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Json(Bytes);

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl Json {
    pub const NULL: Json = Json(Bytes::from_static(b"null"));
    pub const TRUE: Json = Json(Bytes::from_static(b"true"));
    pub const FALSE: Json = Json(Bytes::from_static(b"false"));
    pub const EMPTY_OBJECT: Json = Json(Bytes::from_static(b"{}"));
    pub const EMPTY_ARRAY: Json = Json(Bytes::from_static(b"[]"));

    /// Checks `text` with the default nesting limit.
    pub fn parse(text: impl Into<Bytes>) -> Result<Json, JsonError> {
        Json::parse_within(text.into(), DEFAULT_MAX_DEPTH)
    }

    /// Checks syntax, UTF-8 and nesting. A leading byte order mark is skipped.
    #[doc(hidden)]
    pub fn parse_within(text: Bytes, max_depth: usize) -> Result<Json, JsonError> {
        let span = scan::validate(&text, max_depth)?;
        Ok(Json(if span.len() == text.len() { text } else { text.slice(span) }))
    }

    /// Encodes one of our own values. One with no JSON form, such as a map keyed by tuples, becomes `null`.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Json {
        serde_json::to_vec(value).map_or(Json::NULL, |text| Json(text.into()))
    }

    pub fn array_of<'a>(items: impl IntoIterator<Item = &'a Json>) -> Json {
        let mut text = vec![b'['];
        for item in items {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(&item.0);
        }
        text.push(b']');
        Json(text.into())
    }

    /// Builds a typed value. For small things that we read ourselves, never for a payload on its way through.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_slice(&self.0)
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        match self.0.first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        self.kind() == Kind::Null
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Bytes {
        self.0
    }

    /// The value's JSON text, quotes and escapes included.
    pub fn text(&self) -> &str {
        simdutf8::basic::from_utf8(&self.0).unwrap_or_default()
    }

    /// The contents of a string. `None` for other kinds, and for a string with half a surrogate pair.
    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        let inner = self.0.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        if inner.contains(&b'\\') {
            self.decode().ok().map(Cow::Owned)
        } else {
            std::str::from_utf8(inner).ok().map(Cow::Borrowed)
        }
    }

    /// Whether this is that string, which must need no escape itself.
    #[inline]
    pub(crate) fn is(&self, text: &str) -> bool {
        match &*self.0 {
            [b'"', inner @ .., b'"'] if inner.len() <= text.len() => inner == text.as_bytes(),
            _ => self.as_str().as_deref() == Some(text),
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        (self.kind() == Kind::Bool).then(|| self.0.starts_with(b"t"))
    }

    /// A whole number, also when it is written as `5.0` or `5e0`.
    pub fn as_i64(&self) -> Option<i64> {
        const EXACT_IN_A_DOUBLE: f64 = (1u64 << 53) as f64;
        if self.kind() != Kind::Number {
            return None;
        }
        if self.0.len() <= 18 && self.0.iter().all(u8::is_ascii_digit) {
            return Some(self.0.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0')));
        }
        self.text().parse().ok().or_else(|| {
            self.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < EXACT_IN_A_DOUBLE).map(|n| n as i64)
        })
    }

    pub fn as_f64(&self) -> Option<f64> {
        (self.kind() == Kind::Number).then(|| self.text().parse().ok()).flatten()
    }

    /// Opens one level of an object.
    pub fn as_object(&self) -> Option<Object> {
        (self.kind() == Kind::Object).then(|| Object::open(self))
    }

    /// Opens one level of an array.
    pub fn as_array(&self) -> Option<Vec<Json>> {
        (self.kind() == Kind::Array).then(|| scan::items(&self.0).map(|span| self.part(span)).collect())
    }

    /// One member of an object. Open it with [`Json::as_object`] to read several.
    pub fn member(&self, key: &str) -> Option<Json> {
        Object::find(self, key)
    }

    /// A copy that no longer keeps the whole message it came from in memory.
    pub fn detached(&self) -> Json {
        Json(Bytes::copy_from_slice(&self.0))
    }

    pub(crate) fn has_more_items_than(&self, most: usize) -> bool {
        scan::items(&self.0).nth(most).is_some()
    }

    fn part(&self, span: std::ops::Range<usize>) -> Json {
        Json(self.0.slice(span))
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Json {
        let mut quoted = Vec::with_capacity(text.len() + 2);
        write_string(&mut quoted, text);
        Json(quoted.into())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Json {
        text.as_str().into()
    }
}

impl From<bool> for Json {
    fn from(flag: bool) -> Json {
        if flag { Json::TRUE } else { Json::FALSE }
    }
}

impl From<i64> for Json {
    fn from(number: i64) -> Json {
        Json(number.to_string().into())
    }
}

impl From<u64> for Json {
    fn from(number: u64) -> Json {
        Json(number.to_string().into())
    }
}

impl From<serde_json::Value> for Json {
    fn from(value: serde_json::Value) -> Json {
        Json::of(&value)
    }
}

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(self.text()).map_err(serde::ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Null => "null",
            Kind::Bool => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        })
    }
}

pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    if scan::plain_run(text.as_bytes()) == text.len() {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        return out.push(b'"');
    }
    // Writing a string to a vector cannot fail.
    let _ = serde_json::to_writer(out, text);
}

#[cfg(test)]
mod tests;
