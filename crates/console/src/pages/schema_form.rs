//! A form made from a tool's input schema, and the arguments made from that form.
//!
//! Text, numbers, switches and choices get a field of their kind; anything else is written as JSON. Values keep
//! their spelling, and whether they fit the schema is for the server to say.

use toolyard_wire::{Json, Kind, Object};

use crate::reply::Problem;
use crate::request::Params;

const MOST_FIELDS: usize = 200;
const LONGEST_HELP: usize = 600;

pub(super) struct Field {
    /// In the form. A property's own name could be one of ours, or lose its line breaks on the way.
    pub(super) id: String,
    pub(super) name: String,
    /// `string`, `number`, `integer`, or else a word for JSON.
    pub(super) kind: String,
    pub(super) is_required: bool,
    pub(super) help: String,
    pub(super) placeholder: String,
    /// Each one's JSON and its label.
    pub(super) choices: Vec<(String, String)>,
    pub(super) value: String,
}

impl Field {
    pub(super) fn is_number(&self) -> bool {
        matches!(&*self.kind, "number" | "integer")
    }
}

/// With the values that `form` has.
pub(super) fn fields(schema: &Object, form: &Params) -> Vec<Field> {
    let required = schema.array("required").unwrap_or_default();
    let properties = schema.object("properties").unwrap_or_default();
    let label = |value: &Json| value.as_str().map_or_else(|| value.text().to_owned(), String::from);
    let mut fields = Vec::new();
    for (place, (name, property)) in properties.iter().take(MOST_FIELDS).enumerate() {
        let outer = property.as_object().unwrap_or_default();
        let (inner, id) = (resolved(&outer, schema), format!("field-{place}"));
        let kind = kind_of(&inner);
        let switches = || if kind == "boolean" { vec![Json::TRUE, Json::from(false)] } else { Vec::new() };
        let choices = inner.array("enum").unwrap_or_else(switches);
        let help = outer.str("description").or_else(|| inner.str("description")).unwrap_or_default();
        let example = match &*kind {
            "array" => "[…]",
            "object" => "{…}",
            _ => "",
        };
        let value = form.all(&id).next().unwrap_or_default().replace("\r\n", "\n");
        fields.push(Field {
            is_required: required.iter().any(|it| it.as_str().is_some_and(|it| it == name)),
            name: name.into_owned(),
            help: help[..help.floor_char_boundary(LONGEST_HELP)].to_owned(),
            placeholder: outer.present("default").map_or_else(|| example.to_owned(), label),
            choices: choices.iter().map(|choice| (Json::text(choice).to_owned(), label(choice))).collect(),
            value,
            id,
            kind,
        });
    }
    fields.sort_by_key(|field| !field.is_required);
    fields
}

/// The form's `json` if it has that, and else its fields. Those left empty are left out.
pub(super) fn read(schema: &Object, form: &Params) -> Result<Json, Problem> {
    let parse = |what: &str, text: &str| {
        Json::parse(text.trim().to_owned()).map_err(|cause| Problem::invalid(format!("{what}: {cause}")))
    };
    if let Some(text) = form.get("json") {
        let arguments = parse("The arguments are not JSON", text)?;
        let is_object = arguments.kind() == Kind::Object;
        return is_object
            .then_some(arguments)
            .ok_or_else(|| Problem::invalid("The arguments must be a JSON object"));
    }
    let mut arguments = Object::new();
    for field in fields(schema, form) {
        let is_text = field.kind == "string" && field.choices.is_empty();
        match field.value.as_str() {
            "" if !(is_text && field.is_required) => {}
            text if is_text => arguments.insert(&field.name, text),
            text => {
                let wanted = if field.is_number() { "a number" } else { "JSON" };
                arguments.insert(&field.name, parse(&format!("`{}` must be {wanted}", field.name), text)?);
            }
        }
    }
    Ok(arguments.into())
}

/// Looks through a reference within the schema, and through "this or null", as generated schemas have them.
fn resolved(property: &Object, schema: &Object) -> Object {
    let options = property.array("anyOf").or_else(|| property.array("oneOf")).unwrap_or_default();
    let options: Vec<_> =
        options.iter().filter_map(Json::as_object).filter(|it| kind_of(it) != "null").collect();
    let property = if let [only] = &options[..] { only } else { property };
    let referred = || {
        let path = property.str("$ref")?;
        path.strip_prefix("#/")?.split('/').try_fold(schema.clone(), |at, name| at.object(name))
    };
    referred().unwrap_or_else(|| property.clone())
}

fn kind_of(property: &Object) -> String {
    let mut kinds =
        property.array("type").unwrap_or_else(|| property.get("type").cloned().into_iter().collect());
    if kinds.len() > 1 {
        kinds.retain(|kind| kind.as_str().as_deref() != Some("null"));
    }
    match &kinds[..] {
        [kind] => kind.as_str().unwrap_or_default().into_owned(),
        _ => "JSON".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_become_arguments_of_their_kinds_and_keep_their_spelling() {
        let schema = r##"{"required": ["blank"], "$defs": {"Colour": {"enum": ["red", 7]}}, "properties": {
            "text": {"type": ["string", "null"]}, "big": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "on": {"type": "boolean"}, "colour": {"$ref": "#/$defs/Colour"}, "list": {"type": "array"},
            "unset": {"type": "string"}, "blank": {"type": "string"}}}"##;
        let schema = Json::parse(schema).unwrap().as_object().unwrap();
        let mut form = Params::default();
        for (place, value) in
            [" 1\r\n2", "123456789012345678901234567890", "false", "\"red\"", "[1.10]"].iter().enumerate()
        {
            form.push(&format!("field-{place}"), value);
        }
        assert_eq!(fields(&schema, &form)[4].choices[0], ("\"red\"".to_owned(), "red".to_owned()));
        let expected = r#"{"blank":"","text":" 1\n2","big":123456789012345678901234567890,"on":false,"colour":"red","list":[1.10]}"#;
        assert_eq!(read(&schema, &form).ok().unwrap().text(), expected);
    }
}
