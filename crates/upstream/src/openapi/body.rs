//! A request's body: which of the document's media types is sent, and the argument encoded as that.

use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toolyard_wire::{Json, Kind, Object};

use super::document::Document;
use super::schema::{COMBINATORS, Schemas, file_schema, is_binary, related};
use super::style::{Style, escaped, scalar, stem};
use super::{items, members, text};

/// With this in a `POST`, Rails, Laravel and others run another of the path's operations.
pub(super) const METHOD_OVERRIDE: &str = "_method";
const BINARY: &str = "application/octet-stream";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
/// A list repeats its field's name for each item, so a small argument could stand for a huge body.
const MAX_FIELD_NAME_BYTES: usize = 256;
const MAX_FIELDS: usize = 100_000;

/// In order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Encoding {
    Json,
    Multipart,
    Form,
    Text,
    Binary,
}

pub(super) struct Body {
    pub(super) encoding: Encoding,
    media_type: String,
    /// Those of a form that the document names.
    fields: HashMap<String, Field>,
}

/// What the document says of one field of a form.
#[derive(Default)]
struct Field {
    style: Option<Style>,
    is_file: bool,
    media_type: Option<String>,
}

/// Where a document describes a body.
pub(super) enum Described<'a> {
    /// OpenAPI's `requestBody`.
    Content(&'a Value),
    /// Swagger's `body` parameter, and its `consumes`.
    Parameter(&'a Value, &'a [Value]),
    /// Swagger's `formData` parameters, and their `consumes`.
    Fields(Vec<&'a Value>, &'a [Value]),
}

impl<'a> Described<'a> {
    pub(super) fn is_required(&self) -> bool {
        match self {
            Described::Content(body) | Described::Parameter(body, _) => body["required"] == true,
            Described::Fields(fields, _) => fields.iter().any(|field| field["required"] == true),
        }
    }

    pub(super) fn description(&self) -> &'a Value {
        match self {
            Described::Content(body) | Described::Parameter(body, _) => &body["description"],
            Described::Fields(..) => &Value::Null,
        }
    }

    /// The body, its argument's schema, and the converter that the tool's other schemas must go through.
    pub(super) fn read(&self, document: &'a Document) -> (Body, Value, Schemas<'a>) {
        let (media_type, schema, rules) = match self {
            Described::Fields(fields, consumes) => return read_fields(document, fields, consumes),
            Described::Content(body) => {
                document.spend(members(&body["content"]).count());
                let best = members(&body["content"]).min_by_key(|(media_type, _)| Encoding::of(media_type));
                let (media_type, media) = best.map_or(("*/*", &Value::Null), |(name, media)| (name, media));
                (media_type, &media["schema"], &media["encoding"])
            }
            Described::Parameter(body, consumes) => {
                let best = consumes.iter().map(text).min_by_key(|media_type| Encoding::of(media_type));
                (best.unwrap_or("*/*"), &body["schema"], &Value::Null)
            }
        };
        let mut body = Body::new(media_type);
        if media_type.contains('*')
            && body.encoding == Encoding::Json
            && document.follow(schema).is_ok_and(is_binary)
        {
            body = Body::new(BINARY);
        }
        let mut schemas = Schemas::new(document, body.encoding == Encoding::Multipart);
        let converted = match body.encoding {
            Encoding::Text => json!({"type": "string", "contentMediaType": body.media_type}),
            Encoding::Binary => file_schema(Value::Null),
            Encoding::Json => schemas.convert(schema),
            Encoding::Form | Encoding::Multipart => {
                body.learn_fields(document, schema, rules);
                schemas.convert(schema)
            }
        };
        (body, converted, schemas)
    }
}

fn read_fields<'a>(
    document: &'a Document,
    fields: &[&'a Value],
    consumes: &[Value],
) -> (Body, Value, Schemas<'a>) {
    let is_multipart = fields.iter().any(|field| is_binary(field))
        || consumes.iter().any(|media_type| Encoding::of(text(media_type)) == Encoding::Multipart);
    let mut body = Body::new(if is_multipart { MULTIPART } else { FORM });
    let mut schemas = Schemas::new(document, is_multipart);
    let (mut properties, mut required) = (serde_json::Map::new(), Vec::new());
    for &field in fields {
        let name = text(&field["name"]);
        let style = Some(Style::read(field, true, true));
        body.fields.insert(name.into(), Field { style, is_file: is_binary(field), media_type: None });
        properties.insert(name.into(), schemas.convert(field));
        required.extend((field["required"] == true).then_some(name));
    }
    (body, json!({"type": "object", "properties": properties, "required": required}), schemas)
}

impl Encoding {
    pub(super) fn of(media_type: &str) -> Encoding {
        let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        match essence.as_str() {
            "application/json" | "text/json" | "*/*" | "application/*" => Encoding::Json,
            MULTIPART => Encoding::Multipart,
            FORM => Encoding::Form,
            other if other.ends_with("+json") => Encoding::Json,
            other if other.starts_with("text/") => Encoding::Text,
            other
                if ["/xml", "+xml", "yaml", "ndjson", "jsonl", "graphql"]
                    .iter()
                    .any(|end| other.ends_with(end)) =>
            {
                Encoding::Text
            }
            _ => Encoding::Binary,
        }
    }
}

