//! The HTTP headers that mirror parts of a modern request, so that proxies can route without reading it.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::{Json, Kind, Object};

pub const SESSION_ID: &str = "mcp-session-id";
pub const PROTOCOL_VERSION: &str = "mcp-protocol-version";
pub const METHOD: &str = "mcp-method";
pub const NAME: &str = "mcp-name";
pub const PARAM_PREFIX: &str = "mcp-param-";

const MARK: &str = "x-mcp-header";
const BASE64_OPEN: &str = "=?base64?";
const BASE64_CLOSE: &str = "?=";

/// The member of `params` that `Mcp-Name` mirrors for this method.
pub fn name_member(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    }
}

/// Makes any text safe as a header value.
pub fn encode_value(text: &str) -> Cow<'_, str> {
    let plain = text.bytes().all(|byte| (0x20..0x7f).contains(&byte)) && text.trim() == text;
    if plain && base64_part(text).is_none() {
        Cow::Borrowed(text)
    } else {
        Cow::Owned(format!("{BASE64_OPEN}{}{BASE64_CLOSE}", STANDARD.encode(text)))
    }
}

/// Undoes [`encode_value`]; `None` if the encoding is broken.
pub fn decode_value(header: &str) -> Option<Cow<'_, str>> {
    match base64_part(header) {
        None => Some(Cow::Borrowed(header)),
        Some(encoded) => String::from_utf8(STANDARD.decode(encoded).ok()?).ok().map(Cow::Owned),
    }
}

fn base64_part(header: &str) -> Option<&str> {
    header.strip_prefix(BASE64_OPEN)?.strip_suffix(BASE64_CLOSE)
}

/// An argument that a tool's schema marks with `x-mcp-header`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MirroredParam {
    header: String,
    path: Vec<String>,
}

