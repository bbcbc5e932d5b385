//! How a value is written in a path, query, header or form: OpenAPI's styles, and Swagger's collection formats.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use toolyard_wire::{Json, Kind};

use super::text;

/// A nested name repeats its parent's, so a small argument could otherwise stand for a huge query.
const MAX_NAME_BYTES: usize = 512;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// Under `allowReserved`. What could end a value or the query is still escaped.
const ESCAPED_EVEN_SO: &AsciiSet =
    &ESCAPED.remove(b':').remove(b'/').remove(b'?').remove(b'@').remove(b'!').remove(b'$').remove(b',');

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// Items between this character: the styles `simple`, `form`, `spaceDelimited` and `pipeDelimited`.
    Delimited(char),
    Label,
    Matrix,
    Deep,
    /// The whole value as JSON text.
    Json,
}

#[derive(Clone, Copy)]
pub(super) struct Style {
    layout: Layout,
    explode: bool,
    allow_reserved: bool,
}

/// A value, one level deep.
enum Parts {
    List(Vec<String>),
    Map(Vec<(String, String)>),
}

impl Style {
    pub(super) const FORM: Style =
        Style { layout: Layout::Delimited(','), explode: true, allow_reserved: false };
    pub(super) const JSON: Style = Style { layout: Layout::Json, ..Style::FORM };

    /// Of a parameter, or of a field's `encoding`. `in_pairs` is for queries, cookies and forms.
    pub(super) fn read(rules: &Value, in_pairs: bool, is_swagger: bool) -> Style {
        let word = text(&rules[if is_swagger { "collectionFormat" } else { "style" }]);
        let layout = match word {
            "label" => Layout::Label,
            "matrix" => Layout::Matrix,
            "deepObject" => Layout::Deep,
            "ssv" | "spaceDelimited" => Layout::Delimited(' '),
            "pipes" | "pipeDelimited" => Layout::Delimited('|'),
            "tsv" => Layout::Delimited('\t'),
            _ => Layout::Delimited(','),
        };
        let usual = if is_swagger { word == "multi" } else { in_pairs && matches!(word, "" | "form") };
        let explode = rules["explode"].as_bool().unwrap_or(usual);
        Style { layout, explode, allow_reserved: rules["allowReserved"] == true }
    }

    /// For a path or a header. `escape` is for what the caller wrote, and `spell` for a delimiter.
    pub(super) fn inline(
        self,
        name: &str,
        value: &Json,
        escape: impl Fn(&str) -> Result<String, String>,
        spell: fn(&str) -> String,
    ) -> Result<String, String> {
        let (named, between) = (format!(";{}=", escaped(name)), self.between(spell));
        let (opening, between) = match (self.layout, self.explode) {
            (Layout::Label, true) => (".", "."),
            (Layout::Label, false) => (".", ","),
            (Layout::Matrix, true) if value.kind() == Kind::Object => (";", ";"),
            (Layout::Matrix, true) => (&*named, &*named),
            (Layout::Matrix, false) => (&*named, ","),
            _ => ("", &*between),
        };
        let within = if self.explode { '=' } else { ',' };
        let written: Result<Vec<_>, String> = match self.parts(value)? {
            Parts::List(items) => items.iter().map(|item| escape(item)).collect(),
            Parts::Map(members) => members
                .iter()
                .map(|(key, item)| Ok(format!("{}{within}{}", escape(key)?, escape(item)?)))
                .collect(),
        };
        Ok(format!("{opening}{}", written?.join(between)))
    }

    /// For a query, a cookie or a form. Values go through `escape`; names are left as they are.
    pub(super) fn pairs(
        self,
        name: &str,
        value: &Json,
        escape: impl Fn(&str) -> String,
    ) -> Result<Vec<(String, String)>, String> {
        let mut pairs = Vec::new();
        match (self.layout, self.parts(value)?) {
            (Layout::Deep, _) => flatten(name, value, &mut pairs)?,
            (_, Parts::List(items)) if self.explode => {
                pairs.extend(items.into_iter().map(|item| (name.to_owned(), item)));
            }
            (_, Parts::Map(members)) if self.explode => pairs = members,
            (_, parts) => {
                let items = match parts {
                    Parts::List(items) => items,
                    Parts::Map(members) => members.into_iter().flat_map(<[String; 2]>::from).collect(),
                };
                let items: Vec<_> = items.iter().map(|item| escape(item)).collect();
                return Ok(vec![(name.to_owned(), items.join(&self.between(escape)))]);
            }
        }
        Ok(pairs.into_iter().map(|(name, value)| (name, escape(&value))).collect())
    }

    /// A value as it goes in a query or form.
    pub(super) fn escape(self, text: &str) -> String {
        utf8_percent_encode(text, if self.allow_reserved { ESCAPED_EVEN_SO } else { ESCAPED }).to_string()
    }

    /// A comma stays bare, which tells it from one inside an item.
    fn between(self, escape: impl Fn(&str) -> String) -> String {
        match self.layout {
            Layout::Delimited(delimiter) if delimiter != ',' => escape(&delimiter.to_string()),
            _ => ",".into(),
        }
    }

    fn parts(self, value: &Json) -> Result<Parts, String> {
        if self.layout == Layout::Json {
            return Ok(Parts::List(vec![value.text().to_owned()]));
        }
        if let Some(object) = value.as_object() {
            let given = object.iter().filter(|(_, member)| !member.is_null());
            let members = given.map(|(key, member)| Ok((key.into_owned(), scalar(member)?)));
            return members.collect::<Result<_, String>>().map(Parts::Map);
        }
        let items = value.as_array().unwrap_or_else(|| vec![value.clone()]);
        items.iter().filter(|item| !item.is_null()).map(scalar).collect::<Result<_, _>>().map(Parts::List)
    }
}

/// `deepObject`, carried on to any depth in the way that Rails, PHP and `qs` read.
fn flatten(name: &str, value: &Json, pairs: &mut Vec<(String, String)>) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!("makes a name of more than {MAX_NAME_BYTES} bytes"));
    }
    if let Some(object) = value.as_object() {
        return object.iter().try_for_each(|(key, member)| flatten(&format!("{name}[{key}]"), member, pairs));
    }
    if let Some(items) = value.as_array() {
        return items
            .iter()
            .enumerate()
            .try_for_each(|(at, item)| flatten(&format!("{name}[{at}]"), item, pairs));
    }
    if !value.is_null() {
        pairs.push((name.to_owned(), scalar(value)?));
    }
    Ok(())
}

/// A string's contents, or else the JSON as it was written, so that a number keeps its digits.
pub(super) fn scalar(value: &Json) -> Result<String, String> {
    match value.kind() {
        Kind::String => value.as_str().map(String::from).ok_or_else(|| "is not valid Unicode".into()),
        _ => Ok(value.text().to_owned()),
    }
}

/// The parameter that a name may set: Rack and `qs` read `a[b]` and `[a]` as `a`, and PHP reads `a.b` as `a_b`.
pub(super) fn stem(name: &str) -> String {
    let first = name.trim_start().split(['[', ']', '\0']).find(|part| !part.is_empty());
    first.unwrap_or_default().replace(['.', ' '], "_").to_lowercase()
}

pub(super) fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