impl Body {
    fn new(media_type: &str) -> Body {
        let encoding = Encoding::of(media_type);
        let media_type = match encoding {
            _ if is_media_type(media_type) => media_type,
            Encoding::Json => "application/json",
            Encoding::Text => "text/plain",
            _ => BINARY,
        };
        Body { encoding, media_type: media_type.into(), fields: HashMap::new() }
    }

    fn learn_fields(&mut self, document: &Document, schema: &Value, rules: &Value) {
        let through = ["allOf", "anyOf", "oneOf", "items"];
        let all =
            related(document, schema, &COMBINATORS).into_iter().flat_map(|it| members(&it["properties"]));
        for (name, field) in all.take_while(|_| document.check_budget().is_ok()) {
            document.spend(name.len());
            self.fields.entry(name.clone()).or_default().is_file |= self.encoding == Encoding::Multipart
                && related(document, field, &through).into_iter().any(is_binary);
        }
        for (name, rules) in members(rules) {
            document.spend(name.len());
            let field = self.fields.entry(name.clone()).or_default();
            field.media_type = rules["contentType"].as_str().filter(|it| is_media_type(it)).map(String::from);
            if ["style", "explode", "allowReserved"].iter().any(|key| rules.get(key).is_some()) {
                field.style = Some(Style::read(rules, true, false));
            }
        }
    }

    pub(super) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    /// The `Content-Type` and the bytes. `is_anothers` says which names are those of the other inputs.
    pub(super) fn encode(
        &self,
        value: &Json,
        is_anothers: impl Fn(&str) -> bool,
    ) -> Result<(String, Bytes), String> {
        let bytes = match self.encoding {
            Encoding::Json if value.as_object().is_some_and(|it| it.get(METHOD_OVERRIDE).is_some()) => {
                return Err(format!("cannot set `{METHOD_OVERRIDE}`, which could choose another operation"));
            }
            Encoding::Json => value.clone().into_bytes(),
            Encoding::Text if value.kind() == Kind::String => scalar(value)?.into(),
            Encoding::Text => return Err(format!("must be a string of {}", self.media_type)),
            Encoding::Binary => {
                let file = Part::file("", value)?;
                let chosen = file.media_type.filter(|_| self.media_type == BINARY);
                return Ok((chosen.unwrap_or_else(|| self.media_type.clone()), file.contents.into()));
            }
            Encoding::Form => self.form(&fields_of(value)?, is_anothers)?.into(),
            Encoding::Multipart => return self.multipart(&fields_of(value)?, is_anothers),
        };
        Ok((self.media_type.clone(), bytes))
    }

    /// Checks that a key which a field is written under sets no other field, and no parameter.
    fn key_check(
        &self,
        given: &Object,
        is_anothers: impl Fn(&str) -> bool,
    ) -> impl Fn(&str, &str) -> Result<(), String> {
        let stems: HashSet<_> =
            given.iter().map(|(name, _)| stem(&name)).chain(self.field_names().map(stem)).collect();
        move |name: &str, key: &str| {
            let is_sound = match stem(key) == stem(name) {
                true => self.fields.contains_key(name) || !is_anothers(key),
                false => !stems.contains(&stem(key)) && !is_anothers(key),
            };
            let why =
                || format!("cannot set `{key:.100}` through `{name}`: it is another field or parameter");
            is_sound.then_some(()).ok_or_else(why)
        }
    }

    fn form(&self, fields: &Object, is_anothers: impl Fn(&str) -> bool) -> Result<String, String> {
        let (mut written, check) = (Vec::new(), self.key_check(fields, is_anothers));
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let field = self.fields.get(&*name);
            let is_json = value.kind() == Kind::Object || field.is_some_and(Field::is_json);
            let style = field.and_then(|field| field.style).unwrap_or(if is_json {
                Style::JSON
            } else {
                Style::FORM
            });
            for (key, text) in style.pairs(&name, value, |text| style.escape(text))? {
                check(&name, &key)?;
                written.push(format!("{}={text}", escaped(&key)));
            }
        }
        Ok(written.join("&"))
    }

    fn multipart(
        &self,
        fields: &Object,
        is_anothers: impl Fn(&str) -> bool,
    ) -> Result<(String, Bytes), String> {
        let (mut parts, usual, check) = (Vec::new(), Field::default(), self.key_check(fields, is_anothers));
        for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            let field = self.fields.get(&*name).unwrap_or(&usual);
            let made = field.parts(&name, value).map_err(|why| format!("has a field `{name}` that {why}"))?;
            made.iter().try_for_each(|part| check(&name, &part.name))?;
            parts.extend(made);
        }
        let parts: Vec<_> = parts.into_iter().map(Part::encode).collect();
        // Nothing can hold its own hash.
        let digest = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize();
        let (boundary, mut body) = (hex::encode(&digest[..20]), Vec::new());
        for part in &parts {
            body.extend([format!("--{boundary}\r\n").as_bytes(), part, b"\r\n"].concat());
        }
        body.extend(format!("--{boundary}--\r\n").bytes());
        Ok((format!("{MULTIPART}; boundary={boundary}"), body.into()))
    }
}