/// A mark that the specification forbids. Such a tool must not be offered.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("its x-mcp-header {0}")]
pub struct BadMark(&'static str);

impl MirroredParam {
    /// Every marked argument of a tool's `inputSchema`.
    pub(crate) fn find_all(schema: &Json) -> Result<Vec<MirroredParam>, BadMark> {
        let mut found = Vec::new();
        collect(schema, Some(&[]), &mut found)?;
        Ok(found)
    }

    /// The header's name, in lower case.
    pub fn header(&self) -> &str {
        &self.header
    }

    /// The value to send for these arguments, already encoded; `None` if the header is to be left out.
    pub fn value(&self, arguments: &Json) -> Option<String> {
        let argument = self.argument(arguments)?;
        Some(match (argument.as_str(), argument.as_i64()) {
            (Some(text), _) => encode_value(&text).into_owned(),
            (_, Some(number)) => number.to_string(),
            _ => argument.to_string(),
        })
    }

    /// Whether the header that a client sent, or left out, agrees with these arguments.
    pub fn agrees(&self, header: Option<&str>, arguments: &Json) -> bool {
        match (self.argument(arguments), header.map(decode_value)) {
            (None, None) => true,
            (Some(argument), Some(Some(sent))) => match argument.kind() {
                Kind::String => argument.as_str() == Some(sent),
                Kind::Number => sent.parse().ok() == argument.as_f64(),
                _ => argument.text() == sent,
            },
            _ => false,
        }
    }

    fn argument(&self, arguments: &Json) -> Option<Json> {
        let found = self.path.iter().try_fold(arguments.clone(), |holder, key| holder.member(key))?;
        matches!(found.kind(), Kind::String | Kind::Number | Kind::Bool).then_some(found)
    }
}

/// `path` is the chain of `properties` that led here, or `None` once any other keyword was passed.
fn collect(schema: &Json, path: Option<&[String]>, found: &mut Vec<MirroredParam>) -> Result<(), BadMark> {
    if memchr::memmem::find(schema.as_bytes(), MARK.as_bytes()).is_none() {
        return Ok(());
    }
    let Some(keywords) = schema.as_object() else {
        return schema.as_array().iter().flatten().try_for_each(|branch| collect(branch, None, found));
    };
    for (keyword, value) in keywords.iter() {
        match &*keyword {
            MARK => found.push(read_mark(&keywords, value, path, found)?),
            "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions" => {
                for (name, inner) in value.as_object().unwrap_or_default().iter() {
                    let chain = path.filter(|_| keyword == "properties");
                    collect(inner, chain.map(|path| [path, &[name.into()]].concat()).as_deref(), found)?;
                }
            }
            "const" | "default" | "enum" | "examples" => {}
            _ => collect(value, None, found)?,
        }
    }
    Ok(())
}

fn read_mark(
    schema: &Object,
    mark: &Json,
    path: Option<&[String]>,
    earlier: &[MirroredParam],
) -> Result<MirroredParam, BadMark> {
    let path =
        path.filter(|path| !path.is_empty()).ok_or(BadMark("is not on a plain chain of `properties`"))?;
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = mark.as_str().filter(|name| !name.is_empty() && name.bytes().all(is_token));
    let name = name.ok_or(BadMark("is no valid header name"))?;
    let mut types = schema.array("type").unwrap_or_else(|| schema.get("type").into_iter().cloned().collect());
    types.retain(|kind| kind.as_str().as_deref() != Some("null"));
    let simple = |kind: &Json| matches!(kind.as_str().as_deref(), Some("string" | "integer" | "boolean"));
    if types.is_empty() || !types.iter().all(simple) {
        return Err(BadMark("is on an argument that is not a string, integer or boolean"));
    }
    let header = format!("{PARAM_PREFIX}{}", name.to_ascii_lowercase());
    if earlier.iter().any(|param| param.header == header) {
        return Err(BadMark("names one header twice"));
    }
    Ok(MirroredParam { header, path: path.to_vec() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(properties: &str) -> Result<Vec<MirroredParam>, BadMark> {
        MirroredParam::find_all(
            &Json::parse(format!(r#"{{"type":"object","properties":{properties}}}"#)).unwrap(),
        )
    }

    #[test]
    fn awkward_values_survive_a_header() {
        for text in ["plain value", " padded", "línea\nnueva", "=?base64?AAAA?=", ""] {
            let encoded = encode_value(text);
            assert!(encoded.bytes().all(|byte| (0x20..0x7f).contains(&byte)));
            assert_eq!(decode_value(&encoded).as_deref(), Some(text));
        }
        assert_eq!(decode_value("=?base64?SGVsbG8?="), None, "padding is required");
    }

    #[test]
    fn nested_arguments_are_mirrored_and_compared_as_numbers() {
        let found = marks(r#"{"a":{"properties":{"n":{"type":"integer","x-mcp-header":"Count"}}}}"#).unwrap();
        let arguments = Json::parse(r#"{"a":{"n":42.0}}"#).unwrap();
        assert_eq!(
            (found[0].header(), found[0].value(&arguments).as_deref()),
            ("mcp-param-count", Some("42"))
        );
        assert!(found[0].agrees(Some("42"), &arguments));
        assert!(!found[0].agrees(Some("43"), &arguments));
        assert!(!found[0].agrees(None, &arguments));
        assert!(!found[0].agrees(Some("42"), &Json::EMPTY_OBJECT));
    }

    #[test]
    fn forbidden_marks_are_refused() {
        for properties in [
            r#"{"a":{"type":"string","x-mcp-header":""}}"#,
            r#"{"a":{"type":"string","x-mcp-header":"a b"}}"#,
            r#"{"a":{"type":"number","x-mcp-header":"A"}}"#,
            r#"{"a":{"type":"string","x-mcp-header":"A"},"b":{"type":"string","x-mcp-header":"a"}}"#,
            r#"{"a":{"type":"array","items":{"type":"string","x-mcp-header":"A"}}}"#,
            r#"{"a":{"anyOf":[{"type":"string","x-mcp-header":"A"}]}}"#,
        ] {
            assert!(marks(properties).is_err(), "{properties}");
        }
        assert_eq!(marks(r#"{"x-mcp-header":{"type":"string"}}"#), Ok(vec![]));
    }
}