fn fields_of(value: &Json) -> Result<Object, String> {
    let fields =
        value.as_object().ok_or_else(|| format!("must be an object of fields, not {}", value.kind()))?;
    let count: usize = fields.iter().map(|(_, field)| field.as_array().map_or(1, |items| items.len())).sum();
    if count > MAX_FIELDS || fields.iter().any(|(name, _)| name.len() > MAX_FIELD_NAME_BYTES) {
        return Err(format!(
            "has over {MAX_FIELDS} values, or a field's name of over {MAX_FIELD_NAME_BYTES} bytes"
        ));
    }
    Ok(fields)
}

impl Field {
    fn is_json(&self) -> bool {
        self.media_type.as_deref().map(Encoding::of) == Some(Encoding::Json)
    }

    fn parts(&self, name: &str, value: &Json) -> Result<Vec<Part>, String> {
        let plain = |name: &str, text: String, media_type| Part {
            name: name.into(),
            filename: None,
            media_type,
            contents: text.into_bytes(),
        };
        if let Some(style) = self.style.filter(|_| !self.is_file) {
            let pairs = style.pairs(name, value, str::to_owned)?;
            return Ok(pairs.into_iter().map(|(name, text)| plain(&name, text, None)).collect());
        }
        if self.is_json() && !self.is_file {
            return Ok(vec![plain(name, value.text().into(), self.media_type.clone())]);
        }
        let part = |item: &Json| {
            if self.is_file {
                let file = Part::file(name, item)?;
                let media_type = file.media_type.or_else(|| self.media_type.clone()).or(Some(BINARY.into()));
                return Ok(Part { media_type, ..file });
            }
            let json = matches!(item.kind(), Kind::Object | Kind::Array).then(|| "application/json".into());
            Ok(plain(name, scalar(item)?, self.media_type.clone().or(json)))
        };
        value.as_array().unwrap_or_else(|| vec![value.clone()]).iter().map(part).collect()
    }
}

struct Part {
    name: String,
    filename: Option<String>,
    media_type: Option<String>,
    contents: Vec<u8>,
}

impl Part {
    /// From a value of the [`file_schema`]. A bare string is its text.
    fn file(name: &str, value: &Json) -> Result<Part, String> {
        let file = value.as_object().unwrap_or_else(|| Object::new().with("text", value.clone()));
        let contents = match (file.str("text"), file.str("base64")) {
            (Some(text), None) => text.as_bytes().to_vec(),
            (None, Some(encoded)) => {
                let digits = encoded.replace(|c: char| c.is_ascii_whitespace() || c == '=', "");
                BASE64_STANDARD_NO_PAD.decode(digits).map_err(|_| "is not valid Base64")?
            }
            _ => return Err("needs either `text` or `base64`".into()),
        };
        let media_type = file.str("content_type").map(String::from);
        if media_type.as_deref().is_some_and(|it| !is_media_type(it)) {
            return Err("has a `content_type` that is not like `image/png`".into());
        }
        let filename = Some(file.str("filename").map_or_else(|| name.into(), String::from));
        Ok(Part { name: name.into(), filename, media_type, contents })
    }

    fn encode(self) -> Vec<u8> {
        let quoted = |text: &str| -> String {
            let each = |c: char| match c {
                '"' | '\\' | '\0'..='\x1f' => format!("%{:02X}", u32::from(c)),
                _ => c.to_string(),
            };
            text.chars().map(each).collect()
        };
        let mut head = format!("Content-Disposition: form-data; name=\"{}\"", quoted(&self.name));
        head.extend(self.filename.map(|filename| format!("; filename=\"{}\"", quoted(&filename))));
        head.extend(self.media_type.map(|media_type| format!("\r\nContent-Type: {media_type}")));
        [head.as_bytes(), b"\r\n\r\n", &self.contents].concat()
    }
}

/// One exact type, fit for a header.
pub(super) fn is_media_type(text: &str) -> bool {
    let is_fit = |byte: u8| (b' '..=b'~').contains(&byte) && !b"*,".contains(&byte);
    text.len() <= 256 && text.contains('/') && text.bytes().all(is_fit)
}

/// Swagger's `consumes` or `produces`: the operation's own, or else the document's.
pub(super) fn media_types<'a>(document: &'a Document, operation: &'a Value, key: &str) -> &'a [Value] {
    let all = items(operation.get(key).unwrap_or(&document.root[key]));
    &all[..all.len().min(64)]
}
